"""Saved tensors and graphs. A file is data: nothing in it is evaluated, imported, or put into a kernel's source."""

from .saving import from_bytes, load, save, to_bytes

__all__ = ["from_bytes", "load", "save", "to_bytes"]
