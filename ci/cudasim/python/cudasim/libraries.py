"""The driver and cuBLASLt as a shared library, for programs that call them through ctypes and not through CuPy.

Each function is a jump through a table. That also lets `free_driver` swap the hot ones for some that do nothing.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import types
from collections.abc import Iterator

from . import capi, native

# What a warm op or compiled call needs. The number is the argument that points to an int, which is set to 0.
_FREE = {
    "cudaGetDevice": 0, "cudaStreamIsCapturing": 1, "cuStreamIsCapturing": 1,
    "cublasGetPointerMode": 1, "cublasGetMathMode": 1,
    **dict.fromkeys((
        "cudaSetDevice", "cudaMemsetAsync", "cuLaunchKernel", "cuGraphLaunch", "cuGraphDestroy",
        "cuGraphExecKernelNodeSetParams_v2", "cuGraphExecChildGraphNodeSetParams",
        "cuStreamBeginCapture_v2", "cuStreamEndCapture", "cublasLtMatmul", "cublasLtMatmulDescSetAttribute",
        "cublasSetStream", "cublasSetPointerMode", "cublasSetMathMode", "cublasSgemm", "cublasSgemmEx", "cublasGemmEx",
        "cublasSgemmStridedBatched", "cublasGemmStridedBatchedEx",
    )),
}  # fmt: skip
_IDLE = """
int idle(void) { return 0; }
int idle_0(int *out) { return *out = 0; }
int idle_1(void *handle, int *out) { return *out = 0; }
"""


@functools.cache
def _library() -> ctypes.CDLL:
    from . import api  # noqa: F401
    from .standins import blas, blas_lt  # noqa: F401

    names = sorted({*_FREE, *(name for name in capi.names() if re.match("cu[A-Z]|cublasLt", name))})
    jumps = "".join(
        f'void *to_{name}; __attribute__((naked)) void {name}(void) {{ asm("jmp *to_{name}(%rip)"); }}\n'
        for name in names
    )
    library = ctypes.CDLL(str(native.build(_IDLE + jumps, "-O1", "-Wl,-Bsymbolic")))
    for name in names:
        ctypes.c_size_t.in_dll(library, f"to_{name}").value = capi.function_pointer(name)
    return library


def redirect() -> None:
    """Only Python's loads are redirected. NVRTC too looks for the driver, and calls functions that are not public."""
    from cuda import pathfinder

    path, open_library, find_library = _library()._name, ctypes.CDLL.__init__, pathfinder.load_nvidia_dynamic_lib

    def opened(self: ctypes.CDLL, name: str, *args: object, **kwargs: object) -> None:
        open_library(self, path if name == "libcuda.so.1" else name, *args, **kwargs)

    def found(name: str) -> object:
        return types.SimpleNamespace(abs_path=path) if name == "cublasLt" else find_library(name)

    ctypes.CDLL.__init__, pathfinder.load_nvidia_dynamic_lib = opened, found


def _address(name: str) -> int:
    return ctypes.cast(getattr(_library(), name), ctypes.c_void_p).value or 0


def function_pointer(name: str) -> int:
    return _address(name) if name in _FREE else capi.function_pointer(name)


@contextlib.contextmanager
def free_driver() -> Iterator[None]:
    """Launches return at once and do nothing, on device 0, so that the host's own time can be measured.

    What is computed inside is garbage, and so is any graph that is updated inside.
    """
    targets = {name: ctypes.c_size_t.in_dll(_library(), f"to_{name}") for name in _FREE}
    real = {name: target.value for name, target in targets.items()}
    for name, out in _FREE.items():
        targets[name].value = _address("idle" if out is None else f"idle_{out}")
    try:
        yield
    finally:
        for name, target in targets.items():
            target.value = real[name]
