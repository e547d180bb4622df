"""The arguments that many of NumPy's functions share: `out`, `casting` and `order`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import numpy as np

from .._api.conversion import converted, is_on_host
from .._api.operands import TensorLike, beside, device_of
from .._api.searching import nonzero
from .._core import dtypes, layout
from .._core.dispatch import innermost, refuse_tracked
from .._core.dtypes import DType, HostArray
from .._core.op import device_mismatch
from .._core.tensor import Tensor
from .._ops import basic

Out: TypeAlias = Tensor | HostArray | None
Arrays: TypeAlias = Sequence[TensorLike] | Tensor | HostArray  # an array stands for its rows
Real: TypeAlias = float | np.number | Sequence[float] | Tensor | HostArray
Ints: TypeAlias = int | Sequence[int]
Order: TypeAlias = Literal["K", "A", "C", "F"] | None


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


def deliver(name: str, result: Tensor, out: Out, casting: str = "same_kind") -> Tensor:
    """The result itself if `out` is None. Otherwise `out`, which must have its shape, with the result stored in it."""
    if out is None:
        return result
    if not isinstance(out, (Tensor, np.ndarray)) or (isinstance(out, Tensor) and out._is_scalar):
        raise TypeError(f"{name}: out must be an array, not {'a scalar' if isinstance(out, Tensor) else type(out)}")
    if out.shape != result.shape:
        raise ValueError(f"{name}: the result has shape {result.shape}, and out has shape {out.shape}")
    dtype = dtypes.CANONICAL[out.dtype]
    check_casting(name, result.dtype, dtype, casting)
    if isinstance(out, np.ndarray):  # as in `ndarray += tensor`
        refuse_tracked(result, f"{name} into a NumPy array")
        out[...] = converted(result, dtype)._read(name)
    elif out.device is not result.device:
        raise device_mismatch(name, out.device, result.device)
    else:
        basic.assign(out, converted(result, dtype))
    return out  # type: ignore[return-value]


def tensors(name: str, *operands: object) -> list[Tensor]:
    """The operands on one device, each in its own dtype."""
    device = device_of(*operands)
    return [beside(name, x, device) for x in operands]


def true_places(name: str, given: object, vector: Tensor) -> Tensor:
    """Where a vector is nonzero. If it was `given` on the host they are found there, which a trace can do too."""
    return beside(name, np.flatnonzero(np.asarray(given)), vector.device) if is_on_host(given) else nonzero(vector)[0]


@contextlib.contextmanager
def writing(name: str, target: object, *others: object) -> Iterator[Tensor]:
    """The tensor to change for a function that works in place. A NumPy array gets its new values afterwards."""
    if not isinstance(target, (Tensor, np.ndarray)) or (isinstance(target, Tensor) and target._is_scalar):
        raise TypeError(f"{name}: only an array can be changed in place, not a scalar or a sequence")
    x = beside(name, target, device_of(target, *others))
    if x is not target and innermost.get() is not None:
        x = basic.copy(x)  # a transform may yet refuse to let the values go
    elif x is not target and x._is_read_only and target.flags.writeable:
        x = basic.copy(x)  # of a mapped file, which the tensor does not share
    yield x
    if x is not target:
        deliver(name, x, target)


def as_scalar(x: Tensor) -> Tensor:
    """A computed result that acts as a NumPy scalar if it has no axes."""
    return x if x.ndim or x._is_scalar else x[()]


def is_contiguous(x: Tensor, order: str = "C") -> bool:
    step = -1 if order == "F" else 1
    return layout.is_contiguous(x.shape[::step], x._array.strides[::step], x.dtype.itemsize)


def as_order(name: str, order: str | None, x: Tensor | None = None) -> str:
    """One of "C", "F" and "K". "A" is settled by the layout of `x`, and like "K" is not allowed without one."""
    letter = ("C" if x is None else "K") if order is None else str(order).upper()
    if letter not in (("C", "F") if x is None else ("C", "F", "A", "K")):
        allowed = "'C' or 'F'" if x is None else "'C', 'F', 'A' or 'K'"
        raise ValueError(f"{name}: order must be {allowed}, not {order!r}")
    if letter == "A" and x is not None:
        return "F" if is_contiguous(x, "F") and not is_contiguous(x) else "C"
    return letter


def laid_out(x: Tensor, order: str) -> Tensor:
    """`x` if its memory is in this order or the order is "K", and otherwise a copy that is."""
    if order == "K" or is_contiguous(x, order):
        return x
    return basic.copy(x.T).T if order == "F" else basic.copy(x)
