"""What compiling costs: the first call, a large graph, and a warm call that has almost nothing to compute."""

import numpy as np

from ..goals import Goal, Growth
from ..workload import Workload, normal
from . import fused
from .kernels import CHAIN, CROSS_ENTROPY, GELU, LAYER_NORM, SOFTMAX, STENCIL, gradient

_LINK = 10  # ops


def _long_program(library):
    """A link for each element of `links`. Their ops and constants are drawn, so no cache serves one for another."""
    xp = library.xp

    def f(x, links):
        rng, total = np.random.default_rng(0), x
        for _ in range(links.shape[0]):
            a, b, c = rng.uniform(0.25, 0.5, 3).tolist()
            first, second = ((xp.tanh, xp.sin, xp.cos, xp.abs)[place] for place in rng.choice(4, 2))
            y = first(x * a + b)
            centre = xp.mean(y) if rng.random() < 0.2 else xp.negative(y)
            x = second(y - centre) * c + y
            total = total + x * y
        return total

    return library.compile(f)


def _long(nodes, *goals):
    def inputs(shrink):
        return [normal(0, 1024), np.zeros(max(nodes // _LINK // shrink, 4), np.float32)]

    name = f"trace and compile {nodes} nodes"
    return Workload(name, _long_program, inputs, 2e-5, goals, peers=(), cancels=True, timed="cold")


def _squares(library):
    """One launch for each argument, since their sizes differ. CuPy's are its own ufuncs."""
    square = library.compile(lambda x: x * x) if library.name == "cupy.fuse" else lambda x: x * x
    f = lambda *arrays: [square(x) for x in arrays]
    return f if library.name == "cupy.fuse" else library.compile(f)


def _launches(count):
    return Workload(
        f"host time of {count} compiled launch{'es' * (count > 1)}",
        _squares,
        lambda shrink: [normal(0, 64 + 4 * each) for each in range(count)],
        1e-6,
        (Goal(1, "cupy", on="cuda"),),
        ("cupy", "cupy.fuse"),
        timed="host",
    )


WORKLOADS = [
    *(
        fused.workload(
            f"cold {kernel.name} 256K", kernel, 1 << 18, goals=(Goal(2, "jax"),), peers=("jax",), timed="cold"
        )
        for kernel in (CHAIN, SOFTMAX, *map(gradient, (GELU, LAYER_NORM, CROSS_ENTROPY, STENCIL)))
    ),
    Workload("tiny compiled call", CHAIN.program, lambda shrink: [normal(0, 4)], 1e-5, (Goal(1, "jax"),), ("jax",)),
    smaller := _long(1000),
    _long(10000, Growth(smaller.name, 12.5)),  # in proportion, with a quarter for noise
    _launches(1),
    _launches(8),
]
