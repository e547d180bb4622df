"""Ops that CuPy's libraries run. `@runs(op)` registers any function of a `Work`, the arrays and the attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import cupy

from ..._core import dtypes, layout
from ..._core.dtypes import DType
from ..._core.primitive import Op
from ..._ops import indexing
from . import maps
from .launch import Work
from .memory import CudaArray, dense

Function = TypeVar("Function", bound=Callable[..., Any])
RUNNERS: dict[Op, Callable[..., Any]] = {}


def runs(op: Op) -> Callable[[Function], Function]:
    return lambda function: RUNNERS.setdefault(op, function)  # type: ignore[return-value]


def to_cupy(work: Work, array: CudaArray, dtype: DType | None = None) -> Any:
    """The array for CuPy to read, in C or Fortran order. Our kernels do any copying, since they take any strides."""
    fortran = layout.is_contiguous(array.shape[::-1], array.strides[::-1], array.dtype.itemsize)
    if not fortran or (dtype is not None and dtype != array.dtype):
        array = maps.contiguous(work, array, dtype)
    array.block.use(work.lane)
    if not array.size:
        return cupy.empty(array.shape, array.dtype)
    return cupy.ndarray(array.shape, array.dtype, array.pointer(), order="C" if array.is_contiguous else "F")


def from_cupy(work: Work, result: Any, dtype: DType) -> CudaArray:
    """What CuPy has computed, as a C-contiguous array of this dtype."""
    if isinstance(result.data.mem, cupy.cuda.UnownedMemory):  # CuPy has handed back a view of an operand
        result = result.copy()
    array = work.heap.allocate(work.lane, dense(result.shape, dtypes.as_dtype(result.dtype)), result.data)
    return maps.contiguous(work, array.viewed(result.shape, result.strides), dtype)


@runs(indexing.nonzero)
def _nonzero(work: Work, mask: CudaArray) -> CudaArray:
    places = from_cupy(work, cupy.flatnonzero(to_cupy(work, mask)), dtypes.int64)
    work.wait()
    return places
