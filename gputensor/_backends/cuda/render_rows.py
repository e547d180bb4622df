"""Renders a kernel that reduces rows: the `Body` for rows.cuh."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._codegen import rows
from ..._codegen.kernel import Kernel
from ..._codegen.rows import Pass
from ..._core import scalar
from ..._core.scalar import Scalar, Value
from .render import expression, function, memory_type, register_type, state_fields


class TeamForm(NamedTuple):
    """All that the code depends on, besides the kernel. The tuples have an entry for each operand."""

    by_value: tuple[bool, ...]
    varying: tuple[bool, ...]  # along a row
    dense: tuple[bool, ...]  # whether a pack of it is one aligned access
    along: int  # the elements of one row in a pack
    abreast: int  # the rows that a pack crosses; one of these two is 1
    turns: int  # the packs that a thread loads before it uses one
    held: bool  # whether those are all of its packs, so that values stay in registers between passes
    ragged: bool  # whether a row has ends that no pack covers


def passes(kernel: Kernel, varying: Sequence[bool], *, held: bool) -> list[Pass]:
    return rows.schedule(kernel, varying, 0 if held else math.inf)


def _neutral(reduction: Value) -> str:
    return f"{{{', '.join(expression(each, [], {}) for each in rows.neutral(reduction))}}}"


class _Text:
    """A value that is the same all along a row is an array, with an element for each of the rows abreast."""

    def __init__(self, kernel: Kernel, form: TeamForm) -> None:
        self.kernel, self.form, self.lines, self._depth = kernel, form, list[str](), 2
        self.names = {value: f"v{place}" for place, value in enumerate(kernel.values)}
        self._uses, self.banded = self.names.copy(), rows.banded_results(kernel)

    def add(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextlib.contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.add(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    def unrolled(self, variable: str, count: int, condition: str = "") -> contextlib.AbstractContextManager[None]:
        self.lines.append("#pragma unroll")
        return self.block(f"for (int {variable} = 0; {variable} < {count}; ++{variable}) {condition}".rstrip())

    @contextlib.contextmanager
    def each_lane(self, width: int) -> Iterator[None]:
        with self.unrolled("lane", width):
            self.add(f"const int own = {'lane' if self.form.abreast > 1 else 0};")
            yield

    def value(self, value: Value, source: str, place: str = "") -> str:
        if value.instruction == "position":
            return f"row.position({place}{' + lane' * (self.form.along > 1)})"
        if value.instruction == "band":
            name = self.names[value]
            total = f"band_{name}[turn][lane]"
            return f"({total} = combine_{name}({total}, {{{self._uses[value.arguments[0]]}}})).s0"
        if value.instruction == "state":
            return f"total_{self.names[value.arguments[0]]}[own].s{value.detail}"
        return expression(value, [self._uses[each] for each in value.arguments], {"input": source})

    def read(self, place: int, width: int, where: str) -> str:
        kind = memory_type(self.kernel.inputs[place])
        if self.form.by_value[place]:
            return f"read_value<{kind}, {width}>(operands.each[{place}], 0)"
        return f"row.template read<{kind}, {width}, {self._dense(place)}>({place}, {where})"

    def _dense(self, operand: int) -> str:
        return str(self.form.dense[operand]).lower()

    @contextlib.contextmanager
    def storing(self, results: Sequence[int], width: int, where: str, condition: str = "") -> Iterator[None]:
        """A loop over a pack's lanes, at whose end these results are known."""
        for place in results:
            self.add(f"Pack<{memory_type(self.kernel.results[place].dtype)}, {width}> y{place};")
        with self.each_lane(width):
            yield
            for place in results:
                self.add(f"y{place}.lane[lane] = {self._spelled(self.kernel.results[place])};")
        for place in results:
            operand = len(self.kernel.inputs) + place
            when = "if (row.ends_band(nth)) " if place in self.banded else condition
            self.add(f"{when}row.template store<{self._dense(operand)}>({operand}, {where}, y{place});")

    def _spelled(self, result: Scalar) -> str:
        names = ", ".join(self._uses[part] for part in scalar.parts(result))
        return f"{{{names}}}" if result.kind == "c" else names

    def per_row(self, values: Sequence[Value]) -> None:
        for value in values:
            self.add(f"{register_type(value.dtype)} {self.names[value]}[{self.form.abreast}];")
            self._uses[value] = f"{self.names[value]}[own]"
        with self.each_lane(self.form.abreast):
            for value in values:
                self.add(f"{self._uses[value]} = {self.value(value, 'x{}.lane[lane]')};")

    def _states(self, walk: Pass, prefix: str) -> None:
        for value in walk.reductions:
            name = self.names[value]
            self.add(f"State_{name} {prefix}_{name}[] = {{{', '.join([_neutral(value)] * self.form.abreast)}}};")

    @contextlib.contextmanager
    def each_row(self) -> Iterator[None]:
        """The rows of a band, if there is one. Each thread keeps a total for each of its places in them."""
        for value in (self.kernel.results[place] for place in self.banded):
            name, (turns, width) = self.names[value], (self.form.turns, self.form.along)
            self.add(f"State_{name} band_{name}[{turns}][{width}];")
            with self.unrolled("turn", turns), self.unrolled("lane", width):
                self.add(f"band_{name}[turn][lane] = {_neutral(value)};")
        with self.block("for (int nth = 0; row.is_in_band(nth); ++nth, row.go_down())" if self.banded else ""):
            yield

    def _pack(self, walk: Pass, width: int, where: str, turn: str, source: str, into: str) -> None:
        names = self.names
        with self.storing(walk.stored, width, where):
            for value in walk.fetched:
                self.add(f"const auto {names[value]} = kept_{names[value]}[{turn}][lane];")
            for value in walk.values:
                self.add(f"const {register_type(value.dtype)} {names[value]} = {self.value(value, source, where)};")
            for value in walk.kept:
                self.add(f"kept_{names[value]}[{turn}][lane] = {names[value]};")
            for value in walk.reductions:
                state, term = f"{into}_{names[value]}[own]", ", ".join(self._uses[each] for each in value.arguments)
                self.add(f"{state} = combine_{names[value]}({state}, {{{term}}});")

    def walk(self, number: int, walk: Pass) -> None:
        form, names, width = self.form, self.names, self.form.along * self.form.abreast
        inputs = dict.fromkeys(value.detail[0] for value in walk.values if value.instruction == "input")
        # Or what a turn leaves unset would be carried from row to row, and hold its register all the time.
        cleared = " = {}" * bool(self.banded)
        for value in walk.kept:
            self.add(f"{register_type(value.dtype)} kept_{names[value]}[{form.turns + form.ragged}][{width}]{cleared};")
        self._states(walk, "total")
        for place in inputs if form.ragged else ():
            self.add(f"Pack<{memory_type(self.kernel.inputs[place])}, 1> end{place}_{number};")
            self.add(f"if (row.has_end()) end{place}_{number} = {self.read(place, 1, 'row.end()')};")
        # Summing each round apart keeps the chains of additions short, and so their error small.
        rounds, into = f"for (int done = 0; row.has_turns_from(done); done += {form.turns})", "part"
        if form.held:
            rounds, into = "if (constexpr int done = 0; true)", "total"
        else:
            self.lines.append("#pragma unroll 1")
        with self.block(rounds):
            where, present = "row.place(done + turn)", "if (row.has(done + turn))"
            for place in inputs:
                self.add(f"Pack<{memory_type(self.kernel.inputs[place])}, {width}> x{place}[{form.turns}]{cleared};")
            with self.unrolled("turn", form.turns, present):  # every load is in flight before the first is used
                for place in inputs:
                    self.add(f"x{place}[turn] = {self.read(place, width, where)};")
                    if self.banded:
                        kind = memory_type(self.kernel.inputs[place])
                        self.add(f"row.template fetch_below<{kind}, {self._dense(place)}>({place}, {where}, nth);")
            if not form.held:
                self._states(walk, "part")
            with self.unrolled("turn", form.turns, present):
                self._pack(walk, width, where, "turn", "x{}[turn].lane[lane]", into)
            with self.each_lane(form.abreast):
                for name in () if form.held else map(names.__getitem__, walk.reductions):
                    self.add(f"total_{name}[own] = combine_{name}(total_{name}[own], part_{name}[own]);")
        if form.ragged:
            with self.block("if (row.has_end())"):
                self._pack(walk, 1, "row.end()", str(form.turns), f"end{{}}_{number}.lane[lane]", "total")
        with self.each_lane(form.abreast):
            for value in walk.reductions:
                name = names[value]
                combine = f"[](const State_{name} &a, const State_{name} &b) {{ return combine_{name}(a, b); }}"
                self.add(f"total_{name}[own] = row.reduce(total_{name}[own], {combine});")
                self._uses[value] = f"total_{name}[own].s0"


