"""Ops that make tensors, read their shapes, or move their elements."""

from __future__ import annotations

import math
from typing import Literal

from ...._api import standard as xp
from ...._core import dtypes, shapes
from ...._core.dtypes import DType
from ...._core.symbolic import larger, same
from ...._core.tensor import Tensor
from ...._importing import sizes
from ...._importing.known import NeedsValues, number, numbers
from ...._ops.views import respelled
from ..table import Ints, op
from ..types import PartialShape


@op("Shape")
def shape_of(x: Tensor, *, out_type: DType) -> Tensor:
    return sizes.as_tensor(x.shape, out_type)


@op("VariableShape", types=["resource"])
@op("ShapeN")
def shapes_of(*tensors: Tensor, out_type: DType) -> tuple[Tensor, ...]:
    return tuple(sizes.as_tensor(x.shape, out_type) for x in tensors)


@op("Size")
def size_of(x: Tensor, *, out_type: DType) -> Tensor:
    return xp.full((), x.size, dtype=out_type)


@op("Rank")
def rank_of(x: Tensor) -> Tensor:
    return xp.full((), x.ndim, dtype=xp.int32)


@op("EnsureShape")
def ensure_shape(x: Tensor, *, shape: PartialShape) -> Tensor:
    if shape is None:
        return x
    return respelled(x, tuple(own if size is None else size for own, size in zip(x.shape, shape, strict=True)))


@op("Fill")
def fill(shape: Tensor, value: Tensor) -> Tensor:
    return xp.broadcast_to(sizes.reshape(value, ()), numbers(shape, "shape"))


@op("ZerosLike")
def zeros_like(x: Tensor) -> Tensor:
    return xp.zeros(x.shape, dtype=x.dtype)


@op("OnesLike")
def ones_like(x: Tensor) -> Tensor:
    return xp.ones(x.shape, dtype=x.dtype)


