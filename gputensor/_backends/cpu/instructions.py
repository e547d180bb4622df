"""Renders scalar expressions as LLVM instructions on vectors."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence

from ..._core import dtypes, scalar
from ..._core.dtypes import KIND, DType
from ..._core.scalar import Value
from . import compiler, expansions

# For floats, signed integers, and unsigned integers or booleans.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {"abs": "fabs"} | {
    name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma", "fmuladd")
}
_STRUCTURAL = {"input", "literal", "position", "select", "cast", "bitcast", "neg", "reduce"}


def is_vectorised(value: Value) -> bool:
    """False for what runs a lane at a time, such as a call to the C library."""
    if (value.instruction, value.kind) in (("rem", "f"), ("pow", "i"), ("pow", "u")):
        return False
    return any(value.instruction in table for table in (_BINARY, _INTRINSICS, _STRUCTURAL, expansions.EXPANSIONS))


def register_type(dtype: DType) -> str:
    if dtype == dtypes.bool_:
        return "i1"
    if KIND[dtype] == "f" and not dtypes.is_half(dtype):
        return "float" if dtype.itemsize == 4 else "double"
    return f"i{8 * dtype.itemsize}"


class LlvmFunction:
    """The text of one function, in SSA form."""

    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.declarations: set[str] = set()
        self._block = "entry"
        self._names = itertools.count()

    def name(self) -> str:
        return f"%v{next(self._names)}"

    def do(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def let(self, text: str) -> str:
        name = self.name()
        self.do(f"{name} = {text}")
        return name

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        self.declarations.add(f"declare {result} @{function}({', '.join(kind for kind, _ in arguments)})")
        text = f"call {result} @{function}({', '.join(f'{kind} {name}' for kind, name in arguments)})"
        if result != "void":
            return self.let(text)
        self.do(text)
        return ""

    def integer(self, instruction: str, first: object, second: object) -> str:
        if instruction in ("min", "max"):
            return self.call("i64", f"llvm.s{instruction}.i64", ("i64", str(first)), ("i64", str(second)))
        return self.let(f"{instruction} i64 {first}, {second}")

    def at(self, base: str, *terms: tuple[object, object]) -> str:
        """An address, moved by each count times its stride in bytes."""
        for count, stride in terms:
            base = self.let(f"getelementptr i8, ptr {base}, i64 {self.integer('mul', count, stride)}")
        return base

    def begin(self, block: str) -> None:
        self._block = block
        self.lines.append(f"{block}:")

    @contextlib.contextmanager
    def loop(self, stop: str, *starts: str | tuple[str, str]) -> Iterator[list[str]]:
        """Repeats while the first of some variables is below `stop`. They are i64, unless given with a type.

        The body replaces the entries of the list with their next values. Afterwards it holds the final ones.
        """
        label, entered_from = f"loop{next(self._names)}", self._block
        names, typed = [self.name() for _ in starts], [("i64", x) if isinstance(x, str) else x for x in starts]
        self.do(f"br label %{label}")
        self.begin(label)
        top = len(self.lines)
        self.do(f"br i1 {self.let(f'icmp slt i64 {names[0]}, {stop}')}, label %{label}.body, label %{label}.end")
        self.begin(f"{label}.body")
        variables = list(names)
        yield variables
        self.do(f"br label %{label}")
        phis = (
            f"  {name} = phi {kind} [{start}, %{entered_from}], [{after}, %{self._block}]\n"
            for name, (kind, start), after in zip(names, typed, variables)
        )
        self.lines[top] = "".join(phis) + self.lines[top]
        self.begin(f"{label}.end")
        variables[:] = names

    @contextlib.contextmanager
    def unlikely_loop(self, *starts: tuple[str, str]) -> Iterator[list[str]]:
        """As `loop`, but for variables of any type, and while the first is not 0, which it nearly always is."""
        label, entered_from = f"rare{next(self._names)}", self._block
        names, word = [self.name() for _ in starts], starts[0][0]

        def branch(flags: str, weights: str) -> None:
            test = self.let(f"icmp ne {word} {flags}, 0")
            self.do(f'br i1 {test}, label %{label}, label %{label}.end, !prof !{{!"branch_weights", {weights}}}')

        branch(starts[0][1], "i32 1, i32 10000")  # so that registers are spilled inside the loop, not around it
        self.begin(label)
        top, variables = len(self.lines) - 1, list(names)
        yield variables
        branch(variables[0], "i32 1, i32 1")
        phis = [
            f"phi {kind} [{start}, %{entered_from}], [{after}, %{self._block}]"
            for (kind, start), after in zip(starts, variables)
        ]
        self.lines[top] += "".join(f"\n  {name} = {phi}" for name, phi in zip(names, phis))
        self.begin(f"{label}.end")
        variables[:] = map(self.let, phis)


class Lanes:
    """Evaluates expressions on `width` elements at once."""

    def __init__(self, function: LlvmFunction, width: int) -> None:
        self.function, self.width = function, width
        self._known: dict[Value, str] = {}

    def nested(self) -> Lanes:
        """For an inner block, whose values the code after it cannot use."""
        inner = Lanes(self.function, self.width)
        inner._known = dict(self._known)
        return inner

    def type(self, dtype: DType) -> str:
        return f"<{self.width} x {register_type(dtype)}>"

    def constant(self, element: str, values: Sequence[object]) -> str:
        return f"<{', '.join(f'{element} {value}' for value in values)}>"

    def splat(self, element: str, name: str) -> str:
        one = self.function.let(f"insertelement <1 x {element}> poison, {element} {name}, i32 0")
        mask = f"<{self.width} x i32> zeroinitializer"
        return self.function.let(f"shufflevector <1 x {element}> {one}, <1 x {element}> poison, {mask}")

    def shuffled(self, vector: str, first: str, second: str, order: Sequence[int]) -> str:
        mask = f"<{len(order)} x i32> {self.constant('i32', order)}"
        return self.function.let(f"shufflevector {vector} {first}, {vector} {second}, {mask}")

    def bind(self, value: Value, name: str) -> None:
        self._known[value] = name

    def evaluate(self, result: Value) -> str:
        for value in scalar.in_order([result], self._known):
            self._known[value] = self._render(value)
        return self._known[result]

    def _render(self, value: Value) -> str:
        let, name = self.function.let, value.instruction
        if name == "literal":
            return f"splat ({register_type(value.dtype)} {literal(value)})"
        if name in expansions.EXPANSIONS and is_vectorised(value):
            return self.evaluate(expansions.EXPANSIONS[name](*value.arguments))
        if name == "cast":
            return self._cast(value.arguments[0], value.dtype)
        typed = [(self.type(argument.dtype), self._known[argument]) for argument in value.arguments]
        listed = ", ".join(f"{kind} {each}" for kind, each in typed)
        if (name, value.kind) == ("rem", "f"):
            name = "fmod"
        if name in _BINARY:
            opcode = _BINARY[name][{"f": 0, "i": 1}.get(value.arguments[0].kind, 2)]
            return let(f"{opcode} {typed[0][0]} {typed[0][1]}, {typed[1][1]}")
        if name in ("select", "neg"):
            return let(f"{'fneg' if name == 'neg' else name} {listed}")
        if name == "bitcast":
            return let(f"bitcast {listed} to {self.type(value.dtype)}")
        if value.kind != "f" or name == "fault":
            raise NotImplementedError(f"a CPU kernel cannot do {name} on {value.dtype}")
        if name in _INTRINSICS:
            suffix = f"v{self.width}f{8 * value.dtype.itemsize}"
            return self.function.call(self.type(value.dtype), f"llvm.{_INTRINSICS[name]}.{suffix}", *typed)
        if name == "lookup":
            return self._lookup(value.detail, typed[0])
        if name == "scale":
            return self._scale(value.dtype, typed)
        if name == "seldom":
            return self._seldom(value)
        if name == "rarely":
            return self._rarely(value.detail, value.dtype, typed[0][1], typed[1][1], typed[2:])
        result = "poison"
        for lane in range(self.width):
            result = self._from_c_library(name, value.dtype, typed, result, f"i32 {lane}")
        return result

    def _from_c_library(self, name: str, dtype: DType, typed: list[tuple[str, str]], vector: str, lane: str) -> str:
        """The vector, with one lane replaced by C's function of the arguments in that lane."""
        let, element = self.function.let, register_type(dtype)
        arguments = [(element, let(f"extractelement {kind} {each}, {lane}")) for kind, each in typed]
        if element == "double" or compiler.c_function(f"{name}f"):
            one = self.function.call(element, name + "f" * (element == "float"), *arguments)
        else:
            wide = [("double", let(f"fpext float {each} to double")) for _, each in arguments]
            one = let(f"fptrunc double {self.function.call('double', name, *wide)} to float")
        return let(f"insertelement {self.type(dtype)} {vector}, {element} {one}, {lane}")

    def _rarely(self, name: str, dtype: DType, needed: str, usual: str, typed: list[tuple[str, str]]) -> str:
        """The usual result, replaced by C's function in each lane that needs it."""
        function, let, word = self.function, self.function.let, f"i{self.width}"
        mask = let(f"bitcast {self.type(dtypes.bool_)} {needed} to {word}")
        with function.unlikely_loop((word, mask), (self.type(dtype), usual)) as variables:
            left, vector = variables
            lane = function.call(word, f"llvm.cttz.{word}", (word, left), ("i1", "true"))
            variables[0] = let(f"and {word} {left}, {let(f'sub {word} {left}, 1')}")
            variables[1] = self._from_c_library(name, dtype, typed, vector, f"{word} {lane}")
        return variables[1]

    def _seldom(self, value: Value) -> str:
        """The usual result, replaced by a slower expression if any lane needs that."""
        (needed, usual, x), word = value.arguments, f"i{self.width}"
        mask = self.function.let(f"bitcast {self.type(dtypes.bool_)} {self._known[needed]} to {word}")
        with self.function.unlikely_loop((word, mask), (self.type(value.dtype), self._known[usual])) as variables:
            variables[:] = "0", self.nested().evaluate(scalar.select(needed, value.detail(x), usual))
        return variables[1]

    def _by_register(self, dtype: DType, operands: list[tuple[str, str]], apply: Callable[..., str]) -> str:
        """For AVX-512's own instructions, which take exactly 64 bytes: `apply` gets each such piece of the operands."""
        count, pieces = 64 // dtype.itemsize, []
        for start in range(0, self.width, count):
            lanes = [lane % self.width for lane in range(start, start + count)]
            pieces.append(apply(*(self.shuffled(kind, name, "poison", lanes) for kind, name in operands)))
        while True:
            kind, count = f"<{count} x {register_type(dtype)}>", 2 * count
            if len(pieces) <= 2:
                return self.shuffled(kind, pieces[0], pieces[-1], range(self.width))
            pieces = [self.shuffled(kind, *pair, range(count)) for pair in zip(pieces[::2], pieces[1::2])]

    def _lookup(self, table: Sequence[float], places: tuple[str, str]) -> str:
        """One of 32 float32s for each lane, by the low bits of its place."""
        vector, entries = "<16 x float>", [literal(scalar.lift(each, dtypes.float32)) for each in table]
        low, high = ((vector, self.constant("float", half)) for half in (entries[:16], entries[16:]))

        def permuted(part: str) -> str:
            return self.function.call(vector, "llvm.x86.avx512.vpermi2var.ps.512", low, ("<16 x i32>", part), high)

        return self._by_register(dtypes.float32, [places], permuted)

    def _scale(self, dtype: DType, typed: list[tuple[str, str]]) -> str:
        count = 64 // dtype.itemsize
        vector = f"<{count} x {register_type(dtype)}>"
        name = f"llvm.x86.avx512.mask.scalef.p{'s' if dtype == dtypes.float32 else 'd'}.512"
        rest = (vector, "zeroinitializer"), (f"i{count}", "-1"), ("i32", "4")  # every lane, and the usual rounding
        return self._by_register(
            dtype, typed, lambda x, n: self.function.call(vector, name, (vector, x), (vector, n), *rest)
        )

    def _cast(self, source: Value, dtype: DType) -> str:
        if dtypes.is_half(dtype) and dtype != dtypes.float16:
            return self.evaluate(expansions.to_bfloat16(source))
        if dtypes.is_half(source.dtype) and source.dtype != dtypes.float16:
            return self.evaluate(expansions.from_bfloat16(source))
        # Where the processor has no instruction LLVM would call a runtime library, which is not loaded.
        if dtype == dtypes.float16 and source.dtype == dtypes.float64:
            return self.evaluate(expansions.rounded_to_odd(source).cast(dtype))
        if dtypes.float16 in (source.dtype, dtype) and not compiler.converts_float16():
            convert = expansions.to_float16 if dtype == dtypes.float16 else expansions.from_float16
            return self.evaluate(convert(source))
        let, name, half = self.function.let, self._known[source], f"<{self.width} x half>"
        before, after = self.type(source.dtype), self.type(dtype)
        if source.dtype == dtypes.float16:
            return let(f"fpext {half} {let(f'bitcast {before} {name} to {half}')} to {after}")
        if dtype == dtypes.float16:
            return let(f"bitcast {half} {let(f'fptrunc {before} {name} to {half}')} to {after}")
        wider = dtype.itemsize > source.dtype.itemsize or source.kind == "b"
        signed = "s" if source.kind == "i" else "u"
        if source.kind == "f" and dtype.kind == "f":
            return let(f"{'fpext' if wider else 'fptrunc'} {before} {name} to {after}")
        if source.kind == "f":
            converted = let(f"fpto{'s' if dtype.kind == 'i' else 'u'}i {before} {name} to {after}")
            return let(f"freeze {after} {converted}")  # out of range it is poison
        if dtype.kind == "f":
            return let(f"{signed}itofp {before} {name} to {after}")
        opcode = "bitcast" if before == after else "trunc" if not wider else "sext" if signed == "s" else "zext"
        return let(f"{opcode} {before} {name} to {after}")


def literal(value: Value) -> str:
    kind = register_type(value.dtype)
    if kind == "float":  # LLVM spells every float as the bits of a double
        (number,) = struct.unpack("<f", struct.pack("<I", value.detail))
        return f"0x{struct.pack('>d', number).hex()}"
    return f"0x{value.detail:016x}" if kind == "double" else str(value.detail)
