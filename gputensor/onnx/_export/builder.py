"""An ONNX graph while it is being put together. It shares equal nodes, and casts around those that lack a kernel."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx

from ..._core import dtypes, shapes
from ..._core.dtypes import DType, HostArray
from ..._core.fp_errors import quietly
from ..._core.shapes import Shape, Spec
from ..._core.symbolic import Symbol


class Inexpressible(Exception):
    """An op has no ONNX form. The text, if any, says in which case."""


@dataclasses.dataclass(frozen=True, eq=False)
class Wire:
    """A real tensor in the ONNX graph. A constant is `known`, and is made afresh in each block that reads it."""

    number: int
    shape: Shape
    dtype: DType
    known: HostArray | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def spelled(self, shape: Shape) -> Wire:
        """The same tensor, with other names for its sizes."""
        return dataclasses.replace(self, shape=shape)


Parts: TypeAlias = tuple[Wire, ...]  # one of our tensors: two wires if it is complex, and otherwise one


@dataclasses.dataclass
class Step:
    """An ONNX node."""

    op: str
    inputs: Sequence[Wire | None]
    outputs: Sequence[Wire]
    attributes: Mapping[str, object]
    label: str = ""


@dataclasses.dataclass
class Block:
    """The main graph, a branch or the body of a loop.

    Attributes:
        checks: Each is an int64 0, whose computation fails if something is wrong.
    """

    inputs: list[Wire] = dataclasses.field(default_factory=list)
    outputs: list[Wire] = dataclasses.field(default_factory=list)
    steps: list[Step] = dataclasses.field(default_factory=list)
    checks: list[Wire] = dataclasses.field(default_factory=list)
    made: dict[Hashable, list[Wire]] = dataclasses.field(default_factory=dict)


# ONNX allows most ops on most dtypes, but runtimes have kernels for few. These ops are given only these dtypes.
_USUAL = "int32 int64 float32 float64"
_KERNELS = {
    op: frozenset(names.split())
    for ops, names in {
        "Add Sub Mul Equal Where Relu CumSum Pad ScatterElements": _USUAL,
        "ReduceSum ReduceProd ReduceMax ReduceMin ArgMax ArgMin": _USUAL,
        "Less LessOrEqual Div": f"{_USUAL} uint64",
        "MatMul Conv ConvTranspose MaxPool": f"{_USUAL} float16",
        "Expand": f"{_USUAL} bool int8 int16 uint8 uint16 uint32 uint64 float16",
    }.items()
    for op in ops.split()
}
_FOLDED: dict[str, Callable[..., HostArray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Abs": np.abs,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "IsNaN": np.isnan,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
}


def roomy(dtype: DType) -> DType:
    """The usual dtype that holds the values of another. For uint64 it holds their bits, which cannot be ordered."""
    if dtypes.KIND[dtype] == "f":
        return dtypes.widened(dtype)
    return dtypes.int32 if dtype.itemsize < 4 or dtype == dtypes.int32 else dtypes.int64


def code_of(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


@functools.cache
def _schema(op: str, opset: int) -> tuple[frozenset[str], tuple[str, ...]] | None:
    """The names of an op's attributes and inputs, if the opset has it."""
    try:
        found = onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None
    return frozenset(found.attributes), tuple(each.name for each in found.inputs)


