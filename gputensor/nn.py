"""Activations, normalisation and a loss for neural networks, stable at extreme values."""

from ._api.elementwise import relu
from ._api.layers import cross_entropy, gelu, layer_norm, log_softmax, logsumexp, sigmoid, silu, softmax, softplus

__all__ = [
    "relu",
    "sigmoid",
    "silu",
    "gelu",
    "softplus",
    "softmax",
    "log_softmax",
    "logsumexp",
    "layer_norm",
    "cross_entropy",
]
