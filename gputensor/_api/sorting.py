"""Sorting and set functions. The sizes of sets depend on values, so those functions wait for the device."""

from __future__ import annotations

from typing import NamedTuple

from .._core import dtypes, shapes
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic, folds, indexing, ordering, views
from .manipulation import flattened
from .operands import TensorLike, beside, device_of, tensor, together


def _restored(result: Tensor, axis: int) -> Tensor:
    return result if axis == result.ndim - 1 else basic.copy(views.moved(result, result.ndim - 1, axis))


def argsort(x: TensorLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort along an axis. Equal elements always keep their order, and NaN counts as largest."""
    x = tensor(x)
    axis = shapes.as_axis("argsort", axis, x.ndim)
    lines = views.moved(x, axis, x.ndim - 1)
    if descending:  # reversed before and after, which keeps equal elements in order
        return _restored(x.shape[axis] - 1 - ordering.argsort(lines[..., ::-1])[..., ::-1], axis)
    return _restored(ordering.argsort(lines), axis)


def sort(x: TensorLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements in order along an axis. NaN counts as largest."""
    x = tensor(x)
    axis = shapes.as_axis("sort", axis, x.ndim)
    result = ordering.sort(views.moved(x, axis, x.ndim - 1))
    return basic.copy(views.moved(result[..., ::-1], x.ndim - 1, axis)) if descending else _restored(result, axis)


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _starts_run(ordered: Tensor) -> Tensor:
    first = basic.filled(True, (min(ordered.size, 1),), dtypes.bool_, ordered.device)
    return indexing.concat(first, ordered[1:] != ordered[:-1], axis=0)


def _lengths(starts: Tensor, total: int) -> Tensor:
    ends = indexing.concat(starts, basic.filled(total, (1,), dtypes.int64, starts.device), axis=0)
    return ends[1:] - starts


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct values, in ascending order. Every NaN is distinct."""
    ordered = ordering.sort(flattened(tensor(x)))
    return ordered[_starts_run(ordered)]


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    ordered = ordering.sort(flattened(tensor(x)))
    starts = indexing.nonzero(_starts_run(ordered))
    return UniqueCounts(ordered[starts], _lengths(starts, ordered.size))


def unique_all(x: TensorLike, /) -> UniqueAll:
    """The distinct values, their first places in the flattened tensor, the indices that rebuild it, and counts."""
    x = tensor(x)
    flat = flattened(x)
    order = ordering.argsort(flat)
    ordered = flat[order]
    new = _starts_run(ordered)
    starts, inverse = indexing.nonzero(new), basic.blank(flat.shape, dtypes.int64, x.device)
    ranks = folds.running_total(new, axis=0, dtype=dtypes.int64) - 1
    indexing.scatter(inverse, ranks, order, axis=0, combine=None, unique=True)
    return UniqueAll(ordered[starts], order[starts], views.reshaped(inverse, x.shape), _lengths(starts, x.size))


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The distinct values, and the indices into them that rebuild the tensor."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def isin(x1: TensorLike, x2: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is among those of `x2`, or with `invert`, is not."""
    device = device_of(x1, x2)
    x1, x2 = beside("isin", x1, device), flattened(beside("isin", x2, device))
    if same(x2.size, 0):
        return basic.filled(invert, x1.shape, dtypes.bool_, device)
    if {x1.dtype.kind, x2.dtype.kind} == {"i", "u"}:  # their common dtype may be a float, so search in that of x2
        values = basic.cast(x1, x2.dtype)
        found = ordering.contains(values, x2) & (values == x1)
    else:
        found = ordering.contains(*together("isin", (x1, x2)))
    return ~found if invert else found
