"""A branch or a loop on a batch of examples, which may each take another way through it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._api import searching, statistical
from .._core import containers
from .._core.containers import Tree
from .._core.symbolic import resolve
from .._core.tensor import Tensor
from .._ir import batching
from .._ir.checks import can_fail
from .._ir.subcomputations import Numbers
from .._ops import basic, indexing, views
from .._ops.batching import Batch
from .control import Control, checkpoint, cond, scan, while_loop


def _chosen(going: Tensor, new: Batch, old: Batch, size: int) -> Batch:
    return Batch(basic.where(Batch(going, True).aligned(len(old.spec.shape)), new.spread(size), old.spread(size)), True)


class _Batched:
    """Its functions take and give the values of the operands in place of changing them.

    A loop *carries* its state, and after that the operands that it changes.
    """

    def __init__(self, routine: Control, operands: Sequence[Batch], size: int, numbers: Numbers) -> None:
        self._routine, self._operands, self._size = routine, list(operands), size
        self._bindings = dict(zip(routine.free_symbols, numbers))

    def _picked(self, places: Tree) -> list[Batch]:
        return [self._operands[place] for place in containers.leaves(places)]

    def _call(
        self, place: int, arguments: Sequence[Any], changed: Sequence[Any], going: Tensor | None = None
    ) -> list[Any]:
        """A body's results, and then the changed operands. Given bools, it says only which of those are mapped.

        Args:
            going: The examples that need it. So that the others can meet no error, they are given the first one's data.
        """
        routine, is_abstract = self._routine, any(type(each) is bool for each in (*arguments, *changed))
        values = [each.is_mapped if is_abstract else each for each in self._operands]
        for own, value in zip(routine.changed, changed):
            values[own] = value
        traced = routine.bodies[place].traced
        places: list[int | None] = [*(routine.exposed or (None for _ in arguments)), *routine.captures[place]]
        inputs: list[Any] = [*arguments, *(values[own] for own in routine.captures[place])]
        if going is not None and self._is_risky(place):
            donors = searching.where(going, basic.counting(self._size, going.device), searching.argmax(going))
            inputs = [Batch(indexing.gather(x.tensor, donors, axis=0), True) if x.is_mapped else x for x in inputs]
        results, after = (
            batching.reach(traced, inputs) if is_abstract else batching.run(traced, inputs, self._size, self._bindings)
        )
        for own in traced.written:
            if (operand := places[own]) is not None:
                values[operand] = after[own]
        return [*results, *(values[own] for own in routine.changed)]

    def _is_risky(self, place: int) -> bool:
        return any(
            can_fail(x) or getattr(x.op, "holds_ops", False) for x in self._routine.bodies[place].traced.program.nodes
        )

    def _spread(self, values: Sequence[Batch], flags: Sequence[bool] | None = None) -> list[Tensor]:
        return [x.spread(self._size) if flags is None or flags[n] else x.tensor for n, x in enumerate(values)]

    def _branch(self, place: int, going: Tensor | None = None) -> Callable[[], list[Tensor]]:
        arguments, changed = self._picked(self._routine.exposed), self._picked(self._routine.changed)
        return lambda: self._spread(self._call(place, arguments, changed, going))

    def checkpoint(self) -> list[Batch]:
        return [Batch(each, True) for each in checkpoint(self._branch(0))()]

    def cond(self) -> list[Batch]:
        pred = self._operands[self._routine.operands[0]]
        if not pred.is_mapped:
            return [Batch(each, True) for each in cond(pred.tensor, self._branch(0), self._branch(1))]

        def unused() -> list[Tensor]:
            parts = zip(resolve(self._routine.specs, self._bindings), self._routine.devices)
            return [basic.filled(0, (self._size, *shape), dtype, device) for (shape, dtype), device in parts]

        def side(place: int, going: Tensor) -> list[Batch]:
            run = self._branch(place, going)
            return [
                Batch(each, True)
                for each in (cond(statistical.any(going), run, unused) if self._is_risky(place) else run())
            ]

        going = pred.tensor != 0
        return [_chosen(going, *pair, self._size) for pair in zip(side(0, going), side(1, ~going))]

    def _settled(self, carried: Sequence[Batch], advance: Callable[[list[bool]], Sequence[bool]]) -> list[bool]:
        """Which of the carried values are mapped in some turn."""
        flags = [each.is_mapped for each in carried]
        while (wider := [a or b for a, b in zip(flags, advance(flags))]) != flags:
            flags = wider
        return flags

    def while_loop(self) -> list[Batch]:
        count = len(state := self._picked(self._routine.operands))
        start = [*state, *self._picked(self._routine.changed)]

        def tested(carried: Sequence[Any], going: Tensor | None = None) -> tuple[Any, list[Any]]:
            truth, *changed = self._call(0, carried[:count], carried[count:], going)
            return truth, [*carried[:count], *changed]

        def turn(carried: Sequence[Any], going: Tensor | None = None) -> tuple[Any, list[Any]]:
            return tested(self._call(1, carried[:count], carried[count:], going), going)

        first, start = tested(start)
        flags = self._settled(start, lambda flags: turn(flags)[1])
        if is_ragged := first.is_mapped or turn(flags)[0]:
            flags = [True] * len(flags)

        def advance(pair: tuple[Tensor, list[Tensor]]) -> tuple[Tensor, list[Tensor]]:
            going, old = pair[0], [*map(Batch, pair[1], flags)]
            truth, new = turn(old, going if is_ragged else None)
            if not is_ragged:
                return truth.tensor != 0, self._spread(new, flags)
            return going & (truth.tensor != 0), [_chosen(going, *each, self._size).tensor for each in zip(new, old)]

        going = (first.spread(self._size) if is_ragged else first.tensor) != 0
        found = while_loop(lambda pair: statistical.any(pair[0]), advance, (going, self._spread(start, flags)))[1]
        return [*map(Batch, found, flags)]

    def scan(self) -> list[Batch]:
        state, xs = map(self._picked, self._routine.operands)
        start, count = [*state, *self._picked(self._routine.changed)], len(state)

        def turn(carried: Sequence[Any], rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
            found = self._call(0, [*carried[:count], *rows], carried[count:])
            end = len(found) - len(self._routine.changed)
            return [*found[:count], *found[end:]], found[count:end]

        flags = self._settled(start, lambda flags: turn(flags, [x.is_mapped for x in xs])[0])

        def step(carried: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            new, ys = turn([*map(Batch, carried, flags)], [Batch(row, x.is_mapped) for row, x in zip(rows, xs)])
            return self._spread(new, flags), self._spread(ys)

        rows = [views.moved(x.tensor, 0, 1) if x.is_mapped else x.tensor for x in xs]
        last, stacks = scan(step, self._spread(start, flags), rows)
        carried = [*map(Batch, last, flags)]
        return [*carried[:count], *(Batch(views.moved(each, 1, 0), True) for each in stacks), *carried[count:]]


@batching.batched_call.register
def _(routine: Control, operands: Sequence[Batch], size: int, numbers: Numbers) -> Sequence[Batch]:
    return getattr(_Batched(routine, operands, size, numbers), routine.name)()  # type: ignore[no-any-return]
