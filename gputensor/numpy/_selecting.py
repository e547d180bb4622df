"""Finding, sorting, taking and putting elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal

from .._api import creation, manipulation, searching, sorting, subscripts, updates
from .._api.conversion import converted
from .._api.operands import TensorLike, beside, device_of, tensor, together, weak_type
from .._core import dtypes, shapes
from .._core.scalar import Fault
from .._core.settings import using
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic, indexing, ordering, views
from ._common import Arrays, Out, check_casting, deliver, tensors, true_places, writing
from ._grids import as_places, confined
from ._shaping import ravel, resize
from ._ufunc import as_mask

_NO_SUCH_CHOICE = Fault(ValueError, "choose: an index names none of the choices")
_NO_VALUES = Fault(ValueError, "place: there are no values to write")
_OUTSIDE = Fault(IndexError, "an index is out of bounds for the flattened tensor")


def where(condition: TensorLike, x: TensorLike | None = None, y: TensorLike | None = None, /) -> Any:
    """`x` where the condition is nonzero and `y` elsewhere. With only a condition, `nonzero`.

    A number that the result's dtype cannot hold is an `OverflowError`, where NumPy wraps it.
    """
    if x is None and y is None:
        return searching.nonzero(condition)
    if x is None or y is None:
        raise ValueError("where: give both x and y, or neither")
    return searching.where(condition, x, y)


def nonzero(a: TensorLike) -> tuple[Tensor, ...]:
    """The indices of the nonzero elements, one vector for each axis. It waits for the device, and cannot be traced."""
    return searching.nonzero(a)


def flatnonzero(a: TensorLike) -> Tensor:
    """The places of the nonzero elements in the flattened tensor. It waits for the device, and cannot be traced."""
    return searching.nonzero(ravel(a))[0]


def argwhere(a: TensorLike) -> Tensor:
    """The indices of the nonzero elements, one row for each. It waits for the device, and cannot be traced."""
    x = tensor(a)
    return manipulation.stack(searching.nonzero(x), axis=1) if x.ndim else flatnonzero(x)[:, None][:, :0]


def _lines(
    name: str, a: TensorLike, axis: int | None, kind: str | None, order: None, stable: bool | None
) -> tuple[Tensor, int]:
    if kind is not None and stable is not None:
        raise ValueError(f"{name}: give kind or stable, not both")
    if kind is not None and kind[:1].lower() not in ("q", "m", "h", "s"):
        raise ValueError(f"{name}: kind must be 'quicksort', 'mergesort', 'heapsort' or 'stable', not {kind!r}")
    if order is not None:
        raise ValueError(f"{name}: order names fields, and a tensor has none")
    return (ravel(a), 0) if axis is None else (tensor(a), axis)


def sort(
    a: TensorLike, axis: int | None = -1, kind: str | None = None, order: None = None, *, stable: bool | None = None
) -> Tensor:
    """The elements in order along an axis, with NaN last. Every `kind` gives the same."""
    x, axis = _lines("sort", a, axis, kind, order, stable)
    return sorting.sort(x, axis=axis)


def argsort(
    a: TensorLike, axis: int | None = -1, kind: str | None = None, order: None = None, *, stable: bool | None = None
) -> Tensor:
    """The indices that sort along an axis. Every `kind` is stable."""
    x, axis = _lines("argsort", a, axis, kind, order, stable)
    return sorting.argsort(x if x.ndim else ravel(x), axis=axis)


def sort_complex(a: TensorLike) -> Tensor:
    """The elements as complex numbers, in order along the last axis."""
    x = sort(a)
    small = x.dtype == dtypes.complex64 or (x.dtype.kind in "iu" and x.itemsize < 4)
    return basic.cast(x, dtypes.complex64 if small else dtypes.complex128)


def searchsorted(
    a: TensorLike, v: TensorLike, side: Literal["left", "right"] = "left", sorter: TensorLike | None = None
) -> Tensor:
    """Where each of `v` would go in the ascending vector `a`, or in `a[sorter]`."""
    return searching.searchsorted(a, v, side=side, sorter=sorter)


def take(a: TensorLike, indices: TensorLike, axis: int | None = None, out: Out = None, mode: str = "raise") -> Tensor:
    """The slices at these indices along an axis, or the elements of the flattened tensor.

    The indices must be integers. One out of range is an `IndexError`, which a GPU raises at the next wait.
    """
    x, index = tensors("take", a, indices)
    size = x.size if axis is None else x.shape[shapes.as_axis("take", axis, x.ndim)]
    return deliver("take", searching.take(x, confined("take", index, size, mode), axis=axis), out)


def take_along_axis(arr: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """From each line along an axis, the elements at that line's own indices."""
    x, index = tensors("take_along_axis", arr, indices)
    if index.dtype == dtypes.bool_:
        raise IndexError("take_along_axis: the indices must be integers; to select by a mask, use arr[mask]")
    return searching.take_along_axis(ravel(x) if axis is None else x, index, axis=axis or 0)


