"""Which stream an op runs on, and the order between streams."""

from __future__ import annotations

import ctypes
import gc
import itertools
import threading
from collections import defaultdict

import cupy

from ..._core.blocks import Block, Raised
from ..._core.device import Device
from ..._core.locks import fork_safe_lock
from ..._core.settings import default_device, settings

runtime = cupy.cuda.runtime
LEGACY, PER_THREAD = 1, 2  # CUDA's own handles for its default streams

# For each GPU. Waiting for all of its work is an error while one of its streams is being captured.
captures: defaultdict[int, threading.RLock] = defaultdict(fork_safe_lock)
_thread_numbers = itertools.count(1)


class _Thread(threading.local):
    """A number for each thread. A new thread may get a dead one's identifier while that one's work is still queued."""

    def __init__(self) -> None:
        self.number = next(_thread_numbers)


_thread = _Thread()


def wait_for_device(index: int) -> None:
    with captures[index]:
        cupy.cuda.Device(index).synchronize()


class Stream(tuple[int, int, int]):
    """A stream of one GPU. CuPy's objects for the default streams stand for another on each GPU, or in each thread.

    It is a tuple that identifies the stream, so that comparing streams runs no Python. `key` is the same without
    CuPy's object, `native`, and keeps nothing alive.
    """

    def __new__(cls, device: int, native: cupy.cuda.Stream) -> Stream:
        handle = native.ptr or LEGACY
        return super().__new__(cls, (device, handle, _thread.number if handle == PER_THREAD else 0))

    def __init__(self, device: int, native: cupy.cuda.Stream) -> None:
        self.device, self.native, self.handle, self.key = device, native, self[1], self[:]
        self.pointer = ctypes.c_void_p(native.ptr)

    def record(self) -> cupy.cuda.Event:
        """An event that follows all the work that this stream has been given."""
        with cupy.cuda.Device(self.device):
            event = cupy.cuda.Event(disable_timing=True)
            # The collector finalises a cycle in any order, so a stream may go before the tensors that keep it.
            if destroyed := gc.is_finalized(self.native):
                wait_for_device(self.device)
            # Another thread's default stream has no handle here, but the legacy stream waits for it.
            event.record(cupy.cuda.Stream.null if destroyed or self.handle == PER_THREAD else self.native)
        return event

    def wait_for(self, other: Stream) -> None:
        if other != self:
            event = other.record()
            with cupy.cuda.Device(self.device):
                self.native.wait_event(event)


class _ExternalStream:
    """A raw stream handle in the CUDA stream protocol. It keeps the stream's owner alive."""

    def __init__(self, handle: int, owner: object) -> None:
        self.handle, self.owner = handle, owner

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def from_handle(handle: int, owner: object = None) -> cupy.cuda.Stream:
    if handle in (0, LEGACY):
        return cupy.cuda.Stream.null
    if handle == PER_THREAD:
        return cupy.cuda.Stream.ptds
    return cupy.cuda.Stream.from_external(_ExternalStream(handle, owner))


def adopt(stream: object, device: Device | None) -> tuple[str, cupy.cuda.Stream]:
    if isinstance(stream, cupy.cuda.Stream):
        adopted, index = stream, stream.device_id
    else:
        if isinstance(stream, int) and not isinstance(stream, bool):
            handle = stream
        elif hasattr(stream, "cuda_stream"):  # PyTorch's
            handle = stream.cuda_stream
        elif hasattr(stream, "__cuda_stream__"):
            handle = stream.__cuda_stream__()[1]
        else:
            raise TypeError(f"Context: {stream!r} is not a CUDA stream, an object with __cuda_stream__, or a handle")
        if handle < 0:
            raise ValueError(f"Context: {handle} is not a stream handle")
        adopted, index = from_handle(handle, stream), getattr(stream, "device_index", -1)
    if index < 0:  # the stream does not say
        name = str(device or default_device())
        return name if name != "cpu" else f"cuda:{runtime.getDevice()}", adopted
    if device is not None and str(device) != f"cuda:{index}":
        raise ValueError(f"Context: the stream belongs to cuda:{index}, not to {device}")
    return f"cuda:{index}", adopted


class Selected(Block):
    """Makes a GPU current, with the Context's stream if it has one for that GPU, and yields the stream."""

    __slots__ = ("_displaced", "_index", "_name", "_previous")

    def __init__(self, index: int, name: str) -> None:
        self._index, self._name = index, name
        self._previous: int | None = None
        self._displaced: cupy.cuda.Stream | None = None

    def __enter__(self) -> Stream:
        self._previous = runtime.getDevice()
        runtime.setDevice(self._index)  # even if it is current: a new thread has no context, which the driver needs
        current = cupy.cuda.get_current_stream(self._index)
        stream = settings.get().streams.get(self._name, current)
        if stream is not current:
            # Not `with stream`, which on leaving forgets a stream that the user chose by `use()`.
            self._displaced = current
            stream.use()
        return Stream(self._index, stream)

    def _depth(self) -> int:
        return self._previous is not None

    def _leave(self, kind: Raised) -> None:
        if self._displaced is not None:
            self._displaced.use()
        if self._previous != self._index:
            runtime.setDevice(self._previous)
        self._previous = None
