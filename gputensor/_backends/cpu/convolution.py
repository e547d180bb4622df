"""Convolution and its gradients: as a matrix product, or along rows where a group has too few outputs for that."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias, Unpack

import numpy as np

from ..._core import dtypes, layout
from ..._core.backend import Backend, HostArray
from ..._core.dtypes import DType
from ..._core.op import Primitive
from ..._core.settings import settings as context
from ..._core.shapes import Shape, Spec
from ..._core.tensor import Tensor
from ..._ops import basic, convolution
from ..._ops.convolution import Settings
from ..._ops.windows import Windows
from . import compiler, render_convolution, render_windows, render_winograd
from .launch import HostLayout
from .memory import pool
from .render_convolution import MOST_ROWS, Problem
from .render_strips import known
from .windows import (
    Padding,
    Table,
    compiled,
    converted,
    launch,
    multiples,
    padding_for,
    prepared,
    strips_for,
    terms_for,
    workers_for,
)

_ONE_RUN = np.zeros((1, 2), np.int64)
_MANY_CHANNELS = 32
_GRAIN = 24  # rows: a whole number of tiles


_Convolve: TypeAlias = Callable[[HostArray, HostArray, HostArray], object]  # of the input, the weight and the result


def _is_narrow(outputs: int, dtype: DType) -> bool:
    """Whether a group's outputs would leave most of a vector empty."""
    return outputs == 1 or 4 * outputs * dtype.itemsize <= compiler.vector_bytes()


