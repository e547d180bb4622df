"""Powers, logarithms and trigonometry."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.backend import HostArray
from .._core.op import Elementwise, NumPyFunction, Rule
from .._core.scalar import Fault, Scalar, Value, call, checked, select
from .._core.tensor import Tensor
from . import complex_forms
from .arithmetic import larger, overridden_where
from .basic import conjugated, number, where

NEGATIVE_POWER = Fault(ValueError, "pow: integers to negative integer powers are not allowed")
_REAL_FLOATS = dtypes.domain("f")


def _function(name: str, doc: str, numpy: NumPyFunction, rule: Rule, **numpy_overrides: NumPyFunction) -> Elementwise:
    """A function that C's math library and `complex_forms` both know by this name."""

    def form(x: Scalar) -> Scalar:
        return getattr(complex_forms, name)(x) if x.kind == "c" else call(name, x)

    return Elementwise(
        name,
        "x",
        doc,
        form=form,
        gradient=(rule,),
        numpy=numpy,
        numpy_overrides=numpy_overrides,
        domain=dtypes.FLOATING,
    )


def _numpy_exp(x: HostArray) -> HostArray:
    # NumPy's own float32 exp is off by up to 2.5 ulp.
    return np.exp(x, dtype=np.float64).astype(x.dtype, copy=False)


def _power(a: Scalar, b: Scalar) -> Scalar:
    if a.kind == "c":
        return complex_forms.power(a, b)
    return call("pow", a, checked(b, b < 0, NEGATIVE_POWER) if a.kind == "i" else b)


def _numpy_power(a: HostArray, b: HostArray, out: HostArray | None = None) -> Any:
    # For a repeated exponent of 0.5 NumPy takes the square root, which differs at -0 and -inf.
    if not getattr(b, "ndim", 0) and float(b) != 0.5:
        return np.power(a, b, out) if type(a) is np.ndarray or type(b) is np.ndarray else a**b
    wrong = np.equal(b, 0.5)
    if wrong.any() and not (np.size(a) and np.min(a) > 0):
        return overridden_where(wrong & np.signbit(a) & ((a == 0) | np.isinf(a)), lambda a, b: -a, np.power, a, b, out)
    return np.power(a, b, out=out)


def _without_zeros(x: Tensor) -> Tensor:
    return where(x == 0, number(1, x), x)


def _base_gradient(g: Tensor, a: Tensor, b: Tensor) -> Tensor:
    # 0 ** 0 is a constant, where b * a ** (b - 1) would be 0 * inf.
    return g * conjugated(b * a ** where((b == 0) & (a == 0), number(1, b), b - 1))


def _log_add_exp(a: Value, b: Value) -> Scalar:
    return select(a == b, a + math.log(2), larger(a, b) + call("log1p", call("exp", -abs(a - b))))


def _log_add_exp_gradient(g: Tensor, own: Tensor, other: Tensor) -> Tensor:
    # Two equal infinities share the slope, like any other tie.
    gap = where((own == other) & (abs(own) == math.inf), number(0, g), other - own)
    return g * exp(-logaddexp(number(0, g), gap))


