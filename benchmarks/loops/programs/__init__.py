"""Textbook algorithms in plain NumPy, a module for each kind of loop. Never bend one to suit a compiler.

`PROGRAMS[name].bind(gputensor.numpy)` is a program with only its import changed, and `.inputs("small")` its arguments.
"""

from . import branches, iteration, masks, recurrences, slices, stencils, tiny  # noqa: F401
from .catalog import PROGRAMS, Program, bind

__all__ = ["PROGRAMS", "Program", "bind"]
