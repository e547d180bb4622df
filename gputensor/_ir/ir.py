"""The graph of a traced function: a list of nodes, each a value that never changes.

A view is a value like any other, and a write is a node that stands for the whole of its base afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import containers, schema, symbolic
from .._core.containers import Tree
from .._core.device import Device
from .._core.dtypes import DType, HostArray
from .._core.op import NO_ATTRIBUTES, Attributes, Op, Write
from .._core.shapes import Spec
from .._core.symbolic import Derived, FreeSymbol, Setting, Symbol, SymNumber, structure
from .._ops.views import Path


class Marker(NamedTuple):
    """A kind of node that is no op."""

    name: str


INPUT = Marker("input")
NUMBER = Marker("number")  # its `value` is a 0-d NumPy array or a symbolic number, and is passed by value
TABLE = Marker("table")  # its `value` is a NumPy array that was computed while compiling
RESULT = Marker("result")  # the result at `place` of a node that has several


class Node:
    """One value. For an op with several results, `spec` is a tuple of them. A write goes through `path`.

    Attributes:
        quiet: Whether `errstate` was obeyed while it was traced, so that running it again needs no checks.
    """

    __slots__ = ("attributes", "device", "inputs", "line", "op", "path", "quiet", "spec")

    def __init__(
        self,
        op: Any,
        inputs: Sequence[Node],
        attributes: Attributes,
        spec: Any,
        device: Device,
        line: tuple[str, int] | None = None,
        path: Path = (),
        quiet: bool = False,
    ) -> None:
        self.op, self.inputs, self.attributes, self.spec = op, tuple(inputs), attributes, spec
        self.device, self.line, self.path, self.quiet = device, line, path, quiet

    @property
    def shape(self) -> Any:
        return self.spec.shape

    @property
    def dtype(self) -> Any:
        return self.spec.dtype

    def reading(self, inputs: Sequence[Node]) -> Node:
        """The same op on other inputs."""
        if all(new is old for new, old in zip(inputs, self.inputs)):
            return self
        return Node(self.op, inputs, self.attributes, self.spec, self.device, self.line, self.path, self.quiet)

    def derive(self, op: Op, *inputs: Node, path: Path = (), **attributes: object) -> Node:
        """A node that helps to compute this one."""
        return Node(op, inputs, attributes, infer(op, inputs, attributes, path), self.device, self.line, path)

    def blame(self, error: BaseException) -> None:
        if self.line is not None:
            error.add_note("In {}, traced at {}:{}".format(self.op.name, *self.line))


def region(spec: Spec, path: Path, *, checked: bool = False) -> Spec:
    for op, attributes in path:
        if checked:
            op.check([spec], attributes)
        spec = op.infer(spec, **attributes)
    return spec


def is_whole(node: Node) -> bool:
    """Whether a write's path leads to all the elements, in their order."""
    shape = node.shape
    for op, attributes in node.path:
        after = op.infer(Spec(shape, node.dtype), **attributes).shape
        is_forwards = all(type(x) is not slice or x.step in (None, 1) for x in attributes.get("key", ()))
        is_plain = op.name in ("index", "reshape") and is_forwards
        if not is_plain or symbolic.is_symbolic((shape, after)) or math.prod(after) != math.prod(shape):
            return False
        shape = after
    return True


def infer(op: Op, inputs: Sequence[Node], attributes: Attributes, path: Path = ()) -> Any:
    specs = [node.spec for node in inputs]
    if isinstance(op, Write):
        op.infer(region(specs[0], path), *specs[1:], **attributes)
        return specs[0]
    return op.infer(*specs, **attributes)


def checked_spec(op: Any, inputs: Sequence[Node], attributes: Attributes, path: Path) -> Any:
    """`infer`, taking nothing for granted."""
    specs = [node.spec for node in inputs]
    if op is RESULT:
        (several,), place = specs, attributes["place"]
        if isinstance(several, Spec) or type(place) is not int or not 0 <= place < len(several):
            raise ValueError(f"its input has no result {place!r:.20}")
        return several[place]
    op.check([region(specs[0], path, checked=True), *specs[1:]] if path else specs, attributes)
    spec = infer(op, inputs, attributes, path)
    if not all(schema.shape(each.shape) for each in ([spec] if isinstance(spec, Spec) else spec)):
        raise ValueError(f"{op.name}: its result would have an impossible shape")
    return spec


