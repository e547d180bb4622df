"""Scalar forms of the transcendental functions of a complex number, with the special cases of C99's annex G.

The inverse functions and tanh follow Kahan's "Branch cuts for complex elementary functions". The CPU runs NumPy's
functions instead; those that lose digits or special cases are overridden at the end.
"""

from __future__ import annotations

import math
from itertools import permutations

import numpy as np

from .._core import dtypes
from .._core.backend import HostArray
from .._core.scalar import Complex, Scalar, Value, call, lift, parts, select
from .comparison import is_infinite, is_nan

_LOG_2 = math.log(2)
_MULTIPLIED_BELOW = 100  # as in NumPy, smaller integer powers are products
_RESCALE = 2.0**54  # an even power of 2 that makes any subnormal number normal


def _epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def _is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def _exceeds(z: Complex, limit: float) -> Value:
    """Whether either part does, even if the other is NaN."""
    return (abs(z.real) > limit) | (abs(z.imag) > limit)


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _over_i(z: Complex) -> Complex:
    return Complex(z.imag, -z.real)


def _rescaled(z: Complex, if_huge: float, if_tiny: float, otherwise: float) -> tuple[Complex, Value]:
    """z, over 4 if abs(z) might overflow, or times `_RESCALE` if it might lose digits; and the matching number."""
    limits = np.finfo(z.real.dtype)
    huge, ordinary = _exceeds(z, float(limits.max) / 4), _exceeds(z, float(limits.tiny) * 4)

    def choose(first: float, second: float, third: float) -> Scalar:
        return select(huge, first, select(ordinary, third, lift(second, z.real.dtype)))

    scale = choose(0.25, _RESCALE, 1)
    return Complex(z.real * scale, z.imag * scale), choose(if_huge, if_tiny, otherwise)


def _overflows(x: Value) -> Value:
    """Whether exp(x) may overflow, though its product with a sine or a cosine need not."""
    return x > math.floor(math.log(np.finfo(x.dtype).max))


def exp(z: Complex) -> Scalar:
    x, y = z.real, z.imag
    halved = _overflows(x)
    size = call("exp", select(halved, x * 0.5, x))
    real, imag = (call(name, y) * size * select(halved, size, 1) for name in ("cos", "sin"))
    no_angle = is_infinite(x) & ~_is_finite(y)
    return Complex(select(no_angle, size, real), select((y == 0) | (no_angle & (x < 0)), call("copysign", 0, y), imag))


def expm1(z: Complex) -> Scalar:
    whole, half = exp(z), call("sin", z.imag * 0.5)
    near_zero = call("expm1", z.real) * call("cos", z.imag) + (0 - 2 * half * half)
    return Complex(select(abs(z.real) < 1, near_zero, whole.real - 1), whole.imag)


def _squared_size_less_one(z: Complex) -> Scalar:
    """Near the unit circle little is left but rounding errors, so they are all kept, and added up twice over."""
    x, y = z.real, z.imag
    terms = [call("fma", x, x, -(x * x)), call("fma", y, y, -(y * y)), lift(-1, x.dtype), x * x, y * y]
    for place in 2 * list(range(1, len(terms))):
        a, b = terms[place - 1 : place + 1]
        total = a + b
        added = total - a
        terms[place - 1 : place + 1] = (a - (total - added)) + (b - added), total
    return sum(terms[1:], terms[0])


def _log_size(z: Complex) -> Scalar:
    scaled, offset = _rescaled(z, 2 * _LOG_2, -math.log(_RESCALE), 0)
    return call("log", abs(scaled)) + offset


def log(z: Complex) -> Scalar:
    excess = _squared_size_less_one(z)
    real = select((excess > -0.75) & (excess < 3), call("log1p", excess) * 0.5, _log_size(z))
    return Complex(real, call("atan2", z.imag, z.real))


def _log_to_base(z: Complex, base: int) -> Scalar:
    natural = log(z)
    return Complex(natural.real / math.log(base), natural.imag / math.log(base))


def log2(z: Complex) -> Scalar:
    return _log_to_base(z, 2)


def log10(z: Complex) -> Scalar:
    return _log_to_base(z, 10)


