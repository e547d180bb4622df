"""Launching a kernel: its arguments, its grid, and the order that it keeps with other streams."""

from __future__ import annotations

import functools
import math
import re
import struct
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from ..._core import layout, scalar
from ..._core.backend import Array
from ..._core.dtypes import DType
from ..._core.kernel import Space
from ..._core.shapes import Shape
from . import render
from .memory import CudaArray, Heap
from .streams import Lane

BLOCK = 256  # as in access.cuh
PACK_BYTES = 16
WORTH_PACKS = 4096  # fewer elements take the general form, which saves compiling a second kernel

_address = struct.Struct("Q8x").pack


@functools.lru_cache(maxsize=4096)
def compiled(name: str, loops: str, body: str, parameters: tuple[str, ...], call: str) -> Any:
    """CuPy compiles it on its first launch on each GPU, and keeps the result on disk."""
    name = "gt_" + re.sub(r"[^A-Za-z0-9]", "_", name)
    return cupy.RawKernel(render.program(name, loops, body, parameters, call), name, render.OPTIONS)


def words(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def operand(array: Array | None) -> bytes:
    """An `Operand` of access.cuh."""
    if type(array) is CudaArray:
        return _address(array.address)
    return (b"" if array is None else array.tobytes()).ljust(16, b"\0")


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


def blocks_for(threads: int) -> int:
    return -(-threads // BLOCK)


def spread(tasks: int, most: int, resident: int) -> tuple[int, int]:
    """The blocks, and the tasks for each thread. A thread takes several only if the GPU is full without it."""
    turns = max(1, min(most, tasks // resident))
    return blocks_for(-(-tasks // turns)), turns


class Faults:
    """Where kernels report errors in their data: pinned host memory, so that looking costs nothing."""

    def __init__(self) -> None:
        self._memory = cupy.cuda.alloc_pinned_memory(32)
        self._record = np.frombuffer(self._memory, np.int64, 4)
        self._record[:] = 0
        self.operand = _address(self._memory.ptr)

    def check(self, heap: Heap) -> None:
        if self._record[0]:
            heap.synchronize()  # a kernel on another stream may still be writing the details
            code, *numbers = self._record.tolist()
            self._record[:] = 0
            if code:
                fault = scalar.FAULTS[code]
                error = fault.error(
                    functools.reduce(lambda text, n: text.replace("{}", str(n), 1), numbers, fault.message)
                )
                error.add_note(f"An earlier op on cuda:{heap.index} met this; its results are not valid.")
                raise error


class Work:
    """What an op may do while its GPU and stream are current."""

    __slots__ = ("faults", "heap", "lane")

    def __init__(self, heap: Heap, faults: Faults, lane: Lane) -> None:
        self.heap, self.faults, self.lane = heap, faults, lane

    def allocate(self, shape: Shape, dtype: DType) -> CudaArray:
        return self.heap.allocate(self.lane, shape, dtype)

    def launch(
        self, kernel: Any, blocks: int, arrays: Sequence[Array | None], written: Sequence[CudaArray], rest: bytes
    ) -> None:
        """The kernel's first parameter holds `arrays` and the fault record, and `rest` is its other parameters."""
        for array in arrays:
            if type(array) is CudaArray:
                array.block.use(self.lane)
        for array in written:
            array.block.use(self.lane, writing=True)
        arguments = b"".join([*map(operand, arrays), self.faults.operand, rest])
        kernel((blocks,), (BLOCK,), (np.frombuffer(arguments, f"V{len(arguments)}"),))

    def wait(self) -> None:
        self.lane.stream.synchronize()
        self.heap.release_finished()
        self.faults.check(self.heap)
