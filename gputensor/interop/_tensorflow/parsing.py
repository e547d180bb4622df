"""Turns a GraphDef's nodes into steps, as they are asked for. A call becomes the steps of its function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorflow.python.framework import op_def_registry

from ..._core.errors import FormatError, UnsupportedError
from . import types
from .steps import DONE, Block, Output, Step, ancestry
from .types import Proto

_MOST_STEPS = 2_000_000  # functions that each call the next twice would make any number
_DEEPEST = 64
# In a TF1 graph, branches and loops also return what TensorFlow's gradient would need, in values made by these ops.
_KEEPING = ("EmptyTensorList", "OptionalFromValue", "OptionalNone", "TensorListPushBack")
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}  # for the other kinds, the field has their name


class Parser:
    def __init__(self, graph: Proto) -> None:
        self.functions = {each.signature.name: each for each in graph.library.function}
        self.steps = 0
        self._main = _Scope(self, graph.node, {}, ())
        self._version = graph.versions.producer

    def output(self, name: str) -> Output:
        """A tensor of the main graph, such as "dense/Relu:0"."""
        return self._main.output(name)

    def effect(self, name: str) -> Output:
        return self._main.output(f"^{name.partition(':')[0]}")

    def shape(self, name: str) -> types.PartialShape:
        """What the main graph notes of a tensor, for signatures that are too old to say."""
        own, _, place = name.partition(":")
        node = self._main.nodes[own]
        if noted := list(node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else ()):
            return types.shape_of(noted[min(int(place or 0), len(noted) - 1)])
        shape = types.shape_of(node.attr["shape"].shape) if "shape" in node.attr else None
        return shape if shape or self._version > 21 else None  # until then, no axes meant any number of them


def _merged(step: Step) -> Step:
    """TF1's Merge as an If. One that closes a loop, or no single branch, is left as it is."""
    if len(step.inputs) != 2:
        return step
    first, second = (each.sides for each in step.inputs)
    if len(conditions := [(x, side) for x, side in first - second if (x, 1 - side) in second - first]) != 1:
        return step
    ((condition, side),) = conditions
    is_outside: Callable[[Output], bool] = lambda each: each.sides.isdisjoint([(condition, 0), (condition, 1)])
    inside = ancestry(step.inputs, is_outside)
    operands = list(dict.fromkeys(x for each in inside for x in (*each.inputs, *each.after) if is_outside(x)))
    # The condition as a Switch reads it, since a signature may feed one of its copies.
    test = next(x.inputs[1] for x in inside if x.op.endswith("Switch") and x.inputs[1].source() == condition)
    branches = {"then_branch": step.inputs[1 - side], "else_branch": step.inputs[side]}
    blocks = {key: Block(operands, [result]) for key, result in branches.items()}
    return Step(step.name, "If", [test, *operands], step.after, blocks, sides=first & second)


