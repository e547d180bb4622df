"""`vmap` is a loop over examples: with writes, branches, loops, custom rules and draws, under any other transform."""

import dataclasses

import numpy as np
import pytest

import gputensor as gt

from ..programs import Program, arguments
from ..support import assert_same

X = np.random.default_rng(0).uniform(-2, 2, (4, 3))


def looped(f):
    return lambda xs, *rest: gt.tree.map(lambda *parts: gt.stack(parts), *[f(x, *rest) for x in xs])


def assert_close(found, expected):
    gt.tree.map(lambda a, b: assert_same(a, b.numpy(), 1e4, atol=1e-11), found, expected)


def writes(x, w):
    y = gt.zeros((2, 3))
    y[0], row = x * w, y[1]
    row[::-1] += y[0] ** 2
    y[gt.argmax(x) % 2, gt.argmin(x)] = w[0]
    y.T[1:][0, 0] *= x[2]
    return y[:, 1:], row


def branches(x, w):
    total, place = w * 1, gt.astype(x[0] * 2, gt.int64)

    def inside(x):
        total[...] += x
        return w[place] * x  # out of range for some examples, which do not come here

    return gt.cond((place >= 0) & (place < 3), inside, lambda x: gt.sqrt(abs(x)), x), total


def shared_branch(x, w):
    return gt.cond(w[0] > 0, lambda: x * w, lambda: w), gt.cond(w[0] < 0, lambda: x * w, lambda: w)


def ragged(x, w):
    seen = gt.zeros(8)

    def body(state):
        seen[state[0]] = state[1][0]
        return state[0] + 1, state[1] * w + 1

    return gt.while_loop(lambda state: gt.sum(state[1]) < 9, body, (0, x))[1], seen


def counted(x, w):
    return gt.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[2] * w, gt.sin(s[1]) + x), (0, w, w))[1:]


def nested(x, w):
    def step(h, row):
        h = gt.cond(row[0] > 0, lambda: gt.tanh(h + row[0]), lambda: h * row[1])
        return h, gt.while_loop(lambda y: abs(y) > 0.5, lambda y: y / 2, gt.sum(h))

    return gt.scan(step, w, (x, w), reverse=True)


@gt.custom_gradient
def steep(x, w):
    y = x * w
    return y, lambda g: (3 * g * y, g * x)


def custom(x, w):
    return steep(x, w), steep(w, w)


def compiled(x, w):
    return gt.jit(lambda x: gt.exp(x) @ w)(x), gt.checkpoint(lambda x: gt.sin(x * w))(x)


FUNCTIONS = [writes, branches, shared_branch, ragged, counted, nested, custom, compiled]


def total(f):
    return lambda *args: sum(gt.sum(gt.sin(y)) for y in gt.tree.leaves(f(*args)))


@pytest.mark.parametrize("f", FUNCTIONS)
def test_in_any_order_with_other_transforms(f, device):
    xs, w, slope = gt.asarray(X), gt.asarray([1.3, 1.5, 1.7]), lambda f: gt.grad(total(f), (0, 1))
    mapped = lambda f: gt.vmap(f, (0, None))
    assert_close(mapped(f)(xs, w), expected := looped(f)(xs, w))
    assert_close(mapped(slope(f))(xs, w), slopes := looped(slope(f))(xs, w))
    assert_close(slope(mapped(f))(xs, w), (slopes[0], slopes[1].sum(0)))
    assert_close(gt.jvp(total(mapped(f)), (xs, w), (xs, w * 0))[1], gt.sum(slopes[0] * xs))
    if device == "cpu":
        assert_close(gt.jit(mapped(f))(xs, w), expected)
        assert_close(gt.jit(mapped(slope(f)), engine="interpret")(xs, w), slopes)
        assert_close(gt.jit(slope(mapped(f)), engine="interpret")(xs, w), (slopes[0], slopes[1].sum(0)))
        pair = gt.stack([xs, xs[::-1]])
        assert_close(mapped(mapped(f))(pair, w), looped(looped(f))(pair, w))


@pytest.mark.parametrize("f", [writes, ragged, nested, compiled])
def test_a_saved_graph_takes_any_number_of_examples(f):
    w = gt.asarray([1.3, 1.5, 1.7])
    graph = gt.Graph.from_bytes(gt.trace(gt.vmap(f, (0, None)), gt.TensorSpec(("n", 3), gt.float64), w).to_bytes())
    for xs in gt.asarray(X), gt.asarray(X[:2]):
        assert_close(graph(xs, w), looped(f)(xs, w))
    single = gt.Graph.from_bytes(gt.trace(f, gt.asarray(X[0]), w).to_bytes())
    assert_close(gt.vmap(single, (0, None))(xs, w), looped(f)(xs, w))


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    given = [x.copy() for x in arguments(seed)[:3]]
    stacks = [gt.stack([x, x * 0.5]) for x in given]
    examples = [[x[place].copy() for x in stacks] for place in range(2)]
    f = lambda *args: Program(seed)(*args, 0.75)
    expected = gt.tree.map(lambda *parts: gt.stack(parts), *[(f(*each), each) for each in examples])
    assert_close((gt.vmap(f)(*stacks), stacks), expected)


