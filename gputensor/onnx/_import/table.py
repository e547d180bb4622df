"""The table from ONNX's ops to functions.

A function takes the op's inputs by position, with None for one that is left out, and its attributes by their own names.
What was an attribute in old opsets and an input in new ones is one parameter. It returns a value, or a tuple of them,
or `NotImplemented` to leave the case to the function that ONNX defines the op by. A sequence is a list.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from ..._api.generator import Generator
from ..._core.containers import Tree
from ..._core.dtypes import HostArray
from ..._core.tensor import Tensor

Ints: TypeAlias = Sequence[int]
Subgraph: TypeAlias = Callable[[Sequence[Tree]], list[Tree]]
F = TypeVar("F", bound=Callable[..., Tree])

LATEST = 29  # the last opset that the table was written against. A later version of an op may mean something else


class Call(NamedTuple):
    """What a function gets for its parameter `call`, if it has one.

    Attributes:
        wanted: For each output, whether the node has it.
        constant: Makes a tensor of an attribute's values.
        generator: For a node's `seed`, the generator that each call of the model draws from.
    """

    opset: int
    wanted: Sequence[bool]
    constant: Callable[[HostArray], Tensor]
    generator: Callable[[float | None], Generator]


class Entry(NamedTuple):
    function: Callable[..., Tree]
    parameters: frozenset[str]
    is_shaped_by_values: bool


TABLE: dict[str, Entry] = {}  # an op of another domain has that and a dot before its name


def op(*names: str, shaped_by_values: bool = False) -> Callable[[F], F]:
    """Enters a function in the table. One whose shapes depend on values can be in no graph, but the backend runs it."""

    def enter(function: F) -> F:
        parameters = frozenset(inspect.signature(function).parameters)
        TABLE.update(dict.fromkeys(names, Entry(function, parameters, shaped_by_values)))
        return function

    return enter
