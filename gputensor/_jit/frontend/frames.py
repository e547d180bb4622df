"""The state of a Python function that is being read."""

from __future__ import annotations

import inspect
import math
import types
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from . import attributes, origins
from .flow import flow_of
from .predicates import Predicate, either
from .reading import Reading
from .trees import Holder
from .values import MISSING, Keywords, Value


@dataclass(eq=False)
class Fork(Holder):
    """One thread of control. All the forks of a frame are on different paths.

    Attributes:
        place: That of its next instruction.
        error: The exception that it is handling.
        has_turned: Whether it has come back to the header of a loop, where it waits for the others in that loop.
    """

    place: int
    path: Predicate
    variables: list[Value]
    stack: list[Value] = field(default_factory=list)
    error: Value = None
    has_turned: bool = False

    def along(self, path: Predicate) -> Fork:
        return Fork(self.place, path, self.variables[:], self.stack[:], self.error, self.has_turned)


@dataclass(eq=False)
class Region(Holder):
    """The forks that are running in a function, or in one turn of a loop that is compiled once.

    Attributes:
        outcomes: Those that have left that loop, or come back to its header.
    """

    forks: list[Fork]
    header: int | None = None
    outcomes: list[Fork] = field(default_factory=list)


class Turn(NamedTuple):
    """The start of a loop's latest turn."""

    number: int
    path: Predicate
    nodes: int  # traced so far
    first_nodes: int  # at the start of the first turn
    uncertain: int  # how many turns may have been the last
    growths: int  # of its scope, by then
    first_steps: int  # instructions read by the start of the first turn
    first_types: Hashable  # of the variables, then


class Frame(Holder):
    """One call.

    Attributes:
        entry: The paths on which it was called, or last resumed.
        fork: The one that is running.
    """

    def __init__(self, r: Reading, function: types.FunctionType, args: Sequence[Value], kwargs: Keywords) -> None:
        is_outside = function in r.outside
        self.code: types.CodeType = _code(r, function) if is_outside else function.__code__
        self.globals = attributes.load(r, function, "__globals__") if is_outside else function.__globals__
        if is_outside:
            r.outside.pin(self.globals)
        self.builtins, self.flow = getattr(function, "__builtins__"), flow_of(self.code, self.code.co_filename)  # noqa: B009
        self.is_users = origins.is_users_file(self.code.co_filename)
        variables = _bound(r, function, self.code, args, kwargs)
        cells = attributes.load(r, function, "__closure__") if self.code.co_freevars else ()
        variables += [MISSING] * (len(self.flow.names) - len(variables) - len(cells))
        self.entry, self.fork = r.path, Fork(0, r.path, [*variables, *cells])
        self.region = Region([self.fork])
        self.returned: list[tuple[Predicate, Value]] = []
        self.yielded: tuple[Fork, Value] | None = None
        self.turns: dict[int, Turn] = {}

    def rank(self, fork: Fork) -> tuple[float, ...]:
        order = self.flow.order[fork.place]
        return (*order[:-1], math.inf) if fork.has_turned else order

    def move(self, fork: Fork, place: int) -> None:
        """Lets the fork go on, from this instruction."""
        loops, region = self.flow.loops, self.region
        fork.has_turned, fork.place = place in loops and fork.place in loops[place], place
        is_out = region.header is not None and (place == region.header or place not in loops[region.header])
        (region.outcomes if is_out else region.forks).append(fork)

    def joined(self, r: Reading, forks: Sequence[Fork]) -> Fork:
        """One fork for some that are at the same place."""
        first, live = forks[0], self.flow.live[forks[0].place]
        if len(forks) == 1:
            return first
        paths = [fork.path for fork in forks]
        first.path = r.path = either(paths)
        columns = zip(*(fork.variables for fork in forks))
        first.variables = [r.merged([*zip(paths, x)]) if live >> n & 1 else MISSING for n, x in enumerate(columns)]
        first.stack = [r.merged([*zip(paths, column)]) for column in zip(*(fork.stack for fork in forks), strict=True)]
        first.error = r.merged([*zip(paths, (fork.error for fork in forks))])
        return first


def _code(r: Reading, function: types.FunctionType) -> types.CodeType:
    if not origins.is_users_file(function.__code__.co_filename) and r.outside.is_pinned(function):
        return function.__code__  # only the user's own functions are reloaded in place
    return r.outside.fetch(function, "{}.__code__", lambda real: real.__code__)  # type: ignore[no-any-return]


def _bound(
    r: Reading, function: types.FunctionType, code: types.CodeType, args: Sequence[Value], kwargs: Keywords
) -> list[Value]:
    """The values of its parameters."""
    count, names = code.co_argcount, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    values, extra = [*args[:count], *[MISSING] * (len(names) - min(count, len(args)))], {}
    for name, value in kwargs.items():
        if name not in names[code.co_posonlyargcount :]:
            extra[name] = value
        elif values[place := names.index(name)] is MISSING:
            values[place] = value
        else:
            raise TypeError(f"{code.co_name} is given {name} twice")
    for place in (place for place, value in enumerate(values) if value is MISSING):
        if place < count:
            values[place] = (attributes.load(r, function, "__defaults__") or ())[place - count]
        else:
            values[place] = r.heap.contents(attributes.load(r, function, "__kwdefaults__"))[names[place]]
    if (args[count:] and not code.co_flags & inspect.CO_VARARGS) or (
        extra and not code.co_flags & inspect.CO_VARKEYWORDS
    ):
        raise TypeError(f"{code.co_name} is given too many arguments")
    values += [tuple(args[count:])] * bool(code.co_flags & inspect.CO_VARARGS)
    return values + [r.made(extra)] * bool(code.co_flags & inspect.CO_VARKEYWORDS)
