"""Manipulation functions. Those that NumPy answers with a view do so here too."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import dtypes, shapes
from .._core.dispatch import is_concrete
from .._core.errors import CopyRequiredError
from .._core.shapes import Axes, Shape, ShapeLike
from .._core.symbolic import exact_quotient, has_quotients, is_symbolic, same
from .._core.tensor import Tensor
from .._ops import basic, indexing, ordering, views
from . import direct
from .conversion import is_on_host
from .operands import TensorLike, beside, device_of, tensor, together


def flattened(x: Tensor) -> Tensor:
    return views.reshaped(x, (x.size,))


def broadcast_shapes(*shapes_: ShapeLike) -> Shape:
    """The shape that these shapes broadcast to."""
    return shapes.broadcast("broadcast_shapes", *[shapes.as_shape("broadcast_shapes", shape) for shape in shapes_])


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """A read-only view that repeats the elements to fill a shape."""
    return views.broadcast_to(tensor(x), shape=shapes.as_shape("broadcast_to", shape))


def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """The tensors in their common shape. Those that had to grow are read-only views."""
    device = device_of(*arrays)
    tensors = [beside("broadcast_arrays", x, device) for x in arrays]
    shape = shapes.broadcast("broadcast_arrays", *[x.shape for x in tensors])
    return tuple(views.spread(x, shape) for x in tensors)


def _pieces(name: str, arrays: Any) -> list[Tensor]:
    arrays = list(arrays)
    if not arrays:
        raise ValueError(f"{name}: at least one tensor is required")
    if all(type(x) is Tensor and x._array.dtype is arrays[0].dtype for x in arrays):
        return arrays  # type: ignore[no-any-return]
    device = device_of(*arrays)
    return together(name, [beside(name, x, device) for x in arrays])


def concat(arrays: Sequence[TensorLike], /, *, axis: int | None = 0) -> Tensor:
    """Tensors joined along an axis that they have. With `axis=None` they are flattened first."""
    pieces = _pieces("concat", arrays)
    if axis is None:
        return indexing.concat(*map(flattened, pieces), axis=0)
    if not pieces[0].ndim:
        raise ValueError("concat: 0-d tensors have no axis to join along; use stack")
    return indexing.concat(*pieces, axis=shapes.as_axis("concat", axis, pieces[0].ndim))


def stack(arrays: Sequence[TensorLike], /, *, axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    pieces = _pieces("stack", arrays)
    if len(found := shapes.distinct(pieces)) > 1:
        raise ValueError(f"stack: the tensors have different shapes, {found}")
    axis = shapes.as_axis("stack", axis, pieces[0].ndim + 1)
    key = {"key": (*[slice(None)] * axis, None)}
    return indexing.concat(*[views.index.dispatch((piece,), key) for piece in pieces], axis=axis)


def unstack(x: TensorLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis."""
    x = tensor(x)
    return tuple(views.moved(x, shapes.as_axis("unstack", axis, x.ndim), 0))


def expand_dims(x: TensorLike, /, axis: ShapeLike = 0) -> Tensor:
    """A view with axes of length 1 at these places of the result."""
    x = tensor(x)
    ndim = x.ndim + len(shapes.integers(axis))
    axes = shapes.as_axes("expand_dims", axis, ndim)
    sizes = iter(x.shape)
    return views.reshape(
        x, shape=shapes.as_shape("expand_dims", [1 if n in axes else next(sizes) for n in range(ndim)])
    )


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """A view without these axes, which must have length 1. By default, without all such axes."""
    x = tensor(x)
    ones = (n for n, size in enumerate(x.shape) if size < 2 and size == 1)  # a graph checks `<` on an open size
    axes = list(ones) if axis is None else shapes.as_axes("squeeze", axis, x.ndim)
    if any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have length 1")
    return views.reshaped(x, shapes.without(x.shape, axes))


def flip(x: TensorLike, /, *, axis: Axes = None) -> Tensor:
    """A view with the order reversed along these axes, by default all of them."""
    x = tensor(x)
    axes = shapes.as_axes("flip", axis, x.ndim)
    return views.index(x, key=tuple(slice(None, None, -1 if each in axes else None) for each in range(x.ndim)))


def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in this order."""
    x = tensor(x)
    if len(shapes.integers(axes)) != x.ndim:
        raise ValueError(f"permute_dims: {axes} is not an order of the {x.ndim} axes")
    return views.permute_dims(x, axes=shapes.as_axes("permute_dims", axes, x.ndim))


def moveaxis(x: TensorLike, source: ShapeLike, destination: ShapeLike, /) -> Tensor:
    """A view with some axes moved to new places, and the others in their old order."""
    x = tensor(x)
    sources, destinations = (shapes.as_axes("moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: {source} and {destination} name different numbers of axes")
    placed, others = dict(zip(destinations, sources)), iter(shapes.without(tuple(range(x.ndim)), sources))
    return views.permute_dims(x, axes=tuple(placed[n] if n in placed else next(others) for n in range(x.ndim)))


def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, of which one size may be -1. It is a view where the strides allow."""
    return _viewed_as(x, shape) if copy is None else _reshape(x, shape, copy)


