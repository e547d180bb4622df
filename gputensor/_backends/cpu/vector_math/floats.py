"""What the math functions are built from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from ...._core import dtypes
from ...._core.scalar import Operand, Value, call, lift, select
from .. import compiler

T = TypeVar("T")


def by_precision(x: Value, single: T, double: T) -> T:
    return single if x.dtype == dtypes.float32 else double


def fraction_bits(x: Value) -> int:
    return 23 if x.dtype == dtypes.float32 else 52


def bias(x: Value) -> int:
    return 127 if x.dtype == dtypes.float32 else 1023


def bits(x: Value) -> Value:
    return x.bitcast(dtypes.integer_of(x.dtype, signed=False))


def choose(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """`select`, for real values."""
    return select(condition, if_true, if_false)  # type: ignore[no-any-return]


def at_most(x: Value, limit: float) -> Value:
    """Like `at_least`, it lets NaN through and is one instruction on x86."""
    return choose(x > limit, limit, x)


def at_least(x: Value, limit: float) -> Value:
    return choose(x < limit, limit, x)


def with_sign_of(size: Value, x: Value) -> Value:
    """`size`, negated if x's sign bit is set."""
    return (bits(size) ^ (bits(x) & (1 << 8 * x.dtype.itemsize - 1))).bitcast(x.dtype)


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    return call("fmuladd", a, b, c)


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    result = lift(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        result = multiply_add(result, x, coefficient)
    return result


def nearest_integer(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """The integer n nearest to x * factor: as a float, and as a word whose low bits hold n + offset."""
    rounder = 1.5 * 2.0 ** fraction_bits(x) + offset  # the last place of a sum with this is 1
    shifted = multiply_add(x, factor, rounder)
    return shifted - rounder, bits(shifted)


def from_exponent(field: Value, like: Value) -> Value:
    """The power of two that has these low bits as its exponent field."""
    return (field << fraction_bits(like)).bitcast(like.dtype)


def scaled(x: Value, n: Value, fields: Value) -> Value:
    """x * 2**n, rounded once. The low bits of `fields` hold n + 2 * bias."""
    if compiler.vector_bytes() == 64:
        return Value("scale", x.dtype, (x, n))
    half = fields >> 1  # so that only the last product overflows or underflows
    return x * from_exponent(half, x) * from_exponent(fields - half, x)


def _halves(x: Value) -> tuple[Value, Value]:
    """Veltkamp's split into two floats of half the digits, whose products are exact."""
    magnified = x * (2.0 ** (fraction_bits(x) // 2 + 1) + 1)
    head = magnified - (magnified - x)
    return head, x - head


def product_less(a: Value, b: Value, near: Value) -> Value:
    """a * b - near, without the rounding error of a product that mostly cancels."""
    if compiler.fuses():
        return call("fma", a, b, -near)
    (a_head, a_tail), (b_head, b_tail) = _halves(a), _halves(b)
    return a_head * b_head - near + a_head * b_tail + a_tail * b_head + a_tail * b_tail


def exact_product(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded product, and what it lacks."""
    product = a * b
    return product, product_less(a, b, product)


def exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum, and what it lacks."""
    total = larger + smaller
    return total, smaller - (total - larger)


def from_c_library_where(needed: Value, function: str, x: Value, otherwise: Value) -> Value:
    """C's function of x in the rare lanes that need it. The kernel branches around the calls when none does."""
    return Value("rarely", x.dtype, (needed, otherwise, x), function)


def from_slower_form_where(needed: Value, form: Callable[[Value], Value], x: Value, otherwise: Value) -> Value:
    """The same for a form of our own, which does a whole vector at once."""
    return Value("seldom", x.dtype, (needed, otherwise, x), form)


def has_tables(x: Value) -> bool:
    return x.dtype == dtypes.float32 and compiler.vector_bytes() == 64


def looked_up(table: Sequence[float], place: Value) -> Value:
    """The entry, of 32, that the low bits of `place` choose. It needs `has_tables`."""
    return Value("lookup", dtypes.float32, (place,), table)
