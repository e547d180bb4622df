"""A program's inputs are separate values, which is wrong if one that it writes to shares memory with another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .._core import layout, pending
from .._core.dispatch import active_trace
from .._core.tensor import READ_ONLY, SCALAR, Tensor
from .._core.worker import in_task
from .._ops import views
from . import ir, signature
from .tracing import path_of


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
        self._spans = [
            (
                x._device._key,
                x._device._backend.address,
                *layout.reach(x.shape, x.strides, x.itemsize),
                place in written,
            )
            for place, x in enumerate(like)
        ]

    def __call__(self, inputs: Sequence[Tensor]) -> bool:
        spans = []
        for x, (device, address, low, high, written) in zip(inputs, self._spans):
            if high:
                start = address(x._array)
                spans.append((device, start + low, start + high, written))
        spans.sort()
        last, end, written_end = -1, 0, 0
        for device, low, high, written in spans:
            if device != last:
                last, end, written_end = device, 0, 0
            if low < (end if written else written_end):
                return True
            end, written_end = max(end, high), high if written else written_end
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


def bases_of(tensors: list[Tensor], captured_roots: list[Tensor], key: list[Any]) -> list[Tensor]:
    """The distinct bases that are not captured. How each tensor comes from its base goes into the key."""
    places: dict[int, Any] = {id(root): ("captured", id(root)) for root in captured_roots}
    bases: list[Tensor] = []
    for tensor in tensors:
        if id(root := root_of(tensor)) not in places:
            places[id(root)] = len(bases)
            signature.flatten([root], key, bases, [])
        key.append((places[id(root)], ir.frozen(path_of(_chain(tensor)))))
    key.append("rooted")
    return bases


def rebased(tensor: Tensor, bases: dict[int, Tensor]) -> Tensor:
    root = root_of(tensor)
    if id(root) not in bases:
        return tensor
    view = views.through(bases[id(root)], path_of(_chain(tensor)))
    view._flags |= tensor._flags & (READ_ONLY | SCALAR)
    return view
