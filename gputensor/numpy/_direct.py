"""Which of our functions are NumPy's own on the direct path, and up to what size."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._api import direct
from .._api.direct import SMALL, Function

# None of them writes to an argument, gives a view of one, or is listed in the differences from NumPy.
_WHILE_SMALL = """
    all any argmax argmin max min sum prod mean std var ptp average count_nonzero cumsum cumprod trace nansum nanprod
    array copy zeros_like ones_like empty_like concatenate stack vstack hstack dstack column_stack append delete roll
    diff ediff1d gradient trapezoid tril triu nonzero flatnonzero argwhere isclose allclose array_equal angle sinc
    cov corrcoef polyval cross vdot isposinf isneginf linalg.norm linalg.det linalg.solve linalg.inv
    clip unique searchsorted interp take tile repeat diag digitize
"""
_WHILE_TINY = "dot matmul inner tensordot"
_AT_ANY_SIZE = "convolve correlate bincount histogram median percentile quantile"
_LIMITS = {
    name: limit
    for names, limit in ((_WHILE_SMALL, SMALL), (_WHILE_TINY, direct.TINY), (_AT_ANY_SIZE, math.inf))
    for name in names.split()
}
_LIMITS |= dict.fromkeys(("outer", "kron"), math.isqrt(SMALL)) | {"einsum": 1024}
_UNSAFE = ("out", "copy", "overwrite_input", "order", "subok", "like", "device", "dtype", "casting", "where")


def _if_small(function: Function, size: Callable[..., float]) -> Function:
    """For a function that makes an array of no other."""

    def make(*args: Any, **kwargs: Any) -> Any:
        if size(*args, **kwargs) >= SMALL:
            raise OverflowError
        return function(*args, **kwargs)

    return make


def _of_shape(shape: Any, *_: object, **__: object) -> int:
    return shape if type(shape) is int else math.prod(shape)


def _of_points(start: object, stop: object, num: int = 50, endpoint: bool = True) -> float:
    return num if isinstance(start, (int, float)) and isinstance(stop, (int, float)) else math.inf


def _where(*args: Any) -> Any:
    """NumPy would wrap a negative integer round."""
    if type(found := np.where(*args)) is not tuple and found.dtype.kind in "iu" and found.dtype != np.int64:
        raise OverflowError
    return found


def _stable(function: Function) -> Function:
    return lambda a, axis=-1: function(a, axis, "stable")


_OWN: dict[str, Function] = {
    name: _if_small(getattr(np, name), _of_shape) for name in ("zeros", "ones", "empty", "full")
}
_OWN |= {
    "eye": _if_small(np.eye, lambda N, M=None, k=0: N * (M or N)),
    "identity": _if_small(np.identity, lambda n: n * n),
    "arange": _if_small(np.arange, lambda start, stop=0, step=1: abs((stop - start) / step)),
    "linspace": _if_small(np.linspace, _of_points),
    "bincount": lambda x, *args, **kwargs: np.bincount(np.asarray(x), *args, **kwargs),  # a list may not hold floats
    "where": _where,
    "sort": _stable(np.sort),
    "argsort": _stable(np.argsort),
}


def shortened(name: str, ours: Function, general: Function) -> Function:
    """`general`, with the direct path before it if the function of this name within `numpy` has one."""
    if name not in _LIMITS and name not in _OWN:
        return general
    parameters = inspect.signature(ours).parameters.values()
    is_open = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    positional = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    count = next((place for place, each in enumerate(positional) if each in _UNSAFE), len(positional) + 8 * is_open)
    module, _, last = name.rpartition(".")
    # An array's method skips the layers of Python in NumPy's function.
    theirs = _OWN.get(name) or getattr(
        np.linalg if module else np.ndarray if hasattr(np.ndarray, last) and last != "copy" else np, last
    )
    names = frozenset(each.name for each in parameters).difference(_UNSAFE)
    return direct.whole(theirs, _LIMITS.get(name, SMALL), count, names, general)
