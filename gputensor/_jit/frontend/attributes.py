"""Python's rules for attributes, followed step by step, so that every read and store is seen."""

from __future__ import annotations

import collections
import enum
import functools
import random
import types

import numpy as np

from ..._api.generator import Generator
from ..._core.blocks import Block
from ..._core.tensor import Tensor
from . import origins
from .heap import CELL
from .numbers import Computed
from .reading import MODELS, Reading, describe, model
from .values import MISSING, Late, Raised, StandIn, Unsupported, Value, Varying, is_atom, kind_of

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
NATIVE = (types.MethodDescriptorType, types.WrapperDescriptorType, types.BuiltinFunctionType)
_FIELD = type(vars(collections.namedtuple("Pair", "first")).get("first"))
# The built-in types that have no rule of their own for attributes.
_REGULAR = (
    *(object, dict, list, tuple, set, frozenset, slice, int, float, str, collections.deque, collections.defaultdict),
    *(collections.OrderedDict, types.ModuleType, types.SimpleNamespace, types.FunctionType, types.CellType),
    *(types.CodeType, types.BuiltinFunctionType, BaseException, functools.partial, property, staticmethod),
    *(classmethod, np.ufunc, *random.Random.__mro__),
)


class Super(StandIn):
    kind = super

    def __init__(self, after: type, owner: Value) -> None:
        self.after, self.owner = after, owner


model(super)(lambda r, after, owner: Super(r.single(after), r.single(owner)))


def is_fixed(kind: type) -> bool:
    return not kind.__flags__ & _HEAP_TYPE or bool(kind.__flags__ & _IMMUTABLE_TYPE) or origins.is_ours(kind)


def lookup(r: Reading, kind: type, name: str, after: type | None = None) -> Value:
    """An attribute as a class holds it, or MISSING."""
    classes = kind.__mro__
    for each in classes[classes.index(after) + 1 :] if after else classes:
        if is_fixed(each):
            found = vars(each).get(name, MISSING)
        elif name.startswith("__") and name not in vars(each) and not r.heap.journal(each):
            continue  # a guard against new special methods would cost every call, and no program adds them
        else:
            found = r.present(r.heap.get(r.outside.adopt(each), name))
        if found is not MISSING:
            return found
    return MISSING


def is_overridden(r: Reading, value: Value, name: str) -> bool:
    """Whether an instance has a special method that is written in Python."""
    if isinstance(value, StandIn) or type(value) is Tensor or (is_atom(value) and is_fixed(type(value))):
        return False
    found = lookup(r, type(value), name)
    return found is not MISSING and found is not None and type(found) not in NATIVE


@model("special")
def special(r: Reading, owner: Value, name: str) -> Value:
    """A special method, which Python looks for on the class alone."""
    owner = r.single(owner)
    if (found := lookup(r, type(owner), name)) is MISSING or isinstance(owner, StandIn):
        raise Unsupported(f"it needs {name} of a {describe(owner)}")
    return _through(r, found, owner, type(owner))


def _dict_of(owner: Value) -> dict[str, Value]:
    return object.__getattribute__(owner, "__dict__")  # type: ignore[no-any-return]


def namespace(r: Reading, owner: Value) -> Value:
    """The instance's `__dict__`, or None."""
    if not type(owner).__dictoffset__:
        return None
    if owner not in r.outside:
        return _dict_of(owner)
    if type(owner) is types.ModuleType:
        return r.outside.adopt(vars(owner))
    if is_overridden(r, owner, "__getattribute__"):
        return r.outside.fetch(owner, "{1}({0})", _dict_of, _dict_of)
    return r.outside.fetch(owner, "{}.__dict__", _dict_of)


def _absent(owner: Value, name: str) -> Raised:
    if isinstance(owner, type):
        return Raised(AttributeError(f"type object '{owner.__name__}' has no attribute '{name}'"))
    if type(owner) is types.ModuleType:
        return Raised(AttributeError(f"module '{owner.__name__}' has no attribute '{name}'"))
    return Raised(AttributeError(f"'{describe(owner)}' object has no attribute '{name}'"))


def _part(r: Reading, descriptor: Value, name: str) -> Value:
    """A property's or a method's function."""
    return load(r, descriptor, name) if descriptor in r.outside else getattr(descriptor, name)


