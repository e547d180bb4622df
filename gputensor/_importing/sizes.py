"""Our functions, for shapes whose open sizes are spelled differently although each call makes them fit.

A traced function must show that its shapes fit. Other formats leave that to the call, and so do these.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias

from .._api import standard as xp
from .._api.einsum import einsum as _einsum
from .._core import dtypes, shapes
from .._core.dtypes import DType
from .._core.shapes import Shape
from .._core.symbolic import Derived, assumed, exact_quotient, is_symbolic, larger, same, smaller
from .._core.tensor import Tensor
from .._ops import views
from .._ops.views import respelled
from .size_arithmetic import less

Pads: TypeAlias = Sequence[tuple[int, int]]  # before and after, for each axis

_ENDLESS = (1 << 31) - 1  # how other formats spell a slice that has no end


def as_tensor(sizes: Sequence[int], dtype: DType = dtypes.int64) -> Tensor:
    return xp.stack([xp.full((), each, dtype=dtype) for each in sizes]) if sizes else xp.zeros(0, dtype=dtype)


def simplest(sizes: Sequence[int]) -> int:
    """Of sizes that must be equal."""
    return min(sizes, key=lambda size: (type(size) is not int, len(repr(size)), repr(size)))


def with_size(x: Tensor, axis: int, size: int) -> Tensor:
    return respelled(x, tuple(size if n == axis % x.ndim else each for n, each in enumerate(x.shape)))


def matching(tensors: Sequence[Tensor], but: int | None = None) -> list[Tensor]:
    """Tensors that must have one shape, apart from an axis."""
    if len({x.ndim for x in tensors}) > 1:
        raise ValueError(f"the shapes {[x.shape for x in tensors]} have different numbers of axes")
    common = [simplest(sizes) for sizes in zip(*(x.shape for x in tensors))]
    free = None if but is None else shapes.as_axis("axis", but, len(common))
    return [respelled(x, tuple(x.shape[n] if n == free else size for n, size in enumerate(common))) for x in tensors]


def _stretching(first: int, second: int) -> int:
    """What two open sizes broadcast to. That is the larger but for 0 and 1, which the graph refuses."""
    if not same(first, second):
        assumed(Derived(operator.eq, smaller(first, 1), smaller(second, 1)), True)
    return larger(first, second)


def broadcast_shape(*given: Shape) -> Shape:
    def common(axis: int) -> int:
        sizes = [shape[axis] for shape in given if len(shape) >= -axis and not same(shape[axis], 1)]
        fixed = [size for size in sizes if type(size) is int]
        return fixed[0] if fixed else functools.reduce(_stretching, sizes or [1])

    return tuple(map(common, range(-max(map(len, given)), 0)))


def stretched(x: Tensor, shape: Shape) -> Tensor:
    """So that it broadcasts to the shape. Each of its open sizes may turn out to be 1."""
    last = shape[len(shape) - x.ndim :]
    wanted = tuple(own if same(own, 1) or not is_symbolic((own, size)) else size for own, size in zip(x.shape, last))
    return x if x.ndim > len(shape) or same(x.shape, wanted) else views.stretched(x, shape=wanted)


def broadcasting(*tensors: Tensor) -> list[Tensor]:
    """The operands of an elementwise op."""
    shape = broadcast_shape(*(x.shape for x in tensors))
    return [stretched(x, shape) for x in tensors]


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    return xp.broadcast_to(stretched(x, tuple(shape)), shape)


def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return xp.concat(matching(tensors, but=axis), axis=axis)


def stack(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return xp.stack(matching(tensors), axis=axis)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    inner, depth = max(b.ndim - 2, 0), simplest([a.shape[-1], b.shape[max(b.ndim - 2, 0)]])
    if is_symbolic((a.shape[-1], b.shape[inner])):
        a, b = with_size(a, -1, depth), with_size(b, inner, depth)
    stacks = broadcast_shape(a.shape[:-2], b.shape[:-2])
    return stretched(a, (*stacks, *a.shape[-2:])) @ stretched(b, (*stacks, *b.shape[-2:]))


def einsum(equation: str, *operands: Tensor) -> Tensor:
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    labels = []
    for term, x in zip(terms, operands, strict=True):
        first, dots, last = term.partition("...")
        labels.append([*first, *map(str, range(x.ndim - len(first + last), 0, -1) if dots else ()), *last])
    common: dict[str, list[Shape]] = {}
    for own, x in zip(labels, operands):
        for label, size in zip(own, x.shape, strict=True):
            common.setdefault(label, []).append((size,))
    wanted = [tuple(broadcast_shape(*common[label])[0] for label in own) for own in labels]
    return _einsum(equation, *map(stretched, operands, wanted))


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    if not is_symbolic((x.shape, tuple(shape))):
        return xp.reshape(x, shape)
    if sum(same(size, -1) for size in shape) == 1 and not same(known := -math.prod(shape), 0):
        rest = exact_quotient(x.size, known)
        shape = [(x.size // known if rest is None else rest) if same(size, -1) else size for size in shape]
    if not same(x.size, math.prod(shape)):
        x = respelled(xp.reshape(x, (x.size,)), (math.prod(shape),))
    return xp.reshape(x, shape)


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    axes = shapes.as_axes("squeeze", axes, x.ndim)
    return xp.squeeze(respelled(x, shapes.kept(x.shape, axes)), axis=axes)


def sliced(x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    """Python's slice, at every size. Only a slice of one element is taken to lie inside an open axis."""
    size, before = x.shape[axis], (slice(None),) * (axis % x.ndim)
    if not is_symbolic((size, start, stop)):
        return x[(*before, slice(start, stop, step))]
    low, high = (0, size) if step > 0 else (-1, size - 1)
    is_last = same(start, -1) and (stop is None or (type(stop) is int and stop >= _ENDLESS))
    if step == 1 and type(start) is int and (is_last or (start != -1 and same(stop, start + 1))):
        return x[(*before, slice(start, start + 1 or None))]

    def clipped(end: int | None, default: int) -> int:
        if end is None or (type(end) is int and abs(end) >= _ENDLESS):
            return default if end is None else high if end > 0 else low
        return smaller(larger(end + size * less(end, 0), low), high)

    first, last = clipped(start, low if step > 0 else high), clipped(stop, high if step > 0 else low)
    if step < 0:
        x, first, last = xp.flip(x, axis=axis), size - 1 - first, size - 1 - last
    return views.index(x, key=(*before, slice(first, larger(first, last), abs(step))))


