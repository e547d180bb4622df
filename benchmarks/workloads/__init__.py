"""What is timed. Each module lists its `WORKLOADS`."""

from . import activations, eager, overheads

WORKLOADS = [*activations.WORKLOADS, *overheads.WORKLOADS, *eager.WORKLOADS]
