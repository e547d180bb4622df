"""What convolution and pooling share: a padded copy of the input, and tables of offsets into it."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._core import layout
from ..._core.backend import Backend, HostArray
from ..._core.dtypes import DType
from ..._core.locks import cached_property
from ..._core.settings import settings
from ..._core.shapes import Shape
from ..._ops import basic
from ..._ops.windows import Windows
from . import compiler, render_windows, threads
from .launch import default_threads
from .memory import pool

Table: TypeAlias = NDArray[np.int64]

_WORTH_A_THREAD = 1 << 13  # vector instructions


@functools.cache
def compiled(render: Callable[..., str], *arguments: object) -> compiler.Code:
    return compiler.compile_functions(render(*arguments), "kernel")[0]


def workers_for(work: int) -> int:
    return max(1, min(settings.get().threads or default_threads(), work // _WORTH_A_THREAD))


def launch(kernel: compiler.Code, words: Sequence[int], operands: Sequence[HostArray], count: int, work: int) -> None:
    workers = min(workers_for(work), count)
    job = threads.prepare(kernel, struct.pack(f"{len(words)}q", *words), count, workers, 1)
    threads.pool().run(job, struct.pack(f"{len(operands)}Q", *map(id, operands)), workers)


def converted(backend: Backend, x: HostArray, dtype: DType) -> HostArray:
    """The array itself if it is C-contiguous and of this dtype, and a copy that is if not."""
    if x.dtype == dtype and x.flags.c_contiguous:
        return x
    result: HostArray = backend.copy(x) if x.dtype == dtype else backend.runners[basic.astype](x, dtype=dtype)
    return result


def sums(axes: Iterable[Table]) -> Table:
    """Every sum of one entry from each, in C order."""
    return functools.reduce(np.add.outer, axes, np.zeros((), np.int64)).reshape(-1)


def multiples(count: int, step: int) -> Table:
    return np.arange(count, dtype=np.int64) * step


class Padding:
    """The layout of an input's planes, padded so that every tap lies inside. Offsets are in bytes.

    For vectors `along_rows`, each row is dealt into one for each remainder of the stride, so that a tap's elements at
    neighbouring places are neighbours too.
    """

    def __init__(self, windows: Windows, sizes: Shape, dtype: DType, along_rows: bool) -> None:
        self.windows, self.sizes, self.dtype = windows, sizes, dtype
        self.lanes, self.step = compiler.vector_bytes() // dtype.itemsize, windows.stride[-1] if along_rows else 1
        fits = not any(windows.padding) and all(need <= size for need, size in zip(windows.extent, sizes))
        self.copies = along_rows or not fits
        *outer, length = windows.extent if self.copies else sizes
        remainders = min(self.step, (windows.taps[-1] - 1) * windows.dilation[-1] + 1)
        self.shape = (*outer, remainders, -(-length // self.step))
        self.plane = math.prod(self.shape) * dtype.itemsize
        *self._outer, self._by_remainder, _ = layout.contiguous_strides(self.shape, dtype.itemsize)

    def _offsets(self, counts: Shape, steps: Shape) -> Table:
        *outer, last = map(multiples, counts, steps)
        dealt = last % self.step * self._by_remainder + last // self.step * self.dtype.itemsize
        return sums([*map(np.multiply, outer, self._outer), dealt])

    @cached_property
    def places(self) -> Table:
        return self._offsets(self.windows.places, self.windows.stride)

    @cached_property
    def taps(self) -> Table:
        return self._offsets(self.windows.taps, self.windows.dilation)

    def terms(self, channels: int) -> Table:
        """The taps of so many planes."""
        return sums([multiples(channels, self.plane), self.taps])

    @cached_property
    def strips(self) -> Table:
        """The table that `render_windows` describes, without its repeats."""
        (*outer, length), size = self.windows.places, self.dtype.itemsize
        columns = np.arange(0, length, self.lanes)
        sources = sums([self._offsets((*outer, 1), self.windows.stride), columns * size])
        targets = sums([multiples(math.prod(outer), length), columns]) * size
        return np.stack([sources, targets, np.tile(np.minimum(length - columns, self.lanes), math.prod(outer))], 1)

    @cached_property
    def whole_strips(self) -> Table:
        return np.concatenate([self.strips, *[self.strips[-1:]] * (-len(self.strips) % render_windows.STRIPS)])

    @cached_property
    def _rows(self) -> Table:
        *outer, remainders = (multiples(count, 1) - cut for count, cut in zip(self.shape, self.windows.padding))
        strides = layout.contiguous_strides(self.sizes, self.dtype.itemsize)
        offsets = sums(map(np.multiply, [*outer, remainders], strides))
        outside = sums(((each < 0) | (each >= size)).astype(np.int64) for each, size in zip(outer, self.sizes))
        ends = (np.outer(outside == 0, -((remainders - end) // self.step)).reshape(-1) for end in (0, self.sizes[-1]))
        return np.stack([offsets, *ends], 1)

    def padded(self, x: HostArray, *, lowest: bool = False) -> HostArray:
        """Of a C-contiguous array, with zeros or -inf. A whole vector can be read from any element of a copy."""
        if not self.copies:
            return x
        planes, size = x.shape[0] * x.shape[1], self.dtype.itemsize
        result = pool.allocate((planes * self.plane // size + self.lanes,), self.dtype)
        result[-self.lanes :] = 0  # what lay there may be subnormal, and so slow
        kernel = compiled(render_windows.pad, self.dtype, self.step if self.step <= 2 else 0, lowest)
        words = len(self._rows), self.shape[-1], math.prod(self.sizes) * size, self.step
        launch(kernel, words, (x, result, self._rows), planes, result.size // 4)
        return result


padding_for = functools.lru_cache(maxsize=256)(Padding)
