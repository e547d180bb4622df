"""Convolution and pooling against PyTorch, in saved graphs, and with bad arguments."""

import numpy as np
import pytest

import gputensor as gt
from gputensor import nn

from ..support import assert_same

torch = pytest.importorskip("torch")


def integers(*shapes):
    """Sums of their products are exact in any order, and they have many ties."""
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]


def check(name, arrays, *arguments, ulps=0, **settings):
    """The result, and the gradient for each operand."""
    rank = arrays[min(1, len(arrays) - 1)].ndim - 2
    theirs = [torch.tensor(each, requires_grad=True) for each in arrays]
    expected = getattr(torch.nn.functional, f"{name}{rank}d")(*theirs, *arguments, **settings)
    (slope,) = integers(expected.shape)
    expected.backward(torch.tensor(slope))
    value, pullback = gt.vjp(lambda *given: getattr(nn, name)(*given, *arguments, **settings), *map(gt.asarray, arrays))
    for actual, right in zip([value, *pullback(gt.asarray(slope))], [expected.detach(), *(x.grad for x in theirs)]):
        assert_same(actual, right.numpy(), atol=ulps * np.finfo(np.float32).eps)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("shapes", "settings"),
    [
        ([(2, 3, 37), (6, 3, 4), (6,)], {"stride": 3, "padding": 5}),
        ([(3, 9, 8), (5, 3, 2, 4), (5,)], {"padding": "same", "dilation": (3, 1)}),
        ([(2, 10, 7, 9), (12, 5, 3, 2)], {"stride": (2, 4), "padding": (1, 0), "dilation": (2, 6), "groups": 2}),
        ([(2, 5, 6, 6), (5, 5, 1, 1)], {"stride": 2, "padding": "valid"}),
        ([(2, 3, 5, 21), (6, 1, 3, 5)], {"stride": (1, 2), "padding": 2, "groups": 3}),
        ([(1, 5, 4, 5, 6), (5, 5, 2, 3, 2)], {"stride": (1, 2, 1), "padding": (0, 1, 2), "dilation": (2, 1, 1)}),
    ],
)
def test_conv(device, shapes, settings):
    check("conv", integers(*shapes), **settings)


@pytest.mark.parametrize(
    ("shapes", "settings"),
    [
        ([(2, 5, 7), (5, 6, 2), (6,)], {"stride": 3, "output_padding": 2}),
        ([(5, 6), (5, 5, 3)], {"dilation": 3, "padding": 4, "output_padding": 2}),
        ([(2, 4, 3, 5), (4, 1, 4, 3), (2,)], {"stride": 2, "padding": (3, 1), "output_padding": (0, 1), "groups": 2}),
        ([(1, 5, 2, 3, 2), (5, 5, 2, 2, 3)], {"stride": (2, 1, 2), "dilation": (2, 2, 1)}),
    ],
)
def test_conv_transpose(device, shapes, settings):
    check("conv_transpose", integers(*shapes), **settings)


@pytest.mark.parametrize(("name", "ulps"), [("max_pool", 0), ("avg_pool", 4)])
@pytest.mark.parametrize(
    ("shape", "window", "settings"),
    [
        ((2, 3, 41), 2, {}),
        ((2, 3, 9, 37), 3, {"stride": 2, "padding": 1}),
        ((1, 2, 4, 5, 9), (2, 3, 2), {"stride": (1, 2, 3), "padding": (1, 0, 1)}),
    ],
)
def test_pooling(device, name, ulps, shape, window, settings):
    check(name, integers(shape), window, ulps=ulps, **settings)


def test_max_pool_of_nan_and_infinities(device):
    row = [-np.inf, -np.inf, -np.inf, np.nan, 5, np.nan, 1, np.inf, -np.inf, -np.inf]
    check("max_pool", [np.array([[[row, row]]], np.float32)], 3, stride=1, padding=1)


@pytest.mark.parametrize(("dtype", "outputs"), [(gt.float16, 1), (gt.bfloat16, 5)], ids=str)
def test_half_precision_is_rounded_once(device, dtype, outputs):
    """A running total in half precision would stop growing at 256 or 2048."""
    x, weight = gt.ones((1, 1, 4096), dtype=dtype), gt.ones((outputs, 1, 4096), dtype=dtype)
    assert_same(nn.conv(x, weight), np.full((1, outputs, 1), 4096, dtype))
    (slope,) = gt.vjp(lambda w: nn.conv(x, w), weight[..., :1])[1](weight.swapaxes(0, 1))
    assert_same(slope, np.full((outputs, 1, 1), 4096, dtype))


def test_a_bias_is_added_before_rounding(device):
    x, weight, bias = (gt.asarray(each, dtype=gt.float16) for each in ([[2048, 1]], [[[1, 1]]], [-2048]))
    assert nn.conv(x, weight, bias).tolist() == [[1]]


