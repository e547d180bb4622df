"""The explicit heat solver of `examples/heat_source.py`, and the gradient of a misfit through it."""

import math

import gputensor as gt

from ..workload import Workload, normal

SIDE, STEPS = 512, 32


def _gain(u, heat):
    return 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]) + heat


def _steps(source):
    return max(STEPS * source.shape[0] // SIDE, 3)


def _solver(library):
    """Edges are held at zero. Eager libraries and gputensor update in place; the other compilers prefer padding."""
    xp = library.xp
    if library.name == "jax":
        import jax

        def repeat(u, heat, steps):
            return jax.lax.fori_loop(0, steps, lambda _, u: xp.pad(u[1:-1, 1:-1] + _gain(u, heat), 1), u)

    elif library.name == "torch.compile":  # it has no loops, and takes very long over one that is unrolled
        step = library.compile(lambda u, heat: xp.nn.functional.pad(u[1:-1, 1:-1] + _gain(u, heat), (1, 1, 1, 1)))

        def repeat(u, heat, steps):
            for _ in range(steps):
                u = step(u, heat)
            return u

    else:

        def repeat(u, heat, steps):
            inside = u[1:-1, 1:-1]
            for _ in range(steps):
                inside += _gain(u, heat)
            return u

    return lambda source: repeat(xp.zeros_like(source), source[1:-1, 1:-1] / _steps(source), _steps(source))


def _whole(library, f):
    return f if library.name == "torch.compile" else library.compile(f)


def _gradient(library):
    solve = _solver(library)

    def misfit(source, readings):
        return ((solve(source) - readings) ** 2).sum()

    def by_hand(source, readings):  # the solver is linear, and its own adjoint
        residual = solve(source) - readings
        return (residual**2).sum(), solve(2 * residual)

    def by_torch(source, readings):
        value = misfit(source.requires_grad_(), readings)
        return value, *library.xp.autograd.grad(value, source)

    if library.package == "jax":
        import jax

        return library.compile(jax.value_and_grad(misfit))
    return _whole(library, {"gputensor": gt.value_and_grad(misfit), "torch": by_torch}.get(library.package, by_hand))


def _plates(count):
    return lambda shrink: [normal(seed, (SIDE // math.isqrt(shrink),) * 2) for seed in range(count)]


_PEERS = ("numpy", "torch", "torch.compile", "jax", "cupy")
WORKLOADS = [
    Workload(
        "heat solver", lambda library: _whole(library, _solver(library)), _plates(1), 2e-5, peers=_PEERS, cancels=True
    ),
    Workload("heat solver gradient", _gradient, _plates(2), 2e-5, peers=_PEERS, cancels=True),
]
