"""Gathers, scatters, and the ops that pick elements by their values."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from .... import numpy as gnp
from ...._api import standard as xp
from ...._core import dtypes, shapes
from ...._core.symbolic import same
from ...._core.tensor import Tensor
from ...._importing import known, sizes
from ...._importing.known import number
from ..table import op

_Key: TypeAlias = tuple[Tensor, ...]


@op("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = shapes.as_axis("Gather", axis, x.ndim)
    if (place := known.constant(indices)) is not None and type(x.shape[axis]) is int:  # a view, which can be fused
        return xp.expand_dims(x[(*[slice(None)] * axis, place)], tuple(range(axis, axis + indices.ndim)))
    return xp.take(x, indices, axis=axis)


def _counts(indices: Tensor, axes: int) -> list[Tensor]:
    """For each of the first axes, the place along it, in a shape that broadcasts with the indices."""
    return [xp.arange(n)[(..., *[None] * (indices.ndim - 1 - axis))] for axis, n in enumerate(indices.shape[:axes])]


def _along(x: Tensor, indices: Tensor, axis: int) -> _Key:
    """The indices may be shorter than `x` along the other axes."""
    if indices.ndim != x.ndim:
        raise ValueError(f"its data has shape {x.shape}, and its indices {indices.shape}")
    key = _counts(indices, x.ndim)
    key[axis] = indices
    return tuple(key)


def _rows(indices: Tensor, batch_dims: int = 0) -> _Key:
    if type(indices.shape[-1]) is not int:
        raise known.NeedsValues(f"the last size of its indices, {indices.shape[-1]}, is open")
    columns = [indices[..., place] for place in range(indices.shape[-1])]
    return *(_counts(columns[0], batch_dims) if columns else ()), *columns


def _scattered(x: Tensor, key: _Key, updates: Tensor, reduction: str) -> Tensor:
    result = xp.asarray(x, copy=True)
    if reduction == "none":
        result[key] = updates
    elif reduction == "mean":
        wide = dtypes.widened(x.dtype) if dtypes.is_inexact(x.dtype) else np.dtype(f"{x.dtype.kind}8")
        sums = _scattered(xp.astype(x, wide), key, xp.astype(updates, wide), "add")
        counts = _scattered(xp.ones_like(sums), key, xp.ones((), dtype=wide), "add")
        return xp.astype(sums / counts if dtypes.is_inexact(wide) else sums // counts, x.dtype)
    else:
        {"add": gnp.add, "mul": gnp.multiply, "max": gnp.maximum, "min": gnp.minimum}[reduction].at(
            result, key, updates
        )
    return result


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x[_along(x, indices, axis)]


@op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if same(indices.shape[-1], 0):
        spread = x[(*[slice(None)] * batch_dims, *[None] * (indices.ndim - 1 - batch_dims))]
        return sizes.broadcast_to(spread, (*indices.shape[:-1], *x.shape[batch_dims:]))
    return x[_rows(indices, batch_dims)]


@op("ScatterElements", "Scatter")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    indices, updates = sizes.matching([indices, updates])
    return _scattered(x, _along(x, indices, axis), updates, reduction)


@op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if same(indices.shape[-1], 0):
        return scatter_nd(x[None], xp.zeros((*indices.shape[:-1], 1), dtype=xp.int64), updates, reduction=reduction)[0]
    key = _rows(indices)
    return _scattered(x, key, sizes.reshape(updates, (*indices.shape[:-1], *x.shape[len(key) :])), reduction)


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    cache, update = (xp.moveaxis(x, axis, 1) for x in sizes.matching([cache, update], but=axis))
    batch, length = update.shape[:2]
    places = xp.arange(length) + (0 if starts is None else sizes.reshape(starts, (batch, 1)))
    places = {"linear": places, "circular": places % cache.shape[1]}[mode]
    return xp.moveaxis(_scattered(cache, (xp.arange(batch)[:, None], places), update, "none"), 1, axis)


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    x = xp.moveaxis(x, (batch_axis, time_axis), (0, 1))
    times, ends = xp.arange(x.shape[1]), sizes.reshape(lengths, (x.shape[0], 1))
    found = x[xp.arange(x.shape[0])[:, None], xp.where(times < ends, ends - 1 - times, times)]
    return xp.moveaxis(found, (0, 1), (batch_axis, time_axis))


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, places = number(xp.astype(depth, xp.int64), "depth"), xp.astype(indices, xp.int64)[..., None]
    is_hot = xp.where(places < 0, places + count, places) == xp.arange(count)
    return xp.moveaxis(xp.where(is_hot, values[1], values[0]), -1, axis)


@op("TopK")
def top_k(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    count, order = number(k, "k"), xp.argsort(x, axis=axis, descending=bool(largest), stable=True)
    places = sizes.with_size(sizes.sliced(order, axis, 0, count), axis, count)
    return xp.take_along_axis(x, places, axis=axis), places


@op("NonZero", shaped_by_values=True)
def nonzero(x: Tensor) -> Tensor:
    return xp.stack(xp.nonzero(x)) if x.ndim else xp.zeros((0, int(bool(x))), dtype=xp.int64)


@op("Compress", shaped_by_values=True)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return xp.take(x, xp.nonzero(condition)[0], axis=axis)


@op("Unique", shaped_by_values=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    values, firsts, inverse, counts = gnp.unique(x, True, True, True, axis)
    if sorted:
        return values, firsts, xp.reshape(inverse, -1), counts
    order = xp.argsort(firsts)
    inverse = xp.argsort(order)[xp.reshape(inverse, -1)]
    return xp.take(values, order, axis=axis or 0), firsts[order], inverse, counts[order]
