"""Attention: cuBLAS's products around our softmax, a block of queries at a time, or one kernel for a few queries."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Sequence
from typing import Unpack, cast

import numpy as np

from ..._codegen.kernel import elementwise, space
from ..._core import dtypes, layout
from ..._core.dtypes import DType
from ..._core.shapes import Shape, Spec
from ..._ops import arithmetic, attention, basic, products
from ..._ops.attention import Options
from . import launch, maps, render
from .launch import BLOCK, LaunchContext
from .library import RUNNERS, runs
from .memory import CudaArray

_MOST_DECODED = 4  # queries, each of which reads the keys for itself
_LEAST_PIECE = 256  # keys
_ENOUGH_BLOCKS = 512  # a constant, so that the order of the sums is the same on every GPU


@functools.cache
def _body(dtype: DType, mask: DType | None) -> str:
    element, real = render.memory_type(dtype), render.memory_type(dtypes.widened(dtype))
    return f"""struct Body {{
    using Element = {element};
    using Real = {real};
    using Mask = {"u8" if mask is None else render.memory_type(mask)};
    static constexpr bool Masked = {int(mask is not None)};
    static __device__ __forceinline__ Element narrowed(Real x) {{ return {f"to_{element}" * (element != real)}(x); }}
}};
"""


def _strides(x: CudaArray | None, shape: Shape) -> layout.Strides:
    return (0,) * len(shape) if x is None else layout.broadcast_strides(x.shape, launch.in_elements(x), shape)


def _rows(scores: Shape, strides: Sequence[layout.Strides]) -> tuple[str, bytes]:
    """The type and the value of the `Space` that has a position for each query."""
    rows = space(scores[:-1], strides)
    return f"Space<{launch.capacity(rows)}, {len(strides)}>", launch.describe(rows, launch.capacity(rows))


def _scoring(scores: Shape, mask: CudaArray | None, reach: int, scale: float) -> bytes:
    return launch.words(*scores[-2:], reach, _strides(mask, scores)[-1]) + struct.pack("d", scale)


def _decode(ctx: LaunchContext, result: CudaArray, operands: Sequence[CudaArray | None], options: Options) -> None:
    (q, k, v), mask = cast(Sequence[CudaArray], operands[:3]), operands[3]
    (keys, depth), width, count = k.shape[-2:], v.shape[-1], math.prod(result.shape[:-1])
    scores, body = (*result.shape[:-1], keys), _body(q.dtype, None if mask is None else mask.dtype)
    piece = max(_LEAST_PIECE, -(-keys // -(-_ENOUGH_BLOCKS // count)))
    pieces = -(-keys // piece)
    parts = result if pieces == 1 else ctx.allocate((count, pieces, width + 2), dtypes.widened(q.dtype))
    of_q, of_k, of_v, of_mask = (_strides(x, scores) for x in operands)
    kind, rows = _rows(scores, [of_q[:-1], (*of_k[:-2], 0), (*of_v[:-2], 0), of_mask[:-1]])
    sizes = launch.words(depth, width, piece, pieces, of_q[-1], *of_k[-2:], *of_v[-2:])
    scoring = _scoring(scores, mask, attention.reach(q.shape[-2], keys, options["causal"]), options["scale"])
    call = f"decode<Body, {-(-max(depth, width) // 32)}>"
    kernel = launch.compiled("attention_decode", "attention", body, ("Operands<6>", kind, "Scoring", "Decoding"), call)
    ctx.launch(kernel, count * pieces, [*operands, parts], [parts], rows + scoring + sizes)
    if pieces > 1:
        kernel = launch.compiled("attention_join", "attention", body, ("Operands<3>", "Decoding"), "join<Body>")
        ctx.launch(kernel, count, [parts, result], [result], sizes)


def _part(x: CudaArray, rows: slice) -> CudaArray:
    return x.viewed((*x.shape[:-2], rows.stop - rows.start, x.shape[-1]), x.strides, rows.start * x.strides[-2])


def _turned(x: CudaArray) -> CudaArray:
    return x.viewed((*x.shape[:-2], *x.shape[:-3:-1]), (*x.strides[:-2], *x.strides[:-3:-1]))


def _convert(ctx: LaunchContext, target: CudaArray, x: CudaArray) -> CudaArray:
    maps.run(ctx, elementwise(basic.astype, [x], {"dtype": target.dtype}), [x], [target])
    return target


def _zeros(ctx: LaunchContext, spec: Spec) -> CudaArray:
    return maps.fill(ctx, ctx.allocate(*spec), np.zeros((), spec.dtype))


class _Blocks:
    """The work on one block of queries after another. Half precision is widened first, so that no score is rounded."""

    def __init__(
        self, ctx: LaunchContext, batch: Shape, operands: Sequence[CudaArray], mask: CudaArray | None, options: Options
    ) -> None:
        self.ctx, self.batch, self.mask, self.options = ctx, batch, mask, options
        self.q, self.k, self.v = map(self.stacked, operands)
        self.runs = list(attention.blocks(batch, self.q.shape[-2], self.k.shape[-2], options["causal"]))

    def stacked(self, x: CudaArray) -> CudaArray:
        """As cuBLAS can read it, so that no product makes a copy of its own."""
        shape, wide = (*self.batch, *x.shape[-2:]), dtypes.widened(x.dtype)
        strides = layout.broadcast_strides(x.shape, x.strides, shape)
        is_stack = layout.reshaped_strides(self.batch, strides[:-2], wide.itemsize, (math.prod(self.batch),))
        if is_stack and x.dtype == wide and strides[-1] == wide.itemsize and strides[-2] >= shape[-1] * wide.itemsize:
            return x.viewed(shape, strides)
        return _convert(self.ctx, self.ctx.allocate(shape, wide), x)

    def product(self, a: CudaArray, b: CudaArray) -> CudaArray:
        return cast(CudaArray, RUNNERS[products.matmul](self.ctx, a, b, tf32=self.options["tf32"]))

    def weights(self, rows: slice, seen: int, pulls: CudaArray | None = None) -> CudaArray:
        """The weights' cotangents, if they are given, become those of the products of queries and keys."""
        scores = self.product(_part(self.q, rows), _turned(_part(self.k, slice(0, seen))))
        if not seen:
            return scores
        if (mask := self.mask) is not None and mask.shape[-2] > 1:
            mask = _part(mask, rows)
        kind, described = _rows(scores.shape, [_strides(mask, scores.shape)[:-1]])
        reach = rows.start + attention.reach(self.q.shape[-2], self.k.shape[-2], self.options["causal"])
        body, call = _body(scores.dtype, None if mask is None else mask.dtype), f"weigh<Body, {int(pulls is not None)}>"
        self.ctx.launch(
            launch.compiled("attention_weigh", "attention", body, ("Operands<4>", kind, "Scoring"), call),
            launch.blocks_for(32 * scores.size // seen),
            [scores, pulls, mask],
            [scores] if pulls is None else [scores, pulls],
            described + _scoring(scores.shape, mask, reach, self.options["scale"]),
        )
        return scores

    def placed(self, whole: CudaArray | None, spec: Spec, rows: slice, part: CudaArray) -> CudaArray:
        """A result, with these rows added to those that it has so far."""
        if len(self.runs) == 1:
            return maps.contiguous(self.ctx, part, spec.dtype)
        whole = self.ctx.allocate(*spec) if whole is None else whole
        _convert(self.ctx, _part(whole, rows), part)
        return whole

    def summed(self, whole: CudaArray | None, part: CudaArray) -> CudaArray:
        """A sum over blocks, of which the first has a row for every key."""
        if whole is None:
            return part
        target = _part(whole, slice(0, part.shape[-2]))
        maps.run(self.ctx, elementwise(arithmetic.add, [target, part], {}), [target, part], [target])
        return whole


@runs(attention.plain)
@runs(attention.masked)
def _attention(
    ctx: LaunchContext,
    q: CudaArray,
    k: CudaArray,
    v: CudaArray,
    mask: CudaArray | None = None,
    **options: Unpack[Options],
) -> CudaArray | None:
    spec, result = attention.plain.infer(q, k, v, mask), None
    if not math.prod(spec.shape) or not v.size:
        return _zeros(ctx, spec)
    if q.shape[-2] <= _MOST_DECODED and max(q.shape[-1], v.shape[-1]) <= BLOCK:
        _decode(ctx, result := ctx.allocate(*spec), [q, k, v, mask], options)
        return result
    work = _Blocks(ctx, spec.shape[:-2], (q, k, v), mask, options)
    for rows, seen in work.runs:
        result = work.placed(result, spec, rows, work.product(work.weights(rows, seen), _part(work.v, slice(0, seen))))
    return result


@runs(attention.plain_gradient)
@runs(attention.masked_gradient)
def _gradient(
    ctx: LaunchContext, g: CudaArray, *operands: CudaArray, **options: Unpack[Options]
) -> Sequence[CudaArray]:
    specs = attention.plain_gradient.infer(g, *operands)
    if not g.size or not math.prod(specs[2].shape):
        return [_zeros(ctx, spec) for spec in specs]
    work = _Blocks(ctx, specs[0].shape[:-2], operands[:3], operands[3] if operands[3:] else None, options)
    g, dq, dk, dv = work.stacked(g), None, None, None
    for rows, seen in work.runs:
        slopes = work.product(_part(g, rows), _turned(_part(work.v, slice(0, seen))))
        dv = work.summed(dv, work.product(_turned(work.weights(rows, seen, slopes)), _part(g, rows)))
        dk = work.summed(dk, work.product(_turned(slopes), _part(work.q, rows)))
        dq = work.placed(dq, specs[0], rows, work.product(slopes, _part(work.k, slice(0, seen))))
    return [maps.contiguous(ctx, cast(CudaArray, each), specs[0].dtype) for each in (dq, dk, dv)]
