"""Convolution, pooling, normalisation and attention."""

from __future__ import annotations

import functools
import math

from .... import linalg, nn
from ...._api import standard as xp
from ...._core import dtypes, shapes
from ...._core.containers import Tree
from ...._core.shapes import Shape
from ...._core.symbolic import larger, same
from ...._core.tensor import Tensor
from ...._importing import sizes, windows
from ...._importing.windows import Window
from ...._ops.basic import widened
from ..table import Call, Ints, op


def window_of(
    shape: Shape,
    taps: Ints,
    strides: Ints | None,
    dilations: Ints | None,
    pads: Ints | None,
    auto_pad: str,
    ceil_mode: int = 0,
) -> Window:
    """For spatial axes of this shape."""
    if (rank := len(taps)) != len(shape):
        raise ValueError(f"its window {list(taps)} does not suit the spatial shape {shape}")
    ends = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * rank
    pairs = list(zip(ends[:rank], ends[rank:], strict=True))
    window = Window(list(taps), strides or [1] * rank, dilations or [1] * rank, pairs, bool(ceil_mode))
    if auto_pad in ("NOTSET", "", "VALID"):
        return window
    return window.same_padding(shape, more_after={"SAME_UPPER": True, "SAME_LOWER": False}[auto_pad])


@op("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = window_of(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    return windows.conv(x, weight, bias, window, group)


@op("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    shape, given = x.shape[2:], None if auto_pad == "VALID" else pads
    window, extra = window_of(shape, weight.shape[2:], strides, dilations, given, "NOTSET"), output_padding
    cuts, extra = list(window.pads), extra or [0] * len(shape)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(shape) :] if output_shape else [n * s for n, s in zip(shape, window.stride)]
        for axis, size in enumerate(wanted):
            total = window.stride[axis] * (shape[axis] - 1) + extra[axis] + window.spans[axis] - size
            half = larger(total, 0) // 2
            before = half if auto_pad == "SAME_UPPER" else larger(total, 0) - half
            cuts[axis] = before, total - before
    cuts = [(before, after - more) for (before, after), more in zip(cuts, extra, strict=True)]
    return windows.conv_transpose(x, weight, bias, window._replace(pads=cuts), group)


def _winners(x: Tensor, window: Window, storage_order: int) -> Tensor:
    """Where each window's first largest element lies in the whole tensor."""
    shape, planes = x.shape[2:], xp.reshape(xp.arange(x.shape[0] * x.shape[1]), (*x.shape[:2], *[1] * (x.ndim - 2)))
    numbers = xp.reshape(xp.arange(math.prod(shape)), shape[::-1] if storage_order else shape)
    places = windows.taps(xp.permute_dims(numbers, range(len(shape))[::-1]) if storage_order else numbers, window, -1)
    best, found = windows.max_pool(x, window), xp.full((), -1)
    for values, place in reversed(list(zip(windows.taps(x, window, windows.lowest(x.dtype)), places))):
        found = xp.where(((values == best) | (values != values)) & (place >= 0), place, found)
    return found + planes * math.prod(shape)


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
    call: Call,
) -> tuple[Tensor, ...]:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return windows.max_pool(x, window), *([_winners(x, window, storage_order)] if any(call.wanted[1:]) else [])


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    floored = window._replace(ceil=False).places(x.shape[2:])
    if count_include_pad and max(window.dilation) > 1 and not same(window.places(x.shape[2:]), floored):
        # ONNX's reference counts what hangs over, and ONNX Runtime does not. Without dilation PyTorch's exports decide.
        raise NotImplementedError("runtimes disagree on what a dilated window counts where it hangs over the end")
    return windows.avg_pool(x, window, counts_padding=bool(count_include_pad))


