"""Elementwise kernels: the choice between the forms in map.cuh."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._core.backend import Array
from ..._core.dtypes import DType
from ..._core.kernel import Kernel, Space, broadcast_space, elementwise
from ..._core.layout import Strides
from ..._core.op import NO_ATTRIBUTES, Attributes, Elementwise
from ..._core.shapes import Shape
from ..._ops import basic
from . import launch, render
from .launch import Work
from .memory import CudaArray
from .render import Access

# A shape, strides in bytes, and the address modulo the size of a pack (None for a number passed by value).
_Layout = tuple[Shape, Strides, int | None]


class Plan(NamedTuple):
    kernel: Any
    blocks: int
    space: bytes


def _can_pack(space: Space, sizes: Sequence[int], layouts: Sequence[_Layout], width: int, inputs: int) -> bool:
    if math.prod(space.shape) < launch.WORTH_PACKS or (len(space.shape) > 1 and space.shape[-1] % width):
        return False
    for index, (strides, size, (_, _, remainder)) in enumerate(zip(space.strides, sizes, layouts)):
        if strides[-1] == 0 and index < inputs:
            continue
        if strides[-1] != 1 or (remainder or 0) % (size * width) or any(stride % width for stride in strides[:-1]):
            return False
    return True


@functools.lru_cache(maxsize=4096)
def plan(kernel: Kernel, layouts: tuple[_Layout, ...], resident: int) -> Plan:
    """`resident` is the number of threads that the GPU runs at once."""
    sizes = [dtype.itemsize for dtype in (*kernel.inputs, *(result.dtype for result in kernel.results))]
    in_elements = [(shape, tuple(s // size for s in strides)) for (shape, strides, _), size in zip(layouts, sizes)]
    space = broadcast_space(layouts[-1][0], in_elements)
    width = launch.PACK_BYTES // max(sizes)
    packs = not kernel.guarded and _can_pack(space, sizes, layouts, width, len(kernel.inputs))
    accesses = [
        Access.VALUE if remainder is None else Access.REPEATED if packs and not strides[-1] else Access.DENSE
        for strides, (_, _, remainder) in zip(space.strides, layouts)
    ]
    for place in kernel.guarded:
        accesses[place] = Access.GUARDED
    # More loads in flight, for as long as the registers and the code stay few.
    weight = (width if packs else 1) * len(kernel.values)
    unroll = 4 if weight <= 64 and accesses.count(Access.DENSE) <= 3 else 2 if weight <= 256 else 1
    if packs and len(space.shape) == 1:
        rank, call = 1, f"map_contiguous<Body, {width}, {unroll}>"
        blocks, turns = launch.spread(-(-space.shape[0] // width), unroll, resident)
    else:
        width, unroll = (width, min(unroll, 2)) if packs else (1, 1)
        rank, call = launch.capacity(space), f"map_strided<Body, {width}, {unroll}, {launch.index_type(space)}>"
        space = launch.packed(space, width)
        blocks, turns = launch.spread(math.prod(space.shape), unroll, resident)
    parameters = (f"Operands<{len(sizes) + 1}>", f"Space<{rank}, {len(sizes)}>", "i64")
    compiled = launch.compiled(kernel.name, "map", render.map_body(kernel, accesses), parameters, call)
    return Plan(compiled, blocks, launch.describe(space, rank) + launch.words(turns))


def run(work: Work, kernel: Kernel, inputs: Sequence[Array], outputs: Sequence[CudaArray]) -> None:
    if outputs[0].size:
        arrays = (*inputs, *outputs)
        layouts = [
            (x.shape, x.strides, x.address % launch.PACK_BYTES if type(x) is CudaArray else None) for x in arrays
        ]
        chosen = plan(kernel, tuple(layouts), work.heap.resident)
        work.launch(chosen.kernel, chosen.blocks, arrays, outputs, chosen.space)


def compute(work: Work, op: Elementwise, arrays: Sequence[Array], attributes: Attributes = NO_ATTRIBUTES) -> CudaArray:
    result = work.allocate(*op.infer(*arrays, **attributes))
    run(work, elementwise(op, arrays, attributes), arrays, [result])
    return result


def fill(work: Work, target: CudaArray, value: Array) -> CudaArray:
    run(work, elementwise(basic.copy, [value], NO_ATTRIBUTES), [value], [target])
    return target


def contiguous(work: Work, array: CudaArray, dtype: DType | None = None) -> CudaArray:
    """The array itself if it is C-contiguous and of this dtype, and a copy that is if not."""
    if dtype is not None and dtype != array.dtype:
        return compute(work, basic.astype, [array], {"dtype": dtype})
    return array if array.is_contiguous else compute(work, basic.copy, [array])


def in_packs(work: Work, array: CudaArray) -> CudaArray:
    """The same, and aligned for the widest access."""
    return (
        array if array.is_contiguous and not array.address % launch.PACK_BYTES else compute(work, basic.copy, [array])
    )
