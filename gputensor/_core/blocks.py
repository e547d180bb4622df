"""`with` blocks that Ctrl-C cannot leave open.

CPython raises `KeyboardInterrupt` where a Python function starts, where a loop turns and after a call of C code. So
it can cut `__enter__` short, or keep `__exit__` from starting, and no `try` inside them can help. But a `with`
statement looks `__exit__` up before it enters, and drops it as soon as the statement ends, in whatever way. A weak
reference to it then finishes the job, before any handler or outer block runs.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Generic, ParamSpec, TypeAlias, TypeVar

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")
Raised: TypeAlias = type[BaseException] | None


def _exit(block: Block, kind: Raised = None, *_: object) -> None:
    block._leave(kind)


def _watched_exit(watch: list[object], block: Block, kind: Raised = None, *_: object) -> None:
    block._leave(kind)
    watch.clear()


def _dropped(watch: list[object], block: Block, depth: int, _: object) -> None:
    watch.clear()
    if block._depth() > depth:
        block._leave(KeyboardInterrupt)


class _Exit:
    def __get__(self, block: Block | None, owner: object = None) -> Callable[..., None]:
        if block is None:
            return _exit
        watch: list[object] = []
        bound = functools.partial(_watched_exit, watch, block)  # no frame, and so no traceback, holds a partial
        try:
            watch.append(weakref.ref(bound, functools.partial(_dropped, watch, block, block._depth())))
        except BaseException:
            watch.clear()  # but this frame does
            raise
        return bound


class Block:
    """A context manager. `__enter__` raises its depth before it changes anything, and `_leave` lowers it last."""

    __slots__ = ()
    __exit__ = _Exit()
    _is_traceable = True  # whether all that it does shows in the ops that are traced inside

    def _depth(self) -> int:
        """How many times it is open, for this thread or task."""
        raise NotImplementedError

    def _leave(self, kind: Raised) -> None:
        """Undoes as much as `__enter__` did. If an interrupt cuts it short, it is called again."""
        raise NotImplementedError


class Holding(Block, Generic[T]):
    """Gives a context variable a value, for one block, or as a decorator for each call."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable, self._value = variable, value
        self._token: Token[T] | None = None

    def __enter__(self) -> None:
        [self._token] = map(self._variable.set, [self._value])  # after a plain call, an interrupt could lose the token

    def _depth(self) -> int:
        return self._token is not None

    def _leave(self, kind: Raised) -> None:
        if (token := self._token) is not None:
            self._token = None
            self._variable.reset(token)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def held(*args: P.args, **kwargs: P.kwargs) -> R:
            with Holding(self._variable, self._value):
                return function(*args, **kwargs)

        return held
