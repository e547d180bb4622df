"""Blocks of a tensor whose place and lengths are known only when the op runs, as `a[i, :j]` is in a loop.

The `bounds` are a start and a length for each axis. A block has the fixed shape `sizes`, of which only those lengths
count. Each axis goes forwards or backwards, by its step. Bounds are clamped so that the block lies inside the tensor.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import schema, shapes
from .._core.dtypes import HostArray
from .._core.op import Primitive, Selection, Write
from .._core.shapes import Shape, Shaped, Spec
from .._core.tensor import Tensor
from . import basic
from .views import Patch

Steps = tuple[int, ...]


def _check(x: Shaped, bounds: Sequence[Shaped], sizes: Shape, steps: Steps) -> None:
    if not len(bounds) / 2 == len(sizes) == len(steps) == len(x.shape) or any(each.shape for each in bounds):
        raise ValueError(f"section: a tensor of shape {x.shape} needs two numbers, a size and a step for each axis")
    if any(type(whole) is not int or not 0 < size <= whole for size, whole in zip(sizes, x.shape)):
        raise ValueError(f"section: a block of shape {sizes} does not fit in a tensor of shape {x.shape}")


def _infer_read(x: Shaped, *bounds: Shaped, sizes: Shape, steps: Steps, fill: float) -> Spec:
    _check(x, bounds, sizes, steps)
    return Spec(sizes, x.dtype)


def _infer_write(target: Shaped, value: Shaped, *bounds: Shaped, sizes: Shape, steps: Steps, add: bool) -> None:
    _check(target, bounds, sizes, steps)
    shapes.check_broadcast("assign", value.shape, sizes)


def _block(x: HostArray, bounds: Sequence[HostArray], sizes: Shape, steps: Steps) -> HostArray:
    key = []
    for start, length, size, step, whole in zip(bounds[::2], bounds[1::2], sizes, steps, x.shape):
        count = min(max(int(length), 0), size)
        low = min(max(int(start) - (count - 1) * (step < 0), 0), whole - count)
        key.append(slice(low, low + count))
    return x[tuple(key)][tuple(slice(None, None, step) for step in steps)]


def _numpy_read(x: HostArray, *bounds: HostArray, sizes: Shape, steps: Steps, fill: float) -> HostArray:
    if (block := _block(x, bounds, sizes, steps)).shape == sizes:
        return block.copy()
    result = np.full(sizes, fill, x.dtype)
    result[tuple(map(slice, block.shape))] = block
    return result


def _numpy_write(
    target: HostArray, value: HostArray, *bounds: HostArray, sizes: Shape, steps: Steps, add: bool
) -> None:
    block = _block(target, bounds, sizes, steps)
    value = np.broadcast_to(value, sizes)[tuple(map(slice, block.shape))]
    with np.errstate(all="ignore"):
        block[...] = block + value if add else value


def _read_gradient(g: Tensor, bounds: tuple[Tensor, ...], sizes: Shape, steps: Steps) -> Patch:
    return Patch((), lambda total: write(total, g, *bounds, sizes=sizes, steps=steps, add=True))


def _target_gradient(g: Tensor, bounds: tuple[Tensor, ...], sizes: Shape, steps: Steps, add: bool) -> None:
    if not add:
        write(g, basic.filled(0, (), g.dtype, g.device), *bounds, sizes=sizes, steps=steps, add=False)


def _are_steps(value: Any, inputs: Sequence[Spec]) -> bool:
    return type(value) is tuple and all(type(each) is int and abs(each) == 1 for each in value)


_GEOMETRY = {"sizes": schema.shape, "steps": _are_steps}
read: Primitive[Tensor] = Primitive(
    "section.read",
    "x *bounds:int64",
    "A copy of a block whose place and lengths are operands, padded with `fill`.",
    infer=_infer_read,
    gradient=(_read_gradient, None),
    numpy=_numpy_read,
    scalars=False,
    attributes={**_GEOMETRY, "fill": lambda value, inputs: type(value) in (bool, int, float)},
)
write: Write = Write(
    "section.write",
    "target value *bounds:int64",
    "Overwrites such a block with the same part of a value, or adds that to it.",
    infer=_infer_write,
    gradient=(
        _target_gradient,
        lambda g, bounds, sizes, steps: read(g, *bounds, sizes=sizes, steps=steps, fill=0),
        None,
    ),
    numpy=_numpy_write,
    attributes={**_GEOMETRY, "add": schema.flag},
)
read.selects, write.selects = Selection.ELEMENTS, Selection.ELEMENTS
