"""Loops over the elements of arrays: storing one, and reducing one."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence

from ..._backends.cpu import compiler, render
from ..._backends.cpu.instructions import Lanes
from ..._core import dtypes, scalar
from ..._core.dtypes import DType
from ..._core.layout import contiguous_strides
from ..._core.op import Fold
from ..._core.scalar import Complex, Scalar, Value
from ..._core.shapes import Shape
from . import arrays
from .arrays import TINY, Address, Array, Extents, Index, Memory, Place, Site
from .elements import Scalars, Vectors, counter, known
from .function import ON_THE_STACK, Buffer, Function
from .stacks import Trail

State = tuple[Scalar, ...]
_LONG_SUM = 4096  # beyond which float32 is summed as float64, since the lanes do not add pairwise


def _width(elements: Sequence[Scalar], size: int) -> int:
    values = scalar.in_order(part for each in elements for part in scalar.parts(each))
    widest = max((value.dtype.itemsize for value in values if value.instruction == "load"), default=8)
    return max(2, min(compiler.vector_bytes() // max(widest, 4), 1 << (size - 1).bit_length()))


def _counters(shape: Shape, extents: Extents | None) -> list[Value | None]:
    """None for an axis that needs no loop."""
    ends = extents or (None,) * len(shape)
    return [
        counter(end) if end is not None else None if size == 1 else counter(scalar.lift(size, dtypes.int64))
        for size, end in zip(shape, ends)
    ]


def _place(counters: Sequence[Value | None]) -> Place:
    return [Index() if each is None else Index.of(each) for each in counters]


def _parts(state: State) -> list[Value]:
    return [part for each in state for part in scalar.parts(each)]


def _like(state: State, names: Sequence[Value]) -> State:
    left = iter(names)
    return tuple(Complex(next(left), next(left)) if isinstance(each, Complex) else next(left) for each in state)


def is_small(x: Array | Memory) -> bool:
    return x.size * x.dtype.itemsize <= ON_THE_STACK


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
        self.function.scopes[-1][key] = found = Scalars(self.function).fixed(element)
        return found

    def number(self, array: Array) -> Scalar:
        return self.fixed(Site().element(array, [Index()] * len(array.shape)))

    def allocate(self, shape: Shape, dtype: DType) -> Memory:
        return arrays.dense(self.function.allocate(shape, dtype), shape, dtype)

    @contextlib.contextmanager
    def loops(self, counters: Sequence[Value | None]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for each in (each for each in counters if each is not None):
                stack.enter_context(self._loop(each, "0", Scalars(self.function).evaluate(each.detail.stop), 1))
            yield

    @contextlib.contextmanager
    def _loop(self, along: Value, start: str, stop: str, step: int) -> Iterator[list[str]]:
        with self.function.loop(stop, start) as variables, self.function.scope():
            along.detail.name = variables[0]
            yield variables
            variables[0] = self.function.let(f"add nsw i64 {along.detail.name}, {step}")

    def _sweep(self, along: Value, size: int, width: int, body: Callable[[Vectors], None]) -> None:
        """Whole vectors first, unless the loop is short, and then part of one."""
        function, stop, start = self.function, Scalars(self.function).evaluate(along.detail.stop), "0"
        is_even = along.detail.stop.instruction == "literal" and not size % width
        if is_even or size > 2 * width:
            with self._loop(along, start, function.let(f"sub nsw i64 {stop}, {width - 1}"), width) as reached:
                body(Vectors(function, width, along, None))
            start = reached[0]
        if not is_even:
            with self._loop(along, start, stop, width):
                body(
                    Vectors(
                        function, width, along, render.lanes_before(Lanes(function, width), along.detail.name, stop)
                    )
                )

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
        with self.loops(counters):
            trail.save(*map(Scalars(self.function).evaluate, (target.address(_place(counters)).offset.value, size)))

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
            with self.loops([each for each, size in zip(counters, target.shape) if size == 1]):
                scalars = Scalars(self.function)
                for at, each in [(at, scalars.fixed(element(site, at))) for at in places]:
                    scalars.store(target.address(at), each)
            return
        found, address = element(site, place := _place(counters)), target.address(place)
        if _may_clash(target, address, counters, found):
            self.write(copy := self.allocate(target.shape, target.dtype), value, extents)
            self.write(target, arrays.stored(copy), extents)
            return
        self._save(target, extents)
        long = [axis for axis, size in enumerate(target.shape) if size > 1]
        axis = min(reversed(long), key=lambda axis: abs(target.strides[axis]))
        along, size = counters[axis], target.shape[axis]
        assert along is not None
        with self.loops([each for each in counters if each is not along]):
            self._sweep(along, size, _width([found], size), lambda vectors: vectors.store(address, found))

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
        address, (along, size) = result.address(_place(outer)), _densest(counters, array.shape, state, inner)
        width = _width(state, size)
        if any(along is each for each in inner):
            with self.loops(outer):
                lanes = self._accumulated(op, state, width * (1 + (size > 8 * width)), inner, along, size)
                Scalars(self.function).store(address, finish(lanes))
        else:
            with self.loops([each for each in outer if each is not along]):
                self._sweep(
                    along, size, width, lambda vectors: self._down(op, state, inner, vectors, along, address, finish)
                )
        return arrays.stored(result, is_owned=True)

    def _accumulators(self, op: Fold, state: State, width: int) -> list[tuple[str, str]]:
        """A variable for each part of the state, and its type."""
        lanes, function = Lanes(self.function, width), self.function
        neutral = tuple(scalar.literal(each, own.dtype) for each, own in zip(op.neutral(state[0].dtype), state))
        found = [(function.variable(lanes.type(part.dtype)), lanes.type(part.dtype)) for part in _parts(state)]
        for (variable, kind), part in zip(found, _parts(neutral)):
            function.do(f"store {kind} {lanes.evaluate(part)}, ptr {variable}")
        return found

    def _held(self, lanes: Lanes, state: State, names: Sequence[str]) -> State:
        leaves = [Value("input", part.dtype) for part in _parts(state)]
        for leaf, name in zip(leaves, names):
            lanes.bind(leaf, name)
        return _like(state, leaves)

    def _read(self, variables: list[tuple[str, str]]) -> list[str]:
        return [self.function.let(f"load {kind}, ptr {variable}") for variable, kind in variables]

    def _step(self, op: Fold, state: State, variables: list[tuple[str, str]], vectors: Vectors) -> None:
        old = self._read(variables)
        new = [vectors.evaluate(part) for part in _parts(op.combine(self._held(vectors, state, old), state))]
        for (variable, kind), before, after in zip(variables, old, new):
            if vectors.mask is not None:
                after = self.function.let(
                    f"select {vectors.type(dtypes.bool_)} {vectors.mask}, {kind} {after}, {kind} {before}"
                )
            self.function.do(f"store {kind} {after}, ptr {variable}")

    def _accumulated(
        self, op: Fold, state: State, width: int, inner: list[Value | None], along: Value, size: int
    ) -> State:
        """With the lanes along a reduced axis. They are combined at the end, half with half."""
        variables = self._accumulators(op, state, width)
        with self.loops([each for each in inner if each is not along]):
            self._sweep(along, size, width, functools.partial(self._step, op, state, variables))
        names, parts = self._read(variables), _parts(state)
        while width > 1:
            whole, lanes, width = Lanes(self.function, width), Lanes(self.function, width // 2), width // 2
            low, high = (
                [
                    lanes.shuffled(whole.type(x.dtype), name, "poison", range(start, start + width))
                    for x, name in zip(parts, names)
                ]
                for start in (0, width)
            )
            names = [
                *map(lanes.evaluate, _parts(op.combine(self._held(lanes, state, low), self._held(lanes, state, high))))
            ]
        lanes = Lanes(self.function, 1)
        last = [
            self.function.let(f"extractelement {lanes.type(x.dtype)} {name}, i32 0") for x, name in zip(parts, names)
        ]
        return _like(state, [known(name, part.dtype) for name, part in zip(last, parts)])

    def _down(
        self,
        op: Fold,
        state: State,
        inner: list[Value | None],
        vectors: Vectors,
        along: Value,
        address: Address,
        finish: Callable[[State], Scalar],
    ) -> None:
        """With a result in each lane."""
        variables = self._accumulators(op, state, vectors.width)
        with self.loops(inner):
            self._step(op, state, variables, Vectors(self.function, vectors.width, along, vectors.mask))
        vectors.store(address, finish(self._held(vectors, state, self._read(variables))))

    def scanned(self, op: Fold, array: Array, axis: int, dtype: DType) -> Array:
        counters, result = _counters(array.shape, None), self.allocate(array.shape, dtype)
        (new,), total = (
            op.start(Site().element(array, _place(counters)), dtype),
            self.allocate((), dtypes.widened(dtype)),
        )
        with self.loops(counters):
            old, scalars = Site().element(arrays.stored(total), []), Scalars(self.function)
            value = scalars.fixed(scalar.select(_place(counters)[axis].value == 0, new, op.combine((old,), (new,))[0]))
            scalars.store(total.address([]), value)
            scalars.store(result.address(_place(counters)), scalar.convert(value, dtype))
        return arrays.stored(result, is_owned=True)

    def each_place(
        self, shape: Shape, extents: Extents | None
    ) -> tuple[Place, contextlib.AbstractContextManager[None]]:
        """A place, and the loops in which it is each of a shape's in turn."""
        return _place(counters := _counters(shape, extents)), self.loops(counters)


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


def _densest(
    counters: Sequence[Value | None], shape: Shape, state: State, inner: Sequence[Value | None]
) -> tuple[Value, int]:
    """The loop along which to put the lanes, and its greatest length."""
    offsets = [address.offset.terms for address in arrays.loads(state)]

    def cost(pair: tuple[Value, int]) -> float:
        along, size = pair
        strided = sum(abs(terms.get(along, 0)) > 16 for terms in offsets)
        return (1 + 4 * strided) * max(1, 8 / size) - 0.5 * any(along is each for each in inner)

    return min(((each, size) for each, size in zip(counters, shape) if each is not None), key=cost)
