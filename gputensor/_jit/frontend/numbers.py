"""Python numbers that the device computes, such as `float(x.sum())` or a loop's counter.

They are held in 64 bits. Where Python would raise an error or need more, a check fails, and Python takes over.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ..._api import special
from ..._api import standard as xp
from ..._core import dtypes
from ..._core.device import Device
from ..._core.dtypes import DType
from ..._core.fp_errors import quietly
from ..._core.symbolic import FreeSymbol, SymNumber, tracing_error
from ..._core.tensor import Tensor
from ..._ir.checks import LEAVES_THE_GRAPH
from ..._ops import basic
from .values import NUMBERS, StandIn, Unsupported, Value, kind_of

LARGEST = 2**62  # so a float64 estimate is enough to rule out an overflow
MOST_TURNS = 2**53
_ANY = (-(2**63), 2**63 - 1)
Bounds: TypeAlias = tuple[int, int]
_DTYPES = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}
_KINDS = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_BITWISE = (operator.and_, operator.or_, operator.xor)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_GROWING = (operator.add, operator.sub, operator.mul, operator.pow)
_ROUNDINGS: dict[object, Callable[[Tensor], Tensor]] = {
    **{int: xp.trunc, math.trunc: xp.trunc, math.floor: xp.floor, math.ceil: xp.ceil, round: xp.round},
}
_TESTS = {getattr(math, name): getattr(xp, name) for name in ("isnan", "isinf", "isfinite")}
_MATH: dict[object, Callable[..., Tensor]] = {
    **{
        getattr(math, name): getattr(xp, name)
        for name in (
            *("sqrt", "exp", "expm1", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
            *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "pow", "copysign"),
        )
    },
    math.log: lambda x, base=None: xp.log(x) if base is None else xp.log(x) / xp.log(checked(base > 0, base)),
    math.hypot: lambda first, *rest: xp.hypot(first, _MATH[math.hypot](*rest)) if rest else xp.abs(first),
    math.fabs: xp.abs,
    math.erf: special.erf,
    math.erfc: special.erfc,
    math.lgamma: special.gammaln,
    math.degrees: lambda x: x * (180 / math.pi),
    math.radians: lambda x: x * (math.pi / 180),
}
FUNCTIONS = (*_ROUNDINGS, *_TESTS, *_MATH, float, complex, abs, operator.index)


def checked(ok: Tensor, x: Tensor) -> Tensor:
    return basic.require(ok, x, fault=LEAVES_THE_GRAPH)


def _operator(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Computed, Value], Value]:
    def method(self: Computed, other: Value) -> Value:
        if kind_of(other) not in NUMBERS:
            return NotImplemented
        return binary(function, other, self) if reflected else binary(function, self, other)

    return method


class Computed(SymNumber, StandIn):
    """To the library it is a symbolic number, so it promotes as Python's do.

    Args:
        bounds: The least and the most that an integer can be on its path, which spare it checks.
    """

    on_host, what = False, "a tensor's value in Python"

    def __init__(self, tensor: Tensor, bounds: Bounds = _ANY) -> None:
        self.tensor, self.kind = tensor._mark_scalar(), _KINDS[tensor.dtype.kind]
        self.bounds = (0, 1) if self.kind is bool else bounds if self.kind is int and _fits(bounds) else _ANY

    def operand(self, dtype: DType, device: Device) -> Tensor:
        x = self.tensor
        if self.kind in (int, float) and dtype.kind in "iu" and x.dtype != dtype:
            limits = np.iinfo(dtype)
            if not limits.min <= self.bounds[0] <= self.bounds[1] <= limits.max or self.kind is float:
                x = checked((x >= max(limits.min, -LARGEST)) & (x <= min(limits.max, LARGEST)), x)
        return basic.cast(x.to_device(device), dtype)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise tracing_error("a number that depends on a tensor's value is needed as a size or an option", "")

    def free_symbols(self) -> Iterable[FreeSymbol]:
        self._refuse()

    def __repr__(self) -> str:
        return f"a computed {self.kind.__name__}"

    def __neg__(self) -> Computed:
        return Computed(-self.tensor) if self.kind in (float, complex) else binary(operator.sub, 0, self)

    def __abs__(self) -> Computed:
        return called(abs, [self])

    __bool__ = __float__ = __int__ = __index__ = __complex__ = __round__ = __array__ = _refuse
    __hash__ = object.__hash__


for _function in (*_GROWING, *_DIVISIONS, *_BITWISE, *_COMPARISONS, operator.lshift, operator.rshift):
    setattr(Computed, f"__{_function.__name__.rstrip('_')}__", _operator(_function))
    if _function not in _COMPARISONS:
        setattr(Computed, f"__r{_function.__name__.rstrip('_')}__", _operator(_function, reflected=True))


def _fits(bounds: Bounds) -> bool:
    return _ANY[0] < bounds[0] <= bounds[1] < _ANY[1]


def bounds_of(number: Value) -> Bounds:
    return number.bounds if type(number) is Computed else (number, number) if type(number) in (bool, int) else _ANY


def _bounds_after(function: Callable[[Any, Any], Any], left: Bounds, right: Bounds) -> Bounds | None:
    """None if the result may need more than 64 bits."""
    (low, high), (least, most) = left, right
    if function is operator.mod:
        return (0, most - 1) if least > 0 else _ANY
    if function is operator.and_ and max(low, least) >= 0:
        return 0, min(top for bottom, top in (left, right) if bottom >= 0)
    if function in _BITWISE:
        return (0, 2 ** max(high, most).bit_length() - 1) if min(low, least) >= 0 else _ANY
    if function is operator.rshift:
        return min(low, 0), max(high, 0)
    is_tame = {
        operator.floordiv: least > 0,
        operator.lshift: 0 <= least <= most < 64,
        operator.pow: 0 <= least == most < 64,
    }
    if not is_tame.get(function, True):
        return None
    corners = [function(a, b) for a in left for b in right] + [0] * (function is operator.pow and low < 0)
    return (min(corners), max(corners)) if _ANY[0] <= min(corners) and max(corners) <= _ANY[1] else None


def shifted(position: Computed, start: int, step: int) -> Computed:
    """`start + step * position`, for a loop's counter."""
    ends = [start + step * each for each in position.bounds]
    return Computed(start + step * position.tensor, (min(ends), max(ends)))