@op("Range")
def counting(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if dtypes.is_inexact(start.dtype):
        count = xp.ceil((limit - start) / delta)
    else:
        count = -((xp.astype(start, xp.int64) - limit) // delta)
    places = xp.arange(larger(number(xp.astype(count, xp.int64), "length"), 0))
    return start + xp.astype(places, start.dtype) * delta


@op("Reshape")
def reshape(x: Tensor, shape: Tensor) -> Tensor:
    return sizes.reshape(x, numbers(shape, "shape"))


@op("ExpandDims")
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return xp.expand_dims(x, number(axis, "axis"))


@op("Squeeze")
def squeeze(x: Tensor, *, squeeze_dims: Ints) -> Tensor:
    """With no axes, the graph refuses a call that makes an open size 1, since the result would have another rank."""
    return sizes.squeeze(x, squeeze_dims or [axis for axis, size in enumerate(x.shape) if size == 1])


@op("Transpose")
def transpose(x: Tensor, order: Tensor) -> Tensor:
    return xp.permute_dims(x, numbers(order, "order"))


@op("InvertPermutation")
def inverse_order(order: Tensor) -> Tensor:
    return xp.astype(xp.argsort(order), order.dtype)


@op("BroadcastTo")
def broadcast_to(x: Tensor, shape: Tensor) -> Tensor:
    return sizes.broadcast_to(x, numbers(shape, "shape"))


@op("BroadcastArgs")
def broadcast_shape(a: Tensor, b: Tensor) -> Tensor:
    return sizes.as_tensor(sizes.broadcast_shape(*(tuple(numbers(x, "shapes")) for x in (a, b))), a.dtype)


@op("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    if len(counts := numbers(repeats, "repeats")) != x.ndim:
        raise ValueError(f"it has {len(counts)} repeats for {x.ndim} axes")
    return xp.tile(x, counts)


@op("ReverseV2")
def reverse(x: Tensor, axes: Tensor) -> Tensor:
    return xp.flip(x, axis=tuple(numbers(axes, "axes")))


@op("Roll")
def roll(x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    for place, axis in enumerate(numbers(axes, "axes")):
        places = xp.arange(x.shape[axis]) - xp.reshape(shifts, -1)[place]
        x = xp.take(x, places % larger(x.shape[axis], 1), axis=axis)
    return x


@op("ConcatV2")
def concat(*operands: Tensor) -> Tensor:
    return sizes.concat(operands[:-1], number(operands[-1], "axis"))


@op("Concat")
def old_concat(axis: Tensor, *pieces: Tensor) -> Tensor:
    return concat(*pieces, axis)


@op("Pack")
def stack(*pieces: Tensor, axis: int) -> Tensor:
    return sizes.stack(pieces, axis)


@op("Unpack")
def unstack(x: Tensor, *, num: int, axis: int) -> tuple[Tensor, ...]:
    return tuple(xp.unstack(sizes.with_size(x, axis, num), axis=axis))


@op("Split")
def split(along: Tensor, x: Tensor, *, num_split: int) -> tuple[Tensor, ...]:
    axis = shapes.as_axis("axis", number(along, "axis"), x.ndim)
    return tuple(sizes.split(x, axis, [x.shape[axis] // num_split] * num_split))


@op("SplitV")
def split_unevenly(x: Tensor, lengths: Tensor, along: Tensor, *, num_split: int) -> tuple[Tensor, ...]:
    axis, given = shapes.as_axis("axis", number(along, "axis"), x.ndim), numbers(lengths, "lengths")
    return tuple(sizes.split(x, axis, [x.shape[axis] - sum(given) - 1 if same(n, -1) else n for n in given]))


def _pairs(pads: Tensor, count: int) -> list[tuple[int, int]]:
    if len(widths := numbers(pads, "pads")) != 2 * count or any(type(n) is int and n < 0 for n in widths):
        raise ValueError(f"its pads {widths} must be two sizes for each of {count} axes")
    return list(zip(widths[::2], widths[1::2]))


@op("Pad", "PadV2")
def pad(x: Tensor, pads: Tensor, value: Tensor | float = 0) -> Tensor:
    return sizes.padded(x, _pairs(pads, x.ndim), value=value)


@op("MirrorPad")
def mirror_pad(x: Tensor, pads: Tensor, *, mode: str) -> Tensor:
    modes: dict[str, Literal["reflect", "symmetric"]] = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}
    for size, pair in zip(x.shape, pairs := _pairs(pads, x.ndim)):
        if any(type(width) is int and width and size < width + (mode == "REFLECT") for width in pair):
            raise ValueError(f"an axis of size {size} is too short to mirror by {pair}")
    return sizes.padded(x, pairs, modes[mode])


@op("MatrixBandPart")
def band(x: Tensor, below: Tensor, above: Tensor) -> Tensor:
    offsets = xp.arange(x.shape[-1]) - xp.arange(x.shape[-2])[:, None]
    inside = ((below < 0) | (-offsets <= below)) & ((above < 0) | (offsets <= above))
    return xp.where(inside, x, xp.zeros((), dtype=x.dtype))


@op("MatrixDiagV3")
def diagonal_matrix(x: Tensor, k: Tensor, rows: Tensor, columns: Tensor, padding: Tensor, *, align: str) -> Tensor:
    """As `tf.eye` uses it. `align` concerns only several diagonals."""
    if set(numbers(k, "diagonal")) != {0} or not all(same(number(n, "size"), -1) for n in (rows, columns)):
        raise NotImplementedError("gputensor has it only for the main diagonal of a square matrix")
    places = xp.arange(x.shape[-1])
    return xp.where(places[:, None] == places, x[..., None], padding)


def _block_shape(block: Tensor) -> list[int]:
    if any(type(size) is not int for size in numbers(block, "block")):
        raise NeedsValues("its block has an open size")
    return numbers(block, "block")


@op("SpaceToBatchND")
def space_to_batch(x: Tensor, block: Tensor, pads: Tensor) -> Tensor:
    """With `BatchToSpaceND` after it, this is how TensorFlow dilates a convolution."""
    rank = len(steps := _block_shape(block))
    x = sizes.padded(x, [*_pairs(pads, rank), *[(0, 0)] * (x.ndim - 1 - rank)])
    counts, rest = [size // step for size, step in zip(x.shape[1:], steps)], x.shape[1 + rank :]
    x = sizes.reshape(x, (x.shape[0], *(size for pair in zip(counts, steps) for size in pair), *rest))
    order = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), *range(2 * rank + 1, x.ndim))
    return xp.reshape(xp.permute_dims(x, order), (math.prod(steps) * x.shape[0], *counts, *rest))


@op("BatchToSpaceND")
def batch_to_space(x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    rank = len(steps := _block_shape(block))
    batch, counts, rest = x.shape[0] // math.prod(steps), x.shape[1 : 1 + rank], x.shape[1 + rank :]
    x = sizes.reshape(x, (*steps, batch, *counts, *rest))
    order = (rank, *(axis for n in range(rank) for axis in (rank + 1 + n, n)), *range(2 * rank + 1, x.ndim))
    x = xp.reshape(xp.permute_dims(x, order), (batch, *(n * step for n, step in zip(counts, steps)), *rest))
    for axis, (before, after) in enumerate(_pairs(crops, rank), 1):
        size = x.shape[axis] - before - after
        x = sizes.with_size(sizes.sliced(x, axis, before, before + size), axis, size)
    return x


def _channels(data_format: str) -> int:
    if data_format not in ("NHWC", "NCHW"):
        raise NotImplementedError(f"gputensor lacks the layout {data_format}")
    return data_format.index("C")


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, block_size: int, data_format: str) -> Tensor:
    x, n = xp.moveaxis(x, _channels(data_format), 3), block_size
    batch, height, width, depth = *x.shape[:3], x.shape[3] // n**2
    blocks = xp.permute_dims(sizes.reshape(x, (batch, height, width, n, n, depth)), (0, 1, 3, 2, 4, 5))
    return xp.moveaxis(xp.reshape(blocks, (batch, height * n, width * n, depth)), 3, _channels(data_format))


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int, data_format: str) -> Tensor:
    x, n = xp.moveaxis(x, _channels(data_format), 3), block_size
    batch, height, width, depth = x.shape[0], x.shape[1] // n, x.shape[2] // n, x.shape[3]
    blocks = xp.permute_dims(sizes.reshape(x, (batch, height, n, width, n, depth)), (0, 1, 3, 2, 4, 5))
    return xp.moveaxis(xp.reshape(blocks, (batch, height, width, n * n * depth)), 3, _channels(data_format))
