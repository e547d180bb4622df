"""GPU memory, which comes from CuPy's pool and remembers the streams that used it."""

from __future__ import annotations

import collections
import math
import os
import sys
from typing import Any

import cupy

from ..._core import layout
from ..._core.backend import out_of_memory
from ..._core.context import charge, settings
from ..._core.dtypes import DType
from ..._core.layout import Strides
from ..._core.shapes import Shape
from .streams import LEGACY, Lane, runtime

_MANAGED, _DEVICE = 3, 2  # cudaMemoryType
_NO_MEMORY = 2  # cudaError_t and CUresult
_MOST_LENT = 1 << 30


def is_exhaustion(error: Exception) -> bool:
    """Whether this is CUDA's own error for a failed allocation, which only CuPy's pool turns into a MemoryError."""
    return getattr(error, "status", None) == _NO_MEMORY


def locate(address: int) -> tuple[int, bool] | None:
    try:
        found = runtime.pointerGetAttributes(address)
    except runtime.CUDARuntimeError:
        return None
    return (found.device, found.type == _MANAGED) if found.type in (_DEVICE, _MANAGED) else None


class Block:
    """One allocation. A read waits for the last write, and a write for every use since then."""

    __slots__ = ("borrowers", "heap", "home", "lent", "owner", "share", "size", "users", "writer")

    def __init__(self, heap: Heap, owner: Any, size: int, lane: Lane, *, pooled: bool) -> None:
        self.heap, self.owner, self.size = heap, owner, size
        self.home = lane.key if pooled else None  # the pool reuses memory on the stream that asked for it
        self.writer, self.users = lane, {lane.key: lane} if pooled else {}
        self.borrowers: tuple[Lane, ...] = ()  # consumers' streams, which may use it for as long as it lives
        self.share: Any = None  # of a memory limit
        self.lent = False  # to a stream that we cannot hold on to

    def use(self, lane: Lane, *, writing: bool = False) -> None:
        users = self.users
        if lane.key not in users:
            lane.wait_for(self.writer)
            users[lane.key] = lane
        if writing:
            if len(users) > 1:
                for user in list(users.values()):
                    lane.wait_for(user)
                self.users = {lane.key: lane}
            self.writer = lane

    def lend(self, consumer: Lane, *, ours: bool) -> None:
        """The consumer may read or write. Unless its stream is `ours` too, it may destroy that at any time."""
        if ours or consumer.handle == LEGACY or consumer.key in self.users:
            consumer = self.users.get(consumer.key, consumer)
            self.use(consumer, writing=True)  # for all we know
            if consumer.key != self.home and all(consumer.key != each.key for each in self.borrowers):
                self.borrowers += (consumer,)
        else:
            for user in [self.writer, *self.users.values()]:
                consumer.wait_for(user)
            self.lent = True

    def __del__(self) -> None:
        if self.home is not None:
            self.heap.in_use -= self.size
            if len(self.users) == 1 and self.home in self.users and not (self.lent or self.borrowers):
                return
        self.heap.retire(self)


class CudaArray:
    __slots__ = ("address", "block", "dtype", "ndim", "shape", "size", "strides")

    def __init__(self, block: Block, address: int, shape: Shape, strides: Strides, dtype: DType) -> None:
        self.block, self.address, self.shape, self.strides, self.dtype = block, address, shape, strides, dtype
        self.ndim, self.size = len(shape), math.prod(shape)

    def viewed(self, shape: Shape, strides: Strides, offset: int = 0, dtype: DType | None = None) -> CudaArray:
        return CudaArray(self.block, self.address + offset, shape, strides, self.dtype if dtype is None else dtype)

    @property
    def is_contiguous(self) -> bool:
        return layout.is_contiguous(self.shape, self.strides, self.dtype.itemsize)

    def pointer(self) -> Any:
        memory = cupy.cuda.UnownedMemory(
            self.address, self.size * self.dtype.itemsize, self.block, self.block.heap.index
        )
        return cupy.cuda.MemoryPointer(memory, 0)