def _folding(name: str, reduction: Value) -> str:
    signature = f"State_{name} combine_{name}(const State_{name} &left, const State_{name} &right)"
    combine = function(signature, rows.combined(reduction)[2], left="left.s{}", right="right.s{}")
    return f"    struct State_{name} {{ {state_fields(reduction.arguments)} }};\n{combine}\n"


@functools.lru_cache(maxsize=4096)
def body(kernel: Kernel, form: TeamForm) -> str:
    text, count = _Text(kernel, form), len(kernel.inputs) + len(kernel.results)
    with text.each_row():
        for place in range(len(kernel.inputs)):
            if not form.varying[place]:  # a thread that has no row reads the first one's
                text.add(f"const auto x{place} = {text.read(place, form.abreast, '0')};")
        for number, walk in enumerate(passes(kernel, form.varying, held=form.held)):
            text.per_row(walk.before)
            if walk.reductions or walk.stored:
                text.walk(number, walk)
        totals = range(len(kernel.results) - kernel.per_row, len(kernel.results))
        with text.storing(totals, form.abreast, "0", "if (row.leads()) "):
            pass
    reductions = (each for each in kernel.values if each.instruction in ("reduce", "band"))
    folds = "".join(_folding(text.names[each], each) for each in reductions)
    statements = "\n".join(text.lines)
    return f"""struct Body {{
    static constexpr bool Banded = {str(bool(text.banded)).lower()};
{folds}    template <class Row>
    static __device__ __forceinline__ void run(const Operands<{count + 1}> &operands, Row &row) {{
{statements}
    }}
}};
"""
