"""Shapes and axes. A dimension is an int, or a `Symbol` when only its name is known."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, SupportsIndex, TypeAlias

from numpy.exceptions import AxisError

from .dtypes import DType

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


class Symbol:
    """A polynomial in named sizes, such as `2*n + 1`. It equals only itself, so never broadcasts as 1."""

    __slots__ = ("_terms",)

    def __init__(self, name: str) -> None:
        self._terms: dict[tuple[str, ...], int] = {(name,): 1}

    @staticmethod
    def _terms_of(size: Any) -> dict[tuple[str, ...], int]:
        return size._terms if isinstance(size, Symbol) else {(): operator.index(size)}

    @staticmethod
    def _sum(terms: Iterable[tuple[tuple[str, ...], int]]) -> Any:
        totals: Counter[tuple[str, ...]] = Counter()
        for names, factor in terms:
            totals[tuple(sorted(names))] += factor
        kept = {names: factor for names, factor in totals.items() if factor}
        if not any(kept):
            return kept.get((), 0)
        result = object.__new__(Symbol)
        result._terms = kept
        return result

    def __add__(self, other: Any) -> Any:
        return self._sum([*self._terms.items(), *self._terms_of(other).items()])

    def __mul__(self, other: Any) -> Any:
        return self._sum((a + b, p * q) for a, p in self._terms.items() for b, q in self._terms_of(other).items())

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Any) -> Any:
        return self + other * -1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbol) and self._terms == other._terms

    def __hash__(self) -> int:
        return hash(frozenset(self._terms.items()))

    def __repr__(self) -> str:
        ordered = sorted(self._terms.items(), key=lambda term: (-len(term[0]), term[0]))
        terms = ("*".join(names if factor == 1 and names else (str(factor), *names)) for names, factor in ordered)
        return " + ".join(terms).replace("+ -", "- ")


def integers(values: ShapeLike) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if isinstance(values, (tuple, list, range)) or getattr(values, "shape", ()) != ():
        return tuple(map(operator.index, values))  # type: ignore[arg-type]
    return (operator.index(values),)  # type: ignore[arg-type]


def as_shape(name: str, shape: ShapeLike) -> Shape:
    sizes = integers(shape)
    if sizes and min(sizes) < 0:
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
    result = tuple(as_axis(name, axis, ndim) for axis in integers(axes))
    if len(set(result)) < len(result):
        raise ValueError(f"{name}: repeated axis in {axes}")
    return result


def broadcast(name: str, *shapes: Shape) -> Shape:
    result: Shape = shapes[0] if shapes else ()
    for shape in shapes:
        if shape and shape != result:
            extra = len(shape) - len(result)
            pairs = list(zip((1,) * extra + result, (1,) * -extra + shape))
            if any(a != b and a != 1 and b != 1 for a, b in pairs):
                raise ValueError(f"{name}: shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
            result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def check_broadcast(name: str, shape: Shape, target: Shape) -> None:
    if shape != target and (
        len(shape) > len(target) or any(a != b and a != 1 for a, b in zip(shape[::-1], target[::-1]))
    ):
        raise ValueError(f"{name}: shape {shape} cannot be broadcast to {target}")


def kept(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape that a reduction leaves with `keepdims=True`."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])
