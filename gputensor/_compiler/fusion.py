"""Decides which nodes get memory, and gathers them into groups that are each computed by one step.

A node with no memory is computed inside its user's kernel, through whatever views lie between. The others
are roots. A root joins an earlier kernel if it runs over the same loops and reads that kernel's results
only at the element, or the row, that is being computed. That one rule finds softmax, layer norm and the rest.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from .._codegen import kernel as kernels
from .._core import shapes
from .._core.layout import Strides
from .._core.op import Reduction, View, Write
from .._core.shapes import Shape
from .._ir.ir import INPUT, NUMBER, RESULT, Node, Program
from .._ops import arithmetic, basic, folds, views
from .legalise import PATCH, Region, Regions, is_map, whole
from .rematerialise import Timeline

# For each axis of a node, its index as a constant followed by a step for each of the kernel's loops.
Indices: TypeAlias = tuple[tuple[int, ...], ...]
T = TypeVar("T")

_CHEAP = (basic.astype, arithmetic.negative, arithmetic.add, arithmetic.subtract, arithmetic.multiply)
_WALKED = 8192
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


def _grouped_by_direction(nodes: Sequence[Node]) -> Iterator[Node]:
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


class Group:
    """One step. With no `loops` it is an op that runs as it does eagerly; otherwise a kernel for its `members`."""

    def __init__(self, position: int, loops: Shape | None = None) -> None:
        self.position, self.loops = position, loops
        self.row: tuple[int, int] | None = None  # the loop that is reduced, and the length of a piece of it
        self.band: tuple[int, int] | None = None  # the same, for the `banded` members, which reduce across rows
        self.banded: set[Node] = set()
        self.members: dict[Node, Indices] = {}
        self.reads: dict[Region, None] = {}  # from other groups, as seen from the loops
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

    def takes_band(self, node: Node, band: tuple[int, int]) -> bool:
        loops = self.loops or ()
        return bool(node.attributes["band"]) and self.row == (len(loops) - 1, loops[-1]) and self.band in (None, band)

    def is_per_row(self, member: Node) -> bool:
        if self.row is None or member in self.banded:
            return False
        return is_reduction(member) or not self.home(member).strides[self.row[0]]

    def home(self, member: Node) -> Region:
        """Where a member is stored. The stride of a piece's result along the row is that between pieces."""
        return self.access(target(member) if member.op is basic.assign else whole(member), self.members[member])


