"""The methods of lists, dicts, sets, deques and tuples, which move values about without looking at them."""

from __future__ import annotations

import collections
import copy
import operator
from collections.abc import Sequence
from typing import Any

from . import attributes, iterators, rows, trees
from .heap import Mutation, base_of, raw_copy
from .iterators import DictView, items
from .reading import Reading, describe, model
from .values import MISSING, Keywords, Raised, Unsupported, Value, Varying, is_constant

TYPES = (list, dict, set, tuple, collections.deque, collections.OrderedDict, collections.defaultdict)
_BLIND = ("append", "appendleft", "extend", "extendleft", "clear", "reverse")
_BY_PLACE = ("pop", "popleft", "popitem", "insert", "rotate", "__setitem__", "__delitem__", "move_to_end")
_SET_CHANGES = ("add", "discard", "update", "difference_update", "intersection_update", "clear", "remove", "pop")
_COMPARING = ("index", "count", "remove", "__contains__", "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")


def _key(r: Reading, key: Value) -> Value:
    return key if type(key) is str else r.constant(key, is_key=True)


def _pairs(r: Reading, sources: Sequence[Value], kwargs: Keywords) -> list[tuple[Value, Value]]:
    """What `dict` makes of its arguments."""
    found: list[tuple[Value, Value]] = []
    for source in map(r.single, sources):
        if isinstance(source, dict) and not attributes.is_overridden(r, source, "__iter__"):
            found += r.heap.contents(source).items()
        elif r.call(hasattr, [source, "keys"]):
            keys = items(r, r.call(r.call(getattr, [source, "keys"]), ()))
            found += [(_key(r, key), r.call(operator.getitem, [source, key])) for key in keys]
        else:
            found += [(_key(r, key), value) for key, value in (items(r, each) for each in items(r, source))]
    return [*found, *kwargs.items()]


def _missing(r: Reading, owner: Value, key: Value) -> Value:
    if attributes.is_overridden(r, owner, "__missing__"):
        return r.call(attributes.special(r, owner, "__missing__"), [key])
    if (
        isinstance(owner, collections.defaultdict)
        and (factory := attributes.load(r, owner, "default_factory")) is not None
    ):
        r.heap.set(owner, key, value := r.call(factory, ()))
        return value
    raise Raised(KeyError(key))


def _of_dict(r: Reading, owner: Value, name: str, args: Sequence[Value], kwargs: Keywords) -> Value:
    """NotImplemented for a method that is not particular to dicts."""
    if name in ("keys", "values", "items"):
        return DictView(owner, name)
    if name in ("update", "__init__", "__ior__"):
        if name == "__init__" and isinstance(owner, collections.defaultdict) and args:
            owner.default_factory, args = args[0], args[1:]
        for key, value in _pairs(r, args, kwargs):
            r.heap.set(owner, key, value)
        return owner if name == "__ior__" else None
    if name == "__or__" and isinstance(r.single(args[0]), dict):
        return trees.rebuilt(r, owner, dict(_pairs(r, [owner, args[0]], {})))
    if name == "__setitem__":
        return r.heap.set(owner, _key(r, args[0]), args[1])
    if name not in ("__getitem__", "get", "__contains__", "setdefault", "pop", "__delitem__") or kwargs:
        return NotImplemented
    key, default = _key(r, args[0]), args[1] if args[1:] else None
    if (found := r.present(r.heap.get(owner, key))) is not MISSING:
        if name in ("pop", "__delitem__"):
            r.heap.set(owner, key, MISSING)
        return True if name == "__contains__" else found
    if name == "__getitem__":
        return _missing(r, owner, key)
    if name in ("pop", "__delitem__") and not args[1:]:
        raise Raised(KeyError(key))
    if name == "setdefault":
        r.heap.set(owner, key, default)
    return False if name == "__contains__" else default


