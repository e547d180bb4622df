"""The functions of `gputensor.nn`. Each computes half precision in float32 and rounds once; integers give float64."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from .._core import dtypes, shapes
from .._core.dtypes import DType
from .._core.scalar import Fault
from .._core.shapes import Axes
from .._core.symbolic import same
from .._core.tensor import Tensor, constant
from .._ops import arithmetic, basic, special, views
from . import elementwise, statistical
from .data_types import finfo
from .elementwise import stop_gradient
from .generator import Generator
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


def _squarable(size: Tensor) -> Tensor:
    """A power of 2 by which to scale numbers of this size, so that their squares do not overflow."""
    bits = 128 if size.dtype == dtypes.float32 else 1024
    return basic.where(size > 2.0 ** (bits // 3), basic.number(2.0 ** (-2 * bits // 3), size), basic.number(1, size))


def _standardised(x: Tensor, eps: float) -> Tensor:
    if same(x.size, 0):
        return basic.copy(x)
    # Neither of these changes a result. Subtracting the middle of a line's range means that an offset which is large
    # beside the spread costs no digits, and a spread that is too large to square is scaled down.
    fixed = stop_gradient(x)
    low, high = (extreme(fixed, axis=-1, keepdims=True) * 0.5 for extreme in (statistical.min, statistical.max))
    scale = _squarable(high - low)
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


def rms_norm(x: TensorLike, weight: TensorLike | None = None, eps: float | None = None) -> Tensor:
    """`x / sqrt(mean(x ** 2) + eps) * weight`, with the mean of the last axis.

    By default `eps` is the machine epsilon of float64 for float64, and otherwise that of float32.
    """
    given = together("rms_norm", [x] if weight is None else [x, weight], special.REAL_FRACTIONAL)
    x, *factors = (basic.cast(each, dtypes.widened(each.dtype)) for each in given)
    shapes.as_axis("rms_norm", -1, x.ndim)
    for factor in factors:
        shapes.check_broadcast("rms_norm", factor.shape, x.shape)
    if same(x.size, 0):
        return basic.copy(basic.cast(x, given[0].dtype))
    scale = _squarable(_peak(abs(x), (x.ndim - 1,)))
    unit, floor = x * scale, (float(finfo(x.dtype).eps) if eps is None else eps) * scale * scale
    result = unit * elementwise.reciprocal(
        elementwise.sqrt(statistical.mean(unit * unit, axis=-1, keepdims=True) + floor)
    )
    return _rounded(result * factors[0] if factors else result, given[0].dtype)


def _check_share(name: str, setting: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name}: {setting} must be from 0 to 1, got {value}")


def _by_channel(name: str, given: TensorLike, x: Tensor) -> Tensor:
    """A vector with an entry for each channel, in a shape and a dtype to go with `x`."""
    vector = _widened("batch_norm", beside("batch_norm", given, x.device))[0]
    if vector.shape != x.shape[1:2]:
        raise ValueError(f"batch_norm: x has {x.shape[1]} channels, but {name} has shape {vector.shape}")
    return views.reshaped(basic.cast(vector, x.dtype), (*vector.shape, *[1] * (x.ndim - 2)))


def _batch_statistics(x: Tensor, running: Sequence[object], momentum: float) -> tuple[Tensor, Tensor]:
    """Each channel's deviations from its mean, and its variance. Any running mean and variance move toward those."""
    axes = (0, *range(2, x.ndim))
    count = math.prod(x.shape[axis] for axis in axes)
    if same(count, 1):
        raise ValueError(f"batch_norm: training needs more than one value in each channel, got shape {x.shape}")
    _check_share("batch_norm", "momentum", momentum)
    targets = [each for each in running if isinstance(each, Tensor) and dtypes.KIND[each.dtype] == "f"]
    if len(targets) < len(running):
        raise TypeError("batch_norm: training updates running_mean and running_var, which must be tensors of floats")
    if any(each._is_read_only for each in targets):
        raise ValueError("batch_norm: training updates running_mean and running_var, but one is read-only")
    if same(count, 0):
        return x, basic.filled(1, (), x.dtype, x.device)
    mean = statistical.mean(x, axis=axes, keepdims=True)
    centred = x - mean
    variance = statistical.mean(centred * centred, axis=axes, keepdims=True)
    for target, new in zip(targets, (stop_gradient(mean), stop_gradient(variance) * (count / (count - 1)))):
        moved = (1 - momentum) * basic.cast(target, dtypes.widened(target.dtype)) + momentum * new.reshape(target.shape)
        basic.assign(target, basic.cast(moved, target.dtype))
    return centred, variance


