"""Convolution and its gradients: as a matrix product, or along rows where a group has too few outputs for that."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Unpack

import numpy as np

from ..._core import dtypes
from ..._core.backend import Backend, HostArray
from ..._core.op import Op
from ..._core.shapes import Shape
from ..._ops import basic, convolution
from ..._ops.convolution import Settings
from ..._ops.windows import Windows
from . import compiler, render_convolution, render_windows
from .memory import pool
from .render_convolution import MOST_ROWS, Problem
from .windows import Padding, Table, compiled, converted, launch, multiples, padding_for, workers_for

_ONE_RUN = np.zeros((1, 2), np.int64)
_GRAIN = 24  # rows: a whole number of tiles

_terms = functools.lru_cache(maxsize=256)(Padding.terms)


def _is_narrow(outputs: int, x: HostArray) -> bool:
    """Whether a group's outputs would leave most of a vector empty."""
    return outputs == 1 or 4 * outputs * x.itemsize <= compiler.vector_bytes()


def _multiply(problem: Problem[int], groups: int, *operands: HostArray) -> None:
    """Cuts the problem into tasks, which the threads can share evenly, and runs them."""
    dtype = operands[0].dtype
    height, vectors = render_convolution.tile_for(problem.columns, dtype)
    panels = -(-problem.columns * dtype.itemsize // (vectors * compiler.vector_bytes()))
    workers = workers_for(work := groups * panels * vectors * problem.rows * (problem.terms + 16))
    multiple = workers // math.gcd(workers, groups * panels)
    cuts = -(-problem.rows // (MOST_ROWS * multiple)) * multiple
    rows = -(-problem.rows // (cuts * _GRAIN)) * _GRAIN
    problem = problem._replace(task_rows=rows, row_tasks=-(-problem.rows // rows), panels=panels)
    kernel = compiled(render_convolution.render, dtype, height, vectors)
    launch(kernel, problem, operands, groups * problem.row_tasks * panels, work)


def _along_rows(windows: Windows, x: HostArray, weight: HostArray, groups: int, result: HostArray) -> None:
    """The weight is C-contiguous, with each output's inputs and then their taps."""
    padding, inputs = padding_for(windows, x.shape[2:], x.dtype, True), x.shape[1] // groups
    strips, terms = padding.whole_strips, _terms(padding, inputs)
    per_plane, by_plane = len(strips) // render_windows.STRIPS, math.prod(windows.places) * x.itemsize
    words = per_plane, result.shape[1] // groups, groups, len(terms), inputs * padding.plane, by_plane
    count = math.prod(result.shape[:2]) * per_plane
    operands = padding.padded(x), weight, result, strips, terms
    launch(compiled(render_windows.convolve, x.dtype), words, operands, count, count * 4 * (len(terms) + 4))


def _by_tiles(
    padding: Padding, x: HostArray, weight: HostArray, groups: int, terms: Table, runs: Table, result: HostArray
) -> None:
    """The weight is C-contiguous, with all of an output's factors together."""
    (images, outputs), places, by_column = result.shape[:2], len(padding.places), weight.nbytes // result.shape[1]
    problem = Problem(
        rows=images * places,
        row_run=places,
        x_by_run=x.shape[1] * padding.plane,
        c_by_run=outputs * places * x.itemsize,
        terms=len(runs) * len(terms),
        term_run=len(terms),
        columns=outputs // groups,
        b_by_column=by_column,
        c_by_column=places * x.itemsize,
        x_by_group=x.shape[1] // groups * padding.plane,
        b_by_group=outputs // groups * by_column,
    )
    _multiply(problem, groups, padding.padded(x), weight, result, padding.places, terms, runs)


def _forward(backend: Backend, x: HostArray, weight: HostArray, result: HostArray, settings: Settings) -> None:
    windows, groups = convolution.sliding(result.shape[2:], weight.shape[2:], settings), settings["groups"]
    if _is_narrow(len(weight) // groups, x):
        _along_rows(windows, x, weight, groups, result)
    else:
        padding = padding_for(windows, x.shape[2:], x.dtype, False)
        _by_tiles(padding, x, weight, groups, _terms(padding, weight.shape[1]), _ONE_RUN, result)


def _transposed(backend: Backend, y: HostArray, weight: HostArray, result: HostArray, settings: Settings) -> None:
    groups, (_, outputs, *window), strides = settings["groups"], weight.shape, settings["stride"]
    inputs, narrow = len(weight) // groups, _is_narrow(outputs, y)
    # For tiles, the inputs of one tap make a run of terms. Then every phase can pick its taps from the same copy.
    turned = weight.reshape(groups, inputs, outputs, -1).transpose((0, 2, 1, 3) if narrow else (0, 2, 3, 1))
    turned = turned if narrow else converted(backend, turned, y.dtype)
    numbers = np.arange(math.prod(window)).reshape(window)
    for first, taps, windows in convolution.sliding(y.shape[2:], weight.shape[2:], settings).phases(result.shape[2:]):
        part, chosen = result[..., *map(slice, first, result.shape[2:], strides)], numbers[np.ix_(*taps)].reshape(-1)
        if not chosen.size:
            backend.runners[basic.assign](part, np.zeros((), y.dtype))
            continue
        dense = part if part.flags.c_contiguous else pool.allocate(part.shape, y.dtype)
        if narrow:
            _along_rows(windows, y, np.ascontiguousarray(turned[..., chosen]), groups, dense)
        else:
            padding = padding_for(windows, y.shape[2:], y.dtype, False)
            runs = np.stack([padding.taps, chosen * inputs * y.itemsize], 1)
            _by_tiles(padding, y, turned, groups, multiples(inputs, padding.plane), runs, dense)
        if dense is not part:
            backend.runners[basic.assign](part, dense)


def _weights(backend: Backend, x: HostArray, y: HostArray, result: HostArray, settings: Settings) -> None:
    windows, groups = convolution.sliding(y.shape[2:], result.shape[2:], settings), settings["groups"]
    images, inputs, outputs = len(x), result.shape[1], len(result) // groups
    padding = padding_for(windows, x.shape[2:], x.dtype, narrow := _is_narrow(outputs, x))
    taps, by_plane = _terms(padding, inputs), math.prod(windows.places) * x.itemsize
    if narrow:
        strips, per_output = padding.strips, -(-len(taps) // render_windows.TAPS)
        words = per_output, outputs, groups, len(taps), inputs * padding.plane, by_plane, len(strips), images
        operands, work = (padding.padded(x), y, result, strips, taps), result.size * images * len(strips)
        launch(compiled(render_windows.correlate, x.dtype), words, operands, len(result) * per_output, work)
        return
    problem = Problem(
        rows=len(taps),
        row_run=len(taps),
        x_by_run=0,
        c_by_run=0,
        terms=images * len(padding.places),
        term_run=len(padding.places),
        columns=outputs,
        b_by_column=by_plane,
        c_by_column=len(taps) * x.itemsize,
        x_by_group=inputs * padding.plane,
        b_by_group=outputs * by_plane,
    )
    runs = np.outer(multiples(images, 1), (x.shape[1] * padding.plane, y.shape[1] * by_plane))
    _multiply(problem, groups, padding.padded(x), y, result, taps, padding.places, runs)


RUNNERS: dict[Op, Callable[[Backend, HostArray, HostArray, HostArray, Settings], None]] = {
    convolution.forward: _forward,
    convolution.transposed: _transposed,
    convolution.weights: _weights,
}


def run(backend: Backend, op: Op, a: HostArray, b: HostArray, sizes: Shape, **settings: Unpack[Settings]) -> HostArray:
    shape, dtype = op.infer(a, b, sizes, **settings)
    if not (a.size and b.size and math.prod(shape)):
        return pool.allocate(shape, dtype, zeroed=True)
    result = pool.allocate(shape, wide := dtypes.widened(dtype))
    RUNNERS[op](backend, converted(backend, a, wide), converted(backend, b, wide), result, settings)
    return converted(backend, result, dtype)
