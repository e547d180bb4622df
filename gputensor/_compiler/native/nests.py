"""Loops over the elements of arrays: storing one, and reducing one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence

from ..._core import dtypes, scalar
from ..._core.dtypes import DType
from ..._core.layout import contiguous_strides
from ..._core.op import Fold
from ..._core.scalar import Scalar, Value
from ..._core.shapes import Shape
from . import arrays
from .arrays import SMALL, TINY, Address, Array, Buffer, Extents, Index, Memory, Place, Site, counter
from .function import Block, Function, Reduce, State
from .stacks import Trail

_LONG_SUM = 4096  # beyond which float32 is summed as float64, since the lanes do not add pairwise


def _counters(shape: Shape, extents: Extents | None) -> list[Value | None]:
    """None for an axis that needs no loop."""
    ends = extents or (None,) * len(shape)
    return [
        None if end is None and size == 1 else counter(scalar.lift(size if end is None else end, dtypes.int64), size)
        for size, end in zip(shape, ends)
    ]


def _place(counters: Sequence[Value | None]) -> Place:
    return [Index() if each is None else Index.of(each) for each in counters]


def _looped(counters: Sequence[Value | None]) -> list[Value]:
    return [each for each in counters if each is not None]


def _innermost(counters: Sequence[Value | None], axis: int) -> list[Value]:
    return _looped([*counters[:axis], *counters[axis + 1 :], counters[axis]])


def is_small(x: Array | Memory) -> bool:
    return x.size * x.dtype.itemsize <= SMALL


class Nests:
    """`trails` are those of the buffers whose writes may have to be undone."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.trails: dict[Buffer, Trail] = {}

    def trail(self, buffer: Buffer) -> Trail:
        if buffer not in self.trails:
            self.trails[buffer] = Trail(self.function, buffer)
        return self.trails[buffer]

    def fixed(self, element: Scalar) -> Scalar:
        """Its present value. Equal integer arithmetic gives one value, so it is plain when two blocks are the same."""
        key = _structure(element) if isinstance(element, Value) and element.dtype == dtypes.int64 else None
        for known_here in self.function.scopes if key is not None else ():
            if key in known_here:
                return known_here[key]
        self.function.scopes[-1][key] = found = self.function.fixed(element)
        return found

    def number(self, array: Array) -> Scalar:
        return self.fixed(Site().element(array, [Index()] * len(array.shape)))

    def allocate(self, shape: Shape, dtype: DType) -> Memory:
        return arrays.dense(self.function.allocate(shape, dtype), shape, dtype)

    # Storing.

    def materialised(self, array: Array) -> Array:
        """The same values, safe from writes to what it reads."""
        if not array.shape:
            return arrays.constant(self.number(array))
        self.write(memory := self.allocate(array.shape, array.dtype), array, array.extents)
        return arrays.padded(arrays.stored(memory, is_owned=True), array.extents or (), array.fill)

    def copied(self, array: Array) -> Memory:
        self.write(memory := self.allocate(array.shape, array.dtype), array)
        return memory

    def move(self, moves: list[tuple[Memory, Array]]) -> None:
        """Makes the writes as if all at once."""
        while moves := [pair for pair in moves if not is_at(pair[1], pair[0])]:
            readers = [sum(memory.buffer in x.reads for _, x in moves if x is not own) for memory, own in moves]
            target, value = moves.pop(readers.index(min(readers)))
            moves = [(memory, self.materialised(x) if target.buffer in x.reads else x) for memory, x in moves]
            self.write(target, value)

    def _save(self, target: Memory, extents: Extents | None) -> None:
        """Puts a block on its buffer's trail, in runs that are as long as its strides allow."""
        if (trail := self.trails.get(target.buffer)) is None:
            return
        counters, size = _counters(target.shape, extents), scalar.lift(step := target.dtype.itemsize, dtypes.int64)
        for axis in reversed(range(target.ndim)):
            if (each := counters[axis]) is not None and target.strides[axis] == step:
                counters[axis], size, step = None, each.detail.stop * step, step * target.shape[axis]
                if extents and extents[axis] is not None:
                    break
        with self.function.loops(_looped(counters)):
            trail.save(target.address(_place(counters)).offset, size)

    def write(self, target: Memory, value: Array, extents: Extents | None = None) -> None:
        """The value is broadcast, and may read the target."""
        element: Callable[[Site, Place], Scalar] = lambda site, at: site.element(
            value, arrays.broadcast(at, value.shape)
        )
        if not target.size or is_at(value, target):
            return
        counters, site = _counters(target.shape, extents), Site()
        # Only what decides whether to write at all can be a loop around code that is unrolled.
        if target.size <= TINY and all(end is None or size == 1 for size, end in zip(target.shape, extents or ())):
            self._save(target, extents)
            places = [[*map(Index, each)] for each in itertools.product(*map(range, target.shape))]
            with self.function.loops(_looped([each for each, size in zip(counters, target.shape) if size == 1])):
                self.function.store([(target.address(at), element(site, at)) for at in places])
            return
        found, address = element(site, place := _place(counters)), target.address(place)
        if _may_clash(target, address, counters, found):
            self.write(copy := self.allocate(target.shape, target.dtype), value, extents)
            self.write(target, arrays.stored(copy), extents)
            return
        self._save(target, extents)
        long = [axis for axis, size in enumerate(target.shape) if size > 1]
        axis = min(reversed(long), key=lambda axis: abs(target.strides[axis]))
        self.function.fill(address, found, _innermost(counters, axis))

    # Reducing.

    def reduced(self, op: Fold, array: Array, axes: Sequence[int], dtype: DType, extents: Extents | None) -> Array:
        """Only the elements within the extents count. Along the axes that are kept, the rest are the caller's."""
        kept, count = [n for n in range(len(array.shape)) if n not in axes], math.prod(array.shape[n] for n in axes)
        shape, strides = tuple(array.shape[n] for n in kept), contiguous_strides(tuple(array.shape[n] for n in axes), 1)
        wide = dtypes.float64 if dtype == dtypes.float32 and count > _LONG_SUM and op.identity == 0 else dtype

        def state_at(site: Site, outer: Place, inner: Place, guard: Value | None = None) -> State:
            where = dict(zip((*kept, *axes), (*outer, *inner)))
            state = op.start(site.element(array, [where[n] for n in range(len(where))], guard), wide)
            is_position = [isinstance(each, Value) and each.instruction == "position" for each in state]
            return tuple(arrays.linear(inner, strides).value if is_own else x for x, is_own in zip(state, is_position))

        finish: Callable[[State], Scalar] = lambda state: scalar.convert(op.finish(state), dtype)
        if 0 < count <= TINY // 2 and not any(extents[n] is not None for n in axes if extents):
            places = [[*map(Index, each)] for each in itertools.product(*(range(array.shape[n]) for n in axes))]
            rule: arrays.Rule = lambda site, at, guard: finish(
                functools.reduce(op.combine, [state_at(site, at, each, guard) for each in places])
            )
            return Array(shape, dtype, rule, array.reads, (array.cost + 1) * count)
        counters = _counters(array.shape, extents)
        outer, inner = [counters[n] for n in kept], [counters[n] for n in axes]
        state, result = state_at(Site(), _place(outer), _place(inner)), self.allocate(shape, dtype)
        self.function.reduce(Reduce(op, state, _looped(outer), _looped(inner), finish, result.address(_place(outer))))
        return arrays.stored(result, is_owned=True)

    def scanned(self, op: Fold, array: Array, axis: int, dtype: DType) -> Array:
        counters, result = _counters(array.shape, None), self.allocate(array.shape, dtype)
        place, total = _place(counters), self.allocate((), dtypes.widened(dtype))
        (new,), old = op.start(Site().element(array, place), dtype), Site().element(arrays.stored(total), [])
        with self.function.loops(_innermost(counters, axis)):
            value = self.function.fixed(scalar.select(place[axis].value == 0, new, op.combine((old,), (new,))[0]))
            self.function.store([(total.address([]), value), (result.address(place), scalar.convert(value, dtype))])
        return arrays.stored(result, is_owned=True)

    def each_place(self, shape: Shape, extents: Extents | None) -> tuple[Place, Block]:
        """A place, and the loops in which it is each of a shape's in turn."""
        return _place(counters := _counters(shape, extents)), self.function.loops(_looped(counters))


