"""From a program to its schedule: a kernel for each fused group, and a slot for each value that has memory."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from .._codegen.kernel import Kernel, interned
from .._codegen.rows import banded, folded
from .._codegen.schedule import Access, Call, Launch, Schedule, Slot, Step, verify, with_lifetimes
from .._core import scalar
from .._core.backend import HostArray
from .._core.layout import Strides, contiguous_strides
from .._core.op import NO_ATTRIBUTES, Attributes, Op, View, Write
from .._core.scalar import Scalar, Value
from .._core.shapes import Spec
from .._core.symbolic import Line, SymNumber
from .._ir.ir import NUMBER, RESULT, TABLE, Node, Program
from .._ops import basic, views
from . import passes
from .buffers import Buffers
from .epilogues import fuse_epilogues
from .fusion import Fusion, Group, is_reduction, target
from .legalise import PATCH, Region, legalise
from .rematerialise import rematerialise


class Scheduled(NamedTuple):
    """A schedule whose inputs are the program's, then the tables, then the numbers."""

    schedule: Schedule
    tables: list[HostArray]
    numbers: list[HostArray | SymNumber]


def _literal(node: Node) -> Scalar | None:
    """A known number as part of the code. Large whole ones stay arguments: they are often sizes."""
    value = node.attributes["value"]
    if isinstance(value, SymNumber) or node.dtype.kind == "c":
        return None
    number = value.item()
    if math.isfinite(number) and abs(number) > 2 and number == int(number):
        return None
    return scalar.lift(number, node.dtype)


def _lines(*nodes: Node) -> tuple[Line, ...]:
    return tuple(dict.fromkeys(node.line for node in nodes if node.line))


def _kernel(fusion: Fusion, group: Group, stored: Sequence[Node]) -> tuple[Kernel, list[Region], list[Node]]:
    """The kernel, where its inputs lie, and the nodes in it."""
    inputs: dict[tuple[Region, int], Scalar] = {}
    values: dict[Node, Scalar] = {}
    guards: dict[tuple[int, ...], Value] = {}
    nodes: list[Node] = []

    def guard_of(masks: Sequence[Value]) -> Value:
        return guards.setdefault(tuple(map(id, masks)), functools.reduce(operator.and_, masks))

    def read(region: Region, masks: Sequence[Value]) -> Scalar:
        if region.buffer in values:
            return values[region.buffer]
        if region.buffer.op is NUMBER and (literal := _literal(region.buffer)) is not None:
            return literal
        guard = (guard_of(masks),) if masks and not region.is_within(fusion.regions[region.buffer]) else ()
        if (key := (region, id(guard[0]) if guard else 0)) not in inputs:
            inputs[key] = scalar.source("input", len(inputs), region.dtype, *guard)
        return inputs[key]

    def compute(node: Node, *operands: Scalar) -> Scalar:
        nodes.append(node)
        if node.op is PATCH:
            return scalar.select(guard_of(operands[2:]), operands[1], operands[0])
        if node in group.banded:
            return banded(node.op, node.op.start(operands[0], node.dtype))
        if is_reduction(node):
            return node.op.finish(folded(node.op, node.op.start(operands[0], node.dtype)))
        return node.op.expression(*operands, **node.attributes)

    for node, indices in group.members.items():
        values[node] = fusion.expand(group, node, indices, read, compute)
    name = "_".join(["fused", *dict.fromkeys(node.op.name for node in nodes)])[:48]
    regions = [region for region, _ in inputs]
    per_row = sum(map(group.is_per_row, stored))
    kernel = Kernel(name, [x.dtype for x in regions], [values[x] for x in stored], None, per_row)
    return interned(kernel), regions, nodes


