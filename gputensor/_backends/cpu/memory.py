"""A bounded pool of 64-byte-aligned buffers for large results.

Fresh memory costs a page fault per page, which takes longer than most kernels do.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from ..._core.backend import Array, HostArray, out_of_memory
from ..._core.budget import LIMITS, Charge
from ..._core.dtypes import DType
from ..._core.settings import charge, settings
from ..._core.shapes import Shape

_Allocation: TypeAlias = "ctypes.Array[ctypes.c_char]"

LARGE = 64 << 10
ALIGNMENT = 64
_DATA_FIELD = object.__basicsize__  # the first field of an array, in NumPy's stable ABI
_read_pointer = ctypes.c_size_t.from_address


def address(array: Array) -> int:
    """`array.ctypes.data`, at a fraction of the cost."""
    return _read_pointer(id(array) + _DATA_FIELD).value


def limited() -> bool:
    """Whether a memory limit must see every allocation, however small."""
    return "cpu" in settings.get().budgets


def _size_for(needed: int) -> int:
    grain = 1 << (needed.bit_length() - 4)  # eight sizes to a doubling
    return -(-needed // grain) * grain


def _cgroup_limits(root: str) -> Iterator[int]:
    """Those of this process's control group and of each one above it, in either version of Linux's interface."""
    with contextlib.suppress(OSError, ValueError), open(f"{root}/proc/self/cgroup") as groups:
        for line in groups:
            _, controllers, path = line.rstrip("\n").split(":", 2)
            if not controllers:
                mount, names = "", ["memory.max", "memory.high"]
            elif "memory" in controllers.split(","):
                mount, names = "/memory", ["memory.limit_in_bytes"]
            else:
                continue
            parts = path.rstrip("/").split("/")
            for depth, name in itertools.product(range(len(parts)), names):
                # A container sees only some of the folders, and a group with no limit says "max".
                with (
                    contextlib.suppress(OSError, ValueError),
                    open(f"{root}/sys/fs/cgroup{mount}{'/'.join(parts[: depth + 1])}/{name}") as file,
                ):
                    yield int(file.read())


def capacity(root: str = "") -> int | None:
    """The memory that the system lets this process use, if it says."""
    limits = list(_cgroup_limits(root))
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min((limit for limit in limits if limit > 0), default=None)


class BufferPool:
    """It takes no lock: buffers come back from the garbage collector, at any moment and on any thread.

    Each step that claims a buffer is one operation on a list or a dict.
    """

    def __init__(self) -> None:
        self._total: int | None = None
        self.limit = 2 << 30
        self.headroom: Callable[[], float] = lambda: math.inf  # what the process can add before it is killed for it
        self._idle: dict[int, list[_Allocation]] = {}  # by size, with the size that was last returned at the end
        self._leases: dict[int, tuple[weakref.ref[HostArray], _Allocation, Charge | None]] = {}
        self._small: dict[int, tuple[object, Charge | None]] = {}  # those that a memory limit is charged for
        self.in_use = self.peak = self._cached = 0
        if total := capacity():
            self.restrict(total)
        else:
            self.limit = 1 << 30

    def restrict(self, total: int) -> None:
        """Notes that the process may use no more than this."""
        self._total = min(total, self._total or total)
        self.limit = min(self.limit, total // 8)
        self.shrink(self.limit)

    def allocate(self, shape: Shape, dtype: DType, *, zeroed: bool = False) -> HostArray:
        needed = math.prod(shape) * dtype.itemsize
        if needed < LARGE:
            small = np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
            return self._counted(small) if LIMITS and limited() else small
        size = _size_for(needed)
        share = charge("cpu", needed, lambda: f"a {dtype} tensor of shape {shape}")
        if zeroed or (buffer := self._take(size)) is None:
            buffer = self._fresh(needed, size, zeroed)
        if buffer is None:
            raise out_of_memory("cpu", f"a {dtype} tensor of shape {shape}", needed, self.stats())
        return self._lease(shape, dtype, buffer, size, share)

    def _lease(self, shape: Shape, dtype: DType, buffer: Any, size: int, share: Charge | None) -> HostArray:
        # The buffer is no array, so this array is the base of every view and export, and dies last.
        array: HostArray = np.ndarray(shape, dtype, buffer)
        lease = weakref.ref(array, self._give_back)
        self._leases[id(lease)] = lease, buffer, share
        self.in_use += size
        if self.in_use > self.peak:
            self.peak = self.in_use
        return array

    def _counted(self, array: HostArray) -> HostArray:
        key, share = id(array), charge("cpu", array.nbytes, lambda: f"a {array.dtype} tensor of shape {array.shape}")
        self._small[key] = weakref.ref(array, lambda _: self._small.pop(key)), share
        return array

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], HostArray]:
        """`allocate`, with the usual case worked out beforehand."""
        if (needed := math.prod(shape) * dtype.itemsize) < LARGE:
            return lambda: self.allocate(shape, dtype) if LIMITS else np.empty(shape, dtype)
        size = _size_for(needed)

        def allocate() -> HostArray:
            if LIMITS or (buffer := self._take(size)) is None:
                return self.allocate(shape, dtype)
            return self._lease(shape, dtype, buffer, size, None)

        return allocate

    def owns(self, array: HostArray) -> bool:
        return isinstance(array.base, ctypes.Array) or id(array) in self._small

    def _take(self, size: int) -> _Allocation | None:
        try:
            buffer = self._idle[size].pop()
        except LookupError:
            return None
        self._cached -= size
        return buffer

    def _fresh(self, needed: int, size: int, zeroed: bool) -> _Allocation | None:
        if self._total and self._cached:  # idle buffers must not be what takes the process to its limit
            self.shrink(max(0, self._total // 2 - self.in_use - size))
        for _ in range(2):
            try:
                if needed > self.headroom():  # the rest of the buffer is not touched
                    raise MemoryError
                raw = (np.zeros if zeroed else np.empty)(size + ALIGNMENT, np.uint8)
            except (MemoryError, ValueError):
                self.shrink(0)
            else:
                return (ctypes.c_char * size).from_buffer(raw, -address(raw) % ALIGNMENT)  # type: ignore[arg-type]
        return None

    def _give_back(self, lease: weakref.ref[HostArray]) -> None:
        buffer = self._leases.pop(id(lease))[1]
        size = len(buffer)
        self.in_use -= size
        if size <= self.limit:
            stack = self._idle.pop(size, [])
            stack.append(buffer)
            if (other := self._idle.setdefault(size, stack)) is not stack:
                other.extend(stack)
            self._cached += size
            if self._cached > self.limit:
                self.shrink(self.limit)

    def shrink(self, limit: int) -> None:
        for size in list(self._idle):
            while self._cached > limit and self._take(size) is not None:
                pass

    def stats(self) -> dict[str, int]:
        stats = {"in_use": self.in_use, "peak": self.peak, "cached": self._cached}
        return stats | ({"total": self._total} if self._total else {})


pool = BufferPool()
