"""The launch of a fused kernel, and the choice of its form for rows.cuh if it reduces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._codegen import rows
from ..._codegen.kernel import Kernel, Loops, Space
from ..._core.backend import Array
from . import launch, maps, render_rows
from .launch import BLOCK, PACK_BYTES, WORTH_PACKS, LaunchContext, power_of_two
from .maps import LaunchConfig
from .memory import CudaArray
from .render_rows import TeamForm

LONGEST_HELD = {True: 8192, False: 256}  # of the rows that stay in registers, along memory and across it
_WORTH_ENDS = 1024  # shorter rows use packs only if all rows lie alike, so equal ones get equal results
_BLOCKS = 1024  # are enough to keep a large GPU busy to the end
_ROUNDS = 64  # the most partial sums that a thread adds in sequence, which bounds the rounding error


def piece(length: int, count: int, along: bool) -> int:
    """Rows are cut only to get enough blocks, and then into few enough pieces for one more kernel."""
    if along:
        if length <= (LONGEST_HELD[True] if count == 1 else 1 << 16 if count < 128 else 1 << 20):
            return length
        return min(max(4096, power_of_two(length * count // (2 * _BLOCKS))), _ROUNDS * 16 * BLOCK)
    if length <= _BLOCKS:
        return length
    longest = _ROUNDS * 4 * BLOCK // min(32, power_of_two(count))
    return min(length, longest, max(128, power_of_two(length * -(-count // 128) // _BLOCKS + 1)))


def band(length: int, count: int) -> int | None:
    """A team takes a band's rows in turn, with a total for each of its elements in registers."""
    worthwhile = 128 <= length <= LONGEST_HELD[True] // 2 and length * count >= 1 << 20
    return min(max(count // _BLOCKS, 4), _ROUNDS) if worthwhile else None


class _RowJob(NamedTuple):
    """Rows, measured in elements. The last operand counts towards `total`, and has no memory."""

    space: Space
    steps: Sequence[int]
    down: Sequence[int]  # from one row of a band to the next
    band: int  # its rows, or 0
    length: int  # of a piece
    total: int  # of a whole row, or the number of rows that are cut into bands
    sizes: Sequence[int]  # of each operand's elements, in bytes
    along: bool

    @property
    def rows(self) -> int:
        return math.prod(self.space.shape)

    @property
    def small(self) -> bool:
        """Such tensors share one general form, since compiling costs them more than any other could save."""
        return self.length <= BLOCK and self.rows * self.length * (self.band or 1) < WORTH_PACKS

    @property
    def apart(self) -> Sequence[int]:
        """Each operand's step between the lanes of a pack."""
        return self.steps if self.along else [each[-1] for each in self.space.strides]


def _job(kernel: Kernel, loops: Loops) -> _RowJob:
    assert loops.row is not None
    sizes, (cut, down) = [each.dtype.itemsize for each in loops.operands], rows.pieces(kernel, loops)
    strides = tuple(tuple(stride // size for stride in each) for each, size in zip(cut.space.strides, [*sizes, 1]))
    steps, below = ([step // size for step, size in zip(each, [*sizes, 1])] for each in (cut.steps, down))
    band, total = loops.band[1] if loops.band else 0, loops.shape[(loops.band or loops.row)[0]]
    job = _RowJob(Space(cut.space.shape, strides), steps, below, band, cut.length, total, sizes, along=True)
    alone = math.prod(loops.shape) == total
    return job._replace(along=job.small or alone or bool(band) or rows.goes_along(cut, sizes))


def _packing(job: _RowJob, remainders: Sequence[int | None]) -> tuple[int, int | None, tuple[bool, ...]]:
    """The width of a pack, the operand that places packs if they leave ends, and the operands that move in them."""
    sizes, strides = job.sizes, job.space.strides
    moving = [place for place, step in enumerate(job.steps[:-1]) if step]
    width = min(PACK_BYTES // max((sizes[place] for place in moving), default=PACK_BYTES), 16 if job.along else 8)

    def skew(place: int) -> list[int]:
        """Where an operand's rows start in their packs: the first, and the change in each loop."""
        outer = strides[place] if job.along else (*strides[place][:-1], job.steps[place])
        return [each % width for each in ((remainders[place] or 0) // sizes[place], job.down[place], *outer)]

    units = [place for place, size in enumerate(sizes) if job.apart[place] == 1 and size * width <= PACK_BYTES]
    anchor = min((place for place in units if place in moving), key=lambda n: strides[n].count(0), default=None)
    if anchor is not None and width > 1 and not job.small:
        lengths = (job.length, 0 if job.band else job.total) if job.along else job.space.shape[-1:]
        exact = not any(skew(anchor)) and not any(length % width for length in lengths)
        if (exact or (job.length >= _WORTH_ENDS and not job.band)) if job.along else (exact and not job.apart[-1]):
            dense = tuple(place in units and skew(place) == skew(anchor) for place in range(len(sizes)))
            return width, None if exact else anchor, dense
    return 1, None, (False,) * len(sizes)


def _team(job: _RowJob, width: int, turns: int, most: int) -> int:
    """The threads to a row, if each is to take about so many turns."""
    packs = power_of_two(-(-job.length // width) if job.along else job.length)
    if job.small:
        return 32
    if job.along:  # a warp at least, so that its loads fall together
        return min(most, max(min(packs, 32), packs // turns))
    # For the same reason a warp spans 32 packs of rows, unless that leaves the GPU with few blocks.
    return min(packs, BLOCK, max(BLOCK // min(32, power_of_two(job.rows // width)), packs // turns))


def _row_plan(kernel: Kernel, loops: Loops, remainders: Sequence[int | None]) -> LaunchConfig:
    job = _job(kernel, loops)
    width, anchor, dense = _packing(job, remainders)
    along, abreast = (width, 1) if job.along else (1, width)
    varying, count = tuple(step != 0 for step in job.steps[:-1]), job.rows // abreast
    passes = sum(bool(each.reductions or each.stored) for each in render_rows.passes(kernel, varying, held=True))
    heavy = sum(varying) > 3 or len(kernel.values) > 64
    held = bool(job.band) or (passes > 1 and job.length <= LONGEST_HELD[job.along])
    turns = (4 if width > 1 else 8) // (1 + heavy)
    if held:
        team = _team(job, width, max(1, (16 if job.along else 32) // width // (1 + heavy)), 2 * BLOCK)
        turns = -(-job.length // (along * team))
        turns = turns if turns <= 4 else power_of_two(turns)
    elif job.along and job.length > 8 * BLOCK * width and (count < _BLOCKS // 4 or passes > 1):
        # Few rows need many threads. So do rows that are read again, so that the cache holds all that are begun.
        team = 2 * BLOCK if heavy or width > 4 else 4 * BLOCK
    elif job.along:
        team = _team(job, width, turns, BLOCK)
    else:
        blocks = max(1, count // 32)
        team = _team(job, width, job.length if blocks >= _BLOCKS // 8 else max(8 * turns, job.length // 32), BLOCK)

    by_value, threads, operands = tuple(each is None for each in remainders), max(BLOCK, team), len(job.sizes)
    form = TeamForm(by_value, varying, dense, along, abreast, turns, held, anchor is not None)
    rank = launch.capacity(job.space)
    index = launch.index_type(job.space, Space((job.length, job.band or 1), tuple(zip(job.steps, [*job.down, 0]))))
    teams = f"{threads}, {team}, {1 if job.along else BLOCK // team}"
    packs = f"{along}, -1, 1" if anchor is None else f"{along}, {anchor}, {job.sizes[anchor]}"
    parameters = f"Operands<{operands + 1}>", f"Space<{rank}, {operands + 1}>", f"RowJob<{operands}>"
    call = f"reduce_rows<Body, {teams}, {packs}, {index}>"
    source = launch.compiled(kernel.name, "rows", render_rows.body(kernel, form), parameters, call, threads)
    described = launch.words(job.total, job.length, job.band, *job.steps[:-1], *job.apart[:-1], *job.down)
    space = launch.describe(launch.packed(job.space, abreast), rank)
    return LaunchConfig(source, -(-count * team // threads), space + described)


def plan(kernel: Kernel, loops: Loops, addresses: Sequence[int], resident: int) -> LaunchConfig:
    """For operands whose arrays start at these addresses."""
    remainders = [
        None if each.strides is None else (address + each.offset) % PACK_BYTES
        for each, address in zip(loops.operands, addresses)
    ]
    if loops.row is not None:
        return _row_plan(kernel, loops, remainders)
    layouts = [((), ()) if each.strides is None else (loops.shape, each.strides) for each in loops.operands]
    return maps.plan(kernel, tuple((*each, remainder) for each, remainder in zip(layouts, remainders)), resident)


def run(ctx: LaunchContext, kernel: Kernel, loops: Loops, arrays: Sequence[Array]) -> None:
    """Takes the inputs' arrays and then the results'."""
    chosen = plan(kernel, loops, [x.address if type(x) is CudaArray else 0 for x in arrays], ctx.heap.resident)
    placed = [
        x.viewed((), (), each.offset) if each.offset and type(x) is CudaArray else x
        for x, each in zip(arrays, loops.operands)
    ]
    written = [x for x in placed[len(kernel.inputs) :] if type(x) is CudaArray]
    ctx.launch(chosen.kernel, chosen.blocks, placed, written, chosen.space)
