"""The two ways to differentiate in less memory."""

import numpy as np
import pytest

import gputensor as gt

from ..ir.test_vmap import FUNCTIONS, X, assert_close, total
from ..programs import Program, arguments


def peak(call):
    call()
    gt.reset_peak_memory()
    before = gt.memory_stats()["in_use"]
    call()
    return gt.memory_stats()["peak"] - before


def chain(x, count):
    for _ in range(count):
        x = gt.sin(x) * x
        x[1:] += 0.5
    return x


def test_forward_mode_keeps_nothing(device):
    x = gt.ones(1 << 14)
    assert peak(lambda: gt.jvp(lambda x: chain(x, 3), (x,), (x,))) == peak(
        lambda: gt.jvp(lambda x: chain(x, 12), (x,), (x,))
    )


def test_a_write_to_an_element_copies_no_tangent():
    def recur(x):
        y = gt.zeros(1 << 14)
        for i in range(1, 30):
            y[i] = y[i - 1] * x + x
        return y[29]

    with gt.profile() as report:
        found = gt.jvp(recur, (0.5,), (1.0,))[1]
    assert_close(found, gt.grad(recur)(0.5))
    assert sum(each.allocated for each in report.entries) < 3 * 8 << 14


@pytest.mark.parametrize("seed", range(25))
def test_forward_mode_on_random_programs(seed):
    point, f = arguments(seed)[:3], total(lambda *args: Program(seed)(*[x.copy() for x in args], 0.75))
    tangents = [gt.cos(x) for x in point]
    expected = sum(gt.sum(a * b) for a, b in zip(gt.grad(f, (0, 1, 2))(*point), tangents))
    assert_close(gt.jvp(f, point, tangents)[1], expected)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_in_any_order_with_other_transforms(f):
    x, w, f = gt.asarray(X[0]), gt.asarray([1.3, 1.5, 1.7]), total(f)
    along = lambda f: lambda x: gt.jvp(f, (x,), (w,))[1]
    g = lambda x: f(x, w * x[0] ** 0 + x * 0.01)
    slope, curve = gt.grad(g)(x), gt.grad(lambda x: gt.grad(g)(x) @ w)(x)
    for kept in g, gt.checkpoint(g):
        assert_close([gt.grad(kept)(x), along(kept)(x)], [slope, slope @ w])
        assert_close(
            [along(gt.grad(kept))(x), gt.grad(along(kept))(x), along(along(kept))(x)], [curve, curve, curve @ w]
        )
    assert_close([gt.jit(along(g), engine="interpret")(x), gt.jit(gt.grad(kept))(x)], [slope @ w, slope])
    assert_close(gt.Graph.from_bytes(gt.trace(gt.grad(kept), x).to_bytes())(x), slope)


def test_a_constant_has_no_tangent_whatever_the_slope():
    def padded(x):
        y = gt.zeros(2)
        y[0] = x
        return (
            gt.sum(gt.sqrt(y))
            + gt.sum(gt.sqrt(gt.stack([x, gt.zeros(())])))
            + gt.sum(gt.sqrt(x - gt.asarray([0.0, 4.0])) * gt.asarray([1.0, 0.0]))
        )

    assert gt.jvp(padded, (4.0,), (1.0,))[1] == 0.75
    assert gt.isnan(gt.jvp(lambda x: gt.sqrt(x * x), (0.0,), (1.0,))[1])


def test_a_missing_rule_matters_only_if_a_result_needs_it():
    op = gt.ops.define("forward_test_opaque", numpy=lambda x: x)
    assert gt.jvp(lambda x: [op(x), x * 2][1], (1.0,), (1.0,))[1] == 2
    with pytest.raises(TypeError, match="no gradient"):
        gt.jvp(lambda x: op(x) * 2, (1.0,), (1.0,))
    with pytest.raises(ValueError, match="no positional argument"):
        gt.jvp(lambda w: gt.custom_gradient(lambda x: (x * w, lambda g: g))(w * 2), (1.0,), (1.0,))


@pytest.mark.parametrize("wrap", [lambda f: f, gt.jit])
def test_a_checkpoint_keeps_only_its_inputs(wrap, device):
    x, w = gt.ones((256, 32)), gt.eye(32)

    def block(x, w):
        for _ in range(4):
            x = gt.tanh(x @ w)
        return x

    def loss(keep):
        def f(w, x):
            for _ in range(6):
                x = keep(block)(x, w)
            return gt.sum(x)

        return wrap(gt.grad(f))

    whole, lean = loss(lambda f: f), loss(gt.checkpoint)
    assert_close(lean(w, x), whole(w, x))
    assert peak(lambda: lean(w, x)) < 0.6 * peak(lambda: whole(w, x))


