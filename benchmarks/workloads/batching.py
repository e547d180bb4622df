"""Derivatives that need a batch of passes: a gradient for each example, and a Hessian."""

import numpy as np

import gputensor as gt

from ..goals import Goal
from ..libraries import COMPILERS, OURS
from ..workload import Workload, normal

EXAMPLES, WIDTHS, VARIABLES = 128, (64, 128, 10), 500


def _transforms(library):
    if library.package == "jax":
        import jax

        return jax
    return gt if library.package == OURS else library.xp.func


def _per_example_by_hand(w1, w2, x, y):
    hidden = np.tanh(x @ w1)
    error = 2 * (hidden @ w2 - y)
    return x[:, :, None] * (error @ w2.T * (1 - hidden**2))[:, None], hidden[:, :, None] * error[:, None]


def _per_example(library):
    if library.name == "numpy":
        return _per_example_by_hand

    def loss(w1, w2, x, y):
        return ((library.xp.tanh(x @ w1) @ w2 - y) ** 2).sum()

    own = _transforms(library)
    return library.compile(own.vmap(own.grad(loss, (0, 1)), (None, None, 0, 0)))


def _network(shrink):
    count, inputs, hidden, outputs = (max(size // shrink, 2) for size in (EXAMPLES, *WIDTHS))
    weights = normal(0, (inputs, hidden)) / inputs**0.5, normal(1, (hidden, outputs)) / hidden**0.5
    return [*weights, normal(2, (count, inputs)), normal(3, (count, outputs))]


def _hessian_by_hand(x, a):
    squashed = np.tanh(a @ x)
    return a.T * (2 * (1 - squashed**2) * (1 - 3 * squashed**2)) @ a + np.diag(-np.sin(x))


def _hessian(library):
    if library.name == "numpy":
        return _hessian_by_hand
    xp = library.xp
    return library.compile(_transforms(library).hessian(lambda x, a: (xp.tanh(a @ x) ** 2).sum() + xp.sin(x).sum()))


def _point(shrink):
    size = max(VARIABLES // shrink, 2)
    return [normal(0, (size,)), normal(1, (size, size)) / size**0.5]


_PEERS = ("torch", *COMPILERS)
WORKLOADS = [
    Workload("per-example gradients", _per_example, _network, 1e-4, (Goal(1),), _PEERS, cancels=True),
    Workload("hessian 500", _hessian, _point, 1e-4, (Goal(1),), _PEERS, cancels=True),
]
