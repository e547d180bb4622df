"""A bounded pool of 64-byte-aligned buffers for large results.

Fresh memory costs a page fault per page, which takes longer than most kernels do.
"""

from __future__ import annotations

import ctypes
import math
import os
import weakref
from collections.abc import Callable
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


def _physical_memory() -> int | None:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return None


class BufferPool:
    """It takes no lock: buffers come back from the garbage collector, at any moment and on any thread.

    Each step that claims a buffer is one operation on a list or a dict.
    """

    def __init__(self) -> None:
        self._total = _physical_memory()
        self.limit = min(2 << 30, (self._total or 8 << 30) // 8)
        self._idle: dict[int, list[_Allocation]] = {}  # by size, with the size that was last returned at the end
        self._leases: dict[int, tuple[weakref.ref[HostArray], _Allocation, Charge | None]] = {}
        self._small: dict[int, tuple[object, Charge | None]] = {}  # those that a memory limit is charged for
        self._in_use = self._peak = self._cached = 0

    def allocate(self, shape: Shape, dtype: DType, *, zeroed: bool = False) -> HostArray:
        needed = math.prod(shape) * dtype.itemsize
        if needed < LARGE:
            small = np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
            return self._counted(small) if LIMITS and limited() else small
        size = _size_for(needed)
        share = charge("cpu", needed, lambda: f"a {dtype} tensor of shape {shape}")
        if zeroed or (buffer := self._take(size)) is None:
            buffer = self._fresh(size, zeroed)
        if buffer is None:
            raise out_of_memory("cpu", f"a {dtype} tensor of shape {shape}", needed, self.stats())
        return self._lease(shape, dtype, buffer, size, share)

    def _lease(self, shape: Shape, dtype: DType, buffer: Any, size: int, share: Charge | None) -> HostArray:
        # The buffer is no array, so this array is the base of every view and export, and dies last.
        array: HostArray = np.ndarray(shape, dtype, buffer)
        lease = weakref.ref(array, self._give_back)
        self._leases[id(lease)] = lease, buffer, share
        self._in_use += size
        if self._in_use > self._peak:
            self._peak = self._in_use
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

    def _fresh(self, size: int, zeroed: bool) -> _Allocation | None:
        for _ in range(2):
            try:
                raw = (np.zeros if zeroed else np.empty)(size + ALIGNMENT, np.uint8)
            except (MemoryError, ValueError):
                self.shrink(0)
            else:
                return (ctypes.c_char * size).from_buffer(raw, -address(raw) % ALIGNMENT)  # type: ignore[arg-type]
        return None

    def _give_back(self, lease: weakref.ref[HostArray]) -> None:
        buffer = self._leases.pop(id(lease))[1]
        size = len(buffer)
        self._in_use -= size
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
        stats = {"in_use": self._in_use, "peak": self._peak, "cached": self._cached}
        return stats | ({"total": self._total} if self._total else {})


pool = BufferPool()
