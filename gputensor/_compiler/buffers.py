"""Which values take over the memory of dead ones."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence

from .._core import layout
from .._core.op import Write
from .._ir.ir import NUMBER, RESULT, Node, Program
from .._ops import basic
from .fusion import Fusion, Group, overlap, target
from .legalise import Region

_Read = tuple[float, Region | None]  # a group's number, and the part that it reads if that is known


class Buffers:
    """The outputs after the first `count` are the final values of the `written` inputs.

    Attributes:
        stored: For each group, the members that get memory, with those that are one to a row last.
        donors: For a value that needs no new memory, the one that it overwrites.
    """

    def __init__(self, program: Program, fusion: Fusion, count: int, written: Sequence[int]) -> None:
        self._fusion = fusion
        self._reads: dict[Node, list[_Read]] = collections.defaultdict(list)
        for time, group in enumerate(fusion.groups):
            for region in group.reads:
                self._reads[region.buffer].append((time, region))
            if group.first.op is RESULT or group.first.op is basic.assign:
                self._reads[group.first.inputs[0]].append((time, None))
        for node in program.outputs:
            self._reads[fusion.regions[node].buffer].append((math.inf, None))
        self._last = {node: max(time for time, _ in reads) for node, reads in self._reads.items()}

        # An input's memory may go only to the values that lead to its own final one.
        self._heirs: dict[Node, Node] = {}
        for place, node in zip(written, program.outputs[count:]):
            while self._is_dense(program.inputs[place]) and node not in self._heirs and node in fusion.group_of:
                self._heirs[node] = program.inputs[place]
                if isinstance(node.op, Write) and self._last.get(node.inputs[0]) != math.inf:  # not to another output
                    node = node.inputs[0]
        self._older: dict[Node, list[_Read]] = {}  # reads, still to come, of earlier values in the same memory
        self._taken: set[Node] = set()
        self._homes = {node: node for node in program.inputs}  # the input in whose memory a value lies
        self.donors: dict[Node, Node] = {}
        self.stored: dict[Group, list[Node]] = {}
        for time, group in enumerate(fusion.groups):
            if isinstance(group.first.op, Write):
                self._write(time, group.first)
            elif group.loops is not None:
                self.stored[group] = sorted((x for x in group.members if x in self._last), key=group.is_per_row)
                for node in self.stored[group]:
                    self._overwrite(time, group, node)

    def _is_dense(self, node: Node) -> bool:
        return layout.is_contiguous(node.shape, self._fusion.regions[node].strides, node.dtype.itemsize)

    def _may_take(self, node: Node, donor: Node) -> bool:
        if donor.op is NUMBER or donor in self._taken or not self._is_dense(donor):
            return False
        return donor not in self._homes or self._homes[donor] is self._heirs.get(node)

    def _take(self, node: Node, donor: Node) -> None:
        self.donors[node] = donor
        self._taken.add(donor)
        if donor in self._homes:
            self._homes[node] = self._homes[donor]

    def _write(self, time: int, node: Node) -> None:
        base, part = node.inputs[0], target(node)
        later = [read for read in self._reads[base] if read[0] > time] if self._last[base] > time else []
        later += [read for read in self._older.get(base, ()) if read[0] >= time]
        if self._may_take(node, base) and not any(other is None or overlap(other, part) for _, other in later):
            self._older[node] = later
            self._take(node, base)

    def _overwrite(self, time: int, group: Group, node: Node) -> None:
        """Finds a buffer that dies in this kernel, which reads each of its elements just before overwriting it."""
        for donor in [self._heirs[node]] if node in self._heirs else [region.buffer for region in group.reads]:
            if donor.spec != node.spec or self._last.get(donor, time) > time or not self._may_take(node, donor):
                continue
            here = group.home(node)._replace(buffer=donor)
            aligned = all(group.row is None and each == here for each in group.reads if each.buffer is donor)
            if aligned and all(when < time for when, _ in self._older.get(donor, ())):
                return self._take(node, donor)
