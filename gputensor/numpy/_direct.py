"""Which of our functions are NumPy's own on the direct path, and up to what size."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._api import direct
from .._api.direct import MEDIUM, SMALL, TINY, Function, Limits, Unsure
from .._core.op import Elementwise

_ANY_SIZE = Limits(sys.maxsize, sys.maxsize)
# None of them writes to an argument, gives a view of one, or differs from NumPy on valid input.
_GROUPS = {
    # Along an axis NumPy does not add pairwise, so its error grows with the length.
    "sum mean std var average trapezoid nansum linalg.norm": Limits(SMALL, 1 << 18),
    "max min prod ptp nanprod nancumsum nancumprod allclose array_equal": Limits(1 << 18, 1 << 18),
    """array copy zeros_like ones_like empty_like concatenate stack vstack hstack dstack column_stack append roll clip
    cumsum cumprod diff tril triu nonzero flatnonzero argwhere isclose angle sinc polyval cross isposinf
    isneginf searchsorted take tile diag digitize pad""": Limits(MEDIUM, MEDIUM),
    "dot matmul inner vdot vecdot matvec vecmat cov corrcoef linalg.det linalg.solve linalg.inv": Limits(TINY, TINY),
    "outer kron": Limits(math.isqrt(SMALL), 0),
    "einsum": Limits(1024, 0),
    "median percentile quantile": Limits(MEDIUM, MEDIUM),
    """all any argmax argmin count_nonzero trace convolve correlate bincount histogram histogram_bin_edges delete repeat
    ediff1d gradient interp intersect1d setdiff1d setxor1d extract compress packbits unpackbits nanmax nanmin nan_to_num
    iscomplex vander choose insert unique unravel_index tril_indices_from triu_indices_from""": _ANY_SIZE,
}
_LIMITS = {name: limits for names, limits in _GROUPS.items() for name in names.split()}
# These make their result on the default device, wherever a tensor among their arguments is.
_LIMITS |= dict.fromkeys(("zeros", "ones", "empty", "full", "eye", "identity", "arange", "linspace"), Limits(0, 0))
# Ours take many passes, where NumPy has one loop.
_COMPOSED = "fmax", "fmin", "heaviside", "logaddexp2", "gcd", "lcm", "modf", "frexp", "ldexp", "divmod"
_UNSAFE = {"out", "copy", "overwrite_input", "order", "subok", "like", "device", "dtype", "casting", "where"}
_UNSAFE |= {"assume_unique"}  # which NumPy believes
_CONVERT_NOTHING = "zeros", "ones", "empty", "eye", "identity", "zeros_like", "ones_like", "empty_like"  # for `dtype`
_VIEWS = [
    "asarray",
    "asanyarray",
    "ascontiguousarray",
    "reshape",
    "ravel",
    "transpose",
    "swapaxes",
    "moveaxis",
    "expand_dims",
    "squeeze",
    "flip",
    "flipud",
    "fliplr",
    "atleast_1d",
    "atleast_2d",
    "broadcast_to",
    "diagonal",
    "real",
    "imag",
]


def _if_small(function: Function, size: Callable[..., float]) -> Function:
    """For a function that makes an array of no other."""

    def make(*args: Any, **kwargs: Any) -> Any:
        if size(*args, **kwargs) >= SMALL:
            raise Unsure
        return function(*args, **kwargs)

    return make


def _of_shape(function: Function) -> Function:
    def make(shape: Any, *args: Any, **kwargs: Any) -> Any:
        if (shape if type(shape) is int else math.prod(shape)) >= SMALL:
            raise Unsure
        return function(shape, *args, **kwargs) if args or kwargs else function(shape)

    return make


def _of_points(start: object, stop: object, num: int = 50, endpoint: bool = True) -> float:
    return num if isinstance(start, (int, float)) and isinstance(stop, (int, float)) else math.inf


def _where(*args: Any) -> Any:
    """NumPy would wrap a negative integer round."""
    if type(found := np.where(*args)) is not tuple and found.dtype.kind in "iu" and found.dtype != np.int64:
        raise Unsure
    return found


def _by_integers(function: Function) -> Function:
    """NumPy would truncate floats in the second argument."""

    def call(*args: Any, **kwargs: Any) -> Any:
        for x in (*args[1:2], *kwargs.values()):
            if type(x) is not int and np.asarray(x).dtype.kind != "i":
                raise Unsure
        return function(*args, **kwargs)

    return call


def _of_integers(function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(type(x) is not int or x < 0 for x in (*args, *kwargs.values())):
            raise Unsure
        return function(*args, **kwargs)

    return call


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """NumPy would broadcast several orders."""
    if ord is not None and np.ndim(ord):
        raise Unsure
    return np.linalg.norm(x, ord, axis, keepdims)


def _divmod(a: Any, b: Any) -> Any:
    """NumPy's quotients differ from the standard's at infinities."""
    if not np.isfinite((found := np.divmod(a, b))[1]).all():
        raise Unsure
    return found


def _skipping_nan(ufunc: np.ufunc) -> Function:
    """NumPy's function would warn of a line that is all NaN."""
    return lambda a, axis=None, *, keepdims=False: ufunc.reduce(a, axis, keepdims=keepdims)