class Heap:
    """The memory of one GPU."""

    def __init__(self, index: int) -> None:
        self.index, self.in_use, self.peak = index, 0, 0
        self._process = os.getpid()
        properties = runtime.getDeviceProperties(index)
        self.resident: int = properties["multiProcessorCount"] * properties["maxThreadsPerMultiProcessor"]
        # What nobody refers to any more, but queued work may still use. Its owner would reuse it at once.
        self._draining: collections.deque[tuple[Any, list[Any]]] = collections.deque()
        self._lent: list[Any] = []
        self._lent_bytes = 0

    def allocate(self, lane: Lane, shape: Shape, dtype: DType) -> CudaArray:
        """The GPU and the lane's stream must be current."""
        size = math.prod(shape) * dtype.itemsize
        if self._draining:
            self.release_finished()
        if self._lent_bytes > _MOST_LENT:
            self.synchronize()
        share = self._charge(shape, dtype)
        pointer = self._request(size)
        if pointer is None:
            self.synchronize()
            pointer = self._request(size)
        if pointer is None:
            raise out_of_memory(f"cuda:{self.index}", f"a {dtype} tensor of shape {shape}", size, self.stats())
        return self._adopt(lane, pointer, shape, dtype, share)

    def _charge(self, shape: Shape, dtype: DType) -> Any:
        if not settings.get().budgets:
            return None
        return charge(
            f"cuda:{self.index}", math.prod(shape) * dtype.itemsize, lambda: f"a {dtype} tensor of shape {shape}"
        )

    def _request(self, size: int) -> Any:
        try:
            return cupy.cuda.alloc(size) if size < 1 << 62 else None
        except (MemoryError, runtime.CUDARuntimeError) as error:
            if isinstance(error, MemoryError) or is_exhaustion(error):
                return None
            raise

    def adopt(self, lane: Lane, pointer: Any, shape: Shape, dtype: DType) -> CudaArray:
        """A contiguous array in memory that CuPy's pool has just handed out on this lane."""
        return self._adopt(lane, pointer, shape, dtype, self._charge(shape, dtype))

    def _adopt(self, lane: Lane, pointer: Any, shape: Shape, dtype: DType, share: Any) -> CudaArray:
        block = Block(self, pointer, math.prod(shape) * dtype.itemsize, lane, pooled=True)
        block.share = share
        self.in_use += block.size
        self.peak = max(self.peak, self.in_use)
        return CudaArray(block, pointer.ptr, shape, layout.contiguous_strides(shape, dtype.itemsize), dtype)

    def retire(self, block: Block, finalizing: Any = sys.is_finalizing, process: Any = os.getpid) -> None:
        if finalizing() or process() != self._process:  # the defaults outlive this module's globals
            return
        lanes = {lane.key: lane for lane in (*block.users.values(), *block.borrowers)}.values()
        # What is lent is kept until this whole GPU is idle, which leaves only other GPUs' streams to wait for.
        events = [lane.record() for lane in lanes if not block.lent or lane.device != self.index]
        if pending := [event for event in events if not event.done]:
            self.hold(block.owner, pending)
        if block.lent:
            self._lent.append(block.owner)
            self._lent_bytes += max(block.size, 1 << 16)

    def hold(self, owner: Any, events: list[Any]) -> None:
        self._draining.append((owner, events))

    def release_finished(self) -> None:
        while self._draining:
            try:
                entry = self._draining.popleft()
            except IndexError:  # another thread took the last
                return
            if not all(event.done for event in entry[1]):
                self._draining.appendleft(entry)
                return

    def synchronize(self) -> None:
        lent, self._lent, self._lent_bytes = self._lent, [], 0
        cupy.cuda.Device(self.index).synchronize()
        lent.clear()
        for event in [event for _, events in self._draining.copy() for event in events]:
            event.synchronize()  # it may be another GPU's
        self.release_finished()

    def empty_cache(self) -> None:
        """The GPU must be current."""
        self.synchronize()
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()

    def stats(self) -> dict[str, int]:
        with cupy.cuda.Device(self.index):
            cached, total = cupy.get_default_memory_pool().free_bytes(), runtime.memGetInfo()[1]
        return {"in_use": self.in_use, "peak": self.peak, "cached": cached, "total": total}
