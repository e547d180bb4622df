"""`x[key]` and `x[key] = value`, by NumPy's rules."""

from __future__ import annotations

import math
import operator
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from .._core import dtypes, shapes
from .._core.device import cpu
from .._core.dispatch import active_transforms, is_concrete
from .._core.dtypes import HostArray
from .._core.scalar import Fault
from .._core.symbolic import SymNumber, free_symbols, same, smaller, surely
from .._core.tensor import READ_ONLY, Tensor, TensorLike, constant
from .._ops import basic, folds, indexing, ordering, views
from .._ops.views import Key
from .conversion import as_element, converted, first_tensor
from .operands import beside
from .updates import compute_into

_IndexArray: TypeAlias = Tensor | HostArray
_KeyEntry: TypeAlias = int | slice | EllipsisType | _IndexArray | None

_ALL = slice(None)
_BOUNDS = (int, type(None))
_MISCOUNTED = Fault(ValueError, "assign: the mask does not select as many places as there are values")


def _slice(part: slice) -> slice:
    bounds = [end if end is None else shapes.as_size(end) for end in (part.start, part.stop, part.step)]
    if bounds[2] == 0:
        raise ValueError("slice step cannot be zero")
    return slice(*bounds)


def _entry(x: Tensor, entry: Any) -> _KeyEntry:
    """An int, a slice, None, the ellipsis, or an array of integers or booleans: a tensor, or NumPy's on the host."""
    if type(entry) is int or entry is None or entry is ...:
        return entry
    if type(entry) is slice:
        return _slice(entry)
    if isinstance(entry, SymNumber):
        entry = beside("index", entry, x._device)
        entry._mark_scalar()
    if isinstance(entry, np.integer) or (hasattr(entry, "__index__") and not hasattr(entry, "ndim")):
        return np.asarray(entry) if type(entry) is bool else operator.index(entry)
    if first_tensor(entry) is not None or hasattr(entry, "__cuda_array_interface__"):
        array: _IndexArray = beside("index", entry, x._device)
    else:
        array = np.asarray(entry)
        if not array.size and not isinstance(entry, np.ndarray):
            array = array.astype(np.int64)
    if array.dtype.kind not in "biu":
        what = f"an array of {array.dtype}" if array.ndim else repr(entry)
        raise IndexError(f"an index is an integer, a slice, None, ..., or an array of integers or booleans, not {what}")
    return array


def _is_array(entry: _KeyEntry) -> TypeGuard[_IndexArray]:
    return isinstance(entry, (Tensor, np.ndarray))


def _axes_taken(entry: _KeyEntry) -> int:
    if entry is None or entry is ...:
        return 0
    return entry.ndim if _is_array(entry) and entry.dtype == dtypes.bool_ else 1


class _Selection(NamedTuple):
    """A view, and index tensors for its consecutive axes from `axis`."""

    view: Tensor
    indices: list[Tensor]
    axis: int
    unique: bool


def _parse(x: Tensor, key: object) -> tuple[list[_KeyEntry], int]:
    """The key's entries, and the number of axes that they leave to the ellipsis."""
    entries = [_entry(x, entry) for entry in (key if isinstance(key, tuple) else (key,))]
    if sum([entry is ... for entry in entries]) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    spare = x.ndim - sum(map(_axes_taken, entries))
    if spare < 0:
        raise IndexError(f"too many indices: the tensor has {x.ndim} dimensions, and {x.ndim - spare} were given")
    return entries, spare


def _basic_key(entries: list[Any], spare: int) -> Key:
    return tuple([part for entry in entries for part in ([_ALL] * spare if entry is ... else [entry])])


def _check_mask(mask: _IndexArray, shape: shapes.Shape) -> None:
    if not same(mask.shape, shape) and mask.size:
        raise IndexError(f"a boolean index of shape {mask.shape} does not match the dimensions {shape} that it indexes")


def _true_places(x: Tensor, mask: _IndexArray) -> Tensor:
    if isinstance(mask, Tensor):
        return indexing.nonzero(views.reshaped(mask, (mask.size,)))
    return beside("index", np.flatnonzero(mask), x._device)


def unravel(places: Tensor, shape: shapes.Shape) -> list[Tensor]:
    indices = []
    for size in shape[:0:-1]:
        size = 1 if same(size, 0) else size
        indices.append(places % size)
        places = places // size
    return [places, *reversed(indices)]


