"""Writes a graph as an ONNX model.

`interface` gives the model its inputs and outputs, and `programs` walks the nodes. Each op has a rule in the `table`,
or an expansion into other ops, or a scalar form that `scalars` renders. They all add to a `builder`, which `protos`
and `files` write out.
"""

from __future__ import annotations

import os

import onnx

from ..._core.dispatch import untransformed
from ..._core.errors import UnsupportedError
from ..._core.fp_errors import quietly
from ..._jit.graph import Graph
from . import builder, files, interface, protos

_OLDEST_OPSET = 13


def save(path: str | os.PathLike[str], graph: Graph, *, opset: int = 18, external_data: bool | None = None) -> None:
    """Writes a graph as an ONNX model, with the present values of the tensors that it has captured.

    The file appears whole or not at all. If some ops have no ONNX form, an `UnsupportedError` lists them all.

    Args:
        opset: The version of ONNX's operators, from 13.
        external_data: Whether the weights go to a second file, whose name is the model's followed by `.data`. By
            default they do if the model would pass 2 GiB.
    """
    path, newest = os.fsdecode(path), onnx.defs.onnx_opset_version()
    if not isinstance(graph, Graph):
        raise TypeError(f"onnx.save: expected a Graph, got {type(graph).__name__}; make one with gputensor.trace")
    if type(opset) is not int or not _OLDEST_OPSET <= opset <= newest:
        raise ValueError(f"onnx.save: opset must be an integer from {_OLDEST_OPSET} to {newest}, got {opset!r}")
    with untransformed(), quietly():
        interface.build(b := builder.Builder(opset), graph)
    if b.refused:
        listed = "".join(f"\n  {what}{where}" for what, where in b.refused.items())
        raise UnsupportedError(f"onnx.save: these ops of {graph.name} have no ONNX form:{listed}")
    writer = protos.Writer(b, graph.name)
    onnx.helper.set_model_props(writer.model, {str(k): x for k, x in graph.attributes.items() if isinstance(x, str)})
    files.write(path, writer, external_data)
