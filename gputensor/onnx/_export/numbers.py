"""The Python numbers of a graph that each call works out, such as `1 / n` for an open size `n`."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from ..._core import dtypes, scalar
from ..._core.dtypes import DType
from ..._core.scalar import Complex, Scalar
from ..._core.symbolic import Bindings, Derived, Symbol, SymNumber, resolve
from ..._ir.traced import Traced
from ..._ops import arithmetic, transcendental
from . import arrays, scalars
from .builder import Builder, Inexpressible, Parts

_FORMS: dict[object, Callable[..., Scalar]] = {
    operator.floordiv: arithmetic.floor_divide.form,
    operator.mod: arithmetic.remainder.form,
    operator.pow: transcendental.power.form,
    bool: lambda x: x != 0,
    complex: Complex,
}


def substituted(number: object, bindings: Bindings) -> object:
    """`resolve`, but a comparison of open sizes stays a question."""
    if type(number) is not Derived:
        return resolve(number, bindings)
    arguments = [substituted(each, bindings) for each in number.arguments]
    is_open = any(isinstance(each, SymNumber) for each in arguments)
    return Derived(number.function, *arguments) if is_open else number.function(*arguments)


def _expression(b: Builder, number: object) -> Scalar:
    if type(number) is Symbol:
        return scalars.source((arrays.size(b, number),))
    if type(number) is not Derived:
        if isinstance(number, SymNumber):
            raise Inexpressible(f"for {number!r}")
        return scalar.literal(np.asarray(number).item(), np.asarray(number).dtype)
    function, arguments = number.function, [_expression(b, each) for each in number.arguments]
    dtype, last = dtypes.result_type([each.dtype for each in arguments]), number.arguments[-1]
    if function in (operator.truediv, complex) or (function is operator.pow and not (type(last) is int and last >= 0)):
        dtype = dtypes.promote(dtype, dtypes.float64)
    elif function not in (operator.and_, operator.or_):
        dtype = dtypes.promote(dtype, dtypes.int64)
    return _FORMS.get(function, function)(*(scalar.convert(each, dtype) for each in arguments))


def tensor(b: Builder, number: object, dtype: DType | None = None) -> Parts:
    """A number in terms of the model's own open sizes, as a 0-d tensor."""
    if isinstance(number, SymNumber):
        found = _expression(b, number)
        return scalars.render(b, found if dtype is None else scalar.convert(found, dtype))
    array = np.asarray(number, dtype)
    return tuple(b.constant(x, x.dtype) for x in ((array.real, array.imag) if array.dtype.kind == "c" else (array,)))


def check_assumptions(b: Builder, traced: Traced, bindings: Bindings) -> None:
    """Makes the model refuse the sizes for which the function would have been traced another way."""
    for condition, answer in traced.assumptions:
        if all(symbol in bindings for symbol in condition.free_symbols()):
            (found,) = tensor(b, substituted(condition, bindings), dtypes.bool_)
            b.check(b.op("Not", found) if answer else found, f"it was traced for sizes where {condition!r} is {answer}")
