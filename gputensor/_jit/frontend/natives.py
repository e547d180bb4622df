"""The functions of `builtins`, `math` and the like, and the operations of the bytecode that have no function."""

from __future__ import annotations

import abc
import cmath
import dataclasses
import functools
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable

import numpy as np

from ..._core import fields
from ..._core.blocks import Block
from ..._core.fp_errors import trapped
from ..._core.tensor import Tensor
from . import arrays, attributes, numbers, origins, polyfills, rows, text
from .iterators import Iterator, items, iterate
from .numbers import Computed
from .predicates import either
from .reading import Mode, Reading, describe, model, models
from .values import (
    MISSING,
    NUMBERS,
    Choice,
    Intrinsic,
    Late,
    Masked,
    Raised,
    Section,
    Unsupported,
    Value,
    Varying,
    is_constant,
    kind_of,
    name_of,
)

_HOOKS = {int: "__int__", float: "__float__", complex: "__complex__", operator.index: "__index__", round: "__round__"}
_MATCH_SELF = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)
_SEQUENCE_FLAG, _MAPPING_FLAG = 1 << 5, 1 << 6


def _is_known(value: Value) -> bool:
    """Whether the host has it before the program runs."""
    return is_constant(value) or type(value) is Varying or (type(value) is tuple and all(map(_is_known, value)))


# Numbers.

_MATH = [each for module in (math, cmath) for each in vars(module).values() if callable(each) and each is not math.prod]


@models(*_HOOKS, *(each for each in _MATH if type(each) is types.BuiltinFunctionType))
def _numeric(r: Reading, function: Callable[..., Value], /, *args: Value, **kwargs: Value) -> Value:
    if function is operator.index and type(args[0]) is int:
        return args[0]
    given = [each if arrays.like(each := r.narrowed(x)) is not None else r.readable(each) for x in args]
    if function in _HOOKS and given and attributes.is_overridden(r, given[0], _HOOKS[function]):
        return r.call(attributes.special(r, given[0], _HOOKS[function]), given[1:])
    if function is round and given[1:] and given[1] is not None and arrays.like(given[0]) is not None:
        return arrays.operate(r, round, given)
    for place, each in enumerate(given):
        if (sample := arrays.like(each)) is not None:
            x = r.as_tensor(sample)
            if x.ndim or (function is operator.index and x.dtype.kind not in "iu"):
                raise TypeError(f"{function.__name__} is given an array that is no number")
            is_exact = function in (int, round, math.floor, math.ceil, math.trunc, operator.index)
            given[place] = arrays.number(r, each, is_explicit=is_exact)
    kinds = [*map(type, given)]
    if Computed not in kinds or (function is round and given[1:]) or Late in kinds:
        return text.pure(r, function, *given, **kwargs)
    if function not in numbers.FUNCTIONS or kwargs or not all(kind_of(each) in NUMBERS for each in given):
        raise Unsupported(f"it calls {name_of(function)} on a tensor's value")
    with r.predicated():
        return numbers.called(function, [*map(r.number, given)])


@model(divmod)
def _divmod(r: Reading, left: Value, right: Value) -> Value:
    if attributes.is_overridden(r, left := r.single(left), "__divmod__"):
        return r.call(attributes.special(r, left, "__divmod__"), [right])
    return r.call(operator.floordiv, [left, right]), r.call(operator.mod, [left, right])


model(pow)(
    lambda r, base, exp, mod=None: r.call(operator.pow, [base, exp]) if mod is None else r.host(pow, [base, exp, mod])
)
models(chr, ord, bin, hex, oct, bytes, issubclass)(text.pure)
model(hash)(lambda r, value: r.host(hash, [value]))


@model("stand_in_attribute")
def _stand_in_attribute(r: Reading, owner: Value, name: str) -> Value:
    if isinstance(owner, Iterator) and hasattr(owner, f"method_{name}"):
        return Intrinsic(lambda r, *args: getattr(owner, f"method_{name}")(*args))
    if isinstance(owner, Iterator) and name in ("__next__", "__iter__"):
        return types.MethodType(next if name == "__next__" else iter, owner)
    if not hasattr(owner.kind, name):
        raise Raised(AttributeError(f"'{describe(owner)}' object has no attribute '{name}'"))
    raise Unsupported(f"it uses {name} of a {describe(owner)}")


# Iterables.


def _known_items(r: Reading, iterable: Value) -> tuple[Value, ...]:
    """None of them, unless the host has them all."""
    found = (
        tuple(map(r.narrowed, items(r, iterable)))
        if type(iterable) in (list, tuple) and not rows.is_looped(r, iterable)
        else ()
    )
    return found if _is_known(found) else ()


