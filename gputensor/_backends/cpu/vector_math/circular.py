"""sin and cos. Each takes |x| to n pi / 2 + r, for an integer n and |r| <= pi / 4."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from ...._core.scalar import Value
from .. import compiler
from .floats import (
    by_precision,
    choose,
    fraction_bits,
    from_c_library_where,
    multiply_add,
    nearest_integer,
    polynomial,
    with_sign_of,
)

_HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459") / 2
# (sin(r) - r) / r**3 and (cos(r) - 1 + r**2 / 2) / r**4, in powers of r**2, for |r| <= 0.8 and |r| <= 0.786.
_SIN_FLOAT32 = (-0.0001950305, 0.008332071, -0.16666654)
_COS_FLOAT32 = (2.4419152e-05, -0.0013887194, 0.04166664)
_SIN_FLOAT64 = (
    1.5895969227266354e-10,
    -2.50507433605748e-08,
    2.7557313593895382e-06,
    -0.00019841269829512008,
    0.008333333333322023,
    -0.1666666666666663,
)
_COS_FLOAT64 = (
    -1.1358347009461748e-11,
    2.087569722719941e-09,
    -2.755731415300498e-07,
    2.480158728876155e-05,
    -0.0013888888888872913,
    0.041666666666666595,
)


@functools.cache
def _parts_of_half_pi(lengths: tuple[int, ...]) -> list[float]:
    """Floats of so many bits each, whose sum is nearest to pi / 2."""
    parts, rest = [], _HALF_PI
    for length in lengths:
        unit = Fraction(2) ** (math.frexp(rest)[1] - length)
        part = round(rest / unit) * unit
        parts.append(float(part))
        rest -= part
    return parts


def _sine(size: Value, quarter_turns: int, name: str) -> Value:
    """sin(size + quarter_turns * pi / 2), which C calls `name`."""
    digits = fraction_bits(size) + 1
    lengths: tuple[int, ...] = (digits,) * 3
    reach = by_precision(size, 17, 30)  # n is below 2**reach
    if not compiler.fuses():  # then only the products of short parts are exact
        reach = by_precision(size, 12, 20)
        lengths = (digits - reach,) * 3 + (digits,)
    n, quadrant = nearest_integer(size, 2 / math.pi, quarter_turns)
    r = size
    for part in _parts_of_half_pi(lengths):
        r = multiply_add(n, -part, r)
    square = r * r
    sine = multiply_add(r * square, polynomial(square, by_precision(r, _SIN_FLOAT32, _SIN_FLOAT64)), r)
    cosine = polynomial(square, (*by_precision(r, _COS_FLOAT32, _COS_FLOAT64), -0.5, 1.0))
    second_bit_as_sign = (quadrant << (8 * r.dtype.itemsize - 2)).bitcast(r.dtype)
    result = with_sign_of(choose((quadrant & 1) == 0, sine, cosine), second_bit_as_sign)
    return from_c_library_where(size > 2.0**reach, name, size, result)


def sin(x: Value) -> Value:
    return with_sign_of(_sine(abs(x), 0, "sin"), x)


def cos(x: Value) -> Value:
    return _sine(abs(x), 1, "cos")
