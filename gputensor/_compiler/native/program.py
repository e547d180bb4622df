"""A whole program as a native function: the order of its nodes, which memory they may overwrite, and its loops."""

from __future__ import annotations

import ctypes
import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..._backends.cpu import compiler
from ..._backends.cpu.memory import pool
from ..._core import containers, dtypes, scalar
from ..._core.cancellation import check_cancelled
from ..._core.device import cpu
from ..._core.dtypes import HostArray
from ..._core.fp_errors import ignore_fp_errors
from ..._core.op import Elementwise, Fold, View, Write
from ..._core.shapes import Spec
from ..._core.symbolic import Bindings, SymNumber, is_symbolic, resolve
from ..._core.tensor import Tensor, wrap
from ..._ir.checks import can_fail
from ..._ir.ir import NUMBER, RESULT, TABLE, Node, Program
from ..._ir.subcomputations import Body, call
from ..._ir.traced import Result, Traced
from ..._ops import basic, indexing, sections
from .. import passes
from . import arrays, function, ops
from .arrays import TINY, Array, Index, Memory
from .elements import Scalars, counter
from .function import Buffer, Function, NotNative
from .nests import is_at

LARGE = 1 << 18  # elements, for which threads gain more than launching a kernel from Python loses
_KINDS = ("cond", "while_loop", "scan")
_Binder: TypeAlias = Callable[[Bindings], Bindings]  # from a call's numbers to those of a body


def _is_control(node: Node) -> bool:
    return node.op is call and node.attributes["routine"].name in _KINDS


def _programs(program: Program, *, in_loop: bool = False) -> Iterator[tuple[Program, bool]]:
    """It and its bodies, each with whether it lies in a loop."""
    yield program, in_loop
    for routine in (node.attributes["routine"] for node in program.nodes if _is_control(node)):
        for body in routine.bodies:
            yield from _programs(body.traced.program, in_loop=in_loop or routine.name != "cond")


def _padded(program: Program) -> set[Node]:
    """The nodes that are as long as a section can be, of which most likely only a small part is wanted."""
    found: set[Node] = set()
    for node in program.nodes:
        if node.op is sections.read:
            found |= {node} if any(_is_computed(length) for length in node.inputs[2::2]) else set()
        elif (
            isinstance(node.spec, Spec)
            and node.shape
            and not isinstance(node.op, Write)
            and not found.isdisjoint(node.inputs)
        ):
            found.add(node)
    return found


def _is_computed(node: Node) -> bool:
    node = node.inputs[0] if node.op is basic.full else node
    return node.op is not NUMBER or isinstance(node.attributes["value"], SymNumber)


def _sizes(program: Program) -> Iterator[int]:
    """How many elements each op computes, where that is known."""
    padded = _padded(program)
    for node in program.nodes:
        is_moved = node.op in (basic.copy, basic.full, basic.where)  # as carried arrays are, mostly to no effect
        if isinstance(node.op, (Elementwise, Fold)) and not is_moved and padded.isdisjoint((node, *node.inputs)):
            yield math.prod((node.inputs[0] if isinstance(node.op, Fold) else node).shape)


def suits(program: Program) -> bool:
    """Whether it is for the CPU, and has loops, none of which has ops that are worth several threads."""
    found = list(_programs(program))
    if not any(in_loop for _, in_loop in found):
        return False
    for node in (node for each, _ in found for node in (*each.inputs, *each.nodes)):
        attributes = (
            () if node.op is NUMBER or _is_control(node) else (dict(node.attributes), *(dict(x[1]) for x in node.path))
        )
        if (
            node.device is not cpu()
            or is_symbolic(attributes)
            or (isinstance(node.spec, Spec) and is_symbolic(node.shape))
        ):
            return False
    return all(size < LARGE for each, in_loop in found if in_loop for size in _sizes(each))