def window(x: Tensor, axis: int, start: Tensor, length: int, step: int = 1) -> Tensor:
    """`x[start : start + length : step]` along an axis. Unless that lies inside `x`, it is an `IndexError`."""
    places = start + xp.arange(larger(-(-length // step), 0)) * step
    return xp.take(x, xp.where((start < 0) != (start + length < 0), x.shape[axis], places), axis=axis)


def split(x: Tensor, axis: int, lengths: Sequence[int]) -> list[Tensor]:
    if any(type(each) is int and each < 0 for each in lengths):
        raise ValueError(f"the lengths {lengths} cannot be negative")
    x, before = with_size(x, axis, sum(lengths)), (slice(None),) * (axis % x.ndim)
    starts = [sum(lengths[:place]) for place in range(len(lengths))]
    return [x[(*before, slice(start, start + length))] for start, length in zip(starts, lengths)]


def padded(
    x: Tensor,
    pads: Pads,
    mode: Literal["constant", "edge", "wrap", "reflect", "symmetric"] = "constant",
    value: Tensor | float = 0,
) -> Tensor:
    """With pads for its last axes. A negative one crops: first, or with a constant last, so it may crop padding."""
    pads = [(0, 0)] * (x.ndim - len(pads)) + list(pads)
    added = [(larger(before, 0), larger(after, 0)) for before, after in pads]
    if mode == "constant" and not all(same(pair, (0, 0)) for pair in added):
        result = xp.full([size + sum(pair) for size, pair in zip(x.shape, added)], value, dtype=x.dtype)
        result[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, added))] = x
        x = result
    for axis, (before, after) in enumerate(pads):
        if not same(cuts := (smaller(before, 0), smaller(after, 0)), (0, 0)):
            x = with_size(sliced(x, axis, -cuts[0], x.shape[axis] + cuts[1]), axis, x.shape[axis] + sum(cuts))
        if mode != "constant" and not same(added[axis], (0, 0)):
            places = xp.arange(x.shape[axis] + sum(added[axis])) - added[axis][0]
            x = xp.take(x, _folded(places, x.shape[axis], mode), axis=axis)
    return x


def _folded(places: Tensor, size: int, mode: str) -> Tensor:
    if mode == "edge":
        return xp.clip(places, 0, size - 1)
    if mode == "wrap":
        return places % size
    if mode not in ("reflect", "symmetric"):
        raise ValueError(f"it has an unknown mode of padding, {mode!r}")
    repeats = int(mode == "symmetric")
    period = larger(2 * (size - 1 + repeats), 1)
    return xp.minimum(places % period, period - repeats - places % period)
