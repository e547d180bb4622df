"""Small ONNX models, from ONNX's text syntax."""

import numpy as np
import onnx
import onnxruntime

import gputensor as gt


def parsed(text, opset=18, weights=None):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in (weights or {}).items())
    return model


def written(folder, text, opset=18, weights=None):
    onnx.save(parsed(text, opset, weights), path := folder / "model.onnx")
    return path


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def assert_matches(path, *feeds, atol=1e-6):
    """The graph is checked as it comes back from our own format."""
    graph, peer = gt.Graph.from_bytes(gt.onnx.load(path).to_bytes()), session(path)
    for feed in feeds:
        found = graph(**feed)
        assert list(found) == [each.name for each in peer.get_outputs()]
        for ours, theirs in zip(gt.tree.leaves(found), gt.tree.leaves(peer.run(None, feed)), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours.numpy(), theirs, rtol=1e-5, atol=atol)
    return graph


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)
