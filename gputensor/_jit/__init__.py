"""Python functions as compiled ones: the front end, caches, control flow and `Graph`."""

from .._ir.jacobians import hessian, jacobian
from .._ir.vmap import vmap
from . import batched_control as batched_control
from . import editing as editing
from .control import checkpoint, cond, scan, while_loop
from .custom_engines import register_engine
from .function import jit
from .graph import Graph, named, trace
from .specs import TensorSpec

# fmt: off
__all__ = [
    "Graph", "TensorSpec", "checkpoint", "cond", "hessian", "jacobian", "jit", "named", "register_engine", "scan",
    "trace", "vmap", "while_loop",
]
# fmt: on
