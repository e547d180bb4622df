"""The functions of `gputensor.nn`. Each computes half precision in float32 and rounds once; integers give float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._core import dtypes, shapes
from .._core.dtypes import DType
from .._core.scalar import Fault
from .._core.shapes import Axes
from .._core.symbolic import same
from .._core.tensor import Tensor, constant
from .._ops import arithmetic, basic, special, views
from . import elementwise, statistical
from .elementwise import stop_gradient
from .operands import TensorLike, beside, device_of, together
from .searching import where

# Beyond this every gate is exactly 0 or 1, even in float64. It is not whole, so kernels have it as a literal.
_SATURATED = 999.5
_BAD_LABEL = Fault(IndexError, "cross_entropy: a label is negative, or not less than the number of classes")


def _widened(name: str, x: TensorLike) -> tuple[Tensor, DType]:
    """The operand in the dtype to compute in, and the dtype of the result."""
    (x,) = together(name, (x,), special.REAL_FRACTIONAL)
    return basic.cast(x, dtypes.widened(x.dtype)), x.dtype


def _rounded(result: Tensor, dtype: DType) -> Tensor:
    return basic.cast(result, dtype)._mark_scalar()


def _gated(name: str, x: TensorLike, gate: Callable[[Tensor], Tensor]) -> Tensor:
    """x * gate(x). The product never sees a huge x, for which its value or its slope would be inf * 0."""
    x, dtype = _widened(name, x)
    inner = arithmetic.clip(x, basic.number(-_SATURATED, x), basic.number(_SATURATED, x))
    return _rounded(basic.where(x > _SATURATED, x, inner * gate(inner)), dtype)


def _tanh_gate(x: Tensor) -> Tensor:
    # (1 + tanh(t)) / 2 is expit(2 t), which does not cancel for negative t.
    scale = math.sqrt(8 / math.pi)
    return special.expit(x * (scale + scale * 0.044715 * (x * x)))


def _peak(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The largest element, as a constant: the functions that subtract it do not depend on it."""
    if same(x.size, 0):
        return basic.filled(-math.inf, shapes.kept(x.shape, axes), x.dtype, x.device)
    return statistical.max(stop_gradient(x), axis=axes, keepdims=True)


def sigmoid(x: TensorLike) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    x, dtype = _widened("sigmoid", x)
    return _rounded(special.expit(x), dtype)


def silu(x: TensorLike) -> Tensor:
    """`x * sigmoid(x)`."""
    return _gated("silu", x, special.expit)


def gelu(x: TensorLike, approximate: bool = False) -> Tensor:
    """`x` times the standard normal distribution function of `x`, or if `approximate`, its usual form with tanh."""
    if isinstance(approximate, str):  # PyTorch's "none" would count as true
        raise TypeError(f"gelu: approximate is True or False, not {approximate!r}")
    return _gated("gelu", x, _tanh_gate if approximate else special.ndtr)


def softplus(x: TensorLike) -> Tensor:
    """`log(1 + exp(x))`."""
    x, dtype = _widened("softplus", x)
    return _rounded(elementwise.logaddexp(x, 0), dtype)


def softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 over axes. An entry of -inf gets 0; a line with no finite maximum is NaN."""
    x, dtype = _widened("softmax", x)
    axes = shapes.as_axes("softmax", axis, x.ndim)
    weights = elementwise.exp(x - _peak(x, axes))
    return _rounded(weights * (1 / statistical.sum(weights, axis=axes, keepdims=True)), dtype)


def log_softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """The logarithm of `softmax`, accurate where that would underflow."""
    x, dtype = _widened("log_softmax", x)
    axes = shapes.as_axes("log_softmax", axis, x.ndim)
    shifted = x - _peak(x, axes)
    total = statistical.sum(elementwise.exp(shifted), axis=axes, keepdims=True)
    return _rounded(shifted - elementwise.log(total), dtype)


def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over axes. Entries of -inf have slope 0, and if there are no others the result is -inf."""
    x, dtype = _widened("logsumexp", x)
    axes = shapes.as_axes("logsumexp", axis, x.ndim)
    peak = _peak(x, axes)
    weights = elementwise.exp(x - basic.masked(elementwise.isfinite(peak), peak))
    total = statistical.sum(weights, axis=axes, keepdims=keepdims)
    peak = views.reshaped(peak, total.shape)
    # The slope of log(0) would be 0 / 0. There the peak alone makes the result -inf.
    return _rounded(elementwise.log(where(total == 0, 1, total)) + peak, dtype)


