"""What the kernels of attention share. Each is called as in `render`, and counts tasks, of which a head has several.

`loops` holds the numbers of queries and of keys, the reach, the scale, the tasks for each head and the number of
leading axes. Then come each operand's strides down and across, and for each leading axis, innermost first, its length
and each operand's stride. The operands are q, k, v and the mask, and then those of the kernel. Strides are in bytes.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ...._core import dtypes, scalar
from ...._core.dtypes import DType
from ...._core.scalar import Value
from .. import compiler
from ..instructions import Lanes, LlvmFunction
from ..render import MemRef, Pattern, aligned_memory, data_pointers, load, module, store, word
from ..vector_math.exponentials import exp_below_one
from ..vector_math.floats import choose

Count: TypeAlias = int | str  # known now, or the name of an i64

_HEADER = 6  # words


class Form(NamedTuple):
    """What a kernel is compiled for."""

    dtype: DType
    mask: DType | None
    depth: int  # of a query and a key
    width: int  # of a value
    vectors: int = 1  # that a block of queries fills


class Matrix(NamedTuple):
    dtype: DType
    address: str
    down: Count
    across: Count


def lanes_for(dtype: DType) -> int:
    return compiler.vector_bytes() // dtypes.widened(dtype).itemsize


def larger(a: Value, b: Value) -> Value:
    return choose(a > b, a, b)


def origin(peak: Value) -> Value:
    """What to subtract from scores that have this peak, so that no weight is NaN when all of them are hidden."""
    return choose(peak == -math.inf, 0, peak)


def weight(score: Value, origin: Value) -> Value:
    return exp_below_one(score - origin)


def inverse(total: Value) -> Value:
    return choose(total == 0, 0, 1 / total)


def biased(score: Value, bias: Value) -> Value:
    return choose(bias == -math.inf, bias, score + bias)


class Heads:
    """The text of one kernel. Its vectors hold the widened dtype, whatever is in memory."""

    def __init__(self, form: Form) -> None:
        self.form, self.function, self.real = form, LlvmFunction(), dtypes.widened(form.dtype)
        self.lanes = Lanes(self.function, lanes_for(form.dtype))
        self.vector, self.size = self.lanes.type(self.real), self.real.itemsize
        self.do, self.at = self.function.integer, self.function.at
        self.queries, self.keys, self.reach, _, self.tasks, self._rank = map(self._word, range(_HEADER))
        scale = self.lanes.splat("double", word(self.function, "%loops", 3, "double"))
        self.scale = self.as_real(scale, dtypes.float64)
        self.zeros, self.hidden = self.constant(0), self.constant(-math.inf)
        self._memory: list[str] = []

    def _word(self, place: Count) -> str:
        return word(self.function, "%loops", place)

    def constant(self, number: float) -> str:
        return self.lanes.evaluate(scalar.lift(number, self.real))

    def padded(self, count: int) -> int:
        return -(-count // self.lanes.width) * self.lanes.width

    def scratch(self, rows: Count, columns: int) -> Matrix:
        """It must be made before the loop over tasks."""
        pitch = self.padded(columns) * self.size
        memory, address = aligned_memory(self.function, self.do("mul", rows, pitch))
        self._memory.append(memory)
        return Matrix(self.real, address, pitch, self.size)

    @contextlib.contextmanager
    def each_task(self, others: int) -> Iterator[tuple[str, list[Matrix]]]:
        """Gives the task's place among those of its head, and that head's part of each operand."""
        kinds = [*[self.form.dtype] * 3, self.form.mask or dtypes.bool_, *[self.form.dtype] * others]
        bases, count = data_pointers(self.function, len(kinds)), len(kinds)
        with self.counting("%begin", "%end") as task:
            with self.function.loop(self._rank, "0", self.do("udiv", task, self.tasks), *["0"] * count) as digits:
                axis, rest, *offsets = digits
                table = self.at("%loops", (_HEADER + 2 * count, 8), (axis, 8 * (1 + count)))
                length, *strides = (word(self.function, table, place) for place in range(1 + count))
                digit = self.do("urem", rest, length)
                offsets = [self.do("add", x, self.do("mul", digit, stride)) for x, stride in zip(offsets, strides)]
                digits[:] = self.do("add", axis, 1), self.do("udiv", rest, length), *offsets
            yield (
                self.do("urem", task, self.tasks),
                [
                    Matrix(
                        kind, self.at(base, (offset, 1)), self._word(_HEADER + 2 * n), self._word(_HEADER + 2 * n + 1)
                    )
                    for n, (kind, base, offset) in enumerate(zip(kinds, bases, digits[2:]))
                ],
            )

    def text(self) -> str:
        for memory in self._memory:
            self.function.call("void", "free", ("ptr", memory))
        return module(self.function, ())

    @contextlib.contextmanager
    def counting(self, start: Count, stop: Count, step: Count = 1, carried: list[str] | None = None) -> Iterator[str]:
        """A loop. The body replaces the vectors in `carried`, which afterwards holds the last ones."""
        carried = [] if carried is None else carried
        with self.function.loop(str(stop), str(start), *((self.vector, each) for each in carried)) as variables:
            carried[:] = variables[1:]
            yield variables[0]
            variables[:] = self.do("add", variables[0], step), *carried
        carried[:] = variables[1:]

    def in_steps(self, count: Count, step: int, body: Callable[[Count, int], None]) -> None:
        """Calls `body` with a start and a known length: for whole steps, and then for what is left."""
        whole = count - count % step if isinstance(count, int) else self.do("sub", count, self.do("urem", count, step))
        if whole:
            with self.counting(0, whole, step) as start:
                body(start, step)
        if isinstance(count, str):
            with self.counting(whole, count) as start:
                body(start, 1)
        elif count % step:
            body(whole, count % step)

    def visible(self, query: Count) -> str:
        """How many keys the query may see."""
        return self.do("max", self.do("min", self.do("add", query, self.reach), self.keys), 0)

    def apply(self, f: Callable[..., Value], *vectors: str, given: DType | None = None) -> str:
        lanes, dtype = Lanes(self.function, self.lanes.width), self.real if given is None else given
        inputs = [scalar.source("input", place, dtype) for place in range(len(vectors))]
        for value, name in zip(inputs, vectors):
            lanes.bind(value, name)
        return lanes.evaluate(f(*inputs))

    def multiply_add(self, *vectors: str) -> str:
        name = f"llvm.fmuladd.v{self.lanes.width}f{8 * self.size}"
        return self.function.call(self.vector, name, *((self.vector, each) for each in vectors))

    def moved(self, x: Matrix, row: Count, column: Count = 0) -> Matrix:
        return x._replace(address=self.at(x.address, (row, x.down), (column, x.across)))

    def _first(self, count: int) -> str | None:
        inside = [str(lane < count).lower() for lane in range(self.lanes.width)]
        return None if count >= self.lanes.width else self.lanes.constant("i1", inside)

    def as_real(self, vector: str, dtype: DType) -> str:
        """A boolean mask becomes what it would add to a score."""
        if dtype == dtypes.bool_:
            return self.apply(lambda x: choose(x, scalar.lift(0, self.real), -math.inf), vector, given=dtype)
        return vector if dtype == self.real else self.apply(lambda x: x.cast(self.real), vector, given=dtype)

    def read(self, x: Matrix, row: Count, column: int, columns: int | None = None) -> str:
        """A vector from a dense row, with zeros past its `columns`."""
        place, mask = self._dense(x, row), None if columns is None else self._first(columns - column)
        return self.as_real(load(self.lanes, place, str(column), 0, mask), x.dtype)

    def write(self, x: Matrix, row: Count, column: int, vector: str, columns: int | None = None) -> None:
        vector = vector if x.dtype == self.real else self.apply(lambda value: value.cast(x.dtype), vector)
        mask = None if columns is None else self._first(columns - column)
        store(self.lanes, self._dense(x, row), str(column), [vector], mask)

    def _dense(self, x: Matrix, row: Count) -> MemRef:
        return MemRef(x.dtype, Pattern.DENSE, self.at(x.address, (row, x.down)), "")

    def repeated(self, address: str) -> str:
        return load(self.lanes, MemRef(self.real, Pattern.REPEATED, address, ""), "0", 0)

    def gathered(self, addresses: Sequence[str], dtype: DType) -> str:
        """A lane from each address."""
        let, element = self.function.let, MemRef(dtype, Pattern.STRIDED, "", "").element
        kind, vector = f"<{self.lanes.width} x {element}>", "poison"
        for lane, address in enumerate(addresses):
            one = let(f"load {element}, ptr {address}, align 1")
            vector = let(f"insertelement {kind} {vector}, {element} {one}, i32 {lane}")
        return self.as_real(
            let(f"icmp ne {kind} {vector}, zeroinitializer") if dtype == dtypes.bool_ else vector, dtype
        )

    def positions(self, first: Count) -> str:
        """Consecutive int32s."""
        start = self.lanes.splat("i32", self.function.let(f"trunc i64 {first} to i32"))
        steps = self.lanes.constant("i32", range(self.lanes.width))
        return self.function.let(f"add {self.lanes.type(dtypes.int32)} {start}, {steps}")

    def hide(self, vector: str, comparison: str, first: Count, limit: Count) -> str:
        """Hides the lanes whose positions, counted from `first`, compare so with the limit."""
        let, bound = self.function.let, self.lanes.splat("i32", self.function.let(f"trunc i64 {limit} to i32"))
        test = let(f"icmp {comparison} {self.lanes.type(dtypes.int32)} {self.positions(first)}, {bound}")
        return let(
            f"select {self.lanes.type(dtypes.bool_)} {test}, {self.vector} {self.hidden}, {self.vector} {vector}"
        )
