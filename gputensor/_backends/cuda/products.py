"""Matrix products."""

from __future__ import annotations

import functools
import math
import weakref

import cupy
import numpy as np

from ..._codegen.kernel import Kernel, sources
from ..._core import dtypes, layout
from ..._core.dtypes import DType
from ..._core.shapes import Shape
from ..._ops import arithmetic, basic, comparison, products
from ..._ops.folds import product as product_fold
from ..._ops.relu import relu as relu_op
from . import blas, folds, maps
from .blas import Matmul, Matrices, Problem
from .launch import LaunchContext, in_elements
from .library import from_cupy, runs, to_cupy
from .memory import PACK_BYTES, CudaArray

_LONGEST_STACK = 1 << 15  # some of cuBLAS's kernels lay a stack along an axis of the grid that ends at 65,535

_keeping_nan: weakref.WeakKeyDictionary[Matmul, bool] = weakref.WeakKeyDictionary()


def _stack(ctx: LaunchContext, x: CudaArray, batch: Shape) -> tuple[CudaArray, Matrices]:
    """cuBLAS reads by columns, so to it matrices in C order are their own transposes. Other layouts are copied."""
    (rows, columns), shape = x.shape[-2:], (*batch, *x.shape[-2:])
    *outer, down, across = layout.broadcast_strides(x.shape, in_elements(x), shape)
    between = layout.reshaped_strides(batch, tuple(outer), 1, (math.prod(batch),))
    for transposed, unit, pitch, length, count in (
        (False, across, down, columns, rows),
        (True, down, across, rows, columns),
    ):
        pitch = pitch if count > 1 else length
        if between and between[0] >= 0 and (unit == 1 or length == 1) and length <= pitch < 1 << 31:
            stride = between[0] if math.prod(batch) > 1 else 0
            alignment = math.gcd(PACK_BYTES, x.address, stride * x.dtype.itemsize)
            return x, Matrices(length, count, pitch, stride, alignment, transposed)
    return _stack(ctx, maps.compute(ctx, basic.full, [x], {"shape": shape}), batch)


def _submit(ctx: LaunchContext, command: Matmul, matrices: list[CudaArray], bias: CudaArray | None) -> None:
    workspace = ctx.allocate((command.workspace,), dtypes.uint8) if command.workspace else None
    ctx.submit(command, [*matrices, workspace, bias], matrices[-1:])


def _keeps_nan(ctx: LaunchContext, command: Matmul) -> bool:
    """NVIDIA does not say whether its ReLU turns NaN into 0, so each kernel is tried on NaN before it is trusted."""
    if command not in _keeping_nan:
        ctx, (_, dtype, _, a, b, d, *_) = ctx.immediate(), command.problem
        size = max(d.rows, *((x.columns - 1) * x.pitch + x.rows for x in (a, b)))
        nans = maps.fill(ctx, ctx.allocate((size,), dtype), np.array(np.nan, dtype))
        _submit(ctx, command, [nans, nans, result := ctx.allocate((d.columns, d.rows), dtype)], nans)
        found = folds.reduce(ctx, product_fold, maps.compute(ctx, comparison.isnan, [result]), (0, 1), dtypes.bool_)
        _keeping_nan[command] = bool(to_cupy(ctx, found).get())
    return _keeping_nan[command]


def _by_cublas(
    ctx: LaunchContext, a: CudaArray, b: CudaArray, tf32: bool, bias: CudaArray | None = None, epilogue: str = "DEFAULT"
) -> CudaArray | None:
    """The product, or None if cuBLASLt has no kernel that gives it."""
    (*batch, rows, columns), dtype = shape, _ = products.matmul.infer(a, b)
    if dtype.name not in blas.TYPES or max(rows, columns, a.shape[-1]) >= 1 << 31:
        return None
    result, count = ctx.allocate(shape, dtype), math.prod(batch)
    stacks = [_stack(ctx, x, tuple(batch)) for x in (b, a, result)]
    problem = Problem(ctx.heap.index, dtype, count, stacks[0][1], stacks[1][1], stacks[2][1], tf32, epilogue)
    commands = {
        start: blas.product(problem._replace(count=min(_LONGEST_STACK, count - start)))
        for start in range(0, count, _LONGEST_STACK)
    }
    for start, command in commands.items():
        if command is None or ("RELU" in epilogue and not _keeps_nan(ctx, command)):
            return None
        _submit(ctx, command, [x.viewed((), (), start * each.stride * dtype.itemsize) for x, each in stacks], bias)
    return result


@runs(products.matmul)
def _matmul(ctx: LaunchContext, a: CudaArray, b: CudaArray, tf32: bool = False) -> CudaArray:
    if not a.size or not b.size:
        return maps.fill(ctx, ctx.allocate(*products.matmul.infer(a, b)), np.zeros((), a.dtype))
    if result := _by_cublas(ctx, a, b, tf32):
        return result
    # Integers, mostly. Floats are widened, so that neither CuPy's accumulation nor CUPY_TF32 can cost them digits.
    wider = {dtypes.bool_: dtypes.int64, dtypes.float32: dtypes.float64, dtypes.complex64: dtypes.complex128}
    wide = wider.get(a.dtype, dtypes.widened(a.dtype))
    return from_cupy(ctx, cupy.matmul(to_cupy(ctx, a, wide), to_cupy(ctx, b, wide)), a.dtype)


runs(products.matmul_tf32)(functools.partial(_matmul, tf32=True))


@functools.cache
def _epilogue(dtype: DType, relu: bool) -> Kernel:
    total = arithmetic.add.expression(*sources("input", [dtype, dtype]))
    return Kernel("add_relu" if relu else "add", [dtype, dtype], [relu_op.expression(total) if relu else total])


@runs(products.affine)
def _affine(ctx: LaunchContext, a: CudaArray, b: CudaArray, bias: CudaArray, relu: bool, tf32: bool) -> CudaArray:
    epilogue = "RELU_BIAS" if relu else "BIAS"
    if a.size and b.size and bias.is_packed and (fused := _by_cublas(ctx, a, b, tf32, bias, epilogue)):
        return fused
    result = _matmul(ctx, a, b, tf32)
    maps.run(ctx, _epilogue(a.dtype, relu), [result, bias], [result])
    return result
