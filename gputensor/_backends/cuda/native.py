"""Calls into NVIDIA's libraries, for what CuPy lacks or does too slowly. A test checks these against the headers."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Mapping
from ctypes import c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from typing import TypeAlias

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

_P = c_void_p
Prototypes: TypeAlias = Mapping[str, tuple[Callable[[int], object], ...]]
Bound: TypeAlias = Callable[[], int]  # a call that lacks nothing, and returns its status

DRIVER_FUNCTIONS: Prototypes = {
    "cuGetErrorName": (c_int, _P),
    "cuGetErrorString": (c_int, _P),
    "cuLaunchKernel": (_P, *[c_uint] * 7, _P, _P, _P),
    "cuStreamIsCapturing": (_P, _P),
    "cuStreamBeginCapture_v2": (_P, c_int),
    "cuStreamEndCapture": (_P, _P),
    "cuGraphCreate": (_P, c_uint),
    "cuGraphAddKernelNode_v2": (_P, _P, _P, c_size_t, _P),
    "cuGraphAddChildGraphNode": (_P, _P, _P, c_size_t, _P),
    "cuGraphInstantiateWithFlags": (_P, _P, c_uint64),
    "cuGraphExecKernelNodeSetParams_v2": (_P, _P, _P),
    "cuGraphExecChildGraphNodeSetParams": (_P, _P, _P),
    "cuGraphLaunch": (_P, _P),
    "cuGraphExecDestroy": (_P,),
    "cuGraphDestroy": (_P,),
}
BLAS_FUNCTIONS: Prototypes = {
    "cublasLtCreate": (_P,),
    "cublasLtMatmulDescCreate": (_P, c_int, c_int),
    "cublasLtMatmulDescSetAttribute": (_P, c_int, _P, c_size_t),
    "cublasLtMatmulDescDestroy": (_P,),
    "cublasLtMatrixLayoutCreate": (_P, c_int, c_uint64, c_uint64, c_int64),
    "cublasLtMatrixLayoutSetAttribute": (_P, c_int, _P, c_size_t),
    "cublasLtMatrixLayoutDestroy": (_P,),
    "cublasLtMatmulPreferenceCreate": (_P,),
    "cublasLtMatmulPreferenceSetAttribute": (_P, c_int, _P, c_size_t),
    "cublasLtMatmulPreferenceDestroy": (_P,),
    "cublasLtMatmulAlgoGetHeuristic": (*[_P] * 7, c_int, _P, _P),
    "cublasLtMatmul": (*[_P] * 14, c_size_t, _P),
}


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("func", _P),
        *((f"{what}Dim{axis}", c_uint) for what in ("grid", "block") for axis in "XYZ"),
        ("sharedMemBytes", c_uint),
        *((name, _P) for name in ("kernelParams", "extra", "kern", "ctx")),
    )


class Heuristic(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t."""

    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspaceSize", c_size_t),
        ("state", c_int),
        ("wavesCount", ctypes.c_float),
        ("reserved", c_int * 4),
    )


class NativeError(RuntimeError):
    def __init__(self, function: str, status: int) -> None:
        details = [ctypes.c_char_p(), ctypes.c_char_p()]
        for name, text in () if function.startswith("cublas") else zip(("cuGetErrorName", "cuGetErrorString"), details):
            driver().unchecked(name)(status, ctypes.byref(text))
        words = [f"{function} failed with status {status}", *(each.value.decode() for each in details if each.value)]
        super().__init__(": ".join(words))
        self.function, self.status = function, status


class Library:
    def __init__(self, path: str, prototypes: Prototypes) -> None:
        self._prototypes, self._releasing, self._holding = prototypes, ctypes.CDLL(path), ctypes.PyDLL(path)

    def unchecked(self, name: str) -> Callable[..., int]:
        """The function with no conversions, which cost as much as the call. A Python integer is passed as an int."""
        return getattr(self._releasing, name)  # type: ignore[no-any-return]

    def _converted(self, name: str, arguments: tuple[object, ...]) -> list[object]:
        kinds = self._prototypes[name]
        return [kind(each) if isinstance(each, int) else each for kind, each in zip(kinds, arguments, strict=True)]

    def bound(self, name: str, *arguments: object) -> Bound:
        """For a call that does not block, since it keeps the GIL. Arguments that are ctypes objects are read late."""
        return functools.partial(getattr(self._holding, name), *self._converted(name, arguments))

    def call(self, name: str, *arguments: object) -> None:
        if status := self.unchecked(name)(*self._converted(name, arguments)):
            raise NativeError(name, status)

    def create(self, name: str, *arguments: object) -> c_void_p:
        """Calls a function whose first parameter receives a new handle."""
        handle = c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle


@functools.cache
def driver() -> Library:
    return Library(DRIVER, DRIVER_FUNCTIONS)


def is_capturing(stream: c_void_p) -> bool:
    status = c_int()
    return bool(driver().unchecked("cuStreamIsCapturing")(stream, ctypes.byref(status)) or status.value)


@functools.cache
def blas() -> Library:
    """The cuBLASLt that CuPy and PyTorch would find too."""
    from cuda.pathfinder import load_nvidia_dynamic_lib  # which comes with CuPy

    return Library(load_nvidia_dynamic_lib("cublasLt").abs_path, BLAS_FUNCTIONS)
