"""Runs a user's RawKernel."""

from __future__ import annotations

import functools
from typing import Any

import cupy

from ..._core.errors import DeviceError
from ..._core.op import Op
from ..._core.shapes import Spec
from . import maps
from .launch import Work
from .memory import CudaArray


@functools.lru_cache(maxsize=1024)
def _compiled(name: str, source: str, entry: str, device: int) -> Any:
    try:
        return cupy.RawModule(code=source, options=("--std=c++17",), name_expressions=[entry]).get_function(entry)
    except cupy.cuda.compiler.CompileException as error:
        raise DeviceError(f"{name}: its CUDA kernel does not compile:\n{error}") from None


def run(op: Op, work: Work, /, *arrays: CudaArray, **attributes: Any) -> Any:
    found = op.infer(*arrays, **attributes)
    specs = (found,) if isinstance(found, Spec) else found
    launch = op.cuda.prepare([Spec(x.shape, x.dtype) for x in arrays], specs, attributes)
    kernel = _compiled(op.name, op.cuda.text(arrays[0].dtype), op.cuda.entry, work.heap.index)
    # Aligned too, so that the kernel may read in vectors.
    inputs = [maps.in_packs(work, x) for x in arrays]
    results = [work.allocate(*spec) for spec in specs]
    for array in inputs:
        array.block.use(work.lane)
    if 0 not in launch.grid and any(result.size for result in results):
        pointers = [cupy.ndarray((x.size,), x.dtype, x.pointer()) if x.size else 0 for x in (*inputs, *results)]
        arguments = tuple(pointers[each] if type(each) is int else each for each in launch.arguments)
        kernel(launch.grid, launch.block, arguments, shared_mem=launch.shared)
    return results[0] if isinstance(found, Spec) else tuple(results)
