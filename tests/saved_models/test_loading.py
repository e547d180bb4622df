"""Tags, variables, TF1's graphs, and the models that cannot be loaded."""

import random
import shutil
import warnings

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import gputensor as gt
from gputensor._cli import main

from ..project.test_docs import run_page
from ..support import ROOT
from .support import (
    assert_close,
    assert_same_results,
    example,
    half_plus_two,
    load,
    normal,
    run_session,
    save_function,
    save_session,
    serving,
    signature,
    v1,
)

ROWS = tf.TensorSpec([None, 3], name="x")


def edit(folder, change):
    proto = saved_model_pb2.SavedModel.FromString((file := folder / "saved_model.pb").read_bytes())
    change(proto.meta_graphs[0])
    file.write_bytes(proto.SerializeToString())


def node(meta, name):
    return next(each for each in meta.graph_def.node if each.name == name)


@pytest.fixture
def model(tmp_path):
    return half_plus_two(tmp_path / "model", shape=[None])


def test_tags_choose_a_meta_graph(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path))
    for tags, factor in ((["serve"], 2.0), (["serve", "gpu"], 3.0)):
        with tf.Graph().as_default(), v1.Session() as session:
            x, w = v1.placeholder(tf.float32, []), v1.Variable(5.0, name="w")
            session.run(w.initializer)
            options = serving({"x": x}, {"y": factor * w * x})
            if factor == 2:
                builder.add_meta_graph_and_variables(session, tags, **options)
            else:
                builder.add_meta_graph(tags, **options)
    builder.save()
    assert load(tmp_path, "serve")["serving_default"](1.0)["y"] == 10
    assert load(tmp_path, ["gpu", "serve"])["serving_default"](1.0)["y"] == 15
    with pytest.raises(ValueError, match=r"tags \['gpu'\]; it has \['serve'\] and \['gpu', 'serve'\]"):
        load(tmp_path, ["gpu"])


@pytest.mark.parametrize("resources", [False, True])
def test_variables_are_restored_as_the_saver_says(resources, tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 5])
        a, b = (v1.Variable(normal(5, seed=n), name=name, use_resource=resources) for n, name in enumerate("ab"))
        options = {"partitioner": v1.fixed_size_partitioner(2), "use_resource": resources}
        parts = v1.get_variable("parts", [5, 2], initializer=v1.random_normal_initializer(), **options)
        saver = v1.train.Saver({"b": a, "a": b, "other": list(parts)}, sharded=True)
        return serving({"x": x}, {"a": (x * a - b) @ parts}, saver=saver)

    graph = load(save_session(tmp_path, build))["serving_default"]
    assert set(graph.weights) == {"a:0", "b", "parts/part_0", "parts/part_1"}
    assert_same_results(graph(normal(3, 5)), run_session(tmp_path, "serving_default", x=normal(3, 5)))


def test_captured_tensors_and_variables_of_one_name(device, tmp_path):
    first, second, count = tf.Variable(normal(3), name="w"), tf.Variable(normal(3, seed=1), name="w"), tf.Variable(2)
    constant = tf.constant(normal(3, 3))
    inner = tf.function(lambda x: x @ constant * first)
    f = lambda x: {"y": tf.tile(inner(inner(x)) - second, [count, 1]), "x": x}
    graph = load(save_function(tmp_path, f, ROWS, held=[first, second, count]))["serving_default"]
    assert set(graph.weights) == {"w", "w_1"}
    assert_same_results(graph(normal(2, 3)), f(normal(2, 3)))


def test_the_device_is_the_one_asked_for(model, cuda):
    assert load(model, device="cpu")["serving_default"]([[1]])["y"].device == gt.Device("cpu")
    with gt.Context("cpu"):
        assert load(model, device=cuda)["regress_x_to_y"]([example(x=[1.0])])["outputs"].device is cuda


@pytest.fixture
def old_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def test_switch_and_merge(old_control_flow, device, tmp_path):
    def build():
        x, w = v1.placeholder(tf.float32, [None, 3]), v1.Variable(normal(3), use_resource=False)
        training = v1.placeholder_with_default(False, [])
        y = tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x)
        for _ in range(20):  # each must be traced once, and not once for each side of the next
            inner = lambda y=y: tf.cond(y[0, 1] > 0, lambda: y * w, lambda: tf.ones_like(y))
            y = tf.cond(y[0, 0] > 0, inner, lambda y=y: tf.sin(y + 1))
        fed = signature({"x": x, "training": training}, {"y": tf.cond(training, lambda: 1.0, lambda: 2.0)})
        return {"signature_def_map": {"plain": signature({"x": x}, {"y": y}), "fed": fed}}

    graphs = load(save_session(tmp_path, build))
    for x in np.float32([[[1, 1, 2]], [[1, -1, 2]], [[-3, 1, 2]]]):
        assert_same_results(graphs["plain"](x), run_session(tmp_path, "plain", x=x))
    assert [graphs["fed"](x=x, training=flag)["y"].item() for flag in (True, False)] == [1, 2]