def frozen(value: Any) -> object:
    """An attribute as a key that is equal only to those of attributes that mean the same."""
    kind = type(value)
    if kind is tuple:
        return tuple(map(frozen, value))
    if kind is dict:
        return tuple([(name, frozen(each)) for name, each in value.items()])
    if kind is slice:
        return slice, structure((value.start, value.stop, value.step))
    if kind is np.ndarray:
        return value.dtype, value.tobytes()
    if kind is Setting:
        return Setting, id(value.owner), value.name
    if kind is Derived:
        return value.function, frozen(value.arguments)
    if isinstance(value, SymNumber) and kind is not Symbol:
        return SymNumber, id(value)
    return kind, value.hex() if kind is float else structure(value)


def shows(value: Node, base: Node, path: Path) -> bool:
    """Whether the value is the part of the base that lies at the end of the path."""
    for op, attributes in reversed(path):
        if value.op is not op or frozen(value.attributes) != frozen(attributes):
            return False
        value = value.inputs[0]
    return value is base


class Program:
    """A function from the values of `inputs` to those of `outputs`. Only the nodes that those need are kept."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], nodes: Iterable[Node] = ()) -> None:
        """`nodes` gives the order to keep. Any that are needed and not among them go just before their first use."""
        self.inputs, self.outputs = list(inputs), list(outputs)
        needed = set(ancestry(outputs, set(inputs)))
        self.nodes = ancestry([*(node for node in nodes if node in needed), *outputs], set(inputs))

    def rewritten(self, rule: Callable[[Node], Node]) -> Program:
        """The program with each node, once its inputs have been replaced, replaced by the rule's."""
        new = {node: node for node in self.inputs}
        for node in self.nodes:
            new[node] = rule(node.reading([new[each] for each in node.inputs]))
        return Program(self.inputs, [new[node] for node in self.outputs], new.values())

    def free_symbols(self) -> list[FreeSymbol]:
        """The run-time numbers and sizes that it depends on."""
        parts = ((dict(node.attributes), tuple(dict(step[1]) for step in node.path)) for node in self.nodes)
        return list(dict.fromkeys(symbolic.free_symbols((tuple(parts), tuple(node.shape for node in self.inputs)))))


def ancestry(wanted: Sequence[Node], known: set[Node]) -> list[Node]:
    """These nodes and all that they depend on, short of the known ones, each after its inputs."""
    order, stack = [], list(reversed(wanted))
    while stack:
        if stack[-1] in known:
            stack.pop()
        elif waiting := [each for each in stack[-1].inputs if each not in known]:
            stack += reversed(waiting)
        else:
            known.add(stack[-1])
            order.append(stack.pop())
    return order


def number(value: HostArray | SymNumber, dtype: DType, device: Device) -> Node:
    return Node(NUMBER, (), {"value": value}, Spec((), dtype), device)


def table(value: HostArray, device: Device) -> Node:
    return Node(TABLE, (), {"value": value}, Spec(value.shape, value.dtype), device)


def placeholder(spec: Spec, device: Device) -> Node:
    return Node(INPUT, (), NO_ATTRIBUTES, spec, device)


def placeholders(tree: object, drop: int = 0) -> Tree:
    """A node for each tensor or node in a container, without its first `drop` axes."""
    return containers.map_leaves(lambda x: placeholder(Spec(x.shape[drop:], x.dtype), x.device), tree)


def verify(program: Program) -> None:
    """Raises `ValueError` unless every node follows its inputs and has the shape, dtype and device that they give."""
    defined = set(program.inputs)
    for place, node in enumerate(program.nodes):
        if problem := _problem(node, defined):
            raise ValueError(f"invalid graph: node {place} ({node.op.name}) {problem}")
        defined.add(node)
    if not all(node in defined and isinstance(node.spec, Spec) for node in program.outputs):
        raise ValueError("invalid graph: an output is not one of its tensors")


def _problem(node: Node, defined: set[Node]) -> str | None:
    if node.op is INPUT:
        return "is not among the inputs"
    if node in defined or not defined.issuperset(node.inputs):
        return "does not come once, after its inputs"
    if node.op is NUMBER:
        return "is no single number" if node.inputs or node.shape else None
    if node.op is TABLE:
        return None
    try:
        spec = checked_spec(node.op, node.inputs, node.attributes, node.path)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        return f"does not fit its inputs: {error}"
    if spec != node.spec:
        return f"claims to be {node.spec}, but is {spec}"
    crosses = node.op is RESULT or node.op.crosses_devices
    return None if crosses or all(each.device is node.device for each in node.inputs) else "mixes devices"
