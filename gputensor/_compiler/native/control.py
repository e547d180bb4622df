"""Branches and loops, which keep their state in memory that LLVM turns into registers where it is small."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._core import containers, dtypes, scalar
from ..._core.op import Write
from ..._core.scalar import Value
from ..._core.shapes import Spec
from ..._ir import ir
from ..._ir.ir import Node, Program
from ..._ops import basic, sections
from . import arrays, routines
from .arrays import Array, Index, Memory
from .function import Variable
from .nests import is_small
from .scopes import Binder, Builder, Scope


class Control:
    """One that is being written.

    Attributes:
        given: Its operands.
        changed: The memory of those that its bodies write to, by their place.
    """

    def __init__(self, builder: Builder, routine: Any, given: list[Array], binder: Binder) -> None:
        self.builder, self.routine, self.given, self.binder = builder, routine, given, binder
        self.ops, self.function = builder.ops, builder.ops.function
        self.changed: dict[int, Memory] = {}
        self.state = routines.state_of(routine)
        self.rows = containers.leaves(routine.operands[1]) if routine.name == "scan" else []
        nodes = [node for body in routine.bodies for node in body.traced.program.nodes]
        self.work = sum(routines.sizes(nodes)) + 256 * any(node.op is sections.read for node in nodes) + 1

    def claim(self, memory: Memory, place: int | None = None) -> Memory:
        """Memory that is about to be written, which no operand but this one may then read."""
        self.given[:] = [
            self.ops.materialised(x) if n != place and memory.buffer in x.reads else x for n, x in enumerate(self.given)
        ]
        return memory

    def is_alone(self, place: int) -> bool:
        """Whether an operand has just one part to play."""
        captured = (n for each in self.routine.captures for n in each)
        return [*captured, *containers.leaves(self.routine.operands)].count(place) == 1

    def own(self, scope: Scope, place: int, *, is_state: bool) -> Memory:
        others = [x for n, x in enumerate(self.given) if n != place or (is_state and not self.is_alone(place))]
        return self.claim(scope.owned(self.given[place], others), place)

    def hoist(self, skipped: Sequence[int]) -> None:
        """What does not change is computed once."""
        if self.routine.name != "cond":
            self.given[:] = [
                self.ops.materialised(x) if x.cost and n not in skipped else x for n, x in enumerate(self.given)
            ]

    def operand(self, place: int) -> Array | Memory:
        array = self.given[place]
        return self.changed.get(place) or (array if array.memory is None else arrays.stored(array.memory))

    def inputs(self, number: int, state: Sequence[Array | Memory], turn: Index | None = None) -> list[Array | Memory]:
        rows = [self.ops.row(self.given[place], turn) for place in self.rows] if turn is not None else []
        rest = routines.places_of(self.routine, number)[len(state) + len(rows) :]
        return [*state, *rows, *map(self.operand, rest)]

    def holds(self, array: Array) -> Value:
        return self.function.fixed(scalar.convert(self.ops.number(array), dtypes.bool_))  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def turns(self, count: int) -> Iterator[Index]:
        done = Variable(self.function).set(0)
        with self.function.repeating(self.work) as only_while:
            only_while((turn := done.get()) < count)
            done.set(turn + 1)
            yield Index.of(turn)

    def branches(self) -> Iterator[int]:
        holds = self.holds(self.given[self.routine.operands[0]])
        for number, condition in enumerate([holds, ~holds]):
            with self.function.when(condition):
                yield number

    def _body(self, number: int, inputs: Sequence[Array | Memory], targets: Sequence[Memory]) -> None:
        """Leaves its results in the targets, and the new values of what it changes in place."""
        body = routines.flat(self.routine.bodies[number].traced)
        is_step = number == len(self.routine.bodies) - 1  # whose results take the place of the state
        finals = {
            n: x
            for n, x in body.finals.items()
            if isinstance(inputs[n], Memory) and not (is_step and n < len(self.state))
        }
        program = body.giving([*finals.values(), *body.returned, *body.checks])
        memories = [x for x in map(inputs.__getitem__, finals) if isinstance(x, Memory)]
        for version in self._versions(program, inputs) if is_step else [program]:
            self.builder.run(version, inputs, self.binder, [*memories, *targets])

    def _versions(self, program: Program, inputs: Sequence[Array | Memory]) -> Iterator[Program]:
        """One for each outcome of its tags' tests, in a branch of its own. It then need not compute every form."""
        if not (tests := routines.switches(program, len(self.state))):
            yield program
            return
        given = {node: arrays.stored(x) if isinstance(x, Memory) else x for node, x in zip(program.inputs, inputs)}
        holds = [
            self.function.fixed(self.ops.number(given[x.inputs[0]]) == int(x.inputs[1].attributes["value"]))
            for x in tests
        ]
        for outcomes in itertools.product((True, False), repeat=len(tests)):
            known = {x: ir.number(np.array(each), x.dtype, x.device) for x, each in zip(tests, outcomes)}
            with self.function.when(functools.reduce(operator.and_, (x if y else ~x for x, y in zip(holds, outcomes)))):
                yield program.rewritten(lambda node, known=known: known.get(node, node))  # type: ignore[misc]

    def test(self, state: Sequence[Array | Memory]) -> Value:
        self.function.may_not_end = True
        flag = self.ops.allocate((), routines.flat(self.routine.bodies[0].traced).returned[0].dtype)
        self._body(0, self.inputs(0, state), [flag])
        return self.holds(arrays.stored(flag))

    def _while_loop(self, state: Sequence[Memory]) -> None:
        order = _rotation(self.routine, state)
        with self.function.repeating(self.work) as only_while:
            only_while(self.test(state))
            # Buffers that change places are not copied. The body is written again for each order, until they are back.
            self._rotate(state, state, order)

    def _rotate(self, home: Sequence[Memory], now: Sequence[Memory], order: list[int]) -> None:
        after = [now[place] for place in order]
        self._body(1, self.inputs(1, now), after)
        if all(x is y for x, y in zip(after, home)):
            return
        going = self.test(after)
        with self.function.when(going):
            self._rotate(home, after, order)
        with self.function.when(~going, is_rare=True):
            self.ops.move([*zip(home, map(arrays.stored, after))])

    def write(self, scope: Scope, specs: Sequence[Spec]) -> list[Array]:
        routine = self.routine
        state = [self.own(scope, place, is_state=True) for place in self.state]
        self.changed = {place: self.own(scope, place, is_state=False) for place in routine.changed}
        self.hoist([*filter(self.is_alone, self.state), *self.changed])
        results = [self.ops.allocate(*spec) for spec in specs[len(state) : len(specs) - len(self.changed)]]
        if routine.name == "while_loop":
            self._while_loop(state)
        elif routine.name == "scan":
            with self.turns(self.given[self.rows[0]].shape[0]) as turn:
                self._body(0, self.inputs(0, state, turn), [*state, *(stack.row(turn) for stack in results)])
        else:
            for number in self.branches():
                self._body(number, self.inputs(number, []), results)
        found = [arrays.stored(memory, is_owned=True) for memory in (*state, *results, *self.changed.values())]
        return [x if x.shape else self.ops.materialised(x) for x in found]


def _origin(node: Node, program: Program) -> int | None:
    """The input that a value is, but for writes to it."""
    while isinstance(node.op, Write) or node.op is basic.copy:
        node = node.inputs[0]
    return next((place for place, each in enumerate(program.inputs) if each is node), None)


def _rotation(routine: Any, state: Sequence[Memory]) -> list[int]:
    """For each part of the state, the part whose memory it takes over after a turn."""
    body, same = routines.flat(routine.bodies[1].traced), [*range(len(state))]
    origins = [_origin(node, body.program) for node in body.returned]
    order = [n if x is None or x >= len(state) or is_small(state[n]) else x for n, x in enumerate(origins)]
    twice = [order[n] for n in order]
    is_short = same in (twice, [order[n] for n in twice])
    return order if is_short and not routine.bodies[0].traced.written else same
