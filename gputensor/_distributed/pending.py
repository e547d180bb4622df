"""The array of a tensor whose op is still queued, or has failed."""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import NoReturn

from .._core.backend import Array, Backend
from .._core.cancellation import running
from .._core.device import Device
from .._core.dispatch import Transform
from .._core.errors import CancelledError, NotReady
from .._core.layout import Strides
from .._core.placeholder import Placeholder
from .._core.threads import context_variable
from .worker import Task, Worker

_MOST_UNSEEN = 64  # each keeps its operands alive

queue: ContextVar[Transform | None] = context_variable("gputensor.queue", None)  # of the context that is open
unseen: dict[int, tuple[object, BaseException]] = {}  # failures that nobody has been told of, each with its backlog


def reported(error: BaseException) -> BaseException:
    """Notes that the user is told of this failure, so that `synchronize` neither repeats it nor keeps it alive."""
    unseen.pop(id(error), None)
    return error


class Pending(Placeholder):
    """When its task succeeds, the tensor gets the real array in its place."""

    __slots__ = ("array", "task")
    concrete = True
    task: Task[None]
    array: Array  # the real one, for any other tensor that was made over this

    @property
    def strides(self) -> Strides:
        if (current := queue.get()) is None or not current.active or running.get():  # a launch would not be queued
            self.refuse()
        return self._strides

    def wait(self, *, raising: bool = True) -> None:
        self.task.wait()
        if raising and self.task.error is not None:
            reported(self.task.error)
            self.task.result()

    def refuse(self) -> NoReturn:
        self.wait()
        raise NotReady("a tensor of another thread's asynchronous context was not ready; call gt.synchronize() first")


class Backlog:
    """What has been queued for one device."""

    def __init__(self, name: str) -> None:
        self.worker = Worker(f"gputensor {name}")

    def _failures(self) -> list[BaseException]:
        return [error for backlog, error in list(unseen.values()) if backlog is self]

    def note(self, error: Exception) -> None:
        if not isinstance(error, CancelledError):
            unseen[id(error)] = self, error
            for dropped in self._failures()[_MOST_UNSEEN:-1]:  # the first are the likeliest causes
                reported(dropped)

    def drain(self) -> None:
        """Waits for all of it, and raises the first failure that nobody has seen."""
        self.worker.submit(Task(lambda: None)).wait()
        for error in self._failures():
            raise reported(error)


BACKLOGS: weakref.WeakKeyDictionary[Backend, Backlog] = weakref.WeakKeyDictionary()


def backlog_of(device: Device) -> Backlog:
    return BACKLOGS.get(device._backend) or BACKLOGS.setdefault(device._backend, Backlog(str(device)))
