"""Interpolation, convolution, differences, integrals and windows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._api import special, standard
from .._api.manipulation import flattened
from .._api.operands import TensorLike, beside, tensor, weak_type
from .._core import dtypes, shapes
from .._core.fp_errors import quietly
from .._core.shapes import Axes
from .._core.tensor import Tensor
from .._ops import basic, numpy_extras, views
from ._common import as_scalar
from ._statistics import cast, inexact, required, tensors

_PRODUCTS_AT_ONCE = 1 << 22
_FEWEST_TAPS, _TAPS_AT_ONCE = 16, 512


@quietly()
def interp(
    x: TensorLike,
    xp: TensorLike,
    fp: TensorLike,
    left: TensorLike | None = None,
    right: TensorLike | None = None,
    period: float | None = None,
) -> Tensor:
    """The values at `x` of straight lines through the points `(xp, fp)`, whose `xp` must rise.

    Beyond the ends the result is `left` and `right`, by default the end values; or the points repeat with `period`.
    """
    at, knots, values, before, after = tensors("interp", x, xp, fp, left, right)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(f"interp: xp and fp must be vectors of one length above 0, got {knots.shape}, {values.shape}")
    if "c" in (at.dtype.kind, knots.dtype.kind):
        raise TypeError("interp: x and xp must be real")
    at, knots, values = (
        cast(at, standard.float64),
        cast(knots, standard.float64),
        cast(values, standard.result_type(values, standard.float64)),
    )
    if values.dtype.kind == "c":  # a part at a time, since complex arithmetic spreads an infinity to both as NaN

        def along(part: Callable[[Tensor], Tensor]) -> Tensor:
            low, high = (None if end is None else part(end) for end in (before, after))
            return interp(at, knots, part(values), low, high, period)

        real, imag = along(standard.real), along(standard.imag)
        return basic.make_complex(real, standard.where(at == at, imag, 0.0) if knots.size > 1 else imag)
    if any(end is not None and end.dtype.kind == "c" for end in (before, after)):
        raise TypeError("interp: left and right can be complex only if fp is")
    if period is not None:
        span = abs(standard.asarray(period, dtype=standard.float64, device=at.device))
        span = required(span != 0, span, ValueError, "interp: period cannot be zero")
        at, knots = at % span, knots % span
        order = standard.argsort(knots)
        knots, values = knots[order], values[order]
        knots = standard.concat([knots[-1:] - span, knots, knots[:1] + span])
        values = standard.concat([values[-1:], values, values[:1]])
    following = standard.searchsorted(knots, at, side="right")
    inside = (following > 0) & (following < knots.size)
    start, end = standard.maximum(following - 1, 0), standard.minimum(following, knots.size - 1)
    x0, x1, y0, y1 = (standard.take(points, place) for points in (knots, values) for place in (start, end))
    # Outside, the slope and the distance are made harmless, so that no NaN reaches a gradient.
    slope, near = (y1 - y0) / standard.where(inside, x1 - x0, 1.0), standard.where(inside, at, x0)
    result = slope * (near - x0) + y0
    # An infinite end makes that NaN, where the other end or the knot itself may still give an answer.
    rescued = standard.where((near == x0) | (y0 == y1), y0, slope * (near - x1) + y1)
    result = standard.where(result == result, result, rescued)
    if before is not None:
        result = standard.where(at < knots[0], cast(before, values.dtype), result)
    if after is not None:
        result = standard.where(at > knots[-1], cast(after, values.dtype), result)
    return as_scalar(standard.where(at == at, result, at) if knots.size > 1 else result)


def _start_of_convolution(taps: Tensor, signal: Tensor, count: int) -> Tensor:
    """The last so many results before all the taps overlap. No zeros pad the signal, as 0 times inf would be NaN."""
    end = taps.size - 1
    result = standard.zeros(2 * end, dtype=taps.dtype, device=taps.device)
    for tap in range(0, end if count else 0, _TAPS_AT_ONCE):
        part = numpy_extras.antidiagonal_sums(taps[tap : min(tap + _TAPS_AT_ONCE, end), None] * signal[: end - tap])
        window = result[tap : tap + part.size]
        window += part
    return result[end - count : end]


def _convolution(name: str, a: Tensor, v: Tensor, mode: str, lean_right: bool = False) -> Tensor:
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"{name}: expected two vectors that are not empty, got shapes {a.shape} and {v.shape}")
    dtype = standard.result_type(a, v)
    taps, signal = (cast(x, dtypes.widened(dtype)) for x in sorted((v, a), key=len))
    m, n = taps.size, signal.size
    spans = {"full": (0, n + m - 1), "same": ((m - 1 + lean_right) // 2, n), "valid": (m - 1, n - m + 1)}
    if mode not in spans:
        raise ValueError(f"{name}: mode must be 'full', 'same' or 'valid', not {mode!r}")
    first, length = spans[mode]
    # Where all the taps overlap the signal, each result is a window's sum, which the compiler makes one pass.
    inside = standard.zeros(n - m + 1, dtype=taps.dtype, device=taps.device)
    step, windows = max(_PRODUCTS_AT_ONCE // inside.size, _FEWEST_TAPS), numpy_extras.windows(signal, axis=0, size=m)
    for tap in range(0, m, step):
        inside += standard.sum(windows[:, tap : tap + step] * taps[::-1][tap : tap + step], axis=1, dtype=taps.dtype)
    before = _start_of_convolution(taps, signal, m - 1 - first)
    after = _start_of_convolution(taps[::-1], signal[::-1], first + length - n)[::-1]
    return standard.astype(standard.concat([before, inside, after]), dtype, copy=False)


def convolve(a: TensorLike, v: TensorLike, mode: str = "full") -> Tensor:
    """The convolution of two vectors: at every overlap, at the longer one's places ("same"), or where "valid"."""
    x, y = (each if each.ndim else flattened(each) for each in tensors("convolve", a, v))
    return _convolution("convolve", x, y, mode)


