"""Formatting, printing, logging and warnings, which the host does after each run, in order."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from ..._api.elementwise import stop_gradient
from ..._core.device import cpu
from ..._core.dispatch import untransformed
from ..._core.tensor import Tensor, wrap
from ..._ops import basic
from . import attributes, trees
from .heap import base_of
from .iterators import items
from .numbers import Computed
from .reading import Mode, Place, Reading, describe, model, models
from .values import (
    NO_KEYWORDS,
    Call,
    Choice,
    Keywords,
    Late,
    Masked,
    NumPyArray,
    Section,
    StandIn,
    Unsupported,
    Value,
    Varying,
    is_constant,
    name_of,
)

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")


def _copy(x: Tensor) -> Tensor:
    return basic.copy(stop_gradient(x))._mark_scalar(x._is_scalar)


def snapshot(r: Reading, value: Value) -> Value:
    """The value as it is now, safe from the writes and stores that follow."""
    kind = type(value := r.narrowed(value))
    if is_constant(value) or kind in (Varying, Computed, Late):
        return value
    if kind is Tensor or kind is NumPyArray:
        return _copy(value) if kind is Tensor else NumPyArray(_copy(value.tensor))
    if kind is Masked:
        return Masked(_copy(value.full), value.mask, value.kind)
    if kind is Section:
        return Section(_copy(value.base), value.spans, value.kind)
    if kind is Choice:
        return Choice([(predicate, snapshot(r, each)) for predicate, each in value.alternatives])
    if kind is set:
        return r.constant(value)
    if (isinstance(value, tuple) or base_of(value)) and (parts := trees.children(r, value)) is not None:
        return trees.rebuilt(r, value, {key: snapshot(r, each) for key, each in parts.items()})
    raise Unsupported(f"it formats {value.what if isinstance(value, StandIn) else f'a {describe(value)}'}")


def _example(r: Reading, value: Value) -> Value:
    kind = type(value)
    if kind in (Tensor, NumPyArray, Masked, Section):
        x = value if kind is Tensor else getattr(value, {NumPyArray: "tensor", Masked: "full", Section: "base"}[kind])
        ones = np.ones((1,) * (len(value.axes) if kind is Section else x.ndim), x.dtype)
        return wrap(ones, cpu())._mark_scalar(x._is_scalar) if getattr(value, "kind", Tensor) is Tensor else ones[()]
    if kind is Computed or kind is Varying or kind is Late:
        return value.kind(1) if kind is Computed else value.value if kind is Varying else value.example
    if kind is Choice:
        return _example(r, value.alternatives[0][1])
    parts = trees.children(r, value)
    return value if parts is None else trees.rebuilt(r, value, {key: _example(r, x) for key, x in parts.items()})


def _call(r: Reading, function: Callable[..., object], args: Sequence[Value], kwargs: Keywords) -> Call:
    r.waits |= r.is_handled()
    return Call(r.path, function, [snapshot(r, x) for x in args], {key: snapshot(r, x) for key, x in kwargs.items()})


def late(r: Reading, function: Callable[..., object], args: Sequence[Value], kwargs: Keywords = NO_KEYWORDS) -> Late:
    """A pure call, which is made only if something that outlives the run needs its result."""
    call = _call(r, function, args, kwargs)
    given, named = _example(r, (tuple(call.arguments), dict(call.keywords)))
    with untransformed():
        return Late(call, function(*given, **named))


def _depends_on_device(r: Reading, value: Value) -> bool:
    if type(value := r.narrowed(value)) is Choice:
        return any(_depends_on_device(r, each) for _, each in value.alternatives)
    parts = trees.children(r, value) if isinstance(value, tuple) or base_of(value) else None
    if parts is None:
        return type(value) in (Tensor, NumPyArray, Masked, Section, Computed, Late)
    return any(_depends_on_device(r, each) for each in parts.values())


@model("pure")
def pure(r: Reading, function: Callable[..., object], /, *args: Value, **kwargs: Value) -> Value:
    """A pure native function, called as early as its arguments allow."""
    if _depends_on_device(r, (*args, *kwargs.values())):
        return late(r, function, args, kwargs)
    return r.host(function, args, kwargs)


def _as_text(r: Reading, value: Value) -> Value:
    """A user's object as its own text, which is all that `print` and the like need of it."""
    if type(value := r.narrowed(value)) is Choice or is_constant(value) or isinstance(value, (StandIn, Tensor)):
        return value
    return value if isinstance(value, tuple) or base_of(value) else r.call(str, [value])


