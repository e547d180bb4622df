"""The objects behind `Tensor.flags` and `Tensor.flat`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from .._api import creation, searching
from .._api.operands import TensorLike, beside
from .._core import dtypes
from .._core.backend import HostArray
from .._core.dtypes import DTypeLike
from .._core.tensor import Tensor
from ._common import is_contiguous
from ._selecting import flat_key, write_flat

FlatKey: TypeAlias = TensorLike | slice | EllipsisType | tuple[object, ...]

_SHORT = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata", "A": "aligned"}


class Flags:
    """What NumPy's flags say of an array's memory, by attribute or by key."""

    __slots__ = ("_x",)

    def __init__(self, x: Tensor) -> None:
        self._x = x

    @property
    def c_contiguous(self) -> bool:
        return is_contiguous(self._x)

    contiguous = c_contiguous

    @property
    def f_contiguous(self) -> bool:
        return is_contiguous(self._x, "F")

    fortran = f_contiguous

    @property
    def forc(self) -> bool:
        return self.c_contiguous or self.f_contiguous

    @property
    def owndata(self) -> bool:
        return self._x._link is None

    @property
    def aligned(self) -> bool:
        x = self._x
        return not any(n % x.dtype.alignment for n in (x.device._backend.address(x._array), *x.strides))

    @property
    def writeable(self) -> bool:
        return not self._x._is_read_only

    @writeable.setter
    def writeable(self, value: bool) -> None:
        if value and not self.writeable:
            raise ValueError("a read-only tensor cannot be made writeable again; write to a copy")
        if not value:
            self._x._freeze()

    def _name(self, key: str) -> str:
        name = _SHORT.get(key, key.lower())
        if not isinstance(getattr(Flags, name, None), property):
            raise KeyError(f"unknown flag {key!r}")
        return name

    def __getitem__(self, key: str) -> bool:
        return bool(getattr(self, self._name(key)))

    def __setitem__(self, key: str, value: bool) -> None:
        setattr(self, self._name(key), value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Flags) and all(self[name] == other[name] for name in _SHORT)

    def __repr__(self) -> str:
        return "".join(f"  {name.upper()} : {self[name]}\n" for name in _SHORT.values())


def _comparison(compare: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda self, other: compare(self.copy(), other)


def _only_entry(key: FlatKey) -> Any:
    """A tuple is an index for each axis, of which there is one here, and not a sequence of places."""
    if not isinstance(key, tuple):
        return key
    if len(key) > 1:
        raise IndexError(f"flat: there is one axis, and {len(key)} indices were given; put several places in a list")
    return key[0] if key else ...


class Flat:
    """A tensor's elements in C order, to iterate over, read and write, whatever its strides."""

    def __init__(self, x: Tensor) -> None:
        self.base, self.index = x, 0
        self._x = x if x.ndim else x[None]

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Iterator[Tensor]:
        return self

    def __next__(self) -> Tensor:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def _element(self, place: int) -> tuple[int, ...]:
        if not -len(self) <= place < len(self):
            raise IndexError(f"index {place} is out of bounds for size {len(self)}")
        return tuple(map(int, np.unravel_index(place % len(self), self._x.shape)))

    def _places(self, key: FlatKey) -> Tensor:
        if key is ... or isinstance(key, slice):
            return creation.arange(*(slice(None) if key is ... else key).indices(len(self)), device=self._x.device)
        places = beside("flat", key, self._x.device)
        if places.dtype == dtypes.bool_ and places.shape == (len(self),):
            return searching.nonzero(places)[0]
        if places.size and places.dtype.kind not in "iu":
            raise IndexError(
                "flat: an index is an integer, a slice, or an array of integers or of every element's truth"
            )
        return places.astype(dtypes.int64, copy=False)

    def __getitem__(self, key: FlatKey) -> Tensor:
        key = _only_entry(key)
        return self._x[self._element(key) if type(key) is int else flat_key(self._x, self._places(key))]

    def __setitem__(self, key: FlatKey, value: TensorLike) -> None:
        if isinstance(key, tuple) and not key:
            raise IndexError("flat: cannot assign at an empty index; to set every element, assign to x.flat[...]")
        if type(key := _only_entry(key)) is int:
            self._x[self._element(key)] = value
        elif (places := self._places(key)).ndim:
            write_flat("flat", self._x, places, value)
        else:
            self._x[flat_key(self._x, places)] = value

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def copy(self) -> Tensor:
        return self._x.flatten()

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> HostArray:
        return np.array(self._x.ravel(), dtype, copy=copy)