class Builder:
    """Adds nodes to the innermost of its blocks.

    Attributes:
        sizes: The int64 scalar that each open size stands for.
        names: Those that wires should have, by their numbers.
        weights: The initializers, each with what reads its values.
        refused: The ops that have no ONNX form, each with where it was first met.
    """

    def __init__(self, opset: int) -> None:
        self.opset, self.blocks = opset, [Block()]
        self.sizes: dict[str, Wire] = {}
        self.names: dict[int, str] = {}
        self.weights: list[tuple[Wire, Callable[[], HostArray]]] = []
        self.refused: dict[str, str] = {}
        self._constants: dict[Hashable, Wire] = {}
        self._numbers = itertools.count()

    def wire(self, shape: Shape, dtype: DType) -> Wire:
        """One that is not yet connected to anything."""
        return Wire(next(self._numbers), shape, dtype)

    def constant(self, value: object, dtype: DType = dtypes.int64) -> Wire:
        with quietly():
            array = np.asarray(value).astype(dtype)
        if (key := (dtype, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = Wire(next(self._numbers), array.shape, dtype, array)
        return self._constants[key]

    def opened(self, size: Wire) -> int:
        """An int64 scalar, as an open size for use in this block."""
        self.sizes[name := f"?computed{size.number}"] = size
        return Symbol(name)  # type: ignore[return-value]

    def cast(self, x: Wire, dtype: DType) -> Wire:
        if x.dtype == dtype:
            return x
        if x.known is not None:
            return self.constant(x.known, dtype)
        return self.several("Cast", [x], [Spec(x.shape, dtype)], to=code_of(dtype))[0]

    def op(
        self, op: str, *inputs: Wire, shape: Shape | None = None, dtype: DType | None = None, **attributes: object
    ) -> Wire:
        """A node with one result, which by default has the dtype of the data and the shape that it broadcasts to."""
        own = inputs[op == "Where"].dtype
        if op in _FOLDED and all(x.known is not None for x in inputs):
            with quietly():
                return self.constant(_FOLDED[op](*(x.known for x in inputs)), own if dtype is None else dtype)
        if op == "Div" and own.kind in "iu" and inputs[0].known is not None and np.all(inputs[0].known == 1):
            # ONNX Runtime would turn (1 / x) * y into y / x, even for integers.
            return self.op(op, self.op(op, self.op("Add", inputs[0], inputs[0]), inputs[1]), self.constant(2, own))
        shape = shapes.broadcast(op, *(x.shape for x in inputs)) if shape is None else shape
        used = own if op not in _KERNELS or own.name in _KERNELS[op] else roomy(own)
        given = [self.cast(x, used) if x.dtype == own else x for x in inputs]
        (result,) = self.several(op, given, [Spec(shape, used if dtype is None else dtype)], "", **attributes)
        return self.cast(result, own) if dtype is None else result

    def several(
        self, op: str, inputs: Sequence[Wire | None], results: Sequence[Spec], label: str = "", **attributes: object
    ) -> list[Wire]:
        """A node as it is. An attribute that this opset has made an input is passed as one."""
        names, places = self._signature(op, list(attributes))
        given = list(inputs)
        for name in [name for name in attributes if name not in names]:
            given += [None] * (places.index(name) - len(given)) + [self.constant(attributes.pop(name))]
        settings = [(name, id(x) if isinstance(x, Block) else repr(x)) for name, x in attributes.items()]
        key = (op, label, tuple(x and x.number for x in given), *settings)
        found = next((block.made[key] for block in self.blocks if key in block.made), None)
        if found is None:
            found = self.blocks[-1].made[key] = [self.wire(*spec) for spec in results]
            self.blocks[-1].steps.append(Step(op, given, found, attributes, label))
        return [wire.spelled(spec.shape) for wire, spec in zip(found, results)]

    def _signature(self, op: str, attributes: Sequence[str]) -> tuple[frozenset[str], tuple[str, ...]]:
        for opset in range(self.opset, onnx.defs.onnx_opset_version() + 1):
            if (found := _schema(op, opset)) and {*found[0], *found[1]}.issuperset(attributes):
                if opset > self.opset:
                    raise Inexpressible(f"before opset {opset}")
                return found
        raise Inexpressible

    def named(self, x: Wire, name: str) -> Wire:
        if self.names.get(x.number) == name:
            return x
        (result,) = self.several("Identity", [x], [Spec(x.shape, x.dtype)], name)
        self.names[result.number] = name
        return result

    def block(self, inputs: Sequence[Spec], fill: Callable[[list[Wire]], Sequence[Wire]]) -> Block:
        """A subgraph, whose outputs a function makes from its inputs."""
        self.blocks.append(block := Block([self.wire(*spec) for spec in inputs]))
        try:
            block.outputs = [*fill(block.inputs)]
        finally:
            self.blocks.pop()
        return block

    def check(self, failed: Wire, problem: str) -> None:
        """Makes the model fail if any element is true. ONNX has no assertion, but an index out of range is an error."""
        if failed.known is not None and not failed.known.any():
            return
        place = self.cast(failed, dtypes.int64)
        if place.shape:
            place = self.op("ReduceSum", place, shape=(), keepdims=0)
        (zero,) = self.several("Gather", [self.constant([0]), place], [Spec((), dtypes.int64)], problem)
        if zero.number not in map(operator.attrgetter("number"), self.blocks[-1].checks):
            self.blocks[-1].checks.append(zero)

    def checked(self) -> Wire:
        """An int64 0 that needs all of this block's checks so far."""
        return functools.reduce(functools.partial(self.op, "Add"), self.blocks[-1].checks or [self.constant(0)])
