"""Scans: the passes of the kernel in scan.cuh."""

from __future__ import annotations

import functools
import math

from ..._core import dtypes, shapes
from ..._core import kernel as kernels
from ..._core.dtypes import DType
from ..._core.kernel import Kernel, Space, space
from ..._core.op import Scan
from . import launch, render
from .launch import Work
from .memory import CudaArray

_SERIAL = 32  # the most that one thread combines in a row, which bounds the rounding error

_body = functools.lru_cache(maxsize=4096)(render.fold_body)


def _states(work: Work, kernel: Kernel, count: int) -> CudaArray:
    # However the compiler pads a state, no field takes more room than the widest.
    size = len(kernel.results) * max(part.dtype.itemsize for part in kernel.results)
    return work.allocate((count, size), dtypes.uint8)


def _pass(sizes: tuple[int, ...], *states: CudaArray | None) -> bytes:
    """A `FoldPass`. The states are this op's own, so they need no ordering with other streams."""
    return launch.words(*sizes) + b"".join(map(launch.operand, states))


def _goes_along(lines: Space, line: Space) -> bool:
    return math.prod(lines.shape) == 1 or abs(line.strides[0][-1]) <= abs(lines.strides[0][-1])


def scan(work: Work, op: Scan, x: CudaArray, axis: int, dtype: DType) -> CudaArray:
    result = work.allocate(x.shape, dtype)
    if not x.size:
        return result
    kernel, strides = kernels.fold(op, x.dtype, dtype), [launch.in_elements(x), launch.in_elements(result)]
    lines = space(shapes.without(x.shape, [axis]), [shapes.without(each, [axis]) for each in strides])
    line = space((x.shape[axis],), [(each[axis],) for each in strides])
    rank, count = launch.capacity(lines), math.prod(lines.shape)
    parameters = ("Operands<3>", f"Space<{rank}, 2>", "Space<1, 2>", "FoldPass")
    call = f"scan<Body, {launch.index_type(lines, line)}>"
    compiled = launch.compiled(op.name, "scan", _body(kernel), parameters, call)
    spaces = launch.describe(lines, rank) + launch.describe(line, 1)

    def scan_level(length: int, states: CudaArray | None) -> None:
        pieces = -(-length // _SERIAL)
        sizes = (length, _SERIAL, pieces, 1, states is not None or _goes_along(lines, line))
        blocks = launch.blocks_for(count * pieces)
        totals = _states(work, kernel, count * pieces) if pieces > 1 else None
        if totals is not None:
            work.launch(compiled, blocks, [x, result], [], spaces + _pass(sizes, states, totals, None))
            scan_level(pieces, totals)
        work.launch(compiled, blocks, [x, result], [result], spaces + _pass(sizes, states, None, totals))

    scan_level(x.shape[axis], None)
    return result
