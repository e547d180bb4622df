"""NumPy's everyday methods and attributes of an array, each of which is a public function.

Most are in `gputensor.numpy`, which is loaded when the first of them is called.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import gputensor as gt

from .dtypes import DTypeLike
from .shapes import Axes

if TYPE_CHECKING:
    import gputensor.numpy

    from ..numpy._attributes import Flags, Flat
    from .backend import HostArray
    from .tensor import Tensor


class Methods:
    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        return gt.numpy._protocols.call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(self: Any, function: Any, types: Any, args: Any, kwargs: Any, /) -> Any:
        return gt.numpy._protocols.call_function(self, function, types, args, kwargs)

    # Memory.

    @property
    def itemsize(self: Any) -> int:
        """The bytes in one element."""
        return int(self._array.dtype.itemsize)

    @property
    def nbytes(self: Any) -> int:
        """The bytes in all the elements."""
        return int(self.size * self.itemsize)

    @property
    def strides(self: Any) -> tuple[int, ...]:
        """The bytes from one element to the next along each axis."""
        return tuple(self._array.strides)

    @property
    def base(self: Any) -> Tensor | None:
        """The tensor whose memory this one views, or None."""
        base = self
        while base._link is not None:
            base = base._link.base
        return None if base is self else base

    @property
    def flags(self: Any) -> Flags:
        """Whether the memory is contiguous, writeable and so on."""
        return gt.numpy._attributes.Flags(self)

    def setflags(self, write: bool | None = None) -> None:
        """With `write=False`, makes this tensor and its later views read-only for good."""
        if write is not None:
            self.flags.writeable = write

    def get(self: Any, stream: Any = None, order: str = "C", out: HostArray | None = None) -> HostArray:
        """A copy of the values as a NumPy array, as in CuPy."""
        return gt.numpy.asnumpy(self, stream, order, out)

    def tobytes(self: Any, order: str = "C") -> bytes:
        """The bytes of the elements. It waits for the device."""
        return bytes(self.ravel(order).numpy().tobytes())

    def __bytes__(self: Any) -> bytes:
        # Python would otherwise make one byte of each element. An integer scalar is a length, as in NumPy.
        return bytes(int(self)) if not self.ndim and self.dtype.kind in "iu" else bytes(self.tobytes())

    def tofile(self: Any, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        """Writes the elements to a file: raw, or with `sep` as text. It waits for the device."""
        self.numpy().tofile(fid, sep, format)

    def astype(
        self: Any, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Tensor:
        """The values converted to another dtype."""
        if order == "K" and casting == "unsafe":
            return gt.astype(self, dtype, copy=copy)
        return gt.numpy._creation.converted(self, dtype, order, casting, copy)

    def copy(self: Any, order: str = "C") -> Tensor:
        """A contiguous copy."""
        return gt.astype(self, self.dtype) if order == "C" else gt.numpy.copy(self, order)

    def fill(self: Any, value: Any) -> None:
        """Sets every element to a scalar."""
        if gt.numpy.ndim(value):
            raise ValueError("fill: the value must be a scalar")
        self[...] = value

    # Views.

    @property
    def T(self: Any) -> Tensor:
        """A view with the axes reversed."""
        return self if self._is_scalar else gt.permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self: Any) -> Tensor:
        """A view with the last two axes swapped."""
        return gt.matrix_transpose(self)

    @property
    def real(self: Any) -> Tensor:
        """The real parts, as a view."""
        return gt.real(self)

    @real.setter
    def real(self: Any, value: Any) -> None:
        gt.real(self)[...] = value

    @property
    def imag(self: Any) -> Tensor:
        """The imaginary parts, as a view. Those of real numbers are read-only zeros."""
        return gt.imag(self)

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"a tensor of {self.dtype} has no imaginary part to set")
        gt.imag(self)[...] = value

    @property
    def flat(self: Any) -> Flat:
        """The elements in C order, to iterate over, read and write."""
        return gt.numpy._attributes.Flat(self)

    @flat.setter
    def flat(self: Any, value: Any) -> None:
        self.flat[...] = value

    def view(self: Any, dtype: DTypeLike = None) -> Tensor:
        """Another tensor over the same memory. As another dtype it is read-only, and has no gradient."""
        return gt.numpy._shaping.view(self, dtype)

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """The same elements in another shape: a view where the strides allow one."""
        sizes = shape[0] if len(shape) == 1 else shape
        return gt.reshape(self, sizes, copy=copy) if order == "C" else gt.numpy.reshape(self, sizes, order, copy=copy)

    def transpose(self: Any, *axes: Any) -> Tensor:
        """A view with the axes in this order, by default reversed."""
        return gt.numpy.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self: Any, order: str = "C") -> Tensor:
        """A copy of the elements as a vector."""
        return gt.reshape(gt.numpy._shaping.in_order("flatten", self, order), (self.size,), copy=True)

    def ravel(self: Any, order: str = "C") -> Tensor:
        """The elements as a contiguous vector: a view if they already lie so."""
        return gt.numpy.ravel(self, order)

    def squeeze(self: Any, axis: Axes = None) -> Tensor:
        """A view without these axes of length 1, by default without any."""
        return gt.numpy.squeeze(self, axis)

    def swapaxes(self: Any, axis1: int, axis2: int) -> Tensor:
        """A view with two axes swapped."""
        return gt.numpy.swapaxes(self, axis1, axis2)

    def diagonal(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """A read-only view of a diagonal of two axes."""
        return gt.numpy.diagonal(self, offset, axis1, axis2)

    # Reductions.

    def sum(
        self: Any,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tensor:
        """The sum over the axes."""
        return gt.numpy.sum(self, axis, dtype, out, keepdims, initial, where)

    def prod(
        self: Any,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tensor:
        """The product over the axes."""
        return gt.numpy.prod(self, axis, dtype, out, keepdims, initial, where)

    def max(
        self: Any, axis: Axes = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tensor:
        """The largest element over the axes."""
        return gt.numpy.max(self, axis, out, keepdims, initial, where)

    def min(
        self: Any, axis: Axes = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tensor:
        """The smallest element over the axes."""
        return gt.numpy.min(self, axis, out, keepdims, initial, where)

    def all(self: Any, axis: Axes = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Tensor:
        """Whether every element over the axes is nonzero."""
        return gt.numpy.all(self, axis, out, keepdims, where=where)

    def any(self: Any, axis: Axes = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Tensor:
        """Whether some element over the axes is nonzero."""
        return gt.numpy.any(self, axis, out, keepdims, where=where)

    def mean(
        self: Any,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Tensor:
        """The mean over the axes."""
        return gt.numpy.mean(self, axis, dtype, out, keepdims, where=where)

    def var(
        self: Any,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
    ) -> Tensor:
        """The variance over the axes, with the divisor `N - ddof`."""
        return gt.numpy.var(self, axis, dtype, out, ddof, keepdims, where=where, mean=mean)

    def std(
        self: Any,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
    ) -> Tensor:
        """The standard deviation over the axes."""
        return gt.numpy.std(self, axis, dtype, out, ddof, keepdims, where=where, mean=mean)

    def argmax(self: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
        """The first place of the largest element."""
        return gt.numpy.argmax(self, axis, out, keepdims=keepdims)

    def argmin(self: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Tensor:
        """The first place of the smallest element."""
        return gt.numpy.argmin(self, axis, out, keepdims=keepdims)

    def cumsum(self: Any, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Tensor:
        """The running sum."""
        return gt.numpy.cumsum(self, axis, dtype, out)

    def cumprod(self: Any, axis: int | None = None, dtype: DTypeLike = None, out: Any = None) -> Tensor:
        """The running product."""
        return gt.numpy.cumprod(self, axis, dtype, out)

    def trace(
        self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None, out: Any = None
    ) -> Tensor:
        """The sum of a diagonal of two axes."""
        return gt.numpy.trace(self, offset, axis1, axis2, dtype, out)

    # Arithmetic.

    def dot(self: Any, b: Any, out: Any = None) -> Tensor:
        """The dot product, which for matrices is `self @ b`."""
        return gt.numpy.dot(self, b, out)

    def round(self: Any, decimals: int = 0, out: Any = None) -> Tensor:
        """The values rounded to a number of decimal places, with ties going to the even neighbour."""
        return gt.numpy.round(self, decimals, out)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Tensor:
        """The values limited to a range."""
        return gt.numpy.clip(self, min, max, out, **kwargs)

    def conj(self: Any) -> Tensor:
        """The complex conjugates. A real tensor is its own."""
        return gt.conj(self) if self.dtype.kind == "c" else self

    conjugate = conj

    def is_integer(self: Any) -> bool:
        """Whether a scalar is a whole number. It waits for the device."""
        return float(self).is_integer()

    # Selecting and sorting.

    def nonzero(self: Any) -> tuple[Tensor, ...]:
        """The indices of the nonzero elements. It waits for the device."""
        return gt.numpy.nonzero(self)

    def take(self: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Tensor:
        """The slices at these indices along an axis, or the elements of the flattened tensor."""
        return gt.numpy.take(self, indices, axis, out, mode)

    def put(self: Any, indices: Any, values: Any, mode: str = "raise") -> None:
        """Writes values at places of the flattened tensor."""
        gt.numpy.put(self, indices, values, mode)

    def choose(self: Any, choices: Any, out: Any = None, mode: str = "raise") -> Tensor:
        """Each element from the choice that this tensor names for it."""
        return gt.numpy.choose(self, choices, out, mode)

    def compress(self: Any, condition: Any, axis: int | None = None, out: Any = None) -> Tensor:
        """The slices for which a vector is nonzero. It waits for the device."""
        return gt.numpy.compress(condition, self, axis, out)

    def repeat(self: Any, repeats: Any, axis: int | None = None) -> Tensor:
        """Each element repeated."""
        return gt.numpy.repeat(self, repeats, axis)

    def searchsorted(self: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
        """Where each of `v` would go in this ascending vector."""
        return gt.numpy.searchsorted(self, v, side, sorter)

    def argsort(
        self: Any, axis: int | None = -1, kind: str | None = None, order: None = None, *, stable: bool | None = None
    ) -> Tensor:
        """The indices that sort along an axis."""
        return gt.numpy.argsort(self, axis, kind, order, stable=stable)

    def sort(
        self: Any, axis: int = -1, kind: str | None = None, order: None = None, *, stable: bool | None = None
    ) -> None:
        """Sorts along an axis, in place."""
        self[...] = gt.numpy.sort(self, operator.index(axis), kind, order, stable=stable)

    def argpartition(
        self: Any, kth: Any, axis: int | None = -1, kind: str = "introselect", order: None = None
    ) -> Tensor:
        """The indices that partition along an axis."""
        return gt.numpy.argpartition(self, kth, axis, kind, order)

    def partition(self: Any, kth: Any, axis: int = -1, kind: str = "introselect", order: None = None) -> None:
        """Puts the `kth` element of each line in its sorted place, with none larger before it, in place."""
        self[...] = gt.numpy.partition(self, kth, operator.index(axis), kind, order)