@models(min, max)
def _extreme(
    r: Reading, function: Callable[..., Value], /, *args: Value, key: Value = None, default: Value = MISSING
) -> Value:
    iterable = r.single(args[0]) if len(args) == 1 else args
    if key is None and (found := _known_items(r, iterable)):
        return r.host(function, [found])
    if (first := next(rest := iterate(r, iterable), MISSING)) is MISSING:
        if default is MISSING:
            return r.host(function, [()])
        return default
    return r.call(polyfills.extreme, [operator.gt if function is max else operator.lt, first, rest, key])


@models(sum, math.prod)
def _fold(r: Reading, function: Callable[..., Value], iterable: Value, /, *args: Value, **kwargs: Value) -> Value:
    if (found := _known_items(r, iterable := r.single(iterable))) and _is_known((*args, *kwargs.values())):
        return r.host(function, [found, *args], kwargs)
    if type(iterable) in (Masked, Section) and function is sum and not args and not kwargs:
        return r.call(r.call(getattr, [iterable, "sum"]), [0])
    return r.call(polyfills.total if function is sum else polyfills.product, [iterable, *args], kwargs)


@model(functools.reduce)
def _reduce(r: Reading, function: Value, iterable: Value, initial: Value = MISSING) -> Value:
    rest = iterate(r, iterable)
    return r.call(polyfills.reduced, [function, r.call(next, [rest]) if initial is MISSING else initial, rest])


model(any)(lambda r, iterable: r.call(polyfills.some, [iterable]))
model(all)(lambda r, iterable: r.call(polyfills.every, [iterable]))
model(map)(lambda r, function, *iterables: r.call(polyfills.mapped, [function, r.call(zip, iterables)]))
model(itertools.starmap)(lambda r, function, each: r.call(polyfills.mapped, [function, iterate(r, each)]))
model(filter)(lambda r, function, iterable: r.call(polyfills.filtered, [function, iterate(r, iterable)]))
model(vars(itertools.chain)["from_iterable"])(lambda r, _, each: r.call(polyfills.chained, [iterate(r, each)]))


@model(itertools.accumulate)
def _accumulate(r: Reading, iterable: Value, func: Value = operator.add, *, initial: Value = None) -> Value:
    return r.call(polyfills.accumulated, [iterate(r, iterable), func, initial])


# Functions and types.

model(operator.call)(lambda r, function, /, *args, **kwargs: r.call(function, args, kwargs))
model(operator.itemgetter)(lambda r, key: Intrinsic(lambda r, owner: r.call(operator.getitem, [owner, key])))
model(dataclasses.is_dataclass)(lambda r, value: dataclasses.is_dataclass(_class_of(r, value)))
model(dataclasses.fields)(lambda r, value: r.outside.adopt(dataclasses.fields(_class_of(r, value))))


def _class_of(r: Reading, value: Value) -> type:
    return value if isinstance(value := r.narrowed(value), type) else _type(r, value)


@model(functools.partial)
def _partial(r: Reading, function: Value, /, *args: Value, **kwargs: Value) -> Value:
    if callable(function := r.single(function)) and not isinstance(function, functools.partial):
        return r.made(functools.partial(function, *args, **kwargs))
    return Intrinsic(lambda r, /, *more, **named: r.call(function, (*args, *more), kwargs | named))


@model(type)
def _type(r: Reading, value: Value) -> type:
    value = r.narrowed(value)
    if type(value) is Choice and len({kind_of(each) for _, each in value.alternatives}) == 1:
        value = value.alternatives[0][1]
    return r.outside.adopt(kind_of(r.single(value)))  # type: ignore[no-any-return]


model(fields.kind_of)(_type)
model(fields.layout_of)(lambda r, kind: fields.layout_of(kind))
model(fields.is_setting)(lambda r, kind, is_plain: fields.is_setting(kind, is_plain))


@model(fields.register)
def _register(r: Reading, *_: Value) -> None:
    raise Unsupported("it registers a class")


model(callable)(
    lambda r, value: type(value := r.single(value)) is Intrinsic or (callable(value) and kind_of(value) is type(value))
)


