"""One signature: its arguments, the steps that it needs, and whether gputensor has them all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ..._core.containers import Tree
from ..._core.dtypes import DType, HostArray
from ..._core.errors import FormatError, UnsupportedError
from ..._core.tensor import Tensor
from ..._files import Graph
from ..._importing.known import NeedsValues
from ..._jit import examples
from ..._jit.examples import Feature
from ..._jit.specs import TensorSpec
from . import records, types
from .parsing import Parser
from .running import Runner
from .steps import Block, Output, Step
from .types import PartialShape, Proto, Type


def _type(info: Proto, x: Output) -> Type | None:
    """The node knows best: the oldest signatures give no type, or say float32 for strings."""
    own = x.step.flat_types("output")
    return own[x.place] if own else types.type_of(info.dtype) if info.dtype else None


def _value(key: str, dtype: DType, given: object) -> HostArray:
    """Python's numbers take the declared dtype. An array must have it."""
    array = (
        given.numpy() if isinstance(given, Tensor) else np.asarray(given, None if hasattr(given, "dtype") else dtype)
    )
    if array.dtype != dtype:
        raise TypeError(f"the model's input {key!r} is {dtype}, not {array.dtype}")
    return array


def _is_silu(step: Step) -> bool:
    """TensorFlow gives it a custom gradient only to save memory."""
    product = step.inputs[0].source().step if step.inputs else step
    if product.op != "Mul" or (gate := product.inputs[1].step).op != "Sigmoid":
        return False
    x, scaled = product.inputs[0], gate.inputs[0]
    return x == scaled or (scaled.step.op == "Mul" and x in scaled.step.inputs)


class Signature:
    def __init__(self, name: str, proto: Proto, parser: Parser) -> None:
        self._name, infos = name, [*proto.inputs.items(), *proto.outputs.items()]
        if composite := sorted(key for key, info in infos if info.WhichOneof("encoding") not in ("name", None)):
            raise UnsupportedError(f"it takes or returns sparse or ragged tensors, {composite}")
        self._inputs, self._outputs = (
            {key: parser.output(info.name) for key, info in sorted(each.items())}
            for each in (proto.inputs, proto.outputs)
        )
        self._types = {key: _type(proto.inputs[key], x) for key, x in self._inputs.items()}
        self._returns = {key: _type(proto.outputs[key], x) for key, x in self._outputs.items()}
        self._shapes: dict[str, PartialShape] = {
            key: types.shape_of(info.tensor_shape) if info.HasField("tensor_shape") else parser.shape(info.name)
            for key, info in proto.inputs.items()
        }
        self._shapes |= {key: records.shape_of(self._inputs[key]) for key, x in self._shapes.items() if x is None}
        self._features: dict[str, dict[str, Feature]] = {
            key: {} for key, kind in self._types.items() if types.is_named(kind, "string")
        }
        self._parsed: dict[Output, tuple[str, str]] = {}  # the input and the feature that each is
        self._find_records()
        self._block = Block([*self._inputs.values(), *self._parsed], list(self._outputs.values()))

    def _find_records(self) -> None:
        keys = {x: key for key, x in self._inputs.items()}
        whole = Block(list(keys), list(self._outputs.values()))
        read = whole.reads()
        for step in whole.steps:
            if step.op in records.PARSERS and (key := keys.get(step.inputs[0].source(keys))) in self._features:
                if self._shapes[key] is None:
                    self._shapes[key] = () if step.op == "ParseSingleExample" else (None,)
                found = records.dense_features(step, keys) | records.densified_features(step, whole, keys)
                for x, (name, feature) in found.items():
                    if repr(self._features[key].setdefault(name, feature)) != repr(feature):  # a default may be NaN
                        raise UnsupportedError(f"it parses the feature {name!r} in two ways")
                    if x in read and x not in keys and feature.kind != "bytes":
                        self._parsed[x] = key, name

    def _lacks(self, runner: Runner) -> Iterator[str]:
        for key, kind in self._types.items():
            if not isinstance(kind, np.dtype) and key not in self._features:
                yield f"the input {key!r} of type {kind}"
        yield from (
            f"the output {key!r} of type {kind}" for key, kind in self._returns.items() if isinstance(kind, str)
        )
        is_partial = any(x.sides for x in (*self._inputs.values(), *self._outputs.values()))
        if is_partial and not any(step.op == "Exit" for step in self._block.steps):  # TF1's loops are listed below
            yield "an input or an output that exists on only one side of a branch"
        for step in self._block.all_steps():
            if step.op == "Placeholder":
                raise FormatError(f"its signature {self._name!r} needs {step.name!r}, which is none of its inputs")
            if step.op in records.PARSERS:
                yield f"{step.op} for anything but the dense numbers in an input"
            else:
                yield from runner.lacks(step)

    def custom_gradients(self) -> set[str]:
        steps = self._block.all_steps()
        return {step.name for step in steps if "_gradient_op_type" in step.attributes and not _is_silu(step)}

    def _records_spec(self, key: str) -> dict[str, TensorSpec]:
        batch, specs = [f"{key}_count".replace("|", "/") if n is None else n for n in self._shapes[key] or ()], {}
        for own, name in self._parsed.values():
            if own == key:
                kind, shape, _ = self._features[key][name]
                specs[name] = TensorSpec((*batch, *shape), np.float32 if kind == "float" else np.int64)
        return specs

    def _spec(self, key: str, dtype: DType, given: TensorSpec | None) -> TensorSpec:
        if given is not None and given.dtype != dtype:
            raise TypeError(f"the model's input {key!r} is {dtype}, not {given.dtype}")
        if given is not None:
            return given
        if (shape := self._shapes[key]) is None:
            raise NeedsValues(f"it does not say how many axes its input {key!r} has")
        return TensorSpec(shape, dtype)

    def graph(self, runner: Runner, given: Mapping[str, Tree]) -> Graph:
        """`given` has specs in place of some inputs' declared ones, or values that are to be fixed."""
        if missing := sorted(set(self._lacks(runner))):
            raise UnsupportedError(f"it needs what gputensor lacks: {', '.join(missing)}")
        specs: dict[str, Tree] = {}
        fixed: dict[str, HostArray] = {}

        def run(arguments: dict[str, Tree]) -> dict[str, Tree]:
            arguments |= {key: runner.model.constant(x) for key, x in fixed.items()}
            values = [None if key in self._features else arguments[key] for key in self._inputs]
            values += [arguments[key][name] for key, name in self._parsed.values()]
            return dict(zip(self._outputs, runner.main(self._block, values)))

        try:
            for key, kind in self._types.items():
                if not isinstance(kind, np.dtype):
                    specs[key] = self._records_spec(key)
                elif isinstance(own := given.get(key), TensorSpec | None):
                    specs[key] = self._spec(key, kind, own)
                else:
                    fixed[key] = _value(key, kind, own)
            graph = runner.model.graph(self._name, specs, run)
        except NeedsValues as error:
            cure = "To fix an input's value or its sizes, pass inputs={key: value or TensorSpec}"
            raise NeedsValues(f"{error}. {cure}") from error.__cause__
        graph._examples = examples.checked(self._features, specs)
        return graph
