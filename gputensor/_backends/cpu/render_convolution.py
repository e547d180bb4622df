"""Renders a convolution as a matrix product whose left operand is never built: `C[j, i] = sum(X[i + t] * B[j, t])`.

Tables give the offset in X of each row `i` and each term `t`. For a convolution the rows are places and the terms are
taps, and for its weight's gradient they change roles. So one kernel serves any rank, stride and dilation. Vectors run
along `j`, the channels, which leaves none half empty on a small image. A task is some rows of one panel of channels,
and every sum has the same order however the rows are cut.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from ..._core import dtypes
from ..._core.dtypes import DType
from . import compiler, render_tiles
from .instructions import Lanes, LlvmFunction
from .render import MemRef, Pattern, aligned_memory, data_pointers, lanes_before, load, module, prefetch, store, word
from .render_strips import Step, multiply_add, spaced_store

Word = TypeVar("Word", int, str)

MOST_ROWS = 1008  # of a task, whose totals stay in the second-level cache
_DEPTH = 128  # of a block of B, which stays in the first
_AHEAD = 128  # bytes of X, which is read in too many streams for the processor to follow
_SPARE = 16  # a square is stored whole, and read whole


class Problem(NamedTuple, Generic[Word]):
    """Strides are in bytes. Rows come in runs that lie `c_step` elements apart in C, and terms in runs dense in B.

    The operands are X, B and C, and then two tables for the rows and two for the terms. The first of each pair has the
    offsets in X within a run. The second has each run's offset in X, and its offset in C or in B.
    """

    rows: Word
    row_run: Word
    c_step: Word
    terms: Word
    term_run: Word
    columns: Word
    b_by_column: Word
    c_by_column: Word
    x_by_group: Word
    b_by_group: Word
    task_rows: Word | int = 0
    row_tasks: Word | int = 0
    panels: Word | int = 0


def tile_for(columns: int, dtype: DType) -> tuple[int, int]:
    """The rows, and the vectors of columns, whose totals stay in registers."""
    most = 4 if compiler.vector_bytes() == 64 or not compiler.is_x86() else 2
    needed = -(-columns * dtype.itemsize // compiler.vector_bytes())
    vectors = -(-needed // -(-needed // most))
    return 6 if 2 * vectors > most else 8, vectors


class _Task:
    def __init__(self, function: LlvmFunction, dtype: DType, rows: int, vectors: int, scratch: str, task: str) -> None:
        self.function, self.dtype, self.rows, self.vectors = function, dtype, rows, vectors
        self.lanes = Lanes(function, compiler.vector_bytes() // dtype.itemsize)
        self.vector, self.pitch = self.lanes.type(dtype), vectors * compiler.vector_bytes()
        self.do, self.at = do, at = function.integer, function.at
        self.p = p = Problem(*(word(function, "%loops", place) for place in range(len(Problem._fields))))
        x, b, c, *tables = data_pointers(function, 7)
        self.row_tables, self.term_tables = tables[:2], tables[2:]
        rest, panel = do("udiv", task, p.panels), do("urem", task, p.panels)
        group, self.top = do("udiv", rest, p.row_tasks), do("mul", do("urem", rest, p.row_tasks), p.task_rows)
        edge = do("mul", panel, vectors * self.lanes.width)
        self.height = do("min", p.task_rows, do("sub", p.rows, self.top))
        self.width = do("min", vectors * self.lanes.width, do("sub", p.columns, edge))
        self.x, self.b = at(x, (group, p.x_by_group)), at(b, (group, p.b_by_group), (edge, p.b_by_column))
        self.c = at(c, (do("add", do("mul", group, p.columns), edge), p.c_by_column))
        self.packed, self.totals = scratch, at(scratch, (_DEPTH + _SPARE, self.pitch))
        self.row_offsets = at(self.totals, (MOST_ROWS + _SPARE, self.pitch))
        self.term_offsets = at(self.row_offsets, (MOST_ROWS + _SPARE, 8))

    def dense(self, address: str) -> MemRef:
        return MemRef(self.dtype, Pattern.DENSE, address, "")

    def stretch(self, start: str, done: str, total: str, run: str) -> tuple[str, str, str]:
        """The run and the place in it that are `done` after `start`, and how many from there on fit one vector."""
        do = self.do
        position = do("add", start, done)
        number, within = do("udiv", position, run), do("urem", position, run)
        return number, within, do("min", do("min", do("sub", run, within), do("sub", total, done)), self.lanes.width)

    def second(self, tables: list[str], run: str) -> str:
        return word(self.function, self.at(tables[1], (run, 16)), 1)

    def list_offsets(self, tables: list[str], run: str, within: str, mask: str, target: str) -> None:
        """Those in X of one stretch."""
        lanes, words = self.lanes, self.lanes.type(dtypes.int64)
        start = lanes.splat("i64", word(self.function, self.at(tables[1], (run, 16)), 0))
        offsets = load(lanes, MemRef(dtypes.int64, Pattern.DENSE, tables[0], ""), within, 0, mask)
        self.function.do(f"store {words} {self.function.let(f'add {words} {offsets}, {start}')}, ptr {target}, align 8")

    def prepare(self) -> None:
        """Rows past the end repeat the first, and reach no result."""
        function, do, at = self.function, self.do, self.at
        with function.loop(self.height, "0") as turns:
            run, within, count = self.stretch(self.top, turns[0], self.height, self.p.row_run)
            mask = lanes_before(self.lanes, "0", count)
            self.list_offsets(self.row_tables, run, within, mask, at(self.row_offsets, (turns[0], 8)))
            turns[0] = do("add", turns[0], count)
        repeats = Lanes(function, _SPARE).splat("i64", word(function, self.row_offsets, 0))
        function.do(f"store <{_SPARE} x i64> {repeats}, ptr {at(self.row_offsets, (self.height, 8))}, align 8")

    def pack(self, start: str, depth: str) -> None:
        """Turns a block of B, and lists its terms' offsets in X. Columns past the end repeat the last."""
        function, lanes, do, at, p = self.function, self.lanes, self.do, self.at, self.p
        with function.loop(depth, "0") as turns:
            run, within, count = self.stretch(start, turns[0], depth, p.term_run)
            in_b, mask = self.second(self.term_tables, run), lanes_before(lanes, "0", count)
            self.list_offsets(self.term_tables, run, within, mask, at(self.term_offsets, (turns[0], 8)))
            corner, last = at(self.b, (in_b, 1), (within, self.dtype.itemsize)), do("sub", self.width, 1)
            with function.loop(str(self.vectors * lanes.width), "0") as edges:
                columns = (do("min", do("add", edges[0], lane), last) for lane in range(lanes.width))
                starts = [at(corner, (column, p.b_by_column)) for column in columns]
                square = [load(lanes, self.dense(each), "0", 0, mask) for each in starts]
                target = at(self.packed, (turns[0], self.pitch), (edges[0], self.dtype.itemsize))
                for place, vector in enumerate(render_tiles.transposed(lanes, self.vector, square)):
                    store(lanes, self.dense(at(target, (place, self.pitch))), "0", [vector])
                edges[0] = do("add", edges[0], lanes.width)
            turns[0] = do("add", turns[0], count)

    def tile(self, top: str, depth: str, adds: str, coming: str) -> None:
        """Meanwhile it fetches a line of each column from `coming`: they are too many for the processor to follow."""
        function, lanes, at = self.function, self.lanes, self.at
        offsets, columns = at(self.row_offsets, (top, 8)), [str(n * lanes.width) for n in range(self.vectors)]
        rows = [at(self.x, (word(function, offsets, place), 1)) for place in range(self.rows)]
        with function.loop(depth, "0", *[(self.vector, "zeroinitializer")] * (self.rows * self.vectors)) as variables:
            turn, sums = variables[0], iter(variables[1:])
            offset, packed = word(function, self.term_offsets, turn), self.dense(at(self.packed, (turn, self.pitch)))
            prefetch(function, at(rows[-1], (offset, 1), (1, _AHEAD)))
            prefetch(function, at(coming, (self.do("udiv", turn, 2), self.p.b_by_column)))
            right = [load(lanes, packed, column, 0) for column in columns]
            left = (load(lanes, MemRef(self.dtype, Pattern.REPEATED, at(row, (offset, 1)), ""), "0", 0) for row in rows)
            added = [multiply_add(lanes, self.dtype, a, b, next(sums)) for a in left for b in right]
            variables[:] = self.do("add", turn, 1), *added
        totals = self.dense(at(self.totals, (top, self.pitch)))
        mask = lanes.splat("i1", adds)
        for place, part in enumerate(variables[1:]):
            old = load(lanes, totals, column := str(place * lanes.width), 0, mask)
            store(lanes, totals, column, [function.let(f"fadd {self.vector} {old}, {part}")])

    def unpack(self, step: Step) -> None:
        """Turns the totals into C. Columns past the end repeat the last, and store the same values over it."""
        function, lanes, do, at, p = self.function, self.lanes, self.do, self.at, self.p
        with function.loop(self.width, "0") as edges:
            last = do("sub", self.width, 1)
            with function.loop(self.height, "0") as turns:
                run, within, count = self.stretch(self.top, turns[0], self.height, p.row_run)
                source = at(self.totals, (turns[0], self.pitch), (edges[0], self.dtype.itemsize))
                square = [load(lanes, self.dense(at(source, (n, self.pitch))), "0", 0) for n in range(lanes.width)]
                corner = at(
                    self.c, (self.second(self.row_tables, run), 1), (do("mul", within, p.c_step), self.dtype.itemsize)
                )
                mask = lanes_before(lanes, "0", count)
                for lane, vector in enumerate(render_tiles.transposed(lanes, self.vector, square)):
                    column = do("min", do("add", edges[0], lane), last)
                    spaced_store(lanes, self.dtype, at(corner, (column, p.c_by_column)), step, vector, mask)
                turns[0] = do("add", turns[0], count)
            edges[0] = do("add", edges[0], lanes.width)

    def run(self, step: int) -> None:
        function, do, terms = self.function, self.do, self.p.terms
        self.prepare()
        blocks = do("udiv", do("add", terms, _DEPTH - 1), _DEPTH)
        even = do("and", do("add", do("udiv", do("add", terms, do("sub", blocks, 1)), blocks), _SPARE - 1), -_SPARE)
        with function.loop(terms, "0") as starts:
            depth = do("min", do("sub", terms, starts[0]), even)
            self.pack(starts[0], depth)
            after = do("min", do("add", starts[0], depth), do("sub", terms, 1))
            run, within, _ = self.stretch(after, "0", "1", self.p.term_run)
            coming = self.at(self.b, (self.second(self.term_tables, run), 1), (within, self.dtype.itemsize))
            with function.loop(self.height, "0") as tops:
                line = do("min", do("udiv", tops[0], self.rows), _DEPTH * self.dtype.itemsize // 64)
                self.tile(tops[0], depth, function.let(f"icmp ne i64 {starts[0]}, 0"), self.at(coming, (line, 64)))
                tops[0] = do("add", tops[0], self.rows)
            starts[0] = do("add", starts[0], even)
        self.unpack(Step(step, self.p.c_step))


def render(dtype: DType, rows: int, vectors: int, step: int) -> str:
    """The kernel is called as in `render`, with a `Problem` for its loops, and counts tasks."""
    function = LlvmFunction()
    size = (_DEPTH + MOST_ROWS + 2 * _SPARE) * (vectors * compiler.vector_bytes() + 8)
    memory, scratch = aligned_memory(function, str(size))
    with function.loop("%end", "%begin") as tasks:
        _Task(function, dtype, rows, vectors, scratch, tasks[0]).run(step)
        tasks[0] = function.integer("add", tasks[0], 1)
    function.call("void", "free", ("ptr", memory))
    return module(function, ())
