"""Scalar instructions in terms of others, where ONNX has no such op or runtimes have no exact kernel for it."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from ..._core import dtypes
from ..._core.scalar import Value, call, lift, select
from ..._ops import special_tables
from ..._ops.series import chebyshev, polynomial
from ..._ops.special import BERNOULLI

_LOG_2 = math.log(2)
_HUGE = 1e9  # beside whose square 1 is lost
_STIRLING_FROM = 12
_EULER = 0.5772156649015329


def _choose(*cases: Value | float) -> Value:
    """Conditions and values in turn, and lastly the value for when no condition holds."""
    *pairs, result = cases
    for condition, value in zip(pairs[-2::-2], pairs[::-2]):
        assert isinstance(condition, Value)
        result = select(condition, value, result)
    assert isinstance(result, Value)
    return result


# Integers and bits


def _select(condition: Value, a: Value, b: Value) -> Value | None:
    return (condition & a) | (~condition & b) if a.kind == "b" else None


def _not_equal(a: Value, b: Value) -> Value | None:
    return lift(False, dtypes.bool_) if a is b and a.kind != "f" else None


def _remainder(a: Value, b: Value) -> Value | None:
    """ONNX Runtime takes an integer's remainder in floating point."""
    return None if a.kind == "f" else a - a / b * b


def _shift_left(a: Value, b: Value) -> Value | None:
    return None if a.dtype == dtypes.uint64 else (a.cast(dtypes.uint64) << b.cast(dtypes.uint64)).cast(a.dtype)


def _shift_right(a: Value, b: Value) -> Value | None:
    if a.dtype == dtypes.uint64:
        return None
    ones = _choose(a < 0, -1, lift(0, a.dtype)) if a.dtype == dtypes.int64 else None
    shifted = ((a if ones is None else a ^ ones).cast(dtypes.uint64) >> b.cast(dtypes.uint64)).cast(a.dtype)
    return shifted if ones is None else shifted ^ ones


def _multiply_high(a: Value, b: Value) -> Value:
    return (a.cast(dtypes.uint64) * b.cast(dtypes.uint64) >> 32).cast(a.dtype)


def _power(a: Value, b: Value) -> Value | None:
    """Integers by squaring, since runtimes take their powers in floating point."""
    if a.kind == "f":
        return None
    fixed, result = b.arguments[0] if b.instruction == "fault" else b, lift(1, a.dtype)
    for bit in range(fixed.detail.bit_length() if fixed.instruction == "literal" else 8 * a.dtype.itemsize):
        if fixed.instruction != "literal":
            result, b = _choose(call("rem", b, 2) == 0, result, result * a), b / 2
        elif fixed.detail >> bit & 1:
            result = result * a
        a = a * a
    return result


def is_negative(x: Value) -> Value:
    """Whether the sign bit is set. That of NaN cannot be seen."""
    return (x < 0) | (1 / x < 0)


def _copysign(a: Value, b: Value) -> Value:
    return abs(a) * _choose(is_negative(b), -1, lift(1, a.dtype))  # a selection might lose the sign of 0


def _fma(a: Value, b: Value, c: Value) -> Value:
    """With Dekker's exact product. Scalar forms use it to find what a rounded product has lost."""

    def halves(x: Value) -> tuple[Value, Value]:
        scaled = x * (2.0 ** (27 if x.dtype == dtypes.float64 else 12) + 1)
        return (high := scaled - (scaled - x)), x - high

    product, (p, q), (r, s) = a * b, halves(a), halves(b)
    lost = p * r - product + p * s + q * r + q * s
    return product + c + _choose(abs(lost) < math.inf, lost, 0)


# Powers and logarithms


def _expm1(x: Value) -> Value:
    """The quotient undoes the rounding of the exponential."""
    u = call("exp", x)
    return _choose((u != 1) & (abs(x) < 1), x * ((u - 1) / call("log", u)), u != 1, u - 1, x)


def _log1p(x: Value) -> Value:
    u = 1 + x
    return _choose((u != 1) & (u != math.inf), call("log", u) * (x / (u - 1)), x)


def _logarithm(base: int) -> Callable[[Value], Value]:
    def form(x: Value) -> Value:
        """It is exact at the powers of the base, so that it can be rounded down."""
        near = call("log", x) / math.log(base)
        return _choose(call("pow", base, whole := call("rint", near)) == x, whole, near)

    return form


