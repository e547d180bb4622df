"""A model's ops once their references are resolved, and the parts of it that some results need."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ..._core.dtypes import HostArray
from . import types
from .types import Proto, Type

DONE = -1  # the place of the output that only says that a step has run
VARIABLES = ("VarHandleOp", "Variable", "VariableV2")


@dataclasses.dataclass(eq=False, repr=False)
class Step:
    """One op.

    Attributes:
        name: Empty if the file has no node for it.
        after: What must run although it gives no operand.
        attributes: With the defaults filled in. A function is a `Block`, and a tensor is still a message.
        definition: TensorFlow's, of the op. None if it knows no such op.
        sides: The sides of TF1's branches that it lies on, as a condition and its value.
        origin: The same for all the copies of a function's node.
    """

    name: str
    op: str
    inputs: Sequence[Output] = ()
    after: Sequence[Output] = ()
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    definition: Proto = None
    sides: frozenset[tuple[Output, int]] = frozenset()
    origin: tuple[str, str] = ("", "")

    @property
    def title(self) -> str:
        return f"{self.op} {self.name!r}" if self.name else self.op

    def types(self, side: str) -> dict[str, list[Type]]:
        """By the name of each "input" or "output", the types of its tensors."""
        found = {}
        for each in getattr(self.definition, f"{side}_arg", ()):
            if each.type_list_attr:
                found[each.name] = self.attributes[each.type_list_attr]
            else:
                kind = self.attributes[each.type_attr] if each.type_attr else types.type_of(each.type)
                found[each.name] = [kind] * (self.attributes[each.number_attr] if each.number_attr else 1)
        return found

    def flat_types(self, side: str) -> list[Type]:
        return [kind for each in self.types(side).values() for kind in each]

    def blocks(self) -> list[Block]:
        values = (x for each in self.attributes.values() for x in (each if type(each) is list else [each]))
        return [x for x in values if isinstance(x, Block)]


class Output(NamedTuple):
    step: Step
    place: int

    @property
    def sides(self) -> frozenset[tuple[Output, int]]:
        if self.step.op in ("Switch", "RefSwitch") and self.place != DONE:
            return self.step.sides | {(self.step.inputs[1].source(), self.place)}
        return self.step.sides

    def source(self, given: Collection[Output] = ()) -> Output:
        """What it is a plain copy of."""
        while self.step.op == "Identity" and self.place == 0 and self not in given:
            self = self.step.inputs[0]
        return self

    def constant(self, given: Collection[Output] = ()) -> HostArray | None:
        source = self.source(given)
        return (
            types.array_of(source.step.attributes["value"])
            if source.step.op == "Const" and source not in given
            else None
        )


def ancestry(wanted: Sequence[Output], is_given: Callable[[Output], bool]) -> list[Step]:
    """The steps that compute these from the outputs that are given, in an order in which they can run."""
    found: dict[Step, None] = {}
    waiting = [(each.step, False) for each in reversed(wanted) if not is_given(each)]
    while waiting:
        step, is_ready = waiting.pop()
        if is_ready:
            found[step] = None
        elif step not in found:
            waiting.append((step, True))
            waiting += [(each.step, False) for each in reversed([*step.after, *step.inputs]) if not is_given(each)]
    return list(found)


class Block:
    """A signature, a function or a side of a branch."""

    def __init__(self, parameters: Sequence[Output], results: Sequence[Output], after: Sequence[Output] = ()) -> None:
        self.parameters, self.results = parameters, results
        given = {*parameters, *(Output(each.step, DONE) for each in parameters)}
        self.steps = ancestry([*results, *after], given.__contains__)

    def reads(self) -> set[Output]:
        return {*self.results, *(each for step in self.steps for each in step.inputs)}

    def all_steps(self) -> Iterator[Step]:
        """With those of its branches and loops."""
        for step in self.steps:
            yield step
            for block in step.blocks():
                yield from block.all_steps()
