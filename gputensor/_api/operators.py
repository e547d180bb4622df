"""Python's operators on tensors, each of which is a public function."""

from __future__ import annotations

import datetime
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._core.dispatch import OPS
from .._core.op import Elementwise
from .._core.symbolic import SymNumber
from .._core.tensor import Tensor, TensorLike, extension
from . import direct, subscripts
from . import standard as xp
from .host import is_foreign, run_on_host
from .updates import update

_Binary: TypeAlias = Callable[[Any, Any], Any]  # the second operand is anything, and the result may be NotImplemented

# Besides tensors. Anything else gets its own turn through Python's reflected operators.
_OPERANDS = (int, float, complex, np.ndarray, np.generic, list, tuple, range, SymNumber)
_FOR_NUMPY = (np.ndarray, np.generic, numbers.Number, datetime.date, datetime.timedelta)
_ARITHMETIC: list[_Binary] = [xp.add, xp.subtract, xp.multiply, xp.divide, xp.floor_divide, xp.remainder, xp.pow]
_ARITHMETIC += [xp.bitwise_and, xp.bitwise_or, xp.bitwise_xor, xp.bitwise_left_shift, xp.bitwise_right_shift]
# Python's names for the functions, where they differ.
_SPELLINGS = {"subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv", "remainder": "mod"}
_SPELLINGS |= {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq"}
_SPELLINGS |= {"not_equal": "ne", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_SPELLINGS |= {"bitwise_left_shift": "lshift", "bitwise_right_shift": "rshift"}


def _is_operand(other: object) -> bool:
    """Other sequences of numbers, and other libraries' arrays, are operands too."""
    if isinstance(other, _OPERANDS):
        return not is_foreign(other)
    if isinstance(other, Sequence):
        return not isinstance(other, (str, bytes))
    return hasattr(type(other), "__dlpack__") or hasattr(type(other), "__cuda_array_interface__")


def _takes(function: _Binary, x: Tensor, other: object) -> bool:
    """As with NumPy's scalars, it is left to Python to repeat a sequence in `[0] * x.sum()`."""
    repeats = function is xp.multiply and not isinstance(other, (float, int)) and isinstance(other, Sequence)
    return _is_operand(other) and not (repeats and x._is_scalar and hasattr(other, "__mul__"))


def _operator(function: _Binary) -> _Binary:
    return getattr(operator, f"__{_SPELLINGS.get(function.__name__, function.__name__)}__")  # type: ignore[no-any-return]


def _declined(function: _Binary, left: object, right: object) -> object:
    """NumPy works with the operands that no tensor can hold, and with its subclasses. Others get their own turn."""
    if not any(isinstance(x, _FOR_NUMPY) for x in (left, right)):
        return NotImplemented
    return run_on_host(f"numpy.{function.__name__}", _operator(function), (left, right), {})


def _forward(function: _Binary) -> _Binary:
    def method(self: Tensor, other: object) -> object:
        if type(other) is Tensor or type(other) is float or _takes(function, self, other):
            return function(self, other)
        return _declined(function, self, other)

    return method


def _primitive(function: _Binary) -> _Binary:
    """For a function that only promotes and calls the op of its name. It is skipped if there is nothing to promote."""
    op, general = OPS[function.__name__], _forward(function)

    def method(self: Tensor, other: object) -> object:
        if type(other) is not Tensor:
            return general(self, other)
        dtype = self._array.dtype
        is_ready = other._array.dtype is dtype and op.domain[dtype] is dtype
        return op.dispatch_pair(self, other) if is_ready else function(self, other)

    return method


def _equality(function: _Binary, *, unlike: bool) -> _Binary:
    def method(self: Tensor, other: object) -> object:
        if type(other) is Tensor or _is_operand(other):
            return function(self, other)
        if other is None or isinstance(other, (str, bytes)):  # one answer for each element, so `x[x != None]` is `x`
            answers = xp.full(self.shape, unlike, device=self._device)
            return answers if self.ndim else answers[()]
        return _declined(function, self, other)

    return method


def _reflected(function: _Binary) -> _Binary:
    def method(self: Tensor, other: object) -> object:
        if type(other) is float or _takes(function, self, other):
            return function(other, self)
        return _declined(function, other, self)

    return method


def _in_place(function: _Binary, plain: _Binary) -> _Binary:
    name = function.__name__

    def method(self: Tensor, other: TensorLike) -> object:
        if self._is_scalar:
            # After a refusal of `*=`, Python would not go on to repeat a sequence.
            return self * other if function is xp.multiply else plain(self, other)
        if type(other) is not Tensor and not _is_operand(other):
            if is_foreign(other):
                return getattr(np, name)(self, other, out=(self,))
            # Falling back on `x = x + other` would leave the memory unchanged without a word.
            raise TypeError(f"{name}: cannot update a tensor with a {type(other).__name__}; use gputensor.asarray")
        return update(name, self, other)

    return method


def _serve(
    name: str, routine: str, method: direct.Function, function: direct.Function, reflected: bool = False
) -> None:
    """Gives tensors the operator of an elementwise function, with the direct path before it."""
    op = OPS.get(function.__name__)
    parts = getattr(np, function.__name__), op if isinstance(op, Elementwise) else None
    direct.elementwise_site(routine, method, *parts, reflected=reflected).serve(Tensor, f"__{name}__")


for _each in _ARITHMETIC:
    _name = _SPELLINGS.get(_each.__name__, _each.__name__)
    _plain = (_forward if _each is xp.pow else _primitive)(_each)
    _serve(_name, "binary", _plain, _each)
    _serve(f"r{_name}", "binary", _reflected(_each), _each, reflected=True)
    _serve(f"i{_name}", "in_place", _in_place(_each, _plain), _each)
for _each in xp.less, xp.less_equal, xp.greater, xp.greater_equal:
    _serve(_SPELLINGS[_each.__name__], "binary", _forward(_each), _each)
_serve("eq", "binary", _equality(xp.equal, unlike=False), xp.equal)
_serve("ne", "binary", _equality(xp.not_equal, unlike=True), xp.not_equal)
for _name, _unary in {"neg": xp.negative, "pos": xp.positive, "abs": xp.abs, "invert": xp.bitwise_invert}.items():
    _serve(_name, "unary", _unary, _unary)
direct.Site("read", direct.reader(subscripts.read)).serve(Tensor, "__getitem__")
direct.Site("write", direct.writer(subscripts.write)).serve(Tensor, "__setitem__")


@extension
class _Operators(Tensor):
    __matmul__, __rmatmul__ = direct.product(_forward(xp.matmul)), _reflected(xp.matmul)
    __imatmul__ = _in_place(xp.matmul, __matmul__)

    def __divmod__(self, other: TensorLike, /) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: TensorLike, /) -> tuple[Tensor, Tensor]:
        return xp.floor_divide(other, self), xp.remainder(other, self)
