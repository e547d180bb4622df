"""The section that a key of integers and slices picks, where the device computes some of them."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from ..._api import standard as xp
from ..._core.tensor import Tensor
from . import folding, numbers, spans
from .numbers import Computed
from .paths import is_scalar
from .reading import Reading
from .values import Choice, Extent, NumPyArray, Section, Span, Value, Varying, is_constant, kind_of

_ALL = slice(None)


def is_integer(value: Value) -> bool:
    if type(value) in (Tensor, NumPyArray):
        return is_scalar(value) and (value if type(value) is Tensor else value.tensor).dtype.kind in "iu"
    return type(value) is not Choice and issubclass(kind_of(value), (int, np.integer)) and kind_of(value) is not bool


def _is_between(value: int, low: int, high: int) -> bool:
    return bool(low <= value <= high)


def within(r: Reading, value: Varying | Computed, low: int, high: int) -> int | Computed:
    """An integer that must lie between these. Python would not wait to find otherwise."""
    if isinstance(value, Varying):
        r.counted_on_integers |= r.varies_integers
        if not (r.varies_integers and r.constant(r.host(_is_between, [value, low, high]))):
            return r.index(value)
        return Computed(r.as_tensor(r.call(operator.index, [value])), (low, high))
    if low <= value.bounds[0] and value.bounds[1] <= high:
        return value
    with r.predicated():
        ok = (value.tensor >= low) & (value.tensor <= high)
        return Computed(numbers.checked(ok, value.tensor), (max(low, value.bounds[0]), high))


def _number(r: Reading, value: Value) -> int | Varying | Computed | None:
    if (value := r.readable(value)) is None or type(
        value := r.readable(r.call(operator.index, [value]))
    ) is not Computed:
        return value  # type: ignore[no-any-return]
    known = folding.known(r.scope.trace, value.tensor) if r.scope is r.top else None
    return value if known is None else int(known)


def _bounds(r: Reading, part: slice, size: int) -> tuple[int | Computed | None, int | Computed | None, int | None]:
    """Its start and its stop, and the distance between them if that is fixed."""
    start, stop = _number(r, part.start), _number(r, part.stop)
    width = r.distance(part.start, part.stop)
    if type(start) is Varying and type(stop) is Varying and r.varies_integers:
        width = r.constant(r.host(operator.sub, [stop, start]))
        if 0 < width <= size:
            start = within(r, start, 0, size - width)
            return start, r.call(operator.add, [start, width]), width
    is_moving = Computed in (type(start), type(stop))
    own: Callable[[Value], Value] = lambda x: (
        x if type(x) is not Varying else Computed(r.as_tensor(x)) if is_moving else r.constant(x)
    )
    return own(start), own(stop), width


def _place(bound: int | Computed, extent: Extent, step: int, like: Tensor) -> int | Tensor:
    """Where a slice starts or stops."""
    (low, high), length, least = numbers.bounds_of(bound), extent.length, -(step < 0)
    if isinstance(bound, int) and bound == 0 and step > 0:
        return 0
    x = (
        spans.integer(min(max(bound, -(2**62)), 2**62), like)
        if isinstance(bound, int)
        else bound.tensor.to_device(like.device)
    )
    if low < 0:
        x = xp.where(x < 0, xp.maximum(x + length, least), x)
    return x if isinstance(length, int) and high <= length + least else xp.minimum(x, length + least)


def _sliced(r: Reading, part: slice, extent: Extent, like: Tensor) -> Span | slice | None:
    """Relative to an axis. A constant slice of a fixed one stays as it is. None for a step that no span has."""
    start, stop, width = _bounds(r, part, extent.size)
    step, length = 1 if part.step is None else r.index(part.step), extent.length
    if isinstance(length, int) and Computed not in (type(start), type(stop)):
        return slice(start, stop, None if step == 1 else step)
    if abs(step) != 1:
        return None
    low, high = numbers.bounds_of(0 if start is None else start)
    width = None if width is None or not 0 < width * step <= extent.size else width * step
    with r.predicated():
        first = (0 if step > 0 else length - 1) if start is None else _place(start, extent, step, like)
        if start is None and stop is None:
            return Span(spans.integer(first, like), extent, step)
        if width and step > 0 and isinstance(length, int) and low >= 0 and high + width <= length:
            return Span(spans.integer(first, like), Extent(width, width))
        last = (length if step > 0 else -1) if stop is None else _place(stop, extent, step, like)
        is_prefix = step > 0 and isinstance(first, int) and not first
        count = last if is_prefix else xp.maximum(spans.integer((last - first) * step, like), 0)
        return Span(
            spans.integer(first, like), Extent(spans.integer(count, like), width or extent.size, bool(width)), step
        )


def _picked(r: Reading, entry: Value, extent: Extent, like: Tensor) -> Span | int:
    index, length = _number(r, entry), extent.length
    index = index if isinstance(index, int) else within(r, index, -extent.size, extent.size - 1)  # type: ignore[arg-type]
    if isinstance(index, int) and isinstance(length, int):
        return index
    with r.predicated():
        x = r.as_tensor(index, like.device).to_device(like.device)
        x = x if numbers.bounds_of(index)[0] >= 0 else xp.where(x < 0, x + length, x)
        return Span(x if isinstance(length, int) else numbers.checked((x >= 0) & (x < length), x), None)


def _inside(r: Reading, outer: Span, inner: Span | slice | int) -> Span | None:
    assert outer.extent is not None
    if not isinstance(inner, Span):
        picked = range(outer.extent.size)[inner]
        if isinstance(picked, range) and (not picked or abs(picked.step) != 1):
            return None
        first, step = (picked, 1) if isinstance(picked, int) else (picked.start, picked.step)
        extent = None if isinstance(picked, int) else Extent(len(picked), len(picked))
        inner = Span(spans.integer(first, outer.start), extent, step)
    with r.predicated():
        start = outer.start + inner.start if outer.step > 0 else outer.start - inner.start
    return Span(start, inner.extent, outer.step * inner.step if inner.extent else 1)


def section(r: Reading, whole: Section, entries: list[Value]) -> Section | None:
    """None if the key is not of that kind."""
    base, used = whole.base, sum(type(each) is slice or is_integer(each) for each in entries)
    dots, spare = [n for n, each in enumerate(entries) if each is ...], len(whole.axes) - used
    if used + len(dots) + sum(each is None for each in entries) < len(entries) or dots[1:] or spare < 0:
        return None
    if not all(type(size) is int and size for size in base.shape):
        return None
    place = dots[0] if dots else len(entries)
    left = [*entries[:place], *[_ALL] * spare, *entries[place + 1 :]][::-1]
    key: list[int | slice | None] = []
    found: list[Span | None] = []
    for span, size in (*zip(whole.spans, base.shape), (None, 0)):
        while left and left[-1] is None:
            key.append(left.pop())
            found.append(None)
        if not size:
            break
        own: Span | slice | int | None = span
        if span is None or span.extent is not None:
            entry, extent = left.pop(), span.extent if span and span.extent else Extent(size, size)
            if type(entry) is not slice:
                own = _picked(r, entry, extent, base)
            elif not (is_constant(entry) and entry == _ALL and span):
                own = _sliced(r, entry, extent, base)
            if own is None or (span and own is not span and (own := _inside(r, span, own)) is None):
                return None
        key.append(_ALL if isinstance(own, Span) else own)
        found += [own] if isinstance(own, Span) else [None] * isinstance(own, slice)
    view = base if all(each == _ALL for each in key) else base[(*key, ...)]
    return Section(view, found, whole.kind) if view.size or not any(found) else None
