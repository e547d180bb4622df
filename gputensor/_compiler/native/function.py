"""What a native function is made of, whichever processor runs it: control flow, memory, and loops over elements."""

from __future__ import annotations

import abc
import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from ..._core import backend, scalar
from ..._core.dtypes import DType, int64
from ..._core.op import Fold
from ..._core.scalar import Complex, Scalar, Value
from ..._core.shapes import Shape, Spec
from ..._ir.ir import Node
from . import arrays
from .arrays import Address, Buffer, Extents, Index, Memory

# Each temporary array has a place of its own in the workspace, so a function with many large ones would hold too much.
_ROOMY, _MOST_COPIES = 1 << 28, 12

State: TypeAlias = tuple[Scalar, ...]
Stores: TypeAlias = Sequence[tuple[Address, Scalar]]
Block: TypeAlias = "contextlib.AbstractContextManager[None]"
OnlyWhile: TypeAlias = Callable[[Value], None]  # leaves a loop unless the condition holds


class NotNative(Exception):
    """The program needs something that only the usual kernels can do."""


class Room(Protocol):
    """Memory whose size is not known until the function runs."""

    def reserve(self, size: Value) -> None: ...

    def buffer(self) -> Buffer:
        """It holds until the next `reserve`."""


class Reduce(NamedTuple):
    """For each value of the `outer` counters, a state is combined over the `inner` ones, finished and stored."""

    op: Fold
    state: State
    outer: Sequence[Value]
    inner: Sequence[Value]
    finish: Callable[[State], Scalar]
    address: Address

    @property
    def parts(self) -> list[Value]:
        return parts_of(self.state)

    @property
    def neutral(self) -> list[Value]:
        numbers = self.op.neutral(self.state[0].dtype)
        return parts_of([scalar.literal(each, own.dtype) for each, own in zip(numbers, self.state)])

    def of(self, parts: Sequence[Value]) -> State:
        left = iter(parts)
        return tuple(Complex(next(left), next(left)) if isinstance(x, Complex) else next(left) for x in self.state)

    def combined(self, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
        return parts_of(self.op.combine(self.of(first), self.of(second)))


def parts_of(elements: Sequence[Scalar]) -> list[Value]:
    return [part for each in elements for part in scalar.parts(each)]


class Function(abc.ABC):
    """Its operands are a workspace, and then what `run` is given, in order.

    Attributes:
        lines: Its text so far.
        scopes: The values that each enclosing block has computed, by their structure.
        node: The one that is being written.
        workspace: Its size in bytes.
        calls: The nodes that Python runs for it.
        may_not_end: Whether it has a loop that goes on until a condition fails.
    """

    lines: list[str]

    def __init__(self) -> None:
        self.scopes: list[dict[Hashable, Value]] = [{}]
        self.node: Node | None = None
        self.workspace, self._largest = 0, 0
        self.calls: list[Node] = []
        self.may_not_end = False

    # Memory.

    @abc.abstractmethod
    def operand(self, place: int, offset: int = 0) -> Buffer: ...

    @abc.abstractmethod
    def allocate(self, shape: Shape, dtype: DType) -> Buffer: ...

    @abc.abstractmethod
    def register(self) -> Buffer:
        """For one int64, which is 0 when the function starts."""

    @abc.abstractmethod
    def room(self) -> Room: ...

    def _reserved(self, size: int) -> int:
        """The offset of so many new bytes in the workspace."""
        offset, self._largest = self.workspace, max(self._largest, size)
        if offset > _ROOMY + _MOST_COPIES * self._largest:
            raise NotNative
        self.workspace += -(-size // 64) * 64 + 64  # so that sets of the cache differ
        return offset

    # Statements.

    @abc.abstractmethod
    def _evaluated(self, values: Sequence[Value]) -> list[str]:
        """Their names, once they have been computed."""

    def fixed(self, element: Scalar) -> Scalar:
        """Its present value, which later writes do not change."""
        parts = scalar.parts(element)
        moving = [x for x in parts if x.instruction not in ("literal", "known")]
        names = dict(zip(moving, self._evaluated(moving)))
        found = [arrays.known(names[x], x.dtype) if x in names else x for x in parts]
        return Complex(*found) if len(found) > 1 else found[0]

    @abc.abstractmethod
    def store(self, stores: Stores) -> None:
        """As if all at once."""

    @abc.abstractmethod
    def copy(self, target: Address, source: Address, size: Value) -> None:
        """So many bytes, which do not overlap."""

    @abc.abstractmethod
    def fill(self, address: Address, element: Scalar, counters: Sequence[Value]) -> None:
        """Stores the element for each value of the counters, in any order. The last has the shortest stride."""

    @abc.abstractmethod
    def reduce(self, reduce: Reduce) -> None: ...

    def call(self, node: Node, memories: Sequence[Memory], extents: Sequence[Extents]) -> None:
        """Has a library run an op. The memories are its operands and then its results."""
        raise NotNative

    # Control flow.

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Of code that may not run, whose values what follows it cannot use."""
        self.scopes.append({})
        yield
        self.scopes.pop()

    @abc.abstractmethod
    def when(self, condition: Value, *, is_rare: bool = False) -> Block: ...

    @abc.abstractmethod
    def repeating(self, work: int = 0) -> contextlib.AbstractContextManager[OnlyWhile]:
        """Each turn does about so much work, which says how often to look for Ctrl-C."""

    @abc.abstractmethod
    def loops(self, counters: Sequence[Value]) -> Block:
        """The counters take each of their values in order."""

    # When it is whole.

    @abc.abstractmethod
    def source(self) -> str: ...

    def check(self, operands: int, writes: bool) -> None:
        """Raises `NotNative` if it cannot be run with so many operands, or cannot write to its inputs."""

    @abc.abstractmethod
    def run(
        self,
        inputs: Sequence[backend.Array],
        written: Sequence[int],
        results: Sequence[Spec],
        extras: Sequence[backend.Array],
    ) -> Sequence[backend.Array]:
        """Gives the results, which it allocates."""


class Variable:
    """An int64 that changes. It is 0 when the function starts."""

    def __init__(self, function: Function) -> None:
        self._function, self.memory = function, arrays.dense(function.register(), (), int64)

    def get(self) -> Value:
        return self._function.fixed(arrays.loaded(self.memory.address([]), int64, None))  # type: ignore[no-any-return]

    def set(self, value: Value | int) -> Variable:
        self._function.store([(Address(self.memory.buffer, Index()), scalar.lift(value, int64))])
        return self


def count_of(counters: Sequence[Value]) -> int:
    """The most turns that loops over them take."""
    return math.prod(each.detail.most for each in counters)
