"""What a compiled function is keyed on: its arguments' layouts and static values, and the variables that it names."""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
import itertools
import operator
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np

from .._api.conversion import asarray
from .._core import containers
from .._core.backend import HostArray
from .._core.shapes import MAX_DIMENSIONS
from .._core.tensor import READ_ONLY, SCALAR, Tensor

_MISSING = object()
_DEEP = 12
_layout = operator.attrgetter("_array.shape", "_array.strides", "_array.dtype", "_device._key")
_flags, _ndim = operator.attrgetter("_flags"), operator.attrgetter("_array.ndim")
_telling = (READ_ONLY | SCALAR, *[READ_ONLY] * MAX_DIMENSIONS).__getitem__  # the flags that matter, by rank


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


def _opener(kind: type) -> Callable[[Any], Collection[Any]] | None:
    """What gives the children of a container of this type, as `containers.children` does. None for a leaf."""
    if issubclass(kind, (list, tuple)):
        return tuple
    if issubclass(kind, dict):
        return kind.values
    if not dataclasses.is_dataclass(kind):
        return None
    names = [field.name for field in dataclasses.fields(kind)]
    return operator.attrgetter(*names) if names[1:] else lambda value: [getattr(value, name) for name in names]


class _Level:
    """What to do with values of these types. Its masks pick those of each sort."""

    def __init__(self, kinds: tuple[type, ...]) -> None:
        self.containers = [_opener(kind) is not None for kind in kinds]
        self.openers = list(filter(None, map(_opener, kinds)))
        self.outline = tuple((place, kind) for place, kind in enumerate(kinds) if self.containers[place])
        self.dicts = [issubclass(kind, dict) for kind in kinds]
        self.hosts = [place for place, kind in enumerate(kinds) if issubclass(kind, (np.ndarray, np.inexact))]
        self.tensors = [issubclass(kind, Tensor) for kind in kinds]
        self.floats = [kind is float for kind in kinds] if float in kinds else []
        self.static = [place for place, kind in enumerate(kinds) if kind is not float and not self.tensors[place]]


_level = functools.lru_cache(maxsize=1024)(_Level)


@functools.lru_cache(maxsize=1024)
def _splice(level: _Level, sizes: tuple[int, ...]) -> list[int]:
    """Among the values followed by all their children, the order that has each container's children in its place."""
    order: list[int] = []
    counts, children = iter(sizes), itertools.count(len(level.containers))
    for place, is_container in enumerate(level.containers):
        order += itertools.islice(children, next(counts)) if is_container else [place]
    return order


def _as_tensor(value: HostArray | np.generic) -> Tensor:
    tensor = asarray(value)
    tensor._flags |= SCALAR * isinstance(value, np.generic)
    return tensor


def flatten(values: Sequence[Any], key: list[Any], tensors: list[Tensor], floats: list[float]) -> None:
    """Adds the arguments' run-time inputs to the lists, and all else about them to the key.

    It opens a whole level of containers at once, so a model's many weights cost no loop in Python.
    """
    depth = 0
    while (level := _level(kinds := tuple(map(type, values)))).openers:
        if (depth := depth + 1) == _DEEP:
            containers.leaves(values)  # raises RecursionError if a container holds itself
        children = [*map(operator.call, level.openers, compress(values, level.containers))]
        names = tuple(chain.from_iterable(compress(values, level.dicts)))
        key += level.outline, (sizes := tuple(map(len, children))), names, tuple(map(type, names))  # 1 equals 1.0
        values = [*map([*values, *chain.from_iterable(children)].__getitem__, _splice(level, sizes))]
    if level.hosts:
        values = list(values)
        for place in level.hosts:
            values[place] = _as_tensor(values[place])
        level = _level(kinds := tuple(map(type, values)))
    tensors += (found := [*compress(values, level.tensors)])
    floats += compress(values, level.floats)
    key += kinds, *map(_layout, found), *map(operator.and_, map(_flags, found), map(_telling, map(_ndim, found)))
    for place in level.static:
        key.append(_static_key(value.value if type(value := values[place]) is Static else value))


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
