"""Locks that a fork cannot leave held, and the one that keeps a save from catching half of a training step."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_forked_child(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def fork_safe_lock() -> threading.RLock:
    """For a lock that lives as long as the process."""
    lock = threading.RLock()
    in_forked_child(lambda: lock._at_fork_reinit())  # type: ignore[attr-defined]
    return lock


_stepping: dict[int, None] = {}  # threads
_pausing: set[int] = set()
in_forked_child(_stepping.clear)
in_forked_child(_pausing.clear)


def as_one_step(step: Callable[..., T], *arguments: object) -> T:
    """Runs writes that belong together. Steps never wait for each other."""
    if (thread := threading.get_ident()) in _stepping:
        return step(*arguments)
    try:
        _stepping[thread] = None
        while _pausing:
            del _stepping[thread]
            time.sleep(1e-4)
            _stepping[thread] = None
        return step(*arguments)
    finally:
        _stepping.pop(thread, None)


@contextlib.contextmanager
def between_steps() -> Iterator[None]:
    """Waits for other threads' steps to end, and lets none begin."""
    try:
        _pausing.add(thread := threading.get_ident())
        while _stepping and thread not in _stepping:
            time.sleep(1e-4)
        yield
    finally:
        _pausing.discard(threading.get_ident())
