"""From an ONNX model to a `Graph`: read the file, look each op up in the table, and trace them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ..._api import standard as xp
from ..._core import containers
from ..._core.containers import Tree
from ..._core.device import Device, DeviceLike
from ..._core.errors import FormatError, UnsupportedError
from ..._core.settings import device_or_default
from ..._distributed.context import Context
from ..._files import Graph
from ..._importing.known import NeedsValues
from ..._importing.model import Model
from ..._jit.specs import TensorSpec
from . import types
from .parsing import Parser
from .running import Runner


class Imported:
    """A model whose ops are all known.

    Args:
        path: Of its file. Without one it can have no external data.

    Attributes:
        inputs: The declared type of each input that is not a weight.
    """

    def __init__(self, proto: onnx.ModelProto, device: Device, path: Path | None = None) -> None:
        if not proto.HasField("graph") or not proto.opset_import or not proto.graph.output:
            raise FormatError("it is not an ONNX model, or is cut short: it lacks a graph, outputs or an opset")
        self._parser, self._name = Parser(proto, path), path.stem if path else proto.graph.name or "model"
        self._model = Model(str(path or self._name), device)
        self._block = self._parser.main()
        self._notes = {each.key: each.value for each in proto.metadata_props}
        self._types = {each.name: each.type for each in proto.graph.input}
        self.inputs = {name: each for name, each in self._types.items() if name not in self._block.initializers}
        self.outputs = list(self._block.outputs)

    def check(self, *, as_graph: bool) -> None:
        """Raises one error for everything that it has and we lack."""
        missing = [*self._parser.missing, *(self._parser.shaped_by_values if as_graph else ())]
        if missing:
            kind = UnsupportedError if self._parser.missing else NeedsValues
            raise kind(f"it needs what gputensor lacks: {', '.join(sorted(missing))}")

    def graph(self, given: Mapping[str, Tree]) -> Graph:
        """`given` has specs in place of some inputs' declared ones, or values that are to be fixed."""
        self.check(as_graph=True)
        if unknown := [name for name in given if name not in self._types]:
            raise KeyError(f"the model has no input named {unknown[0]!r}; it has {list(self.inputs)}")
        is_spec = {
            name: all(isinstance(x, TensorSpec) for x in containers.leaves(each, stop=TensorSpec))
            for name, each in given.items()
        }
        specs = {
            name: types.spec_of(name, declared, given.get(name))
            for name, declared in self._types.items()
            if is_spec.get(name, name in self.inputs) and given.get(name, True) is not None
        }
        fixed = {name: types.value_for(name, self._types[name], x) for name, x in given.items() if name not in specs}

        def run(arguments: dict[str, Tree]) -> dict[str, Tree]:
            return self._run(arguments | containers.map_leaves(self._model.constant, fixed))

        try:
            graph = self._model.graph(self._name, specs, run)
        except NeedsValues as error:
            cure = "To fix an input's value or its sizes, pass inputs={name: value or TensorSpec}"
            raise NeedsValues(f"{error}. {cure}") from error.__cause__
        graph.attributes |= self._notes
        return graph

    def eagerly(self, inputs: Mapping[str, Tree]) -> dict[str, Tree]:
        """Runs it op by op, so that its shapes may depend on values."""
        with Context(device=self._model.device):
            return self._run(containers.map_leaves(lambda x: xp.asarray(x, copy=True), dict(inputs)))

    def _run(self, inputs: dict[str, Tree]) -> dict[str, Tree]:
        return dict(zip(self.outputs, Runner(self._parser, self._model).main(self._block, inputs)))


def load(
    path: str | os.PathLike[str] | onnx.ModelProto,
    device: DeviceLike | None = None,
    *,
    inputs: Mapping[str, Tree] | None = None,
) -> Graph:
    """An ONNX model as a `Graph`, which takes the model's inputs by name and returns a dict of its outputs.

    It runs no code from the file. A damaged one is a `FormatError`, and one with ops that gputensor lacks is an
    `UnsupportedError` that lists them all.

    Args:
        path: Of its file. A model in memory serves too, unless it has external data.
        device: By default, the default one.
        inputs: By an input's name, a `TensorSpec` in place of the one that the file declares, or a value. An input with
            a value is no parameter of the graph, and shapes may depend on it.
    """
    if isinstance(path, onnx.ModelProto):
        return Imported(path, device_or_default(device)).graph(inputs or {})
    if isinstance(path, bytes) and b"\0" in path:
        raise TypeError("onnx.load: expected a path; for a model's bytes, pass onnx.load_model_from_string(data)")
    path, place = Path(os.fsdecode(path)), device_or_default(device)
    try:
        try:
            proto = onnx.load_model_from_string(path.read_bytes())
        except DecodeError as error:
            raise FormatError(f"it is not an ONNX model, or is damaged or cut short ({error})") from None
        return Imported(proto, place, path).graph(inputs or {})
    except FormatError as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else FormatError
        raise kind(f"cannot load {str(path)!r}{' with these inputs' * bool(inputs)}: {error}") from error.__cause__
