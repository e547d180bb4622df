"""Each of these modules enters its ops in the table."""

from . import control, elementwise, indexing, layers, reductions, shapes

__all__ = ["control", "elementwise", "indexing", "layers", "reductions", "shapes"]
