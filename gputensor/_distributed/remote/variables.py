"""Tensors that several clients share."""

from __future__ import annotations

from typing import Any, cast

from ..._api.conversion import asarray
from ..._api.operands import weak_type
from ..._core import dtypes, shapes
from ..._core.device import Device
from ..._core.dispatch import refuse_tracked, untransformed
from ..._core.tensor import READ_ONLY, Tensor, TensorLike, constant, wrap
from .backend import RemoteArray, reference


class Variable(Tensor):
    """A tensor on a worker that changes only by `assign` and `assign_add`. Each op reads it whole, as it is then."""

    __slots__ = ()

    def __new__(cls, array: RemoteArray, device: Device) -> Variable:
        self = wrap(array, device, READ_ONLY)
        self.__class__ = cls
        return cast(Variable, self)

    def __init__(self, *_: object) -> None:
        pass

    def _update(self, name: str, value: Any) -> None:
        refuse_tracked(self, name, reading=True)
        if isinstance(value, Tensor):
            refuse_tracked(value, name, reading=True)
        with untransformed():
            if kind := weak_type(value):
                source = dtypes.result_type([self.dtype, kind])
            else:
                source = (value := value if isinstance(value, Tensor) else asarray(value, device="cpu")).dtype
                shapes.check_broadcast(name, value.shape, self.shape)
            if not dtypes.can_assign(source, self.dtype):
                raise TypeError(f"{name}: cannot store {source} in a variable of {self.dtype}")
            if kind:
                given = constant(value, self.dtype, self._device)
            else:
                given = asarray(value, dtype=self.dtype, device=self._device)
            if self._storage is not None:
                self._storage.prepare_write(self)
            self._device._backend.do("update", reference(self._array), reference(given._array), name == "assign_add")  # type: ignore[attr-defined]

    def assign(self, value: TensorLike) -> None:
        """Replaces the contents, atomically."""
        self._update("assign", value)

    def assign_add(self, value: TensorLike) -> None:
        """Adds to the contents, atomically."""
        self._update("assign_add", value)
