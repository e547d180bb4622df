"""Kernels that reduce rows: how their loops are cut, and the passes that they make over each row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core import scalar
from .._core.dtypes import DType
from .._core.layout import Strides
from .._core.op import Fold
from .._core.scalar import Complex, Scalar, Value
from .kernel import Kernel, Loops, Space, sources, space

_CHEAP = frozenset(("add", "sub", "mul", "neg", "abs", "and", "or", "xor", "lt", "le", "eq", "ne", "select", "cast"))
COSTLY = 8  # what any other instruction counts as


class Rows(NamedTuple):
    """Rows of one length. Each operand has an offset, strides from row to row, and a step along a row."""

    space: Space
    offsets: tuple[int, ...]
    length: int
    steps: Strides


def _between(kernel: Kernel, loops: Loops) -> tuple[Strides, list[int], list[Strides]]:
    """Each operand's step along a row, that from one piece to the next, and its strides with pieces for a loop."""
    assert loops.row is not None
    (axis, piece), first_total = loops.row, len(loops.operands) - kernel.per_row
    strides = [each.strides or (0,) * len(loops.shape) for each in loops.operands]
    steps = tuple(each[axis] if place < first_total else 0 for place, each in enumerate(strides))
    between = [step * piece or each[axis] for step, each in zip(steps, strides)]
    return steps, between, [(*each[:axis], step, *each[axis + 1 :]) for each, step in zip(strides, between)]


def cut(kernel: Kernel, loops: Loops) -> list[Rows]:
    """The whole pieces of every row as rows of their own, and then the shorter last ones."""
    assert loops.row is not None
    (axis, piece), (steps, between, strides) = loops.row, _between(kernel, loops)
    whole, rest = divmod(loops.shape[axis], piece)
    return [
        Rows(
            space((*loops.shape[:axis], count, *loops.shape[axis + 1 :]), strides),
            tuple(each.offset + done * step for each, step in zip(loops.operands, between)),
            length,
            steps,
        )
        for count, length, done in ((whole, piece, 0), (1, rest, whole))
        if count and length
    ]


def banded_results(kernel: Kernel) -> list[int]:
    return [place for place, each in enumerate(kernel.results) if scalar.parts(each)[0].instruction == "band"]


