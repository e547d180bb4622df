"""What a gradient's forward sweep keeps for its way back. Python lends the memory, and more when that runs out."""

from __future__ import annotations

from ..._backends.cpu.memory import pool
from ..._core import dtypes
from .function import Buffer, Function, Workspace

_FIRST = 1 << 12  # bytes


class Stack:
    """Its words in the workspace are its address, its capacity, and the size that it needs."""

    def __init__(self, function: Function) -> None:
        self._function, self._word = function, function.words(3)
        self._top, self._usual = function.variable("i64", "0"), _FIRST

    def _grow(self, workspace: Workspace) -> None:
        words = workspace.words[self._word : self._word + 3]
        # The next call starts with as much as this one came to need.
        size = self._usual = max(self._usual, 4 * int(words[1]), int(words[2]))
        memory = pool.allocate((size,), dtypes.uint8)
        if (old := workspace.held.get(self)) is not None:
            memory[: old.size] = old
        workspace.held[self], words[:2] = memory, (memory.ctypes.data, size)

    def top(self) -> str:
        return self._function.let(f"load i64, ptr {self._top}")

    def clear(self) -> None:
        self._function.do(f"store i64 0, ptr {self._top}")

    def _at(self, offset: str) -> str:
        let = self._function.let
        return let(f"getelementptr i8, ptr {let(f'load ptr, ptr {self._function.word(self._word)}')}, i64 {offset}")

    def push(self, size: object) -> str:
        """The address of so many new bytes, which holds until the next push."""
        function, let, top = self._function, self._function.let, self.top()
        end, capacity = let(f"add i64 {top}, {size}"), let(f"load i64, ptr {function.word(self._word + 1)}")
        with function.when(let(f"icmp sgt i64 {end}, {capacity}"), is_rare=True):
            function.do(f"store i64 {end}, ptr {function.word(self._word + 2)}")
            function.request(self._grow)
        function.do(f"store i64 {end}, ptr {self._top}")
        return self._at(top)

    def pop(self, size: object) -> str:
        self._function.do(f"store i64 {(top := self._function.let(f'sub i64 {self.top()}, {size}'))}, ptr {self._top}")
        return self._at(top)


class Trail(Stack):
    """The old contents of each run of bytes that is written in a buffer, followed by its offset and its size."""

    def __init__(self, function: Function, buffer: Buffer) -> None:
        super().__init__(function)
        self._buffer = buffer

    def _copy(self, target: str, source: str, size: str) -> None:
        given = ("ptr", target), ("ptr", source), ("i64", size), ("i1", "false")
        self._function.call("void", "llvm.memcpy.p0.p0.i64", *given)

    def save(self, offset: str, size: str) -> None:
        let = self._function.let
        entry = self.push(let(f"add i64 {size}, 16"))
        self._copy(entry, let(f"getelementptr i8, ptr {self._buffer.pointer}, i64 {offset}"), size)
        end = let(f"getelementptr i8, ptr {entry}, i64 {size}")
        for place, number in enumerate((offset, size)):
            self._function.do(f"store i64 {number}, ptr {let(f'getelementptr i64, ptr {end}, i64 {place}')}, align 1")

    def rewind(self, mark: str) -> None:
        """Undoes the writes since its top was at the mark."""
        function, let = self._function, self._function.let
        with function.repeating() as only_while:
            only_while(let(f"icmp sgt i64 {self.top()}, {mark}"))
            end = self.pop(16)
            offset, size = (
                let(f"load i64, ptr {let(f'getelementptr i64, ptr {end}, i64 {n}')}, align 1") for n in (0, 1)
            )
            target, source = let(f"getelementptr i8, ptr {self._buffer.pointer}, i64 {offset}"), self.pop(size)
            for test, known in ("eq", "8"), ("ne", size):  # one number needs no call
                with function.when(let(f"icmp {test} i64 {size}, 8")):
                    self._copy(target, source, known)
