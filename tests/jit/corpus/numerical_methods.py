"""Solvers, factorisations and quadrature."""

import math
import warnings

import numpy

import gputensor as gt
import gputensor.numpy as np


def poisson_matrix(n):
    return 2.5 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


def attempt(f, *args, catch):
    try:
        return f(*args)
    except catch as error:
        return error


def newton_with_a_gradient(jit):
    def root(a):
        x = a
        while abs(x * x - a) > 1e-9:
            x = (x + a / x) / 2
        return x

    solve = jit(gt.value_and_grad(root))
    return [solve(np.array(a)) for a in (2.0, 1.0, 90.0)]


def conjugate_gradients(jit):
    @jit
    def solve(a, b, tolerance=1e-8, limit=20):
        x, r, p = np.zeros_like(b), b.copy(), b.copy()
        size = r @ r
        for iteration in range(limit):
            product = a @ p
            alpha = size / (p @ product)
            x += alpha * p
            r -= alpha * product
            size, previous = r @ r, size
            if math.sqrt(size) < tolerance:
                return x, iteration
            p = r + size / previous * p
        warnings.warn(f"no convergence in {limit} iterations", RuntimeWarning, stacklevel=1)
        return x, None

    a = poisson_matrix(5)
    return solve(a, np.ones(5)), solve(a, np.arange(5.0)), solve(a, np.arange(5.0), limit=2), solve(a, a[0], limit=2)


def bisection(jit):
    @jit
    def bisect(f, low, high):
        if f(low) * f(high) > 0:
            raise ValueError(f"no sign change between {low:.1f} and {high:.1f}")
        while high - low > 1e-3:
            middle = (low + high) / 2
            if f(low) * f(middle) <= 0:
                high = middle
            else:
                low = middle
        return low

    def f(x):
        return np.cos(x) - x

    return [attempt(bisect, f, np.float64(low), np.float64(2), catch=ValueError) for low in (0, 1, -1)]


def tridiagonal_solver(jit):
    @jit
    def thomas(lower, diagonal, upper, rhs):
        assert (diagonal != 0).all(), "the diagonal has a zero"
        diagonal = diagonal.copy()
        for i in range(1, len(rhs)):
            factor = lower[i - 1] / diagonal[i - 1]
            diagonal[i] -= factor * upper[i - 1]
            rhs[i] -= factor * rhs[i - 1]
        rhs[-1] /= diagonal[-1]
        for i in reversed(range(len(rhs) - 1)):
            rhs[i] = (rhs[i] - upper[i] * rhs[i + 1]) / diagonal[i]
        return rhs

    off, rhs = -np.ones(4), np.arange(5.0)
    return [attempt(thomas, off, np.full(5, d), off, rhs, catch=AssertionError) for d in (3.0, 0.0, 4.0)], rhs


def lu_with_pivoting(jit):
    @jit
    def factor(a):
        a, sign = a.copy(), 1
        for k in range(len(a) - 1):
            pivot = k + np.argmax(abs(a[k:, k]))
            if pivot != k:
                a[[k, pivot]] = a[[pivot, k]]
                sign = -sign
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        return a, sign

    return [factor(a) for a in np.random.default_rng(0).normal(size=(3, 4, 4))]


def cholesky_with_jitter(jit):
    retries = []

    @jit
    def factor(covariance):
        jitter = 0.0
        while True:
            try:
                return np.linalg.cholesky(covariance + jitter * np.eye(len(covariance)))
            except np.linalg.LinAlgError:
                jitter = max(10 * jitter, 0.03)
                retries.append(jitter)

    return [factor(np.array([[1.0, c], [c, 1.0]])) for c in (0.5, 1.2, 0.1)], retries


def definiteness_test(jit):
    @jit
    def is_positive_definite(a):
        try:
            np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return False
        return True

    return [is_positive_definite(sign * poisson_matrix(3)) for sign in (1, -1, 1)]


def power_iteration(jit):
    @jit
    def dominant(a, v, iterations):
        for _ in range(iterations):
            v = a @ v
            v /= np.linalg.norm(v)
        return v @ a @ v, v

    return [dominant(poisson_matrix(4), np.arange(4.0), n) for n in (0, 1, 3, 6, 3)]


