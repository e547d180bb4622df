"""Dropout, the norms and the losses beside PyTorch's, and their effects under transforms."""

from math import inf, nan

import numpy as np
import pytest

import gputensor as gt
from gputensor import nn

from ..support import assert_same

FORMS = {
    "eager": lambda f, *examples: f,
    "jit": lambda f, *examples: gt.jit(f, strict=True),
    "saved": lambda f, *examples: gt.Graph.from_bytes(gt.trace(f, *examples).to_bytes()),
}


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


@pytest.mark.parametrize("form", FORMS)
def test_batch_norm_trains_and_infers_as_pytorch_does(form, device):
    torch = pytest.importorskip("torch")
    arrays = [*normal((8, 3, 5, 5), (3,), (3,), (8, 3, 5, 5)), np.zeros(3), np.ones(3)]
    ours, theirs = [gt.asarray(x, copy=True) for x in arrays], [torch.tensor(x) for x in arrays]

    def loss(x, weight, bias, factors, mean, variance, norm=nn.batch_norm):
        trained = norm(x, mean, variance, weight, bias, True, 0.3)
        return ((trained + norm(x, mean * 1, variance * 1, weight, bias)) * factors).sum()

    step = FORMS[form](gt.value_and_grad(lambda *args: loss(*args), (0, 1, 2)), *ours)
    for _ in range(2):
        value, slopes = step(*ours)
        expected = loss(*[x.requires_grad_() for x in theirs[:3]], *theirs[3:], torch.nn.functional.batch_norm)
        wanted = expected, *torch.autograd.grad(expected, theirs[:3]), *theirs[4:]
        for actual, each in zip((value, *slopes, *ours[4:]), wanted, strict=True):
            assert_same(actual, each.detach().numpy(), atol=1e-11)


def test_batch_norm_of_half_precision_and_of_nothing():
    mean, variance = gt.zeros(1, dtype=gt.float32), gt.ones(1, dtype=gt.float32)
    assert nn.batch_norm(gt.ones((0, 1)), mean, variance, training=True).shape == (0, 1)
    x = np.float16([[1000], [-1000]])
    assert_same(nn.batch_norm(x, mean, variance, variance.copy(), training=True, momentum=1), np.float16([[1], [-1]]))
    with pytest.raises(ValueError, match="read-only"):
        nn.batch_norm(x + 8, mean, gt.broadcast_to(variance, (1,)), training=True)
    assert (mean.tolist(), variance.tolist()) == ([0], [2e6])


def test_a_graph_of_batch_norm_counts_an_open_batch():
    mean, variance = gt.zeros(1), gt.ones(1)
    f = lambda x: nn.batch_norm(x, mean, variance, training=True, momentum=1)
    gt.trace(f, gt.TensorSpec((None, 1), gt.float64))([[1.0], [2], [6]])
    assert_same(gt.concat([mean, variance]), [3.0, 7], ulps=2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_rms_norm_has_pytorchs_default_eps(dtype):
    torch = pytest.importorskip("torch")
    x = (normal((2, 300))[0] * [[1], [1e-8 if dtype == np.float64 else 3e-4]]).astype(dtype)
    assert_same(nn.rms_norm(gt.asarray(x)), torch.nn.functional.rms_norm(torch.tensor(x), (300,)).numpy(), ulps=4)


def test_rms_norm_of_numbers_too_large_to_square(device):
    assert_same(nn.rms_norm(np.float32([[3e38, -3e38], [0, 0]])), np.float32([[1, -1], [0, 0]]), ulps=2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("soft", [False, True], ids=["ignoring", "soft"])
def test_cross_entropy_matches_pytorch(soft, form, device):
    torch = pytest.importorskip("torch")
    x, shares = normal((4, 130), (4, 130))
    labels, options = (abs(shares) / 100, {}) if soft else (np.array([1, 7, 129, 7]), {"ignore_index": 7})
    f = gt.value_and_grad(lambda x, labels: nn.cross_entropy(x, labels, **options).sum())
    value, slope = FORMS[form](f, x, labels)(gt.asarray(x), gt.asarray(labels))
    logits = torch.tensor(x, requires_grad=True)
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="sum", **options)
    assert_same(value, expected.item(), ulps=8)
    assert_same(slope, torch.autograd.grad(expected, logits)[0].numpy(), atol=1e-15)


def test_ignored_rows_and_impossible_classes_make_no_nan(device):
    x = gt.asarray([[0, -inf], [-inf, -inf], [nan, inf]])
    value, slope = gt.value_and_grad(lambda x: nn.cross_entropy(x, [0, -1, -1], -1).sum())(x)
    assert value == 0 and slope.tolist() == [[0, 0]] * 3
    value, slope = gt.value_and_grad(nn.cross_entropy)(x[0], [1.0, 0])
    assert value == 0 and slope.tolist() == [0, 0] and nn.cross_entropy(x[0], [0.5, 0.5]) == inf


@pytest.mark.parametrize("form", FORMS)
def test_dropout_draws_afresh_and_its_gradient_has_the_same_mask(form, device):
    rng, same, x = gt.random.default_rng(0), gt.random.default_rng(0), gt.full(600, 3.0)

    def f(x):
        value, pullback = gt.vjp(lambda x: nn.dropout(x, 0.25, rng), x)
        return value, pullback(x)[0]

    f = FORMS[form](f, x)
    for _ in range(2):
        expected = np.where(same.random(600, gt.float32).numpy() >= 0.25, 4.0, 0)
        for found in f(x):
            assert_same(found, expected)


def test_dropout_at_the_ends_of_its_range():
    rng, x = gt.random.default_rng(0), np.float16([1, inf, nan])
    assert_same(nn.dropout(x, 0, rng), x)
    assert_same(nn.dropout(x, 1.0, rng), np.zeros_like(x))
    assert rng.state["draws"] == 2