def _structure(element: Value) -> Hashable | None:
    """None if it reads memory."""
    values = scalar.in_order([element])
    if any(value.instruction in ("load", "counter") for value in values):
        return None
    places = {value: place for place, value in enumerate(values)}
    return tuple((x.instruction, x.dtype, x.detail, *map(places.get, x.arguments)) for x in values)


def is_at(value: Array, target: Memory) -> bool:
    memory = value.memory
    return memory is not None and memory[:4] == target[:4] and memory.offset.key == target.offset.key


def _may_clash(target: Memory, address: Address, counters: Sequence[Value | None], element: Scalar) -> bool:
    """Whether storing one element may change what another is yet to read."""
    moving = {each for each in counters if each is not None}
    span = sum(abs(stride) * (size - 1) for size, stride in zip(target.shape, target.strides)) + target.dtype.itemsize
    for load in (each for each in arrays.loads([element]) if each.buffer is target.buffer):
        gap = load.offset + address.offset * -1
        if any(each in moving or each.instruction not in ("known", "counter") for each in gap.terms):
            return True
        # The two then lie alike, and are either the same elements, or so far apart that they share none.
        unit = math.gcd(*gap.terms.values())
        near = min(gap.constant % unit, -gap.constant % unit) if unit else abs(gap.constant)
        is_same = 0 <= (gap.constant % unit if unit else gap.constant) < target.dtype.itemsize
        if (unit and unit < span) or not (is_same or near >= span):
            return True
    return False
