import numpy as np

import gputensor as gt
from gputensor import nn

from .layers import layer

SHOWN = np.array([[1, 0, 1], [0, 0, 0]], bool)


def formula(q, k, v, bias=0.0, scale=None):
    weights = np.exp(q @ k.mT * (scale or q.shape[-1] ** -0.5) + bias)
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def causal(q, k, v):
    queries, keys = q.shape[-2], k.shape[-2]
    return formula(q, k, v, np.where(np.tri(queries, keys, keys - queries), 0, -np.inf), 0.25)


def grouped(q, k, v):
    return formula(q, k.repeat(2, -3), v.repeat(2, -3), np.where(SHOWN, 0, -np.inf))


def bad(error, *shapes, **options):
    return lambda: nn.attention(*map(gt.ones, shapes or [(2, 2)] * 3), **options), error


RECORDS = [
    layer(
        "attention",
        nn.attention,
        formula,
        [
            [(2, 3), (4, 3), (4, 2)],
            [(2, 1, 5, 2), (3, 4, 2), (4, 3)],
            [(0, 2), (3, 2), (3, 1)],
            [(2, 2), (0, 2), (0, 3)],
        ],
        [
            bad(ValueError, (2,), (2, 2), (2, 2)),
            bad(ValueError, (2, 3), (2, 2), (2, 2)),
            bad(ValueError, (2, 2), (3, 2), (2, 2)),
            bad(ValueError, (3, 2, 2), (2, 2, 2), (2, 2, 2)),
            bad(ValueError, mask=np.ones((2, 2, 2), bool)),
            bad(TypeError, mask=np.ones((2, 2), int)),
            bad(TypeError, causal=np.ones((2, 2), bool)),
            bad(TypeError, scale="1"),
        ],
        ulps=16,
    ),
    layer(
        "attention_causal",
        lambda q, k, v: nn.attention(q, k, v, causal=True, scale=0.25),
        causal,
        [[(5, 2), (3, 2), (3, 2)], [(2, 2, 3), (2, 4, 3), (2, 4, 1)]],
        ulps=16,
    ),
    layer(
        "attention_grouped",
        lambda q, k, v: nn.attention(q, k, v, mask=SHOWN),
        grouped,
        [[(4, 2, 2), (2, 3, 2), (2, 3, 1)]],
        ulps=16,
    ),
    layer(
        "attention_biased",
        lambda q, k, v, bias: nn.attention(q, k, v, mask=bias * 0.5),
        lambda q, k, v, bias: formula(q, k, v, bias * 0.5),
        [[(2, 2, 2), (3, 2), (3, 2), (2, 1, 3)], [(5, 2), (3, 2), (3, 2), ()]],
        ulps=16,
    ),
]
