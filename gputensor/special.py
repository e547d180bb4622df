"""Special functions, under SciPy's names. With `SCIPY_ARRAY_API=1`, `scipy.special` hands tensors to these."""

from ._api.special import digamma, entr, erf, erfc, expit, gammaln, logit, ndtr, xlogy

psi = digamma  # the name under which SciPy looks for it

__all__ = ["erf", "erfc", "ndtr", "expit", "logit", "gammaln", "digamma", "psi", "xlogy", "entr"]
