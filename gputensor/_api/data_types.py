"""Data type functions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._core import dtypes
from .._core.device import DeviceLike
from .._core.dtypes import KIND, DType, DTypeLike
from .._core.tensor import Tensor
from .conversion import asarray
from .operands import TensorLike, tensor, weak_type

KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(x: Any) -> DType:
    return dtypes.CANONICAL[x.dtype] if isinstance(x, (Tensor, np.ndarray, np.generic)) else dtypes.as_dtype(x)


def astype(x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike | None = None) -> Tensor:
    """The values converted to a dtype. With `copy=False`, `x` itself if there is nothing to change."""
    x, dtype = tensor(x), dtypes.as_dtype(dtype)
    if not copy and dtype == x.dtype and (device is None or x.device == device):
        return x
    result = asarray(x, dtype=dtype, device=device, copy=copy or None)
    return result._mark_scalar(x._is_scalar)


def can_cast(from_: TensorLike | DTypeLike, to: DTypeLike, /) -> bool:
    """Whether promoting the first dtype with the second gives the second."""
    to = dtypes.as_dtype(to)
    return dtypes.promote(_dtype_of(from_), to) is to


def finfo(type: TensorLike | DTypeLike, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of the parts of a complex one."""
    dtype = dtypes.real_of(_dtype_of(type))
    if KIND[dtype] != "f":
        raise ValueError(f"finfo: {dtype} is not a floating-point dtype")
    if dtype.name == "bfloat16":
        from ml_dtypes import finfo as limits_of
    else:
        limits_of = np.finfo
    limits = limits_of(dtype)
    return FloatInfo(limits.bits, float(limits.eps), float(limits.max), float(limits.min), float(limits.tiny), dtype)


def iinfo(type: TensorLike | DTypeLike, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise ValueError(f"iinfo: {dtype} is not an integer dtype")
    limits = np.iinfo(dtype)
    return IntegerInfo(limits.bits, limits.max, limits.min, dtype)


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as `"real floating"`, or a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(np.dtype(dtype) == np.dtype(kind))
    if kind not in KINDS:
        raise ValueError(f"isdtype: unknown kind {kind!r}; use one of {list(KINDS)}")
    return KIND[np.dtype(dtype)] in KINDS[kind]


def result_type(*arrays_and_dtypes: TensorLike | DTypeLike) -> DType:
    """The dtype that an operation on these tensors, dtypes and Python numbers gives."""
    if not arrays_and_dtypes:
        raise ValueError("result_type: at least one tensor or dtype is required")
    return dtypes.result_type([weak_type(x) or _dtype_of(x) for x in arrays_and_dtypes])
