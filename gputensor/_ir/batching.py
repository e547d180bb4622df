"""Runs a program on a batch of examples, op by op through the dispatch point, so that any transform can see it."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._autodiff.transforms import Recording
from .._core import containers
from .._core.dispatch import attach, differentiating
from .._core.fp_errors import quietly
from .._core.op import Attributes, Op, Write
from .._core.symbolic import Bindings, FreeSymbol, Symbol, blamed, resolve
from .._core.tensor import Tensor
from .._ops import basic, batching, views
from .._ops.batching import Batch
from .._ops.views import Path
from . import ir, replay
from .custom import Custom
from .ir import RESULT, Node
from .subcomputations import Numbers, Subcomputation, Transposed, call
from .traced import Result, Traced
from .tracing import trace_body


def unresolved(symbols: Sequence[FreeSymbol]) -> Bindings:
    """For a trace around the one that they are free in, where each stands for itself."""
    return {each: Symbol(each) if isinstance(each, str) else each for each in symbols}


class Outcome(NamedTuple):
    """What a function gives for the tensors that it returns, and for its inputs afterwards."""

    results: list[Any]
    inputs: list[Any]


def _outcome(
    traced: Traced, inputs: Sequence[Any], values: dict[Node, Any]
) -> tuple[list[tuple[Any, Path]], list[Any]]:
    outputs, after = [values[node] for node in traced.program.outputs], list(inputs)
    for place, value in zip(traced.written, outputs[traced.count :]):
        after[place] = value
    results = [each for each in containers.leaves(traced.outline, stop=Result) if type(each) is Result]
    return [((after if each.from_input else outputs)[each.place], each.path) for each in results], after


def reach(traced: Traced, inputs: Sequence[bool]) -> Outcome:
    """Which of the values that `run` gives are mapped, if these inputs are."""
    values = dict(zip(traced.program.inputs, inputs, strict=True))
    for node in traced.program.nodes:
        values[node] = any(values[each] for each in node.inputs)
    results, after = _outcome(traced, inputs, values)
    return Outcome([value for value, _ in results], after)


def run(traced: Traced, inputs: Sequence[Batch], size: int, bindings: Bindings) -> Outcome:
    """It changes none of its inputs."""
    program = traced.program
    values: dict[Node, Any] = dict(zip(program.inputs, inputs, strict=True))
    uses = Counter([*(each for node in program.nodes for each in node.inputs), *program.outputs])
    left = uses.copy()
    for node in program.nodes:
        is_owned = isinstance(node.op, Write) and isinstance(node.inputs[0].op, Write) and uses[node.inputs[0]] == 1
        try:
            with blamed(node.line), quietly() if node.quiet else contextlib.nullcontext():
                values[node] = _evaluate(node, [values[each] for each in node.inputs], size, bindings, is_owned)
        except Exception as error:
            node.blame(error)
            raise
        for each in node.inputs:
            left[each] -= 1
            if not left[each]:
                del values[each]
    results, after = _outcome(traced, inputs, values)
    return Outcome([_through(value, path, size, bindings) for value, path in results], after)


def _through(x: Batch, path: Path, size: int, bindings: Bindings) -> Batch:
    for op, attributes in path:
        bound = resolve(attributes, bindings)
        found = batching.apply(op, [x], size, bound) if x.is_mapped else views.through(x.tensor, ((op, bound),))
        x = Batch(found, x.is_mapped)
    return x


def _evaluate(node: Node, operands: list[Any], size: int, bindings: Bindings, is_owned: bool) -> Any:
    """A `Batch`, or a tuple of them. A write may use the memory of a base that `is_owned`."""
    if node.op is RESULT:
        return operands[0][node.attributes["place"]]
    if node.op is views.named:  # a name would now stand for another shape
        return operands[0]
    attributes = resolve(node.attributes, bindings)
    if not (is_mapped := any(each.is_mapped for each in operands)):
        found = replay.evaluate(node, [each.tensor for each in operands], bindings, in_place=is_owned)
    elif isinstance(node.op, Write):
        base, *others = operands
        found = base.tensor if is_owned and base.is_mapped else basic.copy(base.spread(size))
        path = [(op, op.lift(size, **resolve(own, bindings))) for op, own in node.path if op.lift]
        views.edit(found, path, lambda part: batching.apply(node.op, [Batch(part, True), *others], size, attributes))
    else:
        found = batching.apply(node.op, operands, size, attributes)
    return tuple(Batch(each, is_mapped) for each in found) if type(found) is tuple else Batch(found, is_mapped)


@functools.singledispatch
def batched_call(routine: Subcomputation, operands: Sequence[Batch], size: int, numbers: Numbers) -> Sequence[Batch]:
    like = [ir.placeholder(each.spec, each.tensor.device) for each in operands]
    traced = trace_body(lambda tensors: list(routine.plain(tensors, numbers)), like, "fused").traced
    inputs = [*operands, *(Batch(each, False) for each in traced.captured)]
    return run(traced, inputs, size, unresolved(traced.free_symbols())).results


@batched_call.register
def _(routine: Transposed, operands: Sequence[Batch], size: int, numbers: Numbers) -> Sequence[Batch]:
    """That of a branch or a loop cannot be traced, so it is the gradient of the batched one."""
    if not routine.bodies:
        return batched_call.dispatch(Subcomputation)(routine, operands, size, numbers)
    count = len(routine.wanted)
    given = [Batch(x.spread(size), True) if wanted else x for x, wanted in zip(operands, routine.wanted)]

    def parent(*tensors: Tensor) -> list[Tensor]:
        batches = [Batch(x, like.is_mapped) for x, like in zip(tensors, given)]
        return [each.spread(size) for each in batched_call(routine.parent, batches, size, numbers)]

    places = [place for place, wanted in enumerate(routine.wanted) if wanted]
    recording, cotangents = (
        Recording(routine.name, parent, [x.tensor for x in given], {}, places, False),
        iter(operands[count:]),
    )
    slopes = [next(cotangents).spread(size) if is_given else None for is_given in routine.given]
    return [Batch(each, True) for each in recording.pull(slopes, last_use=True, selection=routine.selection)]


@batched_call.register
def _(routine: Custom, operands: Sequence[Batch], size: int, numbers: Numbers) -> Sequence[Batch]:
    count = len(routine.specs)
    results = [basic.copy(each.spread(size)) for each in operands[:count]]
    arguments = [each.spread(size) for each in operands[count : count + routine.count]]
    tape, body = differentiating(arguments), routine.body
    closure = [Batch(tape.save(x) if tape else x, is_mapped) for x, is_mapped in operands[count + routine.count :]]
    zeros = [functools.partial(basic.filled, 0, x.shape, x.dtype, x.device) for x in results]

    def pullback(*cotangents: Tensor | None) -> list[Tensor | None]:
        if isinstance(body, Exception):
            raise body
        given = [Batch(zero() if g is None else g, True) for g, zero in zip(cotangents, zeros)]
        found = iter(run(body.traced, [*given, *closure], size, dict(zip(routine.free_symbols, numbers))).results)
        return [None if each is None else next(found).spread(size) for each in body.traced.outline]

    return [Batch(each, True) for each in attach(results, arguments, pullback)]


def _call(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> tuple[Tensor, ...]:
    return tuple(
        each.spread(size) for each in batched_call(attributes["routine"], operands, size, attributes["numbers"])
    )


call.batched = _call
