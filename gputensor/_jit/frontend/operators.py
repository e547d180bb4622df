"""Python's operators, on every kind of value."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Sequence

import numpy as np

from ..._core.symbolic import SymNumber
from ..._core.tensor import Tensor
from . import (
    arrays,
    attributes,
    containers,
    folding,
    iterators,
    library,
    masks,
    numbers,
    polyfills,
    ragged,
    slicing,
    subscripts,
    text,
)
from .iterators import DictView, Range
from .numbers import Computed
from .paths import is_scalar
from .predicates import FALSE, TRUE, Predicate, either
from .reading import Reading, describe, model, models
from .values import (
    MISSING,
    NUMBERS,
    Choice,
    Late,
    Masked,
    NumPyArray,
    Raised,
    Section,
    StandIn,
    Unsupported,
    Value,
    Varying,
    is_atom,
    is_constant,
    kind_of,
)

_NAMES = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")
_PLAIN = {getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__") for name in _NAMES}
_MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_COMPARISONS = [getattr(operator, name) for name in _MIRRORS]
_ARRAYS = (Tensor, NumPyArray, Masked, Section)


def _is_array(value: Value) -> bool:
    return type(value) in _ARRAYS or arrays.like(value) is not None


def _is_instance(value: Value) -> bool:
    """Whether its class decides what an operator does."""
    return not (
        isinstance(value, (StandIn, Tensor, SymNumber)) or is_constant(value) or type(value) in (slice, frozenset)
    )


def _operand(r: Reading, value: Value) -> Value:
    """No choice, unless it is among like arrays."""
    if type(value := r.narrowed(value)) is not Choice or arrays.like(value) is not None:
        return value
    return r.readable(value)


def _method(r: Reading, owner: Value, name: str, args: Sequence[Value]) -> Value:
    """NotImplemented if there is none."""
    if isinstance(owner, StandIn) or type(owner) is Tensor or attributes.lookup(r, type(owner), name) is MISSING:
        return NotImplemented
    if not attributes.is_overridden(r, owner, name) and not isinstance(owner, containers.TYPES):
        return NotImplemented
    return r.single(r.call(attributes.special(r, owner, name), args))


def _has_native_equality(r: Reading, value: Value) -> bool:
    """Whether it has a rule for `==` that has not been asked."""
    if not _is_instance(value):
        return _is_array(value) or type(value) is DictView
    is_asked = isinstance(value, containers.TYPES) or attributes.is_overridden(r, value, "__eq__")
    return not is_asked and attributes.lookup(r, type(value), "__eq__") is not vars(object)["__eq__"]


def _by_protocol(r: Reading, function: Callable[..., Value], left: Value, right: Value) -> Value:
    name = _PLAIN.get(function, function).__name__.rstrip("_")
    mirror = f"__{_MIRRORS.get(name, f'r{name}')}__"
    turns = [(left, f"__{name}__", right), (right, mirror, left)]
    if type(right) is not type(left) and isinstance(right, type(left)) and _is_instance(right):
        is_own = attributes.lookup(r, type(right), mirror) is not attributes.lookup(r, type(left), mirror)
        turns = turns[::-1] if is_own or name in _MIRRORS else turns
    for owner, method, other in [(left, f"__i{name}__", right)] * (function in _PLAIN) + turns:
        if (found := _method(r, owner, method, [other])) is not NotImplemented:
            return found
    if function is operator.ne and any(attributes.is_overridden(r, each, "__eq__") for each in (left, right)):
        return r.call(operator.not_, [_by_protocol(r, operator.eq, left, right)])
    if name in ("eq", "ne") and not (_has_native_equality(r, left) or _has_native_equality(r, right)):
        return _is(r, left, right) is (name == "eq")
    raise Unsupported(f"it takes {name} of a {describe(left)} and a {describe(right)}")


def _of_arrays(r: Reading, function: Callable[..., Value], left: Value, right: Value) -> Value:
    if function in _PLAIN and (is_scalar(arrays.representative(left)) if type(left) is not Tensor else left._is_scalar):
        function = _PLAIN[function]
    if function in _PLAIN:
        left = r.single(left)
    if Masked in (type(left), type(right)) and function not in (operator.matmul, operator.imatmul):
        if function not in _PLAIN:
            found = masks.elementwise(r, lambda operands: binary(r, function, *operands), [left, right])
        else:
            found = masks.update(r, function, left, right) if type(left) is Masked else MISSING
        if found is not MISSING:
            return found
    if Section in (type(left), type(right)) and function not in _PLAIN:
        combine = ragged.product if function is operator.matmul else ragged.elementwise
        if (found := combine(r, lambda operands: binary(r, function, *operands), [left, right])) is not MISSING:
            return found
    return arrays.operate(r, function, [left, right])


def _note_form(r: Reading, function: Callable[..., Value], left: Value, right: Value, result: Value) -> Value:
    """Of an integer that may be the bound of a slice."""
    is_wide = lambda x: kind_of(x) is int or (slicing.is_integer(x) and r.as_tensor(x).dtype == np.int64)
    if function in (operator.add, operator.sub, operator.mul) and all(map(is_wide, (result, left, right))):
        first, second = (
            r.form(each)
            for each in ((right, left) if function is operator.mul and type(left) is int else (left, right))
        )
        if function is not operator.mul:
            r.forms[id(result)] = result, {x: function(first.get(x, 0), second.get(x, 0)) for x in (*first, *second)}
        elif set(second) == {None}:
            r.forms[id(result)] = result, {x: factor * second[None] for x, factor in first.items()}
    return result


@models(*_PLAIN, *_PLAIN.values(), *_COMPARISONS)
def binary(r: Reading, function: Callable[..., Value], left: Value, right: Value) -> Value:
    if is_atom(left) and is_atom(right):
        return r.host(function, [left, right])
    if function in _PLAIN and function is not operator.imatmul and type(left := r.view(left)) is Section:
        return ragged.update(r, function, left, right)
    if kind_of(left := _operand(r, left)) is str and function in (operator.mod, operator.imod):
        return text.pure(r, operator.mod, left, right)
    right = _operand(r, right)
    if (_is_array(left) or _is_array(right)) and _is_array_op(function, left, right):
        return _note_form(r, function, left, right, _of_arrays(r, function, left, right))
    if _is_instance(left) or _is_instance(right):
        return _by_protocol(r, function, left, right)
    function, kinds = _PLAIN.get(function, function), (type(left), type(right))
    if Late in kinds:
        return text.late(r, function, [left, right])
    if Computed in kinds:
        return _note_form(r, function, left, right, _of_numbers(r, function, left, right))
    given = [r.call(set, [x]) if type(x) is DictView and x.part == "keys" else x for x in (left, right)]
    return r.host(function, given)


def _is_array_op(function: Callable[..., Value], left: Value, right: Value) -> bool:
    """Whether the array among the operands does the work, and not the other one's class."""
    array, other = (left, right) if _is_array(left) else (right, left)
    if type(other) in (list, tuple):
        is_repeat = function in (operator.mul, operator.imul) and is_scalar(array)
        return not is_repeat and not (function is operator.iadd and type(left) is list)
    if _is_instance(other) and (
        kind_of(array) is not Tensor or isinstance(other, Sequence) or hasattr(type(other), "__dlpack__")
    ):
        raise Unsupported(f"it combines an array with a {describe(other)}")
    return not _is_instance(other)


