"""Runs a kernel on NumPy arrays: picks the form that suits their layout, compiles it once, and starts the threads."""

from __future__ import annotations

import functools
import math
import os
import struct
from collections.abc import Sequence
from typing import TypeAlias

from ..._core.backend import HostArray
from ..._core.context import settings
from ..._core.dtypes import DType
from ..._core.layout import Strides
from ..._core.shapes import Shape
from ..kernel import Kernel, Space, broadcast_space
from . import compiler, instructions, threads
from .render import Access, render

Layout: TypeAlias = tuple[Shape, Strides, DType]

_WORK_PER_THREAD = 1 << 17  # in bytes moved, where an instruction on an element counts as one more
_PAST_THE_CACHE = 16 << 20
_STRIP = 32


@functools.cache
def default_threads() -> int:
    """The processors that this process may use, or fewer if `OMP_NUM_THREADS` says so."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return max(1, min(available, int(asked) if asked.isdecimal() else 32))


@functools.lru_cache(maxsize=4096)
def is_fast(kernel: Kernel) -> bool:
    """Whether all of it runs on vectors. If not, NumPy's own loops do as well."""
    return all(map(instructions.is_vectorised, kernel.values))


@functools.cache
def _compiled(kernel: Kernel, accesses: tuple[Access, ...]) -> int:
    # Two registers of the widest type keep the processor's pipelines full.
    width = 2 * compiler.vector_bytes() // max(value.dtype.itemsize for value in kernel.values)
    if Access.STRIDED in accesses or not all(map(instructions.is_vectorised, kernel.values)):
        width = min(width, 8)
    return compiler.compile_functions(render(kernel, accesses, width), "kernel")[0]


def _tiled(space: Space, sizes: Sequence[int]) -> list[tuple[Space, tuple[int, ...]]]:
    """The spaces to go through, each with its operands' offsets. A transposed operand is read in narrow strips."""
    length, (*outer, _) = space.shape[-1], range(len(space.shape))
    inner = [strides[-1] for strides in space.strides]
    whole = [(space, (0,) * len(sizes))]
    across = [a for a in outer for s, size in zip(space.strides, sizes) if abs(s[a]) == size and abs(s[-1]) >= 64]
    if not across or length < 2 * _STRIP:
        return whole
    order = [*(axis for axis in outer if axis != across[0]), across[0]]
    shape, strides = [space.shape[a] for a in order], [[each[a] for a in order] for each in space.strides]
    strips = Space(
        (*shape[:-1], length // _STRIP, shape[-1], _STRIP),
        tuple((*each[:-1], step * _STRIP, each[-1], step) for each, step in zip(strides, inner)),
    )
    rest = Space((*shape, length % _STRIP), tuple((*each, step) for each, step in zip(strides, inner)))
    done = length - length % _STRIP
    return [(strips, whole[0][1]), (rest, tuple(step * done for step in inner))][: 1 + (done < length)]


class Plan:
    """A kernel compiled for operands of these layouts, outputs last. `fresh` outputs come from the pool."""

    def __init__(self, kernel: Kernel, layouts: Sequence[Layout], *, fresh: bool) -> None:
        space = broadcast_space(layouts[-1][0], [(shape, strides) for shape, strides, _ in layouts])
        count = math.prod(space.shape)
        sizes = [dtype.itemsize for _, _, dtype in layouts]
        accesses = []
        for index, (strides, size) in enumerate(zip(space.strides, sizes)):
            if index < len(kernel.inputs):
                accesses.append({size: Access.DENSE, 0: Access.REPEATED}.get(strides[-1], Access.STRIDED))
            elif strides[-1] not in (size, 0):
                accesses.append(Access.STRIDED)
            else:
                whole_lines = len(space.shape) == 1 or (space.shape[-1] % 256 == 0 and Access.STRIDED not in accesses)
                streamed = fresh and whole_lines and count * size >= _PAST_THE_CACHE
                accesses.append(Access.STREAMED if streamed else Access.DENSE)
        self._function = _compiled(kernel, tuple(accesses))
        self._pack = struct.Struct(f"{len(sizes)}Q").pack
        self._jobs = []
        for part, offsets in [(space, (0,) * len(sizes))] if kernel.positional else _tiled(space, sizes):
            words = [len(part.shape), *offsets]
            for axis in reversed(range(len(part.shape))):
                words += [part.shape[axis], *(strides[axis] for strides in part.strides)]
            work = math.prod(part.shape) * (sum(sizes) + len(kernel.values))
            useful_threads = max(1, min(work // _WORK_PER_THREAD, 1024))
            self._jobs.append((struct.pack(f"{len(words)}q", *words), math.prod(part.shape), useful_threads))

    def run(self, *arrays: HostArray) -> None:
        allowed, operands = settings.get().threads or default_threads(), self._pack(*map(id, arrays))
        for loops, count, useful_threads in self._jobs:
            threads.pool().run(self._function, loops, operands, count, min(useful_threads, allowed))
