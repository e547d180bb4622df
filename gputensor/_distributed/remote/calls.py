"""Both ends of a call over one of Dask's connections. A caller gives up by closing it, as its death does."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from pickle import PickleBuffer
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

import distributed
import numpy as np
from distributed.protocol import pickle, to_serialize

from ..._core.cancellation import check_cancelled

P = ParamSpec("P")
T = TypeVar("T")
Packed: TypeAlias = Sequence[object]
POLL = 0.25  # seconds between looks at whether a wait still makes sense
_INLINE = 1 << 16  # bytes


class Call(Generic[T]):
    """A coroutine on a client's event loop, which another thread waits for.

    Unlike `Client.sync` and `concurrent.futures`, it holds no lock that Ctrl-C could leave the event loop waiting for.
    """

    def __init__(self, client: distributed.Client, finished: queue.SimpleQueue[None]) -> None:
        self._loop: asyncio.AbstractEventLoop = client.loop.asyncio_loop
        self._finished = finished
        self._task: asyncio.Task[T] | None = None
        self.error: BaseException | None = None
        self.done = False

    def start(self, function: Callable[[], Coroutine[object, object, T]]) -> None:
        def begin() -> None:
            self._task = self._loop.create_task(function())
            self._task.add_done_callback(self._end)

        try:
            self._loop.call_soon_threadsafe(begin)
        except RuntimeError:  # the loop has stopped
            self._end(None)

    def _end(self, task: asyncio.Task[T] | None) -> None:
        if task is None or task.cancelled():
            self.error = ConnectionError("the client has been closed")
        elif (error := task.exception()) is not None:
            self.error = error
        else:
            self.value = task.result()
        self._task, self.done = None, True
        self._finished.put(None)

    def cancel(self) -> None:
        if not self.done:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())


def any_finished(finished: queue.SimpleQueue[None]) -> bool:
    """Waits a short while for a call to end."""
    try:
        finished.get(timeout=POLL)
    except queue.Empty:
        check_cancelled()
        return False
    return True


def aside(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> concurrent.futures.Future[T]:
    """Starts a call of Dask's that would wait for a frozen process for as long as its socket stays open."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments, **options))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="gputensor call", daemon=True).start()
    return outcome


async def while_connected(comm: distributed.comm.Comm, work: Awaitable[T]) -> T:
    """Does a handler's work, and cancels it if the caller goes. Dask would let it run on."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        if comm.closed():
            scope.reschedule(loop.time())
        else:
            timer = loop.call_later(POLL, look)

    timer = loop.call_later(POLL, look)
    try:
        async with asyncio.timeout(None) as scope:
            return await work
    except TimeoutError:
        if scope.expired():
            raise distributed.comm.CommClosedError("the caller has gone") from None
        raise
    finally:
        timer.cancel()


def packed(value: object) -> Packed:
    """A value as part of a message. Dask's serialisers are slow, so they get only the large arrays."""
    buffers: list[PickleBuffer] = []
    pickled = pickle.dumps(value, buffer_callback=buffers.append)
    arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
    return [pickled, *(x.tobytes() if x.size <= _INLINE else to_serialize(x) for x in arrays)]


def unpacked(parts: Packed) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])
