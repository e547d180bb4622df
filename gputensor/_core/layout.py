"""Arithmetic on strides, which are in bytes as in NumPy."""

from __future__ import annotations

import functools
from typing import TypeAlias

from .errors import TracingError
from .shapes import Shape
from .symbolic import exact_quotient, same, structure

Strides: TypeAlias = tuple[int, ...]


def _contiguous_strides(shape: Shape, itemsize: int) -> Strides:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= 1 if same(size, 0) else size
    return tuple(reversed(strides))


_remembered = functools.lru_cache(maxsize=4096)(_contiguous_strides)


def contiguous_strides(shape: Shape, itemsize: int) -> Strides:
    try:
        return _remembered(shape, itemsize)
    except TracingError:  # an open size has no hash
        return _contiguous_strides(shape, itemsize)


def is_contiguous(shape: Shape, strides: Strides, itemsize: int) -> bool:
    wanted = contiguous_strides(shape, itemsize)
    return (
        same(strides, wanted)
        or 0 in map(structure, shape)
        or all(same(n, 1) or same(a, b) for n, a, b in zip(shape, strides, wanted))
    )


def broadcast_strides(shape: Shape, strides: Strides, target: Shape) -> Strides:
    return (0,) * (len(target) - len(shape)) + tuple(0 if same(n, 1) else s for n, s in zip(shape, strides))


def reshaped_strides(shape: Shape, strides: Strides, itemsize: int, target: Shape) -> Strides | None:
    """The strides that show the same elements in the target shape, or None if there are none."""
    if is_contiguous(shape, strides, itemsize):
        return contiguous_strides(target, itemsize)
    old = [(size, stride) for size, stride in zip(shape, strides) if not same(size, 1)]
    result = []
    left, stride = 1, itemsize  # the part of the current evenly spaced run that no new axis covers yet
    for size in reversed(target):
        while (rest := exact_quotient(left, size)) is None:
            if not old:  # symbolic sizes that do not line up
                return None
            old_size, old_stride = old.pop()
            if same(left, 1):
                stride = old_stride
            elif not same(old_stride, left * stride):
                return None
            left *= old_size
        result.append(stride)
        left = rest
        stride *= size
    return tuple(reversed(result))


def reach(shape: Shape, strides: Strides, itemsize: int) -> tuple[int, int]:
    """The first byte that is touched and the one after the last, relative to the first element."""
    if 0 in shape:
        return 0, 0
    low, high = 0, itemsize
    for size, stride in zip(shape, strides):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high


def may_overlap_itself(shape: Shape, strides: Strides, itemsize: int) -> bool:
    """False for everything that slicing and transposing a dense array can give."""
    covered = itemsize
    for stride, size in sorted((abs(stride), size) for size, stride in zip(shape, strides) if size > 1):
        if stride < covered:
            return 0 not in shape
        covered += (size - 1) * stride
    return False
