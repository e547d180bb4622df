"""Renders attention and its gradient for a block of queries at a time.

Each query has a lane to itself, so a *panel* has a row for each key or feature. A softmax then never crosses lanes,
and keys and values are read an element at a time from wherever they lie, with no packing.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from .. import compiler, render_tiles
from .heads import Count, Form, Heads, Matrix, biased, inverse, larger, origin, weight

_KEYS = 96  # at a time: their panel stays in the first-level cache, and is a whole number of tiles
_MOST_ROWS = 8  # of a tile, each of which needs a register for its address


def most_vectors() -> int:
    """Across a tile. With six rows, its sums then fill three quarters of the registers."""
    return 2 if compiler.is_x86() and compiler.vector_bytes() < 64 else 4


def _turned(x: Matrix) -> Matrix:
    return x._replace(down=x.across, across=x.down)


class _Tiled(Heads):
    def __init__(self, form: Form) -> None:
        super().__init__(form)
        self.block = form.vectors * self.lanes.width
        self.columns = range(0, self.block, self.lanes.width)

    def panel(self, rows: Count) -> Matrix:
        return self.scratch(self.padded(rows) if isinstance(rows, int) else rows, self.block)

    def product(
        self, c: Matrix, a: Matrix, b: Matrix, sizes: tuple[Count, int, Count], kept: Sequence[str] | bool = False
    ) -> None:
        """c = a @ b, plus the old c if it is `kept`, perhaps times a factor for each vector of a row.

        The sizes are the rows and columns of c, and the inner one. The rows of b are padded to whole vectors.
        """
        (rows, columns, inner), lanes = sizes, self.lanes.width

        def tile(edge: Count, width: int, top: Count, height: int) -> None:
            places = [(row, column) for row in range(height) for column in range(0, width, lanes)]
            starts = [self.moved(self.moved(a, top), row).address for row in range(height)]
            right, target, sums = self.moved(b, 0, edge), self.moved(c, top, edge), [self.zeros] * len(places)
            with self.counting(0, inner, 1, sums) as turn:
                vectors = {column: self.read(right, turn, column) for column in range(0, width, lanes)}
                factor = functools.cache(lambda row: self.repeated(self.at(starts[row], (turn, a.across))))
                sums[:] = [self.multiply_add(factor(y), vectors[x], old) for (y, x), old in zip(places, sums)]
            for (row, column), total in zip(places, sums):
                if kept:
                    factors = self.constant(1) if kept is True else kept[column // lanes]
                    total = self.multiply_add(self.read(target, row, column, width), factors, total)
                self.write(target, row, column, total, width)

        def strip(edge: Count, width: int) -> None:
            height = min(_MOST_ROWS, 6 * most_vectors() // -(-width // lanes))
            self.in_steps(rows, height, functools.partial(tile, edge, width))

        self.in_steps(columns, most_vectors() * lanes, strip)

    def _rows(self, x: Matrix, first: Count, count: str) -> list[Matrix]:
        """One for each lane. Past the last, it is repeated."""
        last = self.do("sub", count, 1)
        return [self.moved(x, self.do("min", self.do("add", first, n), last)) for n in range(self.lanes.width)]

    def turn_in(self, panel: Matrix, x: Matrix, count: str, columns: Count, f: Callable[[Matrix, str], str]) -> None:
        """Fills the panel from `count` rows of x. `f` is given each vector's place there, and makes what to store."""
        lanes, is_dense = self.lanes.width, self.function.let(f"icmp eq i64 {x.across}, {x.dtype.itemsize}")
        whole = self.function.let(f"select i1 {is_dense}, i64 {self.do('and', columns, -lanes)}, i64 0")
        with self.counting(0, self.block, lanes) as first:
            rows = self._rows(x, first, count)
            with self.counting(0, whole, lanes) as column:
                vectors = [
                    self.read(self.moved(row._replace(across=x.dtype.itemsize), 0, column), 0, 0) for row in rows
                ]
                corner = self.moved(panel, column, first)
                for row, vector in enumerate(render_tiles.transposed(self.lanes, self.vector, vectors)):
                    self.write(corner, row, 0, f(self.moved(corner, row), vector))
            with self.counting(whole, columns) as column:
                vector = self.gathered([self.moved(row, 0, column).address for row in rows], x.dtype)
                self.write(place := self.moved(panel, column, first), 0, 0, f(place, vector))

    def turn_out(self, x: Matrix, panel: Matrix, count: str, columns: int, factors: Matrix) -> None:
        """Writes `count` dense rows of x from the panel, each times its entry in a row of factors."""
        with self.counting(0, count, self.lanes.width) as first:
            rows, factor = self._rows(x, first, count), self.read(self.moved(factors, 0, first), 0, 0)

            def square(column: Count, width: int) -> None:
                corner = self.moved(panel, column, first)
                vectors = [self.apply(operator.mul, self.read(corner, row, 0), factor) for row in range(width)]
                vectors += [self.zeros] * (self.lanes.width - width)
                pairs = [*zip(rows, render_tiles.transposed(self.lanes, self.vector, vectors))]
                for row, vector in reversed(pairs):  # so the last row's own lane overwrites those past it
                    self.write(self.moved(row, 0, column), 0, 0, vector, width)

            self.in_steps(columns, self.lanes.width, square)

    def row(self, panel: Matrix, row: Count) -> list[str]:
        return [self.read(panel, row, column) for column in self.columns]

    def put(self, panel: Matrix, row: Count, vectors: Sequence[str]) -> None:
        for column, vector in zip(self.columns, vectors):
            self.write(panel, row, column, vector)

    def each(self, f: Callable[..., object], *rows: Sequence[str]) -> list[str]:
        return [self.apply(f, *vectors) for vectors in zip(*rows)]  # type: ignore[arg-type]

    def clear(self, x: Matrix, rows: Count) -> None:
        self.function.call("ptr", "memset", ("ptr", x.address), ("i32", "0"), ("i64", self.do("mul", rows, x.down)))

    def start(self, queries: Matrix, q: Matrix, top: str) -> tuple[str, str]:
        """Packs a block of queries, scaled. Gives their number, and that of the keys which the last may see."""
        count = self.do("min", self.do("sub", self.queries, top), self.block)
        scaled = lambda _, vector: self.apply(operator.mul, vector, self.scale)
        self.turn_in(queries, self.moved(q, top), count, self.form.depth, scaled)
        return count, self.visible(self.do("sub", self.do("add", top, count), 1))

    @contextmanager
    def key_blocks(self, seen: str, carried: list[str] | None = None) -> Iterator[tuple[str, str]]:
        with self.counting(0, seen, _KEYS, carried) as first:
            yield first, self.do("min", self.do("sub", seen, first), _KEYS)

    def score(
        self, scores: Matrix, queries: Matrix, k: Matrix, mask: Matrix, rows: tuple[str, str], keys: tuple[str, str]
    ) -> list[str]:
        """Fills a panel for some queries and keys, each given as the first and their number. Returns the peaks."""
        (top, count), (first, length) = rows, keys
        self.product(scores, self.moved(k, first), queries, (length, self.block, self.form.depth))
        if self.form.mask is not None:
            add = lambda place, bias: self.apply(biased, self.read(place, 0, 0), bias)
            self.turn_in(scores, self.moved(mask, top, first), count, length, add)
        diagonal = self.do("sub", self.do("add", top, self.reach), first)  # the first key that some query may not see
        with self.counting(self.do("max", diagonal, 0), length) as key:
            late = self.do("sub", key, diagonal)
            self.put(scores, key, [self.hide(x, "sle", n, late) for n, x in zip(self.columns, self.row(scores, key))])
        peaks = [self.hidden] * self.form.vectors
        with self.counting(0, length, 1, peaks) as key:
            peaks[:] = self.each(larger, self.row(scores, key), peaks)
        return peaks


