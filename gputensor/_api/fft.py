"""Discrete Fourier transforms.

`n` and `s` crop the input, or pad it with zeros. `norm` names the direction that is divided by the number of
points, and `"ortho"` divides both by its root. Integers become float64, and half precision computes in float32.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias

from .._core import dtypes, shapes
from .._core.device import DeviceLike
from .._core.dtypes import DTypeLike
from .._core.settings import device_or_default
from .._core.shapes import Axes
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic, indexing, views
from .._ops import fft as ops
from .linalg import floating, narrowed
from .manipulation import roll
from .operands import TensorLike, device_of, tensor

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Sizes: TypeAlias = Sequence[int] | None
_AxisTransform: TypeAlias = tuple[int, int | None]  # an axis, and the number of points along it if that is given


def _norm(name: str, norm: str | None) -> str:
    if norm is not None and norm not in ops.OPPOSITE:
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm or "backward"


def _step(name: str, x: Tensor, n: int | None, axis: int) -> list[_AxisTransform]:
    return [(shapes.as_axis(name, axis, x.ndim), None if n is None else operator.index(n))]


def _steps(name: str, x: Tensor, s: Sizes, axes: Sizes) -> list[_AxisTransform]:
    sizes = None if s is None else shapes.integers(s)
    chosen = range(-(x.ndim if sizes is None else len(sizes)), 0) if axes is None else shapes.integers(axes)
    places = [shapes.as_axis(name, axis, x.ndim) for axis in chosen]
    if sizes is None:
        return [(axis, None) for axis in places]
    if len(sizes) != len(places):
        raise ValueError(f"{name}: s and axes have different lengths, {sizes} and {tuple(chosen)}")
    return [(axis, x.shape[axis] if size == -1 else size) for axis, size in zip(places, sizes)]


def _points(name: str, size: int) -> int:
    if size < 1:
        raise ValueError(f"{name}: a transform needs at least one point, got {size}")
    return size


def _fitted(name: str, x: Tensor, axis: int, size: int | None) -> Tensor:
    missing = _points(name, x.shape[axis] if size is None else size) - x.shape[axis]
    if missing <= 0:
        return views.along(x, axis, slice(size)) if not same(missing, 0) else x
    zeros = basic.filled(0, (*x.shape[:axis], missing, *x.shape[axis + 1 :]), x.dtype, x.device)
    return indexing.concat(x, zeros, axis=axis)


def _as_complex(x: Tensor) -> Tensor:
    x = floating(x)[0]
    return basic.cast(x, dtypes.complex_of(x.dtype))


def _complex(name: str, x: Tensor, steps: Sequence[_AxisTransform], norm: str | None, *, inverse: bool) -> Tensor:
    """Takes the steps in order. Those along distinct axes are one op."""
    norm, pending = _norm(name, norm), set[int]()
    x = _as_complex(x)
    for axis, size in steps:
        if axis in pending:
            x, pending = ops.fft(x, axes=tuple(sorted(pending)), inverse=inverse, norm=norm), set()
        x = _fitted(name, x, axis, size)
        pending.add(axis)
    return ops.fft(x, axes=tuple(sorted(pending)), inverse=inverse, norm=norm) if pending else basic.copy(x)


def _halved(name: str, steps: Sequence[_AxisTransform]) -> _AxisTransform:
    if not steps:
        raise IndexError(f"{name}: a real transform needs at least one axis")
    return steps[-1]


def _from_real(name: str, x: Tensor, steps: Sequence[_AxisTransform], norm: str | None) -> Tensor:
    if x.dtype.kind == "c":
        raise TypeError(f"{name} is not defined for {x.dtype}: it takes real values")
    axis, size = _halved(name, steps)
    half = ops.rfft(_fitted(name, floating(x)[0], axis, size), axis=axis, norm=_norm(name, norm))
    rest = [(each, x.shape[each] if points is None else points) for each, points in steps[-2::-1]]
    return _complex(name, half, rest, norm, inverse=False) if rest else half


def _to_real(name: str, x: Tensor, steps: Sequence[_AxisTransform], norm: str | None) -> Tensor:
    axis, size = _halved(name, steps)
    size = _points(name, 2 * (x.shape[axis] - 1) if size is None else size)
    if len(steps) > 1:
        x = _complex(name, x, steps[:-1], norm, inverse=True)
    half = _fitted(name, _as_complex(x), axis, size // 2 + 1)
    return narrowed(ops.irfft(half, size=size, axis=axis, norm=_norm(name, norm)), x.dtype)


def fft(x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The discrete Fourier transform along an axis, which is first cropped or padded to `n` points."""
    x = tensor(x)
    return _complex("fft", x, _step("fft", x, n, axis), norm, inverse=False)


