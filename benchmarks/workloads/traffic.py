"""Kernels that need few passes over their data, but whose pattern of access makes a copy's bandwidth hard to reach."""

import functools
import math

import numpy as np

from ..goals import Bandwidth
from ..libraries import COMPILERS
from ..workload import Workload, normal
from .eager import cumulative_sum
from .kernels import ROW, SOFTMAX

SIZE, WORDS, BINS = 1 << 24, 50257, 64
_EAGER, _COMPILED = ("torch", "jax", "cupy"), ("torch", *COMPILERS, "cupy")


def _whole_numbers(seed, shape):
    """Small enough that their sums are exact in any order, so that one lost term fails the check."""
    return np.random.default_rng(seed).integers(-8, 9, shape, np.int8).astype(np.float32)


def _length(shrink, size=SIZE):
    return max(size // shrink, 4 * ROW)


def _vector(shrink):
    return [_whole_numbers(0, _length(shrink))]


def _squares(count, draw=_whole_numbers):
    return lambda shrink: [draw(seed, (math.isqrt(_length(shrink)),) * 2) for seed in range(count)]


def _scores(shrink):
    return [normal(0, (max(SIZE // WORDS // shrink, 2), WORDS))]


def _table(shrink):
    """Each row is taken once, so that no cache serves a second reading."""
    rows = _length(shrink) // ROW
    return [normal(0, (rows, ROW)), np.random.default_rng(1).permutation(rows)]


def _votes(shrink):
    length = _length(shrink, SIZE // 4)
    return [_whole_numbers(0, length), np.random.default_rng(1).integers(BINS, size=length)]


def _eager(op):
    """JAX's ops are compiled functions, so its one-op program is compiled too."""

    def program(library):
        f = functools.partial(op, library)
        return library.compile(f) if library.package == "jax" else f

    return program


def _sum(axis):
    return _eager(lambda library, x: library.xp.sum(x, axis=axis))


def _scan(axis):
    return _eager(lambda library, x: cumulative_sum(library.xp, x, axis))


def _gather(library, x, rows):
    return x.index_select(0, rows) if library.package == "torch" else library.xp.take(x, rows, axis=0)


def _scatter_add(library, values, bins):
    xp = library.xp
    if library.package == "torch":
        return values.new_zeros(BINS).index_add_(0, bins, values)
    totals = xp.zeros(BINS, dtype=values.dtype)
    if library.package == "jax":
        return totals.at[bins].add(values)
    (np if library.package == "gputensor" else xp).add.at(totals, bins, values)
    return totals


def _sort(library, x):
    return x.sort(dim=1).values if library.package == "torch" else library.xp.sort(x, axis=1)


def _transposed(library):
    return library.compile(lambda x, y: x + y.T)


def _workload(name, program, inputs, passes, peers=_EAGER, tolerance=0.0, **fields):
    """With no `passes` there is no floor that a kernel could near, and it is only timed beside the peers."""
    goals = (Bandwidth(0.9, on="cuda"),) if passes else ()
    usual = {"passes": passes, "replays": 2, "headline": False, "tags": ("traffic",)}
    return Workload(name, program, inputs, tolerance, goals, peers, **usual | fields)


WORKLOADS = [
    _workload("cumulative sum of 16M", _scan(0), _vector, 2),
    _workload("cumulative sum of rows 16M", _scan(1), _squares(1), 2),
    _workload("transposed operand 16M", _transposed, _squares(2, normal), 3, _COMPILED),
    _workload("softmax over 50,257 16M", SOFTMAX.program, _scores, 2, _COMPILED, 2e-5, cancels=True),
    _workload("row sums 16M", _sum(1), _squares(1), 1),
    _workload("column sums 16M", _sum(0), _squares(1), 1),
    _workload("full sum 16M", _sum(None), _squares(1), 1),
    _workload("gather of rows 16M", _eager(_gather), _table, 2),
    _workload(f"scatter-add of 4M into {BINS} bins", _eager(_scatter_add), _votes, 0),
    _workload("sorting rows 16M", _eager(_sort), _squares(1, normal), 0),
]
