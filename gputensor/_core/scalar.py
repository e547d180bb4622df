"""Expressions on single elements. An op's scalar form builds one, and each backend renders it as a kernel.

Values are real, and the operands of an instruction have one dtype. Half-precision values can only be
cast, selected and reinterpreted. Instructions, beyond those behind the operators:

    any dtype   select cast bitcast
    integers    div rem (both as in C; the caller rules out division by zero), pow, multiply_high (of uint32)
    floats      abs sqrt floor ceil trunc rint copysign fma rem, and C's math functions by name
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import dtypes
from .dtypes import KIND, DType, HostArray
from .fp_errors import quietly

Operand: TypeAlias = "Value | bool | int | float"


def _operator(
    instruction: str, *, reflected: bool = False, compares: bool = False
) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        if isinstance(other, Complex):
            return NotImplemented
        arguments = (self, lift(other, self.dtype))[:: -1 if reflected else 1]
        if self.dtype == dtypes.bool_ and compares:
            arguments = tuple(argument.cast(dtypes.uint8) for argument in arguments)
        name = {"add": "or", "mul": "and"}.get(instruction, instruction) if self.dtype == dtypes.bool_ else instruction
        return Value(name, dtypes.bool_ if compares else self.dtype, arguments)

    return method


class Value:
    """One real number in a kernel. `detail` is a literal's value, an input's place, or a fault's code."""

    __slots__ = ("arguments", "detail", "dtype", "instruction")

    def __init__(self, instruction: str, dtype: DType, arguments: tuple[Value, ...] = (), detail: Any = None) -> None:
        self.instruction, self.dtype, self.arguments, self.detail = instruction, dtype, arguments, detail

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt", compares=True), _operator("lt", compares=True, reflected=True)
    __le__, __ge__ = _operator("le", compares=True), _operator("le", compares=True, reflected=True)
    __eq__: Any = _operator("eq", compares=True)
    __ne__: Any = _operator("ne", compares=True)
    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return call("neg", self) if self.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ (True if self.kind == "b" else -1)

    def __abs__(self) -> Value:
        return call("abs", self) if self.kind == "f" else select(self < 0, -self, self) if self.kind == "i" else self

    def __bool__(self) -> bool:
        raise TypeError("a scalar form cannot branch on a value: use select()")

    @property
    def kind(self) -> str:
        return KIND[self.dtype]

    def cast(self, dtype: DType) -> Value:
        """A conversion as in C: a float must be in the range of the integer that it becomes."""
        if dtype == self.dtype:
            return self
        if dtypes.is_half(self.dtype) and dtype != dtypes.float32:
            return self.cast(dtypes.float32).cast(dtype)
        if dtypes.is_half(dtype) and self.dtype != dtypes.float32 and (self.kind, dtype.name) != ("f", "float16"):
            return self.cast(dtypes.float32).cast(dtype)
        return self != 0 if dtype == dtypes.bool_ else Value("cast", dtype, (self,))

    def bitcast(self, dtype: DType) -> Value:
        return Value("bitcast", dtype, (self,))


class Complex:
    """A pair of values. Kernels do complex arithmetic on the parts, so renderers know nothing of it."""

    __slots__ = ("imag", "real")
    kind = "c"

    def __init__(self, real: Value, imag: Operand) -> None:
        self.real, self.imag = real, lift(imag, real.dtype)

    @property
    def dtype(self) -> DType:
        return dtypes.complex_of(self.real.dtype)

    def _lift(self, other: Scalar) -> Complex:
        if isinstance(other, Complex):
            return other
        if isinstance(other, complex):
            return Complex(lift(other.real, self.real.dtype), other.imag)
        return Complex(lift(other, self.real.dtype), 0)

    def __add__(self, other: Scalar) -> Complex:
        other = self._lift(other)
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Scalar) -> Complex:
        other = self._lift(other)
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Scalar) -> Complex:
        other = self._lift(other)
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Scalar) -> Complex:
        return self._lift(other) - self

    def __truediv__(self, other: Scalar) -> Complex:
        """Smith's method, which does not overflow on the way."""
        other = self._lift(other)
        wide = abs(other.real) >= abs(other.imag)
        major, minor = select(wide, other.real, other.imag), select(wide, other.imag, other.real)
        first, second = select(wide, self.real, self.imag), select(wide, self.imag, self.real)
        ratio = minor / major
        scale = major + minor * ratio
        imag = select(wide, second - first * ratio, first * ratio - second)
        quotient = Complex((first + second * ratio) / scale, imag / scale)
        return select(other == 0, Complex(self.real / 0.0, self.imag / 0.0), quotient)  # type: ignore[no-any-return]

    def __rtruediv__(self, other: Scalar) -> Complex:
        return self._lift(other) / self

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __abs__(self) -> Value:
        return call("hypot", self.real, self.imag)

    def __eq__(self, other: Scalar) -> Scalar:
        other = self._lift(other)
        return (self.real == other.real) & (self.imag == other.imag)

    def __ne__(self, other: Scalar) -> Scalar:
        return ~(self == other)

    # NumPy orders complex numbers by the real part, then by the imaginary part.
    def __lt__(self, other: Scalar) -> Scalar:
        other = self._lift(other)
        ordered = (self.imag == self.imag) & (other.imag == other.imag)
        return ((self.real < other.real) & ordered) | ((self.real == other.real) & (self.imag < other.imag))

    def __le__(self, other: Scalar) -> Scalar:
        return (self < other) | (self == other)

    __hash__ = object.__hash__


# A Value or a Complex. Most scalar forms are written once for both.
Scalar: TypeAlias = Any


