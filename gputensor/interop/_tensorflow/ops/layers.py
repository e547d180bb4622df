"""Convolution, pooling, normalisation and resizing."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...._api import standard as xp
from ...._core import dtypes
from ...._core.shapes import Shape
from ...._core.symbolic import larger
from ...._core.tensor import Tensor
from ...._importing import sizes, windows
from ...._importing.known import numbers
from ...._importing.windows import Window
from ..table import Ints, op


class _Layout:
    """Where an op's tensors have their channels. Ours have them second."""

    def __init__(self, data_format: str, rank: int) -> None:
        if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise NotImplementedError(f"gputensor lacks the layout {data_format}")
        self.channels = 1 if data_format[1] == "C" else rank - 1
        self.spatial = [axis for axis in range(1, rank) if axis != self.channels]

    def ours(self, x: Tensor) -> Tensor:
        return xp.moveaxis(x, self.channels, 1)

    def theirs(self, x: Tensor) -> Tensor:
        return xp.moveaxis(x, 1, self.channels)

    def per_axis(self, values: Ints) -> list[int]:
        """Of a setting that is given for every axis, the spatial part."""
        if len(values) != len(self.spatial) + 2 or min(values) < 1:
            raise ValueError(f"{values} must have a positive number for each of {len(self.spatial) + 2} axes")
        if values[0] != 1 or values[self.channels] != 1:
            raise NotImplementedError("gputensor lacks windows that span or skip examples or channels")
        return [values[axis] for axis in self.spatial]

    def window(self, shape: Shape, taps: Ints, strides: Ints, dilations: Ints, padding: str, pads: Ints) -> Window:
        """For an input of this shape, in TensorFlow's order."""
        if padding not in ("SAME", "VALID", "EXPLICIT"):
            raise ValueError(f"it has an unknown padding, {padding!r}")
        pairs = [(pads[2 * n], pads[2 * n + 1]) if padding == "EXPLICIT" else (0, 0) for n in self.spatial]
        window = Window(list(taps), self.per_axis(strides), self.per_axis(dilations or [1] * len(shape)), pairs)
        return window.same_padding(tuple(shape[axis] for axis in self.spatial)) if padding == "SAME" else window


def _filters(weight: Tensor) -> Tensor:
    """From the taps, then the inputs and the outputs, to the outputs, the inputs and the taps."""
    return xp.moveaxis(weight, (-1, -2), (0, 1))


