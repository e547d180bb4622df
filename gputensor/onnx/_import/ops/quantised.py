"""Quantisation. Products of integers are taken in floats, whose kernels are fast, in pieces that cannot round."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ...._api import standard as xp
from ...._core import dtypes, shapes
from ...._core.dtypes import DType
from ...._core.symbolic import is_symbolic, same
from ...._core.tensor import Tensor
from ...._importing import known, sizes, windows
from .. import types
from ..table import Ints, op
from .layers import window_of

_EXACT = 1 << 24  # float32 holds every integer up to it
_WIDEST = 255  # a byte less its zero point, which TF32 also holds


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, so that they broadcast to the tensor."""
    if same(values.size, 1):
        return xp.reshape(values, ())
    axis = shapes.as_axis("axis", axis, x.ndim)
    if block_size:
        values = sizes.with_size(values, axis, (x.shape[axis] + block_size - 1) // block_size)
        return sizes.broadcast_to(xp.take(values, xp.arange(x.shape[axis]) // block_size, axis=axis), x.shape)
    if values.ndim != 1:
        raise ValueError(f"without a block_size, its scales and zero points cannot have the shape {values.shape}")
    return sizes.broadcast_to(values, (x.shape[axis],))[(..., *[None] * (x.ndim - 1 - axis))]


def _rounded(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    whole, limits = xp.round(xp.astype(steps, dtypes.widened(steps.dtype), copy=False)), xp.iinfo(dtype)
    whole = whole if zero is None else whole + xp.astype(zero, whole.dtype)
    return xp.astype(xp.where(whole > limits.min, xp.minimum(whole, limits.max), limits.min), dtype)


@op("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` concerns only float8."""
    dtype = types.dtype_of(output_dtype) if output_dtype else xp.uint8 if zero is None else zero.dtype
    exact = types.dtype_of(precision) if precision else scale.dtype if dtypes.is_inexact(scale.dtype) else xp.float64
    steps = xp.astype(x, exact, copy=False) / _spread(xp.astype(scale, exact, copy=False), x, axis, block_size)
    return _rounded(steps, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@op("DequantizeLinear")
def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    dtype = types.dtype_of(output_dtype) if output_dtype else scale.dtype
    steps = _centred(x, None if zero is None else _spread(zero, x, axis, block_size), wide := dtypes.widened(dtype))
    return xp.astype(steps * _spread(xp.astype(scale, wide, copy=False), x, axis, block_size), dtype, copy=False)


@op("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = xp.minimum(xp.min(x), 0), xp.maximum(xp.max(x), 0)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero = _rounded(-low / scale, None, xp.uint8)
    return _rounded(x / scale, zero, xp.uint8), scale, zero


def _centred(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return xp.astype(x if zero is None else xp.astype(x, xp.int32) - xp.astype(zero, xp.int32), dtype)


def _is_light(weight: Tensor, zero: Tensor | None, axes: tuple[int, ...]) -> bool:
    """Whether these weights are fixed, and so small that no sum over the axes can round. Trained ones mostly are."""
    values, middle = known.value(weight), np.zeros((), np.int16) if zero is None else known.value(zero)
    if values is None or middle is None:
        return False
    return bool(np.abs(values.astype(np.int16) - middle).sum(axes).max(initial=0) * _WIDEST <= _EXACT)


def _exactly(product: Callable[[slice, DType], Tensor], depth: int, taps: int, *, is_light: bool) -> Tensor:
    """`product` sums over a range of the depth, with so many terms for each place in it."""
    if is_light:
        pieces, dtype = [slice(None)], xp.float32
    elif is_symbolic((depth, taps)) or not depth or not (most := _EXACT // (_WIDEST**2 * taps)):
        pieces, dtype = [slice(None)], xp.float64
    else:
        pieces, dtype = [slice(start, start + most) for start in range(0, depth, most)], xp.float32
    sums = (product(piece, dtype) for piece in pieces)
    if dtype == xp.float64:  # so that it wraps as 32 bits would
        sums = (xp.astype(each, xp.int64) for each in sums)
    return functools.reduce(xp.add, (xp.astype(each, xp.int32) for each in sums))


def _check_bytes(*operands: Tensor) -> None:
    if wrong := [x.dtype for x in operands if x.dtype not in (xp.int8, xp.uint8)]:
        raise TypeError(f"it multiplies int8 or uint8, not {wrong[0]}")


def _by_line(values: Tensor, x: Tensor, axis: int) -> Tensor:
    """The scales or zero points of the rows or the columns of a stack of matrices."""
    return sizes.stretched(values, x.shape) if values.ndim > 1 else _spread(values, x, axis)


def _as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """And the axes that this adds to their product."""
    added = (*[-2] * (a.ndim == 1), *[-1] * (b.ndim == 1))
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, added


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    _check_bytes(a, b)
    a, b, added = _as_matrices(a, b)
    depth = sizes.simplest([a.shape[-1], b.shape[-2]])
    a, b = sizes.with_size(a, -1, depth), sizes.with_size(b, -2, depth)
    a_zero, b_zero = (z if z is None else _by_line(z, x, n) for z, x, n in ((a_zero, a, -2), (b_zero, b, -1)))

    def product(piece: slice, dtype: DType) -> Tensor:
        return sizes.matmul(_centred(a[..., piece], a_zero, dtype), _centred(b[..., piece, :], b_zero, dtype))

    return xp.squeeze(_exactly(product, depth, 1, is_light=_is_light(b, b_zero, (-2,))), axis=added)


def _requantised(sums: Tensor, first: Tensor, second: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """From the two operands' scales to the result's."""
    first, second, scale = (xp.astype(each, xp.float32, copy=False) for each in (first, second, scale))
    factor = xp.multiply(*sizes.broadcasting(first, second)) / sizes.reshape(scale, ())
    steps = xp.multiply(*sizes.broadcasting(xp.astype(sums, xp.float32), factor))
    return _rounded(steps, sizes.reshape(zero, ()), zero.dtype)


@op("QLinearMatMul")
def quantised_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    a, b, added = _as_matrices(a, b)
    sums = matmul_integer(a, b, a_zero, b_zero)
    return xp.squeeze(_requantised(sums, _by_line(a_scale, a, -2), _by_line(b_scale, b, -1), scale, zero), axis=added)


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    _check_bytes(x, weight)
    window = window_of(shape := x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    grouped = sizes.reshape(x, (x.shape[0], group, weight.shape[1], *shape))
    x_zero = None if x_zero is None else sizes.reshape(x_zero, ())
    weight_zero = None if weight_zero is None else _spread(weight_zero, weight, 0)

    def product(piece: slice, dtype: DType) -> Tensor:
        filters = _centred(weight[:, piece], weight_zero, dtype)
        images = xp.reshape(
            _centred(grouped[:, :, piece], x_zero, dtype), (x.shape[0], group * filters.shape[1], *shape)
        )
        return windows.conv(images, filters, None, window, group)

    # Winograd's method would round. The CPU uses it only for more channels than a piece has.
    may_round = same((*window.taps, *window.stride, *window.dilation, group), (3, 3, 1, 1, 1, 1, 1))
    is_light = not may_round and _is_light(weight, weight_zero, tuple(range(1, weight.ndim)))
    return _exactly(product, weight.shape[1], math.prod(window.taps), is_light=is_light)


@op("QLinearConv")
def quantised_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    sums = conv_integer(
        x, weight, x_zero, weight_zero, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides
    )
    sums = sums if bias is None else sums + _spread(bias, sums, 1)
    return _requantised(sums, sizes.reshape(x_scale, ()), _spread(weight_scale, sums, 1), scale, zero)
