"""Eager reductions of large contiguous arrays, by the kernels that compiled functions use."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ..._codegen import rows
from ..._codegen.kernel import Kernel, Loops, Placement
from ..._core import dtypes, layout, scalar, shapes
from ..._core.backend import HostArray, Runner
from ..._core.dtypes import DType
from ..._core.op import Reduction
from ..._core.shapes import Shape
from . import launch

_WORTH_A_KERNEL = 1 << 18


def piece(length: int, along: bool) -> int:
    # A row stays in the cache between passes. Across memory, each element of one is a stream to prefetch.
    longest, shorter = (1 << 16, 1 << 13) if along else (64, 16)
    return shorter if length > longest else length


@functools.cache
def _kernel(op: Reduction, source: DType, result: DType) -> Kernel:
    return Kernel(op.name, [source], rows.folded(op, op.start(scalar.source("input", 0, source), result)), None, 1)


@functools.lru_cache(maxsize=1024)
def _stage(op: Reduction, shape: Shape, source: DType, result: DType) -> Callable[..., list[HostArray]]:
    """Reduces each piece of the middle one of three axes."""
    outer, length, inner = shape
    size = piece(length, inner == 1)
    reduced = (outer, -(-length // size), inner)
    operands = tuple(
        Placement(0, layout.contiguous_strides(sizes, dtype.itemsize), dtype)
        for sizes, dtype in ((shape, source), (reduced, result))
    )
    return launch.Fused(_kernel(op, source, result), Loops(shape, operands, (1, size), (reduced,))).launch


def in_stages(op: Reduction, x: HostArray, dtype: DType) -> HostArray:
    """Reduces the middle one of three axes to a length of 1."""
    while x.shape[1] > 1:
        (x,) = _stage(op, x.shape, x.dtype, dtype)(x, None)
    return x


def _suits(x: HostArray, axes: tuple[int, ...], dtype: DType) -> bool:
    """Whether there are floats to combine, along neighbouring axes."""
    if math.prod([x.shape[axis] for axis in axes]) == 1 or axes[-1] - axes[0] >= len(axes):
        return False
    return x.flags.c_contiguous and dtypes.KIND[x.dtype] == dtypes.KIND[dtype] == "f"


def lower(op: Reduction, through_numpy: Runner) -> Runner:
    def run(x: HostArray, axes: tuple[int, ...], dtype: DType) -> HostArray:
        if x.size < _WORTH_A_KERNEL or not _suits(x, axes, dtype):
            return through_numpy(x, axes=axes, dtype=dtype)  # type: ignore[no-any-return]
        shape, start, stop = shapes.without(x.shape, axes), axes[0], axes[-1] + 1
        x = x.reshape(math.prod(x.shape[:start]), -1, math.prod(x.shape[stop:]))
        x = in_stages(op, x, dtypes.widened(dtype))
        if x.dtype != dtype:  # rounds to half precision
            x = through_numpy(x, axes=(1,), dtype=dtype)
        return x.reshape(shape)

    return run if op.simple else through_numpy
