"""Starting threads, and the context variables that a new thread does not inherit."""

from __future__ import annotations

import _thread
import contextvars
import functools
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")

# Where this is set, as on free-threaded builds, a thread starts with a copy of its starter's context variables.
_INHERITS = bool(getattr(sys.flags, "thread_inherit_context", False))


class _Here(threading.local):
    def __init__(self) -> None:
        self.thread = object()  # an identifier would be used again


_here = _Here()


class _Owned(Generic[T]):
    """A context variable whose value only the thread that set it sees."""

    def __init__(self, name: str, default: T) -> None:
        self.variable: contextvars.ContextVar[tuple[object, T]] = contextvars.ContextVar(name)
        self._default, self.reset = default, self.variable.reset
        _owned.append(self)

    def get(self, *default: T) -> T:
        if (entry := self.variable.get(None)) is not None and entry[0] is _here.thread:
            return entry[1]
        return default[0] if default else self._default

    def set(self, value: T) -> object:
        [token] = map(self.variable.set, [(_here.thread, value)])  # see `Holding`
        return token


_owned: list[_Owned[Any]] = []


def context_variable(name: str, default: T) -> contextvars.ContextVar[T]:
    """An asyncio task starts with its maker's value, and a thread with the default."""
    if _INHERITS:
        return cast("contextvars.ContextVar[T]", _Owned(name, default))
    return contextvars.ContextVar(name, default=default)


def in_this_context(function: Callable[[], T]) -> Callable[[], T]:
    """The function, for another thread to call once, with the values that all context variables have now."""
    maker = _here.thread

    def call() -> T:
        for each in _owned:
            if (entry := each.variable.get(None)) is not None and entry[0] is maker:
                each.set(entry[1])
        return function()

    return functools.partial(contextvars.copy_context().run, call)


def start_daemon(name: str, target: Callable[[], object]) -> None:
    """Ctrl-C inside `Thread.start` can leave the new thread stuck, so a bare thread, which gets none, calls that."""
    if sys.is_finalizing():  # Python 3.11 would start a thread that never runs
        raise RuntimeError("cannot start a thread while the interpreter exits")
    started: queue.SimpleQueue[RuntimeError | None] = queue.SimpleQueue()

    def start() -> None:
        try:
            threading.Thread(target=target, name=name, daemon=True).start()
            started.put(None)
        except RuntimeError as error:
            started.put(error)

    _thread.start_new_thread(start, ())
    if (error := started.get()) is not None:
        raise error


def uninterrupted(function: Callable[[], T]) -> T:
    """Calls it where no signal handler runs, which is on any thread but the main one. Ctrl-C waits for its end."""
    if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():  # when no new thread would run
        return function()
    results: list[T] = []
    errors: list[BaseException] = []
    running, ended = threading.Lock(), queue.SimpleQueue[None]()

    def run() -> None:
        with running:
            try:
                if not errors:
                    results.append(function())
            except BaseException as error:
                errors.append(error)
        ended.put(None)

    try:
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError:  # no more threads, or the interpreter is exiting
            run()
        ended.get()
    except BaseException as interrupt:
        errors.append(interrupt)
        with running:
            raise
    if errors:
        raise errors.pop()
    return results.pop()