class _Scope:
    """The values of one program's nodes, for as long as they are needed."""

    def __init__(self, builder: _Builder, program: Program, given: Sequence[Array], binder: _Binder) -> None:
        self._builder, self._ops, self._program, self._binder = builder, builder.ops, program, binder
        self._uses = Counter([*(each for node in program.nodes for each in node.inputs), *program.outputs])
        self._padded = _padded(program)
        self._viewed = {each for node in program.nodes if isinstance(node.op, View) for each in node.inputs}
        self._values: dict[Node, Any] = {
            node: x for node, x in zip(program.inputs, given, strict=True) if self._uses[node]
        }

    def run(self) -> list[Array]:
        for node in self._program.nodes:
            self._ops.function.node = node
            self._values[node] = self._result(node)
        return [self._values[node] for node in self._program.outputs]

    def _take(self, node: Node) -> list[Any]:
        """Its operands. Those that nothing else needs are forgotten."""
        given = [self._values[each] for each in node.inputs]
        for each in node.inputs:
            self._uses[each] -= 1
            if not self._uses[each]:
                del self._values[each]
        return given

    def _result(self, node: Node) -> Array | list[Array]:
        if node.op is NUMBER or node.op is TABLE:
            return self._builder.given(node, self._binder)
        if node.op is RESULT:
            return self._take(node)[0][node.attributes["place"]]  # type: ignore[no-any-return]
        if isinstance(node.op, Write):
            return self._write(node)
        if _is_control(node):
            return self._control(node)
        uses, found = self._uses[node], self._ops.result(node, self._take(node))
        if isinstance(found, list) or (found.shape and (found.memory is not None or not (found.cost or found.reads))):
            return found
        # An error must be found even if its element is not wanted, unless the only use wants them all.
        must_run = can_fail(node) and (
            node.op is not indexing.gather or node in self._viewed or node in self._program.outputs
        )
        is_shared = found.cost > 2 * (found.size > TINY) and uses > 1 and (found.extents or node not in self._padded)
        return self._ops.materialised(found) if not found.shape or must_run or is_shared else found

    def _release(self, buffer: Buffer) -> None:
        """Saves what is still needed of memory that is about to be written."""
        for node, value in self._values.items():
            if isinstance(value, list):
                value[:] = [self._ops.materialised(x) if buffer in x.reads else x for x in value]
            elif buffer in value.reads:
                self._values[node] = self._ops.materialised(value)

    def _owned(self, array: Array, others: Sequence[Array] = ()) -> Memory:
        """Memory with these values that may be written: their own, if nothing else needs all of it."""
        held = (x for value in self._values.values() for x in (value if isinstance(value, list) else [value]))
        if array.is_owned and array.memory is not None and not any(x is array for x in (*held, *others)):
            self._release(array.memory.buffer)
            return array.memory
        self._ops.write(memory := self._ops.allocate(array.shape, array.dtype), array)
        return memory

    def _write(self, node: Node) -> Array:
        base, new, *others = self._take(node)
        target = memory = self._owned(base)
        for op, attributes in node.path:
            if (part := ops.viewed(target, op, attributes)) is None:
                raise NotNative
            target = part
        # On a path that may not be taken, a write keeps the old values unless a condition holds.
        if new.choice is not None and node.op is basic.assign and is_at(new.choice[2], target):
            with self._ops.function.when(Scalars(self._ops.function).evaluate(new.choice[0])):
                self._ops.change(node, target, new.choice[1], others)
        else:
            self._ops.change(node, target, new, others)
        return arrays.stored(memory, is_owned=True)

    # Branches and loops.

    def _control(self, node: Node) -> list[Array]:
        routine, numbers, outer = node.attributes["routine"], node.attributes["numbers"], self._binder
        binder: _Binder = lambda bindings: dict(zip(routine.free_symbols, resolve(numbers, outer(bindings))))
        given, operands = self._take(node), routine.operands
        state = containers.leaves(
            operands if routine.name == "while_loop" else operands[0] if routine.name == "scan" else []
        )
        used = [*(n for each in routine.captures for n in each), *containers.leaves(operands)]
        memories = {}
        for turn, place in enumerate((*state, *routine.changed)):
            is_alone = place in routine.changed or used.count(place) == 1
            others = [x for n, x in enumerate(given) if n != place or not is_alone]
            memories[turn] = memory = self._owned(given[place], others)
            given = [
                self._ops.materialised(x) if n != place and memory.buffer in x.reads else x for n, x in enumerate(given)
            ]
        carried, changed = (
            [memories[n] for n in range(len(state))],
            dict(zip(routine.changed, [*memories.values()][len(state) :])),
        )
        if routine.name != "cond":  # what does not change is computed once
            given = [
                self._ops.materialised(x) if x.cost and n not in (*state, *changed) else x for n, x in enumerate(given)
            ]
        results = getattr(_Control(self._builder, routine, given, changed, binder), routine.name)(carried)
        found = [arrays.stored(memory, is_owned=True) for memory in (*results, *changed.values())]
        return [x if x.shape else self._ops.materialised(x) for x in found]


