"""Iteration. An iterator is changed in place, so only paths that have taken all of its items so far may go on."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from ..._core.tensor import Tensor
from . import attributes, numbers, rows
from .heap import base_of
from .numbers import Computed
from .predicates import FALSE, Predicate
from .reading import Reading, describe, model, models
from .values import (
    MISSING,
    Abandoned,
    NumPyArray,
    Raised,
    Section,
    StandIn,
    Unsupported,
    Value,
    Varying,
    is_atom,
    is_constant,
)


class Step(NamedTuple):
    """Where an iterator gave an item, and where it has ended. On any other path it must be asked again."""

    path: Predicate
    item: Value
    ended: Predicate = FALSE


class Iterator(StandIn):
    """Native code can iterate over one too."""

    kind: type = types.GeneratorType
    what = "an iterator to outlive it"
    result: Value = None

    def __init__(self, r: Reading) -> None:
        self._r, self.scope, self.last = r, r.scope, r.path

    def claim(self) -> None:
        r = self._r
        if r.scope is not self.scope or not r.path.implies(self.last):
            raise Unsupported("it advances an iterator on some paths and not on others")
        self.last = r.path

    def advance(self) -> Step:
        self.claim()
        step = self._advance()
        self._r.heap.changes += 1
        if not self._r.path:  # which implies every other, so that native code would get items for ever
            raise Abandoned
        return step

    def _advance(self) -> Step:
        raise NotImplementedError

    def __iter__(self) -> Self:  # type: ignore[override]
        return self

    def __next__(self) -> Value:
        step = self.advance()
        if self._r.path.implies(step.path):
            return step.item
        if self._r.path.implies(step.ended):
            raise StopIteration
        raise Unsupported("it collects items whose number depends on a tensor's value")

    __hash__ = object.__hash__


class Cursor(Iterator):
    """Over a sequence.

    Args:
        is_indexed: Whether `at` takes a position that the device computes, as a loop that is compiled once needs.
    """

    def __init__(self, r: Reading, length: Callable[[], Value], at: Callable[[Value], Value], is_indexed: bool) -> None:
        super().__init__(r)
        self.length, self.at, self.is_indexed = length, at, is_indexed
        self.position: int | Computed = 0
        self.is_sure = False  # of having another item

    def _advance(self) -> Step:
        r, position, length = self._r, self.position, self.length()
        if self.is_sure:
            going, self.is_sure = r.path, False
        elif type(position) is int and type(length) is int:
            going = r.path if position < length else FALSE
        else:
            going = r.path & r.truth(r.call(operator.lt, [position, length]))
        if not going:
            return Step(FALSE, None, r.path)
        ended = r.path & ~going
        with r.along(going):
            item = self.at(position)
        self.position = position + 1 if isinstance(position, int) else numbers.shifted(position, 1, 1)
        return Step(going, item, ended)


class Stream(Iterator):
    """Over what a native iterator gives."""

    def __init__(self, r: Reading, items: Iterable[Value]) -> None:
        super().__init__(r)
        self._items = iter(items)

    def _advance(self) -> Step:
        item = next(self._items, MISSING)
        return Step(FALSE, None, self._r.path) if item is MISSING else Step(self._r.path, item)


class Instance(Iterator):
    """Over a user's object that has `__next__`, which keeps its own state."""

    def __init__(self, r: Reading, owner: Value) -> None:
        super().__init__(r)
        self._owner = owner

    def _advance(self) -> Step:
        try:
            return Step(self._r.path, self._r.call(attributes.special(self._r, self._owner, "__next__"), ()))
        except Raised as raised:
            if not isinstance(raised.error, StopIteration):
                raise
        except StopIteration:  # one of ours, which runs natively
            pass
        return Step(FALSE, None, self._r.path)


class Range(StandIn):
    """A range whose bounds the device computes."""

    kind = range
    what = "a range whose length depends on values"

    def __init__(self, start: Value, length: Computed, step: int | Computed) -> None:
        self.start, self.length, self.step = start, length, step


class DictView(StandIn):
    what = "a view of a dict"

    def __init__(self, owner: Value, part: str) -> None:
        self.owner, self.part, self.kind = owner, part, type(getattr(base_of(owner)(), part)())