def lift(value: Operand, dtype: DType) -> Value:
    """A Python number as a literal of this dtype. Integers wrap."""
    if isinstance(value, Value):
        if value.dtype != dtype:
            raise TypeError(f"a scalar form mixes {value.dtype} and {dtype}")
        return value
    if KIND[dtype] in "iu":
        bits = int(value) % (1 << 8 * dtype.itemsize)
    else:
        with quietly():
            bits = np.array(value, dtype).view(dtypes.integer_of(dtype, signed=False)).item()
    return Value("literal", dtype, detail=bits)


def literal(number: Any, dtype: DType) -> Scalar:
    return Complex(lift(number.real, dtypes.real_of(dtype)), number.imag) if KIND[dtype] == "c" else lift(number, dtype)


def call(instruction: str, *arguments: Operand) -> Value:
    """An instruction whose result has the dtype of its operands."""
    dtype = next(argument.dtype for argument in arguments if isinstance(argument, Value))
    return Value(instruction, dtype, tuple(lift(argument, dtype) for argument in arguments))


def select(condition: Value, if_true: Scalar, if_false: Scalar) -> Scalar:
    like = next(x for x in (if_true, if_false) if isinstance(x, (Value, Complex)))
    if isinstance(like, Complex):
        a, b = like._lift(if_true), like._lift(if_false)
        return Complex(select(condition, a.real, b.real), select(condition, a.imag, b.imag))
    return Value("select", like.dtype, (condition, lift(if_true, like.dtype), lift(if_false, like.dtype)))


def position() -> Value:
    """The element's place in the result, counted in C order."""
    return Value("position", dtypes.int64)


def source(instruction: str, index: int, dtype: DType, *guard: Value) -> Scalar:
    """The scalar that a kernel is handed as its input, or its state, number `index`.

    An input with a guard is read only where that holds, so elsewhere its address may be out of bounds.
    """
    if KIND[dtype] == "c":
        part = dtypes.real_of(dtype)
        return Complex(Value(instruction, part, guard, (index, 0)), Value(instruction, part, guard, (index, 1)))
    return Value(instruction, dtype, guard, (index, None))


def parts(scalar: Scalar) -> tuple[Value, ...]:
    return (scalar.real, scalar.imag) if isinstance(scalar, Complex) else (scalar,)


def convert(scalar: Scalar, dtype: DType) -> Scalar:
    """NumPy's `astype`."""
    if KIND[dtype] == "c":
        real, *imag = (part.cast(dtypes.real_of(dtype)) for part in parts(scalar))
        return Complex(real, imag[0] if imag else 0)
    if isinstance(scalar, Complex):
        return scalar != 0 if dtype == dtypes.bool_ else convert(scalar.real, dtype)
    if scalar.kind != "f" or KIND[dtype] not in "iu":
        return scalar.cast(dtype)
    value, (signed, limit) = scalar.cast(dtypes.widened(scalar.dtype)), _on_the_way_to(dtype)
    result = select(abs(value) < limit, value.cast(signed), -int(limit)).cast(dtype)
    if dtype == dtypes.uint64:
        return select(value >= limit, select(value < 2 * limit, value.cast(dtype), 0), result)
    return result


def _on_the_way_to(dtype: DType) -> tuple[DType, float]:
    """The signed dtype through which a float becomes this integer, and the size of its least value.

    C leaves a float that is out of range undefined. Ours becomes that least value and then wraps, as in the scalar
    instructions of x86, whose answers NumPy's users know.
    """
    signed = dtypes.int32 if dtypes.promote(dtype, dtypes.int32) == dtypes.int32 else dtypes.int64
    return signed, 2.0 ** (8 * signed.itemsize - 1)


def convert_array(x: HostArray, dtype: DType) -> HostArray:
    """`convert` on the host. For a float out of range, NumPy's own answer depends on the processor and the length."""
    if x.dtype.kind == "c" and KIND[dtype] not in "bc":
        x = x.real
    if KIND[x.dtype] != "f" or KIND[dtype] not in "iu" or not x.size:
        return x.astype(dtype, order="C")
    x, (signed, limit) = x.astype(np.promote_types(x.dtype, np.float32), copy=False), _on_the_way_to(dtype)
    if -limit < x.min() and x.max() < limit:
        return x.astype(signed, order="C").astype(dtype, copy=False)
    result = np.where(abs(x) < limit, x, -limit).astype(signed, order="C").astype(dtype, copy=False)
    if dtype == dtypes.uint64:
        np.copyto(result, np.where(x < 2 * limit, x, 0), "unsafe", where=x >= limit)
    return result


class Fault(NamedTuple):
    """An error that a kernel may find in its data. The message takes up to three integers."""

    error: type[Exception]
    message: str

    def filled(self, numbers: Iterable[int]) -> Exception:
        return self.error(functools.reduce(lambda text, n: text.replace("{}", str(n), 1), numbers, self.message))


FAULTS: dict[int, Fault] = {}


def checked(value: Value, failed: Value, fault: Fault, *numbers: Operand) -> Value:
    """The value itself. Where `failed` holds, the fault is raised by the time that the host next waits."""
    code = zlib.crc32(fault.message.encode()) | 1  # the same in every process, so compiled kernels can be cached
    FAULTS[code] = fault
    details = (n.cast(dtypes.int64) if isinstance(n, Value) else lift(n, dtypes.int64) for n in (*numbers, 0, 0, 0))
    return Value("fault", value.dtype, (value, failed, *tuple(details)[:3]), code)


def in_order(results: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """Every value that the results depend on and that is not known yet, each after its arguments."""
    done: dict[Value, None] = {}
    stack = [result for result in results if result not in known][::-1]
    while stack:
        if waiting := [each for each in stack[-1].arguments if each not in done and each not in known]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)
