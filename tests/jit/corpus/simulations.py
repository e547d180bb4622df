"""Simulations that keep their state on objects, in dicts and in globals."""

import enum
import logging
import math
import random
from collections import namedtuple
from dataclasses import dataclass, field

import numpy

import gputensor as gt
import gputensor.numpy as np

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)
GRAVITY = 9.81


def forced_growth(jit):
    class Simulation:
        def __init__(self):
            self.u, self.t, self.dt = np.ones(3), 0.0, 0.1

        @jit
        def step(self):
            self.u += self.dt * self.t
            self.t += self.dt

    first, second = Simulation(), Simulation()
    for _ in range(10):
        first.step()
    second.dt = 0.5
    second.step()
    second.step()
    return first, second


def heat_equation(jit):
    @dataclass
    class Plate:
        u: np.ndarray
        alpha: float = 0.1
        dx: float = 0.5
        steps: int = 0
        means: list = field(default_factory=list)

        @property
        def dt(self):
            return 0.2 * self.dx**2 / max(self.alpha, 0.15)

        @jit
        def step(self):
            u = self.u
            laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            u[1:-1, 1:-1] += self.alpha * self.dt / self.dx**2 * laplacian
            self.steps += 1
            self.means.append(u.mean())
            return self

    plate = Plate(np.zeros((6, 6)))
    plate.u[0] = 100
    for alpha in 0.1, 0.1, 0.12, 0.3, 0.3:
        plate.alpha = alpha
        returned = plate.step()
    return plate, returned


def wave_with_rotating_buffers(jit):
    class Rope:
        __slots__ = ("current", "following", "previous", "t")

        def __init__(self, n):
            self.current = np.sin(np.linspace(0, np.pi, n))
            self.previous, self.following, self.t = self.current.copy(), np.zeros(n), 0.0

    @jit
    def advance(rope, courant=0.5):
        u = rope.current
        rope.following[1:-1] = 2 * u[1:-1] - rope.previous[1:-1] + courant**2 * np.diff(u, 2)
        rope.following[0] = 0.1 * math.sin(2 * math.pi * rope.t)
        rope.previous, rope.current, rope.following = u, rope.following, rope.previous
        rope.t += 0.05
        return rope.current

    rope = Rope(9)
    return [advance(rope) for _ in range(5)], rope


def n_body(jit):
    Bodies = namedtuple("Bodies", "position velocity mass")

    def acceleration(position, mass, softening):
        offset = position[None] - position[:, None]
        distance = np.sqrt((offset**2).sum(-1) + softening**2)
        np.fill_diagonal(distance, np.inf)
        return (mass[None, :, None] * offset / distance[..., None] ** 3).sum(1)

    @jit
    def leapfrog(bodies, dt, *, softening=0.1):
        half = bodies.velocity + dt / 2 * acceleration(bodies.position, bodies.mass, softening)
        position = bodies.position + dt * half
        velocity = half + dt / 2 * acceleration(position, bodies.mass, softening)
        return bodies._replace(position=position, velocity=velocity)

    rng = np.random.default_rng(0)
    start = bodies = Bodies(rng.normal(size=(4, 3)), np.zeros((4, 3)), rng.uniform(1, 2, 4))
    for dt in 0.01, 0.01, 0.02:
        bodies = leapfrog(bodies, dt)
    return start, leapfrog(bodies, 0.01, softening=0.5)


def pendulum_on_other_planets(jit):
    global GRAVITY

    class Pendulum:
        length = 2.0

        def rate(self, y):
            angle, speed = y
            return np.array([speed, -GRAVITY / self.length * np.sin(angle)])

    class Damped(Pendulum):
        def rate(self, y):
            rate = super().rate(y)
            rate[1] -= 0.3 * y[1]
            return rate

    @jit
    def rk4(system, y, h):
        k1 = system.rate(y)
        k2 = system.rate(y + h / 2 * k1)
        k3 = system.rate(y + h / 2 * k2)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + system.rate(y + h * k3))

    system, path = Damped(), [np.array([1.0, 0.0])]
    for gravity, length in (9.81, 2.0), (1.62, 2.0), (1.62, 0.5):
        GRAVITY, Pendulum.length = gravity, length
        path.append(rk4(system, path[-1], 0.1))
    return path, rk4(Pendulum(), path[-1], 0.1)


def bouncing_particles(jit):
    state = {"x": np.linspace(0.1, 0.9, 6), "v": np.linspace(-2.1, 1.7, 6), "bounces": 0}

    @jit
    def step(dt):
        x, v = state["x"], state["v"]
        x += dt * v
        outside = (x < 0) | (x > 1)
        v[outside] *= -0.9
        x[x < 0] *= -1
        x[x > 1] = 2 - x[x > 1]
        state["bounces"] += outside.sum()

    for _ in range(6):
        step(0.13)
    return state


