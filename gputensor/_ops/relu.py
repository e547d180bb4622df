"""relu and its gradient. On a GPU they are the hand-written kernels in relu.cuh and relu_mask.cuh."""

from __future__ import annotations

import math

import numpy as np

from .._core import dtypes
from .._core.backend import HostArray
from .._core.op import NO_ATTRIBUTES, Elementwise, Primitive, Rule, Selection
from .._core.scalar import call
from .._core.shapes import Shaped, Spec
from .._core.tensor import Tensor

_WORTH_A_MASK = 4096


def _mask_of(x: Shaped) -> Spec:
    return Spec(((math.prod(x.shape) + 7) // 8,), dtypes.uint8)


def _infer_from_mask(slope: Shaped, mask: Shaped) -> Spec:
    if (mask.shape, mask.dtype) != _mask_of(slope):
        raise ValueError(f"relu: a mask of shape {mask.shape} does not go with a cotangent of shape {slope.shape}")
    return Spec(slope.shape, slope.dtype)


def _numpy_with_mask(x: HostArray) -> tuple[HostArray, HostArray]:
    return np.where(x <= 0, np.zeros_like(x), x), np.packbits(~(x <= 0), bitorder="little")


def _numpy_from_mask(slope: HostArray, mask: HostArray) -> HostArray:
    passes = np.unpackbits(mask, count=slope.size, bitorder="little").reshape(slope.shape)
    return np.where(passes, slope, np.zeros_like(slope))


def _keeping_bits(x: Tensor) -> tuple[Tensor, Rule, Tensor] | None:
    data = x._array
    if data.size < _WORTH_A_MASK or not x._device._backend.is_packed(data):
        return None
    y, mask = with_mask.execute((x,), NO_ATTRIBUTES)
    return y, from_mask, mask


relu = Elementwise(
    "relu",
    "x",
    "x where it is positive or NaN, and 0 elsewhere. Its slope at 0 is 0.",
    form=lambda x: call("relu", x),
    gradient=(lambda g, out: relu_gradient(g, out),),
    numpy=lambda x: np.maximum(x, 0) + 0,  # adding 0 turns -0 into 0
    domain=dtypes.REAL_ARITHMETIC,
)
relu_gradient: Elementwise = Elementwise(
    "relu_gradient",
    "slope y",
    "The cotangent of relu's input, from the cotangent and the value of its result.",
    form=lambda slope, y: call("relu_gradient", slope, y),
    gradient=(lambda g, y: relu_gradient(g, y), None),
    numpy=lambda slope, y: np.where(y <= 0, 0, slope),
    domain=dtypes.domain("f"),
)
relu.lean = _keeping_bits
with_mask: Primitive[tuple[Tensor, Tensor]] = Primitive(
    "relu.with_mask",
    "x",
    "relu, and a bit for each element that says whether its cotangent passes.",
    infer=lambda x: (Spec(x.shape, x.dtype), _mask_of(x)),
    gradient=lambda g, out: [from_mask(g[0], out[1])],
    numpy=_numpy_with_mask,
    domain=dtypes.domain("f"),
)
from_mask: Primitive[Tensor] = Primitive(
    "relu.from_mask",
    "slope bits:uint8",
    "The cotangent of relu's input, from that of its result and the mask.",
    infer=_infer_from_mask,
    gradient=(lambda g, bits: from_mask(g, bits), None),
    numpy=_numpy_from_mask,
    domain=dtypes.domain("f"),
)
relu.selects = relu_gradient.selects = with_mask.selects = from_mask.selects = Selection.ELEMENTS
