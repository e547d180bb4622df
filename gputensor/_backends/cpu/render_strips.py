"""What the kernels whose vectors run along the last axis of an image are written with. Offsets are in bytes.

A *strip* is up to one vector of places in a row. A table of strips has three words for each: its offsets in the plane
that is read and in the one that is written, and its length.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ..._core import dtypes
from ..._core.dtypes import DType
from . import compiler
from .instructions import Lanes, LlvmFunction, register_type
from .render import MemRef, Pattern, aligned_memory, data_pointers, lanes_before, load, module, store, word

LOWEST, ZERO = "0xFFF0000000000000", "0.0"


class Step(NamedTuple):
    """The distance between neighbouring lanes, in elements. The common ones are known when a kernel is compiled."""

    known: int  # 1, 2, or 0 for any other
    value: str


def known(step: int) -> int:
    return step if step <= 2 else 0


def spaced_load(lanes: Lanes, dtype: DType, address: str, step: Step, count: str) -> str:
    do = lanes.function.integer
    if step.known == 2:  # two loads and a shuffle are several times quicker than a gather
        twice = Lanes(lanes.function, 2 * lanes.width)
        mask = lanes_before(twice, "1", do("mul", count, 2))
        both = load(twice, MemRef(dtype, Pattern.DENSE, address, ""), "0", 0, mask)
        return lanes.shuffled(twice.type(dtype), both, "poison", range(0, twice.width, 2))
    source = MemRef(
        dtype, Pattern.DENSE if step.known else Pattern.STRIDED, address, do("mul", step.value, dtype.itemsize)
    )
    return load(lanes, source, "0", 0, lanes_before(lanes, "0", count))


def spaced_store(lanes: Lanes, dtype: DType, address: str, step: Step, value: str, mask: str) -> None:
    if step.known == 2:
        order = [each for lane in range(lanes.width) for each in (lane, lanes.width)]
        mask = lanes.shuffled(lanes.type(dtypes.bool_), mask, "zeroinitializer", order)
        value, lanes = lanes.shuffled(lanes.type(dtype), value, "poison", order), Lanes(lanes.function, len(order))
    stride = lanes.function.integer("mul", step.value, dtype.itemsize)
    store(lanes, MemRef(dtype, Pattern.DENSE if step.known else Pattern.STRIDED, address, stride), "0", [value], mask)


def multiply_add(lanes: Lanes, dtype: DType, a: str, b: str, total: str) -> str:
    vector = lanes.type(dtype)
    name = f"llvm.fmuladd.v{lanes.width}f{8 * dtype.itemsize}"
    return lanes.function.call(vector, name, (vector, a), (vector, b), (vector, total))


class Strip(NamedTuple):
    source: str
    target: str
    length: str
    mask: str


class Padder(NamedTuple):
    """How a kernel comes by its padded planes."""

    step: int  # as in `Step.known`, of the copy
    fill: str
    copies: bool  # whether it pads each group for itself, which then stays in the cache. If not, its input is padded


class StripKernel:
    """It is called as in `render`. Its own words and operands follow those that every such kernel has.

    Those words are the planes of a group, the sizes of a plane before and after padding, the number of strips that
    copy one, and their step. Those operands are the input and these strips.
    """

    def __init__(self, dtype: DType, padder: Padder, words: int, operands: int) -> None:
        self.function = function = LlvmFunction()
        self.dtype, self.lanes = dtype, Lanes(function, compiler.vector_bytes() // dtype.itemsize)
        self.vector, self.do, self.at = self.lanes.type(dtype), function.integer, function.at
        self.zero, self.fill = (self.vector, "zeroinitializer"), self.lanes.splat(register_type(dtype), padder.fill)
        self._planes, self._plain, self._padded, self._count, step, *self.words = (
            word(function, "%loops", place) for place in range(5 + words)
        )
        self._x, self._table, *self.operands = data_pointers(function, 2 + operands)
        self._step, self.group_size = Step(padder.step, step), self.do("mul", self._planes, self._padded)
        self._memory = self._scratch = ""
        if padder.copies:  # every group is copied between the same borders
            size = self.do("add", self.group_size, compiler.vector_bytes())
            self._memory, self._scratch = aligned_memory(function, size)
            self.clear(self._scratch, size)

    def finish(self) -> str:
        if self._memory:
            self.function.call("void", "free", ("ptr", self._memory))
        return module(self.function, ())

    @contextlib.contextmanager
    def each(self, stop: str, start: str = "0", step: int = 1) -> Iterator[str]:
        with self.function.loop(stop, start) as turns:
            yield turns[0]
            turns[0] = self.do("add", turns[0], step)

    def read(self, address: str, mask: str | None = None, pattern: Pattern = Pattern.DENSE) -> str:
        return load(self.lanes, MemRef(self.dtype, pattern, address, ""), "0", 0, mask)

    def write(self, address: str, value: str, mask: str, dtype: DType | None = None) -> None:
        store(
            self.lanes, MemRef(self.dtype if dtype is None else dtype, Pattern.DENSE, address, ""), "0", [value], mask
        )

    def select(self, mask: str, a: str, b: str, dtype: DType | None = None) -> str:
        kind = self.vector if dtype is None else self.lanes.type(dtype)
        return self.function.let(f"select {self.lanes.type(dtypes.bool_)} {mask}, {kind} {a}, {kind} {b}")

    def add(self, a: str, b: str) -> str:
        return self.function.let(f"fadd {self.vector} {a}, {b}")

    def strips(self, table: str, first: str, count: int) -> list[Strip]:
        row = self.at(table, (first, 24))
        words = [[word(self.function, row, 3 * strip + place) for place in range(3)] for strip in range(count)]
        return [Strip(source, target, n, lanes_before(self.lanes, "0", n)) for source, target, n in words]

    def clear(self, address: str, size: str) -> None:
        count = self.do("udiv", size, self.dtype.itemsize)
        with self.each(count, step=self.lanes.width) as done:
            mask = lanes_before(self.lanes, "0", self.do("min", self.do("sub", count, done), self.lanes.width))
            self.write(self.at(address, (done, self.dtype.itemsize)), self.fill, mask)

    def copy(self, group: str, address: str) -> None:
        """Puts a group's planes between borders that are already there."""
        with self.each(self._planes) as plane:
            source = self.at(self._x, (self.do("add", self.do("mul", group, self._planes), plane), self._plain))
            target = self.at(address, (plane, self._padded))
            with self.each(self._count) as turn:
                (strip,) = self.strips(self._table, turn, 1)
                values = spaced_load(
                    self.lanes, self.dtype, self.at(source, (strip.source, 1)), self._step, strip.length
                )
                self.write(self.at(target, (strip.target, 1)), values, strip.mask)

    def padded(self, group: str) -> str:
        """Where the padded planes of a group lie. Groups are counted through all the images."""
        if not self._scratch:
            return self.at(self._x, (group, self.group_size))
        self.copy(group, self._scratch)
        return self._scratch


def pad(dtype: DType, step: int, fill: str) -> str:
    """Counts groups. Its own operand is the result."""
    k = StripKernel(dtype, Padder(step, fill, False), 0, 1)
    with k.each("%end", "%begin") as group:
        k.clear(target := k.at(k.operands[0], (group, k.group_size)), k.group_size)
        k.copy(group, target)
    return k.finish()
