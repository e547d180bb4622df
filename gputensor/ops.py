"""The catalogue of ops, and users' own. An op that has been defined is also a function here, under its name."""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from ._extending import libraries as _libraries
from ._extending.catalogue import describe, infer, names
from ._extending.defining import define, elementwise
from ._extending.libraries import load_library

__all__ = ["names", "describe", "infer", "elementwise", "define", "load_library"]


def __getattr__(name: str) -> _Callable[..., _Any]:
    if name not in _libraries.FUNCTIONS:
        raise AttributeError(f"gputensor.ops has no attribute {name!r}, and no library has defined such an op")
    return _libraries.FUNCTIONS[name]
