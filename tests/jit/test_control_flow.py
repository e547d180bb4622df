"""`cond`, `while_loop` and `scan` mean the same eagerly and traced, and so do their gradients."""

import numpy as np
import pytest

import gputensor as gt
from gputensor.testing import check_grads

from ..support import assert_same


@pytest.fixture(params=["eager", "fused", "interpret"])
def wrap(request):
    return (lambda f: f) if request.param == "eager" else lambda f: gt.jit(f, engine=request.param)


def branch(x, w):
    return gt.cond(gt.sum(x) > 0, lambda x: gt.sin(x) * w, lambda x: x * x, x)


def newton(a):
    return gt.while_loop(lambda x: gt.max(abs(x * x - a)) > 1e-13, lambda x: (x + a / x) / 2, a)


def recurrent(w, xs):
    def step(h, x):
        h = gt.tanh(w * h + x)
        return h, {"square": h * h}

    h, ys = gt.scan(step, gt.zeros_like(w), xs)
    return h, ys["square"]


def nested(xs):
    def step(total, x):
        def body(state):
            turn, y = state
            return turn + 1, gt.cond(turn % 2 == 0, lambda y: y * x, gt.sin, y)

        return total + gt.while_loop(lambda state: state[0] < 3, body, (0, x))[1], None

    return gt.scan(step, 0.0, xs)[0]


def test_cond(device, wrap):
    f, w = wrap(branch), gt.asarray([2.0, 3.0])
    assert_same(f(gt.ones(2), w), np.sin(1) * np.array([2, 3]), 4)
    assert_same(f(gt.full(2, -2.0), w), [4.0, 4.0])


def test_only_the_chosen_branch_runs(device, wrap):
    x, taken = gt.arange(3.0), gt.zeros((), dtype=gt.int64)

    def pick(i):
        taken[...] += 1
        return x[i]

    f = wrap(lambda i: gt.cond(i < 3, pick, lambda i: gt.asarray(-1.0), i))
    assert ([float(f(gt.asarray(i))) for i in (2, 9)], int(taken)) == ([2, -1], 1)
    slope = gt.grad(wrap(lambda x: gt.cond(x > 0, gt.sqrt, lambda x: x * 2, x)))
    assert slope(gt.asarray(-4.0)) == 2


def test_while_loop(device, wrap):
    f = wrap(newton)
    assert_same(f(gt.asarray([2.0, 9.0])), np.sqrt([2, 9]), 64)
    one = gt.ones(2)
    f(one)[...] = 5  # after no turn at all, the result is still a tensor of its own
    assert one.tolist() == [1, 1]


def test_scan(device, wrap):
    w, xs = np.array([0.5, 2.0]), np.linspace(0.1, 1, 8).reshape(4, 2)
    h, squares = np.zeros(2), []
    for x in xs:
        squares.append((h := np.tanh(w * h + x)) ** 2)
    for found, expected in zip(wrap(recurrent)(gt.asarray(w), gt.asarray(xs)), (h, squares)):
        assert_same(found, expected, 16)
    assert [each.shape for each in wrap(recurrent)(gt.asarray(w), gt.zeros((0, 2)))] == [(2,), (0, 2)]


CASES = {
    "cond": (branch, [[0.3, 0.4], [1.0, 2.0]]),
    "other branch": (branch, [[-0.3, -0.4], [1.0, 2.0]]),
    "while": (newton, [[2.0, 5.0]]),
    "scan": (recurrent, [[0.5, -1.0], [[0.1, 0.2], [0.3, -0.4], [0.5, 0.6]]]),
    "nested": (nested, [[0.5, 1.5]]),
}


@pytest.mark.parametrize("name", CASES)
def test_gradients_to_second_order(wrap, name):
    f, arguments = CASES[name]
    check_grads(wrap(f), [gt.asarray(each) for each in arguments], order=2)


@pytest.mark.parametrize("name", CASES)
def test_compiled_gradients(device, name):
    f, arguments = CASES[name]
    loss = lambda arguments: sum(gt.sum(each) for each in gt.tree.leaves(f(*arguments)))
    arguments = [gt.asarray(each) for each in arguments]
    for found, expected in zip(gt.jit(gt.grad(loss))(arguments), gt.grad(loss)(arguments)):
        assert_same(found, expected.numpy(), 64)


