"""A value that nothing selected contributes nothing, whatever its slope."""

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..support import assert_same

X = np.array([0.0, -1.0, 4.0])
NAN, INF = np.nan, np.inf


def written(x):
    y = gt.sqrt(x)
    y[:2] = 0
    return y


def masked_write(x):
    y = gt.log(x)
    y[x <= 0] = 0
    return y


# Each has slope 1/4 at the last element, and uses no other.
SELECTIONS = {
    "where": lambda x: gt.where(x > 0, gt.sqrt(x), 0),
    "both branches": lambda x: gt.where(x > 0, gt.log(x), x - x),
    "a chain": lambda x: gt.where(x > 0, gt.log(gt.sqrt(x) * gt.sqrt(x)), 0),
    "slice": lambda x: gt.sqrt(x)[2:],
    "element": lambda x: gt.sqrt(x)[2],
    "gather": lambda x: gt.sqrt(x)[gt.asarray([2])],
    "views": lambda x: gt.sqrt(x).reshape(3, 1).T[:, -1],
    "write": written,
    "masked write": masked_write,
    "maximum": lambda x: gt.maximum(gt.sqrt(gt.relu(x)), 1),
    "clip": lambda x: gt.clip(gt.log(gt.relu(x)), 0, 9),
    "relu": lambda x: gt.relu(gt.log(gt.relu(x))),
    "max": lambda x: gt.max(gt.sqrt(gt.relu(x))),
    "mask as a factor": lambda x: (x > 0) * gt.sqrt(gt.relu(x)),
    "nansum": lambda x: gnp.nansum(gt.log(x - (x == 0))),
    "sum where": lambda x: gnp.sum(gt.sqrt(x), where=x > 0),
    "concat": lambda x: gt.concat([gt.sqrt(x), x])[2],
    "two uses": lambda x: ((y := gt.sqrt(x))[2] + y[2:]) / 2,
    "cumulative sum": lambda x: gt.cumulative_sum(gt.sqrt(x[::-1]))[0],
    "product of rows": lambda x: gt.prod(gt.stack([x, 1 / gt.sqrt(x) ** 3 * 2], axis=1), axis=1)[2] + x[2] * 0.375,
    "compiled selection": lambda x: gt.jit(lambda y, x: gt.where(x > 0, y, 0))(gt.sqrt(x), x),
    "compiled slope": lambda x: gt.where(x > 0, gt.jit(gt.sqrt)(x), 0),
    "branch": lambda x: gt.cond(x[2] > 0, lambda y: y[2], lambda y: y[2] * 2, gt.sqrt(x)),
    "loop": lambda x: gt.scan(lambda total, each: (total, gt.sqrt(each)), 0.0, x)[1][2],
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_each_way_to_select(device, name):
    f = lambda x: gt.sum(SELECTIONS[name](x))
    for slope in (gt.grad(f), gt.jit(gt.grad(f)), gt.grad(gt.jit(f))):
        assert_same(slope(gt.asarray(X)), [0, 0, 0.25], ulps=4)
    assert_same(gt.jvp(f, (gt.asarray(X),), (gt.ones(3),))[1], 0.25, ulps=4)


@pytest.mark.parametrize("dtype", [gt.float16, gt.float32, gt.complex64])
def test_other_dtypes(device, dtype):
    f = lambda x: gt.sum(gt.real(gt.where(x != 0, gt.sqrt(x), 0)))
    assert gt.grad(f)(gt.asarray([0, 4], dtype=dtype)).tolist() == [0, 0.25]


def test_forces_between_particles(device):
    def energy(points):
        r = gt.sqrt(gt.sum((points[:, None] - points) ** 2, axis=-1))
        gnp.fill_diagonal(r, INF)
        return gt.sum(1 / r)

    points = np.random.default_rng(0).normal(size=(4, 3))
    gaps = points[:, None] - points
    expected = -2 * (gaps / (np.linalg.norm(gaps, axis=-1) + np.eye(4))[..., None] ** 3).sum(1)
    for forces in (gt.grad(energy), gt.jit(gt.grad(energy))):
        np.testing.assert_allclose(forces(points).numpy(), expected, rtol=1e-12)
    gt.testing.check_grads(energy, (gt.asarray(points),), order=2)


@pytest.mark.parametrize("pick", [lambda y, keep: gt.where(keep, y, 0), lambda y, keep: y[gt.asarray([0, 2])]])
def test_missing_rows_stay_out_of_a_network(device, pick):
    rng = np.random.default_rng(0)
    data, weights = rng.normal(size=(3, 2)), [rng.normal(size=(2, 4)), rng.normal(size=4)]
    network = lambda w, x: gt.tanh(x @ w[0]) @ w[1]
    expected = gt.grad(lambda w: gt.sum(network(w, data[::2]) ** 2))(weights)
    data[1, 0], keep = NAN, gt.asarray([True, False, True])
    for model in (network, gt.jit(network)):
        slopes = gt.grad(lambda w, model=model: gt.sum(pick(model(w, data), keep) ** 2))(weights)
        for found, wanted in zip(slopes, expected):
            np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=1e-12)


