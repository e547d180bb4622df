"""Tensors and NumPy's arrays, as native routines see them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator

import numpy as np

from ..._backends.cpu.extension import HEAD, Operand, Routine, Word
from ..._core.budget import LIMITS
from ..._core.device import cpu
from ..._core.dispatch import innermost
from ..._core.fp_errors import DEFAULT_STATE, error_state, trapped
from ..._core.locks import WRITING
from ..._core.storage import Storage
from ..._core.tensor import READ_ONLY, Tensor

BOOL, INT64, FLOAT64 = (np.dtype(each).num for each in (bool, np.int64, np.float64))
ITEMS = tuple.__basicsize__
_LONG_DOUBLE, _COMPLEX128 = np.dtype(np.longdouble).num, np.dtype(np.complex128).num
_NEW_FROM_DESCR = 94  # its place in NumPy's C API


@functools.cache
def _offset(kind: type, name: str) -> int:
    """Of a slot."""
    instance: object = object.__new__(kind)
    setattr(instance, name, marker := object())
    return 8 * list((ctypes.c_size_t * (kind.__basicsize__ // 8)).from_address(id(instance))).index(id(marker))


def slot(r: Routine, owner: Word, kind: type, name: str) -> Word:
    r.require(found := owner.load(_offset(kind, name)))
    return found


def integer(r: Routine, value: Word) -> Word:
    """Of a Python `int`. It declines one that is too large."""
    found = r.api("PyLong_AsLongLongAndOverflow", value, overflow := r.buffer([0]))
    r.require(overflow[0] == 0)
    return found


class Array:
    """The fields of NumPy's stable ABI."""

    def __init__(self, r: Routine, pointer: Word) -> None:
        self._r, self.pointer = r, pointer
        self.data, self.ndim = pointer.load(HEAD), pointer.load(HEAD + 8, 32)
        self.shape, self.strides, self.dtype = (pointer.load(HEAD + each) for each in (16, 24, 40))
        self.is_dense = pointer.load(HEAD + 48, 32) & 1
        self.number, self.itemsize = self.dtype.load(HEAD + 12, 32), self.dtype.load(HEAD + 24)
        is_native = self.dtype.load(HEAD + 10, 8) != ord(">" if np.little_endian else "<")
        self.is_usual = (self.number <= _COMPLEX128) & (self.number != _LONG_DOUBLE) & is_native

    def size(self) -> Word:
        product = self._r.variable(1)
        with self._r.each(self.ndim) as axis:
            product.set(product.get() * self.shape[axis])
        return product.get()


def new_array(r: Routine, dtype: Word, ndim: Operand, shape: Operand) -> Array:
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    api = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    make = r.address(ctypes.c_size_t.from_address(api + 8 * _NEW_FROM_DESCR).value)
    return Array(r, r.hold(make.call(r.object(np.ndarray), r.new_reference(dtype), ndim, shape, 0, 0, 0, 0)))


def in_c_order(r: Routine, found: Word) -> Word:
    """What NumPy gave, as a contiguous array."""
    result, is_ready = r.variable(found), r.variable(0)
    with r.when(found.type == r.object(np.ndarray)):
        is_ready.set(Array(r, found).is_dense)
    with r.when(is_ready.get() == 0):
        result.set(r.hold(r.call(r.object(np.asarray), found, r.object(None), r.object("C"))))
    return result.get()


def attempted(r: Routine, found: Word) -> Word:
    r.attempt(found)
    return r.hold(found)


class CpuTensor:
    """It declines anything else. Inside a loop its array must not be `held`."""

    def __init__(self, r: Routine, pointer: Word, *, held: bool = True) -> None:
        self._r, self.pointer = r, pointer
        r.require(pointer.type == r.object(Tensor))
        r.require((array := self.slot("_array")).type == r.object(np.ndarray))
        self.flags = r.api("PyLong_AsLongLong", self.slot("_flags"))
        r.require(self.slot("_device") == r.object(cpu()))  # a number for another device has NumPy's array too
        # Another thread may move the tensor to a copy.
        self.array = Array(r, r.hold(r.new_reference(array)) if held else array)

    def slot(self, name: str) -> Word:
        return slot(self._r, self.pointer, Tensor, name)

    def require_writable(self) -> None:
        """It declines if a snapshot may have to move first."""
        r = self._r
        r.require((self.flags & READ_ONLY) == 0)
        with r.when((storage := self.slot("_storage")) != r.object(None)):
            for name in "_new", "_located":
                r.require(r.api("PyObject_IsTrue", slot(r, storage, Storage, name), bits=32) == 0)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """For a write during which other threads may run. The code inside must not leave the routine."""
        r = self._r
        thread = r.hold(r.api("PyLong_FromUnsignedLong", r.api("PyThread_get_thread_ident")))
        self.require_writable()
        r.check(r.api("PyDict_SetItem", r.object(WRITING), thread, thread, bits=32) == 0)
        yield
        saved = r.buffer([0, 0, 0])
        r.api("PyErr_Fetch", saved, saved + 8, saved + 16)
        r.api("PyDict_DelItem", r.object(WRITING), thread)
        r.api("PyErr_Restore", saved[0], saved[1], saved[2])


def new_tensor(r: Routine, array: Word, flags: Operand, **others: Word) -> Word:
    number = r.object(flags) if isinstance(flags, int) else r.hold(r.api("PyLong_FromLongLong", flags))
    tensor = r.hold(r.api("PyType_GenericAlloc", r.object(Tensor), 0))
    given = {"_array": array, "_device": r.object(cpu()), "_flags": number, **others}
    for name in Tensor.__slots__:
        if name != "__weakref__":
            tensor.store(_offset(Tensor, name), r.new_reference(given.get(name) or r.object(None)))
    return tensor


def items(r: Routine, sequence: Word) -> Word:
    """The address of those of a list or a tuple."""
    found = r.variable(sequence + ITEMS)
    with r.when(sequence.type == r.object(list)):
        found.set(sequence.load(HEAD + 8))
    return found.get()


def require_unlimited(r: Routine) -> None:
    """No memory limit must see the result."""
    r.require(r.api("PySet_Size", r.object(LIMITS)) == 0)


def require_unwatched(r: Routine, arguments: int | None = None) -> None:
    """Nor is any transform active. A number of `arguments` allows no keyword."""
    if arguments is not None:
        r.require((r.count == arguments) & (r.keywords == 0))
    require_unlimited(r)
    r.require(r.hold(r.call(slot(r, r.object(innermost), type(innermost), "get"))) == r.object(None))


def require_untrapped(r: Routine) -> None:
    with r.when(r.hold(r.call(r.object(error_state))) != r.object(DEFAULT_STATE)):
        r.require(r.api("PyObject_IsTrue", r.hold(r.call(r.object(trapped))), bits=32) == 0)
