"""Exports a graph, has `onnx.checker` look at the model, and runs that in ONNX Runtime."""

import ctypes
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import gputensor as gt
from gputensor._core import containers
from gputensor.onnx._export import save

from ..support import assert_same, kind

onnxruntime.set_default_logger_severity(4)
_STATE = onnxruntime.capi.onnxruntime_pybind11_state
FAILURES = (_STATE.Fail, _STATE.InvalidArgument, _STATE.RuntimeException)


def _given(x):
    x = x.numpy() if isinstance(x, gt.Tensor) else np.asarray(x)
    x = np.array(np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x, order="C")
    if x.dtype == gt.bfloat16:
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(x.view(np.uint16), onnx.TensorProto.BFLOAT16)
    return onnxruntime.OrtValue.ortvalue_from_numpy(x)


def _taken(x):
    if x.data_type() != "tensor(bfloat16)":
        return x.numpy().copy()
    data = ctypes.string_at(x.data_ptr(), x.tensor_size_in_bytes())
    return np.frombuffer(data, gt.bfloat16).reshape(x.shape())


class Exported:
    def __init__(self, graph, **options):
        with tempfile.TemporaryDirectory() as folder:
            save(path := Path(folder, "model.onnx"), graph, **options)
            onnx.checker.check_model(path, full_check=True)
            settings = onnxruntime.SessionOptions()
            settings.intra_op_num_threads = 1
            self.session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
            self.graph, self.model = graph, onnx.load(path)

    def run(self, feeds):
        names = [each.name for each in self.session.get_outputs()]
        found = self.session.run_with_ort_values(names, {name: _given(x) for name, x in feeds.items()})
        return dict(zip(names, map(_taken, found)))

    def __call__(self, *arguments):
        return self.run(dict(zip(self.graph.inputs, containers.leaves(arguments))))

    def check(self, *arguments, ulps=16, scale=1):
        """The error allowed is in epsilons, relative to the larger of each value and `scale`."""
        found, traced = self(*arguments).values(), self.graph._traced
        own = containers.map_leaves(lambda x: gt.asarray(x, copy=True), arguments)
        inputs = [*containers.leaves(own), *traced.captured]
        expected = [*containers.leaves(self.graph(*own)), *(inputs[place] for place in traced.written)]
        for theirs, ours in zip(found, map(gt.asarray, expected), strict=True):
            if ours.dtype.kind == "c":
                theirs = np.ascontiguousarray(theirs).view(ours.dtype)[..., 0]
            floor = ulps * scale * gt.finfo(ours.dtype).eps if kind(ours.dtype) in "fc" else 0
            assert_same(gt.asarray(theirs), ours.numpy(), ulps, atol=floor)


def check(f, *arguments, opset=18, **tolerance):
    """Traces `f` on these very arguments, and compares."""
    exported = Exported(gt.trace(f, *containers.map_leaves(gt.asarray, arguments)), opset=opset)
    exported.check(*arguments, **tolerance)
    return exported
