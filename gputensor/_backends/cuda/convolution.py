"""Convolutions as matrix products. The windows are laid out as columns a piece at a time, which bounds their memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np

from ..._codegen.kernel import elementwise
from ..._core import dtypes, layout
from ..._core.dtypes import DType
from ..._core.op import NO_ATTRIBUTES
from ..._core.shapes import Shape
from ..._ops import arithmetic, convolution, products
from ..._ops.convolution import Settings
from ..._ops.windows import Windows
from . import maps
from .launch import LaunchContext, in_elements
from .library import RUNNERS, runs
from .memory import CudaArray
from .windows import slide

MOST_BYTES = 64 << 20  # of a piece's columns and its part of the result
_LEAST_OUTPUTS = 4  # of a group that is worth a matrix product


def _part(x: CudaArray, spans: Sequence[range]) -> CudaArray:
    """A view that takes these places along the leading axes."""
    shape = (*map(len, spans), *x.shape[len(spans) :])
    strides = (*(span.step * stride for span, stride in zip(spans, x.strides)), *x.strides[len(spans) :])
    return x.viewed(shape, strides, sum(span.start * stride for span, stride in zip(spans, x.strides)))


def _swapped(x: CudaArray, axis: int) -> CudaArray:
    """A view in which this axis and the next change places."""
    order = [*range(axis), axis + 1, axis, *range(axis + 2, x.ndim)]
    return x.viewed(tuple(x.shape[each] for each in order), tuple(x.strides[each] for each in order))


def _reshaped(ctx: LaunchContext, x: CudaArray, shape: Shape, dtype: DType | None = None) -> CudaArray:
    x = maps.contiguous(ctx, x, dtype)
    return x.viewed(shape, layout.contiguous_strides(shape, x.dtype.itemsize))


def _grouped(weight: CudaArray, groups: int) -> CudaArray:
    outputs = weight.shape[0] // groups
    return weight.viewed((groups, outputs, *weight.shape[1:]), (outputs * weight.strides[0], *weight.strides))


def _pieces(
    windows: Windows, x: CudaArray, y: CudaArray, dtype: DType
) -> Iterator[tuple[Windows, CudaArray, CudaArray]]:
    """Cuts the batch, and any image that is too large. Gives each piece's windows, its images and its part of `y`."""
    room = MOST_BYTES // ((x.shape[1] * math.prod(windows.taps) + y.shape[1]) * dtype.itemsize)
    cuts: list[list[range]] = []
    for size in reversed((x.shape[0], *windows.places)):
        length = max(1, min(size, room))
        cuts.insert(0, [range(start, min(size, start + length)) for start in range(0, size, length)])
        room //= size
    for images, *places in itertools.product(*cuts):
        padding = tuple(each - span.start * step for each, span, step in zip(windows.padding, places, windows.stride))
        own = windows._replace(places=tuple(map(len, places)), padding=padding)
        yield own, _part(x, [images]), _part(y, [images, range(y.shape[1]), *places])


def _columns(ctx: LaunchContext, windows: Windows, x: CudaArray, groups: int, dtype: DType) -> CudaArray:
    """For each group, a matrix with a row for each channel and tap, and a column for each image and place."""
    (images, channels), rank = x.shape[:2], len(windows.taps)
    columns = ctx.allocate((channels, *windows.taps, images, *windows.places), dtype)
    by_image, *by_place = columns.strides[rank + 1 :]
    first_taps = columns.viewed((images, channels, *windows.places), (by_image, columns.strides[0], *by_place))
    slide(ctx, "unfold", windows, x, first_taps, tap_strides=in_elements(columns)[1 : rank + 1])
    return _reshaped(
        ctx, columns, (groups, channels // groups * math.prod(windows.taps), images * math.prod(windows.places))
    )


def _product(ctx: LaunchContext, a: CudaArray, b: CudaArray) -> CudaArray:
    result = RUNNERS[products.matmul](ctx, a, b)
    assert isinstance(result, CudaArray)
    return result


def _convolve(ctx: LaunchContext, windows: Windows, x: CudaArray, weight: CudaArray, result: CudaArray) -> None:
    """The weight has axes for the groups, their outputs and their inputs."""
    groups, outputs = weight.shape[:2]
    if not (x.size and weight.size and result.size):
        _zeroed(ctx, result)
    elif outputs < _LEAST_OUTPUTS:
        slide(ctx, "convolve", windows, x, result, weight)
    else:
        rows = _reshaped(ctx, weight, (groups, outputs, math.prod(weight.shape[2:])))
        for own, images, part in _pieces(windows, x, result, x.dtype):
            target = _swapped(part, 0)
            found = _product(ctx, rows, _columns(ctx, own, images, groups, x.dtype))
            maps.fill(ctx, target, _reshaped(ctx, found, target.shape))


def _zeroed(ctx: LaunchContext, result: CudaArray) -> CudaArray:
    return maps.fill(ctx, result, np.zeros((), result.dtype))


@runs(convolution.forward)
def _forward(
    ctx: LaunchContext, x: CudaArray, weight: CudaArray, sizes: Shape, **settings: Unpack[Settings]
) -> CudaArray:
    result = ctx.allocate(*convolution.forward.infer(x, weight, sizes, **settings))
    windows = convolution.sliding(sizes, weight.shape[2:], settings)
    _convolve(ctx, windows, x, _grouped(weight, settings["groups"]), result)
    return result


@runs(convolution.transposed)
def _transposed(
    ctx: LaunchContext, y: CudaArray, weight: CudaArray, sizes: Shape, **settings: Unpack[Settings]
) -> CudaArray:
    result = ctx.allocate(*convolution.transposed.infer(y, weight, sizes, **settings))
    turned = _swapped(_grouped(weight, settings["groups"]), 1)
    for first, taps, windows in convolution.sliding(y.shape[2:], weight.shape[2:], settings).phases(sizes):
        part = _part(result, [*map(range, result.shape[:2]), *map(range, first, sizes, settings["stride"])])
        _convolve(ctx, windows, y, _part(turned, [*map(range, turned.shape[:3]), *taps]), part)
    return result


@runs(convolution.weights)
def _weights(ctx: LaunchContext, x: CudaArray, y: CudaArray, sizes: Shape, **settings: Unpack[Settings]) -> CudaArray:
    (shape, dtype), groups = convolution.weights.infer(x, y, sizes, **settings), settings["groups"]
    if not (x.size and y.size and math.prod(shape)):
        return _zeroed(ctx, ctx.allocate(shape, dtype))
    wide, total = dtypes.widened(dtype), None
    pieces = list(_pieces(convolution.sliding(y.shape[2:], sizes, settings), x, y, wide))
    working = dtype if len(pieces) == 1 else wide  # so that a sum is rounded to half precision only once
    for own, images, part in pieces:
        matrices = groups, shape[0] // groups, part.size // shape[0]
        rows = _reshaped(ctx, _swapped(part, 0), matrices, working)
        found = _product(ctx, rows, _swapped(_columns(ctx, own, images, groups, working), 1))
        if total is None:
            total = found
        else:
            maps.run(ctx, elementwise(arithmetic.add, [total, found], NO_ATTRIBUTES), [total, found], [total])
    assert total is not None
    return _reshaped(ctx, total, shape, dtype)
