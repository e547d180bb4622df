"""`trace` and `Graph`."""

import numpy as np
import pytest

import gputensor as gt
from gputensor._compiler import executable

from ..support import assert_same


def spec(*shape, dtype=gt.float64):
    return gt.TensorSpec(shape, dtype)


def model(x, w):
    hidden = gt.named(gt.relu(x @ w), "hidden")
    return gt.named(gt.mean(hidden, axis=0), "average") + 1


@pytest.fixture
def graph():
    return gt.trace(model, spec(None, 2), spec(2, "k"))


X, W = np.array([[1.0, -1.0], [2.0, 1.0]]), np.array([[1.0, 0.0, 2.0], [1.0, 1.0, -1.0]])


def test_shapes_are_inferred(graph):
    assert graph.inputs == {"x": spec(None, 2), "w": spec(2, "k")}
    assert (graph.outputs, graph.names["hidden"]) == (spec("k"), spec(None, "k"))
    joined = gt.trace(lambda x: gt.concat([x, x[1:]]).reshape(-1), spec("n", 3))
    assert joined.outputs == spec("6*n - 3")


def test_nothing_runs(simulator):
    with simulator.count() as counts:
        gt.trace(gt.grad(lambda x, w: gt.sum(model(x, w))), spec(1 << 30, 2), spec(2, 1 << 30))
    assert (counts.launches, counts.allocations) == (0, 0)


@pytest.mark.parametrize(
    ("f", "specs", "message"),
    [
        (gt.matmul, [spec(None, 2), spec(3, 4)], "inner sizes differ"),
        (gt.add, [spec("n"), spec("m")], r"\(n,\) and \(m,\)"),
        (gt.add, [spec("n"), spec(3)], "cannot be broadcast"),
        (lambda x: x.reshape(3, 2), [spec("n")], "cannot take the shape"),
    ],
)
def test_mismatches_are_found_when_it_is_built(f, specs, message):
    with pytest.raises(ValueError, match=message):
        gt.trace(f, *specs)


OPEN = [
    lambda x: gt.nn.softmax(x, 0),
    lambda x: gt.nn.layer_norm(x),
    lambda x: gt.nn.cross_entropy(x, gt.argmax(x, axis=1)),
    lambda x: gt.var(x, axis=0) + gt.mean(x),
    lambda x: x.T.reshape(-1) / x.shape[0],
    lambda x: x[1:] - x[:-1] + x[-1],
    lambda x: gt.concat([x, gt.zeros_like(x)], axis=1)[:, ::-1],
    lambda x: gt.stack([x, x * 2]).reshape(x.shape[0], 2, -1),
    lambda x: gt.tril(x @ x.T) * gt.arange(x.shape[0]),
    lambda x: gt.cumulative_sum(gt.sort(x, axis=0), axis=1),
    lambda x: x[[0, 0]] + gt.tile(x, (2, 1))[0],
    lambda x: gt.einsum("ij,kj->ik", x, x) + gt.eye(x.shape[0]),
]


@pytest.mark.parametrize("f", OPEN)
def test_open_sizes_with_gradients(f):
    slope = lambda f: gt.grad(lambda x: gt.sum(gt.sin(f(x))))
    graph, graph_of_slope = gt.trace(f, spec("n", "m")), gt.trace(slope(f), spec("n", "m"))
    for shape in ((3, 4), (1, 2)):
        x = gt.asarray(np.random.default_rng(0).normal(size=shape))
        assert_same(graph(x), f(x).numpy(), 64, atol=1e-14)
        for found in (slope(graph)(x), graph_of_slope(x)):
            assert_same(found, slope(f)(x).numpy(), 64, atol=1e-13)


def test_what_was_assumed_of_a_size_is_checked():
    graph = gt.trace(lambda x: x * 2 if x.shape[0] > 4 else x, spec("n"))
    assert graph(gt.ones(5)).tolist() == [2] * 5
    with pytest.raises(ValueError, match="traced for sizes where"):
        graph(gt.ones(4))
    with pytest.raises(gt.TracingError, match="value of n"):
        gt.trace(lambda x: [x[i] for i in range(x.shape[0])], spec("n"))


@pytest.mark.parametrize(
    ("f", "size"),
    [
        (lambda x: x * (x.shape[0] == 2), 2),
        (lambda x: x * (x.shape != (2,)), 2),
        (lambda x: x * bool(x.shape[0]), 0),
        (lambda x: x.squeeze(), 1),
    ],
)
def test_a_size_that_was_taken_to_differ_is_checked(f, size):
    graph = gt.trace(f, spec("n"))
    assert graph(gt.ones(3)).tolist() == f(gt.ones(3)).tolist()
    with pytest.raises(ValueError, match="traced for sizes where"):
        graph(gt.ones(size))


