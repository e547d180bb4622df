"""The gradient of a branch or a loop.

A loop runs forwards again, and keeps what each turn overwrites of the values that the gradient reads. Then it takes
the turns back one by one, and runs the pullback of each. Cotangents are updated in place.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from ..._core import dtypes, scalar
from ..._core.shapes import Spec
from ..._ir.ir import Node
from ..._ops import arithmetic
from . import arrays
from .arrays import Array, Index, Memory
from .control import Control
from .elements import Scalars, known
from .function import Buffer
from .nests import is_small
from .pullbacks import Cell, Plan
from .scopes import Binder, Builder, Scope
from .stacks import Stack


def _zeros(like: Array) -> Array:
    return arrays.constant(scalar.literal(0, like.dtype), like.shape)


class Reverse(Control):
    def __init__(self, builder: Builder, node: Node, given: list[Array], binder: Binder) -> None:
        self._node, self._transposed = node, node.attributes["routine"]
        super().__init__(builder, self._transposed.parent, given, binder)
        self._plan: Plan = builder.plan(self._transposed)
        places = iter(range(len(self._transposed.wanted), len(given)))
        self._cotangents = {n: next(places) for n, is_given in enumerate(self._transposed.given) if is_given}
        self._values: dict[Cell, Memory] = {}  # of the cells that change and are needed
        self._totals: dict[Cell, Memory] = {}

    def _start_totals(self, scope: Scope) -> None:
        plan, wanted = self._plan, [place for place, is_wanted in enumerate(self._transposed.wanted) if is_wanted]
        for cell in plan.active:
            if (place := self._cotangents.get(plan.results.get(cell, -1))) is not None:
                self._totals[cell] = self.own(scope, place, is_state=False)
                self.given[place] = _zeros(self.given[place])
                continue
            is_sum = cell not in plan.results and sum(x.place == cell.place for x in plan.active) == 1
            total = scope.total_for(self._node, wanted.index(cell.place)) if is_sum and cell.place in wanted else None
            self._totals[cell] = self.claim(scope.owned(total or _zeros(self.given[cell.place]), self.given))

    def _start_values(self) -> list[Buffer]:
        """Large memory that may be written is borrowed, and put back as it was. Those buffers get a trail."""
        plan, traced = self._plan, []
        for cell in (cell for cell in plan.results if cell in plan.swept):
            array = self.given[cell.place]
            is_kept = cell in plan.kept and not is_small(array)
            is_free = array.is_owned and (cell.role != "state" or self.is_alone(cell.place))
            memory = array.memory if is_kept and is_free else None
            self._values[cell] = memory = self.claim(memory or self.ops.copied(array), cell.place)
            traced += [memory.buffer] * is_kept
        self.changed = {cell.place: memory for cell, memory in self._values.items() if cell.role == "whole"}
        self.hoist(
            [place for place in range(len(self.given)) if place in self.changed or self.is_alone_in_state(place)]
        )
        return traced

    def is_alone_in_state(self, place: int) -> bool:
        return place in self.state and self.is_alone(place)

    def _state(self) -> list[Array | Memory]:
        cells = (Cell("state", place, n) for n, place in enumerate(self.state))
        return [self._values.get(cell) or _zeros(self.given[cell.place]) for cell in cells]

    def _pull(self, number: int, turn: Index | None) -> None:
        plan, step = self._plan, self._plan.steps[number]
        cells = [cell for cell in step.cells if cell in plan.active]
        totals = [self._totals[x].row(turn) if x.role == "rows" and turn else self._totals[x] for x in cells]
        own = [arrays.stored(memory) if cell.role == "rows" else memory for cell, memory in zip(cells, totals)]
        given = [self.given[self._cotangents[n]] for n in plan.given(step)]
        parts = [self.ops.row(x, turn) if turn else dataclasses.replace(x, is_owned=False) for x in given]
        inputs = [*self.inputs(number, self._state(), turn), *own, *parts]
        self.builder.run(plan.pullbacks[number], inputs, self.binder, totals)

    def _frame(self, stack: Stack, marks: Sequence[Memory], *, is_pushed: bool) -> None:
        """The small values, and the top of each trail."""
        kept = [x for cell, x in self._values.items() if cell in self._plan.kept and is_small(x)] + [*marks]
        sizes = [memory.size * memory.dtype.itemsize for memory in kept]
        buffer = Buffer((stack.push if is_pushed else stack.pop)(sum(sizes))) if kept else Buffer("")
        for n, memory in enumerate(kept):
            saved = arrays.dense(buffer, memory.shape, memory.dtype)._replace(offset=Index(sum(sizes[:n])))
            target, source = (saved, memory) if is_pushed else (memory, saved)
            self.ops.write(target, arrays.stored(source))

    def _loop(self, buffers: Sequence[Buffer]) -> None:
        ((number, step),), function = self._plan.steps.items(), self.function
        stack, marks = Stack(function), [self.ops.allocate((), dtypes.int64) for _ in buffers]
        cells = [cell for cell in step.new if cell in self._values]
        program = step.body.giving([step.new[cell] for cell in cells])

        def advance(turn: Index | None) -> None:
            for mark, buffer in zip(marks, buffers):
                Scalars(function).store(mark.address([]), known(self.ops.trails[buffer].top(), dtypes.int64))
            self._frame(stack, marks, is_pushed=True)
            inputs = self.inputs(number, self._state(), turn)
            self.builder.run(program, inputs, self.binder, [self._values[cell] for cell in cells])

        if self.routine.name == "scan":
            with self.turns(count := str(self.given[self.rows[0]].shape[0])) as turn:
                advance(turn)
        else:
            function.do(f"store i64 0, ptr {(variable := function.variable('i64'))}")
            with function.repeating(self.work) as only_while:
                only_while(self.test(self._state()))
                advance(None)
                done = function.integer("add", function.let(f"load i64, ptr {variable}"), 1)
                function.do(f"store i64 {done}, ptr {variable}")
            count = function.let(f"load i64, ptr {variable}")
        with self.turns(count, backwards=True) as turn:
            self._frame(stack, marks, is_pushed=False)
            for mark, buffer in zip(marks, buffers):
                self.ops.trails[buffer].rewind(Scalars(function).load(mark.address([]), dtypes.int64, None))
            self._pull(number, turn if self.rows else None)

    def write(self, scope: Scope, specs: Sequence[Spec]) -> list[Array]:
        self._start_totals(scope)
        buffers = self._start_values()
        started = [buffer for buffer in buffers if buffer not in self.ops.trails]
        marks = [self.ops.trail(buffer).top() for buffer in buffers]
        if self.routine.name == "cond":
            for number in self.branches():
                self._pull(number, None)
        else:
            self._loop(buffers)
        for buffer, mark in zip(buffers, marks):
            self.ops.trails[buffer].rewind(mark)
        for buffer in started:
            del self.ops.trails[buffer]
        return [self._sum(place) for place, is_wanted in enumerate(self._transposed.wanted) if is_wanted]

    def _sum(self, place: int) -> Array:
        like, parts = self.given[place], [x for cell, x in self._totals.items() if cell.place == place]
        add = lambda a, b: self.ops.elementwise(arithmetic.add, [a, b], Spec(like.shape, like.dtype), {})
        total = functools.reduce(add, [arrays.stored(x, is_owned=True) for x in parts] or [_zeros(like)])
        return total if total.shape else self.ops.materialised(total)
