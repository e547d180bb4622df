"""Files, text and buffers, which NumPy reads and writes on the host."""

from __future__ import annotations

import codecs
import inspect
import io
import locale
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, Self, TypeAlias

import numpy as np

from .._api.conversion import asarray
from .._api.host import is_foreign, values_of
from .._core import dtypes
from .._core.backend import HostArray
from .._core.device import cpu
from .._core.dtypes import DTypeLike
from .._core.settings import default_device
from .._core.tensor import Tensor
from ._host import through_host

File: TypeAlias = str | bytes | os.PathLike[str] | IO[bytes] | io.BufferedIOBase
Text: TypeAlias = str | os.PathLike[str] | Iterable[str] | Iterable[bytes]  # a path, an open file or its lines

# In this order, since UTF-32's mark starts with UTF-16's.
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32"}
_MARKS |= {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

save = through_host(np.save, "Writes a tensor to a `.npy` file.")
savez = through_host(np.savez, "Writes tensors, by position or by name, to a `.npz` file.")
savez_compressed = through_host(np.savez_compressed, "`savez`, with each member deflated.")
savetxt = through_host(np.savetxt, "Writes a vector or a matrix as text, a row to a line.")


def _stored(found: Any) -> Any:
    """All that a `.npy` file says of bfloat16 is that it has two bytes."""
    return found.view(dtypes.bfloat16()) if isinstance(found, np.ndarray) and found.dtype == np.dtype("V2") else found


def _is_numbers(found: object) -> bool:
    return isinstance(found, np.ndarray) and not is_foreign(
        found.view(np.ndarray) if type(found) is np.memmap else found
    )


def _taken(found: object, dtype: DTypeLike = None) -> Any:
    """A tensor, if one can hold what was read."""
    return asarray(found, dtype=dtype) if _is_numbers(found) else found


def _can_share(host: HostArray) -> bool:
    return default_device() is cpu() and host.dtype.isnative


def _shown(host: HostArray) -> Tensor:
    """A tensor over this memory. Where it must be a copy it is read-only, since a write would not reach the memory."""
    return asarray(host) if _can_share(host) else asarray(host)._freeze()


class _Archive(Mapping[str, Any]):
    """An open `.npz` file, whose members are read when they are asked for."""

    def __init__(self, archive: np.lib.npyio.NpzFile) -> None:
        self._archive, self.close, self.zip = archive, archive.close, archive.zip
        self.files: list[str] = archive.files
        self.f = type(archive.f)(self)  # the members as attributes

    def __getitem__(self, name: str) -> Any:
        return _taken(_stored(self._archive[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._archive

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(file: File, *args: Any, **kwargs: Any) -> Any:
    """The tensor in a `.npy` file, or a mapping of those in a `.npz` file. It takes the options of `numpy.load`."""
    found = np.load(file, *args, **kwargs)
    if isinstance(found, np.lib.npyio.NpzFile):
        return _Archive(found)
    host = _stored(found)
    if not isinstance(found, np.memmap) or found.mode == "c" or not _is_numbers(host):
        return _taken(host)
    if found.mode != "r" and not _can_share(host):
        problem, cure = (
            (f"a tensor on {default_device()}", 'load it inside gputensor.Context("cpu")')
            if host.dtype.isnative
            else (f"data converted from {host.dtype}", "use numpy.load")
        )
        raise ValueError(
            f"load: with mmap_mode={found.mode!r}, writes to {problem} could not reach the file; "
            f'{cure}, or use mmap_mode="c" and save the result'
        )
    return _shown(host)


def _parsed_as(dtype: Any) -> Any:
    """NumPy cannot parse bfloat16."""
    is_brain = isinstance(dtype, str | np.dtype | type) and getattr(dtype, "__name__", str(dtype)) == "bfloat16"
    return dtypes.float64 if is_brain else dtype


def _parsed(host: HostArray, dtype: Any) -> Any:
    return _taken(host, None if _parsed_as(dtype) is dtype else dtype)


def _unmarked(lines: Iterator[str | bytes]) -> Iterator[str | bytes]:
    for first in lines:
        if isinstance(first, bytes):
            first = first.removeprefix(codecs.BOM_UTF8)
        elif isinstance(first, str):
            first = first.removeprefix("\ufeff").removeprefix(codecs.BOM_UTF8.decode("latin-1"))
        yield first
        break
    # `yield from` would close the caller's file when NumPy stops early.
    for line in lines:  # noqa: UP028
        yield line


def _encoding(path: str | os.PathLike[str], given: str | None) -> str | None:
    """The encoding that takes off the file's byte order mark, if it has one."""
    if os.path.isfile(path):  # and not a pipe, which can be read only once
        with open(path, "rb") as file:
            start = file.read(4)
        if marked := [name for mark, name in _MARKS.items() if start.startswith(mark)]:
            return marked[0]
    is_utf8 = given != "bytes" and codecs.lookup(given or locale.getpreferredencoding(False)).name == "utf-8"
    return "utf-8-sig" if is_utf8 else given  # the mark may be inside a compressed file


def _table(read: Callable[..., Any], fname: Text, *args: Any, **kwargs: Any) -> Any:
    """NumPy takes a byte order mark, as Excel writes, for part of the first number: an error or a NaN."""
    options = inspect.signature(read).bind(fname, *args, **kwargs).arguments
    if isinstance(fname, str | os.PathLike):
        options["encoding"] = _encoding(fname, options.get("encoding"))
    elif isinstance(fname, Iterable):
        options["fname"] = _unmarked(iter(fname))
    dtype = options.get("dtype", float)
    found = read(**options | {"dtype": _parsed_as(dtype)})
    if isinstance(found, list):  # unpacked fields, each with its own dtype
        return [_parsed(field, dtype) for field in found]
    return _parsed(found, dtype)


def loadtxt(fname: Text, *args: Any, **kwargs: Any) -> Any:
    """The numbers in a text file. It takes the options of `numpy.loadtxt`."""
    return _table(np.loadtxt, fname, *args, **kwargs)


def genfromtxt(fname: Text, *args: Any, **kwargs: Any) -> Any:
    """The numbers in a text file that may have gaps. It takes the options of `numpy.genfromtxt`."""
    return _table(np.genfromtxt, fname, *args, **kwargs)


def fromfile(file: File | IO[str], dtype: DTypeLike = float, count: int = -1, sep: str = "", offset: int = 0) -> Any:
    """The numbers in a raw binary file, or with `sep` in a text file. It takes no `like`."""
    return _parsed(np.fromfile(file, _parsed_as(dtype) if sep else dtype, count, sep, offset), dtype)


def fromstring(string: str, dtype: DTypeLike = float, count: int = -1, *, sep: str) -> Any:
    """The numbers in a text, between separators."""
    return _parsed(np.fromstring(string, _parsed_as(dtype), count, sep=sep), dtype)


def frombuffer(buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0) -> Any:
    """The numbers in a buffer, which the CPU shares. A copy, as on a GPU, is read-only. It takes no `like`."""
    host = np.frombuffer(values_of(buffer), dtype, count, offset)
    return _shown(host) if _is_numbers(host) else host
