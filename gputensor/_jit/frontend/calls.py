"""What a call means, by what is called."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Sequence

import numpy as np

from ..._core.blocks import Block
from ..._core.tensor import Tensor
from . import arrays, attributes, containers, draws, library, natives, operators, origins, text, trees  # noqa: F401
from .iterators import items
from .library import Opaque
from .reading import MODELS, Mode, Reading, describe, model
from .values import NO_KEYWORDS, Intrinsic, Keywords, StandIn, Unsupported, Value, is_atom, kind_of, name_of

_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_BLANKS = (object, types.SimpleNamespace, *(each for each in containers.TYPES if each is not tuple))
_VALUES = (str, bytes, int, float, complex, range, slice, frozenset, np.generic, np.dtype)


def _refuse(function: Value) -> Unsupported:
    return Unsupported(f"it calls {name_of(function)}")


def _new(r: Reading, base: type, kind: type, args: Sequence[Value]) -> Value:
    """`base.__new__(kind, *args)`, for a built-in base."""
    if hasattr(kind, "__del__"):
        raise Unsupported(f"it makes a {kind.__name__}, which has a __del__")
    if base is tuple:
        return tuple.__new__(kind, items(r, args[0]) if args else ())
    if base not in _BLANKS and not issubclass(base, BaseException):
        raise _refuse(kind)
    made = trees.blank(r, kind, base)
    if isinstance(made, BaseException):
        made.args = tuple(args)
    return made


@model(type.__call__)
def _instantiate(r: Reading, kind: type, /, *args: Value, **kwargs: Value) -> Value:
    made = r.single(r.call(attributes.load(r, kind, "__new__"), [kind, *args], kwargs))
    if issubclass(kind_of(made), kind):
        r.call(attributes.special(r, made, "__init__"), args, kwargs)
    return made


def _call_class(r: Reading, kind: type, args: Sequence[Value], kwargs: Keywords) -> Value:
    if issubclass(kind, enum.Enum):
        return r.outside.adopt(kind(*map(r.constant, args)))
    if origins.is_ours(kind) and not issubclass(kind, BaseException):
        if not origins.is_pure(kind):
            raise _refuse(kind)
        return library.call(r, kind, args, kwargs)
    if origins.is_numpys(kind) and not issubclass(kind, BaseException):
        return arrays.call_numpys(r, kind, args, kwargs)
    return r.call(attributes.lookup(r, type(r.outside.adopt(kind)), "__call__"), [kind, *args], kwargs)


def _call_descriptor(r: Reading, descriptor: Value, args: Sequence[Value], kwargs: Keywords) -> Value:
    """A method of a built-in type."""
    home, name, owner = descriptor.__objclass__, descriptor.__name__, r.single(args[0])
    if name == "__init__" and isinstance(owner, BaseException):
        owner.args = tuple(args[1:])
    elif name == "__init__" and home is types.SimpleNamespace and not args[1:]:
        attributes.namespace(r, owner).update(kwargs)
    elif name == "__init__" and (home is object or home is tuple):
        pass
    elif home in containers.TYPES:
        return containers.method(r, descriptor, owner, args[1:], kwargs)
    elif issubclass(home, _VALUES):
        return text.pure(r, descriptor, owner, *args[1:], **kwargs)
    elif home is np.ufunc:
        return arrays.call_numpys(r, owner, args[1:], kwargs, name)
    else:
        raise _refuse(descriptor)
    return None


def _synchronize(r: Reading, function: Value, args: Sequence[Value], kwargs: Keywords) -> None:
    r.waits = True
    if r.mode is not Mode.GRAPH:
        text.perform(r, function, "synchronize", args, kwargs)


def _call_function(r: Reading, function: types.FunctionType, args: Sequence[Value], kwargs: Keywords) -> Value:
    if not origins.is_read(function):
        if function.__name__ == "__enter__" and isinstance(args[0], Block):
            return natives.enter(r, args[0])
        if function.__name__ == "synchronize":
            return _synchronize(r, function, args, kwargs)
        return arrays.call_ours(r, function, args, kwargs)
    if function.__globals__.get("__name__") == "logging":
        return text.call_logging(r, function, args, kwargs)
    if origins.is_numpys(function):
        return arrays.call_numpys(r, function, args, kwargs)
    if any(type(each) is Tensor for each in args) and origins.is_array_function(function):
        return library.call(r, functools.partial(function), args, kwargs)
    return r.run(function, args, kwargs)


def call(r: Reading, function: Value, args: Sequence[Value], kwargs: Keywords = NO_KEYWORDS) -> Value:
    if (known := MODELS.get(id(function))) is not None:
        return known(r, *args, **kwargs)
    if (single := r.single(function)) is not function:
        return call(r, single, args, kwargs)
    kind = type(function)
    if kind is types.MethodType:
        owner = function.__self__
        if draws.is_generator(owner):
            return draws.call(r, owner, function.__func__.__name__, args, kwargs)
        return call(r, function.__func__, (owner, *args), kwargs)
    if kind is types.FunctionType:
        return _call_function(r, function, args, kwargs)
    if kind is Intrinsic:
        return function.function(r, *function.arguments, *args, **kwargs)
    if kind in _DESCRIPTORS:
        return _call_descriptor(r, function, args, kwargs)
    if isinstance(function, Opaque):
        return call(r, library.unbound(r, function), args, kwargs)
    if isinstance(function, type):
        return _call_class(r, function, args, kwargs)
    if isinstance(function, origins.Transparent):
        inner = function.__wrapped__
        return call(r, r.outside.adopt(inner) if function in r.outside else inner, args, kwargs)
    if kind is functools.partial:
        inner, first, named = (attributes.load(r, function, name) for name in ("func", "args", "keywords"))
        return call(r, inner, (*first, *args), {**r.heap.contents(named), **kwargs})
    if kind is types.BuiltinFunctionType and function.__name__ == "__new__":
        return _new(r, function.__self__, r.single(args[0]), args[1:])
    if isinstance(function, np.ufunc) or (origins.is_numpys(function) and hasattr(function, "__name__")):
        return arrays.call_numpys(r, function, args, kwargs)
    if isinstance(function, StandIn) or is_atom(function) or not callable(function):
        raise TypeError(f"a {describe(function)} is called")
    if origins.is_ours(function):
        return arrays.call_ours(r, function, args, kwargs)
    if attributes.is_overridden(r, function, "__call__"):
        return call(r, attributes.special(r, function, "__call__"), args, kwargs)
    if r.mode is Mode.GRAPH and kind is _CACHED:  # a graph keeps what it read, so the cache makes no difference
        return call(r, r.outside.adopt(function.__wrapped__), args, kwargs)
    raise _refuse(function)


_CACHED = type(functools.cache(len))
