"""Python numbers that are not known while a function is traced: float arguments, and open sizes."""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, TypeAlias

import numpy as np

from . import polynomials
from .blocks import Holding
from .errors import TracingError
from .polynomials import Terms
from .threads import context_variable

# What each `Parameter`, and the name of each size, stands for in one call.
Bindings: TypeAlias = Mapping[Any, Any]

FreeSymbol: TypeAlias = "str | SymNumber"  # the name of a size, or a number that is supplied whole
COMPONENT = object()  # in bindings, the place of a parallel device's component

# While a function is traced: the conditions that it has branched on, each with the answer that it was given.
assumptions: ContextVar[list[tuple[SymNumber, bool]] | None] = context_variable("gputensor.assumptions", None)

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep, "<gputensor.jit>"  # our files, and the code that we write


Line: TypeAlias = tuple[str, int]
_blamed: ContextVar[Line | None] = context_variable("gputensor.line", None)


def blamed(line: Line | None) -> Holding[Line | None]:
    """For work that a line asked for earlier, such as its gradient."""
    return Holding(_blamed, line or _blamed.get())


def blame(line: Line) -> None:
    """The same, for the rest of this context, where the stack is not that of the user's code."""
    _blamed.set(line)


def users_line() -> Line:
    """The innermost file and line on the stack that is not ours, unless another is `blamed`."""
    if (line := _blamed.get()) is not None:
        return line
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def is_ours(line: Line) -> bool:
    return line[0].startswith(_OURS)


def tracing_error(problem: str, cure: str) -> TracingError:
    return TracingError("{}, at {}:{}. {}".format(problem, *users_line(), cure))


def shape_depends_on_values(name: str) -> TracingError:
    return tracing_error(
        f"the shape that {name} gives depends on values, which are not known while a function is traced",
        "Keep the shape fixed with gt.where, or do this step outside the compiled function",
    )


_Operation: TypeAlias = Callable[[Any, Any], Any]  # on Python numbers of any kind, or symbolic ones


def _arithmetic(function: _Operation) -> tuple[_Operation, _Operation]:
    def forward(self: SymNumber, other: object) -> SymNumber:
        return Derived(function, self, other) if _is_number(other) else NotImplemented

    def reflected(self: SymNumber, other: object) -> SymNumber:
        return Derived(function, other, self) if _is_number(other) else NotImplemented

    return forward, reflected


_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge)


def _is_number(x: object) -> bool:
    return x.on_host if isinstance(x, SymNumber) else type(x) in (bool, int, float, complex)


class Surrogate:
    """Takes the place of a value of the type `kind` in a trace."""

    __slots__ = ()
    kind: type

    def _original(self) -> object:
        """That value, if it is known."""
        return self


