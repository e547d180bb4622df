"""A program's inputs are separate values, which is wrong if one that it writes to shares memory with another."""

from __future__ import annotations

import functools
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import compress, repeat

from .._core import layout
from .._core.dispatch import innermost, is_concrete
from .._core.placeholder import Placeholder
from .._core.tensor import Tensor

_array_of = operator.attrgetter("_array")


def writes_to_shared(inputs: Sequence[Tensor], written: Sequence[int]) -> bool:
    """Whether an input that is written is a view of the same memory as another."""
    roots = [id(tensor._root) for tensor in inputs]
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
    if any(not is_concrete(x) or x._device._backend.components for x in like):
        return by_roots
    by_addresses = _Overlaps(like, written)

    def overlaps(inputs: Sequence[Tensor]) -> bool:
        queued = innermost.get() is not None and any(isinstance(x._array, Placeholder) for x in inputs)
        return by_roots(inputs) if queued else by_addresses(inputs)

    return overlaps
