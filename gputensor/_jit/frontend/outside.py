"""Reading the world outside the function. Whatever is read is found again on each call, and guarded."""

from __future__ import annotations

import enum
import types
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..._api.conversion import asarray
from ..._core import dtypes
from ..._core.device import Device, cpu
from ..._core.dispatch import untransformed
from ..._core.fields import layout_of
from ..._core.symbolic import Derived, Parameter, SymNumber
from ..._core.tensor import Tensor
from ..._ir import ir
from .. import layouts
from . import origins
from .script import Script
from .values import MISSING, NumPyArray, Unsupported, Value, Varying, is_atom, is_constant, name_of, same_constant

EXACT = 2**53  # an integer goes to a program as a float
_LONGEST = 20_000  # statements before the program
_SCALARS = (int, float, complex, str, bytes, np.number, np.bool_)
_PINNED = (
    *(type, types.ModuleType, types.BuiltinFunctionType, types.CodeType, enum.Enum, property, np.ufunc),
    *(
        types.MethodDescriptorType,
        types.WrapperDescriptorType,
        types.MemberDescriptorType,
    ),
    *(types.GetSetDescriptorType, types.ClassMethodDescriptorType, np.dtype, types.GenericAlias, types.UnionType),
)


class Source(NamedTuple):
    """Where a value comes from.

    Attributes:
        name: Its variable in the script.
        route: The same in every reading of the function that gets to it in the same way.
        is_argument: Whether it is an argument, or lies in one that is a container.
        is_static: Whether it lies in an argument that is named in `static_argnames`.
    """

    name: str
    route: Hashable
    is_argument: bool = False
    is_static: bool = False
    is_derived: bool = False  # whether the host computes it from varying values
    is_drawn: bool = False


@dataclass
class History:
    """What the readings of one function have learned, by route."""

    constants: dict[Hashable, Value] = field(default_factory=dict)
    changing: set[Hashable] = field(default_factory=set)
    readings: int = 0

    def has_changed(self, route: Hashable, value: Value) -> bool:
        if len(self.constants) > _LONGEST:
            self.constants.clear()
        before = self.constants.get(route, MISSING)
        if type(before) is type(value) and not same_constant(before, value):
            self.changing.add(route)
        self.constants[route] = value
        return route in self.changing


