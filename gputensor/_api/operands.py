"""Brings a function's operands to one device and one dtype."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import dtypes
from .._core.device import Device
from .._core.dtypes import ANY, KIND, Domain, DType, Table
from .._core.op import Elementwise, device_mismatch
from .._core.settings import default_device
from .._core.symbolic import SymNumber
from .._core.tensor import Tensor, constant
from .._core.tensor import TensorLike as TensorLike
from .._ops import basic
from . import direct
from .conversion import asarray, first_tensor

# The Python numbers that leave each dtype as it is.
_ABSORBED: Table[DType, tuple[type, ...]] = Table(
    lambda dtype: (bool, int, float, complex)[: {"b": 1, "f": 3, "c": 4}.get(KIND[dtype], 2)]
)


def tensor(x: object) -> Tensor:
    return x if type(x) is Tensor else asarray(x)


def device_of(*operands: object) -> Device:
    """The device of the first tensor among these, or else the default one."""
    found = first_tensor(operands)
    return default_device() if found is None else found._device


def beside(name: str, x: object, device: Device, dtype: DType | None = None) -> Tensor:
    """An operand that must be on this device. Host data adopts it."""
    if type(x) is not Tensor:
        on_gpu = first_tensor(x) is not None or hasattr(x, "__cuda_array_interface__")
        x = asarray(x, dtype=dtype, device=None if on_gpu else device)
    if x._device is not device:
        raise device_mismatch(name, device, x._device)
    return x


def weak_type(x: object) -> type | None:
    if isinstance(x, np.generic):  # NumPy's float64 is a Python float too
        return None
    if isinstance(x, SymNumber):
        return x.kind
    return next((kind for kind in (bool, int, float, complex) if isinstance(x, kind)), None)


def _is_host_number(x: object) -> bool:
    return isinstance(x, (np.generic, np.ndarray)) and not x.ndim


def promoted(
    name: str, operands: Sequence[Any], domain: Domain = ANY, device: Device | None = None
) -> tuple[Tensor, ...]:
    """Operands for an elementwise op. Numbers among them become constants, which no other op takes."""
    device = device or device_of(*operands)
    weak = [None if type(x) is Tensor else weak_type(x) for x in operands]
    operands = [x if kind or _is_host_number(x) else beside(name, x, device) for x, kind in zip(operands, weak)]
    common = dtypes.result_type([kind or dtypes.CANONICAL[x.dtype] for x, kind in zip(operands, weak)])
    dtype = domain[common]
    if dtype is None:
        cure = "; use the logical or bitwise operators" if common == dtypes.bool_ else ""
        raise TypeError(f"{name} is not defined for {common}{cure}")
    if common.kind == "i" and dtype.kind == "f" and not any(weak):  # as in NumPy, each finds its float first
        dtype = dtypes.result_type([domain[dtypes.CANONICAL[x.dtype]] or dtype for x in operands])
    return tuple([basic.cast(x, dtype) if type(x) is Tensor else constant(x, dtype, device) for x in operands])


def together(name: str, operands: Sequence[Any], domain: Domain = ANY) -> list[Tensor]:
    """Operands for any op: tensors on one device, in their common dtype."""
    return [x if not x._is_constant else basic.full(x, shape=()) for x in promoted(name, operands, domain)]


def _unary(op: Elementwise, x: object) -> Tensor:
    if type(x) is Tensor and op.domain[x._array.dtype] is x._array.dtype:
        return op.dispatch((x,))
    return op.dispatch(promoted(op.name, (x,), op.domain))


_UNARY: Table[Elementwise, direct.Site] = Table(
    lambda op: direct.elementwise_site("unary", functools.partial(_unary, op), None, op)
)


def unary(op: Elementwise, x: object) -> Tensor:
    return _UNARY[op].call(x) if op.flags else _unary(op, x)


def matched(op: Elementwise, a: Any, b: Any) -> tuple[Tensor, ...]:
    """`promoted` for two operands, with the common cases made cheap."""
    dtype: DType
    if type(a) is Tensor:
        dtype = a._array.dtype
        if op.domain[dtype] is dtype:
            if type(b) is Tensor:
                if b._array.dtype is dtype:
                    return a, b
            elif type(b) in _ABSORBED[dtype]:
                return a, constant(b, dtype, a._device)
    elif type(b) is Tensor and op.domain[dtype := b._array.dtype] is dtype and type(a) in _ABSORBED[dtype]:
        return constant(a, dtype, b._device), b
    return promoted(op.name, (a, b), op.domain)