class _Control:
    """Args:
    changed: The memory of the operands that its bodies write to, by their place.
    """

    def __init__(
        self, builder: _Builder, routine: Any, given: list[Array], changed: dict[int, Memory], binder: _Binder
    ) -> None:
        self._builder, self._ops, self._routine, self._changed, self._binder = (
            builder,
            builder.ops,
            routine,
            changed,
            binder,
        )
        self._given, self._function = given, builder.ops.function
        work = sum(min(size, 1 << 14) + 1 for body in routine.bodies for size in _sizes(body.traced.program))
        self._work = (
            work + 64 * any(x.op is sections.read for body in routine.bodies for x in body.traced.program.nodes) + 1
        )

    def _operand(self, place: int) -> Array | Memory:
        array = self._given[place]
        return self._changed.get(place) or (array if array.memory is None else arrays.stored(array.memory))

    def _body(
        self, number: int, arguments: Sequence[Array | Memory], targets: Callable[[list[Array]], Sequence[Memory]]
    ) -> None:
        """Leaves its results in the targets, and the final value of each input that it writes in that one's memory."""
        body: Body = self._routine.bodies[number]
        inputs, traced = [*arguments, *map(self._operand, self._routine.captures[number])], body.traced
        given = [arrays.stored(x, is_owned=True) if isinstance(x, Memory) else x for x in inputs]
        given = [x if x.shape else self._ops.materialised(x) for x in given]
        program, count = self._builder.prepared(traced), len(containers.leaves(traced.outline, stop=Result))
        outputs = _Scope(self._builder, program, given, self._binder).run()
        moves = [*zip(targets(outputs[:count]), outputs[:count])]
        taken = {memory.buffer for memory, _ in moves}
        for place, value in zip(traced.written, outputs[count:]):
            if isinstance(memory := inputs[place], Memory) and memory.buffer not in taken:
                moves.append((memory, value))
        self._builder.move(moves)

    def _test(self, array: Array) -> str:
        return Scalars(self._function).evaluate(scalar.convert(self._ops.number(array), dtypes.bool_))

    def cond(self, _: Sequence[Memory]) -> list[Memory]:
        (predicate, exposed), count = self._routine.operands, len(self._routine.specs) - len(self._changed)
        results, holds = (
            [self._ops.allocate(*spec) for spec in self._routine.specs[:count]],
            self._test(self._given[predicate]),
        )
        for number, condition in enumerate([holds, self._function.let(f"xor i1 {holds}, true")]):
            with self._function.when(condition):
                self._body(number, [*map(self._operand, exposed)], lambda _: results)
        return results

    def while_loop(self, state: Sequence[Memory]) -> Sequence[Memory]:
        flag: list[Memory] = []

        def target(results: list[Array]) -> list[Memory]:
            flag.append(self._ops.allocate((), results[0].dtype))
            return flag

        with self._function.repeating(self._work) as only_while:
            self._body(0, state, target)
            only_while(self._test(arrays.stored(flag[0])))
            self._body(1, state, lambda _: state)
        return state

    def scan(self, state: Sequence[Memory]) -> list[Memory]:
        routine, let = self._routine, self._function.let
        rows = [self._given[place] for place in containers.leaves(routine.operands[1])]
        stacks = [
            self._ops.allocate(*spec) for spec in routine.specs[len(state) : len(routine.specs) - len(self._changed)]
        ]
        self._function.do(f"store i64 0, ptr {(variable := self._function.variable('i64'))}")
        with self._function.repeating(self._work) as only_while:
            turn = counter(scalar.lift(rows[0].shape[0], dtypes.int64))
            turn.detail.name = let(f"load i64, ptr {variable}")
            only_while(let(f"icmp slt i64 {turn.detail.name}, {rows[0].shape[0]}"))
            parts = [self._ops.row(arrays.stored(stack), Index.of(turn)).memory for stack in stacks]
            self._body(
                0, [*state, *(self._ops.row(x, Index.of(turn)) for x in rows)], lambda _: [*state, *filter(None, parts)]
            )
            self._function.do(f"store i64 {let(f'add nsw i64 {turn.detail.name}, 1')}, ptr {variable}")
        return [*state, *stacks]


