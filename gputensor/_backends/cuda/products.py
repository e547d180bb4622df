"""Matrix products."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import cupy
import numpy as np

from ..._core import dtypes, layout
from ..._core.shapes import Shape
from ..._ops import basic, products
from . import maps
from .launch import Work, in_elements
from .library import from_cupy, runs, to_cupy
from .memory import CudaArray

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}  # cudaDataType


class _Stack(NamedTuple):
    """Matrices as cuBLAS takes them. It reads by columns, so those in C order are their own transposes to it."""

    array: CudaArray
    transposed: bool
    pitch: int
    stride: int


def _stack(work: Work, x: CudaArray, batch: Shape) -> _Stack:
    (rows, columns), shape = x.shape[-2:], (*batch, *x.shape[-2:])
    *outer, down, across = layout.broadcast_strides(x.shape, in_elements(x), shape)
    between = layout.reshaped_strides(batch, tuple(outer), 1, (math.prod(batch),))
    for transposed, unit, pitch, length, count in (
        (False, across, down, columns, rows),
        (True, down, across, rows, columns),
    ):
        pitch = pitch if count > 1 else length
        if between and between[0] >= 0 and (unit == 1 or length == 1) and length <= pitch < 1 << 31:
            return _Stack(x, transposed, pitch, between[0])
    return _stack(work, maps.compute(work, basic.full, [x], {"shape": shape}), batch)


def _batched(work: Work, a: CudaArray, b: CudaArray, result: CudaArray) -> None:
    """CuPy's own would copy each operand that is not in C order, and accumulates bfloat16 in bfloat16."""
    (*batch, rows, columns), cublas = result.shape, cupy.cuda.cublas
    kind, wide = _DATA_TYPES[a.dtype.name], dtypes.widened(a.dtype)
    first, second = (_stack(work, x, tuple(batch)) for x in (b, a))
    for stack in (first, second):
        stack.array.block.use(work.lane)
    one, zero = np.ones((), wide), np.zeros((), wide)
    cublas.gemmStridedBatchedEx(
        cupy.cuda.device.get_cublas_handle(),
        *(cublas.CUBLAS_OP_T if each.transposed else cublas.CUBLAS_OP_N for each in (first, second)),
        *(columns, rows, a.shape[-1], one.ctypes.data),
        *(first.array.address, kind, first.pitch, first.stride),
        *(second.array.address, kind, second.pitch, second.stride),
        *(zero.ctypes.data, result.address, kind, columns, rows * columns, math.prod(batch)),
        cublas.CUBLAS_COMPUTE_32F if wide == dtypes.float32 else cublas.CUBLAS_COMPUTE_64F,
        cublas.CUBLAS_GEMM_DEFAULT,
    )


@functools.cache
def _has_bfloat16(index: int) -> bool:
    return int(cupy.cuda.Device(index).compute_capability) >= 80


@runs(products.matmul)
def _matmul(work: Work, a: CudaArray, b: CudaArray) -> CudaArray:
    shape, dtype = products.matmul.infer(a, b)
    if not a.size or not b.size:
        return maps.fill(work, work.allocate(shape, dtype), np.zeros((), dtype))
    native = dtype.name in _DATA_TYPES and (dtype.name != "bfloat16" or _has_bfloat16(work.heap.index))
    if native and len(shape) > 2 and max(math.prod(shape[:-2]), *shape[-2:], a.shape[-1]) < 1 << 31:
        _batched(work, a, b, result := work.allocate(shape, dtype))
        return result
    # CuPy accumulates half precision in float32 only for a plain matrix product.
    wide = (
        dtypes.int64
        if dtype == dtypes.bool_
        else dtype
        if native and len(shape) == 2 and shape != (1, 1)
        else dtypes.widened(dtype)
    )
    return from_cupy(work, cupy.matmul(to_cupy(work, a, wide), to_cupy(work, b, wide)), dtype)
