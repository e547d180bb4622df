"""Launches a kernel of one block that runs a whole program, and stops it if the wait for it is interrupted."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

import cupy
import numpy as np

from ..._core.backend import Array, HostArray
from ..._core.cancellation import check_cancelled
from ..._core.shapes import Spec
from . import launch
from .launch import LaunchContext
from .memory import CudaArray

_STOP, _ROOM, _NEEDED = range(3)  # as in loop.cuh
_EAGER, _LONGEST_NAP = 1e-3, 1e-2  # seconds


class Outcome(NamedTuple):
    """`lack` is the number of a room that was too small, and the size that it needed."""

    made: list[CudaArray]
    lack: tuple[int, int] | None


def _attend(ctx: LaunchContext, signals: HostArray) -> None:
    """CUDA's own wait would not notice Ctrl-C."""
    try:
        finished, start = ctx.stream.record(), time.monotonic()
        while not finished.done:
            check_cancelled()
            waited = time.monotonic() - start
            time.sleep(0 if waited < _EAGER else min(waited / 16, _LONGEST_NAP))
    except BaseException:
        signals[_STOP] = 1
        raise


def run(
    ctx: LaunchContext, body: str, threads: int, operands: Sequence[Array | Spec], written: Sequence[int], waits: bool
) -> Outcome:
    """It allocates the operands that are specs. A kernel that uses its signals must be waited for."""
    kernel = launch.compiled("loop", "loop", body, (f"Operands<{len(operands) + 1}>", "i64 *"), "body", threads)
    arrays = [ctx.allocate(*each) if isinstance(each, Spec) else each for each in operands]
    made = [x for x, each in zip(arrays, operands) if type(x) is CudaArray and x is not each]
    changed = [*made, *(x for x in map(arrays.__getitem__, written) if type(x) is CudaArray)]
    if not waits:
        ctx.launch(kernel, 1, arrays, changed, launch.words(0))
        return Outcome(made, None)
    signals = np.frombuffer(memory := cupy.cuda.alloc_pinned_memory(24), np.int64, 3)
    signals[:] = 0
    ctx.wait()  # after an earlier op's error the data are not valid, and the loop might never end
    try:
        ctx.launch(kernel, 1, arrays, changed, launch.words(memory.ptr))
        _attend(ctx, signals)
    finally:
        ctx.heap.hold(memory, [ctx.stream.record()])
    ctx.wait()
    return Outcome(made, (int(signals[_ROOM]), int(signals[_NEEDED])) if signals[_NEEDED] else None)
