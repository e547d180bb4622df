"""Elementwise functions that are not ufuncs, and comparisons of whole tensors."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .._api import data_types, elementwise, searching
from .._api.operands import TensorLike, beside, device_of, tensor, weak_type
from .._core import dtypes, shapes
from .._core.fp_errors import quietly
from .._core.tensor import Tensor
from .._ops import basic
from ._common import Out, Real, as_scalar, deliver, tensors, writing
from ._ufunc import ufunc


def _clip(x: TensorLike, low: TensorLike | None, high: TensorLike | None) -> Tensor:
    device = device_of(x, low, high)
    x = beside("clip", x, device)
    low, high = (y if y is None or weak_type(y) else beside("clip", y, device) for y in (low, high))
    dtype = data_types.result_type(*[y for y in (x, low, high) if y is not None])
    if dtype.kind != "c":
        return as_scalar(elementwise.clip(basic.cast(x, dtype), low, high))
    return elementwise.minimum(elementwise.maximum(x, x if low is None else low), math.inf if high is None else high)


def clip(
    a: TensorLike,
    a_min: TensorLike | None = None,
    a_max: TensorLike | None = None,
    out: Out = None,
    *,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
    **kwargs: Any,
) -> Tensor:
    """`a` limited to a range. A bound that is None sets no limit. It takes a ufunc's other options too."""
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("clip: give a_min and a_max, or min and max, not both")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    given = [bound for bound in (low, high) if bound is not None]

    def limited(x: TensorLike, *bounds: TensorLike) -> Tensor:
        return _clip(x, None if low is None else bounds[0], None if high is None else bounds[-1])

    return ufunc("clip", limited, 1 + len(given))(a, *given, out=out, **kwargs)  # type: ignore[no-any-return]


def round(a: TensorLike, decimals: int = 0, out: Out = None) -> Tensor:
    """The values rounded to a number of decimal places, with ties going to the even neighbour.

    Booleans stay booleans, where NumPy gives float16.
    """
    return deliver("round", _rounded(tensor(a), operator.index(decimals)), out)


def _rounded(x: Tensor, decimals: int) -> Tensor:
    if not decimals or (decimals > 0 and not dtypes.is_inexact(x.dtype)):
        return elementwise.round(x)
    if x.dtype.kind == "c":
        return basic.make_complex(_rounded(x.real, decimals), _rounded(x.imag, decimals))
    scale = 10.0 ** min(abs(decimals), 308)
    result = elementwise.round(x * scale) / scale if decimals > 0 else elementwise.round(x / scale) * scale
    return result.astype(x.dtype, copy=False)


def fix(x: TensorLike, out: Out = None) -> Tensor:
    """`x` rounded toward zero."""
    return deliver("fix", elementwise.trunc(x), out)


def real(val: TensorLike) -> Tensor:
    """The real parts, as a view."""
    return elementwise.real(as_scalar(tensor(val)) if weak_type(val) else val)


def imag(val: TensorLike) -> Tensor:
    """The imaginary parts, as a view. Those of real numbers are read-only zeros."""
    return elementwise.imag(as_scalar(tensor(val)) if weak_type(val) else val)


def angle(z: TensorLike, deg: bool = False) -> Tensor:
    """The angle from the positive real axis, in radians or degrees."""
    x = tensor(z)
    result = elementwise.atan2(x.imag if x.dtype.kind == "c" else 0, x.real)
    return result * (180 / math.pi) if deg else result


def isreal(x: TensorLike) -> Tensor:
    """Whether each element's imaginary part is zero."""
    return elementwise.equal(imag(x), 0)


def iscomplex(x: TensorLike) -> Tensor:
    """Whether each element's imaginary part is nonzero."""
    return elementwise.not_equal(imag(x), 0)


def real_if_close(a: TensorLike, tol: float = 100) -> Tensor:
    """The real parts if every imaginary part is below `tol` (in epsilons, if over 1).

    It waits for the device, and cannot be traced.
    """
    x = tensor(a)
    if x.dtype.kind != "c":
        return x
    return x.real if (abs(x.imag) < (tol * data_types.finfo(x).eps if tol > 1 else tol)).all() else x


def _is_infinity(name: str, x: TensorLike, infinity: float, out: Out) -> Tensor:
    x = tensor(x)
    if x.dtype.kind == "c":
        raise TypeError(f"{name} is not defined for {x.dtype}")
    return deliver(name, x == infinity, out)


def isposinf(x: TensorLike, out: Out = None) -> Tensor:
    """Whether each element is positive infinity."""
    return _is_infinity("isposinf", x, math.inf, out)


def isneginf(x: TensorLike, out: Out = None) -> Tensor:
    """Whether each element is negative infinity."""
    return _is_infinity("isneginf", x, -math.inf, out)


def nan_to_num(
    x: TensorLike,
    copy: bool = True,
    nan: TensorLike = 0.0,
    posinf: TensorLike | None = None,
    neginf: TensorLike | None = None,
) -> Tensor:
    """NaN and the infinities replaced: by default with 0 and the dtype's extremes. In place unless `copy`."""
    in_place = not copy and (not x._is_scalar if isinstance(x, Tensor) else isinstance(x, np.ndarray))
    with writing("nan_to_num", x if in_place else basic.copy(tensor(x))) as result:
        if dtypes.is_inexact(result.dtype):
            limits = data_types.finfo(result)
            high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
            for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
                finite = searching.where(part == math.inf, high, searching.where(part == -math.inf, low, part))
                part[...] = searching.where(part != part, nan, finite)
    return as_scalar(result)


@quietly()
def isclose(a: TensorLike, b: TensorLike, rtol: Real = 1e-5, atol: Real = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)` for each pair. An infinity is close only to itself."""
    device = device_of(a, b, rtol, atol)
    x, y = (z if weak_type(z) else beside("isclose", z, device) for z in (a, b))
    dtype = data_types.result_type(x, y, 1.0)
    x, y = (basic.cast(beside("isclose", z, device, dtype), dtype) for z in (x, y))
    close = ((abs(x - y) <= atol + rtol * abs(y)) & elementwise.isfinite(y)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


def allclose(a: TensorLike, b: TensorLike, rtol: Real = 1e-5, atol: Real = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere. Unless it is compiled, it waits for the device."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a1: TensorLike | None, a2: TensorLike | None, equal_nan: bool = False) -> bool:
    """Whether the shapes and the values are the same. Unless it is compiled, it waits for the device."""
    if a1 is None or a2 is None:
        return a1 is a2
    x, y = tensors("array_equal", a1, a2)
    alike = x.ndim == y.ndim and x.shape == y.shape
    return alike and bool(((x == y) | ((x != x) & (y != y)) if equal_nan else x == y).all())


def array_equiv(a1: TensorLike, a2: TensorLike) -> bool:
    """Whether the values are the same once broadcast. It waits for the device, and cannot be traced."""
    x, y = tensors("array_equiv", a1, a2)
    try:
        shapes.broadcast("array_equiv", x.shape, y.shape)
    except ValueError:
        return False
    return bool((x == y).all())
