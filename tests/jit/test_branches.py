"""Python's branches and loops on values, masks and constants: compiled whole, in graphs, and with gradients."""

import math
import os

import numpy
import pytest

import gputensor as gt
import gputensor.numpy as np

from .observe import difference, observe


def piecewise(x):
    if x[0] < 0:
        return -x
    if (x[0] > 1 and not x[1] > 2) or x[2] == 0:
        x = x * x
    return gt.sqrt(x) * max(x[1], 0.5)


def newton(x):
    root = x
    while abs(root * root - x * x).max() > 1e-12 or (root < 0).any():
        root = (abs(root) + (x * x + 0) / abs(root + 1e-30)) / 2
    return root * x


def search(x):
    total, steps = 0.0, 0
    for i in range(1000):
        if i % 3 == 1:
            continue
        total = total + x[i % 3] ** 2 + 0.5
        steps += 1
        if total > 20:
            break
    return x * total / steps


def nested(x):
    y = x * 1
    for _ in range(int(abs(x[0])) + 2):
        k = 0
        while abs(y[k]) > 0.3 and k < 2:
            y[k] *= 0.75
            k += 1
    return y


def swapped(x):
    a, b = x * 1, x * 0
    while abs(a).sum() > 0.5:
        b[:] = a * 0.5
        a, b = b, a
    return a + b


def products(x):
    a = gt.eye(3) * x
    if x[0] > 0:
        return gt.linalg.cholesky(a * a + gt.eye(3) * x[0] * 9) @ gt.log(x[0] + x * x)
    return a @ x


def numbers(x):
    n = math.floor(abs(x[0]) * 3) + int(x[1] > 0)
    return x * (n % 2 + n // 2) + min(x[2], n) + round(x[1] * 1.1)


def masked(x):
    u = x * 1
    u[u > 0] *= -1
    m = abs(x) > 0.6
    u[m] = x[m] ** 2 + gt.exp(u[m])
    return u + x[m].mean() + np.max(x[m]) + x[m].std() + len(x[m])


def sliced(x):
    u, k = gt.concat([x, x]), gt.argmax(x)
    u[k + 1 :] *= 2
    return u[k : k + 3] + u[:k].sum()


FUNCTIONS = [piecewise, newton, search, nested, swapped, products, numbers, masked, sliced]
POINTS = [[1.5, 0.7, 2.1], [-0.8, 1.3, 0.4], [0.4, 2.6, 0.9]]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_one_program_serves_every_path(device, f, programs):
    compiled = gt.jit(f)
    for point in POINTS:
        numpy.testing.assert_allclose(compiled(gt.asarray(point)), f(gt.asarray(point)), 1e-13)
    assert len(programs) == 1 and "Python" not in compiled.explain(gt.asarray(point))


@pytest.mark.parametrize("f", FUNCTIONS)
def test_a_saved_graph_and_the_gradients(f):
    graph = gt.Graph.from_bytes(gt.trace(f, gt.ones(3)).to_bytes())
    slope = lambda f: gt.grad(lambda x: gt.sum(gt.sin(f(x))))
    slopes = gt.jit(slope(f), engine="interpret"), slope(gt.jit(f, engine="interpret")), slope(graph)
    for x in map(gt.asarray, POINTS):
        numpy.testing.assert_allclose(graph(x), f(x), 1e-13)
        for each in slopes:
            numpy.testing.assert_allclose(each(x), slope(f)(x), 1e-9, 1e-12)


def test_a_branch_that_is_not_taken_neither_fails_nor_writes_nor_spoils_a_gradient(device):
    def f(x, i, seen):
        if i < len(x):
            seen[i] += 1
            return x[i] + gt.sum(gt.log(x) @ gt.ones((2, 2)) * x)
        return gt.sum(x)

    seen, slope = gt.zeros(2), gt.jit(gt.grad(f))
    assert slope(-gt.ones(2), gt.asarray([7])[0], seen).tolist() == [1, 1] and seen.tolist() == [0, 0]
    assert slope(gt.ones(2), gt.asarray([1])[0], seen).tolist() == [2, 3] and seen.tolist() == [0, 1]


def test_the_result_of_a_branch_is_the_very_object(device):
    @gt.jit
    def larger(a, b):
        chosen = a if a.sum() > b.sum() else b
        chosen[0] = 9
        return chosen

    a, b = gt.zeros(2), gt.ones(2)
    assert larger(a, b) is b and (a.tolist(), b.tolist()) == ([0, 0], [9, 1])
    assert larger(b, a) is b


def test_raise_and_assert(device):
    def f(x):
        x += 1
        assert x[0] > 0, "not positive"
        if x[0] > 5:
            raise ValueError(f"{x[0]:.0f} is too large")
        x *= 2

    compiled, graph = gt.jit(f), gt.Graph.from_bytes(gt.trace(f, gt.ones(1)).to_bytes())
    for start in 1.0, -4.0, 8.0, 2.0:
        a, b = gt.asarray([start]), gt.asarray([start])
        assert not difference(observe(lambda: f(a), lambda: a), observe(lambda: compiled(b), lambda: b))  # noqa: B023
    for start, error in (-4.0, AssertionError), (8.0, ValueError):
        with pytest.raises(error, match=r"test_branches\.py"):
            graph(gt.asarray([start]))
            gt.synchronize(device)


@pytest.mark.lenient
@pytest.mark.parametrize("collect", [list, tuple, sorted, set, sum, max, lambda x: [*zip(x, "ab")], lambda x: [*x]])
def test_a_generator_that_cannot_be_read_on_one_path(collect):
    def parts():
        yield 1
        yield os.getpid()

    def f(x):
        return (x + 1, collect(parts())) if x[0] > 0 else x

    compiled = gt.jit(f)
    for x in gt.ones(2), -gt.ones(2):
        assert not difference(observe(lambda: f(x)), observe(lambda: compiled(x)))  # noqa: B023


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 1 / float(x[0]),
        lambda x: math.sqrt(x[0]) + math.log(x[1]),
        lambda x: int(x[0] * 1e30),
        lambda x: int(x[1] * 2.0**40) ** 2,
        lambda x: float(x[0]) ** 0.5,
        lambda x: math.exp(x[1] * 400),
        lambda x: int(x[1]) % int(x[0]),
    ],
)
def test_python_numbers_neither_wrap_nor_hide_errors(f):
    compiled = gt.jit(f)
    for x in map(gt.asarray, ([4.0, 1e-9], [0.0, 1.0], [-1.0, 3.0], [math.nan, 1.0], [1e-40, 1.0])):
        assert not difference(observe(lambda: f(x)), observe(lambda: compiled(x)))  # noqa: B023


