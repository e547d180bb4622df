"""Saved tensors and graphs. A file is data: nothing in it is evaluated, imported, or put into a kernel's source."""

from .._jit import Graph, register_engine, trace  # users get their graphs from here, so that each has `to_bytes`
from .saving import load, save

__all__ = ["Graph", "load", "register_engine", "save", "trace"]
