"""Convolution and its two gradients. Each is linear in both operands, and has the other two as its own gradients.

All three are slopes of one sum: that of `y[n, o, i] * weight[o, c, k] * x[n, c, i * stride + k * dilation - padding]`
within each group of channels, where `x` is 0 beyond its ends. The attribute `sizes` is the result's shape after its
first two axes. Any sizes have a meaning, so the padding at the far end of an axis needs no attribute.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

import numpy as np

from .._core import dtypes
from .._core.backend import HostArray
from .._core.op import Attributes, NumPyFunction, Primitive, Rule, Selection
from .._core.shapes import Shape, Shaped, Spec
from .._core.symbolic import same
from .._core.tensor import Tensor
from . import basic, batching, views, windows
from .batching import Batch
from .folds import summed_to
from .selecting import selected
from .windows import Ints, Windows


class Settings(TypedDict):
    stride: Ints
    padding: Ints
    dilation: Ints
    groups: int


def sliding(places: Shape, taps: Shape, settings: Settings) -> Windows:
    return Windows(places, taps, settings["stride"], settings["padding"], settings["dilation"])


def _check(name: str, fits: bool, a: Shaped, b: Shaped, groups: int) -> None:
    if not fits:
        raise ValueError(f"convolution.{name}: shapes {a.shape} and {b.shape} do not go together in {groups} groups")


def _infer_forward(x: Shaped, weight: Shaped, sizes: Shape, **settings: Unpack[Settings]) -> Spec:
    groups, same_rank = settings["groups"], len(x.shape) == len(weight.shape)
    fits = same_rank and x.shape[1] == weight.shape[1] * groups and not weight.shape[0] % groups
    _check("forward", fits, x, weight, groups)
    return Spec((x.shape[0], weight.shape[0], *sizes), x.dtype)


def _infer_transposed(y: Shaped, weight: Shaped, sizes: Shape, **settings: Unpack[Settings]) -> Spec:
    groups, same_rank = settings["groups"], len(y.shape) == len(weight.shape)
    _check("transposed", same_rank and y.shape[1] == weight.shape[0] and not y.shape[1] % groups, y, weight, groups)
    return Spec((y.shape[0], weight.shape[1] * groups, *sizes), y.dtype)


def _infer_weights(x: Shaped, y: Shaped, sizes: Shape, **settings: Unpack[Settings]) -> Spec:
    groups, same_rank = settings["groups"], len(x.shape) == len(y.shape)
    fits = same_rank and x.shape[0] == y.shape[0] and not (x.shape[1] % groups or y.shape[1] % groups)
    _check("weights", fits, x, y, groups)
    return Spec((y.shape[1], x.shape[1] // groups, *sizes), x.dtype)


def _grouped(array: HostArray, axis: int, groups: int) -> HostArray:
    shape = *array.shape[:axis], groups, array.shape[axis] // groups, *array.shape[axis + 1 :]
    return array.astype(dtypes.widened(array.dtype), copy=False).reshape(shape)


def _numpy_forward(x: HostArray, weight: HostArray, sizes: Shape, **settings: Unpack[Settings]) -> HostArray:
    y = np.zeros(_infer_forward(x, weight, sizes, **settings).shape, dtypes.widened(x.dtype))
    xs, ys, ws = (_grouped(each, axis, settings["groups"]) for each, axis in ((x, 1), (y, 1), (weight, 0)))
    for tap, inside, read in sliding(sizes, weight.shape[2:], settings).overlaps(x.shape[2:]):
        ys[inside] += np.einsum("ngc...,goc->ngo...", xs[read], ws[tap])
    return y


def _numpy_transposed(y: HostArray, weight: HostArray, sizes: Shape, **settings: Unpack[Settings]) -> HostArray:
    x = np.zeros(_infer_transposed(y, weight, sizes, **settings).shape, dtypes.widened(y.dtype))
    xs, ys, ws = (_grouped(each, axis, settings["groups"]) for each, axis in ((x, 1), (y, 1), (weight, 0)))
    for tap, inside, read in sliding(y.shape[2:], weight.shape[2:], settings).overlaps(sizes):
        xs[read] += np.einsum("ngo...,goc->ngc...", ys[inside], ws[tap])
    return x


def _numpy_weights(x: HostArray, y: HostArray, sizes: Shape, **settings: Unpack[Settings]) -> HostArray:
    weight = np.zeros(_infer_weights(x, y, sizes, **settings).shape, dtypes.widened(x.dtype))
    xs, ys, ws = (_grouped(each, axis, settings["groups"]) for each, axis in ((x, 1), (y, 1), (weight, 0)))
    axes = "ijk"[: len(sizes)]
    for tap, inside, read in sliding(y.shape[2:], sizes, settings).overlaps(x.shape[2:]):
        ws[tap] = np.einsum(f"ngc{axes},ngo{axes}->goc", xs[read], ys[inside])
    return weight


def _slope(op: Primitive[Tensor], a: Tensor, b: Tensor, like: Spec, attributes: Attributes) -> Tensor:
    return op.dispatch((a, b), {**attributes, "sizes": like.shape[2:]})


def _used(
    x: Tensor, g: Tensor, reach: Primitive[Tensor], weight: Spec, attributes: Attributes, selection: Selection
) -> Tensor:
    """An operand as the weight's gradient needs it. A place that no selected result depends on may hold NaN."""
    if selection is not Selection.SLICES:
        return x
    counts = summed_to(basic.cast(g != 0, dtypes.float32), (g.shape[0], 1, *g.shape[2:]))
    ones = basic.filled(1, (1, 1, *weight.shape[2:]), counts.dtype, g.device)
    return selected(reach.dispatch((counts, ones), {**attributes, "groups": 1, "sizes": x.shape[2:]}), x)