class Fusion:
    """The groups of a legal program, in order."""

    def __init__(self, program: Program, strides: Sequence[Strides]) -> None:
        self.regions = Regions(program, strides)
        self.roots = _choose_roots(program, self.regions)
        self.group_of: dict[Node, Group] = {}
        self._last_reader: dict[Node, Node] = {}  # a root and not its group, which may be merged away
        self._last_scalar: Node | None = None
        self._outputs = set(program.outputs)
        self._positions, self._timeline = itertools.count(), Timeline(program)
        self._values: dict[Node, Node] = {}  # of assignments, where that is not their second input
        for node in _grouped_by_direction(program.nodes):
            if node not in self.roots or node.op is NUMBER:
                continue
            if is_map(node) or is_reduction(node):
                self._place(node)
            elif node.op is basic.assign:
                self._store(node)
            else:
                group = Group(next(self._positions))
                group.members[node] = ()
                self._read(group, [self.regions[each] for each in node.inputs if node.op is not RESULT])
                if node.op is RESULT:
                    self.group_of[node.inputs[0]].has_users = True
                self.group_of[node] = group
        self.groups = sorted(set(self.group_of.values()), key=lambda group: group.position)
        self._follow_pieces()

    def _follow_pieces(self) -> None:
        """A long softmax ends by walking its rows too, so a thread reads their peak and sum once, not for each pack."""
        cut = {x.loops for x in self.groups if x.row and any(each.op is folds.exponentials for each in x.members)}
        for group in self.groups:
            if group.row or group.positional or group.first.op is basic.assign:
                continue
            if group.loops and group.loops in cut and group.loops[-1] > _WALKED:
                per_row = (x for x in group.reads if not x.strides[-1] and x.buffer.op is not NUMBER)
                group.row = (len(group.loops) - 1, _WALKED) if any(per_row) else None

    def expand(self, group: Group, node: Node, indices: Indices, leaf: Callable[..., T], op: Callable[..., T]) -> T:
        """Walks a root's expression, calling `op` on each node and its inputs' results.

        `leaf` is called on each region that is read, and the results of the masks outside which it is not needed.
        """
        rank = len(group.loops or ())

        def visit(node: Node, indices: Indices, masks: Sequence[T] = ()) -> T:
            indices = broadcast(indices, node.shape, rank)
            while isinstance(node.op, View) and self.regions[node].buffer not in self.roots:
                node, indices = node.inputs[0], _base_indices(node, indices, rank)
            if (region := self.regions[node]).buffer in self.roots:
                return leaf(group.access(region, indices), masks)
            return compute(node, indices, masks)

        def compute(node: Node, indices: Indices, masks: Sequence[T] = ()) -> T:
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

    def _survey(self, group: Group, node: Node, indices: Indices) -> tuple[list[Region], int]:
        """What a root reads, and the number of ops in its expression."""
        reads: list[Region] = []
        ops: list[Node] = []
        self.expand(group, node, indices, lambda region, _: reads.append(region), lambda each, *_: ops.append(each))
        return reads, len(ops)

    def _read(self, group: Group, reads: Sequence[Region]) -> None:
        for region in reads:
            if region.buffer not in group.members:
                group.reads[region] = None
                if source := self.group_of.get(region.buffer):
                    source.has_users = True

    def _store(self, node: Node) -> None:
        part = target(node)
        group = Group(0, squeezed(part.shape))
        indices = group.members[node] = identity(part.shape, len(squeezed(part.shape)))
        reads, own = self._survey(group, node, indices)[0], group.home(node)._replace(buffer=node.inputs[0])
        if any(region.buffer is own.buffer and region != own and overlap(region, own) for region in reads):
            # It would read what it has already overwritten, so the value is computed first.
            value = self._values[node] = node.derive(basic.copy, node.inputs[1])
            self.roots.add(value)
            self._place(value)
            reads = self._survey(group, node, indices)[0]
        self._read(group, reads)
        if source := self.group_of.get(node.inputs[0]):
            source.has_users = True
        group.position, self.group_of[node] = next(self._positions), group

    def _place(self, node: Node) -> None:
        shape, row = node.shape, None
        if is_reduction(node):
            shape = node.inputs[0].shape
            row = len(squeezed(shape[: node.attributes["axis"]])), node.attributes["piece"]
        alone = Group(0, squeezed(shape))
        reads, size = self._survey(alone, node, self._indices(alone, node, row) or ())
        self._merge_sources(reads, alone.loops)
        for group in self._candidates(node, reads):
            is_early = node not in self._outputs and self._timeline.costs_memory(group.first, node)
            if not is_early and self._joins(group, node, row, size):
                break
        else:
            group, alone.position = alone, next(self._positions)
            self._joins(group, node, row, size)
        self._last_scalar = node if group.loops == () else self._last_scalar
        for region in reads:
            if region.buffer.op is not NUMBER and 0 not in region.strides:
                self._last_reader[region.buffer] = node

    def _merge_sources(self, reads: Sequence[Region], loops: Shape | None) -> None:
        """Makes one kernel of those over the same loops that a root reads from, so that it can join them all."""
        found = {group for region in reads if (group := self.group_of.get(region.buffer)) and group.loops == loops}
        groups = sorted((x for x in found if x.first.op is not basic.assign), key=lambda group: group.position)
        while len(groups) > 1:
            early, late = groups[:2]
            if not self._merged(early, late):
                del groups[0]
            else:
                groups.remove(late if self.group_of[late.first] is early else early)

    def _merged(self, early: Group, late: Group) -> bool:
        rows = {early.row, late.row} - {None}
        if len(rows) + (early.positional or late.positional) > 1 or early.first.device is not late.first.device:
            return False
        if len({early.band, late.band} - {None}) > 1:
            return False
        if not late.has_room(early.size, early.reads, len(early.members)):
            return False
        if not early.has_users:
            kept, gone = late, early
        elif any(x not in self._outputs and self._timeline.costs_memory(early.first, x) for x in late.members):
            return False
        elif all(self.group_of[x.buffer].position < early.position for x in late.reads if x.buffer in self.group_of):
            kept, gone = early, late
        else:
            return False
        self.group_of |= dict.fromkeys(gone.members, kept)
        kept.members, kept.reads = early.members | late.members, early.reads | late.reads
        kept.band, kept.banded = early.band or late.band, early.banded | late.banded
        kept.row, kept.size = early.row or late.row, early.size + late.size
        kept.positional, kept.has_users = early.positional or late.positional, early.has_users or late.has_users
        return True

    def _candidates(self, node: Node, reads: Sequence[Region]) -> Iterator[Group]:
        """The kernels that made what a root reads, those that read the same, latest first, and then any scalar's."""
        makers = [region.buffer for region in reads]
        for roots in (makers, [self._last_reader[each] for each in makers if each in self._last_reader]):
            found = {group for root in roots if (group := self.group_of.get(root)) and group.loops is not None}
            # A mere neighbour that reduces could tie the root to other rows than its users need.
            free = roots is makers or is_reduction(node) or node in self._outputs
            yield from sorted((group for group in found if free or not group.row), key=lambda group: -group.position)
        if self._last_scalar is not None and not node.shape and not is_reduction(node):
            yield self.group_of[self._last_scalar]

    def _indices(self, group: Group, node: Node, row: tuple[int, int] | None) -> Indices | None:
        """How the root would lie in the kernel's loops, if it fits them."""
        loops = group.loops or ()
        if row is not None:
            fits = squeezed(node.inputs[0].shape) == loops and not group.positional
            fits = fits and (group.row in (None, row) or group.takes_band(node, row))
            own = zip(identity(node.inputs[0].shape, len(loops)), node.shape) if fits else ()
            return tuple(index if size > 1 else (0,) * len(index) for index, size in own) if fits else None
        if is_positional(node) and group.row is not None:
            return None
        if squeezed(node.shape) == loops:
            return identity(node.shape, len(loops))
        whole_rows = group.row and group.row[1] == loops[group.row[0]]
        if group.row and whole_rows and squeezed(node.shape) == shapes.without(loops, group.row[:1]):
            return identity(node.shape, len(loops), group.row[0])
        return None

    def _joins(self, group: Group, node: Node, row: tuple[int, int] | None, size: int) -> bool:
        indices = self._indices(group, node, row)
        closed = group.members and (group.first.op is basic.assign or group.first.device is not node.device)
        if indices is None or closed:
            return False
        reads, later = self._survey(group, node, indices)[0], False
        if group.members and not group.has_room(size, reads, 1):
            return False
        for region in reads:
            if (buffer := region.buffer) in group.members:
                in_pieces = is_reduction(buffer) and buffer.shape[buffer.attributes["axis"]] > 1
                if in_pieces or region != group.home(buffer):
                    return False
            elif source := self.group_of.get(buffer):
                later = later or source.position > group.position
        if later and group.has_users:
            return False
        if later:  # nothing is waiting for this kernel yet, so it can wait in turn
            group.position = next(self._positions)
        if row and group.row not in (None, row):
            group.band, group.banded = row, group.banded | {node}
        group.members[node], group.row, self.group_of[node] = indices, group.row or row, group
        group.size, group.positional = group.size + size, group.positional or (row is None and is_positional(node))
        self._read(group, reads)
        return True


def overlap(first: Region, second: Region) -> bool:
    (low, high), (other_low, other_high) = first.extent(), second.extent()
    return max(low, other_low) < min(high, other_high)
