"""What the front end computes with: Python's own objects, traced tensors, and stand-ins for all else."""

from __future__ import annotations

import enum
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from ..._core.device import Device
from ..._core.symbolic import Surrogate, SymNumber, users_line
from ..._core.tensor import Tensor
from .predicates import Predicate

Value: TypeAlias = Any  # any object of the user's program, or a stand-in for one
Keywords: TypeAlias = Mapping[str, Value]
Alternatives: TypeAlias = Sequence[tuple[Predicate, Value]]

MISSING: Value = object()  # what an unbound variable or an absent key holds
NO_KEYWORDS: Keywords = types.MappingProxyType({})
NUMBERS = (bool, int, float, complex)
_SINGLETONS = (type(None), type(...), type(NotImplemented))
_FACTS = (np.finfo, np.iinfo, type(sys.float_info), type(sys.version_info), types.GenericAlias, types.UnionType)
_ATOMS = frozenset((*NUMBERS, *_SINGLETONS, *_FACTS, type(np.s_), str, bytes, range, Device))


# These are not `Exception`s, so that no handler of the library or of the user can take one for an error of its own.


class Unsupported(BaseException):
    """The function does something that cannot be compiled.

    Args:
        reason: A clause, such as "it calls open".
        final: Whether to give up even if this is on a path that may never run.
    """

    def __init__(self, reason: str, *, final: bool = False) -> None:
        self.reason, self.final, self.line = reason, final, users_line()

    def __str__(self) -> str:
        return "{}, at {}:{}".format(self.reason, *self.line)


class Split(BaseException):
    """Asks for the instruction to run twice: where the predicate holds, and where it does not."""

    def __init__(self, predicate: Predicate) -> None:
        self.predicate = predicate


class Raised(BaseException):
    """Plain Python would raise this error here, so the user's handlers may see it."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Abandoned(BaseException):
    """Every path through a call has been given up."""


class StandIn(Surrogate):
    """Native code that is given one by mistake cannot use it, and so cannot get a wrong answer from it.

    Attributes:
        kind: The type of what it stands for.
    """

    kind: type
    what = "a value that is not known until the function runs"

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Unsupported(f"it needs {self.what}")

    __bool__ = __len__ = __iter__ = __getitem__ = __index__ = __float__ = __complex__ = __array__ = _refuse
    __format__ = __reduce_ex__ = _refuse
    __repr__: Any = _refuse
    __lt__: Any = _refuse
    __gt__ = __le__ = __ge__ = __lt__
    __eq__: Any = _refuse
    __hash__: Any = _refuse


class Varying(StandIn):
    """A number or a string that the host works out before each run, and keeps in the variable `name`.

    Attributes:
        value: What it is in the call that is being read.
        is_drawn: Whether it comes from a random generator or a clock, so that no two calls are likely to agree.
    """

    def __init__(self, name: str, value: Value, is_drawn: bool) -> None:
        self.name, self.value, self.kind, self.is_drawn = name, value, type(value), is_drawn
        self.symbol: SymNumber | None = None


@dataclass(eq=False)
class Call:
    """A call that the host makes after each run that took the path."""

    path: Predicate
    function: Callable[..., object]
    arguments: Sequence[Value]
    keywords: Keywords


class Late(StandIn):
    """The result of such a call: the text of a tensor, say.

    Attributes:
        example: The result for arguments like these, which gives its type and shows that the call is valid.
    """

    what = "text or a time that is known only after the function has run"

    def __init__(self, call: Call, example: Value) -> None:
        self.call, self.example, self.kind = call, example, type(example)


class Choice(StandIn):
    """One of several values, after paths have met. The predicates exclude each other."""

    what = "a value that depends on which branch was taken"

    def __init__(self, alternatives: Alternatives) -> None:
        self.alternatives = alternatives


class NumPyArray(StandIn):
    """An array or a scalar of NumPy's own, which is traced as a tensor on the CPU."""

    what = "the values of a NumPy array"

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.kind = tensor, tensor.dtype.type if tensor._is_scalar else np.ndarray


class Masked(StandIn):
    """`full[mask]`, where `mask` covers the first axes. Elementwise ops and reductions need not know its length.

    Attributes:
        gathered: The tensor itself, once something has needed it and the mask has turned out to be constant.
    """

    what = "a selection whose shape depends on values"

    def __init__(self, full: Tensor, mask: Tensor, kind: type) -> None:
        self.full, self.mask, self.kind = full, mask, kind
        self.gathered: Tensor | NumPyArray | None = None


class Extent(NamedTuple):
    """The length of an axis, and the most that it can be. A window has that size except at the ends."""

    length: int | Tensor
    size: int
    is_window: bool = False

    def on(self, device: Device) -> Extent:
        return self if isinstance(self.length, int) else self._replace(length=self.length.to_device(device))


class Span(NamedTuple):
    """A slice of an axis, or with no extent an index. It is in range."""

    start: Tensor
    extent: Extent | None
    step: int = 1


class Section(StandIn):
    """A view of `base` that the device finds. Each axis has a span, or None if it is whole.

    Attributes:
        axes: Those of the base that it keeps.
        source: The array and the key that gave it.
    """

    what = "a slice whose length depends on values"
    source: tuple[Value, Value] = (None, None)

    def __init__(self, base: Tensor, spans: Sequence[Span | None], kind: type) -> None:
        self.base, self.spans, self.kind = base, spans, kind
        self.axes = [axis for axis, span in enumerate(spans) if span is None or span.extent is not None]
        self.is_ragged = any(type(each.length) is not int for each in self.extents)

    @property
    def extents(self) -> list[Extent]:
        own = ((self.spans[axis], self.base.shape[axis]) for axis in self.axes)
        return [span.extent if span and span.extent else Extent(size, size) for span, size in own]


class Intrinsic(StandIn):
    """A callable that the front end carries out itself, such as a method of a stand-in."""

    kind = types.MethodType

    def __init__(self, function: Callable[..., Value], *arguments: Value) -> None:
        self.function, self.arguments = function, arguments


def kind_of(value: Value) -> type:
    kind = type(value)
    return value.kind if issubclass(kind, (StandIn, SymNumber)) and kind is not Choice else kind


def is_atom(value: Value) -> bool:
    """Whether it never changes and has no parts that may, so that native code can be trusted with it."""
    kind = type(value)
    if kind in _ATOMS or issubclass(kind, (np.number, np.bool_, np.dtype, type, enum.Enum)):
        return True
    return issubclass(kind, SymNumber) and value.on_host  # an open size, or a number made of some


def is_constant(value: Value) -> bool:
    kind = type(value)
    if kind is tuple or kind is frozenset:
        return all(map(is_constant, value))
    return is_constant((value.start, value.stop, value.step)) if kind is slice else is_atom(value)


def same_constant(first: Value, second: Value) -> bool:
    """Unlike `==`, it tells 1 from 1.0 and 0.0 from -0.0, and a NaN is itself."""
    if (kind := type(first)) is not type(second):
        return False
    return bool(first == second) if kind in (int, str, bytes, frozenset) else repr(first) == repr(second)


def name_of(function: Callable[..., object]) -> str:
    owner = getattr(function, "__self__", None) if type(function) is types.BuiltinFunctionType else None
    module = getattr(function, "__module__", None) or getattr(owner, "__name__", None)
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__qualname__)
    return f"{module}.{name}" if isinstance(module, str) and module != "builtins" else str(name)
