"""`numpy.lib`. Apart from `stride_tricks`, it runs on the host."""

from .. import _borrowing
from . import stride_tricks

__all__ = ["stride_tricks"]

_borrowing.borrow_the_rest(__name__)
