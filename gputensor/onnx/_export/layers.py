"""Matrix products, attention, convolution and pooling."""

from __future__ import annotations

import functools
import math
from typing import Unpack

from ..._autodiff.transforms import vjp
from ..._core import dtypes
from ..._core.scalar import lift, select
from ..._core.shapes import Shape, Spec
from ..._core.symbolic import same
from ..._core.tensor import Tensor
from ..._ops import arithmetic, attention, basic, convolution, folds, indexing, pooling, products, views
from ..._ops.basic import widened
from ..._ops.convolution import Settings
from ..._ops.views import transposed
from ..._ops.windows import Ints, Windows
from . import arrays, scalars
from .builder import Builder, Wire
from .table import expansion, rule


@rule(products.matmul, products.matmul_tf32)
def _matmul(b: Builder, result: Spec, left: Wire, right: Wire) -> Wire:
    return (
        arrays.full(b, 0, *result) if arrays.is_empty(left.shape) else b.op("MatMul", left, right, shape=result.shape)
    )


@expansion(products.matmul, products.matmul_tf32)
def _complex_matmul(a: Tensor, b: Tensor) -> Tensor:
    (p, q), (r, s) = ([views.part(x, imaginary=each) for each in (False, True)] for x in (a, b))
    return basic.make_complex(p @ r - q @ s, p @ s + q @ r)


@expansion(attention.plain, attention.masked)
def _attention(q: Tensor, k: Tensor, v: Tensor, *masks: Tensor, **options: object) -> Tensor:
    return basic.cast(attention.all_weights(widened(q), widened(k), masks, options) @ widened(v), q.dtype)


@expansion(attention.plain_gradient, attention.masked_gradient)
def _attention_gradient(*operands: Tensor, **options: float) -> list[Tensor]:
    (g, q, k, v), scale = map(widened, operands[:4]), options["scale"]
    weights = attention.all_weights(q, k, operands[4:], options)
    slopes = weights * attention.centred(g @ transposed(v), weights)
    found = slopes @ k * scale, transposed(slopes) @ (q * scale), transposed(weights) @ g
    return [basic.cast(views.spread(x, (*slopes.shape[:-2], *x.shape[-2:])), operands[0].dtype) for x in found]


def _geometry(settings: Settings) -> dict[str, object]:
    return {"strides": [*settings["stride"]], "dilations": [*settings["dilation"]], "group": settings["groups"]}


def _has_kernel(*operands: Wire) -> bool:
    return operands[0].dtype != dtypes.float64 and not any(arrays.is_empty(x.shape) for x in operands)


