"""A schedule on a GPU. Its first call issues its commands one by one, and each later one launches a graph of them."""

from __future__ import annotations

import itertools
import operator
import struct
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._codegen.schedule import Access, Call, Launch, Schedule, Slot
from ..._core.backend import Array
from ..._core.locks import fork_safe_lock
from ..._core.op import Attributes, Op, Write
from ..._ops import basic
from . import fused, maps
from .graphs import CudaGraph, placement
from .launch import LaunchContext, Launcher
from .memory import PACK_BYTES, CudaArray, apart, layout_of
from .native import NativeError, is_capturing
from .plans import ArgumentType, Plan, Recorder
from .streams import LEGACY

_MOST_ALIGNMENTS = 8

_address, _layout, _users, _mirrors = map(operator.attrgetter, ("address", "layout", "block.users", "block.mirrors"))
_remainder = operator.attrgetter("layout.remainder")
_tokens = itertools.count()


def signature_of(access: Access) -> ArgumentType:
    """For a slot that is aligned."""
    if access.slot.by_value:
        return access.dtype
    return layout_of(access.shape, access.strides, access.dtype, access.offset % PACK_BYTES)


def _perform(
    ctx: LaunchContext, schedule: Schedule, functions: Callable[[Op], Launcher], *inputs: Array
) -> list[CudaArray]:
    arrays: dict[Slot, Any] = dict(zip(schedule.inputs, inputs))

    def viewed(x: Access) -> Any:
        return arrays[x.slot] if x.slot.by_value else arrays[x.slot].viewed(x.shape, x.strides, x.offset, x.dtype)

    for step in schedule.steps:
        fresh = [each.slot for each in step.writes if not each.version]
        try:
            if isinstance(step, Launch):
                arrays |= {slot: ctx.allocate(slot.shape, slot.dtype) for slot in fresh}
                fused.run(ctx, step.kernel, step.loops, [arrays[slot] for slot in step.slots()])
            elif isinstance(step, Call):
                operands = list(map(viewed, step.operands))
                if isinstance(step.op, Write):
                    operands[1:] = apart(lambda x: maps.compute(ctx, basic.copy, [x]), operands[0], operands[1:])
                result = functions(step.op)(ctx, *operands, **step.attributes)
                if not isinstance(step.op, Write):
                    arrays.update(zip(fresh, result if isinstance(result, Sequence) else [result]))
        except Exception as error:
            step.blame(error)
            raise
    return list(map(viewed, schedule.outputs))


class _Replay:
    """A plan, and its graph for each stream. Graphs on one stream run in turn, so they share its scratch memory."""

    def __init__(self, ctx: LaunchContext, plan: Plan, in_memory: int, numbers: int) -> None:
        self.plan, self._in_memory, self._lock, self._token = plan, in_memory, fork_safe_lock(), next(_tokens)
        self._places, self._scratch = placement(plan)
        self._results = [plan.buffers[each] for each in plan.results]
        self._pack = struct.Struct("Q8x" * in_memory + "16s" * numbers + "Q8x" * (len(plan.results) + 1)).pack
        self.works = len(plan.entries) > 1  # one launch gains nothing from a graph
        weakref.finalize(self, ctx.heap.graphs.forget, self._token).atexit = False

    def one_by_one(self, ctx: LaunchContext, inputs: Sequence[Any], times: int) -> Sequence[CudaArray]:
        for _ in range(times - 1):
            self.plan.run(ctx, inputs)
        return self.plan.run(ctx, inputs)  # type: ignore[no-any-return]

    def run(self, ctx: LaunchContext, inputs: Sequence[Any], times: int = 1) -> Sequence[CudaArray]:
        stream, arrays = ctx.stream, inputs[: self._in_memory]
        if not self.works or (stream.handle != LEGACY and is_capturing(stream.pointer)):
            return self.one_by_one(ctx, inputs, times)
        users = [*map(_users, arrays)]
        if any(map(_mirrors, arrays)) or not all(map(operator.contains, users, itertools.repeat(stream))):
            for array in arrays:
                array.block.use(stream)
        if any(map([stream].__ne__, map(users.__getitem__, self.plan.written))):
            for place in self.plan.written:
                arrays[place].block.use(stream, writing=True)
        results = self._launched(ctx, inputs, times)
        return self.one_by_one(ctx, inputs, times) if results is None else results

    def _launched(self, ctx: LaunchContext, inputs: Sequence[Any], times: int) -> list[CudaArray] | None:
        stream, heap, arrays = ctx.stream, ctx.heap, inputs[: self._in_memory]
        try:
            results, scratch = heap.allocate_all(stream, self._results), heap.scratch(stream, self._scratch)
        except MemoryError:  # a graph needs all its memory at once, and its temporaries in one piece
            return None
        numbers = map(np.ndarray.tobytes, inputs[self._in_memory :])
        table = self._pack(*map(_address, arrays), *numbers, *map(_address, results), scratch.ptr)
        with self._lock:
            # It is out of the cache while in use, so one that an error or Ctrl-C leaves half updated is dropped.
            if graph := self._updated(ctx, heap.graphs.take(key := (self._token, stream.key)), table):
                for _ in range(times):
                    graph.launch(stream.pointer)
                heap.graphs.put(key, graph, graph.nodes)
                return results
        return None

    def _updated(self, ctx: LaunchContext, graph: CudaGraph | None, table: bytes) -> CudaGraph | None:
        if graph is not None:
            try:
                graph.update(table)
                return graph
            except NativeError:
                pass  # cuBLAS may launch other kernels for other addresses, which only a new graph can take
        try:
            ctx.heap.graphs.make_room(len(self.plan.entries))
            return CudaGraph(ctx.heap.index, self.plan, self._places, table)
        except NativeError as error:
            self.works = False
            message = f"jit: launching kernels one by one, as no CUDA graph can be made: {error}"
            warnings.warn(message, RuntimeWarning, 2)
            return None


