"""What a profile is told of each thing that a device runs, and how a device tells the time."""

from __future__ import annotations

import math
import threading
import time
from typing import NamedTuple, Protocol, Self

from .dtypes import DType
from .layout import Strides
from .shapes import Shape
from .symbolic import Line


class Activity(NamedTuple):
    """An op, a kernel or a native loop. Without `lines` it belongs to the line that is running."""

    name: str
    lines: tuple[Line, ...]
    bytes: int  # of its operands and results
    allocated: int  # of its new results
    is_generated: bool = False  # whether the compiler made it, so that only its lines tell it from others of its name


class _Strided(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Strides: ...
    @property
    def dtype(self) -> DType: ...


def distinct_bytes(x: _Strided) -> int:
    """An element that is broadcast counts once."""
    return x.dtype.itemsize * math.prod(size if stride else min(size, 1) for size, stride in zip(x.shape, x.strides))


class Stamp(Protocol):
    """A moment in a device's work."""

    @property
    def track(self) -> str:
        """The thread or stream, on which one thing runs at a time."""

    @property
    def issued(self) -> float:
        """The host's `perf_counter` when the stamp was made. The device may come to it later."""

    def since(self, earlier: Self) -> float:
        """In seconds. It waits until the device has come to both."""


class HostStamp(NamedTuple):
    track: str
    issued: float

    @classmethod
    def now(cls) -> HostStamp:
        return cls(f"thread {threading.get_ident()}", time.perf_counter())

    def since(self, earlier: HostStamp) -> float:
        return self.issued - earlier.issued
