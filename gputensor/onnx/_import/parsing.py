"""Puts a model's nodes in an order in which they can run, drops those that nothing needs, and notes what we lack."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto, defs

from ..._core.containers import Tree
from ..._core.dtypes import DType, HostArray
from ..._core.errors import FormatError, UnsupportedError
from . import ops as ops
from . import tensors, types
from .table import LATEST, TABLE, Entry

_DEEPEST = 48  # of subgraphs and functions
_MOST_NODES = 1_000_000  # once functions are expanded, which can double them at each level
_OLDEST = 7  # before it, broadcasting was not NumPy's

Opsets: TypeAlias = Mapping[str, int]


@dataclasses.dataclass(eq=False)
class Block:
    """A graph, or the body of a function.

    Attributes:
        initializers: By name, one that is the model's own, and what reads the values.
        free: The names that it takes from the graphs around it.
    """

    inputs: list[str]
    outputs: list[str]
    steps: list[Step]
    initializers: dict[str, tuple[str, Callable[[], HostArray]]]
    free: set[str]
    dtypes: Sequence[DType | None] = ()  # that its outputs are declared to have


@dataclasses.dataclass(eq=False)
class Step:
    """A node. With no `entry` or `function`, ONNX's own definition of its op is used once its operands are known."""

    proto: onnx.NodeProto
    place: int
    opsets: Opsets
    attributes: dict[str, Any]
    entry: Entry | None = None
    function: Block | None = None

    @property
    def title(self) -> str:
        return f"the {self.proto.op_type} node {self.proto.name or next(iter(self.proto.output), '')!r}"

    @property
    def opset(self) -> int:
        return self.opsets[_domain(self.proto.domain)]

    @functools.cached_property
    def reads(self) -> list[str]:
        inner = (name for each in self.attributes.values() if isinstance(each, Block) for name in sorted(each.free))
        return [name for name in (*self.proto.input, *inner) if name]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _schema(node: onnx.NodeProto, opset: int) -> Any:
    try:
        return defs.get_schema(node.op_type, opset, _domain(node.domain))
    except (defs.SchemaError, TypeError):
        return None


