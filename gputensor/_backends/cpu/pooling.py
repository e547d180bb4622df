"""The largest element of each window."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..._core import dtypes, layout
from ..._core.backend import Backend, HostArray
from ..._core.op import Op
from ..._core.shapes import Shape
from ..._ops import pooling
from ..._ops.windows import Ints, Windows
from . import render_windows
from .memory import pool
from .render_strips import LOWEST
from .windows import Table, compiled, converted, launch, multiples, padding_for, strips_for, sums

OPS = pooling.largest, pooling.argmax


@functools.lru_cache(maxsize=64)
def _numbers(windows: Windows, sizes: Shape) -> tuple[Table, Table, Table]:
    """The tables with which `render_windows.largest` locates."""
    strides = layout.contiguous_strides(sizes, 1)
    axes = zip(windows.places, windows.stride, windows.padding, strides)
    corners = [(multiples(places, step) - padding) * stride for places, step, padding, stride in axes]
    return sums(corners), sums(np.maximum(each, 0) for each in corners), sums(map(multiples, windows.taps, strides))


def run(backend: Backend, op: Op, x: HostArray, **attributes: Ints) -> HostArray:
    (shape, dtype), wide, locates = op.infer(x, **attributes), dtypes.widened(x.dtype), op is pooling.argmax
    if (result := pool.allocate(shape, dtype if locates else wide)).size:
        windows, planes = pooling.sliding(x, **attributes), math.prod(shape[:2])
        padding = padding_for(windows, x.shape[2:], wide, True)
        source = padding.source(converted(backend, x, wide), 1, LOWEST)
        strides = layout.contiguous_strides(windows.places, wide.itemsize)
        strips, taps = strips_for(padding, strides, render_windows.STRIPS), padding.taps
        operands = *source.operands, result, strips, taps, *(_numbers(windows, x.shape[2:]) if locates else ())
        words = *source.words, len(strips), len(taps), math.prod(windows.places) * wide.itemsize
        kernel = compiled(render_windows.largest, wide, source.padder, locates)
        launch(kernel, words, operands, planes, planes * strips.size * len(taps))
    return converted(backend, result, dtype)
