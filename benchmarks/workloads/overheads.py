"""Costs that do not grow with the data: one call, one element, and the import."""

import operator
import os
import subprocess
import sys
import tempfile

import numpy as np

from ..goals import Goal
from ..workload import Workload


def _vectors(count, size):
    return lambda shrink: list(np.random.default_rng(0).random((count, size), np.float32))


def _read_elements(x):
    total = 0
    for i in range(len(x)):
        total = total + x[i]
    return total


def _write_elements(x, y):
    for i in range(1, len(x)):
        x[i] = 0.5 * x[i - 1] + y[i]
    return x


def _import(library):
    """In a new interpreter, whose own start is part of every library's time. Bytecode is cached, as pip leaves it."""
    cache = tempfile.TemporaryDirectory()
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command = lambda: [sys.executable, "-X", f"pycache_prefix={cache.name}", "-c", f"import {library.package}"]
    return lambda: subprocess.check_call(command(), env=environment)


_MUTABLE = ("numpy", "torch", "cupy")

WORKLOADS = [
    Workload("tiny add", lambda _: operator.add, _vectors(2, 4), 0.0, (Goal(1 / 1.25, "torch"),)),
    Workload(
        "loop reading 100 elements", lambda _: _read_elements, _vectors(1, 100), 1e-6, (Goal(1, "torch"),), _MUTABLE
    ),
    Workload(
        "loop writing 100 elements", lambda _: _write_elements, _vectors(2, 100), 1e-6, (Goal(1, "torch"),), _MUTABLE
    ),
    Workload("import", _import, lambda shrink: [], None, (Goal(1, "numpy", slack=0.1),), ("numpy",)),
]
