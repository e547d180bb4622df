"""The direct path: on small CPU tensors that no transform is watching, NumPy's own function is the whole of a call.

Checking, promoting and dispatching cost several times as much as such an op. Each function here is given NumPy's
function and the general one, and leaves to that one every case that it is not sure of, and every error. They spell out
their checks, since one more call of a Python function would be a fifth of their time.
"""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from threading import get_ident
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._backends.cpu.memory import LARGE
from .._core import dtypes
from .._core.budget import LIMITS
from .._core.device import Device
from .._core.dispatch import innermost
from .._core.dtypes import DType, HostArray
from .._core.fp_errors import DEFAULT_STATE, error_state, ignore_fp_errors, trapped
from .._core.locks import WRITING, in_forked_child
from .._core.op import LONG_CHAIN, Elementwise
from .._core.settings import default_device
from .._core.tensor import CONSTANT, INHERITED, READ_ONLY, SCALAR, Link, Tensor, wrap
from .._ops.views import index, reshape

Function: TypeAlias = Callable[..., Any]

SMALL = LARGE // 8  # elements. A larger result would come from the pool, and soon be worth a kernel
TINY = 2500  # and of a product's operand. With larger ones, BLAS would start threads of its own
USUAL = frozenset(map(np.dtype, "?bBhHiIlLqQfdFD"))  # half precision is computed otherwise than by NumPy
_NUMBERS = frozenset((bool, int, float, *(dtype.type for dtype in USUAL if dtype.kind != "c")))
_SCALARS = frozenset(dtype.type for dtype in USUAL)
_PLAIN = _NUMBERS | {complex, str, type(None)}
_INTEGER, _BOUNDS = frozenset([int]), frozenset([int, type(None)])
_LONGEST_LIST = 4096
_ndarray, _as_array, _new, _new_tuple = np.ndarray, np.asarray, object.__new__, tuple.__new__
_FLOAT64 = dtypes.float64

# A context admits one caller at a time, and another thread's error sends that thread to the general path.
_quiet: contextvars.Context = ignore_fp_errors()
in_forked_child(lambda: globals().update(_quiet=ignore_fp_errors()))


class _Unsure(Exception):
    """The call is left to the general path."""


def dtypes_for(function: np.ufunc, op: Elementwise | None) -> Collection[DType]:
    """Those for which our function is NumPy's. If it is no single op: the real ones that are not computed in half."""
    if op is not None:
        own = {dtype: op.domain[dtype] for dtype in USUAL if op.domain[dtype] is not None}
        return frozenset(x for x, y in own.items() if y in USUAL and op.numpy_for(y) is function)
    is_test = all(each.endswith(("?", "O")) for each in function.types)
    return frozenset(x for x in USUAL if x.kind != "c" and (x.itemsize > 1 or is_test))


def functions_for(op: Elementwise) -> dict[DType, Function]:
    """What runs an op of one operand, for each dtype that needs no converting."""
    found = {dtype: op.numpy_for(dtype) for dtype in USUAL if op.domain[dtype] is dtype}
    return {dtype: function for dtype, function in found.items() if function is not None}


def unary(functions: Mapping[DType, Function], general: Function) -> Function:
    def direct(x: Any, /) -> Any:
        if (
            type(x) is Tensor
            and type(a := x._array) is _ndarray
            and innermost.get() is None
            and a.size < SMALL
            and x._flags < CONSTANT
            and (error_state() is DEFAULT_STATE or not trapped())
            and not LIMITS
        ):
            try:
                found = _quiet.run(functions[a.dtype], a)
            except Exception:
                return general(x)
            y = _new(Tensor)
            y._array, y._device, y._flags = found if a.ndim == 1 else _as_array(found, None, "C"), x._device, SCALAR
            y._layout = y._link = y._marks = y._storage = None
            return y
        return general(x)

    return direct


def _stay_small(a: HostArray, b: HostArray) -> bool:
    try:
        return np.broadcast(a, b).size < SMALL
    except ValueError:
        return False


