"""Checks for users' own gradient rules and models."""

from __future__ import annotations

from collections.abc import Callable as _Callable
from collections.abc import Sequence as _Sequence

from ._autodiff.checking import check as _check
from ._core.containers import Tree as _Tree

__all__ = ["check_grads"]


def check_grads(f: _Callable[..., _Tree], args: _Sequence[_Tree], order: int = 2) -> None:
    """Raises `AssertionError` unless the derivatives of `f` at `args`, up to `order`, match finite differences.

    Floating-point arguments, in any nested containers, are converted to double precision and moved
    along random directions, which are the same on every run. Other arguments stay as they are. A
    rule that is wrong by a part in 100,000 fails, unless `f` loses so many digits that it cannot be seen.
    """
    if order < 1:
        raise ValueError(f"check_grads: order must be at least 1, got {order}")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"check_grads: args must be a tuple or list of arguments, not {type(args).__name__}")
    _check(f, tuple(args), order)
