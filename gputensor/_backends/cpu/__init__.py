"""The CPU: NumPy for small tensors and library work, and kernels compiled by LLVM for large ones."""

from ..._core.backend import Backend


def device_count() -> int:
    return 1


def driver_is_present() -> bool:
    return True


def open_backend(index: int) -> Backend:
    from .backend import CpuBackend

    return CpuBackend()
