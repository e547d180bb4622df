"""What devices share whose tensors lie somewhere else: on several devices, or in another process."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

from .._core.backend import Array, Backend
from .._core.op import Attributes, Elementwise
from .._core.symbolic import FreeSymbol
from .._core.tensor import Tensor
from .._ir.traced import Traced
from .._ops import basic

ArrayFunction: TypeAlias = Callable[[Sequence[Array], Sequence[float]], Sequence[Array]]


class ProxyBackend(Backend):
    """It runs no kernel itself. Compiled functions are handed on whole, by `compile_program`."""

    is_local = False

    @abc.abstractmethod
    def compile_program(self, traced: Traced, parameters: Sequence[FreeSymbol]) -> ArrayFunction:
        """A function from the inputs' arrays and the run-time floats to the arrays of the new outputs."""

    def all_reduce_among(self, parts: Sequence[Tensor], combine: str) -> Sequence[Array] | None:
        """The result on each part's device, if those devices can work it out among themselves. This is the first."""
        return None

    def map_into(self, op: Elementwise, target: Array, arrays: Sequence[Array], attributes: Attributes) -> None:
        self.runners[basic.assign](target, self.runners[op](*arrays, **attributes))

    def copy(self, array: Array) -> Array:
        copied: Array = self.runners[basic.copy](array)
        return copied

    def _no_memory(self, *_: object, **__: object) -> NoReturn:
        raise BufferError(f"a tensor on {self.device} has no memory in this process to share; move it with to_device")

    borrow = lend = dlpack_device = _no_memory
