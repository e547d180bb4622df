"""How a worker serves requests, which reach it over Dask's connections and are not tasks.

One thread does all the computing, a piece at a time, which makes each piece atomic. Waiting for another worker is left
to the event loop, so clients whose exchanges reach the workers in different orders cannot block each other.
"""

from __future__ import annotations

import asyncio
import contextvars
import traceback
import types
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import dask.config
import distributed
from distributed.threadpoolexecutor import ThreadPoolExecutor

from ..._backends.cpu.memory import pool
from ..._core.cancellation import check_cancelled, running
from ..._core.errors import CancelledError, DeviceError
from ..._core.settings import using
from ..._core.tensor import Tensor
from ..reduction_tree import Level, merged
from .calls import POLL, Packed, packed, unpacked, while_connected
from .health import BUSY
from .service import Payload, Sent, Session, _sessions

T = TypeVar("T")
Reply: TypeAlias = dict[str, object]

_thread = ThreadPoolExecutor(1, thread_name_prefix="gputensor")  # Dask's kind does not hold up the process's exit
_begun: set[Job] = set()


class Dropped(NamedTuple):
    """What a client has no more use for. Each request repeats it until one has arrived."""

    tensors: set[int]
    requests: set[int]  # those that it stopped waiting for, which must not run after a later one


class Method(NamedTuple):
    """A call of one of the session's."""

    name: str
    arguments: tuple[object, ...]


class Peer(NamedTuple):
    """Where one of an exchange's requests runs."""

    worker: str
    session: str
    ticket: int


class Exchange(NamedTuple):
    """One worker's part in passing a tensor among several."""

    place: int
    peers: Sequence[Peer]
    plan: Sequence[Level]
    combine: str
    given: Sent | None  # what it starts with, unless it only takes
    number: int | None  # under which it keeps what it ends with, unless it only gives


class Unreachable(DeviceError):
    """A connection to a worker failed, or found no session there. Its scheduler may soon know why."""


class Job:
    """A request on its worker. A peer's tensor, or word that it was given up, may come before the request does."""

    def __init__(self) -> None:
        self.cancelled = False
        self._inbox: defaultdict[int, asyncio.Future[Payload | None]] = defaultdict(asyncio.Future)

    def cancel(self) -> None:
        self.cancelled = True
        while self._inbox:
            if not (awaited := self._inbox.popitem()[1]).done():
                awaited.set_result(None)

    def _check(self) -> None:
        if self.cancelled:
            raise CancelledError("this work was cancelled")

    def deliver(self, turn: int, payload: Payload) -> None:
        if not self.cancelled and not self._inbox[turn].done():
            self._inbox[turn].set_result(payload)

    async def take(self, turn: int) -> Payload:
        self._check()
        payload = await self._inbox[turn]
        self._check()
        del self._inbox[turn]
        assert payload is not None
        return payload

    async def compute(self, session: Session, function: Callable[..., T], *arguments: object) -> T:
        def run() -> T | None:
            running.set(self)
            try:
                check_cancelled()
                with using(session.device):
                    return function(*arguments)
            except CancelledError:
                if not self.cancelled:
                    raise
                return None  # nobody may be left to take the error, whose frames would keep the session alive

        result = await asyncio.get_running_loop().run_in_executor(_thread, contextvars.Context().run, run)
        self._check()
        return cast(T, result)


_jobs: weakref.WeakKeyDictionary[Session, defaultdict[int, Job]] = weakref.WeakKeyDictionary()  # by their tickets


def open_session(name: str, device: str | None, turn: int) -> Session:
    """The one task that a client gives a worker."""
    worker, session = distributed.get_worker(), Session(name, device, turn)
    _jobs[session] = defaultdict(Job)
    worker.handlers.update(gputensor_request=types.MethodType(_serve, worker), gputensor_deliver=_deliver)
    worker.metrics = worker.metrics | {BUSY: lambda _: bool(_begun)}
    if limit := worker.memory_manager.memory_limit:
        pool.restrict(limit)
        if worker.nanny and (fatal := dask.config.get("distributed.worker.memory.terminate")):
            used = worker.monitor.get_process_memory
            pool.headroom = lambda: fatal * limit - used()
    return session


