"""Graphs that take serialised `tf.Example` records, without TensorFlow. `tests/saved_models` compares them with it."""

import pickle
import struct

import numpy as np
import pytest

import gputensor as gt
from gputensor._jit.examples import Feature

from ..support import python


def field(number, content):
    """In protobuf's wire format, for contents of under 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


def floats(*values):
    return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))


def ints(*values):
    return field(3, field(1, bytes(values)))


def record(**features):
    return field(1, b"".join(field(1, field(1, name.encode()) + field(2, x)) for name, x in features.items()))


def graph_with(**changes):
    weight = gt.asarray([0.5], dtype=gt.float32)

    def model(records):
        return gt.named(records["x"] * gt.named(weight, "weight"), "half") + records["shift"], records["ids"] + 0

    specs = {key: gt.TensorSpec(("n", 1), gt.float32) for key in ("x", "shift")}
    graph = gt.trace(model, specs | {"ids": gt.TensorSpec(("n", None), gt.int64)})
    features = {"x": Feature("float", (1,), None), "shift": Feature("float", (1,), [2.0])}
    features |= {"ids": Feature("int64", (None,), [-1]), "name": Feature("bytes", (), [])}
    graph._examples = {"records": features | changes}
    return graph


RECORDS = [record(x=floats(1), ids=ints(7, 8), other=ints(1)), record(x=floats(3), shift=floats(10))]


@pytest.mark.parametrize(
    "copy", [lambda g: g, lambda g: gt.Graph.from_bytes(g.to_bytes()), lambda g: pickle.loads(pickle.dumps(g))]
)
def test_records_become_tensors(copy, device):
    graph = copy(graph_with())
    for given in (RECORDS, tuple(RECORDS), np.array(RECORDS, object)):
        y, ids = graph(given)
        assert (y.dtype, y.device, y.tolist()) == (gt.float32, device, [[2.5], [11.5]])
        assert (ids.dtype, ids.tolist()) == (gt.int64, [[7, 8], [-1, -1]])
    assert [x.shape for x in graph(records=[])] == [(0, 1), (0, 0)]


def test_it_stays_an_ordinary_graph():
    graph = graph_with()
    assert graph({"x": gt.ones((1, 1), dtype=gt.float32), "shift": np.float32([[1]]), "ids": np.int64([[1]])})[0] == 1.5
    assert gt.grad(lambda weights: gt.sum(graph.apply(weights, RECORDS)[0]))(graph.weights)["weight"] == 4
    assert graph.replace("half", lambda half: -half)(RECORDS)[0].tolist() == [[1.5], [8.5]]


@pytest.mark.lenient
def test_a_compiled_call_reads_its_own_records():
    graph = graph_with()
    for f in (gt.jit(graph), gt.jit(lambda records: graph(records))):
        assert [f([record(x=floats(n))])[0].item() for n in range(4)] == [2, 2.5, 3, 3.5]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([RECORDS[0], record()], ValueError, r"model: records\[1\] lacks the feature 'x'"),
        ([record(x=ints(1))], ValueError, "has int64 values for the feature 'x', which takes float"),
        ([record(x=floats(1, 2))], ValueError, "has 2 values for the feature 'x', which takes 1"),
        ([record(x=floats(1), name=floats(1))], ValueError, "the feature 'name', which takes bytes"),
        ([RECORDS[0][:-1]], ValueError, "is not a serialised tf.Example"),
        (["text"], TypeError, "must be the bytes of a tf.Example, not str"),
        (RECORDS[0], TypeError, "must be a list of serialised tf.Example records, or a dict"),
    ],
)
def test_bad_records_are_named(given, error, message):
    with pytest.raises(error, match=message):
        graph_with()(given)


@pytest.mark.parametrize(
    "feature",
    [
        Feature("double", (1,), None),
        Feature("bytes", (1,), None),
        Feature("float", (-1,), None),
        Feature("float", (1, None), None),
        Feature("float", (None,), None),
        Feature("float", (1,), [1.0, 2.0]),
        Feature("float", (1,), ["1"]),
    ],
)
def test_a_file_cannot_hold_a_malformed_feature(feature):
    with pytest.raises(ValueError, match="could not be loaded again.*feature"):
        graph_with(x=feature).to_bytes()


def test_tensorflow_is_imported_only_to_read_a_saved_model():
    done = python(
        "import sys; sys.modules['tensorflow'] = None; import gputensor.interop as i; i.load_saved_model('x')"
    )
    assert done.stderr.endswith("reading a SavedModel needs TensorFlow: install the [tensorflow] extra\n")
