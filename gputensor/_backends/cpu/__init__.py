"""The CPU: NumPy for small tensors and library work, and kernels compiled by LLVM for large ones."""

from .backend import CpuBackend


def open_backend(index: int) -> CpuBackend:
    return CpuBackend()
