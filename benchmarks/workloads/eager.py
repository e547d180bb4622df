"""Single eager ops on large contiguous matrices, beside NumPy, and CuPy on a GPU."""

import functools
import inspect
import math
import operator

import numpy as np

from ..goals import Goal
from ..workload import Workload

SIDE = 2048

# Each takes the namespace, then the inputs of `_input` that it names.
OPS = {
    "add": lambda xp, x, y: x + y,
    "multiply by a number": lambda xp, x: x * 2.5,
    "subtract a row": lambda xp, x, row: x - row,
    "divide": lambda xp, x, y: x / y,
    "add in place": lambda xp, x, y: operator.iadd(x, y),
    "negative": lambda xp, x: -x,
    "abs": lambda xp, x: xp.abs(x),
    "maximum": lambda xp, x, y: xp.maximum(x, y),
    "clip": lambda xp, x: xp.clip(x, 0.75, 1.25),
    "floor": lambda xp, x: xp.floor(x),
    "less": lambda xp, x, y: x < y,
    "isnan": lambda xp, x: xp.isnan(x),
    "where": lambda xp, mask, x, y: xp.where(mask, x, y),
    "square": lambda xp, x: x**2,
    "pow": lambda xp, x, y: x**y,
    "sqrt": lambda xp, x: xp.sqrt(x),
    "exp": lambda xp, x: xp.exp(x),
    "log": lambda xp, x: xp.log(x),
    "tanh": lambda xp, x: xp.tanh(x),
    "sin": lambda xp, x: xp.sin(x),
    "astype int32": lambda xp, x: x.astype(xp.int32),
    "astype float16": lambda xp, x: x.astype(xp.float16),
    **{
        f"{name} of {'all' if axis is None else f'axis {axis}'}": (
            lambda xp, x, *, name=name, axis=axis: getattr(xp, name)(x, axis=axis)
        )
        for name in ("sum", "mean", "var", "max", "argmax")
        for axis in (None, 0, 1)
    },
    "cumulative_sum of axis 0": lambda xp, x: cumulative_sum(xp, x, 0),
    "cumulative_sum of axis 1": lambda xp, x: cumulative_sum(xp, x, 1),
    "sort": lambda xp, x: xp.sort(x, axis=1),
    "matmul": lambda xp, x, y: x[: len(x) // 8] @ y,
    "matrix times vector": lambda xp, x, row: x @ row,
    "concat on axis 0": lambda xp, x, y: xp.concat([x, y], axis=0),
    "concat on axis 1": lambda xp, x, y: xp.concat([x, y], axis=1),
    "take of axis 0": lambda xp, x, indices: xp.take(x, indices, axis=0),
    "take of axis 1": lambda xp, x, indices: xp.take(x, indices, axis=1),
    "boolean mask": lambda xp, x, mask: x[mask],
    "copy": lambda xp, x: x.copy(),
    "zeros": lambda xp, x: xp.zeros(x.shape, dtype=x.dtype),
    "full": lambda xp, x: xp.full(x.shape, 2.5, dtype=x.dtype),
    "arange": lambda xp, x: xp.arange(x.size, dtype=x.dtype),
}


def cumulative_sum(xp, x, axis):
    return (getattr(xp, "cumulative_sum", None) or xp.cumsum)(x, axis=axis)  # some have only the older name


def _input(name, dtype, side):
    rng = np.random.default_rng(list(name.encode()))
    if name == "mask":
        return rng.random((side, side)) < 0.5
    if name == "indices":
        return rng.integers(side, size=side)
    return rng.random(side if name == "row" else (side, side), dtype) + 0.5  # positive, so that no sum cancels


def _workload(name, op, dtype, tolerance):
    _, *needs = inspect.getfullargspec(op).args
    return Workload(
        f"eager {name} {dtype}",
        lambda library: functools.partial(op, library.xp),
        lambda shrink: [_input(need, dtype, SIDE // math.isqrt(shrink)) for need in needs],
        tolerance,
        (Goal(1 / 1.1, "numpy"),),
        ("numpy", "cupy"),
        headline=False,
    )


# The tolerances allow for NumPy's own sums down a column, which add one row at a time.
WORKLOADS = [
    _workload(name, op, dtype, tolerance)
    for name, op in OPS.items()
    for dtype, tolerance in [("float32", 2e-5), ("float64", 1e-12)]
]
