"""The gradient of one turn of a loop, or of one branch, as a program. A tape traces it, by the usual rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._autodiff.transforms import Recording
from ..._core import containers, dtypes
from ..._core.op import Selection, View, Write
from ..._core.shapes import Spec
from ..._core.symbolic import Bindings, Symbol
from ..._core.tensor import Tensor
from ..._ir import replay
from ..._ir.ir import Node, Program
from ..._ir.subcomputations import Transposed, selection_of
from ..._ir.tracing import trace_body
from ..._ops import basic, views
from . import routines
from .function import NotNative


class Cell(NamedTuple):
    """What an input of a body stands for: a part of the "state", the "rows" of an operand, or all of one.

    Attributes:
        number: Which part of the state it is; or tells apart inputs that are one operand.
    """

    role: str
    place: int
    number: int


class Step(NamedTuple):
    """A body.

    Attributes:
        cells: For each of its inputs.
        new: The next value of each cell that it changes.
        others: Its other results, by their place among the op's.
    """

    body: routines.Flat
    cells: Sequence[Cell]
    new: dict[Cell, Node]
    others: dict[int, Node]

    def used(self, program: Program) -> set[Cell]:
        read = {*(each for node in program.nodes for each in node.inputs), *program.outputs}
        return {cell for cell, node in zip(self.cells, program.inputs) if node in read}


def _step(control: Any, number: int) -> Step:
    body, state = routines.flat(control.bodies[number].traced), len(routines.state_of(control))
    rows = state + len(containers.leaves(control.operands[1])) if control.name == "scan" else 0
    cells, seen = [], Counter[int]()
    for n, place in enumerate(routines.places_of(control, number)):
        role = "state" if n < state else "rows" if n < rows else "whole"
        cells.append(Cell(role, place, seen[place] if role == "whole" else n))
        seen[place] += role == "whole"
    is_test = control.name == "while_loop" and not number
    new = {} if is_test else dict(zip(cells[:state], body.returned))
    new |= {cells[n]: node for n, node in body.finals.items() if n >= state}
    return Step(body, cells, new, dict(enumerate(body.returned[state:], state)))


def _reached(step: Step, active: set[Cell]) -> set[Node]:
    found = {node for cell, node in zip(step.cells, step.body.program.inputs) if cell in active}
    for node in step.body.giving([*step.new.values(), *step.others.values()]).nodes:
        is_exact = isinstance(node.spec, Spec) and not dtypes.is_inexact(node.dtype)
        if not (is_exact or node.op is views.stop_gradient or found.isdisjoint(node.inputs)):
            found.add(node)
    return found


def _replayed(program: Program, tensors: Sequence[Tensor], bindings: Bindings) -> list[Tensor]:
    """With its writes made in place, so that one cotangent serves all the values of an array."""
    bases: dict[Node, Node] = {}
    for node in (node for node in program.nodes if isinstance(node.op, View)):
        bases[node] = bases.get(node.inputs[0], node.inputs[0])
    last_use: dict[Node, Node | None] = {bases.get(x, x): node for node in program.nodes for x in node.inputs}
    last_use |= {bases.get(x, x): None for x in program.outputs}
    written = {node.inputs[0] for node in program.nodes if isinstance(node.op, Write)}
    values: dict[Node, Any] = {
        node: basic.copy(x) if node in written else x for node, x in zip(program.inputs, tensors)
    }
    for node in program.nodes:
        operands = [values[each] for each in node.inputs]
        is_spare = isinstance(node.op, Write) and last_use.get(node.inputs[0]) is node and not operands[0]._is_constant
        values[node] = replay.evaluate(node, operands, bindings, in_place=is_spare)
    return [values[node] for node in program.outputs]


class Plan:
    """For the gradient of a branch or a loop.

    Attributes:
        steps: Its bodies by their number, but for a loop's test.
        active: The cells that have a cotangent.
        results: The place among the op's results of each cell that has one.
        pullbacks: Each takes a step's inputs, the cotangents of its active cells, and the given ones of its other
            results. It gives the new cotangents of those cells.
        kept: The cells whose values they read.
        swept: Those, and all that it takes to compute them and to count the turns.
    """

    def __init__(self, routine: Transposed, prepared: Callable[[Program], Program]) -> None:
        control: Any = routine.parent
        self._routine, self.steps = routine, {n: _step(control, n) for n in range(len(control.bodies))}
        test = self.steps.pop(0) if control.name == "while_loop" else None
        if test and test.body.finals:
            raise NotNative
        cells = [*dict.fromkeys(cell for step in self.steps.values() for cell in step.cells)]
        changed = dict(zip(control.changed, range(len(control.specs) - len(control.changed), len(control.specs))))
        self.results = {x: x.number for x in cells if x.role == "state"}
        self.results |= {x: changed[x.place] for x in cells if x.role == "whole" and x.place in changed}
        active, count = {cell for cell in cells if routine.wanted[cell.place]}, -1
        while count < (count := len(active)):
            for step in self.steps.values():
                reached = _reached(step, active)
                active |= {cell for cell, node in step.new.items() if node in reached}
        self.active = [cell for cell in cells if cell in active]
        self.pullbacks = {number: prepared(self._pullback(step)) for number, step in self.steps.items()}
        self.kept = {cell for n, step in self.steps.items() for cell in step.used(self.pullbacks[n])}
        self.swept, count = self.kept | (test.used(test.body.giving(test.body.returned)) if test else set()), -1
        while control.name != "cond" and count < (count := len(self.swept)):
            for step in self.steps.values():
                self.swept |= step.used(
                    prepared(step.body.giving([x for cell, x in step.new.items() if cell in self.swept]))
                )
        steering = [control.operands[0]] if control.name == "cond" else []
        self.needed = {*steering, *(cell.place for cell in self.swept)}

    def given(self, step: Step) -> list[int]:
        return [place for place in step.others if self._routine.given[place]]

    def _pullback(self, step: Step) -> Program:
        routine, inputs = self._routine, step.body.program.inputs
        places = [n for n, cell in enumerate(step.cells) if cell in self.active]
        fed = [cell for cell in step.new if cell in self.active]
        forward = step.body.giving([*(step.new[cell] for cell in fed), *(step.others[n] for n in self.given(step))])
        bindings: Any = {each: Symbol(each) if isinstance(each, str) else each for each in routine.free_symbols}
        # A cotangent of 0 may stand for a result that nothing has used, or a part that another turn has left out.
        is_unused = not all(routine.given[self.results[cell]] for cell in fed)
        selection = max(
            routine.selection, selection_of(forward, [n in places for n in range(len(inputs))]), Selection(is_unused)
        )

        def pull(tensors: Sequence[Tensor]) -> list[Tensor]:
            primal, rest = tensors[: len(inputs)], tensors[len(inputs) :]
            own = dict(zip((step.cells[n] for n in places), rest))
            recording = Recording(
                routine.name, lambda *given: _replayed(forward, given, bindings), primal, {}, places, False
            )
            cotangents = [*(own[cell] for cell in fed), *rest[len(places) :]]
            totals = [None if cell in fed else total for cell, total in own.items()]
            return list(recording.pull(cotangents, last_use=True, selection=selection, totals=totals))

        try:
            traced = trace_body(
                pull, [*inputs, *(inputs[n] for n in places), *forward.outputs[len(fed) :]], "fused"
            ).traced
        except Exception as error:  # an op with no gradient, which a tape reports only if a turn depends on it
            raise NotNative from error
        if traced.captured:
            raise NotNative
        return (body := routines.flat(traced)).giving(body.returned)
