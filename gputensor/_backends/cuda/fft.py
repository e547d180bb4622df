"""Fourier transforms, by cuFFT."""

from __future__ import annotations

import functools
import math
import threading

import cupy
import numpy as np

from ..._codegen.kernel import elementwise
from ..._core import dtypes
from ..._core.op import NO_ATTRIBUTES
from ..._core.shapes import Spec
from ..._ops import arithmetic, basic, fft
from . import maps
from .launch import LaunchContext
from .library import CupyFunction, from_cupy, runs, to_cupy
from .memory import CudaArray

_latest = threading.local()  # for each GPU, the stream of this thread's last transform and an event after it


def _transform(
    ctx: LaunchContext, function: CupyFunction, x: CudaArray, result: Spec, points: int, inverse: bool, norm: str
) -> CudaArray:
    if not x.size:
        return ctx.allocate(*result)
    # cuFFT wants even real input aligned as complex numbers are.
    if not x.is_contiguous or x.address % dtypes.complex_of(x.dtype).itemsize:
        x = maps.compute(ctx, basic.copy, [x])
    # CuPy keeps a plan, and its scratch memory, for each thread and GPU: two streams must not use one at once.
    latest = vars(_latest)
    key, event = latest.get(str(ctx.stream.device), (ctx.stream.key, None))
    if key != ctx.stream.key:
        ctx.stream.native.wait_event(event)
    # Our kernel does the scaling, since CuPy's would flush subnormal numbers to zero.
    unscaled = "forward" if inverse else "backward"
    transformed = function(to_cupy(ctx, x), norm=unscaled)
    latest[str(ctx.stream.device)] = ctx.stream.key, ctx.stream.record()
    y, real = from_cupy(ctx, transformed, result.dtype), dtypes.real_of(result.dtype)
    if norm != unscaled:
        parts = y.viewed((y.layout.nbytes // real.itemsize,), (real.itemsize,), 0, real)
        operands = parts, np.array(points ** (-0.5 if norm == "ortho" else -1), real)
        maps.run(ctx, elementwise(arithmetic.multiply, operands, NO_ATTRIBUTES), operands, [parts])
    return y


@runs(fft.fft)
def _fft(ctx: LaunchContext, x: CudaArray, axes: tuple[int, ...], inverse: bool, norm: str) -> CudaArray:
    function = functools.partial(cupy.fft.ifftn if inverse else cupy.fft.fftn, axes=axes)
    return _transform(ctx, function, x, Spec(x.shape, x.dtype), math.prod(x.shape[n] for n in axes), inverse, norm)


@runs(fft.rfft)
def _rfft(ctx: LaunchContext, x: CudaArray, axis: int, norm: str) -> CudaArray:
    function = functools.partial(cupy.fft.rfft, axis=axis)
    return _transform(ctx, function, x, fft.rfft.infer(x, axis, norm), x.shape[axis], False, norm)


@runs(fft.irfft)
def _irfft(ctx: LaunchContext, x: CudaArray, size: int, axis: int, norm: str) -> CudaArray:
    result = fft.irfft.infer(x, size, axis, norm)
    # cuFFT's result is undefined unless the terms that are their own conjugates are real.
    x, real = maps.compute(ctx, basic.copy, [x]), result.dtype
    for place in (0,) if size % 2 else (0, size // 2):
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        maps.fill(ctx, x.viewed(shape, x.strides, place * x.strides[axis] + real.itemsize, real), np.zeros((), real))
    return _transform(ctx, functools.partial(cupy.fft.irfft, n=size, axis=axis), x, result, size, True, norm)