def test_axes_and_containers():
    @dataclasses.dataclass
    class Layer:
        w: gt.Tensor
        power: int

    f = lambda layer, d, scale=1: {"y": layer.w**layer.power * d["a"] + d["b"] * scale, "same": d["b"], "one": 1.0}
    xs = gt.asarray(X)
    found = gt.vmap(f, (1, {"a": -1, "b": None}), {"y": 1, "same": None, "one": 0})(
        Layer(xs, 2), {"a": X, "b": X[:, 0]}, scale=2
    )
    assert_same(found["y"], X**3 + 2 * X[:, :1], 8, atol=1e-14)
    assert found["same"].tolist() == X[:, 0].tolist() and found["one"].tolist() == [1, 1, 1]
    assert all(y.flags.c_contiguous and y.flags.writeable for y in found.values())
    assert not np.shares_memory(gt.vmap(lambda x: x)(xs), xs)
    assert gt.vmap(lambda x: gt.sum(x * x[gt.argmax(x)]))(xs[:0]).shape == (0,)


def test_each_example_has_its_own_draws(device):
    rng = gt.random.default_rng(0)
    f = gt.vmap(gt.vmap(lambda x: x + rng.random(2)))
    found = gt.stack([each(gt.zeros((3, 4))) for each in (f, f, gt.jit(f))])
    assert gt.unique_values(found).size == found.size and rng.state["draws"] == 3
    seeded = lambda x: x + gt.random.default_rng(1).random()
    assert_close(gt.vmap(seeded)(gt.zeros(3)), looped(seeded)(gt.zeros(3)))


def test_an_op_with_no_rule_runs_for_each_example():
    op = gt.ops.define("vmap_test_ends", numpy=lambda x: x[[0, -1]], shape=lambda x: (2,))
    assert gt.vmap(op)(X).tolist() == X[:, [0, -1]].tolist()


def test_bad_input():
    xs, shared = gt.asarray(X), gt.zeros(3)
    for call, error, words in [
        (lambda: gt.vmap(gt.add)(xs, xs.T), ValueError, "one length, not \\[4, 3\\]"),
        (lambda: gt.vmap(gt.add)(xs, 2.0), ValueError, "a float has no axis"),
        (lambda: gt.vmap(gt.add, (0,))(xs, xs), ValueError, "in_axes has the entries"),
        (lambda: gt.vmap(gt.sin, None)(xs), ValueError, "no positional argument"),
        (lambda: gt.vmap(gt.sin, 2)(xs), IndexError, "axis 2"),
        (lambda: gt.vmap(gt.sin, 0.0)(xs), TypeError, "integers and None"),
        (lambda: gt.vmap(gt.sin, 0, None)(xs), ValueError, "differs between the examples"),
        (lambda: gt.vmap(shared.__iadd__)(xs), gt.TracingError, "every example would write"),
        (lambda: gt.vmap(lambda a, b: a.__iadd__(b[::-1]))(xs, xs), gt.TracingError, "another way"),
        (lambda: gt.vmap(lambda x: x if x[0] else -x)(xs), gt.TracingError, "gt.cond"),
        (lambda: gt.vmap(lambda x: x[gt.astype(x[0] * 9, gt.int64)])(xs), IndexError, "out of bounds"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert not shared.any() and xs.tolist() == X.tolist()


def test_a_jacobian_is_a_few_ops_and_may_read_values(monkeypatch):
    from gputensor._ir import jacobians

    x, expected = gt.linspace(0.0, 1.0, 40), np.diag(6 * np.linspace(0, 1, 40))
    f = lambda x: gt.sum(x**3) if x[1] > 0 else x[0]
    with gt.profile() as report:
        assert_same(gt.hessian(f)(x), expected, 8)
    assert len(report.entries) < 40
    monkeypatch.setattr(jacobians, "_AT_ONCE", 500)
    assert_same(gt.hessian(f)(x), expected, 8)
    peeking = gt.custom_gradient(lambda x: (x, lambda g: gt.asarray(g.numpy() * 2)))
    assert_same(gt.jacobian(peeking)(x), 2 * np.eye(40))


def test_values_that_the_examples_share_can_be_read(device):
    x, limits = gt.reshape(gt.arange(6.0), (2, 3)), gt.asarray([1.0, 5, 2])
    picked = gt.vmap(lambda row: row[limits < 3] * (2 if limits.sum() > 0 else 3))
    assert picked(x).tolist() == [[0, 4], [6, 10]]
    assert gt.vmap(picked)(x[None]).tolist() == [[[0, 4], [6, 10]]]
    assert gt.grad(lambda x: picked(x).sum())(x).tolist() == [[2, 0, 2]] * 2
    rng = gt.random.default_rng(0)
    for f in (lambda row: row[row > 0], lambda row: row if rng.random() > 0.5 else -row):
        with pytest.raises(gt.TracingError):
            gt.vmap(f)(x)


def test_a_handler_cannot_hide_that_a_value_was_unknown():
    def f(x):
        try:
            return x * float(x[0])
        except TypeError:
            return x

    with pytest.raises(gt.TracingError):
        gt.vmap(f)(X)
