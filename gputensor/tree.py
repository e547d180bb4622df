"""Nested tuples, lists, dicts and dataclasses of tensors. None is an empty container, and anything else is a leaf."""

from __future__ import annotations

import collections.abc as _abc
import itertools as _itertools

from ._api import manipulation as _manipulation
from ._api import operands as _operands
from ._core import containers as _containers
from ._core import dtypes as _dtypes
from ._core.containers import Tree as _Tree
from ._core.tensor import Tensor as _Tensor
from ._core.tensor import TensorLike as _TensorLike
from ._ops import basic as _basic

__all__ = ["leaves", "map", "ravel"]


def map(function: _abc.Callable[..., object], tree: _Tree, *others: _Tree) -> _Tree:
    """A container like `tree`, of the function's results on the leaves that the trees have in each place."""
    return _containers.map_leaves(function, tree, *others)


def leaves(tree: _Tree) -> list[_Tree]:
    """The leaves, depth first. A dict's come in the order of its keys' insertion."""
    return _containers.leaves(tree)


def ravel(tree: _Tree) -> tuple[_Tensor, _abc.Callable[[_TensorLike], _Tree]]:
    """Every leaf in one new vector, and the function that turns such a vector back into a container like `tree`."""
    device = _operands.device_of(*leaves(tree))
    tensors = [_operands.beside("ravel", leaf, device) for leaf in leaves(tree)]
    flat = _manipulation.concat(tensors, axis=None) if tensors else _basic.blank((0,), _dtypes.float64, device)
    outline, specs = map(lambda _: 0, tree), [(x.shape, x.dtype) for x in tensors]
    ends = list(_itertools.accumulate((x.size for x in tensors), initial=0))

    def unravel(vector: _TensorLike) -> _Tree:
        vector = vector if isinstance(vector, _Tensor) else _operands.beside("ravel", vector, device)
        if vector.shape != (ends[-1],):
            raise ValueError(f"ravel: expected a vector of {ends[-1]} elements, got shape {vector.shape}")
        pieces = (vector[start:stop] for start, stop in _itertools.pairwise(ends))
        rebuilt = [_basic.cast(piece, dtype).reshape(shape) for piece, (shape, dtype) in zip(pieces, specs)]
        return _containers.refilled(outline, rebuilt)

    return flat, unravel
