"""What is timed. Each module lists its `WORKLOADS`."""

from . import activations, eager, fused, gradients, overheads

WORKLOADS = [each for module in (activations, overheads, gradients, fused, eager) for each in module.WORKLOADS]
