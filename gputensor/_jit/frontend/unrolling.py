"""Whether a loop is unrolled, or compiled once."""

from __future__ import annotations

from collections.abc import Callable

from ..._compiler.native import are_small
from ..._core.device import cpu
from ..._core.errors import TracingError
from .frames import Fork, Frame, Turn
from .iterators import Cursor
from .loops import Loop, is_for
from .reading import Reading
from .values import Split, Unsupported, Value

_UNROLLED_NODES = 2000  # which take a second or two to compile
_UNROLLED_SMALL = 150  # ops that a native loop would run, with no launches
_UNROLLED_STEPS = 100_000  # instructions. Arithmetic on Python's numbers is otherwise done while reading
_UNROLLED_EXITS = 8  # turns that may be the last. Each runs whether or not it is needed
_MOST_EXITS = 256  # of a loop that can only be unrolled, and whose end may depend on values alone


def _turns_left(frame: Frame, fork: Fork) -> int | None:
    """None if that depends on values. 0 for a `for` loop over something that takes no computed position."""
    if not is_for(frame, fork):
        return None
    if type(cursor := fork.stack[-1]) is not Cursor or not cursor.is_indexed or type(cursor.position) is not int:
        return 0
    return length - cursor.position if type(length := cursor.length()) is int else None


class Unroller:
    """Decides, at the start of each turn, whether to go on unrolling."""

    def __init__(self, r: Reading) -> None:
        self._r = r
        self._refusals: dict[tuple[int, int], Unsupported] = {}

    def compiled(self, frame: Frame, fork: Fork, run: Callable[[], None], holders: list[Value]) -> list[Fork] | None:
        """The forks after the loop, or None if the fork is to take another turn itself."""
        r, nodes, last = self._r, len(self._r.scope.trace.nodes), frame.turns.get(fork.place)
        if last is None or not fork.has_turned:
            frame.turns[fork.place] = Turn(0, fork.path, nodes, nodes, 0, len(r.scope.growths), r.steps)
            return None
        r.path, key = fork.path, (id(frame.flow), fork.place)
        may_have_ended, left = last.path & r.scope.whole is not fork.path, _turns_left(frame, fork)
        turn = frame.turns[fork.place] = Turn(
            last.number + 1,
            fork.path,
            nodes,
            last.first_nodes,
            last.uncertain + may_have_ended,
            len(r.scope.growths),
            last.first_steps,
        )
        growths = r.scope.growths[last.growths :]
        is_open = left is None and (may_have_ended or is_for(frame, fork))
        count = nodes - turn.first_nodes if left is None else (nodes - last.nodes) * left * (left > 2)
        steps = (r.steps - turn.first_steps) * (1 if left is None else left / turn.number)
        is_long = (
            count > _UNROLLED_NODES
            or (steps > _UNROLLED_STEPS and r.device is cpu())
            or (
                count > _UNROLLED_SMALL
                and key not in self._refusals
                and not growths
                and are_small(r.scope.trace.nodes[last.nodes :], r.device)
            )
        )
        if key not in self._refusals and (is_open or is_long or (may_have_ended and (left or 0) > _UNROLLED_EXITS)):
            try:
                return Loop(r, frame, fork, run, holders, growths).compile()
            except Unsupported as refusal:
                if refusal.final:
                    raise
                self._refusals[key] = refusal.with_traceback(None)
            except TracingError as error:
                self._refusals[key] = Unsupported(str(error))
            except Split:
                self._refusals[key] = Unsupported("a loop changes a container on some paths only")
            finally:
                frame.fork, frame.turns[fork.place] = fork, turn
        if turn.uncertain > _UNROLLED_EXITS and (left is None or left > _UNROLLED_EXITS) and key in self._refusals:
            self._refusals[key].final = r.scope is r.top
            raise self._refusals[key]
        if turn.uncertain > _MOST_EXITS:
            raise Unsupported(
                "values decide how long a loop is, and its iterator takes no computed position", final=True
            )
        return None
