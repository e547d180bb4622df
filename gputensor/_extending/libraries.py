"""Users' ops by name, and the modules that they come in."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .._core.op import OPS
from .._graph import ir
from .._ops import everything

FUNCTIONS: dict[str, Callable[..., Any]] = {}
_RESERVED = {*(marker.name for marker in (ir.INPUT, ir.NUMBER, ir.RESULT, ir.TABLE)), "patch"}
_RESERVED |= {"names", "describe", "infer", "elementwise", "define", "load_library"}

# Held while a library loads, so that the ops which appear meanwhile are its own.
lock = threading.RLock()
_loaded: dict[Path | str, list[str]] = {}


def check_name(function: str, name: Any) -> None:
    if not isinstance(name, str) or not (name.isidentifier() and name.isascii()) or name.startswith("_"):
        raise ValueError(f"{function}: an op's name is an ASCII identifier with no leading underscore, not {name!r}")
    if name in _RESERVED or name in everything():
        owner = OPS[name].library if name in OPS else None
        raise ValueError(
            f"{function}: there is already an op named {name!r}, "
            + (f"from {owner!r}" if owner else "which is built in")
        )


def _ops_of(module: ModuleType) -> list[str]:
    """Those that it, or a module inside it, has defined."""
    return [name for name in FUNCTIONS if f"{OPS[name].library}.".startswith(f"{module.__name__}.")]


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
    is_name = (
        isinstance(path_or_module, str) and not text.endswith(".py") and all(map(str.isidentifier, text.split(".")))
    )
    key = text if is_name else Path(text).resolve()
    with lock:
        if key not in _loaded:
            before, modules = set(FUNCTIONS), set(sys.modules)
            try:
                module = importlib.import_module(key) if isinstance(key, str) else _run_file(key)
            except BaseException:
                for name in FUNCTIONS.keys() - before:
                    if (library := OPS[name].library) not in modules:  # so that importing it defines them again
                        sys.modules.pop(library or "", None)
                    del FUNCTIONS[name], OPS[name]
                raise
            own = set(_ops_of(module))
            _loaded[key] = [
                name for name in FUNCTIONS if name not in before or (name in own and module.__name__ in modules)
            ]
        return list(_loaded[key])
