"""Our pullbacks beside PyTorch's and JAX's, which always run on the CPU."""

import functools
import types

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy

_rng = np.random.default_rng(4)
_real = _rng.standard_normal
_complex = lambda shape: _real(shape) + 1j * _real(shape)
_square, _hermitian = _real((3, 3)), _complex((3, 3))
# Mostly of one shape, so that JAX compiles each of its primitives once.
DATA = {
    "x": _real((3, 3)),
    "y": _real((3, 3)),
    "row": _real(3),
    "tall": _real((4, 3)),
    "unit": _rng.uniform(0.1, 0.9, (3, 3)),
    "spd": _square @ _square.T + np.eye(3),
    "z": _complex((3, 3)),
    "w": _complex((3, 3)),
    "hpd": _hermitian @ _hermitian.conj().T + np.eye(3),
    "ties": np.array([[0.0, 2, 2], [-1, 0, -1], [1, 1, 1]]),
    "origin": np.array([[0.0, 1, 2], [0, 0, 3], [1, 2, 3]]),
    "far": np.array([[-800.0, 0, 800], [-40, 1, 40], [-120, 2, 120]]),
    "masked": np.array([[-np.inf, 1, 2], [0, -np.inf, -np.inf], [1, 2, 3]]),
    "k": np.array([2, 0, 2]),
}

