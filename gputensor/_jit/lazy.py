"""Fusion for plain Python: ops are put off until something needs a value, and each stretch then runs as one program."""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Sequence
from typing import NoReturn, cast

from .._core import layout
from .._core.blocks import Holding, Raised
from .._core.device import cpu
from .._core.dispatch import Results, Transform, innermost, only_measures, untransformed
from .._core.errors import NotReady
from .._core.fp_errors import quietly
from .._core.layout import Strides
from .._core.locks import fork_safe_lock
from .._core.op import NO_ATTRIBUTES, Attributes, Elementwise, Op, Reduction, Write
from .._core.placeholder import Placeholder
from .._core.settings import settings
from .._core.shapes import Spec
from .._core.symbolic import Parameter
from .._core.tensor import READ_ONLY, Tensor, wrap
from .._ir import ir, replay
from .._ir.aliasing import overlaps_among
from .._ir.ir import Node, Program
from .._ir.traced import Traced
from .._ops import basic
from . import layouts
from .engines import ENGINES, Evaluator

_LARGE = 1 << 15  # elements. On the CPU a smaller op takes less time than putting it off
_OVERHEAD = 1 << 12  # elements that take as long as it does to look at one op
_LONGEST, _MOST_STRETCHES = 64, 256


class _Deferred(Placeholder):
    __slots__ = ("lazy", "place")
    concrete = True
    lazy: Lazy
    place: int  # of its step

    @property
    def strides(self) -> Strides:
        if (inner := innermost.get()) is None or self.lazy not in inner.outward():
            self.refuse()
        return self._strides

    def wait(self, *, raising: bool = True) -> None:
        self.lazy.flush()

    def refuse(self) -> NoReturn:
        self.wait()
        raise NotReady("a tensor was used just before it was computed")