@pytest.mark.parametrize(
    "wrap", [lambda f: f, gt.jit, lambda f: lambda x: gt.tree.map(lambda y: y[1], gt.vmap(f)(gt.stack([x, x])))]
)
def test_a_checkpoint_draws_the_same_again_and_writes_once(wrap, device):
    rng = gt.random.default_rng(0)

    def loss(x):
        calls = gt.zeros(1)

        @gt.checkpoint
        def noisy(scale):
            calls[0] += 1
            return x * scale * rng.random(5)

        y = noisy(2.0)
        return gt.sum(y), (y, calls)

    slope, (y, calls) = wrap(gt.grad(loss, has_aux=True))(gt.ones(5))
    assert np.array_equal(slope.numpy(), y.numpy()) and calls[0] == 1 and rng.state["draws"] == 1


def test_forward_mode_through_eigenvectors_is_refused_only_if_their_choice_matters(device):
    a, t = gt.eye(2), gt.asarray([[1.0, 2], [2, 3]])

    def rebuilt(a):
        values, vectors = gt.linalg.eigh(a + gt.asarray([[0.0, 0], [0, 1]]))
        out = gt.zeros_like(a)
        out[:] = vectors * values @ vectors.T
        return out + a

    np.testing.assert_allclose(gt.jvp(rebuilt, (a,), (t,))[1].numpy(), 2 * t.numpy(), atol=1e-12)
    assert gt.jvp(lambda a: gt.linalg.eigh(a)[0].sum(), (a,), (t,))[1].item() == pytest.approx(4)
    with pytest.raises(np.linalg.LinAlgError, match="repeated"):
        gt.jvp(lambda a: gt.linalg.eigh(a)[1], (a,), (t,))[1].tolist()


@pytest.mark.parametrize("activation", [gt.nn.gelu, gt.nn.silu, gt.tanh])
def test_a_compiled_gradient_needs_no_more_memory_than_an_eager_one(activation):
    def loss(layers, x):
        for a, b in layers:
            x = x + activation(x @ a) @ b
        return gt.sum(x * x)

    rng = gt.random.default_rng(0)
    layers = [(rng.normal(0, 0.1, (64, 256)), rng.normal(0, 0.1, (256, 64))) for _ in range(5)]
    x, eager, compiled = rng.normal(0, 1, (512, 64)), gt.grad(loss), gt.jit(gt.grad(loss))
    assert_close(compiled(layers, x), eager(layers, x))
    assert peak(lambda: compiled(layers, x)) <= peak(lambda: eager(layers, x))


@gt.custom_gradient
def clipped(x):
    return x * 1, lambda g: gt.clip(g, -1, 1)


@gt.custom_gradient
def doubled_on_host(x):
    return x * 2, lambda g: gt.asarray(g.numpy() * 2)


@pytest.mark.lenient
@pytest.mark.parametrize(("f", "slope"), [(clipped, 1), (gt.jit(clipped), 1), (doubled_on_host, 2)])
def test_a_pullback_that_cannot_be_transposed_is_never_used_forwards(device, f, slope):
    x = gt.asarray([0.5, 2.0])
    assert gt.jacobian(lambda x: gt.concat([f(x)] * 2))(x).tolist() == (np.tile(np.eye(2), (2, 1)) * slope).tolist()
    forward = lambda x: gt.jvp(f, (x,), (x,))[1]
    for run in (forward, gt.jit(forward)):
        with pytest.raises(TypeError, match="going forward"):
            run(x).tolist()


def test_a_checkpoint_may_read_values(device):
    mask, f = gt.asarray([True, False]), lambda x: x[mask].sum() * (2 if x[1] > 0 else 3)
    assert [gt.grad(gt.checkpoint(f))(gt.asarray([1.0, sign])).tolist() for sign in (1, -1)] == [[2, 0], [3, 0]]


@pytest.mark.parametrize("transform", [gt.vmap, lambda f: gt.grad(gt.checkpoint(f))])
def test_memory_that_numpy_refills_during_a_trace_is_refused(transform):
    shared = gt.asarray(host := np.ones(2))

    def f(x):
        first, host[:] = gt.sum(x * shared), 2
        return first + gt.sum(x * shared)

    with pytest.raises(gt.TracingError, match="another library changed"):
        transform(f)(gt.ones(2))
