"""Branches and loops whose values may change shape, as they may in other formats. Those that do are unrolled."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._api import standard as xp
from .._core import containers, dtypes
from .._core.blocks import Holding
from .._core.containers import Tree
from .._core.shapes import Shape
from .._core.symbolic import Derived, SymNumber, assumed, assumptions, has_quotients, is_symbolic, larger, same, surely
from .._core.tensor import Tensor
from .._ir.tracing import TracedArray
from .._jit import control
from .._ops.views import respelled
from . import known, sizes
from .known import NeedsValues

Values: TypeAlias = list[Tree]  # each a tensor, a list of them, or None
# From the number of the turn and the state: whether to go on, the next state, and a row of each output.
Turn: TypeAlias = Callable[[Tensor, Values], tuple[Tensor, Values, list[Tensor]]]

_SHORT, _MOST_UNROLLED = 256, 10_000


class _Changes(Exception):
    """Values that must keep their shapes do not."""


def _outline(values: Values) -> object:
    return containers.map_leaves(lambda x: (x.ndim, x.dtype), values)


def _shaped(values: Values, shapes: Sequence[Shape]) -> Values:
    return containers.refilled(values, map(respelled, containers.leaves(values), shapes))  # type: ignore[no-any-return]


def _shapes(values: Values) -> list[Shape]:
    return [x.shape for x in containers.leaves(values)]


def _is_plain_gap(gap: int) -> bool:
    """Such as 1 or `n`. One such as `n - m` may well be 0 at every call."""
    return not same(gap, 0) and not has_quotients(gap) and (surely(0, gap) or surely(0, -gap))


def _kept(values: Values, like: Values) -> Values:
    """In the shapes of others, unless it is plain that they differ."""
    gaps = (a - b for ours, theirs in zip(_shapes(values), _shapes(like)) for a, b in zip(ours, theirs))
    if _outline(values) != _outline(like) or any(map(_is_plain_gap, gaps)):
        raise _Changes
    return _shaped(values, _shapes(like))


def _flag(x: Tensor) -> Tensor:
    return xp.astype(sizes.reshape(x, ()), dtypes.bool_, copy=False)


def _only_where(truth: int, taken: int, side: Callable[[], Values]) -> Callable[[], Values]:
    """What a side assumes of sizes need not hold in the calls that they send the other way."""

    def run() -> Values:
        with Holding(assumptions, own := list[tuple[SymNumber, bool]]()):
            values = side()
        for condition, answer in own:
            is_skipped, holds = Derived(operator.eq, truth, 1 - taken), Derived(operator.eq, condition, answer)
            assumed(Derived(operator.or_, is_skipped, holds), True)
        return values

    return run


def branch(condition: Tensor, if_true: Callable[[], Values], if_false: Callable[[], Values]) -> Values:
    found = known.value(condition := _flag(condition))
    truth: Any = None if found is None else found.item()
    if truth is not None and not is_symbolic(truth):
        return if_true() if truth else if_false()
    seen: list[Values] = []
    if truth is not None:
        if_true, if_false = _only_where(truth, 1, if_true), _only_where(truth, 0, if_false)

    def noted(side: Callable[[], Values]) -> Values:
        seen.append(values := side())
        if truth is not None and not same(tuple(_shapes(values)), tuple(_shapes(seen[0]))):
            raise _Changes
        return _kept(values, seen[0])

    condition = condition if truth is None else xp.full((), truth, dtype=dtypes.bool_)
    try:
        return control.cond(condition, lambda: noted(if_true), lambda: noted(if_false))  # type: ignore[no-any-return]
    except _Changes:
        if truth is None:
            raise NeedsValues(f"its branches give the shapes {_shapes(seen[0])} and {_shapes(seen[1])}") from None
    if _outline(seen[0]) != _outline(seen[1]):  # the graph then refuses sizes that would go the other way
        return if_true() if truth > 0 else if_false()
    pairs = zip(*map(_shapes, seen))
    shapes = [tuple(truth * a + (1 - truth) * b for a, b in zip(*pair)) for pair in pairs]
    return control.cond(  # type: ignore[no-any-return]
        condition, lambda: _shaped(if_true(), shapes), lambda: _shaped(if_false(), shapes)
    )


def scan(
    step: Callable[[Values, list[Tensor]], tuple[Values, list[Tensor]]], state: Values, xs: Sequence[Tensor]
) -> tuple[Values, list[Tensor]]:
    """Like `gputensor.scan`, for lists."""
    length = sizes.simplest([x.shape[0] for x in xs])
    xs = [sizes.with_size(x, 0, length) for x in xs]

    def kept(state: Values, rows: list[Tensor]) -> tuple[Values, list[Tensor]]:
        new, outputs = step(state, rows)
        return _kept(new, state), outputs

    try:
        return control.scan(kept, state, xs)
    except _Changes:
        if is_symbolic(length):
            raise NeedsValues(f"its state changes shape in each of {length} turns") from None
    except NeedsValues:  # once it is unrolled, they may be known
        if is_symbolic(length):
            raise
    outputs = []
    for turn in range(length):
        state, rows = step(state, [x[turn] for x in xs])
        outputs.append(rows)
    return state, [sizes.stack(rows, 0) for rows in zip(*outputs)]


class _MayStop(Exception):
    """A loop does not simply count its turns."""


def loop(turn: Turn, state: Values, count: Tensor | None, go_on: Tensor) -> tuple[Values, list[Tensor]]:
    """Takes at most `count` turns, while it is to go on. Returns the last state, and each output's rows stacked."""
    go_on, count = _flag(go_on), None if count is None else xp.astype(sizes.reshape(count, ()), dtypes.int64)
    most = None if count is None else known.value(count)
    is_short = most is not None and most.dtype != object and most.item() <= _SHORT

    def counted(state: Values, numbers: list[Tensor]) -> tuple[Values, list[Tensor]]:
        own = known.evaluator.get() or known.Evaluator()
        before, own.unrolls = own.unrolls, is_short and known.value(numbers[0]) is None
        try:
            again, state, rows = turn(numbers[0], state)
        finally:
            own.unrolls = before
        if not known.constant(again):
            raise _MayStop
        return state, rows

    def test(whole: tuple[Tensor, Tensor, Values]) -> Tensor:
        return whole[1] if count is None else whole[1] & (whole[0] < count)

    def advance(whole: tuple[Tensor, Tensor, Values]) -> tuple[Tensor, Tensor, Values]:
        again, state, rows = turn(whole[0], whole[2])
        if rows:
            raise _Changes
        return whole[0] + 1, _flag(again), _kept(state, whole[2])

    if type(go_on._array) is TracedArray:
        try:
            if most is not None and known.constant(go_on):
                return scan(counted, state, [xp.arange(larger(most.item(), 0))])
        except _MayStop:
            pass
        try:
            return control.while_loop(test, advance, (xp.zeros((), dtype=dtypes.int64), go_on, state))[2], []
        except _Changes:
            pass
        except NeedsValues:
            if known.constant(go_on) is None:
                raise
    return _unrolled(turn, state, lambda number, again: test((number, _flag(again), [])), go_on)


def _unrolled(
    turn: Turn, state: Values, test: Callable[[Tensor, Tensor], Tensor], again: Tensor
) -> tuple[Values, list[Tensor]]:
    outputs: list[list[Tensor]] = []
    for place in itertools.count():
        number = xp.full((), place, dtype=dtypes.int64)
        is_traced, found = type(number._array) is TracedArray, known.value(test(number, again))
        if found is None or found.dtype == object or (is_traced and place > _MOST_UNROLLED):
            raise NeedsValues("the shapes of its results depend on how many turns it takes, which is not fixed")
        if not found:
            break
        again, state, rows = turn(number, state)
        outputs.append(rows)
    if not outputs:  # only a turn tells what the rows would be like
        return state, control.scan(lambda _, n: ((), turn(n, state)[2]), (), xp.arange(0))[1]
    return state, [sizes.stack(rows, 0) for rows in zip(*outputs)]
