"""`x[key]` and `x[key] = value`."""

from __future__ import annotations

import operator
from threading import get_ident
from typing import Any

import numpy as np

from ..._core.budget import LIMITS
from ..._core.dispatch import innermost
from ..._core.dtypes import Table
from ..._core.fp_errors import ignore_fp_errors
from ..._core.locks import WRITING
from ..._core.op import LONG_CHAIN
from ..._core.tensor import INHERITED, READ_ONLY, SCALAR, Link, Tensor, wrap
from ..._ops.views import index
from .kinds import OTHER, SMALL, Function, Kind, Unsure, kind_of

_ndarray, _as_array, _new, _new_tuple = np.ndarray, np.asarray, object.__new__, tuple.__new__
_ALL = slice(None)


def _integer(entry: Any) -> int | None:
    """Python's, for NumPy's or for a scalar tensor."""
    if entry is None or type(entry) is int:
        return entry
    if type(entry) is Tensor and entry._flags & SCALAR and not (kind := entry._kind or kind_of(entry)).rank:
        if kind.dtype.kind in "iu":
            return entry._array.item()  # type: ignore[attr-defined, no-any-return]
    elif isinstance(entry, np.integer):
        return int(entry)
    raise Unsure


def _simplified(key: tuple[Any, ...]) -> tuple[tuple[Any, ...], bool]:
    """The key as NumPy takes it, and whether it holds arrays."""
    entries, has_arrays = [], False
    for entry in key:
        if type(entry) is Tensor and (kind := entry._kind or kind_of(entry)).rank:
            if not kind.is_small or kind.dtype.kind not in "bi":
                raise Unsure
            entry, has_arrays = entry._array, True
        elif type(entry) is slice:
            entry = slice(_integer(entry.start), _integer(entry.stop), _integer(entry.step))
        elif type(entry) is not int and entry is not ...:
            entry = _integer(entry)
        entries.append(entry)
    return (*entries,), has_arrays


def _expanded(key: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    place = key.index(...)
    return key[:place] + (_ALL,) * (rank - len(key) + 1 + key.count(None)) + key[place + 1 :]


def reader(general: Function) -> Function:
    def direct(x: Tensor, given: Any, /) -> Any:
        if type(a := x._array) is not _ndarray or innermost.get() is not None:
            return general(x, given)
        key = given if type(given) is tuple else (given,)
        try:
            for entry in key:
                if type(entry) is int or (
                    type(entry) is slice
                    and (entry.start is None or type(entry.start) is int)
                    and (entry.stop is None or type(entry.stop) is int)
                    and (entry.step is None or type(entry.step) is int)
                ) or entry is None:  # fmt: skip
                    continue
                key, has_arrays = _simplified(key)
                if has_arrays and (LIMITS or a.size >= 4 * SMALL):
                    raise Unsure
                found = a[key]
                if has_arrays:
                    if found.size >= SMALL:
                        raise Unsure
                    return wrap(_as_array(found, None, "C"), x._device, SCALAR)
                key = _expanded(key, a.ndim) if ... in key else key
                break
            else:
                found = a[given]
        except Exception:
            return general(x, given)
        kind, y = x._kind or kind_of(x), _new(Tensor)
        if type(found) is not _ndarray:
            y._array, y._flags, y._kind = _as_array(found), SCALAR, kind.parts[0]
            y._link = y._storage = None
        elif kind.rank > 0 and ((link := x._link) is None or link[3] % LONG_CHAIN):
            y._array, y._flags, y._kind = found, x._flags & INHERITED, kind.parts[found.ndim]
            y._link = _new_tuple(Link, (x, index, {"key": key}, 1 if link is None else link[3] + 1))
            y._storage = x._storage or x._share()
        else:
            return general(x, given)
        y._device = x._device
        y._layout = y._marks = None
        return y

    return direct


def _stores(target: Kind, source: Kind | type) -> bool:
    """Whether NumPy stores any such value as we do, or else raises an error. It may warn of others."""
    if target is OTHER or source is OTHER:
        return False
    if isinstance(source, Kind):
        return np.can_cast(source.dtype, target.dtype)
    char = target.dtype.char
    return source is bool or (source is int and char not in "fF") or (source is float and char in "dD")


_STORES: Table[Kind, Table[Kind | type, bool]] = Table(lambda target: Table(lambda source: _stores(target, source)))


def writer(general: Function) -> Function:
    def direct(x: Tensor, given: Any, value: Any, /) -> Any:
        kind = x._kind or kind_of(x)
        if type(value) is Tensor:
            b, source = value._array, value._kind or kind_of(value)
        else:
            b, source = value, type(value)
        if innermost.get() is not None or not _STORES[kind][source] or x._flags & READ_ONLY:
            return general(x, given, value)
        a: Any = x._array
        key, integers = given if type(given) is tuple else (given,), 0
        try:
            for entry in key:
                if type(entry) is int:
                    integers += 1
                elif not (
                    type(entry) is slice
                    and (entry.start is None or type(entry.start) is int)
                    and (entry.stop is None or type(entry.stop) is int)
                    and (entry.step is None or type(entry.step) is int)
                ):
                    key, has_arrays = _simplified(key)
                    if has_arrays and a.size >= 4 * SMALL:
                        raise Unsure
                    integers = -1
                    break
            is_number = b is value or not source.rank
            if is_number and integers == kind.rank:  # no other thread can see half of it
                if not ((storage := x._storage) and (storage._new or storage._located)):
                    a[key] = b
                    return None
            elif kind.is_small or a.size < 4 * SMALL or a[key].size < 4 * SMALL:
                if not is_number and (value._storage is not None or b is a):
                    b = b.copy()  # NumPy misses overlaps between vectors whose strides differ
                thread = get_ident()
                try:
                    WRITING[thread] = [a]
                    if not ((storage := x._storage) and (storage._new or storage._located)):
                        if b is value or source.dtype is kind.dtype:
                            a[key] = b
                        else:  # widening a signalling NaN would warn
                            ignore_fp_errors().run(operator.setitem, a, key, b)
                        return None
                finally:
                    WRITING.pop(thread, None)
        except Exception:
            pass
        return general(x, given, value)

    return direct
