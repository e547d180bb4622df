"""The launches of the kernels in relu_mask.cuh."""

from __future__ import annotations

from ..._ops import relu
from . import launch, maps, render
from .launch import PACK_BYTES, LaunchContext
from .library import runs
from .memory import CudaArray

_UNROLL = 4


def _launch(
    ctx: LaunchContext, name: str, y: CudaArray, arrays: list[CudaArray], written: list[CudaArray], *flags: int
) -> None:
    if y.size:
        call = f"{name}<{render.register_type(y.dtype)}, {_UNROLL}>"
        kernel = launch.compiled(name, "relu_mask", "", ("Operands<4>", *["i64"] * (2 + len(flags))), call)
        blocks, turns = launch.spread(-(-y.size * y.dtype.itemsize // PACK_BYTES), _UNROLL, ctx.heap.resident)
        ctx.launch(kernel, blocks, [*arrays, *written], written, launch.words(y.size, turns, *flags))


@runs(relu.with_mask)
def _with_mask(ctx: LaunchContext, x: CudaArray) -> tuple[CudaArray, CudaArray]:
    y, mask = (ctx.allocate(*spec) for spec in relu.with_mask.infer(x))
    _launch(ctx, "relu_with_mask", y, [maps.in_packs(ctx, x)], [y, mask])
    return y, mask


@runs(relu.from_mask)
def _from_mask(ctx: LaunchContext, slope: CudaArray, mask: CudaArray) -> CudaArray:
    result, repeated = ctx.allocate(*relu.from_mask.infer(slope, mask)), not any(slope.strides)
    given = [slope if repeated else maps.in_packs(ctx, slope), maps.contiguous(ctx, mask)]
    _launch(ctx, "relu_gradient_from_mask", result, given, [result], repeated)
    return result
