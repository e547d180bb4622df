"""Sums of series, for the special functions' scalar forms and gradient rules."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from typing import TypeVar

from .._core.scalar import Value, lift
from .._core.tensor import Tensor

Variable = TypeVar("Variable", Value, Tensor)


def polynomial(x: Variable, coefficients: Sequence[float | Fraction]) -> Variable:
    """There are two or more coefficients, which start with the constant."""
    result = x * float(coefficients[-1]) + float(coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        result = result * x + float(coefficient)
    return result


def chebyshev(t: Value, coefficients: Sequence[float]) -> Value:
    """By Clenshaw's recurrence."""
    twice, last, before = t + t, lift(coefficients[-1], t.dtype), lift(0, t.dtype)
    for coefficient in coefficients[-2:0:-1]:
        last, before = twice * last + (coefficient - before), last
    return t * last - before + coefficients[0]
