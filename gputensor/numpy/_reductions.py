"""Reductions and running results. `where` leaves elements out, and `initial` is one more element."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._api import elementwise, searching, statistical
from .._api.manipulation import flattened
from .._api.operands import TensorLike, beside, tensor
from .._core import dtypes, shapes
from .._core.dtypes import DType, DTypeLike
from .._core.shapes import Axes
from .._core.tensor import Tensor
from .._ops import basic, views
from .._ops.transcendental import root
from . import _ufuncs
from ._common import Out, deliver
from ._ufunc import as_mask


def sum(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The sum over axes, by default all of them.

    The terms may be grouped otherwise than in NumPy, which changes the last bits. float16 accumulates in float32.
    """
    return _ufuncs.add._reduce(a, axis, dtype, out, keepdims, initial, where)


def prod(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The product over axes, by default all of them."""
    return _ufuncs.multiply._reduce(a, axis, dtype, out, keepdims, initial, where)


def max(
    a: TensorLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The largest element over axes, or NaN if there is one."""
    return _ufuncs.maximum._reduce(a, axis, None, out, keepdims, initial, where)


def min(
    a: TensorLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The smallest element over axes, or NaN if there is one."""
    return _ufuncs.minimum._reduce(a, axis, None, out, keepdims, initial, where)


def all(
    a: TensorLike, axis: Axes = None, out: Out = None, keepdims: bool = False, *, where: TensorLike = True
) -> Tensor:
    """Whether every element over the axes is nonzero."""
    return _ufuncs.logical_and._reduce(a, axis, None, out, keepdims, None, where)


def any(
    a: TensorLike, axis: Axes = None, out: Out = None, keepdims: bool = False, *, where: TensorLike = True
) -> Tensor:
    """Whether some element over the axes is nonzero."""
    return _ufuncs.logical_or._reduce(a, axis, None, out, keepdims, None, where)


def ptp(a: TensorLike, axis: Axes = None, out: Out = None, keepdims: bool = False) -> Tensor:
    """The largest element over axes, less the smallest."""
    x = tensor(a)
    return deliver("ptp", max(x, axis, None, keepdims) - min(x, axis, None, keepdims), out)


def count_nonzero(a: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The number of nonzero elements over axes."""
    return searching.count_nonzero(a, axis=axis, keepdims=keepdims)


def argmax(a: TensorLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Tensor:
    """The first place of the largest element, or of a NaN, along an axis or in the flattened tensor."""
    return deliver("argmax", searching.argmax(a, axis=axis, keepdims=keepdims), out)


def argmin(a: TensorLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Tensor:
    """The first place of the smallest element, or of a NaN, along an axis or in the flattened tensor."""
    return deliver("argmin", searching.argmin(a, axis=axis, keepdims=keepdims), out)


def _mean_dtype(x: Tensor, dtype: DTypeLike) -> DType:
    return dtypes.as_dtype(dtype) if dtype is not None else x.dtype if dtypes.is_inexact(x.dtype) else dtypes.float64


def _average(
    name: str, x: Tensor, axis: Axes, dtype: DType, keepdims: bool, where: TensorLike, ddof: float = 0
) -> Tensor:
    """The sum divided by the count less `ddof`, with half precision still widened."""
    axes = shapes.as_axes(name, axis, x.ndim)
    total = sum(x, axes, dtypes.widened(dtype), None, keepdims, None, where)
    if where is True:
        count = math.prod(x.shape[each] for each in axes) - ddof
        return total / ((count + abs(count)) / 2)  # never negative, with no branch on a run-time `ddof`
    counts = sum(views.spread(as_mask(name, where, x), x.shape), axes, None, None, keepdims)
    return total / basic.cast(elementwise.maximum(counts - ddof, 0), total.dtype)


def mean(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """The mean over axes. That of integers is float64, and that of nothing is NaN.

    Unlike NumPy's, it does not warn of that.
    """
    x = tensor(a)
    dtype = _mean_dtype(x, dtype)
    return deliver("mean", _average("mean", x, axis, dtype, keepdims, where).astype(dtype, copy=False), out, "unsafe")


def _variance(
    name: str,
    x: Tensor,
    axis: Axes,
    dtype: DTypeLike,
    ddof: float,
    keepdims: bool,
    where: TensorLike,
    mean: TensorLike | None,
    correction: float | None,
) -> Tensor:
    if correction is not None and ddof:
        raise ValueError(f"{name}: ddof and correction are the same thing; give only one")
    ddof = ddof if correction is None else correction
    if hasattr(ddof, "dtype"):
        ddof = ddof * 1.0  # in its own dtype, the count less this might wrap
    dtype = _mean_dtype(x, dtype)
    centre = _average(name, x, axis, dtypes.promote(dtype, x.dtype), True, where) if mean is None else mean
    gap = x - beside(name, centre, x.device)
    if where is not True:  # before squaring, so that a NaN that is left out stays out of the gradient
        gap = basic.masked(as_mask(name, where, x), gap)
    squares = (gap * basic.conj(gap)).real if gap.dtype.kind == "c" else elementwise.square(gap)
    result = _average(name, squares, axis, dtypes.real_of(dtype), keepdims, where, ddof)
    return (root(result) if name == "std" else result).astype(dtypes.real_of(dtype), copy=False)


def var(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """The variance over axes, with the divisor `N - ddof`. If that is not positive, there is no warning."""
    result = _variance("var", tensor(a), axis, dtype, ddof, keepdims, where, mean, correction)
    return deliver("var", result, out, "unsafe")


def std(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
    mean: TensorLike | None = None,
    correction: float | None = None,
) -> Tensor:
    """The standard deviation over axes: the square root of `var`."""
    result = _variance("std", tensor(a), axis, dtype, ddof, keepdims, where, mean, correction)
    return deliver("std", result, out, "unsafe")


def _running(
    name: str, scan: Callable[..., Tensor], a: TensorLike, axis: int | None, dtype: DTypeLike, out: Out
) -> Tensor:
    x = tensor(a)
    return deliver(name, scan(flattened(x) if axis is None else x, axis=axis, dtype=dtype), out, "unsafe")


def cumsum(a: TensorLike, axis: int | None = None, dtype: DTypeLike = None, out: Out = None) -> Tensor:
    """The running sum along an axis, or over the flattened tensor."""
    return _running("cumsum", statistical.cumulative_sum, a, axis, dtype, out)


def cumprod(a: TensorLike, axis: int | None = None, dtype: DTypeLike = None, out: Out = None) -> Tensor:
    """The running product along an axis, or over the flattened tensor."""
    return _running("cumprod", statistical.cumulative_prod, a, axis, dtype, out)


def cumulative_sum(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    out: Out = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sum along an axis, with a leading 0 if `include_initial`."""
    result = statistical.cumulative_sum(x, axis=axis, dtype=dtype, include_initial=include_initial)
    return deliver("cumulative_sum", result, out, "unsafe")


def cumulative_prod(
    x: TensorLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
    out: Out = None,
    include_initial: bool = False,
) -> Tensor:
    """The running product along an axis, with a leading 1 if `include_initial`."""
    result = statistical.cumulative_prod(x, axis=axis, dtype=dtype, include_initial=include_initial)
    return deliver("cumulative_prod", result, out, "unsafe")


def diff(
    a: TensorLike, n: int = 1, axis: int = -1, prepend: TensorLike | None = None, append: TensorLike | None = None
) -> Tensor:
    """The `n`th differences along an axis, after joining `prepend` and `append` to its ends."""
    return statistical.diff(a, axis=axis, n=n, prepend=prepend, append=append)