@op("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: int = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    sums = windows.mean_pool(abs(widened(x)) ** p, window) * math.prod(kernel_shape)
    return xp.astype(sums ** (1 / p), x.dtype, copy=False)


def _spatial(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return xp.mean(x, axis=_spatial(x), keepdims=True)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return xp.max(x, axis=_spatial(x), keepdims=True)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return xp.astype(linalg.vector_norm(widened(x), axis=_spatial(x), keepdims=True, ord=p), x.dtype, copy=False)


def _by_channel(vector: Tensor, x: Tensor) -> Tensor:
    return sizes.reshape(vector, (x.shape[1], *[1] * (x.ndim - 2)))


@op("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    call: Call,
) -> tuple[Tensor, ...]:
    if not spatial or (call.opset < 14 and any(call.wanted[1:])):
        raise NotImplementedError("gputensor lacks the forms for training and with spatial=0 of opsets before 14")
    wide = sizes.with_size(widened(x if x.ndim > 1 else x[:, None]), 1, scale.shape[0])
    used, running = [mean, variance], []
    if training_mode:
        used = [statistic(wide, axis=(0, *_spatial(x))) for statistic in (xp.mean, xp.var)]
        running = [xp.astype(a * momentum + b * (1 - momentum), a.dtype) for a, b in zip((mean, variance), used)]
    centre, spread, gain, shift = (_by_channel(widened(each), wide) for each in (*used, scale, bias))
    y = (wide - centre) * (gain / xp.sqrt(spread + epsilon)) + shift
    return xp.astype(sizes.reshape(y, x.shape), x.dtype, copy=False), *running


def _standardised(x: Tensor, leading: Shape, epsilon: float) -> Tensor:
    """Over what is left of the elements after these first sizes."""
    return sizes.reshape(nn.layer_norm(sizes.reshape(x, (*leading, -1)), eps=epsilon), x.shape)


@op("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    y = _standardised(widened(x), x.shape[:2], epsilon)
    return xp.astype(y * _by_channel(scale, x) + _by_channel(bias, x), x.dtype, copy=False)


@op("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, call: Call
) -> Tensor:
    if call.opset < 21:  # they had a value for each group
        scale, bias = (xp.repeat(each, x.shape[1] // num_groups) for each in (scale, bias))
    y = _standardised(widened(x), (x.shape[0], num_groups), epsilon)
    return xp.astype(y * _by_channel(scale, x) + _by_channel(bias, x), x.dtype, copy=False)


@op("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    call: Call,
) -> Tree:
    if any(call.wanted[1:]):
        return NotImplemented
    y = _standardised(x, x.shape[: shapes.as_axis("axis", axis, x.ndim)], epsilon)
    y = xp.multiply(*sizes.broadcasting(y, scale))
    return y if bias is None else xp.add(*sizes.broadcasting(y, bias))


@op("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norms = linalg.vector_norm(widened(x), axis=axis, keepdims=True, ord=p)
    return xp.astype(x / xp.where(norms == 0, 1, norms), x.dtype, copy=False)


@op("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    window = Window([size], [1], [1], [((size - 1) // 2, size // 2)])
    sums = functools.reduce(xp.add, windows.taps(xp.moveaxis(xp.square(widened(x)), 1, -1), window, 0))
    scales = (bias + alpha / size * sizes.with_size(xp.moveaxis(sums, -1, 1), 1, x.shape[1])) ** beta
    return xp.astype(x / scales, x.dtype, copy=False)


@op("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    call: Call,
) -> Tree:
    """The forms that never need the scores. ONNX's own definition serves the rest."""
    if lengths is not None or any(call.wanted[3:]) or (mask is not None and mask.dtype.kind in "iu"):
        return NotImplemented
    if is_flat := q.ndim == 3:
        heads = (q_num_heads, kv_num_heads, kv_num_heads)
        q, k, v = (xp.moveaxis(sizes.reshape(x, (*x.shape[:2], n, -1)), 2, 1) for x, n in zip((q, k, v), heads))
    past = 0 if past_key is None else past_key.shape[2]
    if past_key is not None and past_value is not None:
        k, v = sizes.concat([past_key, k], 2), sizes.concat([past_value, v], 2)
    batch, queries, keys = q.shape[0], q.shape[2], k.shape[2]
    k, v = (sizes.with_size(sizes.with_size(x, 0, batch), 2, keys) for x in (k, v))
    if mask is not None:
        hidden = False if mask.dtype == dtypes.bool_ else -math.inf
        mask = sizes.padded(mask, [(0, keys - mask.shape[-1])], value=hidden)
        mask = sizes.stretched(sizes.with_size(mask, -1, keys), (*q.shape[:3], keys))
    is_ours = bool(is_causal) and same(past + queries, keys)  # ours has the last query see every key
    if is_causal and not is_ours:
        seen = xp.arange(keys) <= xp.arange(queries)[:, None] + past
        mask = seen if mask is None else xp.where(seen, mask, False if mask.dtype == dtypes.bool_ else -math.inf)
    y = nn.attention(q, sizes.with_size(k, 3, q.shape[3]), v, mask=mask, causal=is_ours, scale=scale)
    y = xp.reshape(xp.moveaxis(y, 1, 2), (batch, queries, y.shape[1] * y.shape[3])) if is_flat else y
    return xp.astype(y, q.dtype, copy=False), k, v
