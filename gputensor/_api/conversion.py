"""`asarray`: from whatever users have to a tensor."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import _dlpack
from .._core import dtypes, layout, scalar, shapes
from .._core.backend import HostArray
from .._core.device import Device, DeviceLike, cpu
from .._core.dispatch import borrowed, check_host_effect, intercepted
from .._core.dtypes import DType, DTypeLike
from .._core.errors import CopyRequiredError, UnsupportedDataError
from .._core.fp_errors import ignore_fp_errors, quietly
from .._core.op import device_mismatch
from .._core.settings import default_device, device_or_default
from .._core.symbolic import SymNumber
from .._core.tensor import READ_ONLY, Tensor, wrap
from .._ops import basic, indexing, views

_NUMBERS = frozenset((bool, int, float, complex))
_HOST_TYPES = (np.ndarray, np.generic, int, float, complex, list, tuple, range)


def _warn_of_imaginary_parts(source: DType, target: DType) -> None:
    if source.kind == "c" and dtypes.KIND[target] not in "bc":
        check_host_effect("a cast discards imaginary parts, with a warning each time", "Take the real part first")
        warnings.warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, 4)


def converted(x: Tensor, dtype: DType) -> Tensor:
    """`x` in this dtype, with NumPy's warning if that drops imaginary parts."""
    if x._array.dtype == dtype:
        return x
    _warn_of_imaginary_parts(x.dtype, dtype)
    return basic.astype(x, dtype=dtype)


_NOT_A_NUMBER = scalar.Fault(ValueError, "cannot convert float NaN to integer")
_TOO_LARGE = scalar.Fault(OverflowError, "a scalar is out of bounds for the integer dtype that it is converted to")


def as_element(x: Tensor, dtype: DType) -> Tensor:
    """`converted`, but as in NumPy a scalar must fit a signed integer dtype, where an array wraps round."""
    if not x._is_scalar or dtype.kind != "i" or np.can_cast(x.dtype, dtype) or x.dtype.kind == "c":
        return converted(x, dtype)
    least = int(np.iinfo(dtype).min)
    if dtypes.is_inexact(x.dtype):
        x = basic.cast(x, dtypes.float64)
        x = basic.require(x == x, x, fault=_NOT_A_NUMBER)
        fits = ((x >= least) | (x > least - 1)) & (x < -least)
    else:
        fits = (x >= least) & (x < -least)
    return converted(basic.require(fits, x, fault=_TOO_LARGE), dtype)


def first_tensor(nested: object, depth: int = 0, kind: type | tuple[type, ...] = Tensor) -> Any:
    """The first tensor, or other `kind` of thing, in nested lists and tuples. None if there is none."""
    if isinstance(nested, kind):
        return nested
    if (
        isinstance(nested, (list, tuple, deque))
        and depth <= shapes.MAX_DIMENSIONS
        and not _NUMBERS.issuperset(map(type, nested))
    ):
        for item in nested:
            if (found := first_tensor(item, depth + 1, kind)) is not None:
                return found
    return None


def is_on_host(nested: object) -> bool:
    """Whether these are values that can be read at once, even in a trace."""
    return first_tensor(nested, kind=(Tensor, SymNumber)) is None and not hasattr(nested, "__cuda_array_interface__")


def _stacked(items: Iterable[object], dtype: DType | None, home: Device, device: Device | None) -> Tensor:
    """A list with tensors in it is joined on their device, and keeps their gradients."""
    pieces = []
    for item in items:
        if isinstance(item, Tensor) and device is None and item.device is not home:
            raise device_mismatch("asarray", home, item.device)
        pieces.append(
            item if isinstance(item, Tensor) and item.device is home else asarray(item, dtype=dtype, device=home)
        )
    if len(found := shapes.distinct(pieces)) > 1:
        raise ValueError(f"asarray: the items have different shapes, {found}")
    dtype = dtypes.result_type(piece.dtype for piece in pieces) if dtype is None else dtype
    return indexing.concat(*[views.index.dispatch((as_element(x, dtype),), {"key": (None,)}) for x in pieces], axis=0)


