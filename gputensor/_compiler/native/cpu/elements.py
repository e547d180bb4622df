"""Turns expressions into instructions: for one element, or for a vector of neighbours along a loop."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...._backends.cpu import instructions, render
from ...._backends.cpu.instructions import Lanes, register_type
from ...._backends.cpu.render import MemRef, Pattern
from ...._core import dtypes, scalar
from ...._core.dtypes import DType
from ...._core.scalar import FAULTS, Scalar, Value
from ..arrays import Address, guard_of
from ..function import Stores
from .text import RARELY, USUALLY, Text

_SCALAR = ("add", "sub", "mul", "div", "and", "or", "xor", "shl", "shr", "lt", "le", "eq", "ne", "select", "neg")


def _memory_type(dtype: DType) -> str:
    return "i8" if dtype == dtypes.bool_ else register_type(dtype)


def _age(name: str) -> float:
    return int(name[2:]) if name.startswith("%v") else math.inf


class Scalars(Lanes):
    function: Text

    def __init__(self, function: Text) -> None:
        super().__init__(function, 1)

    def type(self, dtype: DType) -> str:
        return register_type(dtype)

    def pointer(self, address: Address, enabled: str | None = None) -> str:
        """That of the buffer itself, unless `enabled`."""
        offset = self.evaluate(address.offset.value)
        if enabled is not None:
            offset = self.function.let(f"select i1 {enabled}, i64 {offset}, i64 0")
        return self.function.let(f"getelementptr i8, ptr {address.buffer.pointer}, i64 {offset}")

    def load(self, address: Address, dtype: DType, enabled: str | None) -> str:
        name = self.function.let(f"load {_memory_type(dtype)}, ptr {self.pointer(address, enabled)}, align 1")
        return self.function.let(f"icmp ne i8 {name}, 0") if dtype == dtypes.bool_ else name

    def store(self, address: Address, element: Scalar) -> None:
        names = [(self.evaluate(part), part.dtype) for part in scalar.parts(element)]
        for place, (name, dtype) in enumerate(names):
            name = self.function.let(f"zext i1 {name} to i8") if dtype == dtypes.bool_ else name
            pointer = self.pointer(address._replace(offset=address.offset + place * dtype.itemsize))
            self.function.do(f"store {_memory_type(dtype)} {name}, ptr {pointer}, align 1")

    def store_all(self, stores: Stores) -> None:
        """As if all at once."""
        for value in [x for address, element in stores for x in (*scalar.parts(element), *address.offset.terms)]:
            self.evaluate(value)
        for address, element in stores:
            self.store(address, element)

    def _render(self, value: Value) -> str:
        name, function, given = value.instruction, self.function, [self._known[each] for each in value.arguments]
        if name == "literal":
            return instructions.literal(value)
        if name in ("known", "counter"):
            return value.detail if name == "known" else value.detail.name  # type: ignore[no-any-return]
        if name == "load":
            return self.load(value.detail, value.dtype, None if guard_of(value) is None else given[-1])
        if name == "fault":
            with function.branch(given[1], is_rare=True):
                function.fail(FAULTS[value.detail], given[2:])
            return given[0]
        if name == "select" and value.kind == "f" and set(value.arguments[1:]).isdisjoint(value.arguments[0].arguments):
            # The weights make it a branch, as it was in Python. A loop then need not wait for the condition.
            # The older value is taken for the likelier, since a variable mostly keeps the one that it has.
            kind, weights = self.type(value.dtype), USUALLY if _age(given[1]) < _age(given[2]) else RARELY
            return function.let(f"select i1 {given[0]}, {kind} {given[1]}, {kind} {given[2]}{weights}")
        is_half = any(dtypes.is_half(each.dtype) for each in (value, *value.arguments))
        if (
            name in _SCALAR
            or name == "bitcast"
            or (name == "cast" and not is_half)
            or (name == "rem" and value.kind != "f")
        ):
            return super()._render(value)
        lanes, leaves = Lanes(function, 1), [Value("input", each.dtype) for each in value.arguments]
        for leaf, each in zip(leaves, given):
            lanes.bind(
                leaf,
                function.let(f"insertelement {lanes.type(leaf.dtype)} poison, {self.type(leaf.dtype)} {each}, i32 0"),
            )
        result = lanes.evaluate(Value(name, value.dtype, tuple(leaves), value.detail))
        return function.let(f"extractelement {lanes.type(value.dtype)} {result}, i32 0")


class Vectors(Lanes):
    """The elements at consecutive values of a counter. With a mask, only some of them count."""

    function: Text

    def __init__(self, function: Text, width: int, along: Value | None, mask: str | None) -> None:
        super().__init__(function, width)
        self._along, self.mask, self._scalars = along, mask, Scalars(function)

    def _masked(self, condition: str | None) -> str | None:
        if condition is None or self.mask is None:
            return condition or self.mask
        return self.function.let(f"and {self.type(dtypes.bool_)} {condition}, {self.mask}")

    def _bits(self, mask: str) -> tuple[str, str]:
        """As an integer, and whether any is set."""
        bits = self.function.let(f"bitcast {self.type(dtypes.bool_)} {mask} to i{self.width}")
        return bits, self.function.let(f"icmp ne i{self.width} {bits}, 0")

    def _reference(self, address: Address, dtype: DType) -> MemRef:
        stride = address.offset.terms.get(self._along, 0)  # type: ignore[arg-type]
        pattern = Pattern.DENSE if stride == dtype.itemsize else Pattern.STRIDED
        return MemRef(dtype, pattern, self._scalars.pointer(address), str(stride))

    def _every_other(self, address: Address, dtype: DType) -> str:
        """As the parts of complex numbers lie. The second vector ends at the last element that is wanted."""
        width, pointer = self.width, self._scalars.pointer(address)
        low, high = (render.load(self, MemRef(dtype, Pattern.DENSE, pointer, ""), str(n), 0) for n in (0, width - 1))
        return self.shuffled(self.type(dtype), low, high, [n + (n >= width) for n in range(0, 2 * width, 2)])

    def _load(self, value: Value) -> str:
        address, dtype, guard = value.detail, value.dtype, guard_of(value)
        mask = self._masked(None if guard is None else self._known[guard])
        if all(each.instruction in ("known", "counter") for each in address.offset.terms):
            if address.offset.terms.get(self._along) == 2 * dtype.itemsize and mask is None:
                return self._every_other(address, dtype)
            if self._along in address.offset.terms:
                return render.load(self, self._reference(address, dtype), "0", 0, mask)
            enabled = None if guard is None or mask is None else self._bits(mask)[1]
            return self.splat(register_type(dtype), self._scalars.load(address, dtype, enabled))
        let, width, element = self.function.let, self.width, _memory_type(dtype)
        offsets, vector = self.evaluate(address.offset.value), f"<{width} x {element}>"
        pointers = let(f"getelementptr i8, ptr {address.buffer.pointer}, <{width} x i64> {offsets}")
        suffix = {"float": "f32", "double": "f64"}.get(element, element)
        rest = ("i32", "1"), (self.type(dtypes.bool_), mask or "splat (i1 true)"), (vector, "zeroinitializer")
        found = self.function.call(
            vector, f"llvm.masked.gather.v{width}{suffix}.v{width}p0", (f"<{width} x ptr>", pointers), *rest
        )
        return let(f"icmp ne {vector} {found}, zeroinitializer") if dtype == dtypes.bool_ else found

    def store(self, address: Address, element: Scalar) -> None:
        names = [self.evaluate(part) for part in scalar.parts(element)]
        render.store(self, self._reference(address, element.dtype), "0", names, self.mask)

    def store_where(self, condition: Value, address: Address, element: Scalar) -> None:
        """For an element that is there already unless the condition holds. It skips a vector where that never does."""
        with self.function.branch(self._bits(self._masked(self.evaluate(condition)) or "")[1]):
            self.store(address, element)

    def _fault(self, value: Value, given: Sequence[str]) -> None:
        function, word = self.function, f"i{self.width}"
        bits, failed = self._bits(self._masked(given[1]) or "")
        with function.branch(failed, is_rare=True):
            lane = function.call(word, f"llvm.cttz.{word}", (word, bits), ("i1", "true"))
            numbers = [function.let(f"extractelement {self.type(dtypes.int64)} {x}, {word} {lane}") for x in given[2:]]
            function.fail(FAULTS[value.detail], numbers)

    def _render(self, value: Value) -> str:
        if value.instruction in ("known", "counter"):
            name = self.splat(register_type(value.dtype), self._scalars.evaluate(value))
            steps = self.constant("i64", range(self.width))
            return self.function.let(f"add {self.type(value.dtype)} {name}, {steps}") if value is self._along else name
        if value.instruction == "load":
            return self._load(value)
        if value.instruction == "fault":
            self._fault(value, given := [self._known[each] for each in value.arguments])
            return given[0]
        return super()._render(value)
