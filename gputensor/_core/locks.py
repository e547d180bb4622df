"""Locks that a fork cannot leave held, and the one that keeps a save from catching half of a training step."""

from __future__ import annotations

import _imp
import _thread
import importlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .blocks import Block, Raised

T = TypeVar("T")

_LOADED_ON_FIRST_USE = {"gputensor", "llvmlite", "ml_dtypes", "numpy", "scipy", "threadpoolctl"}
_LONGEST_IMPORT = 10  # seconds. One that is waiting for the thread that forks would never end

_locks: set[weakref.ref[Any]] = set()
_awaited: list[threading.RLock] = []
_releases: dict[int, list[Callable[[], None]]] = {}  # by the thread that is forking


def in_forked_child(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


if TYPE_CHECKING or sys.version_info < (3, 13):
    _Lock = threading.RLock
else:

    class _Lock(Block, _thread.RLock):
        """Ctrl-C can skip even a C `__exit__`: as a loop turns in Python 3.13, and after `__enter__` in 3.14."""

        __slots__ = ()
        _depth = _thread.RLock._recursion_count

        def _leave(self, kind):
            self.release()


def fork_safe_lock(*, awaited: bool = False) -> threading.RLock:
    """It is free in a child, unless the thread that forked holds it.

    Args:
        awaited: Whether a fork waits for it, because what it guards would be of no use half changed.
    """
    lock = _Lock()
    _locks.add(weakref.ref(lock, _locks.discard))
    if awaited:
        _awaited.append(lock)
    return lock


def _others_are_importing() -> bool:
    """A child would wait for ever for the rest of such a module."""
    for name, reference in list(importlib._bootstrap._module_locks.items()):  # type: ignore[attr-defined]
        lock = reference()
        if lock and lock.owner != threading.get_ident() and name.partition(".")[0] in _LOADED_ON_FIRST_USE:
            return True
    return False


def _before_fork() -> None:
    releases = _releases[threading.get_ident()] = []

    def hold(acquire: Callable[[], object], release: Callable[[], None]) -> None:
        acquire()
        releases.append(release)

    for lock in _awaited:
        hold(lock.acquire, lock.release)
    deadline = time.monotonic() + _LONGEST_IMPORT
    hold(_imp.acquire_lock, _imp.release_lock)  # without which no import can begin
    while _others_are_importing() and time.monotonic() < deadline:
        releases.pop()()
        time.sleep(1e-3)
        hold(_imp.acquire_lock, _imp.release_lock)
    if llvm := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):  # which Numba uses too
        hold(llvm._lock.__enter__, llvm._lock.__exit__)


def _after_fork() -> None:
    for release in reversed(_releases.pop(threading.get_ident(), [])):
        release()


def _free_locks() -> None:
    _after_fork()
    for reference in _locks.copy():
        if (lock := reference()) is not None and not lock._is_owned():
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_free_locks)

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Python 3.11's own holds one lock for all instances while it computes, which a fork leaves held."""

        def __init__(self, compute):
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


_stepping: dict[int, None] = {}  # threads
_pausing: set[int] = set()
in_forked_child(_stepping.clear)
in_forked_child(_pausing.clear)


def _begin_step(thread: int) -> None:
    """A function of its own, since in Python 3.13 Ctrl-C at the turn of a loop can skip the `finally` around it."""
    _stepping[thread] = None
    while _pausing:
        del _stepping[thread]
        time.sleep(1e-4)
        _stepping[thread] = None


def as_one_step(step: Callable[..., T], *arguments: object) -> T:
    """Runs writes that belong together. Steps never wait for each other."""
    if (thread := threading.get_ident()) in _stepping:
        return step(*arguments)
    try:
        _begin_step(thread)
        return step(*arguments)
    finally:
        _stepping.pop(thread, None)


class BetweenSteps(Block):
    """Waits for other threads' steps to end, and lets none begin."""

    def __enter__(self) -> None:
        _pausing.add(thread := threading.get_ident())
        while _stepping and thread not in _stepping:
            time.sleep(1e-4)

    def _depth(self) -> int:
        return threading.get_ident() in _pausing

    def _leave(self, kind: Raised) -> None:
        _pausing.discard(threading.get_ident())


# For each thread that is inside a write, an object that is new for that write.
WRITING: dict[int, object] = {}
in_forked_child(WRITING.clear)


def wait_for_writes() -> None:
    """Until other threads' present writes end. They began too early to move a new snapshot out of their way."""
    for thread, write in WRITING.copy().items():
        while thread != threading.get_ident() and WRITING.get(thread) is write:
            time.sleep(1e-4)
