"""What is timed. Each module lists its `WORKLOADS`."""

from . import activations, compiling, eager, exchange, fused, gpt2, gradients, heat, mlp, overheads, sweeps

WORKLOADS = [
    each
    for module in (activations, overheads, exchange, gradients, fused, compiling, mlp, heat, sweeps, gpt2, eager)
    for each in module.WORKLOADS
]
