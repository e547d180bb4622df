"""What a compiled function is keyed on: its arguments' layouts and static values, and the variables that it names."""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
import operator
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._api.conversion import asarray
from .._compiler import straight
from .._core import containers
from .._core.backend import HostArray
from .._core.containers import Tree
from .._core.tensor import READ_ONLY, SCALAR, Tensor

_MISSING = object()
_DEEP = 12
# Only a 0-d tensor can act as a scalar.
_LAYOUT = (
    "(x := v[{}])._device._key, (a := x._array).shape, a.strides, a.dtype, "
    f"x._flags & ({READ_ONLY} if a.ndim else {READ_ONLY | SCALAR})"
)


class Static:
    """Hides an argument that is named in `static_argnames` from the search for tensors and floats."""

    def __init__(self, value: object) -> None:
        self.value = value


def is_array(leaf: object) -> bool:
    return isinstance(leaf, (np.ndarray, np.inexact, Tensor))


def _static_key(value: object) -> object:
    if isinstance(value, (list, tuple)):
        return type(value), *map(_static_key, value)
    if isinstance(value, dict):
        return dict, *[(name, _static_key(each)) for name, each in value.items()]
    if type(value) in (float, complex, slice):  # 0.0 equals -0.0, NaN nothing, and a slice has no hash
        return type(value), repr(value)
    return type(value), value


def _opener(kind: type) -> Callable[[Tree], Collection[Tree]] | None:
    """What gives the children of a container of this type, as `containers.children` does. None for a leaf."""
    if issubclass(kind, (list, tuple)):
        return tuple
    if issubclass(kind, dict):
        return kind.values
    if not dataclasses.is_dataclass(kind):
        return None
    names = [field.name for field in dataclasses.fields(kind)]
    return operator.attrgetter(*names) if names[1:] else lambda value: [getattr(value, name) for name in names]


def _function(*groups: Iterable[str], **names: object) -> Callable[..., Any]:
    """The function of `v` that gives a tuple for each group of expressions."""
    return straight.function("v", straight.listed(map(straight.listed, groups)), names)


class _Level:
    """Straight-line code for values of these types, which is much quicker than a loop that asks each its type."""

    def __init__(self, kinds: tuple[type, ...]) -> None:
        self.kinds, openers = kinds, {f"open{n}": found for n, kind in enumerate(kinds) if (found := _opener(kind))}
        self.containers = [n for n in range(len(kinds)) if f"open{n}" in openers]
        self.hosts = [n for n, kind in enumerate(kinds) if issubclass(kind, (np.ndarray, np.inexact))]
        if self.containers:
            self.outline = tuple((n, kinds[n]) for n in self.containers)
            self.read = _function(
                (f"*open{n}(v[{n}])" if f"open{n}" in openers else f"v[{n}]" for n in range(len(kinds))),
                (f"len(v[{n}])" for n in self.containers if issubclass(kinds[n], (list, tuple, dict))),
                (f"*v[{n}]" for n in self.containers if issubclass(kinds[n], dict)),
                **openers,
            )
            return
        tensors = [n for n, kind in enumerate(kinds) if issubclass(kind, Tensor)]
        others = (n for n, kind in enumerate(kinds) if kind is not float and not issubclass(kind, Tensor))
        static = (f"key_of(v[{n}]{'.value' * (kinds[n] is Static)})" for n in others)
        self.read = _function(
            (f"v[{n}]" for n in tensors),
            (f"v[{n}]" for n, kind in enumerate(kinds) if kind is float),
            (*(_LAYOUT.format(n) for n in tensors), *static),
            key_of=_static_key,
        )


_level = functools.lru_cache(maxsize=1024)(_Level)


def _as_tensor(value: HostArray | np.generic) -> Tensor:
    return asarray(value)._mark_scalar(isinstance(value, np.generic))


def flatten(values: Sequence[Tree], key: list[object], tensors: list[Tensor], floats: list[float]) -> None:
    """Adds the arguments' run-time inputs to the lists, and all else about them to the key.

    It opens a whole level of containers at once, so a model's many weights cost no loop in Python.
    """
    depth = 0
    while (level := _level(tuple(map(type, values)))).containers:
        if (depth := depth + 1) == _DEEP:
            containers.leaves(values)  # raises RecursionError if a container holds itself
        values, sizes, names = level.read(values)
        key += level.outline, sizes, names, names and tuple(map(type, names))  # as keys, 1 equals 1.0
    if level.hosts:
        values = list(values)
        for place in level.hosts:
            values[place] = _as_tensor(values[place])
        level = _level(tuple(map(type, values)))
    own_tensors, own_floats, rest = level.read(values)
    tensors += own_tensors
    floats += own_floats
    key += level.kinds, rest


def parameter_names(f: Callable[..., Tree]) -> list[str]:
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


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


@dataclasses.dataclass
class Variables:
    """The globals and cells that a function names, with what they were bound to when it had been traced."""

    globals: list[tuple[dict[str, object], str, object]]
    cells: list[tuple[types.CellType, str, object]]

    @classmethod
    def of(cls, f: Callable[..., Tree]) -> Variables:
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


def _same_number(first: object, second: object) -> bool:
    return type(first) in (int, float, str) and _static_key(first) == _static_key(second)
