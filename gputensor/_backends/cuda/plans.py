"""Plans: the commands that a function of arrays issues, recorded once for each layout of its operands."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias, cast

import numpy as np

from ..._core.backend import Array, HostArray, out_of_memory
from ..._core.budget import LimitError
from ..._core.dtypes import DType
from ..._core.op import Attributes
from ..._core.shapes import Shape
from .commands import Command, KernelArgument
from .compiler import KernelSource
from .launch import CommandArrays, CudaResult, LaunchContext, Launcher, value_of
from .memory import CudaArray, Layout, dense

ArgumentType: TypeAlias = Layout | DType  # of an array, or of a number that is passed by value

_SPACING = 1 << 70  # between buffers, so that none seems to overlap another


class NeedsDevice(Exception):
    """The function hands its arrays to CuPy or waits for the GPU, so it cannot be recorded."""


class _ByValue:
    """Stands for a 0-d NumPy array. It has no value, so a plan cannot come to depend on one."""

    shape, strides, ndim, size = (), (), 0, 1

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype


class _Buffer(NamedTuple):
    """Stands for a block of memory."""

    base: int
    layout: Layout

    def use(self, *_: object, **__: object) -> NoReturn:
        raise NeedsDevice


class Recorder(LaunchContext):
    """Notes commands, and issues none. `live` is for a function that must try something out on the GPU.

    Once it has a `gate`, its kernels run only while that bool holds. A library's run regardless, and write only to
    buffers of their own.
    """

    __slots__ = ("_bases", "commands", "gate", "live")

    def __init__(self, live: LaunchContext) -> None:
        self.heap, self.faults, self.live = live.heap, live.faults, live
        self.commands: list[tuple[Command, CommandArrays, Sequence[CudaArray]]] = []
        self.gate: CudaArray | None = None
        self._bases = itertools.count(_SPACING, _SPACING)

    @property
    def stream(self) -> NoReturn:  # type: ignore[override]
        raise NeedsDevice

    def stand_in(self, layout: Layout) -> CudaArray:
        buffer: Any = _Buffer(next(self._bases) + layout.remainder, layout)
        return CudaArray(buffer, buffer.base, layout)

    def allocate(self, shape: Shape, dtype: DType) -> CudaArray:
        return self.stand_in(dense(shape, dtype))

    def launch(
        self, kernel: KernelSource, blocks: int, arrays: CommandArrays, written: Sequence[CudaArray], rest: bytes
    ) -> None:
        if self.gate is not None:
            kernel, arrays = kernel.gated, [self.gate, *arrays]
        super().launch(kernel, blocks, arrays, written, rest)

    def submit(self, command: Command, operands: CommandArrays, written: Sequence[CudaArray]) -> None:
        self.commands.append((command, operands, written))

    def immediate(self) -> LaunchContext:
        return self.live


class PlannedCommand(NamedTuple):
    """A command in a plan. Each operand is a cell's value plus an offset."""

    command: Command
    cells: tuple[int, ...]
    offsets: tuple[KernelArgument, ...]  # empty bytes for a number


class _Submission(NamedTuple):
    allocates: list[Layout]
    issue: Callable[..., None]
    pick: Callable[..., Sequence[object]]  # its arguments from the cells
    frees: list[int]


