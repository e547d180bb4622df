"""Answers NumPy's own functions when they are called on tensors, on the tensors' device."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import gputensor.numpy

from .. import special
from .._api.conversion import first_tensor
from .._core.settings import using
from .._core.tensor import Tensor
from ._common import deliver
from ._ufunc import ufunc

_OURS = (None, np.ndarray.__array_ufunc__, Tensor.__array_ufunc__)


def _missing(name: str) -> TypeError:
    return TypeError(
        f"{name} is not implemented for tensors. To run it on the host, pass it numpy.asarray(x) in place of x"
    )


def _ufunc_for(function: np.ufunc) -> Callable[..., Tensor] | None:
    """Our function of the same name as one of NumPy's ufuncs or of SciPy's special functions, or None."""
    name = function.__name__
    if not any(getattr(sys.modules.get(home), name, None) is function for home in ("numpy", "scipy.special")):
        return None
    return getattr(gputensor.numpy, name, None) or getattr(special, "digamma" if name == "psi" else name, None)


def call_ufunc(function: np.ufunc, method: str, inputs: tuple[object, ...], kwargs: dict[str, Any]) -> object:
    if any(getattr(type(y), "__array_ufunc__", None) not in _OURS for y in (*inputs, *kwargs.get("out", ()))):
        return NotImplemented  # the other library may know what to do
    ours = _ufunc_for(function)
    if isinstance(ours, ufunc):
        return getattr(ours, method)(*inputs, **kwargs)
    if ours is None or method != "__call__":
        raise _missing(f"the ufunc {function.__name__}")
    (out,) = kwargs.pop("out", (None,))
    return deliver(function.__name__, ours(*inputs, **kwargs), out)


def _is_conversion(function: Callable[..., object], args: tuple[object, ...]) -> bool:
    """Whether the call computes nothing, and is how other libraries spell `numpy.asarray`."""
    if function is np.broadcast_arrays:  # Matplotlib lines up data with labels, which no tensor can hold
        return any(first_tensor(x) is None and np.asarray(x).dtype.kind in "OSUMm" for x in args)
    return function in (np.atleast_1d, np.atleast_2d)  # SciPy's solvers hand the result to compiled code


def call_function(
    x: Tensor,
    function: Callable[..., object],
    types: Collection[type],
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> object:
    if not all(issubclass(each, (Tensor, np.ndarray)) for each in types):
        return NotImplemented
    if _is_conversion(function, args):
        return function(*map(np.asarray, args), **kwargs)
    root, *path = function.__module__.split(".")
    ours: object = gputensor.numpy if root == "numpy" else None
    for name in (*path, function.__name__):
        ours = getattr(ours, name, None)
    if not callable(ours):
        raise _missing(f"{function.__module__}.{function.__name__}")
    with using(x.device):  # so that arguments on the host, and `like=x`, follow the tensor
        return ours(*args, **kwargs)
