"""Computes elementwise values again where they are next needed, if keeping them until then would cost more memory.

A backward pass reads many values of one forward kernel, such as the parts of an activation, and they all follow from
that kernel's input. Time is counted in the ops that no kernel can hold, such as matrix products.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection

from .._core.op import Reduction, View, Write
from .._core.shapes import Spec
from .._ir.ir import NUMBER, RESULT, Node, Program
from .legalise import PATCH, is_map, unviewed

_LONG = 3  # a wait, in ops that no kernel can hold
_LARGE = 1 << 17  # bytes
_MOST_OPS = 32  # to compute again for one value


def _bytes(node: Node) -> int:
    return int(math.prod(node.shape) * node.dtype.itemsize) if isinstance(node.spec, Spec) else 0


def _is_fused(node: Node) -> bool:
    return is_map(node) or isinstance(node.op, Reduction)


class Timeline:
    """When each node is computed."""

    def __init__(self, program: Program) -> None:
        self._times, time = dict.fromkeys(program.inputs, 0), 0
        for node in program.nodes:
            time += not (_is_fused(node) or isinstance(node.op, (View, Write)) or node.op in (NUMBER, RESULT))
            self._times[node] = time

    def is_long(self, early: Node, late: Node) -> bool:
        return self._times.get(late, 0) - self._times.get(early, math.inf) >= _LONG

    def costs_memory(self, early: Node, late: Node) -> bool:
        """Whether `late` would, if it were computed together with `early`."""
        return _bytes(late) >= _LARGE and self.is_long(early, late)


def _sources(program: Program, kept: Collection[Node]) -> dict[Node, frozenset[Node]]:
    """For each value, the large ones to keep in order to have it: itself, or no more bytes of those that it is from."""
    found, costs = dict[Node, frozenset[Node]](), Counter[Node]()
    for node in [*program.inputs, *program.nodes]:
        found[node] = frozenset([node] * (_bytes(node) >= _LARGE))
        if (
            found[node]
            and node not in kept
            and is_map(node)
            and node.op is not PATCH
            and "shape" not in node.attributes
        ):
            bases = {*map(unviewed, node.inputs)}
            own, cost = frozenset().union(*[found[each] for each in bases]), 1 + sum(costs[each] for each in bases)
            if cost <= _MOST_OPS and sum(_bytes(each) for each in own if each not in kept) <= _bytes(node):
                found[node], costs[node] = own, cost
    return found


def rematerialise(program: Program) -> Program:
    timeline, kept, awaited = Timeline(program), {*program.inputs, *map(unviewed, program.outputs)}, set[Node]()
    for node in program.nodes:
        for base in () if isinstance(node.op, View) else map(unviewed, node.inputs):
            if _bytes(base) >= _LARGE and timeline.is_long(base, node):
                (awaited if _is_fused(node) else kept).add(base)
    if not (awaited := awaited - kept):
        return program
    sources = _sources(program, kept)
    shares = Counter(source for node in awaited for source in sources[node])
    kept |= {source for source, count in shares.items() if count > 1}
    again = {node for node, own in _sources(program, kept).items() if node not in own and own <= kept}
    new = {node: node for node in program.inputs}
    copies: dict[Node, tuple[Node, Node]] = {}  # each with the node that it was made for

    def value(node: Node, user: Node) -> Node:
        base = unviewed(node)
        if base not in again or _bytes(base) < _LARGE or not timeline.is_long(base, user):
            return new[node]
        if node not in copies or timeline.is_long(copies[node][1], user):
            inputs = [value(each, user) for each in node.inputs]
            copy = Node(node.op, inputs, node.attributes, node.spec, node.device, node.line, quiet=node.quiet)
            copies[node] = copy, user
        return copies[node][0]

    for node in program.nodes:
        new[node] = node.reading([value(each, node) if _is_fused(node) else new[each] for each in node.inputs])
    return Program(program.inputs, [new[node] for node in program.outputs], new.values())
