"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from .... import nn, special
from .... import numpy as gnp
from ...._api import standard as xp
from ...._core import dtypes
from ...._core.tensor import Tensor
from ...._importing import known
from ...._importing.sizes import broadcasting
from .. import types
from ..table import Call, op

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    name: getattr(xp, name.lower())
    for name in "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor IsNaN Log Log1p Reciprocal "  # noqa: SIM905
    "Round Sign Sin Sinh Sqrt Tan Tanh".split()
} | {
    "BitwiseNot": xp.bitwise_invert,
    "Erf": lambda x: xp.astype(special.erf(x), x.dtype, copy=False),
    "HardSwish": lambda x: x * xp.clip(x * (1 / 6) + 0.5, 0, 1),
    "Mish": lambda x: x * xp.tanh(nn.softplus(x)),
    "Neg": xp.negative,
    "Not": xp.logical_not,
    "Relu": nn.relu,
    "Sigmoid": nn.sigmoid,
    "Softplus": nn.softplus,
}


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if dtypes.is_inexact(a.dtype) else (a - gnp.fmod(a, b)) // b


# Those that take more than two operands combine them from the left.
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": xp.add,
    "And": xp.logical_and,
    "BitwiseAnd": xp.bitwise_and,
    "BitwiseOr": xp.bitwise_or,
    "BitwiseXor": xp.bitwise_xor,
    "Div": _divide,
    "Equal": xp.equal,
    "Greater": xp.greater,
    "GreaterOrEqual": xp.greater_equal,
    "Less": xp.less,
    "LessOrEqual": xp.less_equal,
    "Max": xp.maximum,
    "Min": xp.minimum,
    "Mul": xp.multiply,
    "Or": xp.logical_or,
    "PRelu": lambda x, slope: xp.where(x > 0, x, x * slope),
    "Sub": xp.subtract,
    "Sum": xp.add,
    "Xor": xp.logical_xor,
}


def _of_one(function: Callable[[Tensor], Tensor], x: Tensor, /) -> Tensor:
    return function(x)


def _combined(function: Callable[[Tensor, Tensor], Tensor], /, *operands: Tensor) -> Tensor:
    if len({x.dtype for x in operands}) > 1:
        raise TypeError(f"its operands must have one dtype, not {[x.dtype.name for x in operands]}")
    return functools.reduce(function, broadcasting(*operands))


for _name, _unary in _UNARY.items():
    op(_name)(functools.partial(_of_one, _unary))
for _name, _binary in _BINARY.items():
    op(_name)(functools.partial(_combined, _binary))


@op("Mean")
def mean(*operands: Tensor) -> Tensor:
    return _combined(xp.add, *operands) / len(operands)


@op("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return _combined(gnp.fmod if fmod else xp.remainder, a, b)


@op("BitShift")
def bit_shift(x: Tensor, by: Tensor, *, direction: str) -> Tensor:
    return _combined({"LEFT": xp.bitwise_left_shift, "RIGHT": xp.bitwise_right_shift}[direction], x, by)


@op("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if not y.ndim and (exponent := known.constant(y)) in (2, 3):  # as layer norm and GELU are exported
        return x * x if exponent == 2 else x * x * x
    x, y = broadcasting(x, y)
    if not dtypes.is_inexact(x.dtype) and not dtypes.is_inexact(y.dtype):
        raised = x ** xp.astype(abs(y), x.dtype)
        return xp.where((y < 0) & (abs(x) != 1), 0, raised)
    return xp.astype(x ** (y if dtypes.is_inexact(y.dtype) else xp.astype(y, xp.float64)), x.dtype, copy=False)


@op("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    condition, a, b = broadcasting(condition, a, b)
    return xp.where(condition, a, b)


@op("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    low, high = (xp.reshape(end, ()) if isinstance(end, Tensor) else end for end in (min, max))
    return xp.clip(x, low, high)


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@op("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The other attributes concern only float8."""
    return xp.astype(x, types.dtype_of(to), copy=False)


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return xp.astype(x, like.dtype, copy=False)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    if (dtype := types.dtype_of(to)).itemsize != x.dtype.itemsize:
        raise TypeError(f"{x.dtype} and {dtype} differ in width")
    return x.view(xp.uint8) != 0 if dtype == dtypes.bool_ else x.view(dtype)


@op("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return nn.gelu(x, {"none": False, "tanh": True}[approximate])


@op("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xp.where(x < 0, alpha * xp.expm1(xp.minimum(x, 0)), x)


@op("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@op("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xp.where(x < 0, alpha * xp.expm1(xp.minimum(x, 0) / alpha), x)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.009999999776482582) -> Tensor:
    return xp.where(x > 0, x, alpha * x)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.20000000298023224, beta: float = 0.5) -> Tensor:
    return xp.clip(x * alpha + beta, 0, 1)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xp.where(x > alpha, x, 0)


@op("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@op("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return xp.astype(xp.where(x < -lambd, x + bias, xp.where(x > lambd, x - bias, 0)), x.dtype, copy=False)


@op("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | float | None = None,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
    call: Call,
) -> tuple[Tensor, Tensor]:
    if training is None or known.constant(training) is False:
        return x, xp.ones(x.shape, dtype=dtypes.bool_ if call.opset >= 10 else x.dtype)
    rate = xp.where(training, 0.5 if ratio is None else ratio, 0)
    kept = call.generator(seed).random(x.shape, xp.float32) >= rate
    return xp.where(kept, x * xp.astype(1 / (1 - rate), x.dtype), 0), kept


@op("RandomUniform")
def random_uniform(
    *, shape: list[int], dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None, call: Call
) -> Tensor:
    return call.generator(seed).uniform(low, high, shape, dtype=types.dtype_of(dtype))


@op("RandomNormal")
def random_normal(
    *, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None, call: Call
) -> Tensor:
    return call.generator(seed).normal(mean, scale, shape, dtype=types.dtype_of(dtype))


@op("RandomUniformLike")
def random_uniform_like(
    x: Tensor, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None, call: Call
) -> Tensor:
    code = dtype or types.code_of(x.dtype)
    return random_uniform(shape=list(x.shape), dtype=code, low=low, high=high, seed=seed, call=call)


@op("RandomNormalLike")
def random_normal_like(
    x: Tensor, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None, call: Call
) -> Tensor:
    code = dtype or types.code_of(x.dtype)
    return random_normal(shape=list(x.shape), dtype=code, mean=mean, scale=scale, seed=seed, call=call)


@op("Bernoulli")
def bernoulli(chance: Tensor, *, dtype: int = 0, seed: float | None = None, call: Call) -> Tensor:
    drawn = call.generator(seed).random(chance.shape, dtypes.widened(chance.dtype)) < chance
    return xp.astype(drawn, types.dtype_of(dtype) if dtype else chance.dtype)


@op("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, call: Call
) -> Tensor:
    draws = call.generator(seed).exponential(size=(logits.shape[0], sample_size, logits.shape[1]))
    return xp.astype(xp.argmax(logits[:, None] - xp.log(draws), axis=-1), types.dtype_of(dtype))
