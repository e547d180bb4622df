"""Sizes, and the ways to move a wire's elements. Any size may be open, and none may be taken to be above 0."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..._core import dtypes
from ..._core.dtypes import DType
from ..._core.polynomials import Compound, Terms
from ..._core.shapes import Shape
from ..._core.symbolic import Symbol, is_symbolic, larger, same
from .builder import Builder, Inexpressible, Wire

_BEFORE_ALL = -(2**63)  # where a slice that runs backwards ends, since -1 would mean the last element


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def is_empty(shape: Shape) -> bool:
    return any(same(size, 0) for size in shape)


def _factor(b: Builder, factor: str) -> Wire:
    if type(factor) is not Compound:
        if factor not in b.sizes:
            raise Inexpressible(f"with the size {factor}, which no input gives")
        return b.sizes[factor]
    first, *rest = (_polynomial(b, each) for each in factor.arguments)
    if not rest:
        return b.op("Max", first, b.constant(0))
    # Div rounds toward 0, so the remainder, which has the sign of the divisor, is taken off first.
    return b.op("Div", first if factor.is_size else b.op("Sub", first, b.op("Mod", first, *rest)), *rest)


def _polynomial(b: Builder, terms: Terms) -> Wire:
    products = []
    for factors, n in terms.items():
        wires = [_factor(b, each) for each in factors] + [b.constant(n)] * (n != 1 or not factors)
        products.append(functools.reduce(functools.partial(b.op, "Mul"), wires))
    return functools.reduce(functools.partial(b.op, "Add"), products or [b.constant(0)])


def size(b: Builder, n: object) -> Wire:
    """An integer or an open size, as an int64 scalar."""
    return _polynomial(b, n.terms) if type(n) is Symbol else b.constant(n)


def vector(b: Builder, sizes: Sequence[int]) -> Wire:
    pieces = []
    for is_open, group in itertools.groupby(sizes, is_symbolic):
        run = [*group]
        pieces += [reshape(b, size(b, n), (1,)) for n in run] if is_open else [b.constant(run)]
    return concat(b, pieces, 0) if pieces else b.constant([])


def reshape(b: Builder, x: Wire, shape: Shape) -> Wire:
    if same(x.shape, shape):
        return x
    if x.known is not None and not is_symbolic(shape):
        return b.constant(x.known.reshape(shape), x.dtype)
    if same(*(tuple(n for n in each if not same(n, 1)) for each in (x.shape, shape))):
        old, new = ([axis for axis, n in enumerate(each) if same(n, 1)] for each in (x.shape, shape))
        x = b.op("Squeeze", x, shape=tuple(n for n in shape if not same(n, 1)), axes=old) if old else x
        return b.op("Unsqueeze", x, shape=shape, axes=new) if new else x
    if all(type(n) is int and n for n in shape):
        return b.op("Reshape", x, vector(b, shape), shape=shape)
    return b.op("Reshape", x, vector(b, shape), shape=shape, allowzero=1)


def expand(b: Builder, x: Wire, shape: Shape) -> Wire:
    if same((1,) * (len(shape) - x.ndim) + x.shape, shape):
        return reshape(b, x, shape)
    return b.op("Expand", x, vector(b, shape), shape=shape)


def full(b: Builder, value: float, shape: Shape, dtype: DType) -> Wire:
    if is_empty(shape) and not is_symbolic(shape):
        return b.constant(np.zeros(shape), dtype)
    return expand(b, b.constant(value, dtype), shape)


def numbering(b: Builder, shape: Shape) -> Wire:
    """Each element's place, in C order."""
    count = math.prod(shape)
    return reshape(b, b.op("Range", b.constant(0), size(b, count), b.constant(1), shape=(count,)), shape)


def permute(b: Builder, x: Wire, axes: Sequence[int]) -> Wire:
    if list(axes) == sorted(axes):
        return x
    return b.op("Transpose", x, shape=tuple(x.shape[axis] for axis in axes), perm=list(axes))


def move(b: Builder, x: Wire, source: int, destination: int) -> Wire:
    order = [axis for axis in range(x.ndim) if axis != source]
    return permute(b, x, [*order[:destination], source, *order[destination:]])


