"""Renders a matrix product for AVX-512, which OpenBLAS leaves unused on processors that it does not recognise.

A block of B is packed to stay in the second-level cache. Six rows of A at a time then pass over it, with their
part of C in 24 registers. Where A has few rows, reading B is much of the work. Then one panel at a time is packed to
stay in the first-level cache, and the next is fetched meanwhile. The kernel is called as in `render`, and does one tile
for each row of a table.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._core.dtypes import DType
from . import render_tiles
from .instructions import Lanes, LlvmFunction, register_type
from .render import MemRef, Pattern, aligned_memory, data_pointers, lanes_before, load, module, prefetch, store, word

_ROWS = {4: 6, 3: 8, 2: 8}  # of a tile that is so many vectors wide
_DEPTH, _PANELS = 256, 8  # of a block of B: 512 KiB
FEW_ROWS, _SHALLOW = 192, 128


class _Block(NamedTuple):
    """Of B: its first row and how many it has, and the same for its columns."""

    start: str
    depth: str
    edge: str
    width: str


class _Product:
    """Strides are in bytes."""

    def __init__(self, function: LlvmFunction, dtype: DType, table: str, scratch: str, vectors: int) -> None:
        self.vectors, self.rows = vectors, _ROWS[vectors]
        self.function, self.dtype, self.lanes = function, dtype, Lanes(function, 64 // dtype.itemsize)
        self.vector, self.element, self.panel = (
            self.lanes.type(dtype),
            register_type(dtype),
            self.vectors * self.lanes.width,
        )
        self.columns = [str(place * self.lanes.width) for place in range(self.vectors)]
        self.do, self.at = function.integer, function.at
        bases = data_pointers(function, 3)
        self.a, self.b, self.c = (self.at(base, (word(function, table, n), 1)) for n, base in enumerate(bases))
        self.m, self.n, self.k, *strides = (word(function, table, place) for place in range(3, 11))
        self.a_down, self.a_across, self.b_down, self.b_across, self.c_down = strides
        self.packed_b, self.packed_a = scratch, self.at(scratch, (_DEPTH * _PANELS, self.vectors * 64))

    def dense(self, address: str) -> MemRef:
        return MemRef(self.dtype, Pattern.DENSE, address, "")

    def inside(self, first: str, stop: str) -> str:
        return lanes_before(self.lanes, first, self.do("min", stop, self.do("add", first, self.lanes.width)))

    def slot(self, column: str, depth: str) -> str:
        """Where the vector that starts at a column of the block lies, for one k."""
        panel, within = self.do("udiv", column, self.panel), self.do("urem", column, self.panel)
        pitch = self.vectors * 64
        return self.at(self.packed_b, (panel, _DEPTH * pitch), (depth, pitch), (within, self.dtype.itemsize))

    def pack_b(self, corner: str, depth: str, width: str) -> None:
        """Past the last column it holds zeros, which reach no result."""
        function, lanes = self.function, self.lanes
        with function.loop(depth, "0") as turns:
            with function.loop(width, "0") as edges:
                source = self.at(corner, (turns[0], self.b_down), (edges[0], self.dtype.itemsize))
                target, left = self.dense(self.slot(edges[0], turns[0])), self.do("sub", width, edges[0])
                for column in self.columns:
                    vector = load(lanes, self.dense(source), column, 0, self.inside(column, left))
                    store(lanes, target, column, [vector])
                    prefetch(function, self.at(source, (4, self.b_down), (column, self.dtype.itemsize)))
                edges[0] = self.do("add", edges[0], self.panel)
            turns[0] = self.do("add", turns[0], 1)

    def pack_panel(self, corner: str, depth: str, width: str) -> None:
        masks = [self.inside(column, width) for column in self.columns]
        with self.function.loop(depth, "0") as turns:
            source, target = self.dense(self.at(corner, (turns[0], self.b_down))), self.dense(self.slot("0", turns[0]))
            for column, mask in zip(self.columns, masks):
                store(self.lanes, target, column, [load(self.lanes, source, column, 0, mask)])
            turns[0] = self.do("add", turns[0], 1)

    def pack_transposed_b(self, corner: str, depth: str, width: str) -> None:
        """Past the last column it holds repeats, which reach no result."""
        function, lanes = self.function, self.lanes
        panels = self.do("udiv", self.do("add", width, self.panel - 1), self.panel)
        with function.loop(self.do("mul", panels, self.panel), "0") as columns:
            with function.loop(depth, "0") as turns:
                (column,), (turn,), last = columns, turns, self.do("sub", width, 1)
                rows = (self.do("min", self.do("add", column, lane), last) for lane in range(lanes.width))
                starts = [self.at(corner, (row, self.b_across), (turn, self.dtype.itemsize)) for row in rows]
                mask = self.inside(turn, depth)
                vectors = [load(lanes, self.dense(start), "0", 0, mask) for start in starts]
                for start in starts:  # the runs are too short for the processor to see them coming
                    prefetch(function, self.at(start, (lanes.width, self.b_across)))
                target = self.dense(self.slot(column, turn))
                for place, vector in enumerate(render_tiles.transposed(lanes, self.vector, vectors)):
                    store(lanes, target, str(place * self.panel), [vector])
                turns[0] = self.do("add", turn, lanes.width)
            columns[0] = self.do("add", columns[0], lanes.width)

    def pack_a(self, rows: Sequence[str], depth: str) -> list[str]:
        function, size = self.function, self.dtype.itemsize
        with function.loop(depth, "0") as turns:
            offset, target = (
                self.do("mul", turns[0], self.a_across),
                self.at(self.packed_a, (turns[0], self.rows * size)),
            )
            for place, row in enumerate(rows):
                value = function.let(f"load {self.element}, ptr {self.at(row, (offset, 1))}, align 1")
                function.do(f"store {self.element} {value}, ptr {self.at(target, (place, size))}")
            turns[0] = self.do("add", turns[0], 1)
        return [self.at(self.packed_a, (place, size)) for place in range(self.rows)]

    def tile(
        self, rows: Sequence[str], step: int, block: _Block, column: str, results: Sequence[str], coming: str | None
    ) -> None:
        """Unless the block is the first, it adds to the results. With each term it fetches half a row of `coming`."""
        function, lanes, vector, columns = self.function, self.lanes, self.vector, self.columns
        panel, left = self.slot(column, "0"), self.do("sub", block.width, column)
        adds = function.let(f"icmp ne i64 {block.start}, 0")
        masks = [self.inside(each, left) for each in columns]
        old = [self.inside(each, function.let(f"select i1 {adds}, i64 {left}, i64 0")) for each in columns]
        # A load waits for its line even if all its lanes are masked, so those are aimed at one that is at hand.
        sources = [self.dense(function.let(f"select i1 {adds}, ptr {row}, ptr {panel}")) for row in results]
        starts = [(vector, load(lanes, source, x, 0, mask)) for source in sources for x, mask in zip(columns, old)]
        for row, line in itertools.product(results, range(self.vectors)):
            prefetch(function, self.at(row, (line, 64)))
        with function.loop(block.depth, "0", *starts) as variables:
            turn, totals = variables[0], iter(variables[1:])
            packed, offset = self.dense(self.at(panel, (turn, self.vectors * 64))), self.do("mul", turn, step)
            right = [load(lanes, packed, column, 0) for column in columns]
            if coming:
                prefetch(function, ahead := self.at(coming, (turn, self.b_down)))
                prefetch(function, self.at(ahead, (1, 64)))
            factors = (
                load(lanes, MemRef(self.dtype, Pattern.REPEATED, self.at(row, (offset, 1)), ""), "0", 0) for row in rows
            )
            name = f"llvm.fma.v{lanes.width}f{8 * self.dtype.itemsize}"
            terms = ((a, b, next(totals)) for a in factors for b in right)
            sums = [function.call(vector, name, *[(vector, x) for x in each]) for each in terms]
            variables[:] = self.do("add", turn, 1), *sums
        totals = iter(variables[1:])
        for row in results:
            for each, mask in zip(columns, masks):
                store(lanes, self.dense(row), each, [next(totals)], mask)

    def multiply(self, block: _Block, first: str, stop: str, height: int, packs_a: bool, coming: str | None) -> None:
        """Some rows of A with a block that is packed. Rows past the end repeat the last, and store the same over it."""
        function, size, last = self.function, self.dtype.itemsize, self.do("sub", self.m, 1)
        with function.loop(stop, first) as tops:
            numbers = [self.do("min", self.do("add", tops[0], place), last) for place in range(height)]
            rows = [self.at(self.a, (row, self.a_down), (block.start, self.a_across)) for row in numbers]
            rows = self.pack_a(rows, block.depth) if packs_a else rows
            half = coming and self.at(coming, (self.do("and", self.do("udiv", tops[0], self.rows), 1), 128))
            with function.loop(block.width, "0") as columns:
                corner = self.at(self.c, (self.do("add", block.edge, columns[0]), size))
                results = [self.at(corner, (row, self.c_down)) for row in numbers]
                self.tile(rows, size * self.rows if packs_a else size, block, columns[0], results, half)
                columns[0] = self.do("add", columns[0], self.panel)
            tops[0] = self.do("add", tops[0], height)

    @contextlib.contextmanager
    def pieces(self, length: str, size: str | int) -> Iterator[tuple[str, str]]:
        """The start and the length of each."""
        with self.function.loop(length, "0") as starts:
            yield starts[0], self.do("min", self.do("sub", length, starts[0]), size)
            starts[0] = self.do("add", starts[0], size)

    def even(self, most: int) -> str:
        """The depth of blocks that share the terms evenly."""
        blocks = self.do("udiv", self.do("add", self.k, most - 1), most)
        return self.do("udiv", self.do("add", self.k, self.do("sub", blocks, 1)), blocks)

    def by_blocks(self, transposed_a: bool, transposed_b: bool) -> None:
        even, pack = self.even(_DEPTH), self.pack_transposed_b if transposed_b else self.pack_b
        with self.pieces(self.n, _PANELS * self.panel) as (edge, width), self.pieces(self.k, even) as (start, depth):
            pack(self.at(self.b, (start, self.b_down), (edge, self.b_across)), depth, width)
            self.multiply(_Block(start, depth, edge, width), "0", self.m, self.rows, transposed_a, None)

    def by_panels(self) -> None:
        """The last rows take a shorter tile, if they fit one."""
        let, even, whole = self.function.let, self.even(_SHALLOW), self.do("udiv", self.do("add", self.m, 1), self.rows)
        whole = self.do("mul", whole, self.rows)
        with self.pieces(self.k, even) as (start, depth), self.pieces(self.n, self.panel) as (edge, width):
            line, after = self.at(self.b, (start, self.b_down)), self.do("add", edge, self.panel)
            self.pack_panel(self.at(line, (edge, self.b_across)), depth, width)
            right, below = self.at(line, (after, self.b_across)), self.at(line, (depth, self.b_down))
            coming = let(f"select i1 {let(f'icmp slt i64 {after}, {self.n}')}, ptr {right}, ptr {below}")
            for first, stop, height in ("0", whole, self.rows), (whole, self.m, self.rows - 2):
                self.multiply(_Block(start, depth, edge, width), first, stop, height, False, coming)


def render(dtype: DType, transposed_a: bool, transposed_b: bool, has_few_rows: bool, vectors: int) -> str:
    """A row of the table has the offsets of A, B and C, then m, n and k, both strides of A and of B, and C's pitch."""
    function = LlvmFunction()
    let = function.let
    memory, scratch = aligned_memory(function, str(_DEPTH * (_PANELS * vectors * 64 + _ROWS[vectors] * dtype.itemsize)))
    with function.loop("%end", "%begin") as turns:
        table = let(f"getelementptr [11 x i64], ptr %loops, i64 {turns[0]}")
        product = _Product(function, dtype, table, scratch, vectors)
        product.by_panels() if has_few_rows else product.by_blocks(transposed_a, transposed_b)
        turns[0] = let(f"add i64 {turns[0]}, 1")
    function.call("void", "free", ("ptr", memory))
    return module(function, ())
