"""A window that slides over the axes after the first two, as convolution and pooling have it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import NamedTuple, TypeAlias

from .._core import schema
from .._core.shapes import Shape, Spec

Ints: TypeAlias = tuple[int, ...]  # one for each spatial axis
Key: TypeAlias = tuple[EllipsisType | int | slice, ...]  # of an array's last axes

MOST_AXES = 3
LARGEST = (1 << 31) - 1  # of a stride, a padding or a dilation, so that no offset can overflow


def per_axis(least: int) -> schema.Kind:
    def is_sound(value: object, inputs: Sequence[Spec]) -> bool:
        fits = type(value) is tuple and all(type(each) is int and least <= each <= LARGEST for each in value)
        return fits and are_sizes(value, inputs)

    return is_sound


def are_sizes(value: object, inputs: Sequence[Spec]) -> bool:
    is_short = type(value) is tuple and 0 < len(value) == len(inputs[0].shape) - 2 <= MOST_AXES
    return is_short and type(value) is tuple and all(map(schema.size, value))


def fitting(name: str, sizes: Shape, spans: Shape, stride: Ints, added: Ints) -> Shape:
    """How many windows of these spans fit along each axis, once so many elements of padding are `added` to it."""
    if any(size < 1 or size + more < span for size, more, span in zip(sizes, added, spans)):
        padded = tuple(size + more for size, more in zip(sizes, added))
        raise ValueError(f"{name}: a window that spans {spans} does not fit in sizes {sizes}, or {padded} with padding")
    return tuple((size + more - span) // step + 1 for size, more, span, step in zip(sizes, added, spans, stride))


class Windows(NamedTuple):
    """Along each axis, tap `k` of the window at place `i` lies at `i * stride + k * dilation - padding`.

    A tap may lie outside the input, and the padding may be negative.
    """

    places: Shape
    taps: Shape
    stride: Ints
    padding: Ints
    dilation: Ints

    @property
    def extent(self) -> Shape:
        """From the first tap of the first window to the last of the last."""
        axes = zip(self.places, self.taps, self.stride, self.dilation)
        return tuple((places - 1) * stride + (taps - 1) * dilation + 1 for places, taps, stride, dilation in axes)

    def overlaps(self, sizes: Shape) -> Iterator[tuple[Key, Key, Key]]:
        """Keys for each tap, for the places at which it lies inside an input of these sizes, and for those inputs."""
        for tap in itertools.product(*map(range, self.taps)):
            inside, read = [], []
            for k, size, places, _, stride, padding, dilation in zip(tap, sizes, *self):
                offset = k * dilation - padding
                first = max(0, -(offset // stride))
                count = max(0, min(places, -((offset - size) // stride)) - first)
                inside.append(slice(first, first + count))
                read.append(slice(start := first * stride + offset, start + count * stride, stride))
            yield (..., *tap), (..., *inside), (..., *read)

    def phases(self, sizes: Shape) -> Iterator[Phase]:
        """The transposed convolution to a result of these sizes, as convolutions that multiply by no inserted zero."""
        for axes in itertools.product(*map(_phases, sizes, *self[1:])):
            firsts, taps, places, padding, dilation = zip(*axes)
            windows = Windows(places, tuple(map(len, taps)), (1,) * len(sizes), padding, dilation)
            yield Phase(firsts, taps, windows)


class Phase(NamedTuple):
    """The elements of a transposed convolution that lie a whole number of strides after `first`.

    The same `taps` of the weight reach all of them, in this order. There may be none.
    """

    first: Ints
    taps: tuple[range, ...]
    windows: Windows


def _phases(size: int, taps: int, stride: int, padding: int, dilation: int) -> list[tuple[int, range, int, int, int]]:
    common, found = math.gcd(stride, dilation), []
    for first in range(min(stride, size)):
        last = max((k for k in range(taps) if (k * dilation - first - padding) % stride == 0), default=-1)
        places, before = -((first - size) // stride), (last * dilation - first - padding) // stride
        found.append((first, range(last, -1, -stride // common), places, before, dilation // common))
    return found
