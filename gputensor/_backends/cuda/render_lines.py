"""Renders a kernel that reduces lines: the `Body` for lines.cuh."""

from __future__ import annotations

from collections.abc import Sequence

from ..._core import lines, scalar
from ..._core.kernel import Kernel
from ..._core.lines import Pass
from ..._core.scalar import Scalar, Value
from .render import Access, expression, function, memory_type, register_type

_EACH_TURN = "#pragma unroll\n        for (int turn = 0; turn < Turns; ++turn)"


class _Text:
    def __init__(self, kernel: Kernel, accesses: Sequence[Access]) -> None:
        self.kernel, self.accesses = kernel, accesses
        self.names = {value: f"v{place}" for place, value in enumerate(kernel.values)}
        self.lines: list[str] = []

    def add(self, depth: int, text: str) -> None:
        self.lines.append(text if text[0] == "#" else "    " * depth + text)

    def define(self, depth: int, value: Value, source: str) -> None:
        text = expression(value, [self.names[each] for each in value.arguments], {"input": source})
        self.add(depth, f"const {register_type(value.dtype)} {self.names[value]} = {text};")

    def read(self, place: int, width: str, offset: str) -> str:
        kind = memory_type(self.kernel.inputs[place])
        return f"{self.accesses[place].value}<{kind}, {width}>(operands.each[{place}], {offset})"

    def spelled(self, result: Scalar) -> str:
        names = ", ".join(self.names[part] for part in scalar.parts(result))
        return f"{{{names}}}" if result.kind == "c" else names

    def walk(self, number: int, walk: Pass) -> None:
        names, first = self.names, len(self.kernel.inputs)
        inputs = dict.fromkeys(value.detail[0] for value in walk.values if value.instruction == "input")
        for place in inputs:  # every load is in flight before the first is used
            self.add(2, f"Pack<{memory_type(self.kernel.inputs[place])}, Width> x{place}_{number}[Turns];")
            read = self.read(place, "Width", f"line.offset({place}, turn)")
            self.add(2, f"{_EACH_TURN} if (line.has(turn)) x{place}_{number}[turn] = {read};")
        for value in walk.kept:
            self.add(2, f"{register_type(value.dtype)} kept_{names[value]}[Turns][Width];")
        for value in walk.reductions:
            self.add(
                2, f"{register_type(value.dtype)} part_{names[value]} = {expression(lines.neutral(value), [], {})};"
            )
        self.add(2, f"{_EACH_TURN} if (line.has(turn)) {{")
        for place in walk.stored:
            self.add(3, f"Pack<{memory_type(self.kernel.results[place].dtype)}, Width> y{place};")
        self.add(3, "#pragma unroll")
        self.add(3, "for (int lane = 0; lane < Width; ++lane) {")
        for value in walk.fetched:
            self.add(4, f"const auto {names[value]} = kept_{names[value]}[turn][lane];")
        for value in walk.values:
            self.define(4, value, f"x{{}}_{number}[turn].lane[lane]")
        for value in walk.kept:
            self.add(4, f"kept_{names[value]}[turn][lane] = {names[value]};")
        for value in walk.reductions:
            name = names[value]
            self.add(4, f"part_{name} = combine_{name}(part_{name}, {names[value.arguments[0]]});")
        for place in walk.stored:
            self.add(4, f"y{place}.lane[lane] = {self.spelled(self.kernel.results[place])};")
        self.add(3, "}")
        for place in walk.stored:
            self.add(3, f"write(operands.each[{first + place}], line.offset({first + place}, turn), y{place});")
        self.add(2, "}")
        for value in walk.reductions:
            name, kind = names[value], register_type(value.dtype)
            combine = f"[]({kind} a, {kind} b) {{ return combine_{name}(a, b); }}"
            self.add(2, f"const {kind} {name} = line.reduce(part_{name}, {combine});")


def body(kernel: Kernel, accesses: Sequence[Access], varying: Sequence[bool]) -> str:
    text, count = _Text(kernel, accesses), len(kernel.inputs) + len(kernel.results)
    for place in range(len(kernel.inputs)):
        if not varying[place]:  # a thread that has no line reads the first one's
            text.add(2, f"const auto x{place} = {text.read(place, '1', f'line.bases[{place}]')};")
    for number, walk in enumerate(lines.schedule(kernel, varying, 0)):
        for value in walk.before:
            text.define(2, value, "x{}.lane[0]")
        if walk.reductions or walk.stored:
            text.walk(number, walk)
    for place in range(count - kernel.per_line, count):
        result = kernel.results[place - len(kernel.inputs)]
        pack = f"Pack<{memory_type(result.dtype)}, 1>{{{{{text.spelled(result)}}}}}"
        text.add(2, f"if (line.leads()) write(operands.each[{place}], line.bases[{place}], {pack});")
    combiners = []
    for value in (value for value in kernel.values if value.instruction == "reduce"):
        kind = register_type(value.dtype)
        signature = f"{kind} combine_{text.names[value]}({kind} left, {kind} right)"
        combiners.append(function(signature, [lines.combined(value)[2]], braces=False, left="left", right="right"))
    statements = "\n".join(text.lines)
    return f"""struct Body {{
{"".join(combiners)}
    template <int Width, int Turns, class Line>
    static __device__ __forceinline__ void run(const Operands<{count + 1}> &operands, const Line &line) {{
{statements}
    }}
}};
"""