async def _serve(worker: distributed.Worker, comm: distributed.comm.Comm, request: Packed) -> Reply:
    name, ticket, dropped, work = unpacked(request)
    if (session := _sessions.get(name)) is None:
        return {"status": "unreachable", "reason": "it has restarted, or has freed this client's tensors"}
    jobs = _jobs[session]
    for abandoned in dropped.requests:
        jobs[abandoned].cancel()
    job = jobs[ticket]
    try:
        return await while_connected(comm, _perform(worker, session, job, dropped, work))
    finally:
        if not job.cancelled:  # one that was abandoned stays, to turn away what its peers still send
            del jobs[ticket]
        job.cancel()


async def _perform(
    worker: distributed.Worker, session: Session, job: Job, dropped: Dropped, work: Method | Exchange
) -> Reply:
    def begin() -> Any:
        session.drop(dropped.tensors)
        if isinstance(work, Method):
            return getattr(session, work.name)(*work.arguments)
        # A copy, so that what is sent is what is combined, whatever other requests write meanwhile.
        return None if work.given is None else _Partial.of(session.copied(work.given), work, 0)

    try:
        while worker.status == distributed.Status.paused and not job.cancelled:  # as a task would
            await asyncio.sleep(POLL / 5)
        _begun.add(job)
        result = await job.compute(session, begin)
        if isinstance(work, Exchange):
            await _exchange(worker, session, job, work, result)
            result = None
        return {"status": "OK", "result": packed(result)}
    except Exception as error:
        return _failure(error)
    finally:
        _begun.discard(job)


def _failure(error: Exception) -> Reply:
    """The traceback goes as text. As frames, it would keep the operands alive at both ends until a collection."""
    text = "".join(traceback.format_exception(error))
    error.__traceback__ = error.__cause__ = error.__context__ = None
    try:
        unpacked(sent := packed(error))
    except Exception:  # a user's op may raise anything
        sent = packed(RuntimeError(repr(error)))
    return {"status": "error", "error": sent, "traceback": text}


class _Partial(NamedTuple):
    """A worker's value in an exchange, and its bytes if a peer takes it before it changes."""

    tensor: Tensor
    payload: Payload | None

    @classmethod
    def of(cls, x: Tensor, part: Exchange, turn: int) -> _Partial:
        for level in part.plan[turn:]:
            if part.place ^ level.gap in level.takers:
                return cls(x, Payload.of(x._device._backend.to_host(x._array)))
            if part.place in level.takers:
                break
        return cls(x, None)


async def _exchange(
    worker: distributed.Worker, session: Session, job: Job, part: Exchange, own: _Partial | None
) -> None:
    takes = [turn for turn, level in enumerate(part.plan) if part.place in level.takers]

    def take(turn: int, own: _Partial | None, payload: Payload) -> _Partial:
        level = part.plan[turn]
        x = session.loaded(payload, briefly=level.combines)
        x = x if own is None else merged(level, part.place, part.combine, own.tensor, x)
        if turn == takes[-1] and part.number is not None:
            session.held[part.number] = x
        return _Partial.of(x, part, turn + 1)

    for turn, level in enumerate(part.plan):
        if (other := part.place ^ level.gap) in level.takers:
            assert own is not None and own.payload is not None
            await _send(worker, part.peers[other], turn, own.payload)
        if turn in takes:
            own = await job.compute(session, take, turn, own, await job.take(turn))


async def _send(worker: distributed.Worker, peer: Peer, turn: int, payload: Payload) -> None:
    message = packed((peer.session, peer.ticket, turn, payload))
    try:
        await worker.rpc(peer.worker).gputensor_deliver(message=message)
    except OSError as error:
        raise Unreachable(f"the worker {worker.address} cannot reach the worker {peer.worker}: {error!r}") from None


def _deliver(message: Packed) -> None:
    name, ticket, turn, payload = unpacked(message)
    if (session := _sessions.get(name)) is not None:  # or its own request fails
        _jobs[session][ticket].deliver(turn, payload)


def relieve(name: str, tensors: set[int]) -> None:
    """Gives memory back on a worker that Dask has paused for lack of it, and that therefore starts no request."""
    if (session := _sessions.get(name)) is not None:
        _thread.submit(session.drop, tensors)
    pool.shrink(0)
