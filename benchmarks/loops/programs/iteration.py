"""Loops over rows, `enumerate`, `zip` and `reversed`, and lists that are stacked afterwards."""

import numpy as np

from .catalog import program


def hidden_markov(r, n, k):
    return r.dirichlet(np.ones(k), k), r.dirichlet(np.ones(5), k), r.integers(0, 5, n)


def labelled(r, n, d):
    x = r.standard_normal((n, d))
    return x, (x @ r.standard_normal(d) > 0).astype(float), 0.05, 2


@program(lambda r, n, d: (r.standard_normal((n, d)),), small=(30, 4), full=(30000, 16), wrt=0)
def welford(rows):
    """A running variance and mean."""
    mean, m2 = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    for count, row in enumerate(rows, 1):
        delta = row - mean
        mean += delta / count
        m2 += delta * (row - mean)
    return m2 / (len(rows) - 1), mean


@program(labelled, small=(15, 4), full=(15000, 20), wrt=0)
def logistic_sgd(xs, ys, rate, epochs):
    w = np.zeros(xs.shape[1])
    bias = 0.0
    for _ in range(epochs):
        for x, y in zip(xs, ys):
            error = 1 / (1 + np.exp(-(x @ w + bias))) - y
            w -= rate * error * x
            bias -= rate * error
    return w, bias


@program(lambda r, k, n: (r.standard_normal(k), r.uniform(-1, 1, n)), small=(20, 8), full=(1600, 100000), wrt=0)
def horner(coefficients, x):
    y = np.zeros_like(x)
    for c in reversed(coefficients):
        y = y * x + c
    return y


@program(lambda r, n, steps: (r.uniform(-2, 2, n), 0.01, steps), small=(4, 25), full=(16, 20000), wrt=0)
def pendulums(angle, dt, steps):
    """Velocity Verlet, keeping each frame."""
    speed = np.zeros_like(angle)
    frames = []
    for _ in range(steps):
        speed = speed - 0.5 * dt * np.sin(angle)
        angle = angle + dt * speed
        speed = speed - 0.5 * dt * np.sin(angle)
        frames.append(angle)
    return np.stack(frames)


@program(hidden_markov, small=(20, 3), full=(12000, 8))
def viterbi(transition, emission, observations):
    log_t, log_e = np.log(transition), np.log(emission)
    score = log_e[:, observations[0]]
    pointers = []
    for o in observations[1:]:
        candidates = score[:, None] + log_t
        pointers.append(np.argmax(candidates, axis=0))
        score = np.max(candidates, axis=0) + log_e[:, o]
    path = [np.argmax(score)]
    for back in reversed(pointers):
        path.append(back[path[-1]])
    return np.array(path[::-1])


@program(lambda r, n: (r.standard_normal((n, 3)), r.random(n)), small=(12,), full=(1500,), wrt=0)
def gravity(positions, masses):
    """The softened pull on each body."""
    pull = np.empty_like(positions)
    for i, p in enumerate(positions):
        d = positions - p
        r2 = np.sum(d**2, axis=1) + 0.01
        pull[i] = (masses / r2**1.5) @ d
    return pull