def binary(
    function: Function,
    usual: Collection[DType],
    general: Function,
    of_scalars: Function | None = None,
    *,
    reflected: bool = False,
) -> Function:
    """Its first operand must be a tensor. If it is `reflected`, that is the second one of NumPy's function.

    Args:
        of_scalars: The operator that does the same to NumPy's scalars, in a tenth of the time.
    """
    of_scalars = of_scalars or function

    def direct(x: Tensor, y: Any, /) -> Any:
        if (
            type(a := x._array) is _ndarray
            and innermost.get() is None
            and a.dtype in usual
            and x._flags < CONSTANT
            and (error_state() is DEFAULT_STATE or not trapped())
            and not LIMITS
        ):
            run, rank, b = function, a.ndim, y
            if type(y) is Tensor:
                if type(b := y._array) is not _ndarray or y._flags >= CONSTANT or b.dtype not in usual:
                    return general(x, y)
                if not b.ndim:
                    b = b[()]
                elif rank and a.shape != b.shape and not (a.size * b.size < SMALL or _stay_small(a, b)):
                    return general(x, y)
                elif b.size < SMALL:
                    rank = 2 if rank > 1 else b.ndim
                else:
                    return general(x, y)
            elif (
                type(y) is not float
                and type(y) is not int
                and (type(y) not in _NUMBERS or np.dtype(type(y)) not in usual)
            ):
                return general(x, y)
            if not rank:
                run, a = of_scalars, a[()]
            elif a.size >= SMALL:
                return general(x, y)
            try:
                found = _quiet.run(run, b, a) if reflected else _quiet.run(run, a, b)
            except Exception:
                return general(x, y)
            z = _new(Tensor)
            z._array = found if rank == 1 else _as_array(found, None, "C") if rank else _as_array(found)
            z._device, z._flags = x._device, SCALAR
            z._layout = z._link = z._marks = z._storage = None
            return z
        return general(x, y)

    return direct


def elementwise(function: np.ufunc, op: Elementwise | None, general: Function) -> Function:
    """For a function, whose tensor may be either operand."""
    usual = dtypes_for(function, op)
    if function.nin == 1:
        return unary(dict.fromkeys(usual, function) | (functions_for(op) if op else {}), general)
    plain = binary(function, usual, general)
    reflected = binary(function, usual, lambda y, x: general(x, y), reflected=True)
    return lambda x, y: plain(x, y) if type(x) is Tensor else reflected(y, x) if type(y) is Tensor else general(x, y)


def by_exponent(power: Function, general: Function) -> Function:
    """NumPy takes a power of 0.5 as a square root, which differs at -0 and -inf."""
    return lambda x, y: power(x, y) if (type(y) is int or type(y) is float) and y != 0.5 else general(x, y)


def in_place(function: Function, usual: Collection[DType], general: Function, of_scalars: Function) -> Function:
    def direct(x: Tensor, y: Any, /) -> Any:
        if x._flags & SCALAR and not x._array.ndim and (type(y) is Tensor or type(y) is float or type(y) is int):
            return of_scalars(x, y)
        if type(a := x._array) is _ndarray and innermost.get() is None and a.size < 4 * SMALL and a.dtype in usual:
            b = y._array if type(y) is Tensor and y._flags < CONSTANT else y
            is_usual = type(b) is float or type(b) is int or (type(b) is _ndarray and b.dtype in usual)
            if (
                is_usual
                and a.ndim
                and (error_state() is DEFAULT_STATE or not trapped())
                and _written(x, function, a, b, a)
            ):
                return x
        return general(x, y)

    return direct


def _written(x: Tensor, function: Function, *arguments: object) -> bool:
    """Makes a write, unless something else must come first. NumPy finds its errors before it changes anything."""
    thread = get_ident()
    try:
        WRITING[thread] = arguments
        if x._flags & (READ_ONLY | CONSTANT) or ((storage := x._storage) and (storage._new or storage._located)):
            return False
        _quiet.run(function, *arguments)
    except Exception:
        return False
    finally:
        WRITING.pop(thread, None)
    return True


# Subscripts.


def _integer(entry: Any) -> int | None:
    """Python's, for NumPy's or for a scalar tensor."""
    if entry is None or type(entry) is int:
        return entry
    if type(entry) is Tensor and entry._flags & SCALAR and type(entry._array) is _ndarray:
        entry = entry._array[()]
    if not isinstance(entry, np.integer):
        raise _Unsure
    return int(entry)


def _simplified(key: tuple[Any, ...]) -> tuple[tuple[Any, ...], bool]:
    """The key as NumPy takes it, and whether it holds arrays."""
    entries, has_arrays = [], False
    for entry in key:
        if (kind := type(entry)) is Tensor and type(array := entry._array) is _ndarray and array.ndim:
            if array.size >= SMALL or array.dtype.kind not in "bi":
                raise _Unsure
            entry, has_arrays = array, True
        elif kind is slice:
            entry = slice(_integer(entry.start), _integer(entry.stop), _integer(entry.step))
        elif entry is not ...:
            entry = _integer(entry)
        entries.append(entry)
    return (*entries,), has_arrays