def pieces(kernel: Kernel, loops: Loops) -> tuple[Rows, Strides]:
    """Every piece as a row, or the first row of every band; and each operand's step between a band's rows.

    One more operand counts the elements, or the rows, that come before, which tells where the last falls short.
    """
    assert loops.row is not None
    (axis, piece), (steps, _, strides) = loops.row, _between(kernel, loops)
    shape, (counted, size) = list(loops.shape), loops.band or loops.row
    shape[axis], shape[counted] = -(-shape[axis] // piece), -(-shape[counted] // size)
    totals = [len(kernel.inputs) + place for place in banded_results(kernel)]
    down = tuple(0 if place in totals or not loops.band else each[counted] for place, each in enumerate(strides))
    strides = [(*x[:counted], step * size or x[counted], *x[counted + 1 :]) for x, step in zip(strides, down)]
    starts = tuple(size * (each == counted) for each in range(len(shape)))
    offsets = (*(each.offset for each in loops.operands), 0)
    return Rows(space(tuple(shape), [*strides, starts]), offsets, piece, (*steps, 1)), down


def goes_along(rows: Rows, sizes: Sequence[int]) -> bool:
    """Whether more operands are dense along a row than from one row to the next."""
    along = sum(abs(step) == size for step, size in zip(rows.steps, sizes))
    across = sum(abs(each[-1]) == size for each, size, step in zip(rows.space.strides, sizes, rows.steps) if step)
    return along >= across


class Pass(NamedTuple):
    """One walk along a row, which needs only the reductions of earlier ones."""

    before: list[Value]  # the same all along the row, so computed once
    fetched: list[Value]  # from an earlier pass
    values: list[Value]  # computed for each element, in order
    kept: list[Value]  # for a later pass
    reductions: list[Value]
    stored: list[int]  # the places of the results that it writes


def schedule(kernel: Kernel, varying: Sequence[bool], worth_keeping: float) -> list[Pass]:
    """The passes, given which inputs vary along a row. The last may have nothing but `before`.

    A value that a later pass needs is kept if computing it again would take so many instructions.
    """
    levels: dict[Value, int] = {}
    costs: dict[Value, int] = {}  # of the values that vary
    for value in kernel.values:
        levels[value] = max(map(levels.__getitem__, value.arguments), default=0) + (value.instruction == "reduce")
        if value.instruction in ("position", "band") or (value.instruction == "input" and varying[value.detail[0]]):
            costs[value] = 0
        elif value.instruction != "reduce" and (known := [costs[each] for each in value.arguments if each in costs]):
            costs[value] = min(sum(known) + (1 if value.instruction in _CHEAP else COSTLY), 1 << 20)
    fixed = {value for value in kernel.values if value not in costs}
    results = [scalar.parts(result) for result in kernel.results[: len(kernel.results) - kernel.per_row]]
    passes: list[Pass] = []
    made_in: dict[Value, Pass] = {}
    for level in range(max(levels.values()) + 1):
        reductions = [v for v in kernel.values if v.instruction == "reduce" and levels[v] == level + 1]
        stored = [place for place, parts in enumerate(results) if max(map(levels.__getitem__, parts)) == level]
        wanted = [
            *(part for each in reductions for part in each.arguments),
            *(part for n in stored for part in results[n]),
        ]
        values = scalar.in_order(wanted, fixed | made_in.keys())
        used = dict.fromkeys([*wanted, *(argument for value in values for argument in value.arguments)])
        fetched = [value for value in used if value in made_in]
        for value in fetched:
            if not any(value is each for each in made_in[value].kept):
                made_in[value].kept.append(value)
        before = [v for v in kernel.values if v in fixed and levels[v] == level and v.instruction != "reduce"]
        passes.append(Pass(before, fetched, values, [], reductions, stored))
        made_in |= {value: passes[-1] for value in values if costs[value] >= worth_keeping}
    return passes


class Folder(NamedTuple):
    """The detail of a "reduce" value, whose arguments are the real parts of one element's state."""

    op: Fold
    dtypes: tuple[DType, ...]  # of the state


def _flat(state: Iterable[Scalar]) -> tuple[Value, ...]:
    return tuple(part for each in state for part in scalar.parts(each))


def _state(folder: Folder, parts: Iterable[Value]) -> tuple[Scalar, ...]:
    rest = iter(parts)
    return tuple(Complex(next(rest), next(rest)) if dtype.kind == "c" else next(rest) for dtype in folder.dtypes)


def folded(op: Fold, state: Sequence[Scalar]) -> tuple[Scalar, ...]:
    """The state that stands for a whole row, from that for an element. "reduce" is its first part."""
    parts, folder = _flat(state), Folder(op, tuple(each.dtype for each in state))
    first = Value("reduce", parts[0].dtype, parts, folder)
    others = (Value("state", part.dtype, (first,), place) for place, part in enumerate(parts) if place)
    return _state(folder, (first, *others))


def banded(op: Fold, state: Sequence[Scalar]) -> Value:
    """A simple fold of this element with those in the same place in the earlier rows of its band."""
    (term,) = state
    return Value("band", term.dtype, (term,), Folder(op, (term.dtype,)))


def neutral(reduction: Value) -> tuple[Value, ...]:
    op, dtypes = reduction.detail
    return _flat(map(scalar.literal, op.neutral(dtypes[0]), dtypes))


def combined(reduction: Value) -> tuple[tuple[Value, ...], ...]:
    """The parts of two states, and of the one that merges them."""
    left, right = (sources(side, [part.dtype for part in reduction.arguments]) for side in ("left", "right"))
    return left, right, _flat(reduction.detail.op.combine(*(_state(reduction.detail, each) for each in (left, right))))
