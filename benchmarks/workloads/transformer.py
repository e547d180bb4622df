"""One step of training a small causal transformer with Adam. The loss of the third is checked."""

import itertools

import numpy as np

from ..goals import Goal
from ..libraries import available, installed
from ..workload import Workload, normal, stateful
from .adam_steps import adam_step
from .attention import PEERS, attend
from .kernels import cross_entropy, gelu_tanh, layer_norm

BLOCKS, HEADS, WIDTH, WORDS = 4, 4, 256, 1024
BATCH, LENGTH, BATCHES = 8, 256, 32
# The rows and columns of a block's weights, in widths. A layer norm has no rows. Each is followed by its bias.
_LAYERS = ((1,), (1, 3), (1, 1), (1,), (1, 4), (4, 1))


def _loss(library):
    norm, gelu, losses = layer_norm(library), gelu_tanh(library), cross_entropy(library)
    mix = attend(library, causal=True)

    def block(x, batch, layers):
        first_norm, packing, projection, second_norm, widening, narrowing = layers
        packed = linear(norm(x, *first_norm), *packing).reshape(batch, -1, 3, HEADS, x.shape[-1] // HEADS)
        x = x + linear(mix(*unstack(packed, axis=2)).reshape(x.shape), *projection)
        return x + linear(gelu(linear(norm(x, *second_norm), *widening)), *narrowing)

    def loss(params, tokens, labels):
        words, positions, *rest = params
        layers = [*zip(rest[::2], rest[1::2])]
        x = (words[tokens] + positions).reshape(-1, words.shape[-1])
        for start in range(0, len(layers) - 1, len(_LAYERS)):
            x = block(x, len(tokens), layers[start : start + len(_LAYERS)])
        return losses(norm(x, *layers[-1]) @ words.T, labels.reshape(-1)).mean()

    is_torch = library.package == "torch"
    linear = (lambda x, w, b: library.xp.addmm(b, x, w)) if is_torch else lambda x, w, b: x @ w + b
    unstack = library.xp.unbind if is_torch else library.xp.unstack
    return loss


def _training(library, tokens, labels, *params):
    step = adam_step(library, _loss(library), params)
    batches = itertools.cycle([(tokens[each], labels[each]) for each in range(len(tokens))])
    return lambda: step(*next(batches))


def _reference(*inputs):
    """NumPy has no gradients, so the right losses are PyTorch's on the CPU."""
    torch = available("cpu", ["torch"])[1]
    return _training(torch, *map(torch.from_host, inputs))


def _program(library):
    return stateful(_reference if library.name == "numpy" else lambda *inputs: _training(library, *inputs))


def _inputs(shrink):
    blocks, width, words, batch, length = (BLOCKS, WIDTH, WORDS, BATCH, LENGTH) if shrink == 1 else (1, 16, 16, 2, 8)
    tokens = np.random.default_rng(0).integers(words, size=(BATCHES, batch, length + 1))
    inputs = [tokens[..., :-1], tokens[..., 1:], normal(1, (words, width)) * 0.1, normal(2, (length, width)) * 0.1]
    for seed, units in enumerate([*_LAYERS * blocks, (1,)], 3):
        shape = [width * each for each in units]
        weight = normal(seed, shape) * shape[0] ** -0.5 if len(shape) == 2 else np.ones(shape, np.float32)
        inputs += [weight, np.zeros(shape[-1], np.float32)]
    return inputs


WORKLOADS = [
    Workload(
        "transformer training step",
        _program,
        _inputs,
        2e-5,
        (Goal(1),),
        PEERS,
        steps=3,
        missing=lambda: None if installed("torch") else "needs torch",
    )
]
