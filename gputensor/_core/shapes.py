"""Shapes and axes. A dimension is an int, or a `Symbol` when only its name is known."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, SupportsIndex, TypeAlias

from numpy.exceptions import AxisError

from .dtypes import DType
from .symbolic import Symbol, same, structure

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Axes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None

MAX_DIMENSIONS = 64


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...


class Spec(NamedTuple):
    """What a shape rule knows of a tensor."""

    shape: Shape
    dtype: DType


def as_size(value: Any) -> Any:
    return value if type(value) is int or type(value) is Symbol else operator.index(value)


def integers(values: ShapeLike) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if isinstance(values, (tuple, list, range)) or getattr(values, "shape", ()) != ():
        return tuple(map(as_size, values))  # type: ignore[arg-type]
    return (as_size(values),)


def as_shape(name: str, shape: ShapeLike) -> Shape:
    sizes = integers(shape)
    if any(type(size) is int and size < 0 for size in sizes):  # each call checks the open ones
        raise ValueError(f"{name}: negative dimensions are not allowed, got {sizes}")
    if len(sizes) > MAX_DIMENSIONS:
        raise ValueError(f"{name}: a tensor has at most {MAX_DIMENSIONS} dimensions, got {len(sizes)}")
    return sizes


def as_axis(name: str, axis: SupportsIndex, ndim: int) -> int:
    index = operator.index(axis)
    if not -ndim <= index < ndim:
        raise AxisError(index, ndim, name)
    return index % ndim


def as_axes(name: str, axes: Axes, ndim: int) -> tuple[int, ...]:
    """Axes counted from the front, in the order given. None stands for all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (as_axis(name, axes, ndim),)
    result = tuple(as_axis(name, axis, ndim) for axis in integers(axes))
    if len(set(result)) < len(result):
        raise ValueError(f"{name}: repeated axis in {axes}")
    return result


def broadcast(name: str, *shapes: Shape) -> Shape:
    result: Shape = shapes[0] if shapes else ()
    for shape in shapes:
        if shape and not same(shape, result):
            extra = len(shape) - len(result)
            pairs = list(zip((1,) * extra + result, (1,) * -extra + shape))
            # The caller may catch the error, so what leads to it is compared with `!=`, which a trace notes.
            if any(not (same(a, b) or same(a, 1) or same(b, 1)) and 1 != a != b != 1 for a, b in pairs):
                raise ValueError(f"{name}: shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
            result = tuple(b if same(a, 1) else a for a, b in pairs)
    return result


def check_broadcast(name: str, shape: Shape, target: Shape) -> None:
    if not same(shape, target) and (
        len(shape) > len(target) or not all(same(a, b) or same(a, 1) for a, b in zip(shape[::-1], target[::-1]))
    ):
        raise ValueError(f"{name}: shape {shape} cannot be broadcast to {target}")


def distinct(arrays: Iterable[Shaped]) -> list[Shape]:
    """The shapes among them, each once."""
    return list({structure(each.shape): each.shape for each in arrays}.values())


def kept(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape that a reduction leaves with `keepdims=True`."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])
