"""exp, expm1 and tanh. Each takes x to n log(2) + r, for an integer n and |r| <= log(2) / 2."""

from __future__ import annotations

import math

from ...._core.scalar import Value, lift
from .floats import (
    at_least,
    at_most,
    bias,
    by_precision,
    choose,
    exact_sum,
    from_exponent,
    multiply_add,
    nearest_integer,
    polynomial,
    scaled,
    with_sign_of,
)

# Chebyshev fits of (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2.
_EXP_FLOAT32 = (0.0013926181709393859, 0.008363177999854088, 0.041666556149721146, 0.16666576266288757, 0.5)
_EXP_FLOAT64 = (
    2.510038319586702e-08,
    2.7620085455018414e-07,
    2.7557268464831627e-06,
    2.4801521302241082e-05,
    0.00019841269863050506,
    0.001388888891720967,
    0.008333333333330063,
    0.041666666666624136,
    0.16666666666666669,
    0.5000000000000001,
)


def log_of_two(x: Value) -> tuple[float, float]:
    """In two parts, of which the first is short enough for its product with an exponent to be exact."""
    return by_precision(x, (0.693359375, -2.1219444005469057e-4), (0.6931471803691238, 1.9082149292705877e-10))


def _series(x: Value) -> tuple[float, ...]:
    return by_precision(x, _EXP_FLOAT32, _EXP_FLOAT64)


def exp_near_zero(r: Value) -> Value:
    return polynomial(r, (*_series(r), 1.0, 1.0))


def _reduced(x: Value, n: Value) -> Value:
    head, tail = log_of_two(x)
    return multiply_add(n, -tail, multiply_add(n, -head, x))


def _within_range(x: Value) -> Value:
    """Beyond these limits exp is 0 or infinite."""
    return at_least(at_most(x, by_precision(x, 89.0, 710.0)), by_precision(x, -104.0, -746.0))


def exp(x: Value) -> Value:
    x = _within_range(x)
    n, fields = nearest_integer(x, 1 / math.log(2), 2 * bias(x))
    return scaled(exp_near_zero(_reduced(x, n)), n, fields)


def exp_below_one(x: Value) -> Value:
    """For x <= 0, as in a softmax. It gives 0 in place of a subnormal, which would slow the products that follow."""
    n, field = nearest_integer(x, 1 / math.log(2), bias(x))
    return choose(x < by_precision(x, -87.0, -708.0), 0, exp_near_zero(_reduced(x, n)) * from_exponent(field, x))


def exp_of_sum(x: Value, rest: Value) -> Value:
    """exp(x + rest) for a tiny `rest`. It rounds once, so a result that a float can hold is exact."""
    limited = _within_range(x)
    n, fields = nearest_integer(limited, 1 / math.log(2), 2 * bias(x))
    head, tail = log_of_two(x)
    rest = choose(limited == x, rest, 0)  # beside an infinity it is NaN
    r, rest = exact_sum(multiply_add(n, -head, limited), multiply_add(n, -tail, rest))
    linear, lost = exact_sum(lift(1, x.dtype), r)
    return scaled(linear + multiply_add(r * r, polynomial(r, _series(x)), multiply_add(rest, linear, lost)), n, fields)


def expm1(x: Value) -> Value:
    """2**n expm1(r) + (2**n - 1), worked out at half its size because 2**n alone may overflow."""
    limited = at_least(at_most(x, by_precision(x, 89.0, 710.0)), -40.0)
    n, field = nearest_integer(limited, 1 / math.log(2), bias(x) - 1)
    r, scale = _reduced(limited, n), from_exponent(field, x)
    half = multiply_add(scale, multiply_add(r * r, polynomial(r, _series(x)), r), scale - 0.5)
    return choose(abs(x) < 2.0**-60, x, half + half)  # keeps -0, and the last bit of a subnormal


def tanh(x: Value) -> Value:
    """h / (h + 1), where h = expm1(2 |x|) / 2. The factors of two are folded into the constants."""
    size = at_most(abs(x), by_precision(x, 10.0, 20.0))  # the quotient is 1 from here on
    n, field = nearest_integer(size, 2 / math.log(2), bias(x))
    # log(2) needs no second part: where n is large enough for that to matter, tanh is flat.
    r, scale = multiply_add(n, -math.log(2) / 2, size), from_exponent(field, x)
    series = [coefficient * 2.0**power for power, coefficient in enumerate(_series(x)[::-1], 1)][::-1]
    h = multiply_add(scale, multiply_add(r * r, polynomial(r, series), r), multiply_add(scale, 0.5, -0.5))
    return with_sign_of(h / (h + 1), x)