@rule(convolution.forward)
def _convolve(
    b: Builder, result: Spec, x: Wire, weight: Wire, sizes: Shape, **settings: Unpack[Settings]
) -> Wire | None:
    if not _has_kernel(x, weight):
        return None
    extent, before = convolution.sliding(sizes, weight.shape[2:], settings).extent, settings["padding"]
    # Up to a stride less one of the far end may go unread. With that much room the padding is often the same as before.
    spare = [n + 2 * each - reach for n, each, reach in zip(x.shape[2:], before, extent)]
    if all(same(n // step, 0) for n, step in zip(spare, settings["stride"])):
        pads = [*before, *before]
    elif all(type(n) is int and n <= each for n, each in zip(spare, before)):
        pads = [*before, *(each - n for n, each in zip(spare, before))]
    else:
        x, pads = arrays.window(b, x, [0, 0, *(-n for n in before)], (*x.shape[:2], *extent)), [0, 0] * len(sizes)
    return b.op("Conv", x, weight, shape=result.shape, dtype=None, pads=pads, **_geometry(settings))


@rule(convolution.transposed)
def _convolve_back(
    b: Builder, result: Spec, y: Wire, weight: Wire, sizes: Shape, **settings: Unpack[Settings]
) -> Wire | None:
    if not _has_kernel(y, weight):
        return None
    shape = (*result.shape[:2], *convolution.sliding(y.shape[2:], weight.shape[2:], settings).extent)
    whole = b.op("ConvTranspose", y, weight, shape=shape, dtype=None, **_geometry(settings))
    return arrays.window(b, whole, [0, 0, *settings["padding"]], result.shape)


def _taps(x: Tensor, windows: Windows) -> list[Tensor]:
    """For each axis, where each tap of each window lies. They broadcast to the taps' axes and then the windows'."""
    found, count = [], len(windows.places)

    def along(n: int, axis: int) -> Tensor:
        return views.reshaped(basic.counting(n, x.device), (n, *[1] * (2 * count - 1 - axis)))

    for axis, (places, taps, stride, padding, dilation) in enumerate(zip(*windows)):
        found.append(along(taps, axis) * dilation + along(places, count + axis) * stride - padding)
    return found


def _clamped(index: Tensor, size: int) -> Tensor:
    return arithmetic.clip(index, basic.number(0, index), basic.number(size - 1, index))


@expansion(convolution.forward)
def _convolve_by_product(x: Tensor, weight: Tensor, sizes: Shape, **settings: Unpack[Settings]) -> Tensor:
    groups, shape = settings["groups"], (x.shape[0], weight.shape[0], *sizes)
    if arrays.is_empty((*x.shape, *weight.shape)):
        return basic.filled(0, shape, x.dtype, x.device)
    taps = _taps(x, convolution.sliding(sizes, weight.shape[2:], settings))
    inside = [_clamped(index, size) for index, size in zip(taps, x.shape[2:])]
    is_real = functools.reduce(arithmetic.multiply, (a == b for a, b in zip(taps, inside)))
    patches, depth = basic.masked(is_real, indexing.gather(x, *inside, axis=2)), math.prod(weight.shape[1:])
    columns = views.reshaped(patches, (x.shape[0], groups, depth, math.prod(sizes)))
    return views.reshaped(views.reshaped(weight, (groups, weight.shape[0] // groups, depth)) @ columns, shape)


@expansion(convolution.transposed)
def _convolve_back_by_product(y: Tensor, weight: Tensor, sizes: Shape, **settings: Unpack[Settings]) -> Tensor:
    zeros = basic.filled(0, (y.shape[0], weight.shape[1] * settings["groups"], *sizes), y.dtype, y.device)
    return vjp(lambda x: _convolve_by_product(x, weight, y.shape[2:], **settings), zeros)[1](y)[0]  # type: ignore[no-any-return]


@expansion(convolution.weights)
def _weights(x: Tensor, y: Tensor, sizes: Shape, **settings: Unpack[Settings]) -> Tensor:
    """A convolution of x with y, in which the examples are the channels, and stride and dilation change places."""
    groups, (count, channels, *rest) = settings["groups"], x.shape
    grouped = views.reshaped(x, (count, groups, channels // groups, *rest))
    turned = views.permute_dims(grouped, axes=(2, 1, 0, *range(3, grouped.ndim)))
    turned = views.reshaped(turned, (channels // groups, groups * count, *rest))
    swapped = {**settings, "stride": settings["dilation"], "dilation": settings["stride"]}
    return views.moved(convolution.forward(turned, views.moved(y, 1, 0), sizes=sizes, **swapped), 1, 0)


@rule(pooling.largest)
def _max_pool(b: Builder, result: Spec, x: Wire, window: Shape, stride: Ints, padding: Ints) -> Wire:
    def pooled(x: Wire) -> Wire:
        geometry = {"kernel_shape": [*window], "strides": [*stride], "pads": [*padding, *padding]}
        return b.op("MaxPool", x, shape=result.shape, dtype=None, **geometry)

    # Runtimes pass over NaN, and turn -inf into the least finite number. A second pooling finds those windows.
    x = b.cast(x, dtypes.widened(x.dtype))
    kinds = scalars.apply(b, lambda x: select(x != x, 2, select(x == -math.inf, 0, lift(1, dtypes.float32))), x)
    mended = lambda kind, x: select(kind == 2, math.nan, select(kind == 0, -math.inf, x))
    return b.cast(scalars.apply(b, mended, pooled(kinds), pooled(x)), result.dtype)


@expansion(pooling.argmax)
def _winners(x: Tensor, window: Shape, stride: Ints, padding: Ints) -> Tensor:
    """A tap in the padding reads the nearest element, which its window holds anyway."""
    sizes, axes = x.shape[2:], tuple(range(2, x.ndim))
    taps = [_clamped(*pair) for pair in zip(_taps(x, pooling.sliding(x, window, stride, padding)), sizes)]
    places = functools.reduce(arithmetic.add, (index * math.prod(sizes[n + 1 :]) for n, index in enumerate(taps)))
    values = indexing.gather(x, *taps, axis=2)
    peak = views.index(folds.largest(values, axes=axes, dtype=x.dtype), key=(slice(None),) * 2 + (None,) * len(axes))
    far = basic.number(math.prod(sizes), places)
    first = folds.smallest(basic.where(values == peak, places, far), axes=axes, dtype=places.dtype)
    last_nan = folds.largest(basic.where(values != values, places, -far), axes=axes, dtype=places.dtype)
    return basic.where(last_nan >= 0, last_nan, first)
