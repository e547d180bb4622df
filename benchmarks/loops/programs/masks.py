"""Masked updates in a loop."""

import numpy as np

from .catalog import program


def plane(r, n, steps):
    return np.linspace(-2, 0.6, n)[None, :] + 1j * np.linspace(-1.2, 1.2, n)[:, None], steps


@program(plane, small=(10, 20), full=(400, 150))
def mandelbrot(c, steps):
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=np.int64)
    for n in range(steps):
        inside = np.abs(z) < 2.0
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] = n
    return counts


@program(lambda r, n, steps: (r.random(n), r.normal(0, 2, n), 0.01, steps), small=(16, 30), full=(5000, 3000), wrt=1)
def bouncing(x, v, dt, steps):
    """Balls between a floor and a ceiling."""
    for _ in range(steps):
        v -= 9.81 * dt
        x += v * dt
        low, high = x < 0.0, x > 1.0
        x[low] = -x[low]
        x[high] = 2.0 - x[high]
        v[low | high] *= -0.95
    return x, v


@program(lambda r, n, steps: (r.uniform(0.8, 2, n), 0.05, steps), small=(12, 40), full=(2000, 5000))
def integrate_and_fire(current, dt, steps):
    """Counts the spikes of leaky neurons, which rest after each."""
    v, rest = np.zeros_like(current), np.zeros_like(current)
    spikes = np.zeros(len(current), dtype=np.int64)
    for _ in range(steps):
        awake = rest <= 0
        v[awake] += dt * (current[awake] - v[awake])
        fired = v >= 1.0
        v[fired] = 0.0
        rest[fired] = 0.22
        spikes[fired] += 1
        rest -= dt
    return spikes


@program(lambda r, n: (r.integers(1, 10 * n, n),), small=(3,), full=(20000,))
def collatz(start):
    n = start.copy()
    steps = np.zeros_like(n)
    while np.any(n > 1):
        active = n > 1
        even = active & (n % 2 == 0)
        odd = active & ~even
        n[even] //= 2
        n[odd] = 3 * n[odd] + 1
        steps[active] += 1
    return steps


@program(lambda r, n, steps: (r.integers(0, 2, (n, n), np.uint8), steps), small=(10, 15), full=(200, 700))
def life(z, steps):
    for _ in range(steps):
        n = z[:-2, :-2] + z[:-2, 1:-1] + z[:-2, 2:] + z[1:-1, :-2] + z[1:-1, 2:] + z[2:, :-2] + z[2:, 1:-1] + z[2:, 2:]
        birth = (n == 3) & (z[1:-1, 1:-1] == 0)
        survive = ((n == 2) | (n == 3)) & (z[1:-1, 1:-1] == 1)
        z[...] = 0
        z[1:-1, 1:-1][birth | survive] = 1
    return z
