"""Loops over tiny arrays."""

import numpy as np

from .catalog import program


def tracking(r, n):
    f = np.eye(4) + 0.1 * np.eye(4, k=2)
    return np.cumsum(r.standard_normal((n, 2)), axis=0), f, np.eye(2, 4), 0.01 * np.eye(4), 0.5 * np.eye(2)


def cell(r, n, width):
    return r.standard_normal((width, width)) / (2 * width**0.5), r.standard_normal((n, width))


def lotka_volterra(y, p):
    return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


@program(lambda r, n: (np.array([2.0, 1.0]), 1 + r.random(4), 0.01, n), small=(20,), full=(8000,), wrt=1)
def runge_kutta(y, p, dt, steps):
    path = np.empty((steps, 2))
    for i in range(steps):
        k1 = lotka_volterra(y, p)
        k2 = lotka_volterra(y + 0.5 * dt * k1, p)
        k3 = lotka_volterra(y + 0.5 * dt * k2, p)
        k4 = lotka_volterra(y + dt * k3, p)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[i] = y
    return path


@program(tracking, small=(20,), full=(4000,), wrt=3)
def kalman(zs, f, h, q, r):
    x, p = np.zeros(4), np.eye(4)
    states = np.empty((len(zs), 4))
    for t in range(len(zs)):
        x = f @ x
        p = f @ p @ f.T + q
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + r)
        x = x + gain @ (zs[t] - h @ x)
        p = (np.eye(4) - gain @ h) @ p
        states[t] = x
    return states


@program(lambda r, n: (r.standard_normal((n, 3)), 0.01), small=(20,), full=(10000,), wrt=0)
def attitude(rates, dt):
    """Integrates a gyroscope's readings by Rodrigues' formula."""
    rotation = np.eye(3)
    for w in rates:
        speed = np.linalg.norm(w)
        x, y, z = w / speed
        k = np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
        rotation = rotation @ (np.eye(3) + np.sin(speed * dt) * k + (1 - np.cos(speed * dt)) * (k @ k))
    return rotation @ np.array([1.0, 0.0, 0.0]) + rotation[0]


@program(lambda r, n: (r.random((n, 6)), r.random((6, 3))), small=(5,), full=(3000,), wrt=0)
def kinematics(angles, links):
    """Where a robot's hand is in each pose, by Denavit-Hartenberg matrices."""
    hands = np.empty((len(angles), 3))
    for i in range(len(angles)):
        t = np.eye(4)
        for j in range(len(links)):
            a, d, twist = links[j]
            c, s, ct, st = np.cos(angles[i, j]), np.sin(angles[i, j]), np.cos(twist), np.sin(twist)
            t = t @ np.array(
                [[c, -s * ct, s * st, a * c], [s, c * ct, -c * st, a * s], [0.0, st, ct, d], [0.0, 0.0, 0.0, 1.0]]
            )
        hands[i] = t[:3, 3]
    return hands


@program(lambda r, n: (r.random(3), np.array([0.1, 0.2, 1.0]), 0.05, n), small=(20,), full=(2500,), wrt=0)
def boris(v, field, dt, steps):
    """Pushes a charge through a magnetic bottle."""
    x = np.zeros(3)
    for _ in range(steps):
        t = 0.5 * dt * field * (1 + 0.01 * np.dot(x, x))
        s = 2 * t / (1 + np.dot(t, t))
        v = v + np.cross(v + np.cross(v, t), s)
        x += dt * v
    return x


@program(cell, small=(30, 4), full=(50000, 4), wrt=0)
def elman(w, xs):
    """The states of a recurrent network."""
    h = np.zeros(w.shape[0])
    states = np.empty_like(xs)
    for t in range(len(xs)):
        h = np.tanh(w @ h + xs[t])
        states[t] = h
    return states