class Stretches:
    """The programs that one function's plain runs have compiled. It stops deferring ops if that does not pay.

    Attributes:
        programs: None for a stretch that has been seen only once.
        resting: How many runs are to go without deferring.
    """

    def __init__(self) -> None:
        self.programs: dict[Hashable, tuple[Evaluator, Sequence[Parameter]] | None] = {}
        self.resting = self._losses = 0

    def note(self, gain: int) -> None:
        """Runs come in pairs, since the first can only see what the second may compile."""
        self._losses = 0 if gain > 0 else self._losses + 1
        self.resting = 4 ** min(self._losses // 2, 7) if self._losses and not self._losses % 2 else 0


class Lazy(Transform):
    """Puts off elementwise ops and reductions that cannot fail.

    Attributes:
        gain: Roughly how many elements need not have been written, less the cost of looking at each op.
    """

    inlines_calls, observes = False, True

    def __init__(self, stretches: Stretches) -> None:
        super().__init__()
        self._stretches, self._settings, self._lock, self.gain = stretches, settings.get(), fork_safe_lock(), 0
        self._reset()

    def _reset(self) -> None:
        # An operand is the place of a step, or the complement of the place of an input.
        self._steps: list[tuple[Op, Attributes, tuple[int, ...], Spec, weakref.ref[Tensor]]] = []
        self._inputs: dict[int, tuple[int, Tensor]] = {}
        self._roots: set[int] = set()

    def _leave(self, kind: Raised) -> None:
        try:
            self.flush()
            self._stretches.note(self.gain)
        finally:
            super()._leave(kind)

    def _is_pending(self, x: Tensor) -> bool:
        return type(x._array) is _Deferred and x._array.lazy is self

    def _can_defer(self, op: Op, operands: Sequence[Tensor], attributes: Attributes) -> bool:
        device = operands[0]._device
        if (
            not isinstance(op, (Elementwise, Reduction))
            or not self.active
            or (self.outer and not only_measures(self.outer))
            or settings.get() is not self._settings
        ):
            return False
        if device is cpu() and not any(x._array.size >= _LARGE or self._is_pending(x) for x in operands):
            return False
        if not device._backend.is_local or device._backend.components or op.fallible(operands, attributes):
            return False
        # Another library may refill the memory that it shares at any time.
        return all(
            x._device is device and not x._is_exposed and (self._is_pending(x) or not isinstance(x._array, Placeholder))
            for x in operands
        )

    def _operand(self, x: Tensor) -> int:
        if self._is_pending(x):
            return cast(_Deferred, x._array).place
        self._roots.add(id(x._root))
        return ~self._inputs.setdefault(id(x), (len(self._inputs), x))[0]

    def _defer(
        self, op: Op, operands: Sequence[Tensor], attributes: Attributes, result: Tensor | None = None
    ) -> Tensor:
        shape, dtype = spec = op.infer(*[x._array for x in operands], **attributes)
        array = _Deferred(shape, layout.contiguous_strides(shape, dtype.itemsize), dtype)
        array.lazy, array.place = self, len(self._steps)
        if result is None:
            result = wrap(array, operands[0]._device, op.flags)
        self._steps.append((op, attributes, tuple(map(self._operand, operands)), spec, weakref.ref(result)))
        result._array = array
        return result

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        self.gain -= _OVERHEAD
        if self._can_defer(op, operands, attributes):
            with self._lock:
                if len(self._steps) >= _LONGEST:
                    self.flush()
                return self._defer(op, operands, attributes)
        if self._steps and any(map(self._is_pending, operands)):
            self.flush()
        return self.hand_on(op, operands, attributes)

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        self.gain -= _OVERHEAD
        if self._steps:
            target, value = operands[:2]
            with self._lock:
                is_whole = op is basic.assign and self._is_pending(value) and value.shape == target.shape
                is_deferred = not self._is_pending(target) and self._can_defer(basic.copy, operands, attributes)
                if is_whole and is_deferred and self._flush_into(target, value):
                    return
                self.flush()
        self.hand_on(op, operands, attributes)

    def _flush_into(self, target: Tensor, value: Tensor) -> bool:
        """Makes a write part of the stretch, unless it overlaps what that reads."""
        written = ~self._operand(target)
        inputs = [x for _, x in self._inputs.values()]
        real = [x for x in inputs if not x._is_constant]
        if overlaps_among(real, [next(n for n, x in enumerate(real) if x is target)])(real):
            return False
        self._run((written, self._operand(value)))
        self._defer(basic.copy, [target], NO_ATTRIBUTES, value)  # most likely nothing else will want it
        return True

    def flush(self) -> None:
        with self._lock:
            if self._steps:
                self._run(None)

    def _run(self, write: tuple[int, int] | None) -> None:
        """`write` is the place of an input, and that of the step whose result goes there."""
        steps, inputs = self._steps, [x for _, x in self._inputs.values()]
        alive = {n: x for n, step in enumerate(steps) if (x := step[4]()) is not None and not (write and n == write[1])}
        if alive or write:
            key = (
                tuple((op, ir.frozen(dict(attributes)), places) for op, attributes, places, _, _ in steps),
                tuple((x.dtype, x._device._key) if x._is_constant else x._layout or layouts.noted(x) for x in inputs),
                *(write, *alive),
            )
            with untransformed(), Holding(settings, self._settings), quietly():
                outputs = self._evaluate(key, inputs, list(alive), write)
            for x, output in zip(alive.values(), outputs):
                x._array = output._array
        self._reset()

    def _evaluate(
        self, key: Hashable, inputs: list[Tensor], alive: list[int], write: tuple[int, int] | None
    ) -> Sequence[Tensor]:
        """A stretch is compiled when it is seen again."""
        programs, steps = self._stretches.programs, self._steps
        tensors, numbers = [x for x in inputs if not x._is_constant], [x._array for x in inputs if x._is_constant]
        if (known := programs.get(key)) is None:
            traced, parameters = self._traced(inputs, alive, write)
            if key not in programs or len(steps) + bool(write) < 2:
                if len(programs) >= _MOST_STRETCHES:
                    programs.pop(next(iter(programs)), None)
                programs[key] = None
                outputs = replay.interpret(traced.program, tensors, dict(zip(parameters, numbers)))
                replay.write_back(traced, tensors, outputs)
                return outputs
            known = programs[key] = ENGINES["fused"](traced), parameters
        is_cpu = inputs[0]._device is cpu()
        saved = (step for place, step in enumerate(steps) if place not in alive and not (write and place == write[1]))
        self.gain += sum(math.prod(step[3].shape) + _LARGE * (not is_cpu) for step in saved)
        return known[0](tensors, dict(zip(known[1], numbers)))

    def _traced(
        self, inputs: list[Tensor], alive: list[int], write: tuple[int, int] | None
    ) -> tuple[Traced, list[Parameter]]:
        parameters = {n: Parameter("a number") for n, x in enumerate(inputs) if x._is_constant}
        nodes = {
            ~n: ir.number(parameters[n], x.dtype, x.device)
            if n in parameters
            else ir.placeholder(Spec(x.shape, x.dtype), x.device)
            for n, x in enumerate(inputs)
        }
        given = [n for n in range(len(inputs)) if n not in parameters]
        for place, (op, attributes, places, spec, _) in enumerate(self._steps):
            nodes[place] = Node(op, [nodes[each] for each in places], attributes, spec, nodes[places[0]].device)
        outputs = [nodes[place] for place in alive]
        if write:
            outputs.append(nodes[~write[0]].derive(basic.assign, nodes[~write[0]], nodes[write[1]]))
        program = Program([nodes[~n] for n in given], outputs, nodes.values())
        written, strides = [given.index(write[0])] if write else [], [inputs[n]._array.strides for n in given]
        return Traced(program, len(alive), written, None, strides=strides), list(parameters.values())

    def snapshot(self, tensor: Tensor) -> Tensor:
        with self._lock:
            if self._is_pending(tensor):
                return self._defer(basic.copy, [tensor], NO_ATTRIBUTES)._with_traits(READ_ONLY)
        return super().snapshot(tensor)

    def concerns(self, operands: Sequence[Tensor]) -> bool:
        """Nothing does, once all that depends on these has run."""
        if self._steps and any(self._is_pending(x) or id(x._root) in self._roots for x in operands):
            self.flush()
        return False

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        self.concerns([tensor])

    def settle(self) -> None:
        self.flush()