def _through(r: Reading, found: Value, owner: Value, kind: type) -> Value:
    """What a class's attribute gives for an instance, or for the class itself if `owner` is MISSING."""
    own = type(found := r.single(found))
    if own in _METHODS or own.__name__ == "cython_function_or_method":
        return found if owner is MISSING else types.MethodType(found, owner)
    if own is staticmethod or own is classmethod:
        function = _part(r, found, "__func__")
        return function if own is staticmethod else types.MethodType(function, kind)
    if own is types.ClassMethodDescriptorType:
        return types.MethodType(found, kind)
    if own is property or own in _SLOTS or own is _FIELD:
        if owner is MISSING or own is _FIELD:
            return found if owner is MISSING else found.__get__(owner)
        if own is property:
            return r.call(_part(r, found, "fget"), [owner])
        return _slot(r, owner, found)
    if isinstance(found, StandIn) or own is Tensor or (getter := lookup(r, own, "__get__")) is MISSING:
        return found
    if origins.is_ours(own):  # a compiled function, or the `__exit__` of a block
        return found if owner is MISSING else types.MethodType(found if callable(found) else Block._leave, owner)
    return r.call(getter, [found, None if owner is MISSING else owner, kind])


def _slot(r: Reading, owner: Value, descriptor: Value) -> Value:
    name = descriptor.__name__
    if name == "__class__" or isinstance(owner, type):
        found = descriptor.__get__(owner)
        if name == "__dict__":
            raise Unsupported("it reads the whole namespace of a class")
        return r.outside.adopt(found)
    if name == "__dict__":
        return namespace(r, owner)
    is_permanent = type(owner) is types.FunctionType and name in ("__globals__", "__closure__", "__builtins__")
    if is_permanent and owner in r.outside and r.outside.is_pinned(owner):
        return r.outside.adopt(descriptor.__get__(owner))
    if (found := r.present(r.heap.get(owner, descriptor))) is MISSING:
        raise _absent(owner, name)
    return found


def _is_data_descriptor(r: Reading, found: Value) -> bool:
    if found is MISSING or isinstance(found, StandIn) or type(found) in _METHODS or type(found) is Tensor:
        return False
    return lookup(r, type(found), "__set__") is not MISSING or lookup(r, type(found), "__delete__") is not MISSING


@model(object.__getattribute__, type.__getattribute__)
def _regular(r: Reading, owner: Value, name: Value) -> Value:
    kind, name = type(owner), r.constant(name)
    if _is_data_descriptor(r, found := r.single(lookup(r, kind, name))):
        return _through(r, found, owner, kind)
    if isinstance(owner, type):
        if (own := lookup(r, owner, name)) is not MISSING:
            return _through(r, own, MISSING, owner)
    elif (space := namespace(r, owner)) is not None and (own := r.present(r.heap.get(space, name))) is not MISSING:
        return own
    if found is MISSING:
        raise _absent(owner, name)
    return _through(r, found, owner, kind)


def _of_module(r: Reading, module: types.ModuleType, name: str) -> Value:
    if origins.is_ours(module) or (name not in vars(module) and module.__name__.split(".")[0] in ("numpy", "scipy")):
        found = r.outside.adopt(getattr(module, name, MISSING))  # which may import a submodule
    else:
        found = r.present(r.heap.get(namespace(r, module), name))
        if found is MISSING and ("__getattr__" in vars(module) or hasattr(types.ModuleType, name)):
            raise Unsupported(f"it asks the module {module.__name__} for {name}")
    if found is MISSING:
        raise _absent(module, name)
    return found


def _of_value(r: Reading, owner: Value, name: str) -> Value:
    """Of a number, a string or the like."""
    kind = kind_of(owner)
    found = next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), MISSING)
    if type(found) in _METHODS:
        return types.MethodType(found, owner)
    if found is MISSING and (isinstance(owner, StandIn) or not hasattr(owner, name)):
        raise _absent(owner, name)
    return MODELS["pure"](r, getattr, owner, name)


