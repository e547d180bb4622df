"""Conditions on values that only the device knows, as binary decision diagrams. Equal ones are one object."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable

from ..._core.tensor import Tensor

_ages = itertools.count()
now = _ages.__next__  # an age that is greater than that of any test so far


class Test:
    """A 0-d boolean tensor that never changes."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.age = tensor, now()
        self._made: dict[tuple[Predicate, Predicate], Predicate] = {}

    def choosing(self, high: Predicate, low: Predicate) -> Predicate:
        """`high` where it holds, and `low` elsewhere. Their tests must be older."""
        if high is low:
            return high
        if (high, low) not in self._made:
            self._made[high, low] = Predicate((self, high, low))
        return self._made[high, low]


class Predicate:
    """The newest test is at the root, so that adding one to a long path takes one step."""

    __slots__ = ("_conjunctions", "_negation", "parts")

    def __init__(self, parts: tuple[Test, Predicate, Predicate] | None = None) -> None:
        self.parts = parts
        self._negation: Predicate | None = None
        self._conjunctions: dict[Predicate, Predicate] = {}

    def __bool__(self) -> bool:
        """Whether it can hold."""
        return self is not FALSE

    def __invert__(self) -> Predicate:
        if self.parts is None:
            return FALSE if self else TRUE
        if self._negation is None:
            test, high, low = self.parts
            self._negation = test.choosing(~high, ~low)
            self._negation._negation = self
        return self._negation

    def __and__(self, other: Predicate) -> Predicate:
        if self is other or self.parts is None:
            return other if self else FALSE
        if other.parts is None or other.parts[0].age > self.parts[0].age:
            return other & self
        if other not in self._conjunctions:
            test, high, low = self.parts
            other_high, other_low = other.parts[1:] if other.parts[0] is test else (other, other)
            self._conjunctions[other] = test.choosing(high & other_high, low & other_low)
        return self._conjunctions[other]

    def __or__(self, other: Predicate) -> Predicate:
        return ~(~self & ~other)

    def implies(self, other: Predicate) -> bool:
        return self is other or not self & ~other


TRUE, FALSE = Predicate(), Predicate()


def holds(tensor: Tensor) -> Predicate:
    return Test(tensor).choosing(TRUE, FALSE)


def either(predicates: Iterable[Predicate]) -> Predicate:
    return functools.reduce(operator.or_, predicates, FALSE)
