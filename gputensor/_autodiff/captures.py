"""Lets a user's pullback see the arrays that it captured as they were when its function ran."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import numpy as np

from .._core import containers
from .._core.containers import Tree
from .._core.device import Device
from .._core.dispatch import Results, Transform, is_concrete, refuse_tracked
from .._core.dtypes import HostArray
from .._core.op import Attributes, Op, Write
from .._core.storage import differ
from .._core.tensor import Tensor


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, types.CodeType)))


def _reachable(pullback: Callable[..., Tree]) -> Iterator[Tensor | HostArray]:
    """The arrays that it can name: through variables, containers, attributes, and the functions that it calls."""
    waiting: list[tuple[object, set[str]]] = [(pullback, set())]
    seen: dict[int, tuple[object, set[str]]] = {}
    while waiting:
        value, names = waiting.pop()
        if id(value) in seen and names <= seen[id(value)][1]:
            continue
        is_new, seen[id(value)] = id(value) not in seen, (value, names | seen.get(id(value), (None, set()))[1])
        found: list[object] = []
        if isinstance(value, (Tensor, np.ndarray)):
            yield from [value] * is_new
        elif isinstance(value, types.FunctionType):
            if is_new and not value.__globals__.get("__name__", "").startswith("gputensor."):
                names = _names(value.__code__)
                found = [*map(value.__globals__.get, names), value.__defaults__, value.__kwdefaults__]
                for cell in value.__closure__ or ():
                    with contextlib.suppress(ValueError):  # it is empty
                        found.append(cell.cell_contents)
            found.append(getattr(value, "__wrapped__", None))
        elif isinstance(value, types.MethodType):
            found, names = [value.__func__, value.__self__], names | _names_of(inspect.unwrap(value.__func__))
        elif isinstance(value, functools.partial):
            found, names = [value.func, value.args, value.keywords], names | _names_of(value.func)
        elif type(value).__module__.startswith("gputensor") and "__wrapped__" in getattr(value, "__dict__", ()):
            found = [vars(value)["__wrapped__"]]  # and not its compiled forms, which lead to every cache
        elif not isinstance(value, (types.ModuleType, type, str, int, float, Device)):
            found, names = _parts(value, names)
        waiting += [(each, names) for each in found if each is not None]


def _names_of(function: object) -> set[str]:
    return _names(function.__code__) if isinstance(function, types.FunctionType) else set()


def _parts(value: object, names: set[str]) -> tuple[list[object], set[str]]:
    """A container's items, or an object's attributes of these names and of those that its methods use."""
    if isinstance(value, (list, tuple, dict)):
        return [*(value.values() if isinstance(value, dict) else value)], names
    found: dict[str, object] = {}
    while missing := {"__call__", "__wrapped__", *names} - found.keys():
        for name in missing:
            part = getattr(type(value), name, None)
            if isinstance(part, types.MemberDescriptorType):
                part = getattr(value, name, None)
            part = getattr(value, "__dict__", {}).get(name, part.fget if isinstance(part, property) else part)
            found[name], names = part, names | _names_of(part)
    return [*found.values()], names


class _Kept:
    """A captured array, and its value."""

    def __init__(self, array: Tensor | HostArray, tape: Transform) -> None:
        self.array = array
        if isinstance(array, Tensor):
            self.value: Tensor | HostArray = tape.save(array)._mark_scalar(array._is_scalar)
            self._marks = dict(array._root._marks or {})
        else:
            self.value = array.copy()

    def has_changed(self) -> bool:
        now, then = self.array, self.value
        if not isinstance(now, Tensor) or not isinstance(then, Tensor):
            return np.asarray(now).tobytes() != np.asarray(then).tobytes()
        if not is_concrete(now):  # a write in a trace leaves another mark
            marks = now._root._marks or {}
            return any(marks[each] is not mark for each, mark in self._marks.items() if each in marks)
        refuse_tracked(now, "custom_gradient", reading=True)
        then._settle()
        return then._storage is not now._storage and (not now._is_exposed or differ(now, then))


class _AsItWas(Transform):
    """Gives ops the old values of some tensors."""

    def __init__(self, name: str, changed: Sequence[_Kept]) -> None:
        super().__init__()
        self._name, self._old = name, {id(each.array): each.value for each in changed}

    def old(self, leaf: Tree) -> Tree:
        return self._old.get(id(leaf), leaf)

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        return self.hand_on(op, tuple(map(self.old, operands)), attributes)

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        self.check_release(operands[0], op.name, reading=False)
        self.hand_on(op, tuple(map(self.old, operands)), attributes)

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        if id(tensor) in self._old:
            _refuse(self._name)


def _refuse(name: str) -> NoReturn:
    raise ValueError(
        f"{name}: the pullback uses an array that was overwritten after the function ran. "
        "Pass it as a positional argument, or capture a copy"
    )


# The arrays that pullbacks write to, by identity. They are state, such as a count, and not values that were used.
_state: weakref.WeakValueDictionary[int, Tensor | HostArray] = weakref.WeakValueDictionary()


def with_captures(name: str, pullback: Callable[[Tree], Tree], tape: Transform) -> Callable[[Tree], Tree]:
    """The pullback, safe from later writes to what it captured."""
    captured = [_Kept(each, tape) for each in _reachable(pullback) if id(each) not in _state]

    def protected(cotangents: Tree) -> Tree:
        changed = [each for each in captured if id(each.array) not in _state and each.has_changed()]
        if not all(isinstance(each.array, Tensor) for each in changed):
            _refuse(name)  # NumPy's arithmetic cannot be given another array
        if changed:
            with _AsItWas(name, changed) as transform:
                result = containers.map_leaves(transform.old, pullback(cotangents))
        else:
            result = pullback(cotangents)
        _state.update({id(each.array): each.array for each in captured if each not in changed and each.has_changed()})
        return result

    return protected if captured else pullback
