"""Limits on the size of gradients."""

from __future__ import annotations

from .._api import elementwise, statistical
from .._core import containers, dtypes
from .._core.containers import Tree
from .._core.tensor import Tensor
from .._ops import basic
from .transforms import as_tensor

_SLACK = 1e-6  # PyTorch's, so that its runs can be repeated


def _gradient(leaf: object) -> Tensor:
    x = as_tensor("clip_by_norm", "gradients", leaf)
    if not dtypes.is_inexact(x.dtype):
        raise TypeError(f"clip_by_norm: gradients must be floating-point, not {x.dtype}. {containers.CURE}")
    return x


def _sum_of_squares(x: Tensor) -> Tensor:
    """In float64, since a gradient that has exploded would overflow its own dtype."""
    size = basic.cast(abs(x) if x.dtype.kind == "c" else x, dtypes.float64)
    return statistical.sum(size * size)


def clip_by_norm(grads: Tree, max_norm: float) -> Tree:
    """New gradients in a container like `grads`, scaled down if the 2-norm of all of them together exceeds `max_norm`.

    Each is multiplied by `min(1, max_norm / (norm + 1e-6))`. Nothing waits for the device.
    """
    if not max_norm >= 0:
        raise ValueError(f"clip_by_norm: max_norm must be at least 0, got {max_norm}")
    grads = containers.map_leaves(_gradient, grads)
    if not (parts := [_sum_of_squares(x) for x in containers.leaves(grads)]):
        return grads
    total = sum((part.to_device(parts[0].device) for part in parts[1:]), parts[0])
    factor = elementwise.minimum(max_norm / (elementwise.sqrt(total) + _SLACK), 1)

    def scaled(x: Tensor) -> Tensor:
        wide = dtypes.widened(x.dtype)
        return basic.cast(basic.cast(x, wide) * basic.cast(factor.to_device(x.device), wide), x.dtype)._mark_scalar()

    return containers.map_leaves(scaled, grads)