def forward(form: Form) -> str:
    """A task is a block of queries, and the last operand is the result. The sums so far shrink as the peak rises."""
    code, vectors = _Tiled(form), form.vectors
    queries, scores, sums, shares = map(code.panel, (form.depth, _KEYS, form.width, 1))
    with code.each_task(1) as (task, (q, k, v, mask, result)):
        top = code.do("mul", task, code.block)
        count, seen = code.start(queries, q, top)
        code.clear(sums, form.width)
        state = [code.hidden] * vectors + [code.zeros] * vectors
        with code.key_blocks(seen, state) as (first, length):
            peaks = code.each(larger, code.score(scores, queries, k, mask, (top, count), (first, length)), state)
            origins, totals = code.each(origin, peaks), [code.zeros] * vectors
            with code.counting(0, length, 1, totals) as key:
                code.put(scores, key, weights := code.each(weight, code.row(scores, key), origins))
                totals[:] = code.each(operator.add, totals, weights)
            kept = code.each(weight, state, origins)
            code.product(sums, _turned(code.moved(v, first)), scores, (form.width, code.block, length), kept)
            state[:] = *peaks, *map(code.multiply_add, state[vectors:], kept, totals)
        code.put(shares, 0, code.each(inverse, state[vectors:]))
        code.turn_out(code.moved(result, top), sums, count, form.width, shares)
    return code.text()


