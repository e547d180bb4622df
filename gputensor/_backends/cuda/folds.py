"""Eager reductions, by the kernels that compiled functions use."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..._codegen import rows
from ..._codegen.kernel import Kernel, Loops, Placement, sources, space
from ..._core import scalar
from ..._core.dtypes import DType
from ..._core.op import Reduction
from . import fused, maps
from .launch import LaunchContext
from .memory import CudaArray


@functools.lru_cache(maxsize=4096)
def _stage(op: Reduction, given: tuple[DType, ...], result: DType, *, first: bool, last: bool) -> Kernel:
    """Between stages, each part of the fold's state is an array."""
    inputs = sources("input", given)
    state = rows.folded(op, op.start(inputs[0], result) if first else inputs)
    results = [scalar.convert(op.finish(state), result)] if last else state
    return Kernel(op.name, given, results, None, len(results))


def reduce(ctx: LaunchContext, op: Reduction, x: CudaArray, axes: tuple[int, ...], dtype: DType) -> CudaArray:
    result = ctx.allocate(*op.infer(x, axes=axes, dtype=dtype))
    if not x.size:
        return maps.fill(ctx, result, np.array(op.identity or 0, dtype))
    # The loops go in the order of x's memory. Those that are reduced are the ones that stand still in the result.
    kept = iter(result.strides)
    moves = [0 if axis in axes else next(kept) for axis in range(x.ndim)]
    order = sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis] or math.inf))
    shape, (strides, moves) = space(  # type: ignore[assignment]
        tuple(x.shape[axis] for axis in order), [tuple(each[axis] for axis in order) for each in (x.strides, moves)]
    )
    if all(moves):
        shape, strides, moves = (*shape, 1), (*strides, 0), [*moves, 0]
    state, first = [x.viewed(shape, strides)], True
    while True:
        axis = max((axis for axis, move in enumerate(moves) if not move), key=shape.__getitem__)
        length, along = shape[axis], math.prod(shape[axis + 1 :]) == 1
        piece = fused.piece(length, math.prod(shape) // length, along)
        reduced = (*shape[:axis], -(-length // piece), *shape[axis + 1 :])
        last = math.prod(reduced) == result.size
        kernel = _stage(op, tuple(each.dtype for each in state), dtype, first=first, last=last)
        if last:
            made = [result.viewed(reduced, tuple(moves))]
        else:
            made = [ctx.allocate(reduced, each.dtype) for each in kernel.results]
        placements = [Placement(0, each.strides, each.dtype) for each in (*state, *made)]
        fused.run(ctx, kernel, Loops(shape, tuple(placements), (axis, piece), ()), [*state, *made])
        if last:
            return result
        state, shape, first = made, reduced, False
