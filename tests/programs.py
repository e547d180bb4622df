"""Random programs. Each is a function of its seed and of its arguments' shapes, so it can be traced."""

import copy
import math
import random

import numpy as np

import gputensor as gt

UNARY = [gt.tanh, gt.sin, gt.relu, gt.negative, gt.abs, lambda x: gt.exp(-x * x), lambda x: x * 0.5, lambda x: 1 - x]
UNARY += [gt.Tensor.copy, lambda x: x * 1, lambda x: (x > 0.3).astype(x.dtype), gt.zeros_like, lambda x: x / 3]
BINARY = [gt.add, gt.subtract, gt.multiply, gt.add, lambda a, b: gt.where(a > 0.1, a, b), lambda a, b: a / (2 + b * b)]


def arguments(seed, sizes=(1, 2, 3, 4, 5, 8)):
    """Three tensors, some strided, and a float. At times two of them share memory."""
    choose, values = random.Random(seed), np.random.default_rng(seed)
    shape = [choose.choice(sizes) for _ in range(choose.choice([1, 2, 2, 2, 3]))]
    shape = [min(size, 8) if axis < len(shape) - 2 else size for axis, size in enumerate(shape)]
    x, z = gt.asarray(values.normal(size=shape)), gt.asarray(values.normal(size=shape[-1]))
    y = choose.choice(
        [
            lambda: gt.asarray(values.normal(size=shape)),
            lambda: gt.asarray(values.normal(size=shape[::-1])).T,
            lambda: gt.asarray(values.normal(size=[2 * size + 1 for size in shape]))[(slice(1, None, 2),) * len(shape)],
        ]
    )()
    return x, y, z, float(values.uniform(0.5, 1.5))


class Program:
    def __init__(self, seed, length=12, writes=True):
        self.seed, self.length, self.writes = seed, length, writes

    def __call__(self, *arguments):
        return copy.copy(self).run(*arguments)  # whose state then ends with the call

    def run(self, x, y, z, scale):
        self.random, self.pool, self.scale = random.Random(self.seed), [x, y, z], scale
        steps = [self.unary, self.binary, self.binary, self.binary, self.view, self.view, self.reduce, self.reduce]
        steps += [self.other] + [self.write] * 3 * self.writes
        for _ in range(self.length):
            if (made := self.random.choice(steps)(self.pick())) is not None and made.size < 1 << 18:
                self.pool.append(made)
        return [self.pool[-1], self.pick(), self.pick()]

    def pick(self):
        return self.random.choice(self.pool[-3:] if self.random.random() < 0.6 else self.pool)

    def fitting(self, shape):
        """A tensor that broadcasts to the shape."""
        fits = lambda x: x.ndim <= len(shape) and all(a in (1, b) for a, b in zip(x.shape[::-1], shape[::-1]))
        found = [x for x in self.pool if fits(x)]
        return self.random.choice(found) if found and self.random.random() < 0.9 else self.scale

    def key(self, x):
        def entry(size):
            start, stop = sorted(self.random.sample(range(size + 1), 2)) if size else (0, 0)
            options = [slice(None), slice(start, stop), slice(None, None, -1), slice(start, None, 2), slice(1, None)]
            return self.random.choice(options + [slice(1, -1), slice(-1)] * (size > 4) + [start] * (size > 0))

        return tuple(map(entry, x.shape[: self.random.randint(0, x.ndim)]))

    def unary(self, x):
        return self.random.choice(UNARY)(x)

    def binary(self, x):
        other = self.fitting(x.shape)
        if isinstance(other, gt.Tensor) and self.random.random() < 0.5:
            x, other = other, x
        return self.random.choice(BINARY)(x, other)

    def view(self, x):
        return self.random.choice(
            [
                lambda: x[self.key(x)],
                lambda: x[self.key(x)],
                lambda: gt.permute_dims(x, self.random.sample(range(x.ndim), x.ndim)),
                lambda: x.reshape(-1),
                lambda: x.reshape(x.shape[::-1]),
                lambda: x[..., None],
                lambda: gt.broadcast_to(x, (2, *x.shape)),
                lambda: gt.linalg.diagonal(x) if x.ndim > 1 else x[None],
            ]
        )()

    def reduce(self, x):
        axes = tuple(self.random.sample(range(x.ndim), self.random.randint(min(x.ndim, 1), x.ndim)))
        axes, keepdims = axes[: self.random.choice([1, 1, 3])], self.random.random() < 0.7
        function = self.random.choice([gt.sum, gt.mean, gt.max, gt.min, gt.sum]) if x.size else gt.sum
        result = function(x, axis=axes, keepdims=keepdims)
        return result / math.sqrt(x.size or 1) if function is gt.sum else result

    def indices(self, x):
        return [self.random.randrange(-x.shape[0], x.shape[0]) for _ in range(3)]

    def other(self, x):
        if not (x.ndim and x.size):
            return None
        return self.random.choice(
            [
                lambda: x[self.indices(x)],
                lambda: gt.concat([x, -x[..., :1], x], axis=-1),
                lambda: gt.roll(x, 1, axis=0),
                lambda: gt.tanh(x @ x.mT / x.size) if x.ndim > 1 else x * gt.arange(x.size, device=x.device) / x.size,
                lambda: gt.cumulative_sum(x, axis=0) / x.shape[0],
                lambda: gt.nn.softmax(x, self.random.randrange(x.ndim)),
                lambda: gt.sum(x > 0, axis=0).astype(x.dtype) / x.shape[0],
            ]
        )()

    def write(self, x):
        if not x.flags.writeable or not (x.ndim and x.size):
            return
        kind, key = self.random.randrange(6), self.key(x)
        if kind < 2:
            x[key] = self.fitting(x[key].shape)
        elif kind == 2:
            x[key] += self.fitting(x[key].shape)
        elif kind == 3:
            x *= self.fitting(x.shape)
        elif kind == 4:
            x[x < -0.2] = self.scale
        else:
            x[self.indices(x)] = self.fitting((3, *x.shape[1:]))


class Shuffle(Program):
    """Mostly copies and writes, all of which it returns, which strains the reuse of memory."""

    def run(self, x, y, z, scale):
        self.random, self.pool, self.scale = random.Random(self.seed), [x, y, z], scale
        steps = [self.write] * 4 + [gt.Tensor.copy] * 2 + [self.replace, self.view, self.binary]
        for _ in range(self.length):
            chosen = self.random.choice([x, y] if self.random.random() < 0.6 else self.pool)
            if (made := self.random.choice(steps)(chosen)) is not None:
                self.pool.append(made)
        results, self.pool = self.pool[3:], None
        return results

    def replace(self, x):
        if x.flags.writeable and x.ndim:
            x[...] = self.fitting(x.shape)
