"""The special functions that are summed from series, against mpmath, over all their pieces."""

import functools
import subprocess
import sys
from math import inf, nan

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import gputensor as gt

from ..support import ROOT, assert_same
from .test_special import slope

EPS = np.finfo(float).eps
SIZES = [1e-300, 1e-9, *np.linspace(0.1, 12, 24), 1, 4, 8, 33.3, 700]
SIGNED = [*SIZES, -0.3, -5, -40]
CHANCES = [*np.geomspace(1e-300, 0.1, 12), *np.geomspace(1e-5, 0.1, 5), *np.linspace(0.02, 0.98, 12), 1 - 1e-15]
GAMMAS = [*np.linspace(-169.7, 171.1, 20), *np.linspace(-4.4, 4.5, 12), 1e-300]


def erfcinv(c):
    return -erfcinv(2 - c) if c > 1 else mp.findroot(lambda x: mp.log(mp.erfc(x) / c), scipy.special.erfcinv(float(c)))


EXACT = {
    **{f"j{n}": (functools.partial(mp.besselj, n), [*SIGNED, 1e15]) for n in (0, 1)},
    **{f"y{n}": (functools.partial(mp.bessely, n), [*SIZES, 1e15]) for n in (0, 1)},
    **{f"i{n}": (functools.partial(mp.besseli, n), [*SIGNED, 713]) for n in (0, 1)},
    **{f"k{n}": (functools.partial(mp.besselk, n), SIZES) for n in (0, 1)},
    **{f"i{n}e": (lambda x, n=n: mp.besseli(n, x) * mp.exp(-abs(x)), [*SIGNED, 1e9]) for n in (0, 1)},
    **{f"k{n}e": (lambda x, n=n: mp.besselk(n, x) * mp.exp(x), [*SIZES, 1e9]) for n in (0, 1)},
    "erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), [*SIZES, -0.3, -5, -26.1, 1e8]),
    "erfinv": (mp.erfinv, [*CHANCES, -0.4, -0.9999]),
    "erfcinv": (erfcinv, [*CHANCES, 1.4, 1.9999]),
    "ndtri": (lambda p: -mp.sqrt(2) * erfcinv(2 * p), CHANCES),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), [*SIGNED, -1e9]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [*SIGNED, -1e9]),
    "gamma": (mp.gamma, GAMMAS),
    "rgamma": (mp.rgamma, GAMMAS),
}


@functools.cache
def exact(name):
    with mp.workdps(30):
        return np.array([float(EXACT[name][0](mp.mpf(x))) for x in EXACT[name][1]])


@pytest.mark.parametrize("name", EXACT)
def test_float64_is_within_8_epsilons(name, device):
    """Of the value, or for a function that oscillates, of its amplitude."""
    x = np.array(EXACT[name][1])
    amplitude = (abs(x) > 0.5) / np.sqrt(1 + abs(x)) if name[0] in "jy" else 0
    error = abs(getattr(gt.special, name)(x).numpy() - exact(name))
    assert (error <= 8 * EPS * np.maximum(abs(exact(name)), amplitude)).all()


@pytest.mark.parametrize("name", [*EXACT, "gammasgn"])
def test_special_values(name, device):
    x = np.array([nan, -inf, -1000, -200.5, -2, -1, -0.0, 0, 1e-300, 1, 2, 1000, inf])
    expected = getattr(scipy.special, name)(x)
    if name in ("i0", "i1"):  # where SciPy has NaN
        expected[[1, -1]] = -inf if name == "i1" else inf, inf
    assert_same(getattr(gt.special, name)(x), expected, 4096)  # SciPy's own error at 1000


def test_beta(device):
    pairs = [(0.5, 3), (1e-9, 1e12), (2.5, 1e6), (9.9, 10.1), (40, 90), (1e8, 2e8), (-2.5, 1.2), (-3.3, 50), (-3, 2)]
    a, b = np.array(pairs).T
    with mp.workdps(40):
        values = [mp.beta(*pair) for pair in pairs]
        assert_same(gt.special.betaln(a, b), [float(mp.log(abs(each))) for each in values], 16)
    assert_same(gt.special.beta(b, a), [float(each) for each in values], 128)  # times the size of the logarithm
    a, b = np.array([(0, 1), (-1, 0.5), (-3, 1), (-0.5, 0.5), (2, inf), (nan, 1), (1, nan)]).T
    assert_same(gt.special.beta(a, b), scipy.special.beta(a, b), 4)


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("j1", [0, 1e-9, 0.24, 0.26]),
        ("i1", [0, 1e-9, 0.24, 0.26]),
        ("i1e", [1e-9, -0.24, 0.26]),
        ("rgamma", [-3, -1, 0, 0.4, 0.6]),
        ("erfcx", [-3, 2, 12.1, 1e6]),
        ("log_ndtr", [-30, -1, 0, 1, 9]),
    ],
)
def test_slopes_where_the_textbook_formula_fails(name, points, device):
    for order in (1, 2):
        with mp.workdps(40):
            expected = [float(mp.diff(EXACT[name][0], x, order, h=1e-15)) for x in points]
        actual = slope(getattr(gt.special, name), order)(np.array(points, float))
        np.testing.assert_allclose(actual.numpy(), expected, 1e-11, 1e-25)


@pytest.mark.exhaustive
def test_the_tables_are_what_their_script_derives():
    derived = subprocess.run([sys.executable, ROOT / "ci/special_tables.py"], capture_output=True, text=True).stdout
    assert derived == (ROOT / "gputensor/_ops/special_tables.py").read_text()
