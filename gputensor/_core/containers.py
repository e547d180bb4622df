"""Nested tuples, lists, dicts and dataclasses. None is an empty container, and anything else is a leaf."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeAlias

Tree: TypeAlias = Any  # a leaf or a container of trees, which no static type can say of dataclasses
P = ParamSpec("P")  # the parameters of a user's function, which its transforms keep
_Kinds: TypeAlias = type | tuple[type, ...]


def children(tree: Tree, stop: _Kinds = ()) -> dict[Any, Tree] | None:
    """None for a leaf, which an instance of `stop` also is."""
    if isinstance(tree, stop):
        return None
    if isinstance(tree, (tuple, list)):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return {} if tree is None else None


def rebuilt(like: Tree, children: dict[Any, Tree]) -> Tree:
    if isinstance(like, (tuple, list)):
        return like._make(children.values()) if hasattr(like, "_make") else type(like)(children.values())
    result = copy.copy(like)  # keeps a subclass's extras, and runs no __post_init__ on a gradient
    for key, child in children.items():
        if isinstance(like, dict):
            result[key] = child
        else:
            object.__setattr__(result, key, child)
    return result


def map_leaves(function: Callable[..., object], tree: Tree, *others: Tree, stop: _Kinds = (), path: str = "") -> Tree:
    """A container like `tree`, of the function's results on the leaves that the trees have in each place."""
    own = children(tree, stop)
    if own is None:
        return function(tree, *others)
    matching = [children(other) for other in others]
    for other, theirs in zip(others, matching):
        if theirs is None or theirs.keys() != own.keys():
            raise ValueError(f"the containers differ{path and ' at '}{path}: {_outline(tree)} and {_outline(other)}")
    results = {
        key: map_leaves(function, child, *[each[key] for each in matching if each], stop=stop, path=f"{path}[{key!r}]")
        for key, child in own.items()
    }
    return rebuilt(tree, results)


def _outline(tree: Tree) -> str:
    own = children(tree)
    return f"a {type(tree).__name__}" + (f" with the keys {list(own)}" if own else "")


def leaves(tree: Tree, stop: _Kinds = ()) -> list[Any]:
    own = children(tree, stop)
    return [tree] if own is None else [leaf for child in own.values() for leaf in leaves(child, stop)]


def refilled(like: Tree, values: Iterable[object]) -> Tree:
    """A container like this one, with these leaves in order."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), like)
