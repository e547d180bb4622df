"""The functions of `gputensor.special`. Floats keep their dtype, and integers give float64."""

from __future__ import annotations

import importlib

from .._core.op import Elementwise
from .._core.tensor import Tensor
from .._ops import special, special_bessel, special_gamma, special_normal
from .host import run_on_host
from .operands import TensorLike, matched, promoted, unary, weak_type


def _is_complex(x: object) -> bool:
    return getattr(getattr(x, "dtype", None), "kind", None) == "c" or weak_type(x) is complex


def _by_scipy(name: str, x: TensorLike) -> Tensor:
    function = getattr(importlib.import_module("scipy.special"), name)
    return run_on_host(f"scipy.special.{name} of complex numbers", function, (x,), {})  # type: ignore[no-any-return]


def _analytic(op: Elementwise, x: TensorLike) -> Tensor:
    """For a function that SciPy has for complex numbers too."""
    return _by_scipy(op.name.removeprefix("special."), x) if _is_complex(x) else unary(op, x)


def erf(x: TensorLike, /) -> Tensor:
    """The error function."""
    return _analytic(special.erf, x)


def erfc(x: TensorLike, /) -> Tensor:
    """`1 - erf(x)`, accurate where that is tiny."""
    return _analytic(special.erfc, x)


def ndtr(x: TensorLike, /) -> Tensor:
    """The probability that a standard normal variable is below `x`."""
    return _analytic(special.ndtr, x)


def expit(x: TensorLike, /) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return unary(special.expit, x)


def logit(x: TensorLike, /) -> Tensor:
    """The inverse of `expit`: `log(x / (1 - x))`, and NaN outside [0, 1]."""
    return unary(special.logit, x)


def gammaln(x: TensorLike, /) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
    return unary(special.gammaln, x)


def digamma(x: TensorLike, /) -> Tensor:
    """The derivative of `gammaln`. It is NaN at the negative integers."""
    if _is_complex(x):
        return _by_scipy("digamma", x)
    return special.polygamma(*promoted("digamma", (x,), special.polygamma.domain), order=0)


def xlogy(x: TensorLike, y: TensorLike, /) -> Tensor:
    """`x * log(y)`, and 0 where `x` is 0, unless `y` is NaN."""
    return special.xlogy.dispatch(matched(special.xlogy, x, y))


def entr(x: TensorLike, /) -> Tensor:
    """A term of an entropy: `-x * log(x)`, which is 0 at 0, and -inf below."""
    return unary(special.entr, x)


def log_expit(x: TensorLike, /) -> Tensor:
    """`log(expit(x))`, accurate in both tails."""
    return unary(special.log_expit, x)


def erfcx(x: TensorLike, /) -> Tensor:
    """`exp(x**2) * erfc(x)`, which does not underflow."""
    return _analytic(special_normal.erfcx, x)


def erfinv(x: TensorLike, /) -> Tensor:
    """The inverse of `erf`, and NaN outside [-1, 1]."""
    return unary(special_normal.erfinv, x)


def erfcinv(x: TensorLike, /) -> Tensor:
    """The inverse of `erfc`, and NaN outside [0, 2]."""
    return unary(special_normal.erfcinv, x)


def log_ndtr(x: TensorLike, /) -> Tensor:
    """`log(ndtr(x))`, accurate in both tails."""
    return _analytic(special_normal.log_ndtr, x)


def ndtri(x: TensorLike, /) -> Tensor:
    """The quantile of the standard normal distribution: the inverse of `ndtr`."""
    return unary(special_normal.ndtri, x)


def gamma(x: TensorLike, /) -> Tensor:
    """The gamma function. It is NaN at the negative integers."""
    return _analytic(special_gamma.gamma, x)


def rgamma(x: TensorLike, /) -> Tensor:
    """`1 / gamma(x)`, which is 0 at 0 and at the negative integers."""
    return _analytic(special_gamma.rgamma, x)


def gammasgn(x: TensorLike, /) -> Tensor:
    """The sign of `gamma(x)`, which `gammaln` leaves out."""
    return unary(special_gamma.gammasgn, x)


def beta(a: TensorLike, b: TensorLike, /) -> Tensor:
    """`gamma(a) * gamma(b) / gamma(a + b)`, without overflow on the way."""
    return special_gamma.beta.dispatch(matched(special_gamma.beta, a, b))


def betaln(a: TensorLike, b: TensorLike, /) -> Tensor:
    """`log(abs(beta(a, b)))`, accurate for large arguments too."""
    return special_gamma.betaln.dispatch(matched(special_gamma.betaln, a, b))


def j0(x: TensorLike, /) -> Tensor:
    """The Bessel function of the first kind and order 0."""
    return unary(special_bessel.j0, x)


def j1(x: TensorLike, /) -> Tensor:
    """The Bessel function of the first kind and order 1."""
    return unary(special_bessel.j1, x)


def y0(x: TensorLike, /) -> Tensor:
    """The Bessel function of the second kind and order 0. It is NaN below 0."""
    return unary(special_bessel.y0, x)


def y1(x: TensorLike, /) -> Tensor:
    """The Bessel function of the second kind and order 1. It is NaN below 0."""
    return unary(special_bessel.y1, x)


def i0(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return unary(special_bessel.i0, x)


def i0e(x: TensorLike, /) -> Tensor:
    """`exp(-abs(x)) * i0(x)`, which does not overflow."""
    return unary(special_bessel.i0e, x)


def i1(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return unary(special_bessel.i1, x)


def i1e(x: TensorLike, /) -> Tensor:
    """`exp(-abs(x)) * i1(x)`, which does not overflow."""
    return unary(special_bessel.i1e, x)


def k0(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of the second kind and order 0. It is NaN below 0."""
    return unary(special_bessel.k0, x)


def k0e(x: TensorLike, /) -> Tensor:
    """`exp(x) * k0(x)`, which does not underflow."""
    return unary(special_bessel.k0e, x)


def k1(x: TensorLike, /) -> Tensor:
    """The modified Bessel function of the second kind and order 1. It is NaN below 0."""
    return unary(special_bessel.k1, x)


def k1e(x: TensorLike, /) -> Tensor:
    """`exp(x) * k1(x)`, which does not underflow."""
    return unary(special_bessel.k1e, x)
