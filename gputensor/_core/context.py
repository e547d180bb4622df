"""`Context`: the default device, the stream and the thread count, per thread and per asyncio task."""

from __future__ import annotations

import operator
from contextvars import ContextVar
from typing import Any, NamedTuple

from .device import Device, DeviceLike, backend_package, cpu, opened, process_default


class Settings(NamedTuple):
    device: Device | None
    streams: dict[str, Any]  # by the name of their device
    threads: int | None
    outer: Settings | None


_OUTERMOST = Settings(None, {}, None, None)
settings: ContextVar[Settings] = ContextVar("gputensor.settings", default=_OUTERMOST)


class Context:
    """Settings for the code inside a `with` block. What is left out is inherited.

    Args:
        device: Where new tensors go. Ops still run where their operands are.
        stream: The CUDA stream for ops on its GPU: a CuPy or PyTorch stream, any object with
            `__cuda_stream__`, or a raw handle. A raw handle must outlive the tensors that used it.
        threads: The most threads that one of gputensor's CPU kernels may use.
    """

    __module__ = "gputensor"

    def __init__(self, device: DeviceLike | None = None, *, stream: Any = None, threads: int | None = None) -> None:
        self._device = None if device is None else Device(device)
        if threads is not None and not hasattr(threads, "__index__"):
            raise TypeError(f"Context: threads must be an integer, not {threads!r}")
        self._threads = None if threads is None else operator.index(threads)
        if self._threads is not None and self._threads < 1:
            raise ValueError(f"Context: threads must be at least 1, got {threads}")
        self._streams: dict[str, Any] = {}
        if stream is not None:
            if self._device is cpu():
                raise ValueError("Context: the CPU has no streams; leave out stream= or choose a CUDA device")
            name, adopted = backend_package("cuda").adopt_stream(stream, self._device)
            self._streams[name] = adopted

    @property
    def device(self) -> Device:
        """Where new tensors go inside this context."""
        return self._device or default_device()

    def __enter__(self) -> Context:
        # The way back is kept with the settings, so threads may share one Context and it may nest in itself.
        outer = settings.get()
        streams = outer.streams | self._streams
        settings.set(Settings(self._device or outer.device, streams, self._threads or outer.threads, outer))
        return self

    def __exit__(self, *_: object) -> None:
        settings.set(settings.get().outer or _OUTERMOST)


def default_device() -> Device:
    """Where new tensors go: the Context's device, else `GPUTENSOR_DEVICE`, else `cuda:0` if it works, else the CPU."""
    return settings.get().device or process_default()


def device_or_default(device: DeviceLike | None) -> Device:
    return default_device() if device is None else Device(device)


def synchronize(device: DeviceLike | None = None) -> None:
    """Waits for all work on a device (by default, on every device in use), and raises any error that it met."""
    for each in opened() if device is None else [Device(device)]:
        each._backend.synchronize()


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """Bytes of a device's memory: `in_use` by tensors, its `peak`, `cached` for reuse, and the `total` there is.

    Memory that other libraries own is not counted, nor are CPU tensors under 64 KiB.
    """
    return device_or_default(device)._backend.memory_stats()


def empty_cache() -> None:
    """Gives memory that is kept for reuse back to the system, on every device in use."""
    for device in opened():
        device._backend.empty_cache()
