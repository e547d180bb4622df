"""The gradients of branches and loops, as branches and loops that can be traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from ..._autodiff.transforms import Recording
from ..._core import containers, dtypes
from ..._core.op import Selection
from ..._core.tensor import Tensor
from ..._ir.subcomputations import Body, Subcomputation, Transposed
from ..._jit.control import Control, cond, scan
from ..._ops import basic
from .control import Bodies

Function: TypeAlias = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def _zeros_like(x: Tensor) -> Tensor:
    return basic.filled(0, x.shape, x.dtype, x.device)


def _pulled(
    f: Function, given: Sequence[Tensor], wanted: Sequence[bool], g: Sequence[Tensor | None], selection: Selection
) -> list[Tensor]:
    places = [place for place, is_wanted in enumerate(wanted) if is_wanted]
    recording = Recording("pullback", lambda *inputs: list(f(inputs)), given, {}, places, False)
    return list(recording.pull(g, last_use=True, selection=selection))


class Inliner:
    """Makes functions that do what routines do, with no Python that looks at a value.

    Args:
        bindings: What the routine's open sizes and numbers stand for.
        turns: How many it takes, if it is a `while_loop` or a gradient of one.
    """

    def __init__(self, bindings: Mapping[object, object], turns: int) -> None:
        self._bindings, self._turns = bindings, turns

    def function(self, routine: Subcomputation) -> Function:
        if isinstance(routine, Transposed):
            return functools.partial(self._pullback, routine)
        if isinstance(routine, Control) and routine.name == "while_loop":
            return functools.partial(self._counted, routine)
        return lambda operands: routine.plain(operands, tuple(self._bindings[x] for x in routine.free_symbols))  # type: ignore[misc]

    def _run(self, body: Body, inputs: Sequence[Tensor]) -> tuple[list[Tensor], dict[int, Tensor]]:
        own = [basic.copy(x) if place in body.traced.written else x for place, x in enumerate(inputs)]
        results = body.replay(own, [self._bindings[each] for each in body.free_symbols])
        return containers.leaves(results), {place: own[place] for place in body.traced.written}

    def _counted(self, routine: Control, operands: Sequence[Tensor]) -> list[Tensor]:
        """A `while_loop` as a `scan`."""
        bodies = Bodies(routine, operands, self._run)
        step = lambda carried, _: (bodies.test(bodies.turn(carried)[0])[1], None)
        start = bodies.test(bodies.picked(bodies.carried))[1]
        return scan(step, start, basic.counting(self._turns, operands[0].device))[0]  # type: ignore[no-any-return]

    def _pullback(self, routine: Transposed, tensors: Sequence[Tensor]) -> list[Tensor]:
        parent, wanted = routine.parent, routine.wanted
        operands, rest = tensors[: len(wanted)], iter(tensors[len(wanted) :])
        g = [next(rest) if is_given else None for is_given in routine.given]
        if not isinstance(parent, Control) or parent.name not in ("cond", "scan"):
            return _pulled(self.function(parent), operands, wanted, g, routine.selection)
        if parent.name == "scan":
            return self._back(routine, Bodies(parent, operands, self._run), g)

        def side(number: int) -> Callable[[], list[Tensor]]:
            branch = lambda inputs: Bodies(parent, inputs, self._run).branch(number)
            return lambda: _pulled(branch, operands, wanted, g, routine.selection)

        return cond(operands[parent.operands[0]], side(0), side(1))  # type: ignore[no-any-return]

    def _back(self, routine: Transposed, bodies: Bodies[Tensor], g: Sequence[Tensor | None]) -> list[Tensor]:
        """Runs a scan again and keeps what each turn starts from. Then it takes the turns back, from the last."""
        control, wanted, count = bodies.routine, routine.wanted, len(bodies.state)
        start, xs = bodies.picked(bodies.carried), bodies.picked(bodies.rows)
        shared = [place for place in control.captures[0] if wanted[place] and place not in control.changed]
        is_live = [dtypes.is_inexact(x.dtype) for x in start]
        end = len(g) - len(control.changed)
        last = [*g[:count], *g[end:]]
        # A cotangent of 0 may stand for a result that nothing has used, or a part that another turn has left out.
        is_unused = any(each is None and live for each, live in zip(last, is_live))
        selection = max(routine.selection, control.selects(wanted), Selection(is_unused))

        def turn(inputs: Sequence[Tensor]) -> list[Tensor]:
            split = len(start) + len(xs)
            values = dict(enumerate(bodies.operands)) | dict(zip(shared, inputs[split:]))
            own = Bodies(control, [*values.values()], self._run)
            carried, rows = own.turn(inputs[: len(start)], inputs[len(start) : split])
            return [*(x for x, live in zip(carried, is_live) if live), *rows]

        def back(
            state: Sequence[list[Tensor]], row: Sequence[list[Tensor]]
        ) -> tuple[Sequence[list[Tensor]], list[Tensor]]:
            (cotangents, totals), (before, rows, of_rows) = state, row
            roles = [*is_live, *(wanted[place] for place in bodies.rows), *[True] * len(shared)]
            found = _pulled(turn, [*before, *rows, *bodies.picked(shared)], roles, [*cotangents, *of_rows], selection)
            split = len(found) - len(shared)
            totals = [total + x for total, x in zip(totals, found[split:])]
            return (found[: len(cotangents)], totals), found[len(cotangents) : split]

        _, before = scan(lambda carried, rows: (bodies.turn(carried, rows)[0], carried), start, xs)
        cotangents = [_zeros_like(x) if each is None else each for each, x, live in zip(last, start, is_live) if live]
        first = cotangents, [*map(_zeros_like, bodies.picked(shared))]
        (cotangents, totals), stacks = scan(back, first, (before, xs, list(g[count:end])), reverse=True)
        live_places = [place for place, live in zip(bodies.carried, is_live) if live]
        places = [*live_places, *shared, *(place for place in bodies.rows if wanted[place])]
        sums: dict[int, Tensor] = {}
        for place, x in zip(places, [*cotangents, *totals, *stacks], strict=True):
            sums[place] = sums[place] + x if place in sums else x
        return [sums[n] if n in sums else _zeros_like(x) for n, x in enumerate(bodies.operands) if wanted[n]]