@models(str, repr, ascii, format)
def _text(r: Reading, function: Callable[..., str], /, *args: Value, **kwargs: Value) -> Value:
    value = r.narrowed(args[0]) if args else ""
    if type(value) is Choice and not _depends_on_device(r, value):
        value = r.single(value)
    if function is format and attributes.is_overridden(r, value, "__format__") and not is_constant(value):
        return r.call(attributes.special(r, value, "__format__"), [args[1] if args[1:] else ""])
    is_plain = function is not format or not args[1:] or (type(args[1]) is str and not args[1])
    for name in ("__str__", "__repr__")[function in (repr, ascii) :] if is_plain and function is not ascii else ():
        if not is_constant(value) and not isinstance(value, tuple) and attributes.is_overridden(r, value, name):
            return r.call(attributes.special(r, value, name), ())
    if isinstance(value, BaseException) and value not in r.outside and is_constant(value.args):
        return function(value, *map(r.constant, args[1:]))
    return pure(r, function, *args, **kwargs)


def _joined(*parts: str) -> str:
    return "".join(parts)


model("build_string")(lambda r, *parts: pure(r, _joined, *parts))


@model(str.join)
def _join(r: Reading, separator: Value, parts: Value) -> Value:
    return pure(r, str.join, separator, tuple(items(r, parts)))


def perform(r: Reading, function: Callable[..., object], name: str, args: Sequence[Value], kwargs: Keywords) -> Call:
    if r.mode is Mode.GRAPH:
        raise Unsupported(f"it calls {name}, which a graph cannot repeat")
    call = _call(r, function, args, {key: each for key, each in kwargs.items() if key != "file"})
    call.keywords = {**call.keywords, **{key: each for key, each in kwargs.items() if key == "file"}}
    r.heap.perform(call)
    return call


@model(print)
def _print(r: Reading, *args: Value, **kwargs: Value) -> None:
    if (file := r.single(kwargs.get("file"))) is not None and file not in r.outside:
        raise Unsupported(f"it prints to a {describe(file)}")
    perform(r, print, "print", [_as_text(r, each) for each in args], kwargs)


_CALLER = (lambda function, *args, **kwargs: function(*args, **kwargs)).__code__


def _from(places: Sequence[Place], function: Callable[..., object]) -> Callable[..., object]:
    """The function, called through frames like these, so that a record or a warning names the user's line."""
    callers = [
        types.FunctionType(
            _CALLER.replace(co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=line), space
        )
        for code, line, space in places
    ]
    return functools.partial(callers[0], *callers[1:], function) if callers else function


def call_logging(r: Reading, function: Callable[..., object], args: Sequence[Value], kwargs: Keywords) -> Value:
    """A function of `logging`, or a method of a logger."""
    script, name = r.outside.script, function.__name__
    if name in ("getLogger", "isEnabledFor") and not kwargs:
        given = [r.constant(each, is_key=True) for each in args]
        return r.outside.derive(script.call(function, *map(script.constant, given)), function(*given), False)
    if name not in _LEVELS or kwargs.keys() - {"stacklevel"} or function.__qualname__ not in (name, f"Logger.{name}"):
        raise Unsupported(f"it calls {name_of(function)}")
    if function.__qualname__ != name:
        function, args = functools.partial(function, r.constant(args[0], is_key=True)), args[1:]
    perform(r, _from(r.places(), function), "a logger", args, kwargs)
    return None


@model(warnings.warn)
def _warn(r: Reading, message: Value, category: Value = None, stacklevel: Value = 1) -> None:
    if r.is_handled():  # a filter may turn it into an error
        raise Unsupported(f"it calls {name_of(warnings.warn)} inside a try or a with")
    places, level = r.places(), r.index(stacklevel)
    level += 2 * (level > len(places))  # the frames of the script, and of the compiled function
    perform(r, _from(places, warnings.warn), "warnings.warn", [message, category, level], NO_KEYWORDS)
