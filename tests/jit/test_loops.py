"""Python loops that are compiled once: their values, errors, gradients and memory."""

import os
import signal
import threading
import types

import numpy
import pytest

import gputensor as gt
import gputensor.numpy as np
from benchmarks.loops.__main__ import check, check_gradient, timed
from benchmarks.loops.programs import PROGRAMS
from gputensor._backends.cpu import products
from gputensor._compiler.native import nests, reverse
from gputensor._compiler.native.cpu import function
from gputensor._jit.frontend import loops

from .observe import difference, observe

DIFFERENTIABLE = [name for name, program in PROGRAMS.items() if program.wrt is not None]


def on_host(f):
    def call(*args):
        given = [gt.asarray(a) if isinstance(a, numpy.ndarray) else a for a in args]
        result = f(*given)
        for a, x in zip(args, given):
            if isinstance(a, numpy.ndarray):
                a[...] = x.numpy()
        results = result if isinstance(result, tuple) else (result,)
        return tuple(x.numpy() if isinstance(x, gt.Tensor) else x for x in results)

    return call


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_textbook_program_equals_numpy(name, device, rolled):
    program, make = PROGRAMS[name], lambda: PROGRAMS[name].inputs("small")
    check(timed(on_host(gt.jit(program.bind(np))), make)[1], timed(program.bind(numpy), make)[1])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_textbook_program_on_numpys_arrays_is_one_native_function(name, rolled):
    program, make = PROGRAMS[name], lambda: PROGRAMS[name].inputs("small")
    check(timed(f := gt.jit(program.bind(numpy)), make)[1], timed(program.bind(numpy), make)[1])
    assert f.explain(*make()).startswith("1 native function")


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_gradient_of_a_textbook_program_agrees_with_differences(name, rolled):
    program, make = PROGRAMS[name], lambda: PROGRAMS[name].inputs("small")
    f = gt.jit(gt.grad(program.loss(np), program.wrt))
    check_gradient(timed(f, make, gt.asarray)[1][0], program, make)
    assert f.explain(*make()).startswith("1 native function")


@pytest.mark.parametrize("name", ["cholesky", "gauss_seidel", "durbin", "pendulums"])
@pytest.mark.parametrize("order", [lambda f, n: gt.jit(gt.grad(f, n)), lambda f, n: gt.grad(gt.jit(f), n)])
@pytest.mark.parametrize("most_kept", [0, 1 << 26])
def test_gradients_of_large_arrays_that_are_overwritten(name, order, most_kept, rolled, monkeypatch):
    monkeypatch.setattr(reverse, "_MOST_KEPT", most_kept)
    program = PROGRAMS[name]
    sizes = {"cholesky": [12], "gauss_seidel": [10, 3], "durbin": [70], "pendulums": [70, 6]}[name]
    make = lambda: [
        gt.asarray(a) if hasattr(a, "shape") else a for a in program.make(numpy.random.default_rng(0), *sizes)
    ]
    expected = gt.grad(program.loss(np), program.wrt)(*make()).numpy()
    numpy.testing.assert_allclose(order(program.loss(np), program.wrt)(*make()).numpy(), expected, 1e-9, 1e-12)


def rows_in_place(a):
    for i in range(1, len(a)):
        row = a[i]
        for j in range(i):
            a[i][j] -= row[j - 1] * 0.5
        row *= 0.9
        row[row > 0.5] = 0.5
    return row


def triangle(a):
    total = 0
    for i in range(len(a)):
        part = a[i, i + 1 :]
        total += len(part) + part.sum() + np.linalg.norm(part) + sum(x for x in a[i, :i])
        if i < len(a) - 1:
            total += part.max() + part.mean() + np.argmin(part) + part.std() + part[-1]
    return total


def overlapping(a):
    for i in range(len(a)):
        a[0, 1 : i + 1] += a[0, :i]
        a[1, :i] = a[1, :i][::-1]
        a[2:, i:] -= 0.1 * a[i:, 2:].T
        a[3, i::-1] += np.cumsum(a[4, -i - 1 :]) * 0.1


