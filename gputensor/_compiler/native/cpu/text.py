"""The text of a native function in LLVM IR, and its ways back to Python."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ...._backends.cpu.instructions import LlvmFunction
from ...._core.dtypes import HostArray
from ...._core.scalar import Fault
from ...._ir.ir import Node

# The words at the start of the workspace. The first four say what the function wants of Python, or what went wrong.
SAVE, RESTORE, CALL, RELEASE, CALLBACK, THREAD, LAUNCH, POOL, THREADS, WORDS = range(4, 14)
POLL = -1
RARELY = ', !prof !{!"branch_weights", i32 1, i32 100000}'
USUALLY = ', !prof !{!"branch_weights", i32 100000, i32 1}'


class Workspace(NamedTuple):
    """Of one call: the memory that it shares with Python, and any other that Python has lent it."""

    words: HostArray
    held: dict[object, HostArray]


Request: TypeAlias = Callable[[Workspace], None]


class Text(LlvmFunction):
    """The function returns 1 if it has found an error in its data.

    Attributes:
        failures: Each error that it may report, and the node to blame.
        requests: What Python does when it is called back.
        outlined: The functions that the thread pool runs for it.
    """

    node: Node | None = None

    def __init__(self) -> None:
        super().__init__()
        self.failures: list[tuple[Fault, Node | None]] = []
        self.requests: list[Request] = []
        self.outlined: list[str] = []
        self._variables: list[str] = []

    def variable(self, kind: str, initial: str | None = None) -> str:
        self._variables.append(f"  {(name := self.name())} = alloca {kind}, align 64")
        self._variables += [] if initial is None else [f"  store {kind} {initial}, ptr {name}"]
        return name

    def word(self, place: int) -> str:
        return self.let(f"getelementptr i64, ptr %workspace, i64 {place}")

    def read(self, place: int, kind: str = "i64") -> str:
        return self.let(f"load {kind}, ptr {self.word(place)}")

    def body(self) -> list[str]:
        return [self.lines[0], *self._variables, *self.lines[1:]]

    @contextlib.contextmanager
    def branch(self, condition: str, *, is_rare: bool = False) -> Iterator[None]:
        label, weights = f"if{next(self._names)}", RARELY * is_rare
        self.do(f"br i1 {condition}, label %{label}, label %{label}.end{weights}")
        self.begin(label)
        yield
        self.do(f"br label %{label}.end")
        self.begin(f"{label}.end")

    @contextlib.contextmanager
    def cycle(self) -> Iterator[Callable[[str], None]]:
        """Gives the function that leaves the loop unless a condition holds."""
        label = f"while{next(self._names)}"

        def only_while(condition: str) -> None:
            self.do(f"br i1 {condition}, label %{(body := f'body{next(self._names)}')}, label %{label}.end")
            self.begin(body)

        self.do(f"br label %{label}")
        self.begin(label)
        yield only_while
        self.do(f"br label %{label}")
        self.begin(f"{label}.end")

    def _leave(self, status: int) -> None:
        self.do(f"ret i32 {status}")
        self.begin(f"dead{next(self._names)}")

    def _report(self, numbers: Sequence[object]) -> None:
        for place, number in enumerate(numbers):
            self.do(f"store i64 {number}, ptr {self.word(place)}")

    def fail(self, fault: Fault, numbers: Sequence[str]) -> None:
        self._report([len(self.failures), *numbers])
        self.failures.append((fault, self.node))
        self._leave(1)

    def call_back(self, request: int) -> None:
        self._report([request])
        with self.branch(self.let("call i1 @python(ptr %workspace)"), is_rare=True):
            self._leave(0)  # with Python's exception set

    def request(self, work: Request) -> None:
        self.requests.append(work)
        self.call_back(len(self.requests) - 1)

    def module(self, sources: Sequence[tuple[int, int]]) -> str:
        """`kernel` is called with the GIL and a tuple of arrays, of which the first is the workspace.

        Args:
            sources: For each pointer that the body is given: the place of an array, and an offset in bytes.
        """
        outer, data_field, first_item = LlvmFunction(), object.__basicsize__ // 8, tuple.__basicsize__ // 8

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

        data = {place: load(load("%operands", first_item + place), data_field) for place in {0, *dict(sources)}}
        given = [f"ptr {outer.let(f'getelementptr i8, ptr {data[place]}, i64 {at}')}" for place, at in sources]
        workspace = data[0]
        release()
        status = outer.let(f"call i32 @body({', '.join([f'ptr {workspace}', *given])})")
        acquire()
        parameters = ", ".join(["ptr %workspace", *(f"ptr noalias %m{place}" for place in range(len(sources)))])
        return "\n".join(
            [
                *("define internal i1 @python(ptr %workspace) noinline nounwind {", *python, "}"),
                *self.outlined,
                *(f"define internal i32 @body({parameters}) noinline nounwind {{", *self.body(), "  ret i32 0\n}"),
                *("define i32 @kernel(ptr %operands) nounwind {", *outer.lines, f"  ret i32 {status}\n}}"),
                *sorted(self.declarations),
            ]
        )

    @contextlib.contextmanager
    def outline(self, captured: Sequence[tuple[str, str]]) -> Iterator[list[str]]:
        """What is written meanwhile becomes a kernel for the pool, over the range from `%begin` to `%end`.

        It may use these typed names. Afterwards the list holds the kernel, and the operands to call it with.
        """
        name, slots, found = f"@part{len(self.outlined)}", self.variable(f"[{len(captured)} x i64]"), list[str]()
        for place, (kind, each) in enumerate(captured):
            self.do(f"store {kind} {each}, ptr {self.let(f'getelementptr i64, ptr {slots}, i64 {place}')}")
        outer = self.lines, self._variables, self._block
        self.lines, self._variables, self._block = ["entry:"], [], "entry"
        for place, (kind, each) in enumerate(captured):
            self.do(f"{each} = load {kind}, ptr {self.let(f'getelementptr i64, ptr %operands, i64 {place}')}")
        yield found
        start = f"define internal void {name}(ptr %loops, ptr %operands, i64 %begin, i64 %end) noinline nounwind {{"
        self.outlined.append("\n".join([start, *self.body(), "  ret void\n}"]))
        self.lines, self._variables, self._block = outer
        found += [name, slots]