def _cbrt(x: Value) -> Value:
    root = call("pow", size := abs(x), 1 / 3)
    return _copysign(_choose((size > 0) & (size < math.inf), root - (root - size / (root * root)) / 3, root), x)


def _hypot(a: Value, b: Value) -> Value:
    limit, shift = (2.0**500, 2.0**600) if a.dtype == dtypes.float64 else (2.0**50, 2.0**90)
    a, b = abs(a), abs(b)
    scale = _choose(a + b > limit, 1 / shift, a + b < 1 / limit, shift, lift(1, a.dtype))
    p, q = a * scale, b * scale
    return _choose((a == math.inf) | (b == math.inf), math.inf, call("sqrt", p * p + q * q) / scale)


# Trigonometry


def _atan(x: Value) -> Value:
    size = abs(x)
    is_far, is_near = size > math.tan(3 * math.pi / 8), size < math.tan(math.pi / 8)
    t = _choose(is_far, -1 / size, is_near, size, (size - 1) / (size + 1))
    series = t + t * (t * t) * polynomial(t * t, [Fraction((-1) ** k, 2 * k + 1) for k in range(1, 21)])
    return _copysign(_choose(is_far, series + math.pi / 2, is_near, series, series + math.pi / 4), x)


def _atan2(y: Value, x: Value) -> Value:
    angle = call("atan", _choose((y == 0) & (x == 0), 0, abs(y) == abs(x), 1, abs(y / x)))
    return _copysign(_choose(is_negative(x), math.pi - angle, angle), y)


def _half_exp(size: Value) -> Value:
    root = call("exp", size * 0.5)  # the whole may overflow where its half does not
    return root * 0.5 * root


def _sinh(x: Value) -> Value:
    grown = _expm1(abs(x))
    return _copysign(_choose(abs(x) > 700, _half_exp(abs(x)), (grown + grown / (grown + 1)) * 0.5), x)


def _cosh(x: Value) -> Value:
    grown = call("exp", abs(x))
    return _choose(abs(x) > 700, _half_exp(abs(x)), (grown + 1 / grown) * 0.5)


def _asinh(x: Value) -> Value:
    near = _log1p(abs(x) + x * x / (1 + call("sqrt", 1 + x * x)))
    return _copysign(_choose(abs(x) > _HUGE, call("log", abs(x)) + _LOG_2, near), x)


def _acosh(x: Value) -> Value:
    near = _log1p(x - 1 + call("sqrt", (x - 1) * (x + 1)))
    return _choose(x > _HUGE, call("log", x) + _LOG_2, x < 1, math.nan, near)


def _atanh(x: Value) -> Value:
    return _copysign(_log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x)


# The error function and the gamma function


def _tail(x: Value, scale: float) -> Value:
    """erfc(abs(x) * sqrt(scale)), to its last digits however small it is."""
    size = _choose(abs(x) > 40, 40, abs(x))
    head = call("rint", size * 256) / 256  # whose square is exact
    bell = call("exp", head * head * -scale) * call("exp", (head - size) * (head + size) * scale)
    terms = [c for c in special_tables.ERFCX if x.dtype == dtypes.float64 or abs(c) > 2e-9]
    t = size * math.sqrt(scale)
    return bell * (chebyshev(1 - 8 / (t + 4), special_tables.ERFCX[: len(terms)]) / (t + 0.5))


def _erf(x: Value) -> Value:
    series = [Fraction((-1) ** k, math.factorial(k) * (2 * k + 1)) for k in range(18)]
    return _choose(abs(x) >= 1, _copysign(1 - _tail(x, 1), x), x * polynomial(x * x, series) * (2 / math.sqrt(math.pi)))


def _erfc(x: Value) -> Value:
    return _choose(x < 0, 2 - (tail := _tail(x, 1)), x == 0, 1, tail)


def _ndtr(x: Value) -> Value:
    return _choose(x < 0, (tail := _tail(x, 0.5) * 0.5), x == 0, 0.5, 1 - tail)