def ifft(x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `fft`."""
    x = tensor(x)
    return _complex("ifft", x, _step("ifft", x, n, axis), norm, inverse=True)


def fftn(x: TensorLike, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm | None = "backward") -> Tensor:
    """The transform over axes, by default all of them, which are first cropped or padded to the sizes `s`."""
    x = tensor(x)
    return _complex("fftn", x, _steps("fftn", x, s, axes)[::-1], norm, inverse=False)


def ifftn(x: TensorLike, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `fftn`."""
    x = tensor(x)
    return _complex("ifftn", x, _steps("ifftn", x, s, axes)[::-1], norm, inverse=True)


def rfft(x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The first `n // 2 + 1` terms of the transform of real values. The others are their conjugates."""
    x = tensor(x)
    return _from_real("rfft", x, _step("rfft", x, n, axis), norm)


def irfft(x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `rfft`: `n` real values, by default `2 * (m - 1)` from `m` terms."""
    x = tensor(x)
    return _to_real("irfft", x, _step("irfft", x, n, axis), norm)


def rfftn(x: TensorLike, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm | None = "backward") -> Tensor:
    """The transform of real values over axes, of which the last is halved as by `rfft`."""
    x = tensor(x)
    return _from_real("rfftn", x, _steps("rfftn", x, s, axes), norm)


def irfftn(x: TensorLike, /, *, s: Sizes = None, axes: Sizes = None, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `rfftn`. `s` gives the sizes of the result."""
    x = tensor(x)
    return _to_real("irfftn", x, _steps("irfftn", x, s, axes), norm)


def hfft(x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The `n` real terms of the transform of a Hermitian signal, from its first half."""
    x = tensor(x)
    return _to_real("hfft", basic.conjugated(x), _step("hfft", x, n, axis), ops.OPPOSITE[_norm("hfft", norm)])


def ihfft(x: TensorLike, /, *, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `hfft`."""
    x = tensor(x)
    return basic.conj(_from_real("ihfft", x, _step("ihfft", x, n, axis), ops.OPPOSITE[_norm("ihfft", norm)]))


def _frequencies(name: str, n: int, d: float | Tensor, dtype: DTypeLike, device: DeviceLike | None) -> Tensor:
    if not hasattr(n, "__index__") or operator.index(n) < 0:
        raise ValueError(f"{name}: n must be a number of points, not {n!r}")
    n, dtype = operator.index(n), dtypes.float64 if dtype is None else dtypes.as_dtype(dtype)
    if dtypes.KIND[dtype] != "f":
        raise TypeError(f"{name}: dtype must be a real floating-point type, not {dtype}")
    place = device_of(d) if device is None else device_or_default(device)
    if name == "rfftfreq":
        cycles = basic.counting(n // 2 + 1, place)
    else:
        cycles = basic.counting(n, place)
        cycles = basic.where(cycles * 2 < n, cycles, cycles - n)
    return basic.cast(basic.cast(cycles, dtypes.float64) * (1.0 / (n * d)), dtype)


def fftfreq(n: int, /, *, d: float | Tensor = 1.0, dtype: DTypeLike = None, device: DeviceLike | None = None) -> Tensor:
    """The frequency of each term of `fft`, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, dtype, device)


def rfftfreq(
    n: int, /, *, d: float | Tensor = 1.0, dtype: DTypeLike = None, device: DeviceLike | None = None
) -> Tensor:
    """The frequency of each term of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(name: str, x: TensorLike, axes: Axes, direction: int) -> Tensor:
    x = tensor(x)
    chosen = range(x.ndim) if axes is None else [shapes.as_axis(name, axis, x.ndim) for axis in shapes.integers(axes)]
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], axis=chosen) if chosen else basic.copy(x)


def fftshift(x: TensorLike, /, *, axes: Axes = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle of these axes, by default all of them."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: TensorLike, /, *, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", x, axes, -1)
