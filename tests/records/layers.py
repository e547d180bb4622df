import numpy as np
import scipy.special

import gputensor as gt
from gputensor import nn

from . import Record
from .elementwise import ONE
from .random import draws, fraction, rng

ROWS = [[(3, 4)], [(5,)], [(0, 3)], [(2, 1, 3)]]
CHANNELS = [[(4, 3, 2), (3,), (3,)], [(5, 1), (1,), (1,)], [(1, 2, 3, 2), (2,), (2,)]]
LABELS = np.array([3, 0, 3])


def layer(name, call, formula, shapes=ONE, bad=(), **options):
    """The reference is the formula in float64, rounded once."""

    def reference(*arrays):
        dtype = arrays[0].dtype if arrays[0].dtype.kind == "f" else np.float64
        return np.asarray(formula(*[x.astype(np.float64) for x in arrays])).astype(dtype)

    complex_input = (lambda: call(*[gt.ones(shape, dtype=gt.complex128) for shape in shapes[0]]), TypeError)
    return Record(name, call, reference, shapes, kinds="biuhf", bad=[complex_input, *bad], **{"scale": 1, **options})


def tanh_gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def layer_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3) * weight


def batch_norm(x, weight, bias, mean=None, variance=None):
    x = np.moveaxis(x, 1, -1)
    if mean is None:
        mean, variance = (f(x.reshape(-1, x.shape[-1]), 0) for f in (np.mean, np.var))
    return np.moveaxis((x - mean) / np.sqrt(variance + 1e-5) * weight + bias, -1, 1)


def dropout(x):
    return np.where(draws(lambda bits, _: fraction(bits, np.float32), x.shape, np.float32) >= 0.25, x / 0.75, 0)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def bad_labels(labels, error):
    return lambda: nn.cross_entropy(gt.ones((2, 3)), labels), error


RECORDS = [
    layer("sigmoid", nn.sigmoid, scipy.special.expit, scale=0),
    layer("silu", nn.silu, lambda x: x * scipy.special.expit(x), scale=0),
    layer("gelu", nn.gelu, lambda x: x * scipy.special.ndtr(x), bad=[(lambda: nn.gelu(1.0, "none"), TypeError)]),
    layer("gelu_approximate", lambda x: nn.gelu(x, approximate=True), tanh_gelu),
    layer("softplus", nn.softplus, lambda x: np.log1p(np.exp(x)), scale=0),
    layer("softmax", nn.softmax, softmax, ROWS, [(lambda: nn.softmax(gt.ones(2), 1), np.exceptions.AxisError)]),
    layer("log_softmax", nn.log_softmax, lambda x: np.log(softmax(x)), ROWS),
    layer("logsumexp", nn.logsumexp, lambda x: np.log(np.exp(x).sum())),
    layer("logsumexp_axis", lambda x: nn.logsumexp(x, 0, True), lambda x: np.log(np.exp(x).sum(0))[None], ROWS),
    layer(
        "layer_norm",
        nn.layer_norm,
        layer_norm,
        [[(3, 4), (4,), (4,)], [(5,), (), (1,)], [(0, 3), (3,), (3,)]],
        [
            (lambda: nn.layer_norm(gt.ones(())), np.exceptions.AxisError),
            (lambda: nn.layer_norm(gt.ones(3), gt.ones((2, 3))), ValueError),
        ],
        ulps=16,
    ),
    layer(
        "cross_entropy",
        lambda x: nn.cross_entropy(x, LABELS),
        lambda x: -np.log(softmax(x))[range(3), LABELS],
        [[(3, 4)]],
        [
            *(bad_labels(labels, IndexError) for labels in ([0, 3], [-1, 0], np.uint64([0, 2**64 - 1]))),
            *(bad_labels(labels, ValueError) for labels in ([0], [[0], [1]], 0)),
            *(bad_labels(labels, TypeError) for labels in ([0.0, 1.0], [True, False])),
        ],
    ),
    layer(
        "cross_entropy_ignoring",
        lambda x: nn.cross_entropy(x, [3, -100, 1], ignore_index=-100),
        lambda x: -np.log(softmax(x))[range(3), [3, 0, 1]] * [1, 0, 1],
        [[(3, 4)]],
        [
            (lambda: nn.cross_entropy(gt.ones((2, 3)), [-1, -2], -1), IndexError),
            (lambda: nn.cross_entropy(gt.ones((1, 3)), np.uint64([2**64 - 1]), -1), IndexError),
            (lambda: nn.cross_entropy(gt.ones((2, 3)), [0, 1], 0.5), TypeError),
        ],
    ),
    layer(
        "cross_entropy_soft",
        lambda x, p: nn.cross_entropy(x, abs(p * 0.25)),
        lambda x, p: -(np.log(softmax(x)) * abs(p * 0.25)).sum(-1),
        [2 * each for each in ROWS],
        [(lambda: nn.cross_entropy(gt.ones((2, 3)), gt.ones((2, 3)), 0), ValueError)],
    ),
    layer(
        "rms_norm",
        lambda x, weight: nn.rms_norm(x, weight, 1e-3),
        rms_norm,
        [[(3, 4), (4,)], [(5,), ()], [(0, 3), (3,)]],
        [
            (lambda: nn.rms_norm(gt.ones(())), np.exceptions.AxisError),
            (lambda: nn.rms_norm(gt.ones(3), gt.ones((2, 3))), ValueError),
        ],
    ),
    layer(
        "batch_norm_training",
        lambda x, weight, bias: nn.batch_norm(x, None, None, weight, bias, training=True),
        batch_norm,
        CHANNELS,
        [
            (lambda: nn.batch_norm(gt.ones(3), None, None, training=True), ValueError),
            (lambda: nn.batch_norm(gt.ones((1, 3)), None, None, training=True), ValueError),
            (lambda: nn.batch_norm(gt.ones((2, 3)), gt.ones(3), None, training=True), ValueError),
            (lambda: nn.batch_norm(gt.ones((2, 3)), None, None, training=True, momentum=2), ValueError),
            (lambda: nn.batch_norm(gt.ones((2, 3)), np.ones(3), np.ones(3), training=True), TypeError),
        ],
        ulps=16,
    ),
    layer(
        "batch_norm",
        lambda x, weight, bias: nn.batch_norm(x, bias, abs(weight), weight, bias),
        lambda x, weight, bias: batch_norm(x, weight, bias, bias, abs(weight)),
        [*CHANNELS, [(0, 3), (3,), (3,)]],
        [
            (lambda: nn.batch_norm(gt.ones((2, 3)), None, None), ValueError),
            (lambda: nn.batch_norm(gt.ones((2, 3)), gt.ones(3), gt.ones(1)), ValueError),
        ],
        ulps=16,
    ),
    layer(
        "dropout",
        lambda x: nn.dropout(x, 0.25, rng()),
        dropout,
        bad=[
            *((lambda rate=rate: nn.dropout(gt.ones(2), rate, rng()), ValueError) for rate in (-0.1, 1.5, np.nan)),
            (lambda: nn.dropout(gt.ones(2), 0.5, np.random.default_rng(0)), TypeError),
        ],
    ),
]
