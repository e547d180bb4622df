"""The functions of `linalg` that need no factorisation."""

from __future__ import annotations

import operator

from .._core import dtypes, shapes
from .._core.dtypes import DTypeLike
from .._core.tensor import Tensor
from .._ops import basic, indexing, views
from . import statistical
from .operands import TensorLike, tensor, together


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of the 3-vectors along an axis. The other axes broadcast."""
    operands = together("cross", (x1, x2), dtypes.NUMERIC)
    dtype = operands[0].dtype
    a, b = (
        views.moved(basic.cast(x, dtypes.widened(dtype)), shapes.as_axis("cross", axis, x.ndim), x.ndim - 1)
        for x in operands
    )
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"cross: the vectors must have length 3, not {a.shape[-1]} and {b.shape[-1]}")
    ndim = len(shapes.broadcast("cross", a.shape, b.shape))
    place = shapes.as_axis("cross", axis, ndim)
    parts = (a[..., i, None] * b[..., j, None] - a[..., j, None] * b[..., i, None] for i, j in ((1, 2), (2, 0), (0, 1)))
    return basic.cast(indexing.concat(*[views.moved(part, ndim - 1, place) for part in parts], axis=place), dtype)


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The product of each element of one vector with each element of another."""
    a, b = together("outer", (x1, x2))
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: expected two vectors, got shapes {a.shape} and {b.shape}")
    return a[:, None] * b


def _diagonal(name: str, x: TensorLike, offset: int) -> Tensor:
    x, offset = tensor(x), operator.index(offset)
    if x.ndim < 2:
        raise ValueError(f"{name}: expected a matrix or a stack of them, got shape {x.shape}")
    return views.diagonal(x[..., offset:] if offset >= 0 else x[..., -offset:, :])


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """A view of the diagonal of each matrix, or of the one `offset` places above it."""
    return _diagonal("diagonal", x, offset)


def trace(x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Tensor:
    """The sum along the diagonal of each matrix, or along the one `offset` places above it."""
    return statistical.sum(_diagonal("trace", x, offset), axis=-1, dtype=dtype)