def _zeta_less_one(s: int) -> Fraction:
    """The first terms, and the Euler-Maclaurin formula for the rest."""
    n = _STIRLING_FROM
    rest = [b * math.comb(s + 2 * k - 2, s - 1) / (2 * k * n ** (s + 2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
    return sum([*(Fraction(1, k**s) for k in range(2, n)), *rest], Fraction(2 * n + s - 1, 2 * (s - 1) * n**s))


def _gamma_near(x: Value) -> tuple[Value, Value]:
    """For a small positive x, gammaln(2 + z) where x - z is whole, and the product of the steps from there up to x."""
    z, steps = x - call("rint", x), lift(1, x.dtype)
    for k in range(2, _STIRLING_FROM):
        steps = _choose(x - z > k, steps * (z + k), steps)
    return z * polynomial(z, [1 - _EULER, *((-1) ** k * _zeta_less_one(k) / k for k in range(2, 29))]), steps


def _stirling_rest(x: Value) -> Value:
    return polynomial(1 / (x * x), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]) / x


def _sin_pi(x: Value) -> Value:
    whole = call("rint", x)
    return call("sin", (x - whole) * math.pi) * (1 - 2 * abs(call("rem", whole, 2)))


def _lgamma(x: Value) -> Value:
    size = abs(x)
    (series, steps), log = _gamma_near(size), call("log", size)
    far = (size - 0.5) * (log - 1) + (0.5 * math.log(math.tau) - 0.5 + _stirling_rest(size))
    near = series + _choose(size <= 0.5, -log - _log1p(size), size < 1.5, -log, call("log", steps))
    positive = _choose(size < _STIRLING_FROM, near, far)
    mirrored = -call("log", abs(_sin_pi(x)) / math.pi) - log - positive
    return _choose((x == math.inf) | ((x < 0) & (x == call("rint", x))), math.inf, x < 0, mirrored, positive)


def _tgamma(x: Value) -> Value:
    size = _choose(abs(x) > 200, 200, abs(x))
    series, steps = _gamma_near(size)
    near = call("exp", series) * _choose(size <= 0.5, 1 / (1 + size) / size, size < 1.5, 1 / size, steps)
    root = call("pow", size, (size - 0.5) * 0.5)  # one of two factors, which together may overflow
    far = root * call("exp", -size) * (math.sqrt(math.tau) * call("exp", _stirling_rest(size)))
    first, second = _choose(size < _STIRLING_FROM, near, far), _choose(size < _STIRLING_FROM, 1, root)
    mirrored = math.pi / _sin_pi(x) / (size * first) / second
    return _choose(size < 1e-20, 1 / x, x > 0, first * second, x == call("rint", x), math.nan, mirrored)


def _for_float64(form: Callable[[Value], Value]) -> Callable[[Value], Value | None]:
    return lambda x: form(x) if x.dtype == dtypes.float64 else None


# Each gives None where ONNX's own op will do.
DERIVED: dict[str, Callable[..., Value | None]] = {
    "select": _select,
    "ne": _not_equal,
    "rem": _remainder,
    "shl": _shift_left,
    "shr": _shift_right,
    "multiply_high": _multiply_high,
    "pow": _power,
    "copysign": _copysign,
    "fma": _fma,
    "trunc": lambda x: _choose(x > 0, call("floor", x), call("ceil", x)),
    "relu": lambda x: None if x.kind == "f" else _choose(x < 0, 0, x),
    "relu_gradient": lambda slope, y: _choose(y <= 0, 0, slope),
    "exp_gradient": lambda slope, y: slope * y,
    "exp2": lambda x: call("pow", 2, x),
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "cbrt": _cbrt,
    "hypot": _hypot,
    "atan2": _atan2,
    "erfc": _erfc,
    "ndtr": _ndtr,
    "lgamma": _lgamma,
    "tgamma": _tgamma,
    "tan": _for_float64(lambda x: call("sin", x) / call("cos", x)),
    "atan": _for_float64(_atan),
    "asin": _for_float64(lambda x: _atan2(x, call("sqrt", (1 - x) * (1 + x)))),
    "acos": _for_float64(lambda x: _atan2(call("sqrt", (1 - x) * (1 + x)), x)),
    "sinh": _for_float64(_sinh),
    "cosh": _for_float64(_cosh),
    "asinh": _for_float64(_asinh),
    "acosh": _for_float64(_acosh),
    "atanh": _for_float64(_atanh),
    "erf": _for_float64(_erf),
}
