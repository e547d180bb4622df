"""The transforms. Each op's own rule is checked by test_records.py."""

import asyncio
import collections
import dataclasses
import gc
import threading
import weakref

import numpy as np
import pytest

import gputensor as gt
from gputensor._core.dispatch import innermost
from gputensor.testing import check_grads

from ..support import assert_same

X = np.array([0.5, -1.0, 2.0])
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    bias: object = None


def cube(x):
    return gt.sum(x * x * x)


def test_nested_containers(device):
    params = {"layers": [Layer(gt.asarray(X)), Layer(X, 2.0)], "pair": Pair(gt.ones(2), (gt.ones(()),))}

    def f(params):
        first, second = params["layers"]
        return gt.sum(first.weight * second.weight) * second.bias + params["pair"].right[0]

    value, slope = gt.value_and_grad(f)(params)
    assert value == 11.5
    assert isinstance(slope["pair"], Pair) and slope["layers"][0].bias is None
    assert [leaf.tolist() for leaf in gt.tree.leaves(slope)] == [[1, -2, 4], [1, -2, 4], 5.25, [0, 0], 1]


def test_argnums_aux_and_keywords(device):
    def f(a, b, c, *, scale):
        assert isinstance(b, gt.Tensor) and isinstance(scale, gt.Tensor)
        return gt.sum(a * b * c * scale), {"a": a}

    (slope_c, slope_a), aux = gt.grad(f, (-1, 0), has_aux=True)(X, X, 2.0, scale=np.ones(3))
    assert_same(slope_a, 2 * X)
    assert_same(slope_c, X @ X)
    assert_same(aux["a"], X)
    assert np.asarray(aux["a"]).shape == (3,)  # no longer tracked


def test_gradients_take_the_arguments_dtype_and_their_own_memory(device):
    a, b = gt.ones(3, dtype=gt.float32), gt.ones(3)
    slopes = gt.grad(lambda a, b, c: gt.sum(a + b + c), (0, 1, 2))(a, b, b)
    slopes[1][...] = 5
    assert_same(slopes[0], np.ones(3, np.float32))
    assert_same(slopes[2], np.ones(3))


def test_an_argument_is_distinct_from_other_references_to_it(device):
    x = gt.asarray(X)
    assert_same(gt.grad(lambda a: gt.sum(a * x))(x), X)
    assert_same(gt.grad(lambda a, b: gt.sum(a * b * b))(x, x), X * X)
    assert_same(gt.grad(lambda a: gt.sum(a * gt.asarray(X)))(gt.broadcast_to(x[0], (3,))), X)


def test_a_pullback_can_be_used_again_after_its_input_changes(device):
    x = gt.asarray(X, copy=True)
    value, pullback = gt.vjp(lambda x: (x * x, gt.argmax(x), {"same": x}), x)
    x[...] = 0
    value[0][...] = 0
    for _ in range(2):
        assert_same(pullback((X, None, {"same": X}))[0], 2 * X * X + X)


