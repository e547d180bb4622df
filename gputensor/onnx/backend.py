"""gputensor as an ONNX backend, in the interface of `onnx.backend.base`, for ONNX's own tests and tools like them.

It compiles a model as `load` does. One whose shapes depend on values, which no graph can hold, runs op by op.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from .._core import containers
from .._core.containers import Tree
from .._core.device import Device
from .._core.errors import DeviceError, UnsupportedError
from .._files import Graph
from .._importing.known import NeedsValues
from ._import import Imported, types

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class Prepared(base.BackendRep):  # type: ignore[misc]
    """A model that is ready to run.

    Attributes:
        graph: What it was compiled to, if anything. What that cannot take runs op by op.
    """

    def __init__(self, model: onnx.ModelProto, device: Device) -> None:
        self._model = Imported(model, device)
        self._model.check(as_graph=False)
        self._results = base.namedtupledict("Outputs", self._model.outputs)
        self.graph: Graph | None = None
        if not any(each.HasField("optional_type") for each in self._model.inputs.values()):
            try:
                self.graph = self._model.graph({})
            except NeedsValues:
                self.graph = None

    def run(self, inputs: Any, **_: object) -> tuple[Tree, ...]:
        """From one array, a list of them in the order of the model's inputs, or a dict, to NumPy arrays."""
        declared = self._model.inputs
        if not isinstance(inputs, Mapping):
            inputs = inputs if isinstance(inputs, Sequence) else [inputs]
            inputs = dict(zip(declared, inputs)) if len(inputs) == len(declared) else {}
        if inputs.keys() != declared.keys():
            raise TypeError(f"the model takes the inputs {list(declared)}")
        given = {name: types.value_for(name, declared[name], inputs[name]) for name in declared}
        if self.graph is not None:
            with contextlib.suppress(ValueError, IndexError, ZeroDivisionError):  # the graph may not suit these sizes
                return self._arrays(self.graph(**given))
        return self._arrays(self._model.eagerly(given))

    def _arrays(self, outputs: Mapping[str, Tree]) -> tuple[Tree, ...]:
        arrays = containers.map_leaves(lambda x: np.array(x.numpy()), [outputs[name] for name in self._model.outputs])
        return self._results(*arrays)  # type: ignore[no-any-return]


def _device(name: str) -> Device:
    return Device("cuda:0" if name.lower() == "cuda" else name.lower())


def supports_device(device: str) -> bool:
    """Whether this machine has a device such as "CPU", "CUDA" or "CUDA:1"."""
    try:
        _device(device)
    except (DeviceError, ValueError):
        return False
    return True


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **_: object) -> bool:
    """Whether gputensor has all of a model's ops and types."""
    try:
        Imported(model, _device(device)).check(as_graph=False)
    except UnsupportedError:
        return False
    return True


def prepare(model: onnx.ModelProto, device: str = "CPU", **_: object) -> Prepared:
    """An object whose method `run` runs the model."""
    return Prepared(model, _device(device))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **_: object) -> tuple[Tree, ...]:
    """Prepares a model and runs it once."""
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
) -> tuple[Tree, ...]:
    """Runs one node, by default in the newest opset."""
    helper, given = onnx.helper, dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
    declared = [helper.make_tensor_value_info(name, types.code_of(x.dtype), x.shape) for name, x in given.items()]
    graph = helper.make_graph([node], "node", declared, list(map(helper.make_empty_tensor_value_info, node.output)))
    opset = helper.make_opsetid(node.domain, opset_version or onnx.defs.onnx_opset_version())
    return run_model(helper.make_model(graph, opset_imports=[opset]), given, device)
