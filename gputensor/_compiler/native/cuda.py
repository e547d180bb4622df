"""A native function as one CUDA kernel, of one block.

Every thread runs all of the control flow, and has its own copy of each scalar and tiny array, so the threads always
agree on the way to go. They divide the elements of larger arrays among them, with a barrier after each write.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._backends.cuda import render
from ..._core import backend, dtypes, scalar
from ..._core.device import Device
from ..._core.dtypes import DType
from ..._core.scalar import Scalar, Value
from ..._core.shapes import Shape, Spec
from . import arrays
from .arrays import TINY, Address, Buffer, known
from .function import Function, NotNative, OnlyWhile, Reduce, Stores, count_of

LARGE = 1 << 14  # elements, which take one block about as long as a launch takes
_LONGEST_SERIAL = 1 << 9  # turns of a loop over elements that the threads cannot divide
_LIKELY_EXTENT = 1 << 10  # of an axis whose length is computed, as a row of a sparse matrix is
_WARP, _MOST_THREADS = 32, 256
_MOST_SHARED = 1 << 15  # bytes of arrays. Reductions need some of the block's 48 KiB too
_MOST_OPERANDS = 250  # which fill the 4 KiB that a kernel's parameters may take
_BETWEEN_POLLS = 1 << 20  # elements
_FIRST_ROOM = 1 << 16  # bytes


def _likely_count(counters: Sequence[Value]) -> int:
    is_fixed = [each.detail.stop.instruction == "literal" for each in counters]
    return math.prod(x.detail.most if y else min(x.detail.most, _LIKELY_EXTENT) for x, y in zip(counters, is_fixed))


class _Room:
    """A kernel cannot ask for more, so one that runs out stops, and starts again with more."""

    def __init__(self, function: CudaFunction, number: int) -> None:
        self._function, self._number, self.size = function, number, _FIRST_ROOM

    def reserve(self, size: Value) -> None:
        (needed,) = self._function._evaluated([size])
        self._function.do(
            f"if ({needed} > *(i64 *)size{self._number}) return run_out(signals, {self._number}, {needed});"
        )

    def buffer(self) -> Buffer:
        return Buffer(f"room{self._number}")


class CudaFunction(Function):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device, self._names, self.lines = device, itertools.count(), []
        self._declarations: list[str] = []
        self._operands = 1
        self._bodies: dict[tuple[bool, ...], str] = {}  # by which operands are passed by value
        self._rooms: list[_Room] = []
        self._shared = 0  # bytes
        self._threads = 1
        self._depth = 1
        self._loops = self._rarities = 0  # that enclose what is being written
        self._has_read = True  # memory that the threads share, since the last barrier
        self._escape: str | None = None  # while the threads go their own ways: where one goes if it finds an error
        self._has_escaped = False

    def do(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def _name(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self._names)}"

    @contextlib.contextmanager
    def _braces(self, opening: str, closing: str = "}") -> Iterator[None]:
        self.do(f"{opening} {{".lstrip())
        self._depth, self._has_read = self._depth + 1, True
        with self.scope():
            yield
        self._depth, self._has_read = self._depth - 1, True
        self.do(closing)

    # Memory.

    def operand(self, place: int, offset: int = 0) -> Buffer:
        self._operands = max(self._operands, place + 1)
        return Buffer(f"(m{place} + {offset})" if offset else f"m{place}")

    def allocate(self, shape: Shape, dtype: DType) -> Buffer:
        size, is_private = max(math.prod(shape), 1) * dtype.itemsize, math.prod(shape) <= TINY
        if not is_private and self._shared + size > _MOST_SHARED:
            return self.operand(0, self._reserved(size))
        self._shared += 0 if is_private else size + 16
        self._declarations.append(f"{'__shared__ ' * (not is_private)}Bytes<{size}> {(name := self._name('a'))};")
        return Buffer(f"{name}.each", is_private)

    def register(self) -> Buffer:
        self._declarations.append(f"i64 {(name := self._name('a'))} = 0;")
        return Buffer(f"(char *)&{name}", is_private=True)

    def room(self) -> _Room:
        self._rooms.append(_Room(self, len(self._rooms)))
        return self._rooms[-1]

    # Values.

    def _pointer(self, address: Address, names: dict[Value, str]) -> str:
        terms = [f"{names[value]} * {factor}ll" for value, factor in address.offset.terms.items()]
        return " + ".join(
            [address.buffer.pointer, *terms, *[f"{address.offset.constant}ll"] * bool(address.offset.constant)]
        )

    def _element(self, address: Address, dtype: DType, names: dict[Value, str]) -> str:
        return f"*({render.memory_type(dtype)} *)({self._pointer(address, names)})"

    def _computed(self, values: Sequence[Value]) -> dict[Value, str]:
        names: dict[Value, str] = {}
        for value in scalar.in_order(values):
            name, kind, given = (
                value.instruction,
                render.register_type(value.dtype),
                [names[x] for x in value.arguments],
            )
            if name in ("known", "counter"):
                names[value] = value.detail if name == "known" else value.detail.name
                continue
            if name == "fault":
                leave = "return;" if self._escape is None else f"failed = true; goto {self._escape};"
                self.do(f"if ({given[1]}) {{ report(record, {value.detail}u, {', '.join(given[2:])}); {leave} }}")
                names[value], self._has_escaped = given[0], True
                continue
            if name == "load":
                text = self._element(value.detail, value.dtype, names)
                text = (
                    text
                    if arrays.guard_of(value) is None
                    else f"{given[-1]} ? {text} : {render.memory_type(value.dtype)}()"
                )
                self._has_read |= not value.detail.buffer.is_private
            else:
                text = render.expression(value, given, {})
            names[value] = self._name()
            self.do(f"const {kind} {names[value]} = {text};")
        return names

    def _evaluated(self, values: Sequence[Value]) -> list[str]:
        return [*map(self._computed(values).__getitem__, values)]

    # Statements.

    def _before_writing(self) -> None:
        if self._has_read:
            self.do("__syncthreads();")

    def _after_writing(self) -> None:
        self.do("__syncthreads();")
        self._has_read = False

    def _assignments(self, stores: Stores) -> list[tuple[bool, str]]:
        """Computes the values. Gives each statement that stores one, and whether that is private."""
        parts = [
            (address._replace(offset=address.offset + n * part.dtype.itemsize), part)
            for address, element in stores
            for n, part in enumerate(scalar.parts(element))
        ]
        names = self._computed([x for address, part in parts for x in (part, *address.offset.terms)])
        return [(at.buffer.is_private, f"{self._element(at, x.dtype, names)} = {names[x]};") for at, x in parts]

    def _store_own(self, stores: Stores) -> None:
        for _, statement in self._assignments(stores):
            self.do(statement)

    def store(self, stores: Stores) -> None:
        statements = self._assignments(stores)
        for statement in (statement for is_private, statement in statements if is_private):
            self.do(statement)
        if shared := [statement for is_private, statement in statements if not is_private]:
            self._before_writing()
            self.do(f"if (threadIdx.x == 0) {{ {' '.join(shared)} }}")
            self._after_writing()

    def copy(self, target: Address, source: Address, size: Value) -> None:
        names = self._computed([*target.offset.terms, *source.offset.terms, size])
        self._before_writing()
        self.do(f"copy_bytes<Threads>({self._pointer(target, names)}, {self._pointer(source, names)}, {names[size]});")
        self._after_writing()

    def _weigh(self, count: int, most: int) -> None:
        """Work that is too much for one block is left to the whole GPU, unless it is seldom done."""
        if self._loops and not self._rarities and count > most:
            raise NotNative

    @contextlib.contextmanager
    def _divided(self, counters: Sequence[Value], ends: str = "") -> Iterator[None]:
        """Each thread takes some of the counters' values. It `ends` with this, or with a barrier if one may fail."""
        if count_of(counters) >> 31:
            raise NotNative
        count = _likely_count(counters) // (1 if self._loops and not self._rarities else 64)
        if count > 1:
            self._threads = max(self._threads, min(1 << (count - 1).bit_length(), _MOST_THREADS), _WARP)
        stops = [f"u32({each})" for each in self._evaluated([each.detail.stop for each in counters])]
        self._escape, self._has_escaped, at = self._name("failure"), False, self._name()
        with self._braces(f"for (u32 {at} = threadIdx.x; {at} < {' * '.join(stops)}; {at} += Threads)"):
            for n, each in enumerate(counters):
                each.detail.name = self._name()
                self.do(
                    f"const i64 {each.detail.name} = {' / '.join([at, *stops[n + 1 :]])}{f' % {stops[n]}' * (n > 0)};"
                )
            yield
        if self._has_escaped or ends:
            self.do(f"{self._escape}: if (__syncthreads_or(failed)) return;" if self._has_escaped else ends)
            self._has_read = False
        self._escape = None

    def fill(self, address: Address, element: Scalar, counters: Sequence[Value]) -> None:
        if address.buffer.is_private:
            with self._serial(counters):
                return self._store_own([(address, element)])
        self._weigh(_likely_count(counters), LARGE)
        self._before_writing()
        with self._divided(counters, "__syncthreads();"):
            self._store_own([(address, element)])

    def reduce(self, reduce: Reduce) -> None:
        outer, inner = _likely_count(reduce.outer), _likely_count(reduce.inner)
        self._weigh(outer * inner, 4 * LARGE)
        if not reduce.address.buffer.is_private and outer >= min(inner, _WARP):
            self._before_writing()
            with self._divided(reduce.outer, "__syncthreads();"):
                total = self._accumulated(reduce, self._serial(reduce.inner))[1]
                return self._store_own([(reduce.address, reduce.finish(reduce.of(total)))])
        with self._serial(reduce.outer):
            is_short = count_of(reduce.inner) <= _WARP
            name, total = self._accumulated(reduce, (self._serial if is_short else self._divided)(reduce.inner))
            if not is_short:
                opening = f"{name} = combined<Threads>({name}, [&](decltype({name}) left, decltype({name}) right)"
                with self._braces(opening, "});"):
                    both = reduce.combined(*(self._fields(reduce, side) for side in ("left", "right")))
                    self.do(f"return decltype({name}){{{', '.join(self._evaluated(both))}}};")
            self.store([(reduce.address, reduce.finish(reduce.of(total)))])

    def _fields(self, reduce: Reduce, name: str) -> list[Value]:
        return [known(f"{name}.s{n}", part.dtype) for n, part in enumerate(reduce.parts)]

    def _accumulated(self, reduce: Reduce, loops: contextlib.AbstractContextManager[None]) -> tuple[str, list[Value]]:
        """The variable that holds this thread's state after the loops, and its parts."""
        name, neutral = self._name(), ", ".join(self._evaluated(reduce.neutral))
        self.do(f"struct {{ {render.state_fields(reduce.parts)} }} {name} = {{{neutral}}};")
        with loops:
            self.do(
                f"{name} = {{{', '.join(self._evaluated(reduce.combined(self._fields(reduce, name), reduce.parts)))}}};"
            )
        return name, self._fields(reduce, name)

    # Control flow.

    @contextlib.contextmanager
    def _serial(self, counters: Sequence[Value]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for each in counters:
                (stop,), name = self._evaluated([each.detail.stop]), self._name()
                each.detail.name = name
                stack.enter_context(self._braces(f"for (i64 {name} = 0; {name} < {stop}; ++{name})"))
            yield

    @contextlib.contextmanager
    def loops(self, counters: Sequence[Value]) -> Iterator[None]:
        self._weigh(count_of([x for x in counters if x.detail.stop.instruction == "literal"]), _LONGEST_SERIAL)
        with self._serial(counters):
            yield

    @contextlib.contextmanager
    def when(self, condition: Value, *, is_rare: bool = False) -> Iterator[None]:
        self._rarities += is_rare
        with self._braces(f"if ({self._evaluated([condition])[0]})"):
            yield
        self._rarities -= is_rare

    @contextlib.contextmanager
    def repeating(self, work: int = 0) -> Iterator[OnlyWhile]:
        self._loops += 1
        with self._braces("while (true)"):
            yield lambda condition: self.do(f"if (!{self._evaluated([condition])[0]}) break;")
            if work:
                self.do(f"if (Polls && is_stopped(signals, fuel, {work}, {_BETWEEN_POLLS})) return;")
        self._loops -= 1

    # When it is whole.

    def _body(self, by_value: Sequence[bool]) -> str:
        """The last operands are each room and its size."""
        names = [f"m{place}" for place in range(len(by_value) - 2 * len(self._rooms))]
        names += [f"{kind}{number}" for number in range(len(self._rooms)) for kind in ("room", "size")]
        operands = [
            f"Operand own{n} = operands.each[{n}]; char *const {name} = (char *)&own{n};"
            if is_value
            else f"char *const {name} = operands.each[{n}].pointer<char>();"
            for n, (name, is_value) in enumerate(zip(names, by_value))
        ]
        start = [f"const Operand &record = operands.each[{len(names)}];", "bool failed = false;", "i64 fuel = 0;"]
        return "\n".join(
            [
                f"constexpr int Threads = {self._threads};\nconstexpr bool Polls = {str(self.may_not_end).lower()};",
                f"using Given = Operands<{len(names) + 1}>;",
                "__device__ __forceinline__ void body(const Given &operands, volatile i64 *signals) {",
                *(f"    {each}" for each in (*operands, *start, *self._declarations)),
                *self.lines,
                "}\n",
            ]
        )

    def source(self) -> str:
        return self._body([False] * self._operands + [False, True] * len(self._rooms))

    def check(self, operands: int, writes: bool) -> None:
        if operands + 2 * len(self._rooms) > _MOST_OPERANDS or (writes and self._rooms):  # it could not start again
            raise NotNative

    def run(
        self,
        inputs: Sequence[backend.Array],
        written: Sequence[int],
        results: Sequence[Spec],
        extras: Sequence[backend.Array],
    ) -> Sequence[backend.Array]:
        gpu: Any = self._device._backend
        while True:
            rooms = [
                x for room in self._rooms for x in (Spec((room.size,), dtypes.uint8), np.array(room.size, np.int64))
            ]
            operands = [Spec((self.workspace,), dtypes.uint8), *inputs, *results, *extras, *rooms]
            if (key := tuple(isinstance(each, np.ndarray) for each in operands)) not in self._bodies:
                self._bodies[key] = self._body(key)
            waits = self.may_not_end or bool(self._rooms)
            made, lack = gpu.run_block(self._bodies[key], self._threads, operands, [1 + n for n in written], waits)
            if lack is None:
                return made[1 : 1 + len(results)]  # type: ignore[no-any-return]
            room = self._rooms[lack[0]]
            room.size = max(4 * room.size, lack[1])
