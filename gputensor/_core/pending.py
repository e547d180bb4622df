"""The array of a tensor whose op is still queued, or has failed."""

from __future__ import annotations

import math
from contextvars import ContextVar
from typing import Any, NoReturn

from .errors import DeviceError
from .worker import Task, in_task

queue: ContextVar[Any] = ContextVar("gputensor.queue", default=None)  # of the asynchronous context that is open
unseen: dict[int, tuple[Any, BaseException]] = {}  # failures that nobody has been told of, each with its backlog


class Unsettled(DeviceError):
    """Another thread's tensor was used just before it was ready. It is ready now, so the op is tried again."""


def reported(error: BaseException) -> BaseException:
    """Notes that the user is told of this failure, so that `synchronize` neither repeats it nor keeps it alive."""
    unseen.pop(id(error), None)
    return error


class Pending:
    """A layout with no memory yet. When its task succeeds, the tensor gets the real array in its place."""

    __slots__ = ("_strides", "array", "dtype", "ndim", "shape", "size", "task")
    task: Task
    array: Any  # the real one, for any other tensor that was made over this

    def __init__(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> None:
        self.shape, self._strides, self.dtype = shape, strides, dtype
        self.ndim, self.size = len(shape), math.prod(shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """Every kernel launch asks for these first. They are told only where launches are queued."""
        if (current := queue.get()) is None or not current.active or in_task():
            self.interrupt()
        return self._strides

    def wait(self) -> None:
        """Raises the failure, if there was one."""
        self.task.wait()
        if self.task.error is not None:
            reported(self.task.error)
        self.task.result()

    def interrupt(self, *_: object, **__: object) -> NoReturn:
        self.wait()
        raise Unsettled("a tensor of another thread's asynchronous context was not ready; call gt.synchronize() first")

    __array__ = __getitem__ = __setitem__ = __getattr__ = interrupt