def _of_numbers(r: Reading, function: Callable[..., Value], left: Value, right: Value) -> Value:
    """With a computed one among them."""
    if any(issubclass(kind_of(each), np.generic) for each in (left, right)):
        given = [x if type(x) is Computed else NumPyArray(r.as_tensor(x)) for x in (left, right)]
        return library.call(r, function, given, is_numpy=True)
    if kind_of(left) in NUMBERS and kind_of(right) in NUMBERS:
        with r.predicated():
            return numbers.binary(function, r.number(left), r.number(right))
    if function in (operator.eq, operator.ne) and {kind_of(left), kind_of(right)} & {str, type(None)}:
        return function is operator.ne
    return r.host(function, [left, right])


@models(operator.neg, operator.pos, operator.invert, abs, operator.abs)
def _unary(r: Reading, function: Callable[[Value], Value], value: Value) -> Value:
    if type(value := _operand(r, value)) is Masked:
        return masks.elementwise(r, lambda operands: _unary(r, function, *operands), [value])
    if type(value) is Section:
        return ragged.elementwise(r, lambda operands: _unary(r, function, *operands), [value])
    if _is_array(value):
        return arrays.operate(r, function, [value])
    if _is_instance(value):
        return r.call(attributes.special(r, value, f"__{function.__name__}__"), ())
    if type(value) is not Computed:
        return text.pure(r, function, value)
    with r.predicated():
        if function is operator.invert:
            return numbers.binary(operator.xor, value, -1)
        return function(value + 0 if value.kind is bool else value)


@model("truth")
def _truth(r: Reading, value: Value) -> Predicate:
    if value is True or value is False:
        return TRUE if value else FALSE
    if type(value := r.narrowed(value)) is Choice and all(is_constant(each) for _, each in value.alternatives):
        return either(predicate for predicate, each in value.alternatives if each)
    if type(value) is Choice and arrays.like(value) is None:
        value = r.single(value)
    kind = type(value := r.readable(value))
    if kind is Varying and value.is_drawn and value.kind in NUMBERS:
        return r.test(r.as_tensor(value))
    if kind is Varying:
        return TRUE if r.constant(value if value.kind is bool else r.host(bool, [value])) else FALSE
    if kind in (Tensor, NumPyArray, Computed):
        x = value if kind is Tensor else value.tensor
        if x.size != 1 or x.device._backend.components:
            return TRUE if bool(x) else FALSE  # which raises
        if (known := folding.known(r.scope.trace, x)) is not None:
            return TRUE if known.item() else FALSE
        r.waits |= r.is_handled()
        return r.test(x)
    if is_constant(value) or kind in (slice, types.MethodType) or isinstance(value, iterators.Iterator):
        return TRUE if not is_constant(value) or value else FALSE
    if kind is DictView or kind is Range:
        return _truth(r, _length(r, value))
    if isinstance(value, StandIn):
        raise Unsupported(f"it branches on {value.what}")
    for name in "__bool__", "__len__":
        if attributes.lookup(r, kind, name) is not MISSING:
            return _truth(r, r.call(attributes.special(r, value, name), ()))
    return TRUE


