"""The model's interface, its files, and what `onnx.save` refuses."""

import numpy as np
import onnx
import onnxruntime
import pytest

import gputensor as gt
from gputensor._core.op import OPS
from gputensor._extending import libraries
from gputensor.onnx._export import files, save

from ..support import DTYPES, assert_same
from .exported import FAILURES, Exported, check

VECTOR = gt.TensorSpec(("n",), gt.float64)


def described(values):
    dims = lambda x: [d.dim_value if d.HasField("dim_value") else d.dim_param for d in x.type.tensor_type.shape.dim]
    return {x.name: dims(x) for x in values}


def layer(width=2):
    weight = gt.asarray(np.random.default_rng(0).normal(size=(width, 3)))

    def model(x):
        hidden = gt.named(gt.relu(x @ gt.named(weight, "fc.weight")), "hidden")
        return {"total": gt.sum(hidden, axis=1), "rest": hidden[1:]}

    return gt.trace(model, gt.TensorSpec(("batch", width), gt.float64))


def test_names_and_open_sizes():
    exported = Exported(layer())
    graph = exported.model.graph
    assert described(graph.input) == {"x": ["batch", 2]}
    assert described(graph.output) == {"total": ["batch"], "rest": ["batch - 1", 3]}
    assert [x.name for x in graph.initializer] == ["fc.weight"]
    assert graph.name == "model" and any(node.output == ["hidden"] for node in graph.node)
    exported.check(np.ones((4, 2)))