@op("Conv2D", "Conv3D")
def conv(
    x: Tensor,
    weight: Tensor,
    *,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Tensor:
    layout = _Layout(data_format, x.ndim)
    window = layout.window(x.shape, weight.shape[:-2], strides, dilations, padding, explicit_paddings)
    channels = x.shape[layout.channels]
    groups = channels // weight.shape[-2] if type(channels) is int else 1
    return layout.theirs(windows.conv(layout.ours(x), _filters(weight), None, window, groups))


@op("DepthwiseConv2dNative")
def depthwise_conv(
    x: Tensor,
    weight: Tensor,
    *,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints,
    explicit_paddings: Ints,
) -> Tensor:
    layout, (*taps, channels, repeats) = _Layout(data_format, x.ndim), weight.shape
    window = layout.window(x.shape, taps, strides, dilations, padding, explicit_paddings)
    filters = _filters(xp.reshape(weight, (*taps, 1, channels * repeats)))
    return layout.theirs(windows.conv(layout.ours(x), filters, None, window, channels))


@op("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_transpose(
    size: Tensor,
    weight: Tensor,
    x: Tensor,
    *,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Tensor:
    """`size` is the shape of the input of the convolution whose transpose this is, or only its spatial part."""
    layout, shape = _Layout(data_format, x.ndim), numbers(size, "shape")
    if len(shape) == x.ndim - 2:
        shape.insert(0, x.shape[0])
        shape.insert(layout.channels, weight.shape[-2])
    window = layout.window(tuple(shape), weight.shape[:-2], strides, dilations, padding, explicit_paddings)
    wanted, x, cuts = tuple(shape[axis] for axis in layout.spatial), layout.ours(x), []
    for n, count in enumerate(window.places(wanted)):
        x, before = sizes.with_size(x, 2 + n, sizes.simplest([count, x.shape[2 + n]])), window.pads[n][0]
        cuts.append((before, (x.shape[2 + n] - 1) * window.stride[n] + window.spans[n] - before - wanted[n]))
    groups = shape[layout.channels] // weight.shape[-2] if type(shape[layout.channels]) is int else 1
    return layout.theirs(windows.conv_transpose(x, _filters(weight), None, window._replace(pads=cuts), groups))


@op("MaxPool", "MaxPool3D")
def max_pool(
    x: Tensor, *, ksize: Ints, strides: Ints, padding: str, data_format: str, explicit_paddings: Ints = ()
) -> Tensor:
    layout = _Layout(data_format, x.ndim)
    window = layout.window(x.shape, layout.per_axis(ksize), strides, (), padding, explicit_paddings)
    return layout.theirs(windows.max_pool(layout.ours(x), window))


@op("MaxPoolV2")
def max_pool_by_operands(x: Tensor, ksize: Tensor, strides: Tensor, *, padding: str, data_format: str) -> Tensor:
    taps, steps = numbers(ksize, "window"), numbers(strides, "strides")
    return max_pool(x, ksize=taps, strides=steps, padding=padding, data_format=data_format)


@op("AvgPool", "AvgPool3D")
def avg_pool(x: Tensor, *, ksize: Ints, strides: Ints, padding: str, data_format: str) -> Tensor:
    layout = _Layout(data_format, x.ndim)
    window = layout.window(x.shape, layout.per_axis(ksize), strides, (), padding, ())
    return layout.theirs(windows.avg_pool(layout.ours(x), window, counts_padding=False))


@op("ExtractImagePatches")
def patches(x: Tensor, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str) -> Tensor:
    layout = _Layout("NHWC", x.ndim)
    window = layout.window(x.shape, layout.per_axis(ksizes), strides, rates, padding, ())
    return xp.concat(list(map(layout.theirs, windows.taps(layout.ours(x), window, 0))), axis=-1)


@op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
    exponential_avg_factor: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Keras 2's layer norm is this op in training. Its further outputs serve only TensorFlow's own gradient."""
    layout = _Layout(data_format, x.ndim)
    count, axes = sizes.simplest([x.shape[layout.channels], scale.shape[0]]), (0, *layout.spatial)
    wide = xp.astype(sizes.with_size(x, layout.channels, count), scale.dtype, copy=False)
    spread: Callable[[Tensor], Tensor] = lambda v: sizes.reshape(v, (count, *[1] * (x.ndim - 1 - layout.channels)))
    used = mean, variance
    if is_training:
        used, samples = (xp.mean(wide, axis=axes), xp.var(wide, axis=axes)), math.prod(x.shape[n] for n in axes)
        new = used[0], used[1] * (xp.full((), samples, dtype=wide.dtype) / larger(samples - 1, 1))
        share = exponential_avg_factor
        mean, variance = (b if share == 1 else (1 - share) * a + share * b for a, b in zip((mean, variance), new))
    y = (wide - spread(used[0])) * (spread(scale) / xp.sqrt(spread(used[1]) + epsilon)) + spread(offset)
    return xp.astype(y, x.dtype, copy=False), mean, variance


@op("LRN")
def response_norm(x: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    window = Window([2 * depth_radius + 1], [1], [1], [(depth_radius, depth_radius)])
    first, *rest = windows.taps(x * x, window, 0)
    return x * (bias + alpha * sum(rest, first)) ** -beta


def _sources(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Where each new pixel lies among the old. It is in float32, as TensorFlow's is, so that ties go the same way."""
    above, below = (old - 1, larger(new - 1, 1)) if align_corners else (old, new)
    scale = xp.full((), above, dtype=xp.float32) / xp.full((), below, dtype=xp.float32)
    return (xp.astype(xp.arange(new), xp.float32) + 0.5 * half_pixel_centers) * scale


def _pixels(x: Tensor, places: Tensor, axis: int) -> Tensor:
    return xp.take(x, xp.clip(xp.astype(places, xp.int64), 0, x.shape[axis] - 1), axis=axis)


@op("ResizeNearestNeighbor")
def resize_nearest(x: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    for axis, new in zip((1, 2), numbers(size, "size"), strict=True):
        places = _sources(x.shape[axis], new, align_corners, half_pixel_centers)
        below = xp.floor(places)
        x = _pixels(x, xp.where(places - below >= 0.5, below + 1, below) if align_corners else below, axis)
    return x


@op("ResizeBilinear")
def resize_bilinear(x: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    x = xp.astype(x, dtypes.float32, copy=False)
    for axis, new in zip((2, 1), numbers(size, "size")[::-1], strict=True):
        places = _sources(x.shape[axis], new, align_corners, half_pixel_centers) - 0.5 * half_pixel_centers
        low, high = _pixels(x, xp.floor(places), axis), _pixels(x, xp.ceil(places), axis)
        x = low + (high - low) * (places - xp.floor(places))[(..., *[None] * (3 - axis))]
    return x
