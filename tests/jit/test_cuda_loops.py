"""Loops on a GPU: small ops as one kernel, and large ones as a graph that is replayed."""

import numpy
import pytest

import gputensor as gt
import gputensor.numpy as np
from benchmarks.loops.__main__ import check, check_gradient, timed
from benchmarks.loops.programs import PROGRAMS
from gputensor._compiler.native import cuda as native_cuda
from gputensor._compiler.native import reverse

pytestmark = pytest.mark.usefixtures("rolled")
LARGE = native_cuda.LARGE + 7


@pytest.fixture
def warm(cuda, simulator):
    """The results and the counts of a second call."""

    def call(f, make):
        f(*make())
        given = make()
        gt.synchronize()
        with simulator.count() as counts:
            found = f(*given)
        return found, counts

    return call


def on_device(program):
    return lambda: [gt.asarray(a) if isinstance(a, numpy.ndarray) else a for a in program.inputs("small")]


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["thomas", "cholesky", "kalman", "jacobi_2d", "conjugate_gradient", "sparse_matvec"])
def test_a_loop_of_small_ops_is_one_kernel(name, warm):
    program = PROGRAMS[name]
    f, make = gt.jit(program.bind(np)), lambda: program.inputs("small")
    counts = warm(f, on_device(program))[1]
    assert counts.launches == 1 and counts.syncs <= 2
    check(timed(f, make, gt.asarray)[1], timed(program.bind(numpy), make)[1])


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["garch", "durbin", "jacobi_2d"])
def test_its_gradient_is_one_kernel(name, warm):
    program = PROGRAMS[name]
    found, counts = warm(gt.jit(gt.grad(program.loss(np), program.wrt)), on_device(program))
    assert counts.launches == 1
    check_gradient(found.numpy(), program, lambda: program.inputs("small"))


@pytest.mark.kernels
@pytest.mark.parametrize("most_kept", [256, 1 << 26])
def test_a_gradient_that_runs_out_of_room_starts_again(most_kept, cuda, monkeypatch):
    def loss(x, weights):
        x, scale = x.copy(), np.float32(1)
        for i in range(30):
            x[i : i + 3] = np.sin(x[i + 1 : i + 4]) * x[i] * scale
            scale = np.cos(scale * x[i]).astype(np.float32)
        return np.sum(x * weights)

    monkeypatch.setattr(native_cuda, "_FIRST_ROOM", 8)
    monkeypatch.setattr(reverse, "_MOST_KEPT", most_kept)
    x = np.linspace(1, 2, 201, dtype=np.float32)
    expected = gt.grad(loss)(x, x).numpy()
    numpy.testing.assert_allclose(gt.jit(gt.grad(loss))(x, x).numpy(), expected, 1e-4, 1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize("size", [1, 100])
def test_a_bad_index_in_a_late_turn_is_reported(size, cuda):
    @gt.jit
    def chase(places, table):
        for _ in range(20):
            places = table[places] + 1
        return places

    assert chase(np.zeros(size, int), np.arange(20)).tolist() == [20] * size
    with pytest.raises(IndexError, match="index 20 is out of bounds"):
        chase(np.arange(size) // 99 + (size == 1), np.arange(20)).tolist()


def test_an_interrupted_wait_stops_an_endless_kernel(cuda, monkeypatch):
    from gputensor._backends.cuda import blocks

    @gt.jit
    def spin(x):
        while x[0] > 0:
            x[0] += x[1]
        return x

    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(blocks, "check_cancelled", interrupt)
        spin(np.array([1.0, 0]))
    gt.synchronize()
    assert spin(np.array([3.0, -1])).tolist() == [0, -1]


def leapfrog(u, turns):
    old, now, new = u * 1, u * 2, np.zeros_like(u)
    for t in range(turns):
        new[1:-1] = 0.5 * (now[2:] + now[:-2]) - 0.1 * old[1:-1] + t
        old, now, new = now, new, old
    return now


def recorded(u, turns):
    frames = []
    for t in range(turns):
        u = 0.5 * u + u[t]
        frames.append(u[-3:] * 2)
    return np.stack(frames)


def scanned(u, turns):
    step = lambda state, x: ((state[1] + x, state[0] * 0.5), state[0][:5])
    return gt.scan(step, (u, u * 2), np.arange(turns * 1.0))[1]


@pytest.mark.parametrize("f", [leapfrog, recorded, scanned])
def test_a_counted_loop_of_large_ops_replays_a_graph_and_never_waits(f, warm):
    seen = []
    for turns in 8, 15:
        found, counts = warm(gt.jit(f), lambda turns=turns: (np.linspace(0, 1, LARGE), turns))
        numpy.testing.assert_allclose(found.numpy(), f(np.linspace(0, 1, LARGE), turns).numpy(), 1e-13)
        assert counts.syncs == 0
        seen.append(counts)
    assert seen[0].direct_launches == seen[1].direct_launches
    assert seen[0].graph_launches < seen[1].graph_launches < 15
    assert seen[1].graph_updates <= seen[0].launches  # addresses may change for a call, and not for a turn


def test_a_convergence_test_waits_seldom_and_no_later_turn_has_an_effect(warm):
    def f(u, w, steps):
        taken, h = 0, w[:8]
        while u.max() > 1:
            u *= 0.5
            steps[taken] += 1  # which one more turn would find out of bounds
            taken, h = taken + 1, np.tanh(h @ w)
        return taken, h

    make = lambda: (np.full(LARGE, 2.0**41), np.eye(128) * 0.99, np.zeros(41))
    (taken, h), counts = warm(gt.jit(f), make)
    assert taken == 41 and counts.syncs <= 10
    numpy.testing.assert_allclose(h.numpy(), f(*make())[1].numpy(), 1e-12)


def test_a_large_loop_may_take_no_turn(cuda):
    halved = gt.jit(lambda u: gt.while_loop(lambda u: u.max() > 1, lambda u: u / 2, u))
    assert [halved(np.full(LARGE, x))[0].item() for x in (0.75, 1.5, 3.0)] == [0.75] * 3
