"""How the threads and blocks of a launch share rows, for the kernels that build on team.cuh."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from . import launch
from .launch import BLOCK

# Constants and not the GPU's own numbers, so that every GPU rounds alike.
_BUSY = 256  # blocks that keep memory busy
_PLENTY = 4096  # blocks so many that the last to finish hardly matter
_WALK = 4  # tiles that a block walks in the time that more launches would take


class Teams(NamedTuple):
    """A `Teams` of team.cuh, and the number of blocks for each piece."""

    size: int
    spacing: int
    length: int
    piece: int
    pieces: int
    groups: int

    @property
    def blocks(self) -> int:
        return self.groups * self.pieces

    def describe(self) -> bytes:
        return launch.words(*self[:-1])

    def but_last(self) -> Teams:
        return self._replace(pieces=self.pieces - 1)


def share(rows: int, length: int, items: int, abreast: int = 1, *, whole: bool = False) -> Teams:
    """For rows of which `abreast` lie side by side, and threads that take `items` of a tile each.

    Rows are cut into pieces if they are too few to fill a GPU, unless they must stay `whole`.
    """
    spacing = min(32, launch.power_of_two(abreast))
    size = min(BLOCK // spacing, launch.power_of_two(-(-length // items)))
    groups, tiles = launch.blocks_for(rows * size), -(-length // (size * items))
    # One team will walk the totals of a row's pieces, so a small team is given few.
    most = 1 if whole or groups >= _BUSY or tiles <= _WALK else min(_PLENTY // groups, 64 * size)
    piece = -(-tiles // most) * size * items
    return Teams(size, spacing, length, piece, -(-length // piece), groups)


def pack_width(itemsize: int, multiples: Iterable[int]) -> int:
    """The elements in a pack, if that divides all these lengths and offsets, and 1 if not."""
    width = launch.PACK_BYTES // itemsize
    return 1 if any(each % width for each in multiples) else width
