"""Medians and quantiles, from ordered lines. The forms that skip NaN differ only in how many elements count."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._api import standard as xp
from .._api.conversion import is_on_host
from .._api.operands import TensorLike, tensor, weak_type
from .._core import dtypes, shapes
from .._core.shapes import Axes
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import ordering
from ._common import Out, as_scalar, deliver
from ._statistics import aligned_weights, cast, inexact, required, tensors

# From the number of elements and the fraction, a place in the sorted line.
Place = Callable[[Tensor, Tensor], Tensor]


def _plotting_position(alpha: float, beta: float) -> Place:
    """The continuous family of Hyndman and Fan."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _between(place: Tensor) -> Tensor:
    return (xp.floor(place) + xp.ceil(place)) / 2


_PICKING: dict[str, Place] = {
    "inverted_cdf": lambda n, q: xp.ceil(n * q - 1),
    "closest_observation": lambda n, q: xp.round(n * q) - 1,
    "lower": lambda n, q: xp.floor((n - 1) * q),
    "higher": lambda n, q: xp.ceil((n - 1) * q),
    "nearest": lambda n, q: xp.round((n - 1) * q),
}
_INTERPOLATING: dict[str, Place] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: _between((n - 1) * q),
    "averaged_inverted_cdf": lambda n, q: (xp.ceil(n * q - 1) + xp.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _lines(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """A matrix with one row for each result. Empty rows get a NaN, which is then their result."""
    rest = shapes.without(tuple(range(x.ndim)), axes)
    rows, length = (math.prod(x.shape[each] for each in group) for group in (rest, axes))
    if same(length, 0):
        return xp.full((rows, 1), xp.nan, dtype=inexact(x).dtype, device=x.device)
    return xp.reshape(xp.permute_dims(x, rest + axes), (rows, length))


def _ordered(lines: Tensor, fractions: Sequence[float] | None) -> Tensor:
    """Sorted at least at the end, where a NaN would be, and wherever any method looks for these fractions."""
    if fractions is None or type(length := lines.shape[1]) is not int:
        return xp.sort(lines)
    near = {int(length * q) + step for q in fractions for step in range(-2, 3)} | {length - 1}
    return ordering.partition(lines, kth=tuple(sorted(k for k in near if 0 <= k < length)))


def _counts(ordered: Tensor, skip_nan: bool) -> Tensor:
    """How many elements of each row count, as a column. In a row of NaNs alone, one does."""
    if skip_nan:
        return xp.maximum(xp.sum(ordered == ordered, axis=1, keepdims=True), 1)
    return xp.full((1, 1), ordered.shape[1], device=ordered.device)


def _spoiled(result: Tensor, ordered: Tensor, skip_nan: bool) -> Tensor:
    """NaN for the rows that have one."""
    if skip_nan or not dtypes.is_inexact(ordered.dtype):
        return result
    last = ordered[:, -1:]
    return xp.where(last != last, last, result)


def _at(ordered: Tensor, place: Tensor, count: Tensor) -> Tensor:
    return xp.take_along_axis(ordered, xp.maximum(xp.minimum(cast(place, xp.int64), count - 1), 0))


def _reduced_shape(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> shapes.Shape:
    return shapes.kept(x.shape, axes) if keepdims else shapes.without(x.shape, axes)


def _median(name: str, a: TensorLike, axis: Axes, out: Out, keepdims: bool) -> Tensor:
    x, skip_nan = inexact(tensor(a)), name.startswith("nan")
    axes = shapes.as_axes(name, axis, x.ndim)
    ordered = _ordered(cast(_lines(x, axes), dtypes.widened(x.dtype)), None if skip_nan else [0.5])
    count = _counts(ordered, skip_nan)
    low, high = _at(ordered, (count - 1) // 2, count), _at(ordered, count // 2, count)
    result = _spoiled(xp.where(count % 2 == 1, low, (low + high) / 2), ordered, skip_nan)
    return deliver(name, as_scalar(xp.reshape(cast(result, x.dtype), _reduced_shape(x, axes, keepdims))), out)


def _fractions(name: str, q: TensorLike, given: Tensor) -> Tensor:
    whole = 100 if name.endswith("percentile") else 1
    message = f"{name}: q must be in the range [0, {whole}]"
    if given.ndim > 2:
        raise ValueError(f"{name}: q must be a number or a vector, got shape {given.shape}")
    if not is_on_host(q):
        given = required((given >= 0) & (given <= whole), given, ValueError, message)
    elif not all(0 <= each <= whole for each in np.asarray(q).flat):  # on the host the error can be immediate
        raise ValueError(message)
    return given if whole == 1 else given / whole


def _weighted(name: str, lines: Tensor, weights: Tensor, q: Tensor, skip_nan: bool) -> Tensor:
    """The first element of each row at which the share of the weight reaches each fraction."""
    weights = required(~(weights < 0), cast(weights, xp.float64), ValueError, f"{name}: weights cannot be negative")
    order = xp.argsort(lines)
    ordered, weights = xp.take_along_axis(lines, order), xp.take_along_axis(weights, order)
    share = xp.cumulative_sum(xp.where(ordered == ordered, weights, 0.0) if skip_nan else weights, axis=1)
    total, first = share[:, -1:], ordered[:, :1]
    usable = (first != first) | ((total > 0) & (total < xp.inf))
    share = required(usable, share / total, ValueError, f"{name}: the weights must have a finite, positive sum")
    share = cast(share, inexact(q).dtype)[:, None, :]
    place = xp.sum((share < q[:, None]) | (share == 0), axis=2)
    return _spoiled(_at(ordered, place, _counts(ordered, skip_nan)), ordered, skip_nan)


def _unweighted(ordered: Tensor, q: Tensor, method: str, weak: bool, skip_nan: bool) -> Tensor:
    count = _counts(ordered, skip_nan)
    if method == "linear" and not dtypes.is_inexact(q.dtype):  # only the ends are asked for, which keeps the dtype
        method = "lower"
    q = inexact(q)
    place = (_PICKING | _INTERPOLATING)[method](cast(count, dtypes.widened(q.dtype)), q)
    if method in _PICKING:
        return _spoiled(_at(ordered, place, count), ordered, skip_nan)
    dtype = xp.result_type(ordered, 1.0 if weak else q)
    below, wide = xp.floor(place), dtypes.widened(dtype)
    low, high, part = (
        cast(x, wide) for x in (_at(ordered, below, count), _at(ordered, below + 1, count), place - below)
    )
    # Measuring from the nearer end keeps the result exact there, and monotonic.
    gap = high - low
    return cast(_spoiled(xp.where(part < 0.5, low + gap * part, high - gap * (1 - part)), ordered, skip_nan), dtype)


def _quantile(
    name: str,
    a: TensorLike,
    q: TensorLike,
    axis: Axes,
    out: Out,
    method: str,
    keepdims: bool,
    weights: TensorLike | None,
) -> Tensor:
    x, fractions, w = tensors(name, a, q, weights)
    if x.dtype.kind == "c":
        raise TypeError(f"{name} is not defined for {x.dtype}")
    if method not in _PICKING and method not in _INTERPOLATING:
        raise ValueError(f"{name}: unknown method {method!r}; use one of {[*_INTERPOLATING, *_PICKING]}")
    axes, skip_nan = shapes.as_axes(name, axis, x.ndim), name.startswith("nan")
    if not skip_nan and any(same(x.shape[each], 0) for each in axes):
        raise IndexError(f"{name}: there are no elements along axes {axes} of shape {x.shape}")
    fractions = _fractions(name, q, fractions)
    lines, flat = _lines(x, axes), xp.reshape(fractions, (fractions.size,))
    if w is None:
        # A narrower float would not say closely enough where to look.
        is_known = is_on_host(q) and not skip_nan and fractions.dtype == xp.float64
        known = (
            (np.asarray(q, float).ravel() / (100 if name.endswith("percentile") else 1)).tolist() if is_known else None
        )
        result = _unweighted(_ordered(lines, known), flat, method, weak_type(q) is not None, skip_nan)
    elif method == "inverted_cdf":
        w = xp.broadcast_to(aligned_weights(name, w, x, axis), x.shape)
        result = _weighted(name, lines, _lines(w, axes), flat, skip_nan)
    else:
        raise ValueError(f"{name}: only the method 'inverted_cdf' takes weights, not {method!r}")
    result = xp.reshape(result.T, fractions.shape + _reduced_shape(x, axes, keepdims), copy=True)
    return deliver(name, as_scalar(result), out)


def median(
    a: TensorLike, axis: Axes = None, out: Out = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """The middle element over axes, or the mean of the middle two. The input is never overwritten."""
    return _median("median", a, axis, out, keepdims)


def nanmedian(
    a: TensorLike, axis: Axes = None, out: Out = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tensor:
    """`median` of the elements that are not NaN. If all are, it is NaN, with no warning."""
    return _median("nanmedian", a, axis, out, keepdims)


def quantile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: TensorLike | None = None,
) -> Tensor:
    """The values below which the fractions `q` of the data lie. The axes of `q` come first in the result.

    The input is never overwritten. A tensor `q` out of range is a `ValueError`, which a GPU raises at the next wait.
    """
    return _quantile("quantile", a, q, axis, out, method, keepdims, weights)


def percentile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: TensorLike | None = None,
) -> Tensor:
    """`quantile`, with `q` from 0 to 100."""
    return _quantile("percentile", a, q, axis, out, method, keepdims, weights)


def nanquantile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: TensorLike | None = None,
) -> Tensor:
    """`quantile` of the elements that are not NaN. If all are, it is NaN, with no warning."""
    return _quantile("nanquantile", a, q, axis, out, method, keepdims, weights)


def nanpercentile(
    a: TensorLike,
    q: TensorLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: TensorLike | None = None,
) -> Tensor:
    """`percentile` of the elements that are not NaN."""
    return _quantile("nanpercentile", a, q, axis, out, method, keepdims, weights)
