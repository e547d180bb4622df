"""Replacing parts of a graph, cutting it, and calling it with other weights."""

import pickle
import threading

import numpy as np
import pytest

import gputensor as gt

ROWS = gt.TensorSpec(("batch", 2), gt.float64)
X = [[1.0, -2.0], [3.0, 4.0]]


@pytest.fixture
def graph(device):
    first, second = gt.asarray([[1.0, 0, 2], [0, 1, 1]]), gt.asarray([[1.0], [2], [3]])

    def model(x):
        hidden = gt.named(gt.relu(gt.named(x @ gt.named(first, "first"), "sums")), "hidden")
        return {"y": hidden @ gt.named(second, "second"), "turned": hidden.T}

    return gt.trace(model, ROWS)


def lists(results):
    return gt.tree.map(lambda x: x.tolist(), results)


def reloaded(graph):
    return gt.Graph.from_bytes(graph.to_bytes())


def test_replacing_a_value_changes_all_that_follows_and_leaves_the_old_graph(graph):
    before = lists(graph(X))
    new = graph.replace("hidden", lambda sums: abs(sums))
    for each in (new, reloaded(new), pickle.loads(pickle.dumps(new))):
        assert lists(each(X)) == {"y": [[5], [41]], "turned": [[1, 3], [2, 4], [0, 10]]}
        assert each.run({"x": X}, "hidden").tolist() == [[1, 2, 0], [3, 4, 10]]
    assert lists(graph(X)) == before == {"y": [[1], [41]], "turned": [[1, 3], [0, 4], [0, 10]]}
    assert (new.inputs, new.outputs) == (graph.inputs, graph.outputs)


def test_a_replacement_gets_the_old_value_under_its_name(graph):
    assert graph.replace("y", lambda y: y + 1)(X)["y"].tolist() == [[2], [42]]
    assert graph.replace("x", lambda x: -x)(X)["y"].tolist() == [[4], [0]]
    doubled = graph.replace("turned", lambda old: old * 2, inputs="turned")(X)
    assert lists(doubled) == {"y": [[1], [41]], "turned": [[2, 6], [0, 8], [0, 20]]}


def test_a_new_head_brings_its_weights_and_the_old_ones_go(graph):
    head = gt.ones((3, 1))
    new = graph.replace("y", lambda hidden: hidden @ gt.named(head, "head"))
    assert new.weights.keys() == reloaded(new).weights.keys() == {"first", "head"}
    assert new.weights["head"] is head and new.weights["first"] is graph.weights["first"]
    slopes = gt.grad(lambda weights: new.apply(weights, X)["y"].sum())(new.weights)
    assert slopes["head"].tolist() == [[4], [4], [10]]


@pytest.mark.parametrize(
    "name, f, error, message",
    [
        ("hidden", lambda sums: sums[:, :2], ValueError, r"must have shape \('batch', 3\), not \('batch', 2\)"),
        ("hidden", lambda sums: gt.ones((2, 3)), ValueError, "must have shape"),
        ("hidden", lambda sums: sums.astype(gt.float32), TypeError, "must be float64, not float32"),
        ("hidden", lambda sums: 1.0, TypeError, "must return a tensor"),
        ("sums", lambda hidden: hidden, ValueError, "'hidden' is computed from 'sums', so this would make a cycle"),
        ("hidden", lambda absent: absent, KeyError, "no value named 'absent'"),
        ("absent", lambda x: x, KeyError, "no value named 'absent'"),
        ("hidden", lambda sums: sums.__imul__(2), ValueError, "cannot write"),
    ],
)
def test_a_bad_replacement_is_refused_at_once(graph, name, f, error, message):
    with pytest.raises(error, match=message):
        graph.replace(name, f)
    assert graph(X)["y"].tolist() == [[1], [41]]


