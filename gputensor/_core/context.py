"""`Context`: the default device, the stream and other settings, per thread and per asyncio task."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from . import pending
from .budget import Budget, Charge
from .device import Device, DeviceLike, backend_package, cpu, opened, process_default
from .dispatch import active_trace
from .worker import on_own_thread


class Settings(NamedTuple):
    device: Device | None
    streams: dict[str, Any]  # by the name of their device
    threads: int | None
    budgets: dict[str, tuple[Budget, ...]]  # likewise
    tf32: bool
    queue: Any  # the one that this context has opened, if it has
    outer: Settings | None


_OUTERMOST = Settings(None, {}, None, {}, False, None, None)
settings: ContextVar[Settings] = ContextVar("gputensor.settings", default=_OUTERMOST)


def _count(name: str, value: Any, least: int) -> int | None:
    if value is not None and not hasattr(value, "__index__"):
        raise TypeError(f"Context: {name} must be an integer, not {value!r}")
    if value is not None and operator.index(value) < least:
        raise ValueError(f"Context: {name} must be at least {least}, got {value}")
    return None if value is None else operator.index(value)


def charge(device: str, size: int, what: Callable[[], str]) -> Charge | None:
    """Allocators call this, and keep the result for as long as the memory is in use."""
    budgets = settings.get().budgets.get(device)
    return Charge(budgets, size, f"{what()} on {device}") if budgets else None


class Context:
    """Settings for the code inside a `with` block. What is left out is inherited.

    Args:
        device: Where new tensors go. Ops still run where their operands are.
        stream: The CUDA stream for ops on its GPU: a CuPy or PyTorch stream, any object with
            `__cuda_stream__`, or a raw handle. A raw handle must outlive the tensors that used it.
        threads: The most threads that one of gputensor's CPU kernels may use.
        memory_limit: The most bytes that tensors made inside may hold on the device. Past it, `MemoryError`.
        asynchronous: Whether ops are queued on their device's own thread, and return at once. The block waits
            for them at its end.
        tf32: Whether a GPU may round the operands of float32 and complex64 matrix products to 11 significant bits,
            which lets it use its tensor cores. Outside any context that says so, it may not.
    """

    __module__ = "gputensor"

    def __init__(
        self,
        device: DeviceLike | None = None,
        *,
        stream: Any = None,
        threads: int | None = None,
        memory_limit: int | None = None,
        asynchronous: bool = False,
        tf32: bool | None = None,
    ) -> None:
        self._device = None if device is None else Device(device)
        self._threads = _count("threads", threads, 1)
        limit = _count("memory_limit", memory_limit, 0)
        self._budget = None if limit is None else Budget(limit)
        self._asynchronous = bool(asynchronous)
        if tf32 is not None and not isinstance(tf32, (bool, np.bool_)):  # a string such as "highest" would be true
            raise TypeError(f"Context: tf32 must be True or False, not {tf32!r}")
        self._tf32 = tf32
        self._queues: weakref.WeakSet[Any] = weakref.WeakSet()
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
        streams, budgets, queue = outer.streams | self._streams, outer.budgets, None
        if self._budget is not None:
            places = self.device._backend.components or (self.device,)
            if not all(place._backend.is_local for place in places):
                raise ValueError(f"Context: memory_limit cannot reach another process, where {self.device} is")
            budgets = budgets | {str(x): (*{*budgets.get(str(x), ()), self._budget},) for x in places}
        if self._asynchronous and not active_trace():  # a trace runs nothing
            if (current := pending.queue.get()) is None or not current.active:
                from .queueing import Queue  # which is built on ops

                (current := (queue := Queue())).open()
            self._queues.add(current)
        device, threads = self._device or outer.device, self._threads or outer.threads
        tf32 = outer.tf32 if self._tf32 is None else bool(self._tf32)
        settings.set(Settings(device, streams, threads, budgets, tf32, queue, outer))
        return self

    def __exit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        own = settings.get()
        settings.set(own.outer or _OUTERMOST)
        if own.queue is not None:
            own.queue.close(interrupted=kind is not None and not issubclass(kind, Exception))

    def cancel(self) -> None:
        """Drops the work that is queued. Its results raise `CancelledError`, and later ops run as usual."""
        for queue in list(self._queues):
            queue.cancel()


def default_device() -> Device:
    """Where new tensors go: the Context's device, else `GPUTENSOR_DEVICE`, else `cuda:0` if it works, else the CPU."""
    return settings.get().device or process_default()


def device_or_default(device: DeviceLike | None) -> Device:
    return default_device() if device is None else Device(device)


def synchronize(device: DeviceLike | None = None) -> None:
    """Waits for all work on a device (by default, on every device in use), and raises any error that it met."""
    for each in opened() if device is None else [Device(device)]:
        if on_own_thread():  # a user's op must not wait for itself
            if not each._backend.is_local:
                continue
        elif each._backend.backlog is not None:
            each._backend.backlog.drain()
        if device is not None or each._backend.death is None:  # a dead worker has no work left
            each._backend.synchronize()


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """Bytes of a device's memory: `in_use` by tensors, its `peak`, `cached` for reuse, and the `total` there is.

    Memory that other libraries own is not counted, nor are CPU tensors under 64 KiB.
    """
    return device_or_default(device)._backend.memory_stats()


def empty_cache() -> None:
    """Gives memory that is kept for reuse back to the system, on every device in use."""
    for device in opened():
        if device._backend.death is None:
            device._backend.empty_cache()
