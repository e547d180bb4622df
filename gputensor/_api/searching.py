"""Searching and indexing functions."""

from __future__ import annotations

from typing import Any, Literal, overload

from .._core import dtypes, shapes
from .._core.op import Reduction
from .._core.shapes import Axes
from .._core.tensor import Tensor
from .._ops import basic, folds, indexing, ordering
from .manipulation import flattened
from .operands import TensorLike, beside, device_of, promoted, tensor, together
from .statistical import finished, reduce
from .subscripts import unravel


def _locate(op: Reduction, x: TensorLike, axis: int | None, keepdims: bool) -> Tensor:
    x = tensor(x)
    if axis is None:
        return finished(
            op(flattened(x), axes=(0,), dtype=dtypes.int64), dtypes.int64, x, tuple(range(x.ndim)), keepdims
        )
    return reduce(op.name, op, x, shapes.as_axis(op.name, axis, x.ndim), dtypes.int64, keepdims)


def argmax(x: TensorLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first place of the largest element, or of a NaN, along an axis or in the flattened tensor."""
    return _locate(folds.argmax, x, axis, keepdims)


def argmin(x: TensorLike, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first place of the smallest element, or of a NaN, along an axis or in the flattened tensor."""
    return _locate(folds.argmin, x, axis, keepdims)


def count_nonzero(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The number of nonzero elements over axes."""
    return reduce("count_nonzero", folds.total, basic.cast(tensor(x), dtypes.bool_), axis, dtypes.int64, keepdims)


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """The indices of the nonzero elements, one vector for each axis. It waits for the device."""
    x = tensor(x)
    if not x.ndim:
        raise ValueError("nonzero: a 0-d tensor has no indices; reshape it to a vector first")
    return tuple(unravel(indexing.nonzero(flattened(basic.cast(x, dtypes.bool_))), x.shape))


@overload
def where(condition: TensorLike, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor: ...
def where(condition: TensorLike, x1: TensorLike | None = None, x2: TensorLike | None = None, /) -> Any:
    """`x1` where the condition is nonzero, and `x2` elsewhere. Given neither, it is `nonzero`, as in NumPy."""
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise ValueError("where: give both x1 and x2, or neither")
    device = device_of(condition, x1, x2)
    (condition,) = promoted("where", (condition,), dtypes.LOGICAL, device)
    return basic.where(condition, *promoted("where", (x1, x2), device=device))


def searchsorted(
    x1: TensorLike, x2: TensorLike, /, *, side: Literal["left", "right"] = "left", sorter: TensorLike | None = None
) -> Tensor:
    """Where each of `x2` would go in the ascending vector `x1`, or in `x1[sorter]`."""
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    device = device_of(x1, x2, sorter)
    ordered, values = together("searchsorted", [beside("searchsorted", x, device) for x in (x1, x2)])
    if ordered.ndim != 1:
        raise ValueError(f"searchsorted: expected a sorted vector, got shape {ordered.shape}")
    if sorter is not None:
        if (order := beside("searchsorted", sorter, device)).shape != ordered.shape:
            raise ValueError(f"searchsorted: sorter must have the vector's shape {ordered.shape}, not {order.shape}")
        if order.dtype.kind == "b":
            raise TypeError("searchsorted: sorter must hold integers, not bool")
        ordered = take(ordered, order)
    return ordering.searchsorted(ordered, values, side=side)


def _indexed(name: str, x: TensorLike, indices: TensorLike) -> tuple[Tensor, Tensor]:
    device = device_of(x, indices)
    index = beside(name, indices, device)
    if index.dtype.kind not in "biu" and index.size:
        raise TypeError(f"{name}: indices must be integers, not {index.dtype}")
    return beside(name, x, device), basic.cast(index, dtypes.int64)


def take(x: TensorLike, indices: TensorLike, /, *, axis: int | None = None) -> Tensor:
    """The slices at these indices along an axis, or the elements of the flattened tensor."""
    x, index = _indexed("take", x, indices)
    if axis is None:
        return indexing.gather(flattened(x), index, axis=0)
    return indexing.gather(x, index, axis=shapes.as_axis("take", axis, x.ndim))


def take_along_axis(x: TensorLike, indices: TensorLike, /, *, axis: int = -1) -> Tensor:
    """From each line along an axis, the elements at that line's own indices."""
    x, index = _indexed("take_along_axis", x, indices)
    if index.ndim != x.ndim:
        raise ValueError(f"take_along_axis: the tensor has {x.ndim} dimensions, and the indices {index.ndim}")
    return indexing.gather(x, *ordering.open_grid(x, shapes.as_axis("take_along_axis", axis, x.ndim), index), axis=0)
