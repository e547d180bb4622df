"""The error function, the gamma function, and their kin. NumPy has none of them, so both devices run the forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from .._core import dtypes, schema
from .._core.backend import HostArray
from .._core.dtypes import DType
from .._core.op import Elementwise, Rule
from .._core.scalar import Scalar, Value, call, select
from .._core.tensor import Tensor
from . import transcendental
from .basic import conjugated, masked, number, where
from .comparison import is_nan
from .series import polynomial

REAL_FRACTIONAL = dtypes.domain("f", b=dtypes.float64, i=dtypes.float64, u=dtypes.float64)

# B2, B4 and so on: enough for an asymptotic series to reach float64's precision from `_SHIFT` upward.
BERNOULLI = tuple(map(Fraction, ("1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6", "-3617/510")))
_SHIFT = 12
_DIGAMMA_ROOT = Fraction("1.46163214496836234126265954232572132846819620400644")


def _split(exact: Fraction, dtype: DType) -> tuple[float, float]:
    """The nearest float, and what it lacks."""
    head = float(dtype.type(float(exact)))
    return head, float(exact - Fraction(head))


def _expit(x: Value) -> Scalar:
    small = call("exp", -abs(x))
    return select(x < 0, small, 1) / (1 + small)


def _logit(x: Value) -> Scalar:
    return select(x < 0.25, call("log", x / (1 - x)), call("log1p", (x + x - 1) / (1 - x)))


def _gammaln(x: Value) -> Scalar:
    # CUDA's lgammaf loses most of its digits beside the zeros on the negative axis.
    return select(x == -math.inf, x, call("lgamma", x.cast(dtypes.float64)).cast(x.dtype))


def _positive_digamma(x: Value) -> Scalar:
    """digamma(x) - digamma(root), with x - root drawn out of every term, so that nothing cancels at the root."""
    root, tail = _split(_DIGAMMA_ROOT, x.dtype)
    gap = x - root - tail
    # The series after the logarithm is a polynomial p in 1 / (x + _SHIFT). This is (p(u) - p(u0)) / (u - u0).
    u0 = 1 / (_DIGAMMA_ROOT + _SHIFT)
    series = [Fraction(1, 2), *(term for k, b in enumerate(BERNOULLI, 1) for term in (b / (2 * k), Fraction(0)))][:-1]
    divided = [sum((c * u0**j for j, c in enumerate(series[k:])), Fraction(0)) for k in range(len(series))]
    u = 1 / (x + _SHIFT)
    total = gap * u * float(u0) * polynomial(u, divided)
    for k in reversed(range(_SHIFT)):
        total = total + gap / (x + k if k else x) * float(1 / (_DIGAMMA_ROOT + k))  # -0 keeps its sign
    return select(x == math.inf, x, total + call("log1p", gap * float(u0)))


def _power(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    half = _power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _positive_polygamma(x: Value, order: int) -> Scalar:
    """From Hurwitz's zeta function: its first terms, and the Euler-Maclaurin formula for the rest."""
    shift = _SHIFT + order
    u = 1 / (x + shift)
    series = [b * math.comb(2 * k + order - 1, order) / (2 * k) for k, b in enumerate(BERNOULLI, 1)]
    total = _power(u, order) * (1 / order + u * (0.5 + u * polynomial(u * u, series)))
    for k in reversed(range(shift)):
        total = total + _power(1 / (x + k if k else x), order + 1)
    return total * float((-1) ** (order + 1) * math.factorial(order))


def _cotangent_derivative(x: Value, order: int) -> Scalar:
    """A derivative of pi * cot(pi * x), which is a polynomial in that cotangent."""
    rest = x - call("rint", x)
    steep = abs(rest) < 0.25
    tangent = call("tan", select(steep, abs(rest), 0.5 - abs(rest)) * math.pi)
    cotangent = call("copysign", select(steep, 1 / tangent, tangent), rest)
    coefficients = [0, 1]
    for _ in range(order):  # each derivative is -(1 + cot**2) times that of the polynomial
        slope = [power * coefficient for power, coefficient in enumerate(coefficients)][1:]
        coefficients = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope])]
    return polynomial(cotangent, coefficients) * math.pi ** (order + 1)


