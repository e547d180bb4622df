"""The safetensors format, with a checksum.

The safetensors package is not used here: it would hold each tensor twice while loading, and cannot hash as it goes.
"""

from __future__ import annotations

import functools
import hashlib
import json
import math
import struct
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple

import numpy as np

from .._api.conversion import asarray
from .._core import dtypes, shapes
from .._core.backend import HostArray
from .._core.device import Device, cpu
from .._core.dtypes import DType
from .._core.errors import FormatError
from .._core.fp_errors import quietly
from .._core.locks import BetweenSteps, wait_for_writes
from .._core.shapes import Shape
from .._core.tensor import Tensor
from .._ops import basic, views
from .limits import NODE, Allowance
from .values import Encoded, Json

METADATA, MANIFEST, CHECKSUM = "__metadata__", "gputensor.manifest", "gputensor.sha256"
LONGEST_HEADER = 100_000_000  # as in the safetensors package
_CHUNK = 4 << 20
_BLANK = "0" * 64
_NAMES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"}
_NAMES |= {f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_NAMES |= {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
_CODES = {name: code for code, name in _NAMES.items()}
_FLOAT8 = {"F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu"}  # as ml_dtypes names them
_FLOAT8 |= {f"F8_{kind}": f"float8_{kind.lower()}" for kind in ("E5M2", "E4M3FNUZ", "E5M2FNUZ")}
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, as torch.save and numpy.savez write; use torch.load or gputensor.numpy.load",
    b"\x93NUMPY": "a .npy file; use gputensor.numpy.load",
    b"\x1f\x8b": "compressed with gzip; decompress it first",
    b"GGUF": "a GGUF file; convert it to safetensors",
    **dict.fromkeys((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), "a pickle; use pickle or torch.load"),
    **dict.fromkeys((b"<!DOCTYPE", b"<!doctype", b"<html"), "a web page; download the file itself"),
    b"\xef\xbb\xbf": "marked as text, with a byte order mark; copy or download it again as binary",
}


class TensorEntry(NamedTuple):
    dtype: DType  # that it is loaded as
    shape: Shape
    start: int
    stop: int
    float8: str | None  # the dtype that it is stored in, if that is one of these


def _pieces(shape: Shape, itemsize: int) -> Iterator[views.Key]:
    """The keys of parts that cover a tensor in C order, each small enough to copy."""
    if (size := math.prod(shape) * itemsize) <= _CHUNK:
        yield ()
    elif (rows := _CHUNK // (size // shape[0])) > 0:
        yield from ((slice(start, start + rows),) for start in range(0, shape[0], rows))
    else:
        yield from ((row, *key) for row in range(shape[0]) for key in _pieces(shape[1:], itemsize))


def _host(x: Tensor, key: views.Key) -> HostArray:
    return x.device._backend.to_host((views.index(x, key=key) if key else x)._array)


def _held(x: Tensor) -> Tensor:
    """The tensor's present value. It takes no memory until another thread writes to the tensor."""
    if type(x) is not Tensor:
        return asarray(x)  # a copy of a cluster's variable, which other clients change without notice
    return x._snapshot()


def _copied(held: Tensor, key: views.Key) -> HostArray:
    """Bytes that nothing else can change, so that those which are hashed are those which are written."""
    while True:
        array = held._array
        host = np.array(_host(held, key), order="C", copy=held.device is cpu() or None)
        if held._array is array:  # or a write came meanwhile, and moved the value out of its way
            return host


@functools.cache
def _as_bfloat16(float8: str) -> HostArray:
    """The value of each byte. bfloat16 holds them all exactly."""
    import ml_dtypes

    codes = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, float8))
    with quietly():
        return np.asarray(codes.astype(np.float32), dtypes.bfloat16())


def _bytes(host: HostArray) -> memoryview:
    return host.reshape(-1).view(np.uint8).data


def stored(x: Tensor) -> tuple[Shape, DType]:
    """complex128, which the format lacks, is written as pairs of float64."""
    return ((*x.shape, 2), dtypes.float64) if x.dtype == dtypes.complex128 else (x.shape, x.dtype)


def stand_in(shape: Shape, dtype: DType) -> Tensor:
    """A tensor that takes no memory. A last axis of pairs is real, so that it can be read as complex numbers."""
    return views.spread(basic.blank((2,) if shape[-1:] == (2,) else (), dtype, cpu()), shape)


def describe(tensors: Mapping[str, Tensor], manifest: Encoded) -> bytes:
    """The start of a file: its header, with a blank checksum."""
    # The checksum comes first, at a fixed place. Hugging Face's loaders insist on the format.
    header: dict[str, Encoded] = {METADATA: {CHECKSUM: _BLANK, "format": "pt", MANIFEST: _compact(manifest)}}
    end = 0
    for name in _in_order(tensors):
        (shape, dtype), size = stored(tensors[name]), tensors[name].nbytes
        header[name] = {"dtype": _CODES[dtype.name], "shape": shape, "data_offsets": [end, end := end + size]}
    text = _compact(header)
    text += " " * (-(8 + len(text)) % 64)
    if len(text) > LONGEST_HEADER:
        raise ValueError(f"save: the description takes {len(text)} bytes, and the limit is {LONGEST_HEADER}")
    return struct.pack("<Q", len(text)) + text.encode()


def _in_order(tensors: Mapping[str, Tensor]) -> list[str]:
    return sorted(tensors, key=lambda name: -tensors[name].itemsize)  # so that every tensor is aligned


