"""One step of training a ReLU network with Adam: forward, backward and update. The loss of the third is checked."""

import itertools

import numpy as np

from ..goals import LEVEL_WITH_COMPILERS, Goal, Memory
from ..libraries import COMPILERS
from ..workload import Workload, in_tf32, normal, stateful
from .adam_steps import adam_step
from .kernels import adam_update, cross_entropy, cross_entropy_pullback

WIDTHS, BATCH = (784, 512, 512, 10), 256
BATCHES = 32  # of random labels: too many to learn by heart, after which gradients would be subnormal


def _loss(library, affine=lambda x, w, b: x @ w + b):
    losses = cross_entropy(library)

    def loss(params, x, labels):
        for w, b in zip(params[:-2:2], params[1::2]):
            x = library.relu(affine(x, w, b))
        return losses(affine(x, *params[-2:]), labels).mean()

    return loss


def _torch_loss(library):
    return _loss(library, lambda x, w, b: library.xp.addmm(b, x, w))


def _by_hand(library, params):
    xp, losses, counts = library.xp, cross_entropy(library), itertools.count(1)
    state = [(each, xp.zeros_like(each), xp.zeros_like(each)) for each in params]

    def step(x, labels):
        layers, seen, grads = [(w[0], b[0]) for w, b in zip(state[::2], state[1::2])], [], []
        for w, b in layers:
            seen.append(library.relu(x) if seen else x)
            x = seen[-1] @ w + b
        [slope] = cross_entropy_pullback(xp, xp.full(len(x), 1 / len(x), x.dtype), x, labels)
        for (w, _), given in zip(layers[::-1], seen[::-1]):
            grads[:0] = given.T @ slope, slope.sum(axis=0)
            if given is not seen[0]:
                slope = (slope @ w.T) * (given > 0)
        count = next(counts)
        state[:] = [adam_update(xp, *each, g, count) for each, g in zip(state, grads)]
        return losses(x, labels).mean()

    return step


def _program(library):
    def set_up(images, labels, *params):
        if library.package in ("numpy", "cupy"):
            step = _by_hand(library, list(params))
        else:
            step = adam_step(library, (_torch_loss if library.package == "torch" else _loss)(library), params)
        batches = itertools.cycle([(images[each], labels[each]) for each in range(len(images))])
        return lambda: step(*next(batches))

    return stateful(set_up)


def _inputs(shrink):
    batch, *widths = (size if shrink == 1 else min(size, 16) for size in (BATCH, *WIDTHS))
    labels = np.random.default_rng(1).integers(widths[-1], size=(BATCHES, batch))
    inputs = [normal(0, (BATCHES, batch, widths[0])), labels]
    for seed, (rows, columns) in enumerate(itertools.pairwise(widths), 2):
        inputs += [normal(seed, (rows, columns)) * (2 / rows) ** 0.5, np.zeros(columns, np.float32)]
    return inputs


_GOALS, _PEERS = (Goal(1), Memory(), *LEVEL_WITH_COMPILERS), ("numpy", "torch", *COMPILERS, "cupy")
WORKLOADS = [
    exact := Workload("mlp training step", _program, _inputs, 1e-4, _GOALS, _PEERS, cancels=True, steps=3),
    in_tf32(exact, "mlp step", 2e-3),  # truncating every operand in NumPy moves the loss by 1e-3
]
