"""The layers at extreme values, in half precision, and along other axes."""

import functools
from math import inf, log, nan

import numpy as np
import pytest
import scipy.special

import gputensor as gt
from gputensor import nn
from gputensor.testing import check_grads

from ..support import assert_same

RAMPS = {
    "relu": nn.relu,
    "silu": nn.silu,
    "gelu": nn.gelu,
    "gelu_approximate": functools.partial(nn.gelu, approximate=True),
    "softplus": nn.softplus,
}


def slope(function):
    return gt.grad(lambda x: gt.sum(function(x)))


each_precision = pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", gt.float64),
        ("cpu", gt.float32),
        pytest.param("cuda:0", gt.float64, marks=pytest.mark.cuda),
        pytest.param("cuda:0", gt.float32, marks=[pytest.mark.cuda, pytest.mark.exhaustive]),
    ],
    indirect=["device"],
    ids=str,
)


def test_sigmoid_at_extremes(device):
    x = np.float32([-inf, -120, 0, 120, inf, nan])
    assert_same(nn.sigmoid(x), np.float32([0, 0, 0.5, 1, 1, nan]))
    assert_same(slope(nn.sigmoid)(x), np.float32([0, 0, 0.25, 0, 0, nan]))


@pytest.mark.parametrize("name", RAMPS)
@each_precision
def test_ramps_at_extremes(name, device, dtype):
    ramp, largest = RAMPS[name], np.finfo(dtype).max
    x = np.array([-inf, -largest, -1000, -999, 999, 1000, largest, inf], dtype)
    assert_same(ramp(x), np.maximum(x, 0))
    assert_same(slope(lambda x: ramp(x) * 4)(x), 4 * (x > 0).astype(dtype))
    assert_same(slope(slope(ramp))(x), np.zeros_like(x))
    assert_same(ramp(np.array([nan], dtype)), np.array([nan], dtype))


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_approximate", "softplus"])
def test_smooth_ramps_at_zero(name, device):
    assert slope(RAMPS[name])(gt.zeros(1)).tolist() == [0.5]
    check_grads(RAMPS[name], [gt.zeros(2)], order=2)


def test_tails_keep_their_digits(device):
    x = np.array([-30.0, -10.0])
    assert_same(nn.softplus(x), np.log1p(np.exp(x)), 4)
    assert_same(nn.gelu(x), x * gt.special.ndtr(x).numpy(), 1)
    assert (nn.gelu(x[1:], approximate=True).numpy() < 0).all()


@each_precision
def test_logsumexp_with_masked_and_infinite_entries(device, dtype):
    x = np.array([[-inf, 1], [-inf, -inf], [1e30, 1e30], [-1e30, 0], [inf, 1], [inf, -inf], [nan, 1]], dtype)
    rows = functools.partial(nn.logsumexp, axis=1)
    assert_same(rows(x), np.array([1, -inf, 1e30, 0, inf, inf, nan], dtype))
    assert slope(rows)(x[:4]).tolist() == [[0, 1], [0, 0], [0.5, 0.5], [0, 1]]
    assert slope(lambda x: slope(rows)(x)[:, 1])(x[:2]).tolist() == [[0, 0], [0, 0]]


def test_softmax_of_huge_values(device):
    x = gt.asarray([1e10, 2e10, 3.3e10], dtype=gt.float32) * 0.7
    assert nn.softmax(x).tolist() == [0, 0, 1]
    assert_same(nn.log_softmax(x), (x - x[2]).numpy())


@each_precision
def test_softmax_with_masked_entries(device, dtype):
    x = np.array([[-inf, 3, 3], [-np.finfo(dtype).max, np.finfo(dtype).max, 0]], dtype)
    assert nn.softmax(x).tolist() == [[0, 0.5, 0.5], [0, 1, 0]]
    assert_same(nn.log_softmax(x[0]), np.array([-inf, -log(2), -log(2)], dtype), 2)
    assert slope(lambda x: nn.softmax(x)[:, 1])(x).tolist() == [[0, 0.25, -0.25], [0, 0, 0]]
    assert slope(lambda x: nn.log_softmax(x)[:, 1])(x).tolist() == [[0, 0.5, -0.5], [0, 0, 0]]
    assert_same(nn.softmax(np.array([-inf, -inf], dtype)), np.array([nan, nan], dtype))