def _is_instance(value: Value, kinds: Value) -> bool:
    if isinstance(kinds, (tuple, types.UnionType)):
        return any(_is_instance(value, each) for each in (kinds if isinstance(kinds, tuple) else kinds.__args__))
    rule = next(meta for meta in type(kinds).__mro__ if "__instancecheck__" in vars(meta))
    if rule not in (type, abc.ABCMeta) and not origins.is_ours(rule):
        raise Unsupported(f"it asks whether something is an instance of {name_of(kinds)}")
    if isinstance(value, (Masked, Section)) and value.kind is Tensor:
        return isinstance(value.full if isinstance(value, Masked) else value.base, kinds)
    return issubclass(kind_of(value), kinds) if kind_of(value) is not type(value) else isinstance(value, kinds)


@model(isinstance)
def _isinstance(r: Reading, value: Value, kinds: Value) -> Value:
    kinds = r.constant(kinds)
    if type(value := r.narrowed(value)) is Choice:
        return r.boolean(either(predicate for predicate, each in value.alternatives if _is_instance(each, kinds)))
    return _is_instance(value, kinds)


@model("equip")
def _equip(r: Reading, part: Value, function: types.FunctionType, name: str | None) -> types.FunctionType:
    if name == "__closure__":
        return r.defined(
            types.FunctionType(function.__code__, function.__globals__, None, None, tuple(map(r.single, part)))
        )
    if name is not None:
        setattr(function, name, part)
    return function


@model("import")
def _import(r: Reading, level: int, names: tuple[str, ...] | None, name: str, space: dict[str, Value]) -> Value:
    script = r.outside.script
    if level:
        name = ".".join([*space["__package__"].split(".")[: 1 - level or None], *[name] * bool(name)])
    if name not in sys.modules:
        script.reject(f"{script.constant(name)} in {script.constant(sys.modules)}")
        raise Unsupported(f"it imports {name}", final=True)
    return r.outside.adopt(sys.modules[name if names else name.partition(".")[0]])


@model("nothing_sent")
def _nothing_sent(r: Reading, value: Value) -> None:
    if value is not None:
        raise Unsupported("it sends a value through yield from")


# The match statement.

model("is_sequence")(lambda r, value: bool(_type(r, value).__flags__ & _SEQUENCE_FLAG))
model("is_mapping")(lambda r, value: bool(_type(r, value).__flags__ & _MAPPING_FLAG))


@model("match_keys")
def _match_keys(r: Reading, mapping: Value, keys: tuple[Value, ...]) -> tuple[Value, ...] | None:
    absent = object()
    found = tuple(r.single(r.call(r.call(getattr, [mapping, "get"]), [key, absent])) for key in keys)
    return None if any(each is absent for each in found) else found


@model("match_class")
def _match_class(r: Reading, value: Value, kind: type, names: tuple[str, ...], count: int) -> tuple[Value, ...] | None:
    if not _is_instance(value := r.single(value), kind):
        return None
    by_place = r.constant(r.call(getattr, [kind, "__match_args__", None])) if count else ()
    own = (value,) if by_place is None and issubclass(kind, _MATCH_SELF) and count == 1 else ()
    if not own and count > len(by_place or ()):
        raise TypeError("the pattern has too many parts")
    found = [r.call(getattr, [value, name, MISSING]) for name in (*(by_place or ())[:count], *names)]
    return None if any(each is MISSING for each in found) else (*own, *found)


# The with statement, for the managers that are entered natively. All paths must leave one together.


@model("exit")
def _exit(r: Reading, method: Value, error: BaseException) -> Value:
    return r.call(method, [r.outside.adopt(type(error := r.single(error))), error, None])


model(np.errstate)(lambda r, **settings: r.made(np.errstate(**r.constant(settings))))


@model(np.errstate.__enter__)
def enter(r: Reading, manager: Value) -> Value:
    if isinstance(manager, Block) and not manager._is_traceable:
        raise Unsupported("it enters a profile, or a Context that sets a stream, threads, a limit or a queue")
    if manager in r.outside and not isinstance(manager, Block):
        raise Unsupported("it enters an errstate that was made outside it")
    before, result = trapped(), manager.__enter__()
    r.heap.changes += 1
    if isinstance(manager, Block) or trapped() != before or r.mode is Mode.GRAPH:
        r.entered[id(manager)] = r.path
    else:
        manager.__exit__(None, None, None)  # it makes no difference to tensors
    return result


@model(np.errstate.__exit__, Block._leave)
def _leave(r: Reading, manager: Value, kind: Value, *_: Value) -> None:
    if id(manager) in r.entered:
        if r.entered[id(manager)] & r.scope.whole is not r.path:
            raise Unsupported(f"it leaves a {describe(manager)} on some paths and not on others")
        del r.entered[id(manager)]
        r.heap.changes += 1
        manager.__exit__(kind, None, None)
