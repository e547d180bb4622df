"""log, log1p and pow. Each takes its argument to 2**n (1 + f), where 1 + f lies between sqrt(1/2) and sqrt(2)."""

from __future__ import annotations

import math

from ...._core import dtypes
from ...._core.scalar import Value, call, lift
from .exponentials import exp_of_sum, log_of_two
from .floats import (
    at_least,
    at_most,
    bias,
    bits,
    choose,
    exact_product,
    exact_sum,
    fraction_bits,
    from_exponent,
    multiply_add,
    nearest_integer,
    polynomial,
    product_less,
    with_sign_of,
)

# (log1p(f) - f) / f**2 for -0.293 <= f <= 0.4143.
_LOG_FLOAT32 = (0.087350756, -0.14308919, 0.14918527, -0.1657037, 0.1996201, -0.25001758, 0.3333395, -0.4999999)
# 2 (atanh(s) - s) / s**3, in powers of s**2, for |s| <= 0.1716.
_LOG_FLOAT64 = (
    0.1479646654016898,
    0.1531400137038665,
    0.18183566149171104,
    0.222221985400636,
    0.2857142874269098,
    0.399999999994134,
    0.6666666666666735,
)
# (atanh(s) - s - s**3 / 3) / s**5, likewise.
_PRECISE_LOG = (
    0.06598406383687291,
    0.06628382785516831,
    0.07693379789693358,
    0.09090892158972926,
    0.11111111260246419,
    0.1428571428504815,
    0.2000000000000113,
)
# For float32's pow: 2 atanh(s) / (s log(2)), likewise, to 37 bits, and (2**r - 1) / r for |r| <= 1/2, to 28.
_SHORT_LOG2 = (0.3407448726988791, 0.41167188249064646, 0.5770835997529234, 0.9617966732582641, 2.8853900817901597)
_SHORT_EXP2 = (
    0.00015353474542758024,
    0.0013398886767507939,
    0.009618437011209242,
    0.05550332430306374,
    0.2402264791563886,
    0.6931472028835374,
)


def _root_half(x: Value) -> int:
    return lift(math.sqrt(0.5), x.dtype).detail  # type: ignore[no-any-return]


def _exponent(offset: Value) -> Value:
    """n as a float, from the argument's bits less those of sqrt(1/2)."""
    if offset.dtype == dtypes.uint32:
        return (offset.bitcast(dtypes.int32) >> 23).cast(dtypes.float32)
    # AVX2 neither shifts nor converts signed 64-bit integers, so n + 2048 is put in the low bits of 2**52.
    return ((offset >> 52) ^ (0x433 << 52 | 2048)).bitcast(dtypes.float64) - (2.0**52 + 2048)


def _decomposed(x: Value) -> tuple[Value, Value]:
    """n and f, for a positive finite x."""
    places = fraction_bits(x)
    magnified = bits(x * 2.0**places) - (places << places)
    offset = choose(x < 2.0 ** (1 - bias(x)), magnified, bits(x)) - _root_half(x)
    return _exponent(offset), ((offset & ((1 << places) - 1)) + _root_half(x)).bitcast(x.dtype) - 1


def _log_near_one(f: Value) -> Value:
    if f.dtype == dtypes.float32:
        return multiply_add(f * f, polynomial(f, _LOG_FLOAT32), f)
    s = f / (f + 2)  # log1p(f) = 2 atanh(s), and 2 s = f - s f
    square = s * s
    return multiply_add(s, multiply_add(square, polynomial(square, _LOG_FLOAT64), -f), f)


def _or_special(result: Value, x: Value) -> Value:
    """`result` for a positive finite x, and log(x) for any other."""
    # This NaN has every bit set, so selecting it is one `or`.
    not_a_number = lift(-1, bits(x).dtype).bitcast(x.dtype)
    return choose(x < 0, not_a_number, choose(x == 0, -math.inf, choose(x < math.inf, result, x)))


def log(x: Value) -> Value:
    n, f = _decomposed(x)
    return _or_special(multiply_add(n, math.log(2), _log_near_one(f)), x)


def log1p(x: Value) -> Value:
    whole = x + 1
    offset = bits(whole) - _root_half(x)
    # f = x / 2**n + (1 / 2**n - 1) keeps the digits that x + 1 lost. Unlike 1 / 2**n, 4 / 2**n is always normal.
    scale = from_exponent(bias(x) + 2 - (offset >> fraction_bits(x)), x)
    f = multiply_add(x * scale, 0.25, multiply_add(scale, 0.25, -1))
    result = multiply_add(_exponent(offset), math.log(2), _log_near_one(f))
    return _or_special(call("copysign", result, x), whole)


def _precise_log(x: Value) -> tuple[Value, Value]:
    """log(x) to 64 bits, as the sum of two float64s: n log(2) + 2 (s + s**3 / 3 + ...), where s = f / (f + 2)."""
    n, f = _decomposed(x)
    divisor, divisor_rest = exact_sum(lift(2, x.dtype), f)
    s = f / divisor
    square, square_rest = exact_product(s, s)
    # What s lacks, times the slope of atanh.
    s_rest = multiply_add(s, divisor_rest, product_less(s, divisor, f)) / (divisor * (square - 1))
    cube, cube_rest = exact_product(s, square)
    third = cube * (1 / 3)
    third_rest = (multiply_add(s, square_rest, cube_rest) + (cube - (third + third) - third)) * (1 / 3)

    head, tail = log_of_two(x)
    total, first_rest = exact_sum(n * (head / 2), s)
    total, second_rest = exact_sum(total, third)
    rest = multiply_add(n, tail / 2, (first_rest + second_rest) + (s_rest + third_rest))
    total, rest = exact_sum(total, multiply_add(cube * square, polynomial(square, _PRECISE_LOG), rest))
    return _or_special(total + total, x), rest + rest


def _single_power(x: Value, y: Value) -> Value:
    """2**(y log2(x)), in float64 but with only the digits that a float32 result needs."""
    n, f = _decomposed(x)
    n, f, y = (each.cast(dtypes.float64) for each in (_or_special(n, x), f, y))
    s = f / (f + 2)
    exponent = at_least(at_most(y * multiply_add(s, polynomial(s * s, _SHORT_LOG2), n), 200), -200)
    whole, field = nearest_integer(exponent, 1, bias(y))
    return (polynomial(exponent - whole, (*_SHORT_EXP2, 1)) * from_exponent(field, y)).cast(x.dtype)


def _double_power(x: Value, y: Value) -> Value:
    logarithm, logarithm_rest = _precise_log(x)
    product, rest = exact_product(y, logarithm)
    return exp_of_sum(product, multiply_add(y, logarithm_rest, rest))


def power(x: Value, y: Value) -> Value:
    """exp(y log|x|) with a logarithm of extra precision, and then C's rules for signs and special values."""
    size = abs(x)
    result = _single_power(size, y) if x.dtype == dtypes.float32 else _double_power(size, y)
    result = choose((y == 0) | (x == 1) | ((size == 1) & (y == y)), 1, result)
    whole, half = call("trunc", y) == y, y * 0.5
    result = choose(whole & (call("trunc", half) != half), with_sign_of(result, x), result)
    return choose((x < 0) & (x > -math.inf) & ~whole, math.nan, result)
