"""Renders a kernel that reduces rows. It is called as in `render`, but counts rows and not elements.

`loops` starts with the length of a row and each operand's step along it. One thread does the whole of a row, in
an order that depends only on the layout, so results do not vary from run to run or with the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..._codegen import rows
from ..._codegen.kernel import Kernel
from ..._codegen.rows import Pass
from ..._core import dtypes, scalar
from ..._core.scalar import Value
from .instructions import Lanes, LlvmFunction, register_type
from .render import MemRef, Pattern, aligned_memory, inner_loops, lanes_before, load, module, prefetch, store, word

_SERIAL = 16


def levels_for(terms: int) -> int:
    """With so many levels of partial sums, few terms are added in sequence: as accurate as pairwise summation."""
    return 1 if terms <= 2 * _SERIAL else 1 + levels_for(terms // _SERIAL)


class VectorForm(NamedTuple):
    """All that the code depends on besides the kernel."""

    along: bool  # whether a vector holds neighbours in one row, and not one element of each of several
    accesses: tuple[Pattern, ...]  # in the direction of the vectors
    varying: tuple[bool, ...]
    width: int
    ragged: bool  # whether the last vector may be only partly filled
    keeps: bool  # whether rows are short enough to keep costly values for later passes
    prefetches: bool
    flat: bool
    levels: int  # of partial sums


def render(kernel: Kernel, form: VectorForm) -> str:
    function = LlvmFunction()
    count, let = len(form.accesses), function.let
    length, steps = word(function, "%loops", 0), [word(function, "%loops", 1 + place) for place in range(count)]
    passes = rows.schedule(kernel, form.varying, rows.COSTLY if form.keeps else math.inf)
    kept = [value for each in passes for value in each.kept]
    scratch = {}
    if kept:
        elements = let(f"{'add' if form.along else 'mul'} i64 {length}, {form.width}")
        size = let(f"and i64 {let(f'add i64 {elements}, 63')}, -64")
        total = let(f"mul i64 {size}, {sum(value.dtype.itemsize for value in kept)}")
        memory, start = aligned_memory(function, total)
        for value in kept:
            scratch[value] = MemRef(value.dtype, Pattern.DENSE, start, "")
            start = function.at(start, (size, value.dtype.itemsize))
    walker = _Walker(function, kernel, form, passes, length, steps, scratch)
    words = let(f"getelementptr i64, ptr %loops, i64 {1 + count}")
    with inner_loops(function, kernel, form.accesses, words, form.flat) as loop:
        (walker.along if form.along else walker.across)(loop.operands, loop.first, loop.stop)
    if kept:
        function.call("void", "free", ("ptr", memory))
    return module(function, form.accesses)


@dataclass
class _Walker:
    function: LlvmFunction
    kernel: Kernel
    form: VectorForm
    passes: list[Pass]
    length: str
    steps: list[str]
    scratch: dict[Value, MemRef]

    def _moved(self, operand: MemRef, turns: str, stride: str) -> MemRef:
        return operand._replace(address=self.function.at(operand.address, (turns, stride)))

    def along(self, operands: list[MemRef], first: str, stop: str) -> None:
        function, let, width = self.function, self.function.let, self.form.width
        whole = let(f"and i64 {self.length}, {-width}")
        with function.loop(stop, first) as columns:
            lanes, (column,) = Lanes(function, width), columns
            row = [self._moved(x, column, x.stride)._replace(stride=step) for x, step in zip(operands, self.steps)]
            # While a row is in the cache, memory would stand idle. So the next one is fetched meanwhile.
            dense = [n for n in range(len(self.kernel.inputs)) if self.form.accesses[n] is Pattern.DENSE]
            ahead = [self._moved(row[n], "1", operands[n].stride) for n in dense if self.form.prefetches]
            for number, each in enumerate(self.passes):
                self._compute(lanes, each.before, row, "0", None)

                def visit(place: str, mask: str | None = None) -> list[str]:
                    for operand in ahead if number == 1 and mask is None else ():  # noqa: B023 (called at once)
                        self._prefetch(operand, place)
                    return self._visit(lanes, each, row, place, place, mask)  # noqa: B023

                totals = self._accumulate(lanes, each, whole, width, visit)
                if self.form.ragged and (each.reductions or each.stored):
                    last = visit(whole, lanes_before(lanes, whole, self.length))
                    totals = self._merged(lanes, each.reductions, totals, last)
                for reduction, total in zip(each.reductions, totals):
                    lanes.bind(reduction, self._folded(lanes, reduction, total))
            for operand, result in self._row_results(row):
                parts = [lanes.shuffled(lanes.type(x.dtype), lanes.evaluate(x), "poison", [0]) for x in result]
                store(Lanes(function, 1), operand._replace(access=Pattern.DENSE), "0", parts)
            columns[0] = let(f"add i64 {column}, 1")

    def across(self, operands: list[MemRef], first: str, stop: str) -> None:
        function, let, width = self.function, self.function.let, self.form.width
        for masked in (False, True)[: 1 + self.form.ragged]:
            with function.loop(stop if masked else let(f"sub i64 {stop}, {width - 1}"), first) as columns:
                lanes, (column,) = Lanes(function, width), columns
                self._group(lanes, operands, column, lanes_before(lanes, column, stop) if masked else None)
                columns[0] = let(f"add i64 {column}, {width}")
            first = columns[0]

    def _group(self, lanes: Lanes, operands: list[MemRef], column: str, mask: str | None) -> None:
        """Does as many rows at once as a vector has lanes."""
        for each in self.passes:
            self._compute(lanes, each.before, operands, column, mask)

            def visit(place: str, each: Pass = each) -> list[str]:
                here = [self._moved(x, place, step) for x, step in zip(operands, self.steps)]
                slot = self.function.integer("mul", place, lanes.width)
                return self._visit(lanes, each, here, column, slot, mask)

            for reduction, total in zip(each.reductions, self._accumulate(lanes, each, self.length, 1, visit)):
                lanes.bind(reduction, total)
        for operand, result in self._row_results(operands):
            store(lanes, operand, column, [lanes.evaluate(part) for part in result], mask)

    def _row_results(self, operands: list[MemRef]) -> list[tuple[MemRef, tuple[Value, ...]]]:
        return list(zip(operands[::-1][: self.kernel.per_row], map(scalar.parts, self.kernel.results[::-1])))

    def _compute(
        self, lanes: Lanes, values: list[Value], operands: list[MemRef], column: str, mask: str | None
    ) -> None:
        for value in values:
            if value.instruction == "input":
                lanes.bind(value, load(lanes, operands[value.detail[0]], column, value.detail[1] or 0, mask))
            lanes.evaluate(value)

    def _visit(
        self, outer: Lanes, walk: Pass, operands: list[MemRef], column: str, slot: str, mask: str | None
    ) -> list[str]:
        """Does one vector of a pass, and returns what it adds to each reduction."""
        lanes = outer.nested()
        for value in walk.fetched:
            lanes.bind(value, load(lanes, self.scratch[value], slot, 0))
        self._compute(lanes, walk.values, operands, column, mask)
        for value in walk.kept:
            store(lanes, self.scratch[value], slot, [lanes.evaluate(value)])
        for place in walk.stored:
            parts = [lanes.evaluate(part) for part in scalar.parts(self.kernel.results[place])]
            store(lanes, operands[len(self.kernel.inputs) + place], column, parts, mask)
        terms = [reduction.arguments[0] for reduction in walk.reductions]
        if mask is not None:
            lanes.bind(inside := Value("mask", dtypes.bool_), mask)
            terms = [scalar.select(inside, term, rows.neutral(each)[0]) for term, each in zip(terms, walk.reductions)]
        return [lanes.evaluate(term) for term in terms]

    def _prefetch(self, operand: MemRef, place: str) -> None:
        function, size = self.function, operand.dtype.itemsize
        start = self._moved(operand, place, str(size)).address
        for offset in range(0, self.form.width * size, 64):
            prefetch(function, function.let(f"getelementptr i8, ptr {start}, i64 {offset}"))

    def _accumulate(
        self, lanes: Lanes, walk: Pass, stop: str, step: int, visit: Callable[[str], list[str]]
    ) -> list[str]:
        function = self.function
        starts = [(lanes.type(each.dtype), lanes.evaluate(rows.neutral(each)[0])) for each in walk.reductions]

        def level(first: str, stop: str, span: int) -> list[str]:
            with function.loop(stop, first, *starts) as variables:
                place, *totals = variables
                after = function.let(f"add i64 {place}, {span}")
                if span == step:
                    terms = visit(place)
                else:
                    terms = level(place, function.integer("min", after, stop), span // _SERIAL)
                variables[:] = after, *self._merged(lanes, walk.reductions, totals, terms)
            return variables[1:]

        rounds = any(each.kind == "f" and each.detail.op.identity is not None for each in walk.reductions)
        span = step * _SERIAL ** (self.form.levels - 1) if rounds else step
        return level("0", stop, span) if walk.reductions or walk.stored else []

    def _merged(self, outer: Lanes, reductions: list[Value], firsts: list[str], seconds: list[str]) -> list[str]:
        lanes, merged = Lanes(self.function, outer.width), []
        for reduction, first, second in zip(reductions, firsts, seconds):
            (left,), (right,), (result,) = rows.combined(reduction)
            lanes.bind(left, first)
            lanes.bind(right, second)
            merged.append(lanes.evaluate(result))
        return merged

    def _folded(self, lanes: Lanes, reduction: Value, vector: str) -> str:
        """The lanes combined in a tree, in every lane."""
        part = lanes
        while (half := part.width // 2) > 0:
            kind = part.type(reduction.dtype)
            low, high = (part.shuffled(kind, vector, "poison", range(start, start + half)) for start in (0, half))
            (vector,) = self._merged(part := Lanes(self.function, half), [reduction], [low], [high])
        return lanes.shuffled(f"<1 x {register_type(reduction.dtype)}>", vector, "poison", [0] * lanes.width)
