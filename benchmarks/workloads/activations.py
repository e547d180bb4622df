"""Eager relu and exp, the allocation of the result included."""

from ..goals import Bandwidth, Goal
from ..workload import Workload, label, normal

PROGRAMS = {"relu": lambda library: library.relu, "exp": lambda library: library.xp.exp}
_GOALS = {1 << 18: (Goal(1),), 1 << 24: (Goal(2), Bandwidth(0.8), Bandwidth(0.9, on="cuda"))}


def workload(name, size, dtype="float32", **fields):
    def inputs(shrink):
        return [normal(0, max(size // shrink, 4), dtype)]

    tolerance = {"float32": 1e-6, "bfloat16": 2**-7}[dtype]
    return Workload(f"{name} {dtype} {label(size)}", PROGRAMS[name], inputs, tolerance, passes=2, **fields)


WORKLOADS = [workload(name, size, goals=goals) for name in PROGRAMS for size, goals in _GOALS.items()]
