"""Puts the native routines in the place of Python's functions, once a program has made enough calls to repay LLVM."""

from __future__ import annotations

import functools
import itertools
import sys
import sysconfig
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..._core.op import OPS, Elementwise
from .limits import Function

if TYPE_CHECKING:
    from ..._backends.cpu.extension import Module

_WARM = 2000  # calls on CPU tensors. They take a tenth of the time that loading LLVM does
_calls, _waiting = itertools.count(), set["Site"]()


class Site:
    """A function that has a native routine.

    Args:
        routine: The routine's name.
        words: Gives the routine's own, when it is needed.

    Attributes:
        call: The function as it is now.
    """

    def __init__(self, routine: str, general: Function, words: Callable[[], Sequence[object]] = tuple) -> None:
        def counting(*args: Any, **kwargs: Any) -> Any:
            if args and type(getattr(args[0], "_array", None)) is np.ndarray and next(_calls) >= _WARM:
                start()
            return general(*args, **kwargs)

        self._routine, self._general, self._words = routine, general, words
        self._places: list[tuple[object, str]] = []
        self.call: Function = functools.wraps(general)(counting)
        _waiting.add(self)

    def serve(self, owner: object, name: str) -> None:
        """Makes it an attribute, now and when it changes. That of a class is a method."""
        self._places.append((owner, name))
        setattr(owner, name, self.call)

    def _start(self) -> None:
        self.call = (module := _module()).function(self._routine, self._general, self._words())
        for owner, name in self._places:
            setattr(owner, name, module.as_method(self.call) if isinstance(owner, type) else self.call)


def elementwise_site(
    routine: str, general: Function, function: np.ufunc | None, op: Elementwise | None, *, reflected: bool = False
) -> Site:
    """For what NumPy's `function` and our `op` do. If it is `reflected`, the first argument is their second."""

    def words() -> Sequence[object]:
        from .plans import plans_for

        plans = plans_for(function, op, function.nin if function else len(cast(Elementwise, op).inputs))
        return plans.table, plans.learn, reflected

    return Site(routine, general, words)


@functools.cache
def _module() -> Module:
    from ..._backends.cpu.extension import Module
    from .calls import whole
    from .elementwise import binary, execute, in_place, truth, unary
    from .subscripts import read, write

    return Module([unary, binary, execute, in_place, truth, read, write, whole])


@functools.cache
def _is_possible() -> bool:
    """The routines rely on the GIL, and on 64-bit words."""
    return (
        sys.implementation.name == "cpython" and sys.maxsize > 2**32 and not sysconfig.get_config_var("Py_GIL_DISABLED")
    )


def start() -> None:
    if not _is_possible():
        return
    for op in [*OPS.values()] if _waiting else ():
        is_simple = isinstance(op, Elementwise) and op.flags and not op.attributes and len(op.inputs) <= 2
        if is_simple and op.at_once is None and op.library is None:
            elementwise_site("execute", lambda *_: None, None, cast(Elementwise, op)).serve(op, "at_once")
    for site in [*_waiting]:
        site._start()
        _waiting.discard(site)
