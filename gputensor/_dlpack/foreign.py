"""Checks another library's description of its memory, so that a malformed one is an error and not a crash."""

from __future__ import annotations

import ctypes
import math
import mmap
import os

from .._backends import cuda
from .._core import layout
from .._core.device import Device, cpu
from .._core.dtypes import DType
from .._core.layout import Strides
from .._core.shapes import MAX_DIMENSIONS, Shape
from .._core.tensor import READ_ONLY, Tensor, wrap
from .._ops import basic

_LIMIT = 1 << 63
_BYTE = ctypes.c_char * 1


def is_readable(*addresses: int) -> bool:
    """Whether the host can read these bytes. The system tries for us, and gives an error where we would crash.

    To ask only whether they are mapped would not do, because a GPU's addresses are mapped without access.
    """
    if not all(mmap.PAGESIZE <= address < _LIMIT for address in addresses):
        return False
    if os.name != "posix" or not addresses:
        return True
    reader, writer = os.pipe()
    try:
        return os.writev(writer, [_BYTE.from_address(address) for address in addresses]) == len(addresses)
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)


def malformed(problem: str) -> BufferError:
    return BufferError(f"cannot import this array: {problem}")


def checked_strides(device: Device, address: int, shape: Shape, strides: Strides | None, dtype: DType) -> Strides:
    """The strides in bytes, once every element is known to lie in the device's memory as far as we can tell."""
    size = dtype.itemsize
    if len(shape) > MAX_DIMENSIONS:
        raise malformed(f"it has {len(shape)} dimensions")
    if any(length < 0 for length in shape):
        raise malformed(f"its shape {shape} has a negative dimension")
    if math.prod(length or 1 for length in shape) * size >= _LIMIT:
        raise malformed(f"the size of its shape {shape} overflows")
    plain = layout.contiguous_strides(shape, size)
    if 0 in shape:
        return plain
    strides = tuple(given if length > 1 else usual for length, given, usual in zip(shape, strides or plain, plain))
    low, high = layout.reach(shape, strides, size)
    if not address:
        raise malformed(f"its data pointer is null, but its shape is {shape}")
    if address + low < 0 or address + high >= _LIMIT:
        raise malformed(f"its offset and strides {strides} overflow")
    first, last = address + low, address + high - 1
    if not (is_readable(first, last) if device is cpu() else _on_gpu(first, device) and _on_gpu(last, device)):
        raise malformed(f"its shape and strides span {first:#x} to {last:#x}, which is not all memory of {device}")
    if device is not cpu() and any(each % size for each in (address, *strides)):
        raise malformed(f"its elements are not aligned to {size} bytes, which a GPU needs")
    return strides


def _on_gpu(address: int, device: Device) -> bool:
    found = cuda.locate(address)
    return found is not None and (found[1] or str(device) == f"cuda:{found[0]}")


def share(
    device: Device, address: int, shape: Shape, strides: Strides, dtype: DType, owner: object, flags: int
) -> Tensor:
    if 0 in shape:  # there is nothing to share, and the pointer may be null
        return wrap(basic.blank(shape, dtype, device)._array, device, flags)
    if layout.may_overlap_itself(shape, strides, dtype.itemsize):
        flags |= READ_ONLY
    return wrap(device._backend.borrow(address, shape, strides, dtype, owner), device, flags)
