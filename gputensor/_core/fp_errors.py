"""NumPy's state for floating-point errors, which tensors obey too."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Mapping

import numpy as np

from .blocks import Holding

# NumPy keeps the state in a context variable. A context can be entered by only one caller at a time, so each call
# takes a copy: `ignore_fp_errors().run(numpy.add, a, b)` costs a tenth of `numpy.errstate`.
_context = contextvars.Context()
_context.run(np.seterr, all="ignore")
ignore_fp_errors = _context.copy

((_variable, _IGNORE),) = _context.items()
error_state = _variable.get
DEFAULT_STATE = contextvars.Context().run(error_state)  # comparing with this is all that an op usually does


@functools.lru_cache(maxsize=64)
def _trapped(state: object) -> Mapping[str, str]:
    # "warn" is NumPy's default, and looking for errors would slow every op.
    return {kind: str(action) for kind, action in np.geterr().items() if action not in ("ignore", "warn")}


def trapped() -> Mapping[str, str]:
    """What to do for each kind of error that is to be looked for."""
    return _trapped(error_state())


def quietly() -> Holding[object]:
    """For steps whose NaNs and infinities are expected. It is also a decorator.

    Ctrl-C can leave `numpy.errstate` in force, and the errors that the user asked for would pass in silence.
    """
    return Holding(_variable, _IGNORE)
