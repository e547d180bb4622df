"""Branches inside loops."""

import numpy as np

from .catalog import program


def spins(r, n, steps):
    return r.choice([-1, 1], (n, n)), 0.4, r.integers(0, n, (steps, 2)), r.random(steps)


def laplacian_system(r, n):
    return 2.001 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1), r.random(n), 1e-10


def log_density(x):
    if abs(x) > 3.0:
        return -np.inf
    return -((x * x - 1.0) ** 2)


@program(lambda r, n: (r.standard_normal(n), r.random(n)), small=(40,), full=(120000,))
def metropolis(jumps, uniforms):
    """Samples a double well between walls."""
    chain = np.empty(len(jumps))
    x = 0.0
    accepted = 0
    for i in range(len(jumps)):
        proposal = x + jumps[i]
        if np.log(uniforms[i]) < log_density(proposal) - log_density(x):
            x = proposal
            accepted += 1
        chain[i] = x
    return chain, accepted / len(jumps)


@program(spins, small=(5, 40), full=(64, 50000))
def ising(s, beta, sites, uniforms):
    n = s.shape[0]
    for k in range(len(sites)):
        i, j = sites[k]
        change = 2 * s[i, j] * (s[(i + 1) % n, j] + s[i - 1, j] + s[i, (j + 1) % n] + s[i, j - 1])
        if change <= 0 or uniforms[k] < np.exp(-beta * change):
            s[i, j] = -s[i, j]
    return s.mean()


@program(laplacian_system, small=(20,), full=(800,))
def conjugate_gradient(a, b, tolerance):
    x = np.zeros_like(b)
    r = b - a @ x
    p = r.copy()
    old = r @ r
    for _ in range(10 * len(b)):
        ap = a @ p
        alpha = old / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        new = r @ r
        if np.sqrt(new) < tolerance:
            break
        p = r + (new / old) * p
        old = new
    return x


def eccentric_anomaly(mean, e):
    x = mean if e < 0.8 else np.pi
    for _ in range(50):
        step = (x - e * np.sin(x) - mean) / (1.0 - e * np.cos(x))
        x -= step
        if abs(step) < 1e-12:
            return x
    return np.nan


@program(lambda r, n: (r.uniform(0, 6, n), r.uniform(0, 0.95, n)), small=(12,), full=(25000,), wrt=1)
def kepler(mean, e):
    """Newton's method for each orbit."""
    out = np.empty_like(mean)
    for i in range(len(mean)):
        out[i] = eccentric_anomaly(mean[i], e[i])
    return out


@program(lambda r, n: (r.random(n),), small=(14,), full=(1200,))
def insertion_sort(a):
    for i in range(1, len(a)):
        key = a[i]
        j = i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


@program(lambda r, n: (100 * np.exp(np.cumsum(r.normal(0, 0.001, n))),), small=(40,), full=(300000,), wrt=0)
def max_drawdown(prices):
    peak = prices[0]
    worst = 0.0
    for price in prices:
        if price >= peak:
            peak = price
            continue
        worst = max(worst, (peak - price) / peak)
    return worst
