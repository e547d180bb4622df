import numpy as np
import scipy.special

import gputensor as gt
from gputensor import nn

from . import Record
from .elementwise import ONE

ROWS = [[(3, 4)], [(5,)], [(0, 3)], [(2, 1, 3)]]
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
]
