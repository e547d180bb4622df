"""Lets long work notice that nobody wants its result any more."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Protocol

from .errors import CancelledError
from .threads import context_variable


class Cancellable(Protocol):
    cancelled: bool


running: ContextVar[Cancellable | None] = context_variable("gputensor.task", None)


def check_cancelled() -> None:
    if (task := running.get()) is not None and task.cancelled:
        raise CancelledError("this work was cancelled")
