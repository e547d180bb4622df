"""Puts the native routines in the place of Python's functions, once a program has made enough calls to repay LLVM."""

from __future__ import annotations

import functools
import itertools
import sys
import sysconfig
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core.op import Elementwise
from .limits import Function

if TYPE_CHECKING:
    from ..._backends.cpu.extension import Module

_WARM = 2000  # calls on CPU tensors. They take a tenth of the time that loading LLVM does
_ROUTINES = "unary", "binary", "in_place", "truth", "read", "write"
_calls, _waiting = itertools.count(), set["Site"]()


class Site:
    """A function that has a native routine.

    Args:
        routine: The routine's name. One that is elementwise follows the plans for NumPy's `function` and our `op`.
        reflected: Whether the first argument is the function's second.

    Attributes:
        call: The function as it is now.
    """

    def __init__(
        self,
        routine: str,
        general: Function,
        function: np.ufunc | None = None,
        op: Elementwise | None = None,
        *,
        reflected: bool = False,
    ) -> None:
        def counting(*args: Any, **kwargs: Any) -> Any:
            if args and type(getattr(args[0], "_array", None)) is np.ndarray and next(_calls) >= _WARM:
                start()
            return general(*args, **kwargs)

        self._parts = routine, general, function, op, reflected
        self._places: list[tuple[object, str]] = []
        self.call: Function = functools.wraps(general)(counting)
        _waiting.add(self)

    def serve(self, owner: object, name: str) -> None:
        """Makes it an attribute, now and when it changes. That of a class is a method."""
        self._places.append((owner, name))
        setattr(owner, name, self.call)

    def _start(self) -> None:
        from ..._backends.cpu.extension import as_method
        from .plans import plans_for

        (routine, general, function, op, reflected), (module, writers), words = self._parts, _module(), []
        if function or op:
            plans = plans_for(function, op, 1 if routine == "unary" else 2)
            module.kept.append(learn := plans.learn)
            words = [plans.table.ctypes.data, id(learn), reflected]
        self.call = module.function(writers[routine], general, words)
        for owner, name in self._places:
            setattr(owner, name, as_method(self.call) if isinstance(owner, type) else self.call)


@functools.cache
def _module() -> tuple[Module, dict[str, Callable[..., None]]]:
    from ..._backends.cpu.extension import Module
    from . import elementwise, subscripts

    writers = {name: getattr(elementwise, name, None) or getattr(subscripts, name) for name in _ROUTINES}
    return Module([*writers.values()]), writers


@functools.cache
def _is_possible() -> bool:
    """The routines rely on the GIL, and on 64-bit words."""
    return (
        sys.implementation.name == "cpython" and sys.maxsize > 2**32 and not sysconfig.get_config_var("Py_GIL_DISABLED")
    )


def start() -> None:
    for site in [*_waiting] if _is_possible() else ():
        site._start()
        _waiting.discard(site)
