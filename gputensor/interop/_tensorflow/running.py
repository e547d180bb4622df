"""Calls each step's function on traced tensors."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from ..._core.containers import Tree
from ..._core.errors import FormatError
from ..._core.tensor import Tensor
from ..._importing.model import Model
from . import ops, types  # noqa: F401 (it fills the table)
from .parsing import decoded
from .steps import DONE, VARIABLES, Block, Output, Step
from .table import HARMLESS, TABLE, Function
from .types import Type
from .variables import Variables


def _unheeded(step: Step) -> Iterator[str]:
    """The attributes that would change what the op means, and that its function does not take."""
    if step.definition is None:
        return
    implied = {x for each in step.definition.input_arg for x in (each.type_attr, each.number_attr, each.type_list_attr)}
    known = {each.name: each for each in step.definition.attr}
    for name, value in step.attributes.items():
        if name.startswith("_") or name in implied | HARMLESS | TABLE[step.op].parameters:
            continue
        if name not in known:
            yield f"{step.op} with the attribute {name}"
        elif not known[name].HasField("default_value") or value != decoded(known[name].default_value, known[name].type):
            yield f"{step.op} with {name}={value!r}"


def _check_types(what: str, values: Sequence[Tree], declared: Sequence[Type]) -> None:
    for value, kind in zip(values, declared):
        if not isinstance(kind, str) and (not isinstance(value, Tensor) or value.dtype != kind):
            raise FormatError(f"{what} is declared as {kind}, but is {getattr(value, 'dtype', 'no tensor')}")


class Runner:
    """Runs the signatures of one model, which share its variables and constants."""

    def __init__(self, model: Model, variables: Variables) -> None:
        self.model, self._variables = model, variables
        self._constants: dict[tuple[str, str], Tree] = {}
        self._place = 0  # of the step of the signature that is running

    def lacks(self, step: Step) -> Iterator[str]:
        """What keeps it from running a step."""
        if step.op in VARIABLES:
            if isinstance(kind := step.attributes["dtype"], str):
                yield f"variables of type {kind}"
            elif reason := self._variables.lack(step):
                yield reason
        elif step.op == "Const":
            if isinstance(kind := step.attributes["dtype"], str) and kind != "string":
                yield f"constants of type {kind}"
        elif step.op not in TABLE:
            yield step.op
        else:
            kinds = [*step.flat_types("input"), *step.flat_types("output"), step.attributes.get("element_dtype")]
            yield from (f"{step.op} of type {x}" for x in kinds if isinstance(x, str) and x not in TABLE[step.op].types)
            yield from _unheeded(step)

    def main(self, block: Block, values: Sequence[Tree]) -> list[Tree]:
        taken = {self._variables.name(step) for step in block.all_steps() if step.op in VARIABLES}
        names: dict[Step, str] = {}
        repeats: dict[str, int] = {}
        for step in block.steps:
            if (name := step.name) and step.op not in (*VARIABLES, "ReadVariableOp"):
                while name in taken:  # each call of a function has nodes of the same names
                    repeats[step.name] = repeats.get(step.name, 0) + 1
                    name = f"{step.name}_{repeats[step.name]}"
                taken.add(names.setdefault(step, name))
        return self._block(block, values, names)

    def _block(self, block: Block, values: Sequence[Tree], names: dict[Step, str] | None = None) -> list[Tree]:
        """Only a signature has `names`."""
        if len(values) != len(block.parameters):
            raise ValueError(f"its function takes {len(block.parameters)} values, but would be given {len(values)}")
        scope = dict(zip(block.parameters, values))

        def read(x: Output) -> Tree:
            if x not in scope and x.place != DONE:
                raise NotImplementedError(f"gputensor lacks output {x.place} of {x.step.title}")
            return scope.get(x)

        for place, step in enumerate(block.steps, 1):
            self._place, name = self._place if names is None else place, names and names.get(step)
            with self.model.at(step.title, self._place):
                _check_types("an operand", operands := list(map(read, step.inputs)), step.flat_types("input"))
                for n in TABLE[step.op].unpacked if step.op in TABLE else ():
                    made = step.inputs[n].step
                    is_packed = made.op == "Pack" and step.inputs[n] not in block.parameters
                    operands[n] = list(map(read, made.inputs) if is_packed else operands[n])
                _check_types("a result", results := self._step(step, operands), step.flat_types("output"))
                for n, value in enumerate(results):
                    if Output(step, n) not in scope:  # a signature may feed one output of several
                        own = None if not name else f"{name}:{n}" if n else name
                        scope[Output(step, n)] = self.model.value(own, value)
        with self.model.at("a result", self._place):
            return list(map(read, block.results))

    def _attribute(self, value: object) -> object:
        if isinstance(value, Block):
            pairs = enumerate(zip(value.parameters, value.results))
            unchanged = frozenset(place for place, (given, result) in pairs if result.source() == given)
            return Function(functools.partial(self._block, value), unchanged)
        return list(map(self._attribute, value)) if isinstance(value, list) else value

    def _constant(self, step: Step) -> Tree:
        if step.origin not in self._constants:
            values = types.array_of(step.attributes["value"])
            if values.dtype == object:
                return values
            if values.size == 1:  # it is a node of this trace
                return self.model.constant(values)
            self._constants[step.origin] = self.model.constant(values)
        return self._constants[step.origin]

    def _step(self, step: Step, operands: Sequence[Tree]) -> Sequence[Tree]:
        if step.op in VARIABLES:
            return [self.model.weight(self._variables.name(step), lambda: self._variables.read(step))]
        if step.op == "Const":
            return [self._constant(step)]
        entry, attributes = TABLE[step.op], step.attributes | {"model": self.model}
        given = {name: self._attribute(attributes[name]) for name in entry.parameters if name in attributes}
        found = entry.function(*operands, **given)
        return found if type(found) is tuple else [found]
