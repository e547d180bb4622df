"""Renders the kernels whose vectors run along the last axis of an image: padding, narrow convolutions and pooling.

Each is called as in `render`, and its loops are the words that its docstring lists. Strides and offsets are in bytes.
A *strip* is up to one vector of neighbouring places. A table has three words for each: its offsets in a padded plane
and in a plane of results, and its length. Another table has the offset of each tap in a padded plane.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ..._core import dtypes
from ..._core.dtypes import DType
from . import compiler
from .instructions import Lanes, LlvmFunction, register_type
from .render import MemRef, Pattern, data_pointers, lanes_before, load, module, store, word
from .render_convolution import multiply_add

STRIPS = 4  # at a time, so that sums do not wait for each other. The table repeats its last to make a multiple
TAPS = 9  # at a time, in a weight's gradient
_BLOCK = 256  # strips, whose terms are added in sequence


class _Strip(NamedTuple):
    source: str
    target: str
    mask: str


class _Kernel:
    def __init__(self, dtype: DType, words: int, operands: int) -> None:
        self.function = function = LlvmFunction()
        self.dtype, self.lanes = dtype, Lanes(function, compiler.vector_bytes() // dtype.itemsize)
        self.vector, self.do, self.at = self.lanes.type(dtype), function.integer, function.at
        self.words = [word(function, "%loops", place) for place in range(words)]
        self.operands = data_pointers(function, operands)
        self.zero = self.vector, "zeroinitializer"

    @contextlib.contextmanager
    def each(self, stop: str, start: str = "0", step: int = 1) -> Iterator[str]:
        with self.function.loop(stop, start) as turns:
            yield turns[0]
            turns[0] = self.do("add", turns[0], step)

    def split(self, number: str, base: str) -> tuple[str, str]:
        return self.do("udiv", number, base), self.do("urem", number, base)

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

    def strips(self, table: str, first: str, count: int) -> list[_Strip]:
        row = self.at(table, (first, 24))
        words = [[word(self.function, row, 3 * strip + place) for place in range(3)] for strip in range(count)]
        return [_Strip(source, target, lanes_before(self.lanes, "0", length)) for source, target, length in words]

    def lowest(self) -> str:
        return self.lanes.splat(register_type(self.dtype), "0xFFF0000000000000")


def pad(dtype: DType, step: int, lowest: bool) -> str:
    """Copies every `step`-th element of some rows, between zeros or -inf. A `step` of 0 stands for that in the loops.

    Loops: the rows of a padded plane, their length, the stride of the input's planes, and the step. Operands: the input,
    the result, and a table with each row's offset in the input, its first element that is inside, and its last plus 1.
    """
    k = _Kernel(dtype, 4, 3)
    (rows, length, by_plane, any_step), (x, result, table), lanes, size = k.words, k.operands, k.lanes, dtype.itemsize
    fill, bits = k.lowest() if lowest else "zeroinitializer", lanes.type(dtypes.bool_)
    stride = k.do("mul", step or any_step, size)
    with k.each("%end", "%begin") as plane, k.each(rows) as row:
        offset, first, stop = (word(k.function, k.at(table, (row, 24)), place) for place in range(3))
        source = k.at(x, (plane, by_plane), (offset, 1))
        target = k.at(result, (k.do("add", k.do("mul", plane, rows), row), k.do("mul", length, size)))
        with k.each(length, step=lanes.width) as column:
            limit = k.do("add", column, lanes.width)
            before, until, end = (
                lanes_before(lanes, column, k.do("max", column, k.do("min", each, limit)))
                for each in (first, stop, length)
            )
            inside, start = k.function.let(f"xor {bits} {before}, {until}"), k.at(source, (column, stride))
            if step == 2:  # two loads and a shuffle are several times quicker than a gather
                order = [each for lane in range(lanes.width) for each in (lane, lanes.width)]
                twice, mask = Lanes(k.function, 2 * lanes.width), lanes.shuffled(bits, inside, "zeroinitializer", order)
                both = load(twice, MemRef(dtype, Pattern.DENSE, start, ""), "0", 0, mask)
                values = lanes.shuffled(twice.type(dtype), both, "poison", range(0, twice.width, 2))
            else:
                values = load(
                    lanes, MemRef(dtype, Pattern.DENSE if step else Pattern.STRIDED, start, stride), "0", 0, inside
                )
            k.write(k.at(target, (column, size)), k.select(inside, values, fill), end)
    return module(k.function, ())


def convolve(dtype: DType) -> str:
    """Counts `STRIPS` strips of one plane of results.

    Loops: how many of those a plane has, the outputs of a group, the groups, the terms of a sum, and the strides of the
    padded groups and of the result's planes. Operands: the padded input, the weight, the result, strips and terms.
    """
    k = _Kernel(dtype, 6, 5)
    (per_plane, outputs, groups, terms, by_group, by_plane), (x, weight, result, table, taps) = k.words, k.operands
    with k.function.loop("%end", "%begin") as tasks:
        plane, first = k.split(tasks[0], per_plane)
        count = k.do("min", k.do("sub", per_plane, first), k.do("sub", "%end", tasks[0]))
        source, target = k.at(x, (k.do("udiv", plane, outputs), by_group)), k.at(result, (plane, by_plane))
        factors = k.at(weight, (k.do("urem", plane, k.do("mul", outputs, groups)), k.do("mul", terms, dtype.itemsize)))
        with k.each(k.do("add", first, count), first) as turn:
            strips = k.strips(table, k.do("mul", turn, STRIPS), STRIPS)
            starts = [k.at(source, (strip.source, 1)) for strip in strips]
            with k.function.loop(terms, "0", *[k.zero] * STRIPS) as totals:
                stop = k.do("min", k.do("add", totals[0], _BLOCK), terms)
                with k.function.loop(stop, totals[0], *[k.zero] * STRIPS) as sums:
                    offset = word(k.function, taps, sums[0])
                    factor = k.read(k.at(factors, (sums[0], dtype.itemsize)), pattern=Pattern.REPEATED)
                    values = [k.read(k.at(start, (offset, 1))) for start in starts]
                    added = [multiply_add(k.lanes, dtype, a, factor, total) for a, total in zip(values, sums[1:])]
                    sums[:] = k.do("add", sums[0], 1), *added
                totals[:] = stop, *map(k.add, totals[1:], sums[1:])
            for strip, total in zip(strips, totals[1:]):
                k.write(k.at(target, (strip.target, 1)), total, strip.mask)
        tasks[0] = k.do("add", tasks[0], count)
    return module(k.function, ())


def correlate(dtype: DType) -> str:
    """The gradient of `convolve` for its weight. Counts `TAPS` terms of one output.

    Loops: those of `convolve`, where the first now counts these; then the strips of a plane, and the images. Operands:
    the padded input, the cotangent, the result, strips and terms.
    """
    k = _Kernel(dtype, 8, 5)
    (per_output, outputs, groups, terms, by_group, by_plane, count, images), (x, y, result, table, taps) = (
        k.words,
        k.operands,
    )
    element = register_type(dtype)
    with k.each("%end", "%begin") as task:
        output, block = k.split(task, per_output)
        # Terms past the end repeat the last, and store the same value over it.
        numbers = [k.do("min", k.do("add", k.do("mul", block, TAPS), n), k.do("sub", terms, 1)) for n in range(TAPS)]
        offsets = [word(k.function, taps, number) for number in numbers]
        with k.function.loop(images, "0", *[k.zero] * TAPS) as totals:
            plane = k.do("add", k.do("mul", totals[0], k.do("mul", outputs, groups)), output)
            source, slopes = k.at(x, (k.do("udiv", plane, outputs), by_group)), k.at(y, (plane, by_plane))
            with k.function.loop(count, "0", *[k.zero] * TAPS) as parts:
                stop = k.do("min", k.do("add", parts[0], _BLOCK), count)
                with k.function.loop(stop, parts[0], *[k.zero] * TAPS) as sums:
                    (strip,) = k.strips(table, sums[0], 1)
                    start, slope = k.at(source, (strip.source, 1)), k.read(k.at(slopes, (strip.target, 1)), strip.mask)
                    values = (k.read(k.at(start, (offset, 1)), strip.mask) for offset in offsets)
                    added = [multiply_add(k.lanes, dtype, a, slope, total) for a, total in zip(values, sums[1:])]
                    sums[:] = k.do("add", sums[0], 1), *added
                parts[:] = stop, *map(k.add, parts[1:], sums[1:])
            totals[:] = k.do("add", totals[0], 1), *map(k.add, totals[1:], parts[1:])
        name, row = f"llvm.vector.reduce.fadd.v{k.lanes.width}f{8 * dtype.itemsize}", k.do("mul", output, terms)
        for number, total in zip(numbers, totals[1:]):
            value = k.function.call(element, name, (element, "0.0"), (k.vector, total))
            k.function.do(f"store {element} {value}, ptr {k.at(result, (k.do('add', row, number), dtype.itemsize))}")
    return module(k.function, ())


def largest(dtype: DType, locates: bool) -> str:
    """The largest element of each window, or if it `locates`, that element's number. Counts planes.

    Loops: the strips of a plane, the taps, and the strides of the padded planes and, as if they had `dtype`, of the
    result's. Operands: the padded input, the result, strips and taps; and to locate, the numbers of each window's first
    tap and of its first that is inside, and what each tap adds to the former.
    """
    k = _Kernel(dtype, 4, 7 if locates else 4)
    (count, terms, by_padded, by_plane), (x, result, table, taps, *numbers) = k.words, k.operands
    lanes, let, lowest, wider = k.lanes, k.function.let, k.lowest(), 8 // dtype.itemsize if locates else 1
    words, none = lanes.type(dtypes.int64), lanes.splat("i64", "-1")
    with k.each("%end", "%begin") as plane, k.each(count, step=STRIPS) as first:
        strips = k.strips(table, first, STRIPS)
        starts = [k.at(x, (plane, by_padded), (strip.source, 1)) for strip in strips]
        with k.function.loop(terms, "0", *[(k.vector, lowest)] * STRIPS, *[(words, none)] * STRIPS * locates) as state:
            offset = word(k.function, taps, state[0])
            step = lanes.splat("i64", word(k.function, numbers[2], state[0])) if locates else ""
            for place, start in enumerate(starts, 1):
                value = k.read(k.at(start, (offset, 1)))
                above, is_nan = (
                    let(f"fcmp ogt {k.vector} {value}, {state[place]}"),
                    let(f"fcmp uno {k.vector} {value}, {value}"),
                )
                wins = let(f"or {lanes.type(dtypes.bool_)} {above}, {is_nan}")
                state[place] = k.select(wins, value, state[place])
                if locates:
                    state[STRIPS + place] = k.select(wins, step, state[STRIPS + place], dtypes.int64)
            state[0] = k.do("add", state[0], 1)
        for strip, found in zip(strips, state[-STRIPS:]):
            target = k.at(result, (plane, k.do("mul", by_plane, wider)), (strip.target, wider))
            if locates:
                tables = (
                    MemRef(dtypes.int64, Pattern.DENSE, k.at(each, (strip.target, wider)), "") for each in numbers[:2]
                )
                corner, inside = (load(lanes, each, "0", 0, strip.mask) for each in tables)
                all_lowest = let(f"icmp eq {words} {found}, {none}")
                found = k.select(all_lowest, inside, let(f"add {words} {corner}, {found}"), dtypes.int64)
            k.write(target, found, strip.mask, dtypes.int64 if locates else dtype)
    return module(k.function, ())