def test_what_is_kept_for_the_gradient_is_passed_over(device, tmp_path):
    def build():
        x, w = v1.placeholder(tf.float32, [None, 3]), v1.Variable(normal(3))
        step = lambda n, a: (n + 1, tf.cond(a[0, 0] > 0, lambda: tf.tanh(a * w) * a, lambda: tf.exp(a) + w))
        y = tf.while_loop(lambda n, a: n < 3, step, (0, x))[1]
        tf.gradients(y, [w])
        return serving({"x": x}, {"y": y})

    graph = load(save_session(tmp_path, build))["serving_default"]
    assert all(op in (tmp_path / "saved_model.pb").read_bytes() for op in (b"OptionalFromValue", b"TensorListPushBack"))
    assert_same_results(graph(normal(2, 3)), run_session(tmp_path, "serving_default", x=normal(2, 3)))


def test_a_list_that_grows_cannot_be_read(tmp_path):
    def f(x):
        items = tf.raw_ops.TensorListPushBack(
            input_handle=tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[3]), tensor=x[0]
        )
        return tf.raw_ops.TensorListStack(input_handle=items, element_shape=[3], element_dtype=tf.float32)

    with pytest.raises(gt.UnsupportedError, match="lists that grow"):
        load(save_function(tmp_path, f, ROWS))


def test_the_loops_of_tf1_are_refused(old_control_flow, tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [])
        return serving({"x": x}, {"y": tf.while_loop(lambda a: a < 9, lambda a: a * 2, [x])[0]})

    with pytest.raises(gt.UnsupportedError, match="Enter, Exit, LoopCond, Merge, NextIteration"):
        load(save_session(tmp_path, build))


