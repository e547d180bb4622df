"""The same elements in other shapes and orders. What NumPy answers with a view is a view here too."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._api import manipulation, searching
from .._api.conversion import asarray
from .._api.operands import TensorLike, tensor
from .._core import dtypes, shapes
from .._core.device import cpu
from .._core.dispatch import refuse_tracked
from .._core.dtypes import DTypeLike
from .._core.errors import UnsupportedDataError
from .._core.shapes import Axes, Shape, ShapeLike
from .._core.tensor import Tensor
from .._ops import basic, numpy_extras, views
from ._common import Ints, as_order, laid_out

if TYPE_CHECKING:
    from .._distributed.parallel_backend import Bundle


def reshape(a: TensorLike, /, shape: ShapeLike, order: str | None = "C", *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape, read and placed in C or Fortran order. One size may be -1."""
    x = tensor(a)
    letter = as_order("reshape", order or "C", x)
    if letter == "K":
        raise ValueError("reshape: order 'K' has no meaning here")
    if letter == "F":
        return manipulation.reshape(x.T, shapes.integers(shape)[::-1], copy=copy).T
    return manipulation.reshape(x, shape, copy=copy)


def in_order(name: str, x: Tensor, order: str | None) -> Tensor:
    """A view whose C order is this order of `x`."""
    letter = as_order(name, order or "C", x)
    if letter == "K":
        return manipulation.permute_dims(x, sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])))
    return x.T if letter == "F" else x


def ravel(a: TensorLike, order: str | None = "C") -> Tensor:
    """The elements as a contiguous vector: a view if they already lie so."""
    x = laid_out(in_order("ravel", tensor(a), order), "C")
    return views.reshape(x, shape=(x.size,))


def transpose(a: TensorLike, axes: Any = None) -> Tensor:
    """A view with the axes in this order, by default reversed."""
    return tensor(a).T if axes is None else manipulation.permute_dims(a, axes)


def swapaxes(a: TensorLike, axis1: int, axis2: int) -> Tensor:
    """A view with two axes swapped."""
    x = tensor(a)
    first, second = (shapes.as_axis("swapaxes", axis, x.ndim) for axis in (axis1, axis2))
    return views.permute_dims(x, axes=tuple({first: second, second: first}.get(n, n) for n in range(x.ndim)))


def moveaxis(a: TensorLike, source: Ints, destination: Ints) -> Tensor:
    """A view with some axes moved to new places."""
    return manipulation.moveaxis(a, source, destination)


def rollaxis(a: TensorLike, axis: int, start: int = 0) -> Tensor:
    """A view with an axis moved to just before the one that is now at `start`."""
    x = tensor(a)
    axis = shapes.as_axis("rollaxis", axis, x.ndim)
    start = start if start == x.ndim else shapes.as_axis("rollaxis", start, x.ndim)
    return manipulation.moveaxis(x, axis, start - (axis < start))


def expand_dims(a: TensorLike, axis: Ints) -> Tensor:
    """A view with axes of length 1 at these places of the result."""
    return manipulation.expand_dims(a, axis)


def squeeze(a: TensorLike, axis: Axes = None) -> Tensor:
    """A view without these axes of length 1, by default without any."""
    return manipulation.squeeze(a, axis)


def _at_least(arrays: tuple[TensorLike, ...], *padding: tuple[Shape, Shape]) -> Tensor | tuple[Tensor, ...]:
    """`padding` has, for each number of dimensions that is too few, the sizes to put before and after them."""
    results = []
    for x in map(tensor, arrays):
        before, after = padding[x.ndim] if x.ndim < len(padding) else ((), ())
        results.append(views.reshaped(x, before + x.shape + after))
    return results[0] if len(results) == 1 else tuple(results)


def atleast_1d(*arys: TensorLike) -> Any:
    """Each with at least one dimension."""
    return _at_least(arys, ((1,), ()))


def atleast_2d(*arys: TensorLike) -> Any:
    """Each with at least two dimensions. A vector becomes a row."""
    return _at_least(arys, ((1, 1), ()), ((1,), ()))


def atleast_3d(*arys: TensorLike) -> Any:
    """Each with at least three dimensions. A vector lies along the second, and a matrix along the first two."""
    return _at_least(arys, ((1, 1, 1), ()), ((1,), (1,)), ((), (1,)))


def broadcast_to(array: TensorLike, shape: ShapeLike, subok: bool = False) -> Tensor:
    """A read-only view that repeats the elements to fill a shape."""
    return manipulation.broadcast_to(array, shape)


def broadcast_arrays(*args: TensorLike, subok: bool = False) -> tuple[Tensor, ...]:
    """The tensors in their common shape. Those that had to grow are read-only views."""
    return manipulation.broadcast_arrays(*args)


def flip(m: TensorLike, axis: Axes = None) -> Tensor:
    """A view with the order reversed along these axes, by default all of them."""
    return manipulation.flip(m, axis=axis)