def blocks(a):
    flat, out = a.reshape(-1), np.zeros(9)
    for n, i in enumerate(range(0, 33, 4)):
        out[n] = flat[i : i + 5].sum()
    return out


def three_buffers(a):
    old, now, new = np.zeros(70), np.linspace(0, 1, 70) * a[0, 0], np.zeros(70)
    for _ in range(8):
        new[1:-1] = now[2:] + now[:-2] - old[1:-1]
        old, now, new = now, new, old
    return old, now, new


def swapped_arguments(a):
    x, y = a[0], a[1]
    for _ in range(7):
        y[1:] = x[:-1] * 0.5
        x, y = y, x
    return x


def lists(a):
    xs, kept, pairs = [1.0], [], []
    for i in range(len(a)):
        xs.append(xs[-1] * a[i, 0] + xs[i])
        if a[i, 1] > 0.4:
            kept.append(a[i] * 2)
        for j in range(4):
            pairs.append(i * j)
    return xs, np.array(xs), len(kept), np.stack(kept), pairs, xs[-2], sum(xs)


def earlier_views(a):
    inner, edge = a[1:-1, 1:-1], a.T[0]
    for i, x in enumerate(a[:, 2]):
        inner += 0.1 * (a[2:, 1:-1] - edge[1:-1]) * x
        a[(i + 1) % 6] *= 0.9
    return inner


def history(a):
    x, errors = a[0], []
    while (error := x.max()) > 0.01:
        x = x * 0.5
        errors.append(error)
    return errors, np.array(errors).sum()


def search(a):
    for i in range(60):
        for j in range(60):
            if a[i % 6, j % 6] > 0.92:
                return i
    return -1


@pytest.mark.parametrize(
    "f",
    [
        earlier_views,
        history,
        search,
        rows_in_place,
        triangle,
        overlapping,
        blocks,
        three_buffers,
        swapped_arguments,
        lists,
    ],
)
def test_views_and_lists_in_loops(f, device, rolled):
    def run(f):
        a = np.asarray(numpy.random.default_rng(0).random((6, 6)))
        return observe(lambda: f(a), lambda: a)

    assert difference(run(f), run(gt.jit(f))) is None


@pytest.mark.parametrize("f", [earlier_views, rows_in_place, overlapping, swapped_arguments])
def test_gradients_through_views_in_loops(f, rolled):
    def loss(a):
        f(b := a.copy())
        return np.sum(b**2)

    a = np.asarray(numpy.random.default_rng(0).random((6, 6)))
    numpy.testing.assert_allclose(gt.jit(gt.grad(loss))(a).numpy(), gt.grad(loss)(a).numpy(), 1e-10)


def appended_and_changed(a):
    x, frames = a[0] * 1, []
    for _ in range(6):
        x += 1
        frames.append(x)
    return np.stack(frames)


def changed_afterwards(a):
    x, frames = a[0], []
    for _ in range(6):
        x = x + 1
        frames.append(x)
    x *= 0
    return np.stack(frames)


def kept_twice(a):
    x, frames = a[0], []
    for _ in range(6):
        x = x + 1
        frames.append(x)
    return frames, x


def stale_view(a):
    for i in range(6):
        part = a[i].reshape(2, 3)
        for j in range(6):
            a[i, j] += part[0, 0]


def unequal_lengths(a):
    for i in range(1, 6):
        a[0, :i] = a[1, : max(i % 4, 1)]


def late_error(a):
    for i in range(9):
        a[0, i] += 1


def growing(a):
    n = 1
    for _ in range(50):
        n = 3 * n + 1
    return n


