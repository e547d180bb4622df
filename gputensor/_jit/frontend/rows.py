"""Lists that a compiled loop appends to. Their items are the rows of one tensor, as `np.array` would give them.

A list holds its arrays themselves, and a row is a copy. So each array that goes in or comes out is `lent`, and the
reading is given up if one of those is written to.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..._api import standard as xp
from ..._core import dtypes
from ..._core.device import Device
from ..._core.tensor import Tensor
from ..._ops import basic
from . import spans
from .heap import Mutation, raw_copy
from .numbers import Computed, checked
from .paths import family, is_scalar
from .predicates import TRUE, Predicate
from .reading import Reading
from .slicing import within
from .values import MISSING, NUMBERS, Extent, Keywords, NumPyArray, Section, Span, StandIn, Unsupported, Value, kind_of

_MOST_EXPANDED = 2000
_WHOLE = ("array", "asarray", "sum", "mean", "std", "var", "max", "min", "argmax", "argmin", "cumsum", "diff", "median")


def form_of(item: Value) -> Hashable | None:
    """What the items of one such list have in common: a family, or those of a tuple's parts. None if it has none."""
    if type(item) is not tuple:
        return family(item)
    return tuple(map(family, item)) if item and all(map(family, item)) else None


def as_row(r: Reading, item: Value, device: Device | None = None) -> Tensor:
    """A tuple's parts lie end to end, in a dtype that holds them all."""
    if type(item) is not tuple:
        return r.as_tensor(item, device)
    parts = [r.as_tensor(each, device) for each in item]
    dtype = functools.reduce(dtypes.promote, (x.dtype for x in parts))
    with r.predicated():
        is_rounded = [x.dtype.kind in "iu" and x.dtype.itemsize == 8 and dtypes.is_inexact(dtype) for x in parts]
        parts = [checked(abs(basic.cast(x, dtype)) < 2**53, x) if y else x for x, y in zip(parts, is_rounded)]
        return xp.concat([basic.cast(x.to_device(device or parts[0].device), dtype) for x in parts], axis=None)


class Block(StandIn):
    """Some items of a list: the first rows of a tensor. They are of the sample's family."""

    what = "a list that a compiled loop has made"

    def __init__(self, r: Reading, tensor: Tensor, extent: Extent, sample: Value) -> None:
        self._r, self.tensor, self.extent, self.sample = r, tensor, extent, sample

    def columns(self) -> list[Block]:
        """Where the items are tuples: a block for each of their places."""
        found, stop = [], 0
        for sample in self.sample:
            like = self._r.as_tensor(sample)
            part = self.tensor[:, stop : (stop := stop + like.size)].reshape(len(self.tensor), *like.shape)
            found.append(
                Block(self._r, basic.astype(part, dtype=like.dtype).to_device(like.device), self.extent, sample)
            )
        return found

    def at(self, place: Value) -> Value:
        r = self._r
        if type(self.sample) is tuple:
            with r.predicated():
                return tuple(x.at(0) for x in Block(r, self.tensor[place][None], Extent(1, 1), self.sample).columns())
        with r.predicated():
            x = basic.copy(self.tensor[place])._mark_scalar(is_scalar(self.sample))
        r.lend(x)
        return Computed(x) if kind_of(self.sample) in NUMBERS else x if type(self.sample) is Tensor else NumPyArray(x)

    def __len__(self) -> int:  # type: ignore[override]
        if not isinstance(length := self.extent.length, int) or length > _MOST_EXPANDED:
            self._refuse()
        return length

    def __iter__(self) -> Iterator[Value]:  # type: ignore[override]
        return map(self.at, range(len(self)))


@dataclass(eq=False)
class Rows:
    """A list's items after the first `skipped`.

    Attributes:
        count: It changes in place.
        is_readable: Whether the list has no others but those.
        room: For how many more items it was made. If it `is_capped`, that may not be enough.
    """

    buffer: Tensor
    count: Tensor
    sample: Value
    skipped: int
    most: int = 0
    is_exact: bool = True
    is_readable: bool = True
    room: int = 0
    is_capped: bool = False

    def add(self, r: Reading, value: Value) -> None:
        buffer = self.buffer
        with r.predicated():
            x = value.tensor if type(value) is Block else as_row(r, value, buffer.device)
            extent, x = (
                value.extent if type(value) is Block else None,
                basic.cast(x.to_device(buffer.device), buffer.dtype),
            )
            span = Span(basic.copy(self.count), extent)
            self.count += 1 if extent is None else extent.length
            if self.is_capped:
                checked(ok := self.count <= self.most + self.room, ok)
            spans.write(Section(buffer, [span, *[None] * (buffer.ndim - 1)], Tensor), x)

    def block(self, r: Reading) -> Block:
        return Block(
            r, self.buffer, Extent(self.most if self.is_exact else basic.copy(self.count), self.most), self.sample
        )


