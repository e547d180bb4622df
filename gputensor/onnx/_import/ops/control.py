"""Branches, loops, sequences and optional values. A sequence is a list, whose length is fixed in a graph."""

from __future__ import annotations

from ...._api import standard as xp
from ...._core import dtypes
from ...._core.containers import Tree
from ...._core.tensor import Tensor
from ...._importing import control, sizes
from ...._importing.known import NeedsValues, number, numbers
from ..table import Call, Ints, Subgraph, op


@op("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Tree, ...]:
    return tuple(control.branch(condition, lambda: then_branch([]), lambda: else_branch([])))


@op("Loop")
def loop(count: Tensor | None = None, go_on: Tensor | None = None, *state: Tree, body: Subgraph) -> tuple[Tree, ...]:
    def turn(place: Tensor, values: list[Tree]) -> tuple[Tensor, list[Tree], list[Tensor]]:
        yes = xp.ones(() if go_on is None else go_on.shape, dtype=dtypes.bool_)
        again, *found = body([place, yes, *values])
        return yes if go_on is None and count is not None else again, found[: len(state)], found[len(state) :]

    last, rows = control.loop(turn, list(state), count, xp.ones((), dtype=dtypes.bool_) if go_on is None else go_on)
    return *last, *rows


@op("Scan")
def scan(
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    call: Call,
) -> tuple[Tree, ...]:
    if call.opset < 9:
        raise NotImplementedError("gputensor lacks the form of opset 8")
    state, xs = list(operands[:-num_scan_inputs]), list(operands[-num_scan_inputs:])
    for place, axis in enumerate(scan_input_axes):
        xs[place] = xp.moveaxis(xs[place], axis, 0)
    for place, is_reversed in enumerate(scan_input_directions):
        xs[place] = xs[place][::-1] if is_reversed else xs[place]

    def step(values: list[Tree], rows: list[Tensor]) -> tuple[list[Tree], list[Tensor]]:
        found = body([*values, *rows])
        return found[: len(state)], found[len(state) :]

    last, ys = control.scan(step, state, xs)
    for place, is_reversed in enumerate(scan_output_directions):
        ys[place] = ys[place][::-1] if is_reversed else ys[place]
    for place, axis in enumerate(scan_output_axes):
        ys[place] = xp.moveaxis(ys[place], 0, axis)
    return *last, *ys


def _fixed(size: int, what: str) -> int:
    if type(size) is not int:
        raise NeedsValues(f"{what} must be fixed, but is {size}")
    return size


def _position(items: list[Tensor], given: Tensor, *, is_gap: bool = False) -> int:
    if not -len(items) <= (place := _fixed(number(given, "position"), "its position")) < len(items) + is_gap:
        raise IndexError(f"position {place} is outside a sequence of {len(items)}")
    return place + len(items) * (place < 0)


@op("SequenceEmpty", "SequenceConstruct")
def sequence(*items: Tensor, dtype: int = 1) -> list[Tensor]:
    return list(items)


@op("SequenceLength")
def length(items: list[Tensor]) -> Tensor:
    return xp.full((), len(items), dtype=xp.int64)


@op("SequenceAt")
def item(items: list[Tensor], position: Tensor) -> Tensor:
    return items[_position(items, position)]


@op("SequenceInsert")
def inserted(items: list[Tensor], x: Tensor, position: Tensor | None = None) -> list[Tensor]:
    place = len(items) if position is None else _position(items, position, is_gap=True)
    return [*items[:place], x, *items[place:]]


@op("SequenceErase")
def erased(items: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    place = len(items) - 1 if position is None else _position(items, position)
    return [*items[:place], *items[place + 1 :]]


@op("SequenceMap")
def mapped(items: list[Tensor], *others: Tree, body: Subgraph, call: Call) -> tuple[list[Tensor], ...]:
    rows = [body([x[n] if isinstance(x, list) else x for x in (items, *others)]) for n in range(len(items))]
    return tuple([row[place] for row in rows] for place in range(len(call.wanted)))


@op("ConcatFromSequence")
def joined(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return (sizes.stack if new_axis else sizes.concat)(items, axis)


@op("SplitToSequence")
def split(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if split is not None and split.ndim:
        return sizes.split(x, axis, numbers(split, "lengths"))
    size, each = x.shape[axis], 1 if split is None else number(split, "length")
    count = _fixed((size + each - 1) // each, "the number of pieces")
    pieces = sizes.split(x, axis, [*[each] * (count - 1), size - each * (count - 1)]) if count else []
    # ONNX ignores `keepdims` beside a length, but PyTorch's `unbind` counts on it, as ONNX Runtime allows.
    return pieces if keepdims or each != 1 else [xp.squeeze(piece, axis=axis) for piece in pieces]


@op("Optional")
def optional(value: Tree = None, *, type: object = None) -> Tree:
    return value


@op("OptionalHasElement")
def has_element(value: Tree = None) -> Tensor:
    return xp.full((), value is not None)


@op("OptionalGetElement")
def element(value: Tree) -> Tree:
    if value is None:
        raise ValueError("its operand has no value")
    return value
