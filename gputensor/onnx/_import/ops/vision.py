"""Ops that read or write images at computed positions, and the choice among a detector's boxes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .... import numpy as gnp
from ...._api import standard as xp
from ...._core import dtypes
from ...._core.symbolic import larger
from ...._core.tensor import Tensor
from ...._importing import sizes
from ...._importing.known import number, numbers
from ...._jit import control
from ..table import Call, Ints, op
from .layers import window_of
from .resizing import cubic_weight


class _Tap(NamedTuple):
    """An element that interpolation reads along one axis. The index is in range even where it is not `inside`."""

    place: Tensor
    weight: Tensor
    inside: Tensor | None


def _floating(x: Tensor) -> Tensor:
    return xp.astype(x, dtypes.widened(x.dtype) if dtypes.is_inexact(x.dtype) else xp.float64, copy=False)


def _index(at: Tensor, size: int) -> Tensor:
    """The nearest one in range, for a whole position that may be huge or NaN."""
    return xp.astype(xp.where(at > 0, xp.minimum(at, size - 1), 0), xp.int64)


def _taps(at: Tensor, size: int, mode: str = "linear", padding: str = "zeros") -> list[_Tap]:
    """The padding "reflect" has its mirrors on the outer elements, and "symmetric" on their outer edges."""
    below = xp.floor(at)
    if mode == "nearest":
        pairs = [(xp.round(at), xp.ones((), dtype=xp.bool))]  # a weight that keeps any dtype
    elif mode == "linear":
        pairs = [(below, 1 - (at - below)), (below + 1, at - below)]
    else:
        pairs = [(below + n, cubic_weight(at - below - n, -0.75)) for n in range(-1, 3)]

    def tap(place: Tensor, weight: Tensor) -> _Tap:
        if padding in ("reflect", "symmetric"):
            repeats = int(padding == "symmetric")
            period = larger(2 * (size - 1 + repeats), 1)
            place = xp.minimum(place % period, period - repeats - place % period)
        return _Tap(_index(place, size), weight, (place >= 0) & (place < size) if padding == "zeros" else None)

    return list(itertools.starmap(tap, pairs))


def _terms(read: Callable[[Sequence[Tensor]], Tensor], axes: Sequence[list[_Tap]]) -> Iterator[Tensor]:
    """The weighted elements around each position."""
    for corner in itertools.product(*axes):
        values = read([tap.place for tap in corner])
        if masks := [tap.inside for tap in corner if tap.inside is not None]:
            values = xp.where(functools.reduce(xp.logical_and, masks), values, 0)
        yield values * functools.reduce(xp.multiply, (tap.weight for tap in corner))


def _sampled(x: Tensor, positions: Sequence[Tensor], mode: str = "linear", padding: str = "zeros") -> Tensor:
    """As (batch, channels, points), from positions of shape (batch, points) along each spatial axis."""
    batch, channels, *shape = x.shape
    planes = xp.reshape(xp.moveaxis(x, 1, 0), (channels, batch * math.prod(shape)))  # one index then serves them all

    def read(places: Sequence[Tensor]) -> Tensor:
        return xp.take(planes, _flat([xp.arange(batch)[:, None], *places], (batch, *shape)), axis=1)

    axes = [_taps(at, size, mode, padding) for at, size in zip(positions, shape, strict=True)]
    return xp.moveaxis(functools.reduce(xp.add, _terms(read, axes)), 0, 1)


def _flat(places: Sequence[Tensor], shape: Ints) -> Tensor:
    found = places[0]
    for place, size in zip(places[1:], shape[1:], strict=True):
        found = found * size + place
    return found


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}[mode]
    padding = {"zeros": "zeros", "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    shape = grid.shape[1:-1]
    points = sizes.reshape(_floating(grid), (x.shape[0], math.prod(shape), x.ndim - 2)) + 1
    positions = [
        points[..., -1 - axis] / 2 * (size - 1) if align_corners else (points[..., -1 - axis] * size - 1) / 2
        for axis, size in enumerate(x.shape[2:])
    ]
    y = _sampled(x if mode == "nearest" else _floating(x), positions, mode, padding[padding_mode])
    return xp.astype(xp.reshape(y, (*x.shape[:2], *shape)), x.dtype, copy=False)


def _reads(axis: int, taps: Ints, counts: Ints, stride: Ints, dilation: Ints) -> Tensor:
    """Where along an axis each tap of each window lies, as (taps, windows)."""
    rank = len(taps)
    within = xp.arange(taps[axis])[(..., *[None] * (2 * rank - 1 - axis))] * dilation[axis]
    starts = xp.arange(counts[axis])[(..., *[None] * (rank - 1 - axis))] * stride[axis]
    return xp.reshape(xp.broadcast_to(within + starts, (*taps, *counts)), (math.prod(taps), math.prod(counts)))


@op("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    offset_group: int = 1,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = window_of(shape := x.shape[2:], weight.shape[2:], strides, dilations, pads, "NOTSET")
    counts, outputs, channels = window.places(shape), weight.shape[0], weight.shape[1] * group
    batch, taps, points = x.shape[0], math.prod(window.taps), math.prod(counts)
    parts, positions = batch * offset_group, []
    offset = sizes.reshape(_floating(offset), (parts, taps, len(shape), points))
    for axis, (before, _) in enumerate(window.pads):
        regular = xp.astype(_reads(axis, window.taps, counts, window.stride, window.dilation) - before, offset.dtype)
        positions.append(xp.reshape(regular + offset[:, :, axis], (parts, taps * points)))
    columns = _sampled(sizes.reshape(_floating(x), (parts, channels // offset_group, *shape)), positions)
    if mask is not None:
        columns = columns * sizes.reshape(mask, (parts, 1, taps * points))
    filters = xp.reshape(_floating(weight), (group, outputs // group, depth := weight.shape[1] * taps))
    y = xp.reshape(filters @ sizes.reshape(columns, (batch, group, depth, points)), (batch, outputs, points))
    y = y if bias is None else y + sizes.reshape(bias, (outputs, 1))
    return xp.astype(xp.reshape(y, (batch, outputs, *counts)), x.dtype, copy=False)


@op("Col2Im")
def col_to_image(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    shape = tuple(numbers(image_shape, "image_shape"))
    window = window_of(shape, numbers(block_shape, "block_shape"), strides, dilations, pads, "NOTSET")
    counts, taps = window.places(shape), math.prod(window.taps)
    whole, leading = [n + sum(pair) for n, pair in zip(shape, window.pads)], (x.shape[0], x.shape[1] // taps)
    places = [_reads(axis, window.taps, counts, window.stride, window.dilation) for axis in range(len(shape))]
    y = xp.zeros((*leading, math.prod(whole)), dtype=x.dtype)
    blocks = sizes.reshape(sizes.with_size(x, 2, math.prod(counts)), (*leading, taps, math.prod(counts)))
    gnp.add.at(y, (slice(None), slice(None), _flat(places, whole)), blocks)
    y = sizes.padded(xp.reshape(y, (*leading, *whole)), [(-before, -after) for before, after in window.pads])
    return sizes.reshape(y, (*leading, *shape))


@op("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = window_of(x.shape[2:], kernel_shape, strides, None, pads, "NOTSET")
    axes = zip(x.shape[2:], window.stride, window.taps, window.pads)
    shape = [*x.shape[:2], *((size - 1) * step + taps - sum(pair) for size, step, taps, pair in axes)]
    shape = shape if output_shape is None else numbers(output_shape, "output_shape")
    y = xp.zeros(math.prod(shape), dtype=x.dtype)
    y[sizes.reshape(indices, (x.size,))] = xp.reshape(x, (x.size,))
    return xp.reshape(y, shape)


def _region_reader(x: Tensor, images: Tensor) -> Callable[[Sequence[Tensor]], Tensor]:
    """From rows and columns that broadcast to (regions, height, width, 1), to those pixels with the channels last."""
    batch, channels, height, width = x.shape
    pixels = xp.reshape(xp.moveaxis(x, 1, -1), (batch * height * width, channels))
    firsts = xp.astype(images, xp.int64)[:, None, None, None]
    return lambda places: xp.take(pixels, _flat([firsts, *places], (batch, height, width))[..., 0], axis=0)


def _bins(shape: Ints, dtype: dtypes.DType) -> list[Tensor]:
    """The numbers of a region's rows and columns, for `_region_reader`."""
    height, width = shape
    return [xp.arange(height, dtype=dtype)[:, None, None], xp.arange(width, dtype=dtype)[:, None]]


