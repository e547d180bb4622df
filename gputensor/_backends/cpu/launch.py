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
from . import compiler, instructions, render_rows, render_tiles, threads
from .memory import pool
from .render import Pattern, Tail, render
from .render_tiles import SIDE

HostLayout: TypeAlias = tuple[Shape, Strides, DType]
_Recipe: TypeAlias = tuple[Callable[..., str], Kernel, *tuple[Hashable, ...]]  # a renderer and its arguments

WORK_PER_THREAD = 1 << 17  # in bytes moved, where an instruction on an element counts as one more
_WORTH_OPTIMISING = 2048  # elements
_PAST_THE_CACHE = 16 << 20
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


def _in_the_outputs_order(space: Space, size: int) -> Space:
    """With the loop along which the last output is dense as the innermost."""
    if (own := space.strides[-1])[-1] == size or size not in own or space.shape[axis := own.index(size)] < SIDE:
        return space
    shape, *strides = ((*each[:axis], *each[axis + 1 :], each[axis]) for each in (space.shape, *space.strides))
    return Space(shape, tuple(strides))


def _transposed(kernel: Kernel, space: Space, sizes: Sequence[int]) -> tuple[int, tuple[int, ...]] | None:
    """An outer loop along which some inputs are dense that are far from it in the innermost, and their places."""
    for axis in reversed(range(len(space.shape) - 1)):
        places = tuple(
            place
            for place, (strides, size) in enumerate(zip(space.strides[: len(kernel.inputs)], sizes))
            if strides[axis] == size and abs(strides[-1]) >= 64 and place not in kernel.guarded
        )
        if places and min(space.shape[axis], space.shape[-1]) >= SIDE:
            return axis, places
    return None


def _cut_into_tiles(space: Space, axis: int) -> tuple[Space, list[tuple[Space, list[int]]]]:
    """The whole tiles of this loop and the innermost, and the margins that they leave, each with its offsets."""
    order = [*(each for each in range(len(space.shape) - 1) if each != axis), axis, -1]
    (*outer, rows, columns), *strides = (tuple(each[n] for n in order) for each in (space.shape, *space.strides))
    steps = tuple((*each[:-2], each[-2] * SIDE, each[-1] * SIDE) for each in strides)
    height, length = rows - rows % SIDE, columns - columns % SIDE
    margins = [
        (Space((*outer, height, columns - length), tuple(strides)), [each[-1] * length for each in strides]),
        (Space((*outer, rows - height, columns), tuple(strides)), [each[-2] * height for each in strides]),
    ]
    return Space((*outer, rows // SIDE, columns // SIDE), steps), [x for x in margins if 0 not in x[0].shape]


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
        self,
        recipe: _Recipe,
        header: Sequence[int],
        space: Space,
        offsets: Sequence[int],
        work: int,
        grain: int,
        unit: int = 1,
    ) -> None:
        """Each step of the space is a `unit` of elements, and each of those is so much `work`."""
        words = [*header, len(space.shape), *offsets]
        for axis in reversed(range(len(space.shape))):
            words += [space.shape[axis], *(strides[axis] for strides in space.strides)]
        count = math.prod(space.shape)
        function = _compiled(0 if self._fused and count * unit < _WORTH_OPTIMISING else 2, *recipe)
        shares = min(count * unit * work // WORK_PER_THREAD, count)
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

    def producer(self, allocate: Callable[[], HostArray]) -> Callable[..., HostArray]:
        """`run` on the inputs and a new result. For one small job it is spelled out, to save calls."""
        (_, alone, loops, count, shared), pack, run = self._jobs[0], self._pack, self.run

        def produce_alone(*arrays: HostArray) -> HostArray:
            alone(loops, pack(*map(id, arrays), id(result := allocate())), 0, count)
            return result

        def produce(*arrays: HostArray) -> HostArray:
            run(*arrays, result := allocate())
            return result

        return produce_alone if shared is None and len(self._jobs) == 1 else produce

    def only_job(self) -> tuple[compiler.Code, bytes]:
        """Its function and its `loops`, for native code to call on any range."""
        (job,) = self._jobs
        return job.function, job.loops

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
        space = space if kernel.positional else _in_the_outputs_order(space, sizes[-1])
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
        offsets, work = offsets or [0] * len(sizes), sum(sizes) + len(kernel.values)
        parts = [(space, [0] * len(sizes))]
        if not kernel.positional and (found := _transposed(kernel, space, sizes)):
            (axis, turned), (tiles, parts) = found, _cut_into_tiles(space, found[0])
            within = [Pattern.DENSE if place in turned else each for place, each in enumerate(accesses)]
            for place, is_fresh in enumerate(fresh, len(kernel.inputs)):
                # Rows of a tile are far apart, so reading the old contents of each would be a wait of its own.
                aligned = not any(x % 64 for x in (*tiles.strides[place], space.strides[place][axis], offsets[place]))
                if (
                    is_fresh
                    and aligned
                    and within[place] is Pattern.DENSE
                    and count * sizes[place] >= _PAST_THE_CACHE // 2
                ):
                    within[place] = Pattern.STREAMED
            form = tuple(within), turned, min(_width(kernel, within), SIDE), compiler.vector_bytes()
            header = [strides[each] for each in (axis, -1) for strides in space.strides]
            self._add((render_tiles.render, kernel, *form), header, tiles, offsets, work, 1, SIDE * SIDE)
        for part, moved in parts:
            ragged, flat = not self._fused or part.shape[-1] % width, self._fused and len(part.shape) <= 2
            recipe = render, kernel, tuple(accesses), width, tail if ragged else Tail.NONE, flat
            self._add(recipe, (), part, [a + b for a, b in zip(moved, offsets)], work, _WHOLE_VECTORS)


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
            work = sum(sizes) + len(kernel.values)
            recipe, header = (render_rows.render, kernel, form), (job.length, *job.steps)
            self._add(recipe, header, job.space, job.offsets, work, 1 if along else width, job.length)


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
