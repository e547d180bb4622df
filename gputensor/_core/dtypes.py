"""The supported dtypes, and NumPy 2's rules for promoting them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .errors import UnsupportedDataError

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = DType | type | str | None
HostArray: TypeAlias = np.ndarray[Any, Any]
Number: TypeAlias = bool | int | float | complex

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
uint32: DType = np.dtype("uint32")
uint64: DType = np.dtype("uint64")
float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")
complex64: DType = np.dtype("complex64")
complex128: DType = np.dtype("complex128")

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
STANDARD = (bool_, *INTEGERS, float32, float64, complex64, complex128)

Key = TypeVar("Key")
Entry = TypeVar("Entry")


class Table(dict[Key, Entry]):
    """A function's results, remembered. Indexing a dict is several times faster than any call."""

    def __init__(self, function: Callable[[Key], Entry]) -> None:
        self._function = function

    def __missing__(self, key: Key) -> Entry:
        entry = self[key] = self._function(key)
        return entry


@functools.cache
def bfloat16() -> DType:
    """Loaded on first use, since importing ml_dtypes can take a second."""
    import ml_dtypes

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _canonical(dtype: DType) -> DType:
    if dtype.name == "bfloat16":
        return bfloat16()
    for known in (*STANDARD, float16):
        if (known.kind, known.itemsize) == (dtype.kind, dtype.itemsize):
            return known
    raise UnsupportedDataError(
        f"dtype {dtype} is not supported: tensors hold bool, integers of 8 to 64 bits, "
        "float16, bfloat16, float32, float64, complex64 or complex128"
    )


CANONICAL: Table[DType, DType] = Table(_canonical)
KIND: Table[DType, str] = Table(lambda dtype: "f" if dtype.name == "bfloat16" else dtype.kind)


def as_dtype(dtype: DTypeLike) -> DType:
    """The one object that stands for this dtype."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        return bfloat16()
    given = np.dtype(dtype)
    if not given.isnative:  # `view` and `tobytes` would silently give other values
        raise UnsupportedDataError(
            f"dtype {given} is not supported: tensors are in the machine's byte order; convert x.numpy()"
        )
    return CANONICAL[given]


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and KIND[dtype] == "f"


def is_inexact(dtype: DType) -> bool:
    return KIND[dtype] in "fc"


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on this one is done in."""
    return float32 if is_half(dtype) else dtype


def real_of(dtype: DType) -> DType:
    return dtype if KIND[dtype] != "c" else float32 if dtype.itemsize == 8 else float64


def complex_of(dtype: DType) -> DType:
    return promote(dtype, complex64)


def integer_of(dtype: DType, *, signed: bool) -> DType:
    """The integer dtype of the same width."""
    return CANONICAL[np.dtype(f"{'i' if signed else 'u'}{dtype.itemsize}")]


@functools.cache
def promote(first: DType, second: DType) -> DType:
    if first == second:
        return CANONICAL[first]
    brain = next((dtype for dtype in (first, second) if dtype.name == "bfloat16"), None)
    if brain is None:
        return CANONICAL[np.promote_types(first, second)]
    other = second if brain is first else first
    return brain if other.itemsize == 1 else promote(other, float32)


_WEAK_DEFAULT = {bool: bool_, int: int64, float: float64, complex: complex128}
_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


@functools.cache
def _promote_weak(dtype: DType, weak: type) -> DType:
    default = _WEAK_DEFAULT[weak]
    if _RANK[default.kind] <= _RANK[KIND[dtype]]:
        return dtype
    return complex_of(dtype) if KIND[dtype] == "f" else default


def result_type(members: Iterable[DType | type]) -> DType:
    """The common dtype. Python's number types are weak: they raise the kind, but not the width."""
    strong: list[DType] = []
    weak: list[type] = []
    for member in members:
        if isinstance(member, type):
            weak.append(member)
        else:
            strong.append(member)
    # Floats first, as NumPy has it: int8, uint8 and float16 give float16, not float32.
    strong.sort(key=lambda dtype: not is_inexact(dtype))
    return functools.reduce(_promote_weak, weak, functools.reduce(promote, strong, bool_))


def can_assign(source: DType, target: DType) -> bool:
    """NumPy's "same_kind" casting."""
    order = "buifc"
    return order.index(KIND[source]) <= order.index(KIND[target])


Domain: TypeAlias = Table[DType, DType | None]


def domain(kinds: str, **converted: DType | Callable[[DType], DType]) -> Domain:
    """The dtype in which an op takes operands of each dtype, or None if it refuses them.

    It takes `kinds` as they are, and converts the kinds that are named as keywords.
    """

    def resolve(dtype: DType) -> DType | None:
        if KIND[dtype] in kinds:
            return CANONICAL[dtype]
        target = converted.get(KIND[dtype])
        return target(dtype) if callable(target) else target

    return Table(resolve)


def only(*taken: DType) -> Domain:
    return Table(lambda dtype: CANONICAL[dtype] if dtype in taken else None)


def _smallest_float(dtype: DType) -> DType:
    return promote(dtype, float16)


ANY = domain("biufc")
REAL = domain("biuf")
NUMERIC = domain("iufc")
ARITHMETIC = domain("iufc", b=int8)
REAL_ARITHMETIC = domain("iuf", b=int8)
BITS = domain("biu")
INTEGER = domain("iu", b=int8)
FLOATING = domain("fc", b=_smallest_float, i=_smallest_float, u=_smallest_float)
REAL_FLOATING = domain("f", b=_smallest_float, i=_smallest_float, u=_smallest_float)
FRACTIONAL = domain("fc", b=float64, i=float64, u=float64)
LOGICAL = domain("b", i=bool_, u=bool_, f=bool_, c=bool_)
