"""Puts a program in the form that fusion works on.

Afterwards a reduction that kernels can do has one axis, and is cut into pieces if that is long. A reshape
has strides that allow it. And what must have memory of its own, such as an output, is computed and no view.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._backends.local import local_backend
from .._core import dtypes, layout, shapes
from .._core.device import Device
from .._core.dtypes import DType
from .._core.layout import Strides
from .._core.op import Attributes, Elementwise, Reduction, View, Write
from .._core.shapes import Shape, Spec
from .._ir.ir import INPUT, NUMBER, RESULT, TABLE, Marker, Node, Program, number, table
from .._ops import arithmetic, basic, folds, transcendental, views

# Its first input, with the second in place of the part from `starts` on. The rest are masks that all hold there.
PATCH = Marker("patch")


class Region(NamedTuple):
    """Where a value lies in the memory of the node `buffer`. The offset and strides are in bytes."""

    buffer: Node
    shape: Shape
    strides: Strides
    dtype: DType
    offset: int = 0

    def viewed(self, op: View, attributes: Attributes) -> Region:
        (shape, dtype), (strides, offset) = op.infer(self, **attributes), op.layout(self, **attributes)
        return Region(self.buffer, shape, strides, dtype, self.offset + offset)

    def allows(self, op: View, attributes: Attributes) -> bool:
        # A GPU needs the alignment, which a view of part of a buffer may lack.
        whole_elements = not self.offset % op.infer(self, **attributes).dtype.itemsize
        return op.fits is None or (whole_elements and op.fits(self, **attributes))

    def extent(self) -> tuple[int, int]:
        low, high = layout.reach(self.shape, self.strides, self.dtype.itemsize)
        return self.offset + low, self.offset + high

    def is_within(self, other: Region) -> bool:
        (low, high), (other_low, other_high) = self.extent(), other.extent()
        return other_low <= low and high <= other_high


def whole(node: Node, strides: Strides | None = None) -> Region:
    return Region(node, node.shape, strides or layout.contiguous_strides(node.shape, node.dtype.itemsize), node.dtype)


class Regions(dict[Node, Region]):
    """Each node's region, if every node that is no view had memory."""

    def __init__(self, program: Program, strides: Sequence[Strides]) -> None:
        super().__init__((node, whole(node, each)) for node, each in zip(program.inputs, strides))

    def __missing__(self, node: Node) -> Region:
        chain = []
        while isinstance(node.op, View) and node not in self:
            chain.append(node)
            node = node.inputs[0]
        region = self.setdefault(node, whole(node))
        for view in reversed(chain):
            region = self[view] = region.viewed(view.op, view.attributes)
        return region


def unviewed(node: Node) -> Node:
    while isinstance(node.op, View):
        node = node.inputs[0]
    return node


def is_map(node: Node) -> bool:
    """Whether a kernel can compute it element by element. One that can fail runs alone, as it does eagerly."""
    if node.op is PATCH:
        return True
    if not isinstance(node.op, Elementwise) or "fault" in node.attributes or 0 in node.shape:
        return False
    return node.op.name != "pow" or dtypes.is_inexact(node.dtype)


def is_row_reduction(node: Node) -> bool:
    """Whether it is a reduction that a kernel can do."""
    if not isinstance(node.op, Reduction) or not node.op.simple:
        return False
    return 0 not in node.inputs[0].shape and "c" not in (node.dtype.kind, node.inputs[0].dtype.kind)


def uninitialised(like: Node) -> Node:
    return like.derive(basic.empty, number(np.zeros((), like.dtype), like.dtype, like.device), shape=like.shape)


def _is_along(x: Node, axis: int) -> bool:
    return math.prod(x.shape[axis + 1 :]) == 1


def _shifted_operand(node: Node) -> Node | None:
    """x, if the node is the sum of exp(x - max(x)) over rows that are too long to read twice for it."""
    (term,), axes = node.inputs, node.attributes["axes"]
    if node.op is not folds.total or term.op is not transcendental.exp or term.inputs[0].op is not arithmetic.subtract:
        return None
    x, peak = term.inputs[0].inputs
    if len(axes) != 1 or (1,) * (len(x.shape) - len(peak.shape)) + peak.shape != shapes.kept(x.shape, axes):
        return None
    while peak.op is views.reshape:
        peak = peak.inputs[0]
    if peak is x or math.prod(peak.shape) * x.shape[axes[0]] != math.prod(x.shape):
        return None
    while peak is not x and peak.op is folds.largest and peak.attributes.get("axis") == axes[0]:  # it is legal already
        peak = peak.inputs[0]
    exact = peak is x and x.dtype == node.dtype == dtypes.widened(x.dtype)
    return x if exact and local_backend(node.device).rereads(x.shape[axes[0]], _is_along(x, axes[0])) else None


