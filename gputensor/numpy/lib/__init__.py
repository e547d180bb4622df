"""The part of `numpy.lib` that tensors have."""

from . import stride_tricks

__all__ = ["stride_tricks"]
