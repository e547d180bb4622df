"""Small programs that a compiler should fuse, each as every library would best write it."""

import functools
import importlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import gputensor as gt

from ..workload import normal, stateful

ROW = 1024
EPS = 1e-5
_SCALE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


@dataclass(frozen=True)
class Kernel:
    name: str
    forms: Callable  # given a Library, its function; None if it has none
    inputs: Callable  # given a shape and a dtype
    passes: float  # the least traffic, in sizes of the first input
    pullback: Callable | None = None  # the gradients in NumPy or CuPy, given the namespace, a cotangent and the inputs
    result_shape: Callable = lambda shape: shape
    differentiated: int = 1  # how many of the inputs are
    elementwise: bool = False

    def program(self, library):
        function = self.forms(library)
        if library.name == "cupy.fuse" and not self.elementwise:
            return function  # which fuses the parts that it can
        return function and library.compile(function)


def _evaluate(expression, out=None, **operands):
    """NumExpr takes a literal as float64, so numbers are passed in the arrays' dtype."""
    import numexpr

    operands = {name: np.float32(each) if isinstance(each, float) else each for name, each in operands.items()}
    return numexpr.evaluate(expression, operands, out=out)


def _form(library, **by_package):
    """CuPy has NumPy's form, and `cupy.fuse` only the form that is given for it."""
    key = "fuse" if library.name == "cupy.fuse" else "numpy" if library.name == "cupy" else library.package
    return by_package.get(key)


def _layers(library):
    if library.package == "jax":
        import jax

        return jax.nn
    return library.xp.nn.functional if library.package == "torch" else getattr(library.xp, "nn", None)


def _normal_cdf(xp, x):
    if xp is np:
        from scipy.special import ndtr
    else:
        from cupyx.scipy.special import ndtr
    return ndtr(x)


def _gelu(library):
    nn = _layers(library)
    plain = lambda x: x * _normal_cdf(library.xp, x)
    exact = lambda x: nn.gelu(x, approximate=False)
    return _form(library, gputensor=exact, jax=exact, torch=lambda x: nn.gelu(x), numpy=plain, fuse=plain)


def _gelu_pullback(xp, g, x):
    return [g * (_normal_cdf(xp, x) + x * xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi))]


def gelu_tanh(library):
    nn = _layers(library)
    plain = lambda x: 0.5 * x * (1 + library.xp.tanh(_SCALE * (x + _CUBIC * x * x * x)))
    own = lambda x: nn.gelu(x, approximate=True)
    return _form(
        library,
        gputensor=own,
        jax=own,
        torch=lambda x: nn.gelu(x, approximate="tanh"),
        numexpr=lambda x: _evaluate("h * x * (1 + tanh(s * (x + c * x * x * x)))", x=x, h=0.5, s=_SCALE, c=_CUBIC),
        numpy=plain,
        fuse=plain,
    )


def _gelu_tanh_pullback(xp, g, x):
    squashed = xp.tanh(_SCALE * (x + _CUBIC * x * x * x))
    return [g * 0.5 * (1 + squashed + x * (1 - squashed * squashed) * _SCALE * (1 + 3 * _CUBIC * x * x))]


def _chain(library):
    if library.name == "numexpr":
        return lambda x: _evaluate("exp(-where(x < 0, z, x)) * x + h", x=x, z=0.0, h=0.5)
    exp, relu = library.xp.exp, library.relu
    return lambda x: exp(-relu(x)) * x + 0.5


def _chain_pullback(xp, g, x):
    positive = xp.maximum(x, 0)
    return [g * xp.exp(-positive) * (1 - positive)]


def _shifted_exp(library):
    """NumExpr and `cupy.fuse` take the elementwise parts of a program. NumPy and CuPy reduce faster than they do."""
    if library.name == "numexpr":
        return lambda x, peak: _evaluate("exp(x - peak)", x=x, peak=peak)
    return library.compile(lambda x, peak: library.xp.exp(x - peak))


def _plain_softmax(xp, x, shifted_exp=None):
    peak = x.max(axis=-1, keepdims=True)
    weights = shifted_exp(x, peak) if shifted_exp else xp.exp(x - peak)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def _numexpr_softmax(x):
    weights = _evaluate("exp(x - peak)", x=x, peak=x.max(axis=-1, keepdims=True))
    return _evaluate("weights / total", weights, weights=weights, total=weights.sum(axis=-1, keepdims=True))


def _softmax(library):
    if nn := _layers(library):
        return lambda x: nn.softmax(x, -1)
    if library.name == "numexpr":
        return _numexpr_softmax
    return functools.partial(_plain_softmax, library.xp, shifted_exp=_shifted_exp(library))


def _softmax_pullback(xp, g, x):
    y = _plain_softmax(xp, x)
    return [y * (g - (g * y).sum(axis=-1, keepdims=True))]


