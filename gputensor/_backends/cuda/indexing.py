"""Gather and scatter, through our own kernels. CuPy's wrap bad indices and race on repeated ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ..._codegen.kernel import Folding, Kernel, Space, space
from ..._core import dtypes, layout, scalar, shapes
from ..._core.backend import Array
from ..._core.dtypes import DType
from ..._core.errors import DeviceError
from ..._core.layout import Strides
from ..._core.op import OPS, Elementwise
from ..._core.shapes import Shape
from ..._ops import arithmetic, indexing
from . import launch, maps, render, sorting, teams
from .launch import LaunchContext
from .library import runs
from .memory import CudaArray

_UNROLL = 4
_MOST_BINS = 256  # as in bins.cuh
_MOST_WARPS = 8192
_ALWAYS = scalar.lift(True, dtypes.bool_)
_FAULT = scalar.checked(_ALWAYS, _ALWAYS, indexing.OUT_OF_BOUNDS).detail  # the code that the host knows it by
_DENSE, _REPEATED, _BY_VALUE = range(3)  # a `ValueForm` of scatter.cuh
_ASSOCIATIVE = ("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")


def _indexed(x: CudaArray, axis: int, count: int) -> Space:
    return Space(x.shape[axis : axis + count], (launch.in_elements(x)[axis : axis + count],))


def _describe(indexed: Space, axis: int) -> bytes:
    """An `IndexedAxes` of index.cuh."""
    return launch.words(axis, _FAULT, *indexed.shape, *indexed.strides[0])


def _parameters(count: int, rank: int) -> tuple[str, ...]:
    return f"Operands<{count + 3}>", f"Space<{rank}, {count + 1}>", f"IndexedAxes<{count}>"


def _broadcast(index: CudaArray, shape: Shape) -> Strides:
    return layout.broadcast_strides(index.shape, launch.in_elements(index), shape)


def _places(ctx: LaunchContext, x: CudaArray, indices: Sequence[CudaArray], axis: int) -> CudaArray:
    shape, indexed = indexing.index_shape(indices), _indexed(x, axis, len(indices))
    places = ctx.allocate((math.prod(shape),), dtypes.int64)
    if places.size:
        loops = space(shape, [(0,) * len(shape), *(_broadcast(index, shape) for index in indices)])
        rank, call = launch.capacity(loops), f"find_places<{launch.index_type(loops, indexed)}>"
        kernel = launch.compiled("check_indices", "index", "", _parameters(len(indices), rank), call)
        rest = launch.describe(loops, rank) + _describe(indexed, axis)
        ctx.launch(kernel, launch.blocks_for(places.size), [None, places, *indices], [places], rest)
    return places


@runs(indexing.gather)
def gather(ctx: LaunchContext, x: CudaArray, *indices: CudaArray, axis: int) -> CudaArray:
    result = ctx.allocate(*indexing.gather.infer(x, *indices, axis=axis))
    if not result.size:
        _places(ctx, x, indices, axis)  # a bad index is an error all the same
        return result
    shape, indexed, strides = indexing.index_shape(indices), _indexed(x, axis, len(indices)), launch.in_elements(x)
    before, after = strides[:axis], strides[axis + len(indices) :]
    listed = [(0,) * axis + _broadcast(index, shape) + (0,) * len(after) for index in indices]
    loops = space(result.shape, [before + (0,) * len(shape) + after, *listed])

    # Slices move in the widest words that their rows allow, whatever the dtype.
    own, *listed = loops.strides
    offsets = (loops.shape[-1], x.address // x.dtype.itemsize, *own[:-1], *indexed.strides[0])
    width = math.gcd(launch.PACK_BYTES // x.dtype.itemsize, *offsets) if own[-1] == 1 else 1
    loops = Space(launch.packed(loops, width).shape, ((*(step // width for step in own[:-1]), own[-1]), *listed))
    indexed = Space(indexed.shape, (tuple(step // width for step in indexed.strides[0]),))

    rank = launch.capacity(loops)
    call = f"gather<{width * x.dtype.itemsize}, {_UNROLL}, {launch.index_type(loops, indexed)}>"
    kernel = launch.compiled("gather", "index", "", (*_parameters(len(indices), rank), "i64"), call)
    blocks, turns = launch.spread(result.size // width, _UNROLL, ctx.heap.resident)
    rest = launch.describe(loops, rank) + _describe(indexed, axis) + launch.words(turns)
    ctx.launch(kernel, blocks, [x, result, *indices], [result], rest)
    return result


@functools.cache
def _folding(dtype: DType, combine: str) -> Kernel:
    op, wide = OPS[combine], dtypes.widened(dtype)
    if combine not in _ASSOCIATIVE or not isinstance(op, Elementwise):
        raise DeviceError(f"scatter: a GPU cannot combine with {combine}, whose result depends on the grouping")
    left, right = scalar.source("left", 0, wide), scalar.source("right", 0, wide)
    folding = Folding((op.expression(left, right),), scalar.convert(left, dtype))
    return Kernel("scatter", [dtype], [scalar.convert(scalar.source("input", 0, dtype), wide)], folding)


def _flattened(ctx: LaunchContext, value: Array, shape: Shape, flat: Shape) -> tuple[Array, Strides]:
    """The value, or a copy, and the strides in elements that show it broadcast to `shape` and reshaped to `flat`."""
    if type(value) is not CudaArray:
        return value, (0,) * len(flat)
    value = value.viewed(shape, layout.broadcast_strides(value.shape, value.strides, shape))
    strides = layout.reshaped_strides(shape, launch.in_elements(value), 1, flat)
    return (maps.contiguous(ctx, value), layout.contiguous_strides(flat, 1)) if strides is None else (value, strides)


def _tally(ctx: LaunchContext, target: CudaArray, value: Array, step: int, bins: CudaArray, combine: str) -> None:
    """Combines single numbers into a small target, which needs no sort."""
    stretch = launch.power_of_two(max(128, 4 * target.size, -(-bins.size // _MOST_WARPS)))
    warps, body = -(-bins.size // stretch), render.scan_body(_folding(target.dtype, combine))
    tallies = ctx.allocate((target.size + 1, warps, 2), dtypes.widened(target.dtype))  # a state, and room for a flag
    job = launch.words(bins.size, target.size, warps, stretch, step, type(value) is not CudaArray)
    kernel = launch.compiled("tally", "bins", body, ("Operands<4>", "Tallying"), "tally<Body>")
    ctx.launch(kernel, launch.blocks_for(32 * warps), [bins, value, tallies], [tallies], job)
    loops = space(target.shape, [launch.in_elements(target)])
    parameters = ("Operands<3>", f"Space<{launch.capacity(loops)}, 1>", "Tallying")
    kernel = launch.compiled("add_tallies", "bins", body, parameters, "add_tallies<Body>")
    ctx.launch(kernel, target.size, [tallies, target], [target], launch.describe(loops, launch.capacity(loops)) + job)


@runs(indexing.scatter)
def scatter(
    ctx: LaunchContext,
    target: CudaArray,
    value: Array,
    *indices: CudaArray,
    axis: int,
    combine: str | None,
    unique: bool,
) -> None:
    after, count = target.shape[axis + len(indices) :], math.prod(indexing.index_shape(indices))
    flat = (*target.shape[:axis], count, *after)
    if not math.prod(flat):
        _places(ctx, target, indices, axis)  # a bad index is an error all the same
        return
    if combine == "subtract":
        value, combine = maps.compute(ctx, arithmetic.negative, [value]), "add"
    value, steps = _flattened(ctx, value, indexing.gather.infer(target, *indices, axis=axis).shape, flat)
    few_bins = 0 < target.size <= _MOST_BINS and target.dtype.itemsize <= 8
    if combine and few_bins and math.prod(flat) == count >= launch.WORTH_PACKS:
        in_order = target.viewed(target.shape, layout.contiguous_strides(target.shape, target.dtype.itemsize))
        return _tally(ctx, target, value, steps[axis], _places(ctx, in_order, indices, axis), combine)
    places = _places(ctx, target, indices, axis)
    places, turns = (places, None) if unique or places.size == 1 else sorting.sort_with_places(ctx, places)

    own = shapes.without(launch.in_elements(target), range(axis, axis + len(indices)))
    rows = space(shapes.without(flat, [axis]), [own, shapes.without(steps, [axis])])
    (*outer, inner), (*value_outer, value_inner), size = *rows.strides, target.dtype.itemsize
    offsets = [rows.shape[-1], math.prod(after), target.address // size, *outer]
    offsets += _indexed(target, axis, len(indices)).strides[0]
    form = _BY_VALUE if type(value) is not CudaArray else _DENSE if value_inner else _REPEATED
    if type(value) is CudaArray and form == _DENSE:
        offsets += [value.address // size, steps[axis], *value_outer]
    packs = math.prod(flat) >= launch.WORTH_PACKS and inner == 1 and value_inner in (0, 1)
    width = teams.pack_width(size, offsets) if packs else 1

    count, rank = math.prod(rows.shape), launch.capacity(rows)
    forms = f"{width}, {_UNROLL}, {launch.index_type(rows)}"
    team = teams.share(count // width, places.size, _UNROLL, math.prod(after) // width)
    arrays, parameters = [target, value, places, turns], (f"Space<{rank}, 2>", "Scattering")

    def job(team: teams.Teams) -> bytes:
        return launch.describe(launch.packed(rows, width), rank) + team.describe() + launch.words(steps[axis], form)

    if combine is None:
        call = f"scatter_last<{size}, {forms}>"
        kernel = launch.compiled("scatter", "scatter", "", ("Operands<5>", *parameters), call)
        return ctx.launch(kernel, team.blocks, arrays, [target], job(team))
    body, totals = render.scan_body(_folding(target.dtype, combine)), None
    body += f"#define RESIDENT {3 if width <= 4 else 2}\n"  # as many as fit with no spills, to hide the waits
    call = f"scatter_fold<Body, {forms}>"
    kernel = launch.compiled("scatter", "scatter", body, ("Operands<6>", *parameters, "i64"), call)
    if team.pieces > 1 and turns is not None:
        early = team.but_last()
        totals = ctx.allocate((early.pieces, count), dtypes.widened(target.dtype))
        ctx.launch(kernel, early.blocks, [*arrays, totals], [totals], job(early) + launch.words(True))
    ctx.launch(kernel, team.blocks, [*arrays, totals], [target], job(team) + launch.words(False))
