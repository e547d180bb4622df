"""Decides which nodes get memory, and gathers them into the steps that compute them.

A node with no memory is computed inside its user's kernel, through whatever views lie between. The others
are roots. A root joins an earlier kernel if it runs over the same loops and reads that kernel's results
only at the element, or the line, that is being computed. That one rule finds softmax, layer norm and the rest.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from .._core import kernel as kernels
from .._core import shapes
from .._core.layout import Strides
from .._core.op import Reduction, View, Write
from .._core.shapes import Shape
from .._ops import arithmetic, basic, views
from .ir import INPUT, NUMBER, RESULT, Node, Program
from .legalise import PATCH, Region, Regions, is_map, whole

# For each axis of a node, its index as a constant followed by a step for each of the kernel's loops.
Indices: TypeAlias = tuple[tuple[int, ...], ...]

_CHEAP = (basic.astype, arithmetic.negative, arithmetic.add, arithmetic.subtract, arithmetic.multiply)
_LONGEST_CHAIN, _MOST_OPS, _MOST_OPERANDS = 48, 192, 48  # bounds on a kernel's compile time and its arguments


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def identity(shape: Shape, rank: int, skipped: int | None = None) -> Indices:
    """Each axis that is longer than 1 takes the next loop."""
    loops = (loop for loop in range(rank) if loop != skipped)
    units = [None if size == 1 else 1 + next(loops) for size in shape]
    return tuple(tuple(int(place == unit) for place in range(1 + rank)) for unit in units)


def broadcast(indices: Indices, shape: Shape, rank: int) -> Indices:
    kept = indices[len(indices) - len(shape) :]
    return tuple((0,) * (1 + rank) if size == 1 else index for size, index in zip(shape, kept))


def _combination(terms: Sequence[tuple[int, tuple[int, ...]]], rank: int, start: int = 0) -> tuple[int, ...]:
    total = [start] + [0] * rank
    for factor, index in terms:
        total = [a + factor * b for a, b in zip(total, index)]
    return tuple(total)


def _splits(base: Shape, shape: Shape) -> list[list[int]] | None:
    """For each axis of the base, the axes that a reshape cuts it into, or None if the reshape merges any."""
    axes, groups = iter([axis for axis, size in enumerate(shape) if size != 1]), []
    for size in base:
        group: list[int] = []
        while math.prod(shape[axis] for axis in group) < size:
            group.append(next(axes))
        if math.prod(shape[axis] for axis in group) != size:
            return None
        groups.append(group)
    return groups


def _is_affine(view: Node) -> bool:
    if 0 in view.shape:
        return False
    if view.op is views.reshape:
        return _splits(view.inputs[0].shape, view.shape) is not None
    return view.op in (views.index, views.permute_dims, views.broadcast_to, views.diagonal)


def _base_indices(view: Node, indices: Indices, rank: int) -> Indices:
    shape = view.inputs[0].shape
    if view.op is views.broadcast_to:
        return broadcast(indices, shape, rank)
    if view.op is views.permute_dims:
        return tuple(indices[view.attributes["axes"].index(axis)] for axis in range(len(shape)))
    if view.op is views.diagonal:
        return (*indices, indices[-1])
    if view.op is views.reshape:
        return tuple(
            _combination([(math.prod(view.shape[axis + 1 : group[-1] + 1]), indices[axis]) for axis in group], rank)
            for group in _splits(shape, view.shape) or ()
        )
    given, result = iter(indices), []
    for axis, start, length, step in views.walk(shape, view.attributes["key"]):
        terms = [] if length is None else [(step, next(given))]
        if axis is not None:
            result.append(_combination(terms, rank, start))
    return tuple(result)


def is_positional(node: Node) -> bool:
    """Whether it depends on where in the kernel's loops it is. Kernels that reduce do not support that."""
    if node.op is PATCH:
        return True
    return "shape" in node.attributes and kernels.elementwise(node.op, node.inputs, node.attributes).positional


def is_reduction(node: Node) -> bool:
    return isinstance(node.op, Reduction) and "piece" in node.attributes


def _is_trivial(node: Node, regions: Regions) -> bool:
    """Whether it is one cheap op on one input, and so costs less to compute again than to store."""
    sources = [regions[each].buffer.op for each in node.inputs]
    return node.op in _CHEAP and sources.count(INPUT) == 1 and sources.count(NUMBER) == len(sources) - 1


