"""How the values that a loop changes get from turn to turn: as tensors, with a tag if they can be of several forms."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ..._api import standard as xp
from ..._core import dtypes
from ..._core.device import Device
from ..._core.tensor import Tensor
from ..._ops import basic
from . import trees
from .numbers import Computed
from .paths import family, is_scalar
from .predicates import TRUE, Predicate
from .reading import Reading
from .values import NUMBERS, Alternatives, Choice, NumPyArray, Section, Span, Value, is_constant, kind_of

# Whether nothing else holds a value, so that the next turn cannot tell it from a copy.
IsFree: TypeAlias = Callable[[Value], bool]


@dataclass
class _Form:
    """The very object `sample`; or any of its family, if `like` is a tensor; or one like it, with these `parts`.

    Attributes:
        places: The instructions at which a turn may end with this form.
    """

    sample: Value
    like: Tensor | None = None
    parts: dict[Hashable, Carrier] | None = None
    places: set[int] = field(default_factory=set)


def alternatives(r: Reading, path: Predicate, value: Value) -> Alternatives:
    found = value.alternatives if type(value) is Choice else [(TRUE, value)]
    return [(both, each) for predicate, each in found if (both := predicate & path)]


def tagged(r: Reading, tag: Value, numbers: list[int]) -> list[Predicate]:
    """Where a tag has each of the values that it can have."""
    found, left = [], TRUE
    for number in numbers[:-1]:
        found.append(left & r.test(xp.equal(tag, number)))
        left &= ~found[-1]
    return [*found, left]


def _fixed(length: int | Tensor) -> int | None:
    return length if isinstance(length, int) else None


def _bounds(section: Section) -> dict[Hashable, Value]:
    """A view that moves over one array is carried as these numbers."""
    spans = [(axis, span) for axis, span in enumerate(section.spans) if span]
    lengths = {(axis, "length"): span.extent.length for axis, span in spans if span.extent}
    found = {(axis, "start"): span.start for axis, span in spans} | lengths
    return {key: Computed(x) for key, x in found.items() if isinstance(x, Tensor)}


def _moved(r: Reading, like: Section, bounds: dict[Hashable, Value]) -> Section:
    spans, given = (
        [*like.spans],
        {key: r.as_tensor(r.readable(x)).to_device(like.base.device) for key, x in bounds.items()},
    )
    for axis, span in ((axis, span) for axis, span in enumerate(spans) if span):
        extent = span.extent and span.extent._replace(length=given.get((axis, "length"), span.extent.length))
        spans[axis] = Span(given[axis, "start"], extent, span.step)
    return r.made(Section(like.base, spans, like.kind))


class Carrier:
    """Of one variable. Its forms widen until they cover all that a turn can leave there."""

    def __init__(self, r: Reading, device: Device) -> None:
        self._r, self._device = r, device
        self._forms: dict[Hashable, _Form] = {}

    def plain_copy(self) -> Carrier | None:
        """If it has one form, which a tensor stands for."""
        if [form.like is not None for form in self._forms.values()] != [True]:
            return None
        copy = Carrier(self._r, self._device)
        copy._forms = {key: replace(form, places={*form.places}) for key, form in self._forms.items()}
        return copy

    def _key(self, value: Value, is_free: IsFree) -> tuple[Hashable, dict[Hashable, Value] | None]:
        if (own := family(value)) is not None and (is_free(value) or (is_scalar(value) and own in self._forms)):
            return own, None
        if is_constant(value):
            return (id(type(value)), id(value) if isinstance(value, type) else repr(value)), None
        if type(value) is Section and is_free(value):
            spans = [
                span and (span.step, span.extent and (_fixed(span.extent.length), *span.extent[1:]))
                for span in value.spans
            ]
            return (Section, id(value.base), value.kind, *spans), _bounds(value)
        if (isinstance(value, tuple) or is_free(value)) and (parts := trees.children(self._r, value)) is not None:
            return (type(value), *parts), parts
        return id(value), None

    def widen(self, path: Predicate, value: Value, place: int, is_free: IsFree) -> bool:
        """Whether that was needed."""
        r, grew = self._r, False
        for predicate, each in alternatives(r, path, value):
            with r.along(predicate):
                (key, parts), own = self._key(each, is_free), family(each)
            places = {place}
            if key not in self._forms and is_scalar(each) and own is not None:
                # A second number of one type makes it a variable.
                for other in [
                    k for k, form in self._forms.items() if is_scalar(form.sample) and family(form.sample) == own
                ]:
                    key, places = own, places | self._forms.pop(other).places
            if key not in self._forms:
                like = r.as_tensor(each, self._device) if key == own else None
                carriers = None if parts is None else {name: Carrier(r, self._device) for name in parts}
                self._forms[key] = _Form(each, like, carriers)
            form = self._forms[key]
            grew |= not places <= form.places
            form.places |= places
            for name, carrier in (form.parts or {}).items():
                grew |= carrier.widen(predicate, parts[name], place, is_free)  # type: ignore[index]
        return grew

    def pack(self, values: Alternatives, is_free: IsFree) -> list[Tensor]:
        """On paths that have no value, the tensors may hold anything."""
        r, found = self._r, []
        for predicate, each in (pair for path, value in values for pair in alternatives(r, path, value)):
            with r.along(predicate):
                found.append((predicate, each, *self._key(each, is_free)))
        tags = [(predicate, list(self._forms).index(key)) for predicate, _, key, _ in found]
        tensors = [self._chosen(tags, basic.filled(0, (), dtypes.int64, self._device))] * (len(self._forms) > 1)
        for key, form in self._forms.items():
            if form.like is not None:
                tensors.append(self._chosen([(path, each) for path, each, own, _ in found if own == key], form.like))
            for name, carrier in (form.parts or {}).items():
                tensors += carrier.pack([(path, parts[name]) for path, _, own, parts in found if own == key], is_free)  # type: ignore[index]
        return tensors

    def _chosen(self, values: Alternatives, like: Tensor) -> Tensor:
        if not values:
            return basic.filled(0, like.shape, like.dtype, like.device)
        is_one = all(each is values[0][1] for _, each in values)
        return self._r.as_tensor(values[0][1] if is_one else self._r.selected(values), self._device).to_device(
            like.device
        )

    def unpack(self, tensors: Iterator[Tensor]) -> Callable[[int], Value]:
        """Gives the value at each place where a turn can end."""
        r, tag = self._r, next(tensors) if len(self._forms) > 1 else None
        makers = [self._maker(form, tensors) for form in self._forms.values()]

        def at(place: int) -> Value:
            numbers = [number for number, form in enumerate(self._forms.values()) if place in form.places]
            found = [(predicate, makers[n](place)) for n, predicate in zip(numbers, tagged(r, tag, numbers))]
            return found[0][1] if len(found) == 1 else Choice(found)

        return at

    def _maker(self, form: _Form, tensors: Iterator[Tensor]) -> Callable[[int], Value]:
        r, value = self._r, form.sample
        if form.parts is not None:
            parts = {name: carrier.unpack(tensors) for name, carrier in form.parts.items()}
            rebuilt = _moved if type(value) is Section else trees.rebuilt
            return lambda place: rebuilt(r, form.sample, {name: at(place) for name, at in parts.items()})
        if form.like is not None:
            x = r.made(next(tensors)._with_traits(form.like._traits))._mark_scalar(is_scalar(value))
            value = x if type(value) is Tensor else Computed(x) if kind_of(value) in NUMBERS else NumPyArray(x)
        return lambda _: value
