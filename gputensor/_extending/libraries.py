"""Users' ops by name, and the modules that they come in."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .._core.locks import fork_safe_lock
from .._core.op import OPS, Op
from .._ir import ir
from .._ops import everything

FUNCTIONS: dict[str, Callable[..., Any]] = {}
_RESERVED = {*(marker.name for marker in (ir.INPUT, ir.NUMBER, ir.RESULT, ir.TABLE)), "patch"}
_RESERVED |= {"names", "describe", "infer", "elementwise", "define", "load_library"}

# Held while a library loads, so that the ops which appear meanwhile are its own.
lock = fork_safe_lock()
_loaded: dict[Path | str, list[str]] = {}
# For each op, the globals of the modules that were running when it was defined.
_origins: dict[str, list[dict[str, Any]]] = {}


def check_name(function: str, name: object) -> None:
    if not isinstance(name, str) or not (name.isidentifier() and name.isascii()) or name.startswith("_"):
        raise ValueError(f"{function}: an op's name is an ASCII identifier with no leading underscore, not {name!r}")
    if name in _RESERVED or name in everything():
        owner = OPS[name].library if name in OPS else None
        origin = f"from {owner!r}" if owner else "which is built in"
        raise ValueError(f"{function}: there is already an op named {name!r}, {origin}")


def register(op: Op, function: Callable[..., Any]) -> None:
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]  # with this one it would be a cycle
    caller = next(frame.f_globals for frame in frames if frame.f_globals.get("__package__") != __package__)
    op.library = caller.get("__name__", "__main__")
    if op.library == "__main__" and "__file__" in caller:  # to another process, a script is a file
        op.library = Path(caller["__file__"]).stem
    FUNCTIONS[op.name] = function
    _origins[op.name] = [caller, *(frame.f_globals for frame in frames if frame.f_code.co_name == "<module>")]


def _ops_of(module: ModuleType) -> list[str]:
    """Those that running it, or a module inside it, has defined."""
    own, inside = vars(module), f"{module.__name__}."
    return [
        name
        for name in FUNCTIONS
        if any(each is own or each.get("__name__", "").startswith(inside) for each in _origins[name])
    ]


def _withdraw(name: str, kept: set[str]) -> None:
    """Forgets an op, and the new modules that led to it, so that importing any of them defines it again."""
    del FUNCTIONS[name], OPS[name]
    for module in {each.get("__name__", "") for each in _origins.pop(name)} - kept:
        package, _, child = module.rpartition(".")
        if sys.modules.pop(module, None) and package in sys.modules:
            vars(sys.modules[package]).pop(child, None)


def _run_file(path: Path) -> ModuleType:
    for module in list(sys.modules.values()):
        if (file := getattr(module, "__dict__", {}).get("__file__")) and os.path.realpath(file) == str(path):
            return module
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if spec is None or spec.loader is None:
        raise ValueError(f"load_library: {str(path)!r} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    # Dataclasses look their module up while it runs. It may then be imported too, unless that would hide another.
    free = path.stem not in sys.modules
    hides = free and (other := importlib.util.find_spec(path.stem.partition(".")[0])) and other.origin != str(path)
    sys.modules.setdefault(path.stem, module)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        hides = free
        raise
    finally:
        if hides:
            del sys.modules[path.stem]
    return module


def load_library(path_or_module: str | os.PathLike[str] | ModuleType) -> list[str]:
    """Runs a Python file, or imports a module by name, and returns the names of the ops that it defines.

    Each is then `gputensor.ops.<name>`. If the library fails, or one of its names is taken, none of its ops is
    registered. Loading it again does nothing. A library is code: load only those that you trust.
    """
    if isinstance(path_or_module, ModuleType):
        return _ops_of(path_or_module)
    text = os.fspath(path_or_module)
    is_name = not text.endswith(".py") and all(map(str.isidentifier, text.split(".")))
    key = text if is_name and isinstance(path_or_module, str) else Path(text).resolve()
    with lock:
        if key not in _loaded:
            ops, libraries, modules = set(FUNCTIONS), set(_loaded), set(sys.modules)
            try:
                _loaded[key] = _ops_of(importlib.import_module(key) if isinstance(key, str) else _run_file(key))
            except BaseException:
                for name in FUNCTIONS.keys() - ops:
                    _withdraw(name, modules)
                for library in _loaded.keys() - libraries:
                    del _loaded[library]
                raise
        return list(_loaded[key])
