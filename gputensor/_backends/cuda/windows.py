"""Launches the kernels of `windows.cuh`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._ops.windows import MOST_AXES, Windows
from . import launch, render
from .launch import LaunchContext, in_elements
from .memory import CudaArray

_NO_AXIS = (1, 1, 1, 0, 1, 1, 0, 0, 0)


def slide(
    ctx: LaunchContext,
    function: str,
    windows: Windows,
    x: CudaArray,
    result: CudaArray,
    weight: CudaArray | None = None,
    tap_strides: Sequence[int] = (0, 0, 0),
) -> None:
    """A weight has axes for the groups, their outputs and their inputs. Without one, the taps have `tap_strides`."""
    count, strides, result_strides = math.prod(result.shape), in_elements(x), in_elements(result)
    group = (0, 0) if weight is None else weight.shape[1:3]
    weight_strides = (0, 0, 0, *tap_strides) if weight is None else in_elements(weight)
    axes = list(zip(*windows, x.shape[2:], strides[2:], result_strides[2:], weight_strides[3:]))
    values = [count, *x.shape[:2], *group, *strides[:2], *result_strides[:2], *weight_strides[:3]]
    values += [each for axis in [_NO_AXIS] * (MOST_AXES - len(axes)) + axes for each in axis]
    call = f"{function}<{render.memory_type(x.dtype)}, {render.memory_type(result.dtype)}>"
    kernel = launch.compiled(function, "windows", "", ("Operands<4>", "Geometry"), call)
    ctx.launch(kernel, launch.blocks_for(count), [x, result, weight], [result], launch.words(*values))