@pytest.mark.parametrize(("layer", "dropped"), [(nn.conv, slice(1, 4)), (nn.conv_transpose, slice(3, 6))])
def test_a_nan_that_only_dropped_results_read_stays_out_of_the_gradient(device, layer, dropped):
    x, weight = map(gt.asarray, integers((2, 2, 8), (2, 2, 3)))
    kept = gt.ones(layer(x, weight).shape, dtype=gt.bool)
    kept[1, :, dropped] = False
    slope = gt.grad(lambda weight, x, kept: gt.sum(gt.where(kept, layer(x, weight), 0)))
    expected = slope(weight, x, kept).numpy()
    x[1, 0, 3] = gt.nan
    assert_same(slope(weight, x, kept), expected)
    kept[1, 0, 3] = True
    assert gt.any(gt.isnan(slope(weight, x, kept)))


def network(x, weight):
    x = nn.max_pool(nn.conv(x, weight, stride=2, padding=1), 2, stride=1)
    return gt.sum(nn.avg_pool(nn.conv_transpose(x, weight, stride=2), 2) ** 2)


def test_a_graph_of_gradients_is_saved_with_an_open_batch(device, tmp_path):
    both = gt.grad(network, (0, 1))
    gt.save(
        tmp_path / "graph", gt.trace(both, gt.TensorSpec(["n", 2, 8], gt.float32), gt.TensorSpec([5, 2, 3], gt.float32))
    )
    loaded = gt.load(tmp_path / "graph")
    for batch in (1, 3):
        given = [gt.asarray(each) for each in integers((batch, 2, 8), (5, 2, 3))]
        for actual, expected in zip(loaded(*given), both(*given), strict=True):
            assert_same(actual, expected.numpy())


def test_a_spatial_size_may_be_open():
    x, weight = map(gt.asarray, integers((1, 2, 9), (3, 2, 3)))
    spec, layers = gt.TensorSpec([1, 2, "n"], gt.float32), lambda x: nn.max_pool(nn.conv(x, weight), 2, stride=1)
    assert_same(gt.trace(layers, spec)(x), layers(x).numpy())
    assert_same(gt.trace(lambda x: nn.conv(x, weight, stride=2), spec)(x), nn.conv(x, weight, stride=2).numpy())


X, W = np.ones((1, 4, 5, 5)), np.ones((4, 4, 3, 3))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: nn.conv(X, W[0, 0]), ValueError, "weight needs two axes of channels"),
        (lambda: nn.conv(X[0, 0], W), ValueError, "x needs 4 axes, or 3 without a batch"),
        (lambda: nn.conv(X, W[..., :0]), ValueError, "window is empty"),
        (lambda: nn.conv(X, W, groups=2), ValueError, "x has 4 channels, but .* takes 8"),
        (lambda: nn.conv(X, W, groups=3), ValueError, "groups=3 must divide"),
        (lambda: nn.conv(X, W, groups=0), ValueError, "groups must be from 1"),
        (lambda: nn.conv(X, W, np.ones(1)), ValueError, r"4 channels, but bias has shape \(1,\)"),
        (lambda: nn.conv(X, W, stride=(1, 1, 1)), ValueError, "one for each of 2 spatial axes"),
        (lambda: nn.conv(X, W, stride=1.5), TypeError, "stride takes integers"),
        (lambda: nn.conv(X, W, stride=1 << 40), ValueError, "stride must be from 1 to"),
        (lambda: nn.conv(X, W, padding=-1), ValueError, "padding must be from 0"),
        (lambda: nn.conv(X, W, padding="full"), ValueError, '"valid" or "same"'),
        (lambda: nn.conv(X, W, padding="same", stride=2), ValueError, "needs a stride of 1"),
        (lambda: nn.conv(X, W, dilation=3), ValueError, r"spans \(7, 7\) does not fit"),
        (lambda: nn.conv_transpose(X, W[:2]), ValueError, "x has 4 channels, but .* takes 2"),
        (lambda: nn.conv_transpose(X, W, padding=4), ValueError, r"give \(-1, -1\)"),
        (lambda: nn.conv_transpose(X, W, stride=2, output_padding=2), ValueError, "must be less than stride"),
        (lambda: nn.max_pool(X[0, 0], 2), ValueError, "axes for the batch and channels"),
        (lambda: nn.max_pool(X, 0), ValueError, "window must be from 1"),
        (lambda: nn.avg_pool(X, 3, padding=2), ValueError, "more than half of the window"),
        (lambda: nn.max_pool(X[..., :0], 2, padding=1), ValueError, "does not fit"),
    ],
)
def test_bad_arguments_are_explained(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.parametrize("name", ["forward", "transposed", "weights"])
@pytest.mark.parametrize("change", [{"groups": 3}, {"stride": (0,)}, {"dilation": (1, 1)}, {"sizes": (-1,)}], ids=str)
def test_attributes_that_only_a_file_could_hold_are_refused(name, change):
    x, sound = gt.TensorSpec([2, 2, 2], gt.float32), {"stride": (1,), "padding": (0,), "dilation": (1,), "groups": 1}
    assert gt.ops.infer(f"convolution.{name}", x, x, sizes=(2,), **sound) == x
    with pytest.raises(ValueError, match=next(iter(change))):
        gt.ops.infer(f"convolution.{name}", x, x, **{"sizes": (2,), **sound, **change})
