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
    return Record(name, call, like_scipy(name), ONE, kinds="biuhf", bad=bad, **{"ulps": 8, **options})


RECORDS = [
    *(real(name) for name in ("erf", "erfc", "expit")),
    real("ndtr", ulps=16),  # SciPy's own error
    real("logit", between=(0, 1)),
    real("gammaln", between=(0.2, 6), scale=1),
    real("digamma", between=(0.2, 6), scale=1),
    real("entr", between=(0.1, 3)),
    *(real(name, scale=1) for name in ("j0", "j1")),
    *(real(name, between=(0.2, 9), scale=1) for name in ("y0", "y1")),
    *(real(name) for name in ("i0", "i1", "i0e", "i1e", "log_expit", "erfcx")),
    *(real(name, between=(0.2, 3)) for name in ("k0", "k1", "k0e", "k1e", "gamma")),
    real("rgamma"),
    real("gammasgn", differentiable=False),
    real("log_ndtr", ulps=16),
    real("erfinv", between=(-0.9, 1)),
    *(real(name, between=(0.05, 1)) for name in ("erfcinv", "ndtri")),
    *(
        Record(name, getattr(gt.special, name), like_scipy(name), TWO, "iuhf", (0.2, 6), ulps=32, scale=1)
        for name in ("beta", "betaln")
    ),
    Record("xlogy", gt.special.xlogy, like_scipy("xlogy"), TWO, between=(0.1, 3), ulps=8, scale=1),
]
