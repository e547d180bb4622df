"""One reading of a function: what every part of the front end shares, and the table of operations that it knows."""

from __future__ import annotations

import abc
import contextlib
import enum
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..._core.tensor import Tensor
from ..._ir.tracing import Trace
from . import folding, origins
from .heap import Heap, base_of
from .numbers import Computed
from .outside import Outside
from .paths import Paths
from .predicates import Predicate
from .values import (
    MISSING,
    NO_KEYWORDS,
    Choice,
    Keywords,
    NumPyArray,
    Raised,
    Split,
    StandIn,
    Unsupported,
    Value,
    Varying,
    is_atom,
    kind_of,
)

Model: TypeAlias = Callable[..., Value]  # of a reading, and the arguments of the function that it stands for
M = TypeVar("M", bound=Model)
MODELS: dict[int | str, Model] = {}  # by the identity of a function, or the name of an operation of the bytecode


def model(*functions: object) -> Callable[[M], M]:
    def register(implementation: M) -> M:
        MODELS.update({each if isinstance(each, str) else id(each): implementation for each in functions})
        return implementation

    return register


def models(*functions: object) -> Callable[[M], M]:
    """For an implementation that serves several functions, and is told which after the reading."""

    def register(implementation: M) -> M:
        for each in functions:
            model(each)(functools.partial(_told, implementation, each))
        return implementation

    return register


def _told(implementation: Model, function: object, r: Reading, /, *args: Value, **kwargs: Value) -> Value:
    return implementation(r, function, *args, **kwargs)


class Mode(enum.Enum):
    LENIENT = enum.auto()  # a path that cannot be compiled is presumed rare, and left to plain Python
    STRICT = enum.auto()
    GRAPH = enum.auto()  # strict, and nothing runs on the host


class Place(NamedTuple):
    code: types.CodeType
    line: int
    globals: dict[str, Value]


