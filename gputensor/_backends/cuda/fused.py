"""The launches of a compiled function's kernels, prepared once for each alignment of the operands."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core import lines
from ..._core.backend import Array
from ..._core.dtypes import DType
from ..._core.kernel import Kernel, Loops, Space
from ..._core.lines import Lines
from . import launch, maps, render_lines
from .launch import BLOCK, PACK_BYTES, Work
from .maps import Plan
from .render import Access

_BLOCK_SHAPE = (BLOCK,)
_HELD = 32  # the most elements of a line that one thread keeps in registers
LINE_LIMITS = {True: (BLOCK * _HELD, BLOCK * _HELD // 2), False: (BLOCK // 32 * _HELD, BLOCK // 32 * _HELD // 2)}


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _line_plan(kernel: Kernel, job: Lines, sizes: Sequence[int], remainders: Sequence[int | None]) -> Plan:
    along, count = lines.goes_along(job, sizes), math.prod(job.space.shape)
    space = Space(
        job.space.shape, tuple(tuple(s // size for s in each) for each, size in zip(job.space.strides, sizes))
    )
    steps = [step // size for step, size in zip(job.steps, sizes)]
    moving = [place for place, step in enumerate(steps) if step]
    width = PACK_BYTES // max((sizes[place] for place in moving), default=PACK_BYTES)
    multiples = [job.length, *(stride for place in moving for stride in space.strides[place])]
    if any(each % width for each in multiples) or any(
        steps[n] != 1 or (remainders[n] or 0) % (sizes[n] * width) for n in moving
    ):
        width = 1
    packs = job.length // width
    most = _power_of_two(packs)
    if along:  # a warp at least, and four loads in flight for each thread of a larger team
        team = min(BLOCK, max(min(most, 32), most // 4))
    else:  # a warp spans 32 lines if it can, so that its loads fall together
        team = min(most, max(BLOCK // min(32, _power_of_two(count)), most // _HELD))
    turns = -(-packs // team)
    turns = turns if turns <= 4 else _power_of_two(turns)
    accesses = [Access.VALUE if remainder is None else Access.DENSE for remainder in remainders]
    rank, index = launch.capacity(space), launch.index_type(space, Space((job.length,), tuple((s,) for s in steps)))
    compiled = launch.compiled(
        kernel.name,
        "lines",
        render_lines.body(kernel, accesses, [step != 0 for step in steps]),
        (f"Operands<{len(sizes) + 1}>", f"Space<{rank}, {len(sizes)}>", f"LineJob<{len(sizes)}>"),
        f"reduce_lines<Body, {width}, {turns}, {index}>",
    )
    described = launch.words(packs, team, 1 if along else BLOCK // team, *[step * width for step in steps])
    return Plan(compiled, launch.blocks_for(count * team), launch.describe(space, rank) + described)


class _Launch(NamedTuple):
    kernel: Any
    grid: tuple[int]
    offsets: list[int]  # of the operands that are in memory
    tail: bytes  # the arguments that follow the operands
    dtype: DType  # of all the arguments together


class Launcher:
    """A warm launch only allocates the results, orders the streams, and packs the operands' addresses."""

    def __init__(self, on_device: Callable[..., Any], kernel: Kernel, loops: Loops) -> None:
        self.launch = functools.partial(on_device, self._launch)
        self._on_device, self._kernel, self._loops, self._first = on_device, kernel, loops, len(kernel.inputs)
        self._in_memory = [place for place, each in enumerate(loops.operands) if each.strides is not None]
        self._by_value = [place for place, each in enumerate(loops.operands) if each.strides is None]
        self._pack = struct.Struct("".join("16s" if each.strides is None else "Q8x" for each in loops.operands)).pack
        results = enumerate(loops.fresh, self._first)
        self._fresh = [(place, shape, loops.operands[place].dtype) for place, shape in results if shape is not None]
        self._launches: dict[tuple[int, ...], list[_Launch]] = {}

    def _prepare(self, work: Work, alignment: tuple[int, ...]) -> list[_Launch]:
        kernel, loops, known = self._kernel, self._loops, dict(zip(self._in_memory, alignment))

        def remainders(offsets: Sequence[int]) -> list[int | None]:
            return [(known[n] + offset) % PACK_BYTES if n in known else None for n, offset in enumerate(offsets)]

        if loops.line is not None:
            sizes, jobs = [each.dtype.itemsize for each in loops.operands], lines.cut(kernel, loops)
            plans = [(_line_plan(kernel, job, sizes, remainders(job.offsets)), job.offsets) for job in jobs]
        else:
            offsets = tuple(each.offset for each in loops.operands)
            layouts = [((), ()) if each.strides is None else (loops.shape, each.strides) for each in loops.operands]
            aligned = tuple((*each, remainder) for each, remainder in zip(layouts, remainders(offsets)))
            plans = [(maps.plan(kernel, aligned, work.heap.resident), offsets)]
        launches = []
        for plan, offsets in plans:
            tail = work.faults.operand + plan.space
            dtype = np.dtype(f"V{16 * len(offsets) + len(tail)}")
            launches.append(_Launch(plan.kernel, (plan.blocks,), [offsets[n] for n in self._in_memory], tail, dtype))
        return launches

    def _launch(self, work: Work, *operands: Any) -> list[Array]:
        arrays, lane, first = [*operands], work.lane, self._first
        for place, shape, dtype in self._fresh:
            arrays[place] = work.heap.allocate(lane, shape, dtype)
        words, alignment = arrays.copy(), []
        for place in self._in_memory:
            array = arrays[place]
            if operands[place] is not None:  # what is fresh belongs to this stream already
                array.block.use(lane, writing=place >= first)
            alignment.append(array.address % PACK_BYTES)
        for place in self._by_value:
            words[place] = arrays[place].tobytes()
        if (launches := self._launches.get(key := tuple(alignment))) is None:
            launches = self._launches[key] = self._prepare(work, key)
        for kernel, grid, offsets, tail, dtype in launches:
            for place, offset in zip(self._in_memory, offsets):
                words[place] = arrays[place].address + offset
            kernel(grid, _BLOCK_SHAPE, (np.frombuffer(self._pack(*words) + tail, dtype),))
        return arrays[first:]

    def source(self) -> str:
        return str(self._on_device(self._prepare, (0,) * len(self._in_memory))[0].kernel.code)
