"""Gradients across PyTorch and JAX. The CUDA cases run where those see a GPU, which the simulator is not."""

import dataclasses
import functools

import numpy as np
import pytest

import gputensor as gt
from gputensor.interop import as_jax_function, as_torch_function, from_jax_function, from_torch_function

from ..exchange import jax_on, pointer, torch_on
from ..support import assert_same, python

X = np.array([0.5, -1.25, 2.0])
Z = X + 1j * X[::-1] ** 2


@pytest.fixture(params=["eager", "jit"])
def mode(request, jax):
    return jax.jit if request.param == "jit" else lambda f: f


@pytest.fixture(params=["torch", "jax"])
def peer(request, device):
    """A library's functions, and the bridge from them."""
    library = request.getfixturevalue(request.param)
    return (library, from_torch_function) if request.param == "torch" else (library.numpy, from_jax_function)


def close(actual, expected):
    actual = actual.detach().resolve_conj().cpu().numpy() if hasattr(actual, "detach") else np.asarray(actual)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14, strict=True)


def filter_in_place(x):
    y = gt.zeros(x.shape, dtype=x.dtype)
    y[0] = x[0]
    for i in range(1, len(x)):
        y[i] = y[i - 1] * x[i]
    return y


@dataclasses.dataclass
class Pair:
    first: object
    second: object


def test_neither_library_is_imported_until_it_is_used():
    run = python("import sys, gputensor.interop; print({'torch', 'jax'} & set(sys.modules))")
    assert run.stdout.strip() == "set()", run.stderr


@pytest.mark.parametrize("bridge", [as_torch_function, from_torch_function, as_jax_function, from_jax_function])
def test_only_functions_are_wrapped(bridge):
    pytest.importorskip(bridge.__name__.split("_")[1])
    with pytest.raises(TypeError, match=f"{bridge.__name__}: expected a function, got int"):
        bridge(3)


# Our functions under torch.autograd.


@pytest.mark.parametrize("values", [X, Z], ids=["real", "complex"])
def test_torch_checks_first_and_second_derivatives(torch, values):
    f = as_torch_function(lambda x, y: (filter_in_place(x) * gt.exp(y), gt.sum(gt.abs(x * y)), x[::-1]))
    inputs = torch.tensor(values, requires_grad=True), torch.tensor(X, requires_grad=True)
    assert torch.autograd.gradcheck(f, inputs)
    assert torch.autograd.gradgradcheck(f, inputs)


def test_torch_shares_memory_forward_and_backward(torch):
    seen = {}

    @gt.custom_gradient
    def noting(x):
        def pullback(g):
            seen["cotangent"] = pointer(g)
            return g

        return x, pullback

    def f(x):
        y = noting(x * 2)
        seen.update(input=pointer(x), output=pointer(y))
        return y

    x, cotangent = torch.tensor(X, requires_grad=True), torch.tensor(X)
    y = as_torch_function(f)(x[1:])
    y.backward(cotangent[1:])
    assert seen == {"input": pointer(x[1:]), "output": pointer(y), "cotangent": pointer(cotangent[1:])}
    close(x.grad, [0, -2.5, 4])


def test_torch_takes_containers_and_other_arguments(torch):
    def f(pair, power, *, options):
        x = pair.first["x"]
        return {"y": [x**power * options["scale"][pair.second]], "where": gt.argmax(x), "nothing": None, "two": 2.0}

    x = torch.tensor(X, requires_grad=True)
    found = as_torch_function(f)(Pair({"x": x}, torch.tensor([2, 1, 0])), 2, options={"scale": X, "name": "a"})
    found["y"][0].sum().backward()
    close(x.grad, 2 * X * X[::-1])
    assert (found["where"].item(), found["where"].requires_grad, found["nothing"], found["two"]) == (2, False, None, 2)


def test_torch_asks_only_for_the_gradients_that_it_needs(torch):
    f = as_torch_function(lambda x, y: x * gt.asarray(np.asarray(y)))  # an error if y is being differentiated
    x = torch.tensor(X, requires_grad=True)
    f(x, torch.tensor(X)).sum().backward()
    close(x.grad, X)
    with pytest.raises(TypeError, match="stop_gradient"):
        f(x, x)
    for setting in (torch.no_grad, torch.inference_mode):
        with setting():
            assert not f(x, x).requires_grad


def test_torch_ignores_an_unused_result(torch):
    x = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    as_torch_function(lambda x: (gt.sqrt(x), x * 3))(x)[1].sum().backward()
    close(x.grad, [3.0, 3])