def advection_with_boundaries(jit):
    class Boundary(enum.Enum):
        PERIODIC = enum.auto()
        FIXED = enum.auto()
        OPEN = enum.auto()

    settings = {"cfl": 0.4}

    @jit
    def step(u):
        new = u - settings["cfl"] * (u - np.roll(u, 1))
        match settings["boundary"]:
            case Boundary.FIXED:
                new[0] = settings.get("inflow", 1.0)
            case Boundary.OPEN:
                new[0] = new[1]
        return new

    frames = [np.arange(6.0)]
    for boundary in [*Boundary, Boundary.FIXED]:
        settings["boundary"] = boundary
        frames.append(step(frames[-1]))
    settings["inflow"] = 3.0
    return frames, step(frames[-1])


def burgers_with_adaptive_step(jit):
    class Solver:
        def __init__(self):
            self.u, self.t, self.dx = 1.5 + np.sin(np.linspace(0, 6, 12)), 0.0, 0.5

        @jit
        def run_until(self, end):
            steps = 0
            while self.t < end - 1e-9:
                dt = min(0.5 * self.dx / abs(self.u).max(), end - self.t)
                flux = self.u**2 / 2
                self.u = self.u - dt / self.dx * (flux - np.roll(flux, 1))
                self.t += dt
                steps += 1
            return steps

    solver = Solver()
    return [solver.run_until(end) for end in (0.25, 0.7, 0.7, 1.0)], solver


def game_of_life(jit):
    @jit
    def generation(board):
        shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        neighbours = sum(np.roll(board, shift, (0, 1)) for shift in shifts)
        board[...] = (neighbours == 3) | (board == 1) & (neighbours == 2)
        return int(board.sum())

    board = np.zeros((6, 6), np.int32)
    board[1, 2] = board[2, 3] = board[3, 1:4] = board[5, 5] = 1
    return [generation(board) for _ in range(4)], board


def ising_metropolis(jit):
    random.seed(3)
    spins, accepted = np.ones((4, 4)), 0

    @jit
    def sweep(beta):
        nonlocal accepted
        for _ in range(4):
            i, j = random.randrange(4), random.randrange(4)
            around = spins[i - 1, j] + spins[(i + 1) % 4, j] + spins[i, j - 1] + spins[i, (j + 1) % 4]
            cost = 2 * spins[i, j] * around
            if cost <= 0 or random.random() < math.exp(-beta * cost):
                spins[i, j] *= -1
                accepted += 1
        return spins.mean()

    return [sweep(beta) for beta in (0.1, 0.1, 0.2, 0.4)], spins, accepted, random.random()


def langevin_dynamics(jit):
    rng = gt.random.default_rng(1)
    force = gt.grad(lambda x: -np.sum((x**2 - 1) ** 2))

    @jit
    def step(x, temperature, dt=0.01):
        return x + dt * force(x) + math.sqrt(2 * temperature * dt) * rng.standard_normal(x.shape)

    x = np.zeros(5)
    for i in range(5):
        x = step(x, 0.9**i)
    return x, rng.random(2)


def option_pricing(jit):
    np.random.seed(7)

    @jit
    def price(spot, strike, rate=0.03, volatility=0.2):
        shocks = np.random.standard_normal((16, 4))
        paths = spot * np.exp(np.cumsum((rate - volatility**2 / 2) / 4 + volatility / 2 * shocks, axis=1))
        return math.exp(-rate) * np.maximum(paths[:, -1] - strike, 0).mean()

    return [price(100.0, strike) for strike in (90.0, 90.0, 110.0)], numpy.random.rand()


def epidemic_with_lockdown(jit):
    model = {"s": np.array([990.0, 500.0]), "i": np.array([10.0, 1.0]), "beta": 0.9, "day": 0, "locked": False}

    @jit
    def day(model):
        infections = model["beta"] * model["s"] * model["i"] / 1000
        model["s"] = model["s"] - infections
        model["i"] = 0.9 * model["i"] + infections
        model["day"] += 1
        if not model["locked"] and model["i"].sum() > 40:
            model.update(locked=True, beta=model["beta"] / 3)
            log.warning("lockdown on day %d with %.1f cases", model["day"], model["i"].sum())

    for _ in range(6):
        day(model)
    return model


def split_step_schrodinger(jit):
    x = np.linspace(-4, 4, 16, endpoint=False)
    potential = numpy.zeros(16)

    @jit
    def evolve(psi, dt):
        k = 2 * np.pi * np.fft.fftfreq(len(psi), 0.5)
        psi = np.fft.ifft(np.exp(-0.5j * dt * k**2) * np.fft.fft(psi))
        return psi * np.exp(-1j * dt * potential)

    psi = np.exp(-(x**2)) + 0j
    for depth in 0.0, 1.0, 2.0:
        potential[:] = depth * numpy.linspace(-1, 1, 16) ** 2
        psi = evolve(psi, 0.1)
    return psi
