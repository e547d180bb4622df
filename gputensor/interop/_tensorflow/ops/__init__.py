"""The functions of the table, by family. Importing them enters them."""

from . import control, elementwise, indexing, layers, reductions, shapes

__all__ = ["control", "elementwise", "indexing", "layers", "reductions", "shapes"]