def flipud(m: TensorLike) -> Tensor:
    """A view with the rows reversed."""
    return flip(m, 0)


def fliplr(m: TensorLike) -> Tensor:
    """A view with the columns reversed."""
    return flip(m, 1)


def rot90(m: TensorLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """A view turned by `k` right angles, from the first of two axes toward the second."""
    x = tensor(m)
    first, second = shapes.as_axes("rot90", axes, x.ndim)
    turns = operator.index(k) % 4
    x = flip(x, ((), (second,), (first, second), (first,))[turns])
    return swapaxes(x, first, second) if turns % 2 else x


def roll(a: TensorLike, shift: Any, axis: Axes = None) -> Tensor:
    """The elements shifted along axes, with those that fall off the end coming back in front.

    The shifts must be integers.
    """
    return manipulation.roll(a, shift, axis=axis)


def repeat(a: TensorLike, repeats: TensorLike, axis: int | None = None) -> Tensor:
    """Each element repeated: all as often, or each by its own count, which waits for the device.

    The counts must be integers.
    """
    return manipulation.repeat(a, repeats, axis=axis)


def tile(A: TensorLike, reps: ShapeLike) -> Tensor:
    """The whole tensor repeated along each axis."""
    return manipulation.tile(A, reps)


def resize(a: TensorLike, new_shape: ShapeLike) -> Tensor:
    """A new tensor of this shape, filled with the elements over and over."""
    x, shape = ravel(a), shapes.as_shape("resize", new_shape)
    if not x.size:
        return basic.filled(0, shape, x.dtype, x.device)
    return views.reshaped(tile(x, -(-math.prod(shape) // x.size))[: math.prod(shape)], shape)


def trim_zeros(filt: TensorLike, trim: str = "fb") -> Tensor:
    """A view of a vector without the zeros at its front ("f") or back ("b"). It waits for the device.

    It cannot be traced. For more dimensions, or with `axis`, it runs on the host.
    """
    x, ends = tensor(filt), trim.lower()
    if x.ndim != 1:
        raise UnsupportedDataError(f"trim_zeros: expected a vector, got shape {x.shape}")
    if ends not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros: expected 'f', 'b' or 'fb', got {trim!r}")
    (kept,) = searching.nonzero(x)
    if not kept.size:
        return x[:0]
    return x[int(kept[0]) if "f" in ends else None : int(kept[-1]) + 1 if "b" in ends else None]


def view(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`Tensor.view`."""
    same = dtype is None or (isinstance(dtype, type) and issubclass(dtype, (Tensor, np.ndarray)))
    dtype = x.dtype if same else dtypes.as_dtype(dtype)
    if dtype == x.dtype:
        result = views.alias(x)
    else:
        if dtypes.is_inexact(dtype) and dtypes.is_inexact(x.dtype):
            refuse_tracked(x, "view")
        shape, strides = (
            numpy_extras.reinterpret.infer(x, dtype).shape,
            numpy_extras.reinterpreted_strides(x._array, dtype),
        )
        offsets = [x.device._backend.address(x._array), *[step for step, size in zip(strides, shape) if size > 1]]
        if any(offset % dtype.itemsize for offset in offsets) and x.size:
            raise ValueError(f"view: this memory is not aligned for {dtype}; view a copy")
        result = numpy_extras.reinterpret(views.stop_gradient(x), dtype=dtype)
    return result._mark_scalar(x._is_scalar)


def may_share_memory(a: object, b: object, /, max_work: int | None = None) -> bool:
    """Whether the ranges of memory that two arrays span overlap. It ignores `max_work`, and cannot be traced."""
    return _overlap(np.may_share_memory, a, b)


def shares_memory(a: object, b: object, /, max_work: int | None = None) -> bool:
    """Whether two arrays have a byte in common. It ignores `max_work`, and cannot be traced."""
    return _overlap(np.shares_memory, a, b)


def _overlap(test: Callable[..., bool], a: object, b: object) -> bool:
    x, y = (each if isinstance(each, Tensor) else asarray(each, device="cpu") for each in (a, b))
    refuse_tracked(x, test.__name__, reading=True)  # a trace knows no addresses
    if x.device is not y.device or not x.size or not y.size:
        return False
    y._settle()
    backend = x.device._backend
    if backend.components:
        return any(_overlap(test, *pair) for pair in zip(*[cast("Bundle", each._array).parts for each in (x, y)]))
    if not backend.overlap(x._array, y._array):
        return False
    # NumPy solves this from addresses and strides alone, so it never reads the memory. A worker's are not real.
    origin = min(backend.extent(each._array)[0] for each in (x, y)) - 64
    outlines = (
        cpu()._backend.borrow(backend.address(each._array) - origin, each.shape, each.strides, each.dtype, each)
        for each in (x, y)
    )
    return bool(test(*outlines))
