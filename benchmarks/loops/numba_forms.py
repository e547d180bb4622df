"""Forms for Numba only: `NAME` where it cannot compile the plain program, and `NAME_parallel` for threads.

Each does the same work as its program. `prange` is `range` where a form is compiled without threads.
"""

import numpy as np
from numba import njit, prange

from .programs import PROGRAMS, bind, branches

eccentric_anomaly = njit(branches.eccentric_anomaly)


def compiled(name):
    """The program's serial form, then its parallel form if it has one."""
    serial, parallel = globals().get(name, PROGRAMS[name].function), globals().get(f"{name}_parallel")
    return [bind(serial, np, njit)] + ([njit(parallel, parallel=True)] if parallel else [])


def mandelbrot(c, steps):
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=np.int64)
    for n in range(steps):
        for i in prange(c.shape[0]):
            for j in range(c.shape[1]):
                if z[i, j].real ** 2 + z[i, j].imag ** 2 < 4.0:
                    z[i, j] = z[i, j] * z[i, j] + c[i, j]
                    counts[i, j] = n
    return counts


def life(z, steps):
    new = np.zeros_like(z)
    for _ in range(steps):
        for i in range(z.shape[0] - 2):
            up, row, down = z[i], z[i + 1], z[i + 2]
            for j in range(z.shape[1] - 2):
                n = up[j] + up[j + 1] + up[j + 2] + row[j] + row[j + 2] + down[j] + down[j + 1] + down[j + 2]
                new[i + 1, j + 1] = (n == 3) | ((n == 2) & (row[j + 1] == 1))
        for i in range(z.shape[0]):
            for j in range(z.shape[1]):
                z[i, j] = new[i, j]
    return z


def horner(coefficients, x):
    y = np.zeros_like(x)
    for c in coefficients[::-1]:
        y = y * x + c
    return y


def pendulums(angle, dt, steps):
    speed = np.zeros_like(angle)
    frames = np.empty((steps, len(angle)))
    for t in range(steps):
        speed = speed - 0.5 * dt * np.sin(angle)
        angle = angle + dt * speed
        speed = speed - 0.5 * dt * np.sin(angle)
        frames[t] = angle
    return frames


def viterbi(transition, emission, observations):
    log_t, log_e = np.log(transition), np.log(emission)
    n, k = len(observations), len(transition)
    score = log_e[:, observations[0]].copy()
    pointers = np.empty((n, k), dtype=np.int64)
    for t in range(1, n):
        candidates = score[:, None] + log_t
        for j in range(k):
            pointers[t, j] = np.argmax(candidates[:, j])
            score[j] = candidates[pointers[t, j], j] + log_e[j, observations[t]]
    path = np.empty(n, dtype=np.int64)
    path[-1] = np.argmax(score)
    for t in range(n - 1, 0, -1):
        path[t - 1] = pointers[t, path[t]]
    return path


def kepler_parallel(mean, e):
    out = np.empty_like(mean)
    for i in prange(len(mean)):
        out[i] = eccentric_anomaly(mean[i], e[i])
    return out


def sparse_matvec_parallel(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in prange(len(y)):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


def fir_filter_parallel(x, taps):
    k = len(taps)
    out = np.empty((x.shape[0], x.shape[1] - k + 1))
    for i in prange(out.shape[1]):
        out[:, i] = np.sum(x[:, i : i + k] * taps, axis=1)
    return out


def gravity_parallel(positions, masses):
    pull = np.empty_like(positions)
    for i in prange(len(positions)):
        d = positions - positions[i]
        r2 = np.sum(d**2, axis=1) + 0.01
        pull[i] = (masses / r2**1.5) @ d
    return pull


mandelbrot_parallel = mandelbrot
horner_parallel = horner
fdtd_2d_parallel = PROGRAMS["fdtd_2d"].function
heat_3d_parallel = PROGRAMS["heat_3d"].function
wave_2d_parallel = PROGRAMS["wave_2d"].function
