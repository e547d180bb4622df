"""The schedule: what a compiled function does, in order, with nothing left to decide.

Memory is a set of slots. A slot's first contents are its version 0, and each write in place makes the next version.
Every read names the version that it wants, so `verify` can tell whether the order is right.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .._core import layout
from .._core.backend import Array
from .._core.device import Device
from .._core.dtypes import DType
from .._core.layout import Strides
from .._core.locks import cached_property
from .._core.op import Attributes, Op, View, Write
from .._core.shapes import Shape
from .._core.symbolic import Line
from .kernel import Kernel, Loops, Placement


@dataclass(frozen=True, eq=False)
class Slot:
    """The memory of one array. Only an input has other strides than those of C order."""

    shape: Shape
    strides: Strides
    dtype: DType
    device: Device
    by_value: bool = False  # a number on the host, which is passed to each kernel that reads it

    def whole(self, version: int) -> Access:
        return Access(self, version, self.shape, self.strides, self.dtype)


class Access(NamedTuple):
    """Some elements of one version of a slot. The offset and strides are in bytes."""

    slot: Slot
    version: int
    shape: Shape
    strides: Strides
    dtype: DType
    offset: int = 0
    path: tuple[tuple[View, Attributes], ...] = ()  # the views that give these elements, where an op needs an array

    def within(self, array: Array) -> Array:
        """These elements of the slot's array."""
        for op, attributes in self.path:
            array = self.slot.device._runners[op](array, **attributes)
        return array

    def extent(self) -> tuple[int, int]:
        low, high = layout.reach(self.shape, self.strides, self.dtype.itemsize)
        return self.offset + low, self.offset + high

    def overlaps(self, other: Access) -> bool:
        (low, high), (other_low, other_high) = self.extent(), other.extent()
        return self.slot is other.slot and max(low, other_low) < min(high, other_high)


@dataclass(frozen=True, eq=False)
class Step:
    """A write of version 0 allocates its slot. This much is all that ordering and lifetimes depend on."""

    device: Device
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    blame: Callable[[BaseException], None]  # notes the user's line on an error
    frees: tuple[Slot, ...] = field(default=(), kw_only=True)  # afterwards
    lines: tuple[Line, ...] = field(default=(), kw_only=True)  # of the ops in it

    def slots(self) -> Iterator[Slot]:
        return (each.slot for each in (*self.reads, *self.writes))


@dataclass(frozen=True, eq=False)
class Launch(Step):
    """A fused kernel. Its inputs are the reads and its results the writes, all as seen from its loops."""

    kernel: Kernel
    shape: Shape
    row: tuple[int, int] | None  # the loop that is reduced, and the length of a piece of it
    band: tuple[int, int] | None  # the same, for results that combine neighbouring rows
    ops: tuple[str, ...]

    @cached_property
    def loops(self) -> Loops:
        operands = (*self.reads, *self.writes)
        placements = tuple(Placement(x.offset, None if x.slot.by_value else x.strides, x.dtype) for x in operands)
        fresh = tuple(None if x.version else x.slot.shape for x in self.writes)
        return Loops(self.shape, placements, self.row, fresh, self.band)


@dataclass(frozen=True, eq=False)
class Call(Step):
    """An op that runs as it does eagerly."""

    op: Op
    attributes: Attributes
    several: bool = False  # whether it returns a tuple

    @property
    def operands(self) -> tuple[Access, ...]:
        return (*self.writes, *self.reads) if isinstance(self.op, Write) else self.reads


@dataclass(frozen=True)
class Schedule:
    inputs: tuple[Slot, ...]  # those that are passed by value come last
    steps: tuple[Step, ...]
    outputs: tuple[Access, ...]  # each is all of a slot that a step allocates
    updates: tuple[Access, ...] = ()  # the last version of each input that is written


def with_lifetimes(schedule: Schedule) -> Schedule:
    """The schedule with each slot freed by the last step that uses it."""
    kept = {*schedule.inputs, *(each.slot for each in schedule.outputs)}
    steps = []
    for step in reversed(schedule.steps):
        frees = tuple(slot for slot in dict.fromkeys(step.slots()) if slot not in kept)
        kept.update(frees)
        steps.append(replace(step, frees=frees))
    return replace(schedule, steps=tuple(reversed(steps)))


