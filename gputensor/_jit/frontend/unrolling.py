"""Whether a loop is unrolled, or compiled once."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from ..._compiler.native import are_small, node_count
from ..._core.device import cpu
from ..._core.errors import TracingError
from .frames import Fork, Frame, Turn
from .iterators import Cursor
from .loops import Loop, is_for
from .paths import family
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


def _types(frame: Frame, fork: Fork) -> tuple[Hashable, ...]:
    """Of the variables that a turn may read."""
    live = frame.flow.live[fork.place]
    return tuple(family(each) or id(type(each)) for n, each in enumerate(fork.variables) if live >> n & 1)


class Unroller:
    """Decides, at the start of each turn, whether to go on unrolling.

    A loop's first turn is unrolled, since it often changes the types of variables. Where it has been seen not to, it
    is not unrolled again, or else the code would double with each level of a nest.
    """

    def __init__(self, r: Reading) -> None:
        self._r = r
        self._refusals: dict[tuple[int, int], Unsupported] = {}
        self._steady: dict[Hashable, Loop] = {}  # by the place of each, and the types that its turns keep

    def _attempt(
        self, make: Callable[[], Loop], frame: Frame, fork: Fork, steady: Hashable
    ) -> list[Fork] | Unsupported:
        turn = frame.turns[fork.place]
        try:
            after = (loop := make()).compile()
            self._steady |= {steady: loop} if steady else {}
            return after
        except Unsupported as refusal:
            if refusal.final:
                raise
            return refusal.with_traceback(None)
        except TracingError as error:
            return Unsupported(str(error))
        except Split:
            return Unsupported("a loop changes a container on some paths only")
        finally:
            frame.fork, frame.turns[fork.place] = fork, turn

    def _is_long(self, last: Turn, turn: Turn, left: int | None, may_roll_early: bool) -> bool:
        r, recent = self._r, self._r.scope.trace.nodes[last.nodes :]
        if left is None:
            count, steps = turn.nodes - turn.first_nodes, float(r.steps - turn.first_steps)
        else:
            count, steps = len(recent) * left * (left > 2), (r.steps - turn.first_steps) * left / turn.number
        if count > _UNROLLED_NODES or (steps > _UNROLLED_STEPS and r.device is cpu()):
            return True
        is_heavy = (count if left is None else node_count(recent) * (left if left > 2 else left > 0)) > _UNROLLED_SMALL
        return may_roll_early and is_heavy and are_small(recent, r.device)

    def compiled(self, frame: Frame, fork: Fork, run: Callable[[], None], holders: list[Value]) -> list[Fork] | None:
        """The forks after the loop, or None if the fork is to take another turn itself."""
        r, nodes, last = self._r, len(self._r.scope.trace.nodes), frame.turns.get(fork.place)
        r.path, key, types, left = (
            fork.path,
            (id(frame.flow), fork.place),
            _types(frame, fork),
            _turns_left(frame, fork),
        )
        if last is None or not fork.has_turned:
            frame.turns[fork.place] = Turn(0, fork.path, nodes, nodes, 0, len(r.scope.growths), r.steps, types)
            if (key, types) not in self._steady or left in (0, 1):
                return None
            earlier = self._steady.pop((key, types))
            found = self._attempt(
                lambda: Loop(r, frame, fork, run, holders, []).expecting(earlier), frame, fork, (key, types)
            )
            return found if isinstance(found, list) else None
        may_have_ended, growths = last.path & r.scope.whole is not fork.path, r.scope.growths[last.growths :]
        turn = frame.turns[fork.place] = last._replace(
            number=last.number + 1,
            path=fork.path,
            nodes=nodes,
            uncertain=last.uncertain + may_have_ended,
            growths=len(r.scope.growths),
        )
        is_open = left is None and (may_have_ended or is_for(frame, fork))
        is_open = is_open or (may_have_ended and (left or 0) > _UNROLLED_EXITS)
        if key not in self._refusals and (is_open or self._is_long(last, turn, left, not growths)):
            steady = (key, types) if types == turn.first_types and not growths else None
            found = self._attempt(lambda: Loop(r, frame, fork, run, holders, growths), frame, fork, steady)
            if isinstance(found, list):
                return found
            self._refusals[key] = found
        if turn.uncertain > _UNROLLED_EXITS and (left is None or left > _UNROLLED_EXITS) and key in self._refusals:
            self._refusals[key].final = r.scope is r.top
            raise self._refusals[key]
        if turn.uncertain > _MOST_EXITS:
            raise Unsupported(
                "values decide how long a loop is, and its iterator takes no computed position", final=True
            )
        return None
