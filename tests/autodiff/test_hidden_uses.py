"""What a tape cannot see at once: conversions, other threads, other libraries' writes, and captured tensors."""

import asyncio
import concurrent.futures
import functools
import math
import threading
import types

import numpy as np
import pytest
import scipy.integrate
import torch

import gputensor as gt
import gputensor.numpy as gnp
from gputensor._core.dispatch import innermost

from ..support import assert_same

X = np.array([0.5, -1.0, 2.0])


def stored(t):
    host = np.zeros(2)
    host[0] = t
    return host[0] * t


CONVERSIONS = [
    lambda t: math.exp(-t) * t,
    lambda t: float(t) * t,
    lambda t: complex(t).real * t,
    lambda t: float(gt.stack([t, t])[0] * 2) * t,
    lambda t: np.fromiter([t], float)[0] * t,
    lambda t: np.float64(t) * t,
    lambda t: np.array([t, t]).sum() * t,
    lambda t: scipy.integrate.quad(lambda s: s * t, 0, 1)[0] * t,
    lambda t: math.fsum([t, t]) * t,
    stored,
]


@pytest.mark.parametrize("f", CONVERSIONS)
def test_an_implicit_conversion_is_refused(device, f):
    with pytest.raises((TypeError, ValueError)) as caught:  # NumPy wraps the error of a store in its own
        gt.grad(f)(1.0)
    error = caught.value.__cause__ or caught.value
    assert type(error) is TypeError and "x.item()" in str(error)


def test_explicit_reads_stay(device):
    def f(x):
        read = [x.item(), x.tolist(), x.numpy()[()], float(gt.stop_gradient(x)), float(f"{x:.1f}"), float(str(x))]
        assert read == [2.5] * 6 and "%.2f" % x == "2.50" and x > 2 and not x.is_integer()  # noqa: UP031
        assert (int(x), round(x), math.floor(x), math.ceil(x)) == (2, 2, 2, 3) and float(gt.ones(())) == 1
        return x * x.item()

    value, slope = gt.value_and_grad(f)(2.5)
    assert float(value) == 6.25 and slope == 2.5


@pytest.mark.parametrize("order", [0.5, 1.0, 2.0, 3.0, -2.0])
def test_the_slope_of_a_norm_in_its_order(device, order):
    f = lambda p: gnp.linalg.norm(gt.asarray(X), ord=p)
    expected = (np.linalg.norm(X, order + 1e-6) - np.linalg.norm(X, order - 1e-6)) / 2e-6
    for slope in (gt.grad(f), gt.jit(gt.grad(f))):
        assert slope(order).item() == pytest.approx(expected, rel=1e-6)


