"""Writes a traced function's nodes into a builder, with ONNX's `If` and `Loop` for its branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..._core import containers, dtypes
from ..._core.device import Device
from ..._core.op import Attributes, Elementwise, Op, Write
from ..._core.shapes import Spec
from ..._core.symbolic import Bindings, Symbol, is_ours, resolve
from ..._core.tensor import Tensor
from ..._ir import ir
from ..._ir.ir import NUMBER, RESULT, TABLE, Node
from ..._ir.subcomputations import Body, Subcomputation, Transposed, call
from ..._ir.traced import Result, Traced
from ..._ir.tracing import trace_body
from ..._jit.control import Control
from ..._ops.views import Path
from . import arrays, control, numbers, pullbacks, scalars, views
from . import folds as folds  # these enter their rules
from . import indexing as indexing
from . import layers as layers
from . import linalg as linalg
from . import sections as sections
from .builder import Builder, Inexpressible, Parts
from .table import EXPANSIONS, RULES


class Outcome(NamedTuple):
    """The leaves of what a function returns, and the final value of each input that it writes to, by its place."""

    results: list[Parts]
    written: dict[int, Parts]


def spec_of(x: Parts) -> Spec:
    return Spec(x[0].shape, dtypes.complex_of(x[0].dtype) if x[1:] else x[0].dtype)


def _blank(b: Builder, spec: Spec) -> Parts:
    return (arrays.full(b, 0, spec.shape, dtypes.real_of(spec.dtype)),) * (1 + (spec.dtype.kind == "c"))


def write(b: Builder, traced: Traced, inputs: Sequence[Parts], bindings: Bindings) -> Outcome:
    """`bindings` gives the function's open sizes and numbers in terms of the model's."""
    program = traced.program
    values: dict[Node, list[Parts]] = {node: [x] for node, x in zip(program.inputs, inputs, strict=True)}
    numbers.check_assumptions(b, traced, bindings)
    for node in program.nodes:
        if node.op is RESULT:
            values[node] = [values[node.inputs[0]][node.attributes["place"]]]
        else:
            values[node] = _node(b, node, [values[each][0] for each in node.inputs], bindings)
    outputs = [values[node][0] for node in program.outputs]
    written = dict(zip(traced.written, outputs[traced.count :]))

    def result(leaf: object) -> Parts:
        if type(leaf) is not Result:
            return numbers.tensor(b, numbers.substituted(leaf, bindings))
        x = written.get(leaf.place, inputs[leaf.place]) if leaf.from_input else outputs[leaf.place]
        for op, attributes in _bound(leaf.path, bindings):
            spec = op.infer(spec_of(x), **attributes)
            make = functools.partial(_op, b, op, [spec], [x], attributes, ())
            (x,) = _noting(b, f"{op.name} of {spec_of(x).dtype}", None, [spec], make)
        return x

    return Outcome([*map(result, containers.leaves(traced.outline, stop=Result))], written)


def _bound(path: Path, bindings: Bindings) -> Path:
    return tuple((op, resolve(dict(attributes), bindings)) for op, attributes in path)


def _noting(
    b: Builder, what: str, line: tuple[str, int] | None, specs: Sequence[Spec], make: Callable[[], list[Parts]]
) -> list[Parts]:
    """Goes on past what cannot be written, so that one error can list it all."""
    try:
        found = make()
    except Inexpressible as reason:
        b.refused.setdefault(
            f"{what} {reason}".strip(), ", at {}:{}".format(*line) if line and not is_ours(line) else ""
        )
        found = [tuple(b.wire(x.shape, x.dtype) for x in _blank(b, spec)) for spec in specs]
    return [tuple(wire.spelled(spec.shape) for wire in x) for x, spec in zip(found, specs, strict=True)]


def _node(b: Builder, node: Node, operands: Sequence[Parts], bindings: Bindings) -> list[Parts]:
    given = [node.spec] if isinstance(node.spec, Spec) else node.spec
    specs = [Spec(resolve(shape, bindings), dtype) for shape, dtype in given]
    devices = [each.device for each in node.inputs]

    def make() -> list[Parts]:
        if node.device._backend.components:
            raise Inexpressible("on a parallel device")
        if node.op is NUMBER or node.op is TABLE:
            return [numbers.tensor(b, numbers.substituted(node.attributes["value"], bindings), node.dtype)]
        if node.op is call:
            routine = node.attributes["routine"]
            own = [numbers.substituted(each, bindings) for each in node.attributes["numbers"]]
            return _routine(b, routine, specs, operands, dict(zip(routine.free_symbols, own)), devices)
        attributes = resolve(dict(node.attributes), bindings)
        if isinstance(node.op, Write):
            return [_written(b, node.op, operands, attributes, _bound(node.path, bindings), devices)]
        return _op(b, node.op, specs, operands, attributes, devices)

    what = node.op.name if node.op is call or not operands else f"{node.op.name} of {spec_of(operands[0]).dtype}"
    return _noting(b, what, node.line, specs, make)


def _written(
    b: Builder, op: Write, operands: Sequence[Parts], attributes: Attributes, path: Path, devices: Sequence[Device]
) -> Parts:
    """The whole of the target, after a write to the part at the end of the path."""
    target, *others = operands
    if not path:
        return _op(b, op, [spec_of(target)], operands, attributes, devices)[0]
    view, settings = path[0]
    spec = view.infer(spec_of(target), **settings)
    part = tuple(x.spelled(spec.shape) for x in _op(b, view, [spec], [target], settings, devices)[0])
    part = tuple(x.spelled(spec.shape) for x in _written(b, op, [part, *others], attributes, path[1:], devices))
    return views.restored(b, target, part, view, settings)


def _op(
    b: Builder,
    op: Op,
    specs: Sequence[Spec],
    operands: Sequence[Parts],
    attributes: Attributes,
    devices: Sequence[Device],
) -> list[Parts]:
    if all(arrays.is_empty(spec.shape) for spec in specs):  # runtimes are least reliable here
        return [_blank(b, spec) for spec in specs]
    if op in RULES and (found := RULES[op](b, specs[0], operands, attributes)) is not None:
        return [found]
    if op in EXPANSIONS:
        outcome = _expanded(b, lambda given: EXPANSIONS[op](*given, **attributes), operands, devices)
        return [outcome.written.get(0, operands[0])] if isinstance(op, Write) else outcome.results
    if isinstance(op, Elementwise) and op.form is not None:
        return [scalars.render(b, op.expression(*map(scalars.source, operands), **attributes), specs[0].shape)]
    raise Inexpressible


def own_sizes(b: Builder) -> Bindings:
    return {name: Symbol(name) for name in b.sizes}


def _expanded(
    b: Builder, f: Callable[[list[Tensor]], object], operands: Sequence[Parts], devices: Sequence[Device]
) -> Outcome:
    """Writes a function of tensors, by tracing it."""
    like = [ir.placeholder(spec_of(x), device) for x, device in zip(operands, devices)]
    traced = trace_body(f, like, "fused").traced
    tables = [numbers.tensor(b, x.numpy()) for x in traced.captured]
    return write(b, traced, [*operands, *tables], own_sizes(b))


def _routine(
    b: Builder,
    routine: Subcomputation,
    specs: Sequence[Spec],
    operands: Sequence[Parts],
    bindings: Mapping[object, object],
    devices: Sequence[Device],
) -> list[Parts]:
    def run(body: Body, inputs: Sequence[Parts]) -> Outcome:
        return write(b, body.traced, inputs, bindings)

    if routine.forwards:
        return list(operands[: len(specs)])
    if isinstance(routine, Control):
        return control.WRITERS[routine.name](b, control.Bodies(routine, operands, run))
    root, turns = routine, 0
    while isinstance(root, Transposed):
        root = root.parent
    if isinstance(root, Control) and root.name == "while_loop":
        turns = b.opened(control.count_turns(b, control.Bodies(root, operands, run)))
    try:
        return _expanded(b, pullbacks.Inliner(bindings, turns).function(routine), operands, devices).results
    except (TypeError, ValueError, NotImplementedError) as error:  # an op in it has no gradient
        raise Inexpressible(f"of {routine.name}: {error}") from error
