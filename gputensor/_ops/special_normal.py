"""The tails and the inverses of the error function and of the normal distribution."""

from __future__ import annotations

import math

from .._core.op import Elementwise
from .._core.scalar import Scalar, Value, call, select
from .._core.tensor import Tensor
from . import special_tables as tables
from .basic import masked, number, where
from .series import chebyshev, polynomial
from .special import bell, in_float64, ndtr
from .transcendental import exp

_ROOT_PI, _ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)


def _positive_erfcx(x: Value) -> Value:
    return chebyshev(1 - 8 / (x + 4), tables.ERFCX) / (x + 0.5)


def _erfcx(x: Value) -> Scalar:
    square, positive = x * x, _positive_erfcx(abs(x))
    growth = call("exp", square) * (2 + 2 * call("fma", x, x, -square))  # with what the square has lost
    return select(x < -27, math.inf, select(x < 0, growth - positive, positive))


def _erfcx_slope(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    """Far out the two terms cancel, so the asymptotic series of their difference stands in."""
    is_far = x > 12
    inverse = 1 / where(is_far, x, number(1, x))
    series = [0, *(math.prod(range(-1, -2 * k, -2)) / 2**k for k in range(1, 14))]
    far = polynomial(inverse * inverse, series) * (2 / _ROOT_PI)
    return g * where(is_far, far, 2 * masked(~is_far, x) * out - 2 / _ROOT_PI)


def _log_ndtr(x: Value) -> Scalar:
    tail = call("log", _positive_erfcx(x * -_ROOT_HALF) * 0.5) - x * 0.5 * x
    return select(x < 0, tail, call("log1p", -call("ndtr", -x)))


def _log_ndtr_slope(g: Tensor, x: Tensor) -> Tensor:
    low = x < 0
    lower, upper = masked(low, x), masked(~low, x)
    tail = g * math.sqrt(2 / math.pi) / erfcx(lower * -_ROOT_HALF)
    return where(low, tail, bell(g, upper, 2, 1 / math.sqrt(math.tau)) / ndtr(upper))


def _inverse(y: Value, rest: Value) -> Scalar:
    """erfinv(y), given 1 - abs(y) with all its digits."""
    w = -call("log", rest * (2 - rest))
    central = y * chebyshev(w * (1 / 3) - 1, tables.CENTRAL_ERFINV)
    outer = call("sqrt", w) * chebyshev(call("log", w * (1 / 6)) * 0.4 - 1, tables.OUTER_ERFINV)
    return select(w < 6, central, call("copysign", select(rest == 0, math.inf, outer), y))


def _erfcinv(x: Value) -> Scalar:
    return _inverse(1 - x, select(x < 1, x, 2 - x))


def _ndtri(p: Value) -> Scalar:
    return _inverse(p + p - 1, select(p < 0.5, p, 1 - p) * 2) * math.sqrt(2)


erfcx: Elementwise = in_float64("erfcx", "exp(x**2) * erfc(x).", _erfcx, _erfcx_slope)
log_ndtr = in_float64("log_ndtr", "log(ndtr(x)).", _log_ndtr, _log_ndtr_slope)
erfinv = in_float64(
    "erfinv",
    "The inverse of erf.",
    lambda x: _inverse(x, 1 - abs(x)),
    lambda g, out: g * (exp(out * out) * (_ROOT_PI / 2)),
)
erfcinv = in_float64("erfcinv", "The inverse of erfc.", _erfcinv, lambda g, out: g * (exp(out * out) * (-_ROOT_PI / 2)))
ndtri = in_float64(
    "ndtri", "The inverse of ndtr.", _ndtri, lambda g, out: g * (exp(out * out * 0.5) * math.sqrt(math.tau))
)

erfinv.pole = lambda x: abs(x) == 1
erfcinv.pole = lambda x: (x == 0) | (x == 2)
ndtri.pole = lambda x: (x == 0) | (x == 1)
