"""What a compiled function is keyed on: its arguments' layouts and static values, and the variables that it names."""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .._api.conversion import asarray
from .._core import containers
from .._core.tensor import READ_ONLY, SCALAR, Tensor

_MISSING = object()
_TELLING = READ_ONLY | SCALAR


class Static:
    """Hides an argument that is named in `static_argnames` from the search for tensors and floats."""

    def __init__(self, value: Any) -> None:
        self.value = value


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, (np.ndarray, np.inexact, Tensor))


def _static_key(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value), *map(_static_key, value)
    if isinstance(value, dict):
        return dict, *[(name, _static_key(each)) for name, each in value.items()]
    if type(value) in (float, complex, slice):  # 0.0 equals -0.0, NaN nothing, and a slice has no hash
        return type(value), repr(value)
    return type(value), value


def flatten(values: Iterable[Any], key: list[Any], tensors: list[Tensor], floats: list[float]) -> None:
    """Adds the arguments' run-time inputs to the lists, and all else about them to the key."""
    for value in values:
        kind = type(value)
        if kind is Tensor:
            data = value._array
            key += data.shape, data.strides, data.dtype, value._device._key, value._flags & _TELLING
            tensors.append(value)
        elif kind is float:
            key.append(float)
            floats.append(value)
        elif kind is list or kind is tuple:
            key += kind, len(value)
            flatten(value, key, tensors, floats)
        elif is_array(value):
            tensor = asarray(value)
            tensor._flags |= SCALAR * isinstance(value, np.generic)
            flatten([tensor], key, tensors, floats)
        elif (children := containers.children(value)) is None:
            key += Static, _static_key(value.value if kind is Static else value)
        else:
            key += kind, tuple(children), tuple(map(type, children))  # as keys, 1 equals 1.0
            flatten(children.values(), key, tensors, floats)


def parameter_names(f: Callable[..., Any]) -> list[str]:
    """The names of the parameters that can be given by position."""
    try:
        parameters = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _functions(f: Any) -> Iterator[types.FunctionType]:
    """The user's functions behind a callable: through our transforms, partials, methods and objects."""
    for _ in range(32):
        if isinstance(f, types.FunctionType):
            yield f
        if hasattr(f, "__wrapped__"):
            f = f.__wrapped__
        elif isinstance(f, (functools.partial, types.MethodType)):
            f = f.func if isinstance(f, functools.partial) else f.__func__
        elif isinstance(inspect.getattr_static(type(f), "__call__", None), types.FunctionType):
            f = type(f).__call__
        else:
            return


def _global_names(code: types.CodeType) -> set[str]:
    names = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return names.union(*(_global_names(each) for each in code.co_consts if isinstance(each, types.CodeType)))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


@dataclasses.dataclass
class Variables:
    """The globals and cells that a function names, with what they were bound to when it had been traced."""

    globals: list[tuple[dict[str, Any], str, Any]]
    cells: list[tuple[types.CellType, str, Any]]

    @classmethod
    def of(cls, f: Callable[..., Any]) -> Variables:
        found = cls([], [])
        for function in _functions(f):
            if not function.__globals__.get("__name__", "").startswith("gputensor."):
                space, code = function.__globals__, function.__code__
                found.globals += [(space, name, space.get(name, _MISSING)) for name in _global_names(code)]
                found.cells += [
                    (c, name, _contents(c)) for c, name in zip(function.__closure__ or (), code.co_freevars)
                ]
        return found

    def rebound(self) -> str | None:
        for space, name, value in self.globals:
            if (now := space.get(name, _MISSING)) is not value and not _same_number(now, value):
                return name
        for cell, name, value in self.cells:
            if (now := _contents(cell)) is not value and not _same_number(now, value):
                return name
        return None


def _same_number(first: Any, second: Any) -> bool:
    return type(first) in (int, float, str) and _static_key(first) == _static_key(second)