def concat(b: Builder, pieces: Sequence[Wire], axis: int) -> Wire:
    pieces = [x for x in pieces if not same(x.shape[axis], 0)] or pieces[:1]
    shape = replaced(pieces[0].shape, axis, sum(x.shape[axis] for x in pieces))
    return b.op("Concat", *pieces, shape=shape, axis=axis) if pieces[1:] else pieces[0]


def stack(b: Builder, pieces: Sequence[Wire]) -> Wire:
    """Along a new last axis."""
    return concat(b, [reshape(b, x, (*x.shape, 1)) for x in pieces], pieces[0].ndim)


def take(b: Builder, x: Wire, index: Wire, axis: int) -> Wire:
    return b.op("Gather", x, index, shape=replaced(x.shape, axis, *index.shape), axis=axis)


def flip(b: Builder, x: Wire, axes: Sequence[int]) -> Wire:
    if not (axes := [axis for axis in axes if not same(x.shape[axis], 1)]):
        return x
    back, ends = b.constant([-1] * len(axes)), b.constant([_BEFORE_ALL] * len(axes))
    return b.op("Slice", x, back, ends, b.constant(axes), back, shape=x.shape)


def _from_end(place: int, whole: int) -> int:
    """A bound of a slice, as a constant if it is a fixed way from the end of an open axis."""
    if not is_symbolic(place) or is_symbolic(gap := place - whole):
        return place
    return gap if gap < 0 else -1 - _BEFORE_ALL


def cut(b: Builder, x: Wire, spans: Mapping[int, tuple[int, int, int]]) -> Wire:
    """For some axes, the elements at a start, a length and a step, all of which lie inside it."""
    shape = tuple(spans[axis][1] if axis in spans else n for axis, n in enumerate(x.shape))
    if is_empty(shape):
        return full(b, 0, shape, x.dtype)
    rows = []
    for axis, (start, length, step) in spans.items():
        low = start if step > 0 else start + (length - 1) * step
        if not same((low, length, abs(step)), (0, x.shape[axis], 1)):
            ends = (_from_end(n, x.shape[axis]) for n in (low, low + length * abs(step)))
            rows.append((*ends, axis, abs(step)))
    if rows:
        x = b.op("Slice", x, *(vector(b, column) for column in zip(*rows)), shape=shape)
    return flip(b, x, [axis for axis, span in spans.items() if span[2] < 0])


def paste(b: Builder, x: Wire, block: Wire, starts: Sequence[int]) -> Wire:
    """`x` with a block that lies inside it replaced."""
    for axis, (start, length, whole) in enumerate(zip(starts, block.shape, x.shape)):
        if not same(length, whole):
            before, inside, after = (
                cut(b, x, {axis: (low, count, 1)})
                for low, count in ((0, start), (start, length), (start + length, whole - start - length))
            )
            middle = paste(b, inside, block, replaced(tuple(starts), axis, 0))
            return concat(b, [before, middle, after], axis).spelled(x.shape)
    return block


def _pad(b: Builder, x: Wire, before: Sequence[int], after: Sequence[int]) -> Wire:
    if all(same(n, 0) for n in (*before, *after)):
        return x
    shape = tuple(map(sum, zip(before, x.shape, after)))
    return b.op("Pad", x, vector(b, [*before, *after]), shape=shape)


def window(b: Builder, x: Wire, starts: Sequence[int], shape: Shape) -> Wire:
    """A block of `x`, which is 0 beyond its ends."""
    before = [larger(-start, 0) for start in starts]
    after = [larger(start + n - whole, 0) for start, n, whole in zip(starts, shape, x.shape)]
    spans = {axis: (start + more, n, 1) for axis, (start, more, n) in enumerate(zip(starts, before, shape))}
    return cut(b, _pad(b, x, before, after), spans)


def ordered(b: Builder, x: Wire) -> Wire:
    """uint64 values as int64 ones in the same order. Others are as they were."""
    return b.op("Add", b.cast(x, dtypes.int64), b.constant(_BEFORE_ALL)) if x.dtype == dtypes.uint64 else x
