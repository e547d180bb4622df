"""Instructions that the CPU has no vector instruction for, written with those that it has."""

from __future__ import annotations

from collections.abc import Callable

from ..._core import dtypes
from ..._core.scalar import Value, call, select
from .vector_math import circular, error_function, exponentials, logarithms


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


def _hypot(x: Value, y: Value) -> Value:
    """C's function takes the rare lanes in which a square would overflow or vanish."""
    a, b = abs(x).cast(dtypes.float64), abs(y).cast(dtypes.float64)
    large, small = select(a < b, b, a), select(a < b, a, b)
    size = call("sqrt", call("fma", large, large, small * small)).cast(x.dtype)
    is_extreme = (a > 2.0**500) | (b > 2.0**500) | ((large < 2.0**-500) & (large > 0))
    return Value("rarely", x.dtype, (is_extreme, size, x, y), "hypot")


def _multiply_high(a: Value, b: Value) -> Value:
    return ((a.cast(dtypes.uint64) * b.cast(dtypes.uint64)) >> 32).cast(a.dtype)


EXPANSIONS: dict[str, Callable[..., Value]] = {
    "relu": lambda x: select(x <= 0, 0, x),
    "relu_gradient": lambda slope, y: select(y <= 0, 0, slope),
    "exp": exponentials.exp,
    "exp_gradient": lambda slope, y: slope * y,
    "expm1": exponentials.expm1,
    "hypot": _hypot,
    "tanh": exponentials.tanh,
    "log": logarithms.log,
    "log1p": logarithms.log1p,
    "pow": logarithms.power,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "ndtr": error_function.ndtr,
    "sin": circular.sin,
    "cos": circular.cos,
    "multiply_high": _multiply_high,
}