def compress(condition: TensorLike, a: TensorLike, axis: int | None = None, out: Out = None) -> Tensor:
    """The slices along an axis for which a vector is nonzero.

    A condition that is a tensor waits for the device, and cannot be traced.
    """
    mask, x = tensors("compress", condition, a)
    if mask.ndim != 1:
        raise ValueError(f"compress: the condition must be a vector, not of shape {mask.shape}")
    return take(x, true_places("compress", condition, mask), axis, out)


def extract(condition: TensorLike, arr: TensorLike) -> Tensor:
    """The elements where the condition is nonzero, with both flattened.

    A condition that is a tensor waits for the device, and cannot be traced.
    """
    mask, x = tensors("extract", condition, arr)
    return take(x, true_places("extract", condition, ravel(mask)))


def choose(a: TensorLike, choices: Arrays, out: Out = None, mode: str = "raise") -> Tensor:
    """Each element from the choice that `a` names for it. All of them broadcast.

    With the mode "raise", naming no choice is a `ValueError`. A GPU raises that at the next wait.
    """
    options = list(choices)
    if not options:
        raise ValueError("choose: there must be at least one choice")
    device = device_of(a, *options)
    index = confined("choose", beside("choose", a, device), len(options), mode)
    index = basic.require((index >= 0) & (index < len(options)), index, fault=_NO_SUCH_CHOICE)
    with using(device):
        index, *spread = manipulation.broadcast_arrays(index, *together("choose", options))
    stacked = manipulation.stack(spread)
    return deliver("choose", indexing.gather(stacked, *ordering.open_grid(stacked, 0, index), axis=0), out, "unsafe")


def select(condlist: Sequence[TensorLike], choicelist: Sequence[TensorLike], default: TensorLike = 0) -> Tensor:
    """Each element from the choice of the first condition that holds there, or else the default."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select: expected as many choices as conditions, and at least one")
    with using(device_of(*condlist, *choicelist, default)):
        result, *choices = together("select", [default, *choicelist])
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = basic.where(as_mask("select", beside("select", condition, result.device), result), choice, result)
    return result


def diagonal(a: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A read-only view of a diagonal of two axes, as the last axis."""
    x = tensor(a)
    if x.ndim < 2:
        raise ValueError(f"diagonal: expected two or more dimensions, got shape {x.shape}")
    result = _diagonal(manipulation.moveaxis(x, shapes.as_axes("diagonal", (axis1, axis2), x.ndim), (-2, -1)), offset)
    return result._freeze()


def _diagonal(x: Tensor, k: int) -> Tensor:
    k = operator.index(k)
    return views.diagonal(x[..., k:] if k >= 0 else x[..., -k:, :])


