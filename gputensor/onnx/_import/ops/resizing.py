"""Resizing, one axis at a time. Positions are rounded as in ONNX Runtime, since that decides which pixel is nearest."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...._api import standard as xp
from ...._core import dtypes, shapes
from ...._core.dtypes import DType
from ...._core.symbolic import exact_quotient, is_symbolic, larger, same, smaller
from ...._core.tensor import Tensor
from ...._importing import sizes as sizing
from ...._importing.known import NeedsValues, numbers
from ..table import Call, Ints, op

_CHECKED = 1 << 20  # up to this size, a fraction is compared with the scale that it stands for
_ENOUGH = 1 << 14  # and it is no use unless they agree up to this one
_TIE = 1e-6  # a position this near the middle of two elements is taken to lie there
_MOST_PHASES = 8  # the largest whole factor that is worth a term for each new element between two old ones

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda at: xp.floor(at) + (at - xp.floor(at) - 0.5 > _TIE),
    "round_prefer_ceil": lambda at: xp.floor(at) + (at - xp.floor(at) - 0.5 >= -_TIE),
    "floor": xp.floor,
    "ceil": xp.ceil,
}
_CENTRED = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
)  # they agree when they enlarge by a whole factor
# The transformations and roundings with which a whole factor repeats each element that many times.
_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *itertools.product(_CENTRED, ("round_prefer_floor", "round_prefer_ceil")),
}


class _Axis(NamedTuple):
    """One that is resized. Without a `scale`, that is the ratio of its sizes."""

    place: int
    old: int
    new: int
    scale: float | None
    crop: tuple[Tensor, Tensor] | None = None

    @property
    def whole_factor(self) -> int | None:
        factor = None if same(self.old, 0) else exact_quotient(self.new, self.old)
        return factor if type(factor) is int and self.scale in (None, factor) else None

    def scale_as(self, dtype: DType) -> Tensor:
        if self.scale is not None:
            return xp.full((), self.scale, dtype=dtype)
        return xp.full((), larger(self.new, 1), dtype=dtype) / xp.full((), larger(self.old, 1), dtype=dtype)

    def positions(self, transformation: str, dtype: DType) -> Tensor:
        """Where each new element lies among the old ones."""
        at, scale = xp.astype(xp.arange(self.new), dtype), self.scale_as(dtype)
        old, new, gaps = (xp.full((), n, dtype=dtype) for n in (self.old, self.new, larger(self.new - 1, 1)))
        match transformation:
            case "asymmetric":
                return at / scale
            case "tf_half_pixel_for_nn":
                return (at + 0.5) / scale
            case "half_pixel":
                return (at + 0.5) / scale - 0.5
            case "pytorch_half_pixel":
                return xp.where(new > 1, (at + 0.5) / scale - 0.5, 0)
            case "half_pixel_symmetric":
                offset = old / 2 * (1 - new / (scale * old))
                return xp.astype(offset + (xp.astype(at, xp.float64) + 0.5) / scale - 0.5, dtype)
            case "align_corners":
                return at * (old - 1) / gaps
            case "tf_crop_and_resize" if self.crop is not None:
                start, end = (xp.astype(each, dtype) for each in self.crop)
                spread = start * (old - 1) + at * (end - start) * (old - 1) / gaps
                return xp.where(new > 1, spread, (start + end) / 2 * (old - 1))
        raise ValueError(f"it has an unknown coordinate_transformation_mode, {transformation!r}")

    def read(self, x: Tensor, at: Tensor) -> Tensor:
        """At whole positions. Those outside read the edge."""
        return xp.take(x, xp.clip(xp.astype(at, xp.int64), 0, self.old - 1), axis=self.place)

    def along(self, values: Tensor, x: Tensor) -> Tensor:
        """So that they broadcast along this axis."""
        return values[(..., *[None] * (x.ndim - 1 - self.place))]


@functools.lru_cache(64)
def _as_fraction(scale: float) -> tuple[Fraction, int]:
    """A fraction that scales sizes as a product in float32 does, and the size up to which it does so."""
    counts = np.arange(_CHECKED + 1)
    wanted = (counts.astype(np.float32) * np.float32(scale)).astype(np.int64)

    def reach(fraction: Fraction) -> int:
        differs = counts * fraction.numerator // fraction.denominator != wanted
        return int(differs.argmax()) - 1 if differs.any() else _CHECKED

    candidates = sorted({Fraction(scale).limit_denominator(most) for most in (100, 1000, 10_000)})
    return max(((each, reach(each)) for each in candidates), key=lambda pair: pair[1])


def _scaled(x: Tensor, axis: int, scale: float) -> tuple[Tensor, int]:
    """The new size of an axis, after the tensor, which now refuses calls for which that would be wrong."""
    if not 0 < scale < math.inf:
        raise ValueError(f"its scales must be positive and finite, but one is {scale}")
    if type(size := x.shape[axis]) is int:
        return x, int(np.float32(size) * np.float32(scale))
    if (fraction := Fraction(scale)).denominator > 256:
        fraction, most = _as_fraction(scale)
        if most < _ENOUGH:
            raise NeedsValues(f"the open size {size} times its scale {scale:.7g} depends on how float32 rounds")
        x = sizing.with_size(sizing.with_size(x, axis, smaller(size, most)), axis, size)
    return x, size * fraction.numerator // fraction.denominator


def _fitted(x: Tensor, places: Ints, wanted: Ints, policy: str) -> list[_Axis]:
    olds = [x.shape[place] for place in places]
    if policy == "stretch":
        return [_Axis(*each, None) for each in zip(places, olds, wanted, strict=True)]
    if is_symbolic((*olds, *wanted)):
        raise NeedsValues(f"it keeps the aspect ratio of the open sizes {olds}, which depends on how float32 rounds")
    ratios = [np.float32(new) / np.float32(old) for old, new in zip(olds, wanted, strict=True)]
    scale = {"not_larger": min, "not_smaller": max}[policy](ratios)
    return [_Axis(place, old, int(float(scale * old) + 0.5), float(scale)) for place, old in zip(places, olds)]


def _interleaved(phases: list[Tensor], axis: _Axis) -> Tensor:
    shape = phases[0].shape
    return xp.reshape(xp.stack(phases, axis=axis.place + 1), (*shape[: axis.place], axis.new, *shape[axis.place + 1 :]))


def _repeated(x: Tensor, axis: _Axis, factor: int) -> Tensor:
    if axis.place == x.ndim - 1 and factor <= _MOST_PHASES:  # a broadcast would have a very short inner loop
        return _interleaved([x] * factor, axis)
    return xp.repeat(x, factor, axis=axis.place)


def _blended(x: Tensor, axis: _Axis, factor: int, *, is_centred: bool) -> Tensor:
    """Linear interpolation by a whole factor. It is made of slices, so that its gradient needs no scatter."""
    first, last = (sizing.sliced(x, axis.place, *ends) for ends in ((0, 1), (-1, None)))
    edged, key = xp.concat([first, x, last], axis=axis.place), (slice(None),) * axis.place
    before, after = edged[(*key, slice(0, axis.old))], edged[(*key, slice(2, axis.old + 2))]
    offsets = [(n + 0.5) / factor - 0.5 if is_centred else n / factor for n in range(factor)]
    return _interleaved([x * (1 - abs(d)) + (before if d < 0 else after) * abs(d) if d else x for d in offsets], axis)


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    """Keys' kernel."""
    d = abs(distance)
    return xp.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, xp.where(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0))