def _batched(op: Primitive[Tensor], operands: Sequence[Batch], size: int, attributes: Attributes) -> Tensor:
    """Examples that share a weight join the batch. Otherwise each becomes groups of channels of its own."""
    if op is not weights and not operands[1].is_mapped:
        return batching.merged(op, operands, size, attributes)
    if same(size, 0):
        return batching.one_by_one(op, operands, size, attributes)  # type: ignore[no-any-return]

    def joined(each: Batch, axis: int) -> Tensor:
        shape = each.spec.shape
        return views.reshaped(
            views.moved(each.spread(size), 0, axis), (*shape[:axis], size * shape[axis], *shape[axis + 1 :])
        )

    shape, axis = op.infer(*[each.spec for each in operands], **attributes).shape, int(op is not weights)
    given = joined(operands[0], 1), joined(operands[1], 1 - axis)
    found = op.dispatch(given, {**attributes, "groups": attributes["groups"] * int(size)})
    return views.moved(views.reshaped(found, (*shape[:axis], size, *shape[axis:])), axis, 0)


def _op(
    name: str, inputs: str, doc: str, infer: Callable[..., Spec], numpy: NumPyFunction, *gradient: Rule
) -> Primitive[Tensor]:
    op: Primitive[Tensor] = Primitive(
        f"convolution.{name}",
        inputs,
        doc,
        infer=infer,
        gradient=gradient,
        numpy=numpy,
        domain=dtypes.domain("f"),
        attributes={
            "sizes": windows.are_sizes,
            "stride": windows.per_axis(1),
            "padding": windows.per_axis(0),
            "dilation": windows.per_axis(1),
            "groups": lambda groups, inputs: type(groups) is int and 0 < groups <= windows.LARGEST,
        },
    )
    op.signals, op.linear, op.batched = True, "each", _batched
    return op


forward: Primitive[Tensor] = _op(
    "forward",
    "x weight",
    "The cross-correlation of x, which is 0 beyond its ends, with the weight, at `sizes` places.",
    _infer_forward,
    _numpy_forward,
    lambda g, weight, like, all_attributes: _slope(transposed, g, weight, like, all_attributes),
    lambda g, x, like, all_attributes, selection: _slope(
        weights, _used(x, g, transposed, like, all_attributes, selection), g, like, all_attributes
    ),
)
transposed: Primitive[Tensor] = _op(
    "transposed",
    "y weight",
    "The gradient of `convolution.forward` for an x of `sizes`, if its result has the cotangent y.",
    _infer_transposed,
    _numpy_transposed,
    lambda g, weight, like, all_attributes: _slope(forward, g, weight, like, all_attributes),
    lambda g, y, like, all_attributes, selection: _slope(
        weights, g, _used(y, g, forward, like, all_attributes, selection), like, all_attributes
    ),
)
weights: Primitive[Tensor] = _op(
    "weights",
    "x y",
    "The gradient of `convolution.forward` for a weight of `sizes`, if its result has the cotangent y.",
    _infer_weights,
    _numpy_weights,
    lambda g, y, like, all_attributes: _slope(transposed, y, g, like, all_attributes),
    lambda g, x, like, all_attributes: _slope(forward, x, g, like, all_attributes),
)
