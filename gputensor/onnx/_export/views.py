"""Views, which in ONNX are copies, and the way back from a changed view to its base."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._core import dtypes
from ..._core.dtypes import DType
from ..._core.op import Attributes, View
from ..._core.shapes import Shape, Spec
from ..._core.symbolic import is_symbolic, same
from ..._ops import basic, indexing, numpy_extras, views
from ..._ops.views import Key
from . import arrays, scalars
from .builder import Builder, Inexpressible, Parts, Wire
from .table import RULES, rule


@rule(views.alias, views.stop_gradient, basic.transfer, by_parts=True)
def _unchanged(b: Builder, result: Spec, x: Wire, **_: object) -> Wire:
    return x


def _named(b: Builder, result: Spec, operands: Sequence[Parts], attributes: Attributes) -> Parts:
    (x,), name = operands, attributes["name"]
    return tuple(map(b.named, x, (f"{name}.real", f"{name}.imag") if x[1:] else (name,)))


RULES[views.named] = _named
RULES[views.part] = lambda b, result, operands, attributes: (operands[0][attributes["imaginary"]],)


@rule(views.reshape, by_parts=True)
def _reshape(b: Builder, result: Spec, x: Wire, shape: Shape) -> Wire:
    return arrays.reshape(b, x, shape)


@rule(views.broadcast_to, by_parts=True)
def _broadcast(b: Builder, result: Spec, x: Wire, shape: Shape) -> Wire:
    return arrays.expand(b, x, shape)


def _check_sizes(b: Builder, x: Wire, shape: Shape, *, spreads: bool) -> None:
    for own, wanted in zip(x.shape, shape):
        if not same(own, wanted):
            form = lambda own, wanted: (own != wanted) & (own != 1) if spreads else own != wanted
            failed = scalars.apply(b, form, arrays.size(b, own), arrays.size(b, wanted))
            b.check(failed, f"shape {x.shape} does not {'broadcast to' if spreads else 'match'} {shape}")


@rule(views.sized, by_parts=True)
def _sized(b: Builder, result: Spec, x: Wire, shape: Shape) -> Wire:
    _check_sizes(b, x, shape, spreads=False)
    return x


@rule(views.stretched, by_parts=True)
def _stretched(b: Builder, result: Spec, x: Wire, shape: Shape) -> Wire:
    _check_sizes(b, x, shape, spreads=True)
    return arrays.expand(b, x, shape)


@rule(views.permute_dims, by_parts=True)
def _permute(b: Builder, result: Spec, x: Wire, axes: tuple[int, ...]) -> Wire:
    return arrays.permute(b, x, axes)


def _spans(b: Builder, x: Wire, key: Key) -> dict[int, tuple[int, int, int]]:
    """The start, length and step along each axis."""
    spans = {}
    for axis, start, length, step in views.walk(x.shape, key):
        if axis is None:
            continue
        if length is None and is_symbolic((start, whole := x.shape[axis])):
            outside = scalars.apply(b, lambda i, n: (i < 0) | (i >= n), arrays.size(b, start), arrays.size(b, whole))
            b.check(outside, f"an index is out of bounds for axis {axis} of shape {x.shape}")
        spans[axis] = (start, 1, 1) if length is None or same(length, 1) else (start, length, step)
    return spans


@rule(views.index, indexing.element, by_parts=True)
def _index(b: Builder, result: Spec, x: Wire, key: Key) -> Wire:
    return arrays.reshape(b, arrays.cut(b, x, _spans(b, x, key)), result.shape)


def _strided_places(b: Builder, start: int, sizes: Shape, steps: Sequence[int]) -> Wire:
    places = arrays.size(b, start)
    for n, step in zip(sizes, steps):
        along = b.op("Mul", arrays.numbering(b, (n,)), arrays.size(b, step))
        places = b.op("Add", arrays.reshape(b, places, (*places.shape, 1)), along)
    return places


@rule(views.diagonal, by_parts=True)
def _diagonal(b: Builder, result: Spec, x: Wire) -> Wire:
    flat = arrays.reshape(b, x, (*x.shape[:-2], math.prod(x.shape[-2:])))
    return arrays.take(b, flat, _strided_places(b, 0, result.shape[-1:], [x.shape[-1] + 1]), x.ndim - 2)


@rule(numpy_extras.windows, by_parts=True)
def _windows(b: Builder, result: Spec, x: Wire, axis: int, size: int) -> Wire:
    found = arrays.take(b, x, _strided_places(b, 0, (result.shape[axis], size), (1, 1)), axis)
    return arrays.move(b, found, axis + 1, x.ndim)


@rule(numpy_extras.strided, by_parts=True)
def _strided(b: Builder, result: Spec, x: Wire, start: int, sizes: Shape, steps: Sequence[int]) -> Wire:
    return arrays.take(b, x, _strided_places(b, start, sizes, steps), 0)


@rule(numpy_extras.reinterpret)
def _reinterpret(b: Builder, result: Spec, x: Wire, dtype: DType) -> Wire:
    if dtype.itemsize != x.dtype.itemsize or dtype.kind == "c":
        raise Inexpressible(f"as {dtype}")
    return b.cast(x, dtype) if dtypes.bool_ in (x.dtype, dtype) else scalars.bitcast(b, x, dtype)


def _restored(b: Builder, base: Wire, part: Wire, op: View, attributes: Attributes) -> Wire:
    if op in (views.alias, views.named, views.sized):
        return part.spelled(base.shape)
    if op is views.reshape:
        return arrays.reshape(b, part, base.shape)
    if op is views.permute_dims:
        return arrays.permute(b, part, [*map(attributes["axes"].index, range(base.ndim))])
    if op is views.index:
        spans = _spans(b, base, attributes["key"]).values()
        if all(abs(step) == 1 for _, _, step in spans):
            block = arrays.reshape(b, part, tuple(length for _, length, _ in spans))
            block = arrays.flip(b, block, [axis for axis, span in enumerate(spans) if span[2] < 0])
            return arrays.paste(b, base, block, [start if step > 0 else start - n + 1 for start, n, step in spans])
    # The same view of the elements' numbers says where each one goes.
    places = RULES[op](b, Spec(part.shape, dtypes.int64), [(arrays.numbering(b, base.shape),)], attributes)
    assert places is not None
    flat = [arrays.reshape(b, x, (math.prod(x.shape),)) for x in (base, *places, part)]
    return arrays.reshape(b, b.op("ScatterElements", *flat, shape=flat[0].shape), base.shape)


def restored(b: Builder, base: Parts, part: Parts, op: View, attributes: Attributes) -> Parts:
    """The base, once what a view shows of it has become `part`."""
    if op is views.part:
        return (base[0], *part) if attributes["imaginary"] else (*part, base[1])
    if arrays.is_empty(part[0].shape):
        return base
    return tuple(_restored(b, *pair, op, attributes) for pair in zip(base, part))
