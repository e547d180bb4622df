"""Containers, numbers and attributes as JSON. What JSON lacks is an object with one key, which names its kind."""

from __future__ import annotations

import builtins
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._core import containers, dtypes, fields
from .._core.containers import Tree
from .._core.errors import FormatError
from .._core.scalar import Fault
from .._core.symbolic import Derived, Setting, SymNumber
from .limits import Allowance

Json: TypeAlias = Any  # as it was parsed, and not yet validated
Encoded: TypeAlias = "bool | int | str | Sequence[Encoded] | Mapping[str, Encoded] | None"
T = TypeVar("T")

DEEPEST = 64
_FUNCTIONS: dict[str, Any] = {"abs": abs, "bool": bool, "complex": complex} | {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "and_", "or_")
}
_ERRORS = {name: x for name, x in vars(builtins).items() if isinstance(x, type) and issubclass(x, Exception)} | {
    "LinAlgError": np.linalg.LinAlgError
}
_DTYPES = {*(dtype.name for dtype in dtypes.STANDARD), "float16", "bfloat16"}


class _Unsavable(TypeError):
    """A value of a kind that no file can hold."""


def expect(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise FormatError(f"{what} must be of type {kind.__name__}, not {value!r:.60}")
    return value


def pick(items: Sequence[T], place: object, what: str) -> T:
    """An item of a list. Only earlier ones are there yet, so this also rules out cycles."""
    if type(place) is not int or not 0 <= place < len(items):
        raise FormatError(f"it refers to {what} {place!r:.20}, which is missing or comes later, as in a cycle")
    return items[place]


def encode(value: Tree, other: Callable[[object], Encoded], depth: int = 0) -> Encoded:
    """`other` has the first turn with all but plain values, and returns None for what it does not know."""
    kind = type(value)
    if value is None or type(value) is bool or (type(value) is int and abs(value) < 1 << 53):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # the text of a NumPy string or an enum's member too
    if depth >= DEEPEST:
        raise ValueError(f"save: containers may be nested {DEEPEST} deep, and must not contain themselves")
    if (known := other(value)) is not None:
        return known

    def each(items: Iterable[Tree]) -> list[Encoded]:
        return [encode(item, other, depth + 1) for item in items]

    if kind in (int, float):
        return {kind.__name__: repr(value)}
    if kind is complex:
        return {"complex": each((value.real, value.imag))}
    if kind is slice:
        return {"slice": each((value.start, value.stop, value.step))}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if kind is Fault:
        return {"fault": [value.error.__name__, value.message]}
    if kind is Derived:
        return {"derived": [value.function.__name__, *each(value.arguments)]}
    if kind is Setting:
        return encode(value.evaluate({}), other)
    if isinstance(value, (tuple, list)):
        return each(value) if isinstance(value, list) else {"tuple": each(value)}
    if (whole := containers.children(value, static=fields.never)) is not None:
        needed, pairs = containers.children(value) or {}, []
        for pair in whole.items():
            try:
                pairs.append(each(pair))
            except _Unsavable:
                if pair[0] in needed:  # a static field, such as a function, is for the program to supply again
                    raise
        return {"dict": pairs}
    cure = "make a graph of it with gputensor.trace" if callable(value) else "only tensors, graphs, numbers and strings"
    raise _Unsavable(f"save: cannot save a {kind.__name__}: {cure}")


def decode(
    data: Json, other: Callable[[str, Json], object], allowance: Allowance, depth: int = 0, keyed: int = 0
) -> Tree:
    """`other` is given the kinds that are not known here. Malformed data may raise any of Python's usual errors.

    `keyed` is the length of the keys that lead here, which a graph joins to name each of its arguments.
    """
    allowance.spend(1 + keyed // 8, "values")
    if data is None or type(data) in (bool, int, str):
        return data
    if depth >= DEEPEST:
        raise FormatError(f"a value is nested more than {DEEPEST} deep")

    def each(items: Json) -> list[Tree]:
        items = expect(items, list, "a container's items")
        return [decode(item, other, allowance, depth + 1, keyed + 4) for item in items]

    if type(data) is list:
        return each(data)
    ((kind, content),) = expect(data, dict, "a value").items()
    match kind, content:
        case "int" | "float", str():
            return (int if kind == "int" else float)(content)
        case "complex", [_, _]:
            return complex(*(expect(part, float, "a part of a complex number") for part in each(content)))
        case "slice", [_, _, _]:
            return slice(*each(content))
        case "dtype", str() if content in _DTYPES:
            return dtypes.as_dtype(content)
        case "fault", [str(error), str(message)]:
            return Fault(_ERRORS[error], message)
        case "derived", [str(name), *rest] if len(rest) == 1 + (name not in ("abs", "bool")):
            arguments = each(rest)
            if all(isinstance(argument, (SymNumber, int, float, complex)) for argument in arguments):
                return Derived(_FUNCTIONS[name], *arguments)
        case "tuple", list():
            return tuple(each(content))
        case "dict", list():
            keys = each([key for key, _ in content])
            # Python takes quadratic time over keys that were chosen to have one hash.
            allowance.spend(sum(count * count for count in Counter(map(hash, keys)).values()), "keys")
            return {
                key: decode(item, other, allowance, depth + 1, keyed + len(str(spelled)))
                for key, (spelled, item) in zip(keys, content)
            }
    return other(kind, content)
