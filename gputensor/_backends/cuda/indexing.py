"""Gather and scatter, through the kernels in index.cuh. CuPy's own wrap bad indices and race on repeated ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..._core import dtypes, layout, scalar
from ..._core.backend import Array
from ..._core.dtypes import DType
from ..._core.kernel import Folding, Kernel, Space, sources, space
from ..._core.op import OPS, Elementwise
from ..._ops import indexing, views
from . import launch, maps, render
from .launch import Work
from .library import runs
from .memory import CudaArray

_NOWHERE = -(1 << 63)
_WAYS = 8


@functools.cache
def _places_kernel(count: int) -> Kernel:
    """Takes the first indexed axis, then an index, a size and a stride for each."""
    inputs = [dtypes.int64] * (1 + 3 * count)
    axis, *rest = sources("input", inputs)
    place, failed = scalar.lift(0, dtypes.int64), scalar.lift(False, dtypes.bool_)
    for each in range(count):
        index, size, stride = rest[3 * each : 3 * each + 3]
        outside = (index < -size) | (index >= size)
        index = scalar.checked(index, outside, indexing.OUT_OF_BOUNDS, index, axis + each, size)
        place, failed = place + scalar.select(index < 0, index + size, index) * stride, failed | outside
    return Kernel("check_indices", inputs, [scalar.select(failed, _NOWHERE, place)])


def _places(work: Work, x: CudaArray, indices: Sequence[CudaArray], axis: int) -> CudaArray:
    inputs: list[Array] = [np.array(axis, np.int64)]
    for index, size, stride in zip(indices, x.shape[axis:], launch.in_elements(x)[axis:]):
        inputs += [index, np.array(size, np.int64), np.array(stride, np.int64)]
    places = work.allocate(indexing.index_shape(indices), dtypes.int64)
    maps.run(work, _places_kernel(len(indices)), inputs, [places])
    return places


def _space(x: CudaArray, axis: int, taken: int, places: int, other: tuple[int, ...]) -> Space:
    """Loops over x with its indexed axes replaced by the places. The operands are x, the places and one other."""
    strides, after = launch.in_elements(x), axis + taken
    own = (*strides[:axis], 0, *strides[after:])
    listed = tuple(int(each == axis) for each in range(len(own)))
    return space((*x.shape[:axis], places, *x.shape[after:]), [own, listed, other])


def gather(work: Work, x: CudaArray, *indices: CudaArray, axis: int) -> CudaArray:
    result = work.allocate(*indexing.gather.infer(x, *indices, axis=axis))
    places = _places(work, x, indices, axis)
    if result.size:
        flat = layout.contiguous_strides((*x.shape[:axis], places.size, *x.shape[axis + len(indices) :]), 1)
        loops = _space(x, axis, len(indices), places.size, flat)
        rank = launch.capacity(loops)
        kernel = launch.compiled(
            "gather", "index", "", ("Operands<4>", f"Space<{rank}, 3>"), f"gather<{x.dtype.itemsize}>"
        )
        work.launch(kernel, launch.blocks_for(result.size), [x, places, result], [result], launch.describe(loops, rank))
    return result


@runs(indexing.set_element)
def set_element(work: Work, target: CudaArray, value: Array, key: views.Key) -> None:
    maps.fill(work, target.viewed((), *views.index.layout(target, key=key)), value)


def _sorted(work: Work, places: CudaArray) -> tuple[CudaArray, CudaArray | None]:
    """The places in order, and the turn of each. Unlike Thrust's sort this does not wait for the device."""
    kernel = launch.compiled("merge", "index", "", ("Operands<5>", "i64", "i64"), f"merge<{_WAYS}>")
    turns, run = None, 1
    while run < places.size:
        merged = [work.allocate(places.shape, dtypes.int64) for _ in range(2)]
        work.launch(
            kernel, launch.blocks_for(places.size), [places, turns, *merged], merged, launch.words(places.size, run)
        )
        (places, turns), run = merged, run * _WAYS
    return places, turns


@functools.cache
def _scatter_body(dtype: DType, combine: str | None) -> str:
    if combine is None:
        return render.scatter_body(dtype, None)
    op, wide = OPS[combine], dtypes.widened(dtype)
    assert isinstance(op, Elementwise)
    left, right = scalar.source("left", 0, wide), scalar.source("right", 0, wide)
    folding = Folding((op.expression(left, right),), scalar.convert(left, dtype))
    start = scalar.convert(scalar.source("input", 0, dtype), wide)
    return render.scatter_body(dtype, Kernel("scatter", [dtype], [start], folding))


def scatter(
    work: Work, target: CudaArray, value: Array, *indices: CudaArray, axis: int, combine: str | None, unique: bool
) -> None:
    places = _places(work, target, indices, axis)
    shape = indexing.gather.infer(target, *indices, axis=axis).shape
    if not math.prod(shape):
        return
    flat = (*target.shape[:axis], places.size, *target.shape[axis + len(indices) :])
    strides: tuple[int, ...] | None = (0,) * len(flat)
    if type(value) is CudaArray:
        value = value.viewed(shape, layout.broadcast_strides(value.shape, value.strides, shape))
        strides = layout.reshaped_strides(shape, launch.in_elements(value), 1, flat)
        if strides is None:
            value = maps.contiguous(work, value)
    strides = strides or layout.contiguous_strides(flat, 1)
    places, turns = (places, None) if unique else _sorted(work, places)

    loops = _space(target, axis, len(indices), places.size, (*strides[:axis], 0, *strides[axis + 1 :]))
    own, listed, other = loops.strides
    rank = launch.capacity(loops)
    parameters = ("Operands<5>", f"Space<{rank}, 3>", "Scattering")
    kernel = launch.compiled("scatter", "index", _scatter_body(target.dtype, combine), parameters, "scatter<Body>")
    rest = launch.describe(Space(loops.shape, (own, other, listed)), rank)
    rest += launch.words(places.size, strides[axis], type(value) is not CudaArray)
    work.launch(kernel, launch.blocks_for(math.prod(flat)), [target, value, places, turns], [target], rest)