def _reshape(x: TensorLike, shape: ShapeLike, copy: bool | None = None) -> Tensor:
    x, sizes = tensor(x), shapes.integers(shape)
    if unknown := sum(same(size, -1) for size in sizes):
        known = -math.prod(sizes)
        is_open = is_symbolic((x.size, known))
        if unknown > 1 or known <= 0 or ((rest := exact_quotient(x.size, known)) is None and not is_open):
            raise ValueError(f"reshape: a tensor of shape {x.shape} cannot take the shape {sizes}")
        sizes = tuple((x.size // known if rest is None else rest) if same(size, -1) else size for size in sizes)
    sizes = shapes.as_shape("reshape", sizes)
    if has_quotients(x.size - math.prod(sizes)):  # whether they fit depends on a remainder
        x = views.sized(_reshape(x, (x.size,), copy), shape=(math.prod(sizes),))
    if not views.can_reshape(x, sizes) or copy:
        if copy is False:
            raise CopyRequiredError(f"reshape: with these strides, going from {x.shape} to {sizes} needs a copy")
        x = basic.copy(x)
    return views.reshape(x, shape=sizes)


_viewed_as: Callable[[TensorLike, ShapeLike], Tensor] = direct.viewer(_reshape)


def _repeated(x: Tensor, own: Shape, wanted: Shape, result: Shape) -> Tensor:
    return views.reshaped(basic.full(views.reshaped(x, own), shape=wanted), result)


def repeat(x: TensorLike, repeats: TensorLike, /, *, axis: int | None = None) -> Tensor:
    """Each element repeated along an axis: all as often, or each by its own count, which waits for the device."""
    x = beside("repeat", x, device_of(x, repeats))
    x, axis = (flattened(x), 0) if axis is None else (x, shapes.as_axis("repeat", axis, x.ndim))
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not isinstance(repeats, (int, np.integer)):
        counts = beside("repeat", repeats, x.device)
        if counts.size and counts.dtype.kind not in "biu":
            raise TypeError(f"repeat: counts must be integers, not {counts.dtype}")
        if counts.size != 1 or counts.ndim > 1:
            shapes.check_broadcast("repeat", counts.shape, (size,))
            if is_on_host(repeats) and not is_concrete(counts):
                places = np.repeat(np.arange(size), np.asarray(repeats, np.int64))
                return indexing.gather(x, beside("repeat", places, x.device), axis=axis)
            return ordering.repeat(x, basic.cast(counts, dtypes.int64), axis=axis)
        repeats = (np.asarray(repeats) if is_on_host(repeats) else counts).item()
    (count,) = shapes.as_shape("repeat", operator.index(repeats))
    return _repeated(x, (*before, size, 1, *after), (*before, size, count, *after), (*before, size * count, *after))


def tile(x: TensorLike, repetitions: ShapeLike, /) -> Tensor:
    """The whole tensor repeated along each axis."""
    x, counts = tensor(x), shapes.as_shape("tile", repetitions)
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape))
    own = tuple(n for _, size in pairs for n in (1, size))
    return _repeated(x, own, tuple(n for pair in pairs for n in pair), tuple(count * size for count, size in pairs))


def _rolled_by_tensor(x: Tensor, shifts: Tensor, axes: Sequence[int]) -> Tensor:
    if shifts.dtype.kind not in "iu":
        raise TypeError(f"roll: shifts must be integers, not {shifts.dtype}")
    (count,) = shapes.broadcast("roll", shifts.shape, (len(axes),))
    for turn in range(count):
        axis = shapes.as_axis("roll", axes[turn % len(axes)], x.ndim)
        size, shift = x.shape[axis], basic.cast(shifts[turn % shifts.size], dtypes.int64)
        x = indexing.gather(x, (basic.counting(size, x.device) - shift) % (1 if same(size, 0) else size), axis=axis)
    return x if count else basic.copy(x)


def roll(x: TensorLike, /, shift: int | Sequence[int], *, axis: Axes = None) -> Tensor:
    """The elements shifted along axes, with those that fall off the end coming back in front."""
    x = tensor(x)
    if axis is None:
        return views.reshaped(roll(flattened(x), shift, axis=0), x.shape)
    axes = shapes.integers(axis)
    if not is_on_host(shift):
        return _rolled_by_tensor(x, flattened(beside("roll", shift, x.device)), axes)
    shifts = shapes.integers(shift)
    (count,) = shapes.broadcast("roll", (len(shifts),), (len(axes),))
    totals = [0] * x.ndim
    for turn in range(count):
        totals[shapes.as_axis("roll", axes[turn % len(axes)], x.ndim)] += shifts[turn % len(shifts)]
    # Along each axis that moves, two parts change places: each is a pair of where it goes and where it was.
    moves = [
        [(slice(by, None), slice(-by)), (slice(by), slice(-by, None))]
        if (by := total % (1 if same(size, 0) else size))
        else [(slice(None),) * 2]
        for total, size in zip(totals, x.shape)
    ]
    result = basic.blank(x.shape, x.dtype, x.device)
    for block in itertools.product(*moves):
        result[tuple(move[0] for move in block)] = x[tuple(move[1] for move in block)]
    return result
