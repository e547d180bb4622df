"""Containers and instances as their parts, seen through the heap's log."""

from __future__ import annotations

import collections
import gc
import types
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator

from ..._core.fields import layout_of
from ..._core.tensor import Tensor
from . import attributes, heap, origins
from .heap import base_of
from .reading import Reading
from .values import MISSING, Call, StandIn, Value, is_atom


class Holder:
    """A part of the front end that holds the program's values, as a frame does."""


def slots(kind: type) -> Iterator[Value]:
    for each in kind.__mro__:
        if "__slots__" in vars(each):
            yield from (slot for slot in vars(each).values() if type(slot) is types.MemberDescriptorType)


def state(r: Reading, value: Value) -> dict[Hashable, Value]:
    """An instance's attributes: by name, or by descriptor if they are slots."""
    space = attributes.namespace(r, value)
    found = {} if space is None else dict(r.heap.contents(space))
    return found | {x: own for x in slots(type(value)) if (own := r.present(r.heap.get(value, x))) is not MISSING}


def children(r: Reading, value: Value) -> dict[Hashable, Value] | None:
    """Those of what the library takes for a container, static fields included. None for anything else."""
    if issubclass(kind := type(value), tuple):
        return dict(enumerate(tuple.__iter__(value)))
    if (base := base_of(value)) is not None and base is not set:
        return dict(r.heap.contents(value)) if issubclass(base, dict) else dict(enumerate(r.heap.contents(value)))
    return state(r, value) if layout_of(kind) and not origins.is_ours(kind) else None


def blank(r: Reading, kind: type, base: type = object) -> Value:
    made = r.made(base.__new__(kind))  # type: ignore[call-overload]
    if (space := attributes.namespace(r, made)) is not None:
        r.made(space)
    return made


def rebuilt(r: Reading, like: Value, parts: dict[Hashable, Value]) -> Value:
    """A new object like this one, with these children or, if it is no container, these attributes."""
    if issubclass(kind := type(like), tuple):
        return tuple.__new__(kind, parts.values())
    made, base = blank(r, kind, builtin_base(kind)), base_of(like)
    if base is collections.deque:
        base.__init__(made, parts.values(), r.heap.contents(like).maxlen)
    elif base is list:
        base.extend(made, parts.values())
    elif base is not None:
        for key, value in parts.items():
            base.__setitem__(made, key, value)
    if isinstance(like, collections.defaultdict):
        made.default_factory = attributes.load(r, like, "default_factory")
    for key, value in (parts if base is None else {} if kind is base else state(r, like)).items():
        heap.write(attributes.namespace(r, made) if type(key) is str else made, key, value)
    return made


def mapped(r: Reading, function: Callable[[Value], Value], value: Value, parts: dict[Hashable, Value]) -> Value:
    """With the function of each child in its place. It is a new object unless native code could use it as it is."""
    new = {key: function(each) for key, each in parts.items()}
    is_real = value not in r.outside and not r.heap.journal(value)
    if is_real and not issubclass(type(value), tuple) and base_of(value) is None:
        is_real = not r.heap.journal(attributes.namespace(r, value))
    return value if is_real and all(new[key] is parts[key] for key in parts) else rebuilt(r, value, new)


def references(r: Reading, values: Iterable[Value]) -> Counter[int]:
    """How often each object that the function has made is held by these, or by the log. A view counts as its root."""
    counts: Counter[int] = Counter()
    waiting = [*values]
    for entry in r.heap.log:
        waiting += entry.values.values() if isinstance(entry, heap.Stores) else entry.arguments
    while waiting:
        value = waiting.pop()
        counts[key := id(value._root if type(value) is Tensor else value)] += 1
        if counts[key] > 1 or is_atom(value) or (value in r.outside and not isinstance(value, (tuple, StandIn))):
            continue
        if type(value) is types.FunctionType:
            waiting += (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
        elif isinstance(value, (StandIn, Holder, Call)) or not (
            origins.is_ours(value) or type(value) is types.ModuleType
        ):
            waiting += gc.get_referents(value)
    return counts


def is_rebuildable(value: Value) -> bool:
    """Whether all of its state is in its items and its attributes."""
    if isinstance(value, StandIn) or origins.is_ours(value):
        return isinstance(value, tuple)
    return builtin_base(type(value)) in (object, tuple, types.SimpleNamespace, collections.defaultdict, base_of(value))


def builtin_base(kind: type) -> type:
    return next(each for each in kind.__mro__ if attributes.is_fixed(each))