def _appended(r: Reading, owner: Value) -> list[Value] | None:
    """The new items of an outside list that has only grown. So a history need not be read whole."""
    if type(owner) is not list or owner not in r.outside or id(owner) in r.heap.rows:
        return None
    entries = [entry for entry in r.heap.journal(owner) if entry.path & r.path]
    if all(isinstance(x, Mutation) and x.function is list.append and r.path.implies(x.path) for x in entries):
        return [entry.arguments[0] for entry in entries if isinstance(entry, Mutation)]
    return None


def _length(r: Reading, owner: Value) -> Value:
    if (new := _appended(r, owner)) is None:
        return tuple.__len__(owner) if isinstance(owner, tuple) else len(r.heap.contents(owner))
    length = r.outside.fetch(owner, "len({})", len)
    return r.host(operator.add, [length, len(new)]) if new else length


def _item(r: Reading, owner: Value, key: Value) -> Value:
    key = r.constant(key) if type(key := r.single(key)) is slice else r.index(key)
    if (new := _appended(r, owner)) is not None:
        if type(key) is int and -len(new) <= key < 0:
            return new[key]
        if type(key) is int and -len(owner) <= (place := key + len(new) * (key < 0)) < len(owner):
            return r.outside.fetch(owner, "{}[{}]", operator.itemgetter(place), place)
        if type(key) is slice and not new:
            part = r.outside.fetch(owner, "{}[{}:{}:{}]", operator.itemgetter(key), key.start, key.stop, key.step)
            return r.made(list(r.heap.contents(part)))
    try:
        found = tuple.__getitem__(owner, key) if isinstance(owner, tuple) else r.heap.contents(owner)[key]
    except IndexError as error:
        raise Raised(error) from None
    return r.made(found) if type(key) is slice else found


def _plain(r: Reading, owner: Value) -> Value:
    """Its items in a new container of the built-in type."""
    return tuple(tuple.__iter__(owner)) if isinstance(owner, tuple) else r.made(raw_copy(r.heap.contents(owner)))


def _sort(r: Reading, owner: list[Value], /, **options: Value) -> None:
    ordered = r.call(sorted, [owner], options)
    r.heap.mutate(owner, list.__setitem__, [slice(None), tuple(ordered)], blind=True)


def method(r: Reading, descriptor: Value, owner: Value, args: Sequence[Value], kwargs: Keywords) -> Value:
    """A call of a built-in container's own method."""
    name, owner = descriptor.__name__, r.single(owner)
    base: Any = base_of(owner) or tuple
    if not isinstance(owner, descriptor.__objclass__):
        raise TypeError(f"{descriptor.__qualname__} is called on a {describe(owner)}")
    if isinstance(owner, dict) and (found := _of_dict(r, owner, name, args, kwargs)) is not NotImplemented:
        return found
    if type(owner) is list and (found := rows.method(r, owner, name, args, iterators.Cursor)) is not NotImplemented:
        return found
    if name == "__len__":
        return _length(r, owner)
    if name == "__getitem__":
        return _item(r, owner, *args)
    if name == "__iter__":
        return iterators.over_builtin(r, owner)
    if name in ("copy", "__copy__"):
        return _plain(r, owner) if base in (list, dict) and descriptor.__objclass__ is base else _copy(r, owner)
    if name == "sort":
        return _sort(r, owner, **kwargs)
    if name == "__init__":
        if base is collections.deque:
            base.__init__(owner, (), r.constant(args[1] if args[1:] else kwargs.get("maxlen")))
        return method(r, base.update if base is set else base.extend, owner, args[:1], {}) if args else None
    if base is set:
        given = [
            {*r.constant(tuple(items(r, x)))} if type(x) is DictView or name == "update" else _key(r, x) for x in args
        ]
        if name in _SET_CHANGES or name in ("__ior__", "__iand__", "__isub__"):
            if name == "pop":
                raise Unsupported("it pops from a set")
            r.heap.mutate(owner, getattr(set, name), given, blind=name != "remove")
            return owner if name.startswith("__") else None
        return r.made(descriptor(_plain(r, owner), *given))
    if name in ("__iadd__", "extend", "extendleft"):
        r.heap.mutate(owner, getattr(base, name.replace("__iadd__", "extend")), [tuple(items(r, *args))], blind=True)
        return owner if name == "__iadd__" else None
    if name in _BLIND and len(args) == name.startswith("append"):
        return r.heap.mutate(owner, getattr(base, name), args, blind=True)
    if name in _BY_PLACE and not kwargs:
        given = [
            *(_key(r, x) if isinstance(owner, dict) or type(r.single(x)) is slice else r.index(x) for x in args[:1]),
            *args[1:],
        ]
        if name == "__setitem__" and type(given[0]) is slice:
            given[1] = tuple(items(r, given[1]))
        if name == "move_to_end":
            given = [*map(r.constant, given)]
        return r.heap.mutate(owner, getattr(base, name), given, blind=False)
    if name == "__add__":
        return (
            r.made(_plain(r, owner) + _plain(r, other))
            if isinstance(other := r.single(args[0]), base)
            else NotImplemented
        )
    if name in ("__mul__", "__rmul__"):
        return r.made(_plain(r, owner) * r.index(*args))
    if name not in _COMPARING:
        raise Unsupported(f"it calls {descriptor.__qualname__}")
    if name == "remove":
        return method(r, base.__delitem__, owner, [method(r, base.index, owner, args, {})], {})
    given = [_plain(r, x) if isinstance(x, TYPES) else x for x in map(r.single, args)]
    return r.host(getattr(base, name), [_plain(r, owner), *given])


