"""Writes SavedModels with TensorFlow, and compares what they compute here with what they compute there."""

import numpy as np
import tensorflow as tf

import gputensor as gt

v1 = tf.compat.v1
load = gt.interop.load_saved_model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(ours, theirs, tolerance=1e-5):
    """Floats may differ by a share of the largest finite value, since sums are taken in another order."""
    ours, theirs = ours.numpy(), np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if theirs.dtype.kind in "biu":
        np.testing.assert_array_equal(ours, theirs)
    else:
        np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs[np.isfinite(theirs)]).max(initial=0))


def assert_same_results(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key in theirs:
        assert_close(ours[key], theirs[key])


def save_function(folder, f, *specs, **tracked):
    module = tf.Module()
    for name, value in tracked.items():
        setattr(module, name, value)
    module.f = tf.function(f, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder), signatures=module.f)
    return folder


def signature(inputs, outputs):
    info = v1.saved_model.utils.build_tensor_info
    return v1.saved_model.build_signature_def(*({k: info(x) for k, x in each.items()} for each in (inputs, outputs)))


def save_session(folder, build, *, as_text=False):
    """`build` makes a TF1 graph, and returns the options of its meta graph."""
    with tf.Graph().as_default(), v1.Session() as session:
        options = build()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], **options)
        builder.save(as_text)
    return folder


def serving(inputs, outputs, **options):
    return {"signature_def_map": {"serving_default": signature(inputs, outputs)}, **options}


def run_session(folder, name, **inputs):
    with tf.Graph().as_default(), v1.Session() as session:
        found = v1.saved_model.load(session, ["serve"], str(folder)).signature_def[name]
        feeds = {found.inputs[key].name: x for key, x in inputs.items()}
        return session.run({key: info.name for key, info in found.outputs.items()}, feeds)


def example(**features):
    record = tf.train.Example()
    for name, values in features.items():
        kind = {float: "float_list", int: "int64_list", bytes: "bytes_list"}[type(values[0])]
        getattr(record.features.feature[name], kind).value.extend(values)
    return record.SerializeToString()


def half_plus_two(folder, *, shape=None, resources=False, restarts=False, as_text=False):
    """Like TensorFlow Serving's model of that name: several signatures, an asset, and an init op for a string."""
    (asset := folder.with_name("note.txt")).write_text("an asset")

    def build():
        a, b, c = (v1.Variable(x, name=name, use_resource=resources) for name, x in zip("abc", (0.5, 2.0, 3.0)))
        records = v1.placeholder(tf.string, shape, name="tf_example")
        features = {"x": tf.io.FixedLenFeature([1], tf.float32), "x2": tf.io.FixedLenFeature([1], tf.float32, [0.0])}
        parsed = v1.parse_example(records, features)
        x, x2 = tf.identity(parsed["x"], "x"), tf.identity(parsed["x2"], "x2")
        y, y2, y3 = tf.add(a * x, b, "y"), tf.add(a * x, c, "y2"), tf.add(a * x2, c, "y3")
        path = tf.constant(str(asset))
        note = v1.Variable("", name="note", trainable=False, collections=[], use_resource=resources)
        signatures = {
            "regress_x_to_y": signature({"inputs": records}, {"outputs": y}),
            "regress_x_to_y2": signature({"inputs": records}, {"outputs": y2}),
            "regress_x2_to_y3": signature({"inputs": x2}, {"outputs": y3}),
            "classify_x_to_y": signature({"inputs": records}, {"scores": y}),
            "serving_default": signature({"x": x}, {"y": y}),
        }
        main_op = tf.group(note.assign(path), *([v1.saved_model.main_op.main_op()] if restarts else []))
        return {"signature_def_map": signatures, "assets_collection": [path], "main_op": main_op}

    return save_session(folder, build, as_text=as_text)
