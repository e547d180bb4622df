"""The structures of dlpack.h, and the capsules that carry them.

No deleter or capsule destructor here is Python code: one that runs while an exception unwinds turns
it into a SystemError. NumPy's own do that work, on capsules whose fields we patch.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, TypeAlias

from .._core import dtypes
from .._core.dtypes import KIND, DType

Capsule: TypeAlias = object  # a PyCapsule, whose class Python names only from 3.13 on

VERSION = (1, 3)
CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPIED = 1, 2

_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_BFLOAT = 4


class DLTensor(ctypes.Structure):
    """With its nested structures spelled out."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_size_t),
        ("strides", ctypes.c_size_t),
        ("byte_offset", ctypes.c_uint64),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", ctypes.c_size_t), ("deleter", ctypes.c_size_t))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_size_t),
        ("deleter", ctypes.c_size_t),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


STRUCTURES: dict[bytes, type[Legacy | Versioned]] = {b"dltensor": Legacy, b"dltensor_versioned": Versioned}


def _python_function(name: str, result: type, *arguments: type) -> Callable[..., Any]:
    # Not ctypes.pythonapi's own attributes, whose argument types every library in the process shares.
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


capsule_name = _python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
capsule_pointer = _python_function("PyCapsule_GetPointer", ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
_rename = _python_function("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
_USED = {name: b"used_" + name for name in STRUCTURES}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_USED))  # a capsule keeps only a pointer to its name


def is_capsule(x: object) -> bool:
    return type(x).__name__ == "PyCapsule"


def contents(capsule: Capsule) -> Legacy | Versioned:
    name = capsule_name(capsule)
    return STRUCTURES[name].from_address(capsule_pointer(capsule, name))


def abandon(capsule: Capsule) -> None:
    """Marks a capsule as used, so that its destructor does not follow its pointers."""
    _rename(capsule, _USED[capsule_name(capsule)])


def discard(capsule: Capsule, managed: Versioned) -> None:
    """Consumes a capsule of a version that we cannot read. Its deleter's place is the same in all of them."""
    abandon(capsule)
    if managed.deleter:
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(managed.deleter)(ctypes.addressof(managed))


def type_code(dtype: DType) -> int:
    return _BFLOAT if dtypes.is_half(dtype) and dtype != dtypes.float16 else _CODES[KIND[dtype]]


_DTYPES = {(type_code(dtype), 8 * dtype.itemsize): dtype for dtype in (*dtypes.STANDARD, dtypes.float16)}


def dtype_of(code: int, bits: int) -> DType | None:
    return dtypes.bfloat16() if (code, bits) == (_BFLOAT, 16) else _DTYPES.get((code, bits))
