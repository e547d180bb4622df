"""`gputensor.nn.attention`, which brings its operands to the stacks of matrices that the ops take."""

from __future__ import annotations

import numbers

import numpy as np

from .._core import dtypes, shapes
from .._core.settings import settings
from .._core.shapes import Shape
from .._core.symbolic import SymNumber, same
from .._core.tensor import Tensor
from .._ops import attention as ops
from .._ops import basic, special, views
from .operands import TensorLike, beside, device_of, promoted


def _shared_heads(q: Tensor, k: Tensor, v: Tensor) -> int | None:
    """How many heads the keys and values have, if each serves a group of heads of q. None if they only broadcast."""
    theirs = shapes.broadcast("attention", k.shape[:-2], v.shape[:-2])
    if q.ndim < 3 or not theirs:
        return None
    heads, shared = q.shape[-3], theirs[-1]
    if same(heads, shared) or same(heads, 1) or same(shared, 1):
        return None
    if shared == 0 or heads % shared != 0:
        raise ValueError(
            f"attention: q has {heads} heads along axis -3, which is no multiple of the {shared} that k and v have"
        )
    return shared


def _grouped(x: Tensor, shared: int) -> Tensor:
    """With the axis of heads cut in two: the groups, and the heads of each."""
    if x.ndim < 3:
        return x
    heads = x.shape[-3]
    cut = (heads, 1) if same(heads, 1) or same(heads, shared) else (shared, heads // shared)
    return views.reshaped(x, (*x.shape[:-3], *cut, *x.shape[-2:]))


def _as_mask(mask: Tensor, scores: Shape, dtype: dtypes.DType) -> Tensor:
    if dtypes.KIND[mask.dtype] not in "bf":
        raise TypeError(
            f"attention: mask must be bool (True to attend) or floating (added to the scores), not {mask.dtype}; "
            "for one of zeros and ones, pass mask != 0"
        )
    shapes.check_broadcast("attention: mask", mask.shape, scores)
    mask = mask if mask.dtype == dtypes.bool_ else basic.cast(mask, dtypes.widened(dtype))
    return views.reshaped(mask, (1,) * (2 - mask.ndim) + mask.shape)


def _as_factor(scale: Tensor | SymNumber, q: Tensor) -> Tensor | SymNumber:
    if not isinstance(scale, Tensor):
        return scale
    if scale.ndim or dtypes.KIND[scale.dtype] == "c":
        raise TypeError(f"attention: scale must be one real number, not {scale.dtype} of shape {scale.shape}")
    return basic.cast(beside("attention", scale, q.device), q.dtype)


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    *,
    mask: TensorLike | None = None,
    causal: bool = False,
    scale: float | Tensor | None = None,
) -> Tensor:
    """`softmax(scale * q @ k.mT + mask) @ v`, without storing the scores. A query that sees no key gives zeros.

    The shapes are `(..., heads, queries, depth)` for `q`, `(..., heads, keys, depth)` for `k` and
    `(..., heads, keys, width)` for `v`. Leading axes broadcast, and the heads' is optional. If `k` and `v` have fewer
    heads than `q`, each of theirs serves a run of consecutive heads of `q`.

    Args:
        mask: It broadcasts to `(..., heads, queries, keys)`. A boolean one is True where a query sees a key, and a
            floating one is added to the scores.
        causal: Whether to hide later keys too. The queries stand for the last positions, so the last sees every key.
        scale: A number or a 0-d tensor. By default it is `1 / sqrt(depth)`.
    """
    device = device_of(q, k, v, mask)
    q, k, v = promoted("attention", [beside("attention", x, device) for x in (q, k, v)], special.REAL_FRACTIONAL)
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ValueError(
            f"attention: q, k and v each need axes for positions and features, got {q.shape}, {k.shape} and {v.shape}"
        )
    if not isinstance(causal, (bool, np.bool_)):
        raise TypeError(f"attention: causal is True or False, not {type(causal).__name__}; pass an array as mask=")
    shared, dtype, (queries, depth) = _shared_heads(q, k, v), q.dtype, q.shape[-2:]
    leading = [q.shape[:-2], *(x.shape[:-2] if shared is None else (*x.shape[:-3], 1) for x in (k, v))]
    batch, operands = shapes.broadcast("attention: the leading axes", *leading), [q, k, v]
    ops.check_sizes(q, k, v)
    if scale is None:
        scale = 1.0 if same(depth, 0) else depth**-0.5
    if isinstance(scale, (Tensor, SymNumber)):  # known only when it runs, and perhaps differentiated
        operands = [basic.cast(x, dtypes.widened(dtype)) for x in operands]
        operands[0], scale = operands[0] * _as_factor(scale, operands[0]), 1.0
    elif not isinstance(scale, numbers.Real):
        raise TypeError(f"attention: scale must be a real number or a 0-d tensor, not {type(scale).__name__}")
    if mask is not None:
        operands.append(_as_mask(beside("attention", mask, device), (*batch, queries, k.shape[-2]), dtype))
    if shared is not None:
        operands = [_grouped(x, shared) for x in operands]
    op, tf32 = ops.plain if mask is None else ops.masked, settings.get().tf32 and dtype == dtypes.float32
    result = op(*operands, causal=bool(causal), scale=float(scale), tf32=tf32)
    return basic.cast(views.reshaped(result, (*batch, queries, v.shape[-1])), dtype)
