"""Whose code a function is, which decides whether it is read, called as it is, or refused."""

from __future__ import annotations

import inspect
import os
import sysconfig
import types

import numpy as np

from .values import Value

_PACKAGE = __name__.partition(".")[0]
# Our modules that only move Python objects about. They are read as the user's code is.
_READ = tuple(f"{_PACKAGE}.{name}" for name in ("tree", "_core.containers", "_core.fields", "_jit.frontend.polyfills"))
_IMPURE_MODULES = tuple(
    f"{_PACKAGE}.{name}"
    for name in (
        *("_files", "_dlpack", "_distributed.remote", "_autodiff.checking", "_extending.libraries"),
        *("_extending.catalogue", "interop", "testing", "numpy._files", "numpy.testing", "_profiling"),
    )
)
# Ours and NumPy's functions and methods that touch files or settings, or report on the process.
_IMPURE_NAMES = frozenset(
    (
        *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "frombuffer", "from_dlpack", "memmap", "tofile"),
        *("save", "savez", "savez_compressed", "savetxt", "dump", "info", "show_config", "show_runtime", "test"),
        *("seterr", "seterrcall", "setbufsize", "set_printoptions", "printoptions", "get_printoptions", "datetime64"),
        *("memory_stats", "empty_cache", "register_engine", "define", "elementwise", "extend", "cancel", "setflags"),
        *("array2string", "array_str", "array_repr", "kernels", "explain"),
    )
)
# Packages whose functions of tensors are written with array functions alone.
_ARRAY_PACKAGES = ("einops", "array_api_compat", "array_api_extra", "scipy")
_NOT_THE_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep,
    *("<frozen", "<string>"),
)


def _module_of(value: Value) -> str:
    if type(value) is types.FunctionType:  # whose `__module__` may have been copied from what it wraps
        return str(value.__globals__.get("__name__"))
    if type(value) is types.ModuleType:
        return str(vars(value).get("__name__"))
    return str((value if isinstance(value, type) else type(value)).__module__)


def is_ours(value: Value) -> bool:
    """Whether it is a module, class, instance or function of this library."""
    return _module_of(value).partition(".")[0] == _PACKAGE


def is_read(function: types.FunctionType) -> bool:
    return not is_ours(function) or _module_of(function) in _READ


def is_pure(function: Value) -> bool:
    """Whether all that one of our functions, or NumPy's, does is to compute with arrays."""
    name = function.__code__.co_name if type(function) is types.FunctionType else function.__name__
    names = {name, getattr(getattr(function, "__wrapped__", None), "__name__", name) if is_numpys(function) else name}
    if (_module_of(function), name) == (f"{_PACKAGE}._jit.graph", "trace"):
        return False
    return _IMPURE_NAMES.isdisjoint(names) and not _module_of(function).startswith(_IMPURE_MODULES)


def is_numpys(function: Value) -> bool:
    """Whether it is a function or a class of NumPy's, other than those of its random generators."""
    if not isinstance(function, (type, types.FunctionType, types.BuiltinFunctionType, type(np.sum))):
        return False
    modules = [function.__module__, *([_module_of(function)] if type(function) is types.FunctionType else ())]
    return all(str(each).partition(".")[0] == "numpy" and ".random" not in each for each in modules)


def is_array_function(function: types.FunctionType) -> bool:
    package, *inner = _module_of(function).split(".")
    if package not in _ARRAY_PACKAGES or "io" in inner or "." in function.__qualname__:
        return False
    return {"rng", "seed", "random_state"}.isdisjoint(inspect.signature(function).parameters)


def is_users_file(filename: str) -> bool:
    return not filename.startswith(_NOT_THE_USERS)


class Transparent:
    """A callable that means just what its `__wrapped__` does."""

    __wrapped__: Value