@pytest.mark.lenient
@pytest.mark.parametrize(
    "f", [appended_and_changed, changed_afterwards, kept_twice, stale_view, unequal_lengths, late_error, growing]
)
def test_what_a_compiled_loop_would_get_wrong_is_still_right(f, device, rolled):
    def run(f):
        a = np.asarray(numpy.random.default_rng(0).random((6, 6)))
        return observe(lambda: f(a), lambda: a)

    assert difference(run(f), run(gt.jit(f))) is None


@pytest.mark.parametrize(("value", "error"), [(128, OverflowError), (numpy.nan, ValueError)])
def test_numpy_refuses_a_scalar_that_its_array_cannot_hold(value, error, rolled):
    def copy(a, x):
        for i in range(len(x)):
            a[i] = x[i]

    with pytest.raises(error):
        gt.jit(copy)(a := numpy.zeros(5, numpy.int8), numpy.array([1, 2, 3, value, 5]))
    assert a.tolist() == [1, 2, 3, 0, 0]


def test_a_list_may_outgrow_its_room():
    def count(x):
        found = []
        while x[0] < 1100:
            found.append((x := x + 1) * 1)
        return np.stack(found)

    assert gt.jit(count)(np.zeros(1024))[:, 0].tolist() == list(range(1, 1101))


def test_large_products_of_moving_blocks(rolled):
    def f(a):
        out = np.zeros_like(a)
        for k in range(0, 80, 10):
            out[k:, k:] += a[k:, :k] @ (a[:k, k:] + 1)
        return out

    a = np.asarray(numpy.random.default_rng(0).random((80, 80)))
    for g in f, gt.grad(lambda a: np.sum(f(a) ** 2)):
        numpy.testing.assert_allclose(gt.jit(g)(a).numpy(), g(a).numpy(), 1e-12)
    assert "it calls Python for matmul" in gt.jit(f).explain(a)


def test_a_loop_of_python_numbers_is_compiled():
    def longest(x):
        most = 0
        for start in range(1, 3000):
            n, steps = start, 0
            while n != 1:
                n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
            most = max(most, steps)
        return x * most

    assert gt.jit(longest, strict=False).explain(np.ones(1)).startswith("1 native function")
    assert gt.jit(longest)(np.ones(1)).tolist() == [216]


def test_a_singular_system_in_a_late_turn_is_reported():
    def f(a):
        x = np.ones(2)
        for i in range(1000):
            x = x + np.linalg.solve(a - (i == 900) * np.eye(2), np.ones(2))
        return x

    assert gt.jit(f)(np.array([[0.0, 2], [4, 0]])).tolist() == pytest.approx(f(np.array([[0.0, 2], [4, 0]])).tolist())
    with pytest.raises(numpy.linalg.LinAlgError):
        gt.jit(f)(np.eye(2))


def test_the_code_does_not_grow_with_the_turns():
    def decay(x, turns):
        frames = []
        for i in range(turns):
            x = x * 0.5 + i
            frames.append(x)
        return np.stack(frames)

    short, long = (gt.jit(decay).kernels(np.ones(4), turns)[0].count("\n") for turns in (10_000, 100_000))
    assert short == long


@pytest.mark.parametrize("in_place", [False, True])
def test_ctrl_c_stops_an_endless_loop(in_place):
    @gt.jit
    def spin(x):
        while x[0] > 0:
            x = x if in_place else x.copy()
            x[0] += x[1]
        return x

    spin(np.array([1.0, -1]))
    timer = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        spin(np.array([1.0, 0]))
    timer.join()


def test_the_gradient_of_a_turn_touches_only_its_own_row(monkeypatch):
    def loss(a):
        total = 0.0
        for i, row in enumerate(a):
            total = np.sin(total + row @ row + a[i, 1])
        return total

    sizes, write = [], nests.Nests.write

    def noted(self, target, value, *rest):
        if len(self.function.scopes) > 2 and not nests.is_at(value, target):
            sizes.append(target.size)
        write(self, target, value, *rest)

    monkeypatch.setattr(nests.Nests, "write", noted)
    gt.jit(gt.grad(loss))(np.ones((500, 3)))
    assert max(sizes) == 3


