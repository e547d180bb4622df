"""A command is one launch, complete but for its stream and its operands' addresses or values."""

from __future__ import annotations

import abc
import ctypes
import struct
from collections.abc import Sequence
from ctypes import c_void_p
from typing import TypeAlias

import cupy

from .native import Bound, KernelNode, NativeError, driver

KernelArgument: TypeAlias = int | bytes  # an address, or a number that is passed by value
Dim3: TypeAlias = tuple[int, int, int]
Arguments: TypeAlias = "ctypes.Array[ctypes.c_char]"
OPERAND_BYTES = 16


class Command(abc.ABC):
    """In a graph, it reads its operands from `Arguments`: 16 bytes for each, and then its `tail`."""

    tail = b""

    @abc.abstractmethod
    def issue(self, stream: c_void_p, *operands: KernelArgument) -> None: ...


class LibraryCall(Command):
    """Launches that a library makes, which a graph can get only by capturing them."""

    @abc.abstractmethod
    def calls(self, stream: c_void_p, arguments: Arguments) -> list[Bound]:
        """What issues it, with the operands that are in the arguments at that time."""


class KernelLaunch(Command):
    """`starts` says where each of the kernel's parameters lies in the arguments. Ours take them all as one."""

    def __init__(
        self,
        function: cupy.cuda.Function,
        shape: tuple[Dim3, Dim3, int],
        by_value: Sequence[bool],
        tail: bytes,
        starts: Sequence[int] = (0,),
    ) -> None:
        (grid, block, shared), self.tail = shape, tail
        self._function = function  # which keeps its module loaded
        self._leading = (c_void_p(function.ptr), *grid, *block, shared)
        self._starts = None if tuple(starts) == (0,) else starts
        self._pack = struct.Struct("".join("16s" if each else "Q8x" for each in by_value) + f"{len(tail)}s").pack
        self._pointers, self._launch = ctypes.c_char_p * len(starts), driver().unchecked("cuLaunchKernel")

    def issue(self, stream: c_void_p, *operands: KernelArgument) -> None:
        packed, starts = self._pack(*operands, self.tail), self._starts
        pointers = self._pointers(packed) if starts is None else self._pointers(*[packed[each:] for each in starts])
        if status := self._launch(*self._leading, stream, pointers, None):
            raise NativeError("cuLaunchKernel", status)

    def node(self, arguments: Arguments) -> KernelNode:
        starts = self._starts or (0,)
        pointers = (c_void_p * len(starts))(*[ctypes.addressof(arguments) + each for each in starts])
        return KernelNode(*self._leading, ctypes.cast(pointers, c_void_p))