def diag(v: TensorLike, k: int = 0) -> Tensor:
    """The `k`th diagonal of a matrix, or a matrix with a vector on its `k`th diagonal."""
    x = tensor(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: expected a vector or a matrix, got shape {x.shape}")
    if x.ndim == 2:
        return diagonal(x, k)
    result = creation.zeros((x.size + abs(operator.index(k)),) * 2, dtype=x.dtype, device=x.device)
    _diagonal(result, k)[...] = x
    return result


def diagflat(v: TensorLike, k: int = 0) -> Tensor:
    """A matrix with the flattened tensor on its `k`th diagonal."""
    return diag(ravel(v), k)


def _values(name: str, values: TensorLike, x: Tensor) -> Tensor:
    return ravel(converted(beside(name, values, x.device, x.dtype), x.dtype))


def flat_key(x: Tensor, places: Tensor) -> tuple[Tensor, ...]:
    """The index of a tensor with at least one axis, for places in its flattened form."""
    places = basic.require((places >= -x.size) & (places < x.size), places, fault=_OUTSIDE)
    return tuple(subscripts.unravel(places, x.shape))


def write_flat(name: str, x: Tensor, places: Tensor, values: TensorLike) -> None:
    """Writes values, repeated as often as it takes, at places of the flattened tensor."""
    x, values = x if x.ndim else x[None], _values(name, values, x)
    if not same(values.size, 0):
        x[flat_key(x, ravel(places))] = values if same(values.size, 1) else resize(values, places.size)


def put(a: Tensor, ind: TensorLike, v: TensorLike, mode: str = "raise") -> None:
    """Writes values, repeated as often as it takes, at places of the flattened tensor."""
    with writing("put", a, ind, v) as x:
        write_flat("put", x, confined("put", beside("put", ind, x.device), x.size, mode), v)


def put_along_axis(arr: Tensor, indices: TensorLike, values: TensorLike, axis: int | None) -> None:
    """Writes into each line along an axis, at that line's own indices."""
    name = "put_along_axis"
    with writing(name, arr, indices, values) as x:
        if (index := beside(name, indices, x.device)).dtype == dtypes.bool_ and axis is not None:
            raise IndexError(f"{name}: the indices must be integers; to write through a mask, assign to arr[mask]")
        index = as_places(name, index)
        if index.ndim != (1 if axis is None else x.ndim):
            raise ValueError(f"{name}: the indices, of shape {index.shape}, have the wrong number of dimensions")
        if axis is None:
            write_flat(name, x, index, values)
        else:
            x[tuple(ordering.open_grid(x, shapes.as_axis(name, axis, x.ndim), index))] = values


def _full_mask(name: str, mask: TensorLike, x: Tensor) -> Tensor:
    mask = basic.cast(beside(name, mask, x.device), dtypes.bool_)
    if mask.size != x.size:
        raise ValueError(f"{name}: the mask has {mask.size} elements, and the tensor {x.size}")
    return views.reshaped(mask, x.shape)


def putmask(a: Tensor, /, mask: TensorLike, values: TensorLike) -> None:
    """Where the mask holds, writes what the values, repeated to the size of `a`, have in that place."""
    with writing("putmask", a, mask, values) as x:
        mask, values = _full_mask("putmask", mask, x), _values("putmask", values, x)
        if values.size:
            updates.compute_into(basic.where, x, (mask, resize(values, x.shape), x))


def place(arr: Tensor, mask: TensorLike, vals: TensorLike) -> None:
    """Writes the values in turn, repeated as often as it takes, where the mask holds."""
    with writing("place", arr, mask, vals) as x:
        mask, values = _full_mask("place", mask, x), _values("place", vals, x)
        if values.size:
            turns = views.reshaped((mask.cumsum() - 1) % values.size, x.shape)
            updates.compute_into(basic.where, x, (mask, values[turns], x))
        else:
            basic.require(~mask, mask, fault=_NO_VALUES)


def copyto(dst: Tensor, src: TensorLike, casting: str = "same_kind", where: TensorLike = True) -> None:
    """Copies values, which are broadcast, into a tensor."""
    with writing("copyto", dst, src, where) as x:
        kind = weak_type(src)
        values = beside("copyto", src, x.device, kind and dtypes.result_type([x.dtype, kind]))  # type: ignore[arg-type]
        check_casting("copyto", values.dtype, x.dtype, casting)
        if where is True:
            x[...] = values
        else:
            updates.compute_into(basic.where, x, (as_mask("copyto", where, x), converted(values, x.dtype), x))


def fill_diagonal(a: Tensor, val: TensorLike, wrap: bool = False) -> None:
    """Writes values, repeated as often as it takes, on the main diagonal. `wrap` starts again below a tall matrix's."""
    with writing("fill_diagonal", a, val) as x:
        if x.ndim < 2 or (x.ndim > 2 and any(size != x.shape[0] for size in x.shape)):
            raise ValueError(f"fill_diagonal: expected a matrix, or axes of one length, got shape {x.shape}")
        values = _values("fill_diagonal", val, x)
        if wrap and x.ndim == 2:
            write_flat("fill_diagonal", x, creation.arange(0, x.size, x.shape[1] + 1, device=x.device), values)
        elif values.size:
            line = x
            while line.ndim > 1:
                line = views.diagonal(line)
            line[...] = values if same(values.size, 1) else resize(values, line.shape)
