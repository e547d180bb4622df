"""Whole functions of NumPy's, which write to nothing and give new arrays."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.budget import LIMITS
from ..._core.device import Device
from ..._core.dispatch import innermost
from ..._core.dtypes import HostArray
from ..._core.fp_errors import DEFAULT_STATE, error_state, ignore_fp_errors, trapped
from ..._core.settings import default_device
from ..._core.tensor import SCALAR, Tensor, wrap
from .limits import SMALL, TINY, USUAL, Function, Unsure
from .sites import Site

_SCALARS = frozenset(dtype.type for dtype in USUAL)
_PLAIN = frozenset([bool, int, float, complex, str, type(None), *(dtype.type for dtype in USUAL if dtype.kind != "c")])
_DTYPES = frozenset([type, *map(type, USUAL)])
_LONGEST_LIST = 4096
_ndarray, _as_array = np.ndarray, np.asarray


class Limits(NamedTuple):
    """The size of an argument from which the general path is better: among others, and if it is the only one."""

    among: int
    alone: int


def _unwrapped(values: Sequence[Any], limit: int, tensors: list[Tensor]) -> list[Any]:
    found: list[Any] = []
    for x in values:
        if type(x) is Tensor:
            if type(a := x._array) is not _ndarray or a.dtype not in USUAL or not 0 < a.size < limit:
                raise Unsure
            tensors.append(x)
            found.append(a if a.ndim or not x._flags & SCALAR else a[()])
        elif type(x) in _PLAIN or type(x) in _DTYPES or (isinstance(x, type) and issubclass(x, np.generic)):
            found.append(x)
        elif (type(x) is list or type(x) is tuple) and 0 < len(x) < _LONGEST_LIST:
            if type(x[0]) is Tensor or not _PLAIN.issuperset(map(type, x)):
                x = _unwrapped(x, limit, tensors) if type(x) is list else tuple(_unwrapped(x, limit, tensors))
            found.append(x)
        else:
            raise Unsure
    return found


def _check_new(result: HostArray, tensors: Sequence[Tensor]) -> None:
    for x in tensors:
        if result is x._array or (result.base is not None and np.may_share_memory(result, x._array)):
            raise Unsure


def _wrapped(result: Any, device: Device, tensors: Sequence[Tensor]) -> Any:
    if type(result) in _SCALARS:
        return wrap(_as_array(result), device, SCALAR)
    if type(result) is _ndarray and result.ndim and result.dtype in USUAL and result.flags.writeable:
        _check_new(result, tensors)
        return wrap(_as_array(result, None, "C"), device)
    if type(result) is tuple or type(result) is list:
        return type(result)([_wrapped(each, device, tensors) for each in result])
    if type(result) is bool:
        return result
    raise Unsure


def whole(function: Function, limits: Limits, positional: int, names: Collection[str], general: Function) -> Function:
    """Runs `function` on NumPy's arrays. It may raise `Unsure`.

    Args:
        positional: How many arguments it may be given by position, and `names` those that it may be by name.
    """
    allowed = frozenset(names)

    def direct(*args: Any, **kwargs: Any) -> Any:
        if (
            not (args and type(args[0]) is Tensor and type(args[0]._array) is not _ndarray)
            and innermost.get() is None
            and 0 < len(args) <= positional
            and allowed.issuperset(kwargs)
            and (error_state() is DEFAULT_STATE or not trapped())
            and not LIMITS
        ):
            tensors: list[Tensor] = []
            limit = limits.alone if len(args) == 1 and not kwargs and type(args[0]) is Tensor else limits.among
            try:
                given = _unwrapped(args, limit, tensors)
                device = tensors[0]._device if tensors else default_device()
                named = dict(zip(kwargs, _unwrapped([*kwargs.values()], limit, tensors))) if kwargs else kwargs
                if device._backend.runs_numpy:
                    return _wrapped(ignore_fp_errors().run(function, *given, **named), device, tensors)
            except Exception:
                pass
        return general(*args, **kwargs)

    site = Site("whole", direct, lambda: (function, *limits, positional, allowed))
    return lambda *args, **kwargs: site.call(*args, **kwargs)


def _is_small_product(a: HostArray, b: HostArray) -> bool:
    if a.ndim == b.ndim == 2:
        return a.size < TINY > b.size and len(a) * b.shape[1] < SMALL
    return a.ndim + b.ndim < 4 and a.size < SMALL > b.size


def product(general: Function) -> Function:
    def __matmul__(x: Tensor, y: Any, /) -> Any:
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
            run = (
                _ndarray.dot if 0 < a.ndim < 3 > b.ndim > 0 else np.matmul
            )  # there the two agree, and it starts sooner
            try:
                return wrap(_as_array(ignore_fp_errors().run(run, a, b), None, "C"), x._device, SCALAR)
            except Exception:
                pass
        return general(x, y)

    return __matmul__
