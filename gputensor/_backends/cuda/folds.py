"""Reductions: the passes of the kernels in fold.cuh."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..._core import dtypes, layout, shapes
from ..._core import kernel as kernels
from ..._core.dtypes import DType
from ..._core.kernel import Kernel, Space, space
from ..._core.op import Reduction
from . import launch, maps, render
from .launch import BLOCK, Work
from .memory import CudaArray

_SERIAL = 32  # the most that one thread combines in a row, which bounds the rounding error

_body = functools.lru_cache(maxsize=4096)(render.fold_body)


def _states(work: Work, kernel: Kernel, count: int) -> CudaArray:
    # However the compiler pads a state, no field takes more room than the widest.
    size = len(kernel.results) * max(part.dtype.itemsize for part in kernel.results)
    return work.allocate((count, size), dtypes.uint8)


def _pass(sizes: tuple[int, ...], *states: CudaArray | None) -> bytes:
    """A `FoldPass`. The states are this op's own, so they need no ordering with other streams."""
    return launch.words(*sizes) + b"".join(map(launch.operand, states))


def _goes_along(lines: Space, line: Space) -> bool:
    return math.prod(lines.shape) == 1 or abs(line.strides[0][-1]) <= abs(lines.strides[0][-1])


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def reduce(work: Work, op: Reduction, x: CudaArray, axes: tuple[int, ...], dtype: DType) -> CudaArray:
    result = work.allocate(*op.infer(x, axes=axes, dtype=dtype))
    if not x.size:
        return maps.fill(work, result, np.array(op.identity or 0, dtype))
    kernel, strides = kernels.fold(op, x.dtype, dtype), launch.in_elements(x)
    lines = space(result.shape, [shapes.without(strides, axes), layout.contiguous_strides(result.shape, 1)])
    order = axes if kernel.positional else sorted(axes, key=lambda axis: -abs(strides[axis]))
    line = space(tuple(x.shape[axis] for axis in order), [tuple(strides[axis] for axis in order)])
    index, rank, along = launch.index_type(lines, line), launch.capacity(lines, line), _goes_along(lines, line)

    width = launch.PACK_BYTES // x.dtype.itemsize
    multiples = (line.shape[-1], *line.strides[0][:-1], *lines.strides[0], x.address // x.dtype.itemsize)
    if x.size < launch.WORTH_PACKS or line.strides[0][-1] != 1 or any(each % width for each in multiples):
        width = 1
    line = launch.packed(line, width)
    parameters = ("Operands<3>", f"Space<{rank}, 2>", f"Space<{rank}, 1>", "FoldPass")
    compiled = launch.compiled(op.name, "fold", _body(kernel), parameters, f"reduce<Body, {width}, {index}>")
    spaces = launch.describe(lines, rank) + launch.describe(line, rank)

    length, earlier = math.prod(line.shape), None
    while True:
        # Going across lines, a warp spans 32 of them, so that its loads fall together.
        across = 1 if along or earlier else min(32, _power_of_two(result.size))
        team = min(BLOCK // across, _power_of_two(length))
        piece = team * _SERIAL
        pieces = -(-length // piece)
        later = _states(work, kernel, result.size * pieces) if pieces > 1 else None
        blocks = launch.blocks_for(result.size * team) * pieces
        job = _pass((length, piece, pieces, team, across == 1), earlier, later, None)
        work.launch(compiled, blocks, [x, result], [result], spaces + job)
        if later is None:
            return result
        length, earlier = pieces, later
