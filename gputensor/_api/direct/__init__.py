"""The direct path, for small CPU tensors that no transform is watching.

Checking, promoting and dispatching in Python cost several times as much as such an op. So operators, ufuncs and
subscripts become native routines, and larger functions are NumPy's own. Each is given the general function, and leaves
to that one every case that it is not sure of, and every error.
"""

from .functions import Limits, product, whole
from .keys import reader, writer
from .limits import MEDIUM, SMALL, TINY, Function, Unsure
from .sites import Site, elementwise_site, start
from .views import viewer

# fmt: off
__all__ = [
    "MEDIUM", "SMALL", "TINY", "Function", "Limits", "Site", "Unsure",
    "elementwise_site", "product", "reader", "start", "viewer", "whole", "writer",
]
# fmt: on
