"""Reductions and their running forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core import dtypes, scalar, shapes
from .._core.backend import HostArray
from .._core.dtypes import DType
from .._core.op import NumPyFunction, Reduction, Scan, Selection
from .._core.scalar import Scalar, position, select
from .._core.shapes import Shape, Spec
from .._core.symbolic import same
from .._core.tensor import Tensor
from . import basic, views
from .arithmetic import larger, smaller
from .comparison import is_nan
from .selecting import selected

State = tuple[Scalar, ...]
_BLOCK = 512


def summed_to(x: Tensor, shape: Shape) -> Tensor:
    """Undoes broadcasting."""
    extra = x.ndim - len(shape)
    axes = tuple(axis for axis, size in enumerate(x.shape) if axis < extra or not same(size, shape[axis - extra]))
    return views.reshaped(total(x, axes=axes, dtype=x.dtype), shape)


def _numpy_sum(x: HostArray, axes: tuple[int, ...], dtype: DType) -> Any:
    wide = dtypes.widened(dtype)
    if x.dtype == dtypes.bool_ and dtype == dtypes.int64 and len(axes) == x.ndim:
        return np.count_nonzero(x)
    if x.size > _BLOCK and wide.kind in "fc":
        # NumPy adds pairwise only along the axis that is fastest in memory. Along others its error
        # grows with the length, so those go a block at a time.
        fastest = min((abs(stride), axis) for axis, stride in enumerate(x.strides) if x.shape[axis] > 1)[1]
        for axis in () if len(axes) == x.ndim and x.flags.forc else axes:
            while axis != fastest and x.shape[axis] > _BLOCK:
                count = x.shape[axis] // _BLOCK
                whole, rest = np.split(x, [count * _BLOCK], axis)
                # Each partial sum takes every count-th slice, which keeps NumPy's inner loop long.
                whole = whole.reshape((*x.shape[:axis], _BLOCK, count, *x.shape[axis + 1 :]))
                x = np.concatenate([np.add.reduce(whole, axis, wide), rest], axis, dtype=wide, casting="unsafe")
    return np.add.reduce(x, axes, wide)


def _numpy_extreme(ufunc: np.ufunc) -> NumPyFunction:
    return lambda x, axes, dtype: ufunc.reduce(x, axes, dtypes.widened(dtype))


def _numpy_running(ufunc: np.ufunc) -> NumPyFunction:
    def run(x: HostArray, axis: int, dtype: DType, out: HostArray | None = None) -> HostArray:
        if dtypes.is_half(dtype):
            return ufunc.accumulate(x, axis, dtypes.widened(dtype))
        if out is None or x.dtype != dtype or math.prod(x.shape[axis + 1 :]) < _BLOCK or not x.size:
            return ufunc.accumulate(x, axis, dtype, out)
        # NumPy would walk down one column after another, and miss the cache at every step.
        rows, results = np.moveaxis(x, axis, 0), np.moveaxis(out, axis, 0)
        results[0] = rows[0]
        for place in range(1, len(rows)):
            ufunc(results[place - 1], rows[place], results[place])
        return out

    return run


def _restored(x: Tensor, like: Spec | Tensor, axes: tuple[int, ...]) -> Tensor:
    """A reduction's result, with the axes that it lost."""
    return views.reshaped(x, shapes.kept(like.shape, axes))


