"""Functions that give a view. Which one depends only on the layout, so the general function is asked once for each."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..._core.budget import LIMITS
from ..._core.dispatch import innermost
from ..._core.op import LONG_CHAIN, Attributes, View
from ..._core.tensor import INHERITED, Link, Tensor
from .limits import Function

_MOST_LAYOUTS = 256
_INTEGER = frozenset([int])
_new, _new_tuple = object.__new__, tuple.__new__


def _are_integers(values: tuple[Any, ...]) -> bool:
    """Other numbers may equal them, and yet be errors."""
    for x in values:
        if type(x) is not int and not (type(x) is tuple and _INTEGER.issuperset(map(type, x))):
            return False
    return True


def viewer(general: Function) -> Function:
    """For calls whose other arguments are integers or tuples of them, and whose result is one step from the first."""
    steps: dict[Hashable, tuple[View | None, Attributes] | None] = {}  # with no op, the result is the tensor itself

    def learn(key: Hashable, x: Tensor, args: tuple[Any, ...]) -> Any:
        found = general(*args)
        if len(steps) >= _MOST_LAYOUTS:
            steps.clear()
        link = found._link if type(found) is Tensor else None
        is_step = link is not None and link.base is x and found._flags == x._flags & INHERITED | link.op.flags
        steps[key] = (None, {}) if found is x else (link.op, link.attributes) if link and is_step else None
        return found

    def direct(*args: Any, **kwargs: Any) -> Any:
        if (
            args
            and type(x := args[0]) is Tensor
            and not kwargs
            and innermost.get() is None
            and type(a := x._array) is np.ndarray
            and a.ndim
            and not LIMITS
            and ((link := x._link) is None or link[3] % LONG_CHAIN)
            and (not (rest := args[1:]) or _are_integers(rest))
        ):
            if (step := steps.get(key := (a.dtype, a.shape, a.strides, rest))) is None and key not in steps:
                return learn(key, x, args)
            if step is not None:
                op, attributes = step
                if op is None:
                    return x
                y = _new(Tensor)
                y._array, y._device = op.numpy(a, **attributes), x._device  # type: ignore[misc]
                y._flags, y._storage = x._flags & INHERITED | op.flags, x._storage or x._share()
                y._link = _new_tuple(Link, (x, op, attributes, 1 if link is None else link[3] + 1))
                y._layout = y._marks = None
                return y
        return general(*args, **kwargs)

    return direct
