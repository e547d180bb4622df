"""relu and exp in float32, the allocation of the result included."""

import numpy as np

from ..harness import Goal, Workload


def _vector(size):
    return lambda shrink: [np.random.default_rng(0).standard_normal(size // shrink, np.float32)]


WORKLOADS = [
    Workload(f"{name} float32 {label}", program, _vector(size), 1e-6, Goal(speedup))
    for name, program in [("relu", lambda library: library.relu), ("exp", lambda library: library.xp.exp)]
    for label, size, speedup in [("256K", 1 << 18, 0.8), ("16M", 1 << 24, 2.0)]
]