class _Filter(NamedTuple):
    """`radius` is 1 for linear interpolation, and 2 for cubic."""

    radius: int
    cubic_coefficient: float
    excludes_outside: bool
    antialias: bool

    def _weights(self, axis: _Axis, at: Tensor, taps: Tensor, squeeze: Tensor | float) -> Tensor:
        """For taps that have a row for each position."""
        distance = (taps - at[:, None]) * squeeze
        found = xp.maximum(1 - abs(distance), 0) if self.radius == 1 else cubic_weight(distance, self.cubic_coefficient)
        if self.excludes_outside:
            found = xp.where((taps >= 0) & (taps < axis.old), found, 0)
        total = xp.sum(found, axis=1, keepdims=True)
        return found / xp.where(total == 0, 1, total)

    def __call__(self, x: Tensor, axis: _Axis, at: Tensor) -> Tensor:
        if self.antialias and not (axis.whole_factor or (axis.scale or 0) >= 1):
            return self._stretched(x, axis, at)
        if self.radius == 1:
            at = xp.clip(at, 0, axis.old - 1)
            share = axis.along(at - (below := xp.floor(at)), x)
            return axis.read(x, below) * (1 - share) + axis.read(x, below + 1) * share
        taps = xp.floor(at)[:, None] + xp.arange(-1, 3, dtype=at.dtype)
        weights = self._weights(axis, at, taps, 1.0)
        return functools.reduce(xp.add, (axis.read(x, taps[:, n]) * axis.along(weights[:, n], x) for n in range(4)))

    def _stretched(self, x: Tensor, axis: _Axis, at: Tensor) -> Tensor:
        """Over all the old elements that a new one covers, whose number may be open."""
        wide = math.ceil(self.radius / axis.scale) if axis.scale else self.radius * axis.old // larger(axis.new, 1) + 1
        reach = larger(wide, self.radius)
        taps = xp.floor(at)[:, None] + xp.astype(xp.arange(2 * reach) + (1 - reach), at.dtype)
        weights = self._weights(axis, at, taps, xp.minimum(axis.scale_as(at.dtype), 1))
        return xp.sum(axis.read(x, taps) * axis.along(weights, x), axis=axis.place + 1)