def _extreme_gradient(g: Tensor, x: Tensor, out: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Ties share the slope equally."""
    wins = (x == _restored(out, x, axes)) | (x != x)
    count = total(wins, axes=axes, dtype=dtypes.widened(g.dtype))
    return basic.masked(wins, _restored(g / count, x, axes))


def _flipped(x: Tensor, axis: int) -> Tensor:
    return views.along(x, axis, slice(None, None, -1))


def _shifted(x: Tensor, axis: int, by: int, fill: int) -> Tensor:
    """Moved `by` places along an axis, with `fill` in the places that this leaves."""
    result = basic.filled(fill, x.shape, x.dtype, x.device)
    head, tail = slice(None, -abs(by)), slice(abs(by), None)
    basic.assign(views.along(result, axis, tail if by > 0 else head), views.along(x, axis, head if by > 0 else tail))
    return result


def _product_before(x: Tensor, axis: int) -> Tensor:
    return running_product(_shifted(x, axis, 1, 1), axis=axis, dtype=x.dtype)


def _product_gradient(g: Tensor, x: Tensor, axes: tuple[int, ...], selection: Selection) -> Tensor:
    """The product of the others, with no division, so that zeros are right to every order."""
    order = (*axes, *shapes.without(tuple(range(x.ndim)), axes))
    front = views.permute_dims(basic.cast(x, dtypes.widened(g.dtype)), axes=order)
    flat = views.reshaped(front, (math.prod(front.shape[: len(axes)]), *g.shape))
    others = _product_before(flat, 0) * _flipped(_product_before(_flipped(flat, 0), 0), 0)
    slope = g * basic.conjugated(others)
    slope = views.reshaped(selected(g, slope) if selection else slope, front.shape)
    return views.permute_dims(slope, axes=tuple(map(order.index, range(x.ndim))))


def _running_product_gradient(g: Tensor, x: Tensor, axis: int) -> Tensor:
    """Solves s[i] = g[i] + x[i + 1] * s[i + 1] by doubling, which needs no division."""
    x = basic.conjugated(basic.cast(x, dtypes.widened(g.dtype)))
    factor, reach = _shifted(x, axis, -1, 0), 1
    while reach < x.shape[axis]:
        g = g + factor * _shifted(g, axis, -reach, 0)
        factor, reach = factor * _shifted(factor, axis, -reach, 0), 2 * reach
    return g * _product_before(x, axis)


def _limits(dtype: DType) -> tuple[complex, complex]:
    if dtype.kind == "c":
        return complex(-math.inf, -math.inf), complex(math.inf, math.inf)
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == dtypes.bool_ else (-math.inf, math.inf)


def _widen(x: Scalar) -> Scalar:
    return x.cast(dtypes.float32) if dtypes.is_half(x.dtype) else x


def _locator(
    name: str, doc: str, beats: Callable[[Scalar, Scalar], Scalar], numpy: NumPyFunction, worst: int
) -> Reduction:
    def combine(a: State, b: State) -> State:
        nan_a, nan_b = is_nan(a[0]), is_nan(b[0])
        tie = (a[0] == b[0]) | (nan_a & nan_b)
        first = select(tie, a[1] < b[1], nan_a | (~nan_b & beats(a[0], b[0])))
        return select(first, a[0], b[0]), select(first, a[1], b[1])

    return Reduction(
        name,
        doc,
        start=lambda x, dtype: (_widen(x), position()),
        combine=combine,
        finish=lambda state: state[1],
        neutral=lambda dtype: (_limits(dtype)[worst], _limits(dtypes.int64)[1]),
        gradient=(None,),
        numpy=lambda x, axes, dtype: numpy(x.astype(dtypes.widened(x.dtype), copy=False), *axes),
    )


def _rescaled(a: State, b: State) -> State:
    """Each state is a peak, and the sum of exp(x - peak). The sum with the lower peak shrinks to the higher."""
    factor = select(a[0] == b[0], scalar.lift(1, a[0].dtype), scalar.call("exp", -abs(a[0] - b[0])))
    higher = b[0] < a[0]
    return select(higher, a[0], b[0]), select(higher, a[1], b[1]) + select(higher, b[1], a[1]) * factor


def _numpy_exponentials(x: HostArray, axes: tuple[int, ...], dtype: DType) -> Any:
    peak = x.max(axes, keepdims=True)
    return np.exp(np.where(x == peak, 0, x - peak)).sum(axes, dtype)


total = Reduction(
    "sum",
    "The sum.",
    combine=lambda a, b: (a[0] + b[0],),
    identity=0,
    neutral=lambda dtype: (0,),
    gradient=(lambda g, like, axes: views.spread(_restored(g, like, axes), like.shape),),
    numpy=_numpy_sum,
)
product = Reduction(
    "prod",
    "The product.",
    combine=lambda a, b: (a[0] * b[0],),
    identity=1,
    neutral=lambda dtype: (1,),
    gradient=(_product_gradient,),
    numpy=lambda x, axes, dtype: np.multiply.reduce(x, axes, dtypes.widened(dtype)),
)
largest = Reduction(
    "max",
    "The largest element, or NaN if there is one.",
    combine=lambda a, b: (larger(a[0], b[0]),),
    neutral=lambda dtype: _limits(dtype)[:1],
    gradient=(_extreme_gradient,),
    numpy=_numpy_extreme(np.maximum),
)
smallest = Reduction(
    "min",
    "The smallest element, or NaN if there is one.",
    combine=lambda a, b: (smaller(a[0], b[0]),),
    neutral=lambda dtype: _limits(dtype)[1:],
    gradient=(_extreme_gradient,),
    numpy=_numpy_extreme(np.minimum),
)
largest.selects = smallest.selects = Selection.ELEMENTS
argmax = _locator("argmax", "The first place of the largest element along one axis.", lambda a, b: b < a, np.argmax, 0)
argmin = _locator("argmin", "The first place of the smallest element along one axis.", lambda a, b: a < b, np.argmin, 1)
exponentials = Reduction(
    "sum.exponentials",
    "The sum of exp(x - max(x)) along one axis, in one pass. An infinite maximum counts as 1.",
    start=lambda x, dtype: (x.cast(dtypes.widened(dtype)), scalar.lift(1, dtypes.widened(dtype))),
    combine=_rescaled,
    finish=lambda state: state[1],
    neutral=lambda dtype: (-math.inf, 0),
    gradient="only the compiler makes it, once gradients have been taken",
    numpy=_numpy_exponentials,
)
exponentials.domain = dtypes.domain("f")

running_total: Scan = Scan(
    "cumulative_sum",
    "The running sum.",
    combine=total.combine,
    gradient=(lambda g, axis: _flipped(running_total(_flipped(g, axis), axis=axis, dtype=g.dtype), axis),),
    numpy=_numpy_running(np.add),
)
running_product = Scan(
    "cumulative_prod",
    "The running product.",
    combine=product.combine,
    gradient=(_running_product_gradient,),
    numpy=_numpy_running(np.multiply),
)
total.linear = running_total.linear = "jointly"
