"""The algebra of open sizes: polynomials with whole coefficients, in names that stand for numbers from 0 up.

Floor division and clipping at 0 give `Compound` factors. Each has one spelling as far as is practical, since two sizes
count as the same only if their terms are.
"""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

Terms: TypeAlias = dict[tuple[str, ...], int]  # the coefficient of each product of factors, none of them 0

MOST_TERMS = 64
_LONGEST = 2000  # of a compound factor's spelling, which nesting can double
_MOST_STEPS = 48  # of a proof


class Compound(str):
    """A factor that is a function of polynomials: "floordiv" of two, or the "max" of one and 0. Its text spells it."""

    function: Literal["floordiv", "max"]
    arguments: tuple[Terms, ...]
    is_size: bool  # whether it is never negative

    def __new__(cls, function: Literal["floordiv", "max"], *arguments: Terms) -> Compound:
        text = f"max({spelled(arguments[0])}, 0)" if function == "max" else "//".join(map(_bracketed, arguments))
        if len(text) > _LONGEST:
            raise TooComplicated
        self = super().__new__(cls, text)
        self.function, self.arguments = function, arguments
        self.is_size = function == "max" or all(map(is_size, arguments))
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.function, *self.arguments

    def __eq__(self, other: object) -> bool:  # a name may be spelled alike
        return type(other) is Compound and str.__eq__(self, other) and self.arguments == other.arguments

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class TooComplicated(ValueError):
    def __str__(self) -> str:
        return "an open size has become too large or too complicated to keep track of"


def _is_bare(terms: Terms) -> bool:
    return is_constant(terms) or (list(terms.values()) == [1] and [*map(type, *terms)] == [str])


def _bracketed(terms: Terms) -> str:
    return spelled(terms) if _is_bare(terms) else f"({spelled(terms)})"


def _order(factors: tuple[str, ...]) -> tuple[int, tuple[str, ...]]:
    """The leading term sorts first. Multiplying by a term keeps this order, as long division needs."""
    return -len(factors), factors


def spelled(terms: Terms) -> str:
    def product(factors: tuple[str, ...], n: int) -> str:
        is_alone = n == 1 and len(factors) == 1
        parts = [f"({x})" if type(x) is Compound and x.function != "max" and not is_alone else x for x in factors]
        return "-" * (n < 0) + "*".join(parts if abs(n) == 1 and parts else (str(abs(n)), *parts))

    text = " + ".join(product(factors, terms[factors]) for factors in sorted(terms, key=_order))
    return text.replace("+ -", "- ") or "0"


def collected(terms: Iterable[tuple[Iterable[str], int]]) -> Terms:
    totals: Counter[tuple[str, ...]] = Counter()
    for factors, n in terms:
        totals[tuple(sorted(factors))] += n
    return {factors: n for factors, n in totals.items() if n}


def limited(terms: Terms) -> Terms:
    if len(terms) > MOST_TERMS or any(len(factors) > MOST_TERMS or abs(n) >> 63 for factors, n in terms.items()):
        raise TooComplicated
    return terms


def total(*parts: Terms) -> Terms:
    return collected(term for part in parts for term in part.items())


def times(first: Terms, second: Terms | int) -> Terms:
    other = {(): second} if isinstance(second, int) else second
    return collected((a + b, p * q) for a, p in first.items() for b, q in other.items())


def is_constant(terms: Terms) -> bool:
    return not any(terms)


def names(terms: Terms) -> Iterator[str]:
    for factors in terms:
        for factor in factors:
            if type(factor) is Compound:
                yield from (name for argument in factor.arguments for name in names(argument))
            else:
                yield factor


def has_compounds(terms: Terms) -> bool:
    return any(type(factor) is Compound for factors in terms for factor in factors)


def evaluate(terms: Terms, bindings: Mapping[Any, Any]) -> Any:
    """The names may stand for ints, or for anything else that has their arithmetic."""

    def value(factor: str) -> Any:
        if type(factor) is not Compound:
            return bindings[factor]
        first, *rest = (evaluate(argument, bindings) for argument in factor.arguments)
        return first // rest[0] if rest else (first + abs(first)) // 2

    return sum(math.prod(map(value, factors), start=n) for factors, n in terms.items())


