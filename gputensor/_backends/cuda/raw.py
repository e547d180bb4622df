"""Runs a user's CUDA kernel."""

from __future__ import annotations

import functools

import cupy
import numpy as np

from ..._core.errors import DeviceError
from ..._core.op import Op
from ..._core.shapes import Spec
from . import maps
from .commands import OPERAND_BYTES, Dim3, KernelLaunch
from .compiler import KernelSource, include_options
from .launch import CudaResult, LaunchContext
from .memory import CudaArray


@functools.lru_cache(maxsize=1024)
def _source(code: str, entry: str) -> KernelSource:
    return KernelSource(code, entry, ("--std=c++17", *include_options()))


def _three(name: str, what: str, sizes: tuple[int, ...]) -> Dim3:
    if not 1 <= len(sizes) <= 3 or not all(0 <= size < 1 << 31 for size in sizes):
        raise ValueError(f"{name}: a kernel's {what} is one to three sizes, not {sizes}")
    return (*sizes, 1, 1)[:3]  # type: ignore[return-value]


def run(op: Op, ctx: LaunchContext, /, *arrays: CudaArray, **attributes: object) -> CudaResult:
    found = op.infer(*arrays, **attributes)
    specs = (found,) if isinstance(found, Spec) else found
    launch = op.cuda.prepare([Spec(x.shape, x.dtype) for x in arrays], specs, attributes)
    try:
        function = _source(op.cuda.text(arrays[0].dtype), op.cuda.entry).function(ctx.heap.index)
    except cupy.cuda.compiler.CompileException as error:
        raise DeviceError(f"{op.name}: its CUDA kernel does not compile:\n{error}") from None
    # Aligned too, so that the kernel may read in vectors.
    inputs = [maps.in_packs(ctx, x) for x in arrays]
    results = [ctx.allocate(*spec) for spec in specs]
    if 0 not in launch.grid and any(result.size for result in results):
        operands = [[*inputs, *results][each] if type(each) is int else np.asarray(each) for each in launch.arguments]
        shape = _three(op.name, "grid", launch.grid), _three(op.name, "block", launch.block), int(launch.shared)
        if launch.shared:  # a kernel gets more than 48 KiB only if that is asked for
            cuda, most = cupy.cuda.driver, cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
            static = cuda.funcGetAttribute(cuda.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
            cuda.funcSetAttribute(function.ptr, cuda.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most - static)
        starts = range(0, OPERAND_BYTES * len(operands), OPERAND_BYTES)
        command = KernelLaunch(function, shape, [type(x) is not CudaArray for x in operands], b"", starts)
        ctx.submit(command, [x if x.size else None for x in operands], results)
    return results[0] if isinstance(found, Spec) else tuple(results)
