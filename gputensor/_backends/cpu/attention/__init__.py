"""Attention by our own kernels. The work is cut by the sizes alone, so no result depends on the number of threads."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, Unpack

import numpy as np

from ...._codegen.kernel import space
from ...._core import dtypes, layout
from ...._core.backend import HostArray, Runner
from ...._core.dtypes import DType, Table
from ...._core.op import Op
from ...._core.settings import settings
from ...._core.shapes import Shape, Spec
from ...._ops import attention, basic, folds
from ...._ops.attention import Options
from .. import compiler, threads
from ..launch import HostLayout, default_threads
from ..memory import pool
from . import decoding, tiled
from .heads import Form, lanes_for

Renderer: TypeAlias = Callable[[Form], str]

OPS = (attention.plain, attention.masked, attention.plain_gradient, attention.masked_gradient)
_WORTH_A_KERNEL = 1 << 14  # multiplications
_WORTH_A_THREAD = 1 << 17
_ENOUGH_TASKS, _QUERIES_FOR_A_TASK = 16, 256  # of a gradient, where each task beyond a head's first costs memory
_NO_MASK = np.ones((1, 1), bool)  # it keeps the mask's place, and is never read


class _Job(NamedTuple):
    words: bytes
    workers: int
    function: compiler.Code  # which lives as long as this does
    results: list[Spec]


@functools.lru_cache(maxsize=256)
def _compiled(render: Renderer, form: Form) -> compiler.Code:
    return compiler.compile_functions(render(form), "kernel")[0]


def _cut(render: Renderer, form: Form, batch: Shape, queries: int, keys: int) -> tuple[Form, int, list[Shape]]:
    """The form with its block of queries, the tasks for each head, and the last two axes of each result."""
    if render is decoding.step:
        return form, queries, [(queries, form.width)]
    lanes = lanes_for(form.dtype)
    form = form._replace(vectors=min(tiled.most_vectors(), -(-queries // lanes)))
    if render is tiled.forward:
        return form, -(-queries // (form.vectors * lanes)), [(queries, form.width)]
    tasks = max(1, min(_ENOUGH_TASKS // math.prod(batch), queries // _QUERIES_FOR_A_TASK))
    return form, tasks, [(queries, form.depth), (tasks * keys, form.depth), (tasks * keys, form.width)]


@functools.lru_cache(maxsize=1024)
def _job(
    render: Renderer, layouts: tuple[HostLayout, ...], is_masked: bool, causal: bool, scale: float, most_threads: int
) -> _Job:
    q, k, v, mask, *g = (Spec(shape, dtype) for shape, _, dtype in layouts)
    given = (q, k, v, mask) if is_masked else (q, k, v)
    batch = (attention.plain_gradient.infer(*g, *given)[0] if g else attention.plain.infer(*given)).shape[:-2]
    (queries, depth), (keys, width), dtype = q.shape[-2:], v.shape[-2:], q.dtype
    form, tasks, ends = _cut(render, Form(dtype, mask.dtype if is_masked else None, depth, width), batch, queries, keys)
    results = [Spec((*batch, *each), dtype) for each in ends]
    strides = [layout.broadcast_strides(shape, own, (*batch, 1, 1)) for shape, own, _ in layouts]
    strides += [layout.contiguous_strides(shape, dtype.itemsize) for shape, _ in results]
    heads, count = space(batch, [each[:-2] for each in strides]), math.prod(batch) * tasks
    words = [tasks, len(heads.shape), *(stride for each in strides for stride in each[-2:])]
    words += [each for axis in reversed([*zip(heads.shape, *heads.strides)]) for each in axis]
    loops = struct.pack(f"3qd{len(words)}q", queries, keys, attention.reach(queries, keys, causal), scale, *words)
    work = math.prod(batch) * queries * keys * (depth + width)
    function, workers = _compiled(render, form), max(1, min(most_threads, count, work // _WORTH_A_THREAD))
    return _Job(threads.prepare(function, loops, count, workers, 1), workers, function, results)


def _run(render: Renderer, operands: Sequence[HostArray], options: Options) -> list[HostArray]:
    layouts, most = (
        tuple([(x.shape, x.strides, x.dtype) for x in operands]),
        settings.get().threads or default_threads(),
    )
    job = _job(render, layouts, operands[3] is not _NO_MASK, options["causal"], options["scale"], most)
    results = [pool.allocate(*spec) for spec in job.results]
    addresses = struct.pack(f"{len(operands) + len(results)}Q", *map(id, (*operands, *results)))
    threads.pool().run(job.words, addresses, job.workers)
    return results


def _is_small(q: HostArray, k: HostArray, v: HostArray, *others: HostArray) -> bool:
    work = max(q.size * k.shape[-2], max(k.size, v.size) * q.shape[-2])
    return work < _WORTH_A_KERNEL or not all(x.size for x in (q, k, v, *others))


def lower(op: Op, through_numpy: Runner, runners: Table[Op, Runner]) -> Runner:
    def cast(x: HostArray, dtype: DType) -> HostArray:
        return x if x.dtype == dtype else runners[basic.astype](x, dtype=dtype)

    def widened(*arrays: HostArray) -> list[HostArray]:
        return [cast(x, dtypes.widened(x.dtype)) for x in arrays]

    def forward(*operands: HostArray, **options: Unpack[Options]) -> HostArray:
        q, k, v, mask = (*operands, _NO_MASK)[:4]
        if _is_small(*operands):
            return through_numpy(*operands, **options)  # type: ignore[no-any-return]
        is_few = q.shape[-2] <= max(1, lanes_for(q.dtype) // 4)  # so that most lanes of a block would be idle
        if is_few and q.strides[-1] == k.strides[-1] == v.strides[-1] == q.itemsize:
            return _run(decoding.step, (q, k, v, mask), options)[0]
        return cast(_run(tiled.forward, (*widened(q, k, v), mask), options)[0], q.dtype)

    def gradient(g: HostArray, *operands: HostArray, **options: Unpack[Options]) -> tuple[HostArray, ...]:
        q, k, v, mask = (*operands, _NO_MASK)[:4]
        if _is_small(*operands, g):
            return through_numpy(g, *operands, **options)  # type: ignore[no-any-return]
        dq, *shared = _run(tiled.gradient, (*widened(q, k, v), mask, *widened(g)), options)
        for place, parts in enumerate(shared):
            if parts.shape[-2] > (keys := k.shape[-2]):
                parts = parts.reshape(*parts.shape[:-2], -1, keys, parts.shape[-1])
                shared[place] = runners[folds.total](parts, axes=(parts.ndim - 3,), dtype=parts.dtype)
        return tuple(cast(x, q.dtype) for x in (dq, *shared))

    return forward if op in (attention.plain, attention.masked) else gradient
