"""Renders attention for one query at a time, with its features across the lanes. Keys and values have dense rows."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ...._core.scalar import Value
from .heads import Count, Form, Heads, Matrix, biased, inverse, larger, origin, weight

_VECTORS = 8  # of the result, at a time
_KEYS = 64  # whose values are added in sequence


class _Decoding(Heads):
    def across(self, f: Callable[[Value, Value], Value], vector: str) -> str:
        """Its lanes combined, in every lane."""
        lanes = range(self.lanes.width)
        for bit in range(self.lanes.width.bit_length() - 1):
            other = self.lanes.shuffled(self.vector, vector, "poison", [lane ^ 1 << bit for lane in lanes])
            vector = self.apply(f, vector, other)
        return vector

    def totals(self, vectors: list[str]) -> str:
        """The sum of each vector, in a lane of one."""
        while len(vectors) > 1:
            halves = [
                [self.lanes.shuffled(self.vector, *pair, range(odd, 2 * self.lanes.width, 2)) for odd in (0, 1)]
                for pair in zip(vectors[::2], vectors[1::2])
            ]
            vectors = [self.apply(operator.add, *pair) for pair in halves]
        return vectors[0]

    def score(self, scores: Matrix, q: Matrix, k: Matrix, mask: Matrix, seen: str) -> str:
        """Fills whole vectors, and returns the peak."""
        lanes, depth, peak, last = self.lanes.width, self.form.depth, [self.hidden], self.do("sub", seen, 1)
        with self.counting(0, seen, lanes, peak) as first:
            keys = [self.do("min", self.do("add", first, lane), last) for lane in range(lanes)]
            sums = [self.zeros] * lanes

            def add(column: Count, count: int) -> None:
                query, part = self.read(self.moved(q, 0, column), 0, 0, count), self.moved(k, 0, column)
                sums[:] = [self.multiply_add(self.read(part, key, 0, count), query, x) for key, x in zip(keys, sums)]

            with self.counting(0, depth - depth % lanes, lanes, sums) as column:
                add(column, lanes)
            if depth % lanes:
                add(depth - depth % lanes, depth % lanes)
            found = self.apply(operator.mul, self.totals(sums), self.scale)
            if self.form.mask is not None:
                bias = self.gathered([self.moved(mask, 0, key).address for key in keys], mask.dtype)
                found = self.apply(biased, found, bias)
            found = self.hide(found, "sge", 0, self.do("min", self.do("sub", seen, first), lanes))
            self.write(self.moved(scores, 0, first), 0, 0, found)
            peak[0] = self.apply(larger, found, peak[0])
        return self.across(larger, peak[0])

    def weigh(self, scores: Matrix, peak: str, seen: str) -> str:
        """Turns scores into weights, and returns their total."""
        zero, total = self.apply(origin, peak), [self.zeros]
        with self.counting(0, seen, self.lanes.width, total) as first:
            place = self.moved(scores, 0, first)
            self.write(place, 0, 0, weights := self.apply(weight, self.read(place, 0, 0), zero))
            total[0] = self.apply(operator.add, total[0], weights)
        return self.across(operator.add, total[0])

    def mix(self, result: Matrix, weights: Matrix, v: Matrix, share: str, seen: str) -> None:
        def strip(edge: Count, width: int) -> None:
            columns, values = range(0, width, self.lanes.width), self.moved(v, 0, edge)
            totals = [self.zeros] * len(columns)
            with self.counting(0, seen, _KEYS, totals) as first:
                sums = [self.zeros] * len(columns)
                with self.counting(first, self.do("min", self.do("add", first, _KEYS), seen), 1, sums) as key:
                    factor = self.repeated(self.moved(weights, 0, key).address)
                    read = (self.read(values, key, column, width) for column in columns)
                    sums[:] = [self.multiply_add(factor, *pair) for pair in zip(read, sums)]
                totals[:] = [self.apply(operator.add, *pair) for pair in zip(totals, sums)]
            for column, total in zip(columns, totals):
                self.write(self.moved(result, 0, edge), 0, column, self.apply(operator.mul, total, share), width)

        self.in_steps(self.form.width, _VECTORS * self.lanes.width, strip)


def step(form: Form) -> str:
    """A task is a query, and the last operand is the result. Half precision is widened as it is read."""
    code = _Decoding(form)
    scores = code.scratch(code.do("add", code.do("udiv", code.keys, code.lanes.width), 1), code.lanes.width)
    with code.each_task(1) as (query, (q, k, v, mask, result)):
        seen = code.visible(query)
        peak = code.score(scores, code.moved(q, query), k, code.moved(mask, query), seen)
        share = code.apply(inverse, code.weigh(scores, peak, seen))
        code.mix(code.moved(result, query), scores, v, share, seen)
    return code.text()
