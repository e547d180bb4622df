"""The values of a model's tensors, which may lie in other files of its folder."""

from __future__ import annotations

import math
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, numpy_helper

from ..._core.dtypes import HostArray
from ..._core.errors import FormatError
from . import types

_MOST_IMPLIED = 1 << 31  # of the elements of a sparse tensor, which cost nothing to claim


def _file(location: str, model: Path | None) -> Path:
    """It may be a link to a file beside the one that the model links to, as in Hugging Face's cache."""
    if model is None:
        raise FormatError("it has external data, so it must be loaded from its file")
    named = Path(location)
    if location and "\0" not in location and not named.is_absolute() and ".." not in named.parts:
        found = (model.parent / named).resolve()
        if found.is_relative_to(model.parent.resolve()) or found.parent == model.resolve().parent:
            if not found.is_file():
                raise FormatError(f"its external data is missing: there is no file {location!r} in its folder")
            return found
    raise FormatError(f"its external data must stay inside its folder, but is at {location!r}")


def _external(proto: onnx.TensorProto, model: Path | None) -> HostArray:
    info, dtype = external_data_helper.ExternalDataInfo(proto), types.dtype_of(proto.data_type)
    file, count, start = _file(info.location, model), math.prod(proto.dims), info.offset or 0
    if info.length not in (None, 0, length := count * dtype.itemsize):
        raise FormatError(f"the tensor {proto.name!r} needs {length} bytes, but its external data has {info.length}")
    if start + length > file.stat().st_size:
        raise FormatError(f"its external data {info.location!r} is cut short, at the tensor {proto.name!r}")
    values = np.fromfile(file, dtype, count, offset=start).reshape(proto.dims)
    return values if sys.byteorder == "little" else values.byteswap()


def read(proto: onnx.TensorProto | onnx.SparseTensorProto, model: Path | None) -> HostArray:
    try:
        if any(size < 0 for size in proto.dims):
            raise ValueError(f"it has the shape {list(proto.dims)}")
        if isinstance(proto, onnx.SparseTensorProto):
            if math.prod(proto.dims) > _MOST_IMPLIED:
                raise ValueError(f"its shape {list(proto.dims)} is too large to make dense")
            values, places = read(proto.values, model), read(proto.indices, model)
            dense = np.zeros(proto.dims, values.dtype)
            dense.flat[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)] = values
            return dense
        types.dtype_of(proto.data_type)
        is_external = external_data_helper.uses_external_data(proto)
        found: HostArray = _external(proto, model) if is_external else numpy_helper.to_array(proto)
    except FormatError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise FormatError(f"the tensor {getattr(proto, 'name', '')!r} is damaged: {error}") from None
    return found.view(np.uint8) != 0 if found.dtype == np.bool_ else found
