"""What a gradient's forward sweep keeps for its way back."""

from __future__ import annotations

from typing import TypeVar

from ..._core import dtypes, scalar
from ..._core.scalar import Value
from . import arrays
from .arrays import Address, Buffer, Index
from .function import Function, Variable

Size = TypeVar("Size", Value, int)


def aligned(size: Size) -> Size:
    """Every entry starts at a multiple of 8 bytes, as a GPU needs."""
    return (size + 7) & -8


class Stack:
    def __init__(self, function: Function) -> None:
        self._function, self._room, self._top = function, function.room(), Variable(function)

    def top(self) -> Value:
        return self._top.get()

    def clear(self) -> None:
        self._top.set(0)

    def push(self, size: Value | int) -> Address:
        """That of so many new bytes, which holds until the next push."""
        top = self.top()
        self._room.reserve(end := self._function.fixed(top + size))
        self._top.set(end)
        return Address(self._room.buffer(), Index.of(top))

    def pop(self, size: Value | int) -> Address:
        self._top.set(top := self._function.fixed(self.top() - size))
        return Address(self._room.buffer(), Index.of(top))


class Trail(Stack):
    """The old contents of each run of bytes that is written in a buffer, followed by its offset and its size."""

    def __init__(self, function: Function, buffer: Buffer) -> None:
        super().__init__(function)
        self._buffer = buffer

    def save(self, offset: Index, size: Value) -> None:
        function = self._function
        size = function.fixed(size)
        entry = self.push((length := function.fixed(aligned(size))) + 16)
        function.copy(entry, Address(self._buffer, offset), size)
        end = entry.offset + Index.of(length)
        function.store([(Address(entry.buffer, end), offset.value), (Address(entry.buffer, end + 8), size)])

    def rewind(self, mark: Value) -> None:
        """Undoes the writes since its top was at the mark."""
        function = self._function
        with function.repeating() as only_while:
            only_while(self.top() > mark)
            buffer, end = self.pop(16)
            offset, size = (function.fixed(arrays.loaded(Address(buffer, end + n), dtypes.int64, None)) for n in (0, 8))
            target, source = Address(self._buffer, Index.of(offset)), self.pop(aligned(size))
            with function.when(size == 8):  # one number needs no loop
                function.copy(target, source, scalar.lift(8, dtypes.int64))
            with function.when(size != 8):
                function.copy(target, source, size)
