"""Bessel functions of orders 0 and 1. Each is a series near 0, and its asymptotic form times a series further out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from .._core.op import Elementwise, Rule
from .._core.scalar import Scalar, Value, call, select
from .._core.tensor import Tensor
from . import arithmetic, transcendental
from . import special_tables as tables
from .basic import masked, number, where
from .series import chebyshev, polynomial
from .special import in_float64


def _power_series(order: int, terms: int) -> list[Fraction]:
    """Of I(x) / x**order, in x**2 / 4. That of J differs in the sign of the variable."""
    return [Fraction(1, 2**order * math.factorial(k) * math.factorial(k + order)) for k in range(terms)]


def _near(table: tuple[float, ...], x: Value, order: int) -> Value:
    total = chebyshev(x * x * 0.125 - 1, table)
    return total * x if order else total


def _far(x: Value, order: int) -> tuple[Scalar, Scalar]:
    """J and Y. The phase is turned by sums of sines, since x - pi / 4 would lose its digits."""
    t = 32 / (x * x) - 1
    p, q = chebyshev(t, tables.P[order]), chebyshev(t, tables.Q[order]) / x
    sine, cosine = call("sin", x), call("cos", x)
    real, imag = (sine - cosine, -(sine + cosine)) if order else (sine + cosine, sine - cosine)
    size = (1 / math.sqrt(math.pi)) / call("sqrt", x)
    return (p * real - q * imag) * size, (p * imag + q * real) * size


def _j(x: Value, order: int) -> Scalar:
    far = _far(abs(x), order)[0]
    return select(abs(x) <= 4, _near(tables.J[order], x, order), select(x < 0, -far, far) if order else far)


def _y(x: Value, order: int) -> Scalar:
    singular = call("log", x) * _near(tables.J[order], x, order)
    near = (singular - 1 / x if order else singular) * (2 / math.pi) + _near(tables.Y[order], x, order)
    return select(x == 0, -math.inf, select(x <= 4, near, _far(x, order)[1]))


def _near_i(x: Value, order: int, terms: int) -> Value:
    total = polynomial(x * x * 0.25, _power_series(order, terms))
    return total * x if order else total


def _i(x: Value, order: int, scaled: bool) -> Scalar:
    size = abs(x)
    near, far = _near_i(size, order, 23), chebyshev(16 / size - 1, tables.SCALED_I[order]) / call("sqrt", size)
    if scaled:
        near = near * call("exp", -size)
    else:  # exp(x) overflows before the result does
        half = call("exp", size * 0.5)
        far = select(size == math.inf, size, far * half * half)
    result = select(size <= 8, near, far)
    return call("copysign", result, x) if order else result


def _k(x: Value, order: int, scaled: bool) -> Scalar:
    harmonic = [sum((Fraction(1, n + 1) for n in range(k)), Fraction(0)) for k in range(12)]
    weights = [term * (harmonic[k] + harmonic[k + order]) / 2 for k, term in enumerate(_power_series(order, 11))]
    logarithm = call("log", x) + (np.euler_gamma - math.log(2))
    rest, singular = polynomial(x * x * 0.25, weights), logarithm * _near_i(x, order, 11)
    near = 1 / x + (singular - rest * x) if order else rest - singular
    far = chebyshev(2 / x - 1, tables.SCALED_K[order]) / call("sqrt", x)
    near, far = (near * call("exp", x), far) if scaled else (near, far * call("exp", -x))
    return select(x == 0, math.inf, select(x <= 1, near, far))


def _over_x(out: Tensor, x: Tensor, sign: int, *, scaled: bool = False) -> Tensor:
    """J1 / x or I1 / x. Near 0 the quotient's derivatives cancel, so the series stands in."""
    small = abs(x) < 0.25
    near = masked(small, x)
    series = polynomial(near * near * (sign / 4), _power_series(1, 7))
    series = series * transcendental.exp(-abs(near)) if scaled else series
    return where(small, series, out / where(small, number(1, x), x))


def _bessel(name: str, kind: str, form: Callable[..., Scalar], rule: Rule) -> Elementwise:
    order, scaling = int(name[1]), {"scaled": name.endswith("e")} if name[0] in "ik" else {}
    doc = f"The {kind} of order {order}" + {"ie": ", times exp(-abs(x)).", "ke": ", times exp(x)."}.get(name[::2], ".")
    op = in_float64(name, doc, functools.partial(form, order=order, **scaling), rule)
    op.pole = (lambda x: x == 0) if name[0] in "yk" else None
    return op


_J, _Y = "Bessel function of the first kind", "Bessel function of the second kind"
_I, _K = f"modified {_J}", f"modified {_Y}"

j0: Elementwise = _bessel("j0", _J, _j, lambda g, x: -g * j1(x))
j1: Elementwise = _bessel("j1", _J, _j, lambda g, x, out: g * (j0(x) - _over_x(out, x, -1)))
y0: Elementwise = _bessel("y0", _Y, _y, lambda g, x: -g * y1(x))
y1: Elementwise = _bessel("y1", _Y, _y, lambda g, x, out: g * (y0(x) - out / x))
i0: Elementwise = _bessel("i0", _I, _i, lambda g, x: g * i1(x))
i1: Elementwise = _bessel("i1", _I, _i, lambda g, x, out: g * (i0(x) - _over_x(out, x, 1)))
i0e: Elementwise = _bessel("i0e", _I, _i, lambda g, x, out: g * (i1e(x) - arithmetic.sign(x) * out))
i1e: Elementwise = _bessel(
    "i1e", _I, _i, lambda g, x, out: g * (i0e(x) - arithmetic.sign(x) * out - _over_x(out, x, 1, scaled=True))
)
k0: Elementwise = _bessel("k0", _K, _k, lambda g, x: -g * k1(x))
k1: Elementwise = _bessel("k1", _K, _k, lambda g, x, out: -g * (k0(x) + out / x))
k0e: Elementwise = _bessel("k0e", _K, _k, lambda g, x, out: g * (out - k1e(x)))
k1e: Elementwise = _bessel("k1e", _K, _k, lambda g, x, out: g * (out - k0e(x) - out / x))
