"""A stand-in for cuBLASLt's matrix product. Wherever NVIDIA's docs leave it a choice, it makes the unkind one."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .. import devices
from ..capi import Long, Ptr, Size, api, put, put_int, register
from ..devices import Device
from ..errors import Code, require
from ..handles import Handles
from .blas import narrowed, operand, to_tf32, widen
from .common import BFLOAT16, Context, cuda_dtype, host_array, matrix, view

# Each attribute that is simulated: its name, its C type and its default.
_I32, _U32, _I64, _U64 = ctypes.c_int32, ctypes.c_uint32, ctypes.c_int64, ctypes.c_uint64
_ATTRIBUTES = {
    "MatmulDesc": {3: ("op_a", _I32, 0), 4: ("op_b", _I32, 0), 7: ("epilogue", _U32, 1), 8: ("bias", _U64, 0)},
    "MatrixLayout": {5: ("count", _I32, 1), 6: ("stride", _I64, 0)},
    "MatmulPreference": {
        1: ("workspace", _U64, 0),
        3: ("schemes", _U32, 7),
        **{5 + place: (f"alignment_{name}", _U32, 256) for place, name in enumerate("abcd")},
    },
}
_RELU, _BIAS = 2, 4
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_IN_OUTPUT_TYPE = 1 | 4  # the reduction schemes INPLACE and OUTPUT_TYPE
_SPLIT_FROM, _SPLITS = 256, 4  # a long product with a small result is summed in parts, through the workspace
_LONGEST_BATCH = 65535

Descriptor = dict[str, int]


class _Heuristic(ctypes.Structure):
    _fields_ = (("algorithm", _U64 * 8), ("workspace", _U64), ("state", _I32), ("rest", _I32 * 5))


@dataclass
class _Algorithm:
    problem: tuple[object, ...]
    preference: Descriptor
    workspace: int
    bias_alignment: int


_handles: Handles[Device] = Handles("cuBLASLt handle")
_algorithms: Handles[_Algorithm] = Handles("cuBLASLt algorithm")
_descriptors: dict[str, Handles[Descriptor]] = {kind: Handles(f"cuBLASLt {kind}") for kind in _ATTRIBUTES}


def relu(x: NDArray) -> NDArray:
    """The docs say max(x, 0) and nothing of NaN, which the GPU's own max drops."""
    return np.fmax(x, 0)


def _create(kind: str, out: int, **fields: int) -> None:
    put(out, _descriptors[kind].add({name: default for name, _, default in _ATTRIBUTES[kind].values()} | fields))


def _set(kind: str, handle: Ptr, attribute: int, address: Ptr, size: Size) -> None:
    require(attribute in _ATTRIBUTES[kind], f"attribute {attribute} is not simulated", Code.NOT_SUPPORTED)
    name, c_type, _ = _ATTRIBUTES[kind][attribute]
    require(address and size == ctypes.sizeof(c_type), f"{name} has {ctypes.sizeof(c_type)} bytes")
    _descriptors[kind][handle][name] = c_type.from_address(address).value


def _destroy(kind: str, handle: Ptr) -> None:
    _descriptors[kind].remove(handle)


for _kind in _ATTRIBUTES:
    register(f"cublasLt{_kind}SetAttribute", _set, _kind)
    register(f"cublasLt{_kind}Destroy", _destroy, _kind)


@api
def cublasLtCreate(out: Ptr) -> None:
    put(out, _handles.add(devices.current()))


@api
def cublasLtMatmulDescCreate(out: Ptr, compute: int, scale: int) -> None:
    require(compute in (_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32), "that compute type is not simulated")
    _create("MatmulDesc", out, compute=compute, scale=scale)


@api
def cublasLtMatrixLayoutCreate(out: Ptr, data_type: int, rows: Size, columns: Size, leading: Long) -> None:
    _create("MatrixLayout", out, type=data_type, rows=rows, columns=columns, leading=leading)


@api
def cublasLtMatmulPreferenceCreate(out: Ptr) -> None:
    _create("MatmulPreference", out)


def _problem(handle: int, operation: int, *layouts: int) -> tuple[Descriptor, list[Descriptor], tuple[int, int, int]]:
    """Copies of the descriptors, and m, n and k."""
    require(_handles[handle] is devices.current(), "the handle is of another device", Code.INVALID_HANDLE)
    op = dict(_descriptors["MatmulDesc"][operation])
    a, b, c, d = matrices = [dict(_descriptors["MatrixLayout"][each]) for each in layouts]
    (m, k), (inner, n) = ((x["rows"], x["columns"])[:: -1 if op[name] else 1] for x, name in ((a, "op_a"), (b, "op_b")))
    require(k == inner and all((x["rows"], x["columns"]) == (m, n) for x in (c, d)), "the sizes do not agree")
    require(all(x["leading"] >= x["rows"] > 0 for x in matrices), "a leading dimension is too small")
    require(len({x["count"] for x in matrices}) == 1, "the batch counts differ")
    require(len({x["type"] for x in matrices}) == 1, "mixed types are not simulated", Code.NOT_SUPPORTED)
    dtype = cuda_dtype(d["type"])
    wide = np.dtype(np.float32) if dtype.itemsize == 2 else dtype
    double = wide in (np.float64, np.complex128)
    supported = cuda_dtype(op["scale"]) == wide and double == (op["compute"] == _COMPUTE_64F)
    supported &= op["compute"] != _COMPUTE_TF32 or wide == dtype
    supported &= op["epilogue"] in ((1,) if dtype.kind == "c" else (1, _RELU, _BIAS, _RELU | _BIAS))
    require(supported and d["count"] <= _LONGEST_BATCH, "no kernel has these types and sizes", Code.NOT_SUPPORTED)
    return op, matrices, (m, n, k)


