"""Python's own features, around a little arithmetic."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import pickle
import time

import numpy

import gputensor as gt
import gputensor.numpy as np

CALLS = 0
SCALE = 1.0


def scaled(x):
    return SCALE * x


def counter_in_a_dict(jit):
    state = {"w": np.ones(2)}

    @jit
    def bump():
        state["w"] = state["w"] + 1
        return state["w"]

    return [bump() for _ in range(3)], state


def globals_and_nested_compilation(jit):
    global CALLS, SCALE
    CALLS, SCALE = 0, 1.0
    inner = jit(scaled)

    @jit
    def outer(x):
        global CALLS
        CALLS += 1
        return inner(x) + CALLS

    results = []
    for scale in 1.0, 1.0, 2.0, 3, np.array([1.0, -1.0]):
        SCALE = scale
        results.append(outer(np.arange(2)))
    return results, CALLS


def closures_with_their_own_cells(jit):
    def averager(decay):
        average = None

        @jit
        def update(x):
            nonlocal average
            average = x if average is None else decay * average + (1 - decay) * x
            return average

        return update

    fast, slow = averager(0.5), averager(0.9)
    return [(fast(x), slow(x)) for x in np.arange(8.0).reshape(4, 2)]


def decorators_and_caches(jit):
    def counted(f):
        @functools.wraps(f)
        def wrapper(*args, **kwargs):
            wrapper.calls += 1
            return f(*args, **kwargs)

        wrapper.calls = 0
        return wrapper

    @functools.cache
    def taper(n):
        print("building a taper of", n)
        return np.hanning(n)

    @counted
    def blend(*signals, gain=1.0, **offsets):
        return gain * functools.reduce(np.add, signals) * taper(len(signals[0])) + sum(offsets.values())

    fast, x = jit(blend), np.arange(4.0)
    return fast(x), fast(x), fast(x, x, gain=2.0, bias=0.5), fast(x[:3]), blend.calls, taper.cache_info()


def static_arguments(jit):
    @jit(static_argnames=("order", "axis"))
    def norm(x, order=2.0, axis=None):
        if order == np.inf:
            return abs(x).max(axis)
        return (abs(x) ** order).sum(axis) ** (1 / order)

    x = np.arange(6.0).reshape(2, 3)
    return norm(x), norm(x, 1.0, axis=0), norm(x, order=np.inf), norm(-x)


def clocks_and_fresh_entropy(jit):
    ticket = itertools.count(10)

    @jit
    def stamp(x):
        return x + next(ticket), time.perf_counter_ns(), time.time(), gt.random.default_rng().random(2)

    start = time.time()
    values, ticks, times, noise = zip(*(stamp(np.zeros(2)) for _ in range(4)))
    return values, len(set(ticks)), times[-1] > times[0] >= start, len({tuple(n.tolist()) for n in noise})


def dispatch_on_argument_types(jit):
    @jit
    def shift(a, h):
        if isinstance(a, numpy.ndarray):
            a = np.asarray(a) * 10
        if type(h) is float:
            whole, fraction = divmod(h, 2)
            return a + whole * fraction + {0.5: 7}.get(h, 0)
        return a - h

    return [shift(a, h) for a in (np.ones(2), numpy.ones(2)) for h in (0.5, 4.5, 3)]


def real_numpy_in_and_out(jit):
    @jit
    def normalise(a):
        a -= a.mean()
        return a / numpy.linalg.norm(a), a.max()

    a = numpy.array([1.0, 2.0, 6.0])
    return normalise(a), normalise(a[:2]), a


def bounds_check_by_indexing(jit):
    @jit
    def contains(x, i):
        try:
            x[i]
            gt.synchronize()
        except IndexError:
            return False
        else:
            return True

    return [contains(np.ones(3), i) for i in (1, 5, np.array([1]), np.array([5]), np.array([2]))]


def failure_after_a_write(jit):
    class Diverged(Exception):
        def __init__(self, step):
            super().__init__(f"diverged at step {step}")
            self.step = step

    u, events = np.ones(2), []

    @jit
    def grow(step):
        try:
            u[:] *= 3
            events.append("grown")
            if u.max() > 20:
                raise Diverged(step)
            u[0] += 1
        finally:
            events.append(f"left {step}")

    for step in range(5):
        try:
            grow(step)
        except Diverged as error:
            events += [error, u.copy()]
            u[:] = 1
    return u, events


def context_managers(jit):
    options, depth = {"gain": 1.0}, []

    @contextlib.contextmanager
    def override(**changes):
        saved = dict(options)
        options.update(changes)
        try:
            yield
        finally:
            options.update(saved)

    class Scope:
        def __enter__(self):
            depth.append(len(depth))

        def __exit__(self, *error):
            depth.append(-1)

    @jit
    def amplify(x):
        with Scope(), override(gain=4.0), np.errstate(divide="ignore"):
            loud = options["gain"] / x
        return loud + options["gain"]

    first = amplify(np.arange(3.0))
    options["gain"] = 2.0
    return first, amplify(np.arange(3.0)), options, depth


def operator_overloading(jit):
    @dataclasses.dataclass(frozen=True)
    class Dual:
        value: np.ndarray
        slope: np.ndarray | float = 0.0

        @classmethod
        def lift(cls, x):
            return x if isinstance(x, cls) else cls(x)

        def __add__(self, other):
            other = self.lift(other)
            return Dual(self.value + other.value, self.slope + other.slope)

        def __mul__(self, other):
            other = self.lift(other)
            return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

        __rmul__ = __mul__

    @jit
    def cubic(x):
        y = x * x * x + 2 * x + 1
        return dataclasses.replace(y, value=-y.value)

    return [cubic(Dual(np.arange(3.0) + shift, 1.0)) for shift in range(3)]


def pipeline_of_commands(jit):
    @jit
    def apply(x, commands):
        for command in commands:
            match command:
                case ("scale", float(factor)):
                    x = x * factor
                case {"clip": [low, high]} if low < high:
                    x = x.clip(low, high)
                case str(name):
                    x = getattr(np, name)(x)
        return x

    commands, x = [("scale", 2.0), "tanh"], np.linspace(-1, 1, 4)
    first = apply(x, commands)
    commands.append({"clip": [-0.5, 0.7]})
    return first, apply(x, commands), apply(x, []) is x


def lazy_attributes(jit):
    class Config(dict):
        __getattr__ = dict.__getitem__

    class Mesh:
        def __init__(self, config):
            self.config = config

        @functools.cached_property
        def points(self):
            print("meshing")
            return np.linspace(0, self.config.length, 4)

    @jit
    def mode(mesh):
        if not hasattr(mesh, "uses"):
            mesh.uses = 0
        mesh.uses += 1
        return np.sin(mesh.config.k * mesh.points)

    mesh = Mesh(Config(length=1.0, k=2.0))
    results = [mode(mesh), mode(mesh)]
    mesh.config.update(length=2.0, k=3.0)
    results.append(mode(mesh))
    del mesh.points
    return results, mode(mesh), mesh.uses


def a_generator_of_frames(jit):
    @jit
    def frames(u, count):
        for i in range(count):
            u *= 0.5
            yield i, u.sum()

    u, seen = np.ones(3), []
    for frame in itertools.chain(frames(u, 2), frames(u, 2)):
        seen.append(frame)
        u += 1
    return seen, u


def progress_messages(jit):
    @jit
    def relax(u, step):
        print("step", step, end=": ")
        before = u.sum()
        u[1:] = (u[1:] + u[:-1]) / 2
        print(u, f"{before = :.2f}, change {u.sum() - before:+.2f}")

    u = np.array([8.0, 0.0, 4.0])
    for step in range(4):
        relax(u, step)
    return u


def a_function_with_no_source(jit):
    namespace = {"np": np, "rate": 0.5, "trail": []}
    exec("def decay(x):\n    trail.append(x.sum())\n    return x * rate if x.sum() > 1 else -x", namespace)
    decay, x = jit(namespace["decay"]), np.ones(3)
    for rate in 0.5, 0.25, 0.25, 2.0:
        namespace["rate"] = rate
        x = decay(x)
    return x, namespace["trail"]


def copied_and_pickled(jit):
    global SCALE
    SCALE = 2.0
    f, x = jit(scaled), np.arange(3.0)
    first = f(x)
    copies = copy.deepcopy(f), pickle.loads(pickle.dumps(f))
    SCALE = 5.0
    return first, [g(x) for g in copies]
