"""Renders a kernel as LLVM IR: `void kernel(i64 *loops, ptr *operands, i64 begin, i64 end)`.

It computes the elements from `begin` to `end`, counted in C order. `loops` holds the number of loops, each
operand's first offset, and then for each loop, innermost first, its length and every operand's stride, all in
bytes. `operands` holds the NumPy array objects themselves, since Python is slow to ask an array for its address.
"""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._codegen.kernel import Kernel
from ..._core import dtypes, scalar
from ..._core.dtypes import DType
from .instructions import Lanes, LlvmFunction, register_type

_DATA_FIELD = object.__basicsize__ // 8  # the first field of an array, in NumPy's stable ABI
_AHEAD = 2048  # bytes


class Pattern(enum.Enum):
    """How an operand's elements lie along the innermost loop."""

    DENSE = enum.auto()
    REPEATED = enum.auto()
    STRIDED = enum.auto()
    STREAMED = enum.auto()  # dense, aligned, and stored past the cache, which saves reading the old contents


class MemRef(NamedTuple):
    dtype: DType
    access: Pattern
    address: str  # where the innermost loop starts
    stride: str

    @property
    def element(self) -> str:
        return "i8" if self.dtype == dtypes.bool_ else register_type(dtypes.real_of(self.dtype))

    @property
    def parts(self) -> int:
        return 1 + (self.dtype.kind == "c")


class InnerLoop(NamedTuple):
    operands: list[MemRef]
    start: str  # the position of its first element
    first: str  # the columns that are this call's
    stop: str


def word(function: LlvmFunction, table: str, index: object, kind: str = "i64") -> str:
    return function.let(f"load {kind}, ptr {function.let(f'getelementptr {kind}, ptr {table}, i64 {index}')}")


def data_pointers(function: LlvmFunction, count: int) -> list[str]:
    return [word(function, word(function, "%operands", place, "ptr"), _DATA_FIELD, "ptr") for place in range(count)]


def aligned_memory(function: LlvmFunction, size: str) -> tuple[str, str]:
    """What to free, and the aligned part. It comes from the heap, since a thread's stack may be small."""
    let = function.let
    memory = function.call("ptr", "malloc", ("i64", let(f"add i64 {size}, 64")))
    negated = let(f"sub i64 0, {let(f'ptrtoint ptr {memory} to i64')}")
    return memory, let(f"getelementptr i8, ptr {memory}, i64 {let(f'and i64 {negated}, 63')}")


def prefetch(function: LlvmFunction, address: str) -> None:
    """Into the second-level cache. Any address will do: a prefetch cannot fault."""
    function.call("void", "llvm.prefetch.p0", ("ptr", address), ("i32", "0"), ("i32", "2"), ("i32", "1"))


class Tail(enum.Enum):
    """How a row's last few elements are done."""

    NONE = enum.auto()
    MASKED = enum.auto()
    ONE_BY_ONE = enum.auto()


def render(kernel: Kernel, accesses: tuple[Pattern, ...], width: int, tail: Tail, flat: bool) -> str:
    function = LlvmFunction()
    with inner_loops(function, kernel, accesses, "%loops", flat) as loop:
        column = sweep(Lanes(function, width), kernel, loop, loop.first, masked=False)
        if tail is not Tail.NONE:
            masked = tail is Tail.MASKED
            sweep(Lanes(function, width if masked else 1), kernel, loop, column, masked=masked)
    return module(function, accesses)


def lanes_before(lanes: Lanes, first: str, stop: str) -> str:
    """The mask of the lanes that come before `stop`, for a vector that starts at `first`."""
    let = lanes.function.let
    left = lanes.splat("i32", let(f"trunc i64 {let(f'sub i64 {stop}, {first}')} to i32"))
    return let(f"icmp slt {lanes.type(dtypes.int32)} {lanes.constant('i32', range(lanes.width))}, {left}")