def _from_host(obj: object, dtype: DType | None, device: Device, copy: bool | None) -> Tensor:
    if isinstance(obj, np.ma.MaskedArray) and np.ma.is_masked(obj):
        raise UnsupportedDataError(
            "asarray: a tensor has no mask; fill the masked array first, with its filled() method"
        )
    if isinstance(obj, bytes):
        obj = memoryview(obj)  # as a buffer, where NumPy would see a string
    made_here = isinstance(obj, _HOST_TYPES) and not isinstance(obj, np.ndarray)
    try:
        with quietly():  # `ignore_fp_errors` would hide the transforms from a tensor inside
            host: HostArray = np.asarray(obj, dtype if made_here else None)
    except ValueError:  # a class that was written with `gputensor.numpy` gives a tensor for its array
        if not (hasattr(obj, "__array__") and isinstance(inner := obj.__array__(), Tensor)):
            raise
        return asarray(inner, dtype=dtype, device=device, copy=copy)
    if dtype is None and host.dtype.kind in "OUS":
        raise UnsupportedDataError(
            f"asarray: cannot make a tensor of numbers from this {type(obj).__name__} (dtype {host.dtype})"
        )
    dtype = dtypes.CANONICAL[host.dtype] if dtype is None else dtype
    if copy is False and (made_here or host.dtype != dtype or device is not cpu()):
        raise CopyRequiredError(f"asarray: making {dtype} on {device} from this {type(obj).__name__} needs a copy")
    if host.dtype != dtype:
        _warn_of_imaginary_parts(host.dtype, dtype)
        host, made_here = ignore_fp_errors().run(scalar.convert_array, host, dtype), True
    host = host.view(dtype)  # a view, so that nobody can change the shape under us
    if copy is not False and (taken := intercepted(lambda transform: transform.from_host(host, device))) is not None:
        return taken
    backend = device._backend
    if not (made_here or copy or device is cpu() or host.flags.c_contiguous):
        # The CPU would share this layout, and the layout decides whether a later reshape is a view.
        order = np.argsort(host.strides)[::-1]
        if (dense := host.transpose(order)).flags.c_contiguous:
            return views.permute_dims(wrap(backend.adopt(dense), device), axes=tuple(np.argsort(order).tolist()))
    if made_here or device is not cpu():
        return wrap(backend.adopt(host), device)
    if copy:
        return wrap(backend.copy(host), device)
    writable = host.flags.writeable and not layout.may_overlap_itself(host.shape, host.strides, dtype.itemsize)
    return borrowed(wrap(host, device, 0 if writable else READ_ONLY))


def _misses_file(obj: object, x: Tensor) -> bool:
    """Whether NumPy's `asarray` would give a view whose writes reach a file, and this tensor is a copy."""
    if not (isinstance(obj, np.memmap) and obj.mode in ("r+", "w+")):
        return False
    return obj.dtype.newbyteorder("=") == x.dtype and (x.device is not cpu() or not obj.dtype.isnative)


def _foreign(obj: object, copy: bool | None) -> Tensor | None:
    if hasattr(obj, "__dlpack__"):
        return _dlpack.from_dlpack(obj, copy=False if copy is False else None)
    return borrowed(_dlpack.from_cuda_array(obj)) if hasattr(obj, "__cuda_array_interface__") else None


def asarray(
    obj: object, /, *, dtype: DTypeLike = None, device: DeviceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor from a tensor, another library's array, a buffer, a number, or nested sequences of those.

    Args:
        dtype: By default, NumPy's choice.
        device: By default, a tensor or a GPU array stays where it is, and host data goes to the default device.
        copy: True always copies, False never does, and None shares memory where it can.
    """
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    target = None if device is None else Device(device)
    if isinstance(obj, Tensor):
        x = obj if type(obj) is Tensor else basic.copy(obj)  # a cluster's variable, which others may change
    elif isinstance(obj, SymNumber):
        return basic.filled(obj, (), dtypes.as_dtype(obj.kind if dtype is None else dtype), device_or_default(target))
    elif isinstance(obj, (list, tuple, deque)) and first_tensor(obj, kind=(Tensor, SymNumber)) is not None:
        if copy is False:
            raise CopyRequiredError("asarray: joining a list of tensors needs a copy")
        found = first_tensor(obj)
        return _stacked(obj, dtype, target or (default_device() if found is None else found.device), target)
    elif isinstance(obj, _HOST_TYPES) or (imported := _foreign(obj, copy)) is None:
        x = _from_host(obj, dtype, device_or_default(target), copy)
        return x._freeze() if copy is None and _misses_file(obj, x) else x
    else:
        x, target = imported, target or (default_device() if imported.device is cpu() else None)

    moves, converts = target is not None and target is not x._device, dtype is not None and dtype != x.dtype
    if copy is False and (moves or converts):
        wanted = f"{dtype if dtype is not None else x.dtype} on {target or x.device}"
        raise CopyRequiredError(f"asarray: making {wanted} from {x.dtype} on {x.device} needs a copy")
    if not (moves or converts):
        # As in NumPy, a scalar becomes an array of its own, which `+=` changes in place.
        return basic.copy(x) if copy or (copy is None and x._is_scalar) else x
    if moves:
        x = basic.transfer(x, device=target, source=x._device)._mark_array()
    return converted(x, dtype) if dtype is not None else x
