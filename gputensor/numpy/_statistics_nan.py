"""Reductions that skip NaN. None warns of a slice with nothing left, since finding out would wait for the device."""

from __future__ import annotations

from collections.abc import Callable

from .._api import standard as xp
from .._api.operands import TensorLike, beside
from .._core import dtypes, shapes
from .._core.dtypes import DType, DTypeLike
from .._core.shapes import Axes
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic
from .._ops.transcendental import root
from ._common import Out, as_scalar, deliver
from ._statistics import cast, inexact, required, tensors

Fold = Callable[..., Tensor]


def _counted(name: str, a: TensorLike, where: TensorLike = True) -> tuple[Tensor, Tensor]:
    """The tensor, and which of its elements count."""
    x, mask = tensors(name, a, None if where is True else where)
    if mask is None:
        return x, x == x
    if mask.dtype != xp.bool:
        raise TypeError(f"{name}: where must be boolean, not {mask.dtype}")
    shapes.check_broadcast(name, mask.shape, x.shape)
    return x, (x == x) & mask


def _filled(x: Tensor, counts: Tensor, value: float) -> Tensor:
    return basic.where(counts, x, basic.number(value, x))


def _asked(dtype: DTypeLike, out: Out) -> DTypeLike:
    return getattr(out, "dtype", None) if dtype is None else dtype


