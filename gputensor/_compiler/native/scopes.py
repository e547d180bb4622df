"""A program's nodes in order: which are computed where they stand, and which memory they may overwrite."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from ..._core.op import View, Write
from ..._core.scalar import Value
from ..._core.symbolic import Bindings
from ..._ir.checks import can_fail
from ..._ir.ir import NUMBER, RESULT, TABLE, Node, Program
from ..._ir.subcomputations import Transposed
from ..._ops import arithmetic, basic, indexing, sections
from . import arrays, ops, routines
from .arrays import TINY, Array, Buffer, Memory
from .function import NotNative
from .nests import is_at, is_small
from .pullbacks import Plan

Binder: TypeAlias = Callable[[Bindings], Bindings]  # from a call's numbers to those of a body


class Builder(Protocol):
    ops: ops.Ops

    def given(self, node: Node, binder: Binder) -> Array: ...
    def control(self, scope: Scope, node: Node, operands: list[Array]) -> list[Array]: ...
    def plan(self, routine: Transposed) -> Plan: ...
    def run(
        self, program: Program, inputs: Sequence[Array | Memory], binder: Binder, targets: Sequence[Memory]
    ) -> None: ...


class _Past(NamedTuple):
    """A value that has been overwritten, and that rewinding its buffer's trail to the mark brings back."""

    array: Array
    mark: Value
    time: int
    has_started: bool  # the trail, which then ends too


