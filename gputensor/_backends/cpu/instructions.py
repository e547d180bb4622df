"""Renders scalar expressions as LLVM instructions on vectors."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence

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
    "rem": ("frem", "srem", "urem"),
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
_STRUCTURAL = {"input", "literal", "position", "select", "cast", "bitcast", "neg"}


def is_vectorised(value: Value) -> bool:
    """False for what runs a lane at a time, such as a call to the C library."""
    if value.instruction == "rem" and value.kind == "f":
        return False
    return any(value.instruction in table for table in (_BINARY, _INTRINSICS, _STRUCTURAL, expansions.EXPANSIONS))


def register_type(dtype: DType) -> str:
    if dtype == dtypes.bool_:
        return "i1"
    if KIND[dtype] == "f" and not dtypes.is_half(dtype):
        return "float" if dtype.itemsize == 4 else "double"
    return f"i{8 * dtype.itemsize}"


class Function:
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
        return self.let(f"call {result} @{function}({', '.join(f'{kind} {name}' for kind, name in arguments)})")

    def _begin(self, block: str) -> None:
        self._block = block
        self.lines.append(f"{block}:")

    @contextlib.contextmanager
    def loop(self, stop: str, *starts: str) -> Iterator[list[str]]:
        """Repeats while the first of some i64 variables is below `stop`.

        The body replaces the entries of the list with their next values. Afterwards it holds the final ones.
        """
        label, entered_from = f"loop{next(self._names)}", self._block
        names = [self.name() for _ in starts]
        self.do(f"br label %{label}")
        self._begin(label)
        top = len(self.lines)
        self.do(f"br i1 {self.let(f'icmp slt i64 {names[0]}, {stop}')}, label %{label}.body, label %{label}.end")
        self._begin(f"{label}.body")
        variables = list(names)
        yield variables
        self.do(f"br label %{label}")
        self.lines[top] = (
            "".join(
                f"  {name} = phi i64 [{start}, %{entered_from}], [{after}, %{self._block}]\n"
                for name, start, after in zip(names, starts, variables)
            )
            + self.lines[top]
        )
        self._begin(f"{label}.end")
        variables[:] = names


class Lanes:
    """Evaluates expressions on `width` elements at once."""

    def __init__(self, function: Function, width: int) -> None:
        self.function, self.width = function, width
        self._known: dict[Value, str] = {}

    def type(self, dtype: DType) -> str:
        return f"<{self.width} x {register_type(dtype)}>"

    def constant(self, element: str, values: Sequence[object]) -> str:
        return f"<{', '.join(f'{element} {value}' for value in values)}>"

    def splat(self, element: str, name: str) -> str:
        one = self.function.let(f"insertelement <1 x {element}> poison, {element} {name}, i32 0")
        mask = f"<{self.width} x i32> zeroinitializer"
        return self.function.let(f"shufflevector <1 x {element}> {one}, <1 x {element}> poison, {mask}")

    def bind(self, value: Value, name: str) -> None:
        self._known[value] = name

    def evaluate(self, result: Value) -> str:
        for value in scalar.in_order([result], self._known):
            self._known[value] = self._render(value)
        return self._known[result]

    def _render(self, value: Value) -> str:
        let, name = self.function.let, value.instruction
        if name == "literal":
            return self.constant(register_type(value.dtype), [_literal(value)] * self.width)
        if name in expansions.EXPANSIONS:
            return self.evaluate(expansions.EXPANSIONS[name](*value.arguments))
        if name == "cast":
            return self._cast(value.arguments[0], value.dtype)
        typed = [(self.type(argument.dtype), self._known[argument]) for argument in value.arguments]
        listed = ", ".join(f"{kind} {each}" for kind, each in typed)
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
        return self._from_c_library(name + "f" * (value.dtype.itemsize == 4), value.dtype, typed)

    def _from_c_library(self, function: str, dtype: DType, typed: list[tuple[str, str]]) -> str:
        let, element, result = self.function.let, register_type(dtype), "poison"
        for lane in range(self.width):
            arguments = [(element, let(f"extractelement {kind} {name}, i32 {lane}")) for kind, name in typed]
            one = self.function.call(element, function, *arguments)
            result = let(f"insertelement {self.type(dtype)} {result}, {element} {one}, i32 {lane}")
        return result

    def _cast(self, source: Value, dtype: DType) -> str:
        if dtypes.is_half(dtype) and dtype != dtypes.float16:
            return self.evaluate(expansions.to_bfloat16(source))
        if dtypes.is_half(source.dtype) and source.dtype != dtypes.float16:
            return self.evaluate(expansions.from_bfloat16(source))
        # Where the processor has no instruction LLVM would call a runtime library, which is not loaded.
        if dtype == dtypes.float16 and source.dtype == dtypes.float64:
            return self.evaluate(expansions.rounded_to_odd(source).cast(dtype))
        if dtypes.float16 in (source.dtype, dtype) and not compiler.converts_float16():
            return self.evaluate(
                (expansions.to_float16 if dtype == dtypes.float16 else expansions.from_float16)(source)
            )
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


def _literal(value: Value) -> str:
    kind = register_type(value.dtype)
    if kind == "float":  # LLVM spells every float as the bits of a double
        (number,) = struct.unpack("<f", struct.pack("<I", value.detail))
        return f"0x{struct.pack('>d', number).hex()}"
    return f"0x{value.detail:016x}" if kind == "double" else str(value.detail)
