"""Puts a model's weights in it or beside it, and writes it."""

from __future__ import annotations

import math
import os
from typing import BinaryIO

import numpy as np
import onnx

from ..._core.dtypes import HostArray
from ..._files.replacing import replacement
from .builder import Wire, code_of
from .protos import Writer

LARGEST_MODEL = 2**31 - 2**20  # bytes that protobuf allows, less room for the weights' names and shapes
_SMALLEST_EXTERNAL = 1024  # bytes
_ALIGNMENT = 4096  # so that a runtime can map each weight


def _size(x: Wire) -> int:
    return math.prod(x.shape) * x.dtype.itemsize


def _bytes(values: HostArray) -> memoryview:
    flat = np.ascontiguousarray(values).reshape(-1)
    return flat.view(f"u{flat.itemsize}").astype(f"<u{flat.itemsize}", copy=False).view(np.uint8).data


def _add_weights(writer: Writer, data: BinaryIO | None = None, location: str = "") -> None:
    """One at a time, so that a GPU's weights need not all be on the host to go to a file of their own."""
    for name, (x, read) in writer.weights.items():
        tensor = writer.model.graph.initializer.add(name=name, dims=x.shape, data_type=code_of(x.dtype))
        if data is None or _size(x) < _SMALLEST_EXTERNAL:
            tensor.raw_data = bytes(_bytes(read()))
            continue
        data.write(bytes(-data.tell() % _ALIGNMENT))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": data.tell(), "length": _size(x)}.items():
            tensor.external_data.add(key=key, value=str(value))
        data.write(_bytes(read()))


def write(path: str, writer: Writer, external_data: bool | None) -> None:
    total = writer.model.ByteSize() + sum(_size(x) for x, _ in writer.weights.values())
    if total > LARGEST_MODEL and external_data is False:
        raise ValueError(f"onnx.save: the model has {total} bytes, and one ONNX file holds 2 GiB; allow external_data")
    with replacement(path) as file:
        if not (external_data or total > LARGEST_MODEL):
            _add_weights(writer)
            file.write(writer.model.SerializeToString())
            return
        with replacement(f"{path}.data") as data:  # which takes its place only once both have been written
            _add_weights(writer, data, f"{os.path.basename(path)}.data")
            file.write(writer.model.SerializeToString())
            file.flush()
