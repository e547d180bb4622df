"""Booleans packed eight to a byte."""

from __future__ import annotations

from .._api import creation
from .._api.operands import TensorLike, tensor
from .._core import dtypes, shapes
from .._core.tensor import Tensor
from .._ops import basic, views
from ._common import laid_out


def _lines(name: str, x: Tensor, axis: int | None, bitorder: str) -> tuple[Tensor, int, Tensor]:
    """`x` with the axis last, the axis, and the shift of each bit in a byte."""
    if bitorder not in ("big", "little"):
        raise ValueError(f"{name}: bitorder must be 'big' or 'little', not {bitorder!r}")
    x, axis = (x.ravel(), 0) if axis is None else (x, shapes.as_axis(name, axis, x.ndim))
    shifts = creation.arange(8, dtype=dtypes.uint8, device=x.device)
    return views.moved(x, axis, x.ndim - 1), axis, shifts[:: -1 if bitorder == "big" else 1]


def _fitted(x: Tensor, length: int) -> Tensor:
    """The last axis cut to a length, or filled up with zeros."""
    result = basic.filled(0, (*x.shape[:-1], length), dtypes.uint8, x.device)
    result[..., : x.shape[-1]] = x[..., :length]
    return result


def packbits(a: TensorLike, /, axis: int | None = None, bitorder: str = "big") -> Tensor:
    """Whether each element is nonzero, as the bits of bytes. The last byte is filled up with zeros."""
    x = tensor(a)
    if dtypes.is_inexact(x.dtype):
        raise TypeError(f"packbits: expected integers or booleans, not {x.dtype}")
    x, axis, shifts = _lines("packbits", x, axis, bitorder)
    count = -(-x.shape[-1] // 8)
    bits = views.reshaped(_fitted(x != 0, 8 * count), (*x.shape[:-1], count, 8))
    return laid_out(views.moved((bits << shifts).sum(-1, dtypes.uint8), x.ndim - 1, axis), "C")


def unpackbits(a: TensorLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Tensor:
    """The bits of bytes, one to an element. `count` says how many to keep, or if negative how many to drop."""
    x = tensor(a)
    if x.dtype != dtypes.uint8:
        raise TypeError(f"unpackbits: expected uint8, not {x.dtype}")
    x, axis, shifts = _lines("unpackbits", x, axis, bitorder)
    bits = views.reshaped((x[..., None] >> shifts) & 1, (*x.shape[:-1], 8 * x.shape[-1]))
    if count is not None:
        count = shapes.as_size(count)
        (length,) = shapes.as_shape("unpackbits", count if count >= 0 else bits.shape[-1] + count)
        bits = _fitted(bits, length)
    return laid_out(views.moved(bits, x.ndim - 1, axis), "C")
