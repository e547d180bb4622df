"""Sorting and searching, through the kernels in sort.cuh. Thrust sorts the rows that are too long for them."""

from __future__ import annotations

import functools
import math

from ..._codegen.kernel import Kernel, Space, space
from ..._core import dtypes, scalar
from ..._core.dtypes import KIND, DType
from ..._core.shapes import Shaped
from ..._ops import ordering
from . import launch, maps, render, teams
from .launch import BLOCK, LaunchContext
from .library import from_cupy, runs, to_cupy
from .memory import CudaArray

_WAYS = 8


def _items(dtype: DType) -> int:
    """For each thread: as many as the 48 KiB of a block's shared memory hold, with their places."""
    return 17 if dtype.itemsize <= 8 else 9


def fits_block(x: Shaped) -> bool:
    """Whether our own kernel sorts this, with no call to CuPy."""
    return x.shape[-1] <= BLOCK * _items(x.dtype) or 0 in x.shape


def _element(dtype: DType) -> str:
    return "Flag" if dtype == dtypes.bool_ else render.register_type(dtype)


def _sort_rows(
    ctx: LaunchContext, x: CudaArray, rows: Space, length: int, results: list[CudaArray | None], numbering: int = 0
) -> None:
    strides, items, rank = launch.in_elements(x), _items(x.dtype), launch.capacity(rows)
    call = f"sort_rows<{_element(x.dtype)}, {items}, {launch.index_type(space(x.shape, [strides]))}>"
    kernel = launch.compiled("sort", "sort", "", ("Operands<4>", f"Space<{rank}, 1>", "Sorting"), call)
    team = teams.share(math.prod(rows.shape), length, items)
    rest = launch.describe(rows, rank) + team.describe() + launch.words(strides[-1], x.size, numbering)
    ctx.launch(kernel, team.blocks, [x, *results], [each for each in results if each is not None], rest)


def _in_blocks(ctx: LaunchContext, x: CudaArray, *, places: bool) -> CudaArray:
    result = ctx.allocate(x.shape, dtypes.int64 if places else x.dtype)
    if x.size:
        rows = space(x.shape[:-1], [launch.in_elements(x)[:-1]])
        _sort_rows(ctx, x, rows, x.shape[-1], [None, result] if places else [result, None])
    return result


@functools.cache
def _thrust_keys(dtype: DType) -> Kernel:
    """Before CuPy 14.3 a vector's NaNs are ordered by their bits, and the negative ones first. So all become one."""
    x = scalar.convert(scalar.source("input", 0, dtype), dtypes.uint8 if KIND[dtype] == "b" else dtypes.widened(dtype))
    return Kernel("sort_keys", [dtype], [scalar.select(x != x, math.nan, x) if KIND[dtype] == "f" else x])


def _by_thrust(ctx: LaunchContext, x: CudaArray, *, places: bool) -> CudaArray:
    kernel = _thrust_keys(x.dtype)
    keys = ctx.allocate(x.shape, kernel.results[0].dtype)
    maps.run(ctx, kernel, [x], [keys])
    rows = to_cupy(ctx, keys).squeeze()  # only a vector is given the radix sort
    if places:
        return from_cupy(ctx, rows.argsort().reshape(x.shape), dtypes.int64)
    rows.sort()
    return maps.contiguous(ctx, keys, x.dtype)


@runs(ordering.sort)
def sort(ctx: LaunchContext, x: CudaArray) -> CudaArray:
    return (_in_blocks if fits_block(x) else _by_thrust)(ctx, x, places=False)


@runs(ordering.argsort)
def argsort(ctx: LaunchContext, x: CudaArray) -> CudaArray:
    return (_in_blocks if fits_block(x) else _by_thrust)(ctx, x, places=True)


# Sorted rows are partitioned about every place.
runs(ordering.partition)(lambda ctx, x, kth: sort(ctx, x))
runs(ordering.argpartition)(lambda ctx, x, kth: argsort(ctx, x))


def sort_with_places(ctx: LaunchContext, keys: CudaArray) -> tuple[CudaArray, CudaArray]:
    """A contiguous int64 vector of any length in order, and where each element was. It makes no call to CuPy."""
    run = min(keys.size, BLOCK * _items(keys.dtype))
    ordered, places = (ctx.allocate(keys.shape, dtypes.int64) for _ in range(2))
    _sort_rows(ctx, keys, Space((-(-keys.size // run),), ((run,),)), run, [ordered, places], numbering=run)
    while run < keys.size:
        kernel = launch.compiled("merge", "sort", "", ("Operands<5>", "i64", "i64"), f"merge_runs<{_WAYS}>")
        merged = [ctx.allocate(keys.shape, dtypes.int64) for _ in range(2)]
        rest = launch.words(keys.size, run)
        ctx.launch(kernel, launch.blocks_for(keys.size), [ordered, places, *merged], merged, rest)
        (ordered, places), run = merged, run * _WAYS
    return ordered, places


@runs(ordering.searchsorted)
def searchsorted(ctx: LaunchContext, ordered: CudaArray, values: CudaArray, side: str) -> CudaArray:
    result = ctx.allocate(values.shape, dtypes.int64)
    if result.size:
        loops, steps = space(values.shape, [launch.in_elements(values)]), launch.in_elements(ordered)
        rank, index = launch.capacity(loops), launch.index_type(loops, Space(ordered.shape, (steps,)))
        parameters = ("Operands<4>", f"Space<{rank}, 1>", "i64", "i64", "i64")
        kernel = launch.compiled("searchsorted", "sort", "", parameters, f"search<{_element(values.dtype)}, {index}>")
        rest = launch.describe(loops, rank) + launch.words(ordered.size, *steps, side == "right")
        ctx.launch(kernel, launch.blocks_for(result.size), [ordered, values, result], [result], rest)
    return result
