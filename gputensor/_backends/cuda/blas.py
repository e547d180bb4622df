"""Matrix products as commands, through cuBLASLt. It takes its stream and workspace with each call, and has no modes."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from ctypes import byref, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._core import dtypes
from ..._core.dtypes import DType
from ..._core.locks import fork_safe_lock
from .commands import OPERAND_BYTES, Arguments, LibraryCall
from .native import Bound, Heuristic, NativeError, blas

# The values of the enumerators that are used, under their names in the headers.
ENUMS = {
    "CUDA_R_32F": 0, "CUDA_R_64F": 1, "CUDA_R_16F": 2, "CUDA_C_32F": 4, "CUDA_C_64F": 5, "CUDA_R_16BF": 14,
    "CUBLAS_COMPUTE_32F": 68, "CUBLAS_COMPUTE_64F": 70, "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_STATUS_NOT_SUPPORTED": 15,
    "CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT": 5, "CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET": 6,
    "CUBLASLT_MATMUL_DESC_TRANSA": 3, "CUBLASLT_MATMUL_DESC_TRANSB": 4,
    "CUBLASLT_MATMUL_DESC_EPILOGUE": 7, "CUBLASLT_MATMUL_DESC_BIAS_POINTER": 8,
    "CUBLASLT_EPILOGUE_DEFAULT": 1, "CUBLASLT_EPILOGUE_BIAS": 4, "CUBLASLT_EPILOGUE_RELU_BIAS": 6,
    "CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES": 1, "CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK": 3,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES": 5, "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES": 6,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES": 7, "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES": 8,
    "CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE": 2,
}  # fmt: skip
TYPES = {
    "float16": "CUDA_R_16F",
    "bfloat16": "CUDA_R_16BF",
    "float32": "CUDA_R_32F",
    "float64": "CUDA_R_64F",
    "complex64": "CUDA_C_32F",
    "complex128": "CUDA_C_64F",
}
_Attribute: TypeAlias = "c_int32 | c_int64 | c_uint32 | c_uint64 | c_void_p"
_MOST_WORKSPACE = 32 << 20  # what NVIDIA advises for Hopper and later
_pointer = c_void_p.from_param  # in the form that ctypes passes quickest
_BIAS_POINTER = ENUMS["CUBLASLT_MATMUL_DESC_BIAS_POINTER"]


class Matrices(NamedTuple):
    """A stack as cuBLAS sees it: by columns, with strides in elements."""

    rows: int
    columns: int
    pitch: int
    stride: int
    alignment: int  # of the first element, in bytes
    transposed: bool = False


class Problem(NamedTuple):
    """d = epilogue(a @ b), for `count` matrices of each."""

    device: int
    dtype: DType
    count: int  # type: ignore[assignment]
    a: Matrices
    b: Matrices
    d: Matrices
    tf32: bool
    epilogue: str = "DEFAULT"


def _destroy(kind: str, handle: int) -> None:
    if not sys.is_finalizing():
        blas().unchecked(f"cublasLt{kind}Destroy")(c_void_p(handle))


def _descriptor(kind: str, arguments: tuple[int, ...], prefix: str, **attributes: _Attribute) -> c_void_p:
    """A handle that is destroyed when the object that holds it is."""
    handle = blas().create(f"cublasLt{kind}Create", *arguments)
    weakref.finalize(handle, _destroy, kind, handle.value or 0).atexit = False
    for name, value in attributes.items():
        blas().call(f"cublasLt{kind}SetAttribute", handle, ENUMS[prefix + name], byref(value), ctypes.sizeof(value))
    return handle


@functools.cache
def _handle(device: int) -> c_void_p:
    """That GPU must be current."""
    return blas().create("cublasLtCreate")


def _operation(problem: Problem) -> c_void_p:
    wide = dtypes.widened(problem.dtype)
    compute = "64F" if dtypes.real_of(wide) == dtypes.float64 else "32F_FAST_TF32" if problem.tf32 else "32F"
    a, b = c_int32(problem.a.transposed), c_int32(problem.b.transposed)
    attributes: dict[str, _Attribute] = {"TRANSA": a, "TRANSB": b}
    if problem.epilogue != "DEFAULT":  # the choice of a kernel may depend on the bias's alignment, which is 16
        attributes["EPILOGUE"] = c_uint32(ENUMS[f"CUBLASLT_EPILOGUE_{problem.epilogue}"])
        attributes["BIAS_POINTER"] = c_void_p(16)
    types = ENUMS[f"CUBLAS_COMPUTE_{compute}"], ENUMS[TYPES[wide.name]]
    return _descriptor("MatmulDesc", types, "CUBLASLT_MATMUL_DESC_", **attributes)


def _layout(problem: Problem, x: Matrices) -> c_void_p:
    batch: dict[str, _Attribute] = {"BATCH_COUNT": c_int32(problem.count), "STRIDED_BATCH_OFFSET": c_int64(x.stride)}
    arguments = ENUMS[TYPES[problem.dtype.name]], x.rows, x.columns, x.pitch
    return _descriptor("MatrixLayout", arguments, "CUBLASLT_MATRIX_LAYOUT_", **(batch if problem.count > 1 else {}))


def _preference(problem: Problem) -> c_void_p:
    matrices = zip("ABCD", (problem.a, problem.b, problem.d, problem.d))
    attributes: dict[str, _Attribute] = {f"MIN_ALIGNMENT_{name}_BYTES": c_uint32(x.alignment) for name, x in matrices}
    attributes["MAX_WORKSPACE_BYTES"] = c_uint64(_MOST_WORKSPACE)
    if dtypes.is_half(problem.dtype):  # or the partial sums of a long product may be rounded to half precision
        attributes["REDUCTION_SCHEME_MASK"] = c_uint32(ENUMS["CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE"])
    return _descriptor("MatmulPreference", (), "CUBLASLT_MATMUL_PREF_", **attributes)


class Matmul(LibraryCall):
    """Its operands are a, b, d, the workspace and the bias."""

    def __init__(self, problem: Problem) -> None:
        self.problem, handle, operation = problem, _handle(problem.device), _operation(problem)
        a, b, d = (_layout(problem, x) for x in (problem.a, problem.b, problem.d))
        self._owned = handle, operation, a, b, d
        self._handle, self._operation, *self._layouts = (_pointer(each.value) for each in self._owned)
        choice, found = Heuristic(), ctypes.c_int()
        wanted = handle, operation, a, b, d, d, _preference(problem)
        blas().call("cublasLtMatmulAlgoGetHeuristic", *wanted, 1, byref(choice), byref(found))
        if not found.value or choice.state:
            raise NativeError("cublasLtMatmulAlgoGetHeuristic", ENUMS["CUBLAS_STATUS_NOT_SUPPORTED"])
        self.workspace: int = choice.workspaceSize
        self._algorithm, self._size = byref(choice), ctypes.c_size_t.from_param(choice.workspaceSize)
        self._one, self._zero = (np.array(each, dtypes.widened(problem.dtype)).tobytes() for each in (1, 0))
        self._matmul, self._biasing = blas().unchecked("cublasLtMatmul"), fork_safe_lock()

    def _arguments(
        self, operation: object, stream: object, a: object, b: object, d: object, workspace: object
    ) -> tuple[object, ...]:
        a_layout, b_layout, d_layout = self._layouts
        return (
            self._handle, operation, self._one, a, a_layout, b, b_layout, self._zero, d, d_layout, d, d_layout,
            self._algorithm, workspace, self._size, stream,
        )  # fmt: skip

    def issue(self, stream: c_void_p, *operands: Any) -> None:
        a, b, d, workspace, bias = operands
        arguments = self._arguments(self._operation, stream, _pointer(a), _pointer(b), _pointer(d), _pointer(workspace))
        if bias:
            with self._biasing:  # the bias's address is part of the descriptor, which threads share
                blas().call("cublasLtMatmulDescSetAttribute", self._operation, _BIAS_POINTER, byref(c_void_p(bias)), 8)
                status = self._matmul(*arguments)
        else:
            status = self._matmul(*arguments)
        if status:
            raise NativeError("cublasLtMatmul", status)

    def calls(self, stream: c_void_p, arguments: Arguments) -> list[Bound]:
        *pointers, bias = (c_void_p.from_buffer(arguments, place * OPERAND_BYTES) for place in range(5))
        if self.problem.epilogue == "DEFAULT":
            return [blas().bound("cublasLtMatmul", *self._arguments(self._operation, stream, *pointers))]
        operation = _operation(self.problem)
        return [
            blas().bound("cublasLtMatmulDescSetAttribute", operation, _BIAS_POINTER, byref(bias), 8),
            blas().bound("cublasLtMatmul", *self._arguments(operation, stream, *pointers)),
        ]


@functools.lru_cache(maxsize=4096)
def product(problem: Problem) -> Matmul | None:
    """None if cuBLASLt has no kernel for it."""
    try:
        return Matmul(problem)
    except NativeError as error:
        if error.function != "cublasLtMatmulAlgoGetHeuristic":
            raise
        return None
