"""The launches of the kernels in relu_mask.cuh."""

from __future__ import annotations

from ..._ops import relu
from . import launch, maps, render
from .launch import PACK_BYTES, Work
from .library import runs
from .memory import CudaArray

_UNROLL = 4


def _launch(
    work: Work, name: str, y: CudaArray, arrays: list[CudaArray], written: list[CudaArray], *flags: int
) -> None:
    if y.size:
        call = f"{name}<{render.register_type(y.dtype)}, {_UNROLL}>"
        kernel = launch.compiled(name, "relu_mask", "", ("Operands<4>", *["i64"] * (2 + len(flags))), call)
        blocks, turns = launch.spread(-(-y.size * y.dtype.itemsize // PACK_BYTES), _UNROLL, work.heap.resident)
        work.launch(kernel, blocks, [*arrays, *written], written, launch.words(y.size, turns, *flags))


@runs(relu.with_mask)
def _with_mask(work: Work, x: CudaArray) -> tuple[CudaArray, CudaArray]:
    y, mask = (work.allocate(*spec) for spec in relu.with_mask.infer(x))
    _launch(work, "relu_with_mask", y, [maps.in_packs(work, x)], [y, mask])
    return y, mask


@runs(relu.from_mask)
def _from_mask(work: Work, slope: CudaArray, mask: CudaArray) -> CudaArray:
    result, repeated = work.allocate(*relu.from_mask.infer(slope, mask)), not any(slope.strides)
    given = [slope if repeated else maps.in_packs(work, slope), maps.contiguous(work, mask)]
    _launch(work, "relu_gradient_from_mask", result, given, [result], repeated)
    return result
