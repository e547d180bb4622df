"""A native function as LLVM IR. It runs without the GIL, and shares its large loops with the thread pool."""

from .function import CpuFunction

__all__ = ["CpuFunction"]
