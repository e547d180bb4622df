"""What convolution and pooling share: a padded copy of the input, and tables of offsets into it."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._core import layout
from ..._core.backend import Backend, HostArray
from ..._core.dtypes import DType
from ..._core.layout import Strides
from ..._core.locks import cached_property
from ..._core.settings import settings
from ..._core.shapes import Shape
from ..._ops import basic
from ..._ops.windows import Windows
from . import compiler, render_strips, threads
from .launch import default_threads
from .memory import pool
from .render_strips import ZERO, Padder, known

Table: TypeAlias = NDArray[np.int64]

_MOST_SCRATCH = 512 << 10  # bytes of padded planes that a thread keeps for itself
_WORTH_A_THREAD = 1 << 13  # vector instructions


@functools.cache
def compiled(render: Callable[..., str], *arguments: object) -> compiler.Code:
    return compiler.compile_functions(render(*arguments), "kernel")[0]


def workers_for(work: int) -> int:
    return max(1, min(settings.get().threads or default_threads(), work // _WORTH_A_THREAD))


def prepared(kernel: compiler.Code, words: Sequence[int], count: int, work: int) -> Callable[..., None]:
    """What runs a kernel's tasks on its operands."""
    workers = min(workers_for(work), count)
    job = threads.prepare(kernel, struct.pack(f"{len(words)}q", *words), count, workers, 1)

    def run(*operands: HostArray) -> None:
        threads.pool().run(job, struct.pack(f"{len(operands)}Q", *map(id, operands)), workers)

    return run


def launch(kernel: compiler.Code, words: Sequence[int], operands: Sequence[HostArray], count: int, work: int) -> None:
    prepared(kernel, words, count, work)(*operands)


def converted(backend: Backend, x: HostArray, dtype: DType) -> HostArray:
    """The array itself if it is C-contiguous and of this dtype, and a copy that is if not."""
    if x.dtype == dtype and x.flags.c_contiguous:
        return x
    result: HostArray = backend.runners[basic.astype](x, dtype=dtype)
    return result


def sums(axes: Iterable[Table]) -> Table:
    """Every sum of one entry from each, in C order."""
    return functools.reduce(np.add.outer, axes, np.zeros((), np.int64)).reshape(-1)


def multiples(count: int, step: int) -> Table:
    return np.arange(count, dtype=np.int64) * step


class Source(NamedTuple):
    """What every `StripKernel` is given."""

    padder: Padder
    words: tuple[int, ...]
    operands: tuple[HostArray, ...]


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

    def lines(self, strides: Strides) -> Table:
        """The offsets of each row of places: in a padded plane, and in one of results that has these strides."""
        outer = self.windows.places[:-1]
        return np.stack([self._offsets((*outer, 1), self.windows.stride), sums(map(multiples, outer, strides))], 1)

    def strips(self, strides: Strides, multiple: int) -> Table:
        """From a padded plane to one of results. The last is repeated to make a multiple."""
        table = self._cut(self.lines(strides), self.windows.places[-1], (self.dtype.itemsize, strides[-1]))
        return np.concatenate([table, *[table[-1:]] * (-len(table) % multiple)])

    def _cut(self, lines: Table, length: int, strides: Strides) -> Table:
        columns = np.arange(0, length, self.lanes)
        offsets = (sums([lines[:, side], columns * stride]) for side, stride in enumerate(strides))
        return np.stack([*offsets, np.tile(np.minimum(length - columns, self.lanes), len(lines))], 1)

    @cached_property
    def _copying(self) -> Table:
        """The strips from a plane of the input to a padded one."""
        size, (*cuts, last_cut) = self.dtype.itemsize, self.windows.padding
        kept = [np.arange(max(0, -cut), min(n, room - cut)) for n, room, cut in zip(self.sizes, self.shape, cuts)]
        sources = sums(map(np.multiply, kept, layout.contiguous_strides(self.sizes, size)))
        targets = sums((each + cut) * stride for each, cut, stride in zip(kept, cuts, self._outer))
        tables = []
        for remainder in range(self.shape[-2]):
            start = remainder - last_cut
            first, stop = max(0, -(start // self.step)), min(self.shape[-1], -((start - self.sizes[-1]) // self.step))
            corner = (start + first * self.step) * size, remainder * self._by_remainder + first * size
            tables.append(self._cut(np.stack([sources, targets], 1) + corner, stop - first, (self.step * size, size)))
        return np.concatenate(tables)

    def _words(self, planes: int) -> tuple[int, ...]:
        return planes, math.prod(self.sizes) * self.dtype.itemsize, self.plane, len(self._copying), self.step

    def padder(self, planes: int, fill: str = ZERO) -> Callable[[HostArray], HostArray]:
        """For C-contiguous arrays of so many planes. A whole vector can be read from any element of a copy."""
        if not self.copies:
            return lambda x: x
        size, table, spare = planes * self.plane // self.dtype.itemsize + self.lanes, self._copying, -self.lanes
        allocate, kernel = (
            pool.allocator((size,), self.dtype),
            compiled(render_strips.pad, self.dtype, known(self.step), fill),
        )
        copy = prepared(kernel, self._words(1), planes, size // 4)

        def padded(x: HostArray) -> HostArray:
            result = allocate()
            result[spare:] = 0  # what lay there may be subnormal, and so slow
            copy(x, table, result)
            return result

        return padded

    def padded(self, x: HostArray, fill: str = ZERO) -> HostArray:
        return self.padder(x.shape[0] * x.shape[1], fill)(x)

    def source(self, x: HostArray, planes: int, fill: str = ZERO, passes: int = 1) -> Source:
        """For a kernel that makes so many passes over each group of so many planes."""
        copies = planes * self.plane <= _MOST_SCRATCH and passes <= 2
        padder = Padder(known(self.step) if copies else 1, fill, copies)
        return Source(padder, self._words(planes), (x if copies else self.padded(x, fill), self._copying))


padding_for = functools.lru_cache(maxsize=256)(Padding)
terms_for = functools.lru_cache(maxsize=256)(Padding.terms)
strips_for = functools.lru_cache(maxsize=256)(Padding.strips)
