"""NumPy's own arrays under `jit`, where its results differ from a tensor's."""

import warnings

import numpy as np
import pytest

import gputensor as gt


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.T * 2,
        lambda x: np.zeros_like(x.T),
        lambda x: x.T.astype(np.float32),
        lambda x: x.T.copy(),
        lambda x: x[:, [0, 2]],
        lambda x: x.T + np.ones((3, 2)),
    ],
)
def test_results_are_laid_out_as_numpys(f):
    def written(x):
        y = f(x)
        y.ravel()[0] = 9  # a view only if it is in C's order
        return y

    x = np.arange(6.0).reshape(2, 3)
    expected, found = written(x), gt.jit(written)(x)
    assert (found.tolist(), found.strides) == (expected.tolist(), expected.strides)


@pytest.mark.lenient
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: x // 2, [np.inf, 3]),
        (lambda x: 2 // x, [-np.inf, 3]),
        (lambda x: x**0.5, [-np.inf, 4]),
        (lambda x: x**2, [True, False]),
        (lambda x: np.round(x), [True, False]),
        (lambda x: np.argsort(x), [n * 7 % 3 for n in range(40)]),
    ],
)
def test_edge_cases_are_numpys(f, x):
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(gt.jit(f)(np.array(x)), f(np.array(x)), strict=True)


def test_a_warning_that_is_an_error_is_raised():
    @gt.jit
    def log(x):
        try:
            return np.log(x)
        except RuntimeWarning:
            return "caught"

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert np.isnan(log(-np.ones(1)))
        warnings.simplefilter("error")
        assert (log(-np.ones(1)), log(np.ones(1))) == ("caught", 0)