class _Scope:
    """The main graph, or one call of a function.

    Args:
        calls: The names of the functions that it lies in.
    """

    def __init__(
        self, parser: Parser, nodes: Sequence[Proto], arguments: Mapping[str, Output], calls: tuple[str, ...]
    ) -> None:
        self.nodes = {node.name: node for node in nodes}
        if len(self.nodes) < len(nodes):
            raise FormatError("two of its nodes have one name")
        self._parser, self._arguments, self._calls = parser, arguments, calls
        self._steps: dict[str, Step] = {}
        self._returned: dict[str, list[Output]] = {}  # by each call

    def output(self, reference: str) -> Output:
        name, *rest = reference.lstrip("^").split(":")
        if name in self._arguments:
            return Output(self._arguments[name].step, DONE) if reference[0] == "^" else self._arguments[name]
        step = self._step(name)
        if reference[0] == "^":
            return Output(step, DONE)
        if len(rest) > 2 or (rest and not rest[-1].isdecimal()):
            raise FormatError(f"it has a malformed reference to a tensor, {reference!r}")
        place = int(rest[-1]) if rest else 0
        if name in self._returned:
            function = self._parser.functions.get(self.nodes[name].op)
            counts = {each.name: 1 for each in function.signature.output_arg} if function else {}
            count = len(self._returned[name])
        elif step.definition is None:
            return Output(step, place)
        else:
            counts = {key: len(each) for key, each in step.types("output").items()}
            count = sum(counts.values())
        if len(rest) == 2 and counts:  # in a function, the place counts from the start of a named output
            place += sum(list(counts.values())[: list(counts).index(rest[0])]) if rest[0] in counts else count
        if place >= count:
            raise FormatError(f"it refers to {reference!r}, which that node does not give")
        return self._returned[name][place] if name in self._returned else Output(step, place)

    def _references(self, name: str) -> Sequence[str]:
        if name not in self.nodes:
            raise FormatError(f"it refers to a node {name!r} that it does not have")
        return () if self.nodes[name].op.endswith("NextIteration") else self.nodes[name].input  # it closes a cycle

    def _step(self, wanted: str) -> Step:
        waiting, started = [(wanted, False)], set()
        while waiting:
            name, is_ready = waiting.pop()
            if is_ready:
                self._steps[name] = self._made(self.nodes[name])
            elif name not in self._steps and name not in self._arguments:
                if name in started:
                    raise FormatError(f"its node {name!r} depends on itself")
                started.add(name)
                waiting += [(name, True), *((x.lstrip("^").split(":")[0], False) for x in self._references(name))]
        return self._steps[wanted]

    def _made(self, node: Proto) -> Step:
        self._parser.steps += 1
        if self._parser.steps > _MOST_STEPS:
            raise UnsupportedError(f"its functions come to more than {_MOST_STEPS:,} ops")
        given = list(map(self.output, self._references(node.name)))
        inputs, after = [x for x in given if x.place != DONE], [x for x in given if x.place == DONE]
        sides = frozenset[tuple[Output, int]]().union(*(x.sides for x in given))
        if node.op in self._parser.functions or node.op in ("PartitionedCall", "StatefulPartitionedCall"):
            name = node.op if node.op in self._parser.functions else node.attr["f"].func.name
            results, effects = self._call(name, inputs)
            done = Step("", "NoOp", (), [*after, *effects], sides=sides)
            copies = (Step("", "Identity", [x], [Output(done, DONE)], sides=sides) for x in results)
            self._returned[node.name] = [Output(each, 0) for each in copies]
            return done
        if node.op in _KEEPING:
            return Step("", "OptionalNone", sides=sides)
        definition = op_def_registry.get(node.op)
        origin = self._calls[-1] if self._calls else "", node.name
        step = Step(node.name, node.op, inputs, after, self._attributes(node, definition), definition, sides, origin)
        counted = (each.number_attr for each in (*definition.input_arg, *definition.output_arg)) if definition else ()
        if not all(0 <= step.attributes[name] <= _MOST_STEPS for name in counted if name):
            raise FormatError(f"{step.title} has an impossible number of inputs or outputs")
        if definition and not node.op.endswith("NextIteration") and len(step.flat_types("input")) != len(inputs):
            raise FormatError(f"{step.title} has {len(inputs)} inputs, but takes {len(step.flat_types('input'))}")
        return _merged(step) if node.op == "Merge" else step

    def _function(self, name: str) -> Proto:
        if name not in self._parser.functions:
            raise FormatError(f"it calls a function {name!r} that it does not have")
        if name in self._calls or len(self._calls) >= _DEEPEST:
            raise UnsupportedError(f"its function {name!r} calls itself, or lies more than {_DEEPEST} calls deep")
        return self._parser.functions[name]

    def _call(self, name: str, operands: Sequence[Output]) -> tuple[list[Output], list[Output]]:
        """A function's results, and what else it must run."""
        function = self._function(name)
        parameters, results = (
            [x.name for x in each] for each in (function.signature.input_arg, function.signature.output_arg)
        )
        if len(parameters) != len(operands) or not set(results) <= set(function.ret):
            raise FormatError(f"its function {name!r} does not suit its call, or lacks a result")
        scope = _Scope(self._parser, function.node_def, dict(zip(parameters, operands)), (*self._calls, name))
        effects = [scope.output(f"^{each}") for each in sorted(function.control_ret.values())]
        return [scope.output(function.ret[each]) for each in results], effects

    def _block(self, name: str) -> Block:
        parameters = [Output(Step("", "Placeholder"), 0) for _ in self._function(name).signature.input_arg]
        return Block(parameters, *self._call(name, parameters))

    def _attributes(self, node: Proto, definition: Proto) -> dict[str, Any]:
        """Those that the op's definition lacks are left as messages."""
        found = dict(node.attr)
        for each in definition.attr if definition else ():
            if each.name not in found and not each.HasField("default_value"):
                raise FormatError(f"{node.op} {node.name!r} lacks its attribute {each.name}")
            value = found.get(each.name, each.default_value)
            if value.HasField("placeholder"):
                raise UnsupportedError(f"its function {self._calls[-1:]} is a template")
            found[each.name] = self._value(value, each.type, f"the attribute {each.name} of {node.op} {node.name!r}")
        return found

    def _value(self, value: Proto, kind: str, what: str) -> Any:
        if value.WhichOneof("value") not in ((field_of(kind),) if not kind.startswith("list") else ("list", None)):
            raise FormatError(f"{what} is no {kind}")
        if field_of(kind) != "func":
            return decoded(value, kind)
        return self._block(value.func.name) if kind == "func" else [self._block(x.name) for x in value.list.func]


def field_of(kind: str) -> str:
    element = kind.removeprefix("list(").removesuffix(")")
    return _FIELDS.get(element, element)


def decoded(value: Proto, kind: str) -> Any:
    """An attribute of a kind such as "int" or "list(shape)"."""
    field = field_of(kind)
    readers = {"s": lambda x: x.decode(errors="replace"), "type": types.type_of, "shape": types.shape_of}
    read: Any = readers.get(field, lambda x: x)
    return list(map(read, getattr(value.list, field))) if kind.startswith("list") else read(getattr(value, field))