def gradient(form: Form) -> str:
    """The last operands are g, dq, dk and dv. A head's tasks take turns at its blocks of queries.

    Each task has a dk and a dv of its own, one after another. It keeps a block's weights and their cotangents for all
    the keys, so nothing is computed twice. The weights are never divided by their total: the other factors are.
    """
    code, vectors, (depth, width) = _Tiled(form), form.vectors, (form.depth, form.width)
    queries, cotangents, sums, shares = map(code.panel, (depth, width, depth, 1))
    all_weights, all_slopes = code.panel(code.keys), code.panel(code.keys)
    q_rows, g_rows = code.scratch(code.block, depth), code.scratch(code.block, width)
    for rows in q_rows, g_rows:
        code.clear(rows, code.block)  # stray subnormals in the padding would be slow
    with code.each_task(4) as (task, (q, k, v, mask, g, dq, *shared)):
        dk, dv = (code.moved(x, code.do("mul", task, code.keys)) for x in shared)
        for result in dk, dv:
            code.clear(result, code.keys)
        with code.counting(
            code.do("mul", task, code.block), code.queries, code.do("mul", code.tasks, code.block)
        ) as top:
            count, seen = code.start(queries, q, top)
            code.turn_in(cotangents, code.moved(g, top), count, width, lambda _, vector: vector)
            peaks = [code.hidden] * vectors
            with code.key_blocks(seen, peaks) as (first, length):
                found = code.score(code.moved(all_weights, first), queries, k, mask, (top, count), (first, length))
                peaks[:] = code.each(larger, found, peaks)

            origins, totals = code.each(origin, peaks), [code.zeros] * 2 * vectors  # of weights, and of weighted pulls
            with code.key_blocks(seen, totals) as (first, length):
                weights, pulls = code.moved(all_weights, first), code.moved(all_slopes, first)
                code.product(pulls, code.moved(v, first), cotangents, (length, code.block, width))
                parts = [code.zeros] * 2 * vectors
                with code.counting(0, length, 1, parts) as key:
                    code.put(weights, key, found := code.each(weight, code.row(weights, key), origins))
                    parts[vectors:] = map(code.multiply_add, found, code.row(pulls, key), parts[vectors:])
                    parts[:vectors] = code.each(operator.add, found, parts)
                totals[:] = code.each(operator.add, totals, parts)

            code.put(shares, 0, inverses := code.each(inverse, totals[:vectors]))
            means = code.each(operator.mul, totals[vectors:], inverses)
            code.turn_out(q_rows, queries, count, depth, shares)
            code.turn_out(g_rows, cotangents, count, width, shares)
            code.clear(sums, depth)
            with code.key_blocks(seen) as (first, length):
                weights, slopes = code.moved(all_weights, first), code.moved(all_slopes, first)
                with code.counting(0, length) as key:
                    given = code.row(weights, key), code.row(slopes, key), means
                    code.put(slopes, key, code.each(lambda share, pull, mean: share * (pull - mean), *given))
                code.product(code.moved(dv, first), weights, g_rows, (length, width, count), True)
                code.product(code.moved(dk, first), slopes, q_rows, (length, depth, count), True)
                code.product(sums, _turned(code.moved(k, first)), slopes, (depth, code.block, length), True)
            code.put(shares, 0, code.each(operator.mul, inverses, [code.scale] * vectors))
            code.turn_out(code.moved(dq, top), sums, count, depth, shares)
    return code.text()
