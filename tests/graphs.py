"""Random graphs that strain fusion's order: shared values, several outputs, and unfusable ops between them.

Values are small whole numbers, so compiled and eager results are equal exactly.
"""

import random

import numpy as np

import gputensor as gt

MODULUS = 97
SHAPE = (3, 3)

UNARY = [
    lambda x: x + 1,
    lambda x: x * 2,
    gt.negative,
    gt.abs,
    gt.relu,
    lambda x: x % MODULUS,
    lambda x: x.T,
    lambda x: x[::-1],
    lambda x: x - gt.max(x, axis=1, keepdims=True),
    lambda x: gt.broadcast_to(gt.sum(x, axis=0), SHAPE) % MODULUS,
]
UNFUSABLE = [
    lambda x: gt.cumulative_sum(x, axis=1) % MODULUS,
    lambda x: gt.cumulative_sum(x, axis=0),
    gt.sort,
    lambda x: x[gt.argsort(x[:, 0])],
    lambda x: (x % 5) @ (x % 3),
]
BINARY = [gt.add, gt.subtract, gt.maximum, lambda a, b: (a % 11) * (b % 7), lambda a, b: gt.where(a > b, a, -b)]


def arguments(seed):
    return [gt.asarray(each) for each in np.random.default_rng(seed).integers(-9, 10, (3, *SHAPE)).astype(np.float64)]


def graph(seed):
    """A function of three matrices, which may write to them too."""

    def f(*pool):
        choose, pool = random.Random(seed), list(pool)
        pick = lambda: choose.choice(pool[-4:] if choose.random() < 0.7 else pool)
        for _ in range(choose.randint(4, 16)):
            kind = choose.random()
            if kind < 0.35:
                pool.append(choose.choice(UNARY)(pick()))
            elif kind < 0.7:
                pool.append(choose.choice(BINARY)(pick(), pick()))
            elif kind < 0.92:
                pool.append(choose.choice(UNFUSABLE)(pick()))
            elif (target := pick()).flags.writeable:
                key = choose.choice([..., 0, slice(1, None), (slice(None), 2)])
                target[key] = pick()[key]
        return [pool[-1], *choose.sample(pool, choose.randint(1, 4))]

    return f


def check(seed, calls=1):
    compiled, eager, given, same = gt.jit(graph(seed)), graph(seed), arguments(seed), arguments(seed)
    for _ in range(calls):
        found, expected = [*compiled(*given), *given], [*eager(*same), *same]
        assert [x.tolist() for x in found] == [x.tolist() for x in expected], f"with seed {seed}"
        for x in (*given, *same):
            x %= MODULUS
