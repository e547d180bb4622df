"""Statistical and utility functions. Half precision accumulates in float32, and small integers in 64 bits."""

from __future__ import annotations

import builtins
import math
import operator
from typing import Any

from .._core import dtypes, shapes
from .._core.dtypes import DType, DTypeLike
from .._core.op import Reduction, Scan
from .._core.shapes import Axes
from .._core.symbolic import SymNumber
from .._core.tensor import Tensor
from .._ops import arithmetic, basic, folds, indexing, transcendental, views
from .conversion import asarray, converted
from .manipulation import concat, flattened
from .operands import TensorLike, beside, tensor

_ACCUMULATED: Any = dtypes.domain("fc", b=dtypes.int64, i=dtypes.int64, u=dtypes.uint64)


def finished(result: Tensor, dtype: DType, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    """A new reduction of `x` in its final dtype and shape."""
    result = basic.cast(result, dtype)
    result._mark_scalar()
    return views.reshape.dispatch((result,), {"shape": shapes.kept(x.shape, axes)}) if keepdims and axes else result


def reduce(name: str, op: Reduction, x: Tensor, axis: Axes, dtype: DType, keepdims: bool) -> Tensor:
    axes = tuple(range(x._array.ndim) if axis is None else sorted(shapes.as_axes(name, axis, x._array.ndim)))
    result = op.dispatch((x,), {"axes": axes, "dtype": dtype})
    return finished(result, dtype, x, axes, True) if keepdims else result


def _accumulation(x: TensorLike, dtype: DTypeLike) -> tuple[Tensor, DType]:
    x = tensor(x)
    wanted: DType = _ACCUMULATED[x._array.dtype] if dtype is None else dtypes.as_dtype(dtype)
    # A conversion that loses something must happen before the arithmetic.
    return x if dtypes.promote(x._array.dtype, wanted) == wanted else converted(x, wanted), wanted


def sum(x: TensorLike, /, *, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False) -> Tensor:
    """The sum over axes, by default all of them."""
    x, dtype = _accumulation(x, dtype)
    return reduce("sum", folds.total, x, axis, dtype, keepdims)


def prod(x: TensorLike, /, *, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False) -> Tensor:
    """The product over axes, by default all of them."""
    x, dtype = _accumulation(x, dtype)
    return reduce("prod", folds.product, x, axis, dtype, keepdims)


def max(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element over axes, or NaN if there is one. Ties share the slope equally."""
    x = tensor(x)
    return reduce("max", folds.largest, x, axis, x.dtype, keepdims)


def min(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element over axes, or NaN if there is one. Ties share the slope equally."""
    x = tensor(x)
    return reduce("min", folds.smallest, x, axis, x.dtype, keepdims)


def all(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element over the axes is nonzero."""
    return reduce("all", folds.product, tensor(x), axis, dtypes.bool_, keepdims)


def any(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element over the axes is nonzero."""
    return reduce("any", folds.total, tensor(x), axis, dtypes.bool_, keepdims)


def _moment(name: str, x: TensorLike, axis: Axes) -> tuple[Tensor, tuple[int, ...], int, DType]:
    """The tensor, the axes, the number of elements along them, and the dtype of a mean."""
    x = tensor(x)
    axes = tuple(sorted(shapes.as_axes(name, axis, x.ndim)))
    return x, axes, math.prod(x.shape[each] for each in axes), x.dtype if dtypes.is_inexact(x.dtype) else dtypes.float64


def mean(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over axes. That of integers is float64, and that of nothing is NaN."""
    x, axes, count, dtype = _moment("mean", x, axis)
    return finished(folds.total(x, axes=axes, dtype=dtypes.widened(dtype)) / count, dtype, x, axes, keepdims)


def _spread(name: str, x: TensorLike, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    x, axes, count, dtype = _moment(name, x, axis)
    wide = dtypes.widened(dtype)
    gap = x - finished(folds.total(x, axes=axes, dtype=wide) / count, wide, x, axes, True)
    squares = (gap * basic.conj(gap)).real if wide.kind == "c" else arithmetic.square(gap)
    freedom: Any = count - correction
    if isinstance(correction, SymNumber):
        freedom = asarray(freedom, dtype=squares.dtype, device=x.device)
        freedom = basic.where(freedom > 0, freedom, basic.number(math.nan, freedom))
    elif not count > correction:
        freedom = math.nan
    variance = folds.total(squares, axes=axes, dtype=squares.dtype) / freedom
    result = transcendental.root(variance) if name == "std" else variance
    return finished(result, dtypes.real_of(dtype), x, axes, keepdims)


def var(x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The variance over axes, with the divisor `N - correction`. If that is not positive, NaN."""
    return _spread("var", x, axis, correction, keepdims)


def std(x: TensorLike, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """The standard deviation over axes: the square root of `var`."""
    return _spread("std", x, axis, correction, keepdims)


def _running(op: Scan, x: TensorLike, axis: int | None, dtype: DTypeLike, initial: int | None) -> Tensor:
    x, dtype = _accumulation(x, dtype)
    x = x if x.ndim else flattened(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{op.name}: a tensor of {x.ndim} dimensions needs an axis")
    axis = shapes.as_axis(op.name, axis or 0, x.ndim)
    result = op(x, axis=axis, dtype=dtype)
    if initial is None:
        return result
    return indexing.concat(basic.filled(initial, shapes.kept(x.shape, [axis]), dtype, x.device), result, axis=axis)


def cumulative_sum(
    x: TensorLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis, with a leading 0 if `include_initial`."""
    return _running(folds.running_total, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: TensorLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Tensor:
    """The running product along an axis, with a leading 1 if `include_initial`."""
    return _running(folds.running_product, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: TensorLike, /, n: int = 1, axis: int = -1, *, prepend: TensorLike | None = None, append: TensorLike | None = None
) -> Tensor:
    """The `n`th differences along an axis, after joining `prepend` and `append` to its ends."""
    x = tensor(x)
    if operator.index(n) < 0:
        raise ValueError(f"diff: n cannot be negative, got {n}")
    if n == 0:
        return x
    axis = shapes.as_axis("diff", axis, x.ndim)
    if prepend is not None or append is not None:
        pieces = [beside("diff", piece, x.device) for piece in (prepend, x, append) if piece is not None]
        x = concat([p if p.ndim else views.spread(p, shapes.kept(x.shape, [axis])) for p in pieces], axis=axis)
    for _ in range(builtins.min(n, x.shape[axis] + 1)):
        later, earlier = views.along(x, axis, slice(1, None)), views.along(x, axis, slice(None, -1))
        x = later != earlier if x.dtype == dtypes.bool_ else later - earlier
    return x
