"""Python functions as compiled ones: signatures, caches, control flow and `Graph`."""

from .compiling import jit
from .control import cond, scan, while_loop
from .engines import register_engine
from .graph import Graph, TensorSpec, named, trace

__all__ = ["Graph", "TensorSpec", "cond", "jit", "named", "register_engine", "scan", "trace", "while_loop"]