def size_of(value: Value) -> int:
    return value.extent.size if type(value) is Block else 1


def parts(r: Reading, owner: Value) -> list[tuple[Predicate, Value]] | None:
    """The items and the blocks of a list that has only grown, each with the path on which it is there."""
    if type(owner) is not list or owner in r.outside:
        return None
    found = [(TRUE, each) for each in raw_copy(owner)]
    for entry in (entry for entry in r.heap.journal(owner) if entry.path & r.path):
        if not isinstance(entry, Mutation) or entry.function not in (list.append, list.extend):
            return None
        (given,) = entry.arguments
        found += [
            (entry.path, x) for x in (given if entry.function is list.extend and type(given) is tuple else [given])
        ]
    return found


def sample_of(r: Reading, value: Value) -> Value:
    return value.sample if type(value) is Block else _item_of(r, value)


def _item_of(r: Reading, value: Value) -> Value:
    return tuple(map(r.readable, value)) if type(value := r.readable(value)) is tuple else value


def gathered(r: Reading, found: Sequence[tuple[Predicate, Value]], sample: Value, room: int, skipped: int = 0) -> Rows:
    like = as_row(r, sample)
    if not all(type(size) is int and size for size in like.shape):
        raise Unsupported("a loop that is compiled once collects arrays that have no fixed size")
    most = sum(size_of(each) for _, each in found)
    buffer = r.made(basic.blank((most + room, *like.shape), like.dtype, like.device))
    rows = Rows(buffer, r.made(basic.copy(spans.integer(0, like))._mark_array()), sample, skipped, most)
    for path, each in found:
        rows.is_exact &= r.path.implies(path) and (type(each) is not Block or type(each.extent.length) is int)
        with r.along(r.path & path):
            rows.add(r, each if type(each) is Block else _item_of(r, each))
    return rows


def alike(r: Reading, found: Sequence[tuple[Predicate, Value]], sample: Value) -> int:
    """How many must be left out at the start, for the rest to be of the sample's family."""
    own = []
    for path, each in found:
        with r.along(r.path & path):
            own.append(form_of(sample_of(r, each)))
    return max((place + 1 for place, each in enumerate(own) if each != form_of(sample)), default=0)


def is_looped(r: Reading, owner: Value) -> bool:
    """Whether a compiled loop has added to it."""
    return any(isinstance(x, Mutation) and Block in map(type, x.arguments) for x in r.heap.journal(owner))


def _with_blocks(r: Reading, owner: Value) -> list[tuple[Predicate, Value]] | None:
    return parts(r, owner) if is_looped(r, owner) else None


def _sample(found: Sequence[tuple[Predicate, Value]]) -> Value:
    return next((each.sample for _, each in reversed(found) if type(each) is Block), MISSING)


def _readable(r: Reading, owner: Value) -> tuple[Block, int] | None:
    """Its items but for the first few, and how many those are."""
    if (rows := r.heap.rows.get(id(owner))) is not None:
        if not rows.is_readable:
            raise Unsupported("a loop that is compiled once reads a list that it appends to")
        return Block(r, rows.buffer, Extent(basic.copy(rows.count), len(rows.buffer)), rows.sample), rows.skipped
    if not (found := _with_blocks(r, owner)) or (sample := _sample(found)) is MISSING:
        return None
    skipped = alike(r, found, sample)
    if skipped == len(found) or not all(r.path.implies(path) and type(x) is not Block for path, x in found[:skipped]):
        return None
    return gathered(r, found[skipped:], sample, 0).block(r), skipped


def _length(block: Block) -> int | Computed:
    length, size, _ = block.extent
    return length if isinstance(length, int) else Computed(length, (0, size))


def _item(r: Reading, block: Block, skipped: int, key: Value) -> Value:
    index, length = r.readable(r.call(operator.index, [key])), _length(block)
    if type(index) is not Computed:
        index = r.constant(index)
        if 0 <= index < skipped or (type(length) is int and not -length <= index < length + skipped):
            return NotImplemented
    index = r.call(operator.add, [index, length if type(index) is int and index < 0 else -skipped])
    if type(index) is Computed:
        r.abandon(r.path & r.truth(r.call(operator.ge, [index, length])))
        index = within(r, index, 0, block.extent.size - 1).tensor  # type: ignore[union-attr]
    return block.at(index)


def as_list(r: Reading, block: Block) -> list[Value]:
    made: list[Value] = r.made([])
    r.heap.defer(made, list.extend, [block])
    return made


