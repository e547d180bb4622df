"""The largest element of each window, and where it lies. Of equals the first wins, and of NaNs the last."""

from __future__ import annotations

import math

import numpy as np

from .._core import dtypes
from .._core.backend import HostArray
from .._core.op import Attributes, Primitive, Selection
from .._core.shapes import Shape, Shaped, Spec
from .._core.tensor import Tensor
from . import basic, batching, indexing, views, windows
from .windows import Ints, Windows


def places(name: str, sizes: Shape, window: Shape, stride: Ints, padding: Ints) -> Shape:
    """How many windows fit along each axis. Every one of them holds an element of the input."""
    if any(2 * each > taps for each, taps in zip(padding, window)):
        raise ValueError(f"{name}: padding {padding} is more than half of the window {window}")
    return windows.fitting(name, sizes, window, stride, tuple(2 * each for each in padding))


def sliding(x: Shaped, window: Shape, stride: Ints, padding: Ints) -> Windows:
    return Windows(places("pooling", x.shape[2:], window, stride, padding), window, stride, padding, (1,) * len(window))


def _infer_max(x: Shaped, window: Shape, stride: Ints, padding: Ints) -> Spec:
    return Spec((*x.shape[:2], *sliding(x, window, stride, padding).places), x.dtype)


def _numpy_winners(x: HostArray, window: Shape, stride: Ints, padding: Ints) -> tuple[HostArray, HostArray]:
    shape, sizes = _infer_max(x, window, stride, padding).shape, x.shape[2:]
    best, found = np.full(shape, -np.inf, x.dtype), np.full(shape, -1, np.int64)
    numbers = np.arange(math.prod(sizes)).reshape(sizes)
    for _, inside, read in sliding(x, window, stride, padding).overlaps(sizes):
        values = x[read]
        wins = (values > best[inside]) | (values != values) | (found[inside] < 0)
        np.copyto(best[inside], values, where=wins)
        np.copyto(found[inside], numbers[read], where=wins)
    return best, found


def _max_gradient(g: Tensor, x: Tensor, all_attributes: Attributes) -> Tensor:
    planes = basic.counting(x.shape[0] * x.shape[1], x.device) * math.prod(x.shape[2:])
    starts = views.reshaped(planes, (*x.shape[:2], *[1] * (x.ndim - 2)))
    winners = views.reshaped(argmax.dispatch((x,), all_attributes) + starts, (g.size,))
    total = basic.filled(0, (x.size,), dtypes.widened(g.dtype), g.device)
    slopes = views.reshaped(basic.cast(g, total.dtype), (g.size,))
    indexing.scatter(total, slopes, winners, axis=0, combine="add", unique=False)
    return views.reshaped(total, x.shape)


_ATTRIBUTES = {"window": windows.per_axis(1), "stride": windows.per_axis(1), "padding": windows.per_axis(0)}
largest: Primitive[Tensor] = Primitive(
    "pooling.max",
    "x",
    "The largest element of each window over the axes after the first two, or NaN if it has one.",
    infer=_infer_max,
    gradient=(_max_gradient,),
    numpy=lambda x, **attributes: _numpy_winners(x, **attributes)[0],
    domain=dtypes.domain("f"),
    attributes=_ATTRIBUTES,
)
largest.selects = Selection.ELEMENTS
argmax: Primitive[Tensor] = Primitive(
    "pooling.argmax",
    "x",
    "Where `pooling.max` finds each result, counted in C order over the axes after the first two.",
    infer=lambda x, **attributes: Spec(_infer_max(x, **attributes).shape, dtypes.int64),
    gradient=(None,),
    numpy=lambda x, **attributes: _numpy_winners(x, **attributes)[1],
    domain=dtypes.domain("f"),
    attributes=_ATTRIBUTES,
)
largest.batched = argmax.batched = batching.merged
