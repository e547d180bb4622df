"""Finds the OpenBLAS that NumPy uses, whoever built it."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
from pathlib import Path

import numpy as np

from ..._core import dtypes

_NUMPY = Path(np.__file__).resolve().parent


class OpenBlas:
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
        self._lock, self._users, self._before = threading.Lock(), 0, 1
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        if self._users and self._before > 1:
            self._set(self._before)
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = self._get()
                if self._before > 1:
                    self._set(1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._before > 1:
                self._set(self._before)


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
