"""A native function's statements in LLVM IR, and the call of it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...._backends.cpu import compiler, openblas, products, threads
from ...._backends.cpu.launch import default_threads
from ...._backends.cpu.memory import pool
from ...._core import backend, dtypes
from ...._core.cancellation import check_cancelled
from ...._core.dtypes import DType, HostArray
from ...._core.scalar import Scalar, Value
from ...._core.settings import settings
from ...._core.shapes import Shape, Spec
from ...._ir.ir import Node
from ...._ops.products import matmul
from ..arrays import SMALL, Address, Buffer, Extents, Index, Memory
from ..function import Function, OnlyWhile, Reduce, Stores
from . import calls, text
from .elements import Scalars
from .sweeps import Sweeps
from .text import Text, Workspace

_LARGEST_FRAME = 1 << 17  # bytes
_BETWEEN_POLLS = 1 << 27  # elements, which take some hundredths of a second
_FIRST_ROOM = 1 << 12  # bytes


class _Room:
    """Python lends it, and more when that runs out. Its words are its address, its size, and the size that it needs."""

    def __init__(self, function: CpuFunction) -> None:
        self._text, self._word, self._usual = function.text, function.words(3), _FIRST_ROOM

    def _grow(self, workspace: Workspace) -> None:
        words = workspace.words[self._word : self._word + 3]
        # The next call starts with as much as this one came to need.
        size = self._usual = max(self._usual, 4 * int(words[1]), int(words[2]))
        memory = pool.allocate((size,), dtypes.uint8)
        if (old := workspace.held.get(self)) is not None:
            memory[: old.size] = old
        workspace.held[self], words[:2] = memory, (memory.ctypes.data, size)

    def reserve(self, size: Value) -> None:
        own, needed = self._text, Scalars(self._text).evaluate(size)
        with own.branch(own.let(f"icmp sgt i64 {needed}, {own.read(self._word + 1)}"), is_rare=True):
            own.do(f"store i64 {needed}, ptr {own.word(self._word + 2)}")
            own.request(self._grow)

    def buffer(self) -> Buffer:
        return Buffer(self._text.read(self._word, "ptr"))


def _api(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


class CpuFunction(Function):
    def __init__(self) -> None:
        self.text = Text()
        super().__init__()
        self.lines, self._sweeps = self.text.lines, Sweeps(self.text)
        self._sources: list[tuple[int, int]] = []
        self._cleared: list[int] = []  # the words that must be 0 at first
        self._products: list[tuple[int, Callable[[int], products.Job]]] = []  # the word for each one's job
        self._frame, self._fuel = 0, self.text.variable("i64", str(_BETWEEN_POLLS))
        self._reserved(8 * text.WORDS)

    @property
    def node(self) -> Node | None:
        return self.text.node

    @node.setter
    def node(self, node: Node | None) -> None:
        self.text.node = node

    def words(self, count: int) -> int:
        """The place of some new ones in the workspace."""
        first = self._reserved(8 * count) // 8
        self._cleared += range(first, first + count)
        return first

    def operand(self, place: int, offset: int = 0) -> Buffer:
        self._sources.append((place, offset))
        return Buffer(f"%m{len(self._sources) - 1}")

    def allocate(self, shape: Shape, dtype: DType) -> Buffer:
        if (size := math.prod(shape) * dtype.itemsize) <= SMALL and self._frame + size < _LARGEST_FRAME:
            self._frame += size
            return Buffer(self.text.variable(f"[{max(size, 1)} x i8]"))
        return self.operand(0, self._reserved(size))

    def register(self) -> Buffer:
        return Buffer(self.text.variable("i64", "0"))

    def room(self) -> _Room:
        return _Room(self)

    def _evaluated(self, values: Sequence[Value]) -> list[str]:
        return [*map(Scalars(self.text).evaluate, values)]

    def store(self, stores: Stores) -> None:
        Scalars(self.text).store_all(stores)

    def copy(self, target: Address, source: Address, size: Value) -> None:
        scalars = Scalars(self.text)
        given = ("ptr", scalars.pointer(target)), ("ptr", scalars.pointer(source)), ("i64", scalars.evaluate(size))
        self.text.call("void", "llvm.memcpy.p0.p0.i64", *given, ("i1", "false"))

    def fill(self, address: Address, element: Scalar, counters: Sequence[Value]) -> None:
        self._sweeps.fill(address, element, counters)

    def reduce(self, reduce: Reduce) -> None:
        self._sweeps.reduce(reduce, lambda size: self.operand(0, self._reserved(size)))

    def call(self, node: Node, memories: Sequence[Memory], extents: Sequence[Extents]) -> None:
        own, scalars = self.text, Scalars(self.text)
        pointers = [scalars.pointer(x.address([Index()] * x.ndim)) for x in memories]
        if node.op is matmul and all(end is None for each in extents for end in each):
            job_for = functools.partial(
                products.job, *((x.shape, x.strides, x.dtype) for x in memories[:2]), node.shape
            )
            if (job := job_for(1)) is not None and not job.swapped:
                return self._multiply(pointers, job_for, math.prod(node.shape) * memories[0].shape[-1])  # type: ignore[arg-type]
        places = itertools.count(first := self.words(sum(1 + each.ndim for each in memories)))
        for memory, pointer, ends in zip(memories, pointers, extents):
            own.do(f"store ptr {pointer}, ptr {own.word(next(places))}")
            for size, end in itertools.zip_longest(memory.shape, ends):
                own.do(f"store i64 {size if end is None else scalars.evaluate(end)}, ptr {own.word(next(places))}")
        own.request(functools.partial(calls.run, node, first, memories))
        self.calls.append(node)

    def _multiply(self, pointers: Sequence[str], job_for: Callable[[int], products.Job], work: int) -> None:
        """The kernel wants NumPy's arrays, and reads only the field that holds each one's address."""
        own, place = self.text, self.words(1)
        fields, arrays = own.variable("[3 x ptr]"), own.variable("[3 x ptr]")
        for n, pointer in enumerate(pointers):
            own.do(f"store ptr {pointer}, ptr {(field := own.at(fields, (n, 8)))}")
            own.do(f"store ptr {own.at(field, (-1, object.__basicsize__))}, ptr {own.at(arrays, (n, 8))}")
        job = own.read(place, "ptr")
        self._sweeps.launch(job, arrays, own.let(f"load i64, ptr {own.at(job, (threads.HELPERS, 8))}"), work)
        self._products.append((place, job_for))

    @contextlib.contextmanager
    def when(self, condition: Value, *, is_rare: bool = False) -> Iterator[None]:
        with self.text.branch(*self._evaluated([condition]), is_rare=is_rare), self.scope():
            yield

    @contextlib.contextmanager
    def repeating(self, work: int = 0) -> Iterator[OnlyWhile]:
        own = self.text
        with own.cycle() as only_while:
            with self.scope():
                yield lambda condition: only_while(*self._evaluated([condition]))
            if work:
                fuel = own.let(f"sub i64 {own.let(f'load i64, ptr {self._fuel}')}, {work}")
                own.do(f"store i64 {fuel}, ptr {self._fuel}")
                with own.branch(own.let(f"icmp slt i64 {fuel}, 0"), is_rare=True):
                    own.do(f"store i64 {_BETWEEN_POLLS}, ptr {self._fuel}")
                    own.call_back(text.POLL)  # for Ctrl-C, and for work that is cancelled

    @contextlib.contextmanager
    def loops(self, counters: Sequence[Value]) -> Iterator[None]:
        with self._sweeps.loops(counters), self.scope() if counters else contextlib.nullcontext():
            yield

    def source(self) -> str:
        return self.text.module(self._sources)

    @functools.cached_property
    def _kernel(self) -> tuple[Callable[[tuple[object, ...]], int], HostArray, object]:
        (code,) = compiler.compile_functions(self.source(), "kernel", optimise=True)
        names = "PyEval_SaveThread", "PyEval_RestoreThread", "PyObject_CallNoArgs", "Py_DecRef"
        return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object)(code), np.array([*map(_api, names)], np.uint64), code

    def run(
        self,
        inputs: Sequence[backend.Array],
        written: Sequence[int],
        results: Sequence[Spec],
        extras: Sequence[backend.Array],
    ) -> list[HostArray]:
        (kernel, api, _), words = self._kernel, pool.allocate((self.workspace // 8,), dtypes.uint64)
        made, workspace, jobs = [pool.allocate(*spec) for spec in results], Workspace(words, {}), []
        words[self._cleared] = 0

        def callback() -> None:
            check_cancelled()
            if (request := int(words[:1].view(np.int64)[0])) != text.POLL:
                self.text.requests[request](workspace)

        words[text.SAVE : text.CALLBACK], words[text.CALLBACK] = api, id(callback)
        if self._sweeps.shares:
            count = min(settings.get().threads or default_threads(), 1024)
            words[text.LAUNCH : text.WORDS] = *threads.pool().addresses, count
            jobs = [job_for(count) for _, job_for in self._products]
            words[[place for place, _ in self._products]] = [np.frombuffer(x.words, np.uint8).ctypes.data for x in jobs]
        with (openblas.find() if any(job.blas for job in jobs) else None) or contextlib.nullcontext():
            has_failed = kernel((words, *inputs, *made, *extras))
        if has_failed:
            place, *numbers = words[:4].view(np.int64).tolist()
            fault, node = self.text.failures[place]
            error = fault.filled(numbers)
            if node is not None:
                node.blame(error)
            raise error
        return made