@pytest.mark.parametrize("axis", [0, -2, (2, 0), None])
def test_axes(axis, device):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    assert_same(nn.softmax(x, axis), scipy.special.softmax(x, axis), 8)
    assert_same(nn.log_softmax(x, axis), scipy.special.log_softmax(x, axis), 8, atol=1e-15)
    for keepdims in (False, True):
        assert_same(nn.logsumexp(x, axis, keepdims), scipy.special.logsumexp(x, axis, keepdims=keepdims), 8, atol=1e-15)


def test_empty_axes(device):
    x = gt.zeros((2, 0))
    assert nn.softmax(x).shape == nn.log_softmax(x).shape == nn.layer_norm(x).shape == (2, 0)
    assert nn.logsumexp(x, 1).tolist() == [-inf, -inf]
    assert nn.cross_entropy(x.T, []).shape == (0,)


def test_results_without_axes_are_scalars(device):
    for x in (nn.silu(1.0), nn.logsumexp([1.0]), nn.cross_entropy([1.0, 2.0], 1)):
        assert hash(x) == hash(x.item())


@each_precision
def test_cross_entropy_with_masked_logits(device, dtype):
    logits, labels = np.array([[[-inf, 2, 2], [1e30, -1e30, -inf]]], dtype), [[1, 1]]
    assert_same(nn.cross_entropy(logits, labels), np.array([[log(2), 2e30]], dtype), 2)
    assert slope(lambda x: nn.cross_entropy(x, labels))(logits).tolist() == [[[0, -0.5, 0.5], [1, -1, 0]]]
    assert nn.cross_entropy(logits[0, 0], 0).item() == inf


@pytest.mark.parametrize("label", [-100, -1, 3])
def test_a_bad_label_is_named(label, device):
    with pytest.raises(IndexError, match="cross_entropy: a label"):
        nn.cross_entropy(gt.zeros((2, 3)), [0, label]).tolist()


def test_cross_entropy_does_not_wait(simulator):
    logits, labels = gt.zeros((2, 3)), gt.arange(2)
    step = slope(lambda x: nn.cross_entropy(x, labels))
    step(logits)
    with simulator.count() as counted:
        step(logits)
    assert (counted.syncs, counted.d2h_bytes) == (0, 0)


@each_precision
def test_layer_norm_at_extremes(device, dtype):
    limits, pattern = np.finfo(dtype), np.array([-1, 0, 1], dtype)
    x = np.array([pattern * limits.max, pattern + 1 / limits.eps, pattern * 0 + limits.max / 3, pattern * 0], dtype)
    expected = [pattern * 1.5**0.5, pattern / (2 / 3 + 1e-5) ** 0.5, pattern * 0, pattern * 0]
    assert_same(nn.layer_norm(x), np.array(expected, dtype), 4)
    slopes = slope(lambda x: nn.layer_norm(x)[:, 2])(x)
    assert gt.all(gt.isfinite(slopes))
    assert_same(slopes[2:], np.array([[-1, -1, 2]] * 2, dtype) / 3 / 1e-5**0.5, 8)


def test_layer_norm_takes_either_factor_alone(device):
    x = gt.asarray([1.0, 5.0])
    assert nn.layer_norm(x, [2, 3], eps=0).tolist() == [-2, 3]
    assert nn.layer_norm(x, bias=[2, 3], eps=0).tolist() == [1, 4]


@pytest.mark.parametrize("half", [gt.float16, gt.bfloat16], ids=str)
def test_half_precision_rounds_once(half, device, exhaustive):
    where = device if exhaustive else "cpu"
    x = gt.asarray(np.random.default_rng(0).normal(0, 3, (3, 700)).astype(half), device=where)
    affine = lambda x: nn.layer_norm(x, x[0], x[1])
    loss = lambda x: nn.cross_entropy(x, [0, 1, 2])
    for function in (*RAMPS.values(), nn.sigmoid, nn.softmax, nn.log_softmax, nn.logsumexp, affine, loss):
        assert_same(function(x), function(gt.astype(x, gt.float32)).numpy().astype(half))