def test_a_long_loop_is_one_node(programs):
    def f(x, n):
        for i in range(n):
            x = x * 0.5 + i
        return x

    assert gt.jit(f)(gt.ones(2), 3000).tolist() == f(gt.ones(2), 3000).tolist()
    assert len(programs[0].program.nodes) < 30


def test_a_count_that_keeps_changing_stops_being_compiled(programs):
    @gt.jit
    def f(x, n):
        for _ in range(n):
            x = x + 1
        return x

    assert [f(gt.zeros(1), n).item() for n in (*range(20), 0, -3)] == [*range(20), 0, 0]
    assert len(programs) == 4


def test_masks_and_small_branches_fuse_and_do_not_wait(simulator):
    @gt.jit
    def f(u, v):
        u[u > 0] *= -1
        m = v > 1
        u[m] = v[m] ** 2
        scale = 2.0 if v[0] > 0 else 3.0
        return v[m].sum() * scale

    u, v = gt.ones(64), gt.arange(64.0)
    f(u, v)
    gt.synchronize()
    with simulator.count() as counts:
        f(u, v)
    assert counts.syncs == 0 and counts.launches <= 3


def test_constants_are_known(programs):
    inner = np.arange(9) % 2 == 0

    @gt.jit
    def f(u):
        flat = u.reshape(np.prod(u.shape))
        return flat[: int(np.sqrt(len(flat)))], flat[inner] @ gt.arange(inner.sum())

    u = gt.arange(9.0).reshape(3, 3)
    assert [each.tolist() for each in f(u)] == [[0, 1, 2], 60] and f(u + 1)[1] == 70 and len(programs) == 1
    inner[0] = False
    assert f(u)[1] == 40


def test_a_graph_refuses_what_a_file_could_not_repeat():
    import random
    import time

    log, state, counter = [], {}, iter(range(9))
    for f in (
        lambda x: print(x),
        lambda x: log.append(x),
        lambda x: state.update(last=x),
        lambda x: x + random.random(),
        lambda x: x + np.random.rand(2),
        lambda x: x + gt.random.default_rng().random(2),
        lambda x: x + time.time(),
        lambda x: x + next(counter),
    ):
        with pytest.raises(gt.TracingError, match=rf"test_branches\.py:{f.__code__.co_firstlineno}\b"):
            gt.trace(f, gt.ones(2))
    assert (log, state, next(counter)) == ([], {}, 0)


def test_a_list_that_changes_in_many_branches_compiles(device):
    def clip(gradients):
        kept = []
        for i in range(len(gradients)):
            if (norm := np.linalg.norm(gradients[i])) > 3:
                gradients[i] = gradients[i] / norm
                kept.append(-gradients[i])
            else:
                kept.append(gradients[i])
        return np.stack(gradients), np.stack(kept)

    run = lambda f: f([np.full(2, n % 5.0) for n in range(24)])
    assert difference(observe(lambda: run(clip)), observe(lambda: run(gt.jit(clip)))) is None


def test_a_list_whose_length_depends_on_many_branches_is_refused_at_once(device):
    def positive(x):
        return np.stack([each for each in x if each > 0])

    with pytest.raises(gt.TracingError, match="too many branches"):
        gt.jit(positive)(np.arange(-3.0, 5.0))


def test_convergence_tests_compile(device):
    def halve(x):
        while not np.allclose(x, 0, atol=0.1):
            x = x / 2
        return x, np.array_equal(x, x * 1), np.array_equal(x, x[1:])

    x, *answers = gt.jit(halve)(np.ones(2))
    assert (x.tolist(), answers) == ([0.0625] * 2, [True, False])


def test_the_spread_of_equal_selected_values_has_the_slope_0(device):
    assert gt.jit(gt.grad(lambda x: x[x > 0].std()))(np.array([1.0, -1, 1])).tolist() == [0, 0, 0]


def test_an_index_is_checked_although_its_result_is_overwritten(device):
    def f(w, i):
        w[::2] -= w[i]
        w[:] = 2

    with pytest.raises(IndexError):
        gt.jit(f)(w := np.ones(4), np.array([4]))
        w.numpy()
