"""What counts as small, and as usual."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..._backends.cpu.memory import LARGE

Function: TypeAlias = Callable[..., Any]

SMALL = LARGE // 8  # elements. A larger result would come from the pool
MEDIUM = 4 * SMALL  # and one larger than this is worth sharing among threads
TINY = 2500  # of a product's operand. With larger ones, BLAS would start threads of its own
USUAL = frozenset(map(np.dtype, "?bBhHiIlLqQfdFD"))  # half precision is computed otherwise than by NumPy


class Unsure(Exception):
    """The call is left to the general path."""
