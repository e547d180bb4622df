"""Changes to objects. Those that anything else could see are held back in a log, which reads then look through."""

from __future__ import annotations

import collections
import copy
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._core.symbolic import Line, users_line
from .paths import Paths
from .predicates import Predicate, either
from .values import MISSING, Call, Choice, Raised, Split, Unsupported, Value, Varying, is_constant

CELL = vars(types.CellType)["cell_contents"]
_CONTAINERS = (collections.OrderedDict, dict, list, set, collections.deque)


@dataclass(eq=False)
class Stores:
    """New values for an object's keys: those of a dict, the names of a class, or the descriptors of any other."""

    path: Predicate
    owner: Value
    values: dict[Hashable, Value]
    epoch: int
    line: Line = field(default_factory=users_line)


@dataclass(eq=False)
class Mutation:
    """A call of a container's method."""

    path: Predicate
    owner: Value
    function: Callable[..., Any]
    arguments: Sequence[Value]
    line: Line = field(default_factory=users_line)


def base_of(value: Value) -> Any:
    """The built-in mutable container that it is an instance of, or None."""
    kind = type(value)
    return kind if kind in _CONTAINERS else next((base for base in _CONTAINERS if issubclass(kind, base)), None)


def read(owner: Value, key: Any) -> Value:
    if type(key) in (types.MemberDescriptorType, types.GetSetDescriptorType):
        try:
            return key.__get__(owner)
        except (AttributeError, ValueError):  # an empty slot, or an empty cell
            return MISSING
    return vars(owner).get(key, MISSING) if isinstance(owner, type) else dict.get(owner, key, MISSING)


def write(owner: Value, key: Any, value: Value) -> None:
    if value is MISSING and read(owner, key) is MISSING:
        return
    if type(key) in (types.MemberDescriptorType, types.GetSetDescriptorType):
        key.__delete__(owner) if value is MISSING else key.__set__(owner, value)
    elif isinstance(owner, type):
        type.__delattr__(owner, key) if value is MISSING else type.__setattr__(owner, key, value)
    else:
        base_of(owner).__delitem__(owner, key) if value is MISSING else base_of(owner).__setitem__(owner, key, value)


def _pairs(owner: dict[Value, Value]) -> Any:
    return base_of(owner).items(owner)


def raw_copy(owner: Value) -> Any:
    """The items of a container in one of its built-in type, with no code of a subclass run."""
    base = base_of(owner)
    if issubclass(base, dict):
        return base(_pairs(owner))
    return base(base.__iter__(owner), owner.maxlen) if base is collections.deque else base(base.__iter__(owner))


