"""A whole program as a native function, and the call of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._core import backend, scalar
from ..._core.activity import Activity, distinct_bytes
from ..._core.device import cpu
from ..._core.dispatch import innermost
from ..._core.fp_errors import ignore_fp_errors
from ..._core.symbolic import Bindings, SymNumber, resolve
from ..._core.tensor import Tensor, wrap
from ..._ir import ir
from ..._ir.ir import Node, Program
from ..._ir.subcomputations import Transposed, lines_of
from ..._ir.traced import Traced
from .. import passes
from . import arrays, ops, routines
from .arrays import Array, Memory
from .control import Control
from .cpu import CpuFunction
from .cuda import CudaFunction
from .function import Function
from .pullbacks import Plan
from .reverse import Reverse
from .scopes import Binder, Scope


def _zeros(like: Node) -> Node:
    return passes.spread(ir.number(np.zeros((), like.dtype), like.dtype, like.device), like.shape)


class _Builder:
    """What the parts share.

    Attributes:
        extras: What each call gives the function after the workspace, the inputs and the outputs.
    """

    def __init__(self, function: Function, count: int) -> None:
        self.ops, self._count = ops.Ops(function), count
        self.extras: list[Callable[[Bindings], backend.Array]] = []
        self._plans: dict[Transposed, Plan] = {}

    def plan(self, routine: Transposed) -> Plan:
        if routine not in self._plans:
            self._plans[routine] = Plan(routine, self.prepared)
        return self._plans[routine]

    def _lean(self, node: Node) -> Node:
        """A gradient without the operands that it does not read, which then need be neither computed nor kept."""
        if not routines.is_reverse(node):
            return node
        routine = node.attributes["routine"]
        needed = self.plan(routine).needed | {*range(len(routine.wanted), len(node.inputs))}
        return node.reading([x if n in needed else _zeros(x) for n, x in enumerate(node.inputs)])

    def prepared(self, program: Program) -> Program:
        return passes.optimise(program.rewritten(self._lean))

    def given(self, node: Node, binder: Binder) -> Array:
        value, dtype = node.attributes["value"], node.dtype
        if isinstance(value, SymNumber):
            self.extras.append(
                lambda bindings: ignore_fp_errors().run(np.array, value.evaluate(binder(bindings)), dtype)
            )
        elif node.shape:
            table = node.device._backend.adopt(np.ascontiguousarray(value))
            self.extras.append(lambda _: table)
        else:
            return arrays.constant(scalar.literal(value[()] if dtype.kind != "b" else bool(value), dtype))
        array = arrays.stored(arrays.dense(self.ops.function.operand(self._count + len(self.extras) - 1), *node.spec))
        return array if node.shape else self.ops.materialised(array)

    def control(self, scope: Scope, node: Node, operands: list[Array]) -> list[Array]:
        routine, numbers, outer = node.attributes["routine"], node.attributes["numbers"], scope.binder
        binder: Binder = lambda bindings: dict(zip(routine.free_symbols, resolve(numbers, outer(bindings))))
        if routines.is_reverse(node):
            return Reverse(self, node, operands, binder).write(scope, node.spec)
        return Control(self, routine, operands, binder).write(scope, node.spec)

    def run(
        self, program: Program, inputs: Sequence[Array | Memory], binder: Binder, targets: Sequence[Memory]
    ) -> None:
        """It may overwrite the inputs that are memory. Its first outputs are left in the targets."""
        given = [arrays.stored(x, is_owned=True) if isinstance(x, Memory) else x for x in inputs]
        given = [x if x.shape else self.ops.materialised(x) for x in given]
        self.ops.move([*zip(targets, Scope(self, self.prepared(program), given, binder).run())])


class Native:
    """`run` takes a program's inputs and its run-time numbers, makes its writes, and gives its new outputs."""

    def __init__(self, traced: Traced) -> None:
        program, count = traced.program, traced.count
        self._specs = [node.spec for node in program.outputs[:count]]
        self._device, self._written = routines.device_of(program), traced.written
        self._function = built = CpuFunction() if self._device is cpu() else CudaFunction(self._device)
        builder = _Builder(built, 1 + len(program.inputs) + count)
        inputs = [
            Memory(built.operand(1 + place), node.shape, strides, node.dtype)
            for place, (node, strides) in enumerate(zip(program.inputs, traced.strides, strict=True))
        ]
        given = [x if place in traced.written else arrays.stored(x) for place, x in enumerate(inputs)]
        results = [
            arrays.dense(built.operand(1 + len(inputs) + place), *spec) for place, spec in enumerate(self._specs)
        ]
        builder.run(program, given, lambda bindings: bindings, [*results, *(inputs[place] for place in traced.written)])
        built.check(1 + len(inputs) + count + len(builder.extras), bool(traced.written))
        self.calls = [*dict.fromkeys(x.op.name + (", at {}:{}".format(*x.line) if x.line else "") for x in built.calls)]
        self._extras, self.source = builder.extras, built.source
        made = sum(spec.dtype.itemsize * math.prod(spec.shape) for spec in self._specs)
        given_bytes = sum(map(distinct_bytes, [*inputs, *(inputs[place] for place in traced.written)]))
        self._activity = Activity("native loop", lines_of([program]), given_bytes + made, made, is_generated=True)

    def run(self, tensors: Sequence[Tensor], bindings: Bindings) -> list[Tensor]:
        inputs, extras = [x._array for x in tensors], [each(bindings) for each in self._extras]
        if (meter := innermost.meter) is None:
            made = self._function.run(inputs, self._written, self._specs, extras)
        else:
            run = functools.partial(self._function.run, inputs, self._written, self._specs, extras)
            made = meter.measure(self._device, self._activity, run)
        return [wrap(each, self._device) for each in made]
