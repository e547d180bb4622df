"""Subscripts of arrays, whose keys may hold masks, and integers that are not known until the function runs."""

from __future__ import annotations

import operator

import numpy as np

from ..._core import dtypes
from ..._core.device import cpu
from ..._core.symbolic import same
from ..._core.tensor import Tensor
from ..._ir.ir import frozen
from ..._ops import basic, views
from . import folding, library, masks, numbers, numpys, polyfills, ragged, slicing, spans
from .numbers import Computed
from .paths import is_scalar
from .reading import Reading
from .slicing import is_integer
from .values import Choice, Masked, NumPyArray, Section, Value, Varying, is_atom, is_constant, kind_of

_WORTH_FUSING = 1 << 14  # elements, below which a known mask may as well gather


def _tensor(value: Tensor | NumPyArray) -> Tensor:
    return value if isinstance(value, Tensor) else value.tensor


def _is_all(entry: Value) -> bool:
    return entry is ... or (type(entry) is slice and entry.start is entry.stop is entry.step is None)


def _mask(r: Reading, x: Tensor, entries: list[Value]) -> Tensor | None:
    """The key, if it is just a mask of the first axes that is not known to be sparse."""
    if not entries or type(entries[0]) not in (Tensor, NumPyArray) or not all(map(_is_all, entries[1:])):
        return None
    mask = _tensor(entries[0])
    if mask.dtype != dtypes.bool_ or not mask.ndim or not same(mask.shape, x.shape[: mask.ndim]):
        return None
    if mask.ndim + len(entries) - 1 > x.ndim or (type(entries[0]) is Tensor and mask.device is not x.device):
        return None
    known = folding.known(r.scope.trace, mask)
    return mask.to_device(x.device) if known is None or 4 * known.sum() > max(known.size, _WORTH_FUSING) else None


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


def _is_element(x: Tensor, entries: list[Value]) -> bool:
    return len(entries) == x.ndim and all(map(is_integer, entries))


def _checked(r: Reading, x: Tensor, entries: list[Value]) -> list[Value]:
    """The indices of an element. The CPU's own check is as prompt as Python's."""
    kinds = (Varying,) if x.device is cpu() else (Varying, Computed)
    return [
        slicing.within(r, entry, -size, size - 1) if type(size) is int and type(entry) in kinds else entry
        for entry, size in zip(entries, x.shape)
    ]


def _moves(x: Tensor, entry: Value) -> bool:
    """An index that is a tensor on a GPU stays one, since its check does not wait."""
    if type(entry) is slice:
        return not is_constant(entry)
    return is_integer(entry) and not is_constant(entry) and (type(entry) is not Tensor or x.device is cpu())


def _is_computed(entry: Value) -> bool:
    return is_integer(entry) and type(entry) in (Computed, Tensor, NumPyArray)


def _section(r: Reading, array: Value, like: Tensor, entries: list[Value]) -> Section | None:
    if type(array) is not Section:
        if _is_element(like, entries) or not any(_moves(like, each) for each in entries):
            return None
        array = r.single(array)
        array = Section(_tensor(array), [None] * like.ndim, np.ndarray if type(array) is NumPyArray else Tensor)
    return slicing.section(r, array, entries)


def _like(array: Value) -> Tensor:
    array = array.alternatives[0][1] if type(array) is Choice else array
    return array.base if type(array) is Section else _tensor(array)


def _whole(r: Reading, array: Value) -> Value:
    return library.fixed(r, array) if type(array := r.narrowed(array)) is Section else array


