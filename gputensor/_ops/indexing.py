"""Reading and writing at int64 index tensors, and joining tensors.

The k index tensors of an op broadcast together, and take the k consecutive axes from `axis`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import dtypes, schema, shapes
from .._core.backend import HostArray
from .._core.fp_errors import ignore_fp_errors
from .._core.op import OPS, Elementwise, Primitive, Selection, Write
from .._core.scalar import Fault
from .._core.shapes import Shape, Shaped, Spec
from .._core.symbolic import Symbol
from .._core.tensor import Tensor
from . import basic, views
from .views import Key, Patch

OUT_OF_BOUNDS = Fault(IndexError, "index {} is out of bounds for axis {} with size {}")


def index_shape(indices: Sequence[Shaped]) -> Shape:
    try:
        return shapes.broadcast("index", *[index.shape for index in indices])
    except ValueError as error:
        raise IndexError(str(error)) from None


def check_bounds(index: HostArray, axis: int, size: int) -> None:
    for extreme in (index.min(), index.max()) if index.size else ():
        if not -size <= extreme < size:
            raise IndexError(OUT_OF_BOUNDS.message.format(extreme, axis, size))


def _names_element(key: object, inputs: Sequence[Spec]) -> bool:
    return type(key) is tuple and [type(entry) for entry in key] == [int] * len(inputs[0].shape)


def _leaves_room(others: int) -> schema.Kind:
    """An axis from which there is one for each input after so many others."""
    return lambda axis, inputs: type(axis) is int and 0 <= axis <= len(inputs[0].shape) - len(inputs) + others


def _combines(name: object, inputs: Sequence[Spec]) -> bool:
    op, dtype = OPS.get(name) if type(name) is str else None, inputs[0].dtype
    if not isinstance(op, Elementwise):
        return name is None
    closed = op.domain[dtype] is not None and op.domain[dtype] == op.result(dtype) == dtype
    return closed and isinstance(op.numpy, np.ufunc) and len(op.inputs) == 2


def _infer_gather(x: Shaped, *indices: Shaped, axis: int) -> Spec:
    return Spec((*x.shape[:axis], *index_shape(indices), *x.shape[axis + len(indices) :]), x.dtype)


def _infer_scatter(
    target: Shaped, value: Shaped, *indices: Shaped, axis: int, combine: str | None, unique: bool
) -> None:
    shapes.check_broadcast("assign", value.shape, _infer_gather(target, *indices, axis=axis).shape)


def _numpy_key(x: HostArray, indices: Sequence[HostArray], axis: int) -> tuple[slice | HostArray, ...]:
    if not x.size and 0 not in index_shape(indices):  # where NumPy may not look
        for place, index in enumerate(indices, axis):
            check_bounds(index, place, x.shape[place])
    return (*[slice(None)] * axis, *indices)


def _numpy_gather(x: HostArray, *indices: HostArray, axis: int, out: HostArray | None = None) -> HostArray:
    if len(indices) > 1 or not x.size or not x.flags.c_contiguous:
        return x[_numpy_key(x, indices, axis)]
    if out is None or out.size < 4096:
        return x.take(indices[0], axis)
    check_bounds(indices[0], axis, x.shape[axis])
    return x.take(indices[0], axis, out, "wrap")  # NumPy's own check would make it fill a copy of `out`


def _numpy_scatter(
    target: HostArray, value: HostArray, *indices: HostArray, axis: int, combine: str | None, unique: bool
) -> None:
    # NumPy visits the indices in the order of their memory, and reads them and the value as it goes.
    value, *safe = (x.copy() if np.may_share_memory(x, target) else np.asarray(x, order="C") for x in (value, *indices))
    key = _numpy_key(target, safe, axis)
    if combine is None:
        target[key] = value
        return
    ufunc: Any = OPS[combine].numpy
    wide = target.astype(dtypes.widened(target.dtype), copy=False)
    if unique:
        wide[key] = ignore_fp_errors().run(ufunc, wide[key], value.astype(wide.dtype, copy=False))
    else:
        ignore_fp_errors().run(ufunc.at, wide, key, value.astype(wide.dtype, copy=False))
    if wide is not target:
        target[key] = wide[key]


def _picked(indices: Sequence[object]) -> Selection:
    return Selection.SLICES if len(indices) == 1 else Selection.ELEMENTS


def _gather_gradient(g: Tensor, indices: tuple[Tensor, ...], axis: int) -> Patch:
    return Patch((), lambda total: scatter(total, g, *indices, axis=axis, combine="add", unique=False))


def _check_differentiable(combine: str | None) -> None:
    if combine not in (None, "add"):
        raise TypeError(f"scatter: there is no gradient for combining with {combine}")


def _scatter_target_gradient(g: Tensor, indices: tuple[Tensor, ...], axis: int, combine: str, unique: bool) -> None:
    _check_differentiable(combine)
    if combine is None:
        scatter(g, basic.number(0, g), *indices, axis=axis, combine=None, unique=unique)


def _scatter_value_gradient(g: Tensor, indices: tuple[Tensor, ...], axis: int, combine: str, unique: bool) -> Tensor:
    _check_differentiable(combine)
    slope = gather(g, *indices, axis=axis)
    if combine is not None or unique:
        return slope
    # Of the values that went to one place, only the last was kept. Writing their turns shows which.
    shape = index_shape(indices)
    turns = views.reshaped(basic.counting(math.prod(shape), g.device), shape)
    last = basic.blank(g.shape[axis : axis + len(indices)], dtypes.int64, g.device)
    scatter(last, turns, *indices, axis=0, combine=None, unique=False)
    won = gather(last, *indices, axis=0) == turns
    return basic.masked(views.reshaped(won, shape + (1,) * (g.ndim - axis - len(indices))), slope)


def _infer_concat(*pieces: Shaped, axis: int) -> Spec:
    first = pieces[0].shape
    for shape in (piece.shape for piece in pieces):
        if len(shape) != len(first) or shape[:axis] != first[:axis] or shape[axis + 1 :] != first[axis + 1 :]:
            raise ValueError(f"concat: shapes {first} and {shape} differ along an axis other than {axis}")
    return Spec((*first[:axis], sum(piece.shape[axis] for piece in pieces), *first[axis + 1 :]), pieces[0].dtype)


def _concat_gradient(g: Tensor, specs: tuple[Spec, ...], axis: int) -> list[Tensor]:
    slopes, start = [], 0
    for spec in specs:
        slopes.append(views.along(g, axis, slice(start, start := start + spec.shape[axis])))
    return slopes


def _infer_set_element(target: Shaped, value: Shaped, key: Key) -> None:
    if value.shape:
        raise ValueError(f"set_element: the value must be 0-d, not of shape {value.shape}")
    for entry, size in zip(key, shape := target.shape):
        if type(entry) is not int or type(size) is not int or not -size <= entry < size:
            break
    else:
        if len(key) == len(shape):  # the usual case, in a fifth of the time
            return
    views.index.infer(target, key=key)


def _numpy_set_element(target: HostArray, value: HostArray, key: Key) -> None:
    target[key] = value


def _element_gradient(g: Tensor, key: Key) -> Patch:
    return Patch(((views.index, {"key": key}),), views.placed(g).add_to)


element: Primitive[Tensor] = Primitive(
    "element",
    "x",
    "A copy of the element at a tuple of integers.",
    infer=views.index.infer,
    gradient=(_element_gradient,),
    numpy=lambda x, key: x[key],
    attributes={"key": _names_element},
)
set_element: Write = Write(
    "set_element",
    "target value",
    "Overwrites the element at a tuple of integers with a 0-d value.",
    infer=_infer_set_element,
    gradient=(lambda g, key: set_element(g, basic.number(0, g), key=key), lambda g, key: element(g, key=key)),
    numpy=_numpy_set_element,
    attributes={"key": _names_element},
)
gather: Primitive[Tensor] = Primitive(
    "gather",
    "x *indices:int64",
    "The slices of x at the indices.",
    infer=_infer_gather,
    gradient=(_gather_gradient, None),
    numpy=_numpy_gather,
    attributes={"axis": _leaves_room(1)},
)
scatter: Write = Write(
    "scatter",
    "target value *indices:int64",
    "Writes at the indices in order, so the last wins; or, given the name of an op to `combine` with, accumulates."
    " `unique` promises that the indices are in range and do not repeat.",
    infer=_infer_scatter,
    gradient=(_scatter_target_gradient, _scatter_value_gradient, None),
    numpy=_numpy_scatter,
    attributes={"axis": _leaves_room(2), "combine": _combines, "unique": schema.flag},
)
element.selects = set_element.selects = Selection.ELEMENTS
gather.first_index, gather.fallible = 1, lambda operands, attributes: True
scatter.first_index, scatter.fallible = 2, lambda operands, attributes: not attributes["unique"]
gather.selects = lambda roles, _: _picked(roles[1:])
scatter.selects = lambda roles, attributes: Selection.ALL if attributes["combine"] else _picked(roles[2:])
nonzero: Primitive[Tensor] = Primitive(
    "nonzero",
    "mask:bool",
    "The places where a boolean vector is true. The result's size depends on the values, so it waits for the device.",
    infer=lambda mask: Spec((Symbol("count"),), dtypes.int64),  # type: ignore[arg-type]
    gradient=(None,),
    numpy=lambda mask: mask.nonzero()[0],
)
concat: Primitive[Tensor] = Primitive(
    "concat",
    "*pieces",
    "Tensors joined along an axis.",
    infer=_infer_concat,
    gradient=_concat_gradient,
    numpy=lambda *pieces, axis: np.concatenate(pieces, axis),
    attributes={"axis": schema.axis},
)
element.linear = gather.linear = concat.linear = "jointly"