def _polygamma(x: Value, order: int) -> Scalar:
    dtype, x = x.dtype, x.cast(dtypes.float64)  # the reflection cancels too much for float32
    negative = x < 0
    mirrored = select(negative, 1 - x, x)
    positive = _positive_polygamma(mirrored, order) if order else _positive_digamma(mirrored)
    reflected = positive * (-1) ** order - _cotangent_derivative(x, order)
    if order % 2 == 0:  # the two sides of a pole have opposite signs
        reflected = select(x == call("rint", x), math.nan, reflected)
    return select(negative, reflected, positive).cast(dtype)


def _xlogy(x: Scalar, y: Scalar) -> Scalar:
    return select((x == 0) & ~is_nan(y), 0, x * transcendental.log.form(y))


def _numpy_xlogy(x: HostArray, y: HostArray) -> HostArray:
    return np.where((x == 0) & (y == y), 0, x * np.log(y))


def _entr(x: Value) -> Scalar:
    return select(x < 0, -math.inf, select(x == 0, 0, -x * call("log", x)))


def bell(g: Tensor, x: Tensor, width: float, height: float) -> Tensor:
    """g * height * exp(-x**2 / width). Where that is 0, x is masked, so that no higher slope is 0 * inf."""
    near = ~(abs(x) > 40)
    x = masked(near, x)
    return masked(near, g * (transcendental.exp(x * x * (-1 / width)) * height))


def _function(name: str, doc: str, form: Callable[..., Scalar], rule: Rule, **kinds: schema.Kind) -> Elementwise:
    return Elementwise(
        name, "x", doc, form=form, gradient=(rule,), numpy=None, domain=REAL_FRACTIONAL, attributes=kinds
    )


def in_float64(name: str, doc: str, form: Callable[..., Scalar], *rules: Rule | None) -> Elementwise:
    """An op with an input for each rule. It is computed in float64 and rounded, so one series serves every dtype."""
    return Elementwise(
        f"special.{name}",
        "a b" if rules[1:] else "x",
        doc,
        form=lambda *inputs: form(*[x.cast(dtypes.float64) for x in inputs]).cast(inputs[0].dtype),
        gradient=rules,
        numpy=None,
        domain=REAL_FRACTIONAL,
        attributes={},
    )


erf = _function(
    "erf", "The error function.", lambda x: call("erf", x), lambda g, x: bell(g, x, 1, 2 / math.sqrt(math.pi))
)
erfc = _function("erfc", "1 - erf(x).", lambda x: call("erfc", x), lambda g, x: bell(g, x, 1, -2 / math.sqrt(math.pi)))
ndtr = _function(
    "ndtr",
    "The standard normal distribution function.",
    lambda x: call("ndtr", x),
    lambda g, x: bell(g, x, 2, 1 / math.sqrt(math.tau)),
)
expit: Elementwise = _function("expit", "1 / (1 + exp(-x)).", _expit, lambda g, x, out: g * (out * expit(-x)))
log_expit = _function(
    "special.log_expit",
    "log(expit(x)).",
    lambda x: select(x < 0, x, -0.0) - call("log1p", call("exp", -abs(x))),
    lambda g, x: g * expit(-x),
)
logit = _function("logit", "log(x / (1 - x)).", _logit, lambda g, x: g / (x * (1 - x)))
gammaln = _function("gammaln", "log(abs(gamma(x))).", _gammaln, lambda g, x: g * polygamma(x, order=0))
polygamma: Elementwise = _function(
    "polygamma",
    "The derivative of gammaln of order `order` + 1.",
    _polygamma,
    lambda g, x, order: g * polygamma(x, order=order + 1),
    order=lambda order, inputs: type(order) is int and 0 <= order <= 100,
)
xlogy: Elementwise = Elementwise(
    "xlogy",
    "x y",
    "x * log(y), and 0 where x is 0, unless y is NaN.",
    form=_xlogy,
    gradient=(
        lambda g, y: conjugated(xlogy(conjugated(g), y)),
        lambda g, x, y: g * conjugated(x / where((x == 0) & (y == 0), number(1, y), y)),
    ),
    numpy=_numpy_xlogy,
    domain=dtypes.FRACTIONAL,
)
entr = _function("entr", "-x * log(x); 0 at 0, and -inf below.", _entr, lambda g, x: -g - xlogy(g, x))

logit.pole = lambda x: (x == 0) | (x == 1)
gammaln.pole = polygamma.pole = entr.pole = lambda x: x <= 0
xlogy.pole = lambda x, y: y == 0