def correlate(a: TensorLike, v: TensorLike, mode: str = "valid") -> Tensor:
    """The sums of `a[n + k] * conj(v[n])`, for the shifts `k` that `mode` selects as in `convolve`."""
    x, y = tensors("correlate", a, v)
    return _convolution("correlate", x, standard.flip(basic.conjugated(y)), mode, lean_right=y.size > x.size)


def _derivative(f: Tensor, spacing: Tensor | float, edge_order: int) -> Tensor:
    """Along the last axis, by parabolas through three points. The spacing is one number, or a vector of steps."""
    before, here, after = f[..., :-2], f[..., 1:-1], f[..., 2:]
    uneven = isinstance(spacing, Tensor) and spacing.ndim

    def step(places: slice) -> Tensor | float:
        return spacing[places] if isinstance(spacing, Tensor) and uneven else spacing

    def weighted(places: slice, left: Tensor | float, right: Tensor | float) -> Tensor:
        """Each point appears once, so that an infinite one is not taken from itself."""
        return here[..., places] * (left - right) - before[..., places] * left + after[..., places] * right

    back, ahead = step(slice(-1)), step(slice(1, None))
    middle = (after - before) / (width := back + ahead)
    if uneven:  # between equal steps the point itself has no say, even if it is NaN
        middle = standard.where(
            back == ahead, middle, weighted(slice(None), ahead / width / back, back / width / ahead)
        )
    start, end = slice(1), slice(-1, None)
    if edge_order == 1:
        first, last = (f[..., 1:2] - f[..., :1]) / step(start), (f[..., -1:] - f[..., -2:-1]) / step(end)
    else:
        near, far = step(start), step(slice(1, 2))
        first = weighted(start, (1 + near / (near + far)) / near, -near / (near + far) / far)
        near, far = step(end), step(slice(-2, -1))
        last = weighted(end, -near / (near + far) / far, (1 + near / (near + far)) / near)
    return cast(standard.concat([first, middle, last], axis=-1), f.dtype)


