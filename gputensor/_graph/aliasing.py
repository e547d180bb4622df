"""A program's inputs are separate values, which is wrong if one that it writes to shares memory with another."""

from __future__ import annotations

import functools
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, count, repeat
from typing import Any

from .._core import layout, pending
from .._core.dispatch import active_trace
from .._core.tensor import READ_ONLY, SCALAR, Tensor
from .._core.worker import in_task
from .._ops import views
from . import ir, signature
from .tracing import path_of

_array_of, _link_of = operator.attrgetter("_array"), operator.attrgetter("_link")


def root_of(tensor: Tensor) -> Tensor:
    while tensor._link is not None:
        tensor = tensor._link.base
    return tensor


def writes_to_shared(inputs: Sequence[Tensor], written: Sequence[int]) -> bool:
    """Whether an input that is written is a view of the same memory as another."""
    roots = [id(root_of(tensor)) for tensor in inputs]
    return len(set(roots)) < len(roots) and any(roots.count(roots[place]) > 1 for place in written)


class _Overlaps:
    """The same question by addresses, which also sees two imports of one array. It serves tensors of these layouts."""

    def __init__(self, like: Sequence[Tensor], written: Sequence[int]) -> None:
        self._groups = []
        for device in {like[place]._device._key: like[place]._device for place in written}.values():
            places = [place for place, x in enumerate(like) if x._device is device and x.size]
            reaches = [layout.reach(like[n].shape, like[n].strides, like[n].itemsize) for n in places]
            lows, highs = [low for low, _ in reaches], [high for _, high in reaches]
            self._groups.append(
                (device._backend.addresses, places, lows, highs, [*map(set(written).__contains__, places)])
            )

    def __call__(self, inputs: Sequence[Tensor]) -> bool:
        for addresses, places, lows, highs, written in self._groups:
            firsts = [*addresses(map(_array_of, map(inputs.__getitem__, places)))]
            starts, ends = [*map(operator.add, firsts, lows)], [*map(operator.add, firsts, highs)]
            # A range meets those that start before it ends, less those that have ended by its start. One is itself.
            begun = sum(map(bisect_left, repeat(sorted(starts)), compress(ends, written)))
            if begun - sum(map(bisect_right, repeat(sorted(ends)), compress(starts, written))) > sum(written):
                return True
        return False


def overlaps_among(like: Sequence[Tensor], written: Sequence[int]) -> Callable[[Sequence[Tensor]], bool]:
    """By addresses where tensors have them."""
    by_roots = functools.partial(writes_to_shared, written=written)
    if active_trace() or any(x._device._backend.components for x in like):
        return by_roots
    by_addresses = _Overlaps(like, written)
    return lambda inputs: (by_addresses if pending.queue.get() is None or in_task() else by_roots)(inputs)


def _chain(tensor: Tensor) -> list[Tensor]:
    chain: list[Tensor] = []
    while tensor._link is not None:
        chain.insert(0, tensor)
        tensor = tensor._link.base
    return chain


def _views_among(tensors: Sequence[Tensor]) -> Iterator[int]:
    return compress(count(), map(_link_of, tensors))


def roots_of(tensors: Sequence[Tensor]) -> list[Tensor]:
    roots = list(tensors)
    for place in _views_among(tensors):
        roots[place] = root_of(tensors[place])
    return roots


def bases_of(tensors: list[Tensor], captured_roots: list[Tensor], key: list[Any]) -> list[Tensor]:
    """The distinct bases that are not captured. How each tensor comes from its base goes into the key.

    A view that shares its root with nothing, such as a batch of a data set, is its own base wherever it lies.
    """
    bases, captured = roots_of(tensors), tuple(map(id, captured_roots))
    roots = (*captured, *map(id, bases))
    for place in _views_among(tensors):
        if roots.count(id(bases[place])) == 1:
            bases[place] = tensors[place]
        else:
            key.append((place, ir.frozen(path_of(_chain(tensors[place])))))
    distinct = dict(zip((*captured, *map(id, bases)), (*captured_roots, *bases)))
    key += "rooted", captured, tuple(map(dict(zip(distinct, count())).get, map(id, bases)))
    inputs: list[Tensor] = []
    signature.flatten([*distinct.values()][len(set(captured)) :], key, inputs, [])
    return inputs


def rebased(tensor: Tensor, bases: dict[int, Tensor]) -> Tensor:
    root = tensor if id(tensor) in bases else root_of(tensor)
    if id(root) not in bases:
        return tensor
    view = views.through(bases[id(root)], () if root is tensor else path_of(_chain(tensor)))
    view._flags |= tensor._flags & (READ_ONLY | SCALAR)
    return view
