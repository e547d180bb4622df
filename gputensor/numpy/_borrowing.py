"""The names and modules of NumPy's that have no counterpart here. Each is NumPy's own, or runs it on the host."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from .._api.host import run_on_host
from ._host import through_host

_PREFIX = "gputensor."
# Their functions are left as they are: they compute no arrays, or give masks and views whose identity matters.
_AS_THEY_ARE = ("ma", "ctypeslib", "testing", "f2py", "typing", "lib.format", "lib.recfunctions")
_OURS: dict[str, frozenset[str]] = {}  # what each module had before it borrowed


def _hosted(module: str, name: str, function: Callable[..., object]) -> Callable[..., Any]:
    title = f"{module.removeprefix(_PREFIX)}.{name}"

    def call(*args: object, **kwargs: object) -> object:
        return run_on_host(title, function, args, kwargs)

    call.__module__, call.__name__, call.__qualname__ = module, name, name
    call.__doc__ = f"Runs `{title}` on the host, and gives its numbers as tensors. It has no gradient."
    return call


def _look_up(module: ModuleType, theirs: ModuleType, name: str) -> object:
    is_own_name = name.startswith("__") and name not in ("__config__", *getattr(theirs, "__all__", ()))
    if is_own_name or not hasattr(theirs, name):
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    found = getattr(theirs, name)
    is_as_it_is = f"{theirs.__name__}.".startswith(tuple(f"numpy.{each}." for each in _AS_THEY_ARE))
    if name[0] != "_" and inspect.ismodule(found) and found.__name__.startswith("numpy."):
        found = importlib.import_module(_PREFIX + found.__name__)
    elif name[0] != "_" and (inspect.isroutine(found) or isinstance(found, np.ufunc)) and not is_as_it_is:
        found = _hosted(module.__name__, name, found)
    elif name.startswith("assert") and inspect.isfunction(found):
        found = through_host(found, "One of NumPy's assertions.")
    return vars(module).setdefault(name, found)


def borrow_the_rest(name: str) -> None:
    """Gives one of our modules each public name that it lacks and NumPy's has. They are looked up on first use."""
    module, theirs = sys.modules[name], _original(name)
    public = getattr(theirs, "__all__", None) or [each for each in dir(theirs) if each[0] != "_"]
    names = list(dict.fromkeys([*vars(module).get("__all__", ()), *sorted(each for each in public if each[0] != "_")]))
    _OURS[name] = frozenset(vars(module))
    if hasattr(theirs, "__path__"):
        vars(module).setdefault("__path__", [])
    vars(module).update(
        __all__=names, __dir__=lambda: sorted(names), __getattr__=lambda name: _look_up(module, theirs, name)
    )


def implementation(title: str) -> Callable[..., Any] | None:
    """Our own function with a name such as "numpy.linalg.norm", or None."""
    home, _, name = title.rpartition(".")
    if home.partition(".")[0] != "numpy" or "._" in home:
        return None
    module = importlib.import_module(_PREFIX + home)
    return getattr(module, name) if name in _OURS.get(module.__name__, ()) else None


def _original(name: str) -> ModuleType:
    return importlib.import_module(name.removeprefix(_PREFIX).replace("numpy.emath", "numpy.lib.scimath"))


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes the modules that no file here defines, so that `from gputensor.numpy.ma import masked` works."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not fullname.startswith(f"{__package__}."):
            return None
        try:
            theirs = _original(fullname)
        except ModuleNotFoundError:
            return None
        return importlib.util.spec_from_loader(fullname, self, is_package=hasattr(theirs, "__path__"))

    def exec_module(self, module: ModuleType) -> None:
        module.__doc__ = f"`{module.__name__.removeprefix(_PREFIX)}`, which runs on the host."
        borrow_the_rest(module.__name__)


sys.meta_path.append(_Finder())