def _in_order(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], step: Callable[[int], Step]) -> list[Step]:
    """The steps that the outputs need. Files are meant to be sorted, but some are not."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    if len(makers) < sum(bool(name) for node in nodes for name in node.output):
        raise FormatError("two of its nodes have outputs of one name")
    steps: dict[int, Step] = {}
    waiting = [makers[name] for name in outputs if name in makers]
    while waiting:
        if (place := waiting.pop()) not in steps:
            steps[place] = step(place)
            waiting += [makers[name] for name in steps[place].reads if name in makers]
    done: dict[int, Step] = {}
    started, waiting = set(), sorted(steps, reverse=True)
    while waiting:
        needs = [n for name in steps[waiting[-1]].reads if (n := makers.get(name)) is not None and n not in done]
        if not needs:
            done.setdefault(waiting[-1], steps[waiting.pop()])
        elif waiting[-1] in started:
            raise FormatError(f"{steps[waiting[-1]].title} is part of a cycle")
        else:
            started.add(waiting[-1])
            waiting += needs
    return list(done.values())


class Parser:
    """Reads one model.

    Attributes:
        missing: The ops, attributes and types in it that we lack.
        shaped_by_values: The ops in it that only the backend can run.
    """

    def __init__(self, model: onnx.ModelProto, path: Path | None) -> None:
        self._model, self._path, self._depth, self._count = model, path, 0, 0
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._weights: set[str] = set()
        self.missing: set[str] = set()
        self.shaped_by_values: set[str] = set()

    def main(self) -> Block:
        opsets = _opsets(self._model.opset_import)
        if opsets.get("", _OLDEST) > defs.onnx_opset_version():
            raise UnsupportedError(f"it has opset {opsets['']}, which is newer than the onnx package; upgrade that")
        for each in self._model.graph.input:
            with self._noting():
                types.element_type(each.type)
        try:
            block = self._graph(self._model.graph, opsets, {})
        except FormatError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            raise FormatError(f"it is malformed: {error}") from error
        if block.free:
            raise FormatError(f"it uses a value that nothing gives, {min(block.free)!r}")
        return block

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self.missing.add(str(error))

    def spend(self) -> None:
        self._count += 1
        if self._count > _MOST_NODES:
            raise UnsupportedError(f"it comes to more than {_MOST_NODES:,} nodes")

    def _block(
        self, body: Any, inputs: list[str], outputs: list[str], opsets: Opsets, given: Mapping[str, Any]
    ) -> Block:
        """`given` has the attributes of the function that it is in."""
        if self._depth >= _DEEPEST:
            raise FormatError(f"its subgraphs and functions are nested more than {_DEEPEST} deep, or call themselves")
        self._depth += 1
        try:
            steps = _in_order(body.node, outputs, lambda place: self._step(body.node[place], place, opsets, given))
        finally:
            self._depth -= 1
        own = {"", *inputs, *(name for step in steps for name in step.proto.output)}
        return Block(inputs, outputs, steps, {}, {*outputs, *(name for step in steps for name in step.reads)} - own)

    def _graph(self, graph: onnx.GraphProto, opsets: Opsets, given: Mapping[str, Any]) -> Block:
        stored = {x.name: x for x in graph.initializer} | {x.values.name: x for x in graph.sparse_initializer}
        inputs, outputs = ([each.name for each in part] for part in (graph.input, graph.output))
        block = self._block(graph, [name for name in inputs if name not in stored], outputs, opsets, given)
        for name in (name for name in stored if name in block.free):
            with self._noting():
                types.dtype_of(getattr(stored[name], "values", stored[name]).data_type)
            own = next(x for n in itertools.count() if (x := f"{name}#{n}" if n else name) not in self._weights)
            self._weights.add(own)
            block.initializers[name] = own, functools.partial(tensors.read, stored[name], self._path)
        block.free -= stored.keys()
        with self._noting():
            block.dtypes = [types.element_type(each.type) for each in graph.output]
        return block

    def _function(self, function: onnx.FunctionProto, node: onnx.NodeProto, opsets: Opsets) -> Block:
        given = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        opsets = {**opsets, **_opsets(function.opset_import)}
        outputs = [own if name else "" for own, name in zip(function.output, node.output)]
        block = self._block(function, list(function.input), outputs, opsets, given)
        if block.free:
            raise FormatError(f"its function {function.name!r} uses a value that nothing gives, {min(block.free)!r}")
        return block

    def _attribute(self, proto: AttributeProto, opsets: Opsets, given: Mapping[str, Any]) -> Any:
        value = onnx.helper.get_attribute_value(proto)
        if proto.type == AttributeProto.GRAPH:
            return self._graph(value, opsets, given)
        if proto.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return tensors.read(value, self._path)
        if proto.type in (AttributeProto.STRING, AttributeProto.STRINGS):
            return value.decode() if isinstance(value, bytes) else [each.decode() for each in value]
        if proto.name in ("to", "dtype", "output_dtype") and proto.type == AttributeProto.INT and value:
            types.dtype_of(value)
        return value

    def _step(self, node: onnx.NodeProto, place: int, opsets: Opsets, given: Mapping[str, Any]) -> Step:
        self.spend()
        step, domain = Step(node := _bound(node, given), place, opsets, {}), _domain(node.domain)
        if (function := self._functions.get((node.domain, node.op_type, node.overload))) is not None:
            step.function = self._function(function, node, opsets)
            return step
        if domain not in opsets:
            raise FormatError(f"{step.title} is in the domain {domain!r}, whose opset the model does not import")
        for each in node.attribute:
            with self._noting():
                step.attributes[each.name] = self._attribute(each, opsets, given)
        name, schema = f"{domain}.{node.op_type}" if domain else node.op_type, _schema(node, step.opset)
        entry = TABLE.get(name)
        extra = sorted({each.name for each in node.attribute} - (entry.parameters - {"call"})) if entry else []
        is_too_new = schema is not None and schema.since_version > LATEST
        if not domain and step.opset < _OLDEST and entry is not None and schema is not None and extra:
            self.missing.add(f"{name} of opset {step.opset}")
        elif entry is not None and not extra and not is_too_new:
            step.entry = entry
            if entry.is_shaped_by_values:
                self.shaped_by_values.add(f"{name} (whose shape depends on values)")
        elif schema is None or not (schema.has_function or schema.has_context_dependent_function):
            detail = f" with {', '.join(extra)}" if extra else f" of opset {step.opset}" if entry else ""
            self.missing.add(name + detail)
        return step

    def definition(self, step: Step, operands: Sequence[Tree]) -> Block:
        """The function that ONNX defines a node's op by."""
        schema, node = _schema(step.proto, step.opset), onnx.NodeProto()
        node.CopyFrom(step.proto)
        for name, attribute in schema.attributes.items():
            if attribute.default_value.type and name not in step.attributes:
                node.attribute.append(attribute.default_value)
        is_fixed = bool(schema.function_opset_versions)
        versions = schema.function_opset_versions if is_fixed else schema.context_dependent_function_opset_versions
        if not versions:
            raise UnsupportedError("gputensor lacks this form of the op")
        version = max((each for each in versions if each <= step.opset), default=min(versions))
        if is_fixed:
            data = schema.get_function_with_opset_version(version)
        else:
            kinds = [types.described(each).SerializeToString() for each in operands]
            data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), kinds)
        if not (function := onnx.FunctionProto.FromString(data)).node:
            raise FormatError("its operands or attributes are not ones that ONNX defines it for")
        block = self._function(function, node, step.opsets)
        if self.missing:
            raise UnsupportedError(f"ONNX defines it by what gputensor lacks: {', '.join(sorted(self.missing))}")
        return block


def _bound(node: onnx.NodeProto, given: Mapping[str, AttributeProto]) -> onnx.NodeProto:
    """With the values of the attributes that refer to its function's. One that has none is left out."""
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for each in node.attribute:
        if (source := given.get(each.ref_attr_name) if each.ref_attr_name else each) is not None:
            bound.attribute.append(source)
            bound.attribute[-1].name = each.name
    return bound
