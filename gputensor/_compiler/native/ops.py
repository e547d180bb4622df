"""Each op as an array of a native function, or as a write to one's memory."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from numpy.linalg import LinAlgError

from ..._core import dtypes, scalar, shapes
from ..._core.device import cpu
from ..._core.layout import contiguous_strides
from ..._core.op import OPS, Attributes, Elementwise, Reduction, Scan, View, Write
from ..._core.scalar import Scalar, Value
from ..._core.shapes import Spec
from ..._ir.ir import Marker, Node
from ..._ops import arithmetic, basic, folds, indexing, linalg, products, sections, views
from . import arrays
from .arrays import TINY, Array, Extents, Index, Memory, Place, Site
from .function import NotNative, Variable
from .nests import Nests, is_small

_LARGEST_PRODUCT = 1 << 15  # multiplications, beyond which BLAS is worth calling
_LARGEST_SYSTEM = 6  # equations, whose solution is written out in full
_SLOW = 8  # the cost of an op that is no single instruction
_SINGULAR = scalar.Fault(LinAlgError, linalg.SINGULAR)
_QUICK = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "astype",
    "where",
    "less",
    "less_equal",
    "equal",
    "not_equal",
    "abs",
)


def needs_library(node: Node) -> bool:
    if node.op is products.matmul:
        (rows, inner), columns = node.inputs[0].shape[-2:], node.shape[-1]
        return bool(min(rows, columns) > 1 and inner > TINY // 2 and math.prod(node.shape) * inner > _LARGEST_PRODUCT)
    if node.op is linalg.solve:
        return (
            node.dtype.kind != "f"
            or len(node.shape) > 2
            or not 0 < node.shape[0] <= _LARGEST_SYSTEM
            or not 0 < node.shape[1] <= TINY
        )
    if isinstance(node.op, Elementwise):
        return node.op.name == "pow" and not dtypes.is_inexact(node.dtype) and node.device is cpu()
    return not isinstance(node.op, (View, Reduction, Scan, Write, Marker)) and node.op not in _READS


def viewed(memory: Memory, op: View, attributes: Attributes) -> Memory | None:
    """None if its strides do not allow it."""
    if op.fits and not op.fits(memory, **attributes):
        return None
    (shape, dtype), (strides, offset) = op.infer(memory, **attributes), op.layout(memory, **attributes)
    return Memory(memory.buffer, shape, strides, dtype, memory.offset + offset)


def _clamped(x: Value, most: Value | int) -> Value:
    return scalar.select(x < 0, 0, scalar.select(x > most, most, x))  # type: ignore[no-any-return]


def _wrapped(index: Value, axis: int, size: int, guard: Value | None) -> Value:
    # Checked first, the index has a range that LLVM knows, and which may spare later checks.
    outside = (index + size).cast(dtypes.uint64) >= 2 * size
    index = scalar.checked(
        index, outside if guard is None else outside & guard, indexing.OUT_OF_BOUNDS, index, axis, size
    )
    return scalar.select(index < 0, index + size, index)  # type: ignore[no-any-return]


def _is_scattered(x: Array) -> bool:
    """Whether each of its elements takes a line of the cache, as a column's do."""
    memory = x.memory or x.unpadded
    strides = [abs(stride) for size, stride in zip(x.shape, memory.strides) if size > 1] if memory else []
    return x.size > TINY and min(strides, default=0) >= 64


def _factors(a: Array, b: Array) -> list[Extents]:
    """How much counts of two matrices that are padded with zeros, and of their product."""
    if len(a.shape) != 2 or len(b.shape) != 2:
        return []
    (rows, first), (second, columns) = (x.extents if x.extents and x.fill == 0 else (None, None) for x in (a, b))
    inner = second if first is None else first if second is None else scalar.select(first < second, first, second)
    return [(rows, inner), (inner, columns), (rows, columns)]


