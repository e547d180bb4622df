"""From fused steps to something that runs: their kernels, and the memory that each step uses or reuses."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._core import layout, scalar
from .._core.backend import Array
from .._core.deferred import Bindings, Deferred, resolve
from .._core.kernel import Kernel, Loops, Placement, interned
from .._core.layout import Strides
from .._core.op import View, Write
from .._core.quiet import quiet
from .._core.scalar import Scalar, Value
from .._core.tensor import CONSTANT, Tensor, wrap
from .._ops import basic, views
from . import passes
from .fusion import Fusion, Step, is_reduction, overlap, target
from .ir import NUMBER, RESULT, Node, Program
from .legalise import Region, legalise

# Does one step on the table of arrays, in which each node with memory has a slot.
Action: TypeAlias = Callable[[list[Array], Bindings], None]
_FOREVER = math.inf


def _literal(node: Node) -> Scalar | None:
    """A known number as part of the code. Large whole ones stay arguments: they are often sizes."""
    value = node.attributes["value"]
    if isinstance(value, Deferred) or node.dtype.kind == "c":
        return None
    number = value.item()
    if math.isfinite(number) and abs(number) > 2 and number == int(number):
        return None
    return scalar.lift(number, node.dtype)


class Executable:
    """A program compiled for inputs with these strides. The outputs after the first `count` go to `written` inputs."""

    def __init__(self, program: Program, strides: Sequence[Strides], count: int, written: Sequence[int] = ()) -> None:
        program = legalise(passes.optimise(program), strides)
        self._fusion = fusion = Fusion(program, strides)
        self._slots = {node: place for place, node in enumerate(program.inputs)}
        self._table: list[Array] = []  # the slots after the inputs, as they are when a call starts
        self._numbers: list[tuple[int, Deferred, Any]] = []
        self.steps = fusion.steps
        self.sources: dict[Step, Callable[[], str]] = {}

        # When each buffer is read, and where. An output is read for ever.
        self._reads: dict[Node, list[tuple[float, Region | None]]] = collections.defaultdict(list)
        for time, step in enumerate(fusion.steps):
            for region in step.reads:
                self._reads[region.buffer].append((time, region))
            if step.first.op is RESULT or step.first.op is basic.assign:
                self._reads[step.first.inputs[0]].append((time, None))
        for node in program.outputs:
            self._reads[fusion.regions[node].buffer].append((_FOREVER, None))
        # An input's memory may go only to the values that lead to its own final one.
        self._heirs: dict[Node, Node] = {}
        for place, node in zip(written, program.outputs[count:]):
            while self._is_dense(program.inputs[place]) and node not in self._heirs and node in fusion.step_of:
                self._heirs[node] = program.inputs[place]
                node = node.inputs[0] if isinstance(node.op, Write) else node
        self._home = {node: node for node in program.inputs}  # the values that lie in an input's memory
        self._older: dict[Node, list[tuple[float, Region | None]]] = {}  # reads of earlier values in the same memory

        expiring = collections.defaultdict(list)
        for node, reads in self._reads.items():
            if node.op is not NUMBER and node not in self._home:
                expiring[max(time for time, _ in reads)].append(node)
        self._actions = [
            (self._action(time, step), step.first, [self._slot(node) for node in expiring[time]])
            for time, step in enumerate(fusion.steps)
        ]
        self._outputs = [(self._getter(node), node.device) for node in program.outputs[:count]]
        self._copies_back = [
            (place, self._getter(node), node.device._runners[basic.assign])
            for place, node in zip(written, program.outputs[count:])
            if self._home.get(node) is not program.inputs[place]
        ]

    def __call__(self, arrays: list[Array], bindings: Bindings) -> list[Tensor]:
        slots = arrays + self._table
        for place, number, dtype in self._numbers:
            slots[place] = quiet().run(np.array, number.evaluate(bindings), dtype)
        for action, node, expired in self._actions:
            try:
                action(slots, bindings)
            except Exception as error:
                node.blame(error)
                raise
            for place in expired:
                slots[place] = None
        for place, get, assign in self._copies_back:
            assign(slots[place], get(slots))
        return [wrap(get(slots), device) for get, device in self._outputs]

    def _slot(self, node: Node) -> int:
        if node not in self._slots:
            self._slots[node] = len(self._slots)
            value = node.attributes["value"] if node.op is NUMBER else None
            self._table.append(None if isinstance(value, Deferred) else value)
            if isinstance(value, Deferred):
                self._numbers.append((self._slots[node], value, node.dtype))
        return self._slots[node]

    def _getter(self, node: Node, path: views.Path = ()) -> Callable[[list[Array]], Array]:
        steps = [(node.device._runners[op], attributes) for op, attributes in path]
        while isinstance(node.op, View):
            steps.insert(0, (node.device._runners[node.op], node.attributes))
            node = node.inputs[0]
        place = self._slot(node)

        def get(slots: list[Array]) -> Array:
            array = slots[place]
            for view, attributes in steps:
                array = view(array, **attributes)
            return array

        return get

    def _is_dense(self, node: Node) -> bool:
        return layout.is_contiguous(node.shape, self._fusion.regions[node].strides, node.dtype.itemsize)

    def _action(self, time: int, step: Step) -> Action:
        node = step.first
        if isinstance(node.op, Write):
            return self._write(time, step)
        if step.loops is not None:
            return self._kernel(time, step)
        own = self._slot(node)
        if node.op is RESULT:
            several, place = self._slot(node.inputs[0]), node.attributes["place"]
            return lambda slots, _: slots.__setitem__(own, slots[several][place])
        run = self._eager(node, [self._getter(each) for each in node.inputs])

        def compute(slots: list[Array], bindings: Bindings) -> None:
            result = run(slots, bindings)
            slots[own] = [each._array for each in result] if type(result) is tuple else result._array

        return compute

    def _eager(self, node: Node, getters: Sequence[Callable[[list[Array]], Array]]) -> Callable[..., Any]:
        operands = [(get, x.device, CONSTANT * (x.op is NUMBER)) for get, x in zip(getters, node.inputs)]

        def run(slots: list[Array], bindings: Bindings) -> Any:
            attributes = resolve(node.attributes, bindings) if node.op.crosses_devices else node.attributes
            return node.op.execute(
                tuple([wrap(get(slots), device, flags) for get, device, flags in operands]), attributes
            )

        return run

    def _may_take(self, node: Node, donor: Node) -> bool:
        return self._is_dense(donor) and self._home.get(donor, self._heirs.get(node)) is self._heirs.get(node)

    def _takes(self, node: Node, donor: Node) -> None:
        if donor in self._home:
            self._home[node] = self._home[donor]

    def _write(self, time: int, step: Step) -> Action:
        node, base, part = step.first, step.first.inputs[0], target(step.first)
        later = [read for read in self._reads[base] if read[0] > time]
        later += [read for read in self._older.get(base, ()) if read[0] >= time]
        in_place = self._may_take(node, base) and not any(other is None or overlap(other, part) for _, other in later)
        if in_place:
            self._older[node] = later
            self._takes(node, base)
        own, old, copy = self._slot(node), self._slot(base), node.device._backend.copy
        if step.loops is None:
            change = self._eager(node, [self._getter(node, node.path), *map(self._getter, node.inputs[1:])])
        else:
            change = self._launch(step, [node], [False])

        def write(slots: list[Array], bindings: Bindings) -> None:
            slots[own] = slots[old] if in_place else copy(slots[old])
            change(slots, bindings)

        return write

    def _donor(self, time: int, step: Step, node: Node, taken: Sequence[Node | None]) -> Node | None:
        """A buffer that dies in this kernel, which reads each of its elements just before it could be overwritten."""
        home = step.home(node)
        for donor in [self._heirs[node]] if node in self._heirs else [region.buffer for region in step.reads]:
            if donor.op is NUMBER or donor in taken or donor.spec != node.spec or not self._may_take(node, donor):
                continue
            here = home._replace(buffer=donor)
            reads = [*self._reads.get(donor, ()), *self._older.get(donor, ())]
            dead = all(when < time or (when == time and step.line is None and where == here) for when, where in reads)
            if dead and (self._home.get(donor) is not donor or list(self._home.values()).count(donor) == 1):
                return donor
        return None

    def _kernel(self, time: int, step: Step) -> Action:
        stored = [node for node in step.members if node in self._reads]
        stored.sort(key=lambda node: self._per_line(step, node))
        donors: list[Node | None] = []
        for node in stored:
            donors.append(donor := self._donor(time, step, node, donors))
            if donor is not None:
                self._takes(node, donor)
        launch, allocate = (
            self._launch(step, stored, [donor is None for donor in donors]),
            step.first.device._backend.allocate,
        )
        places: list[Any] = [
            (self._slot(node), donor and self._slot(donor), *node.spec) for node, donor in zip(stored, donors)
        ]

        def compute(slots: list[Array], bindings: Bindings) -> None:
            for own, reused, shape, dtype in places:
                slots[own] = allocate(shape, dtype) if reused is None else slots[reused]
            launch(slots, bindings)

        return compute

    @staticmethod
    def _per_line(step: Step, node: Node) -> bool:
        return step.line is not None and (is_reduction(node) or not step.home(node).strides[step.line[0]])

    def _launch(self, step: Step, stored: Sequence[Node], fresh: Sequence[bool]) -> Action:
        inputs: dict[Region, Scalar] = {}
        values: dict[Node, Scalar] = {}

        def read(region: Region) -> Scalar:
            if region.buffer in values:
                return values[region.buffer]
            if region.buffer.op is NUMBER and (literal := _literal(region.buffer)) is not None:
                return literal
            if region not in inputs:
                inputs[region] = scalar.source("input", len(inputs), region.dtype)
            return inputs[region]

        def compute(node: Node, *operands: Scalar) -> Scalar:
            step.ops.append(node.op.name)
            if is_reduction(node):
                return Value("reduce", node.dtype, node.op.start(operands[0], node.dtype), node.op)
            return node.op.expression(*operands, **node.attributes)

        for node, indices in step.members.items():
            values[node] = self._fusion.expand(step, node, indices, read, compute)
        name = "_".join(dict.fromkeys(step.ops))[:48]
        per_line = sum(self._per_line(step, node) for node in stored)
        kernel = interned(
            Kernel(f"fused_{name}", [x.dtype for x in inputs], [values[x] for x in stored], None, per_line)
        )
        regions = [*inputs, *map(step.home, stored)]
        operands = tuple(Placement(x.offset, None if x.buffer.op is NUMBER else x.strides, x.dtype) for x in regions)
        compiled = step.first.device._backend.compile(
            kernel, Loops(step.loops or (), operands, step.line, tuple(fresh))
        )
        run, self.sources[step] = compiled.run, compiled.source
        places = [self._slot(region.buffer) for region in regions]
        return lambda slots, _: run(*[slots[place] for place in places])
