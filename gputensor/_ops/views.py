"""Ops whose result shares its operand's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from .._core import dtypes, layout, schema, shapes
from .._core.backend import Array, HostArray
from .._core.layout import Strides
from .._core.op import Attributes, Selection, View
from .._core.shapes import Shape, Shaped, Spec
from .._core.symbolic import Symbol, same
from .._core.tensor import Tensor
from . import basic

Key: TypeAlias = tuple[int | slice | None, ...]
Path: TypeAlias = tuple[tuple[View, Attributes], ...]  # the views that lead from a tensor to a part of it


class Patch(NamedTuple):
    """A cotangent that is zero outside some part. It is added in place, at the cost of that part alone."""

    path: Path
    add_to: Callable[[Tensor], None]


def placed(g: Tensor) -> Patch:
    """The rule of a view that shows only a part of its base. The tape supplies the path."""

    def add_to(part: Tensor) -> None:
        part += g

    return Patch((), add_to)


def _span(part: slice, size: int) -> tuple[int, int, int]:
    """The start, length and step of a slice."""
    if Symbol not in (type(size), type(part.start), type(part.stop)):
        span = range(*part.indices(size))
        return span.start, len(span), span.step
    step = 1 if part.step is None else operator.index(part.step)
    if part.start is None and part.stop is None:
        return 0 if step > 0 else size - 1, (size + abs(step) - 1) // abs(step), step
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clipped(end: int | None, default: int) -> int:  # each call checks what these comparisons assume
        return default if end is None else min(max(size + end if end < 0 else end, low), high)

    start, stop = clipped(part.start, low if step > 0 else high), clipped(part.stop, high if step > 0 else low)
    reach = stop - start if step > 0 else start - stop
    return start, (reach + abs(step) - 1) // abs(step) if reach >= 0 else 0, step


def walk(shape: Shape, key: Key) -> Iterator[tuple[int | None, int, int | None, int]]:
    """For each entry of a key: the axis it takes (None for a new one), its start, length (None to drop) and step."""
    missing = len(shape) - sum(entry is not None for entry in key)
    if missing < 0:
        raise IndexError(
            f"too many indices: the tensor has {len(shape)} dimensions, and {len(shape) - missing} were given"
        )
    axis = 0
    for entry in (*key, *[slice(None)] * missing):
        if entry is None:
            yield None, 0, 1, 0
            continue
        size = shape[axis]
        if isinstance(entry, slice):
            yield axis, *_span(entry, size)
        elif isinstance(size, Symbol) or -size <= entry < size:
            yield axis, size + entry if entry < 0 else entry, None, 0
        else:
            raise IndexError(f"index {entry} is out of bounds for axis {axis} with size {size}")
        axis += 1


def _is_key(key: Key, inputs: Sequence[Spec]) -> bool:
    ends = [end for x in key for end in ((x.start, x.stop, x.step) if type(x) is slice else (x,))]
    return type(key) is tuple and all(end is None or type(end) in (int, Symbol) for end in ends)


def _infer_index(x: Shaped, key: Key) -> Spec:
    return Spec(tuple(length for _, _, length, _ in walk(x.shape, key) if length is not None), x.dtype)


def _index_layout(x: Array, key: Key) -> tuple[Strides, int]:
    strides, offset = [], 0
    for axis, start, length, step in walk(x.shape, key):
        stride = 0 if axis is None or same(length, 0) else x.strides[axis]
        offset += start * stride
        if length is not None:
            strides.append(stride * step if not same(length, 1) else stride)
    return tuple(strides), offset


def _infer_reshape(x: Shaped, shape: Shape) -> Spec:
    if math.prod(shape) != math.prod(x.shape):
        raise ValueError(f"reshape: a tensor of shape {x.shape} cannot take the shape {shape}")
    return Spec(shape, x.dtype)


def _infer_broadcast(x: Shaped, shape: Shape) -> Spec:
    shapes.check_broadcast("broadcast_to", x.shape, shape)
    return Spec(shape, x.dtype)


def _respelled(x: Shaped, shape: Shape, *, spreads: bool) -> Spec:
    """Two sizes of which either is open are compared only once they are known."""
    pairs = ((a, b) for a, b in zip(x.shape, shape) if type(a) is int and type(b) is int)
    if len(x.shape) != len(shape) or any(a != b and not (spreads and a == 1) for a, b in pairs):
        raise ValueError(f"with these sizes, shape {x.shape} does not {'broadcast to' if spreads else 'match'} {shape}")
    return Spec(shape, x.dtype)


def _infer_diagonal(x: Shaped) -> Spec:
    rows, columns = x.shape[-2:]
    return Spec((*x.shape[:-2], rows if same(rows, columns) else min(rows, columns)), x.dtype)


def _numpy_diagonal(x: HostArray) -> HostArray:
    # numpy.diagonal's own view is read-only.
    return np.lib.stride_tricks.as_strided(x, _infer_diagonal(x).shape, (*x.strides[:-2], sum(x.strides[-2:])))


def _strides_for(x: Array, shape: Shape) -> Strides | None:
    return layout.reshaped_strides(x.shape, x.strides, x.dtype.itemsize, shape)


def _allows(x: Array, shape: Shape) -> bool:
    _infer_reshape(x, shape)
    return _strides_for(x, shape) is not None


def can_reshape(x: Tensor, shape: Shape) -> bool:
    return _allows(x._array, shape)


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """`x` itself if it has the shape, else a view if its strides allow one, else a view of a copy."""
    if same(x._array.shape, shape):
        return x
    return reshape(x if can_reshape(x, shape) else basic.copy(x), shape=shape)


def spread(x: Tensor, shape: Shape) -> Tensor:
    """`x` itself if it has the shape, else a broadcast view."""
    return x if same(x._array.shape, shape) else broadcast_to(x, shape=shape)


def respelled(x: Tensor, shape: Shape) -> Tensor:
    """`x` itself if it has the shape, else a view whose open sizes each call must find equal to those of `x`."""
    return x if same(x._array.shape, shape) else sized(x, shape=shape)


def _unsummed(stretched: Shape, own: Shape) -> Shape:
    return tuple(wide if same(size, 1) else size for wide, size in zip(stretched, own))


def along(x: Tensor, axis: int, part: int | slice) -> Tensor:
    return index(x, key=(*[slice(None)] * axis, part))


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return x if source == destination else permute_dims(x, axes=tuple(order))


def transposed(x: Tensor) -> Tensor:
    return moved(x, x.ndim - 1, x.ndim - 2)


def through(x: Tensor, path: Path) -> Tensor:
    """The part at the end of a path that was made for other strides, and so perhaps of a copy."""
    for op, attributes in path:
        x = op.dispatch((basic.copy(x) if op.fits and not op.fits(x._array, **attributes) else x,), attributes)
    return x


def edit(x: Tensor, path: Sequence[tuple[View, Attributes]], action: Callable[[Tensor], object]) -> None:
    """Writes to the part at the end of a path that was made for other strides."""
    for place, (op, attributes) in enumerate(path):
        if op.fits and not op.fits(x._array, **attributes):
            dense = basic.copy(x)
            edit(dense, path[place:], action)
            basic.assign(x, dense)
            return
        x = op.dispatch((x,), attributes)
    action(x)


def _unchanged(x: Shaped) -> Spec:
    return Spec(x.shape, x.dtype)


alias = View(
    "alias",
    "The same elements, as a tensor of its own.",
    infer=_unchanged,
    layout=lambda x: (x.strides, 0),
    gradient=(lambda g: g,),
    numpy=lambda x: x,
)
named = View(
    "named",
    "The same elements, under a name by which a graph can fetch or feed them.",
    infer=lambda x, name: _unchanged(x),
    layout=lambda x, name: (x.strides, 0),
    gradient=(lambda g: g,),
    numpy=lambda x, name: x,
    attributes={"name": schema.text},
)
stop_gradient = View(
    "stop_gradient",
    "The same elements, as a constant.",
    infer=_unchanged,
    layout=lambda x: (x.strides, 0),
    gradient=(None,),
    numpy=lambda x: x,
    read_only=True,
)
index = View(
    "index",
    "Basic indexing: an integer, a slice or None (a new axis) for each leading axis.",
    infer=_infer_index,
    layout=_index_layout,
    gradient=(placed,),
    numpy=lambda x, key: x[(*key, ...)],
    attributes={"key": _is_key},
)
permute_dims: View = View(
    "permute_dims",
    "The axes in another order.",
    infer=lambda x, axes: Spec(tuple(x.shape[axis] for axis in axes), x.dtype),
    layout=lambda x, axes: (tuple(x.strides[axis] for axis in axes), 0),
    gradient=(lambda g, axes: permute_dims(g, axes=tuple(map(axes.index, range(len(axes))))),),
    numpy=lambda x, axes: x.transpose(axes),
    attributes={"axes": lambda axes, inputs: schema.axes(axes, inputs) and len(axes) == len(inputs[0].shape)},
)
reshape = View(
    "reshape",
    "The same elements in another shape, which the strides must allow.",
    infer=_infer_reshape,
    layout=lambda x, shape: (_strides_for(x, shape) or (), 0),
    fits=_allows,
    gradient=(lambda g, like: reshaped(g, like.shape),),
    numpy=lambda x, shape: x.reshape(shape),
    attributes={"shape": schema.shape},
)
broadcast_to = View(
    "broadcast_to",
    "The elements repeated along new axes and axes of length 1. It is read-only.",
    infer=_infer_broadcast,
    layout=lambda x, shape: (layout.broadcast_strides(x.shape, x.strides, shape), 0),
    gradient=(lambda g: g,),
    numpy=lambda x, shape: np.broadcast_to(x, _infer_broadcast(x, shape).shape),
    read_only=True,
    attributes={"shape": schema.shape},
)
sized: View = View(
    "view.sized",
    "The same elements, in a shape that spells their open sizes another way. Each call checks that they are equal.",
    infer=lambda x, shape: _respelled(x, shape, spreads=False),
    layout=lambda x, shape: (x.strides, 0),
    gradient=(lambda g, like: respelled(g, like.shape),),
    numpy=lambda x, shape: x.reshape(_respelled(x, shape, spreads=False).shape),
    attributes={"shape": schema.shape},
)
stretched = View(
    "view.stretched",
    "`broadcast_to` with no new axes, for open sizes that each call finds to be equal or 1. It is read-only.",
    infer=lambda x, shape: _respelled(x, shape, spreads=True),
    layout=lambda x, shape: (layout.broadcast_strides(x.shape, x.strides, shape), 0),
    # A graph of the gradient cannot sum over the axes that only some calls stretch, so it refuses those calls.
    gradient=(lambda g, like: respelled(g, _unsummed(g.shape, like.shape)),),
    numpy=lambda x, shape: np.broadcast_to(x, _respelled(x, shape, spreads=True).shape),
    read_only=True,
    attributes={"shape": schema.shape},
)
diagonal = View(
    "diagonal",
    "The diagonal of the last two axes.",
    infer=_infer_diagonal,
    layout=lambda x: ((*x.strides[:-2], sum(x.strides[-2:])), 0),
    gradient=(placed,),
    numpy=_numpy_diagonal,
)
part = View(
    "part",
    "The real parts of a complex tensor, or the imaginary ones.",
    infer=lambda x, imaginary: Spec(x.shape, dtypes.real_of(x.dtype)),
    layout=lambda x, imaginary: (x.strides, imaginary * x.dtype.itemsize // 2),
    gradient=(placed,),
    numpy=lambda x, imaginary: x.imag if imaginary else x.real,
    domain=dtypes.domain("c"),
    attributes={"imaginary": schema.flag},
)
index.selects = diagonal.selects = part.selects = Selection.ELEMENTS
