"""The stack of transforms. A call goes to the innermost one that is active, or straight to the device."""

from __future__ import annotations

import abc
import contextlib
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from .op import Attributes, Op, Write
    from .tensor import Tensor

OPS: dict[str, Op] = {}
innermost: ContextVar[Transform | None] = ContextVar("gputensor.transform", default=None)


class Transform(abc.ABC):
    """Sees every op that its thread or task calls, and hands it on to the transform around it.

    Tensors are not wrapped. A transform leaves its own mark on those that it follows, so a write
    can bring any tensor under it, and nested transforms cannot mistake each other's.
    """

    traces = False  # whether it records ops in place of running them
    defers = False  # whether it runs them later

    def __init__(self) -> None:
        self.outer: Transform | None = None
        self.active = False
        self._marked: list[weakref.ref[Tensor]] = []

    def __enter__(self) -> Self:
        self.outer, self.active = innermost.get(), True
        self._token = innermost.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        innermost.reset(self._token)
        # An asyncio task that was started inside may still hold this transform, which now only passes ops on.
        self.active = False

    def forget(self) -> None:
        """Takes its marks off, so that no tensor keeps what it recorded alive."""
        for reference in self._marked:
            if (tensor := reference()) is not None and tensor._marks:
                tensor._marks.pop(self, None)
        self._marked.clear()

    def mark(self, tensor: Tensor, mark: Any) -> None:
        if tensor._marks is None:
            tensor._marks = {}
        if self not in tensor._marks:
            self._marked.append(weakref.ref(tensor))
        tensor._marks[self] = mark

    @abc.abstractmethod
    def follow(self, tensor: Tensor) -> Any:
        """The mark that stands for the tensor's present value, or None if this transform has no interest in it."""

    @abc.abstractmethod
    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Any: ...

    @abc.abstractmethod
    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None: ...

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        """Raises if the tensor may not leave for another library, or when `reading`, become a constant."""
        if not reading and self.follow(tensor) is not None:
            raise TypeError(
                f"{action}: this tensor is being differentiated, and its gradient would be lost. "
                "Use gt.stop_gradient(x) or x.numpy() if a constant is what you want"
            )

    def hand_on(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Any:
        return op.execute(operands, attributes) if self.outer is None else op.visit(self.outer, operands, attributes)

    def snapshot(self, tensor: Tensor) -> Tensor:
        return tensor._snapshot() if self.outer is None else self.outer.snapshot(tensor)

    def save(self, tensor: Tensor) -> Tensor:
        """The tensor's present value, safe from later writes, and still followed by the outer transforms."""
        snapshot = self.snapshot(tensor)
        outer = self.outer
        while outer is not None and snapshot is not tensor:
            if (mark := outer.follow(tensor)) is not None:
                outer.mark(snapshot, mark)
            outer = outer.outer
        return snapshot


def active_transforms() -> Iterator[Transform]:
    """From the innermost outward."""
    transform = innermost.get()
    while transform is not None:
        if transform.active:
            yield transform
        transform = transform.outer


def active_trace() -> Any:
    """The transform that is recording a graph, or None."""
    transform = innermost.get()
    while transform is not None and not (transform.traces and transform.active):
        transform = transform.outer
    return transform


def borrowed(tensor: Tensor) -> Tensor:
    """A tensor that has just been made over another library's memory."""
    if trace := active_trace():
        trace.borrow(tensor)
    return tensor


@contextlib.contextmanager
def untransformed() -> Iterator[None]:
    """Ops inside go straight to their device."""
    token = innermost.set(None)
    try:
        yield
    finally:
        innermost.reset(token)


def refuse_tracked(tensor: Tensor, action: str, *, reading: bool = False) -> None:
    """Stops a value from leaving while a transform needs to see what becomes of it."""
    for transform in reversed(list(active_transforms())):
        transform.check_release(tensor, action, reading=reading)
    tensor._settle()
