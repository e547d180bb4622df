"""Loops over elements as vectors, on one thread or on the pool's."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

from ...._backends.cpu import compiler, expansions, render, threads
from ...._backends.cpu.instructions import Lanes, register_type
from ...._backends.cpu.launch import WORK_PER_THREAD
from ...._core import dtypes, scalar
from ...._core.scalar import Scalar, Value
from .. import arrays
from ..arrays import Address, Index, known
from ..function import Reduce, count_of, parts_of
from . import text
from .elements import Scalars, Vectors
from .text import Text, Workspace

_PIECES = 32  # of a long sum. They do not depend on the number of threads, so neither does its rounding
_WORTH_WAKING = 128 * WORK_PER_THREAD  # about a millisecond
_WORTH_SKIPPING = 12  # float instructions, which take as long as a branch that is guessed wrong
_LONG_ENOUGH = 16  # turns of an outer loop, to be shared out evenly


def _width(elements: Sequence[Scalar], size: int) -> int:
    loads = (value for value in scalar.in_order(parts_of(elements)) if value.instruction == "load")
    widest = max((value.dtype.itemsize for value in loads), default=8)
    return max(2, min(compiler.vector_bytes() // max(widest, 4), 1 << (size - 1).bit_length()))


def _abreast(along: Value, width: int) -> int:
    """How many vectors a reduction takes at a time, so that it need not wait for each addition."""
    return 4 if along.detail.most > 64 * width else 2 if along.detail.most > 8 * width else 1


def _densest(reduce: Reduce) -> Value:
    """The loop along which to put the lanes."""
    offsets = [address.offset.terms for address in arrays.loads(reduce.state)]

    def cost(along: Value) -> float:
        strided = sum(abs(terms.get(along, 0)) > 16 for terms in offsets)
        return (1 + 4 * strided) * max(1, 8 / along.detail.most) - 0.5 * _is_among(along, reduce.inner)

    return min([*reduce.outer, *reduce.inner], key=cost)


def _is_among(counter: Value, counters: Sequence[Value]) -> bool:
    return any(counter is each for each in counters)


def _others(counters: Sequence[Value], along: Value) -> list[Value]:
    return [each for each in counters if each is not along]


def _outermost(counters: Sequence[Value], along: Value) -> Value:
    """The loop to share out."""
    return next((x for x in _others(counters, along) if x.detail.most >= _LONG_ENOUGH), max(counters, key=_most))


def _most(counter: Value) -> int:
    return counter.detail.most  # type: ignore[no-any-return]


def _work(values: Sequence[Value]) -> int:
    """Of one element, in the units of `WORK_PER_THREAD`. 0 if it may fail, which only the caller can report."""
    if any(each.instruction == "fault" for each in values):
        return 0
    return 8 + sum(x.dtype.itemsize if x.instruction == "load" else x.kind == "f" for x in values)


def _costly_mask(address: Address, element: Scalar, values: Sequence[Value]) -> Value | None:
    """Its condition, if the store is a masked update whose new values are worth not computing."""
    parts = scalar.parts(element)
    for n, part in enumerate(parts):
        if part.instruction != "select" or part.arguments[0] is not parts[0].arguments[0]:
            return None
        old, own = part.arguments[2], address.offset + n * part.dtype.itemsize
        if old.instruction != "load" or old.detail.buffer is not address.buffer or old.detail.offset.key != own.key:
            return None
    mask = parts[0].arguments[0]
    rest = [x for x in set(values) - set(scalar.in_order([mask])) if x.kind == "f" and x.instruction != "literal"]
    is_costly = len(rest) > _WORTH_SKIPPING or any(x.instruction in expansions.EXPANSIONS for x in rest)
    return mask if is_costly and not any(x.instruction == "fault" for x in values) else None


def _wake(workspace: Workspace) -> None:
    threads.pool().wake(int(workspace.words[text.THREADS]) - 1)


class Sweeps:
    def __init__(self, function: Text) -> None:
        self._function = function
        self._ranges: dict[Value, tuple[str, str]] = {}  # of the counters that are shared out
        self._missed: str | None = None  # the variable for the work since the workers were last woken

    def _range(self, counter: Value) -> tuple[str, str]:
        return self._ranges.get(counter) or ("0", Scalars(self._function).evaluate(counter.detail.stop))

    @contextlib.contextmanager
    def _loop(self, along: Value, start: str, stop: str, step: int) -> Iterator[list[str]]:
        with self._function.loop(stop, start) as variables:
            along.detail.name = variables[0]
            yield variables
            variables[0] = self._function.let(f"add nsw i64 {along.detail.name}, {step}")

    @contextlib.contextmanager
    def loops(self, counters: Sequence[Value]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for each in counters:
                stack.enter_context(self._loop(each, *self._range(each), 1))
            yield

    def _sweep(self, along: Value, width: int, body: Callable[[Vectors], None]) -> None:
        """Whole vectors first, unless the loop is short, and then part of one."""
        function, (start, stop), size = self._function, self._range(along), along.detail.most
        is_even = along.detail.stop.instruction == "literal" and not size % width and along not in self._ranges
        if is_even or size > 2 * width:
            with self._loop(along, start, function.let(f"sub nsw i64 {stop}, {width - 1}"), width) as reached:
                body(Vectors(function, width, along, None))
            start = reached[0]
        if not is_even:
            with self._loop(along, start, stop, width):
                mask = render.lanes_before(Lanes(function, width), along.detail.name, stop)
                body(Vectors(function, width, along, mask))

    # Threads.

    def launch(self, job: str, operands: str, helpers: str, work: object) -> None:
        """Runs a job as `threads.prepare` lays it out. Python wakes the workers once they have missed enough work."""
        function, let, self._missed = (
            self._function,
            self._function.let,
            self._missed or self._function.variable("i64", "0"),
        )
        pool = function.read(text.POOL, "ptr")
        awake = let(f"load atomic i64, ptr {function.at(pool, (threads.AWAKE, 8))} monotonic, align 8")
        with function.branch(let(f"icmp slt i64 {awake}, {helpers}")):
            missed = function.integer("add", let(f"load i64, ptr {self._missed}"), work)
            function.do(f"store i64 {missed}, ptr {self._missed}")
            with function.branch(let(f"icmp sgt i64 {missed}, {_WORTH_WAKING}")):
                function.do(f"store i64 0, ptr {self._missed}")
                function.request(_wake)
        function.do(f"call void {function.read(text.LAUNCH, 'ptr')}(ptr {pool}, ptr {job}, ptr {operands})")

    @property
    def shares(self) -> bool:
        """Whether anything goes to the pool."""
        return self._missed is not None

    @contextlib.contextmanager
    def _shared(
        self, counters: Sequence[Value], values: Sequence[Value], target: Address, count: str, grain: int
    ) -> Iterator[None]:
        """What is written meanwhile does the part from `%begin` to `%end` of `count`, on one of the pool's threads."""
        function, integer, stops = self._function, self._function.integer, [x.detail.stop for x in counters]
        used = scalar.in_order([*values, target.offset.value, *stops])
        names = {x.detail: register_type(x.dtype) for x in used if x.instruction == "known"}
        names |= {x.detail.name: "i64" for x in used if x.instruction == "counter" and not _is_among(x, counters)}
        names |= {x.buffer.pointer: "ptr" for x in (target, *arrays.loads(values))}
        with function.outline([(kind, name) for name, kind in names.items() if name.startswith("%")]) as outlined:
            yield
        work = Scalars(function).evaluate(math.prod(stops, start=scalar.lift(_work(values), dtypes.int64)))
        shares = integer("max", integer("udiv", work, WORK_PER_THREAD), 1)
        workers = integer("min", shares, function.read(text.THREADS))
        each = integer("max", 2, integer("min", integer("udiv", shares, integer("mul", workers, 4)), 8))
        size = integer("udiv", integer("sub", count, 1), integer("mul", workers, each))
        job, helpers = function.variable("[4 x i64]"), integer("sub", workers, 1)
        fields = f"ptr {outlined[0]}", f"i64 {count}", f"i64 {integer('add', integer('or', size, grain - 1), 1)}"
        for place, field in enumerate([*fields, f"i64 {helpers}"]):
            function.do(f"store {field}, ptr {function.let(f'getelementptr i64, ptr {job}, i64 {place}')}")
        self.launch(job, outlined[1], helpers, work)

    @contextlib.contextmanager
    def _divided(
        self, counters: Sequence[Value], values: Sequence[Value], target: Address, split: Value, along: Value
    ) -> Iterator[None]:
        """If it is worth it, each thread takes some values of one counter."""
        if count_of(counters) * _work(values) < 2 * WORK_PER_THREAD:
            yield
            return
        with self._shared(counters, values, target, self._range(split)[1], 64 if split is along else 1):
            self._ranges[split] = "%begin", "%end"
            yield
            del self._ranges[split]

    # Statements.

    def fill(self, address: Address, element: Scalar, counters: Sequence[Value]) -> None:
        (*outer, along), values = counters, scalar.in_order(scalar.parts(element))
        mask, width = _costly_mask(address, element, values), _width([element], along.detail.most)
        store = Vectors.store if mask is None else lambda vectors, *given: vectors.store_where(mask, *given)
        with self._divided(counters, values, address, _outermost(counters, along), along), self.loops(outer):
            self._sweep(along, width, lambda vectors: store(vectors, address, element))

    def reduce(self, reduce: Reduce, allocate: Callable[[int], arrays.Buffer]) -> None:
        counters, values, along = [*reduce.outer, *reduce.inner], scalar.in_order(reduce.parts), _densest(reduce)
        width, store = _width(reduce.state, along.detail.most), Scalars(self._function).store
        if not reduce.outer:
            is_long = count_of(counters) * _work(values) >= 4 * WORK_PER_THREAD
            found = self._in_pieces(reduce, along, width, allocate) if is_long else self._along(reduce, along, width)
            return store(reduce.address, reduce.finish(reduce.of(found)))
        divided = self._divided(counters, values, reduce.address, _outermost(reduce.outer, along), along)
        with divided, self.loops(_others(reduce.outer, along)):
            if _is_among(along, reduce.inner):
                store(reduce.address, reduce.finish(reduce.of(self._along(reduce, along, width))))
            else:
                width *= _abreast(along, width)
                self._sweep(along, width, functools.partial(self._down, reduce, along))

    def _in_pieces(
        self, reduce: Reduce, along: Value, width: int, allocate: Callable[[int], arrays.Buffer]
    ) -> list[Value]:
        function, integer, split = self._function, self._function.integer, _outermost(reduce.inner, along)
        size, piece = 8 * len(reduce.parts), arrays.counter(scalar.lift(_PIECES, dtypes.int64), _PIECES)
        partials = allocate(_PIECES * size)
        places = [Address(partials, Index.of(piece) * size + 8 * n) for n in range(len(reduce.parts))]
        with self._shared(reduce.inner, scalar.in_order(reduce.parts), Address(partials, Index()), str(_PIECES), 1):
            stop = self._range(split)[1]
            with self._loop(piece, "%begin", "%end", 1):
                ends = (integer("add", piece.detail.name, n) for n in (0, 1))
                begin, end = (integer("udiv", integer("mul", stop, each), _PIECES) for each in ends)
                self._ranges[split] = begin, end
                for place, part in zip(places, self._along(reduce, along, width)):
                    Scalars(function).store(place, part)
                del self._ranges[split]
        totals = [Address(arrays.Buffer(function.variable("i64")), Index()) for _ in places]
        old, new = ([arrays.loaded(x, y.dtype, None) for x, y in zip(each, reduce.parts)] for each in (totals, places))
        Scalars(function).store_all([*zip(totals, reduce.neutral)])
        with self.loops([piece]):
            Scalars(function).store_all([*zip(totals, reduce.combined(old, new))])
        return old

    def _accumulators(self, reduce: Reduce, width: int) -> list[tuple[str, str]]:
        """A variable for each part of the state, and its type."""
        lanes, function = Lanes(self._function, width), self._function
        found = [(function.variable(lanes.type(part.dtype)), lanes.type(part.dtype)) for part in reduce.parts]
        for (variable, kind), part in zip(found, reduce.neutral):
            function.do(f"store {kind} {lanes.evaluate(part)}, ptr {variable}")
        return found

    def _held(self, lanes: Lanes, reduce: Reduce, names: Sequence[str]) -> list[Value]:
        leaves = [Value("input", part.dtype) for part in reduce.parts]
        for leaf, name in zip(leaves, names):
            lanes.bind(leaf, name)
        return leaves

    def _read(self, variables: list[tuple[str, str]]) -> list[str]:
        return [self._function.let(f"load {kind}, ptr {variable}") for variable, kind in variables]

    def _step(self, reduce: Reduce, variables: list[tuple[str, str]], vectors: Vectors) -> None:
        old, let = self._read(variables), self._function.let
        new = [*map(vectors.evaluate, reduce.combined(self._held(vectors, reduce, old), reduce.parts))]
        for (variable, kind), before, after in zip(variables, old, new):
            if vectors.mask is not None:
                after = let(f"select {vectors.type(dtypes.bool_)} {vectors.mask}, {kind} {after}, {kind} {before}")
            self._function.do(f"store {kind} {after}, ptr {variable}")

    def _along(self, reduce: Reduce, along: Value, width: int) -> list[Value]:
        """With the lanes along a reduced axis. They are combined at the end, half with half."""
        function, parts, width = self._function, reduce.parts, width * _abreast(along, width)
        variables = self._accumulators(reduce, width)
        with self.loops(_others(reduce.inner, along)):
            self._sweep(along, width, functools.partial(self._step, reduce, variables))
        names = self._read(variables)
        while width > 1:
            whole, lanes, width = Lanes(function, width), Lanes(function, width // 2), width // 2
            low, high = (
                [lanes.shuffled(whole.type(x.dtype), name, "poison", order) for x, name in zip(parts, names)]
                for order in (range(width), range(width, 2 * width))
            )
            halves = self._held(lanes, reduce, low), self._held(lanes, reduce, high)
            names = [*map(lanes.evaluate, reduce.combined(*halves))]
        kinds = [Lanes(function, 1).type(x.dtype) for x in parts]
        return [
            known(function.let(f"extractelement {k} {name}, i32 0"), x.dtype) for k, name, x in zip(kinds, names, parts)
        ]

    def _down(self, reduce: Reduce, along: Value, vectors: Vectors) -> None:
        """With a result in each lane."""
        variables = self._accumulators(reduce, vectors.width)
        with self.loops(reduce.inner):
            self._step(reduce, variables, Vectors(self._function, vectors.width, along, vectors.mask))
        vectors.store(reduce.address, reduce.finish(reduce.of(self._held(vectors, reduce, self._read(variables)))))
