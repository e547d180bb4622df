"""GPU memory, which comes from CuPy's pool and remembers the streams that used it."""

from __future__ import annotations

import collections
import functools
import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Generic, TypeVar, final

import cupy
from cupy.cuda import Event, MemoryPointer

from ..._core import layout
from ..._core.backend import Array, out_of_memory
from ..._core.budget import LIMITS, Charge
from ..._core.dtypes import DType
from ..._core.layout import Strides
from ..._core.mirrors import Allocation
from ..._core.settings import charge
from ..._core.shapes import Shape
from .streams import LEGACY, Stream, runtime, wait_for_device

if TYPE_CHECKING:
    from .graphs import CudaGraph

CacheKey = TypeVar("CacheKey", bound=tuple[object, ...])
Kept = TypeVar("Kept")

PACK_BYTES = 16  # of the widest access
_MANAGED, _DEVICE = 3, 2  # cudaMemoryType
_NO_MEMORY = 2  # cudaError_t and CUresult
_MOST_LENT = 1 << 30
_MOST_SCRATCH = 1 << 30  # or a 32nd of the GPU, if that is less
_MOST_NODES = 1 << 14  # of all graphs together, since the driver has memory for each that it does not report
_TOO_LARGE = 1 << 62  # CuPy's rounding would wrap a size near 2**64
_SCRATCH = "the scratch memory of a compiled function"
_NOTHING = (None, 0)

_alloc, _size_of = cupy.cuda.alloc, operator.itemgetter(1)
_nbytes_of, _address_of = operator.attrgetter("nbytes"), operator.attrgetter("ptr")


def is_exhaustion(error: Exception) -> bool:
    """Whether it is a failed allocation. Only CuPy's pool turns CUDA's own error for that into a MemoryError."""
    return isinstance(error, MemoryError) or getattr(error, "status", None) == _NO_MEMORY


def locate(address: int) -> tuple[int, bool] | None:
    try:
        found = runtime.pointerGetAttributes(address)
    except runtime.CUDARuntimeError:
        return None
    return (found.device, found.type == _MANAGED) if found.type in (_DEVICE, _MANAGED) else None


class Block(Allocation):
    """One allocation. A read waits for the last write, and a write for every use since then.

    Attributes:
        users: The stream that wrote last, and then those that have read since. Borrowed memory has none until used.
        home: The stream that asked for it, on which the pool will reuse it.
        borrowers: Consumers' streams, which may use it for as long as it lives.
        lent: Whether a stream that we cannot hold on to may use it.
        exported: Whether it was ever handed to another library.
        share: Of a memory limit.
    """

    __slots__ = ("borrowers", "exported", "heap", "home", "lent", "owner", "pooled", "share", "size", "users")
    borrowers: tuple[Stream, ...]

    def __init__(
        self, heap: Heap, owner: object, size: int, stream: Stream, pooled: bool, share: Charge | None
    ) -> None:
        self.heap, self.owner, self.size, self.home, self.pooled, self.share = heap, owner, size, stream, pooled, share
        self.users, self.borrowers, self.lent, self.mirrors = [stream] if pooled else [], (), False, ()
        self.exported = False

    @property
    def is_shared(self) -> bool:
        return self.exported or not self.pooled

    def use(self, stream: Stream, *, writing: bool = False) -> None:
        if self.mirrors:
            self.settle()
        users = self.users
        if not users:
            users.append(self.home)
        if stream not in users:
            stream.wait_for(users[0])
            users.append(stream)
        if writing and len(users) > 1:
            for user in users.copy():
                stream.wait_for(user)
            self.users = [stream]

    def lend(self, consumer: Stream, *, ours: bool) -> None:
        """The consumer may read or write. Unless its stream is `ours` too, it may destroy that at any time."""
        if ours or consumer.handle == LEGACY or consumer in self.users:
            consumer = next((each for each in self.users if each == consumer), consumer)
            self.use(consumer, writing=True)  # for all we know
            if not (self.pooled and consumer == self.home) and consumer not in self.borrowers:
                self.borrowers += (consumer,)
        else:
            for user in self.users.copy() or [self.home]:
                consumer.wait_for(user)
            self.lent = True

    def __del__(self) -> None:
        try:
            self.heap.in_use -= self.size if self.pooled else 0
        except AttributeError:  # Ctrl-C kept `__init__` from starting
            return
        if not self.pooled or self.users != [self.home] or self.lent or self.borrowers:
            self.heap.retire(self)


