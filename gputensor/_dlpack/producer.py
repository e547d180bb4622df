"""Tensors leave as DLPack capsules."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from .._core import layout
from .._core.backend import Array, HostArray
from .._core.device import Device, cpu
from .._core.dispatch import innermost, refuse_tracked
from .._core.errors import CopyRequiredError, DeviceError
from .._core.tensor import FROM_LEGACY_CAPSULE, READ_ONLY, Tensor
from .._ops import basic
from . import abi

_ONE_BYTE = np.zeros(1, np.uint8)
_ON_THE_CPU = None, (abi.CPU, 0)


class _Carrier:
    """An array of the right shape over one byte. NumPy's capsule for it keeps the real memory alive."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = _ONE_BYTE.__array_interface__ | {"shape": array.shape, "strides": (0,) * array.ndim}


def _destination(x: Tensor, dl_device: tuple[int, int] | None) -> Device:
    if dl_device is None:
        return x.device
    kind, index = map(int, dl_device)
    if (kind, index) == (abi.CPU, 0):
        return cpu()
    if kind != abi.CUDA or index < 0:
        raise BufferError(f"__dlpack__: cannot export to the DLPack device {(kind, index)}")
    try:
        return Device(f"cuda:{index}")
    except DeviceError as error:
        raise BufferError(f"__dlpack__: {error}") from None


def obstacle_to_sharing(x: Tensor, versioned: bool) -> str | None:
    """Why the consumer cannot be given this memory as it is."""
    size = x.dtype.itemsize
    strides = [stride for length, stride in zip(x.shape, x._array.strides) if length > 1] if x.size else []
    if any(stride < 0 for stride in strides):
        return "it has negative strides, which PyTorch and others cannot take"
    if any(stride % size for stride in strides):
        return "its strides are not whole elements"
    if x._is_read_only and not (versioned or x._flags & FROM_LEGACY_CAPSULE):
        return "it is read-only, which a consumer that asks for no max_version cannot be told"
    return None


def _needs_no_patch(host: HostArray) -> bool:
    """Whether NumPy's own capsule for it is the one that we would make."""
    return host.size > 0 and 1 not in host.shape and host.flags.carray and host.dtype.kind != "V"


def expose(x: Tensor) -> None:
    """PyTorch and CuPy ignore the read-only flag, so they can write to a tensor through `stop_gradient` of it."""
    (x._root if x._is_read_only else x)._expose()


def export(
    x: Tensor,
    *,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> abi.Capsule:
    host: Any = x._array
    is_plain = type(host) is np.ndarray and stream is None and not copy and dl_device in _ON_THE_CPU
    if is_plain and innermost.get() is None and not x._flags & READ_ONLY and _needs_no_patch(host):
        x._expose()
        return host.__dlpack__(max_version=(1, 0) if max_version is not None and max_version[0] >= 1 else None)
    refuse_tracked(x, "DLPack export")
    versioned = max_version is not None and max_version[0] >= 1
    device = _destination(x, dl_device)
    moves = device is not x.device
    obstacle = f"it is on {x.device} and is wanted on {device}" if moves else obstacle_to_sharing(x, versioned)
    if obstacle and copy is False:
        raise CopyRequiredError(f"this tensor cannot be exported without a copy: {obstacle}")
    if copied := bool(obstacle or copy):
        x = basic.transfer(x, device=device, source=x.device) if moves else basic.copy(x)
    expose(x)
    backend, array = device._backend, x._array
    backend.lend(array, stream)

    capsule = np.asarray(_Carrier(array)).__dlpack__(max_version=(1, 0) if versioned else None)
    managed = abi.contents(capsule)
    described = managed.tensor
    described.data, described.byte_offset = backend.address(array) if x.size else 0, 0
    described.device_type, described.device_id = backend.dlpack_device()
    described.code, described.bits = abi.type_code(x.dtype), 8 * x.dtype.itemsize
    if described.strides and x.ndim:  # NumPy may leave them out where they mean nothing
        plain = layout.contiguous_strides(x.shape, 1)
        (ctypes.c_int64 * x.ndim).from_address(described.strides)[:] = [
            stride // x.dtype.itemsize if length > 1 and x.size else default
            for length, stride, default in zip(x.shape, array.strides, plain)
        ]
    if versioned:
        managed.flags = abi.READ_ONLY * x._is_read_only | abi.IS_COPIED * copied
    return capsule


def to_dlpack(
    x: Tensor, /, *, stream: int | None = None, max_version: tuple[int, int] | None = None, copy: bool | None = None
) -> Any:
    """A DLPack capsule, for consumers that take one bare. Most take the tensor itself, which is safer.

    Args:
        stream: The consumer's CUDA stream, which is made to wait for the tensor. None is the default stream.
        max_version: `(1, 0)` or more asks for a versioned capsule, which can be marked read-only.
        copy: True always copies, False never does, and None copies only what cannot be shared.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"to_dlpack: expected a Tensor, got {type(x).__name__}")
    return export(x, stream=stream, max_version=max_version, dl_device=None, copy=copy)
