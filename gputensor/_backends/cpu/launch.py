"""Runs a kernel on NumPy arrays: picks the form that suits their layout, compiles it once, and starts the threads."""

from __future__ import annotations

import functools
import math
import os
import struct
from collections.abc import Sequence
from typing import NamedTuple

from ..._core import dtypes
from ..._core.backend import HostArray
from ..._core.context import settings
from ..._core.layout import Strides
from ..._core.shapes import Shape
from ..kernel import Kernel, broadcast_space
from . import compiler, instructions, threads
from .memory import address
from .render import Access, render

_WORK_PER_THREAD = 1 << 17  # in bytes moved, where an instruction on an element counts as one more
_PAST_THE_CACHE = 16 << 20


@functools.cache
def default_threads() -> int:
    """The processors that this process may use, or fewer if `OMP_NUM_THREADS` says so."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return max(1, min(available, int(asked) if asked.isdecimal() else 32))


@functools.lru_cache(maxsize=4096)
def is_fast(kernel: Kernel) -> bool:
    """Whether all of it runs on vectors. If not, NumPy's own loops do as well."""
    if any(each.kind == "c" for each in (*kernel.inputs, *kernel.results)):
        return False
    for value in kernel.values:
        if not instructions.is_vectorised(value):
            return False
        if value.instruction == "cast" and dtypes.float16 in (ends := (value.dtype, value.arguments[0].dtype)):
            if dtypes.float64 in ends or not compiler.converts_float16():
                return False
    return True


@functools.cache
def _compiled(kernel: Kernel, accesses: tuple[Access, ...]) -> int:
    # Two registers of the widest type keep the processor's pipelines full.
    width = 2 * compiler.vector_bytes() // max(value.dtype.itemsize for value in kernel.values)
    if Access.STRIDED in accesses or not all(map(instructions.is_vectorised, kernel.values)):
        width = min(width, 8)
    return compiler.compile_functions(render(kernel, accesses, width), "kernel")[0]


class _Plan(NamedTuple):
    function: int
    loops: bytes
    pointers: struct.Struct
    count: int  # type: ignore[assignment]
    useful_threads: int


@functools.lru_cache(maxsize=4096)
def _plan(kernel: Kernel, layouts: tuple[tuple[Shape, Strides], ...], fresh: bool) -> _Plan:
    space = broadcast_space(layouts[-1][0], layouts)
    count = math.prod(space.shape)
    sizes = [dtype.itemsize for dtype in (*kernel.inputs, *(result.dtype for result in kernel.results))]
    accesses = []
    for index, (strides, size) in enumerate(zip(space.strides, sizes)):
        if index < len(kernel.inputs):
            accesses.append({size: Access.DENSE, 0: Access.REPEATED}.get(strides[-1], Access.STRIDED))
        elif strides[-1] not in (size, 0):
            accesses.append(Access.STRIDED)
        else:
            whole_lines = len(space.shape) == 1 or space.shape[-1] % 256 == 0
            streamed = fresh and whole_lines and count * size >= _PAST_THE_CACHE
            accesses.append(Access.STREAMED if streamed else Access.DENSE)
    words = [len(space.shape)]
    for axis in reversed(range(len(space.shape))):
        words += [space.shape[axis], *(strides[axis] for strides in space.strides)]
    work = count * (sum(sizes) + len(kernel.values))
    return _Plan(
        _compiled(kernel, tuple(accesses)),
        struct.pack(f"{len(words)}q", *words),
        struct.Struct(f"{len(sizes)}Q"),
        count,
        max(1, min(work // _WORK_PER_THREAD, 1024)),
    )


def run(kernel: Kernel, inputs: Sequence[HostArray], outputs: Sequence[HostArray], fresh: bool) -> None:
    """`fresh` says that the outputs have just come from the pool."""
    if not outputs[0].size:
        return
    arrays = (*inputs, *outputs)
    function, loops, pointers, count, useful = _plan(kernel, tuple([(x.shape, x.strides) for x in arrays]), fresh)
    allowed = settings.get().threads or default_threads()
    threads.pool().run(function, loops, pointers.pack(*map(address, arrays)), count, min(useful, allowed))
