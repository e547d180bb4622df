"""Stepping through tensors an element at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._api import manipulation
from .._api.operands import TensorLike, tensor
from .._core.errors import UnsupportedDataError
from .._core.shapes import Shape
from .._core.tensor import Tensor
from ._common import Order
from ._routing import routed

T = TypeVar("T")


def ndenumerate(arr: TensorLike) -> Iterator[tuple[Shape, Tensor]]:
    """Each index, with the element there. It is a generator, where NumPy has a class."""
    x = tensor(arr)
    return ((place, x[place]) for place in np.ndindex(x.shape))


def _routed(cls: type[T]) -> type[T]:
    """Where ours cannot serve, the class makes an instance of NumPy's."""
    set_up = cls.__init__

    @functools.wraps(functools.partial(set_up, None), assigned=())  # for its signature
    def make(*args: object, **kwargs: object) -> T:
        set_up(made := object.__new__(cls), *args, **kwargs)
        return made

    either = routed(make, lambda args: (f"numpy.{cls.__name__}", getattr(np, cls.__name__), args))
    cls.__new__ = staticmethod(lambda cls, *args, **kwargs: either(*args, **kwargs))  # type: ignore[method-assign,assignment]
    cls.__init__ = functools.wraps(set_up)(lambda *args, **kwargs: None)  # type: ignore[method-assign]
    return cls


@_routed
class broadcast:
    """The shape that tensors broadcast to. Iterating gives a tuple of their elements for each place.

    Unlike NumPy's it is not its own iterator, and has no `iters`, `index` or `reset`.
    """

    __module__ = "gputensor.numpy"

    def __init__(self, *arrays: TensorLike) -> None:
        self._tensors = manipulation.broadcast_arrays(*arrays)
        self.shape = self._tensors[0].shape if arrays else ()
        self.ndim, self.size, self.numiter = len(self.shape), math.prod(self.shape), len(arrays)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        return zip(*[x.flat for x in self._tensors])


@_routed
class nditer:
    """Steps through tensors that broadcast together, giving a 0-d view of each element.

    By default it goes in the order of memory. With a flag that does not ask for an index, it is NumPy's, on the host.
    """

    __module__ = "gputensor.numpy"

    def __init__(
        self,
        op: TensorLike,
        flags: Sequence[str] | None = None,
        op_flags: Sequence[str | Sequence[str]] | None = None,
        order: Order = "K",
    ) -> None:
        if unknown := set(flags or ()) - {"multi_index", "c_index", "f_index", "zerosize_ok", "refs_ok"}:
            raise UnsupportedDataError(f"nditer: the flags {sorted(unknown)} are not supported")
        self.operands = manipulation.broadcast_arrays(*(op if isinstance(op, (list, tuple)) else [op]))
        self.shape, self.itersize = self.operands[0].shape, self.operands[0].size
        # NumPy finds the order from strides alone, and is never asked for an element.
        outlines = [as_strided(np.empty(1, f"V{x.itemsize}"), x.shape, x.strides) for x in self.operands]
        counted: Literal["c_index", "f_index"] = "f_index" if "f_index" in (flags or ()) else "c_index"
        self._places = np.nditer(outlines, ["multi_index", "zerosize_ok", counted], order=order)
        self.reset()

    def reset(self) -> None:
        """Goes back to the first element."""
        self._places.reset()
        self._started = False

    @property
    def finished(self) -> bool:
        """Whether every element has been passed."""
        return self._places.finished

    @property
    def index(self) -> int:
        """The place of the present element in C order, or with the flag "f_index", in Fortran's."""
        return self._places.index

    @property
    def multi_index(self) -> Shape:
        """The index of the present element."""
        return self._places.multi_index

    def iternext(self) -> bool:
        """Moves on, and says whether there is an element there."""
        return self._places.iternext()

    def __getitem__(self, operand: int) -> Tensor:
        return self.operands[operand][(*self.multi_index, ...)]

    def __setitem__(self, operand: int, value: TensorLike) -> None:
        self.operands[operand][self.multi_index] = value

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._started:
            self.iternext()
        self._started = True
        if self.finished:
            raise StopIteration
        return self[0] if len(self.operands) == 1 else tuple(self[n] for n in range(len(self.operands)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is buffered, so nothing is left to write back."""
