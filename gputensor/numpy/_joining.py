"""Joining and splitting tensors, and adding and removing slices."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .._api import manipulation, searching, sorting
from .._api.conversion import converted, is_on_host
from .._api.operands import TensorLike, beside, device_of, tensor, together, weak_type
from .._core import dtypes, shapes
from .._core.device import Device
from .._core.dtypes import DTypeLike
from .._core.scalar import Fault
from .._core.tensor import Tensor
from .._ops import basic, views
from ._common import Arrays, Out, check_casting, deliver, tensors, true_places
from ._grids import as_places
from ._shaping import atleast_1d, atleast_2d, atleast_3d, ravel

Blocks: TypeAlias = "Tensor | tuple[Blocks, ...]"

_NO_SUCH_PLACE = Fault(IndexError, "insert: an index is out of bounds")


def _pieces(name: str, arrays: Arrays, dtype: DTypeLike, casting: str, out: Out = None) -> list[Tensor]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError(f"{name}: the arrays must be in a sequence, such as a list, not a {type(arrays).__name__}")
    if dtype is not None and out is not None:
        raise TypeError(f"{name}: give out or dtype, not both")
    pieces = tensors(name, *arrays)
    if dtype is None:
        return pieces
    dtype = dtypes.as_dtype(dtype)
    for piece in pieces:
        check_casting(name, piece.dtype, dtype, casting)
    return [converted(piece, dtype) for piece in pieces]


def concatenate(
    arrays: Arrays, /, axis: int | None = 0, out: Out = None, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Tensor:
    """Tensors joined along an axis that they have. With `axis=None` they are flattened first."""
    if axis is None and dtype is None and isinstance(arrays, (list, tuple)) and any(map(weak_type, arrays)):
        arrays = together("concatenate", arrays)  # Python's numbers do not widen the result
    result = manipulation.concat(_pieces("concatenate", arrays, dtype, casting, out), axis=axis)
    return deliver("concatenate", result, out, casting)


def stack(
    arrays: Arrays, axis: int = 0, out: Out = None, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    return deliver("stack", manipulation.stack(_pieces("stack", arrays, dtype, casting, out), axis=axis), out, casting)


def vstack(tup: Arrays, *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tensor:
    """Tensors joined along the first axis, with vectors as rows."""
    return manipulation.concat([atleast_2d(x) for x in _pieces("vstack", tup, dtype, casting)])


def hstack(tup: Arrays, *, dtype: DTypeLike = None, casting: str = "same_kind") -> Tensor:
    """Tensors joined along the second axis, or vectors end to end."""
    pieces = [atleast_1d(x) for x in _pieces("hstack", tup, dtype, casting)]
    return manipulation.concat(pieces, axis=int(bool(pieces) and pieces[0].ndim > 1))


def dstack(tup: Arrays) -> Tensor:
    """Tensors joined along the third axis."""
    return manipulation.concat([atleast_3d(x) for x in _pieces("dstack", tup, None, "no")], axis=2)


def column_stack(tup: Arrays) -> Tensor:
    """Tensors joined along the second axis, with vectors as columns."""
    pieces = _pieces("column_stack", tup, None, "no")
    return manipulation.concat([x if x.ndim > 1 else views.reshaped(x, (x.size, 1)) for x in pieces], axis=1)


def _blocks(nested: object, device: Device) -> tuple[Blocks, int, int]:
    """Nested lists with tensors for leaves, their depth, and the most dimensions of any leaf."""
    if isinstance(nested, tuple):
        raise TypeError("block: only lists arrange blocks, not tuples")
    if not isinstance(nested, list):
        x = beside("block", nested, device)
        return x, 0, x.ndim
    if not nested:
        raise ValueError("block: a list cannot be empty")
    items, depths, ndims = zip(*[_blocks(item, device) for item in nested])
    if len(set(depths)) > 1:
        raise ValueError("block: the lists are nested to different depths")
    return items, depths[0] + 1, max(ndims)


def block(arrays: TensorLike) -> Tensor:
    """One tensor from nested lists of blocks. The innermost lists are joined along the last axis."""
    nested, depth, ndim = _blocks(arrays, device_of(arrays))

    def join(items: Blocks, level: int) -> Tensor:
        if isinstance(items, Tensor):
            return views.reshaped(items, (1,) * (max(depth, ndim) - items.ndim) + items.shape)
        return manipulation.concat([join(item, level - 1) for item in items], axis=-level)

    return basic.copy(nested) if isinstance(nested, Tensor) else join(nested, depth)


def _split(name: str, ary: TensorLike, sections: Any, axis: int, *, evenly: bool) -> list[Tensor]:
    x = tensor(ary)
    axis = shapes.as_axis(name, axis, x.ndim)
    size = x.shape[axis]
    if isinstance(sections, Sequence) or getattr(sections, "ndim", False):
        cuts = [0, *(sections.tolist() if isinstance(sections, Tensor) else sections), size]
    else:
        if (count := int(sections)) <= 0:
            raise ValueError(f"{name}: the number of sections must be positive, not {count}")
        length, longer = divmod(size, count)
        if evenly and (longer or count != sections):
            raise ValueError(f"{name}: a length of {size} does not divide into {sections} equal sections")
        cuts = [n * length + min(n, longer) for n in range(count + 1)]
    return [views.along(x, axis, slice(*map(operator.index, ends))) for ends in itertools.pairwise(cuts)]


def split(ary: TensorLike, indices_or_sections: TensorLike, axis: int = 0) -> list[Tensor]:
    """Views of so many equal sections, or of those between these indices.

    Indices that are a tensor wait for the device.
    """
    return _split("split", ary, indices_or_sections, axis, evenly=True)


def array_split(ary: TensorLike, indices_or_sections: TensorLike, axis: int = 0) -> list[Tensor]:
    """`split`, where the first sections may be longer by one."""
    return _split("array_split", ary, indices_or_sections, axis, evenly=False)


def hsplit(ary: TensorLike, indices_or_sections: TensorLike) -> list[Tensor]:
    """`split` along the second axis, or the only one."""
    x = tensor(ary)
    return _split("hsplit", x, indices_or_sections, int(x.ndim > 1), evenly=True)


def vsplit(ary: TensorLike, indices_or_sections: TensorLike) -> list[Tensor]:
    """`split` along the first of two or more axes."""
    x = tensor(ary)
    if x.ndim < 2:
        raise ValueError(f"vsplit: expected two or more dimensions, got shape {x.shape}")
    return _split("vsplit", x, indices_or_sections, 0, evenly=True)


def dsplit(ary: TensorLike, indices_or_sections: TensorLike) -> list[Tensor]:
    """`split` along the third axis."""
    return _split("dsplit", ary, indices_or_sections, 2, evenly=True)


def append(arr: TensorLike, values: TensorLike, axis: int | None = None) -> Tensor:
    """A new tensor with values after the end of an axis, or of the flattened tensor."""
    return manipulation.concat(tensors("append", arr, values), axis=axis)


def _along(name: str, arr: TensorLike, axis: int | None, *others: object) -> tuple[Tensor, int]:
    x = beside(name, arr, device_of(arr, *others))
    return (ravel(x), 0) if axis is None else (x, shapes.as_axis(name, axis, x.ndim))


def delete(arr: TensorLike, obj: Any, axis: int | None = None) -> Tensor:
    """A new tensor without some slices along an axis. Indices that are a tensor wait for the device."""
    x, axis = _along("delete", arr, axis, obj)
    size = x.shape[axis]
    on_host = isinstance(obj, slice) or is_on_host(obj)
    kept: Any = np.ones(size, bool) if on_host else basic.filled(True, (size,), dtypes.bool_, x.device)
    if not isinstance(obj, slice):
        places = np.asarray(obj) if on_host else beside("delete", obj, x.device)
        obj = places if hasattr(obj, "dtype") or places.size else places.astype(dtypes.int64)
        if obj.dtype == dtypes.bool_ and obj.shape != (size,):
            raise ValueError(f"delete: booleans are a mask, which must have shape {(size,)}, not {obj.shape}")
        if obj.dtype.kind not in "biu":
            raise IndexError(f"delete: the places must be a slice, integers or a mask, not {obj.dtype}")
    kept[obj] = False
    return x[(slice(None),) * axis + (kept,)]


def insert(arr: TensorLike, obj: TensorLike | slice, values: TensorLike, axis: int | None = None) -> Tensor:
    """A new tensor with values put in before these indices of an axis, or of the flattened tensor.

    An index out of range is an `IndexError`. A GPU raises that at the next wait.
    """
    x, axis = _along("insert", arr, axis, obj, values)
    size = x.shape[axis]
    places = beside("insert", range(*obj.indices(size)) if isinstance(obj, slice) else obj, x.device)
    if places.ndim > 1 or (places.dtype == dtypes.bool_ and not places.ndim):
        raise ValueError(
            f"insert: the indices must be an integer or a vector, not {places.dtype} of shape {places.shape}"
        )
    places = true_places("insert", obj, places) if places.dtype == dtypes.bool_ else as_places("insert", places)
    places = basic.require((places >= -size) & (places <= size), places, fault=_NO_SUCH_PLACE)
    new = converted(beside("insert", values, x.device, x.dtype), x.dtype)
    count = places.size
    if count == 1:  # one index takes any number of slices
        new = views.reshaped(new, (1,) * (x.ndim - new.ndim) + new.shape)
        new = new if places.ndim else views.moved(new, 0, axis)
        count = new.shape[axis]
    new = manipulation.broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    if isinstance(obj, (int, np.integer)) and type(size) is int and -size <= obj <= size:
        before, after = (views.along(x, axis, part) for part in (slice(int(obj)), slice(int(obj), None)))
        return manipulation.concat([before, new, after], axis=axis)
    places = views.spread(ravel(searching.where(places < 0, places + size, places)), (count,))
    # Old and new slices are merged by a stable sort, in which a new one comes first.
    keys = manipulation.concat([places, basic.counting(size, x.device)])
    return searching.take(manipulation.concat([new, x], axis=axis), sorting.argsort(keys), axis=axis)