def _expanded(key: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    place = key.index(...)
    return (*key[:place], *[slice(None)] * (rank - len(key) + 1 + key.count(None)), *key[place + 1 :])


def reader(general: Function) -> Function:
    def direct(x: Tensor, given: Any, /) -> Any:
        if type(a := x._array) is not _ndarray or innermost.get() is not None:
            return general(x, given)
        key = linked = given if type(given) is tuple else (given,)
        try:
            for entry in key:
                if type(entry) is int or entry is None:
                    continue
                if (
                    type(entry) is slice
                    and type(entry.start) in _BOUNDS
                    and type(entry.stop) in _BOUNDS
                    and type(entry.step) in _BOUNDS
                ):
                    continue
                key, has_arrays = _simplified(key)
                if has_arrays:
                    if LIMITS or a.size >= 4 * SMALL or (found := a[key]).size >= SMALL:
                        raise _Unsure
                    return wrap(_as_array(found, None, "C"), x._device, SCALAR)
                linked = _expanded(key, a.ndim) if ... in key else key
                break
            found = a[key]
        except Exception:
            return general(x, given)
        y = _new(Tensor)
        y._device = x._device
        y._layout = y._marks = None
        if type(found) is not _ndarray:
            y._array, y._flags, y._link, y._storage = _as_array(found), SCALAR, None, None
        elif a.ndim and ((link := x._link) is None or link[3] % LONG_CHAIN):
            y._array, y._flags, y._storage = found, x._flags & INHERITED, x._storage or x._share()
            y._link = _new_tuple(Link, (x, index, {"key": linked}, 1 if link is None else link[3] + 1))
        else:
            return general(x, given)
        return y

    return direct


def writer(general: Function) -> Function:
    def direct(x: Tensor, given: Any, value: Any, /) -> Any:
        if type(a := x._array) is not _ndarray or innermost.get() is not None:
            return general(x, given, value)
        if type(value) is Tensor:
            b = value._array
            if type(b) is not _ndarray or not (b.dtype is a.dtype or _widens(b.dtype, a.dtype)):
                return general(x, given, value)
        elif not (type(b := value) is float and a.dtype is _FLOAT64) and not _holds(a.dtype, type(b)):
            return general(x, given, value)
        key, is_element = given if type(given) is tuple else (given,), True
        try:
            for entry in key:
                if type(entry) is not int:
                    is_element = False
                    if type(entry) is not slice or not (
                        type(entry.start) in _BOUNDS and type(entry.stop) in _BOUNDS and type(entry.step) in _BOUNDS
                    ):
                        key, has_arrays = _simplified(key)
                        if has_arrays and a.size >= 4 * SMALL:
                            raise _Unsure
                        break
            if is_element and len(key) == a.ndim and (b is value or not b.ndim):  # no other thread can see half of it
                if not x._flags & READ_ONLY and not ((storage := x._storage) and (storage._new or storage._located)):
                    a[key] = b
                    return None
            elif a.size < 4 * SMALL or a[key].size < 4 * SMALL:
                # NumPy misses overlaps between vectors whose strides differ.
                is_apart = b is value or (value._storage is None and b is not a)
                if _written(x, operator.setitem, a, key, b if is_apart else np.array(b)):
                    return None
        except Exception:
            pass
        return general(x, given, value)

    return direct


def _holds(dtype: DType, kind: type) -> bool:
    """Whether NumPy stores any Python number of this kind as we do, or else raises an error. It may warn of others."""
    return dtype in USUAL and (kind is bool or (kind is int and dtype.char not in "fF"))


def _widens(source: DType, target: DType) -> bool:
    return source in USUAL and target in USUAL and np.can_cast(source, target)


def reshaper(general: Function) -> Function:
    """For C order."""

    def direct(x: Any, shape: Any, /) -> Any:
        a: Any = x._array if type(x) is Tensor and innermost.get() is None else None
        if type(a) is _ndarray and a.ndim and a.flags.c_contiguous and (x._link is None or x._link[3] % LONG_CHAIN):
            sizes = shape if type(shape) is tuple else (shape,)
            if _INTEGER.issuperset(map(type, sizes)) and min(sizes, default=0) >= -1:
                try:
                    found = a.reshape(sizes)
                except ValueError:
                    return general(x, shape)
                return reshape.linked(found, x, {"shape": found.shape})
        return general(x, shape)

    return direct


# Whole functions.


class Limits(NamedTuple):
    """The size of an argument from which the general path is better: among others, and if it is the only one."""

    among: float
    alone: float


def _unwrapped(values: Sequence[Any], limit: float, tensors: list[Tensor]) -> list[Any]:
    found = []
    for x in values:
        if (kind := type(x)) is Tensor:
            if (
                type(a := x._array) is not _ndarray
                or not 0 < a.size < limit
                or a.dtype not in USUAL
                or x._flags >= CONSTANT
            ):
                raise _Unsure
            tensors.append(x)
            found.append(a[()] if x._flags & SCALAR and not a.ndim else a)
        elif kind in _PLAIN:
            found.append(x)
        elif (kind is list or kind is tuple) and 0 < len(x) < _LONGEST_LIST:
            found.append(x if _PLAIN.issuperset(map(type, x)) else kind(_unwrapped(x, limit, tensors)))
        else:
            raise _Unsure
    return found


def _wrapped(result: Any, device: Device, tensors: Sequence[Tensor]) -> Any:
    if (kind := type(result)) in _SCALARS:
        return wrap(_as_array(result), device, SCALAR)
    if kind is _ndarray and result.ndim and result.dtype in USUAL and (result.base is None or result.flags.writeable):
        for x in tensors:
            if result is x._array or (result.base is not None and np.may_share_memory(result, x._array)):
                raise _Unsure
        return wrap(_as_array(result, None, "C") if result.nbytes < LARGE else device._backend.adopt(result), device)
    if kind is tuple or kind is list:
        return kind([_wrapped(each, device, tensors) for each in result])
    if kind is bool:
        return result
    raise _Unsure


def whole(function: Function, limits: Limits, positional: int, names: Collection[str], general: Function) -> Function:
    """For a function that writes to nothing and gives new arrays.

    Args:
        positional: How many arguments it may be given by position, and `names` those that it may be by name.
    """
    limit, alone = limits

    def direct(*args: Any, **kwargs: Any) -> Any:
        if args and type(x := args[0]) is Tensor and type(x._array) is not _ndarray:
            return general(*args, **kwargs)
        if innermost.get() is None and (error_state() is DEFAULT_STATE or not trapped()) and not LIMITS:
            try:
                if len(args) > positional or (kwargs and not all(map(names.__contains__, kwargs))):
                    raise _Unsure
                if (
                    len(args) == 1
                    and not kwargs
                    and type(x := args[0]) is Tensor
                    and type(a := x._array) is _ndarray
                    and a.ndim
                    and 0 < a.size < alone
                    and a.dtype in USUAL
                ):
                    return _wrapped(ignore_fp_errors().run(function, a), x._device, args)
                tensors: list[Tensor] = []
                given = _unwrapped(args, limit, tensors)
                device = tensors[0]._device if tensors else default_device()
                if kwargs and not _PLAIN.issuperset(map(type, kwargs.values())):
                    named = dict(zip(kwargs, _unwrapped([*kwargs.values()], limit, tensors)))
                else:
                    named = kwargs
                if device._backend.runs_numpy:
                    return _wrapped(ignore_fp_errors().run(function, *given, **named), device, tensors)
            except Exception:
                pass
        return general(*args, **kwargs)

    return direct


def _is_small_product(a: HostArray, b: HostArray) -> bool:
    if a.ndim == b.ndim == 2:
        return a.size < TINY > b.size and len(a) * b.shape[1] < SMALL
    return a.ndim + b.ndim < 4 and a.size < SMALL > b.size


def product(general: Function) -> Function:
    def direct(x: Tensor, y: Any, /) -> Any:
        if (
            type(y) is Tensor
            and type(a := x._array) is type(b := y._array) is _ndarray
            and innermost.get() is None
            and a.dtype in USUAL
            and b.dtype is a.dtype
            and (a.size * b.size < SMALL or _is_small_product(a, b))
            and (error_state() is DEFAULT_STATE or not trapped())
            and not LIMITS
        ):
            try:
                return wrap(_as_array(_quiet.run(np.matmul, a, b), None, "C"), x._device, SCALAR)
            except Exception:
                pass
        return general(x, y)

    return direct
