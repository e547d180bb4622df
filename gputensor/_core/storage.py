"""What the views of one block of memory share: its version, and the values that must survive a write."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .tensor import Tensor

_NOWHERE = (1 << 64, 0)


class Storage:
    """A tensor gets one when it is first viewed or saved. Until then nothing else can see its memory.

    A snapshot is a tensor that keeps its present value for good. It shares the memory until a write
    is about to reach it, and only then moves to a copy.
    """

    __slots__ = ("_hull", "_limit", "_located", "_snapshots", "version")

    def __init__(self) -> None:
        self.version = 0
        self._snapshots: list[weakref.ref[Tensor]] = []
        self._limit = 64
        # The snapshots that a write has looked at, and one range of addresses that covers them all.
        self._located: list[tuple[int, int, weakref.ref[Tensor]]] | None = None
        self._hull = _NOWHERE

    def keep(self, snapshot: Tensor) -> None:
        snapshots = self._snapshots
        snapshots.append(weakref.ref(snapshot))
        if len(snapshots) > self._limit:
            # In place and one at a time, since other threads may be saving the same weights.
            live = self._take_new()
            snapshots.extend(map(weakref.ref, live))
            self._limit = 64 + 2 * len(live)

    def _take_new(self) -> list[Tensor]:
        live = []
        try:
            while True:
                if (snapshot := self._snapshots.pop()()) is not None:
                    live.append(snapshot)
        except IndexError:
            return live

    def prepare_write(self, target: Tensor) -> None:
        self.version += 1
        if not (self._snapshots or self._located):
            return
        backend = target._device._backend
        located = self._located or []
        hull_low, hull_high = self._hull
        for snapshot in self._take_new():
            low, high = backend.extent(snapshot._data)
            located.append((low, high, weakref.ref(snapshot)))
            hull_low, hull_high = min(hull_low, low), max(hull_high, high)
        self._located, self._hull = located, (hull_low, hull_high)
        start, stop = backend.extent(target._data)
        # Filling an array row by row stays outside the hull, and the search has its own bound.
        if max(start, hull_low) < min(stop, hull_high) or len(located) > self._limit:
            self._move_out(target, start, stop)

    def _move_out(self, target: Tensor, start: int, stop: int) -> None:
        staying = []
        for entry in self._located or ():
            low, high, reference = entry
            if (snapshot := reference()) is None or snapshot._storage is not self:
                continue
            if max(start, low) < min(stop, high):
                snapshot._data, snapshot._storage = target._device._backend.copy(snapshot._data), Storage()
            else:
                staying.append(entry)
        self._located, self._limit = staying, 64 + 2 * len(staying)
        self._hull = (min(e[0] for e in staying), max(e[1] for e in staying)) if staying else _NOWHERE
