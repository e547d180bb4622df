"""One step of training a ReLU network with Adam: forward, backward and update. The loss of the third is checked."""

import itertools

import numpy as np

import gputensor as gt

from ..goals import Goal, Memory
from ..workload import Workload, normal, stateful
from .kernels import RATE, adam_update, cross_entropy, cross_entropy_pullback

WIDTHS, BATCH = (784, 512, 512, 10), 256
BATCHES = 32  # of random labels: too many to learn by heart, after which gradients would be subnormal


def _loss(library, affine=lambda x, w, b: x @ w + b):
    losses = cross_entropy(library)

    def loss(params, x, labels):
        for w, b in zip(params[:-2:2], params[1::2]):
            x = library.relu(affine(x, w, b))
        return losses(affine(x, *params[-2:]), labels).mean()

    return loss


def _ours(library, params):
    optimiser, both = gt.optim.Adam(params, RATE), gt.value_and_grad(_loss(library))

    def step(x, labels):
        loss, grads = both(params, x, labels)
        optimiser.step(grads)
        return loss

    return library.compile(step)


def _torch(library, params):
    torch = library.xp
    optimiser = torch.optim.Adam([each.requires_grad_() for each in params], RATE, fused=True)
    forward = library.compile(_loss(library, lambda x, w, b: torch.addmm(b, x, w)))

    def step(x, labels):
        loss = forward(params, x, labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def _jax(library, params):
    import jax

    xp = library.xp
    # On a GPU the default precision is TF32, and everyone else multiplies in float32.
    both = jax.value_and_grad(_loss(library, lambda x, w, b: xp.matmul(x, w, precision="highest") + b))

    def pure(state, count, x, labels):
        loss, grads = both([each[0] for each in state], x, labels)
        return loss, [adam_update(xp, *each, g, count) for each, g in zip(state, grads)], count + 1

    compiled = library.compile(pure, donate_argnums=(0, 1))
    carried = [[(each, xp.zeros_like(each), xp.zeros_like(each)) for each in params], library.from_host(np.float32(1))]

    def step(x, labels):
        loss, *carried[:] = compiled(*carried, x, labels)
        return loss

    return step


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
        step = {"gputensor": _ours, "torch": _torch, "jax": _jax}.get(library.package, _by_hand)(library, list(params))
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


_PEERS = ("numpy", "torch", "torch.compile", "jax", "cupy")
WORKLOADS = [Workload("mlp training step", _program, _inputs, 1e-4, (Goal(1), Memory()), _PEERS, cancels=True, steps=3)]
