"""Instructions that the CPU has no vector instruction for, written with those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..._core import dtypes
from ..._core.scalar import Value, call, lift, select

# Chebyshev fits of (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2, highest power first.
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


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = lift(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        result = call("fmuladd", result, x, coefficient)
    return result


def _exp(x: Value) -> Value:
    """2**n * exp(r), where n is the integer nearest to x / log(2)."""
    single = x.dtype == dtypes.float32
    low, high, fraction_bits, bias = (-104.0, 89.0, 23, 127) if single else (-746.0, 710.0, 52, 1023)
    # log(2) in two parts, of which the first is short enough for its product with n to be exact.
    head, tail = (0.693359375, -2.1219444005469057e-4) if single else (0.6931471803691238, 1.9082149292705877e-10)
    integer = dtypes.integer_of(x.dtype, signed=False)

    x = select(x > high, high, x)  # these comparisons let NaN through
    x = select(x < low, low, x)
    # Adding 2**fraction_bits rounds to an integer, and leaves n + 2 * bias in the low bits.
    rounder = 1.5 * 2.0**fraction_bits + 2 * bias
    shifted = call("fmuladd", x, 1 / math.log(2), rounder)
    n = shifted - rounder
    r = call("fmuladd", n, -tail, call("fmuladd", n, -head, x))
    near_one = _polynomial(r, (*(_EXP_FLOAT32 if single else _EXP_FLOAT64), 1.0, 1.0))
    # 2**n goes on in two halves, so that overflow and subnormal results come out of the last product.
    exponents = shifted.bitcast(integer)
    half = exponents >> 1
    return near_one * (half << fraction_bits).bitcast(x.dtype) * ((exponents - half) << fraction_bits).bitcast(x.dtype)


def to_bfloat16(x: Value) -> Value:
    bits = x.bitcast(dtypes.uint32)
    nearest_even = bits + 0x7FFF + ((bits >> 16) & 1)
    return (select(x != x, bits | 0x400000, nearest_even) >> 16).cast(dtypes.uint16).bitcast(dtypes.bfloat16())  # type: ignore[no-any-return]


def from_bfloat16(x: Value) -> Value:
    return (x.bitcast(dtypes.uint16).cast(dtypes.uint32) << 16).bitcast(dtypes.float32)


def to_float16(x: Value) -> Value:
    bits, size = x.bitcast(dtypes.uint32), abs(x)
    magnitude = size.bitcast(dtypes.uint32)
    normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    subnormal = (size + 0.5).bitcast(dtypes.uint32) - 0x3F000000  # the sum's last place is a float16's least
    finite = select(size < 2.0**-14, subnormal, select(size < 65520.0, normal, 0x7C00))
    result: Value = select(x != x, 0x7E00, finite) | ((bits >> 16) & 0x8000)
    return result.cast(dtypes.uint16).bitcast(dtypes.float16)


def from_float16(x: Value) -> Value:
    bits = x.bitcast(dtypes.uint16).cast(dtypes.uint32)
    moved = (bits & 0x7FFF) << 13
    finite = (moved.bitcast(dtypes.float32) * 2.0**112).bitcast(dtypes.uint32)
    result: Value = select(moved < 0x7C00 << 13, finite, moved | 0x7F800000) | ((bits & 0x8000) << 16)
    return result.bitcast(dtypes.float32)


def rounded_to_odd(x: Value) -> Value:
    """A float32 that rounds to the same float16 as this float64 does."""
    nearest = x.cast(dtypes.float32)
    back, bits = nearest.cast(x.dtype), nearest.bitcast(dtypes.uint32)
    result: Value = select(abs(back) > abs(x), bits - 1, bits) | (back != x).cast(dtypes.uint32)
    return result.bitcast(dtypes.float32)


def _multiply_high(a: Value, b: Value) -> Value:
    return ((a.cast(dtypes.uint64) * b.cast(dtypes.uint64)) >> 32).cast(a.dtype)


EXPANSIONS: dict[str, Callable[..., Value]] = {
    "relu": lambda x: select(x <= 0, 0, x),
    "relu_gradient": lambda slope, y: select(y <= 0, 0, slope),
    "exp": _exp,
    "exp_gradient": lambda slope, y: slope * y,
    "multiply_high": _multiply_high,
}
