import numpy as np
import scipy.special

import gputensor as gt

from . import Record
from .elementwise import ONE, TWO


def like_scipy(name):
    """SciPy's values in double precision, rounded once."""
    function = getattr(scipy.special, name)

    def reference(*arrays):
        dtype = arrays[0].dtype if arrays[0].dtype.kind in "fc" else np.float64
        return function(*[x.astype(np.result_type(x, np.float64)) for x in arrays]).astype(dtype)

    return reference


def real(name, **options):
    call = getattr(gt.special, name)
    is_analytic = "D->D" in getattr(scipy.special, name).types  # for which complex numbers go to SciPy
    bad = [] if is_analytic else [(lambda: call(gt.ones(2, dtype=gt.complex128)), TypeError)]
    return Record(name, call, like_scipy(name), ONE, bad=bad, **{"ulps": 8, "kinds": "biuhf", **options})


RECORDS = [
    *(real(name) for name in ("erf", "erfc", "expit")),
    real("ndtr", ulps=16),  # SciPy's own error
    real("logit", between=(0, 1)),
    real("gammaln", between=(0.2, 6), scale=1),
    real("digamma", between=(0.2, 6), scale=1),
    real("entr", between=(0.1, 3)),
    real("log_expit"),
    # These share one way from every dtype to float64, so two of them stand for the rest in that.
    real("gamma", between=(0.2, 3)),
    Record("beta", gt.special.beta, like_scipy("beta"), TWO, "iuhf", (0.2, 6), ulps=32),
    Record("betaln", gt.special.betaln, like_scipy("betaln"), TWO, "f", (0.2, 6), ulps=32, scale=1),
    *(real(name, kinds="f", between=(0.2, 9), scale=1) for name in ("j0", "j1", "y0", "y1")),
    *(real(name, kinds="f") for name in ("i0", "i1", "i0e", "i1e", "erfcx", "rgamma")),
    *(real(name, kinds="f", between=(0.2, 3)) for name in ("k0", "k1", "k0e", "k1e")),
    *(real(name, kinds="f", between=(0.05, 0.95)) for name in ("erfinv", "erfcinv", "ndtri")),
    real("gammasgn", kinds="f", differentiable=False),
    real("log_ndtr", kinds="f", ulps=16),
    Record("xlogy", gt.special.xlogy, like_scipy("xlogy"), TWO, between=(0.1, 3), ulps=8, scale=1),
]
