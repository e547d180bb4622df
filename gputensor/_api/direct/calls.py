"""The native routine for the usual calls of whole functions. It does as `functions.whole`, which takes the rest."""

from __future__ import annotations

import enum
from collections.abc import Callable

import numpy as np

from ..._backends.cpu.extension import HEAD, Routine, Variable, Word
from ..._core.device import cpu
from ..._core.fp_errors import ignore_fp_errors
from ..._core.settings import default_device
from ..._core.tensor import SCALAR, Tensor
from . import objects
from .objects import Array, CpuTensor

_DEEPEST, _LONGEST = 2, 64  # of lists


class Field(enum.IntEnum):
    """Its words."""

    FUNCTION = 0  # null once that has given something other than one new array or scalar
    AMONG = enum.auto()
    ALONE = enum.auto()
    POSITIONAL = enum.auto()
    NAMES = enum.auto()


def _unwrap(r: Routine, x: Word, limit: Word, tensors: Variable, give: Callable[[Word], None], depth: int = 0) -> None:
    """Hands `give` a new reference to what NumPy takes in place of `x`. A list is given before it is filled."""
    is_tensor, is_list, is_tuple = (x.type == r.object(each) for each in (Tensor, list, tuple))
    with r.when(is_tensor):
        tensor = CpuTensor(r, x, held=False)
        size, is_scalar = tensor.array.size(), (tensor.array.ndim == 0) & ((tensor.flags & SCALAR) != 0)
        r.require(tensor.array.is_usual & (size > 0) & (size < limit))
        tensors.set(1)
        with r.when(is_scalar):
            r.check(found := r.api("PyObject_GetItem", tensor.array.pointer, r.object(())))
            give(found)
        with r.when(is_scalar == 0):
            give(r.new_reference(tensor.array.pointer))
    with r.when(is_list | is_tuple):
        r.require((count := x.load(HEAD)) > 0)
        r.require((count < _LONGEST) & (depth < _DEEPEST))
        if depth < _DEEPEST:
            r.check(made := is_list.choose(r.address_of("PyList_New"), r.address_of("PyTuple_New")).call(count))
            give(made)
            with r.each(count) as place:
                r.require(place < x.load(HEAD))  # making a list may run any finaliser
                store = lambda item: objects.items(r, made).store(place * 8, item)
                _unwrap(r, objects.items(r, x)[place], limit, tensors, store, depth + 1)
    with r.when((is_tensor | is_list | is_tuple) == 0):
        is_plain = r.word(0)
        for kind in int, float, bool, str, type(None), type:
            is_plain |= x.type == r.object(kind)
        r.require(is_plain)
        give(r.new_reference(x))


def whole(r: Routine) -> None:
    words, count, tensors = r.words, r.variable(r.count), r.variable(0)
    r.require((words[Field.FUNCTION] != 0) & (r.count > 0) & (r.count <= words[Field.POSITIONAL]))
    objects.require_unwatched(r)
    objects.require_untrapped(r)
    with r.when(r.keywords), r.each(r.keywords.load(HEAD)) as place:
        r.require(r.api("PySet_Contains", words[Field.NAMES], objects.items(r, r.keywords)[place], bits=32) == 1)
        count.set(count.get() + 1)
    is_alone = (count.get() == 1) & (r.arguments[0].type == r.object(Tensor))
    limit = is_alone.choose(words[Field.ALONE], words[Field.AMONG])
    given = objects.items(r, r.hold(r.api("PyTuple_New", count.get())))
    with r.each(count.get()) as place:
        _unwrap(r, r.arguments[place], limit, tensors, lambda item: given.store(place * 8, item))
    with r.when(tensors.get() == 0):
        r.require(r.hold(r.call(r.object(default_device))) == r.object(cpu()))

    context = r.hold(r.call(r.object(ignore_fp_errors)))
    r.require(function := words[Field.FUNCTION])
    r.api("PyContext_Enter", context)
    found = r.api("PyObject_Vectorcall", function, given, r.count, r.keywords)
    r.api("PyContext_Exit", context)
    objects.attempted(r, found)
    with r.when(found.type == r.object(np.ndarray)):
        array, is_unshared = Array(r, found), (found.load(0, 32) == 1) & (found.load(HEAD + 32) == 0)  # and no view
        with r.when(is_unshared & (array.ndim > 0) & array.is_usual):
            r.finish(objects.new_tensor(r, objects.in_c_order(r, found), 0))
    with r.when(r.api("PyType_IsSubtype", found.type, r.object(np.generic), bits=32)):
        scalar = objects.in_c_order(r, found)
        r.require(Array(r, scalar).is_usual)
        r.finish(objects.new_tensor(r, scalar, SCALAR))
    words.store(8 * Field.FUNCTION, 0)
