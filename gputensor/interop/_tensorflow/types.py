"""TensorFlow's element types, shapes and constants as ours."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import types_pb2

from ..._core import dtypes
from ..._core.dtypes import DType, HostArray
from ..._core.errors import FormatError

Proto: TypeAlias = Any  # one of TensorFlow's messages, which come with no types
Type: TypeAlias = DType | str  # one that tensors cannot have is its name, such as "string" or "resource"
PartialShape: TypeAlias = tuple[int | None, ...] | None

_OURS = {*(dtype.name for dtype in dtypes.STANDARD), "float16", "bfloat16"}


def type_of(code: int) -> Type:
    if not code:
        raise FormatError("it has a tensor with no element type")
    if code not in types_pb2.DataType.values():
        return f"number {code}"
    dtype = tf.as_dtype(code).base_dtype
    return dtypes.as_dtype(dtype.as_numpy_dtype) if dtype.name in _OURS else str(dtype.name)


def is_named(kind: Type | None, *names: str) -> bool:
    return isinstance(kind, str) and kind in names


def shape_of(proto: Proto) -> PartialShape:
    return None if proto.unknown_rank else tuple(each.size if each.size >= 0 else None for each in proto.dim)


def array_of(proto: Proto) -> HostArray:
    try:
        return np.asarray(tf.make_ndarray(proto))
    except (TypeError, ValueError, KeyError) as error:
        raise FormatError(f"it has a malformed constant ({error!s:.200})") from None


def spelled(info: Proto) -> str:
    """What a signature declares of an input or an output."""
    if (encoding := info.WhichOneof("encoding")) != "name" or not info.dtype:
        return "?" if encoding in ("name", None) else str(encoding)
    shape = shape_of(info.tensor_shape)
    return f"{type_of(info.dtype)}[{'...' if shape is None else ', '.join(map(str, shape))}]"
