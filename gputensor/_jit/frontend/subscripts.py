"""Subscripts of arrays, whose keys may hold masks, and integers that are not known until the function runs."""

from __future__ import annotations

import operator

import numpy as np

from ..._core import dtypes
from ..._core.symbolic import same
from ..._core.tensor import Tensor
from ..._ops import basic
from . import folding, library, masks, numbers, numpys
from .numbers import Computed
from .paths import is_scalar
from .reading import Reading
from .values import Choice, Masked, NumPyArray, Unsupported, Value, Varying, is_atom, is_constant, kind_of

_ALL = slice(None)


def _tensor(value: Tensor | NumPyArray) -> Tensor:
    return value if isinstance(value, Tensor) else value.tensor


def _is_all(entry: Value) -> bool:
    return entry is ... or (type(entry) is slice and entry.start is entry.stop is entry.step is None)


def _mask(r: Reading, x: Tensor, entries: list[Value]) -> Tensor | None:
    """The key, if it is just a mask of the first axes whose values are not known."""
    if not entries or type(entries[0]) not in (Tensor, NumPyArray) or not all(map(_is_all, entries[1:])):
        return None
    mask = _tensor(entries[0])
    if mask.dtype != dtypes.bool_ or not mask.ndim or not same(mask.shape, x.shape[: mask.ndim]):
        return None
    if mask.ndim + len(entries) - 1 > x.ndim or (type(entries[0]) is Tensor and mask.device is not x.device):
        return None
    return mask.to_device(x.device) if folding.known(r.scope.trace, mask) is None else None


def _is_integer(value: Value) -> bool:
    if type(value) in (Tensor, NumPyArray):
        return is_scalar(value) and _tensor(value).dtype.kind in "iu"
    return type(value) is not Choice and issubclass(kind_of(value), (int, np.integer)) and kind_of(value) is not bool


def _bound(r: Reading, value: Value) -> Value:
    """A slice's bound as None, a constant, a varying integer or a computed one."""
    if type(value := r.single(value)) in (Tensor, NumPyArray) and _is_integer(value):
        return r.call(operator.index, [value])
    return value


def _width(r: Reading, part: slice, start: Value, stop: Value) -> int | None:
    """Of a slice that moves but keeps its length."""
    if type(start) is Varying and type(stop) is Varying:
        return r.constant(r.host(operator.sub, [stop, start]))  # type: ignore[no-any-return]
    (_, first, low), (_, second, high) = (r.offsets.get(id(x), (x, x, 0)) for x in (part.start, part.stop))
    return high - low if first is second else None


def _within(r: Reading, value: Value, low: int, high: int) -> Value:
    """An integer that must lie between these, as the library takes it. Python would not wait to find otherwise."""
    if type(value) is Varying:
        r.counted_on_integers = True
        if not r.constant(r.host(_is_between, [value, low, high])):
            return r.constant(value)
        return r.outside.symbol(r.call(operator.index, [value]))
    with r.predicated():
        return Computed(numbers.checked((value.tensor >= low) & (value.tensor <= high), value.tensor))


def _is_between(value: int, low: int, high: int) -> bool:
    return bool(low <= value <= high)


def _resolved(r: Reading, x: Tensor, entries: list[Value]) -> tuple[list[Value], int | None, slice | None]:
    """The entries as the library takes them. A slice of unknown length is left as `:`, and given with its axis."""
    is_basic = all(_is_integer(each) or type(each) is slice for each in entries) and len(entries) <= x.ndim
    resolved, axis, bounds, moving = list(entries), None, None, 0
    for place, entry in enumerate(entries if is_basic else ()):
        size = x.shape[place]
        if type(size) is not int:
            continue
        if type(entry) is Computed or (type(entry) is Varying and r.varies_integers):
            resolved[place] = _within(r, entry, -size, size - 1)
        if type(entry) is not slice or is_constant(entry) or entry.step is not None:
            continue
        start, stop = _bound(r, entry.start), _bound(r, entry.stop)
        kinds, is_alone = {type(start), type(stop)}, sum(not is_constant(each) for each in entries) == 1
        if Computed not in kinds and not (kinds == {Varying} and r.varies_integers):
            resolved[place] = slice(start, stop)
        elif (
            is_alone
            and 0 < (width := _width(r, entry, start, stop) or 0) <= size
            and not any(map(_is_integer, entries))
        ):
            if type(first := _within(r, start, 0, size - width)) is not int:
                resolved[place], moving = basic.counting(width, x.device) + first, moving + 1
        elif Computed in kinds and bounds is None:
            axis, bounds, resolved[place] = (
                sum(type(each) is slice for each in entries[:place]),
                slice(start, stop),
                _ALL,
            )
    return resolved, axis if bounds else -1 if moving else None, bounds


