"""The native routines for `x[key]` and `x[key] = value`."""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.extension import HEAD, Routine, Word
from ..._core.op import LONG_CHAIN
from ..._core.storage import Storage
from ..._core.tensor import INHERITED, SCALAR, Link, Tensor
from ..._ops.views import index
from . import objects
from .limits import MEDIUM
from .objects import BOOL, FLOAT64, INT64, ITEMS, Array, CpuTensor


class _Key:
    """It declines all but integers, scalar tensors, None and slices of integers, or else one vector or mask.

    Attributes:
        element: The address of the element that it names, or 0.
        array: The vector or mask, or 0.
        is_plain: Whether it holds no tensor.
    """

    def __init__(self, r: Routine, x: Array, given: Word) -> None:
        self.is_tuple = given.type == r.object(tuple)
        count, entries, array = r.variable(1), r.variable(r.arguments + 8), r.variable(0)
        with r.when(self.is_tuple):
            count.set(given.load(HEAD))
            entries.set(given + ITEMS)
        with r.when(given.type == r.object(Tensor)), r.when((own := CpuTensor(r, given).array).ndim):
            r.require((own.number == INT64) | (own.number == BOOL))
            self._require_small(r, x, own)
            array.set(own.pointer)
            count.set(0)
        element, is_plain = r.variable((count.get() == x.ndim).choose(x.data, 0)), r.variable(1)
        with r.each(count.get()) as axis:
            entry, place = entries.get()[axis], r.variable()
            is_integer, is_tensor, is_slice = (entry.type == r.object(each) for each in (int, Tensor, slice))
            r.require(is_integer | is_tensor | is_slice | (entry == r.object(None)))
            with r.when(is_integer):
                place.set(objects.integer(r, entry))
            with r.when(is_tensor):
                scalar = CpuTensor(r, entry, held=False)
                r.require((scalar.array.ndim == 0) & (scalar.array.number == INT64) & ((scalar.flags & SCALAR) != 0))
                place.set(scalar.array.data[0])
                is_plain.set(0)
            with r.when(is_slice):
                for bound in (entry.load(HEAD + 8 * each) for each in range(3)):
                    r.require((bound == r.object(None)) | (bound.type == r.object(int)))
            with r.when(element.get()):
                at = (place.get() < 0).choose(place.get() + x.shape[axis], place.get())
                is_inside = (is_integer | is_tensor) & (at >= 0) & (at < x.shape[axis])
                element.set(is_inside.choose(element.get() + at * x.strides[axis], 0))
        self.array, self.is_plain = array.get(), is_plain.get()
        self.element = self.array.choose(0, element.get())

    @staticmethod
    def _require_small(r: Routine, x: Array, indices: Array) -> None:
        r.require(x.ndim)
        size, count = x.size(), indices.size()
        is_small = (indices.number == BOOL).choose(size < MEDIUM, count * size < x.shape[0] * MEDIUM)
        r.require((size > 0) & (count < MEDIUM) & is_small)


