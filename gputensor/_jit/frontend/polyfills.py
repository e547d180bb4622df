"""Built-in functions in Python, for the front end to read, since they branch on their arguments or call them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def extreme(beats: Callable[[Any, Any], Any], first: Any, rest: Iterable[Any], key: Callable[[Any], Any] | None) -> Any:
    best, score = first, first if key is None else key(first)
    for item in rest:
        own = item if key is None else key(item)
        if beats(own, score):
            best, score = item, own
    return best


def some(items: Iterable[object], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def every(items: Iterable[object], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def is_surely(first: object, second: object) -> bool:
    """`is`, as a shortcut that may be missed."""
    return first is second


def contains(items: Iterable[object], wanted: object) -> bool:
    for item in items:  # noqa: SIM110
        if is_surely(item, wanted) or item == wanted:
            return True
    return False


def reduced(function: Callable[[Any, Any], Any], first: Any, rest: Iterable[Any]) -> Any:
    for item in rest:
        first = function(first, item)
    return first


def mapped(function: Callable[..., Any], rows: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    for row in rows:
        yield function(*row)


def filtered(function: Callable[[Any], Any] | None, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if item if function is None else function(item):
            yield item


def accumulated(items: Iterable[Any], function: Callable[[Any, Any], Any], initial: Any) -> Iterator[Any]:
    is_started = initial is not None
    if is_started:
        yield initial
    for item in items:
        initial, is_started = function(initial, item) if is_started else item, True
        yield initial


def chained(iterables: Iterable[Iterable[Any]]) -> Iterator[Any]:
    for each in iterables:
        yield from each


def _bound(given: Any, default: int, size: int, is_backwards: int) -> Any:
    if given is None:
        return default
    given = int(given)
    return max(given + size, -is_backwards) if given < 0 else min(given, size - is_backwards)


def fill_every(array: Any, start: Any, stop: Any, step: Any, value: Any) -> None:
    """`array[start:stop:step] = value`, as a sieve needs."""
    size, back = len(array), int(step < 0)
    for place in range(
        _bound(start, back * (size - 1), size, back), _bound(stop, size - back * (size + 1), size, back), step
    ):
        array[place] = value
