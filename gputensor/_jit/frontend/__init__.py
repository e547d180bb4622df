"""The front end, which reads a Python function's bytecode and follows its calls.

Tracing alone cannot see an attribute read, a store or a branch. Here each read of outside state becomes a guard or an
input, each change to it is held back and made after the run, and control flow on values becomes part of the graph.
Reading has no effect of its own, so it can be given up at any point, and the function then runs as plain Python.
"""

from .bytecode import IS_SUPPORTED
from .origins import Transparent
from .outside import History
from .reader import Read, Request, read, read_graph
from .script import MISS, PLAIN
from .values import Unsupported

__all__ = [
    "IS_SUPPORTED",
    "MISS",
    "PLAIN",
    "History",
    "Read",
    "Request",
    "Transparent",
    "Unsupported",
    "read",
    "read_graph",
]
