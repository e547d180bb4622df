"""Which values take over the memory of dead ones, and when each can be freed."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence

from .._core import layout
from .._core.op import Write
from .._ops import basic
from .fusion import Fusion, Step, overlap, target
from .ir import NUMBER, RESULT, Node, Program
from .legalise import Region

_Read = tuple[float, Region | None]  # a step's number, and the part that it reads if that is known


class Buffers:
    """The outputs after the first `count` are the final values of the `written` inputs.

    Attributes:
        stored: For each step, the members that get memory, with those that are one to a line last.
        donors: For a value that needs no new memory, the one that it overwrites.
        homes: For a value that lies in an input's memory, that input.
        expiring: For each step's number, the values that nothing reads afterwards.
    """

    def __init__(self, program: Program, fusion: Fusion, count: int, written: Sequence[int]) -> None:
        self._fusion = fusion
        self._reads: dict[Node, list[_Read]] = collections.defaultdict(list)
        for time, step in enumerate(fusion.steps):
            for region in step.reads:
                self._reads[region.buffer].append((time, region))
            if step.first.op is RESULT or step.first.op is basic.assign:
                self._reads[step.first.inputs[0]].append((time, None))
        for node in program.outputs:
            self._reads[fusion.regions[node].buffer].append((math.inf, None))
        self._last = {node: max(time for time, _ in reads) for node, reads in self._reads.items()}

        # An input's memory may go only to the values that lead to its own final one.
        self._heirs: dict[Node, Node] = {}
        for place, node in zip(written, program.outputs[count:]):
            while self._is_dense(program.inputs[place]) and node not in self._heirs and node in fusion.step_of:
                self._heirs[node] = program.inputs[place]
                if isinstance(node.op, Write) and self._last.get(node.inputs[0]) != math.inf:  # not to another output
                    node = node.inputs[0]
        self._older: dict[Node, list[_Read]] = {}  # reads, still to come, of earlier values in the same memory
        self._taken: set[Node] = set()
        self.homes = {node: node for node in program.inputs}
        self.donors: dict[Node, Node] = {}
        self.stored: dict[Step, list[Node]] = {}
        for time, step in enumerate(fusion.steps):
            if isinstance(step.first.op, Write):
                self._write(time, step.first)
            elif step.loops is not None:
                self.stored[step] = sorted((node for node in step.members if node in self._last), key=step.is_per_line)
                for node in self.stored[step]:
                    self._overwrite(time, step, node)

        self.expiring: dict[float, list[Node]] = collections.defaultdict(list)
        for node, last in self._last.items():
            if node in fusion.step_of:
                self.expiring[last].append(node)

    def _is_dense(self, node: Node) -> bool:
        return layout.is_contiguous(node.shape, self._fusion.regions[node].strides, node.dtype.itemsize)

    def _may_take(self, node: Node, donor: Node) -> bool:
        if donor.op is NUMBER or donor in self._taken or not self._is_dense(donor):
            return False
        return donor not in self.homes or self.homes[donor] is self._heirs.get(node)

    def _take(self, node: Node, donor: Node) -> None:
        self.donors[node] = donor
        self._taken.add(donor)
        if donor in self.homes:
            self.homes[node] = self.homes[donor]

    def _write(self, time: int, node: Node) -> None:
        base, part = node.inputs[0], target(node)
        later = [read for read in self._reads[base] if read[0] > time] if self._last[base] > time else []
        later += [read for read in self._older.get(base, ()) if read[0] >= time]
        if self._may_take(node, base) and not any(other is None or overlap(other, part) for _, other in later):
            self._older[node] = later
            self._take(node, base)

    def _overwrite(self, time: int, step: Step, node: Node) -> None:
        """Finds a buffer that dies in this kernel, which reads each of its elements just before overwriting it."""
        for donor in [self._heirs[node]] if node in self._heirs else [region.buffer for region in step.reads]:
            if donor.spec != node.spec or self._last.get(donor, time) > time or not self._may_take(node, donor):
                continue
            here = step.home(node)._replace(buffer=donor)
            in_step = all(step.line is None and each == here for each in step.reads if each.buffer is donor)
            if in_step and all(when < time for when, _ in self._older.get(donor, ())):
                return self._take(node, donor)