def test_it_is_a_function_like_any_other(device):
    graph = gt.trace(model, spec(None, 2), spec(2, "k"))
    expected = np.maximum(X @ W, 0).mean(0) + 1
    again = gt.trace(graph, spec(2, 2), spec(2, None))
    for f in (graph, again, gt.jit(graph), lambda x, w: graph(w=w, x=x)):
        assert_same(f(X, W), expected)
    assert graph(X[:1].tolist(), W[:, :1]).tolist() == [1]
    assert_same(gt.grad(lambda w: gt.sum(graph(X, w)))(W), gt.grad(lambda w: gt.sum(model(X, w)))(W).numpy())


def test_bad_calls(graph):
    with pytest.raises(ValueError, match=r"x must have shape \(None, 2\)"):
        graph(W, W)
    with pytest.raises(TypeError, match="must be float64, not float32"):
        graph(X.astype(np.float32), W)
    with pytest.raises(TypeError, match="takes the arguments"):
        graph(X)
    with pytest.raises(ValueError, match="n is 2"):
        gt.trace(gt.add, spec("n"), spec("n"))(gt.ones(2), gt.ones(1))
    with pytest.raises(ValueError, match="dimension"):
        spec(-1)


def test_containers_captured_tensors_and_writes():
    bias = gt.zeros(2)

    def step(params, x):
        params["w"] -= x
        return params["w"] + bias

    graph, w = gt.trace(step, {"w": spec(2)}, spec(2)), gt.ones(2)
    bias += 10
    assert (list(graph.inputs), graph({"w": w}, gt.ones(2)).tolist(), w.tolist()) == (
        ["params.w", "x"],
        [10, 10],
        [0, 0],
    )


def test_run_does_only_what_the_fetches_need(device):
    def f(x, i):
        return {"double": x * 2, "picked": gt.named(x + 1, "shifted")[i]}

    graph = gt.trace(f, spec(None), spec(dtype=gt.int64))
    assert graph.run({"x": [1.0]}, "double").tolist() == [2]
    assert [each.tolist() for each in graph.run({"x": [1.0], "i": 99}, ["shifted", "double"])] == [[2], [2]]
    assert graph.run({"shifted": [5.0, 6.0], "i": 1}, "picked") == 6
    with pytest.raises(ValueError, match=r"needs a feed for \['i'\]"):
        graph.run({"x": [1.0]}, "picked")
    with pytest.raises(KeyError, match="no value named 'triple'"):
        graph.run({}, "triple")


def test_extending_compiles_nothing_old_again(graph, monkeypatch):
    feeds, built, build = {"x": X, "w": W}, [], executable.Executable.__init__
    monkeypatch.setattr(executable.Executable, "__init__", lambda *given: built.append(build(*given)))
    before, hidden = graph(X, W), graph.run(feeds, "hidden")
    graph.extend(lambda hidden, target: {"loss": gt.sum((hidden - target) ** 2)}, target=spec("k"))
    assert_same(graph(X, W), before.numpy())
    assert_same(graph.run(feeds, "hidden"), hidden.numpy())
    assert len(built) == 2
    assert graph.run(feeds | {"target": np.ones(3)}, "loss") == gt.sum((hidden - 1) ** 2)
    with pytest.raises(ValueError, match="already has a value named 'loss'"):
        graph.extend(lambda x: {"loss": x + 1})
    with pytest.raises(KeyError, match="no value named 'y'"):
        graph.extend(lambda y: {"z": y})


def test_it_describes_itself(graph):
    graph.attributes["author"] = "tests"
    text, line = repr(graph), model.__code__.co_firstlineno + 1
    assert (graph.name, graph.attributes) == ("model", {"author": "tests"})
    assert text.startswith("graph model(x: float64[") and f"matmul(x, w)  # test_graphs.py:{line}" in text
    assert [(node.op, node.inputs, node.line) for node in graph.nodes[:1]] == [("matmul", (0, 1), (__file__, line))]
    assert graph.to_dot().count("->") == sum(len(node.inputs) for node in graph.nodes)


def test_names_are_nothing_outside_a_graph():
    f = lambda x: sum(gt.named(x * turn, "step") for turn in range(3))
    assert f(gt.ones(1)).tolist() == gt.jit(f)(gt.ones(1)).tolist() == [3]
    with pytest.raises(ValueError, match="already has a value named 'step'"):
        gt.trace(f, spec(1))


def test_a_write_changes_the_value_that_was_fed(device):
    def f(x):
        hidden = gt.named(x * 2, "hidden")
        hidden[0] = 0
        hidden += 1
        return {"out": hidden * 1}

    graph = gt.trace(f, spec(2))
    assert graph(gt.ones(2))["out"].tolist() == [1, 3]
    assert graph.run({"hidden": [5.0, 7]}, "out").tolist() == [1, 8]


def test_what_an_extension_assumes_binds_only_its_own_values():
    graph = gt.trace(lambda x: {"double": x * 2}, spec("n"))
    graph.extend(lambda double: {"head": double[:3] * 1})
    assert graph(gt.ones(1))["double"].tolist() == graph.run({"x": [1.0]}, "double").tolist() == [2]
    with pytest.raises(ValueError, match="traced for sizes where"):
        graph.run({"x": [1.0]}, "head")