def _standardised(xp, x):
    centred = x - x.mean(axis=-1, keepdims=True)
    scale = 1 / xp.sqrt((centred * centred).mean(axis=-1, keepdims=True) + EPS)
    return centred * scale, scale


def _numexpr_layer_norm(x, weight, bias):
    centred = _evaluate("x - mean", x=x, mean=x.mean(axis=-1, keepdims=True))
    scale = 1 / np.sqrt(np.vecdot(centred, centred)[:, None] / x.shape[-1] + EPS)
    return _evaluate("centred * scale * w + b", centred, centred=centred, scale=scale, w=weight, b=bias)


def _layer_norm_in_parts(library):
    squares = library.compile(lambda x, mean: (x - mean) * (x - mean))
    finish = library.compile(lambda x, mean, variance, w, b: (x - mean) / library.xp.sqrt(variance + EPS) * w + b)

    def layer_norm(x, w, b):
        mean = x.mean(axis=-1, keepdims=True)
        return finish(x, mean, squares(x, mean).mean(axis=-1, keepdims=True), w, b)

    return layer_norm


def layer_norm(library):
    if library.name == "cupy.fuse":
        return _layer_norm_in_parts(library)
    nn = _layers(library)
    return _form(
        library,
        gputensor=gt.nn.layer_norm,
        jax=lambda x, w, b: (nn.standardize(x.astype("float32"), epsilon=EPS) * w + b).astype(x.dtype),
        torch=lambda x, w, b: nn.layer_norm(x, w.shape, w, b, EPS),
        numexpr=_numexpr_layer_norm,
        numpy=lambda x, w, b: _standardised(library.xp, x)[0] * w + b,
    )


def _layer_norm_pullback(xp, g, x, weight, bias):
    (unit, scale), h = _standardised(xp, x), g * weight
    slope = scale * (h - h.mean(axis=-1, keepdims=True) - unit * (h * unit).mean(axis=-1, keepdims=True))
    return [slope, (g * unit).sum(axis=0), g.sum(axis=0)]


def cross_entropy(library):
    xp, nn = library.xp, _layers(library)
    shifted_exp = None if nn else _shifted_exp(library)

    def chosen(x, labels):
        return xp.take_along_axis(x, labels[:, None], axis=-1)[:, 0]

    def plain(x, labels):
        peak = x.max(axis=-1, keepdims=True)
        return xp.log(shifted_exp(x, peak).sum(axis=-1)) + peak[:, 0] - chosen(x, labels)

    return _form(
        library,
        gputensor=gt.nn.cross_entropy,
        jax=lambda x, labels: nn.logsumexp(x, axis=-1) - chosen(x, labels),  # as Optax has it
        torch=lambda x, labels: nn.cross_entropy(x, labels, reduction="none"),
        numexpr=plain,
        fuse=plain,
        numpy=plain,
    )


def cross_entropy_pullback(xp, g, x, labels):
    slope = _plain_softmax(xp, x)
    slope[xp.arange(len(x)), labels] -= 1
    return [slope * g[:, None]]


def _neighbours(u):
    return u[1:-1, 1:-1], u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:]


def _diffused(c, n, s, w, e):
    return c + 0.2 * (n + s + w + e - 4 * c)


def _stencil(library):
    if library.name == "numexpr":
        return lambda u: _evaluate("c + k * (n + s + w + e - 4 * c)", k=0.2, **dict(zip("cnswe", _neighbours(u))))
    diffused = library.compile(_diffused) if library.name == "cupy.fuse" else _diffused
    return lambda u: diffused(*_neighbours(u))


def _stencil_pullback(xp, g, u):
    slope, share = xp.zeros_like(u), 0.2 * g  # the centre's weight, 1 - 4 * 0.2, is the same
    for view in _neighbours(slope):
        view += share
    return [slope]


def _matrix(shape, dtype):
    return [normal(0, shape, dtype)]


def _with_factors(shape, dtype):
    return [normal(0, shape, dtype), normal(1, shape[-1], dtype), normal(2, shape[-1], dtype)]


def _with_labels(shape, dtype):
    return [normal(0, shape, dtype), np.random.default_rng(1).integers(shape[1], size=shape[0])]


GELU = Kernel("gelu", _gelu, _matrix, 2, _gelu_pullback, elementwise=True)
GELU_TANH = Kernel("gelu tanh", gelu_tanh, _matrix, 2, _gelu_tanh_pullback, elementwise=True)
CHAIN = Kernel("chain", _chain, _matrix, 2, _chain_pullback, elementwise=True)
SOFTMAX = Kernel("softmax", _softmax, _matrix, 2, _softmax_pullback)
LAYER_NORM = Kernel("layer norm", layer_norm, _with_factors, 2, _layer_norm_pullback, differentiated=3)
CROSS_ENTROPY = Kernel("cross-entropy", cross_entropy, _with_labels, 1, cross_entropy_pullback, lambda shape: shape[:1])
STENCIL = Kernel("stencil", _stencil, _matrix, 2, _stencil_pullback, lambda shape: (shape[0] - 2, shape[1] - 2))


