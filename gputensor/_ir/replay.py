"""Runs a program op by op through the dispatch point, so that any transform can see it again."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

from .._autodiff.rules import wants_lines
from .._core import containers, fields
from .._core.containers import Tree
from .._core.fp_errors import quietly, trapped
from .._core.op import NO_ATTRIBUTES, View, Write
from .._core.shapes import Spec
from .._core.symbolic import Bindings, blamed, resolve
from .._core.tensor import READ_ONLY, Tensor, constant
from .._ops import basic, views
from .._ops.views import Path
from .ir import NUMBER, RESULT, Node, Program
from .traced import Result, Traced


def _bound(path: Path, bindings: Bindings) -> Path:
    return tuple((op, resolve(attributes, bindings)) for op, attributes in path) if bindings else path


def _decided(node: Node, operands: list[Any], bindings: Bindings) -> list[Any] | None:
    """If sizes alone decide a branch, its operands with a known condition. The other side may not suit those sizes."""
    if not (bindings and node.op.holds_ops) or (place := node.attributes["routine"].condition) is None:
        return None
    source = node.inputs[place].inputs[0] if node.inputs[place].op is basic.full else node.inputs[place]
    if source.op is not NUMBER or type(value := resolve(source.attributes["value"], bindings)) not in (bool, int):
        return None
    return [constant(value, source.dtype, source.device) if n == place else x for n, x in enumerate(operands)]


def evaluate(node: Node, operands: list[Any], bindings: Bindings, *, in_place: bool = False) -> Any:
    attributes = resolve(node.attributes, bindings)
    if node.op is NUMBER:
        return constant(attributes["value"], node.dtype, node.device)
    if node.op is RESULT:
        return operands[0][attributes["place"]]
    if bindings and type(node.spec) is Spec and any(type(n) is int and n < 0 for n in resolve(node.shape, bindings)):
        raise ValueError(f"{node.op.name}: these sizes make a part of the shape {node.shape} negative")
    if (decided := _decided(node, operands, bindings)) is not None:
        return tuple(attributes["routine"].plain(decided, attributes["numbers"]))
    if isinstance(node.op, Write):
        changed = operands[0] if in_place else basic.copy(operands[0])
        views.edit(
            changed, _bound(node.path, bindings), lambda part: node.op.dispatch((part, *operands[1:]), attributes)
        )
        return changed
    if isinstance(node.op, View):
        base = basic.copy(operands[0]) if operands[0]._is_constant else operands[0]
        value = base if node.op is views.named else views.through(base, ((node.op, attributes),))
    else:
        value = node.op.dispatch(tuple(operands), attributes)
    if bindings and isinstance(value, Tensor) and value.shape != (wanted := resolve(node.shape, bindings)):
        raise ValueError(f"{node.op.name}: these sizes give shape {value.shape}, but the graph was built for {wanted}")
    return value


def _evaluate_at_line(node: Node, operands: list[Any], bindings: Bindings) -> Any:
    """As if at its own line, for an error, a trace or a profile to name."""
    with blamed(node.line), quietly() if node.quiet else contextlib.nullcontext():
        return evaluate(node, operands, bindings)


def interpret(program: Program, tensors: Sequence[Tensor], bindings: Bindings) -> list[Tensor]:
    """The outputs, each in memory of its own."""
    values: dict[Node, Any] = dict(zip(program.inputs, tensors, strict=True))
    last_use = {each: node for node in program.nodes for each in node.inputs} | dict.fromkeys(program.outputs)
    step = _evaluate_at_line if trapped() or wants_lines() else evaluate
    for node in program.nodes:
        try:
            values[node] = step(node, [values[each] for each in node.inputs], bindings)
        except Exception as error:
            node.blame(error)
            raise
        for each in node.inputs:
            if last_use[each] is node:
                values.pop(each, None)
    return owned([values[node] for node in program.outputs], tensors)


def owned(tensors: Sequence[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    """The tensors, with copies in place of any that may share memory with anything."""
    seen, result = set(map(id, others)), []
    for tensor in tensors:
        shared = tensor._link is not None or tensor._is_constant or id(tensor) in seen
        seen.add(id(tensor))
        result.append(basic.copy(tensor) if shared else tensor)
    return result


def write_back(traced: Traced, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    for place, value in zip(traced.written, outputs[traced.count :]):
        basic.assign(inputs[place], value)


def rebuilder(traced: Traced) -> Callable[[Sequence[Tensor], Sequence[Tensor], Bindings], Tree]:
    """The function that makes what the traced one returned, from its program's inputs and outputs."""
    flags: dict[int, int] = {}  # of the outputs that are returned as they are, where they matter

    def builder(part: Tree) -> Callable[[Sequence[Any]], Tree]:
        """Its argument is the outputs, followed by the inputs and the bindings."""
        if type(part) is Result:
            from_input, place, path, own = part
            if not from_input and not path:
                if own & READ_ONLY or not traced.program.outputs[place].shape:
                    flags[place] = own
                return operator.itemgetter(place)

            # A name belongs to its own graph, and not to one that calls it.
            path = tuple((views.alias, NO_ATTRIBUTES) if step[0] is views.named else step for step in path)

            def tensor(given: Sequence[Any]) -> Tensor:
                found: Tensor = given[-2][place] if from_input else given[place]
                return views.through(found, _bound(path, given[-1]))._with_traits(own) if path else found

            return tensor
        if (children := containers.children(part, static=fields.never)) is None:
            return lambda given: resolve(part, given[-1])
        builders, kind, keys = list(map(builder, children.values())), type(part), list(children)
        if kind is tuple or kind is list:
            return lambda given: kind(map(operator.call, builders, repeat(given)))
        make = dict if kind is dict else lambda items: containers.rebuilt(part, dict(items))
        return lambda given: make(zip(keys, map(operator.call, builders, repeat(given))))

    def rebuild(inputs: Sequence[Tensor], outputs: Sequence[Tensor], bindings: Bindings) -> Tree:
        for place in flags:
            outputs[place]._with_traits(flags[place])
        return build([*outputs, inputs, bindings])

    build = builder(traced.outline)
    return rebuild


def run(traced: Traced, inputs: Sequence[Tensor], bindings: Bindings) -> Tree:
    """Does what the function did: its writes, and its results."""
    outputs = interpret(traced.program, inputs, bindings)
    write_back(traced, inputs, outputs)
    return rebuilder(traced)(inputs, outputs, bindings)