@pytest.mark.parametrize("overwritten", ["x", "constant", "y"])
def test_torch_notices_an_overwritten_value(torch, overwritten):
    values = {"x": torch.tensor(X, requires_grad=True) * 1, "constant": torch.tensor(X)}
    values["y"] = as_torch_function(lambda x, c: gt.exp(x * c)[1:])(*values.values())
    values[overwritten].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        values["y"].sum().backward()


def test_torch_may_overwrite_a_result_that_is_not_needed(torch):
    x = torch.tensor(X, requires_grad=True)
    as_torch_function(gt.sin)(x).relu_().sum().backward()
    close(x.grad, np.cos(X) * (np.sin(X) > 0))


def test_torch_results_share_memory_with_nothing_else(torch):
    kept = gt.zeros(3)

    def f(x):
        kept[...] = y = x * 2
        return x, y, y[:2], kept[:]

    x = torch.tensor(X, requires_grad=True)
    same, double, part, copied = as_torch_function(f)(x)
    same.mul_(3)
    double.mul_(5)
    kept[...] = 0.0
    (same.sum() + double.sum() + part.sum() + copied.sum()).backward()
    for actual, expected in [(x, X), (part, 2 * X[:2]), (copied, 2 * X), (x.grad, [17.0, 17, 15])]:
        close(actual, expected)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_write_to_a_torch_input_is_refused(torch, requires_grad):
    x = torch.tensor(X, requires_grad=requires_grad)
    with pytest.raises(ValueError, match="read-only"):
        as_torch_function(lambda x: x[1:].__iadd__(1))(x)
    close(x, X)


def test_torch_frees_the_tape_unless_it_is_retained(torch):
    def in_use():
        return gt.memory_stats()["in_use"]

    x, before = torch.zeros(1 << 14, dtype=torch.float64, requires_grad=True), in_use()
    y = as_torch_function(lambda x: gt.sum(gt.sin(x * 2)))(x)
    for retain_graph in (True, False):
        assert in_use() - before >= x.nbytes
        assert torch.autograd.grad(y, x, retain_graph=retain_graph)[0].unique().tolist() == [2]
    assert in_use() - before < x.nbytes
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()


def test_torch_gradient_penalty(torch):
    # The cotangent needs no gradient here, so once_differentiable would drop this term without a word.
    x = torch.tensor(X, requires_grad=True)
    [slope] = torch.autograd.grad(as_torch_function(lambda x: gt.sum(x**4))(x), x, create_graph=True)
    [curvature] = torch.autograd.grad(slope.sum(), x, create_graph=True)
    curvature.sum().backward()
    close(curvature, 12 * X**2)
    close(x.grad, 24 * X)


def test_torch_lazy_zeros_cross_both_bridges(torch):
    # The slope of sgn, and so the curvature of abs, is a ZeroTensor, which has no memory.
    f = as_torch_function(lambda x: x**3)
    close(torch.autograd.functional.hessian(lambda x: f(x).abs().sum(), torch.tensor(X)), np.diag(6 * abs(X)))
    close(f(torch._efficientzerotensor(3, dtype=torch.float64)), np.zeros(3))
    assert_same(gt.hessian(lambda x: from_torch_function(torch.abs)(x**3).sum())(X), np.diag(6 * abs(X)), 4)
    slope = gt.grad(lambda x: from_torch_function(torch.sgn)(x).sum())(X)
    slope += 1
    assert_same(slope, np.ones(3))


def test_torch_higher_orders_refuse_a_function_that_changes(torch):
    rng = gt.random.default_rng(0)
    x = torch.tensor(X, requires_grad=True)
    y = as_torch_function(lambda x: gt.sum(x * x * rng.random(3)))(x)
    with pytest.raises(RuntimeError, match="gave another gradient"):
        torch.autograd.grad(y, x, create_graph=True)
        gt.synchronize()


def test_torch_forward_mode(torch):
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        f = as_torch_function(lambda x, c: (gt.sin(x) * c, gt.argmax(x)))
        y, _ = f(forward.make_dual(torch.tensor(X), torch.tensor(X)), torch.tensor(2))
        close(forward.unpack_dual(y).tangent, 2 * X * np.cos(X))


def test_torch_compile_leaves_the_function_alone(torch):
    f, x = as_torch_function(filter_in_place), torch.tensor(X, requires_grad=True)
    torch.compile(lambda x: f(x * 2)[2], backend="aot_eager")(x).backward()
    close(x.grad, 8 * X.prod() / X)