class Scope:
    """The values of one program's nodes, for as long as they are needed."""

    def __init__(self, builder: Builder, program: Program, given: Sequence[Array], binder: Binder) -> None:
        self._builder, self._ops, self._program, self.binder = builder, builder.ops, program, binder
        self._uses = Counter([*(each for node in program.nodes for each in node.inputs), *program.outputs])
        self._reverse_uses = Counter(
            each for node in filter(routines.is_reverse, program.nodes) for each in node.inputs
        )
        self._padded = routines.padded(program.nodes)
        self._readers = {each: node for node in program.nodes for each in node.inputs}
        self._viewed = {each for node in program.nodes if isinstance(node.op, View) for each in node.inputs}
        self._values: dict[Node, Any] = {
            node: x for node, x in zip(program.inputs, given, strict=True) if self._uses[node]
        }
        self._summed: dict[Node, Node] = {}  # sums that a gradient has made in place, and its result that is each

    def run(self) -> list[Array]:
        for node in self._program.nodes:
            self._ops.function.node = node
            self._values[node] = self._result(node)
        return [self._values[node] for node in self._program.outputs]

    def _take(self, nodes: Sequence[Node], *, is_reverse: bool = False) -> list[Any]:
        """Their values. Those that nothing else needs are forgotten."""
        for each in nodes:
            if type(past := self._values[each]) is _Past:
                self._restore(each, past)
        given = [self._values[each] for each in nodes]
        for each in nodes:
            self._uses[each] -= 1
            self._reverse_uses[each] -= is_reverse
            if not self._uses[each]:
                del self._values[each]
        return given

    def _restore(self, node: Node, past: _Past) -> None:
        (buffer,) = past.array.reads
        pasts = [x for x in self._values.values() if type(x) is _Past and buffer in x.array.reads]
        if max(pasts, key=lambda each: each.time) is not past:
            raise NotNative
        self._release(buffer)
        self._ops.trails[buffer].rewind(past.mark)
        if past.has_started:
            del self._ops.trails[buffer]
        self._values[node] = past.array

    def _result(self, node: Node) -> Array | list[Array]:
        if node.op is NUMBER or node.op is TABLE:
            return self._builder.given(node, self.binder)
        if node.op is RESULT:
            results, place = self._values[node.inputs[0]], node.attributes["place"]
            self._take(node.inputs)
            result, results[place] = results[place], None
            return result  # type: ignore[no-any-return]
        if node in self._summed:
            return self._take([self._summed[node]])[0]  # type: ignore[no-any-return]
        if isinstance(node.op, Write):
            return self._write(node)
        found: Array | list[Array]
        if routines.control_of(node) is not None:
            found = self._builder.control(self, node, self._take(node.inputs, is_reverse=routines.is_reverse(node)))
        else:
            found = self._ops.result(node, self._take(node.inputs))
        if isinstance(found, list):
            wanted = {x.attributes["place"] for x in self._program.nodes if x.op is RESULT and x.inputs[0] is node}
            return [x if place in wanted else None for place, x in enumerate(found)]  # type: ignore[misc]
        if found.shape and (found.memory is not None or not (found.cost or found.reads)):
            return found
        # An error must be found even if its element is not wanted, unless the only use wants them all.
        is_read_whole = node.op is indexing.gather and node not in self._viewed and node not in self._program.outputs
        is_shared = found.cost > 2 * (found.size > TINY) and self._uses[node] > 1
        is_needed = (can_fail(node) and not is_read_whole) or (
            is_shared and (found.extents or node not in self._padded)
        )
        return self._ops.materialised(found) if not found.shape or is_needed else found

    def total_for(self, node: Node, place: int) -> Array | None:
        """What one of an op's results is only added to, if that is known by now. The op must then give the sum."""
        for result in (x for x in self._program.nodes if x.op is RESULT and x.inputs[0] is node):
            reader = self._readers.get(result)
            if (
                result.attributes["place"] == place
                and self._uses[result] == 1
                and reader
                and reader.op is arithmetic.add
            ):
                other = reader.inputs[reader.inputs[0] is result]
                if type(self._values.get(other)) is Array and other.spec == result.spec:
                    self._summed[reader] = result
                    return self._take([other])[0]  # type: ignore[no-any-return]
        return None

    def _release(self, buffer: Buffer) -> None:
        """Saves what is still needed of memory that is about to be written."""
        for node, value in self._values.items():
            if type(value) is list:
                value[:] = [self._ops.materialised(x) if x and buffer in x.reads else x for x in value]
            elif type(value) is Array and buffer in value.reads:
                self._values[node] = self._ops.materialised(value)

    def owned(self, array: Array, others: Sequence[Array] = ()) -> Memory:
        """Memory with these values that may be written: their own, if nothing else needs all of it."""
        holders = [n for n, x in self._values.items() if x is array or (type(x) is list and any(y is array for y in x))]
        if array.is_owned and (memory := array.memory) is not None and not any(x is array for x in others):
            # In a loop, a copy for a gradient would cost more than keeping what is overwritten.
            is_repeated = len(self._ops.function.scopes) > 1 and not is_small(memory)
            if is_repeated and len(holders) == 1 and self._uses[holders[0]] == self._reverse_uses[holders[0]]:
                has_started = memory.buffer not in self._ops.trails
                self._values[holders.pop()] = _Past(
                    array, self._ops.trail(memory.buffer).top(), len(self._ops.function.lines), has_started
                )
            if not holders:
                self._release(memory.buffer)
                return memory
        return self._ops.copied(array)

    def _write(self, node: Node) -> Array:
        base, new, *others = self._take(node.inputs)
        if node.op is sections.write and not node.path and (found := self._ops.placed(node, base, new, others)):
            self._padded |= routines.padded(self._program.nodes, {node})
            return found
        target = memory = self.owned(base)
        for op, attributes in node.path:
            if (part := ops.viewed(target, op, attributes)) is None:
                raise NotNative
            target = part
        # On a path that may not be taken, a write keeps the old values unless a condition holds.
        if new.choice is not None and node.op is basic.assign and is_at(new.choice[2], target):
            with self._ops.function.when(new.choice[0]):
                self._ops.change(node, target, new.choice[1], others)
        else:
            self._ops.change(node, target, new, others)
        return arrays.stored(memory, is_owned=True)
