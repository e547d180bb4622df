"""Fourier transforms and mel filters. ONNX keeps the parts of a complex number along a last axis."""

from __future__ import annotations

from .... import fft
from ...._api import standard as xp
from ...._core import dtypes, shapes
from ...._core.symbolic import larger, same
from ...._core.tensor import Tensor
from ...._importing import sizes
from ...._importing.known import NeedsValues, number
from .. import types
from ..table import Call, op


def _joined(x: Tensor) -> Tensor:
    """Real or complex numbers, without the last axis."""
    if type(parts := x.shape[-1]) is not int:
        raise NeedsValues(f"the last size of its signal, {parts}, is open, and says whether that is complex")
    if parts not in (1, 2):
        raise ValueError(f"the last size of its signal must be 1 or 2, not {parts}")
    x = xp.astype(x, dtypes.widened(x.dtype), copy=False)
    return x[..., 0] if parts == 1 else x[..., 0] + 1j * x[..., 1]


def _parted(x: Tensor, dtype: dtypes.DType) -> Tensor:
    parts = xp.stack([xp.real(x), xp.imag(x)], axis=-1) if x.dtype.kind == "c" else x[..., None]
    return xp.astype(parts, dtype, copy=False)


def _forward(x: Tensor, axis: int, onesided: int) -> Tensor:
    if onesided and x.dtype.kind == "c":
        raise ValueError("a complex signal has no one-sided transform")
    return (fft.rfft if onesided else fft.fft)(x, axis=axis)


def _with_length(x: Tensor, axis: int, length: int) -> Tensor:
    """Cut, or with zeros after it."""
    pads = [(0, length - size if n == axis else 0) for n, size in enumerate(x.shape)]
    return sizes.with_size(sizes.padded(x, pads), axis, length)


@op("DFT")
def dft(
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    call: Call,
) -> Tensor:
    given = (1 if call.opset < 20 else -2) if axis is None else number(axis, "axis")
    if (along := shapes.as_axis("DFT", given, x.ndim)) == x.ndim - 1:
        raise ValueError("its axis cannot be the last, which holds the parts of each number")
    signal, size = _joined(x), x.shape[along]
    count = (2 * (size - 1) if inverse and onesided else size) if length is None else number(length, "length")
    if inverse and onesided:
        half = _with_length(signal, along, count // 2 + 1)
        return _parted(fft.irfft(half, n=None if same(count % 2, 0) else count, axis=along), x.dtype)
    signal = _with_length(signal, along, count)
    return _parted(fft.ifft(signal, axis=along) if inverse else _forward(signal, along, onesided), x.dtype)


@op("STFT")
def stft(
    x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    signal, hop = x if x.ndim == 2 else _joined(x), number(step, "frame_step")  # PyTorch leaves out the last axis
    size = number(length, "frame_length") if length is not None else x.shape[1] if window is None else window.shape[0]
    if hop < 1:
        raise ValueError(f"its frame_step must be positive, not {hop}")
    starts = xp.arange(larger((x.shape[1] - size) // hop + 1, 0)) * hop
    frames = xp.take(signal, starts[:, None] + xp.arange(size), axis=1)
    return _parted(
        _forward(frames if window is None else frames * sizes.with_size(window, 0, size), 2, onesided), x.dtype
    )


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor, length: Tensor, rate: Tensor, lowest: Tensor, highest: Tensor, *, output_datatype: int = 1
) -> Tensor:
    """As in ONNX Runtime, the corners of the triangles lie on whole bins, and the last is a step short of the top."""
    count, size = number(bands, "num_mel_bins"), number(length, "dft_length")
    rate, lowest, highest = (xp.astype(sizes.reshape(each, ()), xp.float64) for each in (rate, lowest, highest))
    low, high = (2595 * xp.log10(1 + hertz / 700) for hertz in (lowest, highest))

    def corners(first: int) -> Tensor:
        mels = low + (high - low) / (count + 2) * (xp.arange(count) + first)
        return xp.floor((size + 1) * (700 * (10 ** (mels / 2595) - 1)) / rate)

    (left, peak, right), bins = map(corners, range(3)), xp.arange(size // 2 + 1)[:, None]
    rising, falling = (bins - left) / xp.maximum(peak - left, 1), (right - bins) / xp.maximum(right - peak, 1)
    weights = xp.where(bins == peak, 1, xp.maximum(xp.where(bins < peak, rising, falling), 0))
    return xp.astype(weights, types.dtype_of(output_datatype))
