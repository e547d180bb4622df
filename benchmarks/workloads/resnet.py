"""examples/resnet.py with random weights: inference, and a step of SGD with momentum whose second loss is checked."""

import functools
import math

import numpy as np

import gputensor as gt

from ..goals import LEVEL_WITH_COMPILERS, Goal, Memory
from ..libraries import COMPILERS, OURS, available, installed
from ..workload import Workload, normal, stateful
from .convolution import conv
from .kernels import cross_entropy

SIDE, CLASSES, RATE, MOMENTUM = 224, 1000, 1e-4, 0.9


def _example():
    from examples import resnet

    return resnet


def random_tensors(width, classes):
    """With scales that keep the activations near 1."""
    found = {}
    for seed, (name, shape) in enumerate(_example().shapes(width, classes).items()):
        values = normal(seed, shape)
        is_scale = name.endswith(("weight", "running_var"))
        found[name] = values / math.prod(shape[1:]) ** 0.5 if shape[1:] else 0.1 * values + np.float32(is_scale)
    return found


def _inputs(batch, shrink):
    batch, side, width, classes = (batch, SIDE, 64, CLASSES) if shrink == 1 else (4, 64, 4, 10)
    labels = np.random.default_rng(0).integers(classes, size=batch)
    return [normal(1000, (batch, 3, side, side)), labels, *random_tensors(width, classes).values()]


def _named(tensors):
    return _example().split(dict(zip(_example().shapes(), tensors)))


def _network(library, norm, pool, weights, images):
    convolve = conv(library)

    def layer(x, first, second, stride=1):
        return norm(convolve(x, weights[f"{first}.weight"], stride), second)

    x = pool(library.relu(layer(images, "conv1", "bn1", 2)))
    for name, stride in _example().BLOCKS:
        shortcut = x if stride == 1 else layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = library.relu(layer(x, f"{name}.conv1", f"{name}.bn1", stride))
        x = library.relu(layer(x, f"{name}.conv2", f"{name}.bn2") + shortcut)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def in_torch(library, weights, statistics, images, training=False):
    functions = library.xp.nn.functional

    def norm(x, name):
        running = statistics[f"{name}.running_mean"], statistics[f"{name}.running_var"]
        return functions.batch_norm(x, *running, weights[f"{name}.weight"], weights[f"{name}.bias"], training)

    return _network(library, norm, lambda x: functions.max_pool2d(x, 3, 2, 1), weights, images)


def _in_jax(library, weights, statistics, images, training=False):
    """In training, it replaces the entries of `statistics`."""
    from jax import lax

    def norm(x, name):
        keys = f"{name}.running_mean", f"{name}.running_var"
        mean, variance = (x.mean((0, 2, 3)), x.var((0, 2, 3))) if training else map(statistics.get, keys)
        if training:
            count = x.size // x.shape[1]
            for key, new in zip(keys, (mean, variance * count / (count - 1))):
                statistics[key] = 0.9 * statistics[key] + 0.1 * new
        scale = weights[f"{name}.weight"] * lax.rsqrt(variance + 1e-5)
        return (x - mean[:, None, None]) * scale[:, None, None] + weights[f"{name}.bias"][:, None, None]

    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])

    return _network(library, norm, pool, weights, images)


def _with_reference(program):
    """NumPy has no convolution, so the right answer is PyTorch's on the CPU, in float64."""

    def either(library):
        if library.name != "numpy":
            return program(library)
        torch = next(each for each in available(gt.Device("cpu"), ("torch",)) if each.name == "torch")
        run = program(torch)
        return lambda *inputs: torch.to_host(run(*map(torch.from_host, inputs)))

    return either


@_with_reference
def _inference(library):
    def set_up(images, _, *tensors):
        forms = {"torch": in_torch, "jax": _in_jax}
        logits = _example().logits if library.package == OURS else functools.partial(forms[library.package], library)
        return functools.partial(library.compile(logits), *_named(tensors), images)

    return stateful(set_up)


def _our_step(library, weights, statistics, images, labels):
    optimiser, both = gt.optim.SGD(weights, RATE, momentum=MOMENTUM), gt.value_and_grad(_example().loss)

    def step():
        loss, gradients = both(weights, statistics, images, labels)
        optimiser.step(gradients)
        return loss

    return library.compile(step)


def _torch_step(library, weights, statistics, images, labels):
    torch = library.xp
    optimiser = torch.optim.SGD([each.requires_grad_() for each in weights.values()], RATE, MOMENTUM, fused=True)
    logits = library.compile(functools.partial(in_torch, library, training=True))

    def step():
        loss = torch.nn.functional.cross_entropy(logits(weights, statistics, images), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def _jax_step(library, weights, statistics, images, labels):
    import jax

    losses = cross_entropy(library)

    def loss(weights, statistics, images, labels):
        statistics = dict(statistics)
        return losses(_in_jax(library, weights, statistics, images, True), labels).mean(), statistics

    def pure(weights, statistics, velocity, images, labels):
        (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(weights, statistics, images, labels)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradients)
        return value, jax.tree.map(lambda w, v: w - RATE * v, weights, velocity), statistics, velocity

    compiled = library.compile(pure, donate_argnums=(0, 1, 2))
    carried = [weights, statistics, jax.tree.map(library.xp.zeros_like, weights)]

    def step():
        value, *carried[:] = compiled(*carried, images, labels)
        return value

    return step


@_with_reference
def _training(library):
    form = {OURS: _our_step, "torch": _torch_step, "jax": _jax_step}[library.package]
    return stateful(lambda images, labels, *tensors: form(library, *_named(tensors), images, labels))


def _missing():
    absent = [name for name in ("torch", "huggingface_hub", "safetensors") if not installed(name)]
    return f"needs {', '.join(absent)}" if absent else None


def _workload(name, program, batch, steps=1):
    goals, peers = (Goal(1), Memory(), *LEVEL_WITH_COMPILERS), ("torch", *COMPILERS)
    inputs = functools.partial(_inputs, batch)
    return Workload(
        f"ResNet-18 {name}", program, inputs, 1e-4, goals, peers, cancels=True, steps=steps, missing=_missing
    )


WORKLOADS = [
    _workload("inference of 1 image", _inference, 1),
    _workload("inference of 16 images", _inference, 16),
    _workload("training step", _training, 16, steps=2),
]
