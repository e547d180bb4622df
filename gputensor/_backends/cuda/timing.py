"""For a profile: events that time work on the GPU, and NVTX ranges that name it for Nsight."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import cupy

from ..._core.blocks import Block, Raised
from .launch import LaunchContext
from .native import is_capturing
from .streams import LEGACY

nvtx = cupy.cuda.nvtx


class EventStamp(NamedTuple):
    track: str
    issued: float
    event: cupy.cuda.Event
    on_device: Callable[..., Any]  # calls a function of a `LaunchContext`, with the event's GPU current

    def since(self, earlier: EventStamp) -> float:
        def elapsed(ctx: LaunchContext) -> float:
            earlier.event.synchronize()
            self.event.synchronize()
            return float(cupy.cuda.get_elapsed_time(earlier.event, self.event)) / 1000

        return float(self.on_device(elapsed))


def stamp(ctx: LaunchContext, on_device: Callable[..., Any]) -> EventStamp | None:
    """None while the user captures the stream, when nothing runs and an event could never be read."""
    stream = ctx.stream
    if stream.handle != LEGACY and is_capturing(stream.pointer):
        return None
    event = cupy.cuda.Event()
    event.record(stream.native)
    track = "default stream" if stream.handle == LEGACY else f"stream {stream.handle:#x}"
    return EventStamp(track, time.perf_counter(), event, on_device)


class Range(Block):
    __slots__ = ("_is_open", "_label")

    def __init__(self, label: str) -> None:
        self._label, self._is_open = label, False

    def __enter__(self) -> None:
        if nvtx.available:  # CuPy can be built without it
            self._is_open = True
            nvtx.RangePush(self._label)

    def _depth(self) -> int:
        return self._is_open

    def _leave(self, kind: Raised) -> None:
        if self._is_open:
            self._is_open = False
            nvtx.RangePop()
