"""What the views of one block of memory share: the values that must survive a write."""

from __future__ import annotations

import bisect
import operator
import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .tensor import Tensor

_start = operator.itemgetter(0)
SNAPSHOTS = operator.attrgetter("_new", "_located")  # if both are empty, a write has nothing to save


class Storage:
    """A tensor gets one when it is first viewed or saved. Until then nothing else can see its memory.

    A snapshot is a tensor that keeps its present value for good. It shares the memory until a write
    is about to reach it, and only then moves to a copy.
    """

    __slots__ = ("_count", "_limit", "_located", "_new")

    def __init__(self) -> None:
        self._new: list[weakref.ref[Tensor]] = []
        # The snapshots that a write has looked at, with their addresses. Each list holds those of about
        # one length, in order, so a write finds its neighbours by bisection however many there are.
        self._located: dict[int, list[tuple[int, int, weakref.ref[Tensor]]]] | None = None
        self._count, self._limit = 0, 64

    def keep(self, snapshot: Tensor) -> None:
        self._new.append(weakref.ref(snapshot))
        self._count += 1
        if self._count > self._limit:
            self._forget_the_dead()

    def has_snapshots(self) -> bool:
        located = [entry[2] for entries in (self._located or {}).values() for entry in entries]
        return any((kept := each()) is not None and kept._storage is self for each in (*self._new, *located))

    def _forget_the_dead(self) -> None:
        self._new.extend(map(weakref.ref, self._take_new()))
        for entries in list((self._located or {}).values()):
            entries[:] = [entry for entry in entries if entry[2]() is not None]
        self._count = len(self._new) + sum(map(len, (self._located or {}).values()))
        self._limit = 64 + 2 * self._count

    def _take_new(self) -> list[Tensor]:
        live = []
        try:
            while True:  # one at a time, since other threads may be saving the same weights
                if (snapshot := self._new.pop()()) is not None:
                    live.append(snapshot)
        except IndexError:
            return live

    def prepare_write(self, target: Tensor) -> None:
        if not (self._new or self._located):
            return
        backend = target._device._backend
        located = self._located = self._located or {}
        for snapshot in self._take_new():
            low, high = backend.extent(snapshot._array)
            bisect.insort(
                located.setdefault((high - low).bit_length(), []), (low, high, weakref.ref(snapshot)), key=_start
            )
        start, stop = backend.extent(target._array)
        for bits, entries in list(located.items()):
            near = slice(*(bisect.bisect_left(entries, end, key=_start) for end in (start - (1 << bits), stop)))
            staying = []
            for low, high, reference in entries[near]:
                if (kept := reference()) is None or kept._storage is not self:
                    continue
                if max(start, low) < min(stop, high):
                    kept._array, kept._storage = backend.copy(kept._array), Storage()
                else:
                    staying.append((low, high, reference))
            entries[near] = staying
            if not entries:
                del located[bits]
