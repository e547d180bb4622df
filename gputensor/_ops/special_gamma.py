"""The gamma function itself, and the beta function."""

from __future__ import annotations

import math

from .._core.op import Elementwise
from .._core.scalar import Scalar, Value, call, lift, select
from .._core.tensor import Tensor
from . import arithmetic
from .basic import masked, number, where
from .series import polynomial
from .special import BERNOULLI, in_float64, polygamma
from .transcendental import cos, sin

_STIRLING_FROM = 10


def _is_pole(x: Value) -> Scalar:
    return (x <= 0) & (x == call("floor", x))


def _is_odd(whole: Value) -> Scalar:
    return call("floor", whole * 0.5) * 2 != whole


def _sign(x: Value) -> Scalar:
    """Of gamma, away from its poles."""
    return select((x < 0) & _is_odd(call("floor", x)), lift(-1, x.dtype), 1)


def _gammasgn(x: Value) -> Scalar:
    return select(x == 0, call("copysign", 1, x), select(_is_pole(x) | (x != x), math.nan, _sign(x)))


def _rgamma(x: Value) -> Scalar:
    return select(abs(x) < 1e-20, x, select(_is_pole(x), 0, 1 / call("tgamma", x)))


def _rgamma_slope(g: Tensor, x: Tensor, out: Tensor) -> Tensor:
    """On the left it is that of sin(pi x) gamma(1 - x) / pi, since digamma has poles where the result has zeros."""
    is_left = x < 0.5
    left, right = masked(is_left, x), where(is_left, number(1, x), x)
    whole = arithmetic.rint(left)
    angle, mirrored = (left - whole) * math.pi, 1 - left
    turned = (cos(angle) - sin(angle) * polygamma(mirrored, order=0) / math.pi) * (1 - 2 * (whole % 2))
    return g * where(is_left, gamma(mirrored) * turned, -out * polygamma(right, order=0))


def _stirling_rest(x: Value) -> Value:
    """What Stirling's formula lacks of gammaln."""
    return polynomial(1 / (x * x), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]) / x


def _ordered(a: Value, b: Value) -> tuple[Value, Value, Scalar]:
    """The smaller argument and the larger. Where two poles cancel they are others, with a change of sign or none."""
    p, q = select(a < b, a, b), select(a < b, b, a)
    cancels = _is_pole(p) & (p > -math.inf) & (q > 0) & _is_pole(-q) & (p + q <= 0)
    other = select(cancels, 1 - p - q, p)
    return select(other < q, other, q), select(other < q, q, other), cancels & _is_odd(q)


def _log_beta(p: Value, q: Value) -> Scalar:
    """For large arguments the three gammaln would cancel, so their leading terms are combined first."""
    total, first = p + q, call("lgamma", p)
    shared = _stirling_rest(q) - _stirling_rest(total) - (q - 0.5) * call("log1p", p / q)
    one_large = first + p * (1 - call("log", total)) + shared
    both_large = _stirling_rest(p) - p * call("log1p", q / p) - 0.5 * call("log", p / math.tau) + shared
    small = first + call("lgamma", q) - call("lgamma", total)
    result = select(p >= _STIRLING_FROM, both_large, one_large)
    result = select((q < _STIRLING_FROM) | (total < _STIRLING_FROM), small, result)
    return select(
        (_is_pole(p) | _is_pole(q)) & (total == total), math.inf, select((q == math.inf) & (p > 0), -q, result)
    )


def _betaln(a: Value, b: Value) -> Scalar:
    return _log_beta(*_ordered(a, b)[:2])


def _beta(a: Value, b: Value) -> Scalar:
    p, q, is_flipped = _ordered(a, b)
    is_tame = (abs(p) < 80) & (abs(q) < 80) & ~(_is_pole(p) | _is_pole(q) | _is_pole(p + q))
    direct = call("tgamma", q) / call("tgamma", p + q) * call("tgamma", p)
    sign = select(_is_pole(p) | _is_pole(q), 1, _sign(p) * _sign(q) * _sign(p + q))
    result = select(is_tame, direct, call("exp", _log_beta(p, q)) * sign)
    return select(is_flipped, -result, result)


def _log_beta_slope(a: Tensor, b: Tensor) -> Tensor:
    return polygamma(a, order=0) - polygamma(a + b, order=0)


gamma: Elementwise = in_float64(
    "gamma", "The gamma function.", lambda x: call("tgamma", x), lambda g, x, out: g * (out * polygamma(x, order=0))
)
rgamma = in_float64("rgamma", "1 / gamma(x), which is 0 at the poles of gamma.", _rgamma, _rgamma_slope)
gammasgn = in_float64("gammasgn", "The sign of gamma(x).", _gammasgn, None)
betaln = in_float64(
    "betaln",
    "log(abs(beta(a, b))).",
    _betaln,
    lambda g, a, b: g * _log_beta_slope(a, b),
    lambda g, a, b: g * _log_beta_slope(b, a),
)
beta = in_float64(
    "beta",
    "gamma(a) * gamma(b) / gamma(a + b).",
    _beta,
    lambda g, a, b, out: g * (out * _log_beta_slope(a, b)),
    lambda g, a, b, out: g * (out * _log_beta_slope(b, a)),
)

gamma.pole = lambda x: x == 0
beta.pole = betaln.pole = lambda a, b: (a <= 0) | (b <= 0)
