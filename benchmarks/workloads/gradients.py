"""The forward and backward passes of chains of eager ops, in float32."""

import numpy as np

import gputensor as gt

from ..goals import Goal
from ..workload import Workload


def _chain(xp, x, links):
    for _ in range(links):
        x = xp.tanh(x * 0.5) + x * 0.5  # four ops, with a slope near 1
    return xp.sum(x)


def _by_hand(x, links):
    slope = np.ones_like(x)
    for _ in range(links):
        squashed = np.tanh(x * 0.5)
        x, slope = squashed + x * 0.5, slope * (1 - 0.5 * squashed**2)
    return slope


def _gradient(links):
    def program(library):
        def f(x):
            return _chain(library.xp, x, links)

        if library.name == "numpy":
            return lambda x: _by_hand(x, links)
        if library.name == "torch":
            return lambda x: library.xp.autograd.grad(f(x.requires_grad_()), x)[0]
        if library.name == "autograd":
            import autograd

            return autograd.grad(f)
        return gt.grad(f)

    return program


def _vector(size):
    return lambda shrink: [np.random.default_rng(0).standard_normal(max(size // shrink, 4), np.float32)]


WORKLOADS = [
    Workload("gradient of 100 tiny ops beside torch", _gradient(25), _vector(4), 2e-5, (Goal(0.5),), ("torch",)),
    Workload("gradient of 100 tiny ops beside autograd", _gradient(25), _vector(4), 2e-5, (Goal(1),), ("autograd",)),
    Workload("gradient of 8 ops float32 16M", _gradient(2), _vector(1 << 24), 2e-5, (Goal(1),), ("torch",)),
]
