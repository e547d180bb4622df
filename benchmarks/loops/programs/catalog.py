"""The list of programs, and how one is bound to a namespace."""

import dataclasses
import types
from collections.abc import Callable

import numpy

PROGRAMS = {}


def bind(function, np, wrap=lambda f: f):
    """A new copy of `function` and of its module's helpers, in which `np` is the given one. `wrap` decorates each."""
    scope = {**function.__globals__, "np": np}
    for name, f in function.__globals__.items():
        if isinstance(f, types.FunctionType) and f.__globals__ is function.__globals__:
            scope[name] = wrap(types.FunctionType(f.__code__, scope, name, f.__defaults__))
    return scope[function.__name__]


@dataclasses.dataclass(frozen=True)
class Program:
    name: str
    kind: str
    function: Callable
    make: Callable
    sizes: dict
    wrt: int | None  # The argument in which the first result is differentiable.

    def inputs(self, size):
        """New NumPy arguments, the same each time, for the size "small" or "full". The program may change them."""
        return self.make(numpy.random.default_rng(0), *self.sizes[size])

    def bind(self, np):
        return bind(self.function, np)

    def loss(self, np, function=None):
        """The sum of the squares of the first result, as a function that leaves its arguments alone."""
        function = function or self.bind(np)

        def loss(*args):
            result = function(*[a.copy() if hasattr(a, "shape") else a for a in args])
            return np.sum((result[0] if isinstance(result, tuple) else result) ** 2)

        return loss


def program(make, *, small, full, wrt=None):
    """Lists a function as a program, whose arguments are `make(rng, *small)` or `make(rng, *full)`."""

    def add(f):
        kind = f.__module__.rpartition(".")[2]
        PROGRAMS[f.__name__] = Program(f.__name__, kind, f, make, {"small": small, "full": full}, wrt)
        return f

    return add