class _Builder:
    """Attributes:
    extras: What each call gives the function after the workspace, the inputs and the outputs.
    """

    def __init__(self, count: int) -> None:
        self.ops, self._count = ops.Ops(Function()), count
        self.extras: list[Callable[[Bindings], HostArray]] = []

    def prepared(self, traced: Traced) -> Program:
        """Its outputs are the tensors that the body returns, then the inputs that it writes, then its checks."""
        program = traced.program
        finals = dict(enumerate(program.inputs)) | dict(zip(traced.written, program.outputs[traced.count :]))
        returned = []
        for from_input, place, path, _ in containers.leaves(traced.outline, stop=Result):
            node = finals[place] if from_input else program.outputs[place]
            returned.append(functools.reduce(lambda x, step: x.derive(step[0], x, **step[1]), path, node))
        return passes.optimise(Program(program.inputs, [*returned, *program.outputs[traced.count :]], program.nodes))

    def given(self, node: Node, binder: _Binder) -> Array:
        value, dtype = node.attributes["value"], node.dtype
        if isinstance(value, SymNumber):
            self.extras.append(
                lambda bindings: ignore_fp_errors().run(np.array, value.evaluate(binder(bindings)), dtype)
            )
        elif node.shape:
            table = np.ascontiguousarray(value)
            self.extras.append(lambda _: table)
        else:
            return arrays.constant(scalar.literal(value[()] if dtype.kind != "b" else bool(value), dtype))
        array = arrays.stored(arrays.dense(self.ops.function.operand(self._count + len(self.extras) - 1), *node.spec))
        return array if node.shape else self.ops.materialised(array)

    def move(self, moves: list[tuple[Memory, Array]]) -> None:
        """Makes the writes as if all at once."""
        while moves := [pair for pair in moves if not is_at(pair[1], pair[0])]:
            readers = [
                sum(memory.buffer in x.reads for _, x in moves) - (memory.buffer in own.reads) for memory, own in moves
            ]
            target, value = moves.pop(readers.index(min(readers)))
            moves = [(memory, self.ops.materialised(x) if target.buffer in x.reads else x) for memory, x in moves]
            self.ops.write(target, value)


def _api(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


class Native:
    """`run` takes a program's inputs and its run-time numbers, makes its writes, and gives its new outputs."""

    def __init__(self, traced: Traced) -> None:
        program, count = passes.optimise(traced.program), traced.count
        self._specs = [node.spec for node in program.outputs[:count]]
        builder = _Builder(1 + len(program.inputs) + count)
        self._function = built = builder.ops.function
        inputs = [
            Memory(built.operand(1 + place), node.shape, strides, node.dtype)
            for place, (node, strides) in enumerate(zip(program.inputs, traced.strides, strict=True))
        ]
        given = [arrays.stored(memory, is_owned=place in traced.written) for place, memory in enumerate(inputs)]
        outputs = _Scope(
            builder, program, [x if x.shape else builder.ops.materialised(x) for x in given], lambda x: x
        ).run()
        results = [
            arrays.dense(built.operand(1 + len(inputs) + place), *spec) for place, spec in enumerate(self._specs)
        ]
        builder.move([*zip([*results, *(inputs[place] for place in traced.written)], outputs)])
        self._extras, self.source = builder.extras, built.module(object.__basicsize__ // 8, tuple.__basicsize__ // 8)

    @functools.cached_property
    def _kernel(self) -> tuple[Callable[[tuple[HostArray, ...]], int], HostArray, object]:
        (code,) = compiler.compile_functions(self.source, "kernel", optimise=True)
        names = "PyEval_SaveThread", "PyEval_RestoreThread", "PyObject_CallNoArgs", "Py_DecRef"
        return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object)(code), np.array([*map(_api, names)], np.uint64), code

    def run(self, tensors: Sequence[Tensor], bindings: Bindings) -> list[Tensor]:
        (kernel, api, _), built = self._kernel, self._function
        workspace = pool.allocate((built.workspace // 8,), dtypes.uint64)
        results = [pool.allocate(*spec) for spec in self._specs]

        def callback() -> None:
            check_cancelled()
            if (request := int(workspace[:1].view(np.int64)[0])) != function.POLL:
                built.requests[request](workspace)

        workspace[function.SAVE : function.CALLBACK], workspace[function.CALLBACK] = api, id(callback)
        if kernel((workspace, *(x._array for x in tensors), *results, *(each(bindings) for each in self._extras))):  # type: ignore[arg-type]
            place, *numbers = workspace[:4].view(np.int64).tolist()
            fault, node = built.failures[place]
            error = fault.error(functools.reduce(lambda text, n: text.replace("{}", str(n), 1), numbers, fault.message))
            if node is not None:
                node.blame(error)
            raise error
        return [wrap(each, cpu()) for each in results]
