"""Overlapping views."""

from .. import _borrowing, _routing
from .._strides import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]

_routing.route_functions(globals())
_borrowing.borrow_the_rest(__name__)
