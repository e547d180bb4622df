"""Nested tuples, lists, dicts, dataclasses and registered classes of tensors.

None is an empty container, and anything else is a leaf. An instance's static fields are no part of the tree: those that
hold functions, dtypes, devices, enums or generators, those annotated as `int`, `bool` or `str`, and those named to
`register`.
"""

from __future__ import annotations

import collections.abc as _abc
import itertools as _itertools
import typing as _typing

from ._api import manipulation as _manipulation
from ._api import operands as _operands
from ._core import containers as _containers
from ._core import dtypes as _dtypes
from ._core import fields as _fields
from ._core.containers import Tree as _Tree
from ._core.tensor import Tensor as _Tensor
from ._core.tensor import TensorLike as _TensorLike
from ._ops import basic as _basic

__all__ = ["leaves", "map", "ravel", "register"]

_Class = _typing.TypeVar("_Class", bound=type)


@_typing.overload
def register(cls: _Class, *, static: str | _abc.Iterable[str] = ...) -> _Class: ...
@_typing.overload
def register(*, static: str | _abc.Iterable[str] = ...) -> _abc.Callable[[_Class], _Class]: ...
def register(
    cls: _Class | None = None, *, static: str | _abc.Iterable[str] = ()
) -> _Class | _abc.Callable[[_Class], _Class]:
    """Makes a class and its subclasses containers of their attributes. Without `cls`, it gives a decorator.

    Args:
        static: The names of attributes that are no part of the tree. A dataclass needs registering only for these.
    """
    if cls is None:
        return lambda cls: register(cls, static=static)
    _fields.register(cls, (static,) if isinstance(static, str) else static)
    return cls


def map(function: _abc.Callable[..., object], tree: _Tree, *others: _Tree) -> _Tree:
    """A container like `tree`, of the function's results on the leaves that the trees have in each place.

    It has the static fields of `tree`. The numbers and strings among those must be the same in the other trees.
    """
    return _containers.map_leaves(function, tree, *others, compare=_containers.check_alike)


def leaves(tree: _Tree) -> list[_Tree]:
    """The leaves, depth first. A dict's come in the order of its keys' insertion."""
    return _containers.leaves(tree)


def ravel(tree: _Tree) -> tuple[_Tensor, _abc.Callable[[_TensorLike], _Tree]]:
    """Every leaf in one new vector, and the function that turns such a vector back into a container like `tree`."""
    device = _operands.device_of(*leaves(tree))
    tensors = [_operands.beside("ravel", leaf, device) for leaf in leaves(tree)]
    flat = _manipulation.concat(tensors, axis=None) if tensors else _basic.blank((0,), _dtypes.float64, device)
    outline, specs = map(lambda _: ..., tree), [(x.shape, x.dtype) for x in tensors]
    ends = list(_itertools.accumulate((x.size for x in tensors), initial=0))

    def unravel(vector: _TensorLike) -> _Tree:
        vector = vector if isinstance(vector, _Tensor) else _operands.beside("ravel", vector, device)
        if vector.shape != (ends[-1],):
            raise ValueError(f"ravel: expected a vector of {ends[-1]} elements, got shape {vector.shape}")
        pieces = (vector[start:stop] for start, stop in _itertools.pairwise(ends))
        rebuilt = [_basic.cast(piece, dtype).reshape(shape) for piece, (shape, dtype) in zip(pieces, specs)]
        return _containers.refilled(outline, rebuilt)

    return flat, unravel
