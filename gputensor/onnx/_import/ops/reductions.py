"""Reductions, running totals and products of matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

from .... import linalg, nn
from ...._api import standard as xp
from ...._core import dtypes, shapes
from ...._core.symbolic import same
from ...._core.tensor import Tensor
from ...._importing import sizes, windows
from ...._importing.known import number, numbers
from ...._ops.basic import widened
from ..table import Call, Ints, op

_Reduction: TypeAlias = Callable[[Tensor, tuple[int, ...]], Tensor]  # it keeps the axes


def _sum(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return xp.sum(x, axis=axes, keepdims=True)


def _extreme(function: Callable[..., Tensor], start: Callable[[dtypes.DType], float]) -> _Reduction:
    def reduce(x: Tensor, axes: tuple[int, ...]) -> Tensor:
        if any(same(x.shape[axis], 0) for axis in axes):
            return xp.full(shapes.kept(x.shape, axes), start(x.dtype), dtype=x.dtype)
        return function(x, axis=axes, keepdims=True)

    return reduce


def _highest(dtype: dtypes.DType) -> float:
    return math.inf if dtypes.is_inexact(dtype) else True if dtype == dtypes.bool_ else xp.iinfo(dtype).max


_REDUCTIONS: dict[str, _Reduction] = {
    "Sum": _sum,
    "Prod": lambda x, axes: xp.prod(x, axis=axes, keepdims=True),
    "Mean": lambda x, axes: xp.mean(x, axis=axes, keepdims=True),
    "Max": _extreme(xp.max, windows.lowest),
    "Min": _extreme(xp.min, _highest),
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": lambda x, axes: linalg.vector_norm(widened(x), axis=axes, keepdims=True),
    "SumSquare": lambda x, axes: _sum(xp.square(widened(x)), axes),
    "LogSum": lambda x, axes: xp.log(_sum(widened(x), axes)),
    "LogSumExp": lambda x, axes: nn.logsumexp(x, axes, True),
}


def _reduced(
    function: _Reduction,
    x: Tensor,
    /,
    axes: Tensor | Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    given = [] if axes is None else numbers(axes, "axes")
    along = shapes.as_axes("axes", given if given or noop_with_empty_axes else None, x.ndim)
    result = xp.astype(function(x, along), x.dtype, copy=False)
    return result if keepdims else xp.squeeze(result, axis=along)


for _name, _function in _REDUCTIONS.items():
    op(f"Reduce{_name}")(functools.partial(_reduced, _function))


def _place(
    function: Callable[..., Tensor], x: Tensor, /, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    found = function(xp.flip(x, axis=axis) if select_last_index else x, axis=axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - found if select_last_index else found


op("ArgMax")(functools.partial(_place, xp.argmax))
op("ArgMin")(functools.partial(_place, xp.argmin))


def _running(
    function: Callable[..., Tensor], x: Tensor, along: Tensor, /, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    axis = shapes.as_axis("axis", number(along, "axis"), x.ndim)
    turned: Callable[[Tensor], Tensor] = lambda x: xp.flip(x, axis=axis) if reverse else x
    totals = function(turned(x), axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
    return turned(sizes.sliced(totals, axis, 0, x.shape[axis]))


op("CumSum")(functools.partial(_running, xp.cumulative_sum))
op("CumProd")(functools.partial(_running, xp.cumulative_prod))


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX wants the logarithm of a probability near 1 to keep its digits, so the sum leaves out the peak's 1."""
    if same(x.size, 0):
        return x
    shifted = widened(x) - xp.max(xp.stop_gradient(widened(x)), axis=axis, keepdims=True)
    peaks = xp.astype(shifted == 0, shifted.dtype)
    rest = _sum(xp.exp(shifted) - peaks, (axis,)) + (_sum(peaks, (axis,)) - 1)
    return xp.astype(shifted - xp.log1p(rest), x.dtype, copy=False)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    is_first = xp.argmax(x, axis=axis)[..., None] == xp.arange(x.shape[axis])
    return xp.astype(xp.moveaxis(is_first, -1, axis), x.dtype)


def _over_rows(
    function: Callable[[Tensor, int], Tensor], x: Tensor, /, *, axis: int | None = None, call: Call
) -> Tensor:
    """Before opset 13, a row is all the axes from `axis` on."""
    if call.opset >= 13:
        return function(x, -1 if axis is None else axis)
    first = shapes.as_axis("axis", 1 if axis is None else axis, x.ndim)
    return xp.reshape(function(xp.reshape(x, (*x.shape[:first], math.prod(x.shape[first:]))), -1), x.shape)


op("Softmax")(functools.partial(_over_rows, nn.softmax))
op("LogSoftmax")(functools.partial(_over_rows, _log_softmax))
op("Hardmax")(functools.partial(_over_rows, _hardmax))


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return sizes.matmul(a, b)


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = sizes.matmul(a.mT if transA else a, b.mT if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta:
        y = y + sizes.stretched(c if beta == 1 else c * beta, y.shape)
    return xp.astype(y, a.dtype, copy=False)


@op("Einsum")
def contracted(*operands: Tensor, equation: str) -> Tensor:
    return sizes.einsum(equation, *operands)


@op("Det")
def det(x: Tensor) -> Tensor:
    return xp.astype(linalg.det(sizes.with_size(widened(x), -1, x.shape[-2])), x.dtype, copy=False)
