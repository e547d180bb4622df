"""Leaves a call to NumPy for an argument with rules of its own, data that no tensor holds, or an option we lack.

The first shows in the argument's type. The others may show only deep inside the call, so ours is tried.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .._api.host import is_foreign, mapped, run_on_host, values_of
from .._core.device import Device
from .._core.dispatch import differentiating, innermost
from .._core.errors import UnsupportedDataError
from .._core.tensor import Tensor
from ._direct import shortened

P = ParamSpec("P")
R = TypeVar("R")
Function = Callable[..., Any]
Counterpart = Callable[[tuple[Any, ...]], tuple[str, Function, tuple[object, ...]]]

NATIVE: dict[Function, Function] = {}  # from each public function, to what it calls for tensors
_UNROUTED = ("._files", "._host", "._dlpack.consumer")  # these take any data as it is
_USUAL: set[type] = set()  # the types met so far of which no value is foreign


_is_usual = _USUAL.issuperset


def _any_foreign(values: Iterable[Any]) -> bool:
    for x in values:
        if (kind := type(x)) in _USUAL:
            continue
        if kind is list or kind is tuple:
            if x and type(x[0]) is not float and type(x[0]) is not int and any(map(is_foreign, x)):
                return True
        elif is_foreign(x):
            return True
        elif kind is not np.ndarray:
            _USUAL.add(kind)
    return False


def _only_converts(theirs: Function, args: tuple[object, ...], kwargs: Mapping[str, object]) -> bool:
    """Whether a gradient is wanted, and NumPy takes just the values of the rest, as it does in `dot(frame, w)`."""
    found: list[Tensor] = []
    mapped(lambda x: found.append(x) or x if isinstance(x, Tensor) else x, (args, kwargs))  # type: ignore[func-returns-value]
    if differentiating(found) is None or "out" in kwargs:
        return False
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        trial = theirs(*values_of(args), **values_of(kwargs))
        return type(trial) is np.ndarray or isinstance(trial, np.generic)
    return False


def _fits(function: Function, args: tuple[object, ...], kwargs: Mapping[str, object]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return False
    return True


def _as_numpy(name: str, theirs: Function, args: tuple[object, ...], kwargs: Mapping[str, Any]) -> Any:
    like, device = kwargs.get("like"), kwargs.get("device")
    rest = {key: x for key, x in kwargs.items() if key != "device" and not (key == "like" and isinstance(x, Tensor))}
    device = like.device if device is None and isinstance(like, Tensor) else device
    return run_on_host(name, theirs, args, rest, None if device is None else Device(device))


def named_after(ours: Callable[P, R], wrapper: Function) -> Callable[P, R]:
    """Its code too, for tracebacks, and for `jit`, which knows functions by that name."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=ours.__name__)
    return functools.update_wrapper(wrapper, ours)


def routed(ours: Callable[P, R], counterpart: Counterpart) -> Callable[P, R]:
    """`counterpart` is given the positional arguments. It gives the name of NumPy's function, that, and its own."""

    def is_ours(args: tuple[Any, ...], kwargs: Mapping[str, object]) -> bool:
        if not _any_foreign((*args, *kwargs.values())):
            return True
        return innermost.get() is not None and _only_converts(*counterpart(args)[1:], kwargs)

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if _is_usual(map(type, (*args, *kwargs.values()))) or is_ours(args, kwargs):
            try:
                return ours(*args, **kwargs)
            except UnsupportedDataError:
                pass
            except TypeError:  # perhaps for an option that only NumPy's has
                if _fits(ours, args, kwargs) or not _fits(*counterpart(args)[1:], kwargs):
                    raise
        return _as_numpy(*counterpart(args), kwargs)  # type: ignore[no-any-return]

    return named_after(ours, call)


def _by_name(module: str, name: str) -> Counterpart:
    return lambda args: (f"{module}.{name}", getattr(importlib.import_module(module), name), args)


def route_functions(namespace: dict[str, Any]) -> None:
    """Routes each function of one of our modules to the one that has its name in NumPy's."""
    module = namespace["__name__"].removeprefix("gputensor.")
    for name, ours in list(namespace.items()):
        home = ours.__globals__["__name__"] if type(ours) is types.FunctionType and name[0] != "_" else ""
        if home.startswith("gputensor.") and not home.endswith(_UNROUTED):
            call = shortened(f"{module}.{name}".removeprefix("numpy."), ours, routed(ours, _by_name(module, name)))
            namespace[name] = named_after(ours, call)
            NATIVE[call] = ours
            call.__module__, call.__qualname__ = namespace["__name__"], name  # where pickle looks
