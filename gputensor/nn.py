"""Activations, layers and a loss for neural networks, stable at extreme values."""

from ._api import layers as _layers
from ._api.attention import attention
from ._api.convolution import avg_pool, conv, conv_transpose, max_pool
from ._api.elementwise import relu
from ._jit.eager import fused as _fused

sigmoid = _fused(_layers.sigmoid)
silu = _fused(_layers.silu)
gelu = _fused(_layers.gelu)
softplus = _fused(_layers.softplus)
softmax = _fused(_layers.softmax)
log_softmax = _fused(_layers.log_softmax)
logsumexp = _fused(_layers.logsumexp)
layer_norm = _fused(_layers.layer_norm)
rms_norm = _fused(_layers.rms_norm)
batch_norm = _fused(_layers.batch_norm)
dropout = _fused(_layers.dropout)
cross_entropy = _fused(_layers.cross_entropy)

__all__ = [
    "relu",
    "sigmoid",
    "silu",
    "gelu",
    "softplus",
    "softmax",
    "log_softmax",
    "logsumexp",
    "conv",
    "conv_transpose",
    "max_pool",
    "avg_pool",
    "layer_norm",
    "rms_norm",
    "batch_norm",
    "dropout",
    "attention",
    "cross_entropy",
]