class _Builder:
    def __init__(self, program: Program, fusion: Fusion, buffers: Buffers) -> None:
        self._fusion, self._donors = fusion, buffers.donors
        self._devices = {(x.inputs[0], x.attributes["place"]): x.device for x in program.nodes if x.op is RESULT}
        self.numbers: dict[Slot, HostArray | SymNumber] = {}
        self.steps: list[Step] = []
        # Where each node that has memory lies, or each of the results of one that has several.
        self._held = {
            node: [Slot(node.shape, fusion.regions[node].strides, node.dtype, node.device).whole(0)]
            for node in program.inputs
        }
        for group in fusion.groups:
            node = group.first
            if isinstance(node.op, Write):
                self._write(group, node)
            elif group.loops is not None:
                self._launch(group, buffers.stored[group])
            elif node.op is RESULT:
                self._held[node] = [self._held[node.inputs[0]][node.attributes["place"]]]
            else:
                self._call(node)

    def held(self, node: Node) -> Access:
        if node.op is NUMBER and node not in self._held:
            slot = Slot((), (), node.dtype, node.device, by_value=True)
            self.numbers[slot], self._held[node] = node.attributes["value"], [slot.whole(0)]
        return self._held[node][0]

    def _access(self, region: Region, path: views.Path = ()) -> Access:
        slot, version, *_ = self.held(region.buffer)
        return Access(slot, version, region.shape, region.strides, region.dtype, region.offset, path)

    def operand(self, node: Node) -> Access:
        path, base = [], node
        while isinstance(base.op, View):
            path.append((base.op, base.attributes))
            base = base.inputs[0]
        return self._access(self._fusion.regions[node], tuple(reversed(path)))

    def _allocate(self, node: Node) -> tuple[Access, ...]:
        specs = [node.spec] if isinstance(node.spec, Spec) else node.spec
        devices = [self._devices.get((node, place), node.device) for place in range(len(specs))]
        self._held[node] = [
            Slot(shape, contiguous_strides(shape, dtype.itemsize), dtype, device).whole(0)
            for (shape, dtype), device in zip(specs, devices)
        ]
        return tuple(self._held[node])

    def _overwrite(self, node: Node, old: Access) -> None:
        self._held[node] = [old._replace(version=old.version + 1)]

    def _call(self, node: Node) -> None:
        reads, several = tuple(map(self.operand, node.inputs)), not isinstance(node.spec, Spec)
        self._add_call(node, reads, self._allocate(node), node.op, node.attributes, several)

    def _add_call(
        self,
        node: Node,
        reads: tuple[Access, ...],
        writes: tuple[Access, ...],
        op: Op,
        attributes: Attributes = NO_ATTRIBUTES,
        several: bool = False,
    ) -> None:
        self.steps.append(Call(node.device, reads, writes, node.blame, op, attributes, several, lines=_lines(node)))

    def _write(self, group: Group, node: Node) -> None:
        old = self.held(node.inputs[0])
        if node not in self._donors:
            copied = self._allocate(node)
            self._add_call(node, (old,), copied, basic.copy)
            (old,) = copied
        self._overwrite(node, old)
        if group.loops is not None:
            self._add_kernel(group, [node])
        else:
            reads, part = tuple(map(self.operand, node.inputs[1:])), self._access(target(node), node.path)
            self._add_call(node, reads, (part,), node.op, node.attributes)

    def _launch(self, group: Group, stored: Sequence[Node]) -> None:
        for node in stored:
            if node in self._donors:
                self._overwrite(node, self.held(self._donors[node]))
            else:
                self._allocate(node)
        self._add_kernel(group, stored)

    def _add_kernel(self, group: Group, stored: Sequence[Node]) -> None:
        (kernel, inputs, nodes), node, loops = _kernel(self._fusion, group, stored), group.first, group.loops or ()

        def written(member: Node) -> Access:
            home = self._access(group.home(member))
            if cut := group.band if member in group.banded else group.is_per_row(member) and group.row:
                axis, piece = cut
                return home._replace(shape=(*loops[:axis], -(-loops[axis] // piece), *loops[axis + 1 :]))
            return home

        reads, writes = tuple(map(self._access, inputs)), tuple(map(written, stored))
        ops, lines = tuple(each.op.name for each in nodes), _lines(*nodes, *stored)
        launch = Launch(node.device, reads, writes, node.blame, kernel, loops, group.row, group.band, ops, lines=lines)
        self.steps.append(launch)

    def update(self, given: Node, final: Node) -> Access:
        """Leaves an input with its final value, which is often there already."""
        slot, value = self.held(given).slot, self.operand(final)
        if value.slot is slot:
            return value
        written = (each.version for step in reversed(self.steps) for each in step.writes if each.slot is slot)
        result = slot.whole(next(written, 0) + 1)
        self._add_call(final, (value,), (result,), basic.assign)
        return result


def schedule(program: Program, strides: Sequence[Strides], count: int, written: Sequence[int]) -> Scheduled:
    """For inputs with these strides. The outputs after the first `count` are the final values of `written` inputs."""
    given = program.inputs
    program = legalise(fuse_epilogues(passes.optimise(program)), strides)
    tables = [node for node in program.nodes if node.op is TABLE]
    program = rematerialise(Program([*given, *tables], program.outputs, program.nodes))
    fusion = Fusion(program, strides)
    builder = _Builder(program, fusion, Buffers(program, fusion, count, written))
    updates = tuple(builder.update(given[place], node) for place, node in zip(written, program.outputs[count:]))
    outputs = tuple(map(builder.operand, program.outputs[:count]))
    inputs = (*(builder.held(node).slot for node in program.inputs), *builder.numbers)
    result = with_lifetimes(Schedule(inputs, tuple(builder.steps), outputs, updates))
    verify(result)
    return Scheduled(result, [node.attributes["value"] for node in tables], list(builder.numbers.values()))