def batch_norm(
    x: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` in the dtype of `x`, for each channel along axis 1.

    Args:
        training: Whether to use the batch's own mean and variance, in place of the running ones. Those may then both be
            None. Otherwise they are updated in place, from the unbiased variance, and no gradient follows the update.
        momentum: The batch's share in that update.
    """
    vectors = {"running_mean": running_mean, "running_var": running_var, "weight": weight, "bias": bias}
    x, dtype = _widened("batch_norm", beside("batch_norm", x, device_of(x, *vectors.values())))
    if x.ndim < 2:
        raise ValueError(f"batch_norm: x needs an axis for the batch and one for channels, got shape {x.shape}")
    running = [each for each in (running_mean, running_var) if each is not None]
    if len(running) < 2 and (running or not training):
        raise ValueError("batch_norm: it needs running_mean and running_var, or in training both may be None")
    given = {name: _by_channel(name, each, x) for name, each in vectors.items() if each is not None}
    if training:
        centred, variance = _batch_statistics(x, running, momentum)
    else:
        centred, variance = x - given["running_mean"], given["running_var"]
    scale = elementwise.reciprocal(elementwise.sqrt(variance + eps))
    result = centred * (scale if weight is None else scale * given["weight"])
    return _rounded(result if bias is None else result + given["bias"], dtype)


def dropout(x: TensorLike, rate: float, generator: Generator) -> Tensor:
    """Sets each element to 0 with probability `rate`, and divides the rest by `1 - rate`.

    It takes one draw at any rate, from a generator that `gputensor.random.default_rng` has made on the device of `x`.
    """
    if not isinstance(generator, Generator):
        kind = f"{type(generator).__module__}.{type(generator).__name__}"
        raise TypeError(f"dropout: expected a generator from gputensor.random.default_rng, got a {kind}")
    _check_share("dropout", "rate", rate)
    x, dtype = _widened("dropout", beside("dropout", x, generator.device))
    kept = generator.random(x.shape, dtypes.float32) >= rate
    return _rounded(basic.masked(kept, x if rate == 1 else x * (1 / (1 - rate))), dtype)


def _soft_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    logs = log_softmax(logits)
    # A class that is ruled out and has no share adds nothing, where the product would be NaN.
    return statistical.sum(basic.masked((logs != -math.inf) | (labels != 0), -logs) * labels, axis=-1)


def cross_entropy(logits: TensorLike, labels: TensorLike, ignore_index: int | None = None) -> Tensor:
    """One loss for each row of logits: `-log_softmax(row)[label]`. A logit of -inf rules its class out.

    The classes lie along the last axis, and the integer labels have the shape of the other axes. A label outside
    `range(classes)` is an `IndexError`, which a GPU raises when the host next waits for it. Floating-point labels
    with the shape of the logits are the classes' probabilities, and give `-sum(labels * log_softmax(row))`.

    Args:
        ignore_index: An integer label whose rows have a loss of 0, and no gradient.
    """
    device = device_of(logits, labels)
    logits, dtype = _widened("cross_entropy", beside("cross_entropy", logits, device))
    labels = beside("cross_entropy", labels, device)
    if dtypes.KIND[labels.dtype] == "f" and logits.ndim and labels.shape == logits.shape:
        if ignore_index is not None:
            raise ValueError("cross_entropy: ignore_index needs integer labels; give a row probabilities of 0 instead")
        return _rounded(_soft_cross_entropy(logits, basic.cast(labels, logits.dtype)), dtype)
    if labels.dtype.kind not in "iu" and labels.size:
        raise TypeError(
            f"cross_entropy: labels must be integers, or probabilities of shape {logits.shape}, "
            f"not {labels.dtype} of shape {labels.shape}"
        )
    if not logits.ndim or labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} need one label for each row, got shape {labels.shape}"
        )
    counted = None if ignore_index is None else labels != operator.index(ignore_index)
    labels = basic.cast(labels if counted is None else basic.masked(counted, labels), dtypes.int64)
    labels = basic.require((labels >= 0) & (labels < logits.shape[-1]), labels, fault=_BAD_LABEL)
    axes = (logits.ndim - 1,)
    shifted = logits - _peak(logits, axes)
    # A comparison, where a gather and its gradient could not be fused.
    narrow = dtypes.int32 if type(logits.shape[-1]) is int and logits.shape[-1] < 1 << 31 else dtypes.int64
    classes = basic.arange(*(constant(each, narrow, device) for each in (0, 1)), shape=logits.shape[-1:])
    chosen = statistical.sum(basic.masked(classes == basic.cast(labels, narrow)[..., None], shifted), axis=axes)
    total = statistical.sum(elementwise.exp(shifted), axis=axes)
    losses = elementwise.log(total) - chosen
    return _rounded(losses if counted is None else basic.masked(counted, losses), dtype)
