"""Other libraries' arrays, and bare DLPack capsules, arrive as tensors."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from types import ModuleType
from typing import Any

import numpy as np

from .._backends import cuda
from .._core import dtypes
from .._core.device import Device, DeviceLike, cpu
from .._core.dispatch import borrowed, is_concrete
from .._core.dtypes import HostArray
from .._core.errors import CopyRequiredError, DeviceError
from .._core.layout import Strides
from .._core.shapes import MAX_DIMENSIONS, Shape
from .._core.tensor import FROM_LEGACY_CAPSULE, READ_ONLY, Tensor, wrap
from .._ops import basic, views
from . import abi, foreign, pytorch
from .abi import Capsule
from .foreign import malformed

_ONE_BYTE = np.zeros(1, np.uint8)
_PLACEHOLDER = bytes(abi.DLTensor(data=_ONE_BYTE.ctypes.data, device_type=abi.CPU, code=1, bits=8, lanes=1))
_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2
_STANDARD = frozenset(dtypes.STANDARD)


class _Offer:
    def __init__(self, capsule: Capsule) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return abi.CPU, 0


def _take_ownership(capsule: Capsule, managed: abi.Legacy | abi.Versioned) -> object:
    """An object whose death calls the deleter, from C. NumPy makes it, while the capsule shows it one host byte."""
    description = (ctypes.c_char * len(_PLACEHOLDER)).from_address(ctypes.addressof(managed.tensor))
    original, description.raw = description.raw, _PLACEHOLDER
    try:
        return np.from_dlpack(_Offer(capsule))
    finally:
        description.raw = original


def _device(kind: int, index: int, address: int = 0) -> Device:
    if kind in (abi.CPU, abi.PINNED):
        return cpu()
    if kind not in (abi.CUDA, abi.MANAGED):
        raise malformed(f"its DLPack device type {int(kind)} is neither the CPU nor CUDA")
    if index < 0 or 0 < cuda.device_count() <= index:
        raise malformed(f"it is on cuda:{index}, which does not exist")
    if kind == abi.MANAGED and 0 < address < 1 << 63 and (found := cuda.locate(address)):
        index = found[0]  # DLPack gives all managed memory the id 0
    return Device(f"cuda:{index}")


def _geometry(described: abi.DLTensor, itemsize: int) -> tuple[Shape, Strides | None]:
    """The shape, and the strides in bytes if there are any."""
    if not 0 <= described.ndim <= MAX_DIMENSIONS:
        raise malformed(f"it has {described.ndim} dimensions")
    if not described.ndim:
        return (), None
    numbers = ctypes.c_int64 * described.ndim
    starts = (described.shape, described.strides or described.shape)
    if not foreign.is_readable(*starts, *(start + ctypes.sizeof(numbers) - 1 for start in starts)):
        raise malformed(f"its shape pointer {described.shape:#x} or strides pointer {described.strides:#x} is bad")
    shape = tuple(numbers.from_address(described.shape))
    if not described.strides:
        return shape, None
    # Some versions of CuPy divide a negative stride by the item size as if it were unsigned.
    strides = [step * itemsize for step in numbers.from_address(described.strides)]
    return shape, tuple(stride - (1 << 64) if stride >> 63 == 1 else stride for stride in strides)


def _open(capsule: Capsule) -> abi.Legacy | abi.Versioned:
    """The structure inside a capsule, once it is safe to read and to delete."""
    name = abi.capsule_name(capsule) if abi.is_capsule(capsule) else None
    if name not in abi.STRUCTURES:
        if name and name.startswith(b"used_dltensor"):
            raise ValueError("from_dlpack: this capsule has been used already, and each can be used only once")
        raise TypeError(f"from_dlpack: expected a DLPack capsule, got {capsule!r}")
    if not foreign.is_readable(abi.capsule_pointer(capsule, name)):
        abi.abandon(capsule)
        raise malformed("its capsule points to no memory")
    managed = abi.contents(capsule)
    if managed.deleter and not foreign.is_readable(managed.deleter):
        abi.abandon(capsule)
        raise malformed(f"its deleter {managed.deleter:#x} is not valid")
    if isinstance(managed, abi.Versioned) and managed.major != abi.VERSION[0]:
        problem = f"it has DLPack version {managed.major}.{managed.minor}, and only version 1 is understood"
        abi.discard(capsule, managed)
        raise malformed(problem)
    return managed


def _consume(capsule: Capsule, *, bare: bool, ordered_on: Device | None = None) -> tuple[Tensor, bool]:
    """The tensor, and whether the producer copied. A capsule that is refused is left to free itself."""
    managed = _open(capsule)
    versioned = isinstance(managed, abi.Versioned)
    described = managed.tensor
    dtype = abi.dtype_of(described.code, described.bits)
    if described.lanes != 1:
        raise malformed(f"its elements are vectors of {described.lanes} lanes")
    if dtype is None:
        raise malformed(f"its dtype (DLPack code {described.code}, {described.bits} bits) is not supported")
    shape, strides = _geometry(described, dtype.itemsize)
    address = described.data and described.data + described.byte_offset
    device = _device(described.device_type, described.device_id, address)
    if described.device_type == abi.MANAGED and ordered_on is not None:
        device = ordered_on  # any GPU can reach it, and this one's stream is the one that waits
    strides = foreign.checked_strides(device, address, shape, strides, dtype)

    copied = versioned and bool(managed.flags & abi.IS_COPIED)
    if versioned:
        flags = READ_ONLY * bool(managed.flags & abi.READ_ONLY)
    else:  # it cannot say, and JAX's arrays, which come this way, must not change
        flags = 0 if bare else READ_ONLY | FROM_LEGACY_CAPSULE
    return foreign.share(device, address, shape, strides, dtype, _take_ownership(capsule, managed), flags), copied


def _ask(x: Any, copy: bool | None, **options: int) -> Capsule:
    """The producer's capsule. Not every producer can copy, so one is asked to only when it cannot share."""
    try:
        return x.__dlpack__(**options, max_version=abi.VERSION, copy=False if copy is False else None)
    except TypeError:
        return x.__dlpack__(**options)
    except BufferError:
        if copy is not False:
            with contextlib.suppress(BufferError):
                return x.__dlpack__(**options, max_version=abi.VERSION, copy=True)
        raise


