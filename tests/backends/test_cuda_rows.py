"""Reductions on CUDA, eager and fused, in each form of their kernel."""

import numpy as np
import pytest

import gputensor as gt

from ..support import assert_same

pytestmark = pytest.mark.kernels


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def counted(simulator, f, x):
    f(x)
    with simulator.count() as counts:
        result = f(x)
    moved = counts.bytes_loaded + counts.bytes_stored
    return result, counts.launches, moved / x.nbytes, counts.bytes_16 / moved


def softmax(host, axis=-1):
    with np.errstate(invalid="ignore"):
        weights = np.exp(host.astype(np.float64) - host.max(axis, keepdims=True))
        return (weights / weights.sum(axis, keepdims=True)).astype(host.dtype)


@pytest.mark.parametrize(
    ("shape", "axis", "launches"),
    [
        ((64, 1024), 1, 1),
        ((5, 50_257), 1, 1),
        ((4096, 64), 0, 2),
        ((100_000, 4), 0, 2),
        ((512, 512), 0, 1),
        ((300_001,), 0, 2),
        ((6, 40, 1024), (0, 2), 2),
    ],
    ids=str,
)
def test_eager_sums(simulator, shape, axis, launches):
    host = np.random.default_rng(0).integers(-9, 10, shape).astype(np.float32)
    total, *counts = counted(simulator, lambda x: gt.sum(x, axis=axis), gt.asarray(host))
    assert_same(total, host.sum(axis))
    assert counts[0] == launches and counts[1] <= 1.03 and counts[2] >= 0.99


@pytest.mark.parametrize(
    ("shape", "launches"), [((4, 50_257), 1), ((1, 50_257), 3), ((3, 128_256), 3), ((3, 70_001), 3)]
)
def test_wide_softmax(simulator, shape, launches):
    host = 3 * normal(*shape)
    found, *counts = counted(simulator, gt.nn.softmax, gt.asarray(host))
    assert_same(found, softmax(host), 32)
    assert counts[0] == launches and counts[1] <= 3.1 and counts[2] >= 0.97


@pytest.mark.parametrize(("length", "axis"), [(9001, 1), (70_001, 1), (1100, 0)])
def test_wide_softmax_of_extreme_rows(device, length, axis):
    host = np.tile(normal(length), (7, 1))
    host[0, : length - 5] = -np.inf  # whole pieces are masked
    host[1] = -np.inf
    host[2, 77], host[3, -1] = np.inf, np.nan
    host[4] = np.linspace(-60, 0, length)  # the peak rises at every element
    host[5] *= 1e30
    found = gt.nn.softmax(gt.asarray(host if axis else host.T.copy()), axis)
    assert_same(found if axis else found.T, softmax(host), 64, atol=1e-37)


def test_wide_cross_entropy_and_its_gradient(simulator):
    host, labels = normal(4, 20_001), gt.asarray([0, 20_000, 7, 9999])
    f = gt.jit(gt.grad(lambda x: gt.sum(gt.nn.cross_entropy(x, labels))))
    found, _, passes, _ = counted(simulator, f, gt.asarray(host))
    expected = softmax(host)
    expected[range(4), labels.numpy()] -= 1
    assert_same(found, expected, 32)
    assert passes <= 5.1  # with the classes' numbers, which every row reads from the cache


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64, np.complex64])
def test_every_fold_over_ends_that_no_pack_covers(cuda, dtype):
    rng = np.random.default_rng(1)
    host = rng.integers(-2, 3, (3, 2051)).astype(dtype)
    host[0, 1], host[1, -1], host[2, 1000] = 9, 9, 9
    x = gt.asarray(host)[:, 1:]
    assert_same(gt.sum(x, axis=1), host[:, 1:].sum(1))
    assert_same(gt.argmax(x, axis=1), host[:, 1:].argmax(1))


def test_operands_that_lie_differently(cuda):
    x, wide, row = normal(6, 1027), normal(6, 1030), normal(1027)

    def f(x, wide, row, xp=gt):
        y = x * row + wide[:, 2:-1]
        return y - xp.max(y, axis=1, keepdims=True), xp.min(y[:, ::-1], axis=1)

    for found, expected in zip(gt.jit(f)(x, wide, row), f(x, wide, row, np)):
        assert_same(found, expected)


def test_the_first_extreme_wins_in_every_form(cuda):
    for shape, axis in [((70_000,), 0), ((3000, 8), 0), ((3, 5), 1)]:
        for value in (-np.inf, np.inf, 0):
            x = gt.full(shape, value)
            assert not gt.any(gt.argmax(x, axis=axis)) and not gt.any(gt.argmin(x, axis=axis))


def test_broadcast_and_permuted_operands(cuda):
    host = np.random.default_rng(0).integers(-9, 10, (20, 16, 36)).astype(np.float64)
    x = gt.asarray(host)
    for axes, axis in [((2, 0, 1), 1), ((1, 2, 0), (0, 2)), ((2, 1, 0), 0)]:
        assert_same(gt.sum(gt.permute_dims(x, axes), axis=axis), host.transpose(axes).sum(axis))
    spread = gt.broadcast_to(x[0, 0], (5000, 36))
    assert_same(gt.sum(spread, axis=0), 5000 * host[0, 0])
    assert_same(gt.argmax(spread, axis=0), np.zeros(36, np.int64))


def layer_norm_with_gradients(x, weight, bias, g):
    y, pullback = gt.vjp(gt.nn.layer_norm, x, weight, bias)
    return y, *pullback(g)


@pytest.mark.parametrize("shape", [(8195, 128), (3, 349, 1003)], ids=str)
def test_layer_norm_sums_its_columns_on_the_way_along_its_rows(simulator, shape):
    hosts = normal(*shape), normal(shape[-1]) + 1, normal(shape[-1]), normal(*shape)[::-1].copy()
    f, given = gt.jit(layer_norm_with_gradients), list(map(gt.asarray, hosts))
    with simulator.count() as counts:
        found = f(*given)
    # x and g are read and two results are written; every row also reads the weight and the bias from the cache.
    band = 8 if shape[0] > 8192 else 4
    assert (counts.bytes_loaded + counts.bytes_stored) / hosts[0].nbytes <= 4 + 2 + 4.2 / band
    with gt.Context("cpu"):
        expected = layer_norm_with_gradients(*[gt.asarray(each, dtype=gt.float64) for each in hosts])
    for actual, wanted, atol in zip(found, expected, (1e-5, 1e-5, 1e-4, 1e-4)):
        assert_same(actual, wanted.numpy().astype(np.float32), 16, atol=atol)
