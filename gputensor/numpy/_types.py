"""NumPy's classes, which here make and recognise tensors, and the functions that ask about dtypes."""

from __future__ import annotations

import builtins
import types
from typing import Any, TypeGuard

import numpy as np

from .._api import data_types
from .._api.conversion import asarray, converted, first_tensor, is_on_host
from .._api.host import is_foreign, placed
from .._api.operands import TensorLike, weak_type
from .._core import dtypes
from .._core.dtypes import KIND, DType, DTypeLike, HostArray
from .._core.shapes import Shape, Shaped, ShapeLike
from .._core.tensor import Tensor
from .._ops import basic
from ._common import Order, as_scalar, can_convert, tensors
from ._creation import empty
from ._routing import routed


def _convert(original: type, value: object) -> Tensor:
    return as_scalar(asarray(value, dtype=original))


_converted = routed(_convert, lambda args: (f"numpy.{args[0].__name__}", args[0], args[1:]))


class _ScalarType(type):
    """Stands for the NumPy class that it derives from, so it is a dtype wherever that is."""

    def __call__(cls, value: object = 0, *imag: TensorLike) -> Tensor:
        original = cls.__base__
        if not issubclass(original, _CONCRETE):  # type: ignore[arg-type]
            raise TypeError(f"{cls.__name__} is abstract: use a type such as float64")
        if len(imag) == 1 and issubclass(cls, np.complexfloating) and first_tensor((value, *imag)) is not None:
            parts = (converted(x, dtypes.real_of(np.dtype(cls))) for x in tensors(cls.__name__, value, *imag))
            value = basic.make_complex(*parts)
        elif imag or isinstance(value, str):
            value = original(value, *imag)  # type: ignore[misc]
        return _converted(original, value)  # type: ignore[arg-type]

    def __instancecheck__(cls, instance: object) -> builtins.bool:
        if isinstance(instance, Tensor):
            return instance._is_scalar and issubclass(instance.dtype.type, cls)
        return issubclass(type(instance), cls)

    def __subclasscheck__(cls, subclass: type) -> builtins.bool:
        # NumPy does not count bfloat16 among its floats.
        return issubclass(np.floating if subclass.__name__ == "bfloat16" else subclass, cls.__base__)  # type: ignore[arg-type]

    def __eq__(cls, other: object) -> builtins.bool:
        return True if other is cls or other is cls.__base__ else NotImplemented

    def __hash__(cls) -> int:
        return hash(cls.__base__)


_CONCRETE = tuple(dtype.type for dtype in (*dtypes.STANDARD, dtypes.float16))


def _standing_for(original: type, doc: str) -> Any:
    doc += " Calling it converts a value to a tensor." if original in _CONCRETE else " It cannot be called."
    doc += f"\n\nIt equals `numpy.{original.__name__}` without being it, and `isinstance` accepts scalar tensors too."
    return _ScalarType(original.__name__, (original,), {"__module__": __package__, "__slots__": (), "__doc__": doc})


generic = _standing_for(np.generic, "The base of every scalar type.")
number = _standing_for(np.number, "The base of the scalar types other than bool.")
integer = _standing_for(np.integer, "The base of the signed and the unsigned integer types.")
signedinteger = _standing_for(np.signedinteger, "The base of int8, int16, int32 and int64.")
unsignedinteger = _standing_for(np.unsignedinteger, "The base of uint8, uint16, uint32 and uint64.")
inexact = _standing_for(np.inexact, "The base of the real and the complex floating-point types.")
floating = _standing_for(np.floating, "The base of float16, bfloat16, float32 and float64.")
complexfloating = _standing_for(np.complexfloating, "The base of complex64 and complex128.")

bool = bool_ = _standing_for(np.bool_, "True or false, in one byte.")
int8 = byte = _standing_for(np.int8, "Signed integers of 8 bits.")
int16 = short = _standing_for(np.int16, "Signed integers of 16 bits.")
int32 = intc = _standing_for(np.int32, "Signed integers of 32 bits.")
int64 = int_ = intp = long = longlong = _standing_for(np.int64, "Signed integers of 64 bits.")
uint8 = ubyte = _standing_for(np.uint8, "Unsigned integers of 8 bits.")
uint16 = ushort = _standing_for(np.uint16, "Unsigned integers of 16 bits.")
uint32 = uintc = _standing_for(np.uint32, "Unsigned integers of 32 bits.")
uint64 = uint = uintp = ulong = ulonglong = _standing_for(np.uint64, "Unsigned integers of 64 bits.")
float16 = half = _standing_for(np.float16, "Floats of 16 bits, good for about 3 digits.")
float32 = single = _standing_for(np.float32, "Floats of 32 bits, good for about 7 digits.")
float64 = double = _standing_for(np.float64, "Floats of 64 bits, as Python's are.")
complex64 = csingle = _standing_for(np.complex64, "Complex numbers whose parts are float32.")
complex128 = cdouble = _standing_for(np.complex128, "Complex numbers whose parts are float64.")


