"""The gradient of a branch or a loop.

A loop runs forwards again, and keeps what each turn overwrites of the values that the gradient reads. Then it takes
the turns back one by one, and runs the pullback of each. Cotangents are updated in place.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence

from ..._core import scalar
from ..._core.scalar import Value
from ..._core.shapes import Spec
from ..._ir.ir import Node
from ..._ops import arithmetic
from . import arrays
from .arrays import Array, Buffer, Index, Memory
from .control import Control
from .function import Variable
from .nests import is_small
from .pullbacks import Cell, Plan
from .scopes import Binder, Builder, Scope
from .stacks import Stack, Trail, aligned

_MOST_KEPT = 1 << 26  # bytes for one stretch, or as many as the starts take, so that both grow as a square root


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
        self._is_outermost = len(self.function.scopes) == 1 and self.routine.name != "cond"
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
        """Gives the buffers that need a trail. Inside another loop they are borrowed, and put back as they were."""
        plan, traced = self._plan, []
        for cell in (cell for cell in plan.results if cell in plan.swept):
            array = self.given[cell.place]
            is_kept = cell in plan.kept and not is_small(array)
            is_free = array.is_owned and not self._is_outermost and (cell.role != "state" or self.is_alone(cell.place))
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

    def _stacked(self, stack: Stack, memories: Sequence[Memory], *, is_pushed: bool) -> None:
        """Pushes them, or pops them back."""
        if not memories:
            return
        *starts, size = itertools.accumulate((aligned(x.size * x.dtype.itemsize) for x in memories), initial=0)
        buffer, offset = (stack.push if is_pushed else stack.pop)(size)
        trails, self.ops.trails = self.ops.trails, {}
        for start, memory in zip(starts, memories):
            saved = arrays.dense(buffer, memory.shape, memory.dtype)._replace(offset=offset + start)
            target, source = (saved, memory) if is_pushed else (memory, saved)
            self.ops.write(target, arrays.stored(source))
        self.ops.trails = trails

    def _turn(self, number: Value) -> Index | None:
        return Index.of(number) if self.rows else None

    def _loop(self, trails: Sequence[Trail]) -> None:
        """It goes back through stretches of turns. There is just one, unless that would keep too much.

        Then it keeps only the values at the start of each, and runs a stretch again when it comes to it.
        """
        ((number, step),), function = self._plan.steps.items(), self.function
        frames, starts, marks = Stack(function), Stack(function), [Variable(function) for _ in trails]
        frame = [x for cell, x in self._values.items() if cell in self._plan.kept and is_small(x)]
        frame += [mark.memory for mark in marks]
        cells, is_cut = [cell for cell in step.new if cell in self._values], self._is_outermost and bool(frame)
        turns = self.given[self.rows[0]].shape[0] if self.rows else 2**62
        done, first, end = (Variable(function).set(each) for each in (0, 0, turns))
        start = [*self._values.values(), first.memory] * is_cut

        def cut() -> None:
            kept = sum((each.top() for each in trails), frames.top())
            with function.when((kept > starts.top()) & (kept > _MOST_KEPT) & (end.get() == turns), is_rare=True):
                for stack in frames, *trails:
                    stack.clear()
                first.set(done.get())
                self._stacked(starts, start, is_pushed=True)

        self._stacked(starts, start, is_pushed=True)
        with function.repeating() as another:
            with function.repeating(self.work) as only_while:
                only_while((now := done.get()) < end.get())
                if not self.rows:
                    only_while(self.test(self._state()))
                if is_cut:
                    cut()
                for mark, trail in zip(marks, trails):
                    mark.set(trail.top())
                self._stacked(frames, frame, is_pushed=True)
                inputs = self.inputs(number, self._state(), self._turn(now))
                program = step.body.giving([step.new[x] for x in cells])
                self.builder.run(program, inputs, self.binder, [self._values[cell] for cell in cells])
                done.set(now + 1)
            with function.repeating(self.work) as only_while:
                only_while(done.get() > first.get())
                done.set(now := function.fixed(done.get() - 1))
                self._stacked(frames, frame, is_pushed=False)
                for mark, trail in zip(marks, trails):
                    trail.rewind(mark.get())
                self._pull(number, self._turn(now))
            another((first.get() > 0) & is_cut)
            if is_cut:
                end.set(first.get())
                for is_pushed in False, False, True:  # drops this stretch's start, and reads the one before
                    self._stacked(starts, start, is_pushed=is_pushed)
                done.set(first.get())
                for trail in trails:
                    trail.clear()

    def write(self, scope: Scope, specs: Sequence[Spec]) -> list[Array]:
        self._start_totals(scope)
        buffers = self._start_values()
        started = [buffer for buffer in buffers if buffer not in self.ops.trails]
        marks = [self.ops.trail(buffer).top() for buffer in buffers]
        if self.routine.name == "cond":
            for number in self.branches():
                self._pull(number, None)
        else:
            self._loop([self.ops.trails[buffer] for buffer in buffers])
        for buffer, mark in () if self._is_outermost else zip(buffers, marks):
            self.ops.trails[buffer].rewind(mark)
        for buffer in started:
            del self.ops.trails[buffer]
        return [self._sum(place) for place, is_wanted in enumerate(self._transposed.wanted) if is_wanted]

    def _sum(self, place: int) -> Array:
        like, parts = self.given[place], [x for cell, x in self._totals.items() if cell.place == place]
        add = lambda a, b: self.ops.elementwise(arithmetic.add, [a, b], Spec(like.shape, like.dtype), {})
        total = functools.reduce(add, [arrays.stored(x, is_owned=True) for x in parts] or [_zeros(like)])
        return total if total.shape else self.ops.materialised(total)
