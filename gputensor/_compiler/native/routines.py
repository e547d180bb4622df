"""Branches and loops as plain programs, and which programs are worth a native function."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ..._backends.local import LocalBackend
from ..._core import containers, dtypes
from ..._core.device import Device, cpu
from ..._core.fp_errors import trapped
from ..._core.op import Elementwise, Fold, Write
from ..._core.shapes import Spec
from ..._core.symbolic import SymNumber, is_symbolic
from ..._ir.ir import NUMBER, Node, Program
from ..._ir.subcomputations import Subcomputation, Transposed, call
from ..._ir.traced import Result, Traced
from ..._ops import basic, comparison, sections
from .. import passes
from . import cuda
from .ops import needs_library

_LARGE = 1 << 18  # elements, on which the usual kernels do better: they fuse more, and write past the cache
_MOST_NODES = 2000  # outside loops, where LLVM's optimiser would spend much to gain little
_MOST_CALLS = 16  # of Python, outside loops
_MOST_REPEATED = 600  # nodes, in all the versions of a loop's body
_KINDS = ("cond", "while_loop", "scan")


def control_of(node: Node) -> Any:
    """The branch or the loop that it runs, or is the gradient of. None for any other node."""
    routine: Subcomputation | None = node.attributes["routine"] if node.op is call else None
    routine = routine.parent if isinstance(routine, Transposed) else routine
    return routine if routine is not None and routine.name in _KINDS else None


def is_reverse(node: Node) -> bool:
    return control_of(node) is not None and isinstance(node.attributes["routine"], Transposed)


def state_of(control: Any) -> list[int]:
    """The places of the operands that a loop starts from."""
    if control.name == "cond":
        return []
    return containers.leaves(control.operands if control.name == "while_loop" else control.operands[0])


def places_of(control: Any, number: int) -> list[int]:
    """For each input of a body, the operand that it starts as, or is a row of."""
    arguments = control.operands[1] if control.name == "cond" else control.operands
    return [*containers.leaves(arguments), *control.captures[number]]


class Flat(NamedTuple):
    """A body that returns new values and changes nothing.

    Attributes:
        finals: The last value of each input that it writes, by its place.
    """

    program: Program
    returned: Sequence[Node]
    finals: dict[int, Node]
    checks: Sequence[Node]

    def giving(self, outputs: Sequence[Node]) -> Program:
        return Program(self.program.inputs, outputs, self.program.nodes)


def flat(traced: Traced) -> Flat:
    program, returned = traced.program, []
    finals = dict(zip(traced.written, program.outputs[traced.count :]))
    for from_input, place, path, _ in containers.leaves(traced.outline, stop=Result):
        node = finals.get(place, program.inputs[place]) if from_input else program.outputs[place]
        returned.append(functools.reduce(lambda x, step: x.derive(step[0], x, **step[1]), path, node))
    return Flat(program, returned, finals, program.outputs[traced.count + len(finals) :])


def node_count(nodes: Sequence[Node]) -> int:
    """With those of their bodies."""
    bodies = (body for control in filter(None, map(control_of, nodes)) for body in control.bodies)
    return len(nodes) + sum(node_count(body.traced.program.nodes) for body in bodies)


def switches(program: Program, count: int) -> list[Node]:
    """The tests of tags among its first inputs, if there are few enough to write it again for each outcome.

    A tag says which form a variable has, as when two arrays change places, and is only ever compared with constants.
    """
    readers: dict[Node, list[Node]] = {tag: [] for tag in program.inputs[:count] if tag.spec == Spec((), dtypes.int64)}
    for node in program.nodes:
        for tag in (each for each in node.inputs if each in readers):
            readers[tag].append(node)
    is_test = lambda x: x.op is comparison.equal and x.inputs[1].op is NUMBER and not _is_computed(x.inputs[1])
    found = [node for nodes in readers.values() if all(map(is_test, nodes)) for node in nodes]
    return found if node_count(program.nodes) << len(found) <= _MOST_REPEATED else []


def _programs(program: Program, *, in_loop: bool = False) -> Iterator[tuple[Program, bool]]:
    """It and its bodies, each with whether it lies in a loop."""
    yield program, in_loop
    for control in filter(None, map(control_of, program.nodes)):
        for body in control.bodies:
            yield from _programs(body.traced.program, in_loop=in_loop or control.name != "cond")


def _is_computed(node: Node) -> bool:
    node = node.inputs[0] if node.op is basic.full else node
    return node.op is not NUMBER or isinstance(node.attributes["value"], SymNumber)


def padded(nodes: Sequence[Node], known: Collection[Node] = ()) -> set[Node]:
    """Those that are as long as a section can be, of which most likely only a small part is wanted."""
    found = set(known)
    for node in nodes:
        if node.op is sections.read:
            found |= {node} if any(map(_is_computed, node.inputs[2::2])) else set()
        elif isinstance(node.spec, Spec) and node.shape and not isinstance(node.op, Write):
            found |= set() if found.isdisjoint(node.inputs) else {node}
    return found


def sizes(nodes: Sequence[Node]) -> Iterator[int]:
    """How many elements each op computes, where that is known."""
    partial = padded(nodes)
    for node in nodes:
        is_moved = node.op in (basic.copy, basic.full, basic.where)  # as carried arrays are, mostly to no effect
        if isinstance(node.op, (Elementwise, Fold)) and not is_moved and partial.isdisjoint((node, *node.inputs)):
            yield math.prod((node.inputs[0] if isinstance(node.op, Fold) else node).shape)


def _are_fixed(nodes: Sequence[Node], device: Device) -> bool:
    """Whether they are all for this device, which runs its own kernels, and have fixed sizes."""
    for node in nodes:
        is_free = node.op is NUMBER or control_of(node) is not None
        fixed = () if is_free else (dict(node.attributes), *(dict(step[1]) for step in node.path))
        if node.device is not device or is_symbolic((fixed, node.shape if isinstance(node.spec, Spec) else ())):
            return False
    return isinstance(device._backend, LocalBackend)


def are_small(nodes: Sequence[Node], device: Device) -> bool:
    """Whether a native function would run them better than separate kernels do."""
    large = _LARGE if device is cpu() else cuda.LARGE
    return _are_fixed(nodes, device) and all(size < large for size in sizes(nodes))


def device_of(program: Program) -> Device:
    return next(node.device for node in program.nodes if control_of(node) is not None)


def suits(program: Program) -> bool:
    """Whether it has loops, and nothing large outside them. If not, each loop may suit by itself."""
    found = list(_programs(program))
    if not any(in_loop for _, in_loop in found) or len(program.nodes) > _MOST_NODES:
        return False
    device = device_of(program)
    if not all((_are_fixed if in_loop else are_small)([*x.inputs, *x.nodes], device) for x, in_loop in found):
        return False
    if trapped() and any(is_reverse(node) for each, _ in found for node in each.nodes):
        return False  # only a tape can say which op's slope is at fault
    return sum(needs_library(x) for x in passes.lower(program).nodes if control_of(x) is None) <= _MOST_CALLS