class _ArrayType(type):
    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, object], **options: object) -> Any:
        if Tensor in [base for base in bases if not isinstance(base, mcs)]:
            return super().__new__(mcs, name, bases, namespace)
        return type(name, tuple(np.ndarray if isinstance(x, mcs) else x for x in bases), namespace, **options)

    def __instancecheck__(cls, instance: object) -> builtins.bool:
        return not instance._is_scalar if isinstance(instance, Tensor) else isinstance(instance, np.ndarray)

    def __subclasscheck__(cls, subclass: type) -> builtins.bool:
        return issubclass(subclass, (Tensor, np.ndarray))

    def __eq__(cls, other: object) -> builtins.bool:
        return other is cls or other is Tensor or other is np.ndarray

    def __hash__(cls) -> int:
        return hash(Tensor)


class ndarray(Tensor, metaclass=_ArrayType):
    """Calling it makes an uninitialised tensor. Its instances are tensors, but for scalars, and NumPy's own arrays.

    A subclass derives from NumPy's own class. `type(x) is ndarray` is false for a tensor.
    """

    __module__ = "gputensor.numpy"
    __slots__ = ()
    __class_getitem__: Any = classmethod(types.GenericAlias)

    def __new__(
        cls,
        shape: ShapeLike,
        dtype: DTypeLike = None,
        buffer: Any = None,
        offset: int = 0,
        strides: ShapeLike | None = None,
        order: Order = None,
    ) -> Any:
        if cls is not ndarray:
            return np.ndarray.__new__(cls, shape, dtype, buffer, offset, strides, order)  # type: ignore[type-var]
        if buffer is None and strides is None and not is_foreign(np.empty(0, dtype)):
            return empty(shape, dtype, order)
        if isinstance(buffer, Tensor):
            raise TypeError("ndarray: a tensor cannot be the buffer; use its view() and reshape() methods")
        return placed(np.ndarray(shape, dtype, buffer, offset, strides, order))


def _is_array(x: object) -> TypeGuard[Shaped]:
    return isinstance(x, Tensor) or hasattr(x, "__cuda_array_interface__")


def _described(x: object) -> Shaped:
    """Something with the shape and dtype that `x` would have as a tensor. Host data stays where it is."""
    return x if _is_array(x) else np.asarray(x) if is_on_host(x) else asarray(x)


def shape(a: TensorLike) -> Shape:
    """The size of each dimension."""
    return tuple(_described(a).shape)


def ndim(a: TensorLike) -> int:
    """The number of dimensions."""
    return len(shape(a))


def size(a: TensorLike, axis: int | tuple[int, ...] | None = None) -> int:
    """The number of elements, in all or along axes."""
    return np.size(np.broadcast_to(0, shape(a)), axis)


def isscalar(element: object) -> builtins.bool:
    """Whether this is a number, a string, or a tensor that acts as a scalar, such as `x[0]` or `x.sum()`."""
    return element._is_scalar if isinstance(element, Tensor) else np.isscalar(element)


def isfortran(a: Tensor | HostArray) -> builtins.bool:
    """Whether the memory is contiguous in Fortran order, and not in C order."""
    return builtins.bool(a.flags.f_contiguous and not a.flags.c_contiguous)


def iscomplexobj(x: object) -> builtins.bool:
    """Whether the dtype is complex."""
    return builtins.bool(_described(x).dtype.kind == "c")


def isrealobj(x: object) -> builtins.bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def _scalar_class(x: DTypeLike) -> type:
    if isinstance(x, str) and x == "bfloat16":
        x = dtypes.bfloat16()
    return x if isinstance(x, type) and issubclass(x, np.generic) else np.dtype(x).type


def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> builtins.bool:
    """Whether the first type is the second, or lies below it in NumPy's hierarchy."""
    first, second = _scalar_class(arg1), _scalar_class(arg2)
    return issubclass(first, second) or (first.__name__ == "bfloat16" and issubclass(np.floating, second))


def finfo(dtype: Any) -> Any:
    """The limits of a floating-point dtype, as NumPy's own object."""
    dtype = dtypes.as_dtype(type(dtype) if weak_type(dtype) else dtype.dtype if _is_array(dtype) else dtype)
    if dtype.name != "bfloat16":
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def iinfo(int_type: Any) -> Any:
    """The limits of an integer dtype, as NumPy's own object."""
    return np.iinfo(int_type.dtype if _is_array(int_type) else int_type)


def can_cast(from_: Tensor | HostArray | np.generic | DTypeLike, to: DTypeLike, casting: str = "safe") -> builtins.bool:
    """Whether a dtype, or that of a tensor, may become another by NumPy's rule of this name."""
    if weak_type(from_):
        raise TypeError("can_cast: a Python number has no dtype")
    return can_convert(data_types.result_type(from_), dtypes.as_dtype(to), casting)


def promote_types(type1: DTypeLike, type2: DTypeLike, /) -> DType:
    """The smallest dtype that holds both."""
    return dtypes.promote(dtypes.as_dtype(type1), dtypes.as_dtype(type2))


def common_type(*arrays: Tensor | HostArray | np.generic) -> Any:
    """The inexact scalar type that holds all these tensors, with float64 for integers."""
    inexact_ = [x.dtype if KIND[x.dtype] in "fc" else dtypes.float64 for x in arrays]
    return globals()[dtypes.result_type([dtypes.float16, *inexact_]).name]