def load(r: Reading, owner: Value, name: str) -> Value:
    if (found := MODELS["array_attribute"](r, owner, name)) is not MISSING:
        return found
    kind = type(owner := r.single(owner))
    if kind is types.ModuleType:
        return _of_module(r, owner, name)
    if kind is types.MethodType:
        return getattr(owner, name) if name in ("__self__", "__func__") else load(r, owner.__func__, name)
    if kind is Super:
        start = owner.owner if isinstance(owner.owner, type) and issubclass(owner.owner, owner.after) else None
        if (found := lookup(r, start or type(owner.owner), name, owner.after)) is MISSING:
            raise _absent(owner, name)
        return _through(r, found, MISSING if start else owner.owner, start or type(owner.owner))
    if kind in (Varying, Late) or kind_of(owner) is not kind or (is_atom(owner) and owner not in r.outside):
        if isinstance(owner, StandIn) and kind not in (Varying, Late, Computed):
            return MODELS["stand_in_attribute"](r, owner, name)
        if not isinstance(owner, (type, enum.Enum)):
            return _of_value(r, owner, name)
        r.outside.adopt(owner)
    rule = lookup(r, kind, "__getattribute__")
    try:
        if type(rule) not in NATIVE:
            return r.call(rule, [owner, name])
        if rule.__objclass__ in _REGULAR or isinstance(owner, type):
            return _regular(r, owner, name)
        if is_atom(owner):
            return _of_value(r, owner, name)
    except Raised as raised:
        if not isinstance(raised.error, AttributeError) or (hook := lookup(r, kind, "__getattr__")) is MISSING:
            raise
        return r.call(_through(r, hook, owner, kind), [name])
    raise Unsupported(f"it uses a {describe(owner)}")


@model(getattr)
def _getattr(r: Reading, owner: Value, name: Value, *default: Value) -> Value:
    try:
        return load(r, owner, name if type(name) is str else r.constant(name))
    except Raised as raised:
        if default and isinstance(raised.error, AttributeError):
            return default[0]
        raise


@model(hasattr)
def _hasattr(r: Reading, owner: Value, name: Value) -> bool:
    return _getattr(r, owner, name, MISSING) is not MISSING


@model(vars)
def _vars(r: Reading, owner: Value) -> Value:
    return load(r, owner, "__dict__")


@model(object.__setattr__, object.__delattr__, type.__setattr__, type.__delattr__)
def _store_regular(r: Reading, owner: Value, name: Value, value: Value = MISSING) -> None:
    owner, name, is_deletion = r.single(owner), r.constant(name), value is MISSING
    if is_deletion:
        load(r, owner, name)
    if _is_data_descriptor(r, found := r.single(lookup(r, type(owner), name))):
        if type(found) is property:
            r.call(_part(r, found, "fdel" if is_deletion else "fset"), [owner, *[value] * (not is_deletion)])
        elif type(found) not in _SLOTS:
            r.call(special(r, found, "__delete__" if is_deletion else "__set__"), [owner, *[value] * (not is_deletion)])
        elif (not name.startswith("__") and not is_fixed(found.__objclass__)) or (
            r.is_private(owner) and not isinstance(owner, type) and name not in ("__class__", "__dict__")
        ):
            r.heap.set(owner, found, value)
        else:
            raise Unsupported(f"it assigns to {name} of a {describe(owner)}")
    elif isinstance(owner, type) and not is_fixed(owner):
        r.heap.set(r.outside.adopt(owner), name, value)
    elif isinstance(owner, type) or (space := namespace(r, owner)) is None:
        raise AttributeError(name)
    else:
        r.heap.set(space, name, value)


@model(setattr, delattr)
def store(r: Reading, owner: Value, name: Value, value: Value = MISSING) -> None:
    owner, name = r.single(owner), r.constant(name)
    if type(owner) is Tensor:
        MODELS["library"](r, setattr, owner, name, value)
        return
    is_ours = origins.is_ours(owner) and name not in (("state",) if type(owner) is Generator else ("lr", "params"))
    if isinstance(owner, StandIn) or is_ours:
        raise Unsupported(f"it assigns to {name} of a {describe(owner)}")
    rule = lookup(r, type(owner), "__delattr__" if value is MISSING else "__setattr__")
    if type(rule) not in NATIVE:
        r.call(rule, [owner, name, *[value] * (value is not MISSING)])
    elif rule.__objclass__ in _REGULAR or isinstance(owner, type):
        _store_regular(r, owner, name, value)
    else:
        raise Unsupported(f"it changes a {describe(owner)}")


@model("cell")
def _cell(r: Reading, value: Value) -> Value:
    return r.made(types.CellType() if value is MISSING else types.CellType(value))


@model("read_cell")
def read_cell(r: Reading, cell: Value) -> Value:
    if (value := r.present(r.heap.get(r.single(cell), CELL))) is MISSING:
        raise NameError("a variable is read before it has a value")
    return value


@model("write_cell")
def _write_cell(r: Reading, cell: Value, value: Value) -> None:
    r.heap.set(r.single(cell), CELL, value)
