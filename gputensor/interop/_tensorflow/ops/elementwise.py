"""Arithmetic, comparisons, casts, activations and random numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable

from .... import nn, special
from .... import numpy as gnp
from ...._api import standard as xp
from ...._core import dtypes
from ...._core.dtypes import DType
from ...._core.scalar import Fault
from ...._core.tensor import Tensor
from ...._importing import known, sizes
from ...._importing.model import Model
from ...._importing.sizes import broadcasting
from ...._ops import basic
from ..table import op


def _elu(x: Tensor) -> Tensor:
    return xp.where(x < 0, xp.expm1(xp.minimum(x, 0)), x)


def _special(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """As SciPy's do, they widen half precision."""
    return lambda x: xp.astype(function(x), x.dtype, copy=False)


_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    name: getattr(xp, name.lower())
    for name in "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Conj Cos Cosh Exp Expm1 Floor IsFinite IsInf IsNan Log "  # noqa: SIM905
    "Log1p Reciprocal Round Sign Sin Sinh Sqrt Square Tan Tanh".split()
} | {
    "Digamma": _special(special.digamma),
    "Elu": _elu,
    "Erf": _special(special.erf),
    "Erfc": _special(special.erfc),
    "Erfinv": _special(special.erfinv),
    "Inv": xp.reciprocal,
    "Invert": xp.bitwise_invert,
    "Lgamma": _special(special.gammaln),
    "LogicalNot": xp.logical_not,
    "Neg": xp.negative,
    "Relu": nn.relu,
    "Relu6": lambda x: xp.where(x >= 6, 6, nn.relu(x)),
    "Rint": xp.round,
    "Rsqrt": lambda x: 1 / xp.sqrt(x),
    "Selu": lambda x: 1.0507009873554805 * xp.where(x < 0, 1.6732632423543772 * _elu(x), x),
    "Sigmoid": nn.sigmoid,
    "Softplus": nn.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "StopGradient": xp.stop_gradient,
}


def truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    return xp.trunc(a / b) if dtypes.is_inexact(a.dtype) else (a - gnp.fmod(a, b)) // b


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if dtypes.is_inexact(a.dtype) else truncated_quotient(a, b)


def _squared_difference(a: Tensor, b: Tensor) -> Tensor:
    return (gap := a - b) * (xp.conj(gap) if gap.dtype.kind == "c" else gap)


_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": xp.add,
    "AddV2": xp.add,
    "Atan2": xp.atan2,
    "BitwiseAnd": xp.bitwise_and,
    "BitwiseOr": xp.bitwise_or,
    "BitwiseXor": xp.bitwise_xor,
    "DivNoNan": lambda a, b: xp.where(b == 0, 0, a / xp.where(b == 0, 1, b)),
    "Greater": xp.greater,
    "GreaterEqual": xp.greater_equal,
    "Less": xp.less,
    "LessEqual": xp.less_equal,
    "LogicalAnd": xp.logical_and,
    "LogicalOr": xp.logical_or,
    "Maximum": xp.maximum,
    "Minimum": xp.minimum,
    "Mul": xp.multiply,
    "MulNoNan": lambda a, b: xp.where((b == 0) & ~xp.isfinite(a), 0, a) * b,
    "Pow": xp.pow,
    "SquaredDifference": _squared_difference,
    "Sub": xp.subtract,
}
_DIVISIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Div": _divide,
    # For floats it rounds the quotient first, so 1 // 0.1 is 10, where NumPy's is 9.
    "FloorDiv": lambda a, b: xp.floor(a / b) if dtypes.is_inexact(a.dtype) else a // b,
    "FloorMod": xp.remainder,
    "Mod": gnp.fmod,
    "RealDiv": _divide,
    "TruncateDiv": truncated_quotient,
    "TruncateMod": gnp.fmod,
}
_BY_ZERO = Fault(ValueError, "an integer is divided by zero")


def _of_one(function: Callable[[Tensor], Tensor], x: Tensor, /) -> Tensor:
    return function(x)


def _of_two(function: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, /) -> Tensor:
    return function(*broadcasting(a, b))


def _divided(function: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, /) -> Tensor:
    """Ours would give 0 for an integer over 0. A divisor made of open sizes goes unchecked, so shapes can use it."""
    if not dtypes.is_inexact(b.dtype) and ((found := known.value(b)) is None or (found.dtype != object and 0 in found)):
        b = basic.require(b != 0, b, fault=_BY_ZERO)
    return _of_two(function, a, b)


for _name, _unary in _UNARY.items():
    op(_name)(functools.partial(_of_one, _unary))
for _name, _binary in _BINARY.items():
    op(_name)(functools.partial(_of_two, _binary))
for _name, _binary in _DIVISIONS.items():
    op(_name)(functools.partial(_divided, _binary))


@op("Equal")
def equal(a: Tensor, b: Tensor, *, incompatible_shape_error: bool) -> Tensor:
    """Python's `==` turns the error off, and shapes that do not broadcast then give False. Here they stay an error."""
    return _of_two(xp.equal, a, b)


@op("NotEqual")
def not_equal(a: Tensor, b: Tensor, *, incompatible_shape_error: bool) -> Tensor:
    return _of_two(xp.not_equal, a, b)


@op("AddN")
def total(*terms: Tensor) -> Tensor:
    return functools.reduce(xp.add, sizes.matching(terms))


@op("BiasAdd", "BiasAddV1")
def bias_add(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    axis, (count,) = 1 if data_format.startswith("NC") else x.ndim - 1, bias.shape
    return sizes.with_size(x, axis, count) + xp.reshape(bias, (count, *[1] * (x.ndim - 1 - axis)))


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return xp.where(x > 0, x, alpha * x)


@op("ClipByValue")
def clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    x, low, high = broadcasting(x, low, high)
    return xp.maximum(xp.minimum(x, high), low)


@op("SelectV2")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    condition, a, b = broadcasting(condition, a, b)
    return xp.where(condition, a, b)


@op("Select")
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A vector chooses whole rows."""
    return where(condition[(..., *[None] * (a.ndim - condition.ndim))], *sizes.matching([a, b]))


@op("Cast")
def cast(x: Tensor, *, DstT: DType) -> Tensor:
    return xp.astype(xp.real(x) if x.dtype.kind == "c" and DstT.kind not in "cb" else x, DstT, copy=False)


@op("RandomUniform")
def random_uniform(shape: Tensor, *, dtype: DType, seed: int, seed2: int, model: Model) -> Tensor:
    generator = model.generator(hash((seed, seed2)) if seed or seed2 else None)
    return generator.random(known.numbers(shape, "shape"), dtype)


@op("RandomStandardNormal")
def random_normal(shape: Tensor, *, dtype: DType, seed: int, seed2: int, model: Model) -> Tensor:
    generator = model.generator(hash((seed, seed2)) if seed or seed2 else None)
    return generator.normal(0, 1, known.numbers(shape, "shape"), dtype=dtype)
