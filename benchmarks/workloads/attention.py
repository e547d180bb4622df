"""Attention in float32, by each library's own function: with its gradients, and as one step of decoding."""

import numpy as np

import gputensor as gt

from ..goals import Goal, Memory
from ..libraries import COMPILERS
from ..workload import Workload, normal
from .kernels import Kernel, gradient

PEERS = ("torch", *COMPILERS)


def _weights(q, k, causal):
    weights = np.exp(q @ k.mT * q.shape[-1] ** -0.5)
    weights = np.tril(weights) if causal else weights
    return weights / weights.sum(-1, keepdims=True)


def attend(library, causal):
    """A function of q, k and v, each with the axes (batch, position, head, depth), as a projection leaves them."""
    if library.package == "jax":
        import jax

        return lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=causal)
    by_head = {
        "gputensor": lambda q, k, v: gt.nn.attention(q, k, v, causal=causal),
        "torch": lambda q, k, v: library.xp.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal),
        "numpy": lambda q, k, v: _weights(q, k, causal) @ v,
    }[library.package]
    return lambda *operands: by_head(*(x.swapaxes(1, 2) for x in operands)).swapaxes(1, 2)


def _kernel(causal, queries=None):
    def pullback(xp, *operands):
        g, q, k, v = (x.swapaxes(1, 2) for x in operands)
        weights, pulls = _weights(q, k, causal), g @ v.mT
        slopes = weights * (pulls - (weights * pulls).sum(-1, keepdims=True)) * q.shape[-1] ** -0.5
        return [x.swapaxes(1, 2) for x in (slopes @ k, slopes.mT @ q, weights.mT @ g)]

    def inputs(shape, dtype):
        asked = (shape[0], queries or shape[1], *shape[2:])
        return [normal(seed, each, dtype) for seed, each in enumerate((asked, shape, shape))]

    return Kernel("attention", lambda library: attend(library, causal), inputs, 0, pullback, differentiated=3)


def _workload(name, kernel, batch, heads, length, depth, *goals):
    def inputs(shrink):
        return kernel.inputs((batch, length, heads, depth) if shrink == 1 else (2, 48, 2, 8), "float32")

    name = f"{name} {batch}x{heads}x{length}x{depth}"
    return Workload(name, kernel.program, inputs, 5e-5, (Goal(1), *goals), PEERS, cancels=True, replays=2)


WORKLOADS = [
    _workload("attention with gradients", gradient(_kernel(causal=False)), 1, 8, 2048, 32, Memory()),
    _workload("causal attention with gradients", gradient(_kernel(causal=True)), 4, 12, 512, 64, Memory()),
    _workload("attention decoding step", _kernel(causal=False, queries=1), 1, 12, 2048, 64),
]
