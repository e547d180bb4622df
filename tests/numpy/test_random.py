"""`gputensor.numpy.random` gives NumPy's seeded streams."""

import copy
import pickle

import numpy as np
import pytest

import gputensor as gt
from gputensor.numpy import random

from ..snippets import assert_agrees, assert_fails_alike, table
from ..support import assert_same

LEGACY = ["r = np.random; r.seed(3)", "r = np.random.RandomState([3, 4])"]
NEW = ["r = np.random.default_rng(3)", "r = np.random.Generator(np.random.Philox(3))"]


@pytest.fixture(autouse=True)
def _global_stream_restored():
    state = np.random.get_state()
    yield
    np.random.set_state(state)


@table("""
    r.random(), r.random((2, 3)), r.standard_normal(3), r.standard_exponential(2), r.standard_gamma(2.0, 3), r.bytes(5)
    r.normal(), r.normal(v, w), r.normal(v[0], size=k[0] + 1), r.uniform(-1, [1, 2], (3, 2)), r.poisson(w)
    r.beta(1, 2, 3), r.binomial(k, 0.5), r.chisquare(2, 3), r.dirichlet(w, 2), r.exponential(w), r.f(2, 3, 2)
    r.gamma(w, 2), r.geometric(0.2, 3), r.gumbel(size=2), r.hypergeometric(5, 6, 4, 2), r.laplace(v), r.logistic(v)
    r.lognormal(v), r.logseries(0.5, 2), r.multinomial(9, w / w.sum()), r.negative_binomial(3, 0.5, 2), r.pareto(w)
    r.multivariate_normal(u[:2], [[2, 1], [1, 2]], 3), r.noncentral_chisquare(2, w), r.noncentral_f(2, 3, w)
    r.power(w), r.rayleigh(w), r.standard_cauchy(2), r.standard_t(w), r.triangular(0, w, 3), r.vonmises(0, w)
    r.wald(w, 1), r.weibull(w), r.zipf(2, 3)
    r.permutation(6), r.permutation(m), r.permutation([4, 5, 6]), r.permutation(empty), r.permutation(k[0] + 3)
    r.choice(5), r.choice(v), r.choice(v, (2, 3)), r.choice(v, 4, False, w / w.sum()), r.choice([1.5, 2.5], 3)
    r.choice(["a", "b"]), r.choice(["a", "b"], 3), r.choice(k[0] + 2, 3)
    items = list("abcdef"); r.shuffle(m), r.shuffle(v[::2]), r.shuffle(items), m, v, items, r.random()
""")
def test_both_kinds_of_generator(snippet, device):
    for start in LEGACY + NEW:
        assert_agrees(f"{start}; {snippet}", device)


@table("""
    r.rand(), r.rand(2, 3), r.randn(), r.randn(4), r.random_sample(2)
    r.randint(9), r.randint(2, 9, (2, 2)), r.randint(k + 1), r.randint(9, size=3, dtype="uint8")
    state = r.get_state(); r.randn(3), r.set_state(state), r.randn(3)
""")
def test_legacy(snippet, device):
    for start in LEGACY:
        assert_agrees(f"{start}; {snippet}", device)


@table("""
    r.integers(9), r.integers(2, 9, 4, endpoint=True), r.integers(k + 1), r.random(3, "float32")
    r.random(out=v) is v, r.standard_normal(out=m) is m, r.standard_gamma(2, None, "float64", u) is u, v, m, u
    r.shuffle(m, axis=1), m, r.permutation(cube, -1), r.choice(m), r.choice(m, 3, axis=1), r.choice(v, 5, False)
    r.permuted(m), r.permuted(m, axis=1), r.permuted([1, 2, 3]), r.permuted(cube, axis=0, out=cube) is cube, cube
    r.multivariate_hypergeometric([3, 4], 2), [child.random(2) for child in r.spawn(2)], r.bit_generator.random_raw()
    np.random.default_rng(r) is r, np.random.default_rng(np.random.SeedSequence(1)).random(), repr(r)[:9]
""")
def test_generator(snippet, device):
    for start in NEW:
        assert_agrees(f"{start}; {snippet}", device)


@table("""
    np.random.normal(0, -w)
    np.random.choice(m)
    np.random.choice(empty, 1)
    np.random.choice(u, 6, replace=False)
    np.random.choice(v, p=w)
    np.random.seed(-1)
    np.random.default_rng(0).random(3, out=v)
    np.random.default_rng(0).random(out=k)
    np.random.default_rng(0).shuffle(m, axis=2)
    np.random.default_rng(0).permuted(m, out=v)
""")
def test_fails_as_numpy_does(snippet, device):
    assert_fails_alike(snippet)


def test_the_global_stream_is_numpys_own():
    random.seed(5)
    assert [np.random.rand(), random.rand()] == np.random.RandomState(5).rand(2).tolist()


def test_a_population_stays_on_its_device(cuda):
    x, rng = gt.arange(5.0, device="cpu"), random.default_rng(0)
    for result in (rng.permutation(x), rng.choice(x, 2), rng.permuted(x), random.permutation(x), random.choice(x)):
        assert result.device is x.device
    assert rng.normal(x).device is cuda


def test_gradients_pass_through_a_population_and_are_refused_for_a_parameter(device):
    x = gt.arange(4.0)
    slope = gt.grad(lambda x: gt.sum(random.default_rng(0).choice(x, 9)))(x)
    assert_same(slope, np.bincount(np.random.default_rng(0).choice(4, 9), minlength=4).astype(float))
    with pytest.raises(TypeError, match="gradient would be lost"):
        gt.grad(lambda x: gt.sum(random.normal(x)))(x)


@pytest.mark.parametrize("make", [random.RandomState, random.default_rng])
def test_copies_carry_on_the_stream(make):
    rng = make(1)
    rng.random(3)
    assert pickle.loads(pickle.dumps(rng)).random() == copy.deepcopy(rng).random() == rng.random()
