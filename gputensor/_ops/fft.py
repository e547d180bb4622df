"""Discrete Fourier transforms, in single or double precision. Each takes NumPy's `norm`, and pads nothing."""

from __future__ import annotations

from typing import Literal

import numpy as np

from .._core import dtypes, schema
from .._core.backend import HostArray
from .._core.op import Primitive
from .._core.shapes import Shaped, Spec
from .._core.symbolic import same
from .._core.tensor import Tensor
from . import basic, views

# The norm under which the opposite direction has the same scale.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_NORM = schema.one_of(*OPPOSITE)


def _resized(x: Shaped, axis: int, size: int, dtype: dtypes.DType) -> Spec:
    return Spec((*x.shape[:axis], size, *x.shape[axis + 1 :]), dtype)


def _infer_rfft(x: Shaped, axis: int, norm: str) -> Spec:
    if same(x.shape[axis], 0):
        raise ValueError("rfft: a transform needs at least one point")
    return _resized(x, axis, x.shape[axis] // 2 + 1, dtypes.complex_of(x.dtype))


def _infer_irfft(x: Shaped, size: int, axis: int, norm: str) -> Spec:
    # Given other numbers of terms, the libraries go out of bounds or leave their result unwritten.
    if type(size) is type(terms := x.shape[axis]) is int and (size < 1 or terms != size // 2 + 1):
        raise ValueError(f"irfft: {size} points cannot be made from {terms} terms")
    return _resized(x, axis, size, dtypes.real_of(x.dtype))


def _multiplicities(half: Tensor, size: int, axis: int) -> Tensor:
    """How many terms of the whole spectrum each term of its first half stands for."""
    places = basic.counting(half.shape[axis], half.device)
    counts = basic.cast((places > 0) & (places * 2 < size), dtypes.real_of(half.dtype)) + 1
    return views.reshaped(counts, counts.shape + (1,) * (half.ndim - 1 - axis))


def _rfft_gradient(g: Tensor, like: Spec, axis: int, norm: str) -> Tensor:
    size = like.shape[axis]
    return irfft(g / _multiplicities(g, size, axis), size=size, axis=axis, norm=OPPOSITE[norm])


def _irfft_gradient(g: Tensor, size: int, axis: int, norm: str) -> Tensor:
    half = rfft(g, axis=axis, norm=OPPOSITE[norm])
    return half * _multiplicities(half, size, axis)


def _numpy_fft(
    x: HostArray, axes: tuple[int, ...], inverse: bool, norm: Literal["backward", "ortho", "forward"]
) -> HostArray:
    return (np.fft.ifftn if inverse else np.fft.fftn)(x, axes=axes, norm=norm)


fft: Primitive[Tensor] = Primitive(
    "fft.fft",
    "x",
    "The transform of complex values over distinct `axes`, or its `inverse`.",
    infer=lambda x, axes, inverse, norm: Spec(x.shape, x.dtype),
    gradient=(lambda g, axes, inverse, norm: fft(g, axes=axes, inverse=not inverse, norm=OPPOSITE[norm]),),
    numpy=_numpy_fft,
    domain=dtypes.domain("c"),
    attributes={"axes": schema.axes, "inverse": schema.flag, "norm": _NORM},
)
rfft: Primitive[Tensor] = Primitive(
    "fft.rfft",
    "x",
    "The first half of the transform of real values along an `axis`.",
    infer=_infer_rfft,
    gradient=(_rfft_gradient,),
    numpy=lambda x, axis, norm: np.fft.rfft(x, None, axis, norm),
    domain=dtypes.only(dtypes.float32, dtypes.float64),
    attributes={"axis": schema.axis, "norm": _NORM},
)
irfft: Primitive[Tensor] = Primitive(
    "fft.irfft",
    "x",
    "The `size` real values whose transform starts with x. Imaginary parts that they cannot have are ignored.",
    infer=_infer_irfft,
    gradient=(_irfft_gradient,),
    numpy=lambda x, size, axis, norm: np.fft.irfft(x, size, axis, norm),
    domain=dtypes.domain("c"),
    attributes={"size": schema.size, "axis": schema.axis, "norm": _NORM},
)
fft.signals = rfft.signals = irfft.signals = True
fft.linear = rfft.linear = irfft.linear = "jointly"
