"""Programs with loops of small ops, as one native function: machine code on the CPU, or one kernel on a GPU.

Kernels that Python launches take a microsecond each, which is a thousand times what a scalar op needs. Here a whole
program is one function: scalars stay in registers, elementwise ops and views are evaluated where they are used,
and writes are made in place.
"""

from .function import NotNative
from .program import Native
from .routines import are_small, node_count, places_of, state_of, suits

__all__ = ["Native", "NotNative", "are_small", "node_count", "places_of", "state_of", "suits"]