def _select(x: Tensor, entries: list[_KeyEntry], spare: int) -> _Selection:
    key: list[_KeyEntry] = []
    arrays: list[tuple[_IndexArray, int, int]] = []  # each with its first axis in the view, and in x
    made = taken = 0
    for entry in entries:
        parts: list[_KeyEntry] = [_ALL] * spare if entry is ... else [entry]
        if _is_array(entry):
            arrays.append((entry, made, taken))
            parts = [_ALL] * count if (count := _axes_taken(entry)) else [None]
        key += parts
        made += sum([type(part) is not int for part in parts])
        taken += sum([part is not None for part in parts])
    view = x if all(part is _ALL for part in key) else views.index.dispatch((x,), {"key": tuple(key)})

    indices: list[Tensor] = []
    axes: list[int] = []
    for array, axis, source in arrays:
        if array.dtype != dtypes.bool_:
            if isinstance(array, np.ndarray) and x._device is not cpu():  # on the host the error can be immediate
                indexing.check_bounds(array.astype(np.int64, copy=False), source, view.shape[axis])
            found = [as_element(beside("index", array, x._device), dtypes.int64)]
        else:
            covered = view.shape[axis : axis + max(array.ndim, 1)]
            _check_mask(array, covered[: array.ndim])
            merged = (*view.shape[:axis], math.prod(covered), *view.shape[axis + len(covered) :])
            if len(arrays) == 1 and len(covered) > 1 and views.can_reshape(view, merged):
                view, covered = views.reshape(view, shape=merged), merged[axis : axis + 1]
            found = unravel(_true_places(x, array), covered)
        indices += found
        axes += range(axis, axis + len(found))

    # If anything stands between the arrays and integers, their dimensions come first in the result.
    picking = [place for place, entry in enumerate(entries) if _is_array(entry) or type(entry) is int]
    unique = len(arrays) == 1 and arrays[0][0].dtype == dtypes.bool_
    if picking[-1] - picking[0] < len(picking):
        return _Selection(view, indices, axes[0], unique)
    order = (*axes, *shapes.without(tuple(range(view.ndim)), axes))
    return _Selection(views.permute_dims(view, axes=order), indices, 0, unique)


def _is_scalar_index(entry: _KeyEntry) -> bool:
    return isinstance(entry, Tensor) and entry._is_scalar and entry.dtype.kind in "iu"


def _plain(key: object) -> tuple[Any, bool]:
    """The key as the `index` op takes it, if it needs no parsing, and whether it holds only integers."""
    integers = True
    for entry in (key := key if type(key) is tuple else (key,)):
        if type(entry) is not int:
            integers = False
            if (
                type(entry) is not slice
                or entry.step is not None
                or not (type(entry.start) in _BOUNDS and type(entry.stop) in _BOUNDS)
            ):
                return None, False
    return key, integers


def _at_scalars(x: Tensor, entries: list[_KeyEntry], spare: int) -> Tensor:
    """A copy of what the view would show. Its axes are in the same order, since scalars bring none."""
    view, indices, axis, _ = _select(x, entries, spare)
    result = indexing.gather(view, *indices, axis=axis)
    result._with_traits(x._traits & READ_ONLY)
    for transform in active_transforms():
        transform.stand_in(result, x)
    return result


def _view(x: Tensor, given: Key) -> Tensor:
    """An open stop on a fixed axis, as in `table[:n]`, is taken to lie inside it."""
    key, axis = list(given), 0
    lengths: dict[int, int] = {}
    for place, entry in enumerate(key):
        if type(entry) is slice and free_symbols(entry.stop) and type(size := x.shape[axis]) is int:
            start, step = 0 if entry.start is None else entry.start, entry.step or 1
            if step > 0 and surely(0, start) and surely(start, entry.stop):
                key[place] = slice(smaller(start, size), smaller(entry.stop, size), entry.step)
                lengths[sum(type(each) is not int for each in key[:place])] = (entry.stop - start + step - 1) // step
        axis += entry is not None
    view = views.index.dispatch((x,), {"key": tuple(key)})
    return views.respelled(view, tuple(lengths.get(n, size) for n, size in enumerate(view.shape))) if lengths else view


def read(x: Tensor, key: Any) -> Tensor:
    if type(key) is int:
        plain, integers = (key,), True
    else:
        plain, integers = _plain(key)
    if plain is not None:
        if integers and len(plain) == x._array.ndim:
            return indexing.element.dispatch((x,), {"key": plain})
        return views.index.dispatch((x,), {"key": plain})
    entries, spare = _parse(x, key)
    one_element = not spare and all(type(entry) is int or _is_scalar_index(entry) for entry in entries)
    arrays = [entry for entry in entries if _is_array(entry)]
    # A NumPy scalar selects a view, and for that its value must be known.
    is_view = bool(arrays) and not one_element and all(map(_is_scalar_index, arrays))
    if is_view and not all(map(is_concrete, arrays)):
        return _at_scalars(x, entries, spare)
    if is_view:
        entries, arrays = [int(entry) if _is_array(entry) else entry for entry in entries], []
    if not arrays:
        plain = _basic_key(entries, spare)
        return indexing.element(x, key=plain) if one_element else _view(basic.copy(x) if x._is_scalar else x, plain)
    view, indices, axis, _ = _select(x, entries, spare)
    result = indexing.gather(view, *indices, axis=axis)
    return result._mark_array() if any(entry is ... for entry in entries) else result


