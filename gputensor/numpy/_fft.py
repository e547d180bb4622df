"""The functions of `numpy.fft`, with NumPy's signatures."""

from __future__ import annotations

from .._api import fft as standard
from .._api.fft import Norm, Sizes
from .._api.operands import TensorLike
from .._core.device import DeviceLike
from .._core.shapes import Axes
from .._core.tensor import Tensor
from ._common import deliver


def fft(
    a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The discrete Fourier transform along an axis, which is first cropped or padded to `n` points."""
    return deliver("fft", standard.fft(a, n=n, axis=axis, norm=norm), out)


def ifft(
    a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `fft`."""
    return deliver("ifft", standard.ifft(a, n=n, axis=axis, norm=norm), out)


def rfft(
    a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The first `n // 2 + 1` terms of the transform of real values."""
    return deliver("rfft", standard.rfft(a, n=n, axis=axis, norm=norm), out)


def irfft(
    a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `rfft`: `n` real values, by default `2 * (m - 1)` from `m` terms."""
    return deliver("irfft", standard.irfft(a, n=n, axis=axis, norm=norm), out)


def hfft(
    a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The `n` real terms of the transform of a Hermitian signal, from its first half."""
    return deliver("hfft", standard.hfft(a, n=n, axis=axis, norm=norm), out)


def ihfft(
    a: TensorLike, n: int | None = None, axis: int = -1, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `hfft`."""
    return deliver("ihfft", standard.ihfft(a, n=n, axis=axis, norm=norm), out)


def fftn(
    a: TensorLike, s: Sizes = None, axes: Sizes = None, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The transform over axes, by default all of them, which are first cropped or padded to the sizes `s`."""
    return deliver("fftn", standard.fftn(a, s=s, axes=axes, norm=norm), out)


def ifftn(
    a: TensorLike, s: Sizes = None, axes: Sizes = None, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `fftn`."""
    return deliver("ifftn", standard.ifftn(a, s=s, axes=axes, norm=norm), out)


def rfftn(
    a: TensorLike, s: Sizes = None, axes: Sizes = None, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The transform of real values over axes, by default all of them. The last is halved as by `rfft`."""
    return deliver("rfftn", standard.rfftn(a, s=s, axes=axes, norm=norm), out)


def irfftn(
    a: TensorLike, s: Sizes = None, axes: Sizes = None, norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `rfftn`."""
    return deliver("irfftn", standard.irfftn(a, s=s, axes=axes, norm=norm), out)


def fft2(
    a: TensorLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The transform over axes, by default the last two, which are first cropped or padded to the sizes `s`."""
    return deliver("fft2", standard.fftn(a, s=s, axes=axes, norm=norm), out)


def ifft2(
    a: TensorLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `fft2`."""
    return deliver("ifft2", standard.ifftn(a, s=s, axes=axes, norm=norm), out)


def rfft2(
    a: TensorLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The transform of real values over axes, by default the last two. The last is halved as by `rfft`."""
    return deliver("rfft2", standard.rfftn(a, s=s, axes=axes, norm=norm), out)


def irfft2(
    a: TensorLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: Norm | None = None, out: Tensor | None = None
) -> Tensor:
    """The inverse of `rfft2`."""
    return deliver("irfft2", standard.irfftn(a, s=s, axes=axes, norm=norm), out)


def fftfreq(n: int, d: float | Tensor = 1.0, device: DeviceLike | None = None) -> Tensor:
    """The frequency of each term of `fft`, for `n` samples that are `d` apart."""
    return standard.fftfreq(n, d=d, device=device)


def rfftfreq(n: int, d: float | Tensor = 1.0, device: DeviceLike | None = None) -> Tensor:
    """The frequency of each term of `rfft`, for `n` samples that are `d` apart."""
    return standard.rfftfreq(n, d=d, device=device)


def fftshift(x: TensorLike, axes: Axes = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle of these axes, by default all of them."""
    return standard.fftshift(x, axes=axes)


def ifftshift(x: TensorLike, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return standard.ifftshift(x, axes=axes)