class Ops(Nests):
    def result(self, node: Node, given: Sequence[Array]) -> Array | list[Array]:
        op, attributes = node.op, node.attributes
        if needs_library(node):
            results = self._called(node, given, _factors(*given) if op is products.matmul else ())
            return results[0] if isinstance(node.spec, Spec) else results
        if isinstance(op, View):
            return self.view(given[0], op, attributes)
        if isinstance(op, Elementwise):
            return self.elementwise(op, given, node.spec, attributes)
        if op is linalg.solve:
            return self._solution(node.spec, *given)
        if isinstance(op, Reduction):
            return self._reduction(op, given[0], attributes["axes"], node.dtype)
        if isinstance(op, Scan):
            return self.scanned(op, given[0], attributes["axis"], node.dtype)
        return _READS[op](self, node.spec, *given, **attributes)

    def _in_memory(self, array: Array, extents: Extents) -> Memory:
        # Memory on the stack whose address is known outside could not stay in registers.
        memory = array.memory or (array.unpadded if extents else None)
        if memory is None or is_small(array):
            self.write(memory := self.allocate(array.shape, array.dtype), array, extents)
        return memory

    def _called(self, node: Node, given: Sequence[Array], extents: Sequence[Extents]) -> list[Array]:
        """With `extents`, only a part of each operand and result counts."""
        specs = [node.spec] if isinstance(node.spec, Spec) else node.spec
        ends = [*extents] or [()] * (len(given) + len(specs))
        memories = [*map(self._in_memory, given, ends), *(self.allocate(*spec) for spec in specs)]
        self.function.call(node, memories, ends)
        return [arrays.padded(arrays.stored(x, is_owned=True), own, 0) for x, own in zip(memories, ends)][len(given) :]

    def view(self, array: Array, op: View, attributes: Attributes) -> Array:
        if array.memory is not None and (memory := viewed(array.memory, op, attributes)) is not None:
            return arrays.stored(memory)
        shape, ends = op.infer(array, **attributes).shape, array.extents
        if op is views.broadcast_to:
            return arrays.mapped(array, shape, lambda place: arrays.broadcast(place, array.shape))
        if op is views.permute_dims:
            axes = attributes["axes"]
            source: Callable[[Place], Place] = lambda place: [place[axes.index(n)] for n in range(len(axes))]
            return arrays.mapped(array, shape, source, ends and tuple(ends[n] for n in axes))
        if op is views.index:
            return self._indexed(array, shape, list(views.walk(array.shape, attributes["key"])))
        if op is views.reshape and [n for n in shape if n != 1] == [n for n in array.shape if n != 1]:
            long = iter([axis for axis, size in enumerate(array.shape) if size != 1])
            steps = [(None, 0, 1, 0) if size == 1 else (next(long), 0, size, 1) for size in shape]
            return self._indexed(array, shape, steps)
        return self.view(arrays.stored(self.copied(array)), op, attributes)

    def _indexed(
        self, array: Array, shape: shapes.Shape, steps: Sequence[tuple[int | None, int, int | None, int]]
    ) -> Array:
        def source(place: Place) -> Place:
            found, left = [Index()] * len(array.shape), iter(place)
            for axis, start, length, step in steps:
                index = Index(start) if length is None else next(left) * step + start
                if axis is not None:
                    found[axis] = index
            return found

        ends, kept = array.extents, [step for step in steps if step[2] is not None]
        whole = {axis for axis, start, _, step in kept if (start, step) == (0, 1)}
        if ends is None or not all(end is None or axis in whole for axis, end in enumerate(ends)):
            return arrays.mapped(array, shape, source)
        extents = [None if axis is None else ends[axis] for axis, *_ in kept]
        shorter = [axis is not None and length != array.shape[axis] for axis, _, length, _ in kept]
        if any(end is not None and is_shorter for end, is_shorter in zip(extents, shorter)):
            return arrays.mapped(array, shape, source)
        return arrays.mapped(array, shape, source, tuple(extents))

    def elementwise(self, op: Elementwise, given: Sequence[Array], spec: Spec, attributes: Attributes) -> Array:
        # What is broadcast would be computed again and again, and may be the very memory that is being written.
        size, strides = math.prod(spec.shape), contiguous_strides(spec.shape, 1)
        given = [self.materialised(x) if (x.cost or x.reads) and x.size < size > TINY else x for x in given]

        def rule(site: Site, place: Place, guard: Value | None) -> Scalar:
            elements = [site.element(x, arrays.broadcast(place, x.shape), guard) for x in given]
            if "shape" not in attributes:
                return op.expression(*elements, **attributes)
            leaves = [scalar.source("input", n, x.dtype) for n, x in enumerate(given)]
            return arrays.substituted(op.expression(*leaves, **attributes), elements, arrays.linear(place, strides))

        cost = sum(x.cost for x in given) + (1 if op.name in _QUICK and given[-1].dtype.kind != "c" else _SLOW)
        choice = (self.number(given[0]), given[1], given[2]) if op is basic.where and not given[0].shape else None
        return Array(spec.shape, spec.dtype, rule, frozenset().union(*(x.reads for x in given)), cost, choice=choice)

    def _reduction(self, op: Reduction, array: Array, axes: tuple[int, ...], dtype: dtypes.DType) -> Array:
        shape, ends = shapes.without(array.shape, axes), array.extents
        if not array.size:
            return arrays.constant(scalar.literal(op.identity or 0, dtype), shape)
        # A place is found only among elements that are there, so padding can be left out only if it is neutral.
        if ends is None or array.fill != op.neutral(array.dtype)[0]:
            return self.reduced(op, array, axes, dtype, None)
        if not op.simple:
            ends = tuple(
                self.fixed(scalar.select(x < 1, 1, x)) if x is not None and n in axes else None
                for n, x in enumerate(ends)
            )
        kept = tuple(end for axis, end in enumerate(ends) if axis not in axes)
        return arrays.padded(self.reduced(op, array, axes, dtype, ends), kept, array.fill)

    def _product(self, spec: Spec, a: Array, b: Array) -> Array:
        (rows, columns), inner, rank = spec.shape[-2:], a.shape[-1], len(spec.shape)
        if not inner or not math.prod(spec.shape):
            return arrays.constant(scalar.literal(0, spec.dtype), spec.shape)
        a, b = (
            self.materialised(x) if n > 1 and (x.cost or _is_scattered(x)) else x for x, n in ((a, columns), (b, rows))
        )
        left, right = ((x.extents[-2:] if x.extents and x.fill == 0 else (None, None)) for x in (a, b))
        wide = dtypes.widened(spec.dtype)

        def rule(site: Site, place: Place, guard: Value | None) -> Scalar:
            *stack, row, column, turn = place
            first = site.element(a, arrays.broadcast([*stack, row, turn], a.shape), guard)
            second = site.element(b, arrays.broadcast([*stack, turn, column], b.shape), guard)
            return scalar.convert(first, wide) * scalar.convert(second, wide)

        terms = Array((*spec.shape, inner), wide, rule, a.reads | b.reads, a.cost + b.cost + 1)
        ends: Extents = (*[None] * (rank - 2), left[0], right[1], right[0] if left[1] is None else left[1])
        return arrays.padded(self.reduced(folds.total, terms, (rank,), spec.dtype, ends), ends[:-1], 0)

    def _empty(self, spec: Spec, sample: Array, shape: shapes.Shape) -> Array:
        return arrays.stored(self.allocate(*spec), is_owned=True)

    # At places that are operands.

    def _shifted(self, array: Array, starts: Sequence[Index], steps: Sequence[int], shape: shapes.Shape) -> Array:
        if (memory := array.memory) is None:
            return arrays.mapped(
                array, shape, lambda place: [x + at * step for x, at, step in zip(starts, place, steps)]
            )
        strides = tuple(stride * step for stride, step in zip(memory.strides, steps))
        return arrays.stored(memory._replace(shape=shape, strides=strides, offset=memory.address(starts).offset))

    def _block(
        self, array: Array, bounds: Sequence[Array], sizes: shapes.Shape, steps: Sequence[int]
    ) -> tuple[Array, Extents]:
        starts, ends = [], []
        for axis, (size, step, whole) in enumerate(zip(sizes, steps, array.shape)):
            start, length = map(self.number, bounds[2 * axis : 2 * axis + 2])
            is_full = length.instruction == "literal" and Index.of(length).constant >= size
            count = scalar.lift(size, dtypes.int64) if is_full else self.fixed(_clamped(length, size))
            ends.append(None if is_full else count)
            if start.instruction == "literal" and step > 0 and 0 <= Index.of(start).constant <= whole - size:
                starts.append(Index.of(start))
            elif size == 1:  # if its length is 0, any place will do
                starts.append(Index.of(self.fixed(_clamped(start, whole - 1))))
            else:
                low = _clamped(start if step > 0 else start - count + 1, whole - count)
                starts.append(Index.of(self.fixed(low if step > 0 else low + count - 1)))
        return self._shifted(array, starts, steps, sizes), tuple(ends)

    def _section(
        self, spec: Spec, x: Array, *bounds: Array, sizes: shapes.Shape, steps: Sequence[int], fill: float
    ) -> Array:
        return arrays.padded(*self._block(x, bounds, sizes, steps), fill)

    def _gather(self, spec: Spec, x: Array, *indices: Array, axis: int) -> Array:
        sizes, rank = x.shape[axis : axis + len(indices)], len(spec.shape) - len(x.shape) + len(indices)
        if not any(each.shape for each in indices):
            return self._at(x, [self.number(each) for each in indices], axis)

        def rule(site: Site, place: Place, guard: Value | None) -> Scalar:
            own = place[axis : axis + rank]
            found = [site.element(each, arrays.broadcast(own, each.shape), guard) for each in indices]
            picked = [Index.of(_wrapped(each, axis + n, sizes[n], guard)) for n, each in enumerate(found)]
            return site.element(x, [*place[:axis], *picked, *place[axis + rank :]], guard)

        if not x.size or not math.prod(spec.shape):
            raise NotNative
        return Array(spec.shape, spec.dtype, rule, x.reads.union(*(each.reads for each in indices)), x.cost + _SLOW)

    def _at(self, x: Array, indices: Sequence[Value], axis: int) -> Array:
        return self._picked(x, [self._place(each, n, x.shape[n]) for n, each in enumerate(indices, axis)], axis)

    def _place(self, index: Value, axis: int, size: int) -> Index:
        """One comparison settles an index that is in range and not negative."""
        function, key = self.function, (index, size)
        if (found := next((scope[key] for scope in function.scopes if key in scope), None)) is None:
            place = Variable(function).set(index)
            with function.when(index.cast(dtypes.uint64) >= size, is_rare=True):
                place.set(_wrapped(index, axis, size, None))
            found = function.scopes[-1][key] = place.get()
        return Index.of(found)

    def row(self, x: Array, index: Index) -> Array:
        return self._picked(x, [index], 0)

    def _picked(self, x: Array, picked: Sequence[Index], axis: int) -> Array:
        shape = x.shape[:axis] + x.shape[axis + len(picked) :]
        if (memory := x.memory) is None:
            return arrays.mapped(x, shape, lambda place: [*place[:axis], *picked, *place[axis:]])
        offset, strides = memory.offset + arrays.linear(picked, memory.strides[axis:]), memory.strides
        return arrays.stored(
            Memory(memory.buffer, shape, strides[:axis] + strides[axis + len(picked) :], x.dtype, offset)
        )

    # Writes.

    def change(self, node: Node, target: Memory, value: Array, others: Sequence[Array]) -> None:
        attributes, whole = node.attributes, arrays.stored(target)
        if node.op is basic.assign:
            self.write(target, value)
        elif node.op is sections.write:
            block, ends = self._block(whole, others, attributes["sizes"], attributes["steps"])
            self._combine(block, value, arithmetic.add if attributes["add"] else None, ends)
        else:
            combine = attributes["combine"] and OPS[attributes["combine"]]
            self._scatter(whole, value, others, attributes["axis"], combine)

    def placed(self, node: Node, base: Array, value: Array, bounds: Sequence[Array]) -> Array | None:
        """A block that is written at the start of an array of zeros, as a gradient's are, is just padded."""
        if not base.is_uniform or value.shape != base.shape or -1 in node.attributes["steps"]:
            return None
        numbers = [Site().element(x, [Index()] * len(x.shape)) for x in (base, *bounds[::2])]
        if not all(isinstance(x, Value) and x.instruction == "literal" and not x.detail for x in numbers):
            return None
        return arrays.padded(value, self._block(base, bounds, base.shape, node.attributes["steps"])[1], 0)

    def _combine(self, part: Array, value: Array, op: Any, ends: Extents | None = None) -> None:
        assert part.memory is not None
        self.write(
            part.memory, self.elementwise(op, [part, value], Spec(part.shape, part.dtype), {}) if op else value, ends
        )

    def _scatter(self, target: Array, value: Array, indices: Sequence[Array], axis: int, op: Any) -> None:
        if not (shape := indexing.index_shape(indices)):
            self._combine(self._at(target, [*map(self.number, indices)], axis), value, op)
            return
        value, *indices = (self.materialised(x) if x.reads & target.reads else x for x in (value, *indices))
        # Padding adds nothing.
        is_padded = (
            op is arithmetic.add
            and value.extents
            and value.fill == 0
            and len(value.shape) >= len(target.shape) - len(indices) + len(shape)
        )
        ends = value.extents[axis : axis + len(shape)] if is_padded and value.extents else None
        place, loops = self.each_place(shape, ends if value.shape[axis : axis + len(shape)] == shape else None)
        with loops:
            found = [self.fixed(Site().element(each, arrays.broadcast(place, each.shape))) for each in indices]
            part = self._at(target, found, axis)
            source: Callable[[Place], Place] = lambda at: arrays.broadcast(
                [*at[:axis], *place, *at[axis:]], value.shape
            )
            self._combine(part, arrays.mapped(value, part.shape, source), op)

    # The rest.

    def _solution(self, spec: Spec, a: Array, b: Array) -> Array:
        """By elimination with partial pivoting, as in LAPACK."""
        (size, width), site = spec.shape, Site()
        rows: list[list[Any]] = [
            [site.element(x, [Index(row), Index(n)]) for x in (a, b) for n in range(x.shape[1])] for row in range(size)
        ]
        for k in range(size):
            for n in range(k + 1, size):
                swaps = abs(rows[n][k]) > abs(rows[k][k])
                rows[k], rows[n] = (
                    [scalar.select(swaps, x, y) for x, y in zip(rows[i], rows[j])] for i, j in ((n, k), (k, n))
                )
            for n in range(k + 1, size):
                rows[n] = [x - rows[n][k] / rows[k][k] * y for x, y in zip(rows[n], rows[k])]
        found: dict[tuple[int, int], Any] = {}
        for column, k in itertools.product(range(width), reversed(range(size))):
            later = (rows[k][n] * found[n, column] for n in range(k + 1, size))
            found[k, column] = functools.reduce(operator.sub, later, rows[k][size + column]) / rows[k][k]
        is_singular = functools.reduce(operator.or_, [rows[k][k] == 0 for k in range(size)])
        found[0, 0], result = scalar.checked(found[0, 0], is_singular, _SINGULAR), self.allocate(*spec)
        self.function.store([(result.address([*map(Index, place)]), element) for place, element in found.items()])
        return arrays.stored(result, is_owned=True)


_READS: dict[object, Callable[..., Array]] = {
    basic.empty: Ops._empty,
    indexing.gather: Ops._gather,
    sections.read: Ops._section,
    products.matmul: Ops._product,
}
