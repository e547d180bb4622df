"""Sets and orderings. The size of a set depends on values, so the functions that return one wait for the device."""

from __future__ import annotations

import math
from typing import Any

from .._api import standard as xp
from .._api.manipulation import flattened
from .._api.operands import TensorLike, tensor
from .._core import shapes
from .._core.op import Primitive
from .._core.shapes import ShapeLike
from .._core.tensor import Tensor
from .._ops import basic, ordering, views
from ._statistics import tensors


def lexsort(keys: TensorLike, axis: int = -1) -> Tensor:
    """The indices that sort by the last key, with ties settled by the one before it, and so on."""
    # The keys of a list keep their own dtypes, since a common one might merge large integers.
    given = tensors("lexsort", *keys) if isinstance(keys, (list, tuple)) else list(tensor(keys))
    if not given:
        raise TypeError("lexsort: at least one key is required")
    if len(found := shapes.distinct(given)) > 1:
        raise ValueError(f"lexsort: the keys have different shapes, {found}")
    if not given[0].ndim:
        return xp.zeros((), dtype=xp.int64, device=given[0].device)[()]
    axis = shapes.as_axis("lexsort", axis, given[0].ndim)
    order = xp.argsort(given[0], axis=axis)
    for key in given[1:]:
        order = xp.take_along_axis(order, xp.argsort(xp.take_along_axis(key, order, axis=axis), axis=axis), axis=axis)
    return order


def unique(
    ar: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct values, or the distinct slices along an axis, always in ascending order.

    The three flags add their first places, the indices that rebuild the input, and their counts. It waits for the
    device, and cannot be traced.
    """
    x = tensor(ar)
    along = 0 if axis is None else shapes.as_axis("unique", axis, x.ndim)
    items = flattened(x) if axis is None else x
    size = items.shape[along]
    order = None
    if items.ndim > 1:
        rows = xp.reshape(xp.moveaxis(items, along, 0), (size, math.prod(shapes.without(items.shape, [along]))))
        order = lexsort(rows.T[::-1]) if rows.size else xp.arange(size, device=x.device)
        ordered = rows[order]
        differs = xp.any(ordered[1:] != ordered[:-1], axis=1)
    else:
        order = xp.argsort(items) if return_index or return_inverse else None
        ordered = xp.sort(items) if order is None else items[order]
        differs = ordered[1:] != ordered[:-1]
        if equal_nan:  # NaN sorts last, so whatever follows one is another
            differs &= ordered[:-1] == ordered[:-1]
    new = xp.concat([xp.ones(min(size, 1), dtype=xp.bool, device=x.device), differs])
    (starts,) = xp.nonzero(new)
    results = [ordered[starts] if order is None else xp.take(items, order[starts], axis=along)]
    if order is not None and return_index:
        results.append(order[starts])
    if order is not None and return_inverse:
        inverse = xp.empty_like(order)
        inverse[order] = xp.cumulative_sum(new) - 1
        results.append(xp.reshape(inverse, x.shape) if axis is None else inverse)
    if return_counts:
        results.append(xp.diff(starts, append=size))
    return tuple(results) if len(results) > 1 else results[0]


def isin(
    element: TensorLike,
    test_elements: TensorLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Tensor:
    """Whether each element is among `test_elements`. It sorts and searches, whatever the `kind`."""
    if kind not in (None, "sort", "table"):
        raise ValueError(f"isin: kind must be None, 'sort' or 'table', not {kind!r}")
    return xp.isin(element, test_elements, invert=invert)


def _distinct(name: str, ar1: TensorLike, ar2: TensorLike, assume_unique: bool) -> list[Tensor]:
    return [flattened(x) if assume_unique else unique(x) for x in tensors(name, ar1, ar2)]


def intersect1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The sorted values that are in both, and with `return_indices`, their first places in each.

    It waits for the device, and cannot be traced.
    """
    a, b = map(flattened, tensors("intersect1d", ar1, ar2))
    values, places = unique(a, return_index=True)
    (shared,) = xp.nonzero(xp.isin(values, b))
    common = xp.astype(values[shared], xp.result_type(a, b), copy=False)
    if not return_indices:
        return common
    order = xp.argsort(b)
    return common, places[shared], order[xp.searchsorted(b[order], common)]


def union1d(ar1: TensorLike, ar2: TensorLike) -> Tensor:
    """The sorted values that are in either. It waits for the device, and cannot be traced."""
    values: Tensor = unique(xp.concat(tensors("union1d", ar1, ar2), axis=None))
    return values


def setdiff1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The values of the first that are not in the second: sorted, or with `assume_unique`, as they come.

    It waits for the device, and cannot be traced.
    """
    a, b = _distinct("setdiff1d", ar1, ar2, assume_unique)
    return a[xp.isin(a, b, invert=True)]


def setxor1d(ar1: TensorLike, ar2: TensorLike, assume_unique: bool = False) -> Tensor:
    """The sorted values that are in just one of the two. It waits for the device, and cannot be traced."""
    values, counts = xp.unique_counts(xp.concat(_distinct("setxor1d", ar1, ar2, assume_unique)))
    return values[counts == 1]


def _partitioned(
    op: Primitive[Tensor], a: TensorLike, kth: ShapeLike, axis: int | None, kind: str, order: None
) -> Tensor:
    name = op.name.rpartition(".")[2]
    if kind != "introselect":
        raise ValueError(f"{name}: kind must be 'introselect', not {kind!r}")
    if order is not None:
        raise ValueError(f"{name}: a tensor has no fields to order by")
    x = flattened(tensor(a)) if axis is None else tensor(a)
    axis = shapes.as_axis(name, axis or 0, x.ndim)
    for place in shapes.integers(kth):
        if x.size and not -x.shape[axis] <= place < x.shape[axis]:
            raise ValueError(f"{name}: kth {place} is out of bounds for an axis of size {x.shape[axis]}")
    if type(length := x.shape[axis]) is not int:  # an open size
        return (xp.sort if op is ordering.partition else xp.argsort)(x, axis=axis)
    places = tuple(sorted({place % length for place in shapes.integers(kth)})) if length else ()
    found = op(views.moved(x, axis, x.ndim - 1), kth=places)
    return found if axis == x.ndim - 1 else basic.copy(views.moved(found, x.ndim - 1, axis))


def partition(
    a: TensorLike, kth: ShapeLike, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Tensor:
    """A copy with the `kth` elements in their sorted places, and none larger before them."""
    return _partitioned(ordering.partition, a, kth, axis, kind, order)


def argpartition(
    a: TensorLike, kth: ShapeLike, axis: int | None = -1, kind: str = "introselect", order: None = None
) -> Tensor:
    """Indices that partition along an axis."""
    return _partitioned(ordering.argpartition, a, kth, axis, kind, order)
