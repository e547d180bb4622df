"""Special values, accuracy, and slopes where they are delicate."""

import itertools
from math import inf, nan, pi

import numpy as np
import pytest
import scipy.special

import gputensor as gt
from gputensor.testing import check_grads

from ..support import assert_same, python

RANGES = {
    "erf": (-6, 6),
    "erfc": (-6, 9),
    "ndtr": (-12.9, 6),
    "expit": (-87, 30),
    "logit": (0, 1),
    "gammaln": (-20, 1e30),
    "digamma": (-20, 1e30),
    "entr": (0, 1e30),
}


def slope(function, order=1):
    for _ in range(order):
        function = gt.grad(lambda x, inner=function: gt.sum(inner(x)))
    return function


@pytest.mark.parametrize("name", RANGES)
def test_special_values(name, device):
    x = np.array([nan, -inf, -1e300, -1000, -2, -1, -0.0, 0, 1e-300, 0.5, 1, 2, 1000, 1e300, inf])
    assert_same(getattr(gt.special, name)(x), getattr(scipy.special, name)(x), 4)


def test_xlogy_at_special_values(device):
    x, y = np.array(list(itertools.product([nan, -inf, -1, 0, 1, 2, inf], repeat=2))).T
    assert_same(gt.special.xlogy(x, y), scipy.special.xlogy(x, y), 2)
    assert_same(gt.special.xlogy(0, gt.zeros(2, dtype=gt.complex128)), np.zeros(2, complex))


@pytest.mark.parametrize("name", RANGES)
def test_float32_is_within_4_ulp(name, device):
    rng, (low, high) = np.random.default_rng(0), RANGES[name]
    sizes = np.exp(rng.uniform(-60, np.log(high), 4000))
    zeros = np.add.outer([-2.4570247, -0.504083, 0.5, 1, 1.4616321, 2], np.arange(-8, 9) * 2.0**-23).ravel()
    x = np.concatenate([rng.uniform(low, min(high, 30), 8000), sizes, -sizes, zeros]).astype(np.float32)
    x = x[(low < x) & (x < high)]
    exact = getattr(scipy.special, name)(x.astype(np.float64))
    error = abs(getattr(gt.special, name)(x).numpy() - exact)
    assert (error / np.spacing(abs(exact).astype(np.float32))).max() <= 4


def test_float64_keeps_its_digits_in_the_tail_and_at_the_root(device):
    # The values are from mpmath, with 40 digits.
    assert_same(gt.special.ndtr([-10.0, -37.0]), [7.619853024160525e-24, 5.725571222524577e-300], 4)
    assert_same(gt.special.digamma([1.4616321449683622, 1.46]), [-9.241265521729427e-17, -0.0015805619870834522], 4)


@pytest.mark.parametrize("order", [1, 2, 3, pytest.param(7, marks=pytest.mark.exhaustive)])
def test_slopes_of_digamma_are_the_polygamma_functions(order, device):
    x = np.array([-7.3, -2.9, -0.1, 1e-8, 0.4, 1, 3.7, 12, 250, 1e12, inf])
    assert_same(slope(gt.special.digamma, order)(x), scipy.special.polygamma(order, x), 32)


def test_trigamma_at_poles_and_half_integers(device):
    assert_same(slope(gt.special.digamma)(np.array([0, -3, 0.5, -0.5])), [inf, inf, pi**2 / 2, pi**2 / 2 + 4], 4)


@pytest.mark.parametrize("name", ["gammaln", "digamma"])
def test_slopes_on_the_negative_axis(name, device):
    check_grads(getattr(gt.special, name), [gt.asarray([-0.3, -1.5, -6.8])], order=2)


@pytest.mark.parametrize("name", ["erf", "erfc", "ndtr", "expit"])
@pytest.mark.parametrize("order", [1, 2])
def test_slopes_vanish_far_out(name, order, device):
    x = np.array([-inf, -1e308, -800, 800, 1e308, inf, nan])
    assert_same(slope(getattr(gt.special, name), order)(x), [0, 0, 0, 0, 0, 0, nan])


def test_expit_keeps_its_tiny_slopes(device):
    assert_same(slope(gt.special.expit)(np.array([-100.0, 100.0])), np.exp([-100.0, -100.0]), 4)


def test_zero_weights_make_no_nan_slopes(device):
    weights, p = gt.asarray([0.0, 0.0, 2.0]), gt.asarray([0.0, 0.5, 0.5])
    assert slope(lambda p: gt.special.xlogy(weights, p))(p).tolist() == [0, 0, 4]
    assert slope(lambda p: gt.special.entr(p)[1:])(p).tolist()[0] == 0


def test_scipy_finds_these_functions(device):
    code = f"""
import scipy.special, gputensor as gt
x = gt.asarray([0.25, 0.5], device="{device}")
for name in gt.special.__all__:
    def total(x, module):
        return gt.sum(getattr(module, name)(*[x] * (1 + (name in ("xlogy", "beta", "betaln")))))
    # Only our own functions could have a gradient.
    assert gt.grad(total)(x, scipy.special).tolist() == gt.grad(total)(x, gt.special).tolist(), name
"""
    result = python(code, SCIPY_ARRAY_API="1")
    assert result.returncode == 0, result.stderr
