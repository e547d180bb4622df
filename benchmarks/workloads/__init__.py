"""What is timed. Each module lists its `WORKLOADS`."""

from . import (
    activations,
    compiling,
    convolution,
    eager,
    exchange,
    fused,
    gpt2,
    gradients,
    heat,
    mlp,
    overheads,
    resnet,
    sweeps,
    traffic,
)

_MODULES = activations, overheads, exchange, gradients, traffic, fused, compiling, mlp, heat, sweeps, gpt2, eager
_MODULES += convolution, resnet
WORKLOADS = [each for module in _MODULES for each in module.WORKLOADS]
