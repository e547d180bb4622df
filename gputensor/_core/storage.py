"""What the views of one block of memory share: the values that must survive a write."""

from __future__ import annotations

import bisect
import operator
import weakref
from typing import TYPE_CHECKING, cast

from .dispatch import untransformed
from .locks import fork_safe_lock

if TYPE_CHECKING:
    from .tensor import Tensor

_WORTH_COMPARING = 1 << 22  # bytes. Comparing makes the host wait for a GPU, which copying does not
_start = operator.itemgetter(0)
SNAPSHOTS = operator.attrgetter("_new", "_located")  # if both are empty, a write has nothing to save
_sorting = fork_safe_lock()


class Storage:
    """A tensor gets one when it is first viewed or saved. Until then nothing else can see its memory.

    A snapshot is a tensor that keeps its present value for good. It shares the memory until a write
    is about to reach it, and only then moves to a copy.

    Attributes:
        exposed: Whether another library can write to the memory. That gives no notice, so tapes keep copies.
    """

    __slots__ = ("_count", "_limit", "_located", "_new", "exposed")

    def __init__(self) -> None:
        self.exposed = False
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
        with _sorting:
            count = len(self._new)  # other threads may be adding more
            self._new[:count] = [each for each in self._new[:count] if each() is not None]
            for entries in (self._located or {}).values():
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
        if self._new or self._located:
            with _sorting:
                self._detach(target)

    def _detach(self, target: Tensor) -> None:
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
                    kept._array, kept._storage, kept._layout = backend.copy(kept._array), Storage(), None
                else:
                    staying.append((low, high, reference))
            entries[near] = staying
            if not entries:
                del located[bits]


def differ(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors of one shape have other values. It waits for the device."""
    with untransformed():
        unequal = first != second
        return bool(unequal.any() and (unequal & ((first == first) | (second == second))).any())


class _Copy(Storage):
    """Of a snapshot of exposed memory. `spent` counts its bytes, and those of the copies just before it."""

    __slots__ = ("spent",)
    spent: int


_latest: weakref.WeakValueDictionary[object, Tensor] = weakref.WeakValueDictionary()  # by what they are copies of


def copy_out(snapshot: Tensor) -> None:
    """Moves a snapshot of exposed memory to a copy. A loop that saves the same values in each turn shares one."""
    array, device = snapshot._array, snapshot._device
    place = device._key, device._backend.address(array), array.shape, array.strides, array.dtype
    latest, storage = _latest.get(place), _Copy()
    spent = 0 if latest is None else cast(_Copy, latest._storage).spent
    if latest is not None and spent > _WORTH_COMPARING and not differ(latest, snapshot):
        snapshot._array, storage.spent = latest._array, spent
    else:
        snapshot._array, storage.spent = device._backend.copy(array), spent + array.size * array.dtype.itemsize
    snapshot._storage, _latest[place] = storage, snapshot