class SymNumber(Surrogate):
    """A Python number that each call supplies. Arithmetic on it is done by Python, on the host, at each call."""

    kind: type
    on_host = True  # if not, the device computes it, and it does its own arithmetic

    def operand(self, dtype: Any, device: Any) -> Any:
        """One that is not `on_host`, as a 0-d tensor."""
        raise NotImplementedError

    def evaluate(self, bindings: Bindings) -> Any:
        raise NotImplementedError

    def free_symbols(self) -> Iterable[FreeSymbol]:
        """The keys that it needs in the bindings."""
        raise NotImplementedError

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)

    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __lt__, __le__, __gt__, __ge__ = (_arithmetic(compare)[0] for compare in _COMPARISONS)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, float)` takes the branch that it takes eagerly."""
        return float if self.kind is float else type(self)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> SymNumber:
        return self

    def __abs__(self) -> SymNumber:
        return Derived(abs, self)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        if "|" in repr(self):
            raise tracing_error(
                f"one number is needed, but {self!r} differs between the components of a parallel device",
                "Shard evenly, or unpack the tensor and do this step on each component",
            )
        raise tracing_error(
            f"the value of {self!r} is needed, but it may differ from call to call",
            "Give that size in the TensorSpec, or use gputensor's functions",
        )

    __bool__ = __float__ = __int__ = __index__ = __complex__ = __round__ = __array__ = _refuse
    __eq__: Any = _refuse
    __hash__ = object.__hash__


class Parameter(SymNumber):
    """A number that a compiled function is given. Whatever its kind, it comes as a float."""

    def __init__(self, name: str, kind: type = float) -> None:
        self._name, self.kind = name, kind

    def evaluate(self, bindings: Bindings) -> Any:
        if self not in bindings:
            raise tracing_error(f"{self!r} is used after its function was traced", "Return it from the function")
        return bindings[self]

    def free_symbols(self) -> Iterable[FreeSymbol]:
        return (self,)

    def __repr__(self) -> str:
        return self._name


class Setting(SymNumber):
    """An object's float attribute, which each call reads afresh."""

    kind = float

    def __init__(self, owner: object, name: str) -> None:
        self.owner, self.name = owner, name

    def evaluate(self, bindings: Bindings) -> Any:
        if self in bindings:
            return bindings[self]
        return float(getattr(self.owner, self.name)) if assumptions.get() is None else self

    def free_symbols(self) -> Iterable[FreeSymbol]:
        return ()

    def __repr__(self) -> str:
        return f"{type(self.owner).__name__}.{self.name}"


class Derived(SymNumber):
    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self.function, self.arguments = function, arguments
        kinds = {x.kind if isinstance(x, SymNumber) else type(x) for x in arguments}
        self.kind = complex if complex in kinds else float if float in kinds or function is operator.truediv else int
        if function is complex:
            self.kind = complex
        if function in _COMPARISONS or (kinds == {bool} and function in (operator.and_, operator.or_)):
            self.kind = bool

    def evaluate(self, bindings: Bindings) -> Any:
        return self.function(*resolve(self.arguments, bindings))

    def free_symbols(self) -> Iterable[FreeSymbol]:
        return free_symbols(self.arguments)

    def __repr__(self) -> str:
        return f"{self.function.__name__}({', '.join(map(repr, self.arguments))})"


def _terms(size: object) -> Terms | None:
    return size.terms if isinstance(size, Symbol) else ({(): size} if size else {}) if isinstance(size, int) else None


def _polynomial(terms: Terms) -> Any:
    kept = polynomials.limited(terms)
    if not any(kept):
        return kept.get((), 0)
    if all("|" in name for names in kept for name in names) and list(kept.values()) != [1] * (
        len(next(iter(kept))) == 1
    ):
        columns = {name: Symbol(name).sizes for names in kept for name in names}
        places = range(len(next(iter(columns.values()))))
        return varying(
            [sum(math.prod((columns[x][at] for x in names), start=n) for names, n in kept.items()) for at in places]
        )
    result = object.__new__(Symbol)
    result.terms = kept
    return result


def varying(sizes: Sequence[int]) -> Any:
    """The size that has these values in the components of a parallel device. Its name spells them, as in `3|2`."""
    return sizes[0] if len(set(sizes)) == 1 else Symbol("|".join(map(str, sizes)))


def _by_component(function: _Operation, first: object, second: object) -> list[Any] | None:
    """The function of two numbers in each component, if one of them varies between components."""
    count = max(len(x.sizes) if type(x) is Symbol else 0 for x in (first, second))
    if not count or free_symbols((first, second)):
        return None
    return [function(*resolve((first, second), {COMPONENT: place})) for place in range(count)]


def exact_quotient(dividend: object, divisor: object) -> Any:
    """The quotient of two sizes if it is whole whatever they stand for, and None if not."""
    if type(dividend) is int and type(divisor) is int:
        return None if dividend % divisor else dividend // divisor
    if same(dividend, divisor):
        return 1
    if found := _by_component(lambda a, b: exact_quotient(a, b) if b else None, dividend, divisor):
        return None if None in found else varying(found)
    above, below = _terms(dividend), _terms(divisor)
    found_terms = None if above is None or below is None else polynomials.exact_quotient(above, below)
    return None if found_terms is None else _polynomial(found_terms)


def _floor_quotient(dividend: object, divisor: object) -> Any:
    if found := _by_component(operator.floordiv, dividend, divisor):
        return varying(found)
    return _polynomial(polynomials.floor_quotient(_terms(dividend) or {}, _terms(divisor) or {}))


def has_quotients(size: object) -> bool:
    return type(size) is Symbol and polynomials.has_compounds(size.terms)


def larger(first: int, second: int) -> int:
    """The larger of two sizes. Unlike `max`, it assumes nothing."""
    gap = first - second
    return second + (gap + abs(gap)) // 2


def smaller(first: int, second: int) -> int:
    return first + second - larger(first, second)


def surely(least: int, size: int) -> bool:
    """Whether a size can be shown to be at least another, whatever the names in them stand for."""
    return gap >= 0 if isinstance(gap := size - least, int) else polynomials.is_size(gap.terms)


def _ordering(compare: _Operation) -> Callable[[Symbol, object], bool]:
    def method(self: Symbol, other: Any) -> bool:
        """Answers as for large sizes, and has each call check that its own sizes agree."""
        if answers := _by_component(compare, self, other):
            return _agreed(self, answers)
        if _terms(other) is None and not issubclass(type(other), float):
            self._refuse()
        gap, level = (self, other) if _terms(other) is None else (self - other, 0)
        if isinstance(gap, int):
            return bool(compare(gap, 0))
        if type(level) is int:
            for sign in (1, -1):
                if surely(int(compare(0, 0) != compare(sign, 0)), sign * gap):
                    return bool(compare(sign, 0))
        if polynomials.has_compounds(gap.terms):
            found = {compare(value, level) for value in polynomials.at_large_sizes(gap.terms)}
        else:
            found = {compare(n, 0) for factors, n in gap.terms.items() if factors}
        if len(found) != 1:
            self._refuse()
        return assumed(Derived(compare, self, other), found.pop())

    return method


def _agreed(size: Symbol, answers: list[bool]) -> bool:
    if len(set(answers)) > 1:
        raise ValueError(f"this would go differently in each component, whose sizes are {size!r}; shard evenly")
    return answers[0]


def _at_large_sizes(size: Symbol) -> bool:
    """Whether it is other than 0."""
    if not polynomials.has_compounds(size.terms):
        return True
    if len(found := set(map(bool, polynomials.at_large_sizes(size.terms)))) != 1:
        size._refuse()
    return found.pop()


def assumed(condition: SymNumber, answer: bool) -> bool:
    if (made := assumptions.get()) is not None:
        made.append((condition, answer))
    return answer


class Symbol(SymNumber):
    """A polynomial in named sizes, such as `2*n + 1`, and in floor quotients of such polynomials.

    A comparison answers as for large sizes that differ, and each call must then agree with it. Code that is right
    whatever the answer, as a shape rule or a shortcut is, asks `same` instead.
    """

    kind = int

    def __init__(self, name: str) -> None:
        self.terms: Terms = {(name,): 1}

    @property
    def sizes(self) -> list[int]:
        """Its value in each component of a parallel device. For an open size, none."""
        names = next(iter(self.terms))
        return list(map(int, names[0].split("|"))) if names and "|" in names[0] else []

    def evaluate(self, bindings: Bindings) -> Any:
        if sizes := self.sizes:
            return sizes[bindings[COMPONENT]] if COMPONENT in bindings else self
        return polynomials.evaluate(self.terms, bindings)

    def free_symbols(self) -> Iterable[FreeSymbol]:
        return () if self.sizes else list(polynomials.names(self.terms))

    def __add__(self, other: object) -> Any:
        theirs = _terms(other)
        return super().__add__(other) if theirs is None else _polynomial(polynomials.total(self.terms, theirs))

    def __mul__(self, other: object) -> Any:
        if (theirs := _terms(other)) is None:
            return super().__mul__(other)
        return _polynomial(polynomials.times(self.terms, theirs))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self + -other if _is_number(other) else NotImplemented

    def __rsub__(self, other: object) -> Any:
        return -self + other

    def __floordiv__(self, other: object) -> Any:
        return super().__floordiv__(other) if _terms(other) is None else _floor_quotient(self, other)

    def __rfloordiv__(self, other: object) -> Any:
        return super().__rfloordiv__(other) if _terms(other) is None else _floor_quotient(other, self)

    def __mod__(self, other: Any) -> Any:
        return super().__mod__(other) if _terms(other) is None else self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return super().__rmod__(other) if _terms(other) is None else other - other // self * self

    def __divmod__(self, other: object) -> tuple[Any, Any]:
        return self // other, self % other

    def __abs__(self) -> Any:
        if sizes := self.sizes:
            return varying(list(map(abs, sizes)))
        return 2 * _polynomial(polynomials.positive_part(self.terms)) - self

    __lt__, __le__, __gt__, __ge__ = map(_ordering, _COMPARISONS)

    def __bool__(self) -> bool:  # type: ignore[override]
        if self.sizes:
            return _agreed(self, [size != 0 for size in self.sizes])
        return assumed(Derived(bool, self), _at_large_sizes(self))

    def __eq__(self, other: object) -> bool:
        other = other.item() if isinstance(other, np.number) else other
        if not _is_number(other):
            return NotImplemented
        if isinstance(gap := self - other, int):
            return not gap
        if answers := _by_component(operator.eq, self, other):
            return _agreed(self, answers)
        if isinstance(other, SymNumber) and type(other) is not Symbol:
            self._refuse()
        if type(gap) is Symbol and (surely(1, gap) or surely(1, -gap)):  # type: ignore[arg-type]
            return False
        return assumed(Derived(operator.eq, self, other), type(gap) is Symbol and not _at_large_sizes(gap))

    def __hash__(self) -> NoReturn:
        self._refuse()  # a dict would not find the entry for the size that this stands for

    def __repr__(self) -> str:
        return polynomials.spelled(self.terms)


def structure(value: object) -> object:
    """A key for a size, or for nested tuples with sizes in them, that equals another only if they are the `same`."""
    if isinstance(value, tuple):
        return tuple(map(structure, value))
    return frozenset(value.terms.items()) if type(value) is Symbol else value


def same(first: object, second: object) -> bool:
    """Whether two sizes or shapes are equal whatever their symbols stand for. Unlike `==`, it assumes nothing."""
    try:
        hash((first, second))  # the quickest way to learn that there is no symbol
    except TracingError:
        return structure(first) == structure(second)
    return first == second


def resolve(value: Any, bindings: Bindings) -> Any:
    """An attribute, or a shape, with what its symbolic numbers stand for."""
    if isinstance(value, SymNumber):
        return value.evaluate(bindings)
    if type(value) is tuple:
        return tuple([resolve(each, bindings) for each in value])
    if type(value) is dict:
        return {key: resolve(each, bindings) for key, each in value.items()}
    if type(value) is slice:
        return slice(*resolve((value.start, value.stop, value.step), bindings))
    return value


def settings_in(value: Any) -> list[Setting]:
    parts = value.arguments if type(value) is Derived else value.values() if type(value) is dict else value
    if type(value) is Setting:
        return [value]
    return [each for part in parts for each in settings_in(part)] if type(value) in (Derived, dict, tuple) else []


def is_symbolic(value: Any) -> bool:
    """Whether an attribute, or a dict of them, needs resolving."""
    parts = value.values() if type(value) is dict else value if type(value) is tuple else ()
    return isinstance(value, SymNumber) or any(map(is_symbolic, parts))


def free_symbols(value: Any) -> list[FreeSymbol]:
    """The keys that `resolve` needs for this."""
    if isinstance(value, SymNumber):
        return list(value.free_symbols())
    if type(value) in (tuple, dict, slice):
        parts = value.values() if type(value) is dict else (value.start, value.stop) if type(value) is slice else value
        return [symbol for part in parts for symbol in free_symbols(part)]
    return []
