"""Ops that make tensors, read their shapes, or move their elements."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ...._api import standard as xp
from ...._core import dtypes, shapes
from ...._core.containers import Tree
from ...._core.dtypes import HostArray
from ...._core.symbolic import larger, same, smaller
from ...._core.tensor import Tensor
from ...._importing import known, sizes
from ...._importing.known import number, numbers
from .. import types
from ..table import Call, Ints, op


@op("Identity")
def identity(value: Tree) -> Tree:
    return value


@op("Constant")
def constant(
    *,
    value: HostArray | None = None,
    sparse_value: HostArray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    call: Call,
) -> Tensor:
    forms = (value, sparse_value), (value_float, value_floats), (value_int, value_ints)
    given = [np.asarray(x, dtype) for pair, dtype in zip(forms, (None, "f4", "i8")) for x in pair if x is not None]
    if len(given) != 1:
        raise ValueError(f"it must have one value, not {len(given)}")
    return call.constant(given[0])


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: HostArray | None = None) -> Tensor:
    return xp.full(numbers(shape, "shape"), np.float32(0) if value is None else value.reshape(())[()])


@op("EyeLike")
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = map(xp.arange, x.shape)
    return xp.astype(rows[:, None] + k == columns, types.dtype_of(dtype) if dtype else x.dtype)


@op("Range")
def counting(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype, wide = start.dtype, dtypes.widened(start.dtype)
    start, limit, delta = (xp.astype(sizes.reshape(x, ()), wide) for x in (start, limit, delta))
    if dtypes.is_inexact(dtype):
        count = xp.ceil((xp.astype(limit, xp.float64) - start) / delta)
    else:
        count = -((xp.astype(start, xp.int64) - limit) // delta)
    places = xp.arange(larger(number(xp.astype(count, xp.int64), "length"), 0))
    return xp.astype(start + xp.astype(places, wide) * delta, dtype)


@op("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return sizes.as_tensor(x.shape[start:end])


@op("Size")
def size_of(x: Tensor) -> Tensor:
    return xp.full((), x.size, dtype=xp.int64)


@op("Reshape")
def reshape(x: Tensor, shape: Tensor | Ints, *, allowzero: int = 0) -> Tensor:
    """A size that is open is taken as it is, also where a call makes it 0."""
    given = enumerate(numbers(shape, "shape"))
    return sizes.reshape(x, [x.shape[axis] if same(size, 0) and not allowzero else size for axis, size in given])


@op("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if abs(axis) > x.ndim:
        raise ValueError(f"its axis {axis} is outside a tensor of shape {x.shape}")
    return xp.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@op("Squeeze")
def squeeze(x: Tensor, axes: Tensor | Ints | None = None) -> Tensor:
    return xp.squeeze(x) if axes is None else sizes.squeeze(x, numbers(axes, "axes"))


@op("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor | Ints) -> Tensor:
    return xp.expand_dims(x, tuple(numbers(axes, "axes")))


@op("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return xp.permute_dims(x, range(x.ndim)[::-1] if perm is None else perm)


@op("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return sizes.broadcast_to(x, sizes.broadcast_shape(x.shape, tuple(numbers(shape, "shape"))))


@op("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    if len(counts := numbers(repeats, "repeats")) != x.ndim:
        raise ValueError(f"it has {len(counts)} repeats for {x.ndim} axes")
    return xp.tile(x, counts)


@op("Concat")
def concat(*pieces: Tensor, axis: int) -> Tensor:
    """PyTorch lets an empty vector join anything, and exports it so."""
    full = [x for x in pieces if not same(x.shape, (0,))]
    return sizes.concat(full or pieces, axis)


@op("Split")
def split(
    x: Tensor, split: Tensor | Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, call: Call
) -> tuple[Tensor, ...]:
    size, count = x.shape[axis], num_outputs or len(call.wanted)
    if split is not None and (lengths := numbers(split, "lengths")):
        return tuple(sizes.split(x, axis, lengths))
    if count > len(call.wanted):
        raise ValueError(f"num_outputs is {count}, but it has {len(call.wanted)} outputs")
    each = (size + count - 1) // count
    if num_outputs is None or same(each * count, size):
        return tuple(sizes.split(x, axis, [size // count] * count))
    ends = [smaller(each * place, size) for place in range(count + 1)]
    return tuple(sizes.split(x, axis, [stop - start for start, stop in itertools.pairwise(ends)]))


@op("Slice")
def sliced(
    x: Tensor,
    starts: Tensor | Ints,
    ends: Tensor | Ints,
    axes: Tensor | Ints | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    bounds = known.bounds(starts, ends)
    along = shapes.as_axes("Slice", list(range(len(bounds))) if axes is None else numbers(axes, "axes"), x.ndim)
    strides = [1] * len(bounds) if steps is None else numbers(steps, "steps")
    for place, (axis, (start, stop), step) in enumerate(zip(along, bounds, strides, strict=True)):
        if type(step) is not int:
            raise known.NeedsValues(f"its step {step} is an open size")
        if step < 0 and type(start) is int and start < -1:  # it stops at the first element, where Python's gives none
            start = larger(x.shape[axis] + max(start, -(1 << 62)), 0)
        if start is None:
            x = sizes.window(x, axis, xp.astype(xp.reshape(starts, -1)[place], xp.int64), stop, step)
        else:
            x = sizes.sliced(x, axis, start, stop, step)
    return x


@op("Pad")
def pad(
    x: Tensor,
    pads: Tensor | Ints,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: Any = "constant",
) -> Tensor:
    widths = numbers(pads, "pads")
    along = range(x.ndim) if axes is None else shapes.as_axes("Pad", numbers(axes, "axes"), x.ndim)
    pairs = dict(zip(along, zip(widths[: len(along)], widths[len(along) :], strict=True), strict=True))
    fill = (xp.reshape(value, ()) if value.size else 0) if isinstance(value, Tensor) else value or 0
    return sizes.padded(x, [pairs.get(axis, (0, 0)) for axis in range(x.ndim)], mode, fill)


@op("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offsets, diagonal = xp.arange(x.shape[-1]) - xp.arange(x.shape[-2])[:, None], 0 if k is None else xp.reshape(k, ())
    return xp.where(offsets >= diagonal if upper else offsets <= diagonal, x, xp.zeros((), dtype=x.dtype))


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), n = x.shape, blocksize
    parts, order = {"DCR": ((n, n, channels // n**2), (3, 1, 2)), "CRD": ((channels // n**2, n, n), (1, 2, 3))}[mode]
    blocks = xp.permute_dims(sizes.reshape(x, (batch, *parts, height, width)), (0, order[0], 4, order[1], 5, order[2]))
    return xp.reshape(blocks, (batch, channels // n**2, height * n, width * n))


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, channels, height, width), n = x.shape, blocksize
    blocks = sizes.reshape(x, (batch, channels, height // n, n, width // n, n))
    blocks = xp.permute_dims(blocks, (0, *{"DCR": (3, 5, 1), "CRD": (1, 3, 5)}[mode], 2, 4))
    return xp.reshape(blocks, (batch, channels * n * n, height // n, width // n))
