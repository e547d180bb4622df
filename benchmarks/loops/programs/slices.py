"""Slices that depend on the counter."""

import numpy as np

from .catalog import program


def positive_definite(r, n):
    a = r.standard_normal((n, n))
    return (a @ a.T / n + np.eye(n),)


def sparse_rows(r, n):
    starts = np.concatenate([[0], np.cumsum(r.integers(0, 16, n))])
    return starts, r.integers(0, n, starts[-1]), r.random(starts[-1]), r.random(n)


@program(positive_definite, small=(9,), full=(350,), wrt=0)
def cholesky(a):
    """Overwrites the lower triangle with the factor."""
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[j, :j]
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return a


@program(positive_definite, small=(8,), full=(250,), wrt=0)
def lu(a):
    """Doolittle's factors, in place."""
    n = a.shape[0]
    for i in range(n):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


@program(lambda r, m, n: (r.standard_normal((m, n)),), small=(16, 12), full=(700, 400), wrt=0)
def gram_schmidt(a):
    m, n = a.shape
    v = a.copy()
    q, r = np.zeros((m, n)), np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.linalg.norm(v[:, k])
        q[:, k] = v[:, k] / r[k, k]
        r[k, k + 1 :] = q[:, k] @ v[:, k + 1 :]
        v[:, k + 1 :] -= np.outer(q[:, k], r[k, k + 1 :])
    return r, q


@program(lambda r, c, n, k: (r.random((c, n)), r.random(k)), small=(3, 30, 5), full=(16, 15000, 32), wrt=1)
def fir_filter(x, taps):
    """Slides a window along each channel."""
    k = len(taps)
    out = np.empty((x.shape[0], x.shape[1] - k + 1))
    for i in range(out.shape[1]):
        out[:, i] = np.sum(x[:, i : i + k] * taps, axis=1)
    return out


@program(sparse_rows, small=(20,), full=(50000,), wrt=2)
def sparse_matvec(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


@program(lambda r, n: (0.5 / np.arange(2, n + 2) ** 0.5,), small=(20,), full=(9000,), wrt=0)
def durbin(r):
    """Solves the Yule-Walker equations."""
    y = np.zeros_like(r)
    alpha = -r[0]
    beta = 1.0
    y[0] = alpha
    for k in range(1, len(r)):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y