def read(r: Routine) -> None:
    objects.require_unwatched(r, 2)
    x, given = CpuTensor(r, r.arguments[0]), r.arguments[1]
    r.require(x.array.ndim)
    key = _Key(r, x.array, given)
    with r.when(key.element):
        copy = objects.new_array(r, x.array.dtype, 0, 0)
        r.copy(copy.data, key.element, x.array.itemsize)
        r.finish(objects.new_tensor(r, copy.pointer, SCALAR))
    with r.when(key.array):
        found = objects.attempted(r, r.api("PyObject_GetItem", x.array.pointer, key.array))
        r.finish(objects.new_tensor(r, objects.in_c_order(r, found), SCALAR))

    r.require(key.is_plain)
    depth, entries = r.variable(0), r.variable(given)
    with r.when((link := x.slot("_link")) != r.object(None)):
        depth.set(objects.integer(r, link.load(ITEMS + 8 * Link._fields.index("depth"))))
        r.require(depth.get() & LONG_CHAIN - 1)
    view = objects.attempted(r, r.api("PyObject_GetItem", x.array.pointer, given))
    r.require(view.type == r.object(np.ndarray))
    with r.when(key.is_tuple == 0):
        entries.set(_tuple(r, tuple, given))
    attributes = r.hold(r.api("PyDict_New"))
    r.check(r.api("PyDict_SetItem", attributes, r.object("key"), entries.get(), bits=32) == 0)
    link = _tuple(
        r, Link, x.pointer, r.object(index), attributes, r.hold(r.api("PyLong_FromLongLong", depth.get() + 1))
    )
    with r.when(x.slot("_storage") == r.object(None)):
        r.hold(r.call(r.object(Tensor._share), x.pointer))
    storage = r.hold(r.new_reference(x.slot("_storage")))
    r.finish(objects.new_tensor(r, view, x.flags & INHERITED, _link=link, _storage=storage))


def _tuple(r: Routine, kind: type, *items: Word) -> Word:
    count = len(items)
    made = r.hold(r.api("PyTuple_New", count) if kind is tuple else r.api("PyType_GenericAlloc", r.object(kind), count))
    for place, item in enumerate(items):
        made.store(ITEMS + 8 * place, r.new_reference(item))
    return made


def write(r: Routine) -> None:
    """Of a tensor of the same dtype, or a Python number that float64 or int64 holds."""
    objects.require_unwatched(r, 3)
    x, given, value = CpuTensor(r, r.arguments[0]), r.arguments[1], r.arguments[2]
    a, number = x.array, r.buffer([0])
    r.require(a.ndim)
    source, data = r.variable(value), r.variable(number)  # for NumPy, and for one element
    is_tensor, is_float, is_integer = (value.type == r.object(each) for each in (Tensor, float, int))
    r.require(is_tensor | ((is_float | is_integer) & (a.number == FLOAT64)) | (is_integer & (a.number == INT64)))
    with r.when(is_float):
        number.store(0, value.load(HEAD))
    with r.when(is_integer):
        found = objects.integer(r, value)
        number.store(0, (a.number == FLOAT64).choose(found.as_float(), found))
    key, part = _Key(r, a, given), r.variable(given)
    with r.when(is_tensor):
        y = CpuTensor(r, value)
        r.require(y.array.dtype == a.dtype)
        source.set(y.array.pointer)
        data.set(y.array.ndim.choose(0, y.array.data))
    with r.when((key.element != 0) & (data.get() != 0)):
        x.require_writable()
        r.copy(key.element, data.get(), a.itemsize)
        r.finish(r.object(None))

    r.require(key.is_plain & (key.element == 0))
    with r.when(key.array):
        with r.when((own := Array(r, key.array)).number == INT64):  # NumPy reads indices in their memory's order
            r.require(own.is_dense & (own.data != a.data) & (a.number != INT64))
        part.set(key.array)
    with r.when((key.array == 0) & (a.size() >= MEDIUM)):
        view = objects.attempted(r, r.api("PyObject_GetItem", a.pointer, given))
        r.require(view.type == r.object(np.ndarray))
        r.require(Array(r, view).size() < MEDIUM)
    with r.when(data.get() == 0):  # NumPy misses overlaps between vectors whose strides differ
        may_overlap = r.variable(source.get() == a.pointer)
        with r.when((storage := objects.slot(r, value, Tensor, "_storage")) != r.object(None)):
            is_exposed = objects.slot(r, storage, Storage, "exposed") != r.object(False)
            may_overlap.set(is_exposed | (storage == x.slot("_storage")))
        with r.when(may_overlap.get()):
            source.set(r.hold(r.call(r.object(np.ndarray.copy), source.get())))
    with x.writing():
        status = r.api("PyObject_SetItem", a.pointer, part.get(), source.get(), bits=32)
    r.attempt(status == 0)
    r.finish(r.object(None))
