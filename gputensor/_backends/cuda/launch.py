"""Launching a kernel: its arguments, its grid, and the order that it keeps with other streams."""

from __future__ import annotations

import functools
import math
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..._codegen.kernel import Space
from ..._core import layout
from ..._core.backend import Array
from ..._core.dtypes import DType
from ..._core.shapes import Shape
from . import render
from .commands import Command, KernelArgument, KernelLaunch
from .compiler import KernelSource
from .faults import Faults
from .memory import PACK_BYTES as PACK_BYTES
from .memory import CudaArray, Heap, dense
from .streams import Stream

CommandArrays: TypeAlias = Sequence[Array | None]  # of a command, where None is a null pointer
CudaResult: TypeAlias = CudaArray | Sequence[CudaArray] | None
Launcher: TypeAlias = Callable[..., CudaResult]  # of a `LaunchContext`, arrays and attributes

BLOCK = 256  # as in access.cuh
WORTH_PACKS = 4096  # fewer elements take the general form, which saves compiling a second kernel


@functools.lru_cache(maxsize=4096)
def compiled(
    name: str, loops: str, body: str, parameters: tuple[str, ...], call: str, threads: int = BLOCK
) -> KernelSource:
    name = "gt_" + re.sub(r"[^A-Za-z0-9]", "_", name)
    return KernelSource(render.program(name, loops, body, parameters, call, threads), name, render.OPTIONS, threads)


def words(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def value_of(array: Any) -> KernelArgument:
    return array.address if type(array) is CudaArray else 0 if array is None else array.tobytes()


def in_elements(array: Array) -> tuple[int, ...]:
    return tuple(stride // array.dtype.itemsize for stride in array.strides)


def capacity(*spaces: Space) -> int:
    """The number of loops to compile for, in steps, so that few shapes need a kernel of their own."""
    return -(-max(len(space.shape) for space in spaces) // 4) * 4


def index_type(*spaces: Space) -> str:
    """32 bits, if they hold every position and every sum of offsets into these spaces."""
    ends = [layout.reach(space.shape, strides, 1) for space in spaces for strides in space.strides]
    farthest = max(sum(high - low for low, high in ends), *(math.prod(space.shape) for space in spaces))
    return "i32" if farthest < 1 << 31 else "i64"


def packed(space: Space, width: int) -> Space:
    """The same space, with packs as the steps of its innermost loop."""
    strides = tuple((*each[:-1], each[-1] * width) for each in space.strides)
    return Space((*space.shape[:-1], space.shape[-1] // width), strides)


def describe(space: Space, rank: int) -> bytes:
    """A `Space` of access.cuh."""
    values = [math.prod(space.shape), len(space.shape)]
    for axis in reversed(range(len(space.shape))):
        length = space.shape[axis]
        shift = (length - 1).bit_length()
        values += [length, (((1 << shift) - length) << 32) // length + 1, shift]
        values += [strides[axis] for strides in space.strides]
    return words(*values).ljust(8 * (2 + rank * (3 + len(space.strides))), b"\0")


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def blocks_for(threads: int) -> int:
    return -(-threads // BLOCK)


def spread(tasks: int, most: int, resident: int) -> tuple[int, int]:
    """The blocks, and the tasks for each thread. A thread takes several only if the GPU is full without it."""
    turns = max(1, min(most, tasks // resident))
    return blocks_for(-(-tasks // turns)), turns


class LaunchContext:
    """What an op may do while its GPU and stream are current."""

    __slots__ = ("faults", "heap", "stream")

    def __init__(self, heap: Heap, faults: Faults, stream: Stream) -> None:
        self.heap, self.faults, self.stream = heap, faults, stream

    def allocate(self, shape: Shape, dtype: DType) -> CudaArray:
        return self.heap.allocate(self.stream, dense(shape, dtype))

    def launch(
        self, kernel: KernelSource, blocks: int, arrays: CommandArrays, written: Sequence[CudaArray], rest: bytes
    ) -> None:
        """The kernel's first parameter holds `arrays` and the fault record, and `rest` is its other parameters."""
        by_value = [x is not None and type(x) is not CudaArray for x in arrays]
        function, shape = kernel.function(self.heap.index), ((blocks, 1, 1), (kernel.threads, 1, 1), 0)
        self.submit(KernelLaunch(function, shape, by_value, self.faults.operand + rest), arrays, written)

    def submit(self, command: Command, operands: CommandArrays, written: Sequence[CudaArray]) -> None:
        for array in operands:
            if type(array) is CudaArray:
                array.block.use(self.stream)
        for array in written:
            array.block.use(self.stream, writing=True)
        command.issue(self.stream.pointer, *map(value_of, operands))

    def immediate(self) -> LaunchContext:
        """One that runs what it is given now, even if this one is recording."""
        return self

    def wait(self) -> None:
        self.stream.native.synchronize()
        self.heap.release_finished()
        self.faults.check()
