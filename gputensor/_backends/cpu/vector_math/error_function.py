"""erf, erfc and the normal distribution function."""

from __future__ import annotations

import functools
import math

import numpy as np

from ...._core import dtypes
from ...._core.scalar import Value, call
from .exponentials import exp_near_zero, log_of_two
from .floats import (
    at_least,
    at_most,
    bias,
    by_precision,
    choose,
    from_exponent,
    from_slower_form_where,
    has_tables,
    looked_up,
    multiply_add,
    nearest_integer,
    polynomial,
    product_less,
    with_sign_of,
)

# erf(x) / sqrt(1 - erf(x)**2) / x - 1, in powers of x**2, for |x| <= 4.
_ERF_FLOAT32 = (
    2.1893098e-07,
    -1.5954789e-06,
    2.5139045e-05,
    9.331974e-05,
    0.001460139,
    0.012589948,
    0.08048018,
    0.34221974,
    0.12837921,
)
# erf(x) / x - 1, in powers of x**2, for |x| <= 1.
_ERF_FLOAT64 = (
    -7.779371176841011e-10,
    1.371092044268574e-08,
    -1.6206297444219548e-07,
    1.6447128996583534e-06,
    -1.4924712042492798e-05,
    0.00012055293559608195,
    -0.0008548325928553898,
    0.005223977606097094,
    -0.026866170643107885,
    0.11283791670944153,
    -0.3761263890318352,
    0.12837916709551256,
)
# The numerator and denominator of (exp(-x**2) / erfc(x) - 1) / x - sqrt(pi), from 0 to 10.1 and to 27.3.
# In float32 the fit allows for the rounding of sqrt(pi).
_ERFC_FLOAT32 = (
    (-0.038422655, -0.22182621, -0.5579669, -0.6440737),
    (0.038427614, 0.25572202, 0.7867628, 1.2905166, 1.0),
)
_ERFC_FLOAT64 = (
    (
        -1.6153062903537457e-05,
        -0.00033497733165799266,
        -0.0034083902065382148,
        -0.022034535621464898,
        -0.09906251302719918,
        -0.3202938710704712,
        -0.7452320509752521,
        -1.2085157231248862,
        -1.2516027253863689,
        -0.6440746838100031,
    ),
    (
        1.6153062903627734e-05,
        0.00034929261091827296,
        0.0037179427241040646,
        0.025315161254401506,
        0.1211879390758795,
        0.4244347117419608,
        1.099716754994964,
        2.083815195010556,
        2.7754542810831744,
        2.367492945230126,
        1.0,
    ),
)
_STEP, _REACH = 45 / 256, 5.5  # multiples of the step are exact, and 32 of them reach to where ndtr rounds to 1
_ROOT_PI = 1.772453850905516
_HEADROOM = 64  # both sides of erfc's quotient are 2**64 times too large, so that only the quotient underflows


def _tail(x: Value, factors: tuple[Value, Value], divisor: float) -> Value:
    """erfc(x) / divisor for x >= 0, given two numbers whose exact product is x**2.

    It is exp(-x**2) / (1 + x sqrt(pi) + x t), where the rational function t is too small for its rounding to matter.
    """
    a, b = factors
    n, field = nearest_integer(a * b, -1 / math.log(2), bias(x) + _HEADROOM)
    head, tail = log_of_two(x)
    bell = exp_near_zero(multiply_add(n, -tail, -product_less(a, b, n * -head))) * from_exponent(field, x)
    numerator, denominator = by_precision(x, _ERFC_FLOAT32, _ERFC_FLOAT64)
    scale = 2.0**_HEADROOM * divisor
    t = polynomial(x, [coefficient * scale for coefficient in numerator]) / polynomial(x, denominator)
    return bell / multiply_add(x, _ROOT_PI * scale, multiply_add(x, t, scale))


def _positive_erfc(x: Value) -> Value:
    x = at_most(x, by_precision(x, 10.1, 27.3))  # the result is 0 from here on
    return _tail(x, (x, x), 1)


def _normal_tail(size: Value) -> Value:
    size = at_most(size, by_precision(size, 14.28, 38.6))
    return _tail(size * math.sqrt(0.5), (size, size * 0.5), 2)  # exp would magnify the rounding of the first


@functools.cache
def _normal_pieces() -> list[list[float]]:
    """For each power from the sixth down, its coefficient in the polynomial for ndtr(-x) around each step."""
    offsets = np.sin(np.arange(-3, 4) * math.pi / 7) * (_STEP / 2)  # Chebyshev's nodes
    values = [[math.erfc((place * _STEP + offset) * math.sqrt(0.5)) / 2 for place in range(32)] for offset in offsets]
    return np.linalg.solve(np.vander(offsets), values).tolist()  # type: ignore[no-any-return]


def ndtr(x: Value) -> Value:
    if has_tables(x):  # which take half the instructions, as far as they reach
        size = at_most(abs(x), _REACH)
        steps, place = nearest_integer(size, 1 / _STEP)
        tail = polynomial(multiply_add(steps, -_STEP, size), [looked_up(each, place) for each in _normal_pieces()])
        tail = from_slower_form_where(x < -_REACH, lambda x: _normal_tail(abs(x)), x, tail)
    else:
        tail = _normal_tail(abs(x))
    return choose(x < 0, tail, 1 - tail)


def erfc(x: Value) -> Value:
    positive = _positive_erfc(abs(x))
    return choose(x < 0, 2 - positive, positive)


def erf(x: Value) -> Value:
    if x.dtype == dtypes.float32:
        # y / sqrt(1 + y**2) needs one polynomial y for the whole range, and cannot exceed 1.
        x = at_least(at_most(x, 4.5), -4.5)
        y = multiply_add(x, polynomial(x * x, _ERF_FLOAT32), x)
        return y / call("sqrt", multiply_add(y, y, 1))
    size = abs(x)
    return choose(
        size < 1, multiply_add(x, polynomial(x * x, _ERF_FLOAT64), x), with_sign_of(1 - _positive_erfc(size), x)
    )
