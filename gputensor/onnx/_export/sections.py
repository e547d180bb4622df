"""Blocks whose place and lengths are computed. Gathers and masks keep every shape fixed, as slices would not."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..._core import dtypes
from ..._core.op import Attributes
from ..._core.scalar import Value, lift, select
from ..._core.shapes import Shape, Spec
from ..._ops import sections
from . import arrays, scalars
from .builder import Builder, Parts, Wire
from .table import RULES, rule


def _clamped(x: Value, high: Value | int) -> Value:
    return select(x < 0, 0, select(x > high, high, x))  # type: ignore[no-any-return]


class _Axis(NamedTuple):
    """A block along one axis of a tensor: its lowest place and its length there, and the most that it can be."""

    number: int
    low: Value
    length: Value
    fixed: int | None  # the length, if it is known
    size: int
    whole: int
    is_forwards: bool

    @property
    def is_plain(self) -> bool:
        return self.fixed == self.whole and self.is_forwards

    def turned(self, place: Value) -> Value:
        return place if self.is_forwards else self.length - 1 - place


def _axes(b: Builder, x: Wire, bounds: Sequence[Wire], sizes: Shape, steps: Sequence[int]) -> list[_Axis]:
    found = []
    for number, (size, step, whole) in enumerate(zip(sizes, steps, x.shape)):
        start, length = (scalars.source((each,)) for each in bounds[2 * number : 2 * number + 2])
        (count,) = scalars.render(b, length := _clamped(length, size))
        low = _clamped(start if step > 0 else start - length + 1, whole - length)
        found.append(
            _Axis(number, low, length, None if count.known is None else int(count.known), size, whole, step > 0)
        )
    return found


def _places(b: Builder, count: int, later_axes: int = 0) -> Value:
    return scalars.source((arrays.numbering(b, (count, *[1] * later_axes)),))  # type: ignore[no-any-return]


def _masked(b: Builder, masks: Sequence[Value], inside: Wire, outside: Wire, shape: Shape) -> Wire:
    mask = functools.reduce(Value.__and__, masks, lift(True, dtypes.bool_))
    return scalars.render(b, select(mask, scalars.source((inside,)), scalars.source((outside,))), shape)[0]


def _read(b: Builder, result: Spec, operands: Sequence[Parts], attributes: Attributes) -> Parts:
    parts, *bounds = operands
    axes = _axes(b, parts[0], [x for (x,) in bounds], attributes["sizes"], attributes["steps"])
    masks = [_places(b, x.size, len(axes) - 1 - x.number) < x.length for x in axes if x.fixed != x.size]
    for axis in sorted(axes, key=lambda axis: axis.size / axis.whole):  # first those that leave least to copy
        if not axis.is_plain:
            (index,) = scalars.render(b, _clamped(axis.low + axis.turned(_places(b, axis.size)), axis.whole - 1))
            parts = tuple(arrays.take(b, x, index, axis.number) for x in parts)
    fills = attributes["fill"], 0
    return tuple(_masked(b, masks, x, b.constant(fill, x.dtype), result.shape) for x, fill in zip(parts, fills))


RULES[sections.read] = _read


@rule(sections.write, by_parts=True)
def _write(
    b: Builder, result: Spec, target: Wire, value: Wire, *bounds: Wire, sizes: Shape, steps: Sequence[int], add: bool
) -> Wire:
    masks, value = [], arrays.reshape(b, value, (*[1] * (target.ndim - value.ndim), *value.shape))
    for axis in _axes(b, target, bounds, sizes, steps):
        if axis.fixed != axis.whole:
            offsets = _places(b, axis.whole, target.ndim - 1 - axis.number) - axis.low
            masks.append((offsets >= 0) & (offsets < axis.length))
        if value.shape[axis.number] > 1 and not axis.is_plain:
            (index,) = scalars.render(b, _clamped(axis.turned(_places(b, axis.whole) - axis.low), axis.size - 1))
            value = arrays.take(b, value, index, axis.number)
    return _masked(b, masks, b.op("Add", target, value) if add else value, target, result.shape)
