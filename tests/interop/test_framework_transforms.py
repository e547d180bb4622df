"""Our functions under `torch.func` and `jax.vmap`, against the same functions in those libraries' own ops."""

import numpy as np
import pytest

import gputensor as gt
from gputensor.interop import as_jax_function, as_torch_function, from_torch_function

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")

RNG = np.random.default_rng(0)
XS, W = RNG.uniform(-2, 2, (4, 3)), RNG.uniform(-1, 1, (3, 2))


def plain(x, w):
    y = x.copy()
    y[1:] *= x[:-1]
    return gt.tanh(y @ w) * gt.max(x)


def branching(x, w):
    return plain(x, w) if x[0] > 0 else gt.sin(x @ w)


def masked(x, w):
    return gt.sin(x @ w) * gt.sum(x[x > 0])


@gt.custom_gradient
def _sine(x):
    return gt.sin(x), lambda g: g * gt.cos(x) if gt.any(g != 0) else g


def branching_pullback(x, w):
    return _sine(x @ w)


def reference(f, xp):
    def product(x, w):
        return xp.tanh(xp.concatenate([x[:1], x[1:] * x[:-1]]) @ w) * x.max()

    return {
        plain: product,
        branching: lambda x, w: xp.where(x[0] > 0, product(x, w), xp.sin(x @ w)),
        masked: lambda x, w: xp.sin(x @ w) * xp.where(x > 0, x, 0).sum(),
        branching_pullback: lambda x, w: xp.sin(x @ w),
    }[f]


def total(f):
    return lambda *args: (f(*args) ** 2).sum()


# Each takes a library's transforms, a function of one example and the weights, a batch, and the weights.
BATCHED = {
    "vmap": lambda t, f, xs, w: t.vmap(f, (1, None), 1)(xs.T, w),
    "vmap of vmap": lambda t, f, xs, w: t.vmap(t.vmap(f, (0, None)), (None, 0))(xs, w * xs[:2, :, None]),
    "vmap of grad": lambda t, f, xs, w: t.vmap(t.grad(total(f), (0, 1)), (0, None))(xs, w),
    "grad of vmap": lambda t, f, xs, w: t.grad(total(t.vmap(f, (0, None))), (0, 1))(xs, w),
    "jacrev": lambda t, f, xs, w: t.jacrev(f, (0, 1))(xs[0], w),
}
HIGHER = {
    "jacrev of jacrev": lambda t, f, xs, w: t.jacrev(t.jacrev(f), 1)(xs[0], w),
    "grad of vmap of grad": lambda t, f, xs, w: t.grad(total(t.vmap(t.grad(total(f)), (0, None))), 1)(xs, w),
}
FORWARD = {
    "jvp": lambda t, f, xs, w: t.jvp(f, (xs[0], w), (xs[1], w * w)),
    "jvp of vmap": lambda t, f, xs, w: t.jvp(lambda xs: t.vmap(f, (0, None))(xs, w), (xs,), (xs * xs,)),
    "hessian": lambda t, f, xs, w: t.hessian(total(f))(xs[0], w),
    "jacfwd of jacfwd": lambda t, f, xs, w: t.jacfwd(t.jacfwd(f))(xs[0], w),
    "jacrev of jacfwd": lambda t, f, xs, w: t.jacrev(t.jacfwd(f), 1)(xs[0], w),
}
TRANSFORMS = BATCHED | HIGHER | FORWARD
READERS = [(name, f) for name in BATCHED for f in (branching, masked, branching_pullback)]


@pytest.mark.parametrize(("name", "f"), [*[(name, plain) for name in TRANSFORMS], *READERS, ("hessian", branching)])
def test_torch_func(torch, name, f):
    run, xs, w = TRANSFORMS[name], torch.tensor(XS), torch.tensor(W)
    torch.testing.assert_close(*[run(torch.func, g, xs, w) for g in (as_torch_function(f), reference(f, torch))])


@pytest.mark.parametrize(
    ("name", "f", "jit"),
    [
        *[(name, plain, True) for name in BATCHED],
        ("grad of vmap of grad", plain, True),
        ("grad of vmap", plain, False),
        ("vmap", masked, False),
        *[("grad of vmap", f, True) for f in (branching, branching_pullback)],
    ],
)
def test_jax_transforms(jax, name, f, jit):
    xs, w = jax.numpy.asarray(XS), jax.numpy.asarray(W)
    ours = lambda xs, w: TRANSFORMS[name](jax, as_jax_function(f), xs, w)
    theirs = jax.jit(lambda xs, w: TRANSFORMS[name](jax, reference(f, jax.numpy), xs, w))
    found = (jax.jit(ours) if jit else ours)(xs, w)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-10, 1e-12, strict=True), found, theirs(xs, w))


@pytest.fixture(params=["torch", "jax"])
def peer(request, device):
    """A library's transforms, the bridge to it, and its way to make an array."""
    library = request.getfixturevalue(request.param)
    if request.param == "torch":
        return library.func, as_torch_function, library.tensor
    return library, as_jax_function, library.numpy.asarray


def test_the_number_of_calls_does_not_grow_with_the_batch(peer):
    transforms, bridge, array = peer
    calls, counts = [], []
    f = bridge(lambda x, w: calls.append(x.shape) or plain(x, w))
    for xs in (XS, np.tile(XS, (5, 1))):
        BATCHED["grad of vmap"](transforms, f, array(xs), array(W))
        counts.append(len(calls))
    assert counts[1] == 2 * counts[0] and set(calls) == {(3,)}


