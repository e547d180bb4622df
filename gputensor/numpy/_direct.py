"""Which of our functions are NumPy's own on the direct path, and up to what size."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._api import direct
from .._api.direct import SMALL, TINY, Function, Limits
from .._core.op import Elementwise

_ANY_SIZE = Limits(math.inf, math.inf)
# None of them writes to an argument, gives a view of one, or is listed in the differences from NumPy.
_GROUPS = {
    # Along an axis NumPy does not add pairwise, so its error grows with the length.
    "sum mean std var average trapezoid nansum linalg.norm": Limits(SMALL, 1 << 18),
    "all any argmax argmin max min prod ptp count_nonzero trace nanprod allclose array_equal": Limits(1 << 18, 1 << 18),
    """array copy zeros_like ones_like empty_like concatenate stack vstack hstack dstack column_stack append roll clip
    cumsum cumprod diff gradient tril triu nonzero flatnonzero argwhere isclose angle sinc polyval cross isposinf
    isneginf unique searchsorted take tile repeat diag digitize""": Limits(4 * SMALL, 4 * SMALL),
    "dot matmul inner tensordot vdot cov corrcoef linalg.det linalg.solve linalg.inv": Limits(TINY, TINY),
    "outer kron": Limits(math.isqrt(SMALL), 0),
    "einsum": Limits(1024, 0),
    """convolve correlate bincount histogram histogram2d histogram_bin_edges median percentile quantile delete ediff1d
    interp intersect1d setdiff1d setxor1d extract compress packbits unpackbits""": _ANY_SIZE,
}
_LIMITS = {name: limits for names, limits in _GROUPS.items() for name in names.split()}
# These make their result on the default device, wherever a tensor among their arguments is.
_LIMITS |= dict.fromkeys(("zeros", "ones", "empty", "full", "eye", "identity", "arange", "linspace"), Limits(0, 0))
# Ours take many passes, where NumPy has one loop.
_COMPOSED = "fmax", "fmin", "heaviside", "logaddexp2", "lcm", "modf", "frexp"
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


def _by_integers(function: Function) -> Function:
    """NumPy would truncate floats in the second argument."""

    def call(a: Any, counts: Any, *args: Any, **kwargs: Any) -> Any:
        if type(counts) is not int and np.asarray(counts).dtype.kind != "i":
            raise TypeError
        return function(a, counts, *args, **kwargs)

    return call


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
    **{name: _by_integers(getattr(np, name)) for name in ("roll", "repeat", "take", "tile", "delete")},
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
    # An array's method skips the layers of Python in NumPy's function. Those two take other arguments.
    theirs = _OWN.get(name) or getattr(
        np.linalg if module else np.ndarray if hasattr(np.ndarray, last) and last not in ("copy", "compress") else np,
        last,
    )
    names = frozenset(each.name for each in parameters).difference(_UNSAFE)
    return direct.whole(theirs, _LIMITS.get(name, Limits(SMALL, SMALL)), count, names, general)


def shortened_ufunc(name: str, op: Elementwise | None, general: Function) -> Function:
    """For a call with no options."""
    if not isinstance(theirs := getattr(np, name), np.ufunc) or theirs is np.ldexp:  # whose operands differ in kind
        return general
    general = direct.whole(theirs, _ANY_SIZE, theirs.nin, (), general) if name in _COMPOSED else general
    found = direct.elementwise(theirs, op, general) if theirs.nout == 1 else general
    return direct.by_exponent(found, general) if theirs is np.power else found