def multigrid(jit):
    def cycle(u, f, h):
        for _ in range(2):
            u[1:-1] = (u[1:-1] + u[:-2] + u[2:] + h * h * f[1:-1]) / 3
        if len(u) > 3:
            residual = np.pad(f[1:-1] + np.diff(u, 2) / h**2, 1)
            correction = cycle(np.zeros(len(u) // 2 + 1), residual[::2], 2 * h)
            u[::2] += correction
            u[1::2] += (correction[1:] + correction[:-1]) / 2
        return u

    solve, u = jit(cycle), np.zeros(9)
    return [solve(u, np.ones(9), 0.125).copy() for _ in range(3)], u


def backtracking_line_search(jit):
    evaluations = 0

    def rosenbrock(x):
        nonlocal evaluations
        evaluations += 1
        return np.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    @jit
    def descend(x):
        value, slope = gt.value_and_grad(rosenbrock)(x)
        t = 1.0
        while not rosenbrock(x - t * slope) < value - 0.1 * t * (slope @ slope):
            t /= 2
        return x - t * slope, t

    x, sizes = np.array([-1.0, 0.7, 0.2]), []
    for _ in range(4):
        x, t = descend(x)
        sizes.append(t)
    return x, sizes, evaluations


def chebyshev_series(jit):
    coefficients = [1.0, 0.5]

    def polynomials(x):
        previous, current = np.ones_like(x), x
        while True:
            yield previous
            previous, current = current, 2 * x * current - previous

    @jit
    def evaluate(x):
        return sum(c * t for c, t in zip(coefficients, polynomials(x)))

    x, values = np.linspace(-1, 1, 5), []
    for c in 0.25, -0.125, 0.1:
        values.append(evaluate(x))
        coefficients.append(c)
    coefficients[0] = 0.0
    return values, evaluate(x)


def gaussian_quadrature(jit):
    @jit
    def integrate(f, a, b, *args, order=4, **kwargs):
        nodes, weights = numpy.polynomial.legendre.leggauss(order)
        x = np.asarray((b - a) / 2 * nodes + (a + b) / 2)
        return (b - a) / 2 * np.sum(weights * f(x, *args, **kwargs))

    def bell(x, centre=0.0, *, width=1.0):
        return np.exp(-(((x - centre) / width) ** 2))

    return integrate(bell, 0.0, 1.0), integrate(bell, 0.0, 2.0), integrate(bell, 0, 2, 0.5, order=6, width=2.0)


def kalman_filter(jit):
    class Filter:
        def __init__(self):
            self.x, self.p, self.noise, self.likelihood = np.zeros(2), np.eye(2), 0.5, 0.0
            self.f = np.array([[1.0, 1.0], [0.0, 1.0]])

        @jit
        def predict(self):
            self.x, self.p = self.f @ self.x, self.f @ self.p @ self.f.T + 0.01 * np.eye(2)

        @jit
        def observe(self, z):
            self.predict()
            if z is None or math.isnan(z):
                return
            error, variance = z - self.x[0], self.p[0, 0] + self.noise
            gain = self.p[:, 0] / variance
            self.x += gain * error
            self.p -= np.outer(gain, self.p[0])
            self.likelihood -= (math.log(2 * math.pi * variance) + error**2 / variance) / 2

    tracker = Filter()
    for z in 1.0, 2.1, None, math.nan, 5.2, 5.9:
        tracker.observe(z)
    return tracker


def implicit_step_with_scipy(jit):
    import scipy.linalg
    import scipy.optimize

    @jit
    def step(u, dt):
        u = np.asarray(scipy.linalg.solve(numpy.asarray(np.eye(4) + dt * poisson_matrix(4)), numpy.asarray(u)))
        shift = scipy.optimize.brentq(lambda c: float(np.tanh(u - c).sum()), -10, 10, xtol=1e-14)
        return u - shift

    u = np.array([0.0, 1.0, 4.0, 2.0])
    return [u := step(u, dt) for dt in (0.1, 0.1, 0.3)]


def mandelbrot(jit):
    @jit
    def escape_times(c, limit):
        z, times = np.zeros_like(c), np.zeros(c.shape, int)
        for _ in range(limit):
            inside = abs(z) < 2
            if not inside.any():
                break
            z[inside] = z[inside] ** 2 + c[inside]
            times[inside] += 1
        return times

    c = np.linspace(-1.9, 0.7, 4) + 1j * np.linspace(-1.1, 0.9, 3)[:, None]
    return escape_times(c, 5), escape_times(c + 3, 5), escape_times(c / 2, 5)
