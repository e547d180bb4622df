"""The functions of `gputensor.special`. Floats keep their dtype, and integers give float64."""

from __future__ import annotations

from .._core.tensor import Tensor
from .._ops import special
from .operands import TensorLike, matched, promoted, unary


def erf(x: TensorLike, /) -> Tensor:
    """The error function."""
    return unary(special.erf, x)


def erfc(x: TensorLike, /) -> Tensor:
    """`1 - erf(x)`, accurate where that is tiny."""
    return unary(special.erfc, x)


def ndtr(x: TensorLike, /) -> Tensor:
    """The probability that a standard normal variable is below `x`."""
    return unary(special.ndtr, x)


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
    return special.polygamma(*promoted("digamma", (x,), special.polygamma.domain), order=0)


def xlogy(x: TensorLike, y: TensorLike, /) -> Tensor:
    """`x * log(y)`, and 0 where `x` is 0, unless `y` is NaN."""
    return special.xlogy.dispatch(matched(special.xlogy, x, y))


def entr(x: TensorLike, /) -> Tensor:
    """A term of an entropy: `-x * log(x)`, which is 0 at 0, and -inf below."""
    return unary(special.entr, x)