def test_torch_keeps_half_precision(torch):
    x = torch.tensor(X, dtype=torch.bfloat16, requires_grad=True)
    as_torch_function(gt.square)(x).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (torch.bfloat16, list(2 * X))


def test_new_tensors_go_beside_cpu_arguments_whatever_the_default(cuda):
    torch, (jax, cpu) = torch_on("cpu"), jax_on("cpu")
    x = torch.tensor(X, requires_grad=True)
    as_torch_function(filter_in_place)(x)[2].backward()
    close(x.grad, X.prod() / X)
    with jax.default_device(cpu), jax.enable_x64(True):
        slope = jax.grad(lambda x: as_jax_function(filter_in_place)(x)[2])
        close(slope(X), X.prod() / X)
        close(jax.jit(slope)(X), X.prod() / X)


def test_a_function_may_visit_the_gpu(cuda):
    def f(x):
        return gt.sin(x.to_device(cuda)).to_device("cpu").sum()

    x, (jax, cpu) = torch_on("cpu").tensor(X, requires_grad=True), jax_on("cpu")
    as_torch_function(f)(x).backward()
    close(x.grad, np.cos(X))
    with jax.default_device(cpu), jax.enable_x64(True):
        close(jax.jit(jax.grad(as_jax_function(f)))(X), np.cos(X))


def test_both_passes_run_on_the_current_stream_of_torch(cuda):
    torch, handles = torch_on(cuda), []

    @gt.custom_gradient
    def double(x):
        handles.append(cuda._backend.stream_handle())
        return x * 2, lambda g: handles.append(cuda._backend.stream_handle()) or g * 2

    stream = torch.cuda.Stream(str(cuda))
    with torch.cuda.stream(stream):
        x = torch.tensor(X, device=str(cuda), requires_grad=True)
        torch.cuda._sleep(50_000_000)
        y = as_torch_function(double)(x * x)
        y.sum().backward()
        close(y, 2 * X * X)
        close(x.grad, 4 * X)
    assert handles == [stream.cuda_stream] * 2


# Our functions under jax.grad.


def test_jax_gradients(jax, mode):
    f = as_jax_function(filter_in_place)
    value, slope = mode(jax.value_and_grad(lambda x: f(x)[2]))(jax.numpy.asarray(X))
    close(value, X.prod())
    close(slope, X.prod() / X)
    close(mode(f)(jax.numpy.asarray(X)), X.cumprod())


def test_jax_complex_gradients_follow_its_convention(jax, mode):
    def gradients(exp):
        return mode(jax.grad(lambda z, x: (exp(z, x) * Z).imag.sum(), (0, 1)))(Z, X)

    ours, theirs = gradients(as_jax_function(lambda z, x: gt.exp(z * x))), gradients(lambda z, x: jax.numpy.exp(z * x))
    close(ours[0], theirs[0])
    close(ours[1], theirs[1])


def test_jax_higher_orders(jax, mode):
    f = as_jax_function(lambda x: x**4)
    close(mode(jax.grad(jax.grad(jax.grad(f))))(2.0), 48.0)
    with pytest.raises(TypeError, match="forward-mode"):
        mode(jax.jacfwd(f))(2.0)


def test_jax_refuses_a_second_run_that_differs(jax):
    rng = gt.random.default_rng(0)
    f = as_jax_function(lambda x: gt.sum(x * x * rng.random(x.shape)))
    value, slope = jax.value_and_grad(f)(X)  # which keeps its tape
    close(slope @ X / 2, value)
    for derivative in (jax.jit(jax.value_and_grad(f)), jax.grad(lambda x: jax.grad(f)(x).sum())):
        with pytest.raises((RuntimeError, ValueError), match="as_jax_function: .* gave another gradient or result"):
            jax.block_until_ready(derivative(X))
            gt.synchronize()


def test_jax_vmap_and_scan(jax):
    f = as_jax_function(gt.sin)
    close(jax.vmap(jax.grad(f))(X), np.cos(X))
    close(jax.jacrev(f)(X), np.diag(np.cos(X)))
    twice = lambda x: jax.lax.scan(lambda x, _: (f(x), None), x, length=2)[0]
    close(jax.grad(twice)(0.5), np.cos(np.sin(0.5)) * np.cos(0.5))


def test_jax_takes_containers_and_other_arguments(jax, mode):
    @as_jax_function
    def f(pair, power, *, scale):
        x = pair.first["x"]
        return {"y": x[pair.second] ** power * scale, "where": gt.argmax(x), "unused": gt.sqrt(x - x), "big": x > 0}

    def loss(x, places):
        found = f(Pair({"x": x}, places), 2, scale=X[:2])
        return found["y"].sum(), found

    slope, found = mode(jax.grad(loss, has_aux=True))(X, jax.numpy.asarray([2, 2]))
    close(slope, [0, 0, -3.0])
    assert (found["where"].dtype, found["where"], found["big"].tolist()) == (np.int64, 2, [True, False, True])


