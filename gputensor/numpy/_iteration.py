"""Stepping through tensors an element at a time, in C order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from .._api import manipulation
from .._api.operands import TensorLike, tensor
from .._core.shapes import Shape
from .._core.tensor import Tensor


def ndenumerate(arr: TensorLike) -> Iterator[tuple[Shape, Tensor]]:
    """Each index, with the element there. It is a generator, where NumPy has a class."""
    x = tensor(arr)
    return ((place, x[place]) for place in np.ndindex(x.shape))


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


class nditer:
    """Steps through tensors that broadcast together, giving a 0-d view of each element.

    Of NumPy's flags it takes those that ask for indices. It always goes in C order.
    """

    __module__ = "gputensor.numpy"

    def __init__(
        self,
        op: TensorLike,
        flags: Sequence[str] | None = None,
        op_flags: Sequence[str | Sequence[str]] | None = None,
        order: str = "C",
    ) -> None:
        if unknown := set(flags or ()) - {"multi_index", "c_index", "zerosize_ok", "refs_ok"}:
            raise ValueError(f"nditer: the flags {sorted(unknown)} are not supported")
        if order != "C":
            raise ValueError(f"nditer: only C order is supported, not {order!r}; iterate over the transpose")
        self.operands = manipulation.broadcast_arrays(*(op if isinstance(op, (list, tuple)) else [op]))
        self.shape, self.itersize = self.operands[0].shape, self.operands[0].size
        self.reset()

    def reset(self) -> None:
        """Goes back to the first element."""
        self.index, self._started = 0, False

    @property
    def finished(self) -> bool:
        """Whether every element has been passed."""
        return self.index >= self.itersize

    @property
    def multi_index(self) -> Shape:
        """The index of the present element."""
        return tuple(map(int, np.unravel_index(self.index, self.shape)))

    def iternext(self) -> bool:
        """Moves on, and says whether there is an element there."""
        self.index += 1
        return not self.finished

    def __getitem__(self, operand: int) -> Tensor:
        return self.operands[operand][(*self.multi_index, ...)]

    def __setitem__(self, operand: int, value: TensorLike) -> None:
        self.operands[operand][self.multi_index] = value

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self.index, self._started = self.index + self._started, True
        if self.finished:
            raise StopIteration
        return self[0] if len(self.operands) == 1 else tuple(self[n] for n in range(len(self.operands)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing is buffered, so nothing is left to write back."""
