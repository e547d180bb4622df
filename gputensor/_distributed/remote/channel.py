"""A client's requests to a worker, and how long it waits for them."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import itertools
import queue
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import distributed

from ..._core.cancellation import check_cancelled
from ..._core.errors import DeviceError
from . import health
from .calls import POLL, Call, any_finished, aside, packed, unpacked
from .health import Health, Report
from .link import Link
from .serving import Dropped, Exchange, Method, Unreachable, open_session, relieve

_NEWS = 2.0  # seconds that a scheduler is given to learn of a death that broke a connection


class WorkerTraceback(Exception):
    """Where on the worker an error was raised."""


class Channel:
    """One client's session on one worker."""

    def __init__(self, link: Link, worker: str, device: str | None, turn: int) -> None:
        self._link, self.client, self.worker = link, link.client, worker
        self.name, self.health = uuid.uuid4().hex, Health(link.client, worker)
        self.numbers, self.dropped = itertools.count(1), Dropped(set(), set())
        self.was_used = False  # since the last sweep
        self._relief: concurrent.futures.Future[object] | None = None
        self._session: distributed.Future | None = None
        self._refuse_if_dead()
        # As an actor, Dask neither moves it nor spills it.
        options = {"key": f"gputensor_session-{self.name}", "workers": [worker], "retries": 0, "actor": True}
        self._session = self._opened(self.client.submit(open_session, self.name, device, turn, **options))

    def _opened(self, session: distributed.Future) -> distributed.Future:
        start = time.monotonic()
        try:
            while not session.done():
                with contextlib.suppress(TimeoutError):
                    session.exception(POLL)
                    break
                check_cancelled()
                self.look()
                self._watch(time.monotonic() - start)
            if session.status != "finished":
                session.result(2 * health.SILENCE)
        except BaseException as error:
            session.release()
            if isinstance(error, (distributed.KilledWorker, distributed.CancelledError, OSError)):
                self.look()
                self._refuse_if_dead()
                raise DeviceError(f"the worker {self.worker} could not finish a task: {error!r}") from error
            raise
        return session

    def close(self) -> None:
        self.health.death, self._session = self.health.death or "its cluster has been closed", None

    def _is_connected(self) -> bool:
        if self.health.death is None and self.client.status != "running":
            self.health.death = "the connection to its cluster is closed"
        if self.health.death is None and self._session is not None and self._session.cancelled():
            self.health.death = "the connection to its cluster was lost"  # and Dask has made a new one
        return self.health.death is None

    def _refuse_if_dead(self) -> None:
        if not self._is_connected():
            raise DeviceError(f"the worker {self.worker} is gone, and its tensors with it: {self.health.death}")

    def look(self, known: Mapping[str, Report] | None = None) -> bool:
        """Whether the worker is there and is being heard from, by what its scheduler says or has just said."""
        if self._is_connected():
            patience = health.SILENCE
            self.health.look(patience) if known is None else self.health.note(known.get(self.worker), patience)
        return self.health.death is None and self.health.silence is None

    def _watch(self, waited: float) -> None:
        """Raises if the last look found no point in waiting any longer for this worker."""
        self._refuse_if_dead()
        if self.health.paused and (self._relief is None or self._relief.done()):
            tensors = self.dropped.tensors.copy()
            self._relief = aside(self.client.run, relieve, self.name, tensors, workers=[self.worker])
        trouble = self.health.silence or self.health.pause
        if trouble and waited > health.SILENCE / 3:  # what earlier calls found may be about to end
            raise DeviceError(
                f"the worker {self.worker} is not responding: {trouble}. It keeps its tensors, and can be used again "
                "once it responds. If this call writes to a tensor, it may or may not have done so"
            )

    async def _send(self, ticket: int, dropped: Dropped, work: Method | Exchange) -> object:
        request = packed((self.name, ticket, dropped, work))
        try:
            if self.client.direct_to_workers:
                reply = await self.client.rpc(self.worker).gputensor_request(request=request)
            else:
                reply = await self.client.scheduler.gputensor_relay(worker=self.worker, request=request)
        except (OSError, RuntimeError, AttributeError) as error:  # the last two, from a client that is closing
            reply = {"status": "unreachable", "reason": repr(error)}
        if reply["status"] == "unreachable":
            raise Unreachable(
                f"the worker {self.worker} did not answer a call: {reply['reason']}. "
                "If this call writes to a tensor, it may or may not have done so"
            )
        if reply["status"] == "error":
            raise unpacked(reply["error"]) from WorkerTraceback(f"on {self.worker}\n{reply['traceback']}")
        return unpacked(reply["result"])

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of the session."""
        return together([(self, next(self.numbers), Method(method, arguments))])[0]


def _look_at(channels: Sequence[Channel]) -> None:
    """One question to the scheduler serves them all."""
    first, *others = channels
    if first._is_connected() and (found := first.health.look(health.SILENCE)) is not None:
        for channel in others:
            channel.look(found)
    for channel in channels:
        channel._refuse_if_dead()


def _await_news(channels: Sequence[Channel]) -> None:
    """Raises if a connection broke because its worker died."""
    deadline = time.monotonic() + _NEWS
    while time.monotonic() < deadline:
        _look_at(channels)
        time.sleep(POLL / 5)


def _wait(channels: Sequence[Channel], calls: Sequence[Call[object]], finished: queue.SimpleQueue[None]) -> None:
    start = time.monotonic()
    while True:
        waiting = [channel for channel, call in zip(channels, calls) if not call.done]  # first, to miss no error
        for call in calls:
            if isinstance(call.error, Unreachable):
                _await_news(channels)
                raise DeviceError(str(call.error))
            if call.error is not None:
                raise call.error
        if not waiting:
            return
        if not any_finished(finished):
            waiting[0]._link.using.update(channel.worker for channel in waiting)
            _look_at(waiting)
            if finished.empty():
                for channel in waiting:
                    channel._watch(time.monotonic() - start)


def together(requests: Sequence[tuple[Channel, int, Method | Exchange]]) -> list[object]:
    """Sends each piece of work under its ticket, and waits for them all. The first failure gives up the others."""
    channels = [channel for channel, _, _ in requests]
    for channel in channels:
        channel._refuse_if_dead()
    finished: queue.SimpleQueue[None] = queue.SimpleQueue()
    calls = [Call[object](channel.client, finished) for channel in channels]
    told = [Dropped(channel.dropped.tensors.copy(), channel.dropped.requests.copy()) for channel in channels]
    try:
        for (channel, ticket, work), call, dropped in zip(requests, calls, told):
            channel.was_used = True
            channel._link.using.add(channel.worker)
            call.start(functools.partial(channel._send, ticket, dropped, work))
        _wait(channels, calls, finished)
    except BaseException:
        for (channel, ticket, work), call in zip(requests, calls):
            # An op's own error ends its request, but a failed exchange may still be sent a peer's tensor.
            if not call.done or isinstance(work, Exchange) or isinstance(call.error, Unreachable):
                channel.dropped.requests.add(ticket)
            call.cancel()
            call.error = None  # or its traceback would keep the operands alive, in a cycle
        raise
    for channel, dropped in zip(channels, told):
        channel.health.recover()
        channel.dropped.tensors.difference_update(dropped.tensors)
        channel.dropped.requests.difference_update(dropped.requests)
    return [call.value for call in calls]
