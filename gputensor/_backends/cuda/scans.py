"""Cumulative sums and products: the launches of the kernels in scan.cuh."""

from __future__ import annotations

import math

from ..._codegen import kernel as kernels
from ..._codegen.kernel import space
from ..._core import shapes
from ..._core.dtypes import DType
from ..._core.op import Scan
from . import launch, maps, render, teams
from .launch import LaunchContext
from .memory import CudaArray


def scan(ctx: LaunchContext, op: Scan, x: CudaArray, axis: int, dtype: DType) -> CudaArray:
    if not x.size:
        return ctx.allocate(x.shape, dtype)
    strides = [abs(stride) for size, stride in zip(x.shape, x.strides) if size > 1]
    if any(0 < stride < strides[-1] for stride in strides):  # it lies across the result, so one would not coalesce
        x = maps.contiguous(ctx, x)
    return _scan(ctx, op, x, axis, dtype, whole=False)


def _scan(ctx: LaunchContext, op: Scan, x: CudaArray, axis: int, dtype: DType, *, whole: bool) -> CudaArray:
    result = ctx.allocate(x.shape, dtype)
    kernel, strides = kernels.fold(op, x.dtype, dtype), [launch.in_elements(x), launch.in_elements(result)]
    rows = space(shapes.without(x.shape, [axis]), [shapes.without(each, [axis]) for each in strides])
    length, steps, abreast = x.shape[axis], [each[axis] for each in strides], math.prod(x.shape[axis + 1 :])
    count, widest = math.prod(rows.shape), max(x.dtype.itemsize, dtype.itemsize)
    index, rank = launch.index_type(space(x.shape, strides)), launch.capacity(rows)
    body = render.scan_body(kernel)
    if abreast == 1:
        # Some blocks must load while others wait at a barrier. With wider values, three would spill.
        body += f"#define RESIDENT {3 if index == 'i32' and widest < 16 else 2}\n"
        width, items = 1, min(24, 4 * launch.PACK_BYTES // widest) + 1
        call = f"scan_rows<Body, {items}, {index}>"
    else:
        offsets = (rows.shape[-1], abreast, x.address // x.dtype.itemsize, steps[0], *rows.strides[0][:-1])
        packs = x.size >= launch.WORTH_PACKS and rows.strides[0][-1] == 1
        width = teams.pack_width(widest, offsets) if packs else 1
        items = min(8, 64 // width)
        call = f"scan_columns<Body, {width}, {items}, {index}>"
    parameters = ("Operands<4>", f"Space<{rank}, 2>", "Teams", "Pack<i64, 2>")
    compiled = launch.compiled(op.name, "scan", body, parameters, call)

    def run(team: teams.Teams, arrays: list[CudaArray | None], written: CudaArray) -> None:
        rest = launch.describe(launch.packed(rows, width), rank) + team.describe() + launch.words(*steps)
        ctx.launch(compiled, team.blocks, arrays, [written], rest)

    team, totals = teams.share(count // width, length, items, abreast // width, whole=whole), None
    if team.pieces > 1:
        (state,) = kernel.results
        totals = ctx.allocate((count, team.pieces - 1) if abreast == 1 else (team.pieces - 1, count), state.dtype)
        run(team.but_last(), [x, None, totals], totals)
        totals = _scan(ctx, op, totals, int(abreast == 1), state.dtype, whole=True)
    run(team, [x, result, totals], result)
    return result