# A line is an expression in the data, then after "#" the peer that it is not compared with, and why.
# The lines before the blank one in each table are the quick sample, for JAX and for the GPU.
ELEMENTWISE = """
x * row + y / unit - x
np.exp(x) * np.tanh(y)
np.maximum(ties, origin)
nn.relu(ties)
z * w.conj()
np.abs(z)

np.expm1(x), np.log(unit), np.log1p(unit), np.log2(unit), np.log10(unit)
np.sin(x), np.cos(x), np.tan(x), np.sinh(x), np.cosh(x)
np.asin(unit), np.acos(unit), np.atan(x), np.asinh(x), np.acosh(unit + 1), np.atanh(unit)
np.sqrt(unit), np.square(x), np.reciprocal(x), unit**x, x**3, 2.0**x
np.atan2(x, y), np.hypot(x, y), np.logaddexp(x, y), np.copysign(x, y), x % unit
np.floor(x) * x, np.sign(x) * x, np.round(x) * x
np.where(x > 0, x * y, row), np.clip(x, -0.5, 0.5), np.clip(x, -unit, unit)
np.minimum(ties, origin)
np.abs(ties)  # jax: its slope at 0 is 1
np.abs(origin * (1 + 1j))
np.clip(ties, 0.0, 1.0)  # jax: its slope at a bound is 0.5
origin**2, origin**1, origin**0
origin ** (unit + 1)
np.sqrt(origin)
np.tanh(far), np.logaddexp(far, ties)
np.logaddexp(masked, ties)
z / w, z**w, z**2, x * z, np.reciprocal(z), np.sqrt(z), np.exp(z), np.log(z), np.log1p(z), np.expm1(z)
np.sin(z), np.cos(z), np.tan(z), np.sinh(z), np.cosh(z), np.tanh(z)
np.asin(z), np.acos(z), np.atan(z), np.asinh(z), np.atanh(z)
np.acosh(z)  # jax: its slope has the wrong sign in the left half-plane
z.real * z.imag, np.angle(z)
z / np.abs(z)
"""
REDUCTIONS = """
np.sum(x, axis=0), np.mean(y)
np.amax(ties, axis=1)

np.amin(ties, axis=0), np.amax(ties), np.amax(masked, axis=1)
np.prod(x, axis=1), np.prod(z)
np.prod(origin, axis=1), np.prod(origin)
np.var(x, axis=0, correction=1), np.std(y, correction=0), np.var(z, correction=0)
np.cumsum(x, axis=1), np.cumprod(y, axis=0), np.cumprod(z, axis=1)
np.cumprod(origin, axis=1), np.cumprod(origin, axis=0)
np.diff(x, axis=1)
np.linalg.vector_norm(x), np.linalg.vector_norm(x, ord=1), np.linalg.vector_norm(z, ord=3)
np.linalg.vector_norm(ties, ord=np.inf)
np.linalg.vector_norm(x - x)  # jax: NaN
"""
INDEXING = """
x[k], y[1:, ::2].mT

x[k, k], x[:, k], x[None, -1], z[k]
x[x > 0]
np.concatenate([x, tall]), np.stack([x, y]), np.tile(row, (2, 2)), np.roll(x, 1, 0), np.flip(z, (0,))
np.tril(x), np.triu(z, 1), np.diagonal(x), np.broadcast_to(row, (4, 3)), x.T.reshape(9)
sort(x)
sort(ties)
"""
LINALG = """
x @ y, x @ row
np.linalg.solve(spd, x)

z @ w, np.einsum("ij,kj->ik", tall, x), np.einsum("ii", z), np.outer(row, row), np.tensordot(x, y, 2)
np.linalg.vecdot(z, w), np.linalg.cross(x, y), np.trace(x)
np.linalg.inv(x), np.linalg.inv(z), np.linalg.solve(z, w), np.linalg.matrix_power(x, -2)
np.linalg.det(x), np.linalg.det(z), np.linalg.slogdet(x)[1], *np.linalg.slogdet(z)
np.linalg.det(np.stack([row, row, x[0]]))
np.linalg.cholesky(spd + spd.T), np.linalg.cholesky(hpd + hpd.conj().T)
np.linalg.eigvalsh(x + x.T), np.abs(np.linalg.eigh(z + z.conj().T)[1]) ** 2
np.linalg.svdvals(tall), np.linalg.svdvals(z)
np.abs(np.linalg.svd(tall, full_matrices=False)[0]) ** 2, np.abs(np.linalg.svd(z, full_matrices=False)[2]) ** 2
*[np.abs(each) ** 2 for each in np.linalg.qr(tall)], *[np.abs(each) ** 2 for each in np.linalg.qr(z)]
np.linalg.pinv(tall), np.linalg.pinv(z)
np.sum(np.abs(np.linalg.eigvals(x)) ** 3)
np.linalg.matrix_norm(x), np.linalg.matrix_norm(y, ord="nuc"), np.linalg.matrix_norm(z, ord=2)
"""
FFT = """
np.fft.rfft(x)

np.fft.fft(z), np.fft.ifft(w, norm="ortho"), np.fft.fft(z, n=5), np.fft.ifft(z, n=2)
np.fft.rfft(x, n=4), np.fft.rfft(y, n=2, norm="forward"), np.fft.ihfft(x)
np.fft.irfft(z), np.fft.irfft(w, n=5), np.fft.hfft(z)
np.fft.fftn(z), np.fft.rfftn(tall), np.fft.irfftn(z), np.fft.fftshift(x)
"""
LAYERS = """
nn.log_softmax(x, -1)

special.erf(x), special.erfc(x), special.ndtr(x), special.expit(x), special.logit(unit), special.entr(unit)
special.gammaln(unit), special.xlogy(x, unit)
special.digamma(unit)  # torch: its slope has only nine digits right
nn.sigmoid(x), nn.silu(x), nn.softplus(x), nn.softmax(x, -1), nn.logsumexp(x, 0)
gelu(x, False), gelu(x, True)
layer_norm(x, row, y[0])
cross_entropy(x, k)
nn.sigmoid(far), nn.softplus(far), nn.silu(far), nn.softmax(far, -1), nn.logsumexp(far, 1), gelu(far, False)
nn.logsumexp(masked, 1), nn.softmax(masked, -1)
"""
TABLES = [table.strip().split("\n\n") for table in (ELEMENTWISE, REDUCTIONS, INDEXING, LINALG, FFT, LAYERS)]
QUICK, REST = ([line for table in TABLES for line in table[part].splitlines()] for part in (0, 1))