def _standardised(x: Tensor, eps: float) -> Tensor:
    if same(x.size, 0):
        return basic.copy(x)
    # Neither of these changes a result. Subtracting the middle of a line's range means that an offset which is large
    # beside the spread costs no digits, and a spread that is too large to square is scaled down.
    fixed, bits = stop_gradient(x), 128 if x.dtype == dtypes.float32 else 1024
    low, high = (extreme(fixed, axis=-1, keepdims=True) * 0.5 for extreme in (statistical.min, statistical.max))
    scale = basic.where(high - low > 2.0 ** (bits // 3), basic.number(2.0 ** (-2 * bits // 3), x), basic.number(1, x))
    unit: Tensor = (x - (high + low)) * scale
    centred = unit - statistical.mean(unit, axis=-1, keepdims=True)
    variance = statistical.mean(centred * centred, axis=-1, keepdims=True)
    return centred * elementwise.reciprocal(elementwise.sqrt(variance + eps * scale * scale))


def layer_norm(
    x: TensorLike, weight: TensorLike | None = None, bias: TensorLike | None = None, eps: float = 1e-5
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with the mean and variance of the last axis."""
    given = together("layer_norm", [each for each in (x, weight, bias) if each is not None], special.REAL_FRACTIONAL)
    x, *factors = (basic.cast(each, dtypes.widened(each.dtype)) for each in given)
    shapes.as_axis("layer_norm", -1, x.ndim)
    for factor in factors:
        shapes.check_broadcast("layer_norm", factor.shape, x.shape)
    result = _standardised(x, eps)
    if weight is not None:
        result = result * factors[0]
    if bias is not None:
        result = result + factors[-1]
    return _rounded(result, given[0].dtype)


def cross_entropy(logits: TensorLike, labels: TensorLike) -> Tensor:
    """One loss for each row of logits: `-log_softmax(row)[label]`. A logit of -inf rules its class out.

    The classes lie along the last axis, and the integer labels have the shape of the other axes. A label outside
    `range(classes)` is an `IndexError`, which a GPU raises when the host next waits for it.
    """
    device = device_of(logits, labels)
    logits, dtype = _widened("cross_entropy", beside("cross_entropy", logits, device))
    labels = beside("cross_entropy", labels, device)
    if labels.dtype.kind not in "iu" and labels.size:
        raise TypeError(f"cross_entropy: labels must be integers, not {labels.dtype}")
    if not logits.ndim or labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} need one label for each row, got shape {labels.shape}"
        )
    labels = basic.cast(labels, dtypes.int64)
    labels = basic.require((labels >= 0) & (labels < logits.shape[-1]), labels, fault=_BAD_LABEL)
    axes = (logits.ndim - 1,)
    shifted = logits - _peak(logits, axes)
    # A comparison, where a gather and its gradient could not be fused.
    narrow = dtypes.int32 if type(logits.shape[-1]) is int and logits.shape[-1] < 1 << 31 else dtypes.int64
    classes = basic.arange(*(constant(each, narrow, device) for each in (0, 1)), shape=logits.shape[-1:])
    chosen = statistical.sum(basic.masked(classes == basic.cast(labels, narrow)[..., None], shifted), axis=axes)
    total = statistical.sum(elementwise.exp(shifted), axis=axes)
    return _rounded(elementwise.log(total) - chosen, dtype)