@model(range)
def _range(r: Reading, *bounds: Value) -> Value:
    given = [r.readable(r.call(operator.index, [each])) for each in bounds]
    start, stop, step = (*[0] * (len(given) == 1), *given, 1)[:3]
    # A bound that has changed once or twice is more likely a setting than a count.
    is_open = r.varies_integers and r.outside.readings > 3 and Varying in (type(start), type(stop))
    if not (is_open or Computed in (type(start), type(stop), type(step))):
        return r.host(range, [*map(r.constant, given)])
    r.counted_on_integers |= is_open
    start, stop = (Computed(r.as_tensor(each)) if type(each) is Varying else each for each in (start, stop))
    if type(step) is Computed:
        with r.predicated():
            length = -numbers.binary(operator.floordiv, r.call(operator.sub, [start, stop]), step)  # which refuses 0
            return Range(start, Computed(length.tensor.clip(0), (0, numbers.MOST_TURNS)), step)
    if not (step := r.constant(step)):
        raise Raised(ValueError("range() arg 3 must not be zero"))
    with r.predicated():
        span: Value = stop if type(start) is int and not start else numbers.binary(operator.sub, stop, start)
        length = span.tensor if step == 1 else -(-span.tensor // step)
        return Range(
            start, Computed(length.clip(0), (0, max(max(x // step + (abs(step) > 1) for x in span.bounds), 0))), step
        )


def _counting(r: Reading, start: Value, step: Value, position: Value) -> Value:
    if type(start) is int and type(step) is int:
        if type(position) is int:
            return start + step * position
        if abs(start) + abs(step) < 2**20:  # no loop turns often enough to overflow this
            return position if (start, step) == (0, 1) else numbers.shifted(position, start, step)
    return r.call(operator.add, [start, r.call(operator.mul, [step, position])])


def _fixed(r: Reading, items: tuple[Value, ...] | list[Value] | str | bytes) -> Cursor:
    return Cursor(r, items.__len__, items.__getitem__, False)


def _over_dict(r: Reading, owner: Value, part: str) -> Cursor:
    keys = list(r.heap.contents(owner))

    def at(place: int) -> Value:
        if len(r.heap.contents(owner)) != len(keys):
            raise Unsupported("it changes the size of a dict while it iterates over it")
        key = keys[place] if is_constant(keys[place]) or keys[place] not in r.outside else r.outside.adopt(keys[place])
        return key if part == "keys" else r.heap.get(owner, key) if part == "values" else (key, r.heap.get(owner, key))

    return Cursor(r, keys.__len__, at, False)


def over_builtin(r: Reading, value: Value) -> Iterator | None:
    """By the built-in type of a container."""
    if isinstance(value, tuple):
        return _fixed(r, tuple(tuple.__iter__(value)))
    if type(value) is list and (found := rows.method(r, value, "__iter__", (), Cursor)) is not NotImplemented:
        return found  # type: ignore[no-any-return]
    if (base := base_of(value)) is list:
        return Cursor(r, lambda: len(r.heap.contents(value)), lambda place: r.heap.contents(value)[place], False)
    if base is set and r.heap.journal(value):
        raise Unsupported("it iterates over a set that it has changed")
    if base is set or base is collections.deque:
        return _fixed(r, list(r.heap.contents(value)))
    return None if base is None else _over_dict(r, value, "keys")


@model(iter)
def iterate(r: Reading, value: Value) -> Iterator:
    kind = type(value := value if type(value := r.view(value)) is Section else r.single(value))
    if isinstance(value, Iterator):
        return value
    if kind is range:
        return Cursor(r, value.__len__, functools.partial(_counting, r, value.start, value.step), True)
    if kind is Range:
        return Cursor(r, lambda: value.length, functools.partial(_counting, r, value.start, value.step), True)
    if kind in (Tensor, NumPyArray, Section):
        length = r.call(len, [value])
        return Cursor(r, lambda: length, lambda place: r.call(operator.getitem, [value, place]), True)
    if kind is DictView:
        return _over_dict(r, value.owner, value.part)
    if kind is Varying or kind is frozenset or is_atom(value):
        return _fixed(r, [r.outside.adopt(each) for each in r.host(list, [r.constant(value)])])
    if attributes.is_overridden(r, value, "__iter__"):
        found = r.single(r.call(attributes.special(r, value, "__iter__"), ()))
        if isinstance(found, Iterator) or attributes.is_overridden(r, found, "__next__"):
            return found if isinstance(found, Iterator) else Instance(r, found)
    elif (found := over_builtin(r, value)) is not None:
        return found
    elif not any(
        hasattr(getattr(value, "kind", kind) if isinstance(value, StandIn) else kind, name)
        for name in ("__iter__", "__getitem__")
    ):
        raise Raised(TypeError(f"'{describe(value)}' object is not iterable"))
    if isinstance(value, StandIn):
        raise Unsupported(f"it needs {value.what}")
    raise Unsupported(f"it iterates over a {describe(value)}" + " that was made outside it" * (value in r.outside))


def items(r: Reading, value: Value) -> list[Value]:
    if type(value) is tuple or type(value) is list:
        return list(value if type(value) is tuple else r.heap.contents(value))
    return [each for each in iterate(r, value)]  # noqa: C416 (`list` would ask for its length)


@model(next)
def _next(r: Reading, iterator: Value, default: Value = MISSING) -> Value:
    if not isinstance(iterator := r.single(iterator), Iterator):
        if not attributes.is_overridden(r, iterator, "__next__"):
            raise Unsupported(f"it advances a {describe(iterator)} that was made outside it")
        iterator = Instance(r, iterator)
    if (item := next(iterator, default)) is MISSING:
        raise Raised(StopIteration(*[iterator.result] * (iterator.result is not None)))
    return item


def _taken_over(r: Reading, iterables: Iterable[Value]) -> tuple[list[Iterator], list[Cursor] | None]:
    """Their iterators; and the same if they are distinct new cursors, which nothing else may then advance."""
    found = [iterate(r, each) for each in iterables]
    cursors = [each for each in found if type(each) is Cursor and type(each.position) is int and not each.position]
    if len(set(map(id, cursors))) < len(found) or not found:
        return found, None
    for cursor in cursors:
        cursor.claim()
        cursor.last = FALSE
    return found, cursors


@model(zip)
def _zip(r: Reading, *iterables: Value, strict: Value = False) -> Iterator:
    strict = r.constant(strict)
    found, cursors = _taken_over(r, iterables)
    if cursors is None:
        return Stream(r, zip(*found, strict=strict))

    def length() -> Value:
        lengths = [each.length() for each in cursors]
        if strict and len({*map(r.constant, lengths)}) > 1:
            raise Unsupported("it zips sequences of different lengths")
        return min(lengths) if all(type(each) is int for each in lengths) else r.readable(r.call(min, [tuple(lengths)]))

    at: Callable[[Value], Value] = lambda place: tuple(each.at(place) for each in cursors)
    return Cursor(r, length, at, all(each.is_indexed for each in cursors))


@model(enumerate)
def _enumerate(r: Reading, iterable: Value, start: Value = 0) -> Iterator:
    start = r.call(operator.index, [start])
    (inner,), cursors = _taken_over(r, [iterable])
    if cursors is None:
        return Stream(r, ((_counting(r, start, 1, place), item) for place, item in enumerate(inner)))
    (cursor,) = cursors
    return Cursor(r, cursor.length, lambda place: (_counting(r, start, 1, place), cursor.at(place)), cursor.is_indexed)


@model(reversed)
def _reversed(r: Reading, sequence: Value) -> Value:
    if attributes.is_overridden(r, sequence := r.single(sequence), "__reversed__"):
        return r.call(attributes.special(r, sequence, "__reversed__"), ())
    if isinstance(sequence, Iterator) or type(cursor := iterate(r, sequence)) is not Cursor:
        raise Unsupported(f"it reverses a {describe(sequence)}")
    last = r.call(operator.sub, [length := cursor.length(), 1])
    return Cursor(r, lambda: length, lambda place: cursor.at(_counting(r, last, -1, place)), cursor.is_indexed)


@models(itertools.product, itertools.chain, itertools.zip_longest, itertools.cycle, itertools.pairwise)
def _of_iterables(r: Reading, function: Callable[..., Iterable[Value]], *iterables: Value, **options: Value) -> Stream:
    options |= {"repeat": r.index(options["repeat"])} if "repeat" in options else {}
    return Stream(r, function(*(iterate(r, each) for each in iterables), **options))


@models(itertools.islice, itertools.combinations, itertools.permutations, itertools.combinations_with_replacement)
def _of_iterable(r: Reading, function: Callable[..., Iterable[Value]], iterable: Value, *numbers: Value) -> Stream:
    return Stream(r, function(iterate(r, iterable), *map(r.constant, numbers)))


@model(itertools.repeat)
def _repeat(r: Reading, item: Value, times: Value = 2**53) -> Cursor:
    length = r.readable(r.call(operator.index, [times]))
    return Cursor(r, lambda: length, lambda _: item, True)


@model(itertools.count)
def _count(r: Reading, start: Value = 0, step: Value = 1) -> Cursor:
    start, step = r.index(start), r.index(step)
    return Cursor(r, lambda: 2**53, functools.partial(_counting, r, start, step), True)


@model("unpack")
def _unpack(r: Reading, value: Value, before: int, after: int | None) -> list[Value]:
    """In the order in which they go on the stack."""
    if after is None and type(value) is not tuple:
        found = list(itertools.islice(iterate(r, value), before + 1))
    else:
        found = items(r, value)
    if len(found) < before + (after or 0) or (after is None and len(found) > before):
        raise ValueError("the number of values to unpack is wrong")
    if after is not None:
        found[before : len(found) - after] = [r.made(found[before : len(found) - after])]
    return found[::-1]
