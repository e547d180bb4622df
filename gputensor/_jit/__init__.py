"""Python functions as compiled ones: the front end, caches, control flow and `Graph`."""

from .control import cond, scan, while_loop
from .custom_engines import register_engine
from .function import jit
from .graph import Graph, TensorSpec, named, trace

__all__ = ["Graph", "TensorSpec", "cond", "jit", "named", "register_engine", "scan", "trace", "while_loop"]
