"""Convolution and pooling, in PyTorch's layouts: the batch, the channels, and then one to three spatial axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias

from .._core import dtypes
from .._core.op import Primitive
from .._core.shapes import Shape
from .._core.tensor import Tensor
from .._ops import basic, convolution, pooling, special, views, windows
from .._ops.folds import total
from .._ops.windows import Ints
from .operands import TensorLike, together

PerAxis: TypeAlias = int | Sequence[int]


def _integer(name: str, setting: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name}: {setting} takes integers, not {value!r}")
    if not least <= (number := operator.index(value)) <= windows.LARGEST:
        raise ValueError(f"{name}: {setting} must be from {least} to {windows.LARGEST}, got {number}")
    return number


def _per_axis(name: str, setting: str, value: object, rank: int, least: int) -> Ints:
    values = value if isinstance(value, (tuple, list)) else [value] * rank
    if len(values) != rank:
        raise ValueError(f"{name}: {setting} must be one integer, or one for each of {rank} spatial axes, got {value}")
    return tuple(_integer(name, setting, each, least) for each in values)


def _operands(
    name: str, x: TensorLike, weight: TensorLike, bias: TensorLike | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    x, weight, *rest = together(name, [x, weight] if bias is None else [x, weight, bias], special.REAL_FRACTIONAL)
    if not 0 < weight.ndim - 2 <= windows.MOST_AXES:
        raise ValueError(f"{name}: weight needs two axes of channels and 1 to 3 spatial ones, got shape {weight.shape}")
    if weight.ndim - x.ndim not in (0, 1):
        raise ValueError(
            f"{name}: with a weight of shape {weight.shape}, x needs {weight.ndim} axes, "
            f"or {weight.ndim - 1} without a batch, got shape {x.shape}"
        )
    if any(taps < 1 for taps in weight.shape[2:]):
        raise ValueError(f"{name}: the window is empty, since weight has shape {weight.shape}")
    return x, weight, rest[0] if rest else None


def _groups(name: str, groups: int, weight: Tensor) -> int:
    if weight.shape[0] % (groups := _integer(name, "groups", groups, 1)):
        raise ValueError(f"{name}: groups={groups} must divide the first axis of weight, of shape {weight.shape}")
    return groups


def _spans(weight: Tensor, dilation: Ints) -> Shape:
    return tuple((taps - 1) * step + 1 for taps, step in zip(weight.shape[2:], dilation))


def _apply(
    name: str, op: Primitive[Tensor], x: Tensor, weight: Tensor, bias: Tensor | None, **attributes: object
) -> Tensor:
    # Beside a bias, half precision would be rounded twice.
    dtype = x.dtype if bias is None else dtypes.widened(x.dtype)
    batch = x if x.ndim == weight.ndim else x[None]
    result = op(basic.cast(batch, dtype), basic.cast(weight, dtype), **attributes)
    if bias is not None:
        if bias.shape != result.shape[1:2]:
            raise ValueError(f"{name}: the result has {result.shape[1]} channels, but bias has shape {bias.shape}")
        result = basic.cast(result + views.reshaped(bias, (*bias.shape, *[1] * (weight.ndim - 2))), x.dtype)
    return result if batch is x else views.reshaped(result, result.shape[1:])


def conv(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: int | Sequence[PerAxis] | Literal["valid", "same"] = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The cross-correlation of `x` with `weight` over one to three axes, as in PyTorch's `conv1d` to `conv3d`.

    Args:
        x: Of shape `(batch, channels, *sizes)`. The batch may be left out.
        weight: Of shape `(outputs, channels // groups, *window)`.
        bias: Of shape `(outputs,)`.
        padding: The zeros at both ends of each axis, or a pair for each axis of those before and after. "valid" is
            none, and "same" keeps the sizes at a stride of 1.
        dilation: The distance between the taps of the window.
        groups: Into how many parts the channels and the outputs are cut. Each part of one sees only that of the other.
    """
    x, weight, bias = _operands("conv", x, weight, bias)
    rank, groups = weight.ndim - 2, _groups("conv", groups, weight)
    stride, dilation = _per_axis("conv", "stride", stride, rank, 1), _per_axis("conv", "dilation", dilation, rank, 1)
    if (channels := x.shape[-rank - 1]) != weight.shape[1] * groups:
        raise ValueError(
            f"conv: x has {channels} channels, but a weight of shape {weight.shape} "
            f"with groups={groups} takes {weight.shape[1] * groups}"
        )
    spans = _spans(weight, dilation)
    if not isinstance(padding, str):
        ends = padding if isinstance(padding, (tuple, list)) else [padding] * rank
        pairs = [each if isinstance(each, (tuple, list)) and len(each) == 2 else (each, each) for each in ends]
        before, after = (_per_axis("conv", "padding", [pair[end] for pair in pairs], rank, 0) for end in (0, 1))
        added = tuple(map(operator.add, before, after))
    elif padding not in ("valid", "same"):
        raise ValueError(f'conv: padding must be integers, "valid" or "same", got {padding!r}')
    elif padding == "same" and max(stride) > 1:
        raise ValueError(f'conv: padding="same" needs a stride of 1, got {stride}; give the padding as integers')
    else:
        added = tuple(span - 1 if padding == "same" else 0 for span in spans)
        before = tuple(each // 2 for each in added)
    sizes = windows.fitting("conv", x.shape[-rank:], spans, stride, added)
    settings = convolution.Settings(stride=stride, padding=before, dilation=dilation, groups=groups)
    return _apply("conv", convolution.forward, x, weight, bias, sizes=sizes, **settings)


def conv_transpose(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv` for its input, as in PyTorch's `conv_transpose1d` to `conv_transpose3d`.

    Each size becomes `(size - 1) * stride + (window - 1) * dilation + 1 - 2 * padding + output_padding`.

    Args:
        x: Of shape `(batch, channels, *sizes)`. The batch may be left out.
        weight: Of shape `(channels, outputs // groups, *window)`.
        bias: Of shape `(outputs,)`.
        output_padding: Chooses among the sizes that `conv` would shrink to those of `x`.
    """
    name = "conv_transpose"
    x, weight, bias = _operands(name, x, weight, bias)
    rank, groups = weight.ndim - 2, _groups(name, groups, weight)
    stride, dilation = _per_axis(name, "stride", stride, rank, 1), _per_axis(name, "dilation", dilation, rank, 1)
    padding = _per_axis(name, "padding", padding, rank, 0)
    extra = _per_axis(name, "output_padding", output_padding, rank, 0)
    if (channels := x.shape[-rank - 1]) != weight.shape[0]:
        raise ValueError(
            f"{name}: x has {channels} channels, but a weight of shape {weight.shape} takes {weight.shape[0]}"
        )
    if any(more >= max(steps) for more, *steps in zip(extra, stride, dilation)):
        raise ValueError(f"{name}: output_padding {extra} must be less than stride {stride} or dilation {dilation}")
    axes = zip(x.shape[-rank:], stride, _spans(weight, dilation), padding, extra)
    sizes = tuple((size - 1) * step + span - 2 * cut + more for size, step, span, cut, more in axes)
    if any(size < 1 for size in (*sizes, *x.shape[-rank:])):
        raise ValueError(f"{name}: sizes {x.shape[-rank:]} with padding {padding} give {sizes}; all must be positive")
    settings = convolution.Settings(stride=stride, padding=padding, dilation=dilation, groups=groups)
    return _apply(name, convolution.transposed, x, weight, bias, sizes=sizes, **settings)


def _pooled(
    name: str, x: TensorLike, window: PerAxis, stride: PerAxis | None, padding: PerAxis
) -> tuple[Tensor, Shape, Ints, Ints, Ints]:
    """The operand, how many windows fit, and the settings for each axis."""
    (x,) = together(name, (x,), special.REAL_FRACTIONAL)
    if not 0 < (rank := x.ndim - 2) <= windows.MOST_AXES:
        raise ValueError(f"{name}: x needs axes for the batch and channels, and 1 to 3 more, got shape {x.shape}")
    window, padding = _per_axis(name, "window", window, rank, 1), _per_axis(name, "padding", padding, rank, 0)
    stride = window if stride is None else _per_axis(name, "stride", stride, rank, 1)
    return x, pooling.places(name, x.shape[2:], window, stride, padding), window, stride, padding


def max_pool(x: TensorLike, window: PerAxis, *, stride: PerAxis | None = None, padding: PerAxis = 0) -> Tensor:
    """The largest element of each window, for `x` of shape `(batch, channels, *sizes)` with one to three sizes.

    The stride is by default the window. Padding never wins. Of equal elements, the first gets the whole gradient.
    """
    x, _, window, stride, padding = _pooled("max_pool", x, window, stride, padding)
    return pooling.largest(x, window=window, stride=stride, padding=padding)


def avg_pool(x: TensorLike, window: PerAxis, *, stride: PerAxis | None = None, padding: PerAxis = 0) -> Tensor:
    """The mean of each window, for `x` of shape `(batch, channels, *sizes)` with one to three sizes.

    The stride is by default the window. Padding counts as zeros.
    """
    x, sizes, window, stride, padding = _pooled("avg_pool", x, window, stride, padding)
    wide = dtypes.widened(x.dtype)
    if stride == window and not any(padding):  # windows that tile the input are a plain sum, which can be fused
        covered = x[..., *(slice(size * taps) for size, taps in zip(sizes, window))]
        tiles = views.reshaped(covered, (*x.shape[:2], *(each for pair in zip(sizes, window) for each in pair)))
        sums = total(tiles, axes=tuple(range(3, tiles.ndim, 2)), dtype=wide)
    else:
        planes = views.reshaped(basic.cast(x, wide), (x.shape[0] * x.shape[1], 1, *x.shape[2:]))
        settings = convolution.Settings(stride=stride, padding=padding, dilation=(1,) * len(window), groups=1)
        sums = convolution.forward(planes, basic.filled(1, (1, 1, *window), wide, x.device), sizes=sizes, **settings)
    return basic.cast(views.reshaped(sums, (*x.shape[:2], *sizes)) / math.prod(window), x.dtype)
