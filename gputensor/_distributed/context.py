"""`Context`, which changes the settings and may open a queue, and `synchronize`, which waits for all queues."""

from __future__ import annotations

import operator
import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._backends import cuda
from .._core.blocks import Block, Raised
from .._core.budget import Budget
from .._core.device import Device, DeviceLike, opened
from .._core.dispatch import active_transforms
from .._core.settings import Settings, default_device, settings
from .._core.threads import context_variable
from . import pending
from .worker import on_own_thread

if TYPE_CHECKING:
    from .queueing import Queue


class _Entered(NamedTuple):
    """How to leave a context. It is not kept in the Context, so threads may share one and it may nest in itself."""

    context: Context
    outer: Settings
    opened: Queue | None


_entries: ContextVar[tuple[_Entered, ...]] = context_variable("gputensor.contexts", ())


def _count(name: str, value: int | None, least: int) -> int | None:
    if value is not None and not hasattr(value, "__index__"):
        raise TypeError(f"Context: {name} must be an integer, not {value!r}")
    if value is not None and operator.index(value) < least:
        raise ValueError(f"Context: {name} must be at least {least}, got {value}")
    return None if value is None else operator.index(value)


class Context(Block):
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
        stream: object = None,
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
        self._is_traceable = stream is threads is memory_limit is None and not asynchronous
        self._queues: weakref.WeakSet[Queue] = weakref.WeakSet()
        self._streams = {} if stream is None else cuda.adopt_stream(stream, self._device)

    @property
    def device(self) -> Device:
        """Where new tensors go inside this context."""
        return self._device or default_device()

    def __enter__(self) -> Context:
        outer = settings.get()
        streams, budgets, queue = {**outer.streams, **self._streams}, outer.budgets, None
        if self._budget is not None:
            places = self.device._backend.components or (self.device,)
            if not all(place._backend.is_local for place in places):
                raise ValueError(f"Context: memory_limit cannot reach another process, where {self.device} is")
            budgets = budgets | {str(x): (*{*budgets.get(str(x), ()), self._budget},) for x in places}
        if self._asynchronous:
            from .queueing import Queue  # which most programs never load

            if not isinstance(current := pending.queue.get(), Queue) or not current.active:
                current = queue = Queue()
            self._queues.add(current)
        device, threads = self._device or outer.device, self._threads or outer.threads
        tf32 = outer.tf32 if self._tf32 is None else bool(self._tf32)
        _entries.set((*_entries.get(), _Entered(self, outer, queue)))
        if queue is not None:
            queue.open()
        settings.set(Settings(device, streams, threads, budgets, tf32))
        return self

    def _depth(self) -> int:
        return [entry.context for entry in _entries.get()].count(self)

    def _leave(self, kind: Raised) -> None:
        if not (entries := _entries.get()):  # it may be left in another task
            return
        _, outer, queue = entries[-1]
        try:
            if queue is not None and (kind is None or issubclass(kind, Exception)):
                queue.finish()
        finally:
            settings.set(outer)
            if queue is not None:
                queue.close()
            _entries.set(entries[:-1])
            if queue is not None:
                queue.wait_for_writes()

    def cancel(self) -> None:
        """Drops the work that is queued. Its results raise `CancelledError`, and later ops run as usual."""
        for queue in list(self._queues):
            queue.cancel()


def synchronize(device: DeviceLike | None = None) -> None:
    """Waits for all work on a device (by default, on every device in use), and raises any error that it met."""
    for transform in active_transforms():
        transform.settle()
    for each in opened() if device is None else [Device(device)]:
        if on_own_thread():  # a user's op must not wait for itself
            if not each._backend.is_local:
                continue
        elif backlog := pending.BACKLOGS.get(each._backend):
            backlog.drain()
        if device is not None or each._backend.death is None:  # a dead worker has no work left
            each._backend.synchronize()
