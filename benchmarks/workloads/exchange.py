"""A DLPack round trip through NumPy, or CuPy on a GPU. Nothing is copied, so the size must not matter."""

import importlib

import gputensor as gt

from ..goals import Growth
from ..workload import Workload, label, normal


def _round_trip(library):
    on_host = library.name == "numpy" or gt.default_device() == "cpu"
    other = importlib.import_module("numpy" if on_host else "cupy")
    return lambda x: library.xp.from_dlpack(other.from_dlpack(x))


def _workload(size, *goals):
    def inputs(shrink):
        return [normal(0, size // shrink)]

    return Workload(f"dlpack round trip {label(size)}", _round_trip, inputs, 0.0, goals, ("torch",), timed="host")


WORKLOADS = [
    smaller := _workload(1 << 10),
    _workload(1 << 24, *(Growth(smaller.name, 1.5, on) for on in ("cpu", "cuda"))),
]
