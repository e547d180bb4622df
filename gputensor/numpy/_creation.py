"""Making tensors. `like=` and `device=` say where; `subok` matters only to NumPy's own subclasses."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from .._api import conversion, creation, data_types, elementwise, manipulation
from .._api.operands import TensorLike, beside, device_of, tensor, weak_type
from .._core import dtypes, shapes
from .._core.device import DeviceLike
from .._core.dtypes import DTypeLike
from .._core.errors import CopyRequiredError
from .._core.scalar import Fault
from .._core.shapes import ShapeLike
from .._core.tensor import Tensor
from .._ops import basic, views
from ._common import as_order, check_casting, laid_out

Place: TypeAlias = DeviceLike | None

_NOT_FINITE = Fault(ValueError, "asarray_chkfinite: the array must not contain infs or NaNs")
_THROUGH_ZERO = Fault(ValueError, "geomspace: a geometric sequence cannot include zero")


def place(device: Place, like: object) -> Place:
    return like.device if device is None and isinstance(like, Tensor) else device


def asarray(
    a: object,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    device: Place = None,
    copy: bool | None = None,
    like: object = None,
) -> Tensor:
    """A tensor from an array, a buffer, a number or nested sequences, with no copy unless one is needed.

    A NumPy array is shared on the CPU, and copied to a GPU.
    """
    x = conversion.asarray(a, dtype=dtype, device=place(device, like), copy=copy)
    if order is None:
        return x
    result = laid_out(x, "K" if order in ("A", "a") else as_order("asarray", order, x))
    if copy is False and result is not x:
        raise CopyRequiredError(f"asarray: order {order!r} needs a copy")
    return result


def asanyarray(
    a: object,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    device: Place = None,
    copy: bool | None = None,
    like: object = None,
) -> Tensor:
    """`asarray`, except that a masked array or a matrix stays what it is."""
    return asarray(a, dtype, order, device=device, copy=copy, like=like)


def array(
    object: object,
    dtype: DTypeLike = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: object = None,
    device: Place = None,
) -> Tensor:
    """A new tensor from an array, a buffer, a number or nested sequences, with at least `ndmin` dimensions.

    A copy is in C order unless `order` asks for Fortran's. It takes no `ndmax`.
    """
    x = asarray(object, dtype, None if order == "K" else order, device=device, copy=copy, like=like)
    return views.reshaped(x, (1,) * (operator.index(ndmin) - x.ndim) + x.shape)


def ascontiguousarray(a: object, dtype: DTypeLike = None, *, like: object = None) -> Tensor:
    """A tensor in C order, of at least one dimension."""
    return array(a, dtype, copy=None, order="C", ndmin=1, like=like)


def asfortranarray(a: object, dtype: DTypeLike = None, *, like: object = None) -> Tensor:
    """A tensor in Fortran order, of at least one dimension."""
    return array(a, dtype, copy=None, order="F", ndmin=1, like=like)


def asarray_chkfinite(a: object, dtype: DTypeLike = None, order: str | None = None) -> Tensor:
    """`asarray`, with a `ValueError` for an infinity or a NaN: on a GPU, when the host next waits."""
    x = asarray(a, dtype, order)
    finite = elementwise.isfinite(x).all()
    basic.require(finite, finite, fault=_NOT_FINITE)
    return x


def require(
    a: object, dtype: DTypeLike = None, requirements: Iterable[str] | None = None, *, like: object = None
) -> Tensor:
    """A tensor that has the flags with these names or initials, which is a copy only if it must be."""
    letters = {name[0].upper() for name in requirements or ()} - {"E"}
    if letters >= {"C", "F"}:
        raise ValueError("require: a tensor cannot be asked for in both C and Fortran order")
    x = asarray(a, dtype, like=like)
    return x if all(x.flags[letter] for letter in letters) else copy(x, "F" if "F" in letters else "C")


def copy(a: TensorLike, order: str | None = "K", subok: bool = False) -> Tensor:
    """The same values in new memory. With order "K" that is C order, where NumPy keeps the layout of `a`."""
    x = tensor(a)
    return basic.copy(x.T).T if as_order("copy", order, x) == "F" else basic.copy(x)


def converted(x: Tensor, dtype: DTypeLike, order: str, casting: str, copy: bool) -> Tensor:
    """`Tensor.astype` with all its options."""
    check_casting("astype", x.dtype, dtypes.as_dtype(dtype), casting)
    return laid_out(data_types.astype(x, dtype, copy=copy), as_order("astype", order, x))


def _made(make: Callable[..., Tensor], shape: ShapeLike, order: str | None, dtype: DTypeLike, device: Place) -> Tensor:
    if as_order(make.__name__, order) == "F":
        return make(shapes.integers(shape)[::-1], dtype=dtype, device=device).T
    return make(shape, dtype=dtype, device=device)


def empty(
    shape: ShapeLike, dtype: DTypeLike = None, order: str | None = "C", *, device: Place = None, like: object = None
) -> Tensor:
    """A tensor of uninitialised values, float64 by default."""
    return _made(creation.empty, shape, order, dtype, place(device, like))


def zeros(
    shape: ShapeLike, dtype: DTypeLike = None, order: str | None = "C", *, device: Place = None, like: object = None
) -> Tensor:
    """A tensor of zeros, float64 by default."""
    return _made(creation.zeros, shape, order, dtype, place(device, like))


def ones(
    shape: ShapeLike, dtype: DTypeLike = None, order: str | None = "C", *, device: Place = None, like: object = None
) -> Tensor:
    """A tensor of ones, float64 by default."""
    return _made(creation.ones, shape, order, dtype, place(device, like))


def full(
    shape: ShapeLike,
    fill_value: TensorLike,
    dtype: DTypeLike = None,
    order: str | None = "C",
    *,
    device: Place = None,
    like: object = None,
) -> Tensor:
    """A tensor filled with a value, which is broadcast and by default gives the dtype."""
    return laid_out(creation.full(shape, fill_value, dtype=dtype, device=place(device, like)), as_order("full", order))


def _like(
    name: str, a: TensorLike, dtype: DTypeLike, order: str | None, shape: ShapeLike | None, device: Place
) -> tuple[ShapeLike, str, DTypeLike, Place]:
    """The shape, order, dtype and device that were asked for, or else those of `a`."""
    x = tensor(a)
    order = "F" if as_order(name, order, x) == "F" else "C"
    return x.shape if shape is None else shape, order, x.dtype if dtype is None else dtype, place(device, x)


def empty_like(
    prototype: TensorLike,
    dtype: DTypeLike = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """Uninitialised values, by default in the shape and dtype and on the device of another tensor.

    Order "K" means C order.
    """
    return _made(creation.empty, *_like("empty_like", prototype, dtype, order, shape, device))


def zeros_like(
    a: TensorLike,
    dtype: DTypeLike = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """Zeros, by default in the shape and dtype and on the device of `a`. Order "K" means C order."""
    return _made(creation.zeros, *_like("zeros_like", a, dtype, order, shape, device))


def ones_like(
    a: TensorLike,
    dtype: DTypeLike = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """Ones, by default in the shape and dtype and on the device of `a`. Order "K" means C order."""
    return _made(creation.ones, *_like("ones_like", a, dtype, order, shape, device))


def full_like(
    a: TensorLike,
    fill_value: TensorLike,
    dtype: DTypeLike = None,
    order: str | None = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """A repeated value, by default in the shape and dtype and on the device of `a`. Order "K" means C order."""
    shape, order, dtype, device = _like("full_like", a, dtype, order, shape, device)
    return full(shape, fill_value, dtype, order, device=device)


def arange(
    start: TensorLike | None = None,
    stop: TensorLike | None = None,
    step: TensorLike | None = None,
    dtype: DTypeLike = None,
    *,
    device: Place = None,
    like: object = None,
) -> Tensor:
    """Evenly spaced values from `start` up to, but without, `stop`. With one argument, from 0 up to that.

    A bound that is a tensor waits for the device.
    """
    if start is None and stop is None:
        raise TypeError("arange: stop is required")
    start, step = 0 if start is None else start, 1 if step is None else step
    return creation.arange(start, stop, step, dtype=dtype, device=place(device, like))


def _along(samples: Tensor, axis: int) -> Tensor:
    return laid_out(manipulation.moveaxis(samples, 0, axis), "C") if axis else samples


def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Place = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their spacing too."""
    samples = _along(creation.linspace(start, stop, num, dtype=dtype, device=device, endpoint=endpoint), axis)
    if not retstep:
        return samples
    ends = creation.linspace(start, stop, 2, device=samples.device)
    intervals = operator.index(num) - bool(endpoint)
    return samples, (ends[1] - ends[0]) / (intervals if intervals > 0 else float("nan"))


def logspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    endpoint: bool = True,
    base: TensorLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    device = device_of(start, stop, base)
    powers = creation.linspace(start, stop, num, endpoint=endpoint, device=device)
    if not weak_type(base):
        base = beside("logspace", base, device)
        powers = views.reshaped(powers, powers.shape[:1] + (1,) * (base.ndim + 1 - powers.ndim) + powers.shape[1:])
    return _along(asarray(elementwise.pow(base, powers), dtype), axis)


def geomspace(
    start: TensorLike, stop: TensorLike, num: int = 50, endpoint: bool = True, dtype: DTypeLike = None, axis: int = 0
) -> Tensor:
    """`num` values from `start` to `stop`, each a constant multiple of the last."""
    if any(weak_type(end) and conversion.is_on_host(end) and end == 0 for end in (start, stop)):
        raise ValueError(_THROUGH_ZERO.message)
    low, high = (beside("geomspace", end, device_of(start, stop)) for end in (start, stop))
    common = dtypes.result_type([low.dtype, high.dtype, dtypes.float64, dtypes.as_dtype(dtype)])
    low, high = basic.cast(low, common), basic.cast(high, common)
    turn = basic.require((low != 0) & (high != 0), elementwise.sign(low), fault=_THROUGH_ZERO)
    result = turn * logspace(elementwise.log10(low / turn), elementwise.log10(high / turn), num, endpoint)
    result[:1] = low
    if endpoint and num > 1:
        result[-1] = high
    return _along(asarray(result, dtype), axis)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike = float,
    order: str = "C",
    *,
    device: Place = None,
    like: object = None,
) -> Tensor:
    """A matrix with ones on the `k`th diagonal above the main one, and zeros elsewhere."""
    return laid_out(creation.eye(N, M, k=k, dtype=dtype, device=place(device, like)), as_order("eye", order))


def identity(n: int, dtype: DTypeLike = None, *, like: object = None) -> Tensor:
    """The identity matrix."""
    return eye(n, dtype=dtype, like=like)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float, *, like: object = None) -> Tensor:
    """A matrix with ones up to the `k`th diagonal, and zeros above it."""
    return creation.tril(ones((N, N if M is None else M), dtype, like=like), k=k)


def tril(m: TensorLike, k: int = 0) -> Tensor:
    """Each matrix with zeros above its `k`th diagonal."""
    return creation.tril(m, k=k)


def triu(m: TensorLike, k: int = 0) -> Tensor:
    """Each matrix with zeros below its `k`th diagonal."""
    return creation.triu(m, k=k)
