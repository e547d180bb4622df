"""An array in a native function is a rule for its elements: a place in memory, or an expression."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ..._core import dtypes, scalar
from ..._core.dtypes import DType
from ..._core.layout import Strides, contiguous_strides
from ..._core.scalar import Complex, Scalar, Value
from ..._core.shapes import Shape

TINY = 16  # elements, which are worked on one by one, and so can stay in registers
SMALL = 512  # bytes, which cost less to copy than to keep track of


@dataclass(eq=False)
class Buffer:
    """Memory that no other buffer overlaps, unless neither is written. Each thread has its own private ones."""

    pointer: str
    is_private: bool = False


@dataclass
class Counter:
    """The detail of a loop's counter, which stays below `stop`, and so below `most`. Its loop gives it a `name`."""

    stop: Value
    most: int
    name: str = ""


def counter(stop: Value, most: int) -> Value:
    return Value("counter", dtypes.int64, (), Counter(stop, most))


def known(name: str, dtype: DType) -> Value:
    """A value that an earlier instruction has computed."""
    return Value("known", dtype, (), name)


class Index:
    """A constant plus multiples of int64 values, which keeps it plain how an address moves with a loop's counter."""

    def __init__(self, constant: int = 0, terms: dict[Value, int] | None = None) -> None:
        self.constant, self.terms = constant, {value: factor for value, factor in (terms or {}).items() if factor}
        self.key = (constant, *sorted((id(value), factor) for value, factor in self.terms.items()))

    @staticmethod
    def of(value: Value) -> Index:
        if value.instruction == "literal":
            return Index(value.detail - (value.detail >> 63 << 64))
        return Index(0, {value: 1})

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms)
        terms = {value: self.terms.get(value, 0) + other.terms.get(value, 0) for value in (*self.terms, *other.terms)}
        return Index(self.constant + other.constant, terms)

    def __mul__(self, factor: int) -> Index:
        return Index(self.constant * factor, {value: own * factor for value, own in self.terms.items()})

    @property
    def value(self) -> Value:
        parts = [value if factor == 1 else value * factor for value, factor in self.terms.items()]
        return sum(parts[1:], parts[0]) + self.constant if parts else scalar.lift(self.constant, dtypes.int64)


Place: TypeAlias = Sequence[Index]
Extents: TypeAlias = tuple[Value | None, ...]  # for each axis, how much of it counts. None for all


def linear(place: Place, strides: Iterable[int]) -> Index:
    return sum((index * stride for index, stride in zip(place, strides)), Index())


def broadcast(place: Place, shape: Shape) -> Place:
    """The place in an operand of this shape."""
    return [Index() if size == 1 else index for index, size in zip(place[len(place) - len(shape) :], shape)]


class Address(NamedTuple):
    """The detail of a "load". Its arguments are the values in `offset`, and then its guard if it has one."""

    buffer: Buffer
    offset: Index  # in bytes


class Memory(NamedTuple):
    buffer: Buffer
    shape: Shape
    strides: Strides
    dtype: DType
    offset: Index = Index()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def row(self, index: Index) -> Memory:
        return Memory(self.buffer, self.shape[1:], self.strides[1:], self.dtype, self.address([index]).offset)

    def address(self, place: Place) -> Address:
        return Address(self.buffer, self.offset + linear(place, self.strides))


def dense(buffer: Buffer, shape: Shape, dtype: DType) -> Memory:
    return Memory(buffer, shape, contiguous_strides(shape, dtype.itemsize), dtype)