def _product(problem: Problem[int], groups: int, dtype: DType) -> Callable[..., None]:
    """Cuts the problem into tasks, which the threads can share evenly."""
    height, vectors = render_convolution.tile_for(problem.columns, dtype)
    panels = -(-problem.columns * dtype.itemsize // (vectors * compiler.vector_bytes()))
    workers = workers_for(work := groups * panels * vectors * problem.rows * (problem.terms + 16))
    multiple = workers // math.gcd(workers, groups * panels)
    cuts = -(-problem.rows // (MOST_ROWS * multiple)) * multiple
    rows = -(-problem.rows // (cuts * _GRAIN)) * _GRAIN
    problem = problem._replace(task_rows=rows, row_tasks=-(-problem.rows // rows), panels=panels)
    kernel = compiled(render_convolution.render, dtype, height, vectors, known(problem.c_step))
    return prepared(kernel, problem, groups * problem.row_tasks * panels, work)


def _along_rows(windows: Windows, x: HostArray, weight: HostArray, groups: int, result: HostArray) -> None:
    """The weight is C-contiguous, with each output's inputs and then their taps."""
    padding, inputs = padding_for(windows, x.shape[2:], x.dtype, True), x.shape[1] // groups
    strips, terms = strips_for(padding, result.strides[2:], render_windows.STRIPS), terms_for(padding, inputs)
    per_group, outputs = len(strips) // render_windows.STRIPS, result.shape[1] // groups
    source = padding.source(x, inputs)
    step, count = result.strides[-1] // x.itemsize, len(x) * groups * per_group
    words = *source.words, per_group, groups, len(terms), result.strides[1], step
    kernel = compiled(render_windows.convolve, x.dtype, source.padder, outputs, known(step))
    work = count * render_windows.STRIPS * outputs * (len(terms) + 4)
    launch(kernel, words, (*source.operands, weight, result, strips, terms), count, work)


def _by_tiles(
    padding: Padding, x: Shape, by_column: int, groups: int, terms: Table, runs: Table, result: HostLayout
) -> _Convolve:
    """The weight is C-contiguous, with `by_column` bytes of factors for each output."""
    (images, outputs, *_), strides, dtype = result
    lines, step = _ONE_RUN, 1
    if not layout.is_contiguous(result[0], strides, dtype.itemsize):  # a phase, each of whose rows is a run
        lines, step = padding.lines(strides[2:]), strides[-1] // dtype.itemsize
    problem = Problem(
        rows=images * len(padding.places),
        row_run=len(padding.places) // len(lines),
        c_step=step,
        terms=len(runs) * len(terms),
        term_run=len(terms),
        columns=outputs // groups,
        b_by_column=by_column,
        c_by_column=strides[1],
        x_by_group=x[1] // groups * padding.plane,
        b_by_group=outputs // groups * by_column,
    )
    row_runs = np.outer(multiples(images, 1), (x[1] * padding.plane, strides[0]))[:, None] + lines
    multiply, padded, places = _product(problem, groups, dtype), padding.padder(x[0] * x[1]), padding.places
    return lambda x, weight, result: multiply(padded(x), weight, result, places, row_runs, terms, runs)


def _by_winograd(windows: Windows, x: Shape, outputs: int, dtype: DType) -> _Convolve:
    """It returns False if a result is not finite, since the differences that it takes turn an infinity into NaN."""
    (images, channels, *sizes), lanes = x, compiler.vector_bytes() // dtype.itemsize
    down, across = (-(-places // 2) for places in windows.places)
    tiles, pitch = images * down * across, -(-(2 * across + 2) // lanes) * lanes
    panels, work = -(-outputs // render_winograd.panel_for(dtype)), 16 * tiles * channels * outputs // lanes
    multiple = workers_for(work) // math.gcd(workers_for(work), panels)
    cuts = -(-tiles // (render_winograd.MOST_TILES * multiple)) * multiple
    each = -(-tiles // (cuts * render_winograd.ROWS)) * render_winograd.ROWS
    cuts, depth = -(-tiles // each), render_winograd.BLOCK // dtype.itemsize
    rows = -(-channels // depth) * images * (2 * down + 2)
    words = images, channels, *sizes, *windows.padding, outputs, *windows.places, down, across, pitch, each, cuts
    block = prepared(compiled(render_winograd.blocked, dtype), words, rows, rows * pitch * depth // 4)
    convolve = prepared(compiled(render_winograd.convolve, dtype), words, panels * cuts, work)
    allocate, clear = pool.allocator((rows, pitch, depth), dtype), bytes(lanes * dtype.itemsize)

    def run(x: HostArray, weight: HostArray, result: HostArray) -> bool:
        block(*(operands := (x, allocate(), weight, result, flags := np.zeros(lanes, dtype))))
        convolve(*operands)
        return flags.tobytes() == clear

    return run


def _forward(windows: Windows, x: Shape, weight: Shape, groups: int, dtype: DType) -> _Convolve:
    if _is_narrow(weight[0] // groups, dtype):
        return lambda x, weight, result: _along_rows(windows, x, weight, groups, result)

    def direct() -> _Convolve:
        own, result = padding_for(windows, x[2:], dtype, False), (x[0], weight[0], *windows.places)
        by_column, strides = math.prod(weight[1:]) * dtype.itemsize, layout.contiguous_strides(result, dtype.itemsize)
        return _by_tiles(own, x, by_column, groups, terms_for(own, weight[1]), _ONE_RUN, (result, strides, dtype))

    # The batch has no say, so that an image's results do not depend on how many others come with it.
    is_plain = windows.taps == (3, 3) and windows.stride == windows.dilation == (1, 1) and groups == 1
    if not is_plain or min(weight[:2]) < _MANY_CHANNELS or min(windows.places) < 4:
        return direct()
    quick = _by_winograd(windows, x, weight[0], dtype)
    return lambda *operands: quick(*operands) or direct()(*operands)


def _transposed(backend: Backend, y: HostArray, weight: HostArray, result: HostArray, settings: Settings) -> None:
    groups, (_, outputs, *window), strides = settings["groups"], weight.shape, settings["stride"]
    inputs, narrow = len(weight) // groups, _is_narrow(outputs, y.dtype)
    # For tiles, the inputs of one tap make a run of terms. Then every phase can pick its taps from the same copy.
    turned = weight.reshape(groups, inputs, outputs, -1).transpose((0, 2, 1, 3) if narrow else (0, 2, 3, 1))
    turned = turned if narrow else converted(backend, turned, y.dtype)
    numbers = np.arange(math.prod(window)).reshape(window)
    for first, taps, windows in convolution.sliding(y.shape[2:], weight.shape[2:], settings).phases(result.shape[2:]):
        part = result[tuple(map(slice, (0, 0, *first), result.shape, (1, 1, *strides)))]
        chosen = numbers[np.ix_(*taps)].reshape(-1)
        if not chosen.size:
            backend.runners[basic.assign](part, np.zeros((), y.dtype))
        elif narrow:
            _along_rows(windows, y, np.ascontiguousarray(turned[..., chosen]), groups, part)
        else:
            padding = padding_for(windows, y.shape[2:], y.dtype, False)
            runs = np.stack([padding.taps, chosen * inputs * y.itemsize], 1)
            terms, by_column = multiples(inputs, padding.plane), turned.nbytes // part.shape[1]
            _by_tiles(padding, y.shape, by_column, groups, terms, runs, (part.shape, part.strides, y.dtype))(
                y, turned, part
            )


def _weights(backend: Backend, x: HostArray, y: HostArray, result: HostArray, settings: Settings) -> None:
    windows, groups = convolution.sliding(y.shape[2:], result.shape[2:], settings), settings["groups"]
    images, inputs, outputs = len(x), result.shape[1], len(result) // groups
    padding = padding_for(windows, x.shape[2:], x.dtype, narrow := _is_narrow(outputs, x.dtype))
    taps, by_plane = terms_for(padding, inputs), math.prod(windows.places) * x.itemsize
    if narrow:
        strips = strips_for(padding, layout.contiguous_strides(windows.places, x.itemsize), 1)
        per_output = -(-len(taps) // render_windows.TAPS)
        source = padding.source(x, inputs, passes=per_output * outputs)
        words = *source.words, per_output, outputs, groups, len(taps), by_plane, len(strips), images
        operands, work = (*source.operands, y, result, strips, taps), result.size * images * len(strips)
        kernel = compiled(render_windows.correlate, x.dtype, source.padder)
        launch(kernel, words, operands, len(result) * per_output, work)
        return
    problem = Problem(
        rows=len(taps),
        row_run=len(taps),
        c_step=1,
        terms=images * len(padding.places),
        term_run=len(padding.places),
        columns=outputs,
        b_by_column=by_plane,
        c_by_column=len(taps) * x.itemsize,
        x_by_group=inputs * padding.plane,
        b_by_group=outputs * by_plane,
    )
    runs = np.outer(multiples(images, 1), (x.shape[1] * padding.plane, y.shape[1] * by_plane))
    _product(problem, groups, x.dtype)(padding.padded(x), y, result, taps, _ONE_RUN, padding.places, runs)


_GRADIENTS = {convolution.transposed: _transposed, convolution.weights: _weights}
OPS = convolution.forward, *_GRADIENTS


@functools.lru_cache(maxsize=1024)
def plan(
    backend: Backend,
    op: Primitive[Tensor],
    a: Shape,
    b: Shape,
    dtype: DType,
    threads: int | None,
    sizes: Shape,
    **settings: Unpack[Settings],
) -> Callable[[HostArray, HostArray], HostArray]:
    """It is worked out once, since between large kernels Python runs from a cold cache."""
    shape, wide = op.infer(Spec(a, dtype), Spec(b, dtype), sizes, **settings).shape, dtypes.widened(dtype)
    if 0 in (*a, *b, *shape):
        return lambda a, b: pool.allocate(shape, dtype, zeroed=True)
    fill: _Convolve
    if op is convolution.forward:
        fill = _forward(convolution.sliding(sizes, b[2:], settings), a, b, settings["groups"], wide)
    else:
        fill = functools.partial(_GRADIENTS[op], backend, settings=settings)
    allocate = pool.allocator(shape, wide)

    def convolve(a: HostArray, b: HostArray) -> HostArray:
        fill(converted(backend, a, wide), converted(backend, b, wide), result := allocate())
        return result if wide is dtype else converted(backend, result, dtype)

    return convolve


def run(backend: Backend, op: Primitive[Tensor], a: HostArray, b: HostArray, **attributes: Any) -> HostArray:
    return plan(backend, op, a.shape, b.shape, a.dtype, context.get().threads, **attributes)(a, b)
