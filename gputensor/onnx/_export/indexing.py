"""Reading and writing at indices, and joining."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._core import dtypes
from ..._core.op import OPS
from ..._core.scalar import select
from ..._core.shapes import Shape, Spec
from ..._core.symbolic import same
from ..._core.tensor import Tensor
from ..._jit.control import scan
from ..._ops import basic, indexing, views
from . import arrays, scalars
from .builder import Builder, Inexpressible, Wire
from .table import expansion, rule

_REDUCTIONS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}
_FIRST_WITH_EXTREMES = 18  # the opset that lets a scatter keep the largest or the smallest


@rule(basic.empty, by_parts=True)
def _empty(b: Builder, result: Spec, sample: Wire, shape: Shape) -> Wire:
    return arrays.full(b, 0, *result)


@rule(basic.assign, by_parts=True)
def _assign(b: Builder, result: Spec, target: Wire, value: Wire) -> Wire:
    return arrays.expand(b, value, result.shape)


@expansion(indexing.set_element)
def _set_element(target: Tensor, value: Tensor, key: views.Key) -> None:
    basic.assign(views.index.dispatch((target,), {"key": key}), value)


@rule(indexing.concat, by_parts=True)
def _concat(b: Builder, result: Spec, *pieces: Wire, axis: int) -> Wire:
    return arrays.concat(b, pieces, axis)


def _gathered(b: Builder, x: Wire, indices: Sequence[Wire], axis: int) -> Wire:
    if not indices[1:]:
        return arrays.take(b, x, indices[0], axis)
    shape, end = indexing.index_shape(indices), axis + len(indices)
    front = arrays.permute(b, x, [*range(axis, end), *range(axis), *range(end, x.ndim)])
    places = arrays.stack(b, [arrays.expand(b, each, shape) for each in indices])
    found = b.op("GatherND", front, places, shape=(*shape, *front.shape[len(indices) :]))
    rest = len(shape) + axis
    return arrays.permute(b, found, [*range(len(shape), rest), *range(len(shape)), *range(rest, found.ndim)])


@rule(indexing.gather, by_parts=True)
def _gather(b: Builder, result: Spec, x: Wire, *indices: Wire, axis: int) -> Wire:
    return _gathered(b, x, indices, axis)


def _scattered(b: Builder, target: Wire, places: Wire, value: Wire, reduction: str | None) -> Wire:
    """Along the middle one of three axes. ONNX Runtime's ScatterND would let threads race for a repeated place."""
    places = arrays.expand(b, arrays.reshape(b, places, (1, *places.shape, 1)), value.shape)
    how = {"reduction": reduction} if reduction else {}
    return b.op("ScatterElements", target, places, value, shape=target.shape, dtype=None, axis=1, **how)


def _last_turns(b: Builder, places: Wire, count: int) -> Wire:
    """For each of a vector of places, the position of the last that is the same."""
    if b.opset < _FIRST_WITH_EXTREMES:
        raise Inexpressible(f"before opset {_FIRST_WITH_EXTREMES}")
    turns, last = arrays.numbering(b, places.shape), arrays.full(b, 0, (count,), dtypes.int64)
    return arrays.take(b, b.op("ScatterElements", last, places, turns, shape=(count,), reduction="max"), places, 0)


@rule(indexing.scatter)
def _scatter(
    b: Builder, result: Spec, target: Wire, value: Wire, *indices: Wire, axis: int, combine: str | None, unique: bool
) -> Wire | None:
    is_extreme, end = combine in ("maximum", "minimum"), axis + len(indices)
    if combine and combine not in _REDUCTIONS:
        return None
    if is_extreme and (b.opset < _FIRST_WITH_EXTREMES or target.dtype == dtypes.uint64):
        return None
    if arrays.is_empty(shape := indexing.index_shape(indices)):
        return target
    # Reading the places' numbers checks each index, and counts the negative ones from the end.
    places = _gathered(b, arrays.numbering(b, target.shape[axis:end]), indices, 0)
    outer, count, inner = map(math.prod, (target.shape[:axis], target.shape[axis:end], target.shape[end:]))
    places, is_uniform = arrays.reshape(b, places, (turns := math.prod(shape),)), not value.shape
    value = arrays.expand(b, value, (*target.shape[:axis], *shape, *target.shape[end:]))
    flat, value = arrays.reshape(b, target, (outer, count, inner)), arrays.reshape(b, value, (outer, turns, inner))
    if not (combine or unique or is_uniform or same(turns, 1)):  # ONNX does not say which of two writes is kept
        value = arrays.take(b, value, _last_turns(b, places, count), 1)
    found = _scattered(b, flat, places, value, combine and _REDUCTIONS[combine])
    if is_extreme and dtypes.is_inexact(target.dtype):
        old, new = (scalars.apply(b, lambda x: x != x, each) for each in (flat, value))
        found = scalars.apply(b, lambda nan, x: select(nan, math.nan, x), _scattered(b, old, places, new, "add"), found)
    return arrays.reshape(b, found, target.shape)


@expansion(indexing.scatter)
def _scatter_in_turn(
    target: Tensor, value: Tensor, *indices: Tensor, axis: int, combine: str | None, unique: bool
) -> None:
    if target.dtype.kind == "c" and combine in (None, "add"):
        for imaginary in (False, True):
            parts = (views.part.dispatch((x,), {"imaginary": imaginary}) for x in (target, basic.copy(value)))
            indexing.scatter(*parts, *indices, axis=axis, combine=combine, unique=unique)
        return
    shape, outer, inner = indexing.index_shape(indices), target.shape[:axis], target.shape[axis + len(indices) :]
    values = views.reshaped(
        views.spread(basic.copy(value), (*outer, *shape, *inner)), (*outer, math.prod(shape), *inner)
    )
    places = [views.reshaped(views.spread(basic.copy(x), shape), (math.prod(shape),)) for x in indices]

    def turn(state: Tensor, row: Sequence[Tensor]) -> tuple[Tensor, None]:
        new = OPS[str(combine)](indexing.gather(state, *row[1:], axis=axis), row[0])
        indexing.scatter(state, new, *row[1:], axis=axis, combine=None, unique=True)
        return state, None

    basic.assign(target, scan(turn, target, [views.moved(values, axis, 0), *places])[0])
