"""ONNX's element types and declared shapes as ours."""

from __future__ import annotations

import numpy as np
import onnx

from ..._core import containers, dtypes
from ..._core.containers import Tree
from ..._core.dtypes import DType, HostArray
from ..._core.errors import FormatError, UnsupportedError
from ..._core.tensor import Tensor
from ..._importing.known import NeedsValues
from ..._jit.specs import TensorSpec

_OURS = {"BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE", "COMPLEX64", "COMPLEX128"} | {
    f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}


def dtype_of(code: int) -> DType:
    if not code or code not in onnx.TensorProto.DataType.values():
        raise FormatError(f"it has an unknown element type, {code}")
    if (name := onnx.TensorProto.DataType.Name(code)) not in _OURS:
        raise UnsupportedError(f"the element type {name}")
    return dtypes.as_dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def code_of(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def element_type(declared: onnx.TypeProto) -> DType | None:
    """Of a tensor, or of the tensors in a sequence or an optional. None if it is not declared."""
    match declared.WhichOneof("value"):
        case "sequence_type" | "optional_type" as kind:
            return element_type(getattr(declared, kind).elem_type)
        case "tensor_type" | None:
            return dtype_of(declared.tensor_type.elem_type) if declared.tensor_type.elem_type else None
        case kind:
            raise UnsupportedError(f"values of the kind {kind}")


def _size(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    """Exporters write -1, "?" or "None" for sizes that have nothing to do with each other."""
    if dimension.HasField("dim_value"):
        return int(dimension.dim_value) if dimension.dim_value >= 0 else None
    name = str(dimension.dim_param).replace("|", "/").lstrip("?")
    return name if any(map(str.isalpha, name)) and name != "None" else None


def spec_of(name: str, declared: onnx.TypeProto, given: Tree = None) -> Tree:
    if (dtype := element_type(declared)) is None:
        raise FormatError(f"its input {name!r} has no element type")
    if given is not None:
        for spec in containers.leaves(given, stop=TensorSpec):
            if spec.dtype != dtype:
                raise TypeError(f"the model's input {name!r} is {dtype}, not {spec.dtype}")
        return given
    declared = declared.optional_type.elem_type if declared.HasField("optional_type") else declared
    if not declared.tensor_type.HasField("shape"):
        raise NeedsValues(
            f"it does not say how many {'items' if declared.HasField('sequence_type') else 'axes'} its input {name!r} "
            f"has; pass inputs={{{name!r}: ...}} with a TensorSpec for each tensor"
        )
    return TensorSpec(list(map(_size, declared.tensor_type.shape.dim)), dtype)


def is_sequence(declared: onnx.TypeProto) -> bool:
    inner = declared.optional_type.elem_type if declared.HasField("optional_type") else declared
    return bool(inner.HasField("sequence_type"))


def value_for(name: str, declared: onnx.TypeProto, value: Tree) -> HostArray | list[HostArray] | None:
    """Python's numbers take the declared dtype. An array must have it."""

    def converted(x: object) -> HostArray:
        array = x.numpy() if isinstance(x, Tensor) else np.asarray(x, None if hasattr(x, "dtype") else dtype)
        if array.dtype != dtype:
            raise TypeError(f"the model's input {name!r} is {dtype}, not {array.dtype}")
        return array

    dtype = element_type(declared)
    return None if value is None else list(map(converted, value)) if is_sequence(declared) else converted(value)


def described(value: Tree) -> onnx.TypeProto:
    """For the functions that ONNX writes to suit their operands."""
    if isinstance(value, list) and value:
        return onnx.helper.make_sequence_type_proto(described(value[0]))
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    shape = [size if type(size) is int else repr(size) for size in value.shape]
    return onnx.helper.make_tensor_type_proto(code_of(value.dtype), shape)
