"""How a loop runs without Python: as a native function, or as one turn that the device repeats."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

from .._compiler.executable import repeated, repeats
from .._compiler.native import places_of, state_of
from .._core import containers, dtypes
from .._core.activity import Activity, distinct_bytes
from .._core.cancellation import check_cancelled
from .._core.containers import Tree
from .._core.dispatch import innermost
from .._core.shapes import Spec
from .._core.symbolic import Bindings, resolve
from .._core.tensor import Tensor
from .._ir.subcomputations import Subcomputation, call
from .._ir.traced import Result, Traced
from .._ir.tracing import Trace, trace_function
from .._ops import basic, comparison, sections, views
from . import layouts
from .compiling import MOST_SIGNATURES
from .engines import native, scheduled

_Run: TypeAlias = Callable[[Sequence[Tensor], Bindings], Sequence[Tensor]]

_LONGEST_CYCLE = 6  # turns, after which each buffer is back in its place
_MOST_AT_ONCE = 256  # cycles, between looks at whether the work is cancelled
_FEWEST_UNTESTED, _OVERSHOOT = 4, 4  # cycles between waits: at least so many, or this part of those so far


def _traced(f: Callable[[list[Tensor]], Tree], tensors: Sequence[Tensor]) -> Traced:
    def prepare(trace: Trace) -> Callable[[], Tree]:
        made = [trace.argument(Spec(x.shape, x.dtype), x.device, 0, x._array.strides) for x in tensors]
        return lambda: f(made)

    return trace_function(prepare)


def _row(stack: Tensor, turn: Tensor) -> tuple[list[Tensor], dict[str, Any]]:
    """The bounds and the geometry of a section."""
    sizes = (1, *stack.shape[1:])
    bounds = [basic.number(each, turn) for size in sizes for each in (0, size)]
    return [turn, *bounds[1:]], {"sizes": sizes, "steps": (1,) * len(sizes)}


class _InPlace:
    """A loop whose turns work on fixed memory, so that a device can repeat them with nothing changed by the host.

    A turn leaves each new part of the state in a spare buffer, and then the buffers change places. Its inputs are the
    state, the spares, the number of turns so far, the results that a scan stacks, and the op's operands.

    Attributes:
        order: For each buffer of the state and the spares, the one that takes its place after a turn.
    """

    def __init__(self, routine: Any, tensors: Sequence[Tensor], numbers: Bindings) -> None:
        self._routine, self._numbers, self._state = routine, numbers, state_of(routine)
        self._rows = containers.leaves(routine.operands[1]) if routine.name == "scan" else []
        stacked = routine.specs[len(self._state) : len(routine.specs) - len(routine.changed)]
        self._stacks = [Spec(resolve(shape, numbers), dtype) for shape, dtype in stacked]
        results = containers.leaves(routine.bodies[-1].traced.outline, stop=Result)[: len(self._state)]
        is_kept: Callable[[Result], bool] = lambda x: x.from_input and not x.path and x.place < len(results)
        self._fresh = [n for n, result in enumerate(results) if not is_kept(result)]
        self.order = [x.place if is_kept(x) else len(results) + self._fresh.index(n) for n, x in enumerate(results)]
        specs = [(tensors[place].shape, tensors[place].dtype) for place in self._state]
        for n in self._fresh:
            self.order.append(next(m for m, spec in enumerate(specs) if spec == specs[n] and m not in self.order))

    def inputs(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        device, state = tensors[0].device, [basic.copy(tensors[place]) for place in self._state]
        spares = [basic.blank(state[n].shape, state[n].dtype, device) for n in self._fresh]
        stacks = [basic.blank(*spec, device) for spec in self._stacks]
        operands = [basic.copy(x) if n in self._routine.changed or x._is_constant else x for n, x in enumerate(tensors)]
        return [*state, *spares, basic.filled(0, (), dtypes.int64, device), *stacks, *operands]

    def _parts(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]:
        turns, *rest = inputs[len(self.order) :]
        return turns, rest[: len(self._stacks)], rest[len(self._stacks) :]

    def _given(self, number: int, first: Sequence[Tensor], operands: Sequence[Tensor]) -> list[Tensor]:
        return [*first, *(operands[place] for place in places_of(self._routine, number)[len(first) :])]

    def _replayed(self, number: int, first: Sequence[Tensor], operands: Sequence[Tensor]) -> list[Tensor]:
        body, given = self._routine.bodies[number], self._given(number, first, operands)
        return containers.leaves(body.replay(given, [self._numbers[each] for each in body.free_symbols]))

    def turn(self, inputs: Sequence[Tensor]) -> Tensor:
        """Gives whether there is another."""
        (turns, stacks, operands), count, rows = self._parts(inputs), len(self._state), []
        for x in (operands[place] for place in self._rows):
            bounds, geometry = _row(x, turns)
            rows.append(views.reshaped(sections.read(x, *bounds, **geometry, fill=0), x.shape[1:]))
        found = self._replayed(len(self._routine.bodies) - 1, [*inputs[:count], *rows], operands)
        for n, spare in zip(self._fresh, inputs[count:]):
            basic.assign(spare, found[n])
        for stack, row in zip(stacks, found[count:]):
            bounds, geometry = _row(stack, turns)
            sections.write(stack, row, *bounds, **geometry, add=False)
        basic.assign(turns, turns + 1)
        if self._rows:
            return comparison.less(turns, basic.number(operands[self._rows[0]].shape[0], turns))
        return basic.cast(self._replayed(0, found, operands)[0], dtypes.bool_)

    def run(
        self, repeat: Callable[..., object], cycle: int, tensors: Sequence[Tensor], bindings: Bindings
    ) -> list[Tensor]:
        """The device skips the turns after the last, so the host may queue some that are not needed."""
        inputs, done = self.inputs(tensors), 0
        turns, stacks, operands = self._parts(inputs)
        if self._rows:
            going, taken = basic.filled(True, (), dtypes.bool_, turns.device), operands[self._rows[0]].shape[0]
            for done in range(0, cycles := -(-taken // cycle), _MOST_AT_ONCE):
                check_cancelled()
                repeat(going, inputs, bindings, min(cycles - done, _MOST_AT_ONCE))
        else:
            own = [bindings[each] for each in self._routine.bodies[0].free_symbols]
            first = self._routine.compiled[0](self._given(0, inputs[: len(self._state)], operands), own)
            going = basic.copy(basic.cast(first, dtypes.bool_))
            while not done or going:
                check_cancelled()
                repeat(going, inputs, bindings, more := min(max(_FEWEST_UNTESTED, done // _OVERSHOOT), _MOST_AT_ONCE))
                done += more
            taken = int(turns)
        for _ in range(taken % cycle):
            inputs = [inputs[n] for n in self.order]
        return [*inputs[: len(self._state)], *stacks, *(operands[place] for place in self._routine.changed)]


def _cycle(order: Sequence[int]) -> int:
    now, length = [*order], 1
    while now != sorted(now):
        now, length = [now[n] for n in order], length + 1
    return length


def _repeated(routine: Subcomputation, tensors: Sequence[Tensor], numbers: Bindings) -> _Run | None:
    if routine.name not in ("scan", "while_loop") or routine.crosses or not repeats(tensors[0].device):
        return None
    shapes = [*(x.shape for x in tensors), *(resolve(spec.shape, numbers) for spec in routine.specs)]
    if not all(map(math.prod, shapes)) or any(x.device is not tensors[0].device for x in tensors):
        return None
    loop = _InPlace(routine, tensors, numbers)
    if (cycle := _cycle(loop.order)) > _LONGEST_CYCLE:
        return None
    traced = _traced(loop.turn, loop.inputs(tensors))
    repeat = None if traced.captured else repeated(scheduled(traced), loop.order, cycle)
    if repeat is None:
        return None
    made = sum(spec.dtype.itemsize * math.prod(resolve(spec.shape, numbers)) for spec in routine.specs)
    given = sum(distinct_bytes(x._array) for x in tensors if not x._is_constant)
    activity = Activity("repeated loop", routine.lines, given + made, made, is_generated=True)

    def run(tensors: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
        turns = functools.partial(loop.run, repeat, cycle, tensors, bindings)
        return turns() if (meter := innermost.meter) is None else meter.measure(tensors[0].device, activity, turns)

    return run


class CompiledLoop:
    """A loop or its gradient. If neither way suits it, Python drives its turns."""

    def __init__(self, routine: Subcomputation) -> None:
        self._routine = routine
        self._cache: dict[Hashable, _Run | None] = {}

    def _compile(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> _Run | None:
        routine = self._routine
        given = {x: n if isinstance(x, str) else x for x, n in zip(routine.free_symbols, numbers)}  # sizes are fixed
        whole = native(_traced(lambda made: call(*made, routine=routine, numbers=tuple(given.values())), tensors))
        return whole.run if whole else _repeated(routine, tensors, given)

    def __call__(self, tensors: Sequence[Tensor], numbers: Sequence[Any]) -> Sequence[Tensor]:
        routine, bindings = self._routine, dict(zip(self._routine.free_symbols, numbers))
        if not all(each._device._backend.is_local for each in tensors):
            return routine.plain(tensors, tuple(numbers))
        sizes = [number for symbol, number in bindings.items() if isinstance(symbol, str)]
        if (key := (layouts.context(), *map(layouts.layout_of, tensors), *sizes)) not in self._cache:
            if len(self._cache) >= MOST_SIGNATURES:
                self._cache.clear()
            self._cache[key] = self._compile(tensors, numbers)
        run = self._cache.get(key)
        return run(tensors, bindings) if run else routine.plain(tensors, tuple(numbers))