def _choose_roots(program: Program, regions: Regions) -> set[Node]:
    roots = {regions[node].buffer for node in program.outputs} | set(program.inputs)
    uses: Counter[Node] = Counter()
    for node in reversed(program.nodes):
        view = isinstance(node.op, View)
        fused = _is_affine(node) if view else is_map(node) or is_reduction(node)
        if not view and (
            not is_map(node) or (uses[node] > 1 and not _is_trivial(node, regions)) or is_positional(node)
        ):
            roots.add(node)
        for place, each in enumerate(node.inputs):
            if each in node.inputs[:place] or node.op is RESULT:
                continue
            if fused or (node.op is basic.assign and place):
                size = math.prod(target(node).shape if isinstance(node.op, Write) else node.shape)
                repeats = not is_reduction(node) and size > math.prod(each.shape) * (2 if node.op is PATCH else 1)
                uses[each] += (uses[node] if view else 1) + repeats
            else:
                roots.add(regions[each].buffer)
    weights: dict[Node, int] = {}
    for node in program.nodes:
        if node not in roots:
            weight = 1 + sum(weights.get(each, 0) for each in set(node.inputs))
            if weight > _LONGEST_CHAIN:
                roots.add(regions[node].buffer)
            else:
                weights[node] = weight
    return roots


def _grouped_by_lines(nodes: Sequence[Node]) -> Iterator[Node]:
    """The nodes in an order that finishes with a tensor's rows before it turns to its columns, or the reverse."""
    directions: dict[Shape, int] = {}
    waiting: dict[Node, None] = {}
    for node in nodes:
        fusible = is_map(node) or is_reduction(node) or isinstance(node.op, View) or node.op is NUMBER
        if not fusible or len(waiting) > _MOST_OPS:  # what waits keeps its inputs alive
            yield from waiting
            waiting, directions = {}, {}
        axis = node.attributes["axis"] if is_reduction(node) else None
        turns = axis is not None and directions.setdefault(node.inputs[0].shape, axis) != axis
        if turns or any(each in waiting for each in node.inputs):
            waiting[node] = None
        else:
            yield node
    yield from waiting


def target(write: Node) -> Region:
    region = whole(write)
    for step in write.path:
        region = region.viewed(*step)
    return region


class Step:
    """One launch. With no `loops` it is an op that runs as it does eagerly; otherwise a kernel for its `members`."""

    def __init__(self, position: int, loops: Shape | None = None) -> None:
        self.position, self.loops = position, loops
        self.line: tuple[int, int] | None = None  # the loop that is reduced, and the length of a piece of it
        self.members: dict[Node, Indices] = {}
        self.reads: dict[Region, None] = {}  # from other steps, as seen from the loops
        self.ops: list[str] = []
        self.size, self.positional, self.has_users = 0, False, False

    @property
    def first(self) -> Node:
        return next(iter(self.members))

    def access(self, region: Region, indices: Indices) -> Region:
        loops = self.loops or ()
        offset, *strides = _combination(list(zip(region.strides, indices)), len(loops), region.offset)
        return Region(region.buffer, loops, tuple(strides), region.dtype, offset)

    def has_room(self, ops: int, reads: Iterable[Region], members: int) -> bool:
        operands = len({*self.reads, *reads}) + len(self.members) + members
        return self.size + ops <= _MOST_OPS and operands <= _MOST_OPERANDS

    def is_per_line(self, member: Node) -> bool:
        return self.line is not None and (is_reduction(member) or not self.home(member).strides[self.line[0]])

    def home(self, member: Node) -> Region:
        """Where a member is stored. The stride of a piece's result along the line is that between pieces."""
        return self.access(target(member) if member.op is basic.assign else whole(member), self.members[member])