def test_containers_numbers_and_results_that_are_inputs():
    def f(params, x):
        y = x * params["w"]
        return [y, y, x, {"count": x.shape[0] // 2, "scale": x.shape[0] ** -0.5}, 3, None]

    exported = Exported(gt.trace(f, {"w": gt.ones(1), "unused": gt.ones(2)}, gt.TensorSpec((None,), gt.float64)))
    assert described(exported.model.graph.input) == {"params.w": [1], "params.unused": [2], "x": [""]}
    found = exported.run({"params.w": [2.0], "params.unused": [0.0, 0.0], "x": np.ones(4)})
    assert {name: x.tolist() for name, x in found.items()} == {
        **{"output.0": [2] * 4, "output.1": [2] * 4, "output.2": [1] * 4},
        **{"output.3.count": 2, "output.3.scale": 0.5, "output.4": 3},
    }


def test_arithmetic_on_sizes():
    def f(x):
        n = x.shape[0]
        return gt.mean(x), gt.full(2, (5 - n) // 3), gt.full(2, abs(5 - n) % 4), x[: n // 2], x * (1 / n)

    exported = Exported(gt.trace(f, VECTOR))
    for size in 2, 5, 9:
        exported.check(np.arange(size) + 1.0)


@pytest.mark.parametrize(
    "f, sizes, words",
    [
        (lambda x, y: x + y, (3, 1), r"y must have shape \(n,\)"),
        (lambda x, y: x[2:] + y[:-2], (1, 1), "it was traced for sizes where"),
        (lambda x, y: x[-3] + y, (2, 2), "out of bounds"),
        (lambda x, y: gt.max(x) + y, (0, 0), "max: no elements"),
    ],
)
def test_sizes_that_the_graph_refuses_fail_the_model(f, sizes, words):
    exported = Exported(graph := gt.trace(f, VECTOR, VECTOR))
    exported.check(np.arange(4.0), np.ones(4))
    with pytest.raises((ValueError, IndexError)):
        graph(*map(gt.ones, sizes))
    with pytest.raises(FAILURES, match=words):
        exported(*map(np.ones, sizes))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_as_input_weight_and_output(dtype):
    values = (np.arange(6).reshape(2, 3) * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype)
    weight = gt.asarray(values[::-1])
    exported = check(lambda x: (x * weight).T, values, ulps=0)
    assert described(exported.model.graph.output) == {"output": [3, 2] + [2] * (dtype.kind == "c")}


def test_a_training_step_gives_its_new_state():
    weight = gt.ones(2)
    optimiser = gt.optim.SGD(weight, lr=0.25)

    def step(x):
        x *= 2
        loss, slope = gt.value_and_grad(lambda w: gt.sum(w * w * x))(gt.named(weight, "w"))
        optimiser.step(slope)
        return {"loss": loss}

    exported = Exported(gt.trace(step, gt.ones(2)))
    first = exported.run({"x": [0.5, 0.25]})
    assert (first["x.updated"].tolist(), first["w.updated"].tolist(), first["loss"]) == ([1, 0.5], [0.5, 0.75], 1.5)
    assert exported.run({"x": [0.5, 0.25], "w": first["w.updated"]})["w.updated"].tolist() == [0.25, 0.5625]
    assert weight.tolist() == [1, 1]


def test_a_graph_on_a_gpu(cuda):
    weight = gt.linspace(0, 1, 3)

    def f(x):
        y = gt.scan(lambda s, row: (s * row + weight, None), x, x)[0]
        return gt.sum(y.to_device("cpu"))

    check(gt.value_and_grad(f), np.arange(3.0))


def test_a_loaded_graph(tmp_path):
    slope = gt.grad(lambda x: gt.sum(gt.scan(lambda s, row: (s * row, s), 1.0, x)[1]))
    gt.save(tmp_path / "graph", gt.trace(slope, VECTOR))
    Exported(gt.load(tmp_path / "graph")).check(np.arange(4.0))


def looping(x):
    y = x.copy()
    y[1:] += gt.nn.softmax(x[:-1])
    while gt.sum(y) < 100:
        y = y * 2
    return {"y": gt.scan(lambda s, row: (s + row, s), 0.0, y)[1], "best": gt.argmax(y)}


def test_a_round_trip(tmp_path):
    for graph, x in (layer(), gt.ones((4, 2))), (gt.trace(looping, VECTOR), gt.linspace(0, 1, 5)):
        graph.attributes |= {"licence": "MIT", "epochs": 3}
        save(tmp_path / "model.onnx", graph)
        loaded = gt.onnx.load(tmp_path / "model.onnx")
        assert loaded.attributes == {"licence": "MIT"}
        assert loaded.inputs == graph.inputs and loaded.weights.keys() == graph.weights.keys()
        for name, value in graph(x).items():
            assert_same(loaded(x)[name], value.numpy(), ulps=8)
        Exported(loaded).check(x)


@pytest.mark.parametrize("opset", [13, 17, 21, 25])
def test_other_opsets(opset):
    exported = check(looping, np.linspace(0, 1, 5), opset=opset)
    assert [each.version for each in exported.model.opset_import] == [opset]


def test_one_error_lists_all_that_has_no_form(tmp_path):
    def f(x, k):
        y = gt.cond(k[0] > 0, lambda: gt.linalg.svdvals(x), lambda: gt.linalg.eigvalsh(x))
        return gt.nextafter(y, y + 1), k & 1, gt.sort(x * 1j)

    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(gt.UnsupportedError) as caught:
        save(path, gt.trace(f, gt.eye(2), gt.arange(2)), opset=17)
    lines = [line.strip().partition(f", at {__file__}:") for line in str(caught.value).splitlines()[1:]]
    assert all(number.isdigit() for _, _, number in lines)
    assert [what for what, _, _ in lines] == [
        "linalg.svd of float64",
        "linalg.eigh of float64",
        "nextafter of float64 before opset 26",
        "bitwise_and of int64 before opset 18",
        "sort of complex128",
    ]
    assert path.read_text() == "old" and [*tmp_path.iterdir()] == [path]


def test_a_parallel_device_is_refused(tmp_path):
    pair = gt.parallel.ParallelDevice(["cpu", "cpu"])
    graph = gt.trace(lambda x: pair.unpack(gt.parallel.all_reduce(x.to_device(pair))), gt.ones(2))
    with pytest.raises(gt.UnsupportedError, match="all_reduce of float64 on a parallel device"):
        save(tmp_path / "model.onnx", graph)


def test_users_ops(tmp_path):
    known = set(OPS)
    try:
        leaky = gt.ops.elementwise("exported_leaky", lambda x: gt.where(x > 0, x, x / 4))
        twice = gt.ops.define("exported_twice", numpy=lambda x: 2 * x)
        check(lambda x: leaky(x), np.array([-1.0, 2.0]))
        with pytest.raises(gt.UnsupportedError, match="exported_twice of float64"):
            save(tmp_path / "model.onnx", gt.trace(lambda x: twice(x), VECTOR))
    finally:
        for name in set(OPS) - known:
            del libraries.FUNCTIONS[name], OPS[name]


@pytest.mark.parametrize(
    "graph, options, error, words",
    [
        (lambda: gt.exp, {}, TypeError, "expected a Graph, got"),
        (layer, {"opset": 12}, ValueError, "opset must be an integer from 13"),
        (lambda: gt.trace(lambda x: None, VECTOR), {}, ValueError, "returns no tensor"),
        (lambda: gt.trace(lambda x: (x, "a"), VECTOR), {}, TypeError, "output.1 is a str"),
    ],
)
def test_bad_arguments(tmp_path, graph, options, error, words):
    with pytest.raises(error, match=words):
        save(tmp_path / "model.onnx", graph(), **options)
    assert not [*tmp_path.iterdir()]


def test_large_weights_go_beside_the_model(tmp_path, monkeypatch):
    graph, path, x = layer(1000), tmp_path / "model.onnx", np.ones((2, 1000))
    save(path, graph)
    assert [*tmp_path.iterdir()] == [path]
    monkeypatch.setattr(files, "LARGEST_MODEL", 20_000)
    with pytest.raises(ValueError, match="allow external_data"):
        save(path, graph, external_data=False)
    save(path, graph)
    assert path.stat().st_size < 20_000 and (tmp_path / "model.onnx.data").stat().st_size == 24_000
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(path).run(["total"], {"x": x})[0], graph(x)["total"].numpy()
    )


def test_a_failure_leaves_both_old_files(tmp_path, monkeypatch):
    save(tmp_path / "model.onnx", layer(1000), external_data=True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full_disk(values):
        raise OSError("no space left")

    monkeypatch.setattr(files, "_bytes", full_disk)
    with pytest.raises(OSError, match="no space"):
        save(tmp_path / "model.onnx", layer(2000), external_data=True)
    assert len(before) == 2 and {path: path.read_bytes() for path in tmp_path.iterdir()} == before
