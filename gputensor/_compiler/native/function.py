"""The text of a native function: its control flow, its memory, and its ways back to Python."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ..._backends.cpu.instructions import LlvmFunction
from ..._core.dtypes import DType, HostArray, int64
from ..._core.scalar import Fault, Value
from ..._core.shapes import Shape
from ..._ir.ir import Node

ON_THE_STACK, _LARGEST_FRAME = 512, 1 << 17  # bytes: of one array, and of all
# Each temporary array has a place of its own in the workspace, so a function with many large ones would hold too much.
_ROOMY, _MOST_COPIES = 1 << 28, 12
_BETWEEN_POLLS = 1 << 27  # elements, which take some hundredths of a second
# The words at the start of the workspace. The first four say what the function wants of Python, or what went wrong.
SAVE, RESTORE, CALL, RELEASE, CALLBACK, THREAD = range(4, 10)
POLL = -1
RARELY = ', !prof !{!"branch_weights", i32 1, i32 100000}'


class Workspace(NamedTuple):
    """Of one call: the memory that it shares with Python, and any other that Python has lent it."""

    words: HostArray
    held: dict[object, HostArray]


Request: TypeAlias = Callable[[Workspace], None]


class NotNative(Exception):
    """The program needs something that only the usual kernels can do."""


@dataclass(eq=False)
class Buffer:
    """Memory that no other buffer overlaps, unless neither is written."""

    pointer: str


class Function(LlvmFunction):
    """It runs without the GIL, and returns 1 if it has found an error in its data.

    Attributes:
        sources: For each pointer that it is given: the place of an array among its operands, and an offset in bytes.
        failures: Each error that it may report, and the node to blame.
        requests: What Python does when it is called back.
        scopes: The values that each enclosing block has computed, by their structure.
        node: The one that is being written.
        workspace: Its size in bytes.
        cleared: The words of it that must be 0 at first.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sources: list[tuple[int, int]] = []
        self.failures: list[tuple[Fault, Node | None]] = []
        self.requests: list[Request] = []
        self.scopes: list[dict[Hashable, Value]] = [{}]
        self.node: Node | None = None
        self.workspace, self._largest, self._frame = 128, 0, 0
        self._stack: list[str] = []
        self.cleared: list[int] = []
        self._fuel = self.variable("i64", str(_BETWEEN_POLLS))

    def variable(self, kind: str, initial: str | None = None) -> str:
        self._stack.append(f"  {(name := self.name())} = alloca {kind}, align 64")
        self._stack += [] if initial is None else [f"  store {kind} {initial}, ptr {name}"]
        return name

    def words(self, count: int) -> int:
        """The place of some new ones in the workspace."""
        first = self._reserved((count,), int64) // 8
        self.cleared += range(first, first + count)
        return first

    def word(self, place: int) -> str:
        return self.let(f"getelementptr i64, ptr %workspace, i64 {place}")

    def operand(self, place: int, offset: int = 0) -> Buffer:
        self.sources.append((place, offset))
        return Buffer(f"%m{len(self.sources) - 1}")

    def _reserved(self, shape: Shape, dtype: DType) -> int:
        offset, self._largest = self.workspace, max(self._largest, math.prod(shape) * dtype.itemsize)
        if offset > _ROOMY + _MOST_COPIES * self._largest:
            raise NotNative
        self.workspace += -(-math.prod(shape) * dtype.itemsize // 64) * 64 + 64  # so that sets of the cache differ
        return offset

    def allocate(self, shape: Shape, dtype: DType) -> Buffer:
        if (size := math.prod(shape) * dtype.itemsize) <= ON_THE_STACK and self._frame + size < _LARGEST_FRAME:
            self._frame += size
            return Buffer(self.variable(f"[{max(size, 1)} x i8]"))
        return self.operand(0, self._reserved(shape, dtype))

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Of code that may not run, whose values what follows it cannot use."""
        self.scopes.append({})
        yield
        self.scopes.pop()

    @contextlib.contextmanager
    def when(self, condition: str, *, is_rare: bool = False) -> Iterator[None]:
        label, weights = f"if{next(self._names)}", RARELY * is_rare
        self.do(f"br i1 {condition}, label %{label}, label %{label}.end{weights}")
        self._begin(label)
        with self.scope():
            yield
        self.do(f"br label %{label}.end")
        self._begin(f"{label}.end")

    @contextlib.contextmanager
    def repeating(self, work: int = 0) -> Iterator[Callable[[str], None]]:
        """Gives the function that leaves the loop unless a condition holds. Each turn does about so much work."""
        label = f"while{next(self._names)}"

        def only_while(condition: str) -> None:
            self.do(f"br i1 {condition}, label %{(body := f'body{next(self._names)}')}, label %{label}.end")
            self._begin(body)

        self.do(f"br label %{label}")
        self._begin(label)
        with self.scope():
            yield only_while
        if work:
            self._spend(work)
        self.do(f"br label %{label}")
        self._begin(f"{label}.end")

    def _spend(self, work: int) -> None:
        fuel = self.let(f"sub i64 {self.let(f'load i64, ptr {self._fuel}')}, {work}")
        self.do(f"store i64 {fuel}, ptr {self._fuel}")
        with self.when(self.let(f"icmp slt i64 {fuel}, 0"), is_rare=True):
            self.do(f"store i64 {_BETWEEN_POLLS}, ptr {self._fuel}")
            self._call_back(POLL)  # for Ctrl-C, and for work that is cancelled

    def _leave(self, status: int) -> None:
        self.do(f"ret i32 {status}")
        self._begin(f"dead{next(self._names)}")

    def _report(self, numbers: Sequence[object]) -> None:
        for place, number in enumerate(numbers):
            self.do(f"store i64 {number}, ptr {self.word(place)}")

    def fail(self, fault: Fault, numbers: Sequence[str]) -> None:
        self._report([len(self.failures), *numbers])
        self.failures.append((fault, self.node))
        self._leave(1)

    def _call_back(self, request: int) -> None:
        self._report([request])
        with self.when(self.let("call i1 @python(ptr %workspace)"), is_rare=True):
            self._leave(0)  # with Python's exception set

    def request(self, work: Request) -> None:
        self.requests.append(work)
        self._call_back(len(self.requests) - 1)

    def module(self, data_field: int, first_item: int) -> str:
        """`kernel` is called with the GIL and a tuple of arrays, of which the first is the workspace.

        Args:
            data_field: The word of an array that holds its address.
            first_item: That of a tuple's first item.
        """
        outer = LlvmFunction()

        def word(table: str, place: int) -> str:
            return outer.let(f"getelementptr ptr, ptr {table}, i64 {place}")

        def load(table: str, place: int) -> str:
            return outer.let(f"load ptr, ptr {word(table, place)}")

        def release() -> None:
            outer.do(f"store ptr {outer.let(f'call ptr {load(workspace, SAVE)}()')}, ptr {word(workspace, THREAD)}")

        def acquire() -> None:
            outer.do(f"call void {load(workspace, RESTORE)}(ptr {load(workspace, THREAD)})")

        workspace = "%workspace"
        acquire()
        result = outer.let(f"call ptr {load(workspace, CALL)}(ptr {load(workspace, CALLBACK)})")
        outer.do(f"call void {load(workspace, RELEASE)}(ptr {result})")
        release()
        outer.do(f"ret i1 {outer.let(f'icmp eq ptr {result}, null')}")
        python, outer = outer.lines, LlvmFunction()

        data = {place: load(load("%operands", first_item + place), data_field) for place in {0, *dict(self.sources)}}
        given = [f"ptr {outer.let(f'getelementptr i8, ptr {data[place]}, i64 {at}')}" for place, at in self.sources]
        workspace = data[0]
        release()
        status = outer.let(f"call i32 @body({', '.join([f'ptr {workspace}', *given])})")
        acquire()
        parameters = ", ".join(["ptr %workspace", *(f"ptr noalias %m{place}" for place in range(len(self.sources)))])
        return "\n".join(
            [
                *("define internal i1 @python(ptr %workspace) noinline nounwind {", *python, "}"),
                f"define internal i32 @body({parameters}) noinline nounwind {{",
                *(self.lines[0], *self._stack, *self.lines[1:], "  ret i32 0\n}"),
                *("define i32 @kernel(ptr %operands) nounwind {", *outer.lines, f"  ret i32 {status}\n}}"),
                *sorted(self.declarations),
            ]
        )
