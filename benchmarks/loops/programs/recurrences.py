"""Scalar recurrences and tables."""

import numpy as np

from .catalog import program


@program(lambda r, n: (r.random(n), 4 + r.random(n), r.random(n), r.random(n)), small=(30,), full=(80000,), wrt=1)
def thomas(a, b, c, d):
    """Solves a tridiagonal system."""
    n = len(d)
    cp, dp, x = np.zeros(n), np.zeros(n), np.zeros(n)
    cp[0] = c[0] / b[0]
    dp[0] = d[0] / b[0]
    for i in range(1, n):
        m = b[i] - a[i] * cp[i - 1]
        cp[i] = c[i] / m
        dp[i] = (d[i] - a[i] * dp[i - 1]) / m
    x[-1] = dp[-1]
    for i in range(n - 2, -1, -1):
        x[i] = dp[i] - cp[i] * x[i + 1]
    return x


@program(lambda r, n, sweeps: (r.random((n, n)), 1.5, sweeps), small=(7, 3), full=(80, 20), wrt=0)
def gauss_seidel(u, omega, sweeps):
    """Laplace's equation by over-relaxation, in place."""
    n, m = u.shape
    for _ in range(sweeps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                u[i, j] += omega * (0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) - u[i, j])
    return u


@program(lambda r, n, m: (r.integers(0, 4, n), r.integers(0, 4, m)), small=(9, 8), full=(350, 320))
def edit_distance(s, t):
    n, m = len(s), len(t)
    d = np.zeros((n + 1, m + 1), dtype=np.int64)
    d[:, 0] = np.arange(n + 1)
    d[0, :] = np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = 0 if s[i - 1] == t[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[n, m]


@program(lambda r, n: (r.integers(0, 256, n, np.uint8),), small=(12,), full=(100000,))
def crc32(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ 0xEDB88320
            else:
                crc >>= 1
    return crc ^ 0xFFFFFFFF


@program(lambda r, n: (r.integers(0, 2**16, n, np.uint32),), small=(40,), full=(600000,))
def fletcher32(words):
    low, high = 0, 0
    for i in range(len(words)):
        low = (low + words[i]) % 65535
        high = (high + low) % 65535
    return (high << 16) | low


@program(lambda r, n, room: (r.integers(1, room // 3, n), r.random(n), room), small=(6, 15), full=(150, 1500))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for i in range(len(weights)):
        for w in range(capacity, weights[i] - 1, -1):
            best[w] = max(best[w], best[w - weights[i]] + values[i])
    return best[capacity]


@program(lambda r, n: (np.array([0.1, 0.1, 0.8]), r.standard_normal(n)), small=(40,), full=(100000,), wrt=0)
def garch(params, returns):
    """The mean negative log-likelihood of a GARCH(1, 1) model."""
    omega, alpha, beta = params
    variance = 1.0
    total = 0.0
    for t in range(1, len(returns)):
        variance = omega + alpha * returns[t - 1] ** 2 + beta * variance
        total += np.log(variance) + returns[t] ** 2 / variance
    return 0.5 * total / len(returns)
