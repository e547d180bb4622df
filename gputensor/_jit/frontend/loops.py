"""Loops that are compiled once, as a `while_loop`: those whose length depends on values, and long ones."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from ..._core.device import cpu
from ..._core.dispatch import innermost
from ..._core.symbolic import structure
from ..._core.tensor import Tensor
from ..._ir.tracing import Trace, TracedArray
from ..control import scan, while_loop
from . import numpys, trees
from .carrying import Carrier, IsFree, alternatives, tagged
from .collecting import Collector
from .frames import Fork, Frame, Region
from .heap import Stores
from .iterators import Cursor
from .numbers import MOST_TURNS, Computed, bounds_of
from .paths import Growth, Scope, is_scalar
from .predicates import FALSE, Predicate
from .reading import Reading
from .values import MISSING, Masked, NumPyArray, Section, Unsupported, Value

_MOST_ATTEMPTS = 8
_LONGEST_SCAN = 1 << 24  # turns, each of which takes a counter in memory


class _Widened(BaseException):
    """The turn must be read again, with more carried."""


class _Slot(NamedTuple):
    """A variable, a place on the stack, or a key of the object with this identity."""

    kind: str | int
    key: Hashable


def _tensor_of(value: Value) -> Tensor | None:
    return value if type(value) is Tensor else value.tensor if type(value) in (NumPyArray, Computed) else None


def _shape_of(x: Tensor) -> Hashable:
    return structure(x.shape), x.dtype


def _is_traced_by(trace: Trace, x: Tensor) -> bool:
    return type(x._array) is TracedArray and x._array.trace is trace


class Loop:
    """The turns of a loop that are left, once it is known what types they work with.

    Args:
        run: Reads the frame's region to its end.
        holders: All else that holds values which the loop may see.
        growths: What the last turn appended to lists.
    """

    def __init__(
        self, r: Reading, frame: Frame, fork: Fork, run: Callable[[], None], holders: list[Value], growths: list[Growth]
    ) -> None:
        self._r, self._frame, self._fork, self._run, self._device = r, frame, fork, run, r.device
        self._cursor: Cursor | None = fork.stack[-1] if is_for(frame, fork) else None
        self._scope = r.scope
        self._last = FALSE  # where a `for` loop has had its last item
        self._carriers: dict[_Slot, Carrier] = {}
        self._owners: dict[int, Value] = {}
        self._ends: dict[int, int] = {fork.place: len(fork.stack)}  # where turns end, and the depth of the stack there
        self._shared = trees.references(r, [*self._held(fork).values(), *holders])
        self._position = 0 if self._cursor is None else self._cursor.position
        self._turns = turns = (
            MOST_TURNS if self._cursor is None else max(bounds_of(self._cursor.length())[1] - self._position, 0)
        )
        older = [each for each in growths if self._shared[id(each.owner)] or each.owner in r.outside]
        self._collector, self._lent, self._leaves_early = Collector(r, older, turns), set[Hashable](), False

    def expecting(self, earlier: Loop) -> Loop:
        """Starts from what an earlier reading of this loop found, so that one reading of its body may be enough."""
        self._ends, self._leaves_early, values = dict(earlier._ends), earlier._leaves_early, self._held(self._fork)
        for slot, carrier in earlier._carriers.items():
            is_free = slot not in values or is_scalar(values[slot]) or self._was_free(values[slot])
            if type(slot.kind) is str and is_free and (copy := carrier.plain_copy()) is not None:
                self._carriers[slot] = copy
        return self

    def _held(self, fork: Fork) -> dict[_Slot, Value]:
        live = self._frame.flow.live[fork.place]
        found = {_Slot("variable", n): each for n, each in enumerate(fork.variables) if live >> n & 1}
        return found | {_Slot("stack", n): each for n, each in enumerate(fork.stack)}

    def _values(self, fork: Fork, slots: list[_Slot]) -> dict[_Slot, Value]:
        with self._r.along(fork.path):
            stored = {
                slot: self._r.heap.get(self._owners[slot.kind], slot.key) for slot in slots if type(slot.kind) is int
            }
        return self._held(fork) | stored

    def _was_free(self, value: Value) -> bool:
        """Before the loop."""
        r, x = self._r, _tensor_of(value)
        if is_scalar(value) or value in r.outside:
            return False
        if x is None:
            return r.scope_of(value) is self._scope and self._shared[id(value)] == 1
        trace, root = self._scope.trace, x._root
        return (
            _is_traced_by(trace, root)
            and self._shared[id(root)] == 1
            and self._shared[id(value)] <= 1
            and not trace.is_stand_in(root)
        )

    def _has_moved(self, value: Value) -> bool:
        """Whether it was in a variable that is carried from now on, as in `a, b = b, a`."""
        return any(self._before(slot) is value for slot in self._carriers) and self._was_free(value)

    def _is_free_in(self, scope: Scope) -> IsFree:
        """At the end of a turn, where all that the turn has made must be."""

        def is_free(value: Value) -> bool:
            if type(value) is Masked and self._r.scope_of(value) is scope:
                value._refuse()
            if type(value) is Section and _is_traced_by(scope.trace, value.base):
                raise Unsupported("a loop keeps a view of an array from one turn to the next")
            if (x := _tensor_of(value)) is None:
                return self._r.scope_of(value) is scope
            is_view = not _is_traced_by(scope.trace, x._root) or scope.trace.is_stand_in(x._root)
            if is_view and _is_traced_by(scope.trace, x) and not is_scalar(value):
                raise Unsupported("a loop keeps a view of an array from one turn to the next")
            return _is_traced_by(scope.trace, x) or self._has_moved(value)

        return is_free

    def _check_apart(self, path: Predicate, values: list[Value], is_free: IsFree, seen: dict[int, Predicate]) -> None:
        for predicate, each in (pair for value in values for pair in alternatives(self._r, path, value)):
            if not is_scalar(each) and not isinstance(each, tuple) and is_free(each):
                key = id(each if (x := _tensor_of(each)) is None else x._root)
                if key in seen and seen[key] & predicate:
                    raise Unsupported("a loop keeps one array under two names from one turn to the next")
                seen[key] = seen[key] | predicate if key in seen else predicate
            if _tensor_of(each) is None and (isinstance(each, tuple) or is_free(each)):
                with self._r.along(predicate):
                    self._check_apart(predicate, [*(trees.children(self._r, each) or {}).values()], is_free, seen)

    def _restored(self, place: int, path: Predicate, getters: dict[_Slot, Callable[[int], Value]]) -> Fork:
        """The fork at the end of a turn. It makes the stores too."""
        fork = self._fork.along(path)
        fork.place, fork.has_turned, live = place, False, self._frame.flow.live[place]
        fork.stack = [*fork.stack, *[MISSING] * self._ends[place]][: self._ends[place]]
        with self._r.along(path):
            for slot, at in getters.items():
                if type(slot.kind) is int:
                    self._r.heap.set(self._owners[slot.kind], slot.key, at(place))
                elif slot.kind == "stack" and slot.key in range(len(fork.stack)):
                    fork.stack[slot.key] = at(place)  # type: ignore[call-overload]
                elif slot.kind == "variable" and live >> slot.key & 1:  # type: ignore[operator]
                    fork.variables[slot.key] = at(place)  # type: ignore[call-overload]
        return fork

    def _unpacked(self, tensors: Iterator[Tensor]) -> dict[_Slot, Callable[[int], Value]]:
        return {slot: carrier.unpack(tensors) for slot, carrier in self._carriers.items()}

    def _tested(self, fork: Fork) -> tuple[Fork, Fork]:
        """Where a `for` loop has another item, and after its end. Testing last keeps the body free of predicates."""
        r, cursor = self._r, self._cursor
        assert cursor is not None
        with r.along(fork.path):
            going = fork.path & r.truth(r.call(operator.lt, [cursor.position, cursor.length()]))
        ended, header = fork.along(fork.path & ~going), self._frame.flow.instructions[fork.place]
        ended.stack = ended.stack[:-1] if header.argument == "pop" else ended.stack
        ended.place, ended.has_turned = header.target or 0, False
        return fork.along(going), ended

    def _outcomes(self, start: Fork, position: Tensor | None) -> list[Fork]:
        r, frame, cursor = self._r, self._frame, self._cursor
        outer, frame.region = frame.region, Region([start], start.place)
        try:
            if cursor is not None and position is not None:
                cursor.position = Computed(position, (0, max(min(bounds_of(cursor.length())[1], MOST_TURNS) - 1, 0)))
                cursor.scope, cursor.last, cursor.is_sure = r.scope, r.path, True
            self._run()
            arrived = [fork.along(path) for fork in frame.region.outcomes if (path := fork.path & r.scope.whole)]
        finally:
            frame.region = outer
        for fork in arrived:  # a `return` from an inner loop has yet to drop that one's iterator
            fork.stack = [
                None if type(x) is Cursor and x is not cursor and x.scope is r.scope else x for x in fork.stack
            ]
        if cursor is not None:
            others = [fork for fork in arrived if fork.place != self._fork.place]
            turned, self._leaves_early = [fork for fork in arrived if fork.place == self._fork.place], bool(others)
            tested = self._tested(frame.joined(r, turned)) if turned else ()
            arrived, self._last = [x for x in (*tested, *others) if x.path], tested[1].path if tested else FALSE
        return [
            frame.joined(r, [x for x in arrived if x.place == place])
            for place in dict.fromkeys(x.place for x in arrived)
        ]

    def _turn(self, state: list[Tensor], scope: Scope, mark: int) -> list[Tensor]:
        r, tensors, header, is_free = self._r, iter(state[1:]), self._fork.place, self._is_free_in(scope)
        position = None if self._cursor is None else next(tensors)
        outcomes = self._outcomes(self._restored(header, r.path, self._unpacked(tensors)), position)
        entries = [x for x in r.heap.log[mark:] if isinstance(x, Stores) and r.scope_of(x.owner) is not scope]
        self._owners |= {id(entry.owner): entry.owner for entry in entries}
        slots = [*dict.fromkeys(_Slot(id(entry.owner), key) for entry in entries for key in entry.values)]
        found = [(fork, self._values(fork, slots)) for fork in outcomes]
        grew = not all(fork.place in self._ends for fork in outcomes)
        self._ends |= {fork.place: len(fork.stack) for fork in outcomes}
        for slot in dict.fromkeys(slot for _, values in found for slot in values if slot not in self._carriers):
            if any(slot in values and values[slot] is not self._before(slot) for _, values in found):
                self._carriers[slot], grew = Carrier(r, self._device), True
        for fork, values in found:
            carried = [slot for slot in values if slot in self._carriers]
            self._check_apart(fork.path, [values[slot] for slot in carried], is_free, {})
            for slot in carried:
                grew |= self._carriers[slot].widen(fork.path, values[slot], fork.place, is_free)
        if not self._collector.has_room(scope) or grew:
            raise _Widened
        if not {*self._ends} <= {header, *(fork.place for fork in outcomes)}:
            raise Unsupported("a loop cannot end where it was expected to")
        scope.check_lent()
        if any(not _is_traced_by(scope.trace, x) for x, _ in scope.lent):
            raise Unsupported("a loop that is compiled once appends an array that is older than it")
        codes = [(fork.path, list(self._ends).index(fork.place)) for fork in outcomes]
        new = [self._code(codes)]
        new += [] if position is None else [position + 1]
        for slot, carrier in self._carriers.items():
            new += carrier.pack(
                self._sources([(fork, values[slot]) for fork, values in found if slot in values]), is_free
            )
        kept = {id(x._root) for x in self._kept(found)} if scope.lent else set()
        self._lent = {_shape_of(x) for x, _ in scope.lent if id(x) in kept or scope.trace.is_input(x)}
        written = (x for x, node in scope.trace.inputs if scope.trace.follow(x) is not node and not x._is_scalar)
        own = {id(x.buffer) for x in r.heap.rows.values()}
        if any(_shape_of(x._root) in self._lent and id(x._root) not in own for x in written):
            raise Unsupported("a loop that is compiled once writes to an array that may be in a list")
        return new

    def _kept(self, found: list[tuple[Fork, dict[_Slot, Value]]]) -> Iterator[Tensor]:
        """The tensors that a turn hands on."""
        for fork, values in found:
            with self._r.along(fork.path):
                leaves = [
                    x for slot, value in values.items() if slot in self._carriers for x in numpys.leaves(self._r, value)
                ]
            yield from (x for x in map(_tensor_of, leaves) if x is not None)

    def _sources(self, found: list[tuple[Fork, Value]]) -> list[tuple[Predicate, Value]]:
        """A value need not depend on whether its turn was the last, unless that makes a difference."""
        if not found or found[0][0].place != self._fork.place or (self._leaves_early and found[1:]):
            return [(fork.path, value) for fork, value in found]
        if self._cursor is None or any(value is not found[0][1] for _, value in found):
            return [(fork.path, value) for fork, value in found]
        return [(found[0][0].path | self._last, found[0][1])]

    def _code(self, codes: list[tuple[Predicate, int]]) -> Tensor:
        """0 to go on, the number of the place at which the loop has ended, or -1 if it is not entered."""
        return self._r.as_tensor(self._r.selected([pair for pair in codes if pair[0]])).to_device(self._device)

    def _before(self, slot: _Slot) -> Value:
        """What is in a slot that is not carried. Any key that a turn stores to is."""
        held = self._fork.variables if slot.kind == "variable" else self._fork.stack if slot.kind == "stack" else ()
        return held[slot.key] if slot.key in range(len(held)) else self  # type: ignore[call-overload]

    def _body(self, state: list[Tensor]) -> list[Tensor]:
        r, inner = self._r, innermost.get()
        *_, trace = inner.outward() if inner else [None]
        assert isinstance(trace, Trace)
        mark, trace.captures_bases = r.heap.mark(), True
        try:
            with r.within(trace, carries=True) as scope:
                return self._turn(state, scope, mark)
        finally:
            r.heap.roll_back(mark)

    def _is_scanned(self, fork: Fork) -> bool:
        """A GPU need not wait for the test of a loop that is sure to take all of its turns."""
        is_counted = self._cursor is not None and type(self._cursor.length()) is int and self._turns < _LONGEST_SCAN
        return is_counted and not self._leaves_early and fork.path is self._scope.whole and self._device is not cpu()

    def _attempt(self, fork: Fork) -> list[Tensor]:
        r, values = self._r, self._values(fork, list(self._carriers))
        if any(
            type(slot.kind) is int and any(x is MISSING for _, x in alternatives(r, fork.path, value))
            for slot, value in values.items()
        ):
            raise Unsupported("a loop adds a key or an attribute")
        # It must not start on a path that has been given up either, where it might never end.
        state = [self._code([(~fork.path, -1), (fork.path, 0)])]
        state += [] if self._cursor is None else [r.as_tensor(self._position, self._device)]
        for slot, carrier in self._carriers.items():
            initial = [(fork.path, values[slot])] if slot in values else []
            for path, value in initial:
                carrier.widen(path, value, fork.place, self._was_free)
            state += carrier.pack(initial, self._was_free)
        r.path = fork.path
        self._collector.open()
        if self._is_scanned(fork):
            found = scan(lambda state, _: (self._body(state), None), state, length=self._turns)[0]
            if self._leaves_early:
                raise _Widened
            return found  # type: ignore[no-any-return]
        return while_loop(lambda state: state[0] == 0, self._body, state)  # type: ignore[no-any-return]

    def compile(self) -> list[Fork]:
        """The forks after the loop."""
        r, cursor, scope, last = self._r, self._cursor, self._r.scope, self._fork.path
        fork, *skipped = (self._fork,) if cursor is None else self._tested(self._fork)
        try:
            for _ in range(_MOST_ATTEMPTS):
                try:
                    code, *rest = self._attempt(fork)
                    break
                except _Widened:
                    continue
            else:
                raise Unsupported("the shape or the type of a value changes with each turn of a loop")
            is_counted = cursor is not None and type(cursor.length()) is int
            with r.along(fork.path):
                self._collector.close(takes_all=is_counted and not self._leaves_early)
            for x in (x for x in rest if _shape_of(x) in self._lent):
                r.lend(x)
        finally:
            self._collector.discard()
            if cursor is not None:
                cursor.position, cursor.scope, cursor.last, cursor.is_sure = self._position, scope, last, False
        if not (exits := list(self._ends)[1:]):
            raise Unsupported("it has a loop that never ends")
        if cursor is not None:
            cursor.last = FALSE
        getters = self._unpacked(iter(rest[cursor is not None :]))
        paths = tagged(r, code, [*range(1, len(self._ends))])
        return [*skipped, *(self._restored(place, fork.path & path, getters) for place, path in zip(exits, paths))]


def is_for(frame: Frame, fork: Fork) -> bool:
    return frame.flow.instructions[fork.place].name == "advance"