def _over_squared_norm(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    norm = _without_zeros(hypot(a, b))
    return x / norm / norm


def _tanh_gradient(slope: Value, x: Value) -> Scalar:
    small = call("exp", -2 * abs(x))
    return slope * (4 * small / ((1 + small) * (1 + small)))


def _numpy_tanh_gradient(slope: HostArray, x: HostArray) -> HostArray:
    small = 1 / np.cosh(x)
    return slope * (small * small)


def _over_cosh_squared(g: Tensor, x: Tensor) -> Tensor:
    """From x, since 1 - tanh(x) ** 2 loses every digit as tanh nears 1."""
    if x.dtype.kind != "c":
        return tanh_gradient(g, x)
    small = exp(-2 * where(x.real < 0, -x, x))
    return g * conjugated(4 * small / ((1 + small) * (1 + small)))


def _circle(x: Tensor) -> Tensor:
    return conjugated(sqrt((1 - x) * (1 + x)))


# On a GPU these two are the hand-written functions in kernels/exp.cuh.
exp = _function(
    "exp",
    "e to the power x.",
    np.exp,
    lambda g, out: g * conjugated(out) if out.dtype.kind == "c" else exp_gradient(g, out),
    f=_numpy_exp,
)
exp_gradient: Elementwise = Elementwise(
    "exp_gradient",
    "slope y",
    "The cotangent of exp's input, from the cotangent and the value of its result.",
    form=lambda slope, y: call("exp_gradient", slope, y),
    gradient=(lambda g, y: g * y, lambda g, slope: g * slope),
    numpy=np.multiply,
    domain=_REAL_FLOATS,
)

expm1 = _function(
    "expm1", "exp(x) - 1, accurate near 0.", np.expm1, lambda g, x: g * conjugated(exp(x)), c=complex_forms.numpy_expm1
)
log = _function("log", "The natural logarithm.", np.log, lambda g, x: g / conjugated(x))
log1p = _function(
    "log1p", "log(1 + x), accurate near 0.", np.log1p, lambda g, x: g / conjugated(1 + x), c=complex_forms.numpy_log1p
)
log2 = _function("log2", "The logarithm to base 2.", np.log2, lambda g, x: g / conjugated(x * math.log(2)))
log10 = _function("log10", "The logarithm to base 10.", np.log10, lambda g, x: g / conjugated(x * math.log(10)))
sqrt = _function("sqrt", "The square root.", np.sqrt, lambda g, out: g / conjugated(out + out))
root = Elementwise(
    "sqrt.of_squares",
    "x",
    "The square root of a sum of squares. Its slope at 0 is 0, as that of `abs` is.",
    form=lambda x: call("sqrt", x),
    gradient=(lambda g, out: g / where(out == 0, number(math.inf, out), out + out),),
    numpy=np.sqrt,
    domain=_REAL_FLOATS,
)
half_power = Elementwise(
    "half_power",
    "x",
    "x to the power 0.5, which differs from the square root at -0 and -inf.",
    form=lambda x: select(x == -math.inf, math.inf, call("sqrt", x) + 0),
    gradient=(lambda g, out: g / (out + out),),
    numpy=lambda x: np.where(x == -np.inf, np.inf, np.sqrt(x) + 0),
    domain=_REAL_FLOATS,
)
power = Elementwise(
    "pow",
    "a b",
    "a to the power b.",
    form=_power,
    gradient=(_base_gradient, lambda g, a, out: g * conjugated(out * log(_without_zeros(a)))),
    numpy=np.power,
    numpy_overrides={"f": _numpy_power},
    domain=dtypes.ARITHMETIC,
)
logaddexp: Elementwise = Elementwise(
    "logaddexp",
    "a b",
    "log(exp(a) + exp(b)), without overflow.",
    form=_log_add_exp,
    gradient=(lambda g, a, b: _log_add_exp_gradient(g, a, b), lambda g, a, b: _log_add_exp_gradient(g, b, a)),
    numpy=np.logaddexp,
    domain=dtypes.REAL_FLOATING,
)

sin = _function("sin", "The sine.", np.sin, lambda g, x: g * conjugated(cos(x)))
cos: Elementwise = _function("cos", "The cosine.", np.cos, lambda g, x: -g * conjugated(sin(x)))
tan = _function(
    "tan",
    "The tangent.",
    np.tan,
    lambda g, x: _over_cosh_squared(g, x * 1j) if x.dtype.kind == "c" else g / (cos(x) ** 2),
    c=complex_forms.numpy_tan,
)
sinh = _function("sinh", "The hyperbolic sine.", np.sinh, lambda g, x: g * conjugated(cosh(x)))
cosh: Elementwise = _function("cosh", "The hyperbolic cosine.", np.cosh, lambda g, x: g * conjugated(sinh(x)))
tanh: Elementwise = _function(
    "tanh", "The hyperbolic tangent.", np.tanh, _over_cosh_squared, c=complex_forms.numpy_tanh
)
tanh_gradient: Elementwise = Elementwise(
    "tanh.gradient",
    "slope x",
    "The cotangent of tanh's input x, from that of its result.",
    form=_tanh_gradient,
    gradient=(lambda g, x: tanh_gradient(g, x), lambda g, x, out: g * (-2 * tanh(x)) * out),
    numpy=_numpy_tanh_gradient,
    domain=_REAL_FLOATS,
)
asin = _function("asin", "The inverse sine.", np.arcsin, lambda g, x: g / _circle(x))
acos = _function("acos", "The inverse cosine.", np.arccos, lambda g, x: -g / _circle(x))
atan = _function("atan", "The inverse tangent.", np.arctan, lambda g, x: g / conjugated(1 + x * x))
asinh = _function("asinh", "The inverse hyperbolic sine.", np.arcsinh, lambda g, out: g / conjugated(cosh(out)))
acosh = _function("acosh", "The inverse hyperbolic cosine.", np.arccosh, lambda g, out: g / conjugated(sinh(out)))
atanh = _function(
    "atanh", "The inverse hyperbolic tangent.", np.arctanh, lambda g, x: g / conjugated((1 - x) * (1 + x))
)
atan2 = Elementwise(
    "atan2",
    "a b",
    "The angle of the point (b, a).",
    form=lambda a, b: call("atan2", a, b),
    gradient=(lambda g, a, b: g * _over_squared_norm(b, a, b), lambda g, a, b: -g * _over_squared_norm(a, a, b)),
    numpy=np.arctan2,
    domain=dtypes.REAL_FLOATING,
)
hypot = Elementwise(
    "hypot",
    "a b",
    "sqrt(a * a + b * b), without overflow.",
    form=lambda a, b: call("hypot", a, b),
    gradient=(lambda g, a, out: g * (a / _without_zeros(out)), lambda g, b, out: g * (b / _without_zeros(out))),
    numpy=np.hypot,
    domain=dtypes.REAL_FLOATING,
)

log.pole = log2.pole = log10.pole = lambda x: x == 0
log1p.pole = lambda x: x == -1
atanh.pole = lambda x: abs(x) == 1
power.fallible = lambda operands, attributes: operands[0].dtype.kind == "i"
power.pole = lambda a, b: (a == 0) & (b.real < 0)
exp.underflows = power.underflows = True