def _as_tensor(array: np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> Tensor:
    with untransformed():
        return asarray(array, device=cpu(), copy=False)


def _views(tensor: Tensor) -> object:
    return ir.frozen(tuple((link.op, link.attributes) for link in tensor._views()))


def _contents(tensor: Tensor) -> bytes:
    return tensor._read("jit").tobytes()


class Outside:
    """Numbers start as constants. One that has been seen to change, or is a float argument, is `Varying`.

    Args:
        history: None if the function is read once for all, so that no number varies.
        shared: The identities of the roots whose views are to be taken as parts of them.
    """

    def __init__(self, history: History | None, shared: Collection[int]) -> None:
        self.script, self._history, self._shared = Script(), history, shared
        self.is_read_once, self.readings = history is None, history.readings if history else 0
        self.bindings: dict[Parameter, str] = {}
        self.varying: dict[Parameter, Varying] = {}
        self.tensors: list[Tensor] = []
        self._sources: dict[int, tuple[Source, Value, Value]] = {}  # by the identity of a value: it, and the real one
        self._values: dict[int, Value] = {}  # by the identity of the real object
        self._fetched: dict[Hashable, Value] = {}
        self._pinned: set[int] = set()

    def __contains__(self, value: Value) -> bool:
        return id(value) in self._sources

    def source(self, value: Value) -> Source:
        return self._sources[id(value)][0]

    def real(self, value: Value) -> Value:
        return self._sources[id(value)][2]

    def _note(self, source: Source, value: Value, real: Value) -> Value:
        self._sources[id(value)], self._values[id(real)] = (source, value, real), value
        return value

    def adopt(self, real: Value) -> Value:
        """An object that every call gets to without reading anything, such as a class or a function's globals."""
        if id(real) in self._values:
            return self.pin(self._values[id(real)])
        if real is MISSING or type(real) is tuple:
            return real if real is MISSING else tuple(map(self.adopt, real))
        if is_atom(real) and not isinstance(real, (type, enum.Enum)):
            return real
        self._pinned.add(id(real))
        return self.load(Source(self.script.constant(real), id(real)), real)

    def pin(self, value: Value) -> Value:
        """Makes sure that each call has this very object."""
        if id(real := self.real(value)) not in self._pinned:
            self.script.reject(f"{self.source(value).name} is not {self.script.constant(real)}")
            self._pinned.add(id(real))
        return value

    def is_pinned(self, value: Value) -> bool:
        return id(self.real(value)) in self._pinned

    def fetch(self, owner: Value, template: str, read: Callable[[Value], Value], *constants: Value) -> Value:
        """A part of an outside object. `read` finds it now, and on later calls the template, given their names."""
        source = self.source(owner)
        typed: Hashable = tuple((type(each), each) for each in constants)  # type: ignore[assignment]
        if (key := (source.name, template, typed)) not in self._fetched:
            name = self.script.assign(template.format(source.name, *map(self.script.constant, constants)))
            is_inside = isinstance(real := self.real(owner), (dict, list, tuple)) or bool(layout_of(type(real)))
            part = source._replace(
                name=name, route=(source.route, template, typed), is_argument=source.is_argument and is_inside
            )
            self._fetched[key] = self.load(part, read(real))
        return self._fetched[key]

    def unpack(self, source: Source, expression: str, items: Iterable[Value]) -> list[Value]:
        """Every item of an iterable, which must have as many on each call."""
        if len(items := list(items)) + len(self.script.before) > _LONGEST:
            raise Unsupported(f"it reads all {len(items)} items of a container")
        names = [self.script.variable() for _ in items]
        self.script.before.append(f"[{', '.join(names)}] = {expression.format(source.name)}")
        return [
            self.load(source._replace(name=name, route=(source.route, expression, place)), item)
            for place, (name, item) in enumerate(zip(names, items))
        ]

    def derive(self, expression: str, real: Value, is_drawn: bool) -> Value:
        """What the host computes from varying values."""
        if len(self.script.before) > _LONGEST:
            raise Unsupported("it does too much arithmetic on Python numbers", final=True)
        name = self.script.assign(expression)
        return self.load(Source(name, name, is_derived=True, is_drawn=is_drawn), real)

    def load(self, source: Source, real: Value) -> Value:
        """The value for a real object, which the source's variable holds."""
        script, name, kind = self.script, source.name, type(real)
        if kind is bool and source.is_derived:
            script.reject(f"type({name}) is not bool")
            return Varying(name, real, source.is_drawn)
        if real is None or real is MISSING or real is ... or real is NotImplemented or kind is bool:
            script.reject(f"{name} is not {script.constant(real)}")
            return real
        if kind in _SCALARS or issubclass(kind, _SCALARS[-2:]):
            return self._scalar(source, real)
        if is_constant(real) and not isinstance(real, (type, enum.Enum, Device)) and (kind is not tuple or not real):
            self._equal(name, real)
            return real
        if id(real) in self._values:
            script.reject(f"{name} is not {self.source(self._values[id(real)]).name}")
            return self._values[id(real)]
        if issubclass(kind, Tensor):
            return self._tensor(source, real)
        if kind is types.MethodType or (kind is types.BuiltinMethodType and _is_bound(real)):
            return self._method(source, real)
        # Most functions stay the same object, which saves guarding their globals and cells.
        is_steady = kind is types.FunctionType and not (
            self._history and self._history.has_changed(source.route, id(real))
        )
        if is_steady or _is_pinned(real):
            return self.pin(self._note(source, real, real))
        if id(real) not in self._pinned:
            script.reject(f"type({name}) is not {script.constant(kind)}")
        if issubclass(kind, tuple):
            items = self.unpack(source, "{}" if kind is tuple else "tuple.__iter__({})", tuple.__iter__(real))
            return self._note(source, tuple.__new__(kind, items), real)
        if kind is np.ndarray and real.dtype.isnative and dtypes.KIND[real.dtype] in "biufc":
            return self._note(source, self._array(source, real), real)
        if kind is slice:
            return slice(*self.unpack(source, "{0}.start, {0}.stop, {0}.step", (real.start, real.stop, real.step)))
        return self._note(source, real, real)

    def _equal(self, name: str, real: Value) -> None:
        known = self.script.constant(real)
        test = f"{name} != {known} or type({name}) is not int" if type(real) is int else None
        self.script.reject(test or f"{name} is not {known} and not {self.script.call(same_constant, name, known)}")

    def _scalar(self, source: Source, real: Value) -> Value:
        is_input = source.is_derived or (source.is_argument and isinstance(real, (float, np.inexact)))
        if self._history is None or source.is_static or not (is_input or self._history.has_changed(source.route, real)):
            self._equal(source.name, real)
            return real
        self.script.reject(f"type({source.name}) is not {self.script.constant(type(real))}")
        return Varying(source.name, real, source.is_drawn)

    def _tensor(self, source: Source, tensor: Tensor) -> Tensor:
        self.guard_layout(source.name, tensor)
        self.tensors.append(self._note(source, tensor, tensor))
        if self._shared and id(tensor._root) in self._shared and tensor._link is not None:
            self.script.reject(f"{self.script.call(_views, source.name)} != {self.script.constant(_views(tensor))}")
            self.fetch(tensor, "{}._root", lambda real: real._root)
        return tensor

    def guard_layout(self, name: str, tensor: Tensor) -> None:
        layout = self.script.constant(layouts.layout_of(tensor))
        self.script.reject(f"{name}._layout is not {layout} and not {self.script.call(layouts.has, name, layout)}")

    def _array(self, source: Source, real: Value) -> NumPyArray:
        if self._history is None:
            return NumPyArray(asarray(real, device=cpu(), copy=True)._freeze())
        name = self.script.assign(self.script.call(_as_tensor, source.name))
        return NumPyArray(self._tensor(source._replace(name=name, is_argument=False), _as_tensor(real)))

    def _method(self, source: Source, real: Value) -> Value:
        self._note(source, real, real)
        owner = self.fetch(real, "{}.__self__", lambda method: method.__self__)
        if type(real) is types.MethodType:
            function = self.fetch(real, "{}.__func__", lambda method: method.__func__)
        else:
            self.script.reject(f"{source.name}.__name__ != {self.script.constant(real.__name__)}")
            self.script.reject(f"type({source.name}) is not {self.script.constant(type(real))}")
            function = next(
                found
                for each in type(real.__self__).__mro__
                if type(found := vars(each).get(real.__name__)) is types.MethodDescriptorType
            )
        return self._note(source, types.MethodType(function, owner), real)

    def fixed(self, value: Varying) -> Value:
        """Its present value, which other calls must then have too."""
        self._equal(value.name, value.value)
        return value.value

    def fixed_contents(self, tensor: Tensor) -> None:
        with untransformed():
            contents = self.script.constant(_contents(tensor))
        self.script.reject(f"{self.script.call(_contents, self.source(tensor).name)} != {contents}")

    def symbol(self, value: Varying) -> SymNumber | int:
        """A varying Python number as an operand of ops."""
        if value.kind is int and abs(value.value) > EXACT:
            return int(self.fixed(value))
        if value.symbol is None:
            if value.kind is int:
                self.script.reject(f"not -{EXACT} <= {value.name} <= {EXACT}")
            parts = ("{}.real", "{}.imag") if value.kind is complex else ("{}" if value.kind is float else "float({})",)
            made = [Parameter("a number that changes", float if parts[1:] else value.kind) for _ in parts]
            self.bindings |= {parameter: part.format(value.name) for parameter, part in zip(made, parts)}
            self.varying |= dict.fromkeys(made, value)
            value.symbol = Derived(complex, *made) if parts[1:] else made[0]
        return value.symbol

    def keep_apart(self, changed: Iterable[Value]) -> None:
        """Guards that no other object that was read is, on a later call, one of these."""
        groups = defaultdict(list)
        for source, value, real in self._sources.values():
            groups[type(value)].append((source.name, id(real) in self._pinned))
        names = defaultdict(set)
        for value in changed:
            names[type(value)].add(self.source(value).name)
        for kind, own in names.items():
            pairs = [
                f"{name} is {other}"
                for name, is_pinned in groups[kind]
                if name in own and len(own) <= 4
                for other, other_is_pinned in groups[kind]
                if (other not in own or other > name) and not (is_pinned and other_is_pinned)
            ]
            if len(own) > 4:
                pairs = [f"len({{{', '.join(f'id({name})' for name, _ in groups[kind])}}}) < {len(groups[kind])}"]
            for pair in pairs:
                self.script.reject(pair)


def _is_bound(function: types.BuiltinMethodType) -> bool:
    return not isinstance(function.__self__, (types.ModuleType, type, type(None)))


def _is_pinned(real: Value) -> bool:
    """Whether native code may use it, which no guard but one on its identity would then cover."""
    if type(real) is types.FunctionType:
        return origins.is_ours(real) or origins.is_numpys(real)
    if origins.is_ours(real) and (hasattr(type(real), "__next__") or hasattr(type(real), "watch")):
        raise Unsupported(f"it uses a {name_of(type(real))} that was made outside it")
    is_cython = type(real).__name__ in ("cython_function_or_method", "_ArrayFunctionDispatcher")
    return issubclass(type(real), _PINNED) or origins.is_ours(real) or is_cython or type(real) is object