def _ask_on_gpu(x: Any, copy: bool | None, backend: Any, torch: ModuleType | None) -> Capsule:
    # Always by name, since PyTorch takes an omitted stream to mean no ordering.
    stream = backend.stream_handle()
    detour = torch is not None and stream == _PER_THREAD_STREAM  # which PyTorch refuses
    # Producers look for their own stream, and for the default streams, on whichever GPU is current.
    with backend.made_current(), torch.cuda.device(x.device) if torch else contextlib.nullcontext():
        capsule = _ask(x, copy, stream=_LEGACY_STREAM if detour else stream)
    if detour:
        backend.follow(_LEGACY_STREAM)
    return capsule


def _request(x: Any, target: Device | None, copy: bool | None) -> tuple[Tensor, bool]:
    if isinstance(x, np.ndarray) and x.itemsize == 2 and x.dtype.name == "bfloat16":
        # NumPy cannot export bfloat16, so it crosses as uint16 and the capsule is relabelled.
        capsule = _ask(x.view(np.uint16), copy)
        abi.contents(capsule).tensor.code = abi.type_code(dtypes.bfloat16())
        return _consume(capsule, bare=False)
    torch = sys.modules.get("torch")
    if torch is not None and not isinstance(x, torch.Tensor):
        torch = None
    x, resolved = pytorch.resolved(x, copy) if torch else (x, False)
    try:
        device = _device(*x.__dlpack_device__())
    except (BufferError, DeviceError):
        if target is not cpu():
            raise
        # We cannot reach the producer's device, but the producer can.
        device, capsule = target, x.__dlpack__(max_version=abi.VERSION, dl_device=(abi.CPU, 0), copy=copy)
    else:
        capsule = _ask(x, copy) if device is cpu() else _ask_on_gpu(x, copy, device._backend, torch)
    tensor, copied = _consume(capsule, bare=False, ordered_on=device)
    if tensor.device is not device:
        raise malformed(f"it says that it is on {device}, but its capsule is on {tensor.device}")
    return tensor, copied or resolved


def _plain_view(x: Any) -> HostArray | None:
    """Of a dense, writeable array of NumPy's or of PyTorch's on the CPU. Those own their memory, so it can be read."""
    is_torchs = type(x) is getattr(sys.modules.get("torch"), "Tensor", None)
    if not (x.is_cpu and pytorch.is_plain(x) if is_torchs else type(x) is np.ndarray):
        return None
    try:
        host = np.from_dlpack(x)
    except (BufferError, RuntimeError):  # such as for bfloat16
        return None
    return host if host.size and host.flags.carray and host.dtype in _STANDARD and 1 not in host.shape else None


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over another library's memory.

    Args:
        x: An array with `__dlpack__`, or a bare capsule, whose stream the caller must have ordered.
        device: Where the result should be. By default, where `x` is.
        copy: True always copies, False never does, and None copies only what cannot be shared.
    """
    if device is None and not copy and (host := _plain_view(x)) is not None:
        return borrowed(wrap(host, cpu()))
    target = None if device is None else Device(device)
    if isinstance(x, Tensor):
        tensor, copied = views.alias.dispatch((x,)), False  # through our own storage, so that writes are tracked
    elif abi.is_capsule(x):
        tensor, copied = _consume(x, bare=True)
    elif hasattr(x, "__dlpack__"):
        tensor, copied = _request(x, target, copy)
    else:
        raise _NotExchangeableError(f"from_dlpack: a {type(x).__name__} has no __dlpack__ method; use asarray")
    if not isinstance(x, Tensor):
        borrowed(tensor)
        copied = copied and (not copy or is_concrete(tensor))  # each call of a traced function needs its own copy
    if target is not None and target is not tensor.device:
        if copy is False:
            raise CopyRequiredError(f"from_dlpack: moving from {tensor.device} to {target} needs a copy")
        return basic.transfer(tensor, device=target, source=tensor.device)
    if copied and copy is False:
        raise CopyRequiredError("from_dlpack: the producer made a copy, although it was asked not to")
    return basic.copy(tensor) if copy and (not copied or tensor._is_read_only) else tensor


class _NotExchangeableError(AttributeError, TypeError):
    """The standard asks for AttributeError."""
