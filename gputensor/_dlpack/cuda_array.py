"""Version 3 of the CUDA array interface, for Numba and others."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._backends import cuda
from .._core import dtypes, layout
from .._core.device import Device, cpu
from .._core.dispatch import refuse_tracked
from .._core.tensor import READ_ONLY, Tensor
from . import foreign
from .producer import expose


def describe_cuda_array(x: Tensor) -> dict[str, object]:
    # Consumers probe with hasattr, so what cannot be described must be an AttributeError.
    if x.device is cpu():
        raise AttributeError("a tensor on the CPU has no __cuda_array_interface__")
    if x.dtype.name == "bfloat16":
        raise AttributeError("__cuda_array_interface__ cannot describe bfloat16; use DLPack")
    refuse_tracked(x, "__cuda_array_interface__")
    expose(x)
    backend: Any = x.device._backend
    stream = backend.stream_handle()
    backend.lend(x._array, stream)
    return {
        "version": 3,
        "shape": x.shape,
        "typestr": x.dtype.str,
        "descr": x.dtype.descr,
        "data": (backend.address(x._array) if x.size else 0, x._is_read_only),
        "strides": None if layout.is_contiguous(x.shape, x._array.strides, x.dtype.itemsize) else x._array.strides,
        "stream": stream,
    }


def from_cuda_array(x: Any) -> Tensor:
    interface = x.__cuda_array_interface__
    try:
        address, read_only = operator.index(interface["data"][0]), interface["data"][1]
        shape, given = tuple(map(operator.index, interface["shape"])), np.dtype(interface["typestr"])
        strides = None if interface.get("strides") is None else tuple(map(operator.index, interface["strides"]))
    except (KeyError, TypeError, IndexError) as error:
        raise foreign.malformed(f"its __cuda_array_interface__ is incomplete ({error!r})") from None
    stream = interface.get("stream")
    if interface.get("mask") is not None or not given.isnative:
        raise foreign.malformed("it is masked, or not in this machine's byte order")
    if strides is not None and len(strides) != len(shape):
        raise foreign.malformed(f"its strides {strides} do not match its shape {shape}")
    if stream is not None and not (isinstance(stream, int) and stream > 0):
        raise foreign.malformed(f"its stream {stream!r} is not valid")
    found = cuda.locate(address) if 0 < address < 1 << 63 else None
    device, dtype = Device(f"cuda:{found[0] if found else 0}"), dtypes.as_dtype(given)
    strides = foreign.checked_strides(device, address, shape, strides, dtype)
    if stream is not None:
        device._backend.follow(stream)  # type: ignore[attr-defined]
    return foreign.share(device, address, shape, strides, dtype, x, READ_ONLY * bool(read_only))