def test_bins_by_rule_under_a_tape(device):
    f = lambda x: gt.sum(gnp.histogram(x, "scott")[0]) * gt.sum(x)
    assert gt.grad(f)(X).tolist() == [3, 3, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_slope_of_tanh_in_its_tails(device, dtype):
    x = np.array([-400, -22, -9, 0, 1e-3, 0.7, 9, 22, np.inf], dtype)
    with np.errstate(over="ignore"):
        expected = 1 / np.cosh(x.astype(np.float64)) ** 2
    first = gt.grad(lambda x: gt.sum(gt.tanh(x)))
    for slope in (first, gt.jit(first)):
        assert_same(slope(x), expected.astype(dtype), ulps=8)
    assert_same(gt.grad(lambda x: gt.sum(first(x)))(x), (-2 * np.tanh(x) * expected).astype(dtype), ulps=8)
    for f, z in ((gt.tanh, 22 + 1j), (gt.tan, 1 + 22j)):
        wanted = np.conj(1 / (np.cosh if f is gt.tanh else np.cos)(z) ** 2)
        assert gt.grad(lambda z, f=f: f(z).real)(z).item() == pytest.approx(wanted, rel=1e-12, abs=0)


# Threads


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor(3) as executor:
        yield executor


def test_work_in_a_thread_pool(device, pool):
    compiled = gt.jit(lambda x: x**3)
    custom = gt.custom_gradient(lambda x: (x**3, lambda g: g * 3 * x * x))
    inner = gt.grad(lambda x: x**4 / 4)
    for cube in (lambda x: x * x * x, compiled, custom, inner):
        f = lambda x, cube=cube: sum(pool.map(lambda i: cube(x[i]), range(3)))
        assert_same(gt.grad(f)(X), 3 * X * X)
        assert_same(gt.hessian(f)(X), np.diag(6 * X))
    with gt.GradientTape() as tape:
        tape.watch(x := gt.asarray(X))
        total = f(x)
    assert_same(tape.gradient(total, x), 3 * X * X)
    assert innermost.get() is None


def test_threads_fill_one_tensor(device, pool):
    def f(x):
        rows = gt.zeros((60, 3))
        list(pool.map(lambda i: rows.__setitem__(i, x * i), range(60)))
        return gt.sum(rows)

    assert gt.grad(f)(X).tolist() == [1770] * 3


def test_a_thread_cannot_convert_either(pool):
    with pytest.raises(TypeError, match="being differentiated"):
        gt.grad(lambda x: pool.submit(math.exp, x).result() * x)(1.0)
    with gt.GradientTape() as tape, pytest.raises(TypeError, match="being differentiated"):
        tape.watch(x := gt.ones(()))
        pool.submit(math.exp, x * 2).result()


def test_a_task_that_outlived_a_tape_is_seen_by_the_next():
    async def main():
        requests, answers = asyncio.Queue(), asyncio.Queue()

        async def serve():
            await answers.put(gt.sum((await requests.get()) ** 2))

        with gt.GradientTape():
            task = asyncio.create_task(serve())
        with gt.GradientTape() as tape:
            tape.watch(x := gt.asarray(X))
            await requests.put(x)
            total = await answers.get()
        await task
        return tape.gradient(total, x)

    assert_same(asyncio.run(main()), 2 * X)


def test_another_threads_training_is_not_disturbed(pool):
    weights = gt.asarray(X, copy=True)

    def train():
        with gt.GradientTape() as own:
            own.watch(weights)
            loss = gt.sum(weights * weights)
        weights.__isub__(0.25 * own.gradient(loss, weights))
        return float(loss), np.asarray(weights).copy()

    with gt.GradientTape() as tape:
        tape.watch(weights)
        loss, after = pool.submit(train).result()
        total = gt.sum(weights * weights)
    assert loss == 5.25 and after.tolist() == (X / 2).tolist()
    assert_same(tape.gradient(total, weights), X)


def test_two_tapes_share_a_pool(pool):
    weights, barrier = gt.asarray(X), threading.Barrier(2)

    def work(scale):
        with gt.GradientTape() as tape:
            tape.watch(weights)
            barrier.wait(10)
            total = pool.submit(lambda: gt.sum(weights * weights * scale)).result()
            barrier.wait(10)
        return tape.gradient(total, weights)

    for scale, slope in zip((1, 2), pool.map(work, (1, 2))):
        assert_same(slope, 2 * X * scale)


# Memory that something else writes to


def shared_with_numpy():
    return gt.asarray(host := X.copy()), lambda: host.fill(9)


def shared_with_torch():
    return gt.from_dlpack(foreign := torch.tensor(X)), lambda: foreign.fill_(9)


def imported_twice():
    return gt.asarray(host := X.copy()), lambda: gt.asarray(host).__imul__(9)


def exported_before():
    return (x := gt.asarray(X.tolist())), functools.partial(x.numpy().fill, 9)


def exported_later():
    return (x := gt.asarray(X.tolist())), lambda: torch.from_dlpack(x)[:].fill_(9)


@pytest.mark.parametrize(
    "share", [shared_with_numpy, shared_with_torch, imported_twice, exported_before, exported_later]
)
@pytest.mark.parametrize("product", [gt.multiply, gt.jit(gt.multiply), lambda a, b: a[::-1] @ b[::-1]])
def test_the_gradient_is_at_the_values_that_were_used(share, product):
    data, refill = share()
    assert_same(gt.grad(lambda w: (gt.sum(product(w, data)), refill())[0])(gt.ones(3)), X)
    data, refill = share()
    pullback = gt.vjp(lambda x: gt.sum(product(x, x)), data)[1]
    refill()
    assert data[0] != X[0]
    assert_same(pullback(1.0)[0], 2 * X)


def test_numpy_of_a_differentiated_tensor_is_a_constant(device):
    def f(x):
        y = x * 2
        before = y.numpy()
        for host in (before, y[1:].numpy()):
            with pytest.raises(ValueError, match="read-only"):
                host[0] = 7
        y += 1
        return gt.sum(y * before)

    assert gt.grad(f)(gt.asarray(X)).tolist() == (4 * X).tolist()


def test_a_library_that_ignores_the_read_only_flag(device):
    library = torch if device == "cpu" else pytest.importorskip("cupy")

    def f(x, take):
        y = gt.exp(x)
        total = gt.sum(y)
        take(gt.stop_gradient(y))[...] = 5
        return total

    for take in (library.from_dlpack, library.asarray):
        assert np.allclose(gt.grad(f)(gt.asarray(X), take).numpy(), np.exp(X), rtol=1e-14, atol=0)


def test_cupy_refills_a_tensor(cuda):
    import cupy

    for convert in (gt.asarray, gt.from_dlpack):
        data = convert(foreign := cupy.asarray(X))
        assert_same(gt.grad(lambda w, data=data, a=foreign: (gt.sum(w * data), a.fill(9))[0])(gt.ones(3)), X)
    data = gt.asarray(X)
    assert_same(gt.grad(lambda w: (gt.sum(w * data), cupy.asarray(data).fill(9))[0])(gt.ones(3)), X)


def test_a_loop_does_not_copy_shared_memory_in_each_turn():
    host = np.eye(512)
    host[-1, -1] = np.nan
    matrix, before = gt.asarray(host), gt.memory_stats()["in_use"]

    def f(x):
        for turn in range(40):
            host[0, 0] = 1 + (turn == 20)
            x = gt.sum(matrix * x, axis=0)
        assert gt.memory_stats()["in_use"] - before < 8 * host.nbytes
        return x[0]

    assert gt.grad(f)(gt.ones(512))[0] == 2


def test_a_value_that_passes_between_two_imports_is_refused():
    def f(w):
        first, second = gt.asarray(host := np.zeros(3)), gt.asarray(host)
        first[:] = w
        return gt.sum(second * w)

    with pytest.raises(ValueError, match="Convert the array once"):
        gt.grad(f)(gt.ones(3))
    host = X.copy()
    with pytest.raises(ValueError, match="Convert the array once"):
        gt.grad(lambda x: (gt.asarray(host).__imul__(2), gt.sum(x * x))[1])(host)


class Scaler:
    def __init__(self, scale):
        self.settings = types.SimpleNamespace(scales=[scale])

    @property
    def scale(self):
        return self.settings.scales[0]

    def pull(self, g):
        return g * self.scale[:]

    compiled = gt.jit(pull)


CAPTURES = [
    lambda scale: lambda g: g * scale,
    lambda scale: lambda g, scale=scale: g * scale,
    lambda scale: functools.partial(gt.multiply, scale),
    lambda scale: Scaler(scale).pull,
    lambda scale: (lambda helper: lambda g: helper(g))(gt.jit(lambda g: g * scale)),
    lambda scale: Scaler(scale).compiled,
    lambda scale: lambda g: scale,
]


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("wrap", [lambda f: f, gt.jit])
def test_a_custom_gradient_sees_what_it_captured(device, capture, wrap):
    def slope(x, scale):
        scaled = gt.custom_gradient(lambda x: (x * scale, capture(scale)))
        return gt.grad(lambda x: (gt.sum(scaled(x)), scale.__imul__(9))[0])(x)

    assert_same(wrap(slope)(gt.ones(3), gt.asarray(X, copy=True)), X)


def test_what_cannot_be_given_its_old_value_is_refused():
    for scale, pull in ((X.copy(), lambda g, s: g * (s + 0)), (gt.ones(()), lambda g, s: g * s.item())):
        scaled = gt.custom_gradient(lambda x, s=scale, pull=pull: (x * s, lambda g: pull(g, s)))
        with pytest.raises(ValueError, match="overwritten after the function ran"):
            gt.grad(lambda x, f=scaled, s=scale: (gt.sum(f(x)), s.__imul__(9))[0])(gt.ones(3))


def test_a_pullback_may_keep_state(device):
    total, calls = gt.zeros(3), np.zeros(())

    @gt.custom_gradient
    def logged(x):
        return x, lambda g: (total.__iadd__(g), calls.__iadd__(1), g)[2]

    for _ in range(2):
        assert_same(gt.grad(lambda x: gt.sum(logged(logged(x))))(X), np.ones(3))
    assert total.tolist() == [4] * 3 and calls == 4


# Chains of views


@pytest.mark.parametrize(
    "step",
    [lambda y: y[1:], lambda y: y[::-1][:-1][::-1], lambda y: y.T[:, 1:].T, lambda y: y.reshape(-1)[2:].reshape(-1, 2)],
)
def test_a_chain_of_views_stays_short(step):
    def f(y):
        total = 0
        for turn in range(300):
            y[0] *= turn
            total, y = total + y[0, 1], step(y)
            assert len(y._views()) < 80
        return total

    expected = np.zeros((310, 2))
    expected[:300, 1] = np.arange(300)
    assert_same(gt.grad(f)(gt.ones((310, 2))), expected)


def test_shortened_chains_show_the_same_elements():
    rng = np.random.default_rng(0)
    for _ in range(30):
        host = np.arange(9 * 40 * 7).reshape(9, 40, 7).transpose(rng.permutation(3))
        x = root = gt.asarray(host)
        for _ in range(150):
            key = tuple(slice(*rng.choice([(None, None, 1), (None, None, -1), (1, None, 1)], p=[0.6, 0.38, 0.02]))
                        if size > 1 else slice(None) for size in host.shape)  # fmt: skip
            order = tuple(rng.permutation(3).tolist())
            move = [lambda a: a[key], lambda a: a.transpose(order), lambda a: a[None][0]][rng.integers(3)]  # noqa: B023
            host, x = move(host), move(x)
        assert x.base is root and np.array_equal(x.numpy(), host)
