"""The arguments that many of NumPy's functions share: `out`, `casting` and `order`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._api.conversion import converted
from .._core import dtypes
from .._core.dispatch import refuse_tracked
from .._core.dtypes import DType
from .._core.op import device_mismatch
from .._core.tensor import Tensor
from .._ops import basic


def can_convert(source: DType, target: DType, casting: str) -> bool:
    """NumPy's `can_cast`, with bfloat16 as a float like the others."""
    if casting == "safe":
        return dtypes.promote(source, target) == target
    if casting == "same_kind":
        return dtypes.can_assign(source, target)
    if casting not in ("no", "equiv", "unsafe"):
        raise ValueError(f"casting must be 'no', 'equiv', 'safe', 'same_kind' or 'unsafe', not {casting!r}")
    return casting == "unsafe" or source == target


def check_casting(name: str, source: DType, target: DType, casting: str) -> None:
    if not can_convert(source, target, casting):
        raise TypeError(f"{name}: cannot cast {source} to {target} by the rule {casting!r}")


def deliver(name: str, result: Tensor, out: Any, casting: str = "same_kind") -> Tensor:
    """The result itself if `out` is None. Otherwise `out`, which must have its shape, with the result stored in it."""
    if out is None:
        return result
    if not isinstance(out, (Tensor, np.ndarray)) or (isinstance(out, Tensor) and out._is_scalar):
        raise TypeError(f"{name}: out must be an array, not {'a scalar' if isinstance(out, Tensor) else type(out)}")
    if out.shape != result.shape:
        raise ValueError(f"{name}: the result has shape {result.shape}, and out has shape {out.shape}")
    dtype = dtypes.as_dtype(out.dtype)
    check_casting(name, result.dtype, dtype, casting)
    if isinstance(out, np.ndarray):  # as in `ndarray += tensor`
        refuse_tracked(result, f"{name} into a NumPy array")
        out[...] = converted(result, dtype).numpy()
    elif out.device is not result.device:
        raise device_mismatch(name, out.device, result.device)
    else:
        basic.assign(out, converted(result, dtype))
    return out  # type: ignore[return-value]