def at_large_sizes(terms: Terms) -> Iterator[int]:
    """Its values for a few choices of large sizes that differ, with each name in turn the largest."""
    given = sorted(set(names(terms)))[:8]
    for turn in range(8 * len(given)):
        bindings = {
            name: (1 << 40 if name == given[turn // 8] else 1 << 24) + zlib.crc32(f"{place} {turn}".encode()) % 5040
            for place, name in enumerate(sorted(set(names(terms))))
        }
        try:
            yield evaluate(terms, bindings)
        except ZeroDivisionError:
            continue


def is_size(terms: Terms) -> bool:
    """Whether it can be shown that it is never negative."""
    return _is_size(terms, iter(range(_MOST_STEPS)))


def _is_size(terms: Terms, steps: Iterator[int]) -> bool:
    compounds = [factor for factors in terms for factor in factors if type(factor) is Compound]
    if all(n > 0 for n in terms.values()) and all(each.is_size for each in compounds):
        return True
    if not compounds or len(terms) > MOST_TERMS or next(steps, None) is None:
        return False
    # It is rest + slope * factor. Put a bound in place of the outermost factor, by the slope's sign.
    factor = max(compounds, key=len)
    if any(factors.count(factor) > 1 for factors in terms):
        return False
    rest = {factors: n for factors, n in terms.items() if factor not in factors}
    slope = {tuple(x for x in factors if x != factor): n for factors, n in terms.items() if factor in factors}
    rises = _is_size(slope, steps)
    if not rises and not _is_size(times(slope, -1), steps):
        return False
    if rises and factor.is_size and _is_size(rest, steps):
        return True
    if factor.function == "max":
        return _is_size(total(rest, times(slope, factor.arguments[0])), steps) and (rises or _is_size(rest, steps))
    dividend, divisor = factor.arguments
    if not is_constant(divisor):
        return False
    slack: Terms = {(): divisor[()] - 1}
    bound = total(dividend, times(slack, -1)) if rises else dividend
    return _is_size(total(times(rest, divisor), times(slope, bound), slack), steps)


def exact_quotient(dividend: Terms, divisor: Terms) -> Terms | None:
    if not divisor:
        return None
    lead, quotient = min(divisor, key=_order), Terms()
    while dividend:
        first = min(dividend, key=_order)
        if Counter(lead) - Counter(first) or dividend[first] % divisor[lead] or len(quotient) > MOST_TERMS:
            return None
        step = collected([((Counter(first) - Counter(lead)).elements(), dividend[first] // divisor[lead])])
        quotient, dividend = total(quotient, step), total(dividend, times(times(step, divisor), -1))
    return quotient


def floor_quotient(dividend: Terms, divisor: Terms) -> Terms:
    if not divisor:
        raise ZeroDivisionError("an open size is divided by zero")
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if not is_constant(divisor):
        return {(Compound("floordiv", dividend, divisor),): 1}
    if (by := divisor[()]) < 0:
        return floor_quotient(times(dividend, -1), {(): -by})
    whole = collected((factors, n // by) for factors, n in dividend.items())
    left = collected((factors, n % by) for factors, n in dividend.items())
    if is_constant(left):
        return whole
    for factors, n in left.items():  # (a//b + c)//d is (a + b*c)//(b*d)
        if n == 1 and len(factors) == 1 and type(inner := factors[0]) is Compound and inner.function == "floordiv":
            above, below = inner.arguments
            if is_constant(below):
                others = {key: each for key, each in left.items() if key != factors}
                return total(whole, floor_quotient(total(above, times(others, below)), times(below, by)))
    common = math.gcd(by, *(n for factors, n in left.items() if factors))
    left = collected((factors, n // common) for factors, n in left.items())
    if common > 1:
        return total(whole, floor_quotient(left, {(): by // common}))
    return total(whole, {(Compound("floordiv", left, {(): by}),): 1})


def positive_part(terms: Terms) -> Terms:
    """The larger of it and 0."""
    if is_size(terms):
        return terms
    if is_size(negated := times(terms, -1)):
        return {}
    if terms[min(terms, key=_order)] < 0:
        return total(terms, positive_part(negated))
    common = math.gcd(*terms.values())
    return {(Compound("max", {factors: n // common for factors, n in terms.items()}),): common}
