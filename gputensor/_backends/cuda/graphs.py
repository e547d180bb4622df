"""A plan as a CUDA graph. When addresses or numbers change, only the nodes that have them are updated."""

from __future__ import annotations

import bisect
import contextlib
import ctypes
import functools
import itertools
import operator
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_void_p

import cupy
import numpy as np

from . import streams
from .commands import OPERAND_BYTES, Arguments, Command, KernelLaunch, LibraryCall
from .native import Bound, NativeError, driver
from .plans import Plan

_RELAXED = 2  # CUstreamCaptureMode: a destructor may call CUDA in the middle of a capture
_ALIGNMENT = 256  # as cuBLAS wants of its workspace
_WORTH_BORROWING = 1 << 20
_MOST_PATTERNS = 64
_NO_LOCK = contextlib.nullcontext()


class _Arena:
    """Offsets for blocks that come and go. Each takes the smallest gap that holds it."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # each one's start and end, in order

    def take(self, size: int) -> int:
        if fitting := [(end - start, start, end) for start, end in self._gaps if end - start >= size]:
            _, start, end = min(fitting)
            self._gaps.remove((start, end))
            self.give_back(start + size, end - start - size)
        else:
            start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.size else self.size
            self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        gaps, end = self._gaps, start + size
        if size:
            place = bisect.bisect(gaps, (start, end))
            if place < len(gaps) and gaps[place][0] == end:
                end = gaps.pop(place)[1]
            if place and gaps[place - 1][1] == start:
                start = gaps.pop(place := place - 1)[0]
            gaps.insert(place, (start, end))


def placement(plan: Plan) -> tuple[list[tuple[int, int]], int]:
    """Where each buffer lies, and the scratch memory that this takes.

    A place is an offset into one of the results or, after those, into the scratch. A large temporary borrows a result
    that is first written after its own last use, since a graph has all its results from the start.
    """
    arena, scratch = _Arena(), len(plan.results)
    places = {buffer: (number, 0) for number, buffer in enumerate(plan.results)}
    vacant = {buffer: 0 for buffer in plan.results if plan.buffers[buffer].nbytes >= _WORTH_BORROWING}  # from when
    living: list[tuple[int, int, int]] = []
    for buffer, (layout, (first, last)) in enumerate(zip(plan.buffers, plan.spans)):
        while living and living[0][0] < first:
            arena.give_back(*living.pop(0)[1:])
        if buffer in places:
            continue
        size = -(-layout.nbytes // _ALIGNMENT) * _ALIGNMENT
        lenders = [
            (plan.buffers[result].nbytes, plan.spans[result][0], result)
            for result, since in (vacant.items() if size >= _WORTH_BORROWING else ())
            if since <= first and last < plan.spans[result][0] and layout.nbytes <= plan.buffers[result].nbytes
        ]
        if lenders:
            places[buffer], vacant[min(lenders)[2]] = places[min(lenders)[2]], last + 1
        else:
            places[buffer] = scratch, arena.take(size)
            bisect.insort(living, (last, places[buffer][1], size))
    return [places[buffer] for buffer in range(len(plan.buffers))], arena.size


@functools.cache
def _capturing_stream(device: int) -> cupy.cuda.Stream:
    return cupy.cuda.Stream(non_blocking=True)


class CudaGraph:
    """It is launched with a table of 16-byte entries: the plan's operands, its results, and the scratch's address."""

    def __init__(self, device: int, plan: Plan, places: list[tuple[int, int]], table: bytes) -> None:
        self._handle, self._executable, self._process = c_void_p(), c_void_p(), os.getpid()
        self._child = c_void_p()  # the graph that was captured last
        self._plan = plan  # which keeps the kernels loaded
        self._captures, self._stream = streams.captures[device], c_void_p(_capturing_stream(device).ptr)
        self._launch, self._table, self.nodes = driver().unchecked("cuGraphLaunch"), table, len(plan.entries)
        self._updates: list[list[Bound]] = []  # for each node
        self._patterns: dict[bytes, tuple[list[Bound], bool]] = {}  # by which words of the table have changed
        arguments = self._lay_out(plan, places)
        self._fill(table)
        driver().call("cuGraphCreate", byref(self._handle), 0)
        node = None
        for entry, own in zip(plan.entries, arguments):
            node = self._add(entry.command, own, node)
        driver().call("cuGraphInstantiateWithFlags", byref(self._executable), self._handle, 0)

    def _lay_out(self, plan: Plan, places: list[tuple[int, int]]) -> list[Arguments]:
        """Puts every command's arguments in one array, and notes which of its words come from which of the table."""
        memory, starts, links = bytearray(), [], []
        for node, (command, cells, offsets) in enumerate(plan.entries):
            starts.append(len(memory))
            for cell, offset in zip(cells, offsets):
                word, row = len(memory) // 8, cell - plan.first_operand
                constant = plan.constants[cell - 1] if row < 0 else b""
                memory += (constant or b"").ljust(OPERAND_BYTES, b"\0")  # type: ignore[union-attr]
                if isinstance(offset, bytes):
                    links += [(node, word + half, 2 * row + half, 0) for half in (0, 1) if row >= 0]
                elif cell >= plan.first_buffer:
                    holder, start = places[cell - plan.first_buffer]
                    links.append((node, word, 2 * (plan.first_buffer - plan.first_operand + holder), start + offset))
                elif row >= 0:
                    links.append((node, word, 2 * row, offset))
            memory += command.tail + bytes(-len(command.tail) % OPERAND_BYTES)
        self._words = np.frombuffer(memory, np.int64)
        self._node_of, self._targets, self._sources, self._offsets = np.array(links, np.int64).T.copy()
        ends = [*starts[1:], len(memory)]
        return [(ctypes.c_char * (end - start)).from_buffer(memory, start) for start, end in zip(starts, ends)]

    def _fill(self, table: bytes) -> None:
        self._words[self._targets] = np.frombuffer(table, np.int64)[self._sources] + self._offsets

    def _add(self, command: Command, arguments: Arguments, previous: c_void_p | None) -> c_void_p:
        """Adds a node after the previous one. A straight line is the shape that the driver launches quickest."""
        cuda, after = driver(), (None, 0) if previous is None else (byref(previous), 1)
        if isinstance(command, KernelLaunch):
            parameters = byref(command.node(arguments))
            node = cuda.create("cuGraphAddKernelNode_v2", self._handle, *after, parameters)
            self._updates.append([cuda.bound("cuGraphExecKernelNodeSetParams_v2", self._executable, node, parameters)])
            return node
        assert isinstance(command, LibraryCall)
        child, node = self._child, c_void_p()
        capture = [
            cuda.bound("cuStreamBeginCapture_v2", self._stream, _RELAXED),
            *command.calls(self._stream, arguments),
            cuda.bound("cuStreamEndCapture", self._stream, byref(child)),
        ]
        add = cuda.bound("cuGraphAddChildGraphNode", byref(node), self._handle, *after, child)
        update = cuda.bound("cuGraphExecChildGraphNodeSetParams", self._executable, node, child)
        discard = cuda.bound("cuGraphDestroy", child)
        self._make([*capture, add, discard], captures=True)
        self._updates.append([*capture, update, discard])
        return node

    def _make(self, calls: list[Bound], *, captures: bool) -> None:
        """Python runs nothing between the calls, so no other thread starts to wait for the GPU during a capture."""
        remaining = iter(calls)
        with self._captures if captures else _NO_LOCK:
            if status := next(filter(None, map(operator.call, remaining)), 0):
                name = calls[-1 - operator.length_hint(remaining)].func.__name__  # type: ignore[attr-defined]
                if name.startswith("cublas"):  # which leaves the capture open
                    driver().unchecked("cuStreamEndCapture")(self._stream, byref(self._child))
                if self._child and (name.startswith("cublas") or "ChildGraph" in name):
                    driver().unchecked("cuGraphDestroy")(self._child)
                raise NativeError(name, status)

    def _pattern(self, changed: np.typing.NDArray[np.bool_]) -> tuple[list[Bound], bool]:
        if len(self._patterns) >= _MOST_PATTERNS:
            self._patterns.clear()
        nodes = np.unique(self._node_of[changed[self._sources]]).tolist()
        calls = list(itertools.chain.from_iterable(map(self._updates.__getitem__, nodes)))
        return self._patterns.setdefault(changed.tobytes(), (calls, len(calls) > len(nodes)))

    def update(self, table: bytes) -> None:
        """Launches that are already queued keep what they had. After a failure the graph must not be used."""
        if table != self._table:
            changed = np.frombuffer(table, np.int64) != np.frombuffer(self._table, np.int64)
            calls, captures = self._patterns.get(changed.tobytes()) or self._pattern(changed)
            self._fill(table)
            self._make(calls, captures=captures)
            self._table = table

    def launch(self, stream: c_void_p) -> None:
        if status := self._launch(self._executable, stream):
            raise NativeError("cuGraphLaunch", status)

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing, pid: Callable[[], int] = os.getpid) -> None:
        if finalizing() or pid() != getattr(self, "_process", None):  # Ctrl-C may have cut `__init__` short
            return
        for name, handle in (("cuGraphExecDestroy", self._executable), ("cuGraphDestroy", self._handle)):
            if handle:  # the driver lets launches that are queued finish
                driver().unchecked(name)(handle)
