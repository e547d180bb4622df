"""Special functions, under SciPy's names. `scipy.special` hands tensors to these.

They take real numbers. Given complex ones, those that SciPy has for them run SciPy's on the host, with no gradient.
"""

# The lists of names are packed, and not one to a line.
# ruff: noqa: I001

# fmt: off
from ._api.special import (
    beta, betaln, digamma, entr, erf, erfc, erfcinv, erfcx, erfinv, expit, gamma, gammaln, gammasgn, i0, i0e, i1, i1e,
    j0, j1, k0, k0e, k1, k1e, log_expit, log_ndtr, logit, ndtr, ndtri, rgamma, xlogy, y0, y1,
)

psi = digamma  # the name under which SciPy looks for it

__all__ = [
    "erf", "erfc", "erfcx", "erfinv", "erfcinv", "ndtr", "log_ndtr", "ndtri",
    "expit", "log_expit", "logit", "xlogy", "entr",
    "gamma", "rgamma", "gammaln", "gammasgn", "digamma", "psi", "beta", "betaln",
    "j0", "j1", "y0", "y1", "i0", "i1", "i0e", "i1e", "k0", "k1", "k0e", "k1e",
]
# fmt: on