def _over_samples(step: Callable[[Tensor, list[Tensor]], Tensor], first: Tensor, counts: Sequence[Tensor]) -> Tensor:
    """Folds over a grid as large as the largest of the rows' and columns' counts, which only a call knows."""
    one = xp.ones(1, dtype=xp.int64)
    whole = (xp.astype(xp.where(xp.isfinite(each), each, 0), xp.int64) for each in counts)
    rows, columns = (xp.max(xp.concat([xp.reshape(each, (each.size,)), one])) for each in whole)

    def advance(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        turn, found = state
        return turn + 1, step(found, [xp.astype(n, counts[0].dtype) for n in (turn // columns, turn % columns)])

    start = xp.zeros((), dtype=xp.int64), first
    found: Tensor = control.while_loop(lambda state: state[0] < rows * columns, advance, start)[1]
    return found


@op("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    call: Call,
) -> Tensor:
    """As in ONNX's tests, "max" takes the largest of the weighted terms of interpolation, and not of their sums."""
    transformation = coordinate_transformation_mode or ("half_pixel" if call.opset >= 16 else "output_half_pixel")
    shift, shape = {"half_pixel": 0.5, "output_half_pixel": 0.0}[transformation], (output_height, output_width)
    combine, neutral = {"avg": (xp.add, 0.0), "max": (xp.maximum, -math.inf)}[mode]
    read = _region_reader(wide := _floating(x), sizes.with_size(images, 0, rois.shape[0]))
    corners = (_floating(sizes.with_size(rois, 1, 4)) * spatial_scale - shift)[:, :, None, None, None]
    starts, lengths = [corners[:, n] for n in (1, 0)], [corners[:, n + 2] - corners[:, n] for n in (1, 0)]
    steps = [(length if shift else xp.maximum(length, 1)) / n for length, n in zip(lengths, shape)]
    counts = [xp.full_like(step, sampling_ratio) if sampling_ratio > 0 else xp.ceil(step) for step in steps]
    edges = [start + bins * step for start, bins, step in zip(starts, _bins(shape, wide.dtype), steps)]

    def add_sample(found: Tensor, sample: Sequence[Tensor | int]) -> Tensor:
        axes = []
        for edge, step, count, n, size in zip(edges, steps, counts, sample, x.shape[2:]):
            at = edge + (n + 0.5) * step / xp.maximum(count, 1)
            taps = _taps(xp.clip(at, 0, size - 1), size, padding="edge")
            axes.append([tap._replace(inside=(at >= -1) & (at <= size)) for tap in taps])
        is_own = (sample[0] < counts[0]) & (sample[1] < counts[1])
        return combine(found, xp.where(is_own, functools.reduce(combine, _terms(read, axes)), neutral))

    y = xp.full((rois.shape[0], *shape, x.shape[1]), neutral, dtype=wide.dtype)
    if 0 < sampling_ratio <= 2:  # so few that they are best in one kernel
        y = functools.reduce(add_sample, itertools.product(range(sampling_ratio), repeat=2), y)
    else:
        y = _over_samples(add_sample, y, counts)
    y = y / xp.maximum(counts[0] * counts[1], 1) if mode == "avg" else xp.where(xp.minimum(*counts) > 0, y, 0)
    return xp.astype(xp.moveaxis(y, -1, 1), x.dtype, copy=False)


@op("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Tensor:
    rois = _floating(sizes.with_size(rois, 1, 5))
    read, scaled = _region_reader(x, rois[:, 0]), rois[:, 1:, None, None, None] * spatial_scale
    corners = xp.trunc(scaled) + xp.trunc(2 * (scaled - xp.trunc(scaled)))  # halves round away from zero
    firsts, counts = [], []
    for n, bins, count, size in zip((1, 0), _bins(pooled_shape, rois.dtype), pooled_shape, x.shape[2:], strict=True):
        step = xp.maximum(corners[:, n + 2] - corners[:, n] + 1, 1) / count
        firsts.append(xp.clip(corners[:, n] + xp.floor(bins * step), 0, size))
        counts.append(xp.clip(corners[:, n] + xp.ceil((bins + 1) * step), 0, size) - firsts[-1])

    def add_sample(found: Tensor, sample: list[Tensor]) -> Tensor:
        values = read([_index(first + n, size) for first, n, size in zip(firsts, sample, x.shape[2:])])
        return xp.where((sample[0] < counts[0]) & (sample[1] < counts[1]) & (values > found), values, found)

    y = _over_samples(add_sample, xp.full((rois.shape[0], *pooled_shape, x.shape[1]), -math.inf, dtype=x.dtype), counts)
    return xp.moveaxis(xp.where(xp.minimum(*counts) > 0, y, 0), -1, 1)


@op("NonMaxSuppression", shaped_by_values=True)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    most_overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Each turn takes the best box that is left, for every image and class at once."""
    a, b = xp.moveaxis(boxes[..., :2], -1, 0), xp.moveaxis(boxes[..., 2:], -1, 0)
    ends = xp.stack([a - b / 2, a + b / 2] if center_point_box else [xp.minimum(a, b), xp.maximum(a, b)])
    low, high = ends[:, :, :, None]
    areas, limit = xp.prod(high - low, axis=0), 0 if most_overlap is None else xp.reshape(most_overlap, ())
    left = xp.ones(scores.shape, dtype=dtypes.bool_) if least_score is None else scores > xp.reshape(least_score, ())
    count, places = scores.shape[2], xp.arange(scores.shape[2])
    ranks, chosen = xp.argsort(xp.argsort(scores, descending=True, stable=True)), list[Tensor]()
    while len(chosen) < (0 if most is None else number(most, "limit")) and xp.any(left):
        best = xp.argmin(xp.where(left, ranks, count), axis=2, keepdims=True)
        chosen.append(xp.where(xp.any(left, axis=2, keepdims=True), best, -1))
        own_low, own_high = xp.take_along_axis(ends, best[None, None, :, :, 0], axis=3)[..., None]
        shared = xp.prod(xp.maximum(xp.minimum(high, own_high) - xp.maximum(low, own_low), 0), axis=0)
        union = areas + xp.prod(own_high - own_low, axis=0) - shared
        left = left & (places != best) & ~(shared / xp.where(shared > 0, union, 1) > limit)
    if not chosen:
        return xp.zeros((0, 3), dtype=xp.int64)
    image, kind, turn = xp.nonzero((found := xp.concat(chosen, axis=2)) >= 0)
    return xp.stack([image, kind, found[image, kind, turn]], axis=1)
