"""NumPy's assertions, for tensors on any device. They read the values on the host."""

import numpy.testing as _testing
from numpy.testing import assert_, assert_raises, assert_raises_regex

from . import _borrowing
from ._host import through_host as _through_host

assert_allclose = _through_host(_testing.assert_allclose, "Fails unless all pairs agree within `rtol` and `atol`.")
assert_almost_equal = _through_host(_testing.assert_almost_equal, "Fails unless equal to `decimal` places.")
assert_approx_equal = _through_host(_testing.assert_approx_equal, "Fails unless the `significant` digits agree.")
assert_array_almost_equal = _through_host(_testing.assert_array_almost_equal, "Fails unless `decimal` places agree.")
assert_array_almost_equal_nulp = _through_host(_testing.assert_array_almost_equal_nulp, "Fails beyond `nulp` spacings.")
assert_array_equal = _through_host(_testing.assert_array_equal, "Fails unless shapes, values and NaNs match.")
assert_array_less = _through_host(_testing.assert_array_less, "Fails unless each of the first is below the second.")
assert_array_max_ulp = _through_host(_testing.assert_array_max_ulp, "Fails if a pair is over `maxulp` floats apart.")
assert_equal = _through_host(_testing.assert_equal, "Fails unless two values, or nested lists and dicts, match.")

__all__ = [
    "assert_",
    "assert_allclose",
    "assert_almost_equal",
    "assert_approx_equal",
    "assert_array_almost_equal",
    "assert_array_almost_equal_nulp",
    "assert_array_equal",
    "assert_array_less",
    "assert_array_max_ulp",
    "assert_equal",
    "assert_raises",
    "assert_raises_regex",
]

_borrowing.borrow_the_rest(__name__)
