"""Creation functions. With no `device`, a new tensor goes to the default device, or beside the one that it is like."""

from __future__ import annotations

import math
import operator
from typing import Any, Literal

import numpy as np

from .._core import dtypes, shapes
from .._core.device import Device, DeviceLike
from .._core.dtypes import DType, DTypeLike
from .._core.settings import device_or_default
from .._core.shapes import ShapeLike
from .._core.symbolic import Symbol, SymNumber
from .._core.tensor import Tensor, constant
from .._ops import basic, views
from .conversion import asarray, converted, first_tensor
from .operands import TensorLike, beside, device_of, tensor, weak_type


def _dtype(given: DTypeLike, default: DType = dtypes.float64) -> DType:
    return default if given is None else dtypes.as_dtype(given)


def _like(x: TensorLike, dtype: DTypeLike, device: DeviceLike | None) -> dict[str, Any]:
    x = tensor(x)
    return {"shape": x.shape, "dtype": _dtype(dtype, x.dtype), "device": x.device if device is None else device}


def empty(shape: ShapeLike, *, dtype: DTypeLike = None, device: DeviceLike | None = None) -> Tensor:
    """A tensor of uninitialised values, float64 by default."""
    return basic.blank(shapes.as_shape("empty", shape), _dtype(dtype), device_or_default(device))


def zeros(shape: ShapeLike, *, dtype: DTypeLike = None, device: DeviceLike | None = None) -> Tensor:
    """A tensor of zeros, float64 by default."""
    return basic.filled(0, shapes.as_shape("zeros", shape), _dtype(dtype), device_or_default(device))


def ones(shape: ShapeLike, *, dtype: DTypeLike = None, device: DeviceLike | None = None) -> Tensor:
    """A tensor of ones, float64 by default."""
    return basic.filled(1, shapes.as_shape("ones", shape), _dtype(dtype), device_or_default(device))


def full(
    shape: ShapeLike, fill_value: TensorLike, *, dtype: DTypeLike = None, device: DeviceLike | None = None
) -> Tensor:
    """A tensor filled with a value, which is broadcast and by default gives the dtype."""
    shape = shapes.as_shape("full", shape)
    value: Any = fill_value
    if weak_type(value) or isinstance(value, np.generic):
        dtype = (
            dtypes.as_dtype(dtype)
            if dtype is not None
            else dtypes.as_dtype(value.kind if isinstance(value, SymNumber) else np.asarray(value).dtype)
        )
        return basic.filled(value, shape, dtype, device_or_default(device))
    return basic.full(asarray(value, dtype=dtype, device=device), shape=shape)


def empty_like(x: TensorLike, /, *, dtype: DTypeLike = None, device: DeviceLike | None = None) -> Tensor:
    """Uninitialised values in the shape of `x`."""
    return empty(**_like(x, dtype, device))


def zeros_like(x: TensorLike, /, *, dtype: DTypeLike = None, device: DeviceLike | None = None) -> Tensor:
    """Zeros in the shape of `x`."""
    return zeros(**_like(x, dtype, device))


def ones_like(x: TensorLike, /, *, dtype: DTypeLike = None, device: DeviceLike | None = None) -> Tensor:
    """Ones in the shape of `x`."""
    return ones(**_like(x, dtype, device))


def full_like(
    x: TensorLike, /, fill_value: TensorLike, *, dtype: DTypeLike = None, device: DeviceLike | None = None
) -> Tensor:
    """A value repeated in the shape of `x`."""
    return full(fill_value=fill_value, **_like(x, dtype, device))