@model(bool, operator.truth)
def _bool(r: Reading, value: Value = False) -> Value:
    return r.boolean(_truth(r, value))


model(operator.not_)(lambda r, value: r.boolean(~_truth(r, value)))


@model(operator.is_)
def _is(r: Reading, left: Value, right: Value) -> Value:
    if left is right or (left := r.narrowed(left)) is (right := r.narrowed(right)):
        return True
    if (
        type(left) is Choice
        and is_atom(right)
        and not any(isinstance(x, (Varying, Computed)) and x.kind is bool for _, x in left.alternatives)
    ):
        return r.boolean(either(predicate for predicate, each in left.alternatives if each is right))
    left, right = r.single(left), r.single(right)
    if kind_of(left) is not kind_of(right):
        return False
    if kind_of(left) is bool:
        return r.call(bool, [binary(r, operator.eq, left, right)])
    if left in r.outside and right in r.outside:
        if not (r.outside.is_pinned(left) and r.outside.is_pinned(right)):
            r.outside.script.reject(f"{r.outside.source(left).name} is {r.outside.source(right).name}")
    elif not (is_atom(left) and is_atom(right)) and (is_scalar(left) or kind_of(left) in (str, tuple)):
        raise Unsupported(f"it asks whether two values of type {describe(left)} are one object")
    return False


model(polyfills.is_surely)(lambda r, left, right: left is right)
model(operator.is_not)(lambda r, left, right: r.call(operator.not_, [_is(r, left, right)]))


@model(len)
def _length(r: Reading, value: Value) -> Value:
    if type(value := r.alone(value)) is Section:
        return ragged.length(value.extents[0])
    if (sample := arrays.like(value := r.narrowed(value))) is not None:
        if not (x := r.as_tensor(sample)).ndim and type(sample) is Tensor:
            raise Raised(TypeError("len() of a 0-d tensor"))
        return len(x)
    kind = type(value := r.single(value))
    if kind is Masked or kind is Range:
        return masks.count(r, value) if kind is Masked else value.length
    if kind is DictView:
        return len(r.heap.contents(value.owner))
    if kind_of(value) in (*NUMBERS, type(None)):
        raise Raised(TypeError(f"object of type '{describe(value)}' has no len()"))
    return r.call(attributes.special(r, value, "__len__"), ()) if _is_instance(value) else text.pure(r, len, value)


@model(operator.contains)
def _contains(r: Reading, container: Value, item: Value) -> Value:
    container = _operand(r, container)
    if type(container) is DictView and container.part == "keys":
        return r.call(dict.__contains__, [container.owner, item])
    if _is_array(container):
        return _bool(r, r.call(r.call(getattr, [binary(r, operator.eq, container, item), "any"]), ()))
    is_keyed = isinstance(container, (dict, set)) or attributes.is_overridden(r, container, "__contains__")
    if is_keyed:
        return _bool(r, r.call(attributes.special(r, container, "__contains__"), [item]))
    is_known = is_constant(item := r.narrowed(item)) or type(item) is Varying
    if kind_of(container) in (str, bytes, frozenset) or (is_constant(container) and is_known):
        return r.host(operator.contains, [container, item])
    return r.call(polyfills.contains, [container, item])


@model(operator.getitem)
def _getitem(r: Reading, owner: Value, key: Value) -> Value:
    if type(owner := r.view(owner)) is Section:
        return subscripts.read(r, owner, key)
    if type(owner := r.narrowed(owner)) is Masked:
        owner = library.gathered(r, owner)
    if arrays.like(owner) is not None:
        return subscripts.read(r, owner, key)
    if type(owner := r.single(owner)) is tuple:
        return containers.method(r, tuple.__getitem__, owner, [key], {})
    return (
        r.call(attributes.special(r, owner, "__getitem__"), [key])
        if _is_instance(owner)
        else text.pure(r, operator.getitem, owner, key)
    )


@model(operator.setitem)
def _setitem(r: Reading, owner: Value, key: Value, value: Value) -> None:
    if type(owner := r.view(owner)) is not Section and type(owner := r.single(owner)) is Masked:
        owner = library.gathered(r, owner)
    if type(owner) in (Tensor, NumPyArray, Section):
        subscripts.write(r, owner, key, value)
    else:
        r.call(attributes.special(r, owner, "__setitem__"), [key, value])


model(operator.delitem)(lambda r, owner, key: r.call(attributes.special(r, owner, "__delitem__"), [key]))
