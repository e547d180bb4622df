"""The references are written from the definitions: windows of a padded array, and a scatter for the transpose."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import gputensor as gt
from gputensor import nn

from .layers import layer


def windows(x, window, stride, padding, dilation=1, fill=0):
    rank = x.ndim - 2
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    found = sliding_window_view(padded, [(each - 1) * dilation + 1 for each in window], range(2, x.ndim))
    return found[..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank]


def conv(x, weight, stride=1, padding=0, dilation=1, groups=1):
    places, taps = "ijk"[: x.ndim - 2], "uvw"[: x.ndim - 2]
    parts = np.split(windows(x, weight.shape[2:], stride, padding, dilation), groups, 1), np.split(weight, groups)
    return np.concatenate([np.einsum(f"nc{places}{taps},oc{taps}->no{places}", *pair) for pair in zip(*parts)], 1)


def transposed(x, weight):
    """With a stride of 2, a padding of 1 and an output padding of 1."""
    (batch, _, size), (_, outputs, window) = x.shape, weight.shape
    result = np.zeros((batch, outputs, 2 * size + window - 1))
    for place in range(size):
        result[..., 2 * place : 2 * place + window] += np.einsum("nc,cok->nok", x[..., place], weight)
    return result[..., 1:-1]


def pooled(reduce, x, *settings, **options):
    return reduce(windows(x, *settings, **options), tuple(range(x.ndim, 2 * x.ndim - 2)))


RECORDS = [
    layer(
        "conv",
        lambda x, weight, bias: nn.conv(x, weight, bias, stride=2, padding=1),
        lambda x, weight, bias: conv(x, weight, 2, 1) + bias.reshape(-1, *[1] * (x.ndim - 2)),
        [[(2, 2, 3, 4), (5, 2, 2, 2), (5,)], [(0, 2, 4), (1, 2, 3), (1,)], [(2, 0, 4), (3, 0, 3), (3,)]],
        [(lambda: nn.conv(gt.ones((1, 2, 4)), gt.ones((1, 3, 2))), ValueError)],
        scale=8,
    ),
    layer(
        "conv_depthwise",
        lambda x, weight: nn.conv(x, weight, dilation=2, groups=2),
        lambda x, weight: conv(x, weight, dilation=2, groups=2),
        [[(2, 2, 5), (2, 1, 2)], [(1, 2, 3, 4, 3), (2, 1, 2, 2, 1)]],
        scale=8,
    ),
    layer(
        "conv_transpose",
        lambda x, weight: nn.conv_transpose(x, weight, stride=2, padding=1, output_padding=1),
        transposed,
        [[(2, 2, 3), (2, 5, 3)], [(0, 2, 3), (2, 1, 3)]],
        [(lambda: nn.conv_transpose(gt.ones((1, 1, 4)), gt.ones((1, 1, 2)), output_padding=1), ValueError)],
        scale=8,
    ),
    layer(
        "max_pool",
        lambda x: nn.max_pool(x, 3, stride=2, padding=1),
        lambda x: pooled(np.max, x, [3] * (x.ndim - 2), 2, 1, fill=-np.inf),
        [[(2, 2, 3, 4)], [(0, 2, 4)], [(1, 1, 2, 3, 1)]],
        [(lambda: nn.max_pool(gt.ones((1, 1, 4)), 3, padding=2), ValueError)],
        ulps=0,
    ),
    layer(
        "avg_pool",
        lambda x: nn.avg_pool(x, 3, stride=2, padding=1),
        lambda x: pooled(np.mean, x, [3] * (x.ndim - 2), 2, 1),
        [[(2, 2, 3, 4)], [(0, 2, 4)]],
        [(lambda: nn.avg_pool(gt.ones((1, 1, 4)), 5), ValueError)],
    ),
    layer(
        "avg_pool_tiles",
        lambda x: nn.avg_pool(x, 2),
        lambda x: pooled(np.mean, x, [2] * (x.ndim - 2), 2, 0),
        [[(2, 2, 3, 4)], [(0, 2, 4)]],
    ),
]
