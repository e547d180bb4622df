"""The small subscripts that the native routines decline. Some only need spelling otherwise, and NumPy takes others."""

from __future__ import annotations

from threading import get_ident
from typing import Any

import numpy as np

from ..._core.budget import LIMITS
from ..._core.dispatch import innermost
from ..._core.dtypes import HostArray
from ..._core.fp_errors import ignore_fp_errors
from ..._core.locks import WRITING
from ..._core.op import prepare_write
from ..._core.tensor import CONSTANT, SCALAR, Tensor, wrap
from .limits import MEDIUM, SMALL, USUAL, Function, Unsure

_ALL = slice(None)
_LONG_RUN = 16


def _integer(entry: Any) -> int | None:
    """Python's, for NumPy's or for a scalar tensor."""
    if entry is None or type(entry) is int:
        return entry
    if type(entry) is Tensor and entry._flags == SCALAR and type(entry._array) is np.ndarray:
        entry = entry._array[()]
    if not isinstance(entry, np.integer):
        raise Unsure
    return int(entry)


def _has_long_runs(mask: HostArray) -> bool:
    """NumPy copies each run of a mask whole. For short ones, finding all the places first is several times as quick."""
    if mask.dtype.kind != "b" or not mask.flags.c_contiguous:
        return False
    flat = mask.reshape(-1)
    return bool(np.count_nonzero(flat[1:] != flat[:-1]) * _LONG_RUN < flat.size)


def _simplified(x: Tensor, given: Any) -> tuple[tuple[Any, ...], bool, bool]:
    """The key as NumPy takes it, whether it holds arrays, and whether anything else had to be converted."""
    entries, has_arrays, is_new = [], False, False
    for entry in given if type(given) is tuple else (given,):
        if type(entry) is slice:
            is_new = is_new or not {type(entry.start), type(entry.stop), type(entry.step)} <= {int, type(None)}
            entry = slice(_integer(entry.start), _integer(entry.stop), _integer(entry.step))
        elif type(entry) is Tensor and type(array := entry._array) is np.ndarray and array.ndim:
            if array.dtype.kind not in "bi" or not (
                (array.size < SMALL and x._array.size < MEDIUM) or _has_long_runs(array)
            ):
                raise Unsure
            entry, has_arrays = array, True
        elif type(entry) is not int and entry is not None and entry is not ...:
            entry, is_new = _integer(entry), True
        entries.append(entry)
    if not has_arrays and entries.count(...) == 1 and (spare := x.ndim - len(entries) + 1 + entries.count(None)) > 0:
        entries[(place := entries.index(...)) : place + 1], is_new = [_ALL] * spare, True
    return (*entries,), has_arrays, is_new


def reader(general: Function) -> Function:
    def __getitem__(x: Tensor, given: Any, /) -> Any:
        if type(a := x._array) is not np.ndarray or innermost.get() is not None or LIMITS:
            return general(x, given)
        try:
            key, has_arrays, is_new = _simplified(x, given)
            if is_new and not has_arrays:
                return x[key]
            if has_arrays:
                return wrap(np.asarray(a[key], None, "C"), x._device, SCALAR)
        except Exception:
            pass
        return general(x, given)

    return __getitem__


def _stored(a: Any, value: Any) -> Any:
    """What NumPy stores as we do, or else raises an error for. It may warn of other values."""
    if type(value) is Tensor and type(b := value._array) is np.ndarray and not value._flags & CONSTANT:
        if b.dtype in USUAL and np.can_cast(b.dtype, a.dtype):
            return b
    elif type(value) is bool or a.dtype.char in {int: "?bBhHiIlLqQdD", float: "dD"}.get(type(value), ""):
        return value
    raise Unsure


def writer(general: Function) -> Function:
    def __setitem__(x: Tensor, given: Any, value: Any, /) -> Any:
        a: Any = x._array
        if type(a) is not np.ndarray or innermost.get() is not None or LIMITS or a.dtype not in USUAL:
            return general(x, given, value)
        thread = get_ident()
        try:
            (key, has_arrays, _), b = _simplified(x, given), _stored(a, value)
            if has_arrays:  # NumPy reads indices as it goes, and in their memory's order
                key = tuple([each.copy() if type(each) is np.ndarray else each for each in key])
            elif a.size >= MEDIUM and a[key].size >= MEDIUM:
                raise Unsure
            if type(b) is np.ndarray and np.may_share_memory(a, b):
                b = b.copy()  # NumPy misses overlaps between vectors whose strides differ
            WRITING[thread] = [b]
            if x._storage is None or not (x._storage._new or x._storage._located):
                prepare_write("assign", x)
                return ignore_fp_errors().run(a.__setitem__, key, b)
        except Exception:
            pass
        finally:
            WRITING.pop(thread, None)
        return general(x, given, value)

    return __setitem__
