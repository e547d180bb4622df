"""Scalar forms of the transcendental functions of a complex number."""

from __future__ import annotations

import math

from .._core.scalar import Complex, Scalar, call, select


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


def _over_i(z: Complex) -> Complex:
    return Complex(z.imag, -z.real)


def exp(z: Complex) -> Scalar:
    size = call("exp", z.real)
    return Complex(size * call("cos", z.imag), select(z.imag == 0, z.imag, size * call("sin", z.imag)))


def expm1(z: Complex) -> Scalar:
    half = call("sin", z.imag * 0.5)
    return Complex(call("expm1", z.real) * call("cos", z.imag) - 2 * half * half, exp(z).imag)


def log(z: Complex) -> Scalar:
    return Complex(call("log", abs(z)), call("atan2", z.imag, z.real))


def log2(z: Complex) -> Scalar:
    return Complex(log(z).real / math.log(2), log(z).imag / math.log(2))


def log10(z: Complex) -> Scalar:
    return Complex(log(z).real / math.log(10), log(z).imag / math.log(10))


def log1p(z: Complex) -> Scalar:
    return log(Complex(z.real + 1, z.imag))


def sqrt(z: Complex) -> Scalar:
    major = call("sqrt", abs(z.real) * 0.5 + abs(z) * 0.5)
    minor = select(major == 0, 0, abs(z.imag) / (major + major))
    left = z.real < 0
    return Complex(select(left, minor, major), call("copysign", select(left, major, minor), z.imag))


def power(a: Complex, b: Complex) -> Scalar:
    return select(b == 0, 1, select((a == 0) & (b.real > 0), 0, exp(b * log(a))))


def sinh(z: Complex) -> Scalar:
    return Complex(call("sinh", z.real) * call("cos", z.imag), call("cosh", z.real) * call("sin", z.imag))


def cosh(z: Complex) -> Scalar:
    return Complex(call("cosh", z.real) * call("cos", z.imag), call("sinh", z.real) * call("sin", z.imag))


def tanh(z: Complex) -> Scalar:
    hyperbolic, circular = call("tanh", z.real), call("tan", z.imag)
    return Complex(hyperbolic, circular) / Complex(hyperbolic * 0 + 1, hyperbolic * circular)


def sin(z: Complex) -> Scalar:
    return _over_i(sinh(_times_i(z)))


def cos(z: Complex) -> Scalar:
    return cosh(_times_i(z))


def tan(z: Complex) -> Scalar:
    return _over_i(tanh(_times_i(z)))


def _roots(z: Complex) -> tuple[Complex, Complex]:
    return sqrt(Complex(1 - z.real, -z.imag)), sqrt(Complex(1 + z.real, z.imag))


def asin(z: Complex) -> Scalar:
    a, b = _roots(z)
    real = call("atan2", z.real, a.real * b.real - a.imag * b.imag)
    return Complex(real, call("asinh", a.real * b.imag - a.imag * b.real))


def acos(z: Complex) -> Scalar:
    a, b = _roots(z)
    return Complex(2 * call("atan2", a.real, b.real), call("asinh", b.real * a.imag - b.imag * a.real))


def asinh(z: Complex) -> Scalar:
    return _over_i(asin(_times_i(z)))


def acosh(z: Complex) -> Scalar:
    angle = acos(z)
    return Complex(abs(angle.imag), call("copysign", angle.real, z.imag))


def atanh(z: Complex) -> Scalar:
    difference = log1p(z) - log1p(-z)
    return Complex(difference.real * 0.5, difference.imag * 0.5)


def atan(z: Complex) -> Scalar:
    return _over_i(atanh(_times_i(z)))
