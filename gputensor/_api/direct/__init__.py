"""The direct path: on small CPU tensors that no transform is watching, NumPy's own function is the whole of a call.

Checking, promoting and dispatching cost several times as much as such an op. Each function here is given NumPy's
function and the general one, and leaves to that one every case that it is not sure of, and every error. They spell out
their checks and their results, since one more call of a Python function would be a fifth of their time.
"""

from .elementwise import binary, in_place, product, unary
from .functions import Limits, whole
from .kinds import SMALL, TINY, Function, Unsure
from .subscripts import reader, writer
from .views import viewer

# fmt: off
__all__ = [
    "SMALL", "TINY", "Function", "Limits", "Unsure",
    "unary", "binary", "in_place", "product", "reader", "writer", "viewer", "whole",
]
# fmt: on
