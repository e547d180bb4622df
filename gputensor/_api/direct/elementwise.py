"""The native routines for operators and ufuncs. They follow a plan: to a kernel, to NumPy, or to the general path.

Their words are the address of a table of plans, what fills that, and whether the arguments are in reverse.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..._backends.cpu.extension import HEAD, Routine, Word
from ..._backends.cpu.memory import LARGE, pool
from ..._core.dtypes import DType, HostArray
from ..._core.fp_errors import ignore_fp_errors
from ..._core.tensor import SCALAR, Tensor
from . import objects
from .limits import MEDIUM
from .objects import Array, CpuTensor
from .plans import CLASSES, FLOAT, INTEGER, TWO, Field

_HUGE = 1 << 24  # beyond which a size is not counted, so that it cannot overflow
_ZERO_D = np.zeros(())


class _Operand:
    """A tensor or a Python number.

    Attributes:
        value: What NumPy is given.
        array: Its array, or any 0-d one for a number.
        holder: What a kernel is given, which reads only the address of the data from it.
    """

    def __init__(self, r: Routine, given: Word) -> None:
        number = r.buffer([0])
        value, array, kind = r.variable(given), r.variable(r.object(_ZERO_D)), r.variable(-1)
        holder = r.variable(r.buffer([number]) - HEAD)
        with r.when(given.type == r.object(Tensor)):
            own = CpuTensor(r, given).array
            r.require(own.is_usual)
            for each in value, array, holder:
                each.set(own.pointer)
            kind.set(own.number * 2 + (own.ndim == 0))
        with r.when(given.type == r.object(float)):
            number.store(0, given.load(HEAD))
            kind.set(FLOAT)
        with r.when(given.type == r.object(int)):
            number.store(0, found := objects.integer(r, given))
            kind.set((found == 2).choose(TWO, INTEGER))
        self.value, self.holder, self.kind, self.number = value.get(), holder.get(), kind.get(), number[0]
        r.require(self.kind >= 0)
        self.array = Array(r, array.get())


class _Call:
    """Its operands, their plan, and the shape that they broadcast to. Transforms have seen one that `is_executed`."""

    def __init__(self, r: Routine, given: Sequence[Word], *, is_executed: bool = False) -> None:
        if is_executed:
            objects.require_unlimited(r)
        else:
            objects.require_unwatched(r, len(given))
            objects.require_untrapped(r)
        self._r, self.operands = r, [_Operand(r, each) for each in given]
        first, last = self.operands[0], self.operands[-1]
        place = first.kind * CLASSES + last.kind if len(given) == 2 else first.kind
        self.plan = plan = r.words[0] + place * (8 * len(Field))
        plan.store(8 * Field.COUNTDOWN, (left := plan[Field.COUNTDOWN]) - 1)
        with r.when(left == 0):
            r.hold(r.call(r.words[1], r.hold(r.api("PyLong_FromLongLong", place))))
        r.require(plan[Field.RUN])

        is_first = first.array.ndim >= last.array.ndim
        a, b = first.array.pointer, last.array.pointer
        self.widest, other = Array(r, is_first.choose(a, b)), Array(r, is_first.choose(b, a))
        size, is_alike = r.variable(1), r.variable((other.ndim == 0) | (other.ndim == self.widest.ndim))
        with r.each(self.widest.ndim) as axis:
            length = r.variable(own := self.widest.shape[axis])
            with r.when((theirs := axis - self.widest.ndim + other.ndim) >= 0):
                is_alike.set(is_alike.get() & (other.shape[theirs] == own))
                length.set((own == 1).choose(other.shape[theirs], own))
            size.set(((size.get() > _HUGE) | (length.get() > _HUGE)).choose(_HUGE, size.get() * length.get()))
        self.size, self.is_alike = size.get(), is_alike.get()

    def suits_the_kernel(self) -> Word:
        plan = self.plan
        found = (
            (plan[Field.KERNEL] != 0) & self.is_alike & (self.size >= plan[Field.LEAST]) & (self.size < plan[Field.END])
        )
        for x in self.operands:
            is_within = (x.number >= plan[Field.LOWEST]) & (x.number <= plan[Field.HIGHEST])
            found = found & x.array.is_dense & ((x.kind < INTEGER) | is_within)
        return found

    def run_the_kernel(self, result: Word) -> None:
        arrays = self._r.buffer([*(each.holder for each in self.operands), result])
        self.plan[Field.KERNEL].call(self.plan[Field.LOOPS], arrays, 0, self.size)

    def numpy(self, context: Word, *out: Word) -> Word:
        """A new reference, or null. The context is a new one, which nothing can refuse to enter."""
        r = self._r
        r.api("PyContext_Enter", context)
        found = r.call(self.plan[Field.RUN], *(each.value for each in self.operands), *out)
        r.api("PyContext_Exit", context)
        return found

    def compute(self) -> None:
        r, dtype = self._r, self.plan[Field.DTYPE]
        with r.when(self.suits_the_kernel()):
            result, is_large = r.variable(), self.size * dtype.load(HEAD + 24) >= LARGE
            with r.when(is_large):
                result.set(r.hold(r.call(r.object(_pooled), self.widest.pointer, dtype)))
            with r.when(is_large == 0):
                result.set(objects.new_array(r, dtype, self.widest.ndim, self.widest.shape).pointer)
            self.run_the_kernel(result.get())
            r.finish(objects.new_tensor(r, result.get(), SCALAR))
        with r.when(self.size >= self.plan[Field.MOST]):
            r.require(self.plan[Field.TAKES_OUT] & self.is_alike & (self.size < MEDIUM))
            out = r.hold(r.call(r.object(_pooled), self.widest.pointer, dtype))
            objects.attempted(r, self.numpy(r.hold(r.call(r.object(ignore_fp_errors))), out))
            r.finish(objects.new_tensor(r, out, SCALAR))
        found = objects.attempted(r, self.numpy(r.hold(r.call(r.object(ignore_fp_errors)))))
        r.finish(objects.new_tensor(r, objects.in_c_order(r, found), SCALAR))


_allocator = functools.lru_cache(maxsize=256)(pool.allocator)


def _pooled(like: HostArray, dtype: DType) -> HostArray:
    return _allocator(like.shape, dtype)()


def unary(r: Routine) -> None:
    r.require(r.count == 1)
    _Call(r, [r.arguments[0]]).compute()


def binary(r: Routine) -> None:
    r.require(r.count == 2)
    is_reflected = r.words[2]
    _Call(r, [r.arguments[is_reflected], r.arguments[r.word(1) - is_reflected]]).compute()


def execute(r: Routine) -> None:
    for count in 1, 2:
        with r.when(r.count == count):
            _Call(r, [r.arguments[place] for place in range(count)], is_executed=True).compute()


def in_place(r: Routine) -> None:
    r.require(r.count == 2)
    call, x = _Call(r, [r.arguments[0], r.arguments[1]]), CpuTensor(r, r.arguments[0])
    target, other = x.array, call.operands[1].array
    with r.when(((x.flags & SCALAR) != 0) & (target.ndim == 0)):  # a scalar's name is bound anew
        call.compute()
    r.require(target.pointer == call.widest.pointer)
    start, other_size = other.data, other.ndim.choose(call.size, 1) * other.itemsize
    is_apart = (start + other_size <= target.data) | (start >= target.data + call.size * target.itemsize)
    is_same = (start == target.data) & (other.ndim == target.ndim) & (other.dtype == target.dtype)
    with r.when(call.suits_the_kernel() & (call.plan[Field.DTYPE] == target.dtype) & (is_apart | is_same)):
        x.require_writable()
        call.run_the_kernel(target.pointer)
        r.finish(x.pointer)
    r.require(call.plan[Field.TAKES_OUT] & (call.size < MEDIUM))
    context = r.hold(r.call(r.object(ignore_fp_errors)))
    with x.writing():
        found = call.numpy(context, target.pointer)  # which finds its errors before it changes anything
    objects.attempted(r, found)
    r.finish(x.pointer)


def truth(r: Routine) -> None:
    objects.require_unwatched(r, 1)
    array = CpuTensor(r, r.arguments[0], held=False).array
    r.require((array.number == objects.BOOL) & (array.ndim == 0))
    r.finish(array.data.load(0, 8).choose(r.object(True), r.object(False)))
