"""Slices, gathers, scatters, and the ops that pick elements by their values."""

from __future__ import annotations

from collections.abc import Sequence

from .... import numpy as gnp
from ...._api import standard as xp
from ...._core import shapes
from ...._core.dtypes import DType
from ...._core.scalar import Fault
from ...._core.symbolic import same
from ...._core.tensor import Tensor
from ...._importing import known, sizes
from ...._importing.known import NeedsValues, Source, number, numbers
from ...._ops import basic
from ..table import op

_NEGATIVE = Fault(IndexError, "an index is negative, which TensorFlow does not allow")


def from_start(indices: Tensor) -> Tensor:
    """Ours would count from the end."""
    if (found := known.value(indices)) is not None and found.dtype != object and (found >= 0).all():
        return indices
    return basic.require(indices >= 0, indices, fault=_NEGATIVE)


@op("StridedSlice", unpacked=(1, 2))
def strided_slice(
    x: Tensor,
    begin: Sequence[Tensor],
    end: Sequence[Tensor],
    strides: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    """Bit n of a mask is about item n of Python's index."""
    steps, axis = numbers(strides, "steps"), 0
    for n, step in enumerate(steps):
        if ellipsis_mask >> n & 1:
            axis = x.ndim - sum(not new_axis_mask >> later & 1 for later in range(n + 1, len(steps)))
        elif new_axis_mask >> n & 1:
            x, axis = xp.expand_dims(x, axis), axis + 1
        elif shrink_axis_mask >> n & 1:
            place = known.constant(begin[n])
            x = xp.take(x, begin[n], axis=axis) if place is None else x[(*[slice(None)] * axis, place)]
        elif type(step) is not int:
            raise NeedsValues(f"its step {step} is an open size")
        else:
            start = None if begin_mask >> n & 1 else number(begin[n], "start")
            stop = None if end_mask >> n & 1 else number(end[n], "end")
            x, axis = sizes.sliced(x, axis, start, stop, step), axis + 1
    return x


@op("Slice", unpacked=[1])
def sliced(x: Tensor, begin: Sequence[Tensor], size: Tensor) -> Tensor:
    """Unlike Python's, it must lie inside."""
    for axis, length in zip(range(x.ndim), numbers(size, "size"), strict=True):
        if known.value(begin[axis], Source.WEIGHTS) is None and not same(length, -1):
            x = xp.take(x, from_start(begin[axis]) + xp.arange(length), axis=axis)
        else:
            start = number(begin[axis], "start")
            length = x.shape[axis] - start if same(length, -1) else length
            x = sizes.with_size(sizes.sliced(x, axis, start, start + length), axis, length)
    return x


@op("ResourceGather", types=["resource"])
@op("Gather", "GatherV2")
def gather(x: Tensor, indices: Tensor, along: Tensor | None = None, *, batch_dims: int = 0) -> Tensor:
    batch = batch_dims + indices.ndim * (batch_dims < 0)
    axis = batch if along is None else shapes.as_axis("axis", number(along, "axis"), x.ndim)
    if not batch:
        return xp.take(x, from_start(indices), axis=axis)
    for n in range(batch):
        indices = sizes.with_size(indices, n, x.shape[n])
    counts = [xp.arange(size)[(..., *[None] * (indices.ndim - 1 - n))] for n, size in enumerate(x.shape[:batch])]
    found = xp.moveaxis(x, axis, batch)[(*counts, from_start(indices))]
    between = range(indices.ndim, indices.ndim + axis - batch)
    return xp.moveaxis(found, tuple(between), tuple(range(batch, axis)))


def _key(indices: Tensor) -> tuple[Tensor, ...]:
    if type(depth := indices.shape[-1]) is not int or not depth:
        raise NeedsValues(f"the last size of its indices must be fixed and positive, but is {depth}")
    return tuple(xp.unstack(from_start(indices), axis=-1))


@op("ResourceGatherNd", types=["resource"])
@op("GatherNd")
def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    return x[_key(indices)]


@op("TensorScatterUpdate")
def scatter(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    result, key = xp.asarray(x, copy=True), _key(indices)
    result[key] = sizes.reshape(updates, (*indices.shape[:-1], *x.shape[len(key) :]))
    return result


@op("TensorScatterAdd")
def scatter_add(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    result, key = xp.asarray(x, copy=True), _key(indices)
    gnp.add.at(result, key, sizes.reshape(updates, (*indices.shape[:-1], *x.shape[len(key) :])))
    return result


@op("ScatterNd")
def scatter_into_zeros(indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    return scatter_add(xp.zeros(numbers(shape, "shape"), dtype=updates.dtype), indices, updates)


@op("UnsortedSegmentSum")
def segment_sum(x: Tensor, segments: Tensor, count: Tensor) -> Tensor:
    """Rows whose segment is negative are dropped."""
    sums = xp.zeros((number(count, "number of segments") + 1, *x.shape[segments.ndim :]), dtype=x.dtype)
    return scatter_add(sums, xp.maximum(segments + 1, 0)[..., None], x)[1:]


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Tensor:
    x = xp.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    times, ends = xp.arange(x.shape[1]), sizes.reshape(from_start(lengths), (x.shape[0], 1))
    found = x[xp.arange(x.shape[0])[:, None], xp.where(times < ends, ends - 1 - times, times)]
    return xp.moveaxis(found, (0, 1), (batch_dim, seq_dim))


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int) -> Tensor:
    return xp.moveaxis(xp.where(indices[..., None] == xp.arange(number(depth, "depth")), on, off), -1, axis)


@op("TopKV2")
def top_k(x: Tensor, k: Tensor, *, sorted: bool, index_type: DType = xp.int32) -> tuple[Tensor, Tensor]:
    """Without `sorted` any order will do."""
    count, order = number(k, "k"), xp.argsort(x, axis=-1, descending=True, stable=True)
    places = sizes.with_size(sizes.sliced(order, -1, 0, count), -1, count)
    return xp.take_along_axis(x, places, axis=-1), xp.astype(places, index_type)
