"""Errors that kernels find in their data, such as an index out of range."""

from __future__ import annotations

import struct

import cupy
import numpy as np

from ..._core import scalar
from .memory import Heap
from .streams import runtime


class Faults:
    """The record is pinned host memory, so that looking costs nothing. A latch on the GPU admits one writer to it."""

    def __init__(self, heap: Heap) -> None:
        self._heap, self._memory, self._latch = heap, cupy.cuda.alloc_pinned_memory(32), cupy.cuda.Memory(4)
        self._record = np.frombuffer(self._memory, np.int64, 4)
        self.operand = struct.pack("2Q", self._memory.ptr, self._latch.ptr)
        self._reset()

    def _reset(self) -> None:
        self._record[:] = 0
        with cupy.cuda.Device(self._heap.index):
            runtime.memset(self._latch.ptr, 0, 4)
            self._heap.synchronize()  # other streams do not wait for the one that has the memset

    def check(self) -> None:
        if self._record[0]:
            self._heap.synchronize()  # a kernel on another stream may still be writing the details
            code, *numbers = self._record.tolist()
            self._reset()
            if code:
                error = scalar.FAULTS[code].filled(numbers)
                error.add_note(f"An earlier op on cuda:{self._heap.index} met this; its results are not valid.")
                raise error