def test_jax_asks_only_for_the_gradients_that_it_needs(jax, mode):
    f = as_jax_function(lambda x, y: gt.sum(x * gt.asarray(np.asarray(y))))  # an error if y is being differentiated
    close(mode(jax.grad(f))(X, jax.numpy.asarray(X * 2)), X * 2)


def test_eager_jax_shares_memory_and_runs_the_function_once(jax):
    seen = []

    def f(x):
        y = x * x
        seen.append((pointer(x), pointer(y)))
        return y

    x = jax.numpy.arange(1 << 14, dtype=float)
    y, pullback = jax.vjp(as_jax_function(f), x)
    close(pullback(x)[0], 2 * np.arange(1 << 14) ** 2.0)
    assert seen == [(pointer(x), pointer(y))]


def test_a_jax_result_does_not_change_with_a_tensor_that_was_kept(jax):
    kept = gt.ones(1 << 14)
    y = as_jax_function(lambda x: kept)(jax.numpy.asarray(X))
    kept[...] = 2.0
    close(y, np.ones(1 << 14))


def test_a_write_to_a_jax_input_is_refused(jax, mode):
    with pytest.raises(ValueError, match="read-only"):
        mode(as_jax_function(lambda x: x[1:].__iadd__(1)))(jax.numpy.asarray(X))


def test_jax_never_narrows_a_result(jax, mode):
    with jax.enable_x64(False), pytest.raises(TypeError, match="as_jax_function: .* from float64 to float32"):
        mode(as_jax_function(lambda x: x * gt.ones(3)))(jax.numpy.ones(3))


def test_a_callback_keeps_64_bits_on_any_thread(jax):
    x = jax.numpy.full((400, 400), 1 + 2.0**-40)
    f = jax.jit(lambda x: as_jax_function(lambda y: y + 0)(x @ jax.numpy.eye(400)))  # too big for JAX to run inline
    for _ in range(3):
        close(f(x) - 1, np.full((400, 400), 2.0**-40))


def test_tracing_computes_nothing_with_made_up_values(jax):
    # Neither zeros nor ones have a Cholesky factor, and the count would see a trial run.
    count = gt.zeros(())

    def f(a):
        count[...] += a[0, 0] / a[0, 0]
        return gt.linalg.cholesky(a)

    a = np.diag([4.0, 9])
    close(jax.jit(as_jax_function(f))(a), np.sqrt(a))
    assert count == 1


def test_a_callback_may_export_its_arguments(jax, torch):
    close(jax.jit(jax.grad(as_jax_function(from_torch_function(torch.sin))))(0.5), np.cos(0.5))
    close(jax.jit(as_jax_function(lambda x: gt.from_dlpack(gt.to_dlpack(x * 2))))(X), X * 2)


def test_a_callback_may_read_values(jax):
    def f(x):
        while gt.max(x) > 1:
            x = x / 2
        return gt.sum(x[x > 0])

    close(jax.jit(jax.grad(as_jax_function(f)))(X), [0.5, 0, 0.5])


@pytest.mark.parametrize(
    ("f", "cause"),
    [(lambda x: x[x > 0], "Neither may depend on"), (lambda x: {float(x[0]): x}, "containers differ")],
)
def test_a_result_whose_form_depends_on_values_is_refused(jax, f, cause):
    close(*gt.tree.leaves(as_jax_function(f)(jax.numpy.ones(2) * 3)), [3.0, 3])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=cause):
        jax.block_until_ready(jax.jit(as_jax_function(f))(X))


# Their functions under gt.grad.


@pytest.mark.parametrize("values", [X, Z], ids=["real", "complex"])
def test_their_functions_to_second_order(peer, values):
    xp, bridge = peer
    f = bridge(lambda x, y: (xp.exp(x * y), xp.abs(x * y).sum(), x))
    gt.testing.check_grads(f, (values, X), order=2)


def test_their_functions_under_other_transforms(peer):
    xp, bridge = peer
    f = bridge(xp.sin)
    assert_same(f(X), np.sin(X), 4)
    assert_same(gt.jvp(f, (X,), (X,))[1], np.cos(X) * X, 4)
    assert_same(gt.hessian(lambda x: f(x).sum())(X), np.diag(-np.sin(X)), 4)
    assert_same(gt.grad(gt.grad(gt.grad(f)))(0.5), -np.cos(0.5), 4)
    assert_same(gt.grad(lambda a: gt.grad(lambda b: b * f(a))(1.0))(0.5), np.cos(0.5), 4)


