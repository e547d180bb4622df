"""NumPy arrays that stand for memory which the host cannot address, and pass writes on to it.

A library that calls `numpy.asarray(x)` does not say whether it will write, and the read-only flag does not settle it:
Cython refuses to read such an array, and some of SciPy writes to one regardless. So the copy is writeable, and is
compared with what it was whenever the memory is about to be used.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .backend import Array, Backend, HostArray
from .blocks import Holding
from .dispatch import OPS
from .locks import fork_safe_lock
from .op import NO_ATTRIBUTES, Elementwise
from .threads import context_variable

_MOST = 16  # writeable copies of one allocation, since each use of it compares them all

_lock = fork_safe_lock()
_busy = context_variable("gputensor.mirroring", False)


class Allocation:
    """A device's memory. Whatever is about to use it must call `settle` if it has `mirrors`."""

    __slots__ = ("__weakref__", "mirrors")
    mirrors: tuple[_Mirror, ...]

    @property
    def is_shared(self) -> bool:
        """Whether another library may use it, which calls no `settle`."""
        return False

    def settle(self) -> None:
        """Takes in what was written to its copies, and closes them to writes, as they may now fall behind."""
        if not _busy.get():
            with _lock:
                self._take_writes()
                self._drop([mirror for mirror in self.mirrors if mirror.close()])

    def _take_writes(self) -> None:
        for mirror in self.mirrors:
            mirror.write_back(self)

    def _drop(self, mirrors: list[_Mirror]) -> None:
        self.mirrors = tuple(each for each in self.mirrors if each not in mirrors)


Memory = TypeVar("Memory", bound=Allocation)


def _unsettling() -> Holding[bool]:
    """The copies' own transfers do not count as uses."""
    return Holding(_busy, True)


class _Mirror:
    def __init__(self, backend: Backend, view: Callable[[Any], Array], values: HostArray) -> None:
        self._backend, self._view, self._values = backend, view, values
        self._bytes = values.reshape(-1).view(np.uint8).data
        self._known = bytearray(self._bytes)

    def open(self, allocation: Allocation, *, writeable: bool) -> HostArray:
        root = np.frombuffer(self._bytes, np.uint8)  # NumPy makes this the base of the array, and of all its views
        root.flags.writeable = writeable
        array = root.view(self._values.dtype).reshape(self._values.shape)
        self._root, self._array = weakref.ref(root), weakref.ref(array)
        # A host copy must not keep a device's memory alive, unless another library would see the write.
        reach = (lambda: allocation) if allocation.is_shared else weakref.ref(allocation)
        weakref.finalize(root, self._released, reach).atexit = False
        del root
        self._writeable, self._alone = writeable, sys.getrefcount(self._root())
        return array

    def close(self) -> bool:
        """Makes the array read-only, unless it has views, which NumPy gives no way to reach."""
        array = self._array()
        if self._writeable and self._root() is not None:
            if array is None or sys.getrefcount(self._root()) > self._alone:
                return False
            array.flags.writeable = self._writeable = False
        return True

    def _released(self, reach: Callable[[], Allocation | None]) -> None:
        """Compiled code may have written even after `close`."""
        if (allocation := reach()) is None:
            return
        with _lock:
            allocation._drop([self])
            if self._known != self._bytes:
                allocation.mirrors += (self,)
                if allocation.is_shared:
                    allocation._take_writes()

    def _differing(self, values: HostArray) -> HostArray:
        before = np.frombuffer(self._known, np.uint8).reshape(values.size, -1)
        return np.asarray((values.reshape(-1).view(np.uint8).reshape(before.shape) != before).any(axis=1))

    def write_back(self, allocation: Allocation) -> None:
        if self._known == self._bytes:
            return
        backend, target, values, where = self._backend, self._view(allocation), self._values.copy(), OPS["where"]
        assert isinstance(where, Elementwise)
        written = self._differing(values)
        with _unsettling():
            behind = (written & self._differing(backend.to_host(target))).any()
            if not behind:
                sent = map(backend.from_host, (written.reshape(values.shape), values))
                backend.map_into(where, target, [*sent, target], NO_ATTRIBUTES)
        self._known = bytearray(values.tobytes())
        if behind:
            raise ValueError(
                f"numpy.asarray: the host's copy of a tensor on {backend.device} was written to after the tensor had "
                "changed, so that write is refused; call numpy.asarray(x) again, or x.numpy() for a separate copy"
            )


def mirrored(backend: Backend, allocation: Memory, view: Callable[[Memory], Array]) -> HostArray:
    """A copy of the array that `view` finds in the allocation. The function must not hold on to that."""
    with _lock:
        allocation._take_writes()
        allocation._drop([mirror for mirror in allocation.mirrors[: -_MOST // 2] if mirror.close()])
    with _unsettling():
        values = backend.to_host(view(allocation))
    if not values.size:
        return values
    mirror = _Mirror(backend, view, values)
    with _lock:
        array = mirror.open(allocation, writeable=len(allocation.mirrors) < _MOST)
        allocation.mirrors += (mirror,)
    return array