def test_a_selected_slope_is_not_hidden(device):
    assert gt.grad(lambda x: gt.where(x >= 0, gt.sqrt(x), 0))(0.0) == INF
    assert gt.jvp(lambda x: gt.sqrt(x)[0], (gt.zeros(1),), (gt.ones(1),))[1] == INF
    assert gt.isnan(gt.grad(lambda x: gt.sum(gt.where(x > 0, x * gt.asarray(NAN), 0)))(1.0))
    # Each is 0 times infinity, by arithmetic alone, and the true slope is not 0.
    for f in (
        lambda x: gt.sqrt(x) ** 2,
        lambda x: gt.cos(gt.ones(1) * gt.sqrt(x)),
        lambda x: gt.cos(gt.where(x >= 0, gt.sqrt(x), 0)),
        lambda x: gt.cos(gt.sqrt(x))[:1],
        lambda x: gt.jit(gt.cos)(gt.sqrt(x)),
    ):
        assert gt.isnan(gt.grad(lambda x, f=f: gt.sum(f(x)))(gt.zeros(1)))


def test_higher_derivatives(device):
    f = lambda x: gt.sum(gt.where(x > 0, gt.sqrt(x), 0))
    assert_same(gt.hessian(f)(X), np.diag([0, 0, -1 / 32]))
    assert_same(gt.jacobian(gt.sqrt)(np.array([0.0, 4.0])), [[INF, 0], [0, 0.25]])
    assert_same(gt.jacobian(lambda x: gt.sqrt(gt.tile(x, (2,))))(np.array([0.0, 4.0])), [[INF, 0], [0, 0.25]] * 2)
    # The cotangent of the inner square is 0 here, and its own slope is not.
    assert gt.grad(gt.grad(lambda x: gt.sin(x[None])[0] ** 2))(0.0) == 2


def test_a_saved_graph_keeps_the_selection(device):
    f = lambda x: gt.scan(lambda total, each: (total, gt.sqrt(each)), 0.0, x)[1][2]
    graph = gt.Graph.from_bytes(gt.trace(gt.grad(f), gt.asarray(X)).to_bytes())
    assert_same(graph(X), [0, 0, 0.25])


@pytest.mark.parametrize("spread", [gt.std, gnp.std, gnp.nanstd, lambda x, **_: gnp.std(x, axis=0, where=x == x)])
def test_the_spread_of_equal_values(device, spread):
    assert gt.grad(lambda x: spread(x, axis=0))(gt.full(3, 2.0)).tolist() == [0, 0, 0]
    data = gt.asarray([[1.0, 5.0], [2.0, 5.0], [4.0, 5.0]])
    weights = gt.asarray([[1.0, 2.0], [-3.0, 0.5], [2.0, 1.0]])
    slope = gt.grad(lambda a: gt.sum((a - a.mean(0)) / (spread(a, axis=0) + 0.1) * weights))(data)
    assert_same(slope[:, 1], (np.array([2, 0.5, 1]) - 3.5 / 3) / 0.1, ulps=16)