def test_vmap_takes_containers_and_other_arguments(peer):
    transforms, bridge, array = peer
    f = bridge(lambda d, power, *, w: {"y": d["x"] ** power @ w, "top": gt.argmax(d["x"]), "same": w, "none": ()})
    found = transforms.vmap(lambda x: f({"x": x}, 2, w=W))(array(XS))
    for key, expected in {"y": XS**2 @ W, "top": XS.argmax(1), "same": np.stack([W] * 4)}.items():
        np.testing.assert_allclose(found[key].tolist(), expected, strict=True)


@pytest.mark.parametrize("f", [plain, branching])
def test_an_empty_batch(peer, f):
    transforms, bridge, array = peer
    assert transforms.vmap(bridge(f), (0, None))(array(XS[:0]), array(W)).shape == (0, 2)


def test_examples_whose_results_differ_in_shape_are_refused(peer):
    transforms, bridge, array = peer
    with pytest.raises(ValueError, match=r"under vmap, example 0 gave .*\(1,\).* example 1 gave .*\(2,\)"):
        transforms.vmap(bridge(lambda x: x[x > 0]))(array([[1.0, -1], [1, 1]]))


def test_reading_a_shared_argument_needs_no_loop(torch):
    calls, xs = [], torch.tensor(XS)
    f = as_torch_function(lambda x, n: calls.append(n.shape) or x * int(n + 1))
    torch.testing.assert_close((torch.vmap(f, (0, None))(xs, torch.tensor(2)), len(calls)), (xs * 3, 1))


def test_vmap_of_a_function_with_a_buffer_or_its_own_seed(peer, device):
    transforms, bridge, array = peer
    buffer = gt.zeros(3, device=device)

    def buffered(x):
        buffer[...] = x * 2
        return buffer

    np.testing.assert_allclose(transforms.vmap(bridge(buffered))(array(XS)).tolist(), XS * 2)
    seeded = bridge(lambda x: x * gt.random.default_rng(0).random(3))
    np.testing.assert_allclose(transforms.vmap(seeded)(array(XS)).tolist(), [seeded(x).tolist() for x in array(XS)])


def test_torch_func_with_complex_and_integer_results(torch):
    def derivatives(f):
        def loss(z):
            y, top = f(z)
            return y.mul_(2).imag.sum() * top

        return torch.vmap(torch.func.grad(loss))(zs), torch.func.jvp(loss, (zs[0],), (zs[1],))

    zs = torch.tensor(XS + 1j * XS[::-1])
    ours = as_torch_function(lambda z: (gt.exp(z) * gt.conj(z), gt.argmax(gt.abs(z)) + 1))
    torch.testing.assert_close(derivatives(ours), derivatives(lambda z: (z.exp() * z.conj(), z.abs().argmax() + 1)))


@pytest.mark.parametrize("f", [plain, branching, branching_pullback])
def test_torch_func_and_autograd_together(torch, f):
    def derivatives(f):
        xs, w = torch.tensor(XS), torch.tensor(W, requires_grad=True)
        y = f(xs[0], w)
        rows = torch.vmap(lambda seed: torch.autograd.grad(y, w, seed, retain_graph=True))(xs[:, :2])
        [slope] = torch.func.vjp(lambda x: f(x, w * 2), xs[0])[1](xs[1, :2])
        ends = torch.vmap(f, (0, None))(xs, w), slope
        return rows, [torch.autograd.grad(end.square().sum(), w) for end in ends]

    torch.testing.assert_close(derivatives(as_torch_function(f)), derivatives(reference(f, torch)))


def test_torch_gradient_of_nested_batches_with_a_pullback_that_reads_values(torch):
    def slope(f):
        return torch.func.grad(total(torch.vmap(torch.vmap(f))))(torch.tensor(XS))

    torch.testing.assert_close(slope(as_torch_function(_sine)), slope(torch.sin))


def test_torch_functionalize(torch):
    f, xs = torch.func.functionalize(lambda x: as_torch_function(gt.sin)(x.clone().mul_(2))), torch.tensor(XS)
    torch.testing.assert_close((f(xs), torch.vmap(f)(xs)), ((2 * xs).sin(),) * 2)


def test_torch_vmap_of_a_function_that_calls_pytorch(torch):
    f, xs = as_torch_function(from_torch_function(torch.sin)), torch.tensor(XS)
    torch.testing.assert_close(torch.vmap(torch.func.grad(lambda x: f(x).sum()))(xs), xs.cos())


@pytest.mark.parametrize("reads", [False, True])
def test_torch_vmap_follows_its_randomness(torch, device, reads):
    rng, ones = gt.random.default_rng(0, device), torch.ones(4, dtype=torch.float64)
    noisy = gt.jit(lambda x: x * rng.random(()))
    f = as_torch_function(lambda x: noisy(x) if not reads or x > 0 else x)
    for g in (f, lambda _: f(ones[0])):
        assert len(torch.vmap(g, randomness="different")(ones).unique()) == 4
    for randomness in ("error", "same"):
        with pytest.raises(RuntimeError, match="draws random numbers under vmap"):
            torch.vmap(f, randomness=randomness)(ones)


def test_torch_func_refuses_a_second_run_that_differs(torch, device):
    rng, x = gt.random.default_rng(0, device), torch.tensor(XS)
    f = as_torch_function(lambda x: gt.sum(x * rng.random(3)))
    for derivative in (torch.func.grad(f), lambda x: torch.func.jvp(f, (x,), (x,))):
        with pytest.raises(RuntimeError, match="gave another gradient or result"):
            derivative(x)
            gt.synchronize()
