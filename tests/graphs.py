"""Random graphs that strain fusion's order: shared values, several outputs, and unfusable ops between them.

Values are small whole numbers, so compiled and eager results are equal exactly.
"""

import random

import numpy as np

import gputensor as gt

MODULUS = 97
SHAPE = (3, 3)

UNARY = [lambda x: x + 1, lambda x: x * 2, gt.negative, gt.abs, gt.relu, lambda x: x % MODULUS]
REARRANGING = [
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
        apply = lambda functions, *operands: choose.choice(functions)(*operands)
        for _ in range(choose.randint(8, 20)):
            kind = choose.random()
            if kind < 0.15:
                pool.append(apply(UNARY, apply(UNFUSABLE, choose.choice(pool[:3]))))
            elif kind < 0.55:
                pool.append(apply(UNARY if kind < 0.48 else REARRANGING, pick()))
            elif kind < 0.7:
                pool.append(apply(BINARY, pick(), pick()))
            elif kind < 0.94:  # an old value meets one that has been through another step, and so kernels merge
                pool.append(apply(BINARY, choose.choice(pool), apply(UNFUSABLE, apply(BINARY, pick(), pick()))))
            elif (target := pick()).flags.writeable:
                key = choose.choice([..., 0, slice(1, None), (slice(None), 2)])
                target[key] = pick()[key]
        return [pool[-1], *(x for x in pool if choose.random() < 0.7)]

    return f


def check(seed, calls=1):
    compiled, eager, given, same = gt.jit(graph(seed)), graph(seed), arguments(seed), arguments(seed)
    for _ in range(calls):
        found, expected = [*compiled(*given), *given], [*eager(*same), *same]
        assert [x.tolist() for x in found] == [x.tolist() for x in expected], f"with seed {seed}"
        for x in (*given, *same):
            x %= MODULUS