def test_a_replacement_keeps_writes_checks_and_extensions(device):
    def f(x):
        if x[0] <= 0:
            raise ValueError("not positive")
        x += gt.named(x * 2, "step")
        return x.sum()

    graph = gt.trace(f, gt.TensorSpec([None], gt.float64))
    graph.extend(lambda step, scale: {"scaled": step * scale}, scale=gt.TensorSpec((), gt.float64))
    new = reloaded(graph.replace("step", lambda step: step * 5))
    x = gt.ones(2)
    assert new(x) == 22 and x.tolist() == [11, 11]
    assert new.run({"x": [1], "scale": 3}, "scaled").tolist() == [30]
    with pytest.raises(ValueError, match="not positive"):
        new(-x).item()
    with pytest.raises(ValueError, match="cannot depend on 'scale'"):
        graph.replace("step", lambda x, scale: x * scale)


def test_every_node_of_an_op_is_replaced(graph):
    new = graph.replace_op("matmul", lambda a, b: 2 * (a @ b))
    assert reloaded(new)(X)["y"].tolist() == [[4], [164]] and graph(X)["y"].tolist() == [[1], [41]]
    with pytest.raises(KeyError, match=r"no node of the op 'Relu'; it has \[.*'relu'"):
        graph.replace_op("Relu", gt.tanh)
    with pytest.raises(ValueError, match="the function for relu must have shape"):
        graph.replace_op("relu", gt.sum)


def test_a_function_gets_attributes_numbers_and_several_results(device):
    graph = gt.trace(lambda x: (gt.sum(x * 3, axis=0), gt.linalg.slogdet(x)[1]), gt.ones((2, 2)))
    new = graph.replace_op("sum", lambda x, axes: gt.max(x, axis=axes))
    new = new.replace_op("multiply", lambda a, b: a + b.reshape(1))
    new = new.replace_op("linalg.slogdet", lambda a: (a[0, 0], a[1, 1]))
    assert lists(new(X)) == ([6, 7], 4)


def test_ops_are_replaced_in_branches_loops_and_their_gradients(device):
    slope = gt.asarray([0.5])

    def model(activation):
        def f(x):
            step = lambda state, _: (gt.cond(state.sum() < 0, activation, lambda x: x - 4, state - 1), None)
            return (gt.scan(step, x, length=3)[0] ** 2).sum()

        return f

    leaky = lambda x: gt.where(x > 0, x, x * slope)
    for transform in (lambda f: f), gt.grad:
        graph = gt.trace(transform(model(gt.relu)), gt.TensorSpec([None], gt.float64))
        new, x = reloaded(graph.replace_op("relu", leaky)), gt.asarray([1.0, 7.0, -2.0])
        assert new(x).tolist() == transform(model(leaky))(x).tolist() != graph(x).tolist()


def test_cutting(graph):
    body, head = graph.cut(outputs={"features": "hidden"}), graph.cut("hidden", "y")
    assert list(body.weights) == ["first"] and list(head.weights) == ["second"]
    assert head.inputs == {"hidden": gt.TensorSpec(("batch", 3), gt.float64)}
    assert lists(reloaded(head)(reloaded(body)(X)["features"])) == {"y": [[1], [41]]}
    assert lists(graph.cut("sums")([[-1, 1, 1]])) == {"y": [[5]], "turned": [[0], [1], [1]]}
    assert lists(graph.cut(["hidden", "second"], "y")([[1, 1, 1]], [[1], [1], [1]])) == {"y": [[3]]}
    with pytest.raises(ValueError, match=r"also need the inputs \['x'\]"):
        graph.cut("second", "y")
    with pytest.raises(KeyError, match="no value named 'absent'"):
        graph.cut(outputs="absent")


def test_cutting_drops_the_inputs_that_it_does_not_need_but_not_their_sizes(device):
    graph = gt.trace(lambda a, b, c: {"sum": a + b.shape[0], "c": c}, ROWS, gt.TensorSpec([None], gt.int8), ROWS)
    assert list(graph.cut(outputs="sum").inputs) == ["a", "b"]
    with pytest.raises(ValueError, match="no input gives the size"):
        graph.cut("a", "sum")


