"""The safetensors format, with a checksum.

The safetensors package is not used here: it would hold each tensor twice while loading, and cannot hash as it goes.
"""

from __future__ import annotations

import hashlib
import json
import math
import struct
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple

import numpy as np

from .._core import dtypes, shapes
from .._core.backend import HostArray
from .._core.device import Device, cpu
from .._core.dtypes import DType
from .._core.errors import FormatError
from .._core.shapes import Shape
from .._core.tensor import Tensor
from .._ops import basic, views
from .values import Encoded, Json

METADATA, MANIFEST, CHECKSUM = "__metadata__", "gputensor.manifest", "gputensor.sha256"
LONGEST_HEADER = 100_000_000  # as in the safetensors package
_CHUNK = 4 << 20
_BLANK = "0" * 64
_NAMES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"}
_NAMES |= {f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_NAMES |= {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
_CODES = {name: code for code, name in _NAMES.items()}


class TensorEntry(NamedTuple):
    dtype: DType
    shape: Shape
    start: int
    stop: int


def _pieces(x: Tensor) -> Iterator[Tensor]:
    """Views that cover the tensor in C order, each small enough to copy."""
    if x.nbytes <= _CHUNK:
        yield x
    elif (rows := _CHUNK // (x.nbytes // len(x))) > 0:
        yield from (x[start : start + rows] for start in range(0, len(x), rows))
    else:
        yield from (piece for row in x for piece in _pieces(row))


def _bytes(host: HostArray) -> memoryview:
    return host.reshape(-1).view(np.uint8).data


def stored(x: Tensor) -> tuple[Shape, DType]:
    """complex128, which the format lacks, is written as pairs of float64."""
    return ((*x.shape, 2), dtypes.float64) if x.dtype == dtypes.complex128 else (x.shape, x.dtype)


def stand_in(shape: Shape, dtype: DType) -> Tensor:
    """A tensor that takes no memory. A last axis of pairs is real, so that it can be read as complex numbers."""
    return views.spread(basic.blank((2,) if shape[-1:] == (2,) else (), dtype, cpu()), shape)


def write(file: BinaryIO, tensors: Mapping[str, Tensor], manifest: Encoded) -> None:
    order = sorted(tensors, key=lambda name: -tensors[name].itemsize)  # so that every tensor is aligned
    # The checksum comes first, at a fixed place. Hugging Face's loaders insist on the format.
    header: dict[str, Encoded] = {METADATA: {CHECKSUM: _BLANK, "format": "pt", MANIFEST: _compact(manifest)}}
    end = 0
    for name in order:
        (shape, dtype), size = stored(tensors[name]), tensors[name].nbytes
        header[name] = {"dtype": _CODES[dtype.name], "shape": shape, "data_offsets": [end, end := end + size]}
    text = _compact(header).encode()
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > LONGEST_HEADER:
        raise ValueError(f"save: the description takes {len(text)} bytes, and the limit is {LONGEST_HEADER}")
    digest = hashlib.sha256(start := struct.pack("<Q", len(text)) + text)
    file.write(start)
    for piece in (piece for name in order for piece in _pieces(tensors[name])):
        digest.update(data := _bytes(np.ascontiguousarray(piece.numpy())))
        file.write(data)
    file.seek(start.index(_BLANK.encode()))
    file.write(digest.hexdigest().encode())


def _compact(value: Encoded) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _no_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def parse(text: str | bytes, what: str) -> dict[str, Json]:
    try:
        value = json.loads(text if isinstance(text, str) else text.decode(), object_pairs_hook=_no_repeats)
    except RecursionError:
        raise FormatError(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FormatError(f"{what} is not a JSON object")
    return value


def _entry(name: str, given: Json) -> TensorEntry:
    match given:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(stop)]}:
            if code not in _NAMES:
                raise FormatError(f"the tensor {name!r:.100} has the dtype {code!r:.20}, which is not supported")
            dtype = dtypes.as_dtype(_NAMES[code])
            sizes_fit = len(shape) <= shapes.MAX_DIMENSIONS and all(type(n) is int and 0 <= n < 1 << 62 for n in shape)
            is_addressable = sizes_fit and math.prod(n or 1 for n in shape) < 1 << 58
            if is_addressable and stop - start == math.prod(shape) * dtype.itemsize:
                return TensorEntry(dtype, tuple(shape), start, stop)
            raise FormatError(f"the shape of the tensor {name!r:.100} does not match its bytes")
    raise FormatError(f"the entry of the tensor {name!r:.100} is malformed")


class Reader:
    """Checks the whole header against the file's size before anything is allocated."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, size = file, file.seek(0, 2)
        file.seek(0)
        start = file.read(8)
        length = int.from_bytes(start, "little")
        if size < 8 or length > size - 8:
            raise FormatError(
                f"it is truncated, or is no safetensors file: it has {size} bytes, and needs {8 + length}"
            )
        if length > LONGEST_HEADER:
            raise FormatError(f"its header has {length} bytes, and the limit is {LONGEST_HEADER}")
        header = parse(text := file.read(length), "its header")
        metadata = header.pop(METADATA, None) or {}
        if not isinstance(metadata, dict) or not all(isinstance(each, str) for each in metadata.values()):
            raise FormatError("its metadata is not a map of strings")
        if (MANIFEST in metadata) != (CHECKSUM in metadata):
            raise FormatError("it is damaged: it has only one of the manifest and the checksum")
        self.manifest: str | None = metadata.get(MANIFEST)
        self._checksum: str | None = metadata.get(CHECKSUM)
        stated = (self._checksum or _BLANK).encode(errors="replace")
        self._digest = hashlib.sha256(start + text.replace(stated, _BLANK.encode(), 1))
        self.entries = {name: _entry(name, given) for name, given in header.items()}
        self._order, end = sorted(self.entries, key=lambda name: self.entries[name][2:]), 0
        for name in self._order:
            if self.entries[name].start != end:
                raise FormatError(f"the tensor {name!r:.100} does not start where the one before it ends")
            end = self.entries[name].stop
        if (left := size - 8 - length) != end:
            problem = "it is truncated" if left < end else "it goes on past its end"
            raise FormatError(f"{problem}: its tensors take {end} bytes, and it has {left}")

    def tensors(self, device: Device, *, skim: bool = False) -> dict[str, Tensor]:
        """Each goes straight into its own memory, or to a GPU a piece at a time.

        With `skim`, all but the 0-d ones are only checked, and have stand-ins.
        """
        found = {
            name: stand_in(shape, dtype) if skim and shape else basic.blank(shape, dtype, device)
            for name, (dtype, shape, _, _) in self.entries.items()
        }
        for piece in (piece for name in self._order for piece in _pieces(found[name])):
            direct = device is cpu() and not (skim and piece.ndim)
            host = piece.numpy() if direct else np.empty(piece.shape, piece.dtype)
            if self._file.readinto(data := _bytes(host)) != host.nbytes:  # type: ignore[attr-defined]
                raise FormatError("it was truncated while it was being read")
            if self._checksum is not None:
                self._digest.update(data)
            if host.dtype == dtypes.bool_:  # any other byte is true too, but not to all of NumPy
                np.minimum(host.view(np.uint8), 1, out=host.view(np.uint8))
            if device is not cpu():
                piece[...] = host
                device._backend.synchronize()  # or the pieces would pile up on the host
        if self._checksum not in (None, self._digest.hexdigest()):
            raise FormatError("it is damaged: its checksum does not match its contents")
        return found
