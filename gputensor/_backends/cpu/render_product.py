"""Renders a matrix product for AVX-512, which OpenBLAS leaves unused on processors that it does not recognise.

A block of B is packed to stay in the second-level cache. Six rows of A at a time then pass over it, with their
part of C in 24 registers. The kernel is called as in `render`, and does one tile for each row of a table.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.dtypes import DType
from . import render_tiles
from .instructions import Lanes, LlvmFunction, register_type
from .render import MemRef, Pattern, aligned_memory, data_pointers, lanes_before, load, module, prefetch, store, word

ROWS, VECTORS = 6, 4
_DEPTH, _PANELS = 256, 8  # of a block of B: 512 KiB


class _Product:
    """Strides are in bytes."""

    def __init__(self, function: LlvmFunction, dtype: DType, table: str, scratch: str) -> None:
        self.function, self.dtype, self.lanes = function, dtype, Lanes(function, 64 // dtype.itemsize)
        self.vector, self.element, self.panel = self.lanes.type(dtype), register_type(dtype), VECTORS * self.lanes.width
        self.do, self.at = function.integer, function.at
        bases = data_pointers(function, 3)
        self.a, self.b, self.c = (self.at(base, (word(function, table, n), 1)) for n, base in enumerate(bases))
        self.m, self.n, self.k, *strides = (word(function, table, place) for place in range(3, 11))
        self.a_down, self.a_across, self.b_down, self.b_across, self.c_down = strides
        self.packed_b, self.packed_a = scratch, self.at(scratch, (_DEPTH * _PANELS, VECTORS * 64))

    def dense(self, address: str) -> MemRef:
        return MemRef(self.dtype, Pattern.DENSE, address, "")

    def inside(self, first: str, stop: str) -> str:
        return lanes_before(self.lanes, first, self.do("min", stop, self.do("add", first, self.lanes.width)))

    def slot(self, column: str, depth: str) -> str:
        """Where the vector that starts at a column of the block lies, for one k."""
        panel, within = self.do("udiv", column, self.panel), self.do("urem", column, self.panel)
        pitch = VECTORS * 64
        return self.at(self.packed_b, (panel, _DEPTH * pitch), (depth, pitch), (within, self.dtype.itemsize))

    def pack_b(self, corner: str, depth: str, width: str, transposed: bool) -> None:
        """Past the last column it holds zeros or repeats, which reach no result."""
        function, lanes = self.function, self.lanes
        padded = self.do("and", self.do("add", width, self.panel - 1), -self.panel)
        with function.loop(padded if transposed else depth, "0") as outer:
            with function.loop(depth if transposed else padded, "0") as inner:
                if transposed:
                    (column,), (turn,), last = outer, inner, self.do("sub", width, 1)
                    rows = (self.do("min", self.do("add", column, lane), last) for lane in range(lanes.width))
                    starts = [self.at(corner, (row, self.b_across), (turn, self.dtype.itemsize)) for row in rows]
                    mask, ahead = self.inside(turn, depth), (lanes.width, self.b_across)
                else:
                    (turn,), (column,) = outer, inner
                    starts = [self.at(corner, (turn, self.b_down), (column, self.dtype.itemsize))]
                    mask, ahead = self.inside(column, width), (4, self.b_down)
                vectors = [load(lanes, self.dense(start), "0", 0, mask) for start in starts]
                for start in starts:  # the runs are too short for the processor to see them coming
                    prefetch(function, self.at(start, ahead))
                vectors = render_tiles.transposed(lanes, self.vector, vectors) if transposed else vectors
                target = self.dense(self.slot(column, turn))
                for place, vector in enumerate(vectors):
                    store(lanes, target, str(place * self.panel), [vector])
                inner[0] = self.do("add", inner[0], lanes.width)
            outer[0] = self.do("add", outer[0], lanes.width if transposed else 1)

    def pack_a(self, rows: Sequence[str], depth: str) -> list[str]:
        function, size = self.function, self.dtype.itemsize
        with function.loop(depth, "0") as turns:
            offset, target = self.do("mul", turns[0], self.a_across), self.at(self.packed_a, (turns[0], ROWS * size))
            for place, row in enumerate(rows):
                value = function.let(f"load {self.element}, ptr {self.at(row, (offset, 1))}, align 1")
                function.do(f"store {self.element} {value}, ptr {self.at(target, (place, size))}")
            turns[0] = self.do("add", turns[0], 1)
        return [self.at(self.packed_a, (place, size)) for place in range(ROWS)]

    def tile(
        self, rows: Sequence[str], step: int, panel: str, depth: str, results: Sequence[str], left: str, adds: str
    ) -> None:
        """`left` columns remain. Unless it `adds`, the results' old contents are not read."""
        function, lanes, vector = self.function, self.lanes, self.vector
        columns = [str(place * lanes.width) for place in range(VECTORS)]
        masks = [self.inside(column, left) for column in columns]
        old = [self.inside(column, function.let(f"select i1 {adds}, i64 {left}, i64 0")) for column in columns]
        starts = [(vector, load(lanes, self.dense(row), x, 0, m)) for row in results for x, m in zip(columns, old)]
        with function.loop(depth, "0", *starts) as variables:
            turn, totals = variables[0], iter(variables[1:])
            packed, offset = self.dense(self.at(panel, (turn, VECTORS * 64))), self.do("mul", turn, step)
            right = [load(lanes, packed, column, 0) for column in columns]
            factors = (
                load(lanes, MemRef(self.dtype, Pattern.REPEATED, self.at(row, (offset, 1)), ""), "0", 0) for row in rows
            )
            name = f"llvm.fma.v{lanes.width}f{8 * self.dtype.itemsize}"
            terms = ((a, b, next(totals)) for a in factors for b in right)
            sums = [function.call(vector, name, *[(vector, x) for x in each]) for each in terms]
            variables[:] = self.do("add", turn, 1), *sums
        totals = iter(variables[1:])
        for row in results:
            for column, mask in zip(columns, masks):
                store(lanes, self.dense(row), column, [next(totals)], mask)

    def block(self, edge: str, width: str, start: str, depth: str, packs_a: bool) -> None:
        function, size = self.function, self.dtype.itemsize
        adds, last = function.let(f"icmp ne i64 {start}, 0"), self.do("sub", self.m, 1)
        with function.loop(self.m, "0") as tops:
            # Rows past the end repeat the last, and store the same values over it.
            numbers = [self.do("min", self.do("add", tops[0], place), last) for place in range(ROWS)]
            rows = [self.at(self.a, (row, self.a_down), (start, self.a_across)) for row in numbers]
            rows = self.pack_a(rows, depth) if packs_a else rows
            with function.loop(width, "0") as columns:
                results = [
                    self.at(self.c, (row, self.c_down), (self.do("add", edge, columns[0]), size)) for row in numbers
                ]
                panel, left = self.slot(columns[0], "0"), self.do("sub", width, columns[0])
                self.tile(rows, size * ROWS if packs_a else size, panel, depth, results, left, adds)
                columns[0] = self.do("add", columns[0], self.panel)
            tops[0] = self.do("add", tops[0], ROWS)

    def run(self, transposed_a: bool, transposed_b: bool) -> None:
        function = self.function
        blocks = self.do("udiv", self.do("add", self.k, _DEPTH - 1), _DEPTH)
        even = self.do("udiv", self.do("add", self.k, self.do("sub", blocks, 1)), blocks)
        with function.loop(self.n, "0") as edges:
            width = self.do("min", self.do("sub", self.n, edges[0]), _PANELS * self.panel)
            with function.loop(self.k, "0") as starts:
                depth = self.do("min", self.do("sub", self.k, starts[0]), even)
                corner = self.at(self.b, (starts[0], self.b_down), (edges[0], self.b_across))
                self.pack_b(corner, depth, width, transposed_b)
                self.block(edges[0], width, starts[0], depth, transposed_a)
                starts[0] = self.do("add", starts[0], even)
            edges[0] = self.do("add", edges[0], _PANELS * self.panel)


def render(dtype: DType, transposed_a: bool, transposed_b: bool) -> str:
    """A row of the table has the offsets of A, B and C, then m, n and k, both strides of A and of B, and C's pitch."""
    function = LlvmFunction()
    let = function.let
    memory, scratch = aligned_memory(function, str(_DEPTH * (_PANELS * VECTORS * 64 + ROWS * dtype.itemsize)))
    with function.loop("%end", "%begin") as turns:
        table = let(f"getelementptr [11 x i64], ptr %loops, i64 {turns[0]}")
        _Product(function, dtype, table, scratch).run(transposed_a, transposed_b)
        turns[0] = let(f"add i64 {turns[0]}, 1")
    function.call("void", "free", ("ptr", memory))
    return module(function, ())
