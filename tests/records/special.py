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
    bad = [(lambda: call(gt.ones(2, dtype=gt.complex128)), TypeError)]
    return Record(name, call, like_scipy(name), ONE, kinds="biuhf", bad=bad, **{"ulps": 8, **options})


RECORDS = [
    *(real(name) for name in ("erf", "erfc", "expit")),
    real("ndtr", ulps=16),  # SciPy's own error
    real("logit", between=(0, 1)),
    real("gammaln", between=(0.2, 6), scale=1),
    real("digamma", between=(0.2, 6), scale=1),
    real("entr", between=(0.1, 3)),
    Record("xlogy", gt.special.xlogy, like_scipy("xlogy"), TWO, between=(0.1, 3), ulps=8, scale=1),
]
