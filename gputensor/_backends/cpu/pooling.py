"""The largest element of each window."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ..._core import dtypes, layout
from ..._core.backend import Backend, HostArray
from ..._core.op import Op
from ..._core.shapes import Shape, Spec
from ..._ops import pooling
from ..._ops.windows import Ints, Windows
from . import render_windows
from .memory import pool
from .render_strips import LOWEST
from .windows import Table, compiled, converted, launch, multiples, padding_for, strips_for, sums

OPS = pooling.largest, pooling.argmax


def _numbers(windows: Windows, sizes: Shape) -> tuple[Table, Table, Table]:
    """The tables with which `render_windows.largest` locates."""
    strides = layout.contiguous_strides(sizes, 1)
    axes = zip(windows.places, windows.stride, windows.padding, strides)
    corners = [(multiples(places, step) - padding) * stride for places, step, padding, stride in axes]
    return sums(corners), sums(np.maximum(each, 0) for each in corners), sums(map(multiples, windows.taps, strides))


@functools.lru_cache(maxsize=256)
def plan(backend: Backend, op: Op, x: Spec, **attributes: Ints) -> Callable[[HostArray], HostArray]:
    (shape, dtype), wide, locates = op.infer(x, **attributes), dtypes.widened(x.dtype), op is pooling.argmax
    if 0 in shape:
        return lambda x: pool.allocate(shape, dtype)
    windows, planes = pooling.sliding(x, **attributes), math.prod(shape[:2])
    padding, allocate = padding_for(windows, x.shape[2:], wide, True), pool.allocator(shape, dtype if locates else wide)
    strips = strips_for(padding, layout.contiguous_strides(windows.places, wide.itemsize), render_windows.STRIPS)
    tables = strips, padding.taps, *(_numbers(windows, x.shape[2:]) if locates else ())
    words = len(strips), len(padding.taps), math.prod(windows.places) * wide.itemsize

    def largest(x: HostArray) -> HostArray:
        source, result = padding.source(converted(backend, x, wide), 1, LOWEST), allocate()
        kernel, work = compiled(render_windows.largest, wide, source.padder, locates), planes * strips.size * words[1]
        launch(kernel, (*source.words, *words), (*source.operands, result, *tables), planes, work)
        return converted(backend, result, dtype)

    return largest


def run(backend: Backend, op: Op, x: HostArray, **attributes: Ints) -> HostArray:
    return plan(backend, op, Spec(x.shape, x.dtype), **attributes)(x)