class Fusion:
    """The steps of a legal program, in order."""

    def __init__(self, program: Program, strides: Sequence[Strides]) -> None:
        self.regions = Regions(program, strides)
        self.roots = _choose_roots(program, self.regions)
        self.step_of: dict[Node, Step] = {}
        self._last_reader: dict[Node, Node] = {}  # a root and not its step, which may be merged away
        self._outputs = set(program.outputs)
        self._positions = itertools.count()
        self._values: dict[Node, Node] = {}  # of assignments, where that is not their second input
        for node in _grouped_by_lines(program.nodes):
            if node not in self.roots or node.op is NUMBER:
                continue
            if is_map(node) or is_reduction(node):
                self._place(node)
            elif node.op is basic.assign:
                self._store(node)
            else:
                step = Step(next(self._positions))
                step.members[node] = ()
                self._read(step, [self.regions[each] for each in node.inputs if node.op is not RESULT])
                if node.op is RESULT:
                    self.step_of[node.inputs[0]].has_users = True
                self.step_of[node] = step
        self.steps = sorted(set(self.step_of.values()), key=lambda step: step.position)

    def expand(self, step: Step, node: Node, indices: Indices, leaf: Callable[..., Any], op: Callable[..., Any]) -> Any:
        """Walks a root's expression, calling `op` on each node and its inputs' results.

        `leaf` is called on each region that is read, and the results of the masks outside which it is not needed.
        """
        rank = len(step.loops or ())

        def visit(node: Node, indices: Indices, masks: Sequence[Any] = ()) -> Any:
            indices = broadcast(indices, node.shape, rank)
            while isinstance(node.op, View) and self.regions[node].buffer not in self.roots:
                node, indices = node.inputs[0], _base_indices(node, indices, rank)
            if (region := self.regions[node]).buffer in self.roots:
                return leaf(step.access(region, indices), masks)
            return compute(node, indices, masks)

        def compute(node: Node, indices: Indices, masks: Sequence[Any] = ()) -> Any:
            found = {each: visit(each, indices, masks) for each in dict.fromkeys(node.inputs)}
            return op(node, *[found[each] for each in node.inputs])

        if is_reduction(node):
            return op(node, visit(node.inputs[0], identity(node.inputs[0].shape, rank)))
        if node.op is PATCH:
            base, value, *rest = node.inputs
            masks = [visit(each, indices) for each in rest]
            inner = tuple((index[0] - start, *index[1:]) for index, start in zip(indices, node.attributes["starts"]))
            return op(node, visit(base, indices), visit(value, inner, masks), *masks)
        if node.op is basic.assign:
            return visit(self._values.get(node, node.inputs[1]), indices)
        return compute(node, indices)

    def _survey(self, step: Step, node: Node, indices: Indices) -> tuple[list[Region], int]:
        """What a root reads, and the number of ops in its expression."""
        reads: list[Region] = []
        ops: list[Node] = []
        self.expand(step, node, indices, lambda region, _: reads.append(region), lambda each, *_: ops.append(each))
        return reads, len(ops)

    def _read(self, step: Step, reads: Sequence[Region]) -> None:
        for region in reads:
            if region.buffer not in step.members:
                step.reads[region] = None
                if source := self.step_of.get(region.buffer):
                    source.has_users = True

    def _store(self, node: Node) -> None:
        part = target(node)
        step = Step(0, squeezed(part.shape))
        indices = step.members[node] = identity(part.shape, len(squeezed(part.shape)))
        reads, own = self._survey(step, node, indices)[0], step.home(node)._replace(buffer=node.inputs[0])
        if any(region.buffer is own.buffer and region != own and overlap(region, own) for region in reads):
            # It would read what it has already overwritten, so the value is computed first.
            value = self._values[node] = node.derive(basic.copy, node.inputs[1])
            self.roots.add(value)
            self._place(value)
            reads = self._survey(step, node, indices)[0]
        self._read(step, reads)
        if source := self.step_of.get(node.inputs[0]):
            source.has_users = True
        step.position, self.step_of[node] = next(self._positions), step

    def _place(self, node: Node) -> None:
        shape = node.inputs[0].shape if is_reduction(node) else node.shape
        line = (
            (len(squeezed(shape[: node.attributes["axis"]])), node.attributes["piece"]) if is_reduction(node) else None
        )
        alone = Step(0, squeezed(shape))
        reads, size = self._survey(alone, node, self._indices(alone, node, line) or ())
        self._merge_sources(reads, alone.loops)
        for step in self._candidates(node, reads):
            if self._joins(step, node, line, size):
                break
        else:
            step, alone.position = alone, next(self._positions)
            self._joins(step, node, line, size)
        for region in reads:
            if region.buffer.op is not NUMBER and 0 not in region.strides:
                self._last_reader[region.buffer] = node

    def _merge_sources(self, reads: Sequence[Region], loops: Shape | None) -> None:
        """Makes one kernel of those over the same loops that a root reads from, so that it can join them all."""
        found = {step for region in reads if (step := self.step_of.get(region.buffer)) and step.loops == loops}
        steps = sorted((step for step in found if step.first.op is not basic.assign), key=lambda step: step.position)
        while len(steps) > 1:
            early, late = steps[:2]
            if not self._merged(early, late):
                del steps[0]
            else:
                steps.remove(late if self.step_of[late.first] is early else early)

    def _merged(self, early: Step, late: Step) -> bool:
        lines = {early.line, late.line} - {None}
        if len(lines) + (early.positional or late.positional) > 1 or early.first.device is not late.first.device:
            return False
        if not late.has_room(early.size, early.reads, len(early.members)):
            return False
        if not early.has_users:
            kept, gone = late, early
        elif all(self.step_of[x.buffer].position < early.position for x in late.reads if x.buffer in self.step_of):
            kept, gone = early, late
        else:
            return False
        self.step_of |= dict.fromkeys(gone.members, kept)
        kept.members, kept.reads = early.members | late.members, early.reads | late.reads
        kept.line, kept.size = early.line or late.line, early.size + late.size
        kept.positional, kept.has_users = early.positional or late.positional, early.has_users or late.has_users
        return True

    def _candidates(self, node: Node, reads: Sequence[Region]) -> Iterator[Step]:
        """The kernels that made what a root reads, then those that read the same, latest first."""
        makers = [region.buffer for region in reads]
        for roots in (makers, [self._last_reader[each] for each in makers if each in self._last_reader]):
            found = {step for root in roots if (step := self.step_of.get(root)) and step.loops is not None}
            # A mere neighbour that reduces could tie the root to other lines than its users need.
            free = roots is makers or is_reduction(node) or node in self._outputs
            yield from sorted((step for step in found if free or not step.line), key=lambda step: -step.position)

    def _indices(self, step: Step, node: Node, line: tuple[int, int] | None) -> Indices | None:
        """How the root would lie in the kernel's loops, if it fits them."""
        loops = step.loops or ()
        if line is not None:
            fits = squeezed(node.inputs[0].shape) == loops and step.line in (None, line) and not step.positional
            own = zip(identity(node.inputs[0].shape, len(loops)), node.shape) if fits else ()
            return tuple(index if size > 1 else (0,) * len(index) for index, size in own) if fits else None
        if is_positional(node) and step.line is not None:
            return None
        if squeezed(node.shape) == loops:
            return identity(node.shape, len(loops))
        if (
            step.line
            and step.line[1] == loops[step.line[0]]
            and squeezed(node.shape) == shapes.without(loops, step.line[:1])
        ):
            return identity(node.shape, len(loops), step.line[0])
        return None

    def _joins(self, step: Step, node: Node, line: tuple[int, int] | None, size: int) -> bool:
        indices = self._indices(step, node, line)
        if indices is None or (
            step.members and (step.first.op is basic.assign or step.first.device is not node.device)
        ):
            return False
        reads, later = self._survey(step, node, indices)[0], False
        if step.members and not step.has_room(size, reads, 1):
            return False
        for region in reads:
            if (buffer := region.buffer) in step.members:
                in_pieces = is_reduction(buffer) and buffer.shape[buffer.attributes["axis"]] > 1
                if in_pieces or region != step.home(buffer):
                    return False
            elif source := self.step_of.get(buffer):
                later = later or source.position > step.position
        if later and step.has_users:
            return False
        if later:  # nothing is waiting for this kernel yet, so it can wait in turn
            step.position = next(self._positions)
        step.members[node], step.line, self.step_of[node] = indices, line or step.line, step
        step.size, step.positional = step.size + size, step.positional or (line is None and is_positional(node))
        self._read(step, reads)
        return True


def overlap(first: Region, second: Region) -> bool:
    (low, high), (other_low, other_high) = first.extent(), second.extent()
    return max(low, other_low) < min(high, other_high)