class Plan:
    """Its cells are the stream, the `constants`, the operands, and then the `buffers` that it allocates.

    Attributes:
        buffers: Their layouts, in the order of first use.
        spans: For each buffer, the first and the last entry that uses it.
        results: The buffers that it returns.
        written: The operands that it writes to.
    """

    def __init__(self, ctx: LaunchContext, function: Launcher, signature: Sequence[ArgumentType]) -> None:
        recorder = Recorder(ctx)
        given: list[Array] = [recorder.stand_in(x) if isinstance(x, Layout) else _ByValue(x) for x in signature]
        returned = function(recorder, *given)
        results = [returned] if isinstance(returned, CudaArray) else list(returned or ())
        used = [x for _, operands, _ in recorder.commands for x in operands]
        self.constants = list(dict.fromkeys(value_of(x) for x in used if type(x) not in (CudaArray, _ByValue)))
        sources: list[Any] = list(dict.fromkeys([*self.constants, *map(_source, [*given, *used, *results])]))
        cell = {source: place for place, source in enumerate(sources, 1)}
        self.first_operand, self.first_buffer = 1 + len(self.constants), 1 + len(self.constants) + len(given)
        self.buffers: list[Layout] = [each.layout for each in sources[self.first_buffer - 1 :]]
        self.results = [cell[x.block] - self.first_buffer for x in results]
        for place, x in zip(self.results, results):  # each is all of a new buffer, perhaps in another shape
            assert place >= 0 and not _offset(x) and x.layout.nbytes == self.buffers[place].nbytes
            self.buffers[place] = x.layout
        changed = {cell[x.block] for _, _, written in recorder.commands for x in written}
        self.written = [place for place in range(len(given)) if place + self.first_operand in changed]
        self.entries = [
            PlannedCommand(command, tuple(cell[_source(x)] for x in operands), tuple(map(_offset, operands)))
            for command, operands, _ in recorder.commands
        ]
        self.spans = self._spans()
        self._steps = self._prepared_steps()
        self._returned: Callable[..., CudaResult] = (
            operator.itemgetter(self.results[0])
            if type(returned) is CudaArray
            else lambda made: None if returned is None else tuple(map(made.__getitem__, self.results))
        )

    def _spans(self) -> list[tuple[int, int]]:
        spans: dict[int, tuple[int, int]] = {}
        for time, entry in enumerate(self.entries):
            for place in (cell - self.first_buffer for cell in entry.cells if cell >= self.first_buffer):
                spans[place] = spans.get(place, (time,))[0], time
        return [spans.get(place, (len(self.entries),) * 2) for place in range(len(self.buffers))]

    def _prepared_steps(self) -> list[_Submission]:
        steps = [_Submission([], entry.command.issue, _picker(entry), []) for entry in self.entries]
        if any(first == len(steps) for first, _ in self.spans):  # results that nothing writes, such as empty ones
            steps.append(_Submission([], lambda: None, lambda cells: (), []))
        kept = set(self.results)
        for place, (layout, (first, last)) in enumerate(zip(self.buffers, self.spans)):
            steps[first].allocates.append(layout)
            if place not in kept and last + 1 < len(self.entries):
                steps[last].frees.append(place)
        return steps

    def run(self, ctx: LaunchContext, arrays: Sequence[Any]) -> Any:
        """Issues the commands one by one. Each buffer comes from the pool, and goes back after its last use."""
        cells = [(stream := ctx.stream).pointer, *self.constants]
        made: list[CudaArray | None] = []
        for x in arrays:
            if type(x) is CudaArray and (stream not in x.block.users or x.block.mirrors):
                x.block.use(stream)
            cells.append(x.address if type(x) is CudaArray else x.tobytes())
        for place in self.written:
            arrays[place].block.use(stream, writing=True)
        for layouts, issue, pick, frees in self._steps:
            for layout in layouts:
                made.append(buffer := ctx.heap.allocate(stream, layout))
                cells.append(buffer.address)
            issue(*pick(cells))
            for place in frees:
                made[place] = None
        return self._returned(made)


def _source(x: Array | None) -> object:
    return x.block if type(x) is CudaArray else x if type(x) is _ByValue else value_of(x)


def _offset(x: Array | None) -> KernelArgument:
    return x.address - cast(_Buffer, x.block).base if type(x) is CudaArray else 0 if x is None else b""


def _picker(entry: PlannedCommand) -> Callable[..., Sequence[object]]:
    _, places, offsets = entry
    if not any(offsets):
        return operator.itemgetter(0, *places)
    return lambda cells: (cells[0], *map(operator.add, map(cells.__getitem__, places), offsets))


class Planned:
    """Runs a function by its plans, or as it is for operands with which it cannot be recorded."""

    _MOST = 512

    def __init__(self, function: Launcher, name: str) -> None:
        self._function, self._name = function, name
        self._plans: dict[tuple[object, ...], Plan | None] = {}

    def plan(self, ctx: LaunchContext, signature: Sequence[ArgumentType], attributes: Attributes) -> Plan | None:
        if (key := (*signature, *attributes.items())) in self._plans:
            return self._plans.get(key)
        if len(self._plans) >= self._MOST:
            self._plans.clear()
        try:
            plan = Plan(ctx, lambda *given: self._function(*given, **attributes), signature)
        except NeedsDevice:
            plan = None
        self._plans[key] = plan
        return plan

    def run(self, ctx: LaunchContext, arrays: Sequence[CudaArray | HostArray], attributes: Attributes) -> CudaResult:
        signature = [x.layout if type(x) is CudaArray else np.asarray(x).dtype for x in arrays]  # a placeholder refuses
        plan = self._plans.get((*signature, *attributes.items())) or self.plan(ctx, signature, attributes)
        return plan.run(ctx, arrays) if plan else self._in_library(ctx, arrays, attributes)

    def _in_library(self, ctx: LaunchContext, arrays: Sequence[Array], attributes: Attributes) -> CudaResult:
        """CuPy and Thrust allocate for themselves, and know nothing of the memory that we hold back."""
        for _ in range(2):
            try:
                return self._function(ctx, *arrays, **attributes)
            except MemoryError as error:
                if isinstance(error, LimitError):
                    raise
                size = getattr(error, "_size", None)  # Thrust does not say
            ctx.heap.reclaim()
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise out_of_memory(f"cuda:{ctx.heap.index}", f"{self._name} of {shapes}", size, ctx.heap.stats())