def excerpt(steps: Sequence[Step]) -> Schedule:
    """Consecutive steps as a schedule of their own. Its outputs are all that they allocate and do not free."""
    latest = {each.slot: each.version for step in steps for each in step.writes}
    made = dict.fromkeys(each.slot for step in steps for each in step.writes if not each.version)
    inputs = dict.fromkeys(slot for step in steps for slot in step.slots() if slot not in made)
    freed = {slot for step in steps for slot in step.frees}
    return Schedule(
        tuple(sorted(inputs, key=lambda slot: slot.by_value)),
        tuple(replace(step, frees=tuple(slot for slot in step.frees if slot in made)) for step in steps),
        tuple(slot.whole(latest[slot]) for slot in made if slot not in freed),
        tuple(slot.whole(latest[slot]) for slot in inputs if slot in latest),
    )


class ScheduleError(RuntimeError):
    """A fault of the compiler, found before it could give a wrong result."""


class _Memory:
    """What each live slot holds: the part that was written for each of its versions."""

    def __init__(self, schedule: Schedule) -> None:
        self.live = {slot: [slot.whole(0)] for slot in schedule.inputs}
        self._inputs = set(schedule.inputs)
        self._read_only = self._inputs - {each.slot for each in schedule.updates}
        self._freed: set[Slot] = set()

    def read(self, access: Access) -> Iterator[str]:
        versions = self.live.get(access.slot, [])
        if access.slot in self._freed:
            yield "reads memory that has been freed"
        elif access.version >= len(versions):
            yield "reads a value that has not been computed yet"
        elif any(map(access.overlaps, versions[access.version + 1 :])):
            yield "reads a value that has been overwritten"

    def write(self, access: Access) -> Iterator[str]:
        versions = self.live.setdefault(access.slot, [])
        (low, high), (start, stop) = access.extent(), access.slot.whole(0).extent()
        if access.slot in self._freed or access.slot in self._read_only:
            yield "writes to memory that is not its to change"
        elif access.version != len(versions):
            yield f"writes version {access.version} of a slot where version {len(versions)} is due"
        elif low < high and not start <= low < high <= stop:
            yield "writes outside its slot"
        versions.append(access)

    def free(self, slot: Slot) -> Iterator[str]:
        if self.live.pop(slot, None) is None or slot in self._inputs:
            yield "frees memory that it does not hold"
        self._freed.add(slot)


def _races(step: Launch) -> Iterator[str]:
    """A kernel's elements are computed in any order, so it may overwrite only what the same element has read."""
    for written in (each for each in step.writes if each.version):
        for read in filter(written.overlaps, step.reads):
            if step.row or (read.offset, read.strides, read.dtype) != (written.offset, written.strides, written.dtype):
                yield "overwrites elements that it has yet to read"


def _problems(schedule: Schedule) -> Iterator[str]:
    memory = _Memory(schedule)
    for number, step in enumerate(schedule.steps):
        found = [problem for access in step.reads for problem in memory.read(access)]
        found += [problem for access in step.writes for problem in memory.write(access)]
        found += [problem for slot in step.frees for problem in memory.free(slot)]
        found += _races(step) if isinstance(step, Launch) else ()
        yield from (f"step {number} {problem}" for problem in found)
    for access in (*schedule.outputs, *schedule.updates):
        yield from (f"the caller {problem}" for problem in memory.read(access))
    kept = [*schedule.inputs, *(each.slot for each in schedule.outputs)]
    if len(set(kept)) < len(kept):
        yield "an output shares its memory"
    if memory.live.keys() - set(kept):
        yield "some memory is never freed"


def verify(schedule: Schedule) -> None:
    """Raises unless every step reads only what has been written and is still there."""
    for problem in _problems(schedule):
        raise ScheduleError(
            f"invalid schedule: {problem}. This is a fault in gputensor; jit(f, engine='interpret') avoids it"
        )
