"""From a program to something that runs: a kernel for each fused step, and the Python that launches them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import scalar
from .._core.backend import Array, Launcher
from .._core.deferred import Bindings, Deferred, is_deferred, resolve
from .._core.kernel import Kernel, Loops, Placement, interned
from .._core.layout import Strides
from .._core.op import View, Write
from .._core.quiet import quiet
from .._core.scalar import Scalar, Value
from .._core.tensor import CONSTANT, Tensor, wrap
from .._ops import basic, views
from . import passes
from .buffers import Buffers
from .fusion import Fusion, Step, is_reduction
from .ir import NUMBER, RESULT, TABLE, Node, Program
from .legalise import PATCH, Region, legalise
from .script import Script


def _literal(node: Node) -> Scalar | None:
    """A known number as part of the code. Large whole ones stay arguments: they are often sizes."""
    value = node.attributes["value"]
    if isinstance(value, Deferred) or node.dtype.kind == "c":
        return None
    number = value.item()
    if math.isfinite(number) and abs(number) > 2 and number == int(number):
        return None
    return scalar.lift(number, node.dtype)


def _number(number: Deferred, dtype: Any, bindings: Bindings) -> Array:
    return quiet().run(np.array, number.evaluate(bindings), dtype)


def _through_tensors(node: Node, bindings: Bindings, *arrays: Array) -> Any:
    operands = (wrap(array, x.device, CONSTANT * (x.op is NUMBER)) for array, x in zip(arrays, node.inputs))
    result = node.op.execute(tuple(operands), resolve(node.attributes, bindings))
    return [each._array for each in result] if type(result) is tuple else result._array


class Executable:
    """A program compiled for inputs with these strides. The outputs after the first `count` go to `written` inputs.

    Attributes:
        run: From the input tensors and the run-time numbers, to the first `count` outputs.
    """

    def __init__(self, program: Program, strides: Sequence[Strides], count: int, written: Sequence[int] = ()) -> None:
        given, script = program.inputs, Script()
        program = legalise(passes.optimise(program), strides)
        tables = [node for node in program.nodes if node.op is TABLE]
        program = Program([*given, *tables], program.outputs, program.nodes)
        self._fusion = fusion = Fusion(program, strides)
        self._buffers = buffers = Buffers(program, fusion, count, written)
        self._script, self._names = script, {node: f"x{place}" for place, node in enumerate(given)}
        self._names |= {node: script.name(node.device._backend.adopt(node.attributes["value"])) for node in tables}
        self.steps = fusion.steps
        self.launchers: list[Launcher] = []

        for place in range(len(given)):
            script.add(f"x{place} = tensors[{place}]._array")
        for time, step in enumerate(fusion.steps):
            self._add(step)
            if expired := [self._name(node) for node in buffers.expiring[time]]:
                script.add(f"del {', '.join(expired)}")
        for place, node in zip(written, program.outputs[count:]):
            if buffers.homes.get(node) is not given[place]:
                script.add(script.call(node.device._runners[basic.assign], f"x{place}", self._array(node)))
        outputs = [script.call(wrap, self._array(node), script.name(node.device)) for node in program.outputs[:count]]
        script.add(f"return [{', '.join(outputs)}]")
        self.run: Callable[[Sequence[Tensor], Bindings], list[Tensor]] = script.function(["tensors", "bindings"])

    def _name(self, node: Node) -> str:
        """The variable that holds a node's memory."""
        if node not in self._names:
            script, value = self._script, node.attributes["value"] if node.op is NUMBER else None
            self._names[node] = script.name(value) if isinstance(value, np.ndarray) else f"x{len(self._names)}"
            if isinstance(value, Deferred):
                call = script.call(_number, script.name(value), script.name(node.dtype), "bindings")
                script.add(f"{self._names[node]} = {call}")
        return self._names[node]

    def _array(self, node: Node, path: views.Path = ()) -> str:
        """An expression for a node's array, or for the part of it at the end of a path."""
        steps = list(path)
        while isinstance(node.op, View):
            steps.insert(0, (node.op, node.attributes))
            node = node.inputs[0]
        name, script = self._name(node), self._script
        if not steps:
            return name
        runners = [functools.partial(node.device._runners[op], **attributes) for op, attributes in steps]
        return script.call(functools.reduce, script.name(lambda array, view: view(array)), script.name(runners), name)

    def _add(self, step: Step) -> None:
        node, script = step.first, self._script
        own, backend = self._name(node), node.device._backend
        if isinstance(node.op, Write):
            old = self._name(node.inputs[0])
            script.add(f"{own} = {old if node in self._buffers.donors else script.call(backend.copy, old)}", node)
            if step.loops is not None:
                return self._launch(step, [node], [own])
            operands = self._array(node, node.path), *map(self._array, node.inputs[1:])
            return script.add(script.call(backend.runners[node.op], *operands, **node.attributes), node)
        if step.loops is not None:
            stored, donors = self._buffers.stored[step], self._buffers.donors
            return self._launch(step, stored, [self._name(donors[x]) if x in donors else None for x in stored])
        if node.op is RESULT:
            value = f"{self._name(node.inputs[0])}[{script.name(node.attributes['place'])}]"
        elif node.op.crosses_devices or is_deferred(node.attributes):
            value = script.call(_through_tensors, script.name(node), "bindings", *map(self._array, node.inputs))
        else:
            value = script.call(backend.runners[node.op], *map(self._array, node.inputs), **node.attributes)
        return script.add(f"{own} = {value}", node)

    def _kernel(self, step: Step, stored: Sequence[Node]) -> tuple[Kernel, list[Region]]:
        """The kernel, and where its inputs lie."""
        inputs: dict[tuple[Region, int], Scalar] = {}
        values: dict[Node, Scalar] = {}
        guards: dict[tuple[int, ...], Value] = {}

        def guard_of(masks: Sequence[Value]) -> Value:
            return guards.setdefault(tuple(map(id, masks)), functools.reduce(operator.and_, masks))

        def read(region: Region, masks: Sequence[Value]) -> Scalar:
            if region.buffer in values:
                return values[region.buffer]
            if region.buffer.op is NUMBER and (literal := _literal(region.buffer)) is not None:
                return literal
            guard = (guard_of(masks),) if masks and not region.is_within(self._fusion.regions[region.buffer]) else ()
            if (key := (region, id(guard[0]) if guard else 0)) not in inputs:
                inputs[key] = scalar.source("input", len(inputs), region.dtype, *guard)
            return inputs[key]

        def compute(node: Node, *operands: Scalar) -> Scalar:
            step.ops.append(node.op.name)
            if node.op is PATCH:
                return scalar.select(guard_of(operands[2:]), operands[1], operands[0])
            if is_reduction(node):
                return Value("reduce", node.dtype, node.op.start(operands[0], node.dtype), node.op)
            return node.op.expression(*operands, **node.attributes)

        for node, indices in step.members.items():
            values[node] = self._fusion.expand(step, node, indices, read, compute)
        name, regions = "_".join(["fused", *dict.fromkeys(step.ops)])[:48], [region for region, _ in inputs]
        per_line = sum(map(step.is_per_line, stored))
        return interned(Kernel(name, [x.dtype for x in regions], [values[x] for x in stored], None, per_line)), regions

    def _launch(self, step: Step, stored: Sequence[Node], targets: Sequence[str | None]) -> None:
        """`targets` hold the memory for each stored member. Where there is none, the launcher allocates."""
        kernel, inputs = self._kernel(step, stored)
        regions = [*inputs, *map(step.home, stored)]
        operands = tuple(Placement(x.offset, None if x.buffer.op is NUMBER else x.strides, x.dtype) for x in regions)
        fresh = tuple(None if target else node.shape for node, target in zip(stored, targets))
        launcher = step.first.device._backend.compile(kernel, Loops(step.loops or (), operands, step.line, fresh))
        self.launchers.append(launcher)
        call = self._script.call(launcher.launch, *[self._name(x.buffer) for x in inputs], *map(str, targets))
        self._script.add(f"{', '.join(map(self._name, stored))}, = {call}", step.first)
