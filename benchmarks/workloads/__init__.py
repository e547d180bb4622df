"""What is timed. Each module lists its `WORKLOADS`."""

from . import (
    activations,
    attention,
    batching,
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
    transformer,
)

_MODULES = (
    activations,
    overheads,
    exchange,
    gradients,
    traffic,
    fused,
    compiling,
    mlp,
    attention,
    batching,
    transformer,
    convolution,
    resnet,
    heat,
    sweeps,
    gpt2,
    eager,
)
WORKLOADS = [each for module in _MODULES for each in module.WORKLOADS]
