"""Room for what a compiled loop appends to lists, as its first turn suggests."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core.tensor import Tensor
from ..._ops import basic
from . import rows, spans
from .paths import Growth, Scope
from .reading import Mode, Reading
from .rows import Block, Rows
from .values import Extent, Section, Span, Unsupported

# For items that may never come there are so many bytes, or places. If more come, plain Python takes over.
_SPARE_BYTES, _SPARE_PLACES = 1 << 22, 1024
_MOST_BYTES = 1 << 28


class Collector:
    """For one loop.

    Args:
        first: What the first turn added to the lists that are older than it.
        turns: The most that are left.
    """

    def __init__(self, r: Reading, first: Sequence[Growth], turns: int) -> None:
        self._r, self._turns, self._lists = r, turns, {id(x.owner): x for x in first if id(x.owner) not in r.heap.rows}
        self._each = {key: sum(x.count for x in first if id(x.owner) == key) for key in self._lists}
        self._starts: dict[int, int | Tensor] = {}
        self._turn: Sequence[Growth] = ()

    def open(self) -> None:
        """Before each attempt."""
        r = self._r
        self.discard()
        for key, (owner, sample, _, _) in self._lists.items():
            if rows.form_of(sample := rows.sample_of(r, sample)) is None:
                raise Unsupported("a loop that is compiled once appends what is no array, number or tuple of those")
            room, found = self._each[key] * self._turns, rows.parts(r, owner)
            size = max(rows.as_row(r, sample).nbytes, 1)
            if is_capped := room * size > (2**40 if self._lists[key].is_sure else _MOST_BYTES):
                room = max(_SPARE_BYTES // size, _SPARE_PLACES)
                if r.mode is Mode.GRAPH or room * size > _MOST_BYTES:
                    raise Unsupported("a loop that may run for long appends to a list")
            skipped = rows.alike(r, found or [], sample)
            is_readable = found is not None and all(
                r.path.implies(p) and type(x) is not Block for p, x in found[:skipped]
            )
            r.heap.rows[key] = made = rows.gathered(
                r, found[skipped:] if found and is_readable else [], sample, room, skipped
            )
            made.room, made.is_capped = room, is_capped
            made.is_readable, self._starts[key] = is_readable, made.most if made.is_exact else basic.copy(made.count)

    def has_room(self, scope: Scope) -> bool:
        """For a turn like this one. If not, the next attempt will have."""
        self._turn = [each for each in scope.growths if id(each.owner) in self._r.heap.rows]
        needed = {key: sum(x.count for x in self._turn if id(x.owner) == key) for key in self._lists}
        fits = all(needed[key] <= count for key, count in self._each.items())
        self._each = {key: max(needed[key], count) for key, count in self._each.items()}
        return fits

    def discard(self) -> None:
        for key in self._lists:
            self._r.heap.rows.pop(key, None)

    def close(self, *, takes_all: bool) -> None:
        """After a loop, which `takes_all` of its turns on every path, or may not."""
        r = self._r
        for owner, sample, count, is_sure in self._turn:
            r.scope.grown(owner, sample, count * self._turns, is_sure=is_sure and takes_all and r.is_certain)
        for key, (owner, *_) in self._lists.items():
            made, own = r.heap.rows.pop(key), [each for each in self._turn if id(each.owner) == key]
            if size := min(sum(each.count for each in own) * self._turns, made.room):
                is_exact = takes_all and not made.is_capped and all(each.is_sure for each in own)
                block = self._added(made, self._starts[key], size, is_exact)
                r.heap.defer(owner, list.extend, [block])

    def _added(self, made: Rows, start: int | Tensor, size: int, is_exact: bool) -> Block:
        extent, buffer = Extent(size if is_exact else made.count - start, size), made.buffer
        if isinstance(start, int):
            return Block(self._r, buffer[start : start + size], extent, made.sample)
        part = spans.read(Section(buffer, [Span(start, extent), *[None] * (buffer.ndim - 1)], Tensor))
        return Block(self._r, part, extent, made.sample)