class _Reducer:
    """Makes the reductions of pieces, each only once."""

    def __init__(self, program: Program) -> None:
        reduced = ((node.inputs[0].shape, node.attributes["axes"]) for node in program.nodes if is_row_reduction(node))
        self._by_rows = {shape for shape, axes in reduced if axes == (len(shape) - 1,)}
        self._made: dict[tuple[Reduction, Node, int], Node] = {}

    def _pieces(self, like: Node, op: Reduction, x: Node, axis: int) -> Node:
        length, backend, size = x.shape[axis], local_backend(like.device), math.prod(x.shape)
        # The kernel that reduces rows can reduce bands of columns on its way, as for a layer's weights.
        crosses = x.shape in self._by_rows and op.simple and not _is_along(x, axis)
        band = backend.band(x.shape[-1], size // x.shape[-1]) if crosses else None
        band = band if band and band < length else None
        piece = band or backend.piece(length, size // length, _is_along(x, axis))
        spec = Spec((*x.shape[:axis], -(-length // piece), *x.shape[axis + 1 :]), dtypes.widened(like.dtype))
        node = Node(op, [x], {"axis": axis, "piece": piece, "band": bool(band)}, spec, like.device, like.line)
        # A sum's dtype is not known from its operand's, and the passes have merged sums that are equal.
        return self._made.setdefault((op, x, axis), node) if op is folds.largest and x.dtype == like.dtype else node

    def _whole(self, like: Node, op: Reduction, x: Node, axes: Sequence[int]) -> Node:
        for axis in reversed(axes):
            while x.shape[axis] > 1:
                x = self._pieces(like, op, x, axis)
        return x

    def reduced(self, node: Node) -> Node:
        (x,), axes = node.inputs, node.attributes["axes"]
        if (source := _shifted_operand(node)) is not None:
            # Each piece is summed from its own peak, in the pass that finds that, and is then scaled to the row's.
            peaks, sums = (self._pieces(node, op, source, axes[0]) for op in (folds.largest, folds.exponentials))
            gaps = node.derive(arithmetic.subtract, peaks, self._whole(node, folds.largest, peaks, axes))
            x = node.derive(arithmetic.multiply, sums, node.derive(transcendental.exp, gaps))
        x = self._whole(node, node.op, x, axes)
        if x.dtype != node.dtype:
            x = node.derive(basic.astype, x, dtype=node.dtype)
        return node.derive(views.reshape, x, shape=shapes.without(x.shape, axes))


def _as_patch(node: Node, mask: Callable[..., Node]) -> Node | None:
    """An assignment to nearly all of a tensor, as a map. Then a stencil, or its gradient, is one pass."""
    (base, value), path = node.inputs, node.path
    if len(path) != 1 or path[0][0] is not views.index or base.op is basic.empty:
        return None
    spans = list(views.walk(base.shape, path[0][1]["key"]))
    if any(length is None or step != 1 for _, _, length, step in spans):
        return None
    if not 0.75 * math.prod(base.shape) <= math.prod(span[2] or 0 for span in spans) < math.prod(base.shape):
        return None
    masks = [
        mask(node.device, (size,) + (1,) * (len(spans) - 1 - axis), start, length)
        for axis, (size, (_, start, length, _)) in enumerate(zip(base.shape, spans))
        if length != size
    ]
    starts = [span[1] for span in spans]
    return Node(PATCH, [base, value, *masks], {"starts": starts}, node.spec, node.device, node.line)


def legalise(program: Program, strides: Sequence[Strides]) -> Program:
    regions, reducer = Regions(program, strides), _Reducer(program)

    @functools.cache
    def mask(device: Device, shape: Shape, start: int, length: int) -> Node:
        inside = np.zeros(shape, bool)
        inside[start : start + length] = True
        return table(inside, device)

    def copied(node: Node) -> Node:
        return node.derive(basic.copy, node)

    def in_memory(node: Node) -> Node:
        return copied(node) if node.op is not RESULT and regions[node].buffer.op is NUMBER else node

    def view(like: Node, op: View, attributes: Attributes, base: Node) -> Node:
        base = in_memory(base) if op not in (views.broadcast_to, views.reshape) else base
        return like.derive(op, base if regions[base].allows(op, attributes) else copied(base), **attributes)

    def write(node: Node, base: Node, path: views.Path) -> Node:
        base = copied(base) if isinstance(base.op, View) or base.op is NUMBER else base
        region = whole(base)
        for place, (op, attributes) in enumerate(path):
            if not region.allows(op, attributes):  # the tensor that had this view was not in C order
                part = base
                for step in path[:place]:
                    part = view(node, *step, part)
                return node.derive(basic.assign, base, write(node, copied(part), path[place:]), path=path[:place])
            region = region.viewed(op, attributes)
        by_value = node.op is basic.assign or node.inputs[1].op is NUMBER
        value = node.inputs[1] if by_value else in_memory(node.inputs[1])
        return node.derive(node.op, base, value, *map(in_memory, node.inputs[2:]), path=path, **node.attributes)

    def rule(node: Node) -> Node:
        if isinstance(node.op, View):
            if 0 in node.shape and regions[node.inputs[0]].buffer.op is NUMBER:  # no kernel will read it
                return uninitialised(node)
            return view(node, node.op, node.attributes, node.inputs[0])
        if node.op is basic.assign and (patch := _as_patch(node, mask)):
            return patch
        if isinstance(node.op, Write):
            return write(node, node.inputs[0], node.path)
        if is_row_reduction(node):
            result = reducer.reduced(node)
            return view(node, views.reshape, result.attributes, result.inputs[0])
        if node.op in (RESULT, TABLE) or is_map(node):
            return node
        by_value = isinstance(node.op, Elementwise) or node.op is basic.empty
        return node.reading([x if by_value and x.op is NUMBER else in_memory(x) for x in node.inputs])

    program = program.rewritten(rule)
    outputs: list[Node] = []
    taken: set[Node] = set()
    for node in program.outputs:
        buffer = regions[node].buffer
        # A reshape of a whole result will do as it is.
        whole_buffer = node is buffer or (node.op is views.reshape and node.inputs[0] is buffer)
        if not whole_buffer or buffer.op in (INPUT, NUMBER, TABLE) or buffer in taken:
            node = buffer = copied(node)
        taken.add(buffer)
        outputs.append(node)
    return Program(program.inputs, outputs, program.nodes)