@model(copy.copy)
def _copy(r: Reading, value: Value) -> Value:
    if is_constant(value := r.single(value)) or type(value) is Varying or isinstance(value, tuple):
        return value
    if r.call(hasattr, [value, "__copy__"]) and not isinstance(value, TYPES):
        return r.call(r.call(getattr, [value, "__copy__"]), ())
    hooks = ("__copy__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
    if any(attributes.is_overridden(r, value, name) for name in hooks) or not trees.is_rebuildable(value):
        raise Unsupported(f"it copies a {describe(value)}")
    if base_of(value) is set:
        return _plain(r, value)
    parts = trees.children(r, value)
    return trees.rebuilt(r, value, trees.state(r, value) if parts is None else parts)


model("build_tuple")(lambda r, *values: values)
model("build_list")(lambda r, *values: r.made(list(values)))
model("build_set")(lambda r, *values: r.made({_key(r, each) for each in values}))
model("build_dict")(lambda r, *flat: r.made({_key(r, key): value for key, value in zip(flat[::2], flat[1::2])}))
model("build_keyed")(lambda r, keys, *values: r.made(dict(zip(keys, values))))
model(slice)(lambda r, *bounds: slice(*bounds))
model(tuple)(lambda r, values=(): tuple(items(r, values)))
model(list)(lambda r, values=(): r.made(items(r, values)))
model(frozenset)(lambda r, values=(): frozenset(r.constant(tuple(items(r, values)))))
model(vars(dict)["fromkeys"])(
    lambda r, kind, keys, value=None: r.call(kind, [tuple((x, value) for x in items(r, keys))])
)


@model("merge_keywords")
def _merge_keywords(r: Reading, keywords: dict[str, Value], source: Value) -> None:
    for key, value in _pairs(r, [source], {}):
        if r.present(r.heap.get(keywords, key)) is not MISSING:
            raise TypeError(f"the keyword {key} is given twice")
        r.heap.set(keywords, key, value)


@model(sorted)
def _sorted(r: Reading, iterable: Value, /, *, key: Value = None, reverse: Value = False) -> list[Value]:
    found = items(r, iterable)
    keys = found if key is None else [r.call(key, [each]) for each in found]
    if all(type(each) is tuple and each and is_constant(each[0]) for each in keys):
        firsts = [each[0] for each in keys]  # as for a dict's items, whose values are never compared
        keys = firsts if len(set(firsts)) == len(firsts) else keys
    order = sorted(range(len(found)), key=[*map(r.constant, keys)].__getitem__, reverse=r.constant(reverse))
    return r.made([found[place] for place in order])
