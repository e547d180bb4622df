"""Nested tuples, lists, dicts, dataclasses and registered classes. None is an empty container, and all else a leaf."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeAlias

from . import fields
from .fields import Rule
from .symbolic import Surrogate

Tree: TypeAlias = Any  # a leaf or a container of trees, which no static type can say of dataclasses
P = ParamSpec("P")  # the parameters of a user's function, which its transforms keep
_Kinds: TypeAlias = type | tuple[type, ...]

CURE = "If it is a field of a class, make it static with gputensor.tree.register(cls, static=[name])"


def children(tree: Tree, stop: _Kinds = (), static: Rule = fields.inferred) -> dict[Any, Tree] | None:
    """None for a leaf, which an instance of `stop` also is. An instance's static fields are left out."""
    if isinstance(tree, stop):
        return None
    if isinstance(tree, (tuple, list)):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    if (layout := fields.layout_of(type(tree))) is None:
        return {} if tree is None else None
    found = {name: getattr(tree, name) for name in layout.names}
    if layout.is_open:
        found.update(vars(tree))
    return {name: value for name, value in found.items() if not static(layout, name, value)}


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


def map_leaves(
    function: Callable[..., object],
    tree: Tree,
    *others: Tree,
    stop: _Kinds = (),
    static: Rule = fields.inferred,
    compare: Callable[[str, object, object], None] | None = None,
    path: str = "",
) -> Tree:
    """A container like `tree`, of the function's results on the leaves that the trees have in each place.

    It has the static fields of `tree`. `compare` is given the path of each, its value, and another tree's.
    """
    own = children(tree, stop, static)
    if own is None:
        return function(tree, *others)
    matching = [_matching(tree, own, other, compare, path) for other in others]
    results = {}
    for key, child in own.items():
        theirs, place = [each[key] for each in matching], f"{path}[{key!r}]"
        results[key] = map_leaves(function, child, *theirs, stop=stop, static=static, compare=compare, path=place)
    return rebuilt(tree, results)


def _matching(
    tree: Tree, own: dict[Any, Tree], other: Tree, compare: Callable[[str, object, object], None] | None, path: str
) -> dict[Any, Tree]:
    """What another tree has under each key. A dict may stand for an instance, with or without its static fields."""
    theirs = children(other, static=fields.never)
    if theirs is not None and theirs.keys() == own.keys():
        return theirs
    whole, needed = children(tree, static=fields.never) or {}, children(other) or {}
    if theirs is None or any(key not in theirs for key in own) or any(key not in whole for key in needed):
        raise ValueError(f"the containers differ{path and ' at '}{path}: {_outline(tree)} and {_outline(other)}")
    for key in whole:
        if compare is not None and key not in own and key in theirs:
            compare(f"{path}[{key!r}]", whole[key], theirs[key])
    return theirs


def check_alike(path: str, first: object, second: object) -> None:
    """Refuses static numbers and strings that differ, at any depth. Two functions or objects may well be alike."""
    ours, theirs = leaves(first, static=fields.never), leaves(second, static=fields.never)
    plain = (bool, int, float, str)
    if len(ours) != len(theirs) or any(type(a) in plain and type(b) in plain and a != b for a, b in zip(ours, theirs)):
        raise ValueError(f"the static fields at {path} differ: {first!r} and {second!r}")


def check_same(path: str, first: object, second: object) -> None:
    """Refuses any difference, for code that was traced with the first. An array must be the very one."""
    ours, theirs = (
        [x._original() if isinstance(x, Surrogate) else x for x in leaves(each, static=fields.never)]
        for each in (first, second)
    )
    if len(ours) != len(theirs):
        raise ValueError(f"the static fields at {path} differ: they hold {len(ours)} and {len(theirs)} values")
    for a, b in zip(ours, theirs):
        if a is not b and (any(isinstance(x, Surrogate) or hasattr(x, "__dlpack__") for x in (a, b)) or a != b):
            shown = [repr(x) if isinstance(x, (int, float, str)) else f"a {fields.kind_of(x).__name__}" for x in (a, b)]
            raise ValueError(f"the static fields at {path} differ: {shown[0]} and {shown[1]}")


def _outline(tree: Tree) -> str:
    own = children(tree)
    return f"a {type(tree).__name__}" + (f" with the keys {list(own)}" if own else "")


def leaves(tree: Tree, stop: _Kinds = (), static: Rule = fields.inferred) -> list[Any]:
    own = children(tree, stop, static)
    return [tree] if own is None else [leaf for child in own.values() for leaf in leaves(child, stop, static)]


def bare(tree: Tree) -> Tree:
    """With a dict of its children in place of each instance, so that it has no static fields and can hold anything."""
    if tree is None or (own := children(tree)) is None:
        return tree
    parts = {key: bare(child) for key, child in own.items()}
    return rebuilt(tree, parts) if isinstance(tree, (tuple, list, dict)) else parts


def refilled(like: Tree, values: Iterable[object]) -> Tree:
    """A container like this one, with these leaves in order."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), like)