class Layout:
    """All that a plan may know of an array. Equal ones are one object, which is quick to look up."""

    __slots__ = ("fields", "nbytes", "reach", "remainder")

    def __init__(self, shape: Shape, strides: Strides, dtype: DType, remainder: int) -> None:
        self.fields = shape, strides, dtype, len(shape), math.prod(shape)
        self.nbytes, self.reach = math.prod(shape) * dtype.itemsize, layout.reach(shape, strides, dtype.itemsize)
        self.remainder = remainder  # of its address, by the size of the widest access

    def __str__(self) -> str:
        return f"a {self.fields[2]} tensor of shape {self.fields[0]}"


layout_of = functools.lru_cache(maxsize=1 << 14)(Layout)


def dense(shape: Shape, dtype: DType) -> Layout:
    return layout_of(shape, layout.contiguous_strides(shape, dtype.itemsize), dtype, 0)


@final
class CudaArray:
    __slots__ = ("address", "block", "dtype", "layout", "ndim", "shape", "size", "strides")

    def __init__(self, block: Block, address: int, layout: Layout) -> None:
        self.block, self.address, self.layout = block, address, layout
        self.shape, self.strides, self.dtype, self.ndim, self.size = layout.fields

    def viewed(self, shape: Shape, strides: Strides, offset: int = 0, dtype: DType | None = None) -> CudaArray:
        address, dtype = self.address + offset, self.dtype if dtype is None else dtype
        return CudaArray(self.block, address, layout_of(shape, strides, dtype, address % PACK_BYTES))

    @property
    def is_contiguous(self) -> bool:
        return layout.is_contiguous(self.shape, self.strides, self.dtype.itemsize)

    @property
    def is_packed(self) -> bool:
        """Whether it is C-contiguous, and aligned for the widest access."""
        return self.is_contiguous and not self.address % PACK_BYTES

    def overlaps(self, other: CudaArray) -> bool:
        (low, high), (other_low, other_high), gap = self.layout.reach, other.layout.reach, other.address - self.address
        return max(low, other_low + gap) < min(high, other_high + gap)

    def pointer(self) -> MemoryPointer:
        memory = cupy.cuda.UnownedMemory(self.address, self.layout.nbytes, self.block, self.block.heap.index)
        return MemoryPointer(memory, 0)


def is_same(array: Array, target: CudaArray) -> bool:
    return type(array) is CudaArray and array.address == target.address and array.layout.fields == target.layout.fields


def apart(
    copy: Callable[[CudaArray], CudaArray], target: CudaArray, arrays: Iterable[Array], *, in_step: bool = False
) -> list[Array]:
    """The arrays, with a copy of each that a write to the target could change before it is read.

    A kernel that goes `in_step` reads each element of the target itself just before it writes that.
    """
    return [
        copy(x) if type(x) is CudaArray and target.overlaps(x) and not (in_step and is_same(x, target)) else x
        for x in arrays
    ]


