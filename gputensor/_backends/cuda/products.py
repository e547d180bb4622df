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
from .blas import Matrices, Problem, Product
from .launch import Work, in_elements
from .library import from_cupy, runs, to_cupy
from .memory import PACK_BYTES, CudaArray

_LONGEST_STACK = 1 << 15  # some of cuBLAS's kernels lay a stack along an axis of the grid that ends at 65,535

_keeping_nan: weakref.WeakKeyDictionary[Product, bool] = weakref.WeakKeyDictionary()


def _stack(work: Work, x: CudaArray, batch: Shape) -> tuple[CudaArray, Matrices]:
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
    return _stack(work, maps.compute(work, basic.full, [x], {"shape": shape}), batch)


def _submit(work: Work, command: Product, a: CudaArray, b: CudaArray, d: CudaArray, bias: CudaArray | None) -> None:
    workspace = work.allocate((command.workspace,), dtypes.uint8) if command.workspace else None
    work.submit(command, [a, b, d, workspace, bias], [d])


def _keeps_nan(work: Work, command: Product) -> bool:
    """NVIDIA does not say whether its ReLU turns NaN into 0, so each kernel is tried on NaN before it is trusted."""
    if command not in _keeping_nan:
        work, (_, dtype, _, a, b, d, *_) = work.immediate(), command.problem
        size = max(d.rows, *((x.columns - 1) * x.pitch + x.rows for x in (a, b)))
        nans = maps.fill(work, work.allocate((size,), dtype), np.array(np.nan, dtype))
        _submit(work, command, nans, nans, result := work.allocate((d.columns, d.rows), dtype), nans)
        found = folds.reduce(work, product_fold, maps.compute(work, comparison.isnan, [result]), (0, 1), dtypes.bool_)
        _keeping_nan[command] = bool(to_cupy(work, found).get())
    return _keeping_nan[command]


def _by_cublas(
    work: Work, a: CudaArray, b: CudaArray, tf32: bool, bias: CudaArray | None = None, epilogue: str = "DEFAULT"
) -> CudaArray | None:
    """The product, or None if cuBLASLt has no kernel that gives it."""
    (*batch, rows, columns), dtype = shape, _ = products.matmul.infer(a, b)
    if dtype.name not in blas.TYPES or max(rows, columns, a.shape[-1]) >= 1 << 31:
        return None
    result, count = work.allocate(shape, dtype), math.prod(batch)
    stacks = [_stack(work, x, tuple(batch)) for x in (b, a, result)]
    commands = {
        start: blas.product(
            Problem(work.heap.index, dtype, min(_LONGEST_STACK, count - start), *[x for _, x in stacks], tf32, epilogue)  # type: ignore[call-arg, arg-type]
        )
        for start in range(0, count, _LONGEST_STACK)
    }
    for start, command in commands.items():
        if command is None or ("RELU" in epilogue and not _keeps_nan(work, command)):
            return None
        first, second, third = (x.viewed((), (), start * each.stride * dtype.itemsize) for x, each in stacks)
        _submit(work, command, first, second, third, bias)
    return result


@runs(products.matmul)
def _matmul(work: Work, a: CudaArray, b: CudaArray, tf32: bool = False) -> CudaArray:
    if not a.size or not b.size:
        return maps.fill(work, work.allocate(*products.matmul.infer(a, b)), np.zeros((), a.dtype))
    if result := _by_cublas(work, a, b, tf32):
        return result
    # Integers, mostly. Floats are widened, so that neither CuPy's accumulation nor CUPY_TF32 can cost them digits.
    wider = {dtypes.bool_: dtypes.int64, dtypes.float32: dtypes.float64, dtypes.complex64: dtypes.complex128}
    wide = wider.get(a.dtype, dtypes.widened(a.dtype))
    return from_cupy(work, cupy.matmul(to_cupy(work, a, wide), to_cupy(work, b, wide)), a.dtype)


runs(products.matmul_tf32)(functools.partial(_matmul, tf32=True))


@functools.cache
def _epilogue(dtype: DType, relu: bool) -> Kernel:
    total = arithmetic.add.expression(*sources("input", [dtype, dtype]))
    return Kernel("add_relu" if relu else "add", [dtype, dtype], [relu_op.expression(total) if relu else total])


@runs(products.affine)
def _affine(work: Work, a: CudaArray, b: CudaArray, bias: CudaArray, relu: bool, tf32: bool) -> CudaArray:
    packed = bias.is_contiguous and not bias.address % PACK_BYTES
    if a.size and b.size and packed and (fused := _by_cublas(work, a, b, tf32, bias, "RELU_BIAS" if relu else "BIAS")):
        return fused
    result = _matmul(work, a, b, tf32)
    maps.run(work, _epilogue(a.dtype, relu), [result, bias], [result])
    return result