@contextlib.contextmanager
def inner_loops(
    function: LlvmFunction, kernel: Kernel, accesses: Sequence[Pattern], words: str, flat: bool
) -> Iterator[InnerLoop]:
    """Repeats for each run of the innermost loop between `begin` and `end`. If `flat` there are at most two loops."""
    let, read = function.let, functools.partial(word, function)
    types = [*kernel.inputs, *(result.dtype for result in kernel.results)]
    per_loop = 1 + len(types)
    rank, loops = read(words, 0), let(f"getelementptr i64, ptr {words}, i64 {len(types)}")
    length, inner = read(loops, 1), [read(loops, 2 + index) for index in range(len(types))]
    bases = data_pointers(function, len(types))
    starts = [read(words, 1 + index) for index in range(len(types))]
    first_row = let(f"udiv i64 %begin, {length}")
    with function.loop("%end", let(f"mul i64 {first_row}, {length}"), first_row) as counters:
        start, row = counters
        digits = ["1", row, *starts]
        if not flat:
            # Each outer loop but the last takes its digit of the row's number. The last takes what is left.
            with function.loop(let(f"sub i64 {rank}, 1"), *digits) as digits:
                axis, rest, *offsets = digits
                table = let(f"getelementptr i64, ptr {loops}, i64 {let(f'mul i64 {axis}, {per_loop}')}")
                size = read(table, 1)
                digit = let(f"urem i64 {rest}, {size}")
                steps = [let(f"mul i64 {digit}, {read(table, 2 + index)}") for index in range(len(types))]
                digits[:2] = let(f"add i64 {axis}, 1"), let(f"udiv i64 {rest}, {size}")
                digits[2:] = [let(f"add i64 {offset}, {step}") for offset, step in zip(offsets, steps)]
        _, rest, *offsets = digits
        last = let(f"mul i64 {let(f'sub i64 {rank}, 1')}, {per_loop}")
        table = let(f"getelementptr i64, ptr {loops}, i64 {last}")
        operands = []
        for index, (dtype, access) in enumerate(zip(types, accesses)):
            offset = let(f"add i64 {offsets[index]}, {let(f'mul i64 {rest}, {read(table, 2 + index)}')}")
            address = let(f"getelementptr i8, ptr {bases[index]}, i64 {offset}")
            operands.append(MemRef(dtype, access, address, inner[index]))

        column = function.integer("max", let(f"sub i64 %begin, {start}"), 0)
        stop = function.integer("min", let(f"sub i64 %end, {start}"), length)
        yield InnerLoop(operands, start, column, stop)
        counters[:] = let(f"add i64 {start}, {length}"), let(f"add i64 {row}, 1")


def module(function: LlvmFunction, accesses: Sequence[Pattern]) -> str:
    if Pattern.STREAMED in accesses:
        function.do("fence seq_cst")  # streamed stores are not ordered by anything weaker
    start = "define void @kernel(ptr noalias %loops, ptr noalias %operands, i64 %begin, i64 %end) nounwind {"
    return "\n".join([start, *function.lines, "  ret void\n}\n!0 = !{i32 1}", *sorted(function.declarations)])


def sweep(lanes: Lanes, kernel: Kernel, loop: InnerLoop, first: str, *, masked: bool) -> str:
    """Goes along a row, unless `masked` only as far as whole vectors fit, and returns the column that it reached."""
    let, (operands, start, _, stop) = lanes.function.let, loop
    inputs = [value for value in kernel.values if value.instruction == "input"]
    for value in inputs:
        if (operand := operands[value.detail[0]]).access is Pattern.REPEATED:
            lanes.bind(value, load(lanes, operand, "0", value.detail[1] or 0))
    with lanes.function.loop(stop if masked else let(f"sub i64 {stop}, {lanes.width - 1}"), first) as columns:
        (column,) = columns
        if not masked and any(operand.access is Pattern.STREAMED for operand in operands):
            _read_ahead(lanes, operands[: len(kernel.inputs)], column)
        inside = lanes_before(lanes, column, stop) if masked else None
        for value in inputs:
            if (operand := operands[value.detail[0]]).access is not Pattern.REPEATED:
                mask = inside
                for guard in map(lanes.evaluate, value.arguments):
                    mask = let(f"and {lanes.type(dtypes.bool_)} {guard}, {inside}") if inside else guard
                lanes.bind(value, load(lanes, operand, column, value.detail[1] or 0, mask))
        for value in (value for value in kernel.values if value.instruction == "position"):
            here = lanes.splat("i64", let(f"add i64 {start}, {column}"))
            lanes.bind(value, let(f"add {lanes.type(value.dtype)} {here}, {lanes.constant('i64', range(lanes.width))}"))
        results = [[lanes.evaluate(part) for part in scalar.parts(result)] for result in kernel.results]
        for operand, result in zip(operands[len(kernel.inputs) :], results):
            store(lanes, operand, column, result, inside)
        columns[0] = let(f"add i64 {column}, {lanes.width}")
    return columns[0]


def _read_ahead(lanes: Lanes, inputs: list[MemRef], column: str) -> None:
    """Past the cache, a long kernel fills the processor's window before it reaches the next loads, and then waits."""
    for operand in inputs:
        if operand.access is Pattern.DENSE:
            (here,) = _addresses(lanes, operand, column)
            for offset in range(0, lanes.width * operand.dtype.itemsize, 64):
                prefetch(lanes.function, lanes.function.let(f"getelementptr i8, ptr {here}, i64 {_AHEAD + offset}"))


