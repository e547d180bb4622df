"""What devices share whose tensors lie somewhere else: on several devices, or in another process."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, NoReturn

from .._core.backend import Array, Backend
from .._core.op import Attributes, Elementwise
from .._ops import basic


class ProxyBackend(Backend):
    """It runs no kernel itself. Compiled functions are handed on whole, by `compile_program`."""

    is_local = False

    @abc.abstractmethod
    def compile_program(self, traced: Any, parameters: Sequence[Any]) -> Any:
        """A function from the inputs' arrays and the run-time floats to the arrays of the new outputs."""

    def map_into(self, op: Elementwise, target: Array, arrays: Sequence[Array], attributes: Attributes) -> None:
        self.runners[basic.assign](target, self.runners[op](*arrays, **attributes))

    def copy(self, array: Array) -> Array:
        return self.runners[basic.copy](array)

    def _no_memory(self, *_: Any, **__: Any) -> NoReturn:
        raise BufferError(f"a tensor on {self.device} has no memory in this process to share; move it with to_device")

    borrow = lend = dlpack_device = _no_memory

    def _no_kernels(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"the kernels for {self.device} are made where they run; ask about a tensor on a local device")

    compile = source = piece = _no_kernels