def as_tensor(number: Value, kind: type, device: Device) -> Tensor:
    """A constant, symbolic or computed number, as a 0-d tensor of the dtype that holds this kind."""
    if type(number) is Computed:
        return basic.cast(number.tensor.to_device(device), _DTYPES[kind])
    if type(number) is int and kind is int and abs(number) >= LARGEST:
        raise Unsupported("it computes with an integer that needs more than 62 bits")
    return basic.filled(number, (), _DTYPES[kind], device)


def item(x: Tensor) -> Computed:
    """The only element of a tensor."""
    x = basic.copy(x.reshape(()))
    if x.dtype == dtypes.uint64:
        x = checked(x < LARGEST, x)
    limits = (int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max)) if x.dtype.kind in "iu" else _ANY
    return Computed(basic.cast(x, _DTYPES[_KINDS[dtypes.KIND[x.dtype]]]), limits)


def _device(numbers: Iterable[Value]) -> Device:
    return next(x.tensor.device for x in numbers if type(x) is Computed)


def _wide(x: Tensor) -> Tensor:
    return basic.cast(x, dtypes.float64)


@quietly()
def binary(function: Callable[[Any, Any], Any], left: Value, right: Value) -> Computed:
    kind = max(kind_of(left), kind_of(right), key=NUMBERS.index)
    kind = int if kind is bool and function not in (*_BITWISE, *_COMPARISONS) else kind
    a, b = (as_tensor(x, kind, _device((left, right))) for x in (left, right))
    if kind is complex and function not in (operator.add, operator.sub, operator.mul, operator.truediv):
        raise Unsupported(f"it takes {function.__name__} of a complex number that depends on a tensor's value")
    if function in _DIVISIONS and not (type(right) in NUMBERS and right) and bounds_of(right)[0] <= 0:
        b = xp.where(checked(b != 0, b) == 0, 1, b)
    if kind is not int:
        result: Tensor = function(a, right if function is operator.pow and type(right) in NUMBERS else b)
        return Computed(checked(xp.isfinite(result), result) if function is operator.pow else result)
    if function is operator.truediv:
        if all(abs(end) < 2**53 for each in (left, right) for end in bounds_of(each)):
            return Computed(_wide(a) / _wide(b))
        return Computed(checked((abs(_wide(a)) < 2**53) & (abs(_wide(b)) < 2**53), _wide(a) / _wide(b)))
    if function is operator.pow and type(right) is int and right < 0:
        return binary(function, left, float(right))
    if function in (operator.pow, operator.lshift, operator.rshift) and bounds_of(right)[0] < 0:
        b = xp.maximum(checked(b >= 0, b), 0)
    is_low_power = function is operator.pow and type(right) is int and 0 < right <= 4
    result = functools.reduce(operator.mul, [a] * right) if is_low_power else function(a, b)
    if function in _COMPARISONS:
        return Computed(result)
    if (bounds := _bounds_after(function, bounds_of(left), bounds_of(right))) is not None:
        return Computed(result, bounds)
    if function in (operator.add, operator.sub) and type(right) is int:
        step = function(0, right)
        return Computed(checked(a <= _ANY[1] - step if step > 0 else a >= _ANY[0] - step, result))
    if function in (operator.add, operator.sub):  # it has wrapped if its sign is not the one that it must have
        return Computed(checked((a ^ result) & (b ^ result if function is operator.add else a ^ b) >= 0, result))
    estimate = _wide(a) * 2.0 ** _wide(b) if function is operator.lshift else function(_wide(a), _wide(b))
    return Computed(checked(abs(estimate) < LARGEST, result))


@quietly()
def called(function: Callable[..., Any], numbers: list[Value]) -> Computed:
    """One of `FUNCTIONS`, on numbers of which at least one is computed."""
    kind, device = max(map(kind_of, numbers), key=NUMBERS.index), _device(numbers)
    if function is complex and len(numbers) == 1:
        return Computed(as_tensor(numbers[0], complex, device))
    if function is abs:
        x = xp.abs(as_tensor(numbers[0], int if kind is bool else kind, device))
        return Computed(x if kind is float else checked((x >= 0) & xp.isfinite(x), x))
    if kind is complex or (function in _ROUNDINGS and numbers[1:]) or (function is operator.index and kind is float):
        raise Unsupported(f"it takes {function.__name__} of a {kind.__name__} that depends on a tensor's value")
    if kind is not float and (function in _ROUNDINGS or function is operator.index):
        return Computed(as_tensor(numbers[0], int, device), bounds_of(numbers[0]))
    reals = [as_tensor(x, float, device) for x in numbers]
    if function in _ROUNDINGS:
        return Computed(basic.cast(checked(abs(reals[0]) < LARGEST, _ROUNDINGS[function](reals[0])), dtypes.int64))
    if function in _MATH:
        result = _MATH[function](*reals)
        return Computed(checked(xp.isfinite(result), result))
    return Computed(
        _TESTS[function](*reals) if function in _TESTS else basic.make_complex(*reals) if reals[1:] else reals[0]
    )