def cases():
    for line in QUICK + REST:
        expression, _, excuse = line.partition("  # ")
        peers = [peer for peer in ("torch", "jax") if not excuse.startswith(peer)]
        for place, (device, peer) in enumerate([*[("cpu", peer) for peer in peers], ("cuda:0", peers[0])]):
            marks = [pytest.mark.exhaustive] * bool(place and line in REST) + [pytest.mark.cuda] * (device != "cpu")
            yield pytest.param(expression, peer, device, marks=marks, id=f"{device}-{peer}-{expression}")


def function_of(expression, names, convert):
    """The expression as a function of the inexact data that it names, and that data."""
    code = compile(f"({expression},)", "<table>", "eval")
    variables = [name for name in code.co_names if name in DATA and name != "k"]
    scope = names | {"k": convert(DATA["k"])}
    f = lambda *values: eval(code, scope | dict(zip(variables, values)))
    return f, [convert(DATA[name].copy()) for name in variables]


def by_torch(expression, cotangents):
    torch = pytest.importorskip("torch")
    layers = torch.nn.functional
    names = {
        "np": torch,
        "special": torch.special,
        "nn": types.SimpleNamespace(**vars(layers), logsumexp=torch.logsumexp),
        "sort": lambda x: torch.sort(x, stable=True).values,
        "gelu": lambda x, approximate: layers.gelu(x, approximate="tanh" if approximate else "none"),
        "layer_norm": lambda x, *rest: layers.layer_norm(x, x.shape[-1:], *rest),
        "cross_entropy": functools.partial(layers.cross_entropy, reduction="none"),
    }
    f, arguments = function_of(expression, names, torch.tensor)
    values = f(*[x.requires_grad_() for x in arguments])
    slopes = torch.autograd.grad(values, arguments, [torch.tensor(g) for g in cotangents])
    return [each.numpy(force=True) for each in (*values, *slopes)]


def by_jax(expression, cotangents):
    jax = pytest.importorskip("jax")
    names = {
        "np": jax.numpy,
        "special": pytest.importorskip("jax.scipy.special"),
        "nn": jax.nn,
        "sort": jax.numpy.sort,
        "gelu": jax.nn.gelu,
        "layer_norm": lambda x, weight, bias: jax.nn.standardize(x) * weight + bias,
        "cross_entropy": lambda x, labels: -jax.nn.log_softmax(x)[np.arange(len(x)), labels],
    }
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        f, arguments = function_of(expression, names, jax.numpy.asarray)
        values, pullback = jax.vjp(f, *arguments)
        return [
            *map(np.asarray, values),
            *[np.asarray(each).conj() for each in pullback(tuple(map(np.conj, cotangents)))],
        ]


OURS = {"np": gputensor.numpy, "special": gt.special, "nn": gt.nn, "sort": gt.sort}
OURS |= {name: getattr(gt.nn, name) for name in ("gelu", "layer_norm", "cross_entropy")}


@pytest.mark.parametrize(("expression", "peer", "device"), list(cases()), indirect=["device"])
def test_values_and_pullbacks_agree(expression, peer, device):
    f, arguments = function_of(expression, OURS, gt.asarray)
    values, pullback = gt.vjp(f, *arguments)
    rng = np.random.default_rng(0)
    parts = [rng.standard_normal((2, *y.shape)) for y in values]
    cotangents = tuple(np.asarray(a + 1j * b if y.dtype.kind == "c" else a) for (a, b), y in zip(parts, values))
    theirs = (by_torch if peer == "torch" else by_jax)(expression, cotangents)
    for actual, expected in zip((*values, *pullback(cotangents)), theirs, strict=True):
        np.testing.assert_allclose(actual.numpy(), expected, 1e-9, 1e-11, equal_nan=False, strict=True)
