"""Finds the values that follow from constants and shapes alone, such as the operand that gives a reshape its shape.

Other formats compute those as tensors. So do we, and then read the nodes that were traced for them. Where a value is
made of open sizes, it comes as an array of objects.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from .._api.conversion import asarray
from .._api.generator import locks_for
from .._core import dtypes
from .._core.device import cpu
from .._core.dispatch import untransformed
from .._core.dtypes import DType, HostArray
from .._core.errors import UnsupportedError
from .._core.op import Elementwise, View
from .._core.polynomials import TooComplicated
from .._core.shapes import Spec
from .._core.symbolic import Symbol, SymNumber, free_symbols, is_symbolic
from .._core.tensor import Tensor
from .._core.threads import context_variable
from .._ir import ir, replay
from .._ir.ir import INPUT, NUMBER, RESULT, Node
from .._ir.tracing import Trace, TracedArray
from .._ops import arithmetic, basic, indexing
from . import size_arithmetic
from .size_arithmetic import Inexact, Ratio

# The ops that only move elements, each with the operands that it takes them from.
_MOVES = {
    basic.copy: slice(None),
    basic.full: slice(None),
    basic.assign: slice(None),
    basic.where: slice(1, None),
    indexing.concat: slice(None),
    indexing.element: slice(1),
    indexing.gather: slice(1),
    indexing.set_element: slice(2),
    indexing.scatter: slice(2),
}
_LINEAR = (arithmetic.add, arithmetic.subtract, arithmetic.multiply, basic.astype)
_FEW, _UNKNOWN = 32, "?value "
_FOLDS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class NeedsValues(UnsupportedError):
    """A shape, an axis or the like depends on the values of a model's inputs."""


class Source(enum.IntEnum):
    """The least fixed thing that a value depends on."""

    CONSTANTS = 0
    WEIGHTS = 1
    INPUTS = 2


class Evaluator:
    """Remembers what it has found out about the nodes of one import.

    Attributes:
        weights: The identities of the tensors that training may change.
        fixed: The nodes whose values the importer has relied on.
        unrolls: Whether it is in a short loop, which had better be unrolled than assume anything of its counter.
    """

    def __init__(self) -> None:
        self.weights: set[int] = set()
        self.fixed: set[Node] = set()
        self.unrolls = False
        self._sources: dict[Node, Source] = {}
        self._seen: set[Node] = set()
        self._outside: dict[Node, Tensor] = {}
        self._values: dict[Node, Any] = {}

    def source(self, x: Tensor) -> Source:
        if type(x._array) is not TracedArray:
            return Source.INPUTS if locks_for([x]) else Source(id(x._root) in self.weights)
        trace = x._array.trace
        for node in ir.ancestry([wanted := trace.follow(x)], self._seen):
            self._sources[node] = self._source(trace, node)
        return self._sources[wanted]

    def _source(self, trace: Trace, node: Node) -> Source:
        if node.op is INPUT:
            x = next(x for x, own in reversed(trace.inputs) if own is node)
            if type(x._array) is TracedArray and x._array.trace is trace:
                return Source.INPUTS
            self._outside[node] = x
            return self.source(x)
        if node.op is NUMBER:
            value = node.attributes["value"]
            return Source.INPUTS if isinstance(value, SymNumber) and type(value) is not Symbol else Source.CONSTANTS
        if node.op is not RESULT and (node.op.crosses_devices or is_symbolic(dict(node.attributes))):
            return Source.INPUTS
        if isinstance(node.spec, Spec) and is_symbolic(node.shape):
            return Source.INPUTS
        return max((self._sources[each] for each in node.inputs), default=Source.CONSTANTS)

    def value(self, x: Tensor) -> HostArray | None:
        if self.source(x) is Source.INPUTS:
            return None
        if type(x._array) is not TracedArray:
            with untransformed():
                return x._read("import")
        for node in ir.ancestry([wanted := x._array.trace.follow(x)], self.fixed):
            try:
                self._values[node] = self._value(node, [self._values[each] for each in node.inputs])
            except (Inexact, TooComplicated, ZeroDivisionError):
                self._values[node] = None
        return self._values[wanted]  # type: ignore[no-any-return]

    def linear(self, x: Tensor) -> HostArray | None:
        """A few integers, with unknowns in place of those that depend on values, so that differences may be known."""
        if self.source(x) <= Source.WEIGHTS:
            return self.value(x)
        trace, found = x._array.trace, dict[Node, Any]()  # type: ignore[attr-defined]

        def value(node: Node, depth: int) -> Any:
            if self._sources[node] is Source.CONSTANTS:
                return self.value(trace.tensor(node))
            if is_symbolic(node.shape) or node.dtype.kind != "i" or math.prod(node.shape) > _FEW:
                return None
            if node not in found and depth and (isinstance(node.op, View) or node.op in (*_MOVES, *_LINEAR)):
                with contextlib.suppress(Inexact, TooComplicated):
                    found[node] = self._value(node, [value(each, depth - 1) for each in node.inputs])
            if found.get(node) is None:  # names stand for numbers from 0 up, and a difference of two for any
                names = (f"{_UNKNOWN}{id(node)} {place}" for place in range(math.prod(node.shape)))
                found[node] = _objects([Symbol(name) - Symbol(f"{name}'") for name in names], node.shape, node.dtype)
            return found[node]

        return value(trace.follow(x), _FEW)  # type: ignore[no-any-return]

    def _value(self, node: Node, operands: list[Any]) -> Any:
        if node.op is INPUT:
            return self.value(self._outside[node])
        if node.op is NUMBER:
            if isinstance(value := node.attributes["value"], np.ndarray):
                return value
            return _objects([size_arithmetic.converted(value, node.dtype)], (), node.dtype)
        if any(each is None for each in operands):
            return None
        if node.op is RESULT:
            return operands[0][node.attributes["place"]]
        is_open = [each.dtype == object for each in operands]
        if not any(is_open):
            return _computed(node, operands)
        places = range(len(operands))[slice(None) if isinstance(node.op, View) else _MOVES.get(node.op, slice(0))]
        if not node.attributes.get("combine") and all(n in places for n, each in enumerate(is_open) if each):
            return _moved(node, operands, places)
        return _arithmetic(node, operands)