class Cache(Generic[CacheKey, Kept]):
    """Keeps what was used last, up to a total size. A key's first part names the owner."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._entries: dict[CacheKey, tuple[Kept, int]] = {}

    @property
    def size(self) -> int:
        return sum(map(_size_of, list(self._entries.values())))

    def take(self, key: CacheKey) -> Kept | None:
        return self._entries.pop(key, _NOTHING)[0]

    def put(self, key: CacheKey, kept: Kept, size: int) -> None:
        """For what has just been taken, and so still fits."""
        self._entries[key] = kept, size

    def make_room(self, size: int) -> None:
        for key in list(self._entries):
            if self.size + size > self.limit:
                self._entries.pop(key, None)

    def forget(self, owner: object) -> None:
        for key in list(self._entries):
            if key[0] == owner:
                self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()


class Heap:
    """The memory of one GPU."""

    def __init__(self, index: int) -> None:
        self.index, self.in_use, self.peak = index, 0, 0
        self._process = os.getpid()
        properties = runtime.getDeviceProperties(index)
        self.resident: int = properties["multiProcessorCount"] * properties["maxThreadsPerMultiProcessor"]
        self.graphs: Cache[tuple[object, ...], CudaGraph] = Cache(_MOST_NODES)
        most_scratch = min(_MOST_SCRATCH, properties["totalGlobalMem"] // 32)
        self._scratches: Cache[tuple[int, ...], tuple[MemoryPointer, int]] = Cache(most_scratch)
        # What nobody refers to any more, but queued work may still use. Its owner would reuse it at once.
        self._draining: collections.deque[tuple[object, list[Event]]] = collections.deque()
        self._lent: list[object] = []
        self._lent_bytes = 0

    def allocate(self, stream: Stream, layout: Layout, pointer: MemoryPointer | None = None) -> CudaArray:
        """The GPU and the stream must be current. A `pointer` is one that CuPy's pool has just handed out."""
        size = layout.nbytes
        share = self._charge(size, layout) if LIMITS else None
        pointer = self._request(size, layout) if pointer is None else pointer
        self.in_use = used = self.in_use + size
        self.peak = used if used > self.peak else self.peak
        return CudaArray(Block(self, pointer, size, stream, True, share), pointer.ptr, layout)

    def allocate_all(self, stream: Stream, layouts: Sequence[Layout]) -> list[CudaArray]:
        """`allocate` for each, at less cost when nothing stands in the way."""
        sizes = [*map(_nbytes_of, layouts)]
        try:
            pointers = None if LIMITS or self._draining or self._lent else [*map(_alloc, sizes)]
        except (MemoryError, runtime.CUDARuntimeError):
            pointers = None
        if pointers is None:
            return [self.allocate(stream, each) for each in layouts]
        self.in_use += sum(sizes)
        self.peak = max(self.peak, self.in_use)
        blocks = map(Block, repeat(self), pointers, sizes, repeat(stream), repeat(True), repeat(None))
        return [*map(CudaArray, blocks, map(_address_of, pointers), layouts)]

    def _charge(self, size: int, what: object) -> Charge | None:
        return charge(f"cuda:{self.index}", size, what.__str__)

    def _request(self, size: int, what: object, last_try: bool = False) -> MemoryPointer:
        if self._draining or self._lent:
            self.synchronize() if self._lent_bytes > _MOST_LENT else self.release_finished()
        try:
            return _alloc(size if size < _TOO_LARGE else _TOO_LARGE)
        except (MemoryError, runtime.CUDARuntimeError) as error:
            if not is_exhaustion(error):
                raise
        if last_try:
            raise out_of_memory(f"cuda:{self.index}", str(what), size, self.stats())
        self.reclaim()
        return self._request(size, what, last_try=True)

    def scratch(self, stream: Stream, size: int) -> MemoryPointer:
        """Memory for the temporaries of one graph launch on this stream, which the caller holds until that is queued.

        It is kept for the next if it fits the limit, because every node must be updated when it moves.
        """
        if LIMITS:
            self._charge(size, _SCRATCH)
        self.peak = max(self.peak, self.in_use + size)
        if (kept := self._scratches.take(stream.key)) is None or kept[1] < size:
            if size > self._scratches.limit:
                return self._request(size, _SCRATCH)
            del kept
            self._scratches.make_room(size)
            kept = self._request(size, _SCRATCH), size
        self._scratches.put(stream.key, kept, kept[1])
        return kept[0]

    def retire(
        self, block: Block, finalizing: Callable[[], bool] = sys.is_finalizing, pid: Callable[[], int] = os.getpid
    ) -> None:
        if finalizing() or pid() != self._process:  # the defaults outlive this module's globals
            return
        streams = {*block.users, *block.borrowers}
        # What is lent is kept until this whole GPU is idle, which leaves only other GPUs' streams to wait for.
        events = [stream.record() for stream in streams if not block.lent or stream.device != self.index]
        if pending := [event for event in events if not event.done]:
            self.hold(block.owner, pending)
        if block.lent:
            self._lent.append(block.owner)
            self._lent_bytes += max(block.size, 1 << 16)

    def hold(self, owner: object, events: list[Event]) -> None:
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
        wait_for_device(self.index)
        lent.clear()
        for event in [event for _, events in self._draining.copy() for event in events]:
            event.synchronize()  # it may be another GPU's
        self.release_finished()

    def reclaim(self) -> None:
        """Gives the pool all that is held for no tensor."""
        self._scratches.clear()
        self.synchronize()

    def empty_cache(self) -> None:
        """The GPU must be current."""
        self.graphs.clear()
        self.reclaim()
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()

    def stats(self) -> dict[str, int]:
        with cupy.cuda.Device(self.index):
            free, total = cupy.get_default_memory_pool().free_bytes(), runtime.memGetInfo()[1]
        return {"in_use": self.in_use, "peak": self.peak, "cached": free + self._scratches.size, "total": total}
