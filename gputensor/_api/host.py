"""Running NumPy's or SciPy's own function on the host: for what we lack, and for data that no tensor holds."""

from __future__ import annotations

import operator
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.device import Device, cpu
from .._core.dispatch import check_host_effect, refuse_tracked
from .._core.dtypes import DType, HostArray, Table
from .._core.errors import UnsupportedDataError
from .._core.settings import default_device
from .._core.symbolic import SymNumber, users_line
from .._core.tensor import Tensor
from .conversion import asarray

_ODD_SCALARS = (bytes, np.datetime64, np.timedelta64, np.void, np.longdouble, np.clongdouble)
_warned: set[str] = set()


def _can_hold(dtype: DType) -> bool:
    try:
        dtypes.CANONICAL[dtype]
    except UnsupportedDataError:
        return False
    return True


def _has_own_rules(kind: type) -> bool:
    if issubclass(kind, np.ndarray):
        return kind not in (np.ndarray, np.memmap)
    if (
        issubclass(kind, (Tensor, SymNumber))
        or hasattr(kind, "__dlpack__")
        or hasattr(kind, "__cuda_array_interface__")
    ):
        return False
    return any(getattr(kind, name, None) is not None for name in ("__array_ufunc__", "__array_function__"))


_CAN_HOLD: Table[DType, bool] = Table(_can_hold)
HAS_OWN_RULES: Table[type, bool] = Table(_has_own_rules)  # as pandas, xarray and masked arrays have
_IS_FOREIGN: Table[type, bool] = Table(lambda kind: HAS_OWN_RULES[kind] or issubclass(kind, _ODD_SCALARS))


def is_foreign(x: object) -> bool:
    """Whether it would lose its meaning as a tensor, or has a dtype that none has."""
    return not _CAN_HOLD[x.dtype] if type(x) is np.ndarray else _IS_FOREIGN[type(x)]


def mapped(function: Callable[[Any], object], value: object) -> Any:
    """The function of each leaf of nested sequences and dicts. A container in which nothing changes is kept."""
    if not isinstance(value, (list, tuple, deque, dict)):
        return function(value)
    old = list(value.values() if isinstance(value, dict) else value)
    new = [mapped(function, item) for item in old]
    if all(map(operator.is_, old, new)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new))
    return getattr(value, "_make", tuple)(new) if isinstance(value, tuple) else new


def values_of(value: object) -> Any:
    """With NumPy's arrays and scalars in place of tensors, for code that only reads them."""
    return mapped(lambda x: (x.numpy()[()] if x._is_scalar else x.numpy()) if isinstance(x, Tensor) else x, value)


def placed(x: object, device: Device | None = None) -> Any:
    """A plain array or scalar of NumPy's as a tensor, if one can hold it. Anything else stays as it is."""
    if not (type(x) is np.ndarray or isinstance(x, np.generic)) or not (_CAN_HOLD[x.dtype] and x.dtype.isnative):
        return x
    return asarray(x, device=device)._mark_scalar(isinstance(x, np.generic))


def _warn_once(name: str, device: Device) -> None:
    if name not in _warned:
        _warned.add(name)
        message = f"{name} runs on the host here, so its arguments are copied from {device}, which waits for the device"
        warnings.warn_explicit(message, UserWarning, *users_line())


def run_on_host(
    name: str,
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    device: Device | None = None,
) -> Any:
    """Calls it with NumPy's arrays for tensors, which its writes reach. Its numbers come back as tensors.

    They go to `device`, or else to that of the first tensor that it was given, or else to the default one.
    """
    check_host_effect(f"{name} is not implemented for tensors, and runs on the host", "Call it outside the graph")
    originals: dict[int, object] = {}
    copies: list[HostArray] = []
    homes: list[Device] = []
    kinds: set[type] = set()

    def lent(x: object) -> object:
        host = x
        if isinstance(x, Tensor):
            refuse_tracked(x, f"{name}, which runs on the host here")
            if x.device is not cpu():
                _warn_once(name, x.device)
            homes.append(x.device)
            host = x.numpy()[()] if x._is_scalar else np.asarray(x)
            if x.device is not cpu() and isinstance(host, np.ndarray):
                copies.append(host)
        if isinstance(host, np.ndarray) and (host is not x or x is kwargs.get("out")):
            originals[id(host)] = x
        kinds.add(type(x))
        return host

    given, named = mapped(lent, tuple(args)), mapped(lent, dict(kwargs))
    result = function(*given, **named)
    home = device or (homes[0] if homes else default_device())
    # A statistic of a column is on its way back into pandas, or to the screen.
    keeps_scalars = not homes and any(HAS_OWN_RULES[kind] for kind in kinds)

    def returned(x: object) -> object:
        if id(x) in originals:
            return originals[id(x)]
        found: Any = x if keeps_scalars and isinstance(x, np.generic) else placed(x, home)
        # A view of an argument cannot be one on its device, where a write would be lost.
        return found._freeze() if found is not x and any(np.may_share_memory(x, y) for y in copies) else found

    return mapped(returned, result)