class Reading(Paths, abc.ABC):
    """Its paths, its heap and what it has read of the outside.

    Args:
        varies_integers: Whether an integer that changes may be an index or a count that is found at run time.

    Attributes:
        counted_on_integers: Whether one has been.
        waits: Whether an error in an op must be known by the time that the call returns, even on a GPU.
        steps: How many instructions have been read.
        warnings_raise: Whether NumPy's would be errors, once that has mattered.
        originals: By the identity of what native code was given: it, and the value that it was made from.
    """

    def __init__(self, trace: Trace, outside: Outside, mode: Mode, varies_integers: bool) -> None:
        super().__init__(trace, outside)
        self.heap, self.mode, self.varies_integers = Heap(self), mode, varies_integers
        self.counted_on_integers = self.waits = False
        self.steps = 0
        self.warnings_raise: bool | None = None
        self.originals: dict[int, tuple[object, Value]] = {}
        self.forms: dict[int, tuple[Value, dict[int | None, int]]] = {}
        self.generators: dict[int, Value] = {}  # by their identity, copies of the random generators that were used
        self.functions: dict[int, types.FunctionType] = {}  # those that it has defined
        self.entered: dict[int, Predicate] = {}  # our context managers that are open

    @abc.abstractmethod
    def call(self, function: Value, args: Sequence[Value], kwargs: Keywords = NO_KEYWORDS) -> Value: ...

    @abc.abstractmethod
    def run(self, function: types.FunctionType, args: Sequence[Value], kwargs: Keywords) -> Value:
        """Reads a call of a Python function."""

    @abc.abstractmethod
    def places(self) -> list[Place]:
        """Where each function that is being read has got to, outermost first."""

    @abc.abstractmethod
    def is_handled(self) -> bool:
        """Whether a `try` or a `with` would see an error that was raised now."""

    @property
    def progress(self) -> int:
        """While this stays the same, what has been done can be done again."""
        return self.heap.changes + self.scope.trace.writes

    def defined(self, function: types.FunctionType) -> types.FunctionType:
        self.made(vars(function))
        self.functions[id(function)] = self.made(function)
        return function

    def truth(self, value: Value) -> Predicate:
        return MODELS["truth"](self, value)  # type: ignore[no-any-return]

    def present(self, value: Value) -> Value:
        """The value, of which it is known whether it is MISSING."""
        if type(value) is Choice and type(value := self.narrowed(value)) is Choice:
            for predicate, each in value.alternatives:
                if each is MISSING:
                    raise Split(predicate)
        return value

    def constant(self, value: Value, *, is_key: bool = False) -> Value:
        """A plain object that native code can be given. Later calls are guarded to have the same.

        Args:
            is_key: Whether it is only hashed and compared, so that it may be any object.
        """
        kind = type(value := self.single(value))
        if is_atom(value):
            return value
        if kind is Varying:
            return self.outside.fixed(value)
        if kind is Computed or kind is NumPyArray:
            if (found := folding.insisted(self.scope.trace, self.outside, value.tensor)) is not None:
                return found.item() if kind is Computed else found[()] if value.tensor._is_scalar else found
        elif kind is slice:
            return slice(*map(self.constant, (value.start, value.stop, value.step)))
        elif kind is frozenset:
            return value
        elif issubclass(kind, tuple):
            return tuple.__new__(kind, [self.constant(each, is_key=is_key) for each in tuple.__iter__(value)])
        elif kind is base_of(value):
            items = self.heap.contents(value)
            if issubclass(kind, dict):
                return kind([(key, self.constant(each)) for key, each in items.items()])
            return kind(items if kind is set else [*map(self.constant, items)])
        elif not issubclass(kind, (StandIn, Tensor)) and (is_key or kind is object):
            if value in self.outside:
                return self.outside.real(self.outside.pin(value))
            if not any("__hash__" in vars(each) for each in kind.__mro__[:-1]):
                return value
        if kind is Computed or kind is Tensor:
            raise Unsupported("it needs a tensor's value in Python")
        raise Unsupported(
            f"it needs {value.what}" if isinstance(value, StandIn) else f"it passes a {kind.__name__} to native code"
        )

    def _spelled(self, value: Value, varying: list[Varying]) -> tuple[str, Value]:
        """An expression for the value on each call, and what it is now."""
        kind = type(value := self.single(value))
        if kind is Varying:
            varying.append(value)
            return value.name, value.value
        if kind is tuple or kind is list:
            count, items = len(varying), value if kind is tuple else list(self.heap.contents(value))
            parts = [self._spelled(each, varying) for each in items]
            if len(varying) > count:
                return f"{kind.__name__}([{', '.join(text for text, _ in parts)}])", kind(now for _, now in parts)
        return self.outside.script.constant(now := self.constant(value)), now

    def spelled_call(
        self, function: str, args: Sequence[Value], kwargs: Keywords
    ) -> tuple[str, list[Value], dict[str, Value], list[Varying]]:
        """The text of a call, its present arguments and keywords, and the varying values among those."""
        varying: list[Varying] = []
        given = [self._spelled(each, varying) for each in args]
        named = {name: self._spelled(each, varying) for name, each in kwargs.items()}
        texts = [text for text, _ in given]
        texts += [f"**{{{self.outside.script.constant(name)}: {text}}}" for name, (text, _) in named.items()]
        now = {name: value for name, (_, value) in named.items()}
        return f"{function}({', '.join(texts)})", [value for _, value in given], now, varying

    def host(self, function: Callable[..., Value], args: Sequence[Value], kwargs: Keywords = NO_KEYWORDS) -> Value:
        """Calls a pure function: now, if its arguments are constants, and otherwise before each run."""
        if not kwargs and all(type(each) is int for each in args):  # most arithmetic in loops
            with contextlib.suppress(ArithmeticError, ValueError):
                if type(found := function(*args)) in (int, bool):
                    return found
        text, given, named, varying = self.spelled_call(self.outside.script.constant(function), args, kwargs)
        is_numpys = isinstance(function, np.ufunc) or origins.is_numpys(function)
        try:
            if any(isinstance(each, (np.generic, np.ndarray)) for each in given) or is_numpys:
                with np.errstate(all="raise", under="ignore"):  # a warning would be given only this once
                    result = function(*given, **named)
            else:
                result = function(*given, **named)
        except FloatingPointError:
            raise Unsupported("NumPy warns of a floating-point error") from None
        except (ArithmeticError, LookupError, ValueError, AttributeError, TypeError) as error:
            if type(error).__module__ == "gputensor":
                raise
            for each in varying:
                self.outside.fixed(each)
            raise Raised(error) from None
        if varying:
            return self.outside.derive(text, result, any(each.is_drawn for each in varying))
        return result if is_atom(result) else self.made(result)

    def form(self, value: Value) -> dict[int | None, int]:
        """An integer as a sum of multiples of others, which are given by their identity, and of 1, which is None."""
        return {None: value} if type(value) is int else self.forms.setdefault(id(value), (value, {id(value): 1}))[1]

    def distance(self, start: Value, stop: Value) -> int | None:
        """`stop - start`, if that is a constant."""
        first, second = self.form(start), self.form(stop)
        gaps = {term: second.get(term, 0) - first.get(term, 0) for term in (*first, *second)}
        return None if any(gap for term, gap in gaps.items() if term is not None) else gaps.get(None, 0)

    def index(self, value: Value) -> int:
        return self.constant(self.call(operator.index, [value]))  # type: ignore[no-any-return]


def describe(value: Value) -> str:
    return kind_of(value).__name__