def _addresses(lanes: Lanes, operand: MemRef, column: str, part: int = 0) -> list[str]:
    """One address for a whole vector, or one for each lane."""
    let, whole = lanes.function.let, f"[{operand.parts} x {operand.element}]"
    if operand.access is not Pattern.STRIDED:
        return [let(f"getelementptr {whole}, ptr {operand.address}, i64 {column}, i64 {part}")]
    first = lanes.function.at(operand.address, (column, operand.stride))
    found = [let(f"getelementptr {operand.element}, ptr {first}, i64 {part}")]
    while len(found) < lanes.width:
        found.append(let(f"getelementptr i8, ptr {found[-1]}, i64 {operand.stride}"))
    return found


def _masked_place(lanes: Lanes, operand: MemRef, column: str, part: int) -> tuple[bool, tuple[str, str], str]:
    """Whether the lanes are neighbours, their typed address or addresses, and the suffix of LLVM's masked access."""
    let, width = lanes.function.let, lanes.width
    first = _addresses(Lanes(lanes.function, 1), operand, column, part)[0]
    suffix = f"v{width}{ {'float': 'f32', 'double': 'f64'}.get(operand.element, operand.element) }"
    if operand.access is not Pattern.STRIDED and operand.parts == 1:
        return True, ("ptr", first), f"{suffix}.p0"
    stride = lanes.splat("i64", operand.stride if operand.access is Pattern.STRIDED else str(operand.dtype.itemsize))
    offsets = let(f"mul <{width} x i64> {stride}, {lanes.constant('i64', range(width))}")
    addresses = let(f"getelementptr i8, ptr {first}, <{width} x i64> {offsets}")
    return False, (f"<{width} x ptr>", addresses), f"{suffix}.v{width}p0"


def load(lanes: Lanes, operand: MemRef, column: str, part: int, mask: str | None = None) -> str:
    """Lanes outside the mask touch no memory, and hold zeros."""
    let, element = lanes.function.let, operand.element
    vector = f"<{lanes.width} x {element}>"
    if mask is not None and operand.access is not Pattern.REPEATED:
        dense, place, suffix = _masked_place(lanes, operand, column, part)
        rest = ("i32", "1"), (lanes.type(dtypes.bool_), mask), (vector, "zeroinitializer")
        result = lanes.function.call(vector, f"llvm.masked.{'load' if dense else 'gather'}.{suffix}", place, *rest)
    elif operand.access is Pattern.DENSE:
        whole = f"<{lanes.width * operand.parts} x {element}>"
        result = let(f"load {whole}, ptr {_addresses(lanes, operand, column)[0]}, align 1")
        if operand.parts > 1:
            result = lanes.shuffled(whole, result, "poison", range(part, 2 * lanes.width, 2))
    elif operand.access is Pattern.REPEATED:
        result = lanes.splat(element, let(f"load {element}, ptr {_addresses(lanes, operand, '0', part)[0]}, align 1"))
    else:
        result = "poison"
        for lane, address in enumerate(_addresses(lanes, operand, column, part)):
            one = let(f"load {element}, ptr {address}, align 1")
            result = let(f"insertelement {vector} {result}, {element} {one}, i32 {lane}")
    return let(f"icmp ne {vector} {result}, zeroinitializer") if operand.dtype == dtypes.bool_ else result


def store(lanes: Lanes, operand: MemRef, column: str, parts: list[str], mask: str | None = None) -> None:
    function, element, width = lanes.function, operand.element, lanes.width
    vector = f"<{width} x {element}>"
    if operand.dtype == dtypes.bool_:
        parts = [function.let(f"zext {lanes.type(operand.dtype)} {parts[0]} to {vector}")]
    if mask is not None:
        for part, value in enumerate(parts):
            dense, place, suffix = _masked_place(lanes, operand, column, part)
            rest = ("i32", "1"), (lanes.type(dtypes.bool_), mask)
            name = f"llvm.masked.{'store' if dense else 'scatter'}.{suffix}"
            function.call("void", name, (vector, value), place, *rest)
        return
    if operand.access is Pattern.STRIDED:
        for part, value in enumerate(parts):
            for lane, address in enumerate(_addresses(lanes, operand, column, part)):
                one = function.let(f"extractelement {vector} {value}, i32 {lane}")
                function.do(f"store {element} {one}, ptr {address}, align 1")
        return
    value = parts[0]
    if operand.parts > 1:
        interleaved = [lane + part for lane in range(width) for part in (0, width)]
        value = lanes.shuffled(vector, parts[0], parts[1], interleaved)
    streamed = operand.access is Pattern.STREAMED and width > 1
    options = f"align {min(64, width * operand.dtype.itemsize)}, !nontemporal !0" if streamed else "align 1"
    (address,) = _addresses(lanes, operand, column)
    function.do(f"store <{width * operand.parts} x {element}> {value}, ptr {address}, {options}")
