"""Calls NumPy without its floating-point warnings, at a tenth of the cost of `numpy.errstate`."""

import contextvars

import numpy as np

# NumPy keeps its error state in a context variable. A context can be entered by only one caller at a
# time, so each call takes a copy: `ignore_fp_errors().run(numpy.add, a, b)`.
_context = contextvars.Context()
_context.run(np.seterr, all="ignore")
ignore_fp_errors = _context.copy