def test_a_cut_keeps_an_argument_that_is_a_container(device):
    graph = gt.trace(lambda pair, z: {"y": pair[0] * 2, "other": z + 1}, (ROWS, ROWS), ROWS)
    assert lists(reloaded(graph.cut(outputs="y"))(([[1, 2]], [[0, 0]]))) == {"y": [[2, 4]]}
    with pytest.raises(ValueError, match="already has a value named 'a'"):
        graph.cut({"a": "pair.0"}, {"a": "y"})


def test_a_cut_where_a_size_is_a_quotient(device):
    def f(x):
        half = gt.named(x[1::2] * 2, "half")
        return {"later": half[::2] + half.shape[0], "uses_n": half + x.shape[0]}

    graph = gt.trace(f, gt.TensorSpec(["n"], gt.float64))
    assert reloaded(graph.cut("half", "later"))([1.0, 2, 3])["later"].tolist() == [4, 6]
    with pytest.raises(ValueError, match="no input gives the size n"):
        graph.cut("half", "uses_n")


def test_a_cut_graph_goes_on_drawing_new_numbers(device):
    rng = gt.random.default_rng(0)
    graph = gt.trace(lambda x: {"noisy": x + rng.random(x.shape)}, ROWS).cut(outputs="noisy")
    assert graph(X)["noisy"].tolist() != graph(X)["noisy"].tolist()


def test_other_weights_for_one_call(graph):
    assert graph.apply({"second": [[0], [0], [1]]}, x=X)["y"].tolist() == [[0], [10]]
    loss = lambda weights: graph.apply(weights, gt.asarray(X))["y"].sum()
    wanted = {"first": [[4, 6, 9], [2, 8, 12]], "second": [[4], [4], [10]]}
    assert lists(gt.grad(loss)(graph.weights)) == lists(gt.jit(gt.grad(loss))(graph.weights)) == wanted
    assert gt.vmap(loss)({"second": gt.stack([gt.ones((3, 1)), gt.zeros((3, 1))])}).tolist() == [18, 0]
    assert graph(X)["y"].tolist() == [[1], [41]]
    with pytest.raises(ValueError, match=r"second must have shape \(3, 1\)"):
        graph.apply({"second": gt.ones(3)}, X)
    with pytest.raises(KeyError, match="no weight named 'hidden'"):
        graph.apply({"hidden": gt.ones(3)}, X)


def test_weights_change_only_in_place(graph):
    weights = graph.weights
    for change in lambda: weights.__setitem__("second", gt.ones((3, 1))), lambda: weights.update(second=0):
        with pytest.raises(TypeError, match="change in place"):
            change()

    def step():
        weights["second"] -= 1

    step()
    gt.jit(step)()
    assert graph(X)["y"].tolist() == [[-1], [7]]
    assert type(pickle.loads(pickle.dumps(weights))) is type(gt.tree.map(abs, weights)) is dict


def test_a_function_that_calls_graphs_has_their_weights(graph):
    other = reloaded(graph)
    outer = gt.trace(lambda x: graph(x)["y"] + graph(-x)["y"] + other(x)["y"], ROWS)
    assert list(reloaded(outer).weights) == ["first", "second", "model.first", "model.second"]
    assert outer.apply({"model.second": gt.zeros((3, 1))}, X).tolist() == [[5], [41]]


def test_calls_in_progress_are_not_disturbed(graph, device):
    found = []

    def call():
        with gt.Context(device):
            found.extend(graph(np.ones((rows, 2)))["y"].tolist() == [[12]] * rows for rows in range(1, 9))

    (thread := threading.Thread(target=call)).start()
    for _ in range(8):
        assert graph.replace_op("relu", gt.negative).cut(outputs="y")([[1, 1]])["y"] == -12
    thread.join()
    assert found == [True] * 8
