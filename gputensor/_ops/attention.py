"""Attention and its gradient, neither of which keeps the scores.

Every operand is a stack of matrices, and the stacks broadcast as in `matmul`. A mask has a row for each query and a
column for each key, or one for all. The gradient works the weights out again, so it needs nothing from the result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias, TypedDict, Unpack

import numpy as np

from .._core import dtypes, schema, shapes
from .._core.backend import HostArray
from .._core.op import Attributes, Primitive
from .._core.shapes import Shape, Shaped, Spec
from .._core.symbolic import same
from .._core.tensor import Tensor
from . import basic, batching, folds, transcendental, views
from .views import transposed

Cotangents: TypeAlias = Sequence[Tensor | None]

_SCORES_AT_ONCE, _FEWEST_QUERIES = 1 << 21, 128


class Options(TypedDict):
    causal: bool  # the last query sees every key, and each query before it one fewer
    scale: float
    tf32: bool


def check_sizes(q: Shaped, k: Shaped, v: Shaped) -> None:
    if q.shape[-1] != k.shape[-1]:
        raise ValueError(f"attention: q and k must have the same last axis, got shapes {q.shape} and {k.shape}")
    if k.shape[-2] != v.shape[-2]:
        raise ValueError(f"attention: k and v must have a row for each key, got shapes {k.shape} and {v.shape}")


def _infer(q: Shaped, k: Shaped, v: Shaped, mask: Shaped | None = None, **_: object) -> Spec:
    given = [each.shape for each in (q, k, v, mask) if each is not None]
    if min(map(len, given)) < 2:
        raise ValueError(f"attention: the op takes stacks of matrices, got shapes {given}")
    check_sizes(q, k, v)
    if mask is not None:
        if mask.dtype not in (dtypes.bool_, dtypes.widened(q.dtype)):
            raise TypeError(f"attention: mask must be bool or {dtypes.widened(q.dtype)}, not {mask.dtype}")
        shapes.check_broadcast("attention", mask.shape[-2:], (q.shape[-2], k.shape[-2]))
    return Spec((*shapes.broadcast("attention", *(each[:-2] for each in given)), q.shape[-2], v.shape[-1]), q.dtype)


def _infer_gradient(g: Shaped, *operands: Shaped, **_: object) -> tuple[Spec, ...]:
    result = _infer(*operands).shape
    if g.shape[-2:] != result[-2:]:
        raise ValueError(f"attention: a result of shape {result} cannot have a cotangent of shape {g.shape}")
    batch = shapes.broadcast("attention", g.shape[:-2], result[:-2])
    return tuple(Spec((*batch, *x.shape[-2:]), x.dtype) for x in operands[:3])


def reach(queries: int, keys: int, causal: bool) -> int:
    """Query i may see key j if j < i + reach."""
    return keys - queries + 1 if causal else keys


def blocks(batch: Shape, queries: int, keys: int, causal: bool) -> Iterator[tuple[slice, int]]:
    """Runs of queries whose scores take bounded memory, and how many keys each run sees. The first sees them all."""
    step = max(_FEWEST_QUERIES, _SCORES_AT_ONCE // max(1, math.prod(batch) * keys))
    for start in reversed(range(0, queries, step)):
        stop = min(start + step, queries)
        yield slice(start, stop), max(0, min(keys, stop - 1 + reach(queries, keys, causal)))


def _numpy_weights(
    batch: Shape, q: HostArray, k: HostArray, mask: HostArray | None, causal: bool
) -> Iterator[tuple[slice, slice, HostArray]]:
    """For each block, its queries, its keys and their weights."""
    queries, keys = q.shape[-2], k.shape[-2]
    for rows, seen in blocks(batch, queries, keys, causal):
        scores = q[..., rows, :] @ k[..., :seen, :].mT
        if mask is not None:
            part = np.broadcast_to(mask, (*mask.shape[:-2], queries, keys))[..., rows, :seen]
            shown, added = (part, scores) if part.dtype == dtypes.bool_ else (part != -np.inf, scores + part)
            scores = np.where(shown, added, -np.inf)
        if causal:
            ends = np.arange(rows.start, rows.stop)[:, None] + reach(queries, keys, causal)
            scores = np.where(np.arange(seen) < ends, scores, -np.inf)
        peak = scores.max(-1, keepdims=True, initial=-np.inf)
        weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
        total = weights.sum(-1, keepdims=True)
        yield rows, slice(seen), weights / np.where(total == 0, 1, total)


def _numpy_attention(
    q: HostArray, k: HostArray, v: HostArray, mask: HostArray | None = None, **options: Unpack[Options]
) -> HostArray:
    q, k, v = (x.astype(dtypes.widened(x.dtype), copy=False) for x in (q, k, v))
    result = np.empty(*_infer(q, k, v, mask))
    for rows, seen, weights in _numpy_weights(result.shape[:-2], q * options["scale"], k, mask, options["causal"]):
        result[..., rows, :] = weights @ v[..., seen, :]
    return result


def _numpy_gradient(
    g: HostArray, q: HostArray, k: HostArray, v: HostArray, mask: HostArray | None = None, **options: Unpack[Options]
) -> tuple[HostArray, ...]:
    g, q, k, v = (x.astype(dtypes.widened(x.dtype), copy=False) for x in (g, q, k, v))
    dq, dk, dv = (np.zeros(*spec) for spec in _infer_gradient(g, q, k, v, *([] if mask is None else [mask])))
    q = q * options["scale"]
    for rows, seen, weights in _numpy_weights(dq.shape[:-2], q, k, mask, options["causal"]):
        pulls = g[..., rows, :] @ v[..., seen, :].mT
        slopes = weights * (pulls - (weights * pulls).sum(-1, keepdims=True))
        dq[..., rows, :] = slopes @ k[..., seen, :] * options["scale"]
        dk[..., seen, :] += slopes.mT @ q[..., rows, :]
        dv[..., seen, :] += weights.mT @ g[..., rows, :]
    return dq, dk, dv


def _wide(x: Tensor) -> Tensor:
    return basic.cast(x, dtypes.widened(x.dtype))


def _row_sums(x: Tensor) -> Tensor:
    return folds.total(x, axes=(x.ndim - 1,), dtype=x.dtype)[..., None]


def all_weights(q: Tensor, k: Tensor, masks: Sequence[Tensor], options: Attributes) -> Tensor:
    """All of them at once, in ordinary ops, for the derivatives that have no op of their own."""
    scores: Tensor = q * options["scale"] @ transposed(k)
    queries, keys, hidden = q.shape[-2], k.shape[-2], basic.number(-math.inf, scores)
    if options["causal"]:
        ends = basic.counting(queries, q.device)[:, None] + reach(queries, keys, True)
        masks = [*masks, basic.counting(keys, q.device) < ends]
    for mask in masks:
        shown, added = (mask, scores) if mask.dtype == dtypes.bool_ else (mask != -math.inf, scores + mask)
        scores = basic.where(shown, added, hidden)
    if same(keys, 0):
        return scores
    peak = folds.largest(views.stop_gradient(scores), axes=(scores.ndim - 1,), dtype=scores.dtype)[..., None]
    weights = transcendental.exp(scores - basic.masked(peak != -math.inf, peak))
    total = _row_sums(weights)
    return weights / basic.where(total == 0, basic.number(1, total), total)


def centred(x: Tensor, weights: Tensor) -> Tensor:
    return x - _row_sums(weights * x)


def _first_order(
    g: Tensor, all_inputs: Sequence[Tensor], all_attributes: Attributes, wanted: Sequence[bool]
) -> Cotangents:
    q, k, v, *masks = all_inputs
    op = masked_gradient if masks else plain_gradient
    found: list[Tensor | None] = [*op(g, *all_inputs, **all_attributes)] if any(wanted[:3]) else [None] * 3
    if not any(wanted[3:]):
        return found + [None] * len(masks)
    weights = all_weights(_wide(q), _wide(k), masks, all_attributes)
    return [*found, weights * centred(_wide(g) @ transposed(_wide(v)), weights)]


def _second_order(
    cotangents: Cotangents, all_inputs: Sequence[Tensor], all_attributes: Attributes, wanted: Sequence[bool]
) -> Cotangents:
    (g, q, k, v), masks, scale = map(_wide, all_inputs[:4]), all_inputs[4:], all_attributes["scale"]
    of_dq, of_dk, of_dv = (
        basic.filled(0, x.shape, x.dtype, x.device) if given is None else _wide(given)
        for given, x in zip(cotangents, (q, k, v))
    )
    weights = all_weights(q, k, masks, all_attributes)
    moves = centred((of_dq @ transposed(k) + q @ transposed(of_dk)) * scale, weights)
    of_pulls = weights * moves
    of_g, of_v = of_pulls @ v + weights @ of_dv if wanted[0] else None, transposed(of_pulls) @ g if wanted[3] else None
    if not (wanted[1] or wanted[2] or any(wanted[4:])):
        return [of_g, None, None, of_v, *[None] * len(masks)]
    pulls = centred(g @ transposed(v), weights)
    slopes, of_scores = weights * pulls, weights * centred(g @ transposed(of_dv) + moves * pulls, weights)
    of_q = (slopes @ of_dk + of_scores @ k) * scale
    of_k = (transposed(slopes) @ of_dq + transposed(of_scores) @ q) * scale
    return [of_g, of_q, of_k, of_v, *[of_scores] * len(masks)]


def _pair(name: str, inputs: str, doc: str) -> tuple[Primitive[Tensor], Primitive[tuple[Tensor, ...]]]:
    attributes = {"causal": schema.flag, "scale": schema.instance(float), "tf32": schema.flag}
    domain = dtypes.domain("f")
    op: Primitive[Tensor] = Primitive(
        name,
        inputs,
        doc,
        infer=_infer,
        gradient=_first_order,
        numpy=_numpy_attention,
        domain=domain,
        attributes=attributes,
    )
    op.signals = True
    slopes: Primitive[tuple[Tensor, ...]] = Primitive(
        f"{name}_gradient",
        f"g {inputs}",
        f"The cotangents of q, k and v in `{name}`, each with all the leading axes.",
        infer=_infer_gradient,
        gradient=_second_order,
        numpy=_numpy_gradient,
        domain=domain,
        attributes=attributes,
    )
    op.batched = slopes.batched = batching.stacks
    return op, slopes


plain, plain_gradient = _pair("attention.plain", "q k v", "softmax(scale * q @ k.mT) @ v, for stacks that broadcast.")
masked, masked_gradient = _pair(
    "attention.masked", "q k v mask:any", "`attention.plain`, with scores that a mask hides or is added to."
)
