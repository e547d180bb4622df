"""Some of the programs with `lax` loops, as a user of JAX writes them. Each returns its program's first result."""

import jax
import jax.numpy as jnp
from jax import lax

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")


def heat_1d(u0, alpha, steps):
    def step(_, a):
        inner = a[1:-1] + alpha * (a[2:] - 2 * a[1:-1] + a[:-2])
        return jnp.concatenate([jnp.ones(1), inner, inner[-1:]])

    return lax.fori_loop(0, steps, step, u0)


def wave_2d(speed, steps):
    n, m = speed.shape

    def step(state, t):
        old, u = state
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        new = jnp.pad(2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + speed[1:-1, 1:-1] ** 2 * laplacian, 1)
        phase = (0.2 * (t - 10)) ** 2
        new = new.at[n // 2, m // 2].add((1 - 2 * phase) * jnp.exp(-phase))
        return (u, new), new[2]

    return lax.scan(step, (jnp.zeros((n, m)), jnp.zeros((n, m))), jnp.arange(steps))[1]


def thomas(a, b, c, d):
    def eliminate(last, row):
        a, b, c, d = row
        m = b - a * last[0]
        return ((c / m, (d - a * last[1]) / m),) * 2

    def substitute(x, row):
        return (row[1] - row[0] * x,) * 2

    rows = lax.scan(eliminate, (0.0, 0.0), (a, b, c, d))[1]
    return lax.scan(substitute, 0.0, rows, reverse=True)[1]


def garch(params, returns):
    omega, alpha, beta = params

    def step(state, pair):
        variance = omega + alpha * pair[0] ** 2 + beta * state[0]
        return (variance, state[1] + jnp.log(variance) + pair[1] ** 2 / variance), None

    return 0.5 * lax.scan(step, (1.0, 0.0), (returns[:-1], returns[1:]))[0][1] / len(returns)


def fir_filter(x, taps):
    k = len(taps)
    window = lambda i: jnp.sum(lax.dynamic_slice_in_dim(x, i, k, axis=1) * taps, axis=1)
    return lax.map(window, jnp.arange(x.shape[1] - k + 1)).T


def max_drawdown(prices):
    def step(state, price):
        peak = jnp.where(price >= state[0], price, state[0])
        return (peak, jnp.maximum(state[1], (peak - price) / peak)), None

    return lax.scan(step, (prices[0], 0.0), prices)[0][1]


def runge_kutta(y, p, dt, steps):
    def slope(y):
        return jnp.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + 0.5 * dt * k1)
        k3 = slope(y + 0.5 * dt * k2)
        k4 = slope(y + dt * k3)
        return (y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4),) * 2

    return lax.scan(step, y, length=steps)[1]


def kalman(zs, f, h, q, r):
    def step(state, z):
        x, p = f @ state[0], f @ state[1] @ f.T + q
        gain = p @ h.T @ jnp.linalg.inv(h @ p @ h.T + r)
        x = x + gain @ (z - h @ x)
        return (x, (jnp.eye(4) - gain @ h) @ p), x

    return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), zs)[1]


def elman(w, xs):
    return lax.scan(lambda h, x: (jnp.tanh(w @ h + x),) * 2, jnp.zeros(len(w)), xs)[1]


def pendulums(angle, dt, steps):
    def step(state, _):
        speed = state[1] - 0.5 * dt * jnp.sin(state[0])
        angle = state[0] + dt * speed
        return (angle, speed - 0.5 * dt * jnp.sin(angle)), angle

    return lax.scan(step, (angle, jnp.zeros_like(angle)), length=steps)[1]