def nansum(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The sum over axes, with NaN counted as 0."""
    total = xp.sum(_filled(*_counted("nansum", a, where), 0), axis=axis, dtype=_asked(dtype, out), keepdims=keepdims)
    return deliver("nansum", total if initial is None else total + _start("nansum", initial, total), out)


def nanprod(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The product over axes, with NaN counted as 1."""
    total = xp.prod(_filled(*_counted("nanprod", a, where), 1), axis=axis, dtype=_asked(dtype, out), keepdims=keepdims)
    return deliver("nanprod", total if initial is None else total * _start("nanprod", initial, total), out)


def _start(name: str, initial: TensorLike, like: Tensor) -> Tensor:
    return cast(beside(name, initial, like.device, like.dtype), like.dtype)


def _running(name: str, scan: Fold, fill: int, a: TensorLike, axis: int | None, dtype: DTypeLike, out: Out) -> Tensor:
    x = _filled(*_counted(name, a), fill)
    return deliver(
        name, scan(xp.reshape(x, (x.size,)) if axis is None else x, axis=axis, dtype=_asked(dtype, out)), out
    )


def nancumsum(a: TensorLike, axis: int | None = None, dtype: DTypeLike = None, out: Out = None) -> Tensor:
    """The running sum along an axis or of the flattened tensor, with NaN counted as 0."""
    return _running("nancumsum", xp.cumulative_sum, 0, a, axis, dtype, out)


def nancumprod(a: TensorLike, axis: int | None = None, dtype: DTypeLike = None, out: Out = None) -> Tensor:
    """The running product along an axis or of the flattened tensor, with NaN counted as 1."""
    return _running("nancumprod", xp.cumulative_prod, 1, a, axis, dtype, out)


def _loser(dtype: DType, largest: bool) -> float:
    """The value that no other loses to."""
    if dtypes.is_inexact(dtype):
        return -xp.inf if largest else xp.inf
    if dtype == xp.bool:
        return not largest
    return xp.iinfo(dtype).min if largest else xp.iinfo(dtype).max


def _extreme(
    name: str, a: TensorLike, axis: Axes, keepdims: bool, initial: TensorLike | None, where: TensorLike
) -> Tensor:
    largest = name == "nanmax"
    fold, pair = (xp.max, xp.maximum) if largest else (xp.min, xp.minimum)
    x, counts = _counted(name, a, where)
    if initial is None and where is not True:
        raise ValueError(f"{name}: with where, an initial value is needed")
    found = xp.any(counts, axis=axis, keepdims=keepdims)
    if initial is not None and same(x.size, 0):
        return as_scalar(xp.full(found.shape, _start(name, initial, x)))
    best = fold(_filled(x, counts, _loser(x.dtype, largest)), axis=axis, keepdims=keepdims)
    if initial is None:
        return as_scalar(xp.where(found, best, xp.nan)) if dtypes.is_inexact(x.dtype) else best
    start = _start(name, initial, x)
    return as_scalar(xp.where(found, xp.where(start == start, pair(best, start), best), start))


def nanmin(
    a: TensorLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The smallest element over axes that is not NaN, or NaN if all are. That gives no warning."""
    return deliver("nanmin", _extreme("nanmin", a, axis, keepdims, initial, where), out)


def nanmax(
    a: TensorLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike = True,
) -> Tensor:
    """The largest element over axes that is not NaN, or NaN if all are. That gives no warning."""
    return deliver("nanmax", _extreme("nanmax", a, axis, keepdims, initial, where), out)


def _locate(name: str, fold: Fold, a: TensorLike, axis: int | None, out: Out, keepdims: bool) -> Tensor:
    x, counts = _counted(name, a)
    place = fold(_filled(x, counts, _loser(x.dtype, fold is xp.argmax)), axis=axis, keepdims=keepdims)
    return deliver(name, required(xp.any(counts, axis=axis), place, ValueError, f"{name}: a slice is all NaN"), out)


def nanargmin(a: TensorLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Tensor:
    """The first place of the smallest element that is not NaN. If all are, that is a `ValueError`.

    A GPU raises that at the next wait.
    """
    return _locate("nanargmin", xp.argmin, a, axis, out, keepdims)


def nanargmax(a: TensorLike, axis: int | None = None, out: Out = None, *, keepdims: bool = False) -> Tensor:
    """The first place of the largest element that is not NaN. If all are, that is a `ValueError`.

    A GPU raises that at the next wait.
    """
    return _locate("nanargmax", xp.argmax, a, axis, out, keepdims)


def _moment(name: str, a: TensorLike, dtype: DTypeLike, where: TensorLike) -> tuple[Tensor, Tensor, DType]:
    """The tensor in the dtype to compute in, which elements count, and the result's dtype."""
    x, counts = _counted(name, a, where)
    dtype = inexact(x).dtype if dtype is None else dtypes.as_dtype(dtype)
    if dtypes.is_inexact(x.dtype) and not dtypes.is_inexact(dtype):
        raise TypeError(f"{name}: for {x.dtype} data the dtype must be floating-point, not {dtype}")
    return cast(x, dtypes.widened(xp.result_type(inexact(x), dtype))), counts, dtype


def _mean(x: Tensor, counts: Tensor, axis: Axes, keepdims: bool, ddof: float = 0) -> Tensor:
    freedom = cast(xp.sum(counts, axis=axis, keepdims=keepdims) - ddof, dtypes.real_of(x.dtype))
    return xp.sum(_filled(x, counts, 0), axis=axis, keepdims=keepdims) / xp.where(freedom > 0, freedom, xp.nan)


def nanmean(
    a: TensorLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: bool = False,
    *,
    where: TensorLike = True,
) -> Tensor:
    """The mean over axes of the elements that are not NaN. If all are, it is NaN, with no warning."""
    x, counts, dtype = _moment("nanmean", a, dtype, where)
    return deliver("nanmean", cast(_mean(x, counts, axis, keepdims), dtype), out)


def _spread(
    name: str,
    a: TensorLike,
    axis: Axes,
    dtype: DTypeLike,
    ddof: float,
    keepdims: bool,
    where: TensorLike,
    mean: TensorLike | None,
    correction: float | None,
) -> Tensor:
    if correction is not None and ddof:
        raise ValueError(f"{name}: ddof and correction mean the same; give only one")
    x, counts, result = _moment(name, a, dtype, where)
    gap = _filled(x - (_mean(x, counts, axis, True) if mean is None else mean), counts, 0)
    variance = _mean(xp.real(gap * basic.conjugated(gap)), counts, axis, keepdims, correction or ddof)
    return cast(
        root(variance) if name == "nanstd" else variance,
        dtypes.real_of(result) if dtype is None else result,
    )


def nanvar(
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
    """The variance over axes of the elements that are not NaN, whose number less `ddof` is the divisor."""
    return deliver("nanvar", _spread("nanvar", a, axis, dtype, ddof, keepdims, where, mean, correction), out)


def nanstd(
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
    """The square root of `nanvar`."""
    return deliver("nanstd", _spread("nanstd", a, axis, dtype, ddof, keepdims, where, mean, correction), out)
