"""Runs a program that uses a parallel or remote device.

The ops that cross devices cut it into stages. In each stage, all that one device does is a program of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from .._core import layout
from .._core.device import Device
from .._core.symbolic import Bindings, Setting, resolve, settings_in
from .._core.tensor import Tensor, wrap
from .._ir import replay
from .._ir.ir import INPUT, NUMBER, RESULT, Node, Program
from .._ir.subcomputations import call, crosses
from .._ir.traced import Result, Traced
from .executable import Executable
from .proxy import ProxyBackend
from .scheduling import schedule

_Action = Callable[[dict[Node, Tensor], Bindings], None]


def settings_of(program: Program, *, own: bool = True) -> Iterator[Setting]:
    """Those in its branches and loops, and its `own`."""
    for node in program.nodes:
        yield from settings_in(dict(node.attributes)) if own else ()
        for body in node.attributes["routine"].bodies if node.op is call else ():
            yield from settings_of(body.traced.program)


def _segment(
    device: Device, wanted: list[Node], writes: dict[Node, Node], own: list[Node], strides: dict[Node, layout.Strides]
) -> tuple[_Action, list[Node]]:
    """The step that computes the `wanted` values on a device and gives each input in `writes` its final one."""
    outputs, inside = [*wanted, *writes.values()], set(own)
    found = [*writes, *outputs, *(each for node in own for each in node.inputs)]
    inputs = [node for node in dict.fromkeys(found) if node not in inside and node.op is not NUMBER]
    program, written = Program(inputs, outputs, own), list(range(len(writes)))
    parameters = [*program.free_symbols(), *dict.fromkeys(settings_of(program))]  # read here, and sent as numbers
    if not isinstance(device._backend, ProxyBackend):
        layouts = [strides.get(x) or layout.contiguous_strides(x.shape, x.dtype.itemsize) for x in inputs]
        compute = Executable(schedule(program, layouts, len(wanted), written)).run
    else:
        outline = [Result(False, place, (), 0) for place in range(len(wanted))]
        run = device._backend.compile_program(Traced(program, len(wanted), written, outline), parameters)

        def compute(tensors: Sequence[Tensor], bindings: Bindings) -> Sequence[Tensor]:
            numbers = [resolve(each, bindings) for each in parameters]
            return [wrap(x, device) for x in run([x._array for x in tensors], numbers)]

    def step(values: dict[Node, Tensor], bindings: Bindings) -> None:
        values.update(zip(wanted, compute([values[node] for node in inputs], bindings)))

    return step, inputs


def _crossing(node: Node) -> tuple[_Action, list[Node]]:
    def step(values: dict[Node, Tensor], bindings: Bindings) -> None:
        values[node] = replay.evaluate(node, [values[each] for each in node.inputs], bindings)

    return step, list(node.inputs)


def _stages(program: Program) -> dict[Node, int]:
    """A crossing runs as soon as it can, before its stage. Any other node waits for the first stage that needs it."""
    stage = dict.fromkeys(program.inputs, 0)
    for node in program.nodes:
        stage[node] = max((stage[each] for each in node.inputs), default=0) + (crosses(node) and node.op is not RESULT)
    due = dict.fromkeys(program.outputs, max(stage.values(), default=0))
    for node in reversed(program.nodes):
        if not crosses(node):
            stage[node] = due[node]
        for each in node.inputs:
            needed = stage[node] - (crosses(node) and node.op is not RESULT)
            due[each] = min(due.get(each, needed), needed)
    return stage | {node: stage[node.inputs[0]] for node in program.nodes if node.op is RESULT}


def runner(traced: Traced) -> Callable[[Sequence[Tensor], Bindings], list[Tensor]]:
    program, count, stage = traced.program, traced.count, _stages(traced.program)
    last, strides = max(stage.values(), default=0), dict(zip(program.inputs, traced.strides))
    finals = dict(zip((program.inputs[place] for place in traced.written), program.outputs[count:]))
    results = [*program.outputs[:count], *program.outputs[count + len(finals) :]]  # the last are checks
    exported = {*results, *(node for node in finals.values() if stage[node] != last)}
    groups: dict[tuple[int, int], list[Node]] = defaultdict(list)
    for node in program.nodes:
        exported.update(x for x in node.inputs if crosses(node) or (x.op is not NUMBER and stage[x] != stage[node]))
        if not crosses(node):
            groups[stage[node], id(node.device)].append(node)

    steps: list[tuple[_Action, list[Node]]] = []
    devices = {id(node.device): node.device for node in (*program.inputs, *program.nodes)}
    for now in range(last + 1):
        steps += [_crossing(node) for node in program.nodes if stage[node] == now and crosses(node)]
        for key, device in devices.items():
            own = groups[now, key]
            # A result that is an input, as `x * 1` may be, is copied before that input is written.
            wanted = [x for x in own if x in exported]
            wanted += [x for x in results if x.op is INPUT and x.device is device and now == last]
            writes = {x: final for x, final in finals.items() if x.device is device and now == last}
            if wanted or writes:
                steps.append(_segment(device, list(dict.fromkeys(wanted)), writes, own, strides))
    dying: dict[int, list[Node]] = defaultdict(list)
    for node, turn in {node: turn for turn, (_, inputs) in enumerate(steps) for node in inputs}.items():
        dying[turn] += [node] * (node not in results)

    def run(tensors: Sequence[Tensor], bindings: Bindings) -> list[Tensor]:
        values = dict(zip(program.inputs, tensors))
        for turn, (step, _) in enumerate(steps):
            step(values, bindings)
            for node in dying[turn]:
                del values[node]
        return replay.owned([values[node] for node in results[:count]], tensors)

    return run