def test_their_functions_take_containers_and_other_arguments(peer):
    xp, bridge = peer

    @bridge
    def f(pair, power, *, scale):
        x = pair.first["x"]
        return {"y": x[pair.second] ** power * scale, "where": xp.argmax(x), "unused": xp.sqrt(x - x), "none": None}

    def loss(x):
        found = f(Pair({"x": x}, gt.asarray([2, 2])), 2, scale=X[:2])
        return found["y"].sum(), found

    slope, found = gt.grad(loss, has_aux=True)(X)
    assert_same(slope, [0, 0, -3.0])
    assert_same(found["where"], 2)


@pytest.mark.parametrize("size", [3, 1 << 14])  # JAX shares only the larger
def test_later_writes_do_not_reach_what_they_saved(peer, size):
    xp, bridge = peer

    def program(f, x):
        u, constant = x * 1, gt.full(size, 0.5)
        for _ in range(2):
            y = f(u, constant)
            u[1:] = y[:-1]
            y[::2] *= 3
            constant += 0.25
        return gt.sum(u * y), (u, y, constant)

    def derivatives(f):
        slope = gt.grad(functools.partial(program, f), has_aux=True)
        x = gt.linspace(-1, 1, size)
        return gt.tree.leaves([slope(x), gt.grad(lambda x: gt.sum(slope(x)[0] ** 2))(x)])

    theirs, ours = bridge(lambda u, c: xp.exp(xp.sin(u) * c)), lambda u, c: gt.exp(gt.sin(u) * c)
    for actual, expected in zip(derivatives(theirs), derivatives(ours), strict=True):
        assert_same(actual, expected.numpy(), 1000, atol=1e-10)


def test_a_result_may_be_overwritten_and_used_as_the_cotangent(peer):
    xp, bridge = peer
    y, pullback = gt.vjp(bridge(xp.exp), X)
    y -= 1
    for _ in range(2):
        assert_same(pullback(y)[0], np.exp(X) * (np.exp(X) - 1), 8)


def test_their_results_share_memory_with_no_argument(peer):
    x = gt.ones(1 << 14)
    first, second = peer[1](lambda x: (x, x))(x)
    first += 1
    second += 2
    assert [float(each.max()) for each in (x, first, second)] == [1, 2, 3]


def test_their_results_must_be_their_arrays(peer):
    with pytest.raises(TypeError, match="results must be that library's arrays, not Tensor"):
        peer[1](lambda x: gt.ones(3))(X)


def test_a_captured_tensor_cannot_lose_its_gradient(peer):
    xp, bridge = peer
    with pytest.raises(TypeError, match="being differentiated"):
        gt.grad(lambda x: bridge(lambda: xp.from_dlpack(x).sum())())(X)


def test_a_torch_function_shares_memory(torch):
    x, seen = gt.asarray(X), []

    def f(x):
        y = torch.exp(x)
        seen.extend(map(pointer, (x, y)))
        return y

    y, _ = gt.vjp(from_torch_function(f), x)
    assert seen == [pointer(x), pointer(y)]


@pytest.mark.parametrize("setting", ["enable_grad", "no_grad", "inference_mode"])
def test_a_torch_module_is_a_constant_function_in_any_mode(torch, setting):
    layer = torch.nn.Linear(3, 1, dtype=torch.float64)
    with getattr(torch, setting)():
        slope = gt.grad(lambda x: from_torch_function(layer)(x)[0])(X)
    close(layer.weight[0], slope.numpy())
    assert layer.weight.grad is None


def test_a_torch_function_must_not_write_to_its_argument(torch):
    f = from_torch_function(lambda x: x.add_(1).sum())
    with pytest.raises(ValueError, match="from_torch_function: the function wrote to an argument"):
        f(gt.ones(3))
    with pytest.raises(RuntimeError, match="in-place"):
        gt.grad(f)(gt.ones(3))


def test_a_jax_function_never_narrows_an_argument(jax):
    with jax.enable_x64(False), pytest.raises(TypeError, match="from_jax_function: .* from float64 to float32"):
        from_jax_function(jax.numpy.sin)(gt.ones(3))


def test_there_and_back(torch, jax):
    inner = from_jax_function(jax.jit(as_jax_function(gt.sin)))
    gt.testing.check_grads(from_torch_function(as_torch_function(inner)), (X,), order=2)
