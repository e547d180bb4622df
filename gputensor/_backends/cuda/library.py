"""Ops that CuPy's libraries run. `@runs(op)` registers an op's `Launcher`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import cupy

from ..._core import dtypes, layout
from ..._core.dtypes import DType
from ..._core.op import Op
from ..._ops import indexing
from . import maps
from .launch import LaunchContext, Launcher
from .memory import CudaArray, dense

F = TypeVar("F", bound=Launcher)
CupyFunction: TypeAlias = Callable[..., cupy.ndarray]
RUNNERS: dict[Op, Launcher] = {}


def runs(op: Op) -> Callable[[F], F]:
    return lambda function: RUNNERS.setdefault(op, function)  # type: ignore[return-value]


def to_cupy(ctx: LaunchContext, array: CudaArray, dtype: DType | None = None) -> cupy.ndarray:
    """The array for CuPy to read, in C or Fortran order. Our kernels do any copying, since they take any strides."""
    fortran = layout.is_contiguous(array.shape[::-1], array.strides[::-1], array.dtype.itemsize)
    if not fortran or (dtype is not None and dtype != array.dtype):
        array = maps.contiguous(ctx, array, dtype)
    array.block.use(ctx.stream)
    if not array.size:
        return cupy.empty(array.shape, array.dtype)
    return cupy.ndarray(array.shape, array.dtype, array.pointer(), order="C" if array.is_contiguous else "F")


def from_cupy(ctx: LaunchContext, result: cupy.ndarray, dtype: DType) -> CudaArray:
    """What CuPy has computed, as a C-contiguous array of this dtype."""
    if isinstance(result.data.mem, cupy.cuda.UnownedMemory):  # CuPy has handed back a view of an operand
        result = result.copy()
    array = ctx.heap.allocate(ctx.stream, dense(result.shape, dtypes.as_dtype(result.dtype)), result.data)
    return maps.contiguous(ctx, array.viewed(result.shape, result.strides), dtype)


@runs(indexing.nonzero)
def _nonzero(ctx: LaunchContext, mask: CudaArray) -> CudaArray:
    places = from_cupy(ctx, cupy.flatnonzero(to_cupy(ctx, mask)), dtypes.int64)
    ctx.wait()
    return places
