"""Branches on values that only the device knows. Both sides are read, each under its predicate, and then merged."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple, NoReturn, TypeVar

import numpy as np

from ..._core import dtypes
from ..._core.device import Device, cpu
from ..._core.fp_errors import quietly
from ..._core.scalar import Fault
from ..._core.settings import default_device
from ..._core.symbolic import structure
from ..._core.tensor import Tensor
from ..._ir.checks import LEAVES_THE_GRAPH
from ..._ir.ir import Node
from ..._ir.tracing import Trace
from ..._ops import basic
from . import numbers, spans
from .numbers import Computed
from .outside import EXACT, Outside
from .predicates import TRUE, Predicate, either, holds
from .predication import Predicated
from .values import (
    NUMBERS,
    Alternatives,
    Choice,
    Masked,
    NumPyArray,
    Section,
    Split,
    Unsupported,
    Value,
    Varying,
    is_atom,
    kind_of,
    same_constant,
)

T = TypeVar("T")
_MOST_ALTERNATIVES = 4  # of one type of number, before they become one that the device computes


class Growth(NamedTuple):
    """At most `count` items like the sample have been appended to a list. If it `is_sure`, just so many."""

    owner: Value
    sample: Value
    count: int  # type: ignore[assignment]
    is_sure: bool


class Scope:
    """The function, or the body of a loop in it, which is traced by itself.

    Attributes:
        whole: The paths through it that have not been given up.
        carries: Whether its stores to older objects can be carried from turn to turn.
        lent: Arrays that are items of lists whose rows are copies of them, each with its value then.
    """

    def __init__(self, trace: Trace, whole: Predicate, *, carries: bool) -> None:
        self.trace, self.whole, self.carries = trace, whole, carries
        self.tests: dict[Node, Predicate] = {}
        self.lowered: dict[tuple[Predicate, int], Tensor] = {}
        self.growths: list[Growth] = []
        self.lent: list[tuple[Tensor, Node]] = []

    def grown(self, owner: Value, sample: Value, count: int, *, is_sure: bool) -> None:
        self.growths.append(Growth(owner, sample, count, is_sure))

    def check_lent(self) -> None:
        if any(self.trace.follow(x) is not node for x, node in self.lent):
            raise Unsupported("it writes to an array that is in a list which a compiled loop has made")


def is_scalar(value: Value) -> bool:
    """Whether it is a number of some kind, so that nothing can tell it from a copy."""
    if type(value) is Tensor:
        return value._is_scalar
    return issubclass(kind_of(value), (*NUMBERS, np.generic))


def family(value: Value) -> Hashable | None:
    """What the values have in common that one tensor can stand for. None if there is no such tensor."""
    if type(value) is Tensor or type(value) is NumPyArray:
        x = value.tensor if isinstance(value, NumPyArray) else value
        return type(value), structure(x.shape), x.dtype, x.device._key, x._is_scalar
    known = value.value if type(value) is Varying else value
    if isinstance(known, (np.number, np.bool_)):
        return NumPyArray, (), dtypes.CANONICAL[known.dtype], cpu()._key, True
    if kind_of(value) not in NUMBERS or (type(known) is int and abs(known) > EXACT):
        return None
    return kind_of(value)


class Paths:
    """The paths of one reading, and what has been made on each.

    Attributes:
        path: Where the code that is being read runs.
    """

    def __init__(self, trace: Trace, outside: Outside) -> None:
        self.outside = outside
        self.top = self.scope = Scope(trace, TRUE, carries=True)
        self.path = TRUE
        self._births: dict[int, tuple[Scope, Predicate, Value]] = {}

    @property
    def is_certain(self) -> bool:
        """Whether the code runs whenever its scope does."""
        return self.path is self.scope.whole

    @property
    def device(self) -> Device:
        """For numbers that belong to no tensor."""
        used = (x.device for x, _ in self.top.trace.inputs if not x.device._backend.components)
        return next(used, None) or default_device()

    @contextlib.contextmanager
    def along(self, path: Predicate) -> Iterator[None]:
        outer, self.path = self.path, path
        try:
            yield
        finally:
            self.path = outer & self.scope.whole

    @contextlib.contextmanager
    def within(self, trace: Trace, *, carries: bool) -> Iterator[Scope]:
        outer = self.scope, self.path
        self.scope = Scope(trace, self.path, carries=carries)
        try:
            yield self.scope
        finally:
            self.scope, self.path = outer

    # Objects that the function makes.

    def made(self, value: T) -> T:
        if self.scope is not self.top or not self.is_certain:
            self._births[id(value)] = self.scope, self.path, value
        return value

    def lend(self, x: Tensor) -> None:
        if not x._is_scalar:
            self.scope.lent.append((x._root, self.scope.trace.follow(x._root)))

    def scope_of(self, value: Value) -> Scope | None:
        """None for an outside object."""
        return None if value in self.outside else self._births.get(id(value), (self.top,))[0]

    def is_private(self, value: Value) -> bool:
        """Whether no other path, and no other turn of a loop, can see a change to it."""
        scope, path, _ = self._births.get(id(value), (self.top, TRUE, None))
        return scope is self.scope and (path & scope.whole).implies(self.path) and value not in self.outside

    # Predicates and tensors.

    def test(self, x: Tensor) -> Predicate:
        """Where a tensor of one element is true."""
        x = x if not x.ndim else x.reshape(())
        node, tests = self.scope.trace.follow(x), self.scope.tests
        if node not in tests:
            tests[node] = holds(basic.copy(x) if x.dtype == dtypes.bool_ else x != 0)
        return tests[node]

    def condition(self, predicate: Predicate, device: Device | None = None) -> Tensor:
        """By default, on the device that its newest test is on."""
        if predicate.parts is None:
            return basic.filled(bool(predicate), (), dtypes.bool_, device or self.device)
        (test, high, low), lowered = predicate.parts, self.scope.lowered
        if (key := (predicate, id(device := device or test.tensor.device))) not in lowered:
            x = test.tensor.to_device(device)
            sides = [(x if is_high else ~x, side) for is_high, side in ((True, high), (False, low)) if side]
            terms = [own if side is TRUE else own & self.condition(side, device) for own, side in sides]
            lowered[key] = terms[0] | terms[1] if terms[1:] else terms[0]
        return lowered[key]

    def predicated(self) -> contextlib.AbstractContextManager[object]:
        """For native code that calls ops."""
        if self.is_certain:
            return contextlib.nullcontext()
        path = self.path
        return Predicated(lambda device: self.condition(path, device), self.made, self.is_private)

    def abandon(self, path: Predicate, fault: Fault = LEAVES_THE_GRAPH) -> None:
        """Makes the program fail if it takes this path. From here on it is assumed not to."""
        if path := path & self.scope.whole:
            ok = ~self.condition(path)
            basic.require(ok, ok, fault=fault)
            self.scope.whole &= ~path

    # Choices.

    def alone(self, value: Value) -> Value:
        """Without the alternatives that this path rules out."""
        if type(value) is Choice:
            left = [(predicate, each) for predicate, each in value.alternatives if predicate & self.path]
            value = left[0][1] if len(left) == 1 else value if len(left) == len(value.alternatives) else Choice(left)
        return value

    def view(self, value: Value) -> Value:
        """The same. If it may be a section, it is no choice."""
        if type(value := self.alone(value)) is Choice and any(type(x) is Section for _, x in value.alternatives):
            raise Split(value.alternatives[0][0])
        return value

    def narrowed(self, value: Value) -> Value:
        """The value alone, for all but indexing and in-place operators. A section of a fixed shape becomes a copy."""
        if type(value := self.alone(value)) is Section and not value.is_ragged:
            with self.predicated():
                self.scope.trace.stand_in((x := spans.read(value))._root, value.base)
            return x if value.kind is Tensor else NumPyArray(x)
        if type(value) is Masked and value.gathered is not None:
            return value.gathered
        # A cluster's variable, which each op reads as it is then.
        return basic.copy(value) if isinstance(value, Tensor) and type(value) is not Tensor else value

    def single(self, value: Value) -> Value:
        """The value, which is no choice. If need be the instruction runs again for each alternative."""
        if type(value := self.narrowed(value)) is Choice:
            raise Split(value.alternatives[0][0])
        return value

    def merged(self, alternatives: Alternatives) -> Value:
        """The value after some paths meet, given what it is on each."""
        first = alternatives[0][1]
        if all(each is first for _, each in alternatives):
            return first
        distinct: list[tuple[Predicate, Value]] = []
        for path, value in alternatives:
            for predicate, each in value.alternatives if type(value) is Choice else [(TRUE, value)]:
                if predicate := predicate & path:
                    place = next((n for n, (_, other) in enumerate(distinct) if _same(each, other)), len(distinct))
                    distinct[place : place + 1] = [
                        (predicate | either(x for x, _ in distinct[place : place + 1]), each)
                    ]
        groups = defaultdict(list)
        for predicate, each in distinct:
            groups[(is_scalar(each) and family(each)) or id(each)].append((predicate, each))
        distinct = []
        for group in groups.values():
            is_long = len(group) > _MOST_ALTERNATIVES
            distinct += [(either(x for x, _ in group), self.selected(group))] if is_long else group
        return distinct[0][1] if len(distinct) == 1 else Choice(distinct)

    def readable(self, value: Value) -> Value:
        """The value, for an op that only reads it. A choice among like tensors or numbers becomes one."""
        if type(value := self.narrowed(value)) is not Choice:
            return value
        if any(type(each) is Section for _, each in value.alternatives):
            value = Choice([(predicate, self.narrowed(each)) for predicate, each in value.alternatives])
        families = [family(each) for _, each in value.alternatives]
        if families[0] is None or len(set(families)) > 1:
            self._split(value, families)
        return self.selected(value.alternatives)

    def _split(self, choice: Choice, families: list[Hashable | None]) -> NoReturn:
        like = [each for (each, _), own in zip(choice.alternatives, families) if own == families[0]]
        raise Split(like[0] if families[0] is None else either(like))

    def as_tensor(self, value: Value, device: Device | None = None) -> Tensor:
        """Any value that has a `family`. Only a Python number goes to the device."""
        if type(value) is Tensor:
            return value
        if type(value) is NumPyArray:
            return value.tensor
        if (kind := kind_of(value)) in NUMBERS:
            return numbers.as_tensor(self.number(value), kind, device or self.device)
        if type(value) is Varying:
            item = self.outside.derive(f"{value.name}.item()", value.value.item(), value.is_drawn)
            return basic.filled(
                self.outside.symbol(item), (), dtypes.CANONICAL[value.value.dtype], cpu()
            )._mark_scalar()
        return basic.filled(value, (), dtypes.CANONICAL[value.dtype], cpu())._mark_scalar()

    def number(self, value: Value) -> Value:
        """A Python number as the library takes it."""
        return self.outside.symbol(value) if type(value) is Varying else value

    @quietly()
    def selected(self, alternatives: Alternatives) -> Tensor | NumPyArray | Computed:
        """A copy of whichever of some values of one family holds."""
        *others, (_, last) = alternatives
        home = next((x.parts[0].tensor.device for x, _ in alternatives if x.parts), None)
        result = first = self.as_tensor(last, home)
        for predicate, each in others:
            result = basic.where(self.condition(predicate, result.device), self.as_tensor(each, home), result)
        if kind_of(last) in NUMBERS:
            lows, highs = zip(*(numbers.bounds_of(each) for _, each in alternatives))
            return Computed(result, (min(lows), max(highs)))
        result = self.made((result if others else basic.copy(result))._mark_scalar(first._is_scalar))
        return result if type(last) is Tensor else NumPyArray(result)

    def boolean(self, predicate: Predicate) -> Value:
        """True where it holds, and False elsewhere."""
        sides = [(side, answer) for side, answer in ((predicate, True), (~predicate, False)) if side & self.path]
        return sides[0][1] if len(sides) == 1 else Choice(sides)


def _same(first: Value, second: Value) -> bool:
    return first is second or (type(first) in (*NUMBERS, str) and is_atom(second) and same_constant(first, second))
