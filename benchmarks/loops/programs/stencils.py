"""Time loops around stencils."""

import numpy as np

from .catalog import program


@program(lambda r, n, steps: (r.random(n), 0.2, steps), small=(32, 30), full=(1000, 25000), wrt=0)
def heat_1d(u0, alpha, steps):
    """Explicit diffusion, with one end held and the other insulated."""
    a = u0.copy()
    b = np.empty_like(a)
    for _ in range(steps):
        b[1:-1] = a[1:-1] + alpha * (a[2:] - 2 * a[1:-1] + a[:-2])
        b[0] = 1.0
        b[-1] = b[-2]
        a, b = b, a
    return a


@program(lambda r, n, steps: (r.random((n, n)), r.random((n, n)), steps), small=(12, 20), full=(256, 600), wrt=1)
def jacobi_2d(p, source, steps):
    """Poisson's equation, relaxed in place."""
    h = 1.0 / (p.shape[0] - 1)
    for _ in range(steps):
        p[1:-1, 1:-1] = 0.25 * (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - h**2 * source[1:-1, 1:-1])
        p[0, :] = p[1, :]
        p[-1, :] = p[-2, :]
        p[:, 0] = 0.0
        p[:, -1] = 1.0
    return p


@program(lambda r, n, steps: (r.uniform(0.3, 0.5, (n, n)), steps), small=(12, 24), full=(128, 1400), wrt=0)
def wave_2d(speed, steps):
    """Leapfrog acoustics, with a Ricker source and a row of receivers."""
    n, m = speed.shape
    old, u = np.zeros((n, m)), np.zeros((n, m))
    traces = np.zeros((steps, m))
    for t in range(steps):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        new = np.zeros_like(u)
        new[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * laplacian
        phase = (0.2 * (t - 10)) ** 2
        new[n // 2, m // 2] += (1 - 2 * phase) * np.exp(-phase)
        traces[t] = new[2]
        old, u = u, new
    return traces


@program(lambda r, n, steps: (*r.random((3, n, n)), steps), small=(10, 20), full=(200, 400), wrt=2)
def fdtd_2d(ex, ey, hz, steps):
    """Maxwell's equations on Yee's grid. It changes its arguments."""
    for t in range(steps):
        ey[0, :] = np.sin(0.1 * t)
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return hz


@program(lambda r, n, steps: (1 + r.random(n), 0.1, 0.2, steps), small=(24, 30), full=(400, 5000), wrt=0)
def burgers(u, dt, nu, steps):
    """Upwind advection and diffusion on a ring."""
    for _ in range(steps):
        left, right = np.roll(u, 1), np.roll(u, -1)
        u = u - dt * u * (u - left) + nu * dt * (left - 2 * u + right)
    return u


@program(lambda r, n, steps: (r.random((n, n, n), np.float32), steps), small=(6, 12), full=(64, 250))
def heat_3d(a, steps):
    b = a.copy()
    for _ in range(steps):
        b[1:-1, 1:-1, 1:-1] = 0.25 * a[1:-1, 1:-1, 1:-1] + 0.125 * (
            a[2:, 1:-1, 1:-1] + a[:-2, 1:-1, 1:-1] + a[1:-1, 2:, 1:-1]
            + a[1:-1, :-2, 1:-1] + a[1:-1, 1:-1, 2:] + a[1:-1, 1:-1, :-2]
        )  # fmt: skip
        a, b = b, a
    return a
