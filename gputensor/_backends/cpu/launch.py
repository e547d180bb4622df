"""Runs a kernel on NumPy arrays: picks the form that suits their layout, compiles it once, and starts the threads."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..._codegen import rows
from ..._codegen.kernel import Kernel, Loops, Space, broadcast_space
from ..._core.backend import HostArray
from ..._core.dtypes import DType, Table
from ..._core.layout import Strides
from ..._core.settings import settings
from ..._core.shapes import Shape
from . import compiler, instructions, render_rows, threads
from .memory import pool
from .render import Pattern, Tail, render

HostLayout: TypeAlias = tuple[Shape, Strides, DType]
_Recipe: TypeAlias = tuple[Callable[..., str], Kernel, *tuple[Hashable, ...]]  # a renderer and its arguments

WORK_PER_THREAD = 1 << 17  # in bytes moved, where an instruction on an element counts as one more
_WORTH_OPTIMISING = 2048  # elements
_PAST_THE_CACHE = 16 << 20
_STRIP = 32
_WHOLE_VECTORS = 256  # elements, which are whole cache lines too
# For work that is too small to share. It keeps the GIL, which costs less than giving that up.
_Direct = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)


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


def _width(kernel: Kernel, accesses: Sequence[Pattern]) -> int:
    # Two registers of the widest type keep the processor's pipelines full.
    width = 2 * compiler.vector_bytes() // max(value.dtype.itemsize for value in kernel.values)
    return min(width, 8) if Pattern.STRIDED in accesses or not is_fast(kernel) else width


@functools.lru_cache(maxsize=4096)
def _compiled(level: int, render: Callable[..., str], kernel: Kernel, *form: Hashable) -> compiler.Code:
    return compiler.compile_functions(render(kernel, *form), "kernel", level=level)[0]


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


def _access(stride: int, size: int, *, output: bool, streamed: bool = False) -> Pattern:
    if stride not in (size, 0):
        return Pattern.STRIDED
    if output:
        return Pattern.STREAMED if streamed else Pattern.DENSE
    return Pattern.DENSE if stride else Pattern.REPEATED


class _Job(NamedTuple):
    function: compiler.Code
    alone: Callable[..., None]
    loops: bytes
    count: int  # type: ignore[assignment]
    shared: Table[int | None, tuple[bytes, int]] | None  # for a context's limit, the pool's job and its threads


class _PreparedLaunch:
    """Calls of compiled code, which are prepared in all but the operands' addresses."""

    def __init__(self, operands: int, *, fused: bool) -> None:
        # An eager op has one form for every shape. A fused kernel is larger, and leaves out what it can.
        self._fused = fused
        self._pack = struct.Struct(f"{operands}Q").pack
        self._jobs: list[_Job] = []

    def _add(
        self, recipe: _Recipe, header: Sequence[int], space: Space, offsets: Sequence[int], work: int, grain: int
    ) -> None:
        words = [*header, len(space.shape), *offsets]
        for axis in reversed(range(len(space.shape))):
            words += [space.shape[axis], *(strides[axis] for strides in space.strides)]
        count = math.prod(space.shape)
        function = _compiled(0 if self._fused and count * math.prod(header[:1]) < _WORTH_OPTIMISING else 2, *recipe)
        shares = min(count * work // WORK_PER_THREAD, count)
        loops = struct.pack(f"{len(words)}q", *words)

        def shared(limit: int | None) -> tuple[bytes, int]:
            workers = min(shares, limit or default_threads(), 1024)
            chunks = max(2, min(shares // (4 * workers), threads.CHUNKS_PER_THREAD))  # claiming one costs time too
            return threads.prepare(function, loops, count, workers, grain, chunks), workers

        self._jobs.append(_Job(function, _Direct(function), loops, count, Table(shared) if shares > 1 else None))
        self._recipe = recipe

    def run(self, *arrays: HostArray) -> None:
        operands = self._pack(*map(id, arrays))
        for _, alone, loops, count, shared in self._jobs:
            if shared is None:
                alone(loops, operands, 0, count)
            else:
                job, workers = shared[settings.get().threads]
                threads.pool().run(job, operands, workers)

    def source(self) -> str:
        render, *arguments = self._recipe
        return render(*arguments)


class MapLaunch(_PreparedLaunch):
    """An elementwise kernel for operands of these layouts, outputs last. `fresh` outputs come from the pool."""

    def __init__(
        self, kernel: Kernel, layouts: Sequence[HostLayout], *, fresh: Sequence[bool], offsets: Sequence[int] = ()
    ) -> None:
        super().__init__(len(layouts), fused=bool(offsets))
        space = broadcast_space(layouts[-1][0], [(shape, strides) for shape, strides, _ in layouts])
        count, sizes = math.prod(space.shape), [dtype.itemsize for _, _, dtype in layouts]
        accesses: list[Pattern] = []
        reads = any(map(any, space.strides[: len(kernel.inputs)]))
        for strides, size, is_fresh in zip(space.strides, sizes, [*[None] * len(kernel.inputs), *fresh]):
            aligned = len(space.shape) == 1 or (space.shape[-1] % 256 == 0 and Pattern.STRIDED not in accesses)
            large = count * size >= _PAST_THE_CACHE * (1 if reads else 2)  # a fill has the cache to itself
            streamed = bool(is_fresh) and aligned and large
            accesses.append(_access(strides[-1], size, output=is_fresh is not None, streamed=streamed))
        for place in kernel.guarded:
            accesses[place] = Pattern.DENSE if accesses[place] is Pattern.DENSE else Pattern.STRIDED
        width = _width(kernel, accesses)
        simple = Pattern.STRIDED not in accesses and is_fast(kernel) and all(each[2].kind != "c" for each in layouts)
        tail = Tail.MASKED if simple and compiler.masks(min(sizes)) else Tail.ONE_BY_ONE
        for part, moved in [(space, (0,) * len(sizes))] if kernel.positional else _tiled(space, sizes):
            ragged, flat = not self._fused or part.shape[-1] % width, self._fused and len(part.shape) <= 2
            recipe = render, kernel, tuple(accesses), width, tail if ragged else Tail.NONE, flat
            starts = [a + b for a, b in zip(moved, offsets)] or moved
            self._add(recipe, (), part, starts, sum(sizes) + len(kernel.values), _WHOLE_VECTORS)


class _RowLaunch(_PreparedLaunch):
    """A kernel that reduces rows."""

    def __init__(self, kernel: Kernel, loops: Loops) -> None:
        super().__init__(len(loops.operands), fused=True)
        sizes, count = [each.dtype.itemsize for each in loops.operands], math.prod(loops.shape)
        fresh = [*[None] * len(kernel.inputs), *(shape is not None for shape in loops.fresh)]
        for job in rows.cut(kernel, loops):
            along, accesses = rows.goes_along(job, sizes), []
            for step, strides, offset, size, is_fresh in zip(job.steps, job.space.strides, job.offsets, sizes, fresh):
                aligned = along and not any(each % 64 for each in (offset, job.length * size, *strides))
                streamed = bool(is_fresh) and aligned and count * size >= _PAST_THE_CACHE
                stride = step if along else strides[-1]
                accesses.append(_access(stride, size, output=is_fresh is not None, streamed=streamed))
            length = job.length if along else job.space.shape[-1]
            width = min(_width(kernel, accesses), max(4, 1 << (length - 1).bit_length()))
            form = render_rows.VectorForm(
                along,
                tuple(accesses),
                varying=tuple(step != 0 for step in job.steps),
                width=width,
                ragged=length % width != 0,
                keeps=along or job.length <= 256,
                prefetches=count * max(sizes) >= _PAST_THE_CACHE // 4,
                flat=len(job.space.shape) <= 2,
                levels=render_rows.levels_for(job.length // (width if along else 1)),
            )
            work = job.length * (sum(sizes) + len(kernel.values))
            recipe, header = (render_rows.render, kernel, form), (job.length, *job.steps)
            self._add(recipe, header, job.space, job.offsets, work, 1 if along else width)


class Fused:
    """A kernel of a compiled function."""

    def __init__(self, kernel: Kernel, loops: Loops) -> None:
        plan: _PreparedLaunch
        if loops.row is not None:
            plan = _RowLaunch(kernel, loops)
        else:
            layouts = [(loops.shape, each.strides or (0,) * len(loops.shape), each.dtype) for each in loops.operands]
            fresh, offsets = [shape is not None for shape in loops.fresh], [each.offset for each in loops.operands]
            plan = MapLaunch(kernel, layouts, fresh=fresh, offsets=offsets)
        self._run, self.source, self._first = plan.run, plan.source, len(kernel.inputs)
        self._fresh = [
            (place, pool.allocator(shape, loops.operands[place].dtype))
            for place, shape in enumerate(loops.fresh, self._first)
            if shape is not None
        ]

    def launch(self, *operands: Any) -> list[HostArray]:
        arrays = [*operands]
        for place, allocate in self._fresh:
            arrays[place] = allocate()
        self._run(*arrays)
        return arrays[self._first :]