def test_inputs_can_be_fixed_or_described(tmp_path):
    def build():
        x, n = v1.placeholder(tf.float32), v1.placeholder(tf.int32, [])
        return serving({"x": x, "n": n}, {"y": tf.reshape(x, [n, -1])})

    spec = gt.TensorSpec(["length"], gt.float32)
    with pytest.raises(gt.UnsupportedError, match="how many axes its input 'x' has.*inputs="):
        load(save_session(tmp_path, build))
    with pytest.raises(gt.UnsupportedError, match="Reshape.*depends on values"):
        load(tmp_path, inputs={"x": spec})
    with pytest.raises(KeyError, match="no input named 'z'"):
        load(tmp_path, inputs={"z": 1})
    with pytest.raises(TypeError, match="is float32, not float64"):
        load(tmp_path, inputs={"x": gt.TensorSpec([4], gt.float64)})
    assert load(tmp_path, inputs={"x": spec, "n": 2})["serving_default"]([1, 2, 3, 4])["y"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("dtype", ["DT_INVALID", "DT_FLOAT"])
def test_the_oldest_signatures_have_only_names(dtype, model):
    def forget(meta):
        for each in meta.signature_def.values():
            for info in (*each.inputs.values(), *each.outputs.values()):
                info.dtype = dtype
                info.ClearField("tensor_shape")

    edit(model, forget)
    graphs = load(model)
    assert graphs["regress_x_to_y"]([example(x=[2.0])])["outputs"] == graphs["serving_default"]([[2]])["y"] == 3


def test_all_that_is_lacking_is_listed(tmp_path):
    count = tf.Variable(0.0)

    def f(x):
        inner = tf.cond(x[0, 0] > 0, lambda: tf.unique(x[0])[0], lambda: x[0])
        rounded = tf.raw_ops.Cast(x=x, DstT=tf.bfloat16, Truncate=True)
        return inner, rounded, tf.strings.as_string(x), count.assign_add(1.0)

    with pytest.raises(gt.UnsupportedError) as error:
        load(save_function(tmp_path, f, ROWS, count=count))
    lacks = "AsString, AssignAddVariableOp, Cast with Truncate=True, Unique, the output 'output_2' of type string"
    assert str(error.value).endswith(lacks)


def test_an_attribute_from_a_later_tensorflow_is_refused(model):
    edit(model, lambda meta: setattr(node(meta, "mul").attr["saturate"], "b", True))
    with pytest.warns(UserWarning, match="'classify_x_to_y', 'regress_x_to_y', 'serving_default', .*saturate"):
        graphs = load(model)
    assert list(graphs) == ["regress_x2_to_y3", "regress_x_to_y2"]
    assert graphs["regress_x2_to_y3"]([[2]])["outputs"] == 4
    with pytest.raises(gt.UnsupportedError, match="Mul with the attribute saturate"):
        graphs["serving_default"]
    with pytest.raises(KeyError, match="no signature named 'other'"):
        graphs["other"]


def test_no_op_of_the_model_is_run(tmp_path):
    def build():
        x, w = v1.placeholder(tf.float32, []), v1.Variable(2.0)
        return serving({"x": x}, {"y": x * w}, main_op=tf.io.write_file(str(tmp_path / "written"), "by the init op"))

    folder = save_session(tmp_path / "model", build)
    assert load(folder)["serving_default"](3.0)["y"] == 6
    assert not (tmp_path / "written").exists()
    run_session(folder, "serving_default", x=3.0)
    assert (tmp_path / "written").exists()


def test_the_constants_that_an_init_op_assigns_are_used(tmp_path):
    def build():
        w, local = v1.Variable(2.0), v1.Variable(3.0, collections=[])
        return serving({}, {"y": w * local}, main_op=tf.group(w.assign(7.0), local.initializer))

    graph = load(save_session(tmp_path, build))["serving_default"]
    assert graph()["y"] == run_session(tmp_path, "serving_default")["y"] == 21


def test_a_variable_whose_value_cannot_be_read_is_refused(tmp_path):
    def build():
        w, local = v1.Variable(2.0, name="w"), v1.Variable(1.0, name="local", collections=[])
        return serving({}, {"y": w * local}, main_op=tf.group(w.assign_add(7.0)))

    with pytest.raises(gt.UnsupportedError, match="'local', which is not restored.*'w', which an init op computes"):
        load(save_session(tmp_path, build))


def test_a_custom_gradient_is_reported(tmp_path):
    rounded = tf.custom_gradient(lambda x: (tf.round(x), lambda g: g))
    with pytest.warns(UserWarning, match="custom gradients"):
        graph = load(save_function(tmp_path / "rounded", lambda x: rounded(x), ROWS))["serving_default"]
    assert_close(graph(normal(2, 3))["output_0"], np.round(normal(2, 3)))
    save_function(tmp_path / "silu", lambda x: tf.nn.silu(x), ROWS)
    with warnings.catch_warnings(action="error"):
        load(tmp_path / "silu")


def cut_short(file):
    file.write_bytes(file.read_bytes()[:-7])


def flip(file):
    file.write_bytes(bytes(byte ^ 1 for byte in file.read_bytes()))


DATA = "variables/variables.data-00000-of-00001"
DAMAGE = {
    "cut short": lambda model: cut_short(model / "saved_model.pb"),
    "no meta graph": lambda model: (model / "saved_model.pb").write_bytes(b""),
    "a folder that holds": lambda model: (model / "saved_model.pb").unlink(),
    "checkpoint is missing": lambda model: shutil.rmtree(model / "variables"),
    "checkpoint is missing or damaged": lambda model: cut_short(model / "variables/variables.index"),
    "damaged, or lacks": lambda model: (model / DATA).write_bytes(b"0"),
    "(?i)checksum": lambda model: flip(model / DATA),
    "a node 'gone'": lambda model: edit(model, lambda meta: node(meta, "y").input.append("gone")),
    "depends on itself": lambda model: edit(model, lambda meta: node(meta, "x").input.append("^y")),
    "has 1 inputs, but takes 2": lambda model: edit(model, lambda meta: node(meta, "y").input.pop()),
    "lacks its attribute T": lambda model: edit(model, lambda meta: node(meta, "y").attr.clear()),
    "declared as float64": lambda model: edit(model, lambda meta: setattr(node(meta, "y").attr["T"], "type", 2)),
    "checkpoint has": lambda model: edit(model, lambda meta: node(meta, "a").attr["shape"].shape.dim.add(size=2)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_a_format_error(message, model):
    DAMAGE[message](model)
    with pytest.raises(gt.FormatError, match=message) as error:
        load(model)
    assert str(model) in str(error.value) and not isinstance(error.value, gt.UnsupportedError)


@pytest.mark.filterwarnings("ignore:load_saved_model")
@pytest.mark.parametrize("is_tf2", [False, True])
def test_random_damage_raises_nothing_else(is_tf2, model, tmp_path):
    if is_tf2:
        w = tf.Variable(normal(3, 3))
        model = save_function(tmp_path / "tf2", lambda x: tf.map_fn(lambda row: row * w[0], x @ w), ROWS, w=w)
    data, rng, refused = (file := model / "saved_model.pb").read_bytes(), random.Random(0), 0
    for _ in range(200):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        file.write_bytes(changed)
        try:
            load(model)
        except gt.FormatError:
            refused += 1
        except ValueError as error:
            assert "no meta graph with the tags" in str(error)
    assert refused > 20


def test_a_missing_folder(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")


@pytest.mark.parametrize("name", ["run [1]", "a*b", "é"])
def test_any_name_of_a_folder(name, model):
    assert load(model.rename(model.with_name(name)))["serving_default"]([[2]])["y"] == 3


def test_show_lists_the_signatures(model, capsys):
    assert main(["show", str(model)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "tags: serve" and len(lines) == 6
    assert "  regress_x_to_y(inputs: string[None]) -> outputs: float32[None, 1]" in lines
    cut_short(model / "saved_model.pb")
    assert main(["show", str(model)]) == 1
    assert "cut short" in capsys.readouterr().err


def test_the_page_runs(device, tmp_path):
    done = run_page(ROOT / "docs" / "tensorflow.md", device, tmp_path)
    assert done.returncode == 0, done.stderr
