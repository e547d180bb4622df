"""Answers NumPy's own functions when they are called on tensors, on the tensors' device."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import gputensor as gt

from .._core.tensor import Tensor
from ._ufunc import ufunc

_OURS = (None, np.ndarray.__array_ufunc__, Tensor.__array_ufunc__)


def _missing(name: str) -> TypeError:
    return TypeError(
        f"{name} is not implemented for tensors. To run it on the host, pass it numpy.asarray(x) in place of x"
    )


def _counterpart(function: Any) -> Any:
    """Our function of the same name, or None."""
    root, *path = (getattr(function, "__module__", None) or "").split(".")
    if isinstance(function, np.ufunc):  # these know their module only in recent versions
        root, path = "numpy" if getattr(np, function.__name__, None) is function else "", []
    found: Any = gt.numpy if root == "numpy" else None
    for name in (*path, function.__name__):
        found = getattr(found, name, None)
    return found


def call_ufunc(function: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if any(getattr(type(y), "__array_ufunc__", None) not in _OURS for y in (*inputs, *kwargs.get("out", ()))):
        return NotImplemented  # the other library may know what to do
    ours = _counterpart(function)
    if isinstance(ours, ufunc):
        return getattr(ours, method)(*inputs, **kwargs)
    if ours is None or method != "__call__":
        raise _missing(f"the ufunc {function.__name__}")
    return ours(*inputs, *kwargs.pop("out", ()), **kwargs)


def call_function(
    x: Tensor, function: Callable[..., Any], types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if not all(issubclass(each, (Tensor, np.ndarray)) for each in types):
        return NotImplemented
    if (ours := _counterpart(function)) is None:
        raise _missing(f"{function.__module__}.{function.__name__}")
    with gt.Context(x.device):  # so that arguments on the host, and `like=x`, follow the tensor
        return ours(*args, **kwargs)
