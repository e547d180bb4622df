"""Models of one node, loaded by gputensor and by ONNX Runtime."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import gputensor as gt

from .models import session


class Input(NamedTuple):
    """An operand that each call supplies. A string in its shape is an open size."""

    shape: tuple
    dtype: str = "float32"


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def model_of(op, *operands, opset=19, outputs=1, domain="", **attributes):
    """Each operand is an `Input`, values that the model stores, or None."""
    names, results = ["" if x is None else f"x{n}" for n, x in enumerate(operands)], [f"y{n}" for n in range(outputs)]
    inputs, stored = [], []
    for name, x in zip(names, operands):
        if isinstance(x, Input):
            inputs.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), x.shape)
            )
        elif name:
            stored.append(numpy_helper.from_array(np.asarray(x), name))
    node = helper.make_node(op, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], op, inputs, list(map(helper.make_empty_tensor_value_info, results)), stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(domain, opset)], ir_version=10)


class Node:
    """What `model_of` makes, loaded and then passed through our own format. It takes its inputs by position."""

    def __init__(self, op, *operands, **settings):
        self.model = model_of(op, *operands, **settings)
        self._inputs = [each.name for each in self.model.graph.input]
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(self.model, path := Path(folder, "node.onnx"))
            self.graph = gt.Graph.from_bytes(gt.onnx.load(path).to_bytes())

    def __call__(self, *inputs):
        found = self.graph(**dict(zip(self._inputs, inputs, strict=True)))
        return [found[each.name] for each in self.model.graph.output]

    def check(self, *inputs, tolerance=1e-5):
        """That ONNX Runtime gives the same. Integers must be equal."""
        for found, wanted in zip(self(*inputs), peer(self.model, dict(zip(self._inputs, inputs))), strict=True):
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(found.numpy(), wanted, rtol=tolerance, atol=tolerance, strict=True)
            else:
                np.testing.assert_array_equal(found.numpy(), wanted, strict=True)


def peer(model, inputs):
    return session(model.SerializeToString()).run(None, inputs)