def write(file: BinaryIO, start: bytes, tensors: Mapping[str, Tensor]) -> None:
    with BetweenSteps():
        waiting = [_held(tensors[name]) for name in reversed(_in_order(tensors))]
    wait_for_writes()
    digest = hashlib.sha256(start)
    file.write(start)
    while waiting:
        x = waiting.pop()  # once it is dropped, a write to its tensor need not copy it
        for key in _pieces(x.shape, x.itemsize):
            digest.update(data := _bytes(_copied(x, key)))
            file.write(data)
    file.seek(start.index(_BLANK.encode()))
    file.write(digest.hexdigest().encode())


def _compact(value: Encoded) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _no_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def parse(text: str | bytes, what: str, allowance: Allowance) -> dict[str, Json]:
    try:
        allowance.admit(text := text if isinstance(text, str) else text.decode(), what)
        value = json.loads(text, object_pairs_hook=_no_repeats)
    except FormatError:
        raise
    except RecursionError:
        raise FormatError(f"{what} is nested too deeply") from None
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FormatError(f"{what} is not a JSON object")
    return value


def _header(text: bytes, allowance: Allowance) -> dict[str, Json]:
    header = parse(text, "its header", allowance)
    allowance.spend(NODE * len(header), "tensors")
    return header


def rehearse(start: bytes, allowance: Allowance) -> None:
    """Spends what reading this start of a file would."""
    allowance.admit(_header(start[8:], allowance)[METADATA][MANIFEST], "its manifest")


def _entry(name: str, given: Json) -> TensorEntry:
    match given:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(start), int(stop)]}:
            if code not in _NAMES and code not in _FLOAT8:
                raise FormatError(f"the tensor {name!r:.100} has the dtype {code!r:.20}, which is not supported")
            dtype, float8 = dtypes.as_dtype(_NAMES.get(code, "bfloat16")), _FLOAT8.get(code)
            sizes_fit = len(shape) <= shapes.MAX_DIMENSIONS and all(type(n) is int and 0 <= n < 1 << 62 for n in shape)
            is_addressable = sizes_fit and math.prod(n or 1 for n in shape) < 1 << 58
            if is_addressable and stop - start == math.prod(shape) * (1 if float8 else dtype.itemsize):
                return TensorEntry(dtype, tuple(shape), start, stop, float8)
            raise FormatError(f"the shape of the tensor {name!r:.100} does not match its bytes")
    raise FormatError(f"the entry of the tensor {name!r:.100} is malformed")


class Reader:
    """Checks the whole header against the file's size before anything is allocated."""

    def __init__(self, file: BinaryIO, allowance: Allowance) -> None:
        self._file, self.allowance, size = file, allowance, file.seek(0, 2)
        file.seek(0)
        start = file.read(8)
        length = int.from_bytes(start, "little")
        if length > LONGEST_HEADER:
            start += file.read(32)
            for magic, kind in _OTHER_FORMATS.items():
                if start.startswith(magic):
                    raise FormatError(f"it is no safetensors file: it is {kind}")
        if size < 8 or length > size - 8:
            raise FormatError(
                f"it is truncated, or is no safetensors file: it has {size} bytes, and needs {8 + length}"
            )
        if length > LONGEST_HEADER:
            raise FormatError(f"its header has {length} bytes, and the limit is {LONGEST_HEADER}")
        header = _header(text := file.read(length), allowance)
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
        self._order, end = sorted(self.entries, key=lambda name: self.entries[name][2:4]), 0
        for name in self._order:
            if self.entries[name].start != end:
                raise FormatError(f"the tensor {name!r:.100} does not start where the one before it ends")
            end = self.entries[name].stop
        if (left := size - 8 - length) != end:
            problem = "it is truncated" if left < end else "it goes on past its end"
            raise FormatError(f"{problem}: its tensors take {end} bytes, and it has {left}")

    def _fill(self, host: HostArray, float8: str | None) -> None:
        raw = np.empty(host.shape, np.uint8) if float8 else host
        if self._file.readinto(data := _bytes(raw)) != raw.nbytes:  # type: ignore[attr-defined]
            raise FormatError("it was truncated while it was being read")
        if self._checksum is not None:
            self._digest.update(data)
        if float8:
            host[...] = _as_bfloat16(float8)[raw]
        elif host.dtype == dtypes.bool_:  # any other byte is true too, but not to all of NumPy
            np.minimum(host.view(np.uint8), 1, out=host.view(np.uint8))

    def tensors(self, device: Device, *, skim: bool = False) -> dict[str, Tensor]:
        """Each goes straight into its own memory, or to a GPU a piece at a time.

        With `skim`, all but the 0-d ones are only checked, and have stand-ins.
        """
        found = {
            name: stand_in(shape, dtype) if skim and shape else basic.blank(shape, dtype, device)
            for name, (dtype, shape, *_) in self.entries.items()
        }
        for name in self._order:
            x, float8 = found[name], self.entries[name].float8
            for key in _pieces(x.shape, x.itemsize):
                direct = device is cpu() and not (skim and x.ndim)
                host = _host(x, key) if direct else np.empty(*views.index.infer(x, key=key))
                self._fill(host, float8)
                if device is not cpu():
                    x[(*key, ...)] = host
                    device._backend.synchronize()  # or the pieces would pile up on the host
        if self._checksum not in (None, self._digest.hexdigest()):
            raise FormatError("it is damaged: its checksum does not match its contents")
        return found