@pytest.fixture
def lent(monkeypatch):
    """The sizes of the stacks that gradients are given."""
    sizes, allocate = [], function.pool.allocate
    counted = lambda shape, dtype: sizes.extend(shape[: dtype == gt.uint8]) or allocate(shape, dtype)
    monkeypatch.setattr(function, "pool", types.SimpleNamespace(allocate=counted))
    return sizes


def test_a_gradient_keeps_only_what_is_overwritten(lent):
    def loss(x):
        x = x.copy()
        for i in range(200):
            x[i + 1] = np.sin(x[i]) * x[i + 1]
        return x.sum()

    x = np.linspace(1, 2, 50_000)
    numpy.testing.assert_allclose(gt.jit(gt.grad(loss))(x).numpy(), gt.grad(loss)(x).numpy(), 1e-12)
    assert x.nbytes < sum(lent) < 1.5 * x.nbytes  # one checkpoint, and a few numbers for each turn


@pytest.mark.parametrize("loop", ["for", "scan"])
def test_a_long_loop_is_run_again_in_place_of_being_kept(loop, lent, monkeypatch):
    def loss(x):
        if loop == "scan":
            return gt.scan(lambda x, t: (np.sin(x + t), None), x, np.linspace(0, 1e-3, 4000))[0].sum()
        for _ in range(4000):
            x = np.sin(x)
        return x.sum()

    monkeypatch.setattr(reverse, "_MOST_KEPT", 1 << 14)
    x = np.linspace(1, 2, 100)
    numpy.testing.assert_allclose(gt.jit(gt.grad(loss))(x).numpy(), gt.grad(loss)(x).numpy(), 1e-10)
    assert 0 < max(lent) < 4000 * x.nbytes / 10


def test_a_graph_with_moving_slices_is_saved_and_loaded(device, rolled, tmp_path):
    program = PROGRAMS["durbin"]
    (r,) = program.inputs("small")
    gt.save(tmp_path / "graph.safetensors", gt.trace(program.bind(np), gt.asarray(r)))
    found = gt.load(tmp_path / "graph.safetensors")(gt.asarray(r))
    numpy.testing.assert_allclose(found.numpy(), program.bind(numpy)(r), 1e-10)


@pytest.mark.parametrize("wrap", [lambda f: f, gt.jit])
def test_scan_backwards_and_for_a_length(wrap, device):
    suffixes = wrap(lambda xs: gt.scan(lambda total, x: (total + x,) * 2, gt.zeros(()), xs, reverse=True))
    assert [each.tolist() for each in suffixes(gt.asarray([1.0, 2, 3]))] == [6, [6, 5, 3]]
    assert gt.grad(lambda xs: gt.sum(suffixes(xs)[1]))(gt.ones(3)).tolist() == [1, 2, 3]
    doubled = wrap(lambda x: gt.scan(lambda x, _: (2 * x, x), x, length=3))
    assert [each.tolist() for each in doubled(gt.ones(()))] == [8, [1, 2, 4]]
    with pytest.raises(ValueError, match="length is 2, but xs has 3 rows"):
        gt.scan(lambda total, x: (total, x), 0.0, gt.ones(3), length=2)


def running_sums(a):
    for _ in range(5):
        a = np.cumsum(a, axis=0) * 0.1 + np.cumprod(a, axis=1)[::-1]
    return a


def test_running_sums_along_each_axis(device, rolled):
    a = np.asarray(numpy.random.default_rng(0).random((5, 6)) / 2)
    numpy.testing.assert_allclose(gt.jit(running_sums)(a).numpy(), running_sums(a).numpy(), 1e-12)