def _last_first(axes: list[_Axis]) -> list[_Axis]:
    """When it enlarges, the step that makes the most elements then moves whole rows."""
    return sorted(axes, key=lambda axis: -axis.place)


def _nearest(x: Tensor, axes: list[_Axis], transformation: str, rounding: str | None) -> Tensor:
    """Without a rounding, it is up where an axis shrinks and down where it grows, as before opset 11."""
    for axis in _last_first(axes):
        own = rounding or ("ceil" if (axis.scale or 1) < 1 else "floor")
        if (factor := axis.whole_factor) and (transformation, own) in _REPEATING:
            x = _repeated(x, axis, factor)
        else:
            x = axis.read(x, _ROUNDINGS[own](axis.positions(transformation, xp.float32)))
    return x


def _interpolated(x: Tensor, axes: list[_Axis], transformation: str, interpolate: _Filter) -> Tensor:
    if not dtypes.is_inexact(x.dtype):
        raise NotImplementedError(f"it interpolates {x.dtype}, and ONNX does not say how the results are rounded")
    y = xp.astype(x, dtypes.widened(x.dtype), copy=False)
    is_regular = interpolate.radius == 1 and transformation in ("asymmetric", *_CENTRED)
    for axis in _last_first(axes):
        if is_regular and (factor := axis.whole_factor) and factor <= _MOST_PHASES:
            y = _blended(y, axis, factor, is_centred=transformation in _CENTRED)
        else:
            y = interpolate(y, axis, axis.positions(transformation, xp.finfo(y.dtype).dtype))
    return xp.astype(y, x.dtype, copy=False)


def _axes(
    x: Tensor, places: Ints, scales: Tensor | list[float] | None, sizes: Tensor | None, policy: str
) -> tuple[Tensor, list[_Axis]]:
    factors = [] if scales is None else numbers(scales, "scales")
    wanted = [] if sizes is None else numbers(sizes, "sizes")
    if sorted((len(factors), len(wanted))) != [0, len(places)]:
        raise ValueError(f"it needs {len(places)} of either scales or sizes, but has {len(factors)} and {len(wanted)}")
    if wanted:
        return x, _fitted(x, places, wanted, policy)
    found = []
    for place, scale in zip(places, factors):
        x, new = (x, x.shape[place]) if scale == 1 else _scaled(x, place, scale)
        found.append(_Axis(place, x.shape[place], new, scale))
    return x, found


@op("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    call: Call,
) -> Tensor:
    if call.opset < 11:  # the scales came second
        return upsample(x, roi, mode=mode)
    places = range(x.ndim) if axes is None else [shapes.as_axis("Resize", axis, x.ndim) for axis in axes]
    x, along = _axes(x, places, scales, sizes, keep_aspect_ratio_policy)
    if (transformation := coordinate_transformation_mode) == "tf_crop_and_resize":
        along = _cropping(along, roi, has_sizes=sizes is not None and not same(sizes.size, 0))
    else:
        along = [axis for axis in along if axis.whole_factor != 1]
    if mode == "nearest":
        y = _nearest(x, along, transformation, nearest_mode)
    else:
        interpolate = _Filter({"linear": 1, "cubic": 2}[mode], cubic_coeff_a, bool(exclude_outside), bool(antialias))
        y = _interpolated(x, along, transformation, interpolate)
    for axis in (axis for axis in along if axis.crop is not None):
        at = axis.along(axis.positions(transformation, xp.float32), y)
        y = xp.where((at < 0) | (at > axis.old - 1), xp.astype(xp.full((), extrapolation_value), y.dtype), y)
    return y


def _cropping(axes: list[_Axis], roi: Tensor | None, *, has_sizes: bool) -> list[_Axis]:
    if not has_sizes:
        raise NotImplementedError("it crops with scales, and ONNX and its runtimes differ on the shape of the result")
    if roi is None:
        raise ValueError("it crops, but has no roi")
    ends = sizing.reshape(roi, (2, len(axes)))
    return [axis._replace(crop=(ends[0, n], ends[1, n])) for n, axis in enumerate(axes)]


@op("Upsample")
def upsample(x: Tensor, scales: Tensor | list[float] | None = None, *, mode: str = "nearest") -> Tensor:
    x, axes = _axes(x, range(x.ndim), scales, None, "stretch")
    axes = [axis for axis in axes if axis.whole_factor != 1]
    if mode == "nearest":
        return _nearest(x, axes, "asymmetric", None)
    return _interpolated(x, axes, "asymmetric", _Filter({"linear": 1, "bilinear": 1}[mode], 0, False, False))
