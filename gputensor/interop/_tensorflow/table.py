"""The table from TensorFlow's ops to functions.

A function takes the op's inputs by position, lists of them flattened, and returns a value or a tuple of them. Its
keyword-only parameters are the attributes that it heeds, by their own names. A node that gives any other attribute a
value besides its default is refused, unless the operands imply it or it is `HARMLESS`.

A variable is its tensor, since no op here writes to one. A constant of strings is a NumPy array.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from ..._core.containers import Tree

Ints: TypeAlias = Sequence[int]
F = TypeVar("F", bound=Callable[..., Tree])

# They say how to run an op, or repeat what tracing finds out. The types of all results are checked.
HARMLESS = {
    "Tout",
    "dtype",
    "element_dtype",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "output_shapes",
    "parallel_iterations",
    "summarize",
    "use_cudnn_on_gpu",
    "validate_indices",
}


class Function(NamedTuple):
    """An attribute that is a function.

    Attributes:
        unchanged: The places where it returns the very value that it was given.
    """

    run: Callable[[Sequence[Tree]], list[Tree]]
    unchanged: frozenset[int]


class Entry(NamedTuple):
    """A function, and what it takes.

    Attributes:
        parameters: Besides attributes, `model` is the `Model` that is being traced.
        types: Those that it may meet although no tensor has them.
        unpacked: The places of the vectors that it takes as lists, since only some of their elements may be constant.
    """

    function: Callable[..., Tree]
    parameters: frozenset[str]
    types: Sequence[str]
    unpacked: Ints


TABLE: dict[str, Entry] = {}
OPAQUE = ("resource", "string", "variant")


def op(*names: str, types: Sequence[str] = (), unpacked: Ints = ()) -> Callable[[F], F]:
    """Enters a function in the table."""

    def enter(function: F) -> F:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
        TABLE.update(dict.fromkeys(names, Entry(function, keywords, types, unpacked)))
        return function

    return enter
