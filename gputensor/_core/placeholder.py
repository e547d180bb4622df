"""What a tensor holds in place of an array while it has no memory."""

from __future__ import annotations

import abc
import math
from typing import NoReturn

from .dtypes import DType
from .layout import Strides
from .shapes import Shape


class Placeholder:
    """A layout. Its address only tells which views overlap."""

    __slots__ = ("_strides", "address", "dtype", "ndim", "shape", "size")
    concrete = False  # whether values will come

    def __init__(self, shape: Shape, strides: Strides, dtype: DType, address: int = 0) -> None:
        self.shape, self._strides, self.dtype, self.address = shape, strides, dtype, address
        self.ndim, self.size = len(shape), math.prod(shape)

    @property
    @abc.abstractmethod
    def strides(self) -> Strides:
        """Every kernel launch asks for these first, so refusing them keeps a placeholder from all kernels."""

    @abc.abstractmethod
    def refuse(self) -> NoReturn:
        """For anything that needs the memory."""

    def wait(self, *, raising: bool = True) -> None:
        """Returns when the values, if any are to come, have taken its place or have failed to."""

    def __getattr__(self, *_: object, **__: object) -> NoReturn:
        self.refuse()

    __array__ = __getitem__ = __setitem__ = __getattr__