def test_higher_orders_and_levels(device):
    assert gt.grad(gt.grad(gt.grad(lambda x: x**4)))(2.0) == 48
    # The inner derivative is 1 whatever x is. Mixing the levels gives 2.
    assert gt.grad(lambda x: x * gt.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert gt.grad(lambda x: x * gt.grad(lambda y: x * y)(x))(3.0) == 6


def test_complex_gradients_follow_pytorch(device):
    torch = pytest.importorskip("torch")
    z = X + 1j * X[::-1]
    theirs = torch.tensor(z, requires_grad=True)
    (torch.exp(theirs * (1 + 2j)).imag * theirs.abs() + (theirs / theirs.conj()).real).sum().backward()
    ours = gt.grad(lambda z: gt.sum(gt.imag(gt.exp(z * (1 + 2j))) * abs(z) + gt.real(z / gt.conj(z))))(z)
    assert_same(ours, theirs.grad.numpy(), ulps=32)


def test_slopes_at_awkward_points(device):
    assert_same(gt.grad(gt.prod)(gt.asarray([2.0, 0, 3])), [0.0, 6, 0])
    assert_same(gt.hessian(gt.prod)(gt.asarray([0.0, 0, 3])), [[0.0, 3, 0], [3, 0, 0], [0, 0, 0]])
    assert_same(gt.grad(lambda x: gt.sum(gt.cumulative_prod(x)))(gt.asarray([2.0, 0, 3])), [1.0, 8, 0])
    assert_same(gt.grad(lambda x: gt.sum(x ** gt.arange(3.0)))(gt.zeros(3)), [0.0, 1, 0])
    assert gt.grad(lambda y: 0.0**y)(2.0) == 0
    assert gt.grad(gt.logaddexp, (0, 1))(-np.inf, 1.0) == (0, 1)
    assert gt.grad(gt.hypot, (0, 1))(0.0, 0.0) == (0, 0)
    assert gt.grad(lambda step: gt.sum(gt.arange(0.0, 2.0, step)))(0.5) == 6


def test_jvp(device):
    def f(a, b):
        return {"product": a * b["b"], "place": gt.argmax(a), "turned": a * 1j}

    value, tangent = gt.jvp(f, (X, {"b": 3.0}), (np.ones(3), {"b": 2.0}))
    assert_same(value["product"], 3 * X)
    assert_same(tangent["product"], 3 + 2 * X)
    assert_same(tangent["turned"], np.full(3, 1j))
    assert tangent["place"] == 0
    assert_same(gt.jvp(gt.grad(cube), (X,), (X,))[1], 6 * X * X)
    assert_same(gt.grad(lambda x: gt.jvp(cube, (x,), (X,))[1])(X), 6 * X * X)
    assert_same(gt.jvp(lambda z: z * z, (X * 1j,), (X + 1j,))[1], 2j * X * (X + 1j))


@pytest.mark.parametrize("rows", [2, 5])  # fewer results than arguments, and more
def test_jacobian(device, rows):
    matrix = np.arange(rows * 3.0).reshape(rows, 3)
    slopes = gt.jacobian(lambda x, s: {"y": (matrix @ x * s)[:, None]}, (0, 1))(X, 2.0)["y"]
    assert_same(slopes[0], 2 * matrix[:, None])
    assert_same(slopes[1], (matrix @ X)[:, None])
    assert gt.jacobian(lambda x: x[:0])(X).shape == (0, 3)


def test_hessian(device):
    assert_same(gt.hessian(cube)(X), np.diag(6 * X))
    blocks, aux = gt.hessian(lambda p: (cube(p["x"]) * p["s"], "aux"), has_aux=True)({"x": X, "s": 2.0})
    assert_same(blocks["x"]["s"], 3 * X * X)
    assert (blocks["s"]["s"], aux) == (0, "aux")


def test_stop_gradient(device):
    assert_same(gt.grad(lambda x: gt.sum(x * gt.stop_gradient({"x": x})["x"][::-1]))(X), X[::-1])
    assert gt.grad(gt.grad(lambda x: x * x * gt.stop_gradient(x)))(3.0) == 6


@pytest.mark.parametrize(
    "leave", [np.asarray, np.from_dlpack, gt.to_dlpack, lambda x: np.array([x, x]), lambda x: np.asarray(x[1:])]
)
def test_leaving_the_tape_by_accident(leave):
    with pytest.raises(TypeError, match="stop_gradient"):
        gt.grad(lambda x: leave(2 * x))(X)
    assert_same(gt.grad(lambda x: (leave(gt.stop_gradient(x)), gt.sum(x))[1])(X), np.ones(3))


def test_reading_a_value_gives_a_constant(device):
    def f(x):
        assert "0.5" in repr(x) and f"{x[0]:.1f}" == "0.5"
        return gt.sum(x * x.numpy()) * x[2].tolist() * x[2].item()

    assert_same(gt.grad(f)(X), 4 * X)


def test_a_numpy_operand_may_change_afterwards(device):
    def f(x):
        scratch = np.ones(3)
        y = gt.sum(x * scratch)
        scratch[:] = 9
        return y

    assert_same(gt.grad(f)(X), np.ones(3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gt.grad(cube)(gt.arange(3)), TypeError, "with respect to int64"),
        (lambda: gt.grad(cube)(3), TypeError, "with respect to int64"),
        (lambda: gt.grad(cube)({"name": "text"}), TypeError, "not str"),
        (lambda: gt.grad(lambda x: x)(X), TypeError, r"one real .* shape \(3,\)"),
        (lambda: gt.grad(lambda x: x[0] * 1j)(X), TypeError, "not complex128"),
        (lambda: gt.grad(lambda x: None)(X), TypeError, "not a NoneType"),
        (lambda: gt.grad(cube, 1)(X), TypeError, "argnums is 1"),
        (lambda: gt.grad(cube, (0, -1))(X), ValueError, "twice"),
        (lambda: gt.grad(cube, has_aux=True)(X), TypeError, "must return a pair"),
        (lambda: gt.vjp(gt.exp, X)[1](X[:2]), ValueError, r"got shape \(2,\) for a value of shape \(3,\)"),
        (lambda: gt.vjp(lambda x: (x, x), X)[1]([X]), ValueError, "containers differ"),
        (lambda: gt.jvp(gt.exp, X, X), TypeError, "tuples or lists"),
        (lambda: gt.jvp(gt.exp, (X,), (X[:2],)), ValueError, "jvp: got shape"),
        (lambda: gt.jacobian(gt.exp)(X * 1j), TypeError, "complex argument"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert innermost.get() is None


def test_an_op_without_a_rule_is_named(monkeypatch):
    from gputensor._ops import transcendental

    monkeypatch.setattr(transcendental.sin, "gradient", "it was taken away")
    assert gt.grad(lambda x: (gt.sin(x), x)[1])(1.0) == 1  # only an error if the backward pass gets there
    with pytest.raises(TypeError, match="sin has no gradient: it was taken away"):
        gt.grad(gt.sin)(1.0)


def test_an_exception_leaves_nothing_behind():
    buffer, escaped = gt.zeros(3), []

    def f(x):
        buffer[...] = x
        escaped.append(x * x)
        raise KeyError

    with pytest.raises(KeyError):
        gt.grad(gt.grad(f))(1.0)
    assert innermost.get() is None and not buffer._marks and not escaped[0]._marks
    assert gt.grad(lambda x: x * escaped[0] * gt.sum(buffer))(2.0) == 3


def test_threads_and_tasks_have_their_own_tapes():
    weights, barrier, found = gt.asarray(X), threading.Barrier(3), {}

    def work(scale):
        found[scale] = gt.grad(lambda w: (barrier.wait(10), cube(w) * scale, barrier.wait(10))[1])(weights)

    threads = [threading.Thread(target=work, args=(scale,)) for scale in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    async def task(scale):
        with gt.GradientTape() as tape:
            tape.watch(weights)
            await asyncio.sleep(0)
            y = cube(weights) * scale
            await asyncio.sleep(0)
        found[scale] = tape.gradient(y, weights)

    async def both():
        await asyncio.gather(task(4), task(5))

    asyncio.run(both())
    for scale in range(1, 6):
        assert_same(found[scale], 3 * X * X * scale)


def test_100_000_ops_deep():
    def f(x):
        for _ in range(100_000):
            x = x + 1
        for _ in range(20_000):
            x = x.T
        return gt.sum(x)

    assert_same(gt.grad(f)(X), np.ones(3))
    pullback = gt.vjp(f, X)[1]
    del pullback  # which must not recurse either


def test_the_tape_keeps_only_what_rules_need_and_frees_it_as_it_goes(device):
    x, in_use = gt.ones(1 << 14), []
    before = gt.memory_stats()["in_use"]

    def note():
        in_use.append((gt.memory_stats()["in_use"] - before) // (x.size * 8))

    @gt.custom_gradient
    def probe(x):
        return x, lambda g: (note(), g)[1]

    def f(x):
        x = probe(x)
        for _ in range(10):
            gt.exp(x)  # a dead end
            x = gt.exp(-(x + 1) * 0.5)
        note()
        return gt.sum(x)

    gc.disable()
    try:
        gt.grad(f)(x)
        note()
    finally:
        gc.enable()
    assert in_use == [10, 1, 0]  # each exp's result; then only the cotangent; then nothing


def test_a_loop_of_views_keeps_few_alive():
    x, seen = gt.ones((2, 3)), weakref.WeakValueDictionary()
    for turn in range(2000):
        seen[turn] = x = x.T[::-1]
    assert len(seen) < 150


class TestGradientTape:
    def test_sources_may_be_containers_intermediates_and_views(self, device):
        x, unused = gt.asarray(X), gt.ones(2)
        with gt.GradientTape() as tape:
            tape.watch({"x": x, "unused": unused})
            square = x * x
            y = gt.sum(square * square)
        slopes = tape.gradient(y, {"x": x, "more": [unused, square, square[1:], x]})
        for actual, expected in zip(gt.tree.leaves(slopes), [4 * X**3, [0.0, 0], 2 * X**2, 2 * X[1:] ** 2, 4 * X**3]):
            assert_same(actual, expected)

    def test_a_watched_tensor_counts_as_it_was(self, device):
        x = gt.asarray(X, copy=True)
        with gt.GradientTape(persistent=True) as tape:
            tape.watch(x)
            x *= x
            y = gt.sum(x)
        x += 1
        assert_same(tape.gradient(y, x), 2 * X)
        assert_same(tape.gradient(x, x, output_gradients=X), 2 * X * X)

    def test_nested(self, device):
        x = gt.asarray(3.0)
        with gt.GradientTape() as outer:
            outer.watch(x)
            with gt.GradientTape() as inner:
                inner.watch(x)
                y = x * x * x
            slope = inner.gradient(y, x)
        assert (slope, outer.gradient(slope, x)) == (27, 18)

    def test_the_record_goes_with_the_tape(self):
        x = gt.ones(3)
        with gt.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = gt.exp(x)
        del tape
        assert not x._marks and not y._marks

    def test_misuse(self):
        x = gt.ones(3)
        with gt.GradientTape() as tape:
            with pytest.raises(TypeError, match="int64"):
                tape.watch(gt.arange(3))
            with pytest.raises(TypeError, match="got ndarray"):
                tape.watch(X)
            tape.watch(x)
            y = cube(x)
        for target, source, error, message in [
            (x, x, TypeError, "not one real number"),
            (y, gt.ones(3), ValueError, "neither watched"),
            (cube(x), x, ValueError, "inside the block"),
        ]:
            with pytest.raises(error, match=message):
                tape.gradient(target, source)
        assert tape.gradient(y, x).tolist() == [3, 3, 3]
        with pytest.raises(RuntimeError, match="persistent=True"):
            tape.gradient(y, x)
        with pytest.raises(RuntimeError, match="make a new one"), tape:
            pass

    def test_a_tape_refuses_its_own_gradient(self):
        x = gt.ones(())
        with gt.GradientTape(persistent=True) as tape:
            tape.watch(x)
            slope = tape.gradient(x * x, x)
        with pytest.raises(RuntimeError, match="second tape"):
            tape.gradient(slope, x)


def scaled_exp(factor):
    @gt.custom_gradient
    def f(x):
        y = gt.exp(x)
        return y, lambda g: g * y * factor

    return f


class TestCustomGradient:
    def test_pass_through(self, device):
        f = gt.custom_gradient(lambda x: (gt.exp(x), lambda g: g))
        assert gt.value_and_grad(f)(1.0) == (pytest.approx(np.e), 1)
        assert gt.grad(gt.grad(f))(1.0) == 0
        assert gt.jvp(f, (1.0,), (2.0,))[1] == 2
        assert f(gt.asarray(0.0)) == 1

    def test_several_arguments_and_results(self, device):
        @gt.custom_gradient
        def f(pair, power, ignored):
            return (pair["a"] ** power, pair["b"] * 1), lambda g: ({"a": g[0] * 10, "b": g[1] + 100}, None, None)

        slopes = gt.grad(lambda p, z: f(p, 2, z)[0], (0, 1))({"a": 1.0, "b": 1.0}, 1.0)
        assert slopes == ({"a": 10, "b": 100}, 0)

    def test_it_may_call_numpy_and_survives_later_writes(self, device):
        @gt.custom_gradient
        def sine(x):
            return np.sin(np.asarray(x)), lambda g: g * gt.cos(x)

        def f(x):
            y = scaled_exp(1)(x) + sine(x)
            kept = scaled_exp(1)(x)
            total = gt.sum(y + kept)
            x[...] = kept[...] = 0
            return total

        assert_same(gt.grad(f)(X.copy()), 2 * np.exp(X) + np.cos(X), ulps=4)

    @pytest.mark.parametrize(
        ("body", "error", "message"),
        [
            (lambda x, y: (x * y, lambda g: (g[1:], g)), ValueError, r"got shape \(2,\) for a value of shape \(3,\)"),
            (lambda x, y: (x * y, lambda g: g), ValueError, "must return 2 cotangents"),
            (lambda x, y: x * y, TypeError, "its value and its pullback"),
            (lambda x, y: x.__iadd__(1), ValueError, "read-only"),
        ],
    )
    def test_misuse(self, body, error, message):
        with pytest.raises(error, match=message):
            gt.grad(lambda x: gt.sum(gt.custom_gradient(body)(x, x)))(X)

    def test_a_captured_variable_is_refused_at_any_level(self):
        def inner(x, captured):
            return gt.custom_gradient(lambda x: (x * captured, lambda g: g))(x)

        for f in (lambda x: inner(x, x * 2), lambda x: inner(gt.ones(()), x), lambda x: gt.grad(inner)(1.0, x)):
            with pytest.raises(ValueError, match="no positional argument"):
                gt.grad(f)(1.0)


class TestCheckGrads:
    def test_it_rejects_a_rule_that_is_a_thousandth_wrong(self, device):
        check_grads(scaled_exp(1), (X,))
        with pytest.raises(AssertionError, match="order 1"):
            check_grads(scaled_exp(1.001), (X,))
        with pytest.raises(AssertionError, match="argument 1"):
            check_grads(lambda a, b: (a * 1000, scaled_exp(1.001)(b)), (X, np.linspace(-1, 1, 500)))

    def test_it_rejects_a_wrong_second_derivative_and_nan(self):
        f = gt.custom_gradient(lambda x: (gt.exp(x), lambda g: g * scaled_exp(1.001)(x)))
        check_grads(f, (X,), order=1)
        with pytest.raises(AssertionError, match="order 2"):
            check_grads(f, (X,))
        with pytest.raises(AssertionError):
            check_grads(scaled_exp(np.nan), (X,))


def test_a_python_int_is_a_constant_result(device):
    assert gt.grad(lambda x: max(x, 0))(-1.0) == 0
    (value, aux), slope = gt.value_and_grad(lambda x: (max(x, 0), 7), has_aux=True)(-1.0)
    assert (value.dtype, value, aux, slope) == (gt.float64, 0, 7, 0)
