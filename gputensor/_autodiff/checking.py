"""Compares pullbacks with finite differences."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._api.conversion import asarray
from .._core import containers, dtypes
from .._core.backend import HostArray
from .._core.containers import Tree
from .._core.tensor import Tensor
from .transforms import vjp

_TOLERANCE = 1e-5
_STEPS = (1e-5, 1e-7, 1e-3)  # the best depends on the function; no step makes a wrong rule look right
_ROUNDING = 1e-14

Flat = Callable[..., list[Tensor]]


def _is_variable(leaf: object) -> bool:
    if isinstance(leaf, (Tensor, np.ndarray, np.generic)):
        return dtypes.is_inexact(leaf.dtype)
    return isinstance(leaf, (float, complex))


def _random_like(rng: np.random.Generator, x: Tensor) -> HostArray:
    values = rng.standard_normal((2, *x.shape))
    return np.asarray(values[0] + 1j * values[1] if x.dtype.kind == "c" else values[0])


def _products(weights: list[HostArray], values: list[HostArray]) -> HostArray:
    """The terms of a real inner product."""
    return np.concatenate([np.zeros(0), *[(np.conj(w) * v).real.ravel() for w, v in zip(weights, values)]])


def _check_order(f: Flat, point: list[Tensor], order: int, rng: np.random.Generator) -> Flat:
    """Checks the first derivative of `f`, and returns that derivative as a function to check in turn."""
    values = f(*[x.copy() for x in point])  # copies, since f may write to its arguments
    weights = [_random_like(rng, value) for value in values]

    def pulled(*arguments: Tensor) -> list[Tensor]:
        return list(vjp(f, *[x.copy() for x in arguments])[1](weights))

    def weighted(moved: int, offset: HostArray) -> HostArray:
        arguments = [
            asarray(x.numpy() + offset, device=x.device) if n == moved else x.copy() for n, x in enumerate(point)
        ]
        return _products(weights, [value.numpy() for value in f(*arguments)])

    # One argument at a time, so that a large slope cannot hide an error in a small one.
    for place, (x, slope) in enumerate(zip(point, pulled(*point))):
        direction = _random_like(rng, x)
        terms = _products([direction], [slope.numpy()])
        claimed, measured = terms.sum(), []
        for step in _STEPS:
            ahead, behind = weighted(place, step * direction), weighted(place, -step * direction)
            measured.append((ahead - behind).sum() / (2 * step))
            noise = _ROUNDING * (1 + np.linalg.norm(ahead)) / _STEPS[0]
            if abs(claimed - measured[-1]) <= _TOLERANCE * np.linalg.norm(terms) + noise < np.inf:
                break
        else:
            raise AssertionError(
                f"the derivative of order {order} is wrong for floating-point argument {place}: along a random "
                f"direction the rules give {claimed:.10g}, and finite differences {measured[0]:.10g}"
            )
    return pulled


def check(f: Callable[..., Tree], args: tuple[Tree, ...], order: int) -> None:
    leaves = containers.leaves(args)
    places = [place for place, leaf in enumerate(leaves) if _is_variable(leaf)]
    if not places:
        raise ValueError("check_grads: there is no floating-point argument to differentiate with respect to")
    point = [asarray(leaves[place]) for place in places]
    point = [asarray(x, dtype=dtypes.promote(x.dtype, dtypes.float64)) for x in point]

    def flat(*variables: Tensor) -> list[Tensor]:
        given = dict(zip(places, variables))
        results = f(*containers.refilled(args, [given.get(place, leaf) for place, leaf in enumerate(leaves)]))
        return [asarray(result) for result in containers.leaves(results) if _is_variable(result)]

    rng = np.random.default_rng(0)
    checked: Flat = flat
    for level in range(1, order + 1):
        checked = _check_order(checked, point, level, rng)
