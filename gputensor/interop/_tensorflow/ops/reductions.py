"""Reductions, running totals and products of matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .... import nn
from ...._api import standard as xp
from ...._core import dtypes, shapes
from ...._core.dtypes import DType
from ...._core.symbolic import same
from ...._core.tensor import Tensor
from ...._importing import sizes, windows
from ...._importing.known import number, numbers
from ..table import op
from .elementwise import truncated_quotient


def _mean(x: Tensor, *, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    if dtypes.is_inexact(x.dtype):
        return xp.mean(x, axis=axis, keepdims=keepdims)
    total = xp.sum(x, axis=axis, keepdims=keepdims)
    return truncated_quotient(total, xp.full((), math.prod(x.shape[each] for each in axis), dtype=total.dtype))


def _highest(dtype: DType) -> float:
    return math.inf if dtypes.is_inexact(dtype) else xp.iinfo(dtype).max


def _reduced(
    function: Callable[..., Tensor],
    of_nothing: Callable[[DType], float] | None,
    x: Tensor,
    along: Tensor,
    /,
    *,
    keep_dims: bool,
) -> Tensor:
    axes = tuple(sorted({shapes.as_axis("axis", each, x.ndim) for each in numbers(along, "axes")}))
    if of_nothing is not None and any(same(x.shape[axis], 0) for axis in axes):
        x = xp.full(shapes.kept(x.shape, axes), of_nothing(x.dtype), dtype=x.dtype)
    return xp.astype(function(x, axis=axes, keepdims=keep_dims), x.dtype, copy=False)


op("Sum")(functools.partial(_reduced, xp.sum, None))
op("Prod")(functools.partial(_reduced, xp.prod, None))
op("Mean")(functools.partial(_reduced, _mean, None))
op("All")(functools.partial(_reduced, xp.all, None))
op("Any")(functools.partial(_reduced, xp.any, None))
op("Max")(functools.partial(_reduced, xp.max, windows.lowest))
op("Min")(functools.partial(_reduced, xp.min, _highest))


def _place(function: Callable[..., Tensor], worst: float, x: Tensor, axis: Tensor, /, *, output_type: DType) -> Tensor:
    """TensorFlow passes over NaN, which ours would choose."""
    x = xp.where(xp.isnan(x), worst, x) if dtypes.is_inexact(x.dtype) else x
    return xp.astype(function(x, axis=number(axis, "axis")), output_type, copy=False)


op("ArgMax")(functools.partial(_place, xp.argmax, -math.inf))
op("ArgMin")(functools.partial(_place, xp.argmin, math.inf))


def _running(function: Callable[..., Tensor], x: Tensor, along: Tensor, /, *, exclusive: bool, reverse: bool) -> Tensor:
    axis = shapes.as_axis("axis", number(along, "axis"), x.ndim)
    turned: Callable[[Tensor], Tensor] = lambda x: xp.flip(x, axis=axis) if reverse else x
    totals = function(turned(x), axis=axis, dtype=x.dtype, include_initial=exclusive)
    return turned(sizes.sliced(totals, axis, 0, x.shape[axis]))


op("Cumsum")(functools.partial(_running, xp.cumulative_sum))
op("Cumprod")(functools.partial(_running, xp.cumulative_prod))


@op("Softmax")
def softmax(x: Tensor) -> Tensor:
    return nn.softmax(x)


@op("LogSoftmax")
def log_softmax(x: Tensor) -> Tensor:
    return nn.log_softmax(x)


@op("L2Loss")
def half_sum_of_squares(x: Tensor) -> Tensor:
    return xp.sum(x * x) / 2


@op("MatMul")
def matmul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    return sizes.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b)


@op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(a: Tensor, b: Tensor, *, adj_x: bool, adj_y: bool, Tout: DType | None = None) -> Tensor:
    adjoint: Callable[[Tensor], Tensor] = lambda x: xp.conj(x.mT) if x.dtype.kind == "c" else x.mT
    a, b = (x if Tout is None else xp.astype(x, Tout, copy=False) for x in (a, b))
    return sizes.matmul(adjoint(a) if adj_x else a, adjoint(b) if adj_y else b)


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return sizes.einsum(equation, *operands)
