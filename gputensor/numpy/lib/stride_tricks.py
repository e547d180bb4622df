"""Overlapping views. There is no `as_strided`, since it could reach memory that is not the tensor's."""

from .._shaping import sliding_window_view

__all__ = ["sliding_window_view"]