def _stable(function: Function) -> Function:
    return lambda a, axis=-1: function(a, axis, "stable")


_OWN: dict[str, Function] = {
    **{name: _of_shape(getattr(np, name)) for name in ("zeros", "ones", "empty", "full")},
    "eye": _if_small(np.eye, lambda N, M=None, k=0: N * (M or N)),
    "identity": _if_small(np.identity, lambda n: n * n),
    "arange": _if_small(np.arange, lambda start, stop=0, step=1: abs((stop - start) / step)),
    "linspace": _if_small(np.linspace, _of_points),
    "bincount": lambda x, *args, **kwargs: np.bincount(np.asarray(x), *args, **kwargs),  # a list may not hold floats
    **{name: _by_integers(getattr(np, name)) for name in ("roll", "repeat", "take", "tile", "delete", "tril", "triu")},
    "insert": lambda a, obj, values, axis=None: np.insert(a, operator.index(obj), values, axis),
    **{name: _of_integers(getattr(np, name)) for name in ("tril_indices", "triu_indices")},
    "linalg.norm": _norm,
    "nanmax": _skipping_nan(np.fmax),
    "nanmin": _skipping_nan(np.fmin),
    "where": _where,
    "sort": _stable(np.sort),
    "argsort": _stable(np.argsort),
}
_UFUNCS: dict[str, Function] = {"divmod": _divmod, "ldexp": lambda a, b: np.ldexp(np.asarray(a), b)}


def shortened(name: str, ours: Function, general: Function) -> Function:
    """`general`, with the direct path before it if the function of this name within `numpy` has one."""
    if name in _VIEWS:
        return direct.viewer(general)
    if name not in _LIMITS and name not in _OWN:
        return general
    unsafe = _UNSAFE - {"dtype" if name in _CONVERT_NOTHING else None}
    parameters = inspect.signature(ours).parameters.values()
    is_open = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    positional = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    count = next((place for place, each in enumerate(positional) if each in unsafe), len(positional) + 8 * is_open)
    module, _, last = name.rpartition(".")
    # An array's method skips the layers of Python in NumPy's function. Those two take other arguments.
    theirs = _OWN.get(name) or getattr(
        np.linalg if module else np.ndarray if hasattr(np.ndarray, last) and last not in ("copy", "compress") else np,
        last,
    )
    names = frozenset(each.name for each in parameters) - unsafe
    return direct.whole(theirs, _LIMITS.get(name, Limits(SMALL, SMALL)), count, names, general)


def serve_ufunc(ours: object, name: str, op: Elementwise | None, general: Function) -> None:
    """Gives it its `__call__`. The direct path takes the calls with no options."""
    theirs = getattr(np, name)
    if name in _COMPOSED:
        general = direct.whole(_UFUNCS.get(name, theirs), _ANY_SIZE, theirs.nin, (), general)
    if isinstance(theirs, np.ufunc) and theirs.nout == 1 and theirs is not np.ldexp:  # whose operands differ in kind
        direct.elementwise_site("unary" if theirs.nin == 1 else "binary", general, theirs, op).serve(ours, "__call__")
    else:
        setattr(ours, "__call__", general)  # noqa: B010
