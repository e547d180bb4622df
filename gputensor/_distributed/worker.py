"""A thread that does tasks in order. It is a daemon, so it never keeps the interpreter from exiting.

Ctrl-C can leave a `Condition` or an `Event` locked, as they are written in Python. A `SimpleQueue` is not.
"""

from __future__ import annotations

import _thread
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .._core.cancellation import check_cancelled, running
from .._core.dispatch import innermost
from .._core.errors import CancelledError
from .._core.locks import in_forked_child
from .._core.threads import in_this_context, start_daemon

T = TypeVar("T")
MOST_WAITING = 256
_IDLE_SECONDS = 1.0

_own = threading.local()


def on_own_thread() -> bool:
    """Whether this is a `Worker`'s thread. It holds even in a user's op, which sees no settings."""
    return getattr(_own, "serves", False)


def _await(signal: queue.SimpleQueue[None]) -> None:
    """For a short spell, which Ctrl-C can interrupt on any system."""
    try:
        signal.get(timeout=0.1)
    except queue.Empty:
        check_cancelled()


class Task(Generic[T]):
    """It runs with the settings of the code that made it, but under no transform.

    `when_done` may be called again if the task is cancelled.
    """

    def __init__(self, function: Callable[[], T], when_done: Callable[[Task[T]], None] | None = None) -> None:
        def call() -> T:
            innermost.set(None)
            running.set(self)
            return function()

        self._call: Callable[[], T] | None = in_this_context(call)
        self._when_done = when_done
        self._claim: dict[str, object] = {}  # the first to come decides: a runner, or None to drop it
        self._finished: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._process = os.getpid()
        self.error: BaseException | None = None
        self.cancelled = self.done = False

    def _finish(self, error: BaseException | None) -> None:
        self.error, self._traceback = error, error.__traceback__ if error else None
        if when_done := self._when_done:
            when_done(self)
        self._call = self._when_done = when_done = None
        self.done = True
        self._finished.put(None)

    def run(self) -> None:
        if self._claim.setdefault("by", runner := object()) is runner and self._call is not None:
            try:
                self.value = self._call()
            except BaseException as error:
                self._finish(error)
            else:
                self._finish(None)
        elif self.cancelled:
            self.cancel()  # which Ctrl-C may have cut short

    def cancel(self) -> None:
        """Drops it if it has not started, and otherwise asks it to stop."""
        self.cancelled = True
        if self._claim.setdefault("by", None) is None and not self.done:
            self._finish(CancelledError("this value was never computed: its work was cancelled"))

    def wait(self) -> None:
        while not self.done:
            if self._process != os.getpid():
                raise CancelledError("this work was queued before a fork, and runs only in the parent process")
            _await(self._finished)
            if self.done:
                self._finished.put(None)  # for the next thread that waits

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
        self._waiting: queue.SimpleQueue[Task[Any]] = queue.SimpleQueue()
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._serving = _thread.allocate_lock()  # only the worker's thread takes it

    def submit(self, task: Task[T]) -> Task[T]:
        while self._waiting.qsize() >= MOST_WAITING:
            self._wake()
            _await(self._room)
        self._waiting.put(task)
        self._wake()
        return task

    def _wake(self) -> None:
        if not self._serving.locked():
            start_daemon(self._name, self._serve)

    def _serve(self) -> None:
        _own.serves = True
        while not self._waiting.empty() and self._serving.acquire(blocking=False):
            try:
                while True:
                    task = self._waiting.get(timeout=_IDLE_SECONDS)
                    if self._room.empty():
                        self._room.put(None)
                    task.run()
                    del task
            except queue.Empty:
                pass
            finally:
                self._serving.release()


_all: weakref.WeakSet[Worker] = weakref.WeakSet()


def _after_fork() -> None:
    for worker in _all:
        worker.reset()


in_forked_child(_after_fork)