def log1p(z: Complex) -> Scalar:
    x, y = z.real, z.imag
    moved = x + 1
    rough = log(Complex(moved, y))
    # What adding 1 rounded away goes back in along the slope.
    lost = (x - (moved - 1)) * moved / (moved * moved + y * y)
    return Complex(rough.real + select(abs(x) < 0.5, lost, 0), rough.imag)


def sqrt(z: Complex) -> Scalar:
    scaled, factor = _rescaled(z, 2, _RESCALE**-0.5, 1)
    major = call("sqrt", (abs(scaled.real) + abs(scaled)) * 0.5) * factor
    minor = select(major == 0, 0, select(is_infinite(z.imag), math.inf, abs(z.imag) / (major + major)))
    major = select(is_infinite(z.imag), math.inf, major)
    left = z.real < 0
    return Complex(select(left, minor, major), call("copysign", select(left, major, minor), z.imag))


def _whole_power(a: Complex, n: Value) -> Scalar:
    """By repeated squaring, with NumPy's products in NumPy's order, which decides the rounding and the NaNs."""
    bits = select(abs(n) < _MULTIPLIED_BELOW, abs(n), 0).cast(dtypes.int32)
    product, square = Complex(lift(1, n.dtype), 0), a
    for place in range(_MULTIPLIED_BELOW.bit_length()):
        product, square = select((bits & (1 << place)) != 0, product * square, product), square * square
    return select(n == 1, a, select(n == 2, a * a, select(n == 3, a * (a * a), select(n < 0, 1 / product, product))))


def power(a: Complex, b: Complex) -> Scalar:
    whole = (b.imag == 0) & (abs(b.real) < _MULTIPLIED_BELOW) & (b.real == call("rint", b.real))
    logarithm = log(a)
    # An infinite base stays infinite even if its angle is NaN.
    exponent = select(is_nan(logarithm), Complex(b.real * logarithm.real, math.nan), b * logarithm)
    result = select(whole, _whole_power(a, b.real), exp(exponent))
    of_zero = select(b.real > 0, 0, lift(math.nan, b.real.dtype))
    return select(b == 0, 1, select(a == 0, Complex(of_zero, of_zero), result))


def _hyperbolic_product(name: str, x: Value, circular: Value) -> Scalar:
    """sinh(x) or cosh(x), by name, times a sine or a cosine. Zero wins over infinity and NaN."""
    root = call("exp", abs(x) * 0.5)
    sign = call("copysign", 1, x) if name == "sinh" else 1
    product = select(_overflows(abs(x)), circular * root * (root * 0.5) * sign, call(name, x) * circular)
    product = select(circular == 0, circular * sign, product)
    return select((x == 0) & (circular != circular), x, product) if name == "sinh" else product


def _hyperbolic(z: Complex, own: str, other: str) -> Scalar:
    x, y = z.real, z.imag
    real = select(is_infinite(x) & ~_is_finite(y), math.inf, _hyperbolic_product(own, x, call("cos", y)))
    return Complex(real, _hyperbolic_product(other, x, call("sin", y)))


def sinh(z: Complex) -> Scalar:
    return _hyperbolic(z, "sinh", "cosh")


def cosh(z: Complex) -> Scalar:
    return _hyperbolic(z, "cosh", "sinh")


def tanh(z: Complex) -> Scalar:
    x, y = z.real, z.imag
    t, s = call("tan", y), call("sinh", x)
    secant_squared = 1 + t * t
    divisor = 1 + secant_squared * s * s
    near = Complex(secant_squared * call("sqrt", 1 + s * s) * s / divisor, t / divisor)
    decay = call("exp", -abs(x))
    far = Complex(call("copysign", 1, x), t / secant_squared * 4 * decay * decay)
    result = select((abs(x) > 2 - math.log(_epsilon(x)) / 2) & _is_finite(y), far, near)
    result = select(is_infinite(x), Complex(far.real, call("copysign", 0, y)), result)
    return Complex(select(x == 0, x, result.real), select(y == 0, y, result.imag))


def sin(z: Complex) -> Scalar:
    return _over_i(sinh(_times_i(z)))


def cos(z: Complex) -> Scalar:
    return cosh(_times_i(z))


def tan(z: Complex) -> Scalar:
    return _over_i(tanh(_times_i(z)))