class Site:
    """One place in the function where elements are wanted. It works each out once."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Scalar, object]] = {}

    def element(self, array: Array, place: Place, guard: Value | None = None) -> Scalar:
        """Where the guard is false it touches no memory, and may give anything."""
        if (key := (array, id(guard), *(index.key for index in place))) not in self._known:
            self._known[key] = array.rule(self, place, guard), (place, guard)
        return self._known[key][0]


Rule: TypeAlias = Callable[[Site, Place, "Value | None"], Scalar]


@dataclass(frozen=True, eq=False)
class Array:
    """It keeps its value only until one of the buffers that it reads is written.

    Attributes:
        cost: About how many ops an element takes.
        is_owned: Whether it is all of a buffer that may be written to.
        extents: Beyond them, every element is `fill`.
        choice: If it is one of two arrays: the condition, the one where that holds, and the other.
        unpadded: Where the elements within its extents lie, if they lie in memory.
    """

    shape: Shape
    dtype: DType
    rule: Rule
    reads: frozenset[Buffer] = frozenset()
    cost: int = 0
    memory: Memory | None = None
    is_owned: bool = False
    extents: Extents | None = None
    fill: complex = 0
    choice: tuple[Value, Array, Array] | None = None
    is_uniform: bool = False
    unpadded: Memory | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def constant(value: Scalar, shape: Shape = ()) -> Array:
    return Array(shape, value.dtype, lambda site, place, guard: value, is_uniform=True)


def loaded(address: Address, dtype: DType, guard: Value | None) -> Scalar:
    if dtype.kind == "c":
        part = dtypes.real_of(dtype)
        return Complex(*(loaded(address._replace(offset=address.offset + n), part, guard) for n in (0, part.itemsize)))
    return Value("load", dtype, (*address.offset.terms, *(() if guard is None else (guard,))), address)


def guard_of(load: Value) -> Value | None:
    return load.arguments[-1] if len(load.arguments) > len(load.detail.offset.terms) else None


def stored(memory: Memory, *, is_owned: bool = False) -> Array:
    rule: Rule = lambda site, place, guard: loaded(memory.address(place), memory.dtype, guard)
    return Array(memory.shape, memory.dtype, rule, frozenset([memory.buffer]), 0, memory, is_owned)


def mapped(array: Array, shape: Shape, source: Callable[[Place], Place], extents: Extents | None = None) -> Array:
    """A view, whose element at each place is the array's at another."""
    rule: Rule = lambda site, place, guard: site.element(array, source(place), guard)
    return Array(
        shape, array.dtype, rule, array.reads, array.cost, extents=extents, fill=array.fill, is_uniform=array.is_uniform
    )


def padded(array: Array, extents: Extents, fill: complex) -> Array:
    if all(each is None for each in extents):
        return array

    def rule(site: Site, place: Place, guard: Value | None) -> Scalar:
        # A loop that runs only as far as an extent needs no test against it.
        tests = [x.value < end for x, end in zip(place, extents) if end is not None and not _stays_below(x, end)]
        if not tests:
            return site.element(array, place, guard)
        inside = functools.reduce(operator.and_, tests)
        found = site.element(array, place, inside if guard is None else guard & inside)
        return scalar.select(inside, found, scalar.literal(fill, array.dtype))

    return Array(
        array.shape, array.dtype, rule, array.reads, array.cost, extents=extents, fill=fill, unpadded=array.memory
    )


def _stays_below(index: Index, end: Value) -> bool:
    counters = (x for x, factor in index.terms.items() if factor == 1 and x.instruction == "counter")
    return not index.constant and len(index.terms) == 1 and any(each.detail.stop is end for each in counters)


def loads(elements: Iterable[Scalar]) -> list[Address]:
    values = scalar.in_order(part for each in elements for part in scalar.parts(each))
    return [value.detail for value in values if value.instruction == "load"]


def substituted(element: Scalar, inputs: Sequence[Scalar], position: Index) -> Scalar:
    """An expression of a kernel's inputs and position, with these in their place."""
    new: dict[Value, Value] = {}
    for value in scalar.in_order(scalar.parts(element)):
        if value.instruction == "input":
            new[value] = scalar.parts(inputs[value.detail[0]])[value.detail[1] or 0]
        else:
            arguments = tuple(new[each] for each in value.arguments)
            is_position = value.instruction == "position"
            new[value] = (
                position.value if is_position else Value(value.instruction, value.dtype, arguments, value.detail)
            )
    parts = [new[part] for part in scalar.parts(element)]
    return Complex(*parts) if len(parts) > 1 else parts[0]