def gradient(kernel):
    """The value and the gradients, for a random cotangent that is an input like the others."""
    count = kernel.differentiated

    def forms(library):
        f, xp = kernel.forms(library), library.xp
        if f is None or library.name == "numexpr" or (library.name == "cupy.fuse" and not kernel.elementwise):
            return None
        if library.package in ("numpy", "cupy"):
            return lambda x, g, *rest: (f(x, *rest), *kernel.pullback(xp, g, x, *rest))
        if library.name == "torch":

            def eagerly(x, g, *rest):
                varied = [each.requires_grad_() for each in (x, *rest)[:count]]
                value = f(x, *rest)
                return value, *xp.autograd.grad(value, varied, g)

            return eagerly
        # PyTorch's functional form is compiled as one graph, which `backward` would split in two.
        vjp = xp.func.vjp if library.package == "torch" else importlib.import_module(library.package).vjp

        def both(x, g, *rest):
            value, pullback = vjp(lambda *varied: f(*varied, *rest[count - 1 :]), x, *rest[: count - 1])
            return value, *pullback(g)

        return both

    def inputs(shape, dtype):
        x, *rest = kernel.inputs(shape, dtype)
        return [x, normal(3, kernel.result_shape(shape), dtype), *rest]

    return Kernel(f"{kernel.name} gradient", forms, inputs, 2 * kernel.passes, elementwise=kernel.elementwise)


RATE, _FIRST, _SECOND, _TINY = 0.001, 0.9, 0.999, 1e-8


def adam_update(xp, x, mean, square, g, count):
    mean, square = _FIRST * mean + (1 - _FIRST) * g, _SECOND * square + (1 - _SECOND) * g * g
    size, scale = RATE / (1 - _FIRST**count), (1 - _SECOND**count) ** -0.5
    return x - size * mean / (xp.sqrt(square) * scale + _TINY), mean, square


def adam_update_all(torch, xs, means, squares, grads, count):
    """The same in place, by PyTorch's ops on lists, which its compiler makes into one kernel."""
    torch._foreach_lerp_(means, grads, 1 - _FIRST)
    torch._foreach_lerp_(squares, torch._foreach_mul(grads, grads), 1 - _SECOND)
    size, scale = RATE / (1 - _FIRST**count), (1 - _SECOND**count) ** -0.5
    roots = torch._foreach_add(torch._foreach_mul(torch._foreach_sqrt(squares), scale), _TINY)
    torch._foreach_sub_(xs, torch._foreach_div(torch._foreach_mul(means, size), roots))


def _our_adam(library, x):
    step = library.compile(gt.optim.Adam(x, RATE).step)
    return lambda g: step(g) or x


def _torch_adam(library, x):
    optimiser = library.xp.optim.Adam([x], RATE, fused=library.name == "torch")
    step = library.compile(optimiser.step)

    def update(g):
        x.grad = g
        step()
        return x

    return update


def _jax_adam(library, x):
    xp = library.xp
    state = x, xp.zeros_like(x), xp.zeros_like(x), library.from_host(np.ones((), np.float32))
    step = library.compile(lambda state, g: (*adam_update(xp, *state[:3], g, state[3]), state[3] + 1), donate_argnums=0)

    def update(g):
        nonlocal state
        state = step(state, g)
        return state[0]

    return update


def _adam_in_place(library, x):
    xp, counts = library.xp, itertools.count(1)
    mean, square = xp.zeros_like(x), xp.zeros_like(x)

    def plain(x, m, v, g, size, scale):
        m += (1 - _FIRST) * (g - m)
        v += (1 - _SECOND) * (g * g - v)
        x -= size * m / (xp.sqrt(v) * scale + _TINY)

    def by_numexpr(x, m, v, g, size, scale):
        _evaluate("m + k * (g - m)", m, m=m, g=g, k=1 - _FIRST)
        _evaluate("v + k * (g * g - v)", v, v=v, g=g, k=1 - _SECOND)
        _evaluate("x - a * m / (sqrt(v) * b + e)", x, x=x, m=m, v=v, a=size, b=scale, e=_TINY)

    step = by_numexpr if library.name == "numexpr" else library.compile(plain)

    def update(g):
        count = next(counts)
        step(x, mean, square, g, RATE / (1 - _FIRST**count), (1 - _SECOND**count) ** -0.5)
        return x

    return update


class _Adam(Kernel):
    def program(self, library):
        def set_up(x, *gradients):
            update, gradients = self.forms(library)(library, x), itertools.cycle(gradients)
            return lambda: update(next(gradients))  # with one gradient the moments would cancel out of the step

        return stateful(set_up)


ADAM = _Adam(
    "adam",
    lambda library: {"gputensor": _our_adam, "torch": _torch_adam, "jax": _jax_adam}.get(
        library.package, _adam_in_place
    ),
    lambda shape, dtype: [normal(seed, shape, dtype) for seed in range(3)],
    7,
)
