"""NumPy's everyday methods and attributes of an array, each of which is a public function."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gputensor as gt

from .dtypes import DTypeLike

if TYPE_CHECKING:
    from .tensor import Tensor


class Methods:
    __slots__ = ()
    __array_ufunc__: Any = None

    @property
    def T(self: Any) -> Tensor:
        """A view with the axes reversed."""
        return gt.permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self: Any) -> Tensor:
        """A view with the last two axes swapped."""
        return gt.matrix_transpose(self)

    @property
    def real(self: Any) -> Tensor:
        """The real parts, as a view."""
        return gt.real(self)

    def astype(self: Any, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """The values converted to another dtype."""
        return gt.astype(self, dtype, copy=copy)

    def copy(self: Any) -> Tensor:
        """A C-contiguous copy."""
        return gt.astype(self, self.dtype)

    def reshape(self: Any, *shape: Any, copy: bool | None = None) -> Tensor:
        """The same elements in another shape: a view where the strides allow one."""
        return gt.reshape(self, shape[0] if len(shape) == 1 else shape, copy=copy)

    def round(self: Any, decimals: int = 0) -> Tensor:
        """The values rounded to a number of decimal places, with ties going to the even neighbour."""
        return gt.round(self * 10.0**decimals) / 10.0**decimals if decimals else gt.round(self)

    def sum(self: Any, axis: Any = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Tensor:
        """The sum over the axes."""
        return gt.sum(self, axis=axis, dtype=dtype, keepdims=keepdims)
