"""The errors that a program may find in its data, and how to look for them with as little else as possible."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from .._core import dtypes
from .._core.device import Device
from .._core.op import Elementwise
from .._core.scalar import Fault
from .._core.shapes import Spec
from .._core.symbolic import SymNumber, same
from .._ops import basic, comparison
from . import ir
from .ir import Marker, Node

LEAVES_THE_GRAPH = Fault(ValueError, "Python would raise an error here, or need an integer of more than 62 bits")
_OUTSIDE = Fault(IndexError, "an index is out of bounds")


def can_fail(node: Node) -> bool:
    return type(node.op) is not Marker and node.op.fallible(node.inputs, node.attributes)


def is_prompt(node: Node) -> bool:
    """Whether its error is raised at once when it runs eagerly, even on a GPU."""
    if node.op is basic.require:
        return (fault := node.attributes["fault"]) == LEAVES_THE_GRAPH or fault.error is FloatingPointError
    if node.op.holds_ops:
        return any(is_prompt(each) for each in node.attributes["routine"].failing)
    return not isinstance(node.op, Elementwise) and not node.op.first_index


def _bounds(node: Node) -> list[tuple[Node, int]]:
    """Each index of an op, and the size of its axis."""
    shape = ir.region(node.inputs[0].spec, node.path).shape
    return list(zip(node.inputs[node.op.first_index :], shape[node.attributes["axis"] :]))


def surely_computed(values: Iterable[Node]) -> set[Node]:
    """What they depend on, but for what the compiler may drop: all that is overwritten, and all that goes nowhere."""
    found, waiting = set(), list(values)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            inputs = node.inputs
            if node.op is basic.assign:
                shape = ir.region(node.spec, node.path).shape
                inputs = (
                    inputs[:1]
                    if any(same(size, 0) for size in shape)
                    else inputs[same(shape, node.shape) or ir.is_whole(node) :]
                )
            waiting += inputs
    return found


def checks(nodes: Iterable[Node], others: Iterable[Node] = ()) -> list[Node]:
    """Values that fail wherever these nodes do, unless one of the `others` would too."""
    covered = {
        (x, size)
        for node in others
        if can_fail(node) and node.op.first_index
        for x, size in _bounds(node)
        if type(size) is int
    }
    found = []
    for node in filter(can_fail, nodes):
        if not isinstance(node.spec, Spec):
            found.append(Node(ir.RESULT, [node], {"place": 0}, node.spec[0], _first_device(node)))
        elif not node.op.first_index:
            found.append(node)
        for index, size in _bounds(node) if node.op.first_index else ():
            if type(size) is not int or (index, size) not in covered:
                low, high = (
                    ir.number(x if isinstance(x, SymNumber) else np.array(x), dtypes.int64, node.device)
                    for x in (-size, size)
                )
                ok = node.derive(
                    comparison.bitwise_and,
                    node.derive(comparison.less_equal, low, index),
                    node.derive(comparison.less, index, high),
                )
                found.append(node.derive(basic.require, ok, ok, fault=_OUTSIDE))
    return found


def _first_device(node: Node) -> Device:
    return node.op.result_devices([], node.attributes, 1)[0] if node.op.holds_ops else node.device


def work(nodes: Sequence[Node]) -> float:
    """Roughly how many elements they touch."""
    simple = (
        isinstance(x.spec, Spec) and (type(x.op) is Marker or not is_prompt(x) or x.op is basic.require) for x in nodes
    )
    return sum(math.prod(x.shape) if is_simple else math.inf for x, is_simple in zip(nodes, simple))