def value_for(x: Tensor, value: TensorLike, ndim: int) -> Tensor:
    if type(value) is Tensor:
        if value._array.dtype is x._array.dtype and value._array.ndim <= ndim:
            return value
    elif isinstance(value, (float, int, complex, np.generic, SymNumber)):
        return constant(value, x._array.dtype, x._device)
    value = beside("assign", value, x._device, x._array.dtype)
    extra = value._array.ndim - ndim
    if extra > 0 and value.shape[:extra] == (1,) * extra:
        value = views.reshaped(value, value.shape[extra:])
    return converted(value, x._array.dtype)


def write(x: Tensor, key: object, value: Any) -> None:
    plain, integers = ((key,), True) if type(key) is int else _plain(key)
    if is_parsed := plain is None:
        entries, spare = _parse(x, key)
    is_scalar = type(value) is Tensor and value._is_scalar
    if is_scalar and (plain is not None or all(_is_scalar_index(e) for e in entries if _is_array(e))):
        value = as_element(value, x.dtype)
    if integers and len(plain) == x._array.ndim and not (value := value_for(x, value, 0))._array.ndim:
        return indexing.set_element.dispatch((x, value), {"key": plain})
    if plain is None:
        if any(map(_is_array, entries)):
            return _write_at_arrays(x, entries, spare, value)
        plain = _basic_key(entries, spare)
    whole = plain.count(_ALL) == len(plain) <= x._array.ndim
    target = x if whole else _view(x, plain) if is_parsed else views.index.dispatch((x,), {"key": plain})
    return basic.assign.dispatch((target, value_for(x, value, target._array.ndim)))


def _write_at_arrays(x: Tensor, entries: list[_KeyEntry], spare: int, value: TensorLike) -> None:
    mask = entries[0]
    if len(entries) == 1 and _is_array(mask) and mask.dtype == dtypes.bool_ and mask.shape == x.shape[: mask.ndim]:
        value = value_for(x, value, spare + 1)
        if value.ndim <= spare:  # the same wherever the mask is true, so there is no need to count or to wait
            shapes.check_broadcast("assign", value.shape, x.shape[mask.ndim :])
            mask = views.reshaped(beside("index", mask, x._device), mask.shape + (1,) * spare)
            return compute_into(basic.where, x, (mask, value, x))
    arrays = [entry for entry in entries if _is_array(entry)]
    if len(arrays) == 1 and type(mask := arrays[0]) is Tensor and mask.dtype == dtypes.bool_ and not is_concrete(mask):
        return _write_uncounted(x, entries, spare, mask, value)
    return _scatter(x, _select(x, entries, spare), value, None)


def _write_uncounted(x: Tensor, entries: list[_KeyEntry], spare: int, mask: Tensor, value: TensorLike) -> None:
    """Assignment through a mask that cannot be read. The value's shape says how many places it must select."""
    stand_ins: list[_KeyEntry] = [basic.counting(0, x._device)] * mask.ndim or [np.array(True)]
    spelled = [part for entry in entries for part in (stand_ins if entry is mask else [entry])]
    view, _, axis, _ = _select(x, spelled, spare)
    mask = mask if mask.ndim else mask[None]
    after = view.shape[axis + mask.ndim :]
    _check_mask(mask, view.shape[axis : axis + mask.ndim])
    value = value_for(x, value, axis + 1 + len(after))
    place = value.ndim - 1 - len(after)
    count = value.shape[place] if place >= 0 else 1
    shapes.check_broadcast("assign", value.shape, (*view.shape[:axis], count, *after))
    if same(count, 1):
        if place >= 0:
            value = views.reshaped(value, value.shape[:place] + (1,) * mask.ndim + value.shape[place + 1 :])
        return compute_into(basic.where, view, (views.reshaped(mask, mask.shape + (1,) * len(after)), value, view))
    flat = basic.cast(views.reshaped(mask, (mask.size,)), dtypes.int64)
    totals = folds.running_total(flat, axis=0, dtype=dtypes.int64)
    turns = basic.require(flat.sum() == count, basic.counting(count, x._device), fault=_MISCOUNTED)
    places = unravel(ordering.searchsorted(totals, turns, side="right"), mask.shape)
    return _scatter(x, _Selection(view, places, axis, False), value, None)


def _scatter(x: Tensor, selection: _Selection, value: TensorLike, combine: str | None) -> None:
    view, indices, axis, unique = selection
    value = value_for(x, value, len(indexing.gather.infer(view, *indices, axis=axis).shape))
    indexing.scatter(view, value, *indices, axis=axis, combine=combine, unique=unique)


def accumulate(x: Tensor, key: object, value: TensorLike, combine: str) -> None:
    """`ufunc.at`: combines the value into `x[key]` with the op of this name, once for each time an index occurs."""
    entries, spare = _parse(x, key)
    if not any(map(_is_array, entries)):
        entries.insert(0, np.array(True))
    _scatter(x, _select(x, entries, spare), value, combine)
