"""The order in which `all_reduce` combines components. Threads and workers both follow it, so their bits agree."""

from __future__ import annotations

from typing import NamedTuple

from .._core.op import NO_ATTRIBUTES, OPS
from .._core.tensor import Tensor


class Level(NamedTuple):
    """Each of `takers` gets the value of the place `taker ^ gap`, and combines it with its own or replaces that."""

    gap: int
    takers: range
    combines: bool


def levels(count: int) -> list[Level]:
    """Up a binary tree and down again, for two places or more."""
    *lower, top = (1 << level for level in range((count - 1).bit_length()))
    return [
        *(Level(gap, range(0, count - gap, 2 * gap), True) for gap in lower),
        Level(top, range(0, count, top), True),  # the halves swap, which saves a level down
        *(Level(gap, range(gap, count, 2 * gap), False) for gap in reversed(lower)),
    ]


def merged(level: Level, place: int, combine: str, own: Tensor, taken: Tensor) -> Tensor:
    """A taker's next value. The lower place's operand comes first, whichever place computes it."""
    if not level.combines:
        return taken
    result: Tensor = OPS[combine].execute((taken, own) if place & level.gap else (own, taken), NO_ATTRIBUTES)
    return result
