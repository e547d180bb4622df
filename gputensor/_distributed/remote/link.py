"""A client's end of the coordinator: its place in a namespace, its heartbeat, and its calls."""

from __future__ import annotations

import asyncio
import contextlib
import math
import numbers
import operator
import os
import queue
import socket
import threading
import time
import uuid
import weakref
from typing import Any

import distributed

from ..._core.dispatch import active_transforms, check_host_effect
from ..._core.errors import DeviceError
from ..._version import __version__
from .. import pending
from ..queueing import Queue
from ..worker import on_own_thread
from . import health
from .calls import POLL, Call, any_finished, aside
from .coordinator import Coordinator, Identity

_BEAT = 0.5  # seconds


class BarrierError(DeviceError, threading.BrokenBarrierError):
    """A round of a barrier cannot fill, because a party died, froze, left or stopped waiting."""

    __module__ = "gputensor.cluster"


class BarrierTimeoutError(BarrierError, TimeoutError):
    """A round of a barrier did not fill within the timeout of one of its parties."""

    __module__ = "gputensor.cluster"


def seconds(action: str, timeout: float | None) -> float:
    """A user's timeout, which is infinite if it is None."""
    if timeout is None:
        return math.inf
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"{action}: timeout is a number of seconds or None, not {timeout!r}")
    if not float(timeout) >= 0:
        raise ValueError(f"{action}: timeout must be at least 0, got {timeout}")
    return float(timeout)


def check_name(action: str, name: str) -> str:
    """Also makes sure that the action is not being traced, and so done only once."""
    check_host_effect(f"{action} acts on a cluster, which cannot be traced", "Call it outside the compiled function")
    if not isinstance(name, str):
        raise TypeError(f"{action}: a name is a string, not {name!r}")
    return str.__str__(name)


def catch_up() -> None:
    """Runs what was put off, which must not see what other clients do to a variable once they hear from this one."""
    for transform in active_transforms():
        transform.settle()
    if isinstance(queued := pending.queue.get(), Queue) and not on_own_thread():
        queued.finish()


class Link:
    def __init__(self, client: distributed.Client, namespace: str) -> None:
        self.client, self.namespace = client, namespace
        self.using: set[str] = set()  # the workers that were called, or waited for, since the last heartbeat
        self._who: Identity = uuid.uuid4().hex, client.id, namespace, f"process {os.getpid()} on {socket.gethostname()}"
        self._closed, self._beats = False, 0
        self._farewell: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._wake = asyncio.Event()
        self._ended: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            aside(client.register_plugin, Coordinator()).result(4 * health.SILENCE)
        except Exception as error:
            raise DeviceError(
                f"the scheduler does not take gputensor's plugin ({error!r}); it needs gputensor {__version__}"
            ) from error
        if (theirs := self.call("connect", "version")) != __version__:
            raise DeviceError(
                f"the scheduler has gputensor {theirs}, and this process has {__version__}; install one version on both"
            )
        self.call("connect", "beat", who=self._who, using=())
        beating = weakref.ref(self), client.scheduler, self._who, self._wake, self._farewell
        Call[None](client, self._ended).start(lambda: _beat(*beating))

    def call(self, action: str, handler: str, *, within: float = math.inf, **arguments: object) -> Any:
        """Waits for as long as the scheduler answers heartbeats, or until its reply is well past `within` seconds."""
        self._refuse_if_closed(action)
        finished: queue.SimpleQueue[None] = queue.SimpleQueue()
        call, send = Call[object](self.client, finished), getattr(self.client.scheduler, f"gputensor_{handler}")
        beats, silence, start = self._beats, 0.0, time.monotonic()
        try:
            call.start(lambda: send(**arguments))
            while not any_finished(finished):
                self._refuse_if_closed(action)
                beats, silence = self._beats, silence + POLL if beats == self._beats else 0.0
                is_late = time.monotonic() - start > within and silence > health.SILENCE / 3
                if is_late or silence > 2 * health.SILENCE:
                    raise DeviceError(f"{action}: the scheduler has not answered for {silence:.0f} s")
        finally:
            call.cancel()
        if isinstance(call.error, (OSError, RuntimeError)):
            self._refuse_if_closed(action)
            raise DeviceError(f"{action}: the connection to the scheduler was lost: {call.error!r}") from call.error
        if call.error is not None:
            raise call.error
        return call.value

    def _refuse_if_closed(self, action: str) -> None:
        if self._closed:
            raise DeviceError(f"{action}: this cluster has been closed")
        if self.client.status != "running":
            raise DeviceError(f"{action}: the connection to the scheduler is closed")

    def barrier(self, name: str, parties: int, timeout: float | None) -> None:
        name, limit = check_name("barrier", name), seconds("barrier", timeout)
        if isinstance(parties, bool) or not hasattr(parties, "__index__"):
            raise TypeError(f"barrier: parties is a number of clients or threads, not {parties!r}")
        if not 1 <= (parties := operator.index(parties)) < 1 << 31:
            raise ValueError(f"barrier: parties must be at least 1 and below 2**31, got {parties}")
        catch_up()
        action = f"barrier {name!r}"
        arrival = {"who": self._who, "thread": threading.get_ident(), "name": name, "parties": parties}
        outcome, reason = self.call(action, "barrier", within=limit, **arrival, timeout=limit, patience=health.SILENCE)
        if outcome != "passed":
            kinds = {"refused": ValueError, "timeout": BarrierTimeoutError, "broken": BarrierError}
            raise kinds[outcome](f"{action}: {reason}")

    def close(self, how: str | None = None) -> None:
        """Leaves the namespace. `how` says what went wrong, if others should take this client for lost."""
        if not self._closed:
            self._closed = True
            self._farewell.put(how)
            with contextlib.suppress(RuntimeError, AttributeError, queue.Empty):  # Dask's client or scheduler has gone
                self.client.loop.asyncio_loop.call_soon_threadsafe(self._wake.set)
                self._ended.get(timeout=health.SILENCE / 3 if self.client.status == "running" else 0)


async def _beat(
    link: weakref.ref[Link],
    scheduler: distributed.core.PooledRPCCall,
    who: Identity,
    wake: asyncio.Event,
    farewell: queue.SimpleQueue[str | None],
) -> None:
    """Beats until the link is closed or dropped. One task does it all, so no beat can follow the leaving."""
    while farewell.empty() and (found := link()) is not None and found.client.status != "closed":
        using, found.using = found.using, set()
        with contextlib.suppress(OSError, RuntimeError):  # Dask may yet connect again
            await scheduler.gputensor_beat(who=who, using=list(using.copy()))
            found._beats += 1
        del found
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(wake.wait(), _BEAT)
    await scheduler.gputensor_leave(own=who[0], how=None if farewell.empty() else farewell.get())
