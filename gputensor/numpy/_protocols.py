"""Answers NumPy's own functions, and SciPy's ufuncs, when they are called on tensors."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from .. import special
from .._api.conversion import first_tensor
from .._api.host import is_foreign, run_on_host
from .._core.settings import using
from .._core.tensor import Tensor
from ._borrowing import implementation
from ._common import deliver
from ._routing import NATIVE, routed
from ._ufunc import ufunc


def _knows_other_arrays(kind: type) -> bool:
    """Whether it may know what to do with a tensor. pandas and masked arrays know only NumPy's arrays."""
    own = getattr(kind, "__array_function__", None)
    return own not in (None, np.ndarray.__array_function__, Tensor.__array_function__)


def _ufunc_for(function: np.ufunc) -> Callable[..., Tensor] | None:
    """Our function of the same name as one of NumPy's ufuncs or of SciPy's special functions, or None."""
    name = function.__name__
    if getattr(np, name, None) is function:
        return implementation(f"numpy.{name}")
    return getattr(special, name, None) if getattr(sys.modules.get("scipy.special"), name, None) is function else None


def call_ufunc(function: np.ufunc, method: str, inputs: tuple[object, ...], kwargs: dict[str, Any]) -> object:
    operands = (*inputs, *kwargs.get("out", ()))
    if any(_knows_other_arrays(type(x)) for x in operands):
        return NotImplemented
    ours = _ufunc_for(function)
    if isinstance(ours, ufunc):
        return getattr(ours, method)(*inputs, **kwargs)
    if ours is None or method != "__call__" or kwargs.keys() - {"out"} or any(map(is_foreign, operands)):
        return run_on_host(function.__name__, getattr(function, method), inputs, kwargs)
    return deliver(function.__name__, ours(*inputs), kwargs.get("out", (None,))[0])


def _is_conversion(function: Callable[..., object], args: tuple[object, ...]) -> bool:
    """Whether the call computes nothing, and is how other libraries spell `numpy.asarray`."""
    if function is np.broadcast_arrays:  # Matplotlib lines up data with labels, which no tensor can hold
        return any(first_tensor(x) is None and np.asarray(x).dtype.kind in "OSUMm" for x in args)
    return function in (np.atleast_1d, np.atleast_2d)  # SciPy's solvers hand the result to compiled code


@functools.lru_cache(1024)
def _answer_to(function: Callable[..., object]) -> Callable[..., object]:
    title = f"{function.__module__}.{function.__name__}"
    theirs = getattr(function, "_implementation", function)  # which does not come back here
    if (ours := implementation(title)) is None:
        return lambda *args, **kwargs: run_on_host(title, theirs, args, kwargs)
    return routed(NATIVE[ours], lambda args: (title, theirs, args)) if ours in NATIVE else ours


def call_function(
    x: Tensor,
    function: Callable[..., object],
    types: Collection[type],
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> object:
    if any(map(_knows_other_arrays, types)):
        return NotImplemented
    if _is_conversion(function, args):
        return function(*[np.asarray(each) if isinstance(each, Tensor) else each for each in args], **kwargs)
    with using(x.device):  # so that arguments on the host, and `like=x`, follow the tensor
        return _answer_to(function)(*args, **kwargs)
