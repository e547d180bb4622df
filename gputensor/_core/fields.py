"""Which classes are containers, and which of an instance's fields are static: no part of the tree."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import re
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .device import Device
from .symbolic import Surrogate


class Layout(NamedTuple):
    """What a class says of its instances.

    Attributes:
        names: Those of a dataclass's fields, or of another class's slots.
        is_open: Whether all that is in an instance's `__dict__` is a field too.
        plain: The fields that are annotated as `int`, `bool` or `str`, or as containers of those.
        marked: The fields that were registered as static.
    """

    names: tuple[str, ...]
    is_open: bool
    plain: tuple[str, ...]
    marked: tuple[str, ...]


Rule: TypeAlias = Callable[[Layout, str, object], bool]  # whether the field with this name and value is static

# The types that are static under any annotation. A higher layer may add its own.
SETTINGS: list[type] = [
    *(types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial, np.ufunc, type(np.sum)),
    *(type, np.dtype, Device, enum.Enum),
]
_PLAIN = (int, bool, str)
_WRAPPERS = {"none", "nonetype", "optional", "union", "final", "tuple", "list", "dict", "sequence", "mapping"}
_PACKAGE = __name__.partition(".")[0]
_marked: weakref.WeakKeyDictionary[type, tuple[str, ...]] = weakref.WeakKeyDictionary()
_layouts: weakref.WeakKeyDictionary[type, Layout | None] = weakref.WeakKeyDictionary()


def _is_plain(annotation: object) -> bool:
    """By its text, since an annotation that is a string cannot always be evaluated."""
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    text = re.sub(r"\w+\.", "", re.sub(r"Literal\[.*?\]", "str", text))
    words = set(re.findall(r"\w+", text.lower())) - _WRAPPERS
    return bool(words) and words <= {kind.__name__ for kind in _PLAIN}


def _described(kind: type) -> Layout | None:
    classes = kind.__mro__[::-1]
    marked = tuple(name for each in classes for name in _marked.get(each, ()))
    if dataclasses.is_dataclass(kind):
        declared = {field.name: field.type for field in dataclasses.fields(kind)}
        names, is_open = tuple(declared), False
    elif any(each in _marked for each in classes):
        declared = {name: x for each in classes for name, x in inspect.get_annotations(each).items()}
        members = (pair for each in classes for pair in vars(each).items())
        names = tuple(name for name, x in members if type(x) is types.MemberDescriptorType)
        is_open = bool(kind.__dictoffset__)
    else:
        return None
    return Layout(names, is_open, tuple(name for name, x in declared.items() if _is_plain(x)), marked)


def layout_of(kind: type) -> Layout | None:
    """None unless it is a dataclass or is registered."""
    try:
        return _layouts[kind]
    except KeyError:
        return _layouts.setdefault(kind, _described(kind))


def register(kind: type, static: Iterable[str]) -> None:
    if not isinstance(kind, type):
        raise TypeError(f"tree.register: expected a class, got a {type(kind).__name__}")
    for base in kind.__mro__[:-1] or (kind,):
        if base.__module__.partition(".")[0] in ("builtins", "numpy", _PACKAGE):
            raise TypeError(f"tree.register: {kind.__name__} cannot be registered, since it is a {base.__name__}")
    names = tuple(static)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"tree.register: static takes the names of fields, not {names}")
    if dataclasses.is_dataclass(kind) and (unknown := {*names} - {each.name for each in dataclasses.fields(kind)}):
        raise ValueError(f"tree.register: {kind.__name__} has no field {min(unknown)!r}")
    _marked[kind] = names
    _layouts.clear()  # its subclasses change too


def kind_of(value: object) -> type:
    return value.kind if isinstance(value, Surrogate) else type(value)


def is_setting(kind: type, is_plain: bool) -> bool:
    if issubclass(kind, tuple(SETTINGS)) or (is_plain and kind in _PLAIN):
        return True
    # Our other callables, such as compiled functions. A user's own may hold parameters, which must not be passed over.
    return kind.__module__.partition(".")[0] == _PACKAGE and any("__call__" in vars(each) for each in kind.__mro__)


def _holds_settings(value: Any, is_plain: bool) -> bool:
    if (kind := kind_of(value)) is not tuple and kind is not list and kind is not dict:
        return is_setting(kind, is_plain)
    items = [each for each in (value.values() if kind is dict else value) if each is not None]
    return bool(items) and all(_holds_settings(each, is_plain) for each in items)


def inferred(layout: Layout, name: str, value: object) -> bool:
    """An int or a string needs its annotation, so that mapping tensors to their sizes or names keeps a tree's shape."""
    return name in layout.marked or _holds_settings(value, name in layout.plain)


def marked(layout: Layout, name: str, value: object) -> bool:
    """For where an int is data, as a loop's counter is."""
    return name in layout.marked


def never(layout: Layout, name: str, value: object) -> bool:
    return False
