"""A matrix times a vector where BLAS does not serve: in half precision, and for one long row."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable

from ..._codegen import rows
from ..._codegen.kernel import Kernel, Loops, Placement, sources
from ..._core import dtypes, layout, scalar
from ..._core.backend import HostArray
from ..._core.dtypes import DType
from ..._core.settings import settings
from ..._ops.folds import total
from . import compiler, launch, reductions, threads
from .instructions import Lanes, LlvmFunction
from .memory import pool
from .render import InnerLoop, MemRef, Pattern, data_pointers, module, sweep, word

_COLUMNS = 128  # whose multiples are added in sequence


def _term(dtype: DType) -> scalar.Scalar:
    a, b = (scalar.convert(each, dtypes.widened(dtype)) for each in sources("input", [dtype, dtype]))
    return a * b


@functools.lru_cache(maxsize=1024)
def _along_rows(
    shape: tuple[int, int], strides: layout.Strides, step: int, dtype: DType
) -> Callable[..., list[HostArray]]:
    (count, length), wide = shape, dtypes.widened(dtype)
    size = reductions.piece(length, True)
    reduced = (count, -(-length // size), 1)
    result = Placement(0, layout.contiguous_strides(reduced, wide.itemsize), wide)
    operands = Placement(0, (*strides, 0), dtype), Placement(0, (0, step, 0), dtype), result
    return launch.Fused(_summing(dtype), Loops((*shape, 1), operands, (1, size), (reduced,))).launch


@functools.cache
def _summing(dtype: DType) -> Kernel:
    return Kernel("dot", [dtype, dtype], rows.folded(total, (_term(dtype),)), None, 1)


@functools.cache
def _by_columns(dtype: DType) -> compiler.Code:
    """Adds multiples of dense columns to a total that stays in the cache. It counts groups of columns.

    `loops` holds the matrix's height and width, the stride of its columns, and that of the vector.
    """
    function, wide = LlvmFunction(), dtypes.widened(dtype)
    kernel = Kernel("axpy", [dtype, dtype, wide], [scalar.source("input", 2, wide) + _term(dtype)])
    (height, width, pitch, step), do = (word(function, "%loops", place) for place in range(4)), function.integer
    matrix, vector, totals = data_pointers(function, 3)
    with function.loop(do("min", do("mul", "%end", _COLUMNS), width), do("mul", "%begin", _COLUMNS)) as columns:
        own = function.at(totals, (do("udiv", columns[0], _COLUMNS), do("mul", height, wide.itemsize)))
        operands = [
            MemRef(dtype, Pattern.DENSE, function.at(matrix, (columns[0], pitch)), ""),
            MemRef(dtype, Pattern.REPEATED, function.at(vector, (columns[0], step)), ""),
            *[MemRef(wide, Pattern.DENSE, own, "")] * 2,
        ]
        done = "0"
        for lanes in compiler.vector_bytes() // 2, 1:
            done = sweep(Lanes(function, lanes), kernel, InnerLoop(operands, "0", "0", height), done, masked=False)
        columns[0] = do("add", columns[0], 1)
    return compiler.compile_functions(module(function, ()), "kernel")[0]


def dots(matrix: HostArray, vector: HostArray) -> HostArray:
    """The result has the widened dtype, but the matrix is never copied to that."""
    (height, width), dtype, wide = matrix.shape, matrix.dtype, dtypes.widened(matrix.dtype)
    if height == 1 or matrix.strides[0] != dtype.itemsize:
        (parts,) = _along_rows(matrix.shape, matrix.strides, vector.strides[0], dtype)(matrix, vector, None)
    else:
        parts = pool.allocate((1, groups := -(-width // _COLUMNS), height), wide)
        parts.fill(0)
        workers = min(groups, settings.get().threads or launch.default_threads())
        loops = struct.pack("4q", height, width, matrix.strides[1], vector.strides[0])
        job = threads.prepare(_by_columns(dtype), loops, groups, workers, 1)
        threads.pool().run(job, struct.pack("3Q", id(matrix), id(vector), id(parts)), workers)
    return reductions.in_stages(total, parts, wide).reshape(-1)