def _span(r: Reading, view: Tensor, bounds: slice) -> Tensor:
    """The mask of the first axis that a slice picks."""
    size, ends = view.shape[0], []
    for end, default in (bounds.start, 0), (bounds.stop, size):
        x = r.as_tensor(default if end is None else end, view.device)
        ends.append(basic.where(x < 0, x + size, x))
    places = basic.counting(size, view.device)
    return (places >= ends[0]) & (places < ends[1])


def _entries(r: Reading, key: Value) -> list[Value]:
    key = r.narrowed(key)
    key = r.single(key) if type(key) is Choice and tuple in (type(each) for _, each in key.alternatives) else key
    entries = map(r.narrowed, key if type(key) is tuple else (key,))
    # A choice of a few constants gives a choice of views, which can be written to.
    return [
        r.single(x) if type(x) is Choice and all(is_atom(y) for _, y in x.alternatives) else r.readable(x)
        for x in entries
    ]


def _as_key(key: Value, entries: list[Value]) -> Value:
    return tuple(entries) if len(entries) != 1 or type(key) is tuple else entries[0]


def read(r: Reading, array: Value, key: Value) -> Value:
    """`array` is a tensor, an array of NumPy's, or a choice among like ones."""
    like = array.alternatives[0][1] if type(array) is Choice else array
    is_numpy = type(like) is NumPyArray
    if is_constant(key):
        return library.call(r, operator.getitem, [array, key], is_numpy=is_numpy)
    entries = _entries(r, key)
    if (mask := _mask(r, _tensor(like), entries)) is not None:
        return masks.selection(r, _tensor(r.readable(array)), mask, np.ndarray if is_numpy else Tensor)
    entries, axis, bounds = _resolved(r, _tensor(like), entries)
    is_element = len(entries) == _tensor(like).ndim and not any(type(each) is slice for each in entries)
    if not is_element and (axis is not None or any(_is_integer(each) and not is_constant(each) for each in entries)):
        array = r.single(array)  # the result stands for a view of one tensor
    if is_numpy:
        entries = [NumPyArray(each.to_device("cpu")) if type(each) is Tensor else each for each in entries]
        result = numpys.call(r, operator.getitem, operator.getitem, [array, _as_key(key, entries)])
    else:
        result = library.call(r, operator.getitem, [array, _as_key(key, entries)])
    if bounds is not None:
        if axis:
            raise Unsupported("the length of a slice depends on a tensor's value")
        return r.made(Masked(_tensor(result), _span(r, _tensor(result), bounds), kind_of(result), bounds))
    if axis is not None:
        r.scope.trace.stand_in(_tensor(result), _tensor(array))
    return result


def write(r: Reading, array: Tensor | NumPyArray, key: Value, value: Value) -> None:
    x, value = _tensor(array), r.narrowed(value)
    if type(array) is NumPyArray and type(value) is Tensor:
        value = value.to_device("cpu")
    if not is_constant(key):
        entries = _entries(r, key)
        is_selection = type(value) is Masked or (
            type(value) is Choice and Masked in (type(y) for _, y in value.alternatives)
        )
        if is_selection and (mask := _mask(r, x, entries)) is not None and masks.store(r, x, mask, value):
            return
        entries, axis, bounds = _resolved(r, x, entries)
        if bounds is not None:
            view = library.call(r, operator.getitem, [x, tuple(entries)])
            if axis or not masks.store(r, view, _span(r, view, bounds), value):
                raise Unsupported("the length of a slice depends on a tensor's value")
            return
        key = _as_key(key, [r.constant(each) if type(each) is Varying else each for each in entries])
    is_wide = x.dtype == dtypes.int64 or dtypes.is_inexact(x.dtype)
    if not is_wide or (dtypes.KIND[x.dtype] == "i" and type(value) is Varying and value.kind is not int):
        value = r.constant(value) if type(value) is Varying else value  # which may be out of range
    library.call(r, operator.setitem, [x, key, value], integers=True)
