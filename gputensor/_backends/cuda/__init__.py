"""NVIDIA GPUs, through CuPy and the kernels in `kernels/`. This module alone works without CuPy."""

from __future__ import annotations

import ctypes
import functools
import os

from ..._core.backend import Backend
from ..._core.device import Device
from ..._core.errors import DeviceError
from .native import DRIVER


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(DRIVER)
    except OSError:
        return None


def driver_is_present() -> bool:
    return _driver() is not None or os.path.exists("/proc/driver/nvidia/version")


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _cure(problem: str = "") -> str:
    words = problem.lower().replace("_", "")
    if "initializationerror" in words or "notinitialized" in words:
        return "CUDA cannot be used after fork, so start processes with the 'spawn' method"
    if "out of memory" in words or "unavailable" in words:
        return "see with nvidia-smi whether another process is using this GPU"
    version = ctypes.c_int()
    if (driver := _driver()) is not None:
        driver.cuDriverGetVersion(ctypes.byref(version))
    extra = "cuda13" if version.value >= 13000 else "cuda12"
    return f"install gputensor with its [{extra}] extra, and keep only one CuPy package installed"


@functools.cache
def _survey() -> tuple[int, str]:
    """The number of GPUs, and if that is 0, why."""
    try:
        import cupy
    except Exception as error:  # a broken installation raises all sorts
        if isinstance(error, ImportError) and error.name == "cupy":
            return 0, f"CuPy is not installed; {_cure()}"
        return 0, f"CuPy does not load ({_summary(error)}); {_cure()}"
    if int(cupy.__version__.partition(".")[0]) < 14:
        return 0, f"CuPy {cupy.__version__} is older than version 14; {_cure()}"
    try:
        if count := cupy.cuda.runtime.getDeviceCount():
            return count, ""
        problem = "no device is visible"
    except Exception as error:  # what a missing or old driver raises differs between versions of CuPy
        problem = str(error).strip()
    if "InitializationError" in problem:
        return 0, f"CUDA does not start ({problem}); {_cure(problem)}"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    hint = f"CUDA_VISIBLE_DEVICES is {visible!r}" if visible is not None else "check that nvidia-smi lists one"
    return 0, f"CUDA finds no GPU ({problem}); {hint}, and the driver must be new enough for CuPy's CUDA version"


def device_count() -> int:
    return _survey()[0]


def _require(name: str) -> int:
    count, reason = _survey()
    if not count:
        raise DeviceError(f"{name} cannot be used: {reason}")
    return count


def open_backend(index: int) -> Backend:
    count = _require(f"cuda:{index}")
    if index >= count:
        raise DeviceError(f"cuda:{index} does not exist: this machine has {count} GPU{'s' * (count > 1)}")
    from .backend import CudaBackend

    try:
        return CudaBackend(index)
    except Exception as error:  # a missing NVRTC, a GPU that is too new for it, or one that is taken
        problem = _summary(error)
        raise DeviceError(f"cuda:{index} cannot run a kernel ({problem}); {_cure(problem)}") from error


def adopt_stream(stream: object, device: Device | None) -> dict[str, object]:
    """The stream as CuPy's, under the name of its device."""
    if device is not None and str(device) == "cpu":
        raise ValueError("Context: the CPU has no streams; leave out stream= or choose a CUDA device")
    _require("a CUDA stream")
    from . import streams

    return dict([streams.adopt(stream, device)])


def locate(address: int) -> tuple[int, bool] | None:
    """The GPU that can reach this address and whether the memory is managed, or None if it is not CUDA's."""
    _require("CUDA memory")
    from . import memory

    return memory.locate(address)
