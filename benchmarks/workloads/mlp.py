"""One step of training a ReLU network with Adam: forward, backward and update. The loss of the third is checked."""

import itertools

import numpy as np

import gputensor as gt

from ..goals import LEVEL_WITH_COMPILERS, Goal, Memory
from ..libraries import COMPILERS
from ..workload import Workload, in_tf32, normal, stateful
from .kernels import RATE, adam_update, adam_update_all, cross_entropy, cross_entropy_pullback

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


def _torch_loss(library):
    return _loss(library, lambda x, w, b: library.xp.addmm(b, x, w))


def _torch(library, params):
    torch = library.xp
    optimiser = torch.optim.Adam([each.requires_grad_() for each in params], RATE, fused=True)
    forward = _torch_loss(library)

    def step(x, labels):
        loss = forward(params, x, labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def _torch_compiled(library, params):
    """One graph for the whole step, which `backward` and `torch.optim` would split in three."""
    torch, both = library.xp, library.xp.func.grad_and_value(_torch_loss(library))
    means, squares = ([library.from_host(np.zeros(each.shape, np.float32)) for each in params] for _ in range(2))
    count = library.from_host(np.zeros((), np.float32))

    def step(x, labels):
        grads, loss = both(params, x, labels)
        adam_update_all(torch, params, means, squares, grads, count.add_(1))
        return loss

    return library.compile(step, fullgraph=True)


def _jax(library, params):
    import jax

    xp, both = library.xp, jax.value_and_grad(_loss(library))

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
        forms = {"gputensor": _ours, "torch": _torch if library.name == "torch" else _torch_compiled, "jax": _jax}
        step = forms.get(library.package, _by_hand)(library, list(params))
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