def _wrapped(value: int, dtype: DType, device: Device) -> Tensor:
    return constant(np.array(value % (1 << 64), np.uint64).astype(dtype), dtype, device)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: DTypeLike = None, device: DeviceLike | None = None
) -> Tensor:
    """Evenly spaced values from `start` up to, but without, `stop`. With one argument, from 0 up to that."""
    given = (0, start, step) if stop is None else (start, stop, step)
    place = device_of(*given) if device is None else Device(device)
    start, stop, step = (x.item() if isinstance(x, (Tensor, np.generic, np.ndarray)) else x for x in given)
    if Symbol in (type(start), type(stop)) and type(step) is int and step:  # an open size of a graph
        counts = basic.counting(shapes.as_shape("arange", -((start - stop) // step))[0], place)
        return basic.cast(counts * step + start, _dtype(dtype, dtypes.int64))
    whole = all(isinstance(x, int) for x in (start, stop, step))
    dtype = _dtype(dtype, dtypes.int64 if whole else dtypes.float64)
    if step == 0:
        raise ZeroDivisionError("arange: step is zero")
    steps = -((start - stop) // step) if whole else (stop - start) / step
    if steps != steps or steps >= 1 << 63:
        raise ValueError(f"arange: cannot count from {start} to {stop} in steps of {step}")
    shape = (math.ceil(max(steps, int(steps == 0 and (stop - start) * math.copysign(1, step) > 0))),)
    if dtypes.is_inexact(dtype) and first_tensor(given) is not None:  # so that gradients reach them
        first, gap = (asarray(x, dtype=dtypes.widened(dtype), device=place) for x in given[::2])
        return basic.cast(basic.arange(first, gap, shape=shape), dtype)
    if dtypes.is_inexact(dtype):
        first, second = (constant(x, dtypes.widened(dtype), place) for x in (start, start + step * (shape[0] > 1)))
        gap = constant(second.item() - first.item(), first.dtype, place)
        return basic.cast(basic.arange(first, gap, shape=shape), dtype)
    if dtype == dtypes.bool_:
        raise TypeError("arange is not defined for bool")
    first = constant(int(start) if shape[0] else 0, dtype, place)
    return basic.arange(first, _wrapped(int(start + step) - int(start), dtype, place), shape=shape)


def linspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: int,
    *,
    dtype: DTypeLike = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`. Ends that are tensors give a row for each value."""
    (num,) = shapes.as_shape("linspace", operator.index(num))
    place = device_of(start, stop) if device is None else Device(device)
    ends = [x if weak_type(x) else asarray(x, device=place) for x in (start, stop)]
    common = dtypes.result_type([float, *[weak_type(x) or x.dtype for x in ends]])  # type: ignore[union-attr]
    low, high = (asarray(x, dtype=dtypes.widened(common), device=place) for x in ends)
    intervals = max(num - bool(endpoint), 1)
    step = (high - low) / intervals
    # Where the whole span overflows, its parts do not.
    step = basic.where(abs(step) == math.inf, high / intervals - low / intervals, step) if intervals > 1 else step
    counts = basic.arange(constant(0, low.dtype, place), constant(1, low.dtype, place), shape=(num,))
    result = views.reshaped(counts, (num,) + (1,) * step.ndim)
    result = result * step if step.ndim else result.__imul__(step)
    result += low
    result[:1] = low
    if endpoint and num > 1:
        result[-1] = high
    dtype = _dtype(dtype, common)
    return converted(result // 1 if dtype.kind in "iu" else result, dtype)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: DTypeLike = None, device: DeviceLike | None = None
) -> Tensor:
    """A matrix with ones on the `k`th diagonal above the main one, and zeros elsewhere."""
    result = empty((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
    result[...] = 0  # fresh pages of zeros would each be faulted in for one element
    k = shapes.as_size(k)
    views.diagonal(result[:, k:] if k >= 0 else result[-k:])[...] = 1
    return result


def meshgrid(*arrays: TensorLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Coordinate grids from coordinate vectors. With `"xy"` the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    device = device_of(*arrays)
    vectors = [beside("meshgrid", x, device) for x in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple(vectors[axis].size for axis in axes)
    lines = (views.reshaped(x, (x.size,) + (1,) * (len(axes) - 1 - axis)) for x, axis in zip(vectors, axes))
    return tuple(basic.full(line, shape=shape) for line in lines)


def _triangle(name: str, x: TensorLike, k: int, *, lower: bool) -> Tensor:
    x, k = tensor(x), operator.index(k)
    if not x.ndim:
        raise ValueError(f"{name}: expected a matrix or a stack of them, got a 0-d tensor")
    height, width = x.shape[-2:] if x.ndim > 1 else x.shape * 2
    rows = (basic.counting(height, x.device) + max(-(1 << 62), min(k, 1 << 62)))[:, None]
    columns = basic.counting(width, x.device)
    return basic.masked(columns <= rows if lower else columns >= rows, x)


def tril(x: TensorLike, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above its `k`th diagonal."""
    return _triangle("tril", x, k, lower=True)


def triu(x: TensorLike, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below its `k`th diagonal."""
    return _triangle("triu", x, k, lower=False)
