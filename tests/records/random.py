"""The generator's primitives, against Philox in Python's integers. The sampled tensor gives a shape and a dtype."""

import math

import numpy as np

import gputensor as gt

from . import Record

SHAPES = [[(3, 4)], [()], [(0, 3)], [(2, 1, 37)]]


def philox(counter, key):
    """Philox4x32-10 on lists of 32-bit words."""
    (a, b, c, d), (k0, k1) = counter, key
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return [a, b, c, d]


def draws(function, shape, dtype, seed=7):
    """The first draw from a seed, where `function` makes an element from its two 64-bit numbers."""
    key = np.random.SeedSequence(seed).generate_state(2).tolist()
    blocks = (philox([place, 0, 0, 0], key) for place in range(math.prod(shape)))
    return np.array([function(a | b << 32, c | d << 32) for a, b, c, d in blocks], dtype).reshape(shape)


def fraction(bits, dtype):
    digits = np.finfo(dtype).nmant + 1
    return (bits >> 64 - digits) / 2**digits


def normal(x):
    def box_muller(first, second):
        return math.sqrt(-2 * math.log((first + 1) / 2**64)) * math.cos(math.tau * fraction(second, np.float64))

    return draws(box_muller, x.shape, x.dtype)


def bounds(dtype):
    """Nearly all of the range, where a carry in the scaling matters most."""
    return (0, 2) if dtype == gt.bool else (np.iinfo(dtype).min + 1, np.iinfo(dtype).max - 2)


def integers(x):
    low, high = bounds(x.dtype)
    return draws(lambda upper, lower: low + ((high - low) * (upper << 64 | lower) >> 128), x.shape, x.dtype)


def rng():
    return gt.random.default_rng(7)


def record(name, call, reference, kinds, **options):
    return Record(name, call, reference, SHAPES, kinds, differentiable=False, **options)


RECORDS = [
    record(
        "random_uniform",
        lambda x: rng().random(x.shape, x.dtype),
        lambda x: draws(lambda bits, _: fraction(bits, x.dtype), x.shape, x.dtype),
        "f",
        ulps=0,
    ),
    record("random_normal", lambda x: rng().standard_normal(x.shape, x.dtype), normal, "hf", ulps=32, scale=1),
    record("random_integers", lambda x: rng().integers(*bounds(x.dtype), x.shape, x.dtype), integers, "biu"),
]
