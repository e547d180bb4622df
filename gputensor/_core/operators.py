"""Python's operators on tensors, each of which is a public function.

Only the methods of `Tensor` look upward from the core, and they find the functions when they are called.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

import gputensor as gt

from .deferred import Deferred
from .dispatch import OPS

if TYPE_CHECKING:
    from .tensor import Tensor

Binary: TypeAlias = "Callable[[Any, Any], Tensor]"

# Besides tensors. Anything else gets its own turn through Python's reflected operators.
_OPERANDS = (int, float, complex, np.ndarray, np.generic, list, tuple, range, Deferred)
_PUBLIC = vars(gt)


def _is_operand(other: Any) -> bool:
    """Other sequences of numbers, and other libraries' arrays, are operands too."""
    if isinstance(other, _OPERANDS):
        return True
    if isinstance(other, Sequence):
        return not isinstance(other, (str, bytes))
    return hasattr(type(other), "__dlpack__") or hasattr(type(other), "__cuda_array_interface__")


def _takes(name: str, x: Any, other: Any) -> bool:
    """As with NumPy's scalars, it is left to Python to repeat a sequence in `[0] * x.sum()`."""
    repeats = name == "multiply" and not isinstance(other, (float, int)) and isinstance(other, Sequence)
    return _is_operand(other) and not (repeats and x._is_scalar and hasattr(other, "__mul__"))


def _forward(name: str) -> Binary:
    def method(self: Any, other: Any) -> Any:
        if type(other) is type(self) or type(other) is float or _takes(name, self, other):
            return _PUBLIC[name](self, other)
        return NotImplemented

    return method


def _primitive(name: str) -> Binary:
    """For a function that only promotes and calls the op of its name. It is skipped if there is nothing to promote."""

    def method(self: Any, other: Any) -> Any:
        if type(other) is type(self):
            op, dtype = OPS[name], self._array.dtype
            if other._array.dtype is dtype and op.domain[dtype] is dtype:
                return op.dispatch_pair(self, other)
        elif type(other) is not float and not _takes(name, self, other):
            return NotImplemented
        return _PUBLIC[name](self, other)

    return method


def _equality(name: str, *, unlike: bool) -> Binary:
    def method(self: Any, other: Any) -> Any:
        if type(other) is type(self) or _is_operand(other):
            return _PUBLIC[name](self, other)
        if other is None or isinstance(other, (str, bytes)):  # one answer for each element, so `x[x != None]` is `x`
            answers = gt.full(self.shape, unlike, device=self._device)
            return answers if self.ndim else answers[()]
        return NotImplemented

    return method


def _forms(name: str, make: Callable[[str], Binary] = _primitive) -> tuple[Binary, Binary, Binary]:
    """The plain, the reflected and the in-place operator."""
    plain = make(name)

    def reflected(self: Any, other: Any) -> Any:
        return _PUBLIC[name](other, self) if type(other) is float or _takes(name, self, other) else NotImplemented

    def in_place(self: Any, other: Any) -> Any:
        if self._is_scalar:
            return plain(self, other)
        if type(other) is not type(self) and not _is_operand(other):
            # Falling back on `x = x + other` would leave the memory unchanged without a word.
            raise TypeError(f"{name}: cannot update a tensor with a {type(other).__name__}; use gputensor.asarray")
        return gt._updates.update(name, self, other)

    return plain, reflected, in_place


class Operators:
    __slots__ = ()

    __add__, __radd__, __iadd__ = _forms("add")
    __sub__, __rsub__, __isub__ = _forms("subtract")
    __mul__, __rmul__, _times_in_place = _forms("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _forms("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _forms("floor_divide")
    __mod__, __rmod__, __imod__ = _forms("remainder")
    __pow__, __rpow__, __ipow__ = _forms("pow", _forward)
    __and__, __rand__, __iand__ = _forms("bitwise_and")
    __or__, __ror__, __ior__ = _forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _forms("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _forms("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _forms("bitwise_right_shift")
    __matmul__, __rmatmul__, __imatmul__ = _forms("matmul", _forward)
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __eq__: Any = _equality("equal", unlike=False)
    __ne__: Any = _equality("not_equal", unlike=True)

    def __imul__(self: Any, other: Any) -> Any:
        # After a refusal of `*=`, Python would not go on to repeat a sequence.
        return self * other if self._is_scalar else self._times_in_place(other)

    def __divmod__(self: Any, other: Any) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __neg__(self: Any) -> Tensor:
        return gt.negative(self)

    def __pos__(self: Any) -> Tensor:
        return gt.positive(self)

    def __abs__(self: Any) -> Tensor:
        return gt.abs(self)

    def __invert__(self: Any) -> Tensor:
        return gt.bitwise_invert(self)

    # These are `_api.subscripts.read` and `write`, which put themselves here: a call between would slow every element.
    __getitem__: ClassVar[Callable[[Any, Any], Tensor]]
    __setitem__: ClassVar[Callable[[Any, Any, Any], None]]
