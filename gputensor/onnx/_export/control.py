"""Branches and loops. A loop *carries* its state, and after that the operands that it changes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from ..._core import containers, dtypes
from ..._core.shapes import Spec
from ..._ir.subcomputations import Body
from ..._jit.control import Control
from . import arrays, scalars
from .builder import Block, Builder, Parts, Wire

T = TypeVar("T")
_FLAG, _COUNT = Spec((), dtypes.bool_), Spec((), dtypes.int64)


class Bodies(Generic[T]):
    """A routine's bodies, as functions that change nothing. They serve for wires and for tensors.

    Args:
        run: From a body and its inputs, its results and the new values of the inputs that it writes to.
    """

    def __init__(
        self,
        routine: Control,
        operands: Sequence[T],
        run: Callable[[Body, Sequence[T]], tuple[list[T], Mapping[int, T]]],
    ) -> None:
        self.routine, self.operands, self._run = routine, operands, run
        is_scan = routine.name == "scan"
        self.state: list[int] = containers.leaves(routine.operands[0] if is_scan else routine.operands)
        self.rows: list[int] = containers.leaves(routine.operands[1]) if is_scan else []
        self.carried = [*self.state, *routine.changed]

    def picked(self, places: Sequence[int]) -> list[T]:
        return [self.operands[place] for place in places]

    def _call(self, number: int, arguments: Sequence[T], changed: Sequence[T]) -> tuple[list[T], list[T]]:
        routine = self.routine
        values = dict(enumerate(self.operands)) | dict(zip(routine.changed, changed))
        places = [*(routine.exposed or (None for _ in arguments)), *routine.captures[number]]
        results, written = self._run(
            routine.bodies[number], [*arguments, *(values[place] for place in routine.captures[number])]
        )
        values |= {place: x for own, x in written.items() if (place := places[own]) is not None}
        return results, [values[place] for place in routine.changed]

    def branch(self, number: int) -> list[T]:
        """All the op's results, if this body is the one that runs."""
        results, changed = self._call(number, self.picked(self.routine.exposed), self.picked(self.routine.changed))
        return [*results, *changed]

    def test(self, carried: Sequence[T]) -> tuple[T, list[T]]:
        state = carried[: len(self.state)]
        (truth,), changed = self._call(0, state, carried[len(state) :])
        return truth, [*state, *changed]

    def turn(self, carried: Sequence[T], rows: Sequence[T] = ()) -> tuple[list[T], list[T]]:
        """What is carried on, and a row of each result that is stacked."""
        count = len(self.state)
        results, changed = self._call(len(self.routine.bodies) - 1, [*carried[:count], *rows], carried[count:])
        return [*results[:count], *changed], results[count:]


def _flat(values: Sequence[Parts]) -> list[Wire]:
    return [*itertools.chain(*values)]


def _grouped(wires: Sequence[Wire], like: Sequence[Parts]) -> list[Parts]:
    rest = iter(wires)
    return [tuple(itertools.islice(rest, len(each))) for each in like]


def _specs(wires: Sequence[Wire]) -> list[Spec]:
    return [Spec(x.shape, x.dtype) for x in wires]


def _truth(b: Builder, x: Parts) -> Wire:
    return x[0] if x[0].dtype == dtypes.bool_ else scalars.render(b, scalars.source(x) != 0)[0]


def _cond(b: Builder, bodies: Bodies[Parts]) -> list[Parts]:
    found: list[Parts] = []

    def branch(number: int) -> Block:
        def fill(_: object) -> list[Wire]:
            found[:] = bodies.branch(number)
            return [*_flat(found), b.checked()]

        return b.block([], fill)

    test = _truth(b, bodies.operands[bodies.routine.operands[0]])
    if test.known is not None:
        return bodies.branch(0 if test.known else 1)
    first, second = branch(0), branch(1)
    if not (has_checks := bool(first.checks or second.checks)):
        del first.outputs[-1], second.outputs[-1]
    results = b.several("If", [test], _specs(first.outputs), then_branch=first, else_branch=second)
    b.blocks[-1].checks += results[-1:] * has_checks
    return _grouped(results, found)


def _loop(
    b: Builder,
    limit: int | None,
    going: Wire | None,
    start: Sequence[Parts],
    turn: Callable[[Wire, list[Parts]], tuple[Wire | None, list[Parts], list[Parts]]],
) -> tuple[list[Parts], list[Parts]]:
    """What is carried at the end, and the stacks. A turn gives whether to go on, what it carries, and their rows."""
    first, rows = _flat(start), list[Parts]()

    def fill(inputs: list[Wire]) -> list[Wire]:
        truth, carried, rows[:] = turn(inputs[0], _grouped(inputs[2:], start))
        if b.blocks[-1].checks:  # one more thing to carry, so that they cannot be dropped
            first.append(b.constant(0))
            inputs.append(b.wire(*_COUNT))
            carried.append((b.op("Add", inputs[-1], b.checked()),))
        return [truth or inputs[1], *_flat(carried), *_flat(rows)]

    body = b.block([_COUNT, _FLAG, *_specs(first)], fill)
    stacks = [Spec((0 if limit is None else limit, *x.shape), x.dtype) for x in _flat(rows)]
    inputs = [None if limit is None else arrays.size(b, limit), going, *first]
    results = b.several("Loop", inputs, [*_specs(first), *stacks], body=body)
    b.blocks[-1].checks += results[len(_flat(start)) : len(first)]
    return _grouped(results, start), _grouped(results[len(first) :], rows)


def _while(b: Builder, bodies: Bodies[Parts], extra: Sequence[Parts] = ()) -> list[Parts]:
    """What is carried at the end. Each `extra` value is carried too, and is then the number of turns."""

    def turn(number: Wire, carried: list[Parts]) -> tuple[Wire, list[Parts], list[Parts]]:
        truth, carried = bodies.test(bodies.turn(carried[: len(bodies.carried)])[0])
        return _truth(b, truth), [*carried, *((b.op("Add", number, b.constant(1)),) for _ in extra)], []

    truth, start = bodies.test(bodies.picked(bodies.carried))
    # The checks come first, since a loop may never end on the values that they refuse.
    going = scalars.apply(b, lambda going, zero: going & (zero == 0), _truth(b, truth), b.checked())
    return _loop(b, None, going, [*start, *extra], turn)[0]


def count_turns(b: Builder, bodies: Bodies[Parts]) -> Wire:
    return _while(b, bodies, [(b.constant(0),)])[-1][0]


def _scan(b: Builder, bodies: Bodies[Parts]) -> list[Parts]:
    """As a `Loop`, since ONNX Runtime's `Scan` must take at least one turn."""
    xs, count = bodies.picked(bodies.rows), len(bodies.state)

    def turn(number: Wire, carried: list[Parts]) -> tuple[None, list[Parts], list[Parts]]:
        return None, *bodies.turn(carried, [tuple(arrays.take(b, part, number, 0) for part in x) for x in xs])

    carried, stacks = _loop(b, length := xs[0][0].shape[0], None, bodies.picked(bodies.carried), turn)
    if type(length) is not int or not length:  # with no turns, a runtime may not know the shape of a row
        stacks = [tuple(arrays.reshape(b, x.spelled((-1,)), x.shape) for x in each) for each in stacks]
    return [*carried[:count], *stacks, *carried[count:]]


WRITERS: dict[str, Callable[[Builder, Bodies[Parts]], list[Parts]]] = {
    "checkpoint": lambda b, bodies: bodies.branch(0),
    "cond": _cond,
    "while_loop": _while,
    "scan": _scan,
}
