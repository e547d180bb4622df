"""The shapes and dtypes of a function's results, from those of its arguments."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from .._core import dtypes, layout
from .._core.device import Device
from .._core.dispatch import Results, Transform
from .._core.op import Attributes, Op, Transfer, View, Write
from .._core.shapes import Spec
from .._core.storage import Storage
from .._core.symbolic import Symbol
from .._core.tensor import READ_ONLY, Tensor, wrap
from .._ops import basic
from ._calls import FlatFunction, LikeInputs, read_only


class _NeedsValues(BaseException):
    """Not an Exception, so that the function's own handlers let it pass."""


class _Unknown:
    """An array with no values."""

    def __init__(self, spec: Spec) -> None:
        if any(isinstance(size, Symbol) for size in spec.shape):
            raise _NeedsValues
        self.shape, self.dtype, self.ndim, self.size = spec.shape, spec.dtype, len(spec.shape), math.prod(spec.shape)
        self.strides = layout.contiguous_strides(spec.shape, spec.dtype.itemsize)

    def __getattr__(self, name: str) -> NoReturn:
        raise _NeedsValues


class _Inference(Transform):
    """Runs the shape rule in place of each op that depends on an unknown value."""

    def __init__(self) -> None:
        super().__init__()
        self._written: set[Storage] = set()  # real memory that an unknown value was meant for

    def _are_known(self, operands: Sequence[Tensor]) -> bool:
        return not any(type(x._array) is _Unknown or x._storage in self._written for x in operands)

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        if not self._are_known([tensor]):
            raise _NeedsValues

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        if self._are_known(operands):
            return self.hand_on(op, operands, attributes)
        device = attributes["device"] if isinstance(op, Transfer) else operands[0].device
        flags = op.flags | (operands[0]._flags & READ_ONLY if isinstance(op, View) else 0)
        found = op.infer(*[Spec(x.shape, x.dtype) for x in operands], **attributes)
        if isinstance(found, Spec):
            return wrap(_Unknown(found), device, flags)
        return tuple(wrap(_Unknown(each), device, flags) for each in found)

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        if self._are_known(operands):
            self.hand_on(op, operands, attributes)
        else:
            self._written.add(operands[0]._storage or operands[0]._share())


class Placed(NamedTuple):
    spec: Spec
    device: Device

    def __repr__(self) -> str:
        return f"{self.spec.dtype} of shape {self.spec.shape} on {self.device}"


def signature(tensors: Sequence[Tensor]) -> tuple[Placed, ...]:
    return tuple(Placed(Spec(x.shape, x.dtype), x.device) for x in tensors)


class Derived(abc.ABC):
    """A function that says what it returns, from what another does."""

    @abc.abstractmethod
    def results_for(self, inputs: Sequence[Placed]) -> list[Placed]: ...


def inferred_results(f: FlatFunction[Tensor], inputs: Sequence[Placed]) -> list[Placed]:
    """By the ops' shape rules. If `f` reads a value, they are those of a trial run, and the caller must check them."""
    if isinstance(f, LikeInputs):
        return [inputs[place] for place in f.places]
    if isinstance(f, Derived):
        return f.results_for(inputs)
    try:
        with _Inference():
            results = f(*[wrap(_Unknown(spec), device, READ_ONLY) for spec, device in inputs])
    except _NeedsValues:
        # Ones are safe to divide by, and zeros to index with.
        results = f(*[read_only(basic.filled(dtypes.is_inexact(spec.dtype), *spec, device)) for spec, device in inputs])
    return list(signature(results))