def read(r: Reading, array: Value, key: Value) -> Value:
    """`array` is a tensor, an array of NumPy's, a choice among like ones, or a section."""
    entries = [*key] if type(key) is tuple and is_constant(key) else _entries(r, key)
    if (found := _section(r, array, _like(array), entries)) is not None:
        if found.axes and any(found.spans):
            found.source = array, key
            return r.made(found)
        with r.predicated():
            x = spans.read(found) if any(found.spans) else found.base if found.axes else found.base[()]
        return x if found.kind is Tensor else NumPyArray(x)
    if len(entries) == 1 and type(entries[0]) is Section:
        return ragged.gathered(r, _whole(r, array), entries[0])
    x, array = _like(array := _whole(r, array)), array
    is_numpy = type(array.alternatives[0][1] if type(array) is Choice else array) is NumPyArray
    if is_constant(key):
        return library.call(r, operator.getitem, [array, key], is_numpy=is_numpy)
    if (mask := _mask(r, x, entries)) is not None:
        return masks.selection(r, _tensor(r.readable(array)), mask, np.ndarray if is_numpy else Tensor)
    if _is_element(x, entries):
        entries = _checked(r, x, entries)
    elif any(is_integer(each) and not is_constant(each) for each in entries):
        array = r.single(array)  # the result stands for a view of one tensor
    if not is_numpy:
        return library.call(r, operator.getitem, [array, _as_key(key, entries)])
    entries = [NumPyArray(each.to_device("cpu")) if type(each) is Tensor else each for each in entries]
    return numpys.call(r, operator.getitem, operator.getitem, [array, _as_key(key, entries)])


def _shows(value: Value, array: Value, key: Value) -> bool:
    """Whether it is the view `array[key]`, and has just been written to."""
    if type(value) not in (Tensor, NumPyArray) or type(array) is Section or (link := _tensor(value)._link) is None:
        return False
    is_same = link.op is views.index and link.base is _tensor(array) and not link.base._is_read_only
    return is_same and frozen(link.attributes["key"]) == frozen(key if type(key) is tuple else (key,))


def _check_fits(r: Reading, value: Value, dtype: dtypes.DType) -> None:
    """NumPy may refuse to store one of its scalars in an array of integers, where a tensor would wrap it."""
    for predicate, each in value.alternatives if type(value) is Choice else [(r.path, value)]:
        if issubclass(kind := kind_of(each), (np.integer, np.floating)) and not np.can_cast(kind, dtype):
            with r.along(r.path & predicate), r.predicated():
                x, limits = basic.cast(r.as_tensor(each), dtypes.float64), np.iinfo(dtype)
                numbers.checked(ok := (x >= float(limits.min)) & (x < float(limits.max + 1)), ok)


def write(r: Reading, array: Tensor | NumPyArray | Section, key: Value, value: Value) -> None:
    if type(value := r.alone(value)) is Section and value.source[0] is array and value.source[1] is key:
        return  # the last step of `x[i] += y`
    if is_constant(key) and _shows(value, array, key):
        return None
    if kind_of(array) is not Tensor and _like(array).dtype.kind in "iu":
        _check_fits(r, value, _like(array).dtype)
    entries = [*key] if type(key) is tuple and is_constant(key) else _entries(r, key)
    if len(entries) == 1 and type(part := entries[0]) is slice and is_scalar(value) and _is_computed(part.step):
        return r.call(polyfills.fill_every, [array, part.start, part.stop, part.step, value])  # type: ignore[no-any-return]
    if (found := _section(r, array, _like(array), entries)) is not None:
        if any(found.spans):
            return ragged.store(r, found, value)
        array, key = found.base if found.kind is Tensor else NumPyArray(found.base), ...
    elif type(array) is Section:  # by a mask, say
        copy = r.call(r.call(getattr, [_whole(r, array), "copy"]), ())
        write(r, copy, key, value)
        return ragged.store(r, array, copy)
    x, value = _like(array), r.narrowed(value)
    if type(array) is NumPyArray and type(value) is Tensor:
        value = value.to_device("cpu")
    if not is_constant(key):
        is_selection = type(value) is Masked or (
            type(value) is Choice and Masked in (type(y) for _, y in value.alternatives)
        )
        if is_selection and (mask := _mask(r, x, entries)) is not None and masks.store(r, x, mask, value):
            return None
        entries = _checked(r, x, entries) if _is_element(x, entries) else entries
        key = _as_key(key, [r.constant(each) if type(each) is Varying else each for each in entries])
    if not masks.is_wide(x) or (dtypes.KIND[x.dtype] == "i" and type(value) is Varying and value.kind is not int):
        value = r.constant(value) if type(value) is Varying else value  # which may be out of range
    library.call(r, operator.setitem, [x, key, value], integers=True)
    return None
