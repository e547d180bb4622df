"""The largest element of each window."""

from __future__ import annotations

import functools

from ..._core.op import Op
from ..._ops import pooling
from ..._ops.windows import Ints
from .launch import LaunchContext
from .library import runs
from .memory import CudaArray
from .windows import slide


def _winners(op: Op, ctx: LaunchContext, x: CudaArray, **attributes: Ints) -> CudaArray:
    if (result := ctx.allocate(*op.infer(x, **attributes))).size:
        slide(ctx, "largest", pooling.sliding(x, **attributes), x, result)
    return result


for _op in (pooling.largest, pooling.argmax):
    runs(_op)(functools.partial(_winners, _op))
