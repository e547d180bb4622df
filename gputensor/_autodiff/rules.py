"""Runs a gradient rule where part of the result was never used, or where floating-point errors are trapped."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._core import dtypes
from .._core.dispatch import innermost
from .._core.fp_errors import quietly, trapped
from .._core.op import Elementwise, Op, Rule, Selection
from .._core.symbolic import Line, assumptions, blamed
from .._core.tensor import Tensor
from .._ops import basic, traps, views
from .._ops.selecting import selected


class Use(NamedTuple):
    """One call of an op. Its line is known only where `wants_lines`, or if `errstate` had been changed."""

    op: Op
    selection: Selection
    line: Line | None = None


def wants_lines() -> bool:
    """Whether ops must be told the line that they are run for: in a profile, and in a trace, which keeps it."""
    return innermost.meter is not None or assumptions.get() is not None


class Gaps(NamedTuple):
    """Says that a cotangent has zeros which stand for values that nothing selected.

    Attributes:
        used: Gives a tensor that is 0 just there. Without it every zero is taken for one, though arithmetic may
            have made it, and then 0 times an infinite slope has no known value.
    """

    selection: Selection
    used: Callable[[], Tensor] | None = None


def widest(gaps: Gaps | None, other: Gaps | Selection | None) -> Gaps | None:
    """The gaps of a cotangent whose elements have been moved, or mixed with another's."""
    selection = max(gaps.selection if gaps else 0, other.selection if isinstance(other, Gaps) else other or 0)
    return Gaps(Selection(selection)) if selection else None


def carefully(use: Use, rule: Rule, g: Any, saved: Sequence[object], gaps: Gaps | None) -> tuple[Any, Gaps | None]:
    """What the rule gives, and its gaps. For a joint rule, `g` and the result are lists."""
    if not trapped() or use.op.holds_ops:
        return _skipping(use, rule, g, saved, gaps)
    with quietly():
        result, gaps = _skipping(use, rule, g, saved, gaps)
    given = [each for part in (g, *saved) for each in (part if isinstance(part, (list, tuple)) else [part])]
    with blamed(use.line):
        for each in result if type(result) is list else [result]:
            if isinstance(each, Tensor):
                traps.report_gradient(use.op, given, each)
    return result, gaps


def _skipping(use: Use, rule: Rule, g: Any, saved: Sequence[object], gaps: Gaps | None) -> tuple[Any, Gaps | None]:
    op, selection = use.op, use.selection
    if gaps:
        saved = [gaps.selection if each is Selection.ALL else each for each in saved]
    result = rule(g, *saved)
    if result is None or not isinstance(op, Elementwise):
        return result, widest(gaps, selection)
    if gaps is None:
        return result, Gaps(selection, _reach(rule, g, saved)) if selection else None
    if not (isinstance(op.selects, Selection) and selection) and any(map(_may_be_infinite, saved)):
        used = gaps.used() if gaps.used else g
        result, gaps = selected(used, result), Gaps(gaps.selection, lambda: used)
    return result, widest(gaps, selection) if selection else gaps


def _may_be_infinite(kept: object) -> bool:
    return type(kept) is Tensor and not kept._is_constant and dtypes.KIND[kept._array.dtype] in "fc"


def _reach(rule: Rule, g: Tensor, saved: Sequence[object]) -> Callable[[], Tensor]:
    """What a rule that selects lets through. Seldom is it needed."""
    shape, dtype, device = g.shape, g.dtype, g.device
    return functools.cache(lambda: rule(views.spread(basic.filled(1, (), dtype, device), shape), *saved))
