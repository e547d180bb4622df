"""The plugin that runs on Dask's scheduler. It keeps barriers and entries, and passes requests on to workers.

Dask's `Event`, `Lock` and `Variable` are built in the same way, but none of them notices a client that dies, or can
change a value atomically. A handler runs alone on the event loop until it awaits, which is all the locking here.
"""

from __future__ import annotations

import asyncio
import builtins
import math
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import distributed

from ..._version import __version__
from .barriers import Barriers, Member, Outcome, Party
from .calls import POLL, Packed, while_connected

Key: TypeAlias = tuple[str, str, str]  # the table, the namespace and the name
Entry: TypeAlias = tuple[str, bytes]  # a kind and its bytes. The scheduler reads only numbers
Identity: TypeAlias = tuple[str, str, str, str]  # of a `Cluster`: its own id, its client's, its namespace and a label
NUMBERS = ("int", "float")
_HANDLERS = ("version", "beat", "leave", "barrier", "get", "set", "swap", "add", "delete", "relay")


def number_entry(number: float) -> Entry:
    return ("int", hex(number).encode()) if isinstance(number, int) else ("float", number.hex().encode())


def number_in(entry: Entry) -> float:
    return int(entry[1], 16) if entry[0] == "int" else float.fromhex(entry[1].decode())


@dataclass
class _Connection:
    client: str
    namespace: str
    member: Member
    using: Sequence[str] = ()  # the workers that it has called lately


class Coordinator(distributed.SchedulerPlugin):  # type: ignore[misc]
    name, idempotent = "gputensor", True

    def start(self, scheduler: distributed.Scheduler) -> None:
        self._scheduler = scheduler
        self.connections: dict[str, _Connection] = {}
        self.namespaces: dict[str, Barriers] = {}
        self.entries: dict[Key, Entry] = {}
        self.readers: dict[Key, builtins.set[asyncio.Future[Entry]]] = {}
        scheduler.handlers.update({f"gputensor_{name}": getattr(self, name) for name in _HANDLERS})
        self._clock = asyncio.create_task(self._keep_time())

    async def close(self) -> None:
        self._clock.cancel()

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            for connection in self.connections.values():
                connection.member.silence += POLL  # and no more, if it was the scheduler that stalled
            for barriers in self.namespaces.values():
                barriers.review(time.monotonic())

    def version(self) -> str:
        return __version__

    def _connection(self, who: Identity) -> _Connection | None:
        own, client, namespace, label = who
        if own not in self.connections and client in self._scheduler.clients:
            self.connections[own] = _Connection(client, namespace, member := Member(label))
            self.namespaces.setdefault(namespace, Barriers()).members.add(member)
        return self.connections.get(own)

    def beat(self, who: Identity, using: Sequence[str]) -> None:
        """Joins the namespace, or stays in it."""
        if (connection := self._connection(who)) is not None:
            connection.member.silence, connection.using = 0.0, using
            if using:  # requests are not tasks, so Dask's `idle-timeout` would not count them
                self._scheduler.idle_since = None

    def leave(self, own: str, how: str | None) -> None:
        if (connection := self.connections.pop(own, None)) is not None:
            barriers = self.namespaces[connection.namespace]
            barriers.leave(connection.member, how)
            if not barriers.members:
                del self.namespaces[connection.namespace]

    def remove_client(self, scheduler: distributed.Scheduler, client: str) -> None:
        for own in [own for own, connection in self.connections.items() if connection.client == client]:
            self.leave(own, "died, or ended without closing its cluster")

    def valid_workers_downscaling(
        self, scheduler: distributed.Scheduler, workers: list[distributed.scheduler.WorkerState]
    ) -> list[distributed.scheduler.WorkerState]:
        """An adaptive cluster would take a worker that runs only our requests for an idle one."""
        in_use = {worker for connection in self.connections.values() for worker in connection.using}
        return [worker for worker in workers if worker.address not in in_use]

    async def barrier(
        self,
        comm: distributed.comm.Comm,
        who: Identity,
        thread: int,
        name: str,
        parties: int,
        timeout: float,
        patience: float,
    ) -> Outcome:
        if (connection := self._connection(who)) is None:
            return "broken", "this client has lost its connection to the scheduler"
        outcome: asyncio.Future[Outcome] = asyncio.Future()
        barriers, connection.member.silence = self.namespaces[connection.namespace], 0.0
        party = Party(connection.member, thread, timeout, time.monotonic(), comm.closed, outcome.set_result)
        barriers.arrive(name, parties, patience, party)
        if not outcome.done() and timeout < math.inf:
            await asyncio.wait([outcome], timeout=timeout)
            barriers.review(time.monotonic())
        return await asyncio.shield(outcome)

    async def get(self, comm: distributed.comm.Comm, key: Key, timeout: float) -> Entry | None:
        if key in self.entries or not timeout:
            return self.entries.get(key)
        reader: asyncio.Future[Entry] = asyncio.Future()
        self.readers.setdefault(key, set()).add(reader)
        try:
            await while_connected(comm, asyncio.wait([reader], timeout=timeout if timeout < math.inf else None))
            return reader.result() if reader.done() else None
        finally:
            self.readers[key].discard(reader)
            if not self.readers[key]:
                del self.readers[key]

    def set(self, key: Key, entry: Entry) -> None:
        self.entries[key] = entry
        for reader in self.readers.get(key, ()):
            if not reader.done():
                reader.set_result(entry)

    def delete(self, key: Key) -> bool:
        return self.entries.pop(key, None) is not None

    def swap(self, key: Key, old: Entry | None, new: Entry | None) -> bool:
        """Replaces an entry only if it is still `old`. None stands for no entry."""
        if self.entries.get(key) != old:
            return False
        self.delete(key) if new is None else self.set(key, new)
        return True

    def add(self, key: Key, amount: Entry) -> Entry | None:
        """The sum, or None if these are not two numbers that can be added here."""
        if (entry := self.entries.get(key, number_entry(0)))[0] not in NUMBERS:
            return None
        try:
            self.set(key, number_entry(number_in(entry) + number_in(amount)))
        except OverflowError:
            return None
        return self.entries[key]

    async def relay(self, comm: distributed.comm.Comm, worker: str, request: Packed) -> dict[str, object]:
        """For a client that may not reach the workers. The request and its reply stay serialised here."""
        if worker not in self._scheduler.workers:
            return {"status": "unreachable", "reason": "the scheduler has no such worker"}
        reply: Awaitable[dict[str, object]] = self._scheduler.rpc(worker).gputensor_request(request=request)
        try:
            return await while_connected(comm, reply)
        except OSError as error:
            return {"status": "unreachable", "reason": repr(error)}