def large_steps(u, w):
    peaks = []
    for t in range(6):
        u[1:-1, t:] = 0.5 * (u[2:, t:] + np.tanh(u[:-2, t:]))
        u -= u.mean(axis=0) * u.sum(axis=1)[:, None] / u.size
        flat = u.reshape(-1)
        w = w + flat[1:] * np.sin(flat[:-1]) / np.sum(flat[t:] ** 2)
        u[:64, :64] = u[:64, :128] @ u[-64:, :128].T / 128
        peaks.append(np.argmax(w))
    return u, w, np.array(peaks)


def test_threads_share_the_large_ops_of_a_loop_and_change_no_bit(rolled):
    def run(f, threads):
        with gt.Context(threads=threads):
            return [x.numpy() for x in f(np.asarray(start.copy()), np.zeros(start.size - 1))]

    start, f = numpy.random.default_rng(0).random((301, 333)), gt.jit(large_steps)
    alone = run(f, 1)
    check(alone, run(large_steps, 1))
    for threads in 2, 5:
        numpy.testing.assert_equal(run(f, threads), alone)


def test_a_loop_multiplies_matrices_without_python(rolled):
    def f(h, w):
        for _ in range(9):
            h = np.tanh(h @ w.T)
        return h

    h, w = (np.asarray(numpy.random.default_rng(0).normal(size=(n, 96)) / 8) for n in (80, 96))
    numpy.testing.assert_allclose(gt.jit(f)(h, w).numpy(), f(h, w).numpy(), 1e-10, 1e-14)
    if products.job(*((x.shape, x.strides, x.dtype) for x in (h.numpy(), w.numpy().T)), h.shape, 1):
        assert gt.jit(f).explain(h, w) == "1 native function, with all of its loops"


def sieve(a):
    is_prime = np.ones(200, dtype=bool)
    for i in range(2, 15):
        if is_prime[i]:
            is_prime[i * i :: i] = False
    return is_prime


def strides(a):
    for i in range(1, 6):
        a[0][-i::-i] = i
        a[1][i - 4 : 99 : i] = a[2, i]
        for j in range(5 - i, -1, -i):
            a[3, j] += j
        for j in range(0, 6, i):
            a[4, j] *= 2


def tuples(a):
    path, t, x = [(0, 0.0, a[0, 0])], 0.0, a[0, 0]
    for i in range(1, 6):
        t, x = t + 0.1, path[-1][2] * 0.5 + a[i, i]
        path.append((i, t, x))
    return path, np.array(path), path[2], sum(n * x for n, _, x in path)


def snapshots(a):
    x, history = a[0], []
    for i in range(6):
        x = x * 0.5 + a[i]
        if i != 3:
            history.append((i, x, np.outer(x[:2], x).astype(np.float32)))
    return history, np.array([each[1] for each in history]), history[-1][2] * 1


def previous_rows(a):
    above, tail = a[0] * 0, a[0, :1]
    for i, row in enumerate(a):
        row += 0.5 * above + tail.sum()
        above *= 2
        above, tail = row, a[i, i:]
    return above


@pytest.mark.parametrize("f", [sieve, strides, tuples, snapshots, previous_rows])
def test_computed_steps_lists_of_tuples_and_kept_views(f, device, rolled):
    def run(f):
        a = np.asarray(numpy.random.default_rng(0).random((6, 6)))
        return observe(lambda: f(a), lambda: a)

    assert difference(run(f), run(gt.jit(f))) is None
    assert gt.jit(f).explain(np.ones((6, 6))).startswith("1 native function")


def test_a_nest_is_not_read_again_for_each_level(monkeypatch):
    def f(a):
        for i in range(9):
            for j in range(9):
                for k in range(9):
                    for m in range(9):
                        for n in range(9):
                            for p in range(40):
                                a[i, j] += k * m - n * p
        return a

    bodies, attempt = [], loops.Loop._attempt
    monkeypatch.setattr(loops.Loop, "_attempt", lambda *given: bodies.append(1) or attempt(*given))
    assert gt.jit(f)(np.zeros((9, 9)))[8, 8] == 36 * 36 * 9 * 40 - 81 * 36 * 780
    assert len(bodies) < 50