def test_a_long_loop_is_not_unrolled(programs):
    f = lambda xs: gt.scan(lambda total, x: (total * 0.5 + x, total), 0.0, xs)[0]
    assert gt.jit(gt.grad(f))(gt.ones(3000))[-3:].tolist() == [0.25, 0.5, 1]
    assert len(programs[0].program.nodes) < 20


def test_a_traced_integer_indexes_for_reading_and_writing(device, wrap):
    def prefix_sums(x):
        def body(state):
            i, rows = state
            rows[i] += rows[i - 1]
            rows[i, 0] = x[i, 0] * 2
            return i + 1, rows

        return gt.while_loop(lambda state: state[0] < x.shape[0], body, (1, x))[1]

    x = gt.ones((3, 2))
    assert (wrap(prefix_sums)(x).tolist(), x.tolist()) == ([[1, 1], [2, 2], [2, 3]], [[1, 1]] * 3)
    assert gt.grad(lambda x: gt.sum(wrap(prefix_sums)(x)))(x).tolist() == [[1, 3], [2, 2], [2, 1]]


def test_a_write_that_a_traced_index_would_lose_is_left_to_python():
    def f(x, i):
        x[i[0]].reshape(2)[0] = 5

    x = gt.ones((2, 2))
    with pytest.raises(gt.TracingError, match="eagerly it is a view"):
        gt.jit(f)(x, gt.asarray([1]))
    gt.jit(f, strict=False)(x, gt.asarray([1]))
    assert x.tolist() == [[1, 1], [5, 1]]


def test_floats_reach_the_bodies(wrap):
    f = wrap(lambda x, rate, limit: gt.while_loop(lambda x: x < limit, lambda x: x * (1 + rate), x))
    assert [float(f(gt.ones(()), *rest)) for rest in ((1.0, 5.0), (2.0, 20.0))] == [8, 27]
    choose = wrap(lambda x, s: gt.cond(x > 0, lambda s: x * s, lambda s: x - s, s))
    assert [float(choose(gt.asarray(x), s)) for x, s in ((2.0, 3.0), (-2.0, 4.0))] == [6, -6]


def test_loops_in_a_graph_with_open_sizes():
    graph = gt.trace(recurrent, gt.TensorSpec(["d"], gt.float64), gt.TensorSpec([None, "d"], gt.float64))
    slope = lambda f: gt.grad(lambda w, xs: gt.sum(f(w, xs)[1]))
    for steps, width in ((3, 2), (5, 1)):
        w, xs = gt.full(width, 0.5), gt.ones((steps, width))
        assert_same(graph(w, xs)[1], recurrent(w, xs)[1].numpy(), 8)
        assert_same(slope(graph)(w, xs), slope(recurrent)(w, xs).numpy(), 16)


def test_bad_programs(wrap):
    x = gt.ones(2)
    with pytest.raises(ValueError, match="0-d"):
        wrap(lambda x: gt.cond(x > 0, gt.sin, gt.cos, x))(x)
    with pytest.raises(TypeError, match="keep its shapes and dtypes"):
        wrap(lambda x: gt.while_loop(lambda x: x[0] > 0, lambda x: x[1:], x))(x)
    with pytest.raises(TypeError, match="pair"):
        wrap(lambda x: gt.scan(lambda total, x: total + x, 0.0, x))(x)
    with pytest.raises(ValueError, match="one length"):
        wrap(lambda x: gt.scan(lambda total, x: (total, None), 0.0, (x, x[1:])))(x)
    with pytest.raises(TypeError, match="branches' results differ"):
        gt.trace(lambda x: gt.cond(x[0] > 0, gt.sum, gt.cos, x), x)


@pytest.mark.parametrize("size", ["n", "m", None, 4])
def test_a_graphs_branch_is_differentiated_under_another_open_size(size):
    spec = lambda size: gt.TensorSpec((size,), gt.float64)
    inner = gt.trace(lambda x: gt.cond(gt.sum(x) > 0, gt.sin, gt.exp, x), spec("n"))
    outer = gt.trace(gt.grad(lambda x: gt.sum(inner(gt.concat([x, x])))), spec(size))
    for graph in outer, gt.Graph.from_bytes(outer.to_bytes()):
        np.testing.assert_allclose(graph(gt.ones(4)), [2 * np.cos(1)] * 4)
    second = gt.trace(gt.grad(lambda x: gt.sum(outer(x))), spec(4 if size == 4 else "k"))
    np.testing.assert_allclose(gt.Graph.from_bytes(second.to_bytes())(gt.ones(4)), [-2 * np.sin(1)] * 4)