def _identity(op: Descriptor, matrices: list[Descriptor]) -> tuple[object, ...]:
    return (op | {"bias": 0}, *matrices)


@api
def cublasLtMatmulAlgoGetHeuristic(
    handle: Ptr, operation: Ptr, a: Ptr, b: Ptr, c: Ptr, d: Ptr, preference: Ptr, wanted: int, out: Ptr, count: Ptr
) -> None:
    require(wanted > 0, "no algorithm was asked for")
    op, matrices, (m, n, k) = _problem(handle, operation, a, b, c, d)
    limits = dict(_descriptors["MatmulPreference"][preference])
    size = _SPLITS * m * n * matrices[3]["count"] * cuda_dtype(op["scale"]).itemsize
    size = size if k >= _SPLIT_FROM and m * n < k * k and size <= limits["workspace"] and limits["schemes"] else 0
    algorithm = _algorithms.add(_Algorithm(_identity(op, matrices), limits, size, math.gcd(op["bias"], 256)))
    result = _Heuristic.from_address(out)
    result.algorithm[0], result.workspace, result.state = algorithm, size, 0
    put_int(count, 1)


@api
def cublasLtMatmul(
    handle: Ptr, operation: Ptr, alpha: Ptr, a: Ptr, a_layout: Ptr, b: Ptr, b_layout: Ptr, beta: Ptr,
    c: Ptr, c_layout: Ptr, d: Ptr, d_layout: Ptr, algorithm: Ptr, workspace: Ptr, workspace_size: Size, stream: Ptr,
) -> None:  # fmt: skip
    op, matrices, (m, n, k) = _problem(handle, operation, a_layout, b_layout, c_layout, d_layout)
    require(algorithm, "a product with no algorithm is not simulated", Code.NOT_SUPPORTED)
    chosen = _algorithms[_U64.from_address(algorithm).value]
    require(chosen.problem == _identity(op, matrices), "the algorithm is for another product", Code.NOT_SUPPORTED)
    aligned = all(x % chosen.preference[f"alignment_{name}"] == 0 for name, x in zip("abcd", (a, b, c, d)))
    aligned &= not op["epilogue"] & _BIAS or op["bias"] % chosen.bias_alignment == 0
    require(aligned, "an operand is less aligned than the heuristic was told", Code.NOT_SUPPORTED)
    require(workspace_size >= chosen.workspace and workspace % 256 == 0, "the workspace is too small or misaligned")
    dtype, wide = cuda_dtype(matrices[3]["type"]), cuda_dtype(op["scale"])
    factor, old_factor = (host_array(each, 1, wide)[0] for each in (alpha, beta))
    halves = chosen.workspace and chosen.preference["schemes"] & _IN_OUTPUT_TYPE and dtype in (np.float16, BFLOAT16)

    def product(left: NDArray, right: NDArray) -> NDArray:
        if op["compute"] == _COMPUTE_TF32:
            left, right = to_tf32(left), to_tf32(right)
        if not halves:
            return left @ right
        parts = zip(np.array_split(left, _SPLITS, 1), np.array_split(right, _SPLITS, 0))
        return sum(widen(narrowed(x @ y, dtype), wide) for x, y in parts)

    def compute() -> None:
        view(workspace, np.uint8, (chosen.workspace,))[...] = 0xFF
        for turn in range(matrices[3]["count"]):
            first, second, old, new = (x + turn * y["stride"] * dtype.itemsize for x, y in zip((a, b, c, d), matrices))
            left = widen(operand(first, dtype, op["op_a"], m, k, matrices[0]["leading"]), wide)
            result = product(left, widen(operand(second, dtype, op["op_b"], k, n, matrices[1]["leading"]), wide))
            result = result if factor == 1 else factor * result
            if old_factor != 0:  # otherwise C is not read, and may hold NaN
                result += old_factor * widen(matrix(old, dtype, m, n, matrices[2]["leading"]), wide)
            if op["epilogue"] & _BIAS:
                result += widen(view(op["bias"], dtype, (m, 1)), wide)
            result = relu(result) if op["epilogue"] & _RELU else result
            matrix(new, dtype, m, n, matrices[3]["leading"])[...] = narrowed(result, dtype)

    Context(stream=stream).submit("cublasLtMatmul", compute)