class CompiledSchedule:
    """Has a plan for each alignment of its inputs, since that decides which kernels can run."""

    def __init__(self, schedule: Schedule, functions: Callable[[Op], Launcher]) -> None:
        self._schedule, self._functions = schedule, functions
        self._numbers = sum(slot.by_value for slot in schedule.inputs)
        self._in_memory = len(schedule.inputs) - self._numbers
        self._replays: dict[bytes, _Replay] = {}

    def _perform(self, ctx: Recorder, *inputs: Array) -> list[CudaArray]:
        return _perform(ctx, self._schedule, self._functions, *inputs)

    def _planned(self, ctx: LaunchContext, key: bytes, inputs: Sequence[Array]) -> _Replay:
        numbers = [each.dtype for each in inputs[self._in_memory :]]
        plan = Plan(ctx, self._perform, [*map(_layout, inputs[: self._in_memory]), *numbers])
        if len(self._replays) >= _MOST_ALIGNMENTS:
            self._replays.pop(next(iter(list(self._replays))), None)
        self._replays[key] = replay = _Replay(ctx, plan, self._in_memory, self._numbers)
        return replay

    def run(self, ctx: LaunchContext, inputs: Sequence[Array], attributes: Attributes) -> Sequence[CudaArray]:
        if replay := self._replays.get(key := bytes(map(_remainder, inputs[: self._in_memory]))):
            return replay.run(ctx, inputs)
        return self._planned(ctx, key, inputs).one_by_one(ctx, inputs, 1)


class CompiledTurns(CompiledSchedule):
    """Its graph is a whole cycle of turns, so nothing in it changes from one launch to the next."""

    def __init__(
        self, schedule: Schedule, functions: Callable[[Op], Launcher], order: Sequence[int], cycle: int
    ) -> None:
        super().__init__(schedule, functions)
        self._order, self._cycle, self._in_memory = order, cycle, self._in_memory + 1

    def _perform(self, ctx: Recorder, *inputs: Array) -> list[CudaArray]:
        gate, *given = inputs
        assert type(gate) is CudaArray
        ctx.gate = gate
        for _ in range(self._cycle):
            maps.fill(ctx, gate, *super()._perform(ctx, *given))  # last, since it may shut the gate
            given[: len(self._order)] = [given[place] for place in self._order]
        return []

    def run(self, ctx: LaunchContext, inputs: Sequence[Array], attributes: Attributes) -> Sequence[CudaArray]:
        key = bytes(map(_remainder, inputs[: self._in_memory]))
        return (self._replays.get(key) or self._planned(ctx, key, inputs)).run(ctx, inputs, attributes["cycles"])