def _computed(node: Node, operands: Sequence[HostArray]) -> Any:
    with untransformed():
        found = replay.evaluate(node, [asarray(np.array(each), device=cpu()) for each in operands], {})
        return found._read("import") if isinstance(found, Tensor) else [each._read("import") for each in found]


def _objects(elements: Sequence[Any], shape: tuple[int, ...], dtype: DType) -> HostArray:
    """An array of the dtype itself, if none of the elements is open."""
    if not any(is_symbolic(tuple(x) if isinstance(x, Ratio) else x) for x in elements):
        return np.array([x.above / x.below if isinstance(x, Ratio) else x for x in elements], dtype).reshape(shape)
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def _moved(node: Node, operands: list[HostArray], places: range) -> HostArray:
    """Runs the op on the elements' numbers."""
    pool: list[Any] = []
    for place in places:
        numbers = np.arange(len(pool), len(pool) + operands[place].size).reshape(operands[place].shape)
        pool += operands[place].ravel().tolist()
        operands[place] = numbers
    return _objects([pool[n] for n in _computed(node, operands).ravel()], node.shape, node.dtype)


def _elements(x: HostArray) -> list[size_arithmetic.Element]:
    return list(map(size_arithmetic.element, x.ravel().tolist()))


def _arithmetic(node: Node, operands: Sequence[HostArray]) -> HostArray:
    dtype = node.inputs[-1].dtype
    if node.op.name in _FOLDS and operands[0].size:
        combine, axes = size_arithmetic.rule(_FOLDS[node.op.name], node.dtype), node.attributes["axes"]
        lines = np.moveaxis(operands[0], axes, range(-len(axes), 0)).reshape(int(np.prod(node.shape)), -1)
        parts = ([size_arithmetic.converted(x, node.dtype) for x in _elements(line)] for line in lines)
        return _objects([functools.reduce(combine, each) for each in parts], node.shape, node.dtype)
    if not isinstance(node.op, Elementwise):
        raise Inexact
    if node.op is basic.astype:
        function: Any = functools.partial(size_arithmetic.converted, dtype=node.dtype)
    else:
        function = size_arithmetic.rule(node.op.name, dtype)
    columns = [_elements(np.broadcast_to(each, node.shape)) for each in operands]
    return _objects(list(map(function, *columns)), node.shape, node.dtype)


evaluator: ContextVar[Evaluator | None] = context_variable("gputensor.evaluator", None)


def value(x: Tensor, most: Source = Source.CONSTANTS) -> HostArray | None:
    """Its value, if that is known before the model is called and depends on nothing less fixed than `most`."""
    own = evaluator.get() or Evaluator()
    found = own.value(x) if own.source(x) <= most else None
    is_float = found is not None and found.dtype == object and dtypes.is_inexact(x.dtype)
    return None if is_float else found


def constant(x: Tensor) -> Any:
    """The one number in a tensor, if it is the same at every call. Otherwise None."""
    found = value(x) if not is_symbolic(x.shape) and x.size == 1 else None
    return None if found is None or found.dtype == object else found.item()


def numbers(x: Tensor | Sequence[float] | float, what: str) -> list[Any]:
    """The elements of an operand that the model's shapes depend on, or of an attribute. Ints may be open sizes."""
    if not isinstance(x, Tensor):
        return list(x) if isinstance(x, Sequence) else [x]
    if (found := value(x, Source.WEIGHTS)) is None:
        raise NeedsValues(f"its {what} must follow from constants and shapes, but depends on values or on rounding")
    return found.ravel().tolist()


def bounds(starts: Tensor | Sequence[int], stops: Tensor | Sequence[int]) -> list[tuple[int | None, int]]:
    """The start and the stop of each slice. If they depend on values but its length does not, None and that length."""
    own = evaluator.get() or Evaluator()
    found = [own.linear(x) if isinstance(x, Tensor) else np.array(x) for x in (starts, stops)]
    is_known: Callable[[object], bool] = lambda x: not any(str(name).startswith(_UNKNOWN) for name in free_symbols(x))
    if found[0] is not None and found[1] is not None:
        pairs = list(zip(found[0].ravel().tolist(), found[1].ravel().tolist(), strict=True))
        if all(
            is_known(stop) if is_known(start) else not own.unrolls and is_known(stop - start) for start, stop in pairs
        ):
            return [(start, stop) if is_known(start) else (None, stop - start) for start, stop in pairs]
    raise NeedsValues("its length must follow from constants and shapes, but depends on values or on rounding")


def number(x: Tensor | float, what: str) -> Any:
    if len(found := numbers(x, what)) != 1:
        raise ValueError(f"its {what} must be one number, not {len(found)}")
    return found[0]
