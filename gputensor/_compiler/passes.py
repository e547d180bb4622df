"""Rewrites that keep every value. Each takes a program and returns one, in which dead code is gone."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

import numpy as np

from .._core.backend import HostArray
from .._core.device import cpu
from .._core.op import Elementwise, View, Write
from .._core.shapes import Shape
from .._ir import ir
from .._ir.ir import NUMBER, RESULT, TABLE, Node, Program
from .._ir.subcomputations import call
from .._ops import arithmetic, basic, comparison, indexing, views
from .legalise import is_map, uninitialised

_LARGEST_TABLE = 1 << 16
_UNCHANGED = (views.alias, views.stop_gradient, views.named, views.sized, basic.copy, arithmetic.positive)


def spread(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else node.derive(views.broadcast_to, _unspread(node), shape=shape)


def _unspread(node: Node) -> Node:
    return node.inputs[0] if node.op is views.broadcast_to else node


def _known(node: Node) -> HostArray | None:
    value = node.attributes["value"] if node.op is NUMBER else None
    return value if isinstance(value, np.ndarray) else None


def _lower(node: Node) -> Node:
    op, inputs = node.op, node.inputs
    if op in _UNCHANGED:
        return inputs[0]
    if op is RESULT and inputs[0].op is call and inputs[0].attributes["routine"].forwards:
        return inputs[0].inputs[node.attributes["place"]]
    if op in (basic.full, views.stretched):
        return spread(inputs[0], node.shape)
    if op is indexing.element:
        return node.derive(views.index, *inputs, **node.attributes)
    if op is indexing.set_element:
        return node.derive(basic.assign, *inputs, path=(*node.path, (views.index, node.attributes)))
    if op is indexing.concat:
        axis, start = node.attributes["axis"], 0
        result = uninitialised(node)
        for piece in inputs:
            key = (*[slice(None)] * axis, slice(start, start := start + piece.shape[axis]))
            result = node.derive(basic.assign, result, piece, path=((views.index, {"key": key}),))
        return result
    if isinstance(op, Write) and any(step[0] in _UNCHANGED for step in node.path):
        path = tuple(step for step in node.path if step[0] not in _UNCHANGED)
        return node.derive(op, *inputs, path=path, **node.attributes)
    return node


def lower(program: Program) -> Program:
    """Removes what only transforms and names needed, and spells copies, fills and joins as views and assignments."""
    return program.rewritten(lambda node: _settled(_lower, node))


def _settled(rule: Callable[[Node], Node], node: Node) -> Node:
    while (new := rule(node)) is not node:
        node = new
    return node


def _is(node: Node, value: float) -> bool:
    known = _known(node)
    if known is None or known.dtype.kind == "c":
        return False
    return known.tobytes() == np.array(value).astype(known.dtype).tobytes()


def _simplify_elementwise(node: Node) -> Node:
    op, inputs = node.op, node.inputs
    if "shape" not in node.attributes and any(each.op is views.broadcast_to for each in inputs):
        # Broadcasting last means computing less, and shows more constants.
        return spread(_settled(_simplify, node.derive(op, *map(_unspread, inputs), **node.attributes)), node.shape)
    if op is basic.astype and inputs[0].dtype == node.dtype:
        return inputs[0]
    if op is arithmetic.negative and inputs[0].op is op:
        return inputs[0].inputs[0]
    if op is basic.where and (known := _known(inputs[0])) is not None:
        return spread(inputs[1 if known else 2], node.shape)
    if op is basic.where and inputs[1] is inputs[2]:
        return spread(inputs[1], node.shape)
    if op in (comparison.bitwise_and, comparison.bitwise_or) and node.dtype.kind == "b":
        for constant, other in inputs, inputs[::-1]:
            if (known := _known(constant)) is not None:
                return other if bool(known) == (op is comparison.bitwise_and) else spread(constant, node.shape)
    # x + 0 is not here for floats, because it turns -0 into 0.
    neutral = {arithmetic.multiply: 1, arithmetic.divide: 1, arithmetic.subtract: 0, arithmetic.add: -0.0}.get(op)
    if neutral is not None and _is(inputs[1], neutral):
        return inputs[0]
    if neutral is not None and op in (arithmetic.multiply, arithmetic.add) and _is(inputs[0], neutral):
        return inputs[1]
    return node


def _simplify(node: Node) -> Node:
    op, inputs = node.op, node.inputs
    if isinstance(op, Elementwise):
        return _simplify_elementwise(node)
    if isinstance(op, View) and node.dtype == inputs[0].dtype:
        if op in (views.reshape, views.broadcast_to) and inputs[0].shape == node.shape:
            return inputs[0]
        if op is views.permute_dims and (axes := node.attributes["axes"]) == tuple(range(len(axes))):
            return inputs[0]
        if op is views.permute_dims and inputs[0].op is op:
            return node.derive(op, *inputs[0].inputs, axes=tuple(inputs[0].attributes["axes"][axis] for axis in axes))
        if op in (views.reshape, views.broadcast_to) and inputs[0].op is op:
            return node.reading(inputs[0].inputs)
        if not (base := _unspread(inputs[0])).shape and (op is not views.broadcast_to or base is not inputs[0]):
            return spread(base, node.shape)
    if op is basic.assign:
        if not node.path:
            return spread(inputs[1], node.shape)
        if ir.is_whole(node):
            return node.derive(
                views.reshape, spread(inputs[1], ir.region(node.spec, node.path).shape), shape=node.shape
            )
        if ir.shows(inputs[1], inputs[0], node.path) or 0 in ir.region(node.spec, node.path).shape:
            return inputs[0]
    return node


def _tabled(node: Node) -> HostArray | None:
    """The value of a number, of a table, or of a view of either. None for anything else."""
    path: list[Node] = []
    while isinstance(node.op, View) and len(path) < 4:
        path.append(node)
        node = node.inputs[0]
    value = node.attributes["value"] if node.op is TABLE else _known(node)
    for view in reversed(path) if value is not None else ():
        value = cpu()._runners[view.op](value, **view.attributes)
    return value


def _fold(node: Node) -> Node:
    if not is_map(node) or math.prod(node.shape) > _LARGEST_TABLE:  # an error that it may raise belongs to the call
        return node
    values = [value for each in node.inputs if (value := _tabled(each)) is not None]
    if len(values) < len(node.inputs):
        return node
    if node.shape and "shape" not in node.attributes and not any(any(value.strides) for value in values):
        return node  # one number, repeated
    value = cpu()._runners[node.op](*values, **node.attributes)
    return ir.table(value, node.device) if node.shape else ir.number(value, node.dtype, node.device)


def fold_constants(program: Program) -> Program:
    """Computes arithmetic on known numbers once, and small tensors that are made of them, such as a causal mask."""
    return program.rewritten(_fold)


def simplify(program: Program) -> Program:
    """Drops ops that change nothing, folding the constants that this uncovers."""

    def rule(node: Node) -> Node:
        node = _settled(_simplify, node)
        return spread(_fold(node.inputs[0]), node.shape) if node.op is views.broadcast_to else _fold(node)

    return program.rewritten(rule)


def share_common(program: Program) -> Program:
    """Keeps one of each set of nodes that do the same to the same inputs."""
    seen: dict[Hashable, Node] = {}

    def rule(node: Node) -> Node:
        if node.op is basic.empty:  # each is about to be written to
            return node
        key = (node.op, node.inputs, ir.frozen(dict(node.attributes)), ir.frozen(node.path), node.spec, node.device)
        return seen.setdefault(key, node)

    return program.rewritten(rule)


PASSES = (lower, fold_constants, simplify, share_common)


def optimise(program: Program) -> Program:
    for each in PASSES:
        program = each(program)
    ir.verify(program)
    return program