def _inverse_sine(z: Complex) -> tuple[Value, Value, Value]:
    """The real parts of asin(z) and of acos(z), and the imaginary part of asin(z)."""
    x, y = z.real, z.imag
    a, b = sqrt(Complex(1 - x, -y)), sqrt(Complex(1 + x, y))
    far = _exceeds(z, 1 / _epsilon(x))  # where 1 counts for nothing, and the products may overflow
    sine = call("atan2", x, select(far, abs(y), a.real * b.real - a.imag * b.imag))
    cosine = call("atan2", select(far, abs(y), a.real), select(far, x, b.real))
    height = select(far, _log_size(z) + _LOG_2, call("asinh", a.real * b.imag - a.imag * b.real))
    cosine = select(x == 0, math.pi / 2, select(far, cosine, cosine + cosine))
    return select(x == 0, x, sine), cosine, call("copysign", height, y)


def asin(z: Complex) -> Scalar:
    real, _, imag = _inverse_sine(z)
    return Complex(real, imag)


def acos(z: Complex) -> Scalar:
    _, real, imag = _inverse_sine(z)
    return Complex(real, -imag)


def asinh(z: Complex) -> Scalar:
    return _over_i(asin(_times_i(z)))


def acosh(z: Complex) -> Scalar:
    angle = acos(z)
    return Complex(abs(angle.imag), call("copysign", angle.real, z.imag))


def atanh(z: Complex) -> Scalar:
    x, y = abs(z.real), z.imag
    real = call("log1p", 4 * x / ((1 - x) * (1 - x) + y * y)) * 0.25
    real = select((x == 1) & (abs(y) < _epsilon(x)), (_LOG_2 - call("log", abs(y))) * 0.5, real)  # y * y may underflow
    imag = call("atan2", y + y, (1 - x) * (1 + x) - y * y) * 0.5
    # Far out, atanh(z) is 1 / z plus a right angle.
    far, half_size = _exceeds(z, 1 / _epsilon(x)), call("hypot", x * 0.5, y * 0.5)
    real = select((x == 0) | is_infinite(half_size), 0, select(far, x * 0.25 / half_size / half_size, real))
    imag = select(far & (y == y) & (half_size == half_size), call("copysign", math.pi / 2, y), imag)
    return Complex(call("copysign", real, z.real), imag)


def atan(z: Complex) -> Scalar:
    return _over_i(atanh(_times_i(z)))


def sign(z: Complex) -> Scalar:
    larger = select(abs(z.real) < abs(z.imag), abs(z.imag), abs(z.real))
    # Over the larger part, so that the size is in [1, 2). An infinite part becomes 1, unless both are infinite.
    real, imag = (select(abs(a) > abs(b), call("copysign", 1, a), a / larger) for a, b in permutations(parts(z)))
    size = call("sqrt", real * real + imag * imag)
    return select(z == 0, 0, Complex(real / size, imag / size))


def numpy_sign(z: HostArray) -> HostArray:
    larger = np.maximum(abs(z.real), abs(z.imag))
    real, imag = (np.where(abs(a) > abs(b), np.copysign(1, a), a / larger) for a, b in permutations((z.real, z.imag)))
    result, size = np.empty(z.shape, z.dtype), np.sqrt(real * real + imag * imag)
    result.real, result.imag = real / size, imag / size
    return np.where(z == 0, 0, result)


def numpy_tanh(z: HostArray) -> HostArray:
    result = np.asarray(np.tanh(z))
    np.copysign(0, z.imag, out=result.imag, where=np.isinf(z.real))  # C takes the sign of sin(2y)
    return result


def numpy_tan(z: HostArray) -> HostArray:
    result = np.asarray(np.tan(z))
    np.copysign(0, z.real, out=result.real, where=np.isinf(z.imag))
    return result


def numpy_expm1(z: HostArray) -> HostArray:
    result, half = np.asarray(np.exp(z)), np.sin(z.imag * 0.5)
    near_zero = np.expm1(z.real) * np.cos(z.imag) + (0 - 2 * half * half)
    result.real = np.where(np.abs(z.real) < 1, near_zero, result.real - 1)
    return result


def numpy_log1p(z: HostArray) -> HostArray:
    x, y, moved = z.real, z.imag, z.real + 1
    result = z.copy()
    result.real = moved  # adding the complex number 1 would turn an imaginary part of -0 into 0
    np.log(result, out=result)
    result.real += np.where(np.abs(x) < 0.5, (x - (moved - 1)) * moved / (moved * moved + y * y), 0)
    return result
