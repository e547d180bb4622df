"""Our elementwise ops on single numbers that may be open sizes. Each is exact for every size, or raises `Inexact`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from .._core.dtypes import DType
from .._core.symbolic import Symbol, exact_quotient, free_symbols, larger, resolve, same, smaller, surely


class Inexact(ArithmeticError):
    """The result depends on how floating point rounds."""


class Ratio(NamedTuple):
    """A float. Its denominator is positive."""

    above: int
    below: int

    @property
    def exact(self) -> Ratio:
        """Itself, if floating point holds it without rounding, for sizes that are not huge."""
        if type(self.below) is not int or self.below > 256 or self.below & (self.below - 1):
            raise Inexact
        return self


Element: TypeAlias = int | Ratio  # a bool is 0 or 1, and an int may be open


def element(value: Any) -> Element:
    if isinstance(value, float):
        if not math.isfinite(value):
            raise Inexact
        return Ratio(*value.as_integer_ratio()).exact
    return int(value) if isinstance(value, bool) else value


def _ratio(above: int, below: int) -> Ratio:
    if same(below, 0) or not (surely(0, below) or surely(0, -below)):
        raise Inexact
    if (whole := exact_quotient(above, below)) is not None:
        return Ratio(whole, 1)
    return Ratio(above, below) if surely(0, below) else Ratio(-above, -below)


def less(a: int, b: int) -> int:
    return larger(b - a, 0) - larger(b - a - 1, 0)


def _differs(a: int, b: int) -> int:
    return less(a, b) + less(b, a)


def _truncated(above: int, below: int) -> int:
    """The quotient, rounded toward 0. Refusing an empty input, where only that makes it negative, keeps it simple."""
    if not surely(0, below):
        return _truncated(above, abs(below)) * (1 - 2 * less(below, 0))
    if_not_empty = resolve(above, {name: Symbol(name) + 1 for name in free_symbols(above) if isinstance(name, str)})
    if surely(0, if_not_empty) and not above < 0:
        return above // below
    return larger(above, 0) // below - larger(-above, 0) // below


def _either(a: int, b: int) -> int:
    return a + b - a * b


def converted(x: Element, dtype: DType) -> Element:
    if dtype.kind == "b":
        return _differs(x.above if isinstance(x, Ratio) else x, 0)
    if dtype.itemsize < 4 or dtype.kind not in "iuf":
        raise Inexact
    if dtype.kind == "f":
        return x if isinstance(x, Ratio) else Ratio(x, 1)
    return _truncated(*x) if isinstance(x, Ratio) else x


def _on_numerators(function: Callable[..., int], *, is_float: bool = True) -> Callable[..., Element]:
    """For a function that scales as its operands do, or that gives a bool."""

    def run(*operands: Ratio) -> Element:
        below = max(x.exact.below for x in operands)
        found = function(*(x.above * (below // x.below) for x in operands))
        return _ratio(found, below) if is_float else found

    return run


_SCALING: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "negative": operator.neg,
    "abs": abs,
    "relu": functools.partial(larger, 0),
    "maximum": larger,
    "minimum": smaller,
    "clip": lambda x, low, high: smaller(larger(x, low), high),
    "remainder": operator.mod,
    "fmod": lambda a, b: a - b * _truncated(a, b),
}
_COMPARING: dict[str, Callable[..., int]] = {
    "less": less,
    "less_equal": lambda a, b: 1 - less(b, a),
    "equal": lambda a, b: 1 - _differs(a, b),
    "not_equal": _differs,
}
_RULES: dict[str, dict[str, Callable[..., Element]]] = {
    "b": _COMPARING
    | dict.fromkeys(("bitwise_or", "maximum", "add"), _either)
    | dict.fromkeys(("bitwise_and", "minimum", "multiply"), operator.mul)
    | {"bitwise_xor": _differs, "bitwise_invert": lambda a: 1 - a},
    "i": _SCALING
    | _COMPARING
    | {
        "multiply": operator.mul,
        "square": lambda a: a * a,
        "floor_divide": operator.floordiv,
        "sign": lambda a: less(0, a) - less(a, 0),
        "where": lambda c, a, b: c * a + (1 - c) * b,
    },
    "f": {name: _on_numerators(function) for name, function in _SCALING.items()}
    | {name: _on_numerators(function, is_float=False) for name, function in _COMPARING.items()}
    | {
        "multiply": lambda a, b: _ratio(a.exact.above * b.exact.above, a.below * b.below),
        # Rounding a quotient never takes it past a whole number, so these may follow a division.
        "divide": lambda a, b: _ratio(a.exact.above * b.exact.below, a.below * b.above),
        "floor": lambda a: Ratio(a.above // a.below, 1),
        "ceil": lambda a: Ratio(-(-a.above // a.below), 1),
        "trunc": lambda a: Ratio(_truncated(*a), 1),
    },
}


def rule(op: str, dtype: DType) -> Callable[..., Element]:
    """The op on elements of a dtype."""
    if (found := _RULES.get(dtype.kind, {}).get(op)) is None:
        raise Inexact
    return found
