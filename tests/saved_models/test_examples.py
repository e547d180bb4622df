"""Signatures that take serialised `tf.Example` records."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import gputensor as gt

from ..support import python
from .support import assert_same_results, example, half_plus_two, load, run_session, save_function

RECORDS = [example(x=[float(n)]) for n in range(4)]


@pytest.mark.parametrize("form", [{}, {"resources": True}, {"restarts": True}, {"as_text": True}], ids=str)
def test_half_plus_two(form, device, tmp_path):
    graphs = load(folder := half_plus_two(tmp_path / "model", **form))
    y = graphs["regress_x_to_y"](RECORDS)["outputs"]
    assert (y.dtype, y.device, y.tolist()) == (gt.float32, device, [[2], [2.5], [3], [3.5]])
    column = np.float32([[1], [5]])
    given = {"regress_x2_to_y3": {"inputs": column}, "serving_default": {"x": column}}
    assert len(graphs) == 5
    for name, graph in graphs.items():
        inputs = given.get(name, {"inputs": RECORDS})
        assert_same_results(graph(**inputs), run_session(folder, name, **inputs))
        assert graph.weights["a"] is graphs["serving_default"].weights["a"]


def test_it_is_an_ordinary_graph(device, tmp_path):
    graph = load(half_plus_two(tmp_path / "model"))["regress_x_to_y"]
    assert graph.inputs == {"inputs.x": gt.TensorSpec(("inputs_count", 1), gt.float32)}
    slopes = gt.grad(lambda weights: gt.sum(graph.apply(weights, RECORDS)["outputs"]))(graph.weights)
    assert {name: x.item() for name, x in slopes.items()} == {"a": 6, "b": 4}
    assert gt.grad(lambda x: gt.sum(graph({"x": x})["outputs"]))(gt.ones((1, 1), dtype=gt.float32)).tolist() == [[0.5]]
    assert graph.replace("x", lambda x: -x)(RECORDS[2:])["outputs"].tolist() == [[1], [0.5]]
    assert graph.cut(outputs="mul")({"x": [[3]]})["mul"].tolist() == [[1.5]]
    assert pickle.loads(pickle.dumps(graph))(inputs=RECORDS[:1])["outputs"].tolist() == [[2]]
    assert graph([])["outputs"].shape == (0, 1)


def test_a_saved_graph_needs_no_tensorflow(tmp_path):
    gt.save(file := tmp_path / "model.safetensors", load(half_plus_two(tmp_path / "model")))
    done = python(f"""
import sys
sys.modules["tensorflow"] = None
import gputensor as gt
print(gt.load({str(file)!r})["regress_x_to_y"]({RECORDS!r})["outputs"].tolist())
""")
    assert done.stdout == "[[2.0], [2.5], [3.0], [3.5]]\n", done.stderr


FEATURES = {
    "age": tf.io.FixedLenFeature([], tf.int64),
    "grid": tf.io.FixedLenFeature([2, 2], tf.float32, [[1, 2], [3, np.nan]]),
    "pairs": tf.io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True, default_value=-1.0),
    "ids": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    "name": tf.io.FixedLenFeature([], tf.string, "none"),
    "tags": tf.io.VarLenFeature(tf.string),
    "words": tf.io.VarLenFeature(tf.int64),
}


def numbers(records):
    parsed = tf.io.parse_example(records, FEATURES)
    return {key: parsed[key] * 2 for key in ("age", "grid", "pairs", "ids")} | {
        "words": tf.sparse.to_dense(parsed["words"], -5)
    }


def with_empty(name, kind):
    record = tf.train.Example.FromString(example(age=[1]))
    feature = record.features.feature[name]
    if kind:
        getattr(feature, kind).SetInParent()
    return record.SerializeToString()


@pytest.fixture(scope="module")
def parsing(tmp_path_factory):
    folder = save_function(tmp_path_factory.mktemp("parsing"), numbers, tf.TensorSpec([None], tf.string))
    return gt.Graph.from_bytes(load(folder)["serving_default"].to_bytes())


@pytest.mark.parametrize(
    "records",
    [
        [example(age=[-(2**61)], other=[1.0], tags=[b"a", b"b"], name=[b"\xff"])],
        [example(age=[1], pairs=[1.0, 2.0, 3.0, 4.0]), example(age=[2], grid=[5.0] * 4, ids=[7, 8, 9])],
        [example(age=[1], words=[4]), example(age=[2]), example(age=[3], words=[5, 6, 7])],
        [example(age=[1], ids=[1]) + example(age=[2])],  # messages that are joined are merged
        [with_empty("grid", None), with_empty("pairs", "float_list"), with_empty("ids", None)],
    ],
)
def test_records_are_parsed_as_tensorflow_does(records, parsing):
    assert_same_results(parsing(records), numbers(records))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (b"", "lacks the feature 'age'"),
        (example(age=[1.0]), "float values for the feature 'age'"),
        (example(age=[1, 2]), "2 values for the feature 'age'"),
        (example(age=[1], pairs=[1.0]), "a multiple of 2"),
        (example(age=[1], name=[3]), "int64 values for the feature 'name'"),
        (with_empty("grid", "float_list"), "0 values for the feature 'grid'"),
        (example(age=[1])[:-1], "not a serialised"),
    ],
)
def test_what_tensorflow_refuses_is_refused(record, message, parsing):
    with pytest.raises(tf.errors.InvalidArgumentError):
        numbers([record])
    with pytest.raises(ValueError, match=rf"records\[1\] .*{message}"):
        parsing([example(age=[1]), record])


@pytest.mark.parametrize("is_old", [False, True])
def test_a_signature_of_one_record(is_old, tmp_path):
    def f(record):
        if not is_old:
            return tf.io.parse_single_example(record, {"age": FEATURES["age"]})
        options = {"num_sparse": 0, "sparse_keys": [], "sparse_types": [], "dense_keys": ["age"], "dense_shapes": [[]]}
        default = tf.constant([], tf.int64)
        return {"age": tf.raw_ops.ParseSingleExample(serialized=record, dense_defaults=[default], **options)[3][0]}

    graph = load(save_function(tmp_path, f, tf.TensorSpec([], tf.string)))["serving_default"]
    assert_same_results(graph(example(age=[3])), f(example(age=[3])))
    with pytest.raises(TypeError, match="one serialised"):
        graph([example(age=[3])])


def test_the_first_op_for_parsing(tmp_path):
    def f(records):
        options = {"names": [], "sparse_keys": ["s"], "sparse_types": [tf.int64], "dense_shapes": [[1], [2]]}
        defaults = [tf.constant([]), tf.constant([8, 9], tf.int64)]
        dense = tf.raw_ops.ParseExample(serialized=records, dense_keys=["x", "k"], dense_defaults=defaults, **options)
        return dict(zip("xk", dense.dense_values))

    graph = load(save_function(tmp_path, f, tf.TensorSpec([None], tf.string)))["serving_default"]
    assert_same_results(graph(RECORDS), f(RECORDS))


@pytest.mark.parametrize("read", [lambda x: tf.shape(x["tags"].values), lambda x: tf.strings.length(x["name"])])
def test_sparse_features_and_strings_are_refused(read, tmp_path):
    save_function(tmp_path, lambda x: read(tf.io.parse_example(x, FEATURES)), tf.TensorSpec([None], tf.string))
    with pytest.raises(gt.UnsupportedError, match="ParseExampleV2 for anything but the dense numbers"):
        load(tmp_path)
