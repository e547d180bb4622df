"""Blocks whose place and lengths are operands, which the host never reads."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..._core import layout, scalar
from ..._core.backend import Array
from ..._core.dtypes import DType
from ..._core.shapes import Shape
from ..._ops import arithmetic, sections
from ..._ops.sections import Steps
from . import launch, render
from .launch import LaunchContext
from .library import runs
from .memory import CudaArray


@functools.cache
def _body(dtype: DType, reads: bool, add: bool) -> str:
    old, new = scalar.source("left", 0, dtype), scalar.source("right", 0, dtype)
    result, signature = arithmetic.add.expression(old, new) if add else new, "Element written(Element a, Element b)"
    written = render.function(signature, [result], braces=False, left="a", right="b")
    constants = f"using Element = {render.memory_type(dtype)};\n    static constexpr bool Reads = {int(reads)};"
    return f"struct Body {{\n    {constants}\n{written}}};\n"


def _launch(
    ctx: LaunchContext, body: str, arrays: Sequence[Array], written: CudaArray, sizes: Shape, steps: Steps, fill: float
) -> None:
    whole, block, *bounds = arrays
    is_value, rank = [type(each) is not CudaArray for each in bounds], len(sizes)
    spread = layout.broadcast_strides(block.shape, launch.in_elements(block), sizes)
    forms = [start + 2 * length for start, length in zip(is_value[::2], is_value[1::2])]
    axes = zip(sizes, steps, whole.shape, launch.in_elements(whole), spread, forms)
    rest = launch.words(math.prod(sizes), type(block) is not CudaArray)
    rest += np.array(fill).astype(whole.dtype).tobytes().ljust(16, b"\0") + launch.words(
        *(x for each in axes for x in each)
    )
    kernel = launch.compiled(
        "section", "section", body, (f"Operands<{2 * rank + 3}>", f"Geometry<{rank}>"), "section<Body>"
    )
    ctx.launch(kernel, launch.blocks_for(math.prod(sizes)), arrays, [written], rest)


@runs(sections.read)
def _read(ctx: LaunchContext, x: CudaArray, *bounds: Array, sizes: Shape, steps: Steps, fill: float) -> CudaArray:
    result = ctx.allocate(sizes, x.dtype)
    _launch(ctx, _body(x.dtype, True, False), [x, result, *bounds], result, sizes, steps, fill)
    return result


@runs(sections.write)
def _write(
    ctx: LaunchContext, x: CudaArray, value: Array, *bounds: Array, sizes: Shape, steps: Steps, add: bool
) -> None:
    _launch(ctx, _body(x.dtype, False, add), [x, value, *bounds], x, sizes, steps, 0)
