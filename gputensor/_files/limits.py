"""Bounds the time and memory that a file's description can take, by counting the work before it is done."""

from __future__ import annotations

from collections.abc import Iterable

from .._core.errors import FormatError
from .._core.polynomials import Compound
from .._core.shapes import Shape
from .._core.symbolic import Symbol

MOST_VALUES = 2_000_000  # in one JSON text
MOST_WORK = 25_000_000  # a unit is under a microsecond, or a few bytes
NODE = 100


class LimitError(FormatError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}; if you trust its source, load it with trusted=True")
        self.problem = problem


class Allowance:
    """What one load may still spend. That of a trusted file has no end."""

    def __init__(self, *, trusted: bool = False) -> None:
        self._trusted, self._left = trusted, MOST_WORK

    def spend(self, work: int, what: str) -> None:
        self._left -= work
        if self._left < 0 and not self._trusted:
            raise LimitError(f"it has too many or too complicated {what} to check in good time")

    def admit(self, text: str, what: str) -> None:
        """Parsing JSON can take 30 times its size. Every value but the first follows one of these characters."""
        if (count := sum(map(text.count, ",[{"))) > MOST_VALUES and not self._trusted:
            raise LimitError(f"{what} has up to {count} values, and the limit is {MOST_VALUES}")
        self.spend(count, "values")


def _factor_work(factor: str) -> int:
    """Comparing a quotient takes a proof, or trying it at several sizes."""
    return len(factor) * (256 if type(factor) is Compound else 1)


def size_work(size: object) -> int:
    """The length of an open size, spelled out. A known one has none."""
    if type(size) is not Symbol:
        return 0
    return sum(max(1, len(names)) + sum(map(_factor_work, names)) // 32 for names in size.terms)


def shapes_work(shapes: Iterable[Shape]) -> int:
    """What a shape rule may do with these: at worst it multiplies their sizes, one at a time."""
    return sum((1 + len(shape)) * (1 + sum(map(size_work, shape))) for shape in shapes)
