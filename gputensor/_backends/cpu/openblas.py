"""Finds the OpenBLAS that NumPy uses, whoever built it."""

from __future__ import annotations

import ctypes
import functools
import itertools
import threading
from pathlib import Path

import numpy as np

from ..._core import dtypes
from ..._core.blocks import Block, Raised
from ..._core.locks import fork_safe_lock, in_forked_child

_NUMPY = Path(np.__file__).resolve().parent


class OpenBlas(Block):
    """While any of our products runs, the library is held to one thread.

    Attributes:
        routines: The address of "gemm" and of "gemv", for each dtype.
        bits: The width of its sizes and strides.
    """

    def __init__(self, path: str, spelling: str) -> None:
        library = ctypes.PyDLL(path)
        self.routines = {
            (kind, dtype): _address(library, spelling.format(f"cblas_{letter}{kind}"))
            for kind in ("gemm", "gemv")
            for letter, dtype in (("s", dtypes.float32), ("d", dtypes.float64))
        }
        names = "get_num_threads", "set_num_threads", "get_config"
        self._get, self._set, config = (library[spelling.format(f"openblas_{name}")] for name in names)
        config.restype = ctypes.c_char_p
        self.bits = 64 if b"USE64BITINT" in config() else 32
        self._lock, self._before = fork_safe_lock(), 1
        self._users: set[int] = set()  # threads
        in_forked_child(self._after_fork)

    def _after_fork(self) -> None:
        self._users.clear()
        self._leave(None)

    def __enter__(self) -> None:
        with self._lock:
            self._users.add(threading.get_ident())
            if len(self._users) == 1:
                self._before = self._get()
                if self._before > 1:
                    self._set(1)

    def _depth(self) -> int:
        return threading.get_ident() in self._users

    def _leave(self, kind: Raised) -> None:
        with self._lock:
            if self._users <= {threading.get_ident()} and self._before > 1:
                self._set(self._before)
                self._before = 1
            self._users.discard(threading.get_ident())


def _address(library: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value


def _is_numpys(path: str, name: str) -> bool:
    """Other packages load copies of their own, and our results must not depend on which were imported.

    A wheel brings its library with it. Any other is what the name means to NumPy's extension module.
    """
    if Path(path).resolve().parent in (_NUMPY.with_name("numpy.libs"), _NUMPY / ".dylibs"):
        return True
    extension = ctypes.CDLL(np._core._multiarray_umath.__file__)  # type: ignore[attr-defined]
    return _address(extension, name) == _address(ctypes.CDLL(path), name)


@functools.cache
def find() -> OpenBlas | None:
    """None for another BLAS, and for builds that OpenMP runs or that take no locks, which our threads cannot share."""
    import threadpoolctl

    for found in threadpoolctl.ThreadpoolController().select(internal_api="openblas").info():
        path = found["filepath"]
        for prefix, suffix in itertools.product(("", "scipy_"), ("", "64_", "_64")):
            spelling = f"{prefix}{{}}{suffix}"
            if _address(ctypes.CDLL(path), name := spelling.format("cblas_dgemm")) and _is_numpys(path, name):
                return OpenBlas(path, spelling) if found["threading_layer"] == "pthreads" else None
    return None