def method(r: Reading, owner: Value, name: str, args: Sequence[Value], cursor: Callable[..., Value]) -> Value:
    """NotImplemented unless a compiled loop appends to the list, or has done, and this needs no list of its items."""
    if name == "append" and len(args) == 1:
        value, rows = r.narrowed(args[0]), r.heap.rows.get(id(owner))
        r.scope.grown(owner, value, 1, is_sure=r.is_certain)
        if rows is None:
            return NotImplemented
        if form_of(value := _item_of(r, value)) != form_of(rows.sample) or not r.scope.carries:
            raise Unsupported("a loop that is compiled once appends values of different types")
        for each in value if type(value) is tuple else [value]:
            r.lend(r.as_tensor(each))
        r.heap.changes += 1
        return rows.add(r, value)
    if name not in ("__len__", "__getitem__", "__iter__") or (found := _readable(r, owner)) is None:
        return NotImplemented
    (block, skipped), is_closed = found, id(owner) not in r.heap.rows
    if name == "__len__":
        return r.call(operator.add, [_length(block), skipped])
    if name == "__getitem__" and type(key := r.single(args[0])) is not slice:
        return _item(r, block, skipped, key)
    if not is_closed or (skipped and name != "__iter__"):
        return NotImplemented
    if name == "__iter__":
        size, first = len(r.heap.journal(owner)), [each for _, each in parts(r, owner) or ()]

        def length() -> Value:
            if len(r.heap.journal(owner)) != size or id(owner) in r.heap.rows:
                raise Unsupported("it changes a list while it iterates over it")
            return r.call(operator.add, [_length(block), skipped]) if skipped else _length(block)

        def at(place: int | Computed) -> Value:
            if isinstance(place, int):
                return first[place] if place < skipped else block.at(place - skipped)
            return _item(r, block, skipped, place) if skipped else block.at(place.tensor)

        return cursor(r, length, at, True)
    if type(block.extent.length) is not int or not len(part := block.tensor[r.constant(key)]):
        return NotImplemented
    return as_list(r, Block(r, part, Extent(len(part), len(part)), block.sample))


def _joins(r: Reading, value: Value, like: Tensor) -> bool:
    """Whether it leaves the dtype and the shape of a stack of these as they are."""
    if form_of(value) is None or (type(value) is tuple and not all(map(is_scalar, value))):
        return False
    x = as_row(r, value, like.device)
    return x.shape == like.shape and dtypes.promote(x.dtype, like.dtype) == like.dtype


def called(
    r: Reading, function: Value, name: str, args: Sequence[Value], kwargs: Keywords, apply: Callable[..., Value]
) -> Value:
    """An array function of such a list, or MISSING. `apply` calls it on other arguments."""
    if not args or type(owner := r.alone(args[0])) is not list or id(owner) in r.heap.rows:
        return MISSING
    if name not in (*_WHOLE, "stack", "vstack", "concatenate") or not (found := _with_blocks(r, owner)):
        return MISSING
    if (sample := _sample(found)) is MISSING or (type(sample) is tuple and not all(map(is_scalar, sample))):
        return MISSING
    for path, each in found:
        with r.along(r.path & path):
            if not _joins(r, sample_of(r, each), as_row(r, sample)):
                return MISSING
    block = gathered(r, found, sample, 0).block(r)
    is_ours = type(sample) is Tensor or (kind_of(sample) in NUMBERS and not function.__module__.startswith("numpy"))
    is_ours = not function.__module__.startswith("numpy") if type(sample) is tuple else is_ours
    x = block.tensor if is_ours else block.tensor.to_device("cpu")
    whole: Value = x if is_ours else NumPyArray(x)
    if not isinstance(length := block.extent.length, int):
        r.abandon(r.path & r.test(length == 0))  # an empty list has no dtype or shape to give
        whole = r.made(spans.leading(x, [block.extent, *(Extent(n, n) for n in x.shape[1:])], kind_of(whole)))
    if name in _WHOLE:
        return whole if name in _WHOLE[:2] and not (args[1:] or kwargs) else apply([whole, *args[1:]], kwargs)
    options = r.constant(dict(zip(("axis",), args[1:])) | dict(kwargs))
    if (axis := options.pop("axis", 0)) is None or options:
        return MISSING
    if name == "stack" or (name, x.ndim) == ("vstack", 2):
        return r.call(r.call(getattr, [r.call(np.moveaxis, [whole, 0, axis]), "copy"]), ()) if axis else whole
    if axis or x.ndim < 2 or not isinstance(length, int):
        return MISSING
    return r.call(r.call(getattr, [whole, "reshape"]), [(-1, *x.shape[2:])])
