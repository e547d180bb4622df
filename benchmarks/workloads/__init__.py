"""What is timed. Each module lists its `WORKLOADS`."""

from . import activations, eager, gradients, overheads

WORKLOADS = [*activations.WORKLOADS, *overheads.WORKLOADS, *eager.WORKLOADS, *gradients.WORKLOADS]
