"""A kernel: expressions over input elements, with an optional fold. Each backend has a renderer for it.

Shapes and strides are no part of a kernel, so a new shape compiles nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from .._core import layout, scalar
from .._core.dtypes import DType
from .._core.layout import Strides
from .._core.op import Attributes, Elementwise, Fold
from .._core.scalar import Scalar
from .._core.shapes import Shape, Shaped

AttributeItems: TypeAlias = tuple[tuple[str, Hashable], ...]  # an op's attributes, as part of a cache's key


class Folding(NamedTuple):
    """How states are merged. The sources "left" and "right" are two states; `finish` reads "left"."""

    combine: tuple[Scalar, ...]
    finish: Scalar


class Kernel:
    """`results` are the outputs, or under a fold the state that stands for one element.

    A kernel may hold the "reduce" values that `rows.folded` makes. Its last `per_row` results are then one to a row.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[DType],
        results: Sequence[Scalar],
        folding: Folding | None = None,
        per_row: int = 0,
    ) -> None:
        self.name, self.inputs, self.results, self.folding = name, tuple(inputs), tuple(results), folding
        self.per_row = per_row
        self.values = scalar.in_order(part for result in results for part in scalar.parts(result))
        self.guarded = {value.detail[0] for value in self.values if value.instruction == "input" and value.arguments}
        self.positional = any(value.instruction == "position" for value in self.values)


class _Structure(tuple[Hashable, ...]):
    kernel: Kernel


@functools.lru_cache(maxsize=1024)
def _first_with(structure: _Structure) -> Kernel:
    return structure.kernel


def interned(kernel: Kernel) -> Kernel:
    """An equal kernel that was seen before, if there is one, so that what was compiled for it is found."""
    places = {value: place for place, value in enumerate(kernel.values)}
    values = tuple((v.instruction, v.dtype, v.detail, *map(places.get, v.arguments)) for v in kernel.values)
    results = tuple(tuple(map(places.get, scalar.parts(result))) for result in kernel.results)
    structure = _Structure((kernel.name, kernel.inputs, kernel.per_row, values, results))
    structure.kernel = kernel
    return _first_with(structure)


class Placement(NamedTuple):
    """Where an operand lies in its array, in bytes. A number that is passed by value has no strides."""

    offset: int
    strides: Strides | None
    dtype: DType


class Loops(NamedTuple):
    """What a fused kernel runs over."""

    shape: Shape
    operands: tuple[Placement, ...]  # the inputs, then the results
    row: tuple[int, int] | None  # the loop that is reduced, and the length of a piece of it
    fresh: tuple[Shape | None, ...]  # for each result that needs new memory, its shape
    band: tuple[int, int] | None = None  # another loop, and how many of its rows each `rows.banded` result combines


def sources(name: str, dtypes: Sequence[DType]) -> tuple[Scalar, ...]:
    return tuple(scalar.source(name, index, dtype) for index, dtype in enumerate(dtypes))


def elementwise(op: Elementwise, arrays: Sequence[Shaped], attributes: Attributes) -> Kernel:
    key = tuple((name, None if name == "shape" else value) for name, value in attributes.items()) if attributes else ()
    return _elementwise(op, tuple([array.dtype for array in arrays]), key)


@functools.lru_cache(maxsize=4096)
def _elementwise(op: Elementwise, dtypes: tuple[DType, ...], attributes: AttributeItems) -> Kernel:
    return Kernel(op.name, dtypes, [op.expression(*sources("input", dtypes), **dict(attributes))])


@functools.lru_cache(maxsize=4096)
def fold(op: Fold, source: DType, result: DType) -> Kernel:
    state = op.start(scalar.source("input", 0, source), result)
    left, right = (sources(side, [part.dtype for part in state]) for side in ("left", "right"))
    return Kernel(op.name, [source], state, Folding(op.combine(left, right), scalar.convert(op.finish(left), result)))


class Space(NamedTuple):
    """The loops that visit every element, outermost first, and each operand's stride in each."""

    shape: Shape
    strides: tuple[Strides, ...]


def space(shape: Shape, strides: Sequence[Strides]) -> Space:
    """The fewest loops, and at least one, that visit the elements in the same order."""
    sizes: list[int] = []
    steps: list[Strides] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        step = tuple(each[axis] for each in strides)
        if sizes and all(outer == inner * size for outer, inner in zip(steps[-1], step)):
            sizes[-1], steps[-1] = sizes[-1] * size, step
        else:
            sizes.append(size)
            steps.append(step)
    return Space(tuple(sizes), tuple(zip(*steps))) if sizes else Space((1,), ((0,),) * len(strides))


def broadcast_space(shape: Shape, operands: Sequence[tuple[Shape, Strides]]) -> Space:
    return space(shape, [layout.broadcast_strides(own, strides, shape) for own, strides in operands])