class Heap:
    """The objects of one reading, as plain Python would have them on the present path.

    Attributes:
        log: In the order in which plain Python would have made the changes.
        changes: Counts every change, held back or not.
        rows: The `Rows` of each list that the loop which is being read appends to.
    """

    def __init__(self, paths: Paths) -> None:
        self._paths, self._outside = paths, paths.outside
        self.log: list[Stores | Mutation | Call] = []
        self.changes = self._epoch = 0
        self.rows: dict[int, Any] = {}
        self._journals: dict[int, list[Stores | Mutation]] = {}
        self._originals: dict[int, Value] = {}  # of the outside containers that have been read whole
        self._known: dict[tuple[int, Hashable], Value] = {}
        self._views: dict[int, tuple[Predicate, int, Value]] = {}  # the contents on a path, after so many entries

    def journal(self, owner: Value) -> Sequence[Stores | Mutation]:
        return self._journals.get(id(owner), ())

    def outside_changes(self) -> list[Stores | Mutation]:
        """Those that a call may make to objects that outlive it."""
        entries = (entry for entry in self.log if not isinstance(entry, Call))
        return [entry for entry in entries if entry.owner in self._outside and entry.path & self._paths.top.whole]

    def mark(self) -> int:
        """The length of the log, up to which it will not change."""
        self._epoch += 1
        return len(self.log)

    def roll_back(self, mark: int) -> None:
        for entry in reversed(self.log[mark:]):
            if not isinstance(entry, Call):
                self._journals[id(entry.owner)].pop()
        del self.log[mark:]
        self._views.clear()

    def _record(self, entry: Stores | Mutation) -> None:
        paths = self._paths
        is_older = paths.scope is not paths.top and paths.scope_of(entry.owner) is not paths.scope
        if is_older and (not paths.scope.carries or isinstance(entry, Mutation)):
            raise Unsupported(f"a loop or a branch that is compiled once changes a {type(entry.owner).__name__}")
        self.log.append(entry)
        self._journals.setdefault(id(entry.owner), []).append(entry)

    def perform(self, call: Call) -> None:
        if self._paths.scope is not self._paths.top:
            raise Unsupported("a loop or a branch that is compiled once has a side effect")
        self.log.append(call)
        self.changes, self._epoch = self.changes + 1, self._epoch + 1

    # By key.

    def _original(self, owner: Value, key: Any) -> Value:
        outside = self._outside
        if owner not in outside:
            return read(owner, key)
        if id(owner) in self._originals:
            return self._originals[id(owner)].get(key, MISSING)
        if (id(owner), key) not in self._known:
            if type(owner) is dict and key not in owner:
                outside.script.reject(f"{outside.script.constant(key)} in {outside.source(owner).name}")
                found = MISSING
            elif type(owner) is dict:
                found = outside.fetch(owner, "{}[{}]", lambda real: real[key], key)
            elif isinstance(owner, type) and type(key) is str:
                found = outside.fetch(owner, "{}.__dict__.get({}, {})", lambda real: read(real, key), key, MISSING)
            elif key is CELL and read(owner, key) is not MISSING:
                found = outside.fetch(owner, "{}.cell_contents", lambda real: real.cell_contents)
            else:
                found = outside.fetch(owner, "{2}({0}, {1})", lambda real: read(real, key), key, read)
            self._known[id(owner), key] = found
        return self._known[id(owner), key]

    def get(self, owner: Value, key: Hashable) -> Value:
        """MISSING if there is no such key. The key must be a constant."""
        left, found = self._paths.path, []
        for entry in reversed(self.journal(owner)):
            if not (path := left & entry.path):
                continue
            if isinstance(entry, Mutation):
                with self._paths.along(left):
                    found.append((left, self.contents(owner).get(key, MISSING)))
                break
            if key in entry.values:
                found.append((path, entry.values[key]))
                if not (left := left & ~path):
                    break
        else:
            found.append((left, self._original(owner, key)))
        value = self._paths.merged(found)
        return self._paths.narrowed(value) if type(value) is Choice else value

    def set(self, owner: Value, key: Hashable, value: Value) -> None:
        """MISSING deletes the key."""
        paths, journal, path = self._paths, self.journal(owner), self._paths.path
        if not paths.is_certain and value is not MISSING and self._is_known(owner, key):
            # One store of a choice takes the place of a store on each path.
            with paths.along(paths.scope.whole):
                old = self.get(owner, key)
            if not paths.is_private(owner) and not _may_be_missing(old):
                value, path = paths.merged([(path, value), (paths.scope.whole & ~path, old)]), paths.scope.whole
        self.changes += 1
        with paths.along(path):
            if not journal and paths.is_private(owner):
                return write(owner, key, value)
        last = journal[-1] if journal else None
        is_open = isinstance(last, Stores) and (last.path, last.epoch) == (path, self._epoch)
        if (
            isinstance(last, Stores) and is_open and last.values.get(key) is not MISSING
        ):  # a key that comes back is last
            last.values[key] = value
            self._views.pop(id(owner), None)
        else:
            self._record(Stores(path, owner, {key: value}, self._epoch))

    def _is_known(self, owner: Value, key: Hashable) -> bool:
        """Whether reading it needs no new guard, and cannot ask for a split."""
        if any(isinstance(entry, Mutation) for entry in self.journal(owner)):
            return False
        return owner not in self._outside or id(owner) in self._originals or (id(owner), key) in self._known

    # Whole containers.

    def _whole(self, owner: Value) -> Value:
        outside, base = self._outside, base_of(owner)
        if owner not in outside:
            return raw_copy(owner)
        if id(owner) not in self._originals:
            source, name = outside.source(owner), outside.script.constant(base)
            listed = "{}" if type(owner) is base else f"{name}.__iter__({{}})"
            if issubclass(base, dict) or base is set:
                keys = outside.unpack(source._replace(is_static=True), listed, base.__iter__(owner))
                keys = [self._key(each) for each in keys]
                items = outside.unpack(source, f"{name}.values({{}})", base.values(owner)) if base is not set else []
                whole = base(keys if base is set else zip(keys, items))
                if base is set and list(whole) != keys:
                    raise Unsupported("it reads a set whose order it cannot reproduce")
            else:
                whole = base(outside.unpack(source, listed, base.__iter__(owner)))
                if base is collections.deque:
                    whole = base(whole, self._key(outside.fetch(owner, "{}.maxlen", lambda real: real.maxlen)))
            for (other, key), value in self._known.items():
                if other == id(owner) and value is not MISSING:
                    whole[key] = value
            self._originals[id(owner)] = whole
        return copy.copy(self._originals[id(owner)])

    def _key(self, key: Value) -> Value:
        if type(key) is Varying:
            return self._outside.fixed(key)
        return key if is_constant(key) else self._outside.real(self._outside.pin(key))

    def contents(self, owner: Value) -> Any:
        """A built-in container with its present items. The caller must neither change it nor keep it."""
        if id(owner) in self.rows:
            raise Unsupported("a loop that is compiled once reads all of a list that it appends to")
        journal, path = self.journal(owner), self._paths.path
        if not journal and owner not in self._outside and type(owner) in _CONTAINERS:
            return owner
        seen, count, view = self._views.pop(id(owner), (None, 0, MISSING))
        if seen is not path or (not journal and owner not in self._outside):
            count, view = 0, self._whole(owner)
        appended: list[tuple[Predicate, Value]] = []  # on some paths so far. Once on all, they are one item
        for entry in journal[count:]:
            if not (both := path & entry.path):
                continue
            is_sure, function = both is path, entry.function if isinstance(entry, Mutation) else None
            if appended and (function is not list.append or any(both & other for other, _ in appended)):
                raise Split(appended[0][0])
            if isinstance(entry, Mutation):
                if is_sure:
                    entry.function(view, *entry.arguments)
                elif function is list.__setitem__ and type(place := entry.arguments[0]) is int:
                    view[place] = self._paths.merged([(entry.path, entry.arguments[1]), (~entry.path, view[place])])
                elif function is list.append:
                    appended.append((entry.path, entry.arguments[0]))
                    if (path & self._paths.scope.whole).implies(either(own for own, _ in appended)):
                        view.append(self._paths.merged(appended))
                        appended = []
                else:
                    raise Split(entry.path)
                continue
            for key, value in entry.values.items():
                if not is_sure and (value is MISSING or key not in view):
                    raise Split(entry.path)
                write(
                    view, key, value if is_sure else self._paths.merged([(entry.path, value), (~entry.path, view[key])])
                )
        if appended:
            raise Split(appended[0][0])
        self._views[id(owner)] = path, len(journal), view
        return view

    def defer(self, owner: Value, function: Callable[..., Any], arguments: Sequence[Value]) -> None:
        """A change that is made only if the container is read, or outlives the call."""
        self._record(Mutation(self._paths.path, owner, function, arguments))
        self.changes += 1

    def mutate(self, owner: Value, function: Callable[..., Any], arguments: Sequence[Value], *, blind: bool) -> Value:
        """Calls a method of the built-in type. A `blind` one cannot fail and returns nothing, so it reads nothing."""
        is_direct = not self.journal(owner) and self._paths.is_private(owner)
        target = owner if is_direct else None if blind else copy.copy(self.contents(owner))
        try:
            result = None if target is None else function(target, *arguments)
        except (LookupError, ValueError, TypeError) as error:
            raise Raised(error) from None
        if not is_direct:
            self._record(Mutation(self._paths.path, owner, function, arguments))
        self.changes += 1
        return result


def _may_be_missing(value: Value) -> bool:
    return any(each is MISSING for _, each in value.alternatives) if type(value) is Choice else value is MISSING