def gradient(f: TensorLike, *varargs: TensorLike, axis: Axes = None, edge_order: int = 1) -> Any:
    """The derivative of samples along each axis, by central differences: one tensor, or a tuple of them.

    `varargs` is one step for all the axes, or for each axis a step or its coordinates.
    """
    given = [inexact(each) for each in tensors("gradient", f, *varargs)]
    x = given[0]
    spacings: list[Tensor | float] = [*given[1:]] or [1.0]
    axes = shapes.as_axes("gradient", axis, x.ndim)
    if len(spacings) == 1 and not getattr(spacings[0], "ndim", 0):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: got {len(spacings)} spacings for {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    results = []
    for along, spacing in zip(axes, spacings):
        if x.shape[along] <= edge_order:
            raise ValueError(f"gradient: axis {along} of shape {x.shape} needs at least {edge_order + 1} elements")
        if isinstance(spacing, Tensor) and spacing.ndim:
            if spacing.shape != (x.shape[along],):
                raise ValueError(f"gradient: coordinates of shape {spacing.shape} do not fit axis {along} of {x.shape}")
            spacing = standard.diff(spacing)
        results.append(
            standard.moveaxis(_derivative(standard.moveaxis(x, along, -1), spacing, edge_order), -1, along).copy()
        )
    return results[0] if len(results) == 1 else tuple(results)


def trapezoid(y: TensorLike, x: TensorLike | None = None, dx: TensorLike = 1.0, axis: int = -1) -> Tensor:
    """The integral along an axis by the trapezoid rule, over the points `x` or in steps of `dx`."""
    heights, points = tensors("trapezoid", y, x)
    along = shapes.as_axis("trapezoid", axis, heights.ndim)
    if points is not None:
        dx = (
            standard.diff(points)[(..., *[None] * (heights.ndim - 1 - along))]
            if points.ndim == 1
            else standard.diff(points, axis=axis)
        )
    sides = views.along(heights, along, slice(1, None)) + views.along(heights, along, slice(None, -1))
    return standard.sum(standard.multiply(dx, sides) / 2.0, axis=axis)


def ediff1d(ary: TensorLike, to_end: TensorLike | None = None, to_begin: TensorLike | None = None) -> Tensor:
    """The differences between neighbours in the flattened tensor, between `to_begin` and `to_end`."""
    x, *ends = tensors("ediff1d", ary, to_begin, to_end)
    for end in ends:
        if end is not None and not dtypes.can_assign(end.dtype, x.dtype):
            raise TypeError(f"ediff1d: cannot join {end.dtype} to differences of {x.dtype}")
    x = flattened(x)
    return standard.concat(
        [cast(part, x.dtype) for part in (ends[0], x[1:] - x[:-1], ends[1]) if part is not None], axis=None
    )


def unwrap(
    p: TensorLike,
    discont: float | None = None,
    axis: int = -1,
    *,
    period: float | np.floating | np.integer | Tensor = 2 * math.pi,
) -> Tensor:
    """Adds multiples of `period` along an axis, to undo the jumps that are larger than `discont` and half a period."""
    x = tensor(p)
    x = cast(x, standard.result_type(x, period))
    if not weak_type(period):  # an unsigned one would wrap
        period = cast(beside("unwrap", period, x.device), x.dtype)
    jump = standard.diff(standard.stop_gradient(x), axis=axis)  # whole periods have no slope in `p`
    half = period / 2 if dtypes.is_inexact(x.dtype) else period // 2
    shortest = (jump + half) % period - half
    # A jump of just half a period keeps its direction.
    shortest = standard.where((2 * shortest == -period) & (jump > 0), -shortest, shortest)
    turns = standard.where(standard.abs(jump) < (period / 2 if discont is None else discont), 0, shortest - jump)
    return x + standard.cumulative_sum(turns, axis=axis, dtype=x.dtype, include_initial=True)


def sinc(x: TensorLike) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    x = inexact(tensor(x))
    angle = math.pi * cast(x, dtypes.widened(x.dtype))
    # Near 0 the quotient's derivatives cancel, so a series stands in.
    small = standard.abs(angle) < 0.03
    square, safe = standard.square(standard.where(small, angle, 0.0)), standard.where(small, 1.0, angle)
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    return as_scalar(cast(standard.where(small, series, standard.sin(safe) / safe), x.dtype))


def i0(x: TensorLike) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return special.i0(x)


def _window_places(count: float) -> Tensor:
    """From -1 to 1, and 0 for a window of one point."""
    count = float(count)  # a narrow or unsigned integer would wrap
    if count <= 1:
        return standard.zeros(int(count == 1))
    return standard.arange(1 - count, count, 2, dtype=standard.float64) / (count - 1)


def bartlett(M: int) -> Tensor:
    """The triangular window of `M` points, with zeros at its ends."""
    return 1 - standard.abs(_window_places(M))


def blackman(M: int) -> Tensor:
    """Blackman's window of `M` points."""
    angle = math.pi * _window_places(M)
    return 0.42 + 0.5 * standard.cos(angle) + 0.08 * standard.cos(2 * angle)


def hamming(M: int) -> Tensor:
    """Hamming's window of `M` points."""
    return 0.54 + 0.46 * standard.cos(math.pi * _window_places(M))


def hanning(M: int) -> Tensor:
    """Hann's window of `M` points."""
    return 0.5 + 0.5 * standard.cos(math.pi * _window_places(M))


def kaiser(M: int, beta: TensorLike) -> Tensor:
    """Kaiser's window of `M` points, which a larger `beta` makes narrower."""
    places = _window_places(M)
    shape = cast(beside("kaiser", beta, places.device), standard.float64)
    return i0(shape * standard.sqrt(1 - places * places)) / i0(shape)
