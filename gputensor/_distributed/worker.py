"""A thread that does tasks in order. It is a daemon, so it never keeps the interpreter from exiting."""

from __future__ import annotations

import collections
import contextvars
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .._core.cancellation import check_cancelled, running
from .._core.dispatch import innermost
from .._core.errors import CancelledError

T = TypeVar("T")
MOST_WAITING = 256
_IDLE_SECONDS = 1.0

_thread = threading.local()


def on_own_thread() -> bool:
    """Whether this is a `Worker`'s thread. It holds even in a user's op, which sees no settings."""
    return getattr(_thread, "serves", False)


class Task(Generic[T]):
    """It runs with the settings of the code that made it, but under no transform."""

    def __init__(self, function: Callable[[], T], when_done: Callable[[Task[T]], None] | None = None) -> None:
        self._work = (contextvars.copy_context(), function, when_done)
        self._finished, self._claim = threading.Event(), threading.Lock()
        self._process = os.getpid()
        self.error: BaseException | None = None
        self.cancelled = False

    @property
    def done(self) -> bool:
        return self._finished.is_set()

    def _call(self) -> T:
        innermost.set(None)
        running.set(self)
        return self._work[1]()

    def _finish(self, error: BaseException | None) -> None:
        _, _, when_done = self._work
        del self._work
        self.error, self._traceback = error, error.__traceback__ if error else None
        if when_done:
            when_done(self)
        self._finished.set()

    def run(self) -> None:
        if self._claim.acquire(blocking=False):
            try:
                self.value = self._work[0].run(self._call)
            except BaseException as error:
                self._finish(error)
            else:
                self._finish(None)

    def cancel(self) -> None:
        """Drops it if it has not started, and otherwise asks it to stop."""
        self.cancelled = True
        if self._claim.acquire(blocking=False):
            self._finish(CancelledError("this value was never computed: its work was cancelled"))

    def wait(self) -> None:
        while not self._finished.wait(0.1):  # in short spells, which Ctrl-C can interrupt on any system
            check_cancelled()
            if self._process != os.getpid():
                raise CancelledError("this work was queued before a fork, and runs only in the parent process")

    def result(self) -> T:
        self.wait()
        if self.error is not None:
            raise self.error.with_traceback(self._traceback)
        return self.value


class Worker:
    """Its thread starts when there is work, and ends when there has been none for a while."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.reset()
        _all.add(self)

    def reset(self) -> None:
        self._waiting: collections.deque[Task[Any]] = collections.deque()
        self._changed, self._started = threading.Condition(), False

    def submit(self, task: Task[T]) -> Task[T]:
        with self._changed:
            while len(self._waiting) >= MOST_WAITING:
                self._changed.wait(0.1)
                check_cancelled()
            if not self._started:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._started = True
            self._waiting.append(task)
            self._changed.notify_all()
        return task

    def _serve(self) -> None:
        _thread.serves = True
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS):
                    self._started = False
                    return
                task = self._waiting.popleft()
                self._changed.notify_all()
            task.run()
            del task


_all: weakref.WeakSet[Worker] = weakref.WeakSet()


def _after_fork() -> None:
    for worker in _all:
        worker.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
