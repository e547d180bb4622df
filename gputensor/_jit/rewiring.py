"""Changes to a graph's nodes. Nodes never change, so each of these maps the old ones to new ones."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._core import containers, polynomials
from .._core.blocks import Holding
from .._core.containers import Tree
from .._core.op import Attributes, Write
from .._core.polynomials import Compound
from .._core.shapes import Spec
from .._core.symbolic import Bindings, Derived, Symbol, SymNumber, assumptions, free_symbols, resolve, same
from .._core.tensor import Tensor
from .._ir import ir
from .._ir.aliasing import writes_to_shared
from .._ir.ir import NUMBER, RESULT, Node, Program
from .._ir.subcomputations import Body, Subcomputation, Transposed, call
from .._ir.traced import Traced
from .._ir.tracing import Trace, trace_function
from .._ops import basic
from . import frontend
from .control import Control
from .specs import public_spec

Assumptions: TypeAlias = Sequence[tuple[SymNumber, bool]]


def record(f: Callable[..., Tree], specs: Tree, shared: Collection[int] = ()) -> Traced:
    """`specs` holds the arguments, with a node in place of each tensor."""

    def prepare(trace: Trace) -> Callable[[], Tree]:
        arguments = containers.map_leaves(lambda node: trace.argument(node.spec, node.device), specs)
        return lambda: frontend.read_graph(trace, f, arguments)

    traced, count = trace_function(prepare, shared=shared), len(containers.leaves(specs))
    if not shared and writes_to_shared(traced.captured, [place - count for place in traced.written if place >= count]):
        return record(f, specs, {id(x._root) for x in traced.captured})
    return traced


class Additions:
    """What the functions that are spliced into a program bring with them.

    Attributes:
        captured: The tensor of each input that is no argument, the program's own included.
        nodes: Those that were added.
        checks: The ones among them that must run although nothing uses them.
    """

    def __init__(self, captured: Mapping[Node, Tensor]) -> None:
        self.captured = dict(captured)
        self.names: list[tuple[str, Node]] = []
        self.assumptions: list[tuple[SymNumber, bool]] = []
        self.nodes: list[Node] = []
        self.checks: list[Node] = []

    def input_for(self, tensor: Tensor) -> Node:
        node = next((node for node, x in self.captured.items() if x is tensor), None)
        node = node or ir.placeholder(Spec(tensor.shape, tensor.dtype), tensor.device)
        self.captured[node] = tensor
        return node

    def splice(self, what: str, f: Callable[..., Tree], operands: Sequence[Node]) -> Tree:
        """What a function of these nodes returns, with nodes in place of tensors."""
        traced = record(f, list(operands))
        if traced.written:
            raise ValueError(f"{what} cannot write to the graph's values or to captured tensors")
        given = [x.derive(basic.full, x, shape=()) if x.op is NUMBER else x for x in operands]
        joined = dict(zip(traced.program.inputs, [*given, *map(self.input_for, traced.captured)]))
        results, checks = traced.result_nodes(dict(traced.names)), traced.program.outputs[traced.count :]
        wanted = [*(x for x in containers.leaves(results) if type(x) is Node), *dict(traced.names).values(), *checks]
        for node in ir.ancestry(wanted, set(joined)):
            joined[node] = node.reading([joined[each] for each in node.inputs])
            self.nodes.append(joined[node])
        self.names += [(name, joined[node]) for name, node in traced.names]
        self.assumptions += traced.assumptions
        self.checks += [joined[node] for node in checks]
        return containers.map_leaves(lambda x: joined[x] if type(x) is Node else x, results)


def fitted(what: str, new: object, spec: Spec, old: Node) -> Node:
    """A node that can take another's place, and be told from every value that was there before."""
    if type(new) is not Node:
        raise TypeError(f"{what} must return a tensor, not {type(new).__name__}")
    if not same(new.shape, spec.shape):
        raise ValueError(f"{what} must have shape {public_spec(spec).shape}, not {public_spec(new).shape}")
    if new.dtype != spec.dtype:
        raise TypeError(f"{what} must be {spec.dtype}, not {new.dtype}; convert it with astype")
    if new.device is not old.device:
        raise ValueError(f"{what} must be on {old.device}, not on {new.device}")
    return new.derive(basic.copy, new)


def downstream(nodes: Iterable[Node], new: dict[Node, Node]) -> dict[Node, Node]:
    """Adds each of these nodes to the map, reading what the map has in place of its inputs."""
    for node in nodes:
        if node not in new:
            new[node] = node.reading([new.get(each, each) for each in node.inputs])
    return new


class _Routine(NamedTuple):
    """One that needs more operands, which go in before the old one at `place`."""

    routine: Subcomputation
    extra: list[Tensor]
    place: int


class OpReplacement:
    """Puts a function in the place of every node of one op, in branches and loops too."""

    def __init__(self, op: str, f: Callable[..., Tree]) -> None:
        self._op, self._f, self._what = op, f, f"replace_op: the function for {op}"
        self._routines: dict[Subcomputation, _Routine] = {}
        self.seen: set[str] = set()
        self.assumptions: list[tuple[SymNumber, bool]] = []  # of the bodies

    def _with_attributes(self, attributes: Attributes) -> Callable[..., Tree]:
        """It is given those that it has parameters for."""
        try:
            parameters = inspect.signature(f := self._f).parameters
        except (TypeError, ValueError):
            return f
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        given = {name: value for name, value in attributes.items() if takes_all or name in parameters}
        return (lambda *operands: f(*operands, **given)) if given else f

    def apply(self, nodes: Iterable[Node], added: Additions) -> dict[Node, Node]:
        new: dict[Node, Node] = {}
        several: dict[Node, list[Node]] = {}
        for node in nodes:
            if node.op is RESULT and node.inputs[0] in several:
                new[node] = several[node.inputs[0]][node.attributes["place"]]
                continue
            new[node] = own = node.reading([new.get(each, each) for each in node.inputs])
            if type(node.op) is not ir.Marker:
                self.seen.add(node.op.name)
            if node.op.name == self._op and type(node.op) is not ir.Marker:
                found = self._results(own, added)
                if isinstance(node.spec, Spec):
                    (new[node],) = found
                else:
                    several[node] = found
            elif node.op is call:
                new[node] = self._call(own, added)
        return new

    def _results(self, node: Node, added: Additions) -> list[Node]:
        if isinstance(node.op, Write):
            raise ValueError(f"replace_op: {self._op} writes in place, so no function can stand for it")
        found = added.splice(self._what, self._with_attributes(node.attributes), node.inputs)
        if isinstance(node.spec, Spec):
            return [fitted(self._what, found, node.spec, node)]
        if not isinstance(found, (tuple, list)) or len(found) != len(node.spec):
            raise TypeError(f"{self._what} must return {len(node.spec)} tensors")
        return [fitted(self._what, each, spec, node) for each, spec in zip(found, node.spec)]

    def _call(self, node: Node, added: Additions) -> Node:
        routine, extra, place = self._routine(old := node.attributes["routine"], len(node.inputs))
        if routine is old:
            return node
        inputs = [*node.inputs[:place], *map(added.input_for, extra), *node.inputs[place:]]
        attributes = {**node.attributes, "routine": routine}
        return Node(call, inputs, attributes, node.spec, node.device, node.line, quiet=node.quiet)

    def _routine(self, routine: Subcomputation, operands: int) -> _Routine:
        if routine not in self._routines:
            results = [ir.placeholder(spec, device) for spec, device in zip(routine.specs, routine.devices)]
            found = _Routine(routine, [], operands)
            if isinstance(routine, Control):
                found = self._control(routine, operands, results)
            elif isinstance(routine, Transposed):
                parent, extra, place = self._routine(routine.parent, len(routine.wanted))
                if parent is not routine.parent:
                    wanted = [*routine.wanted[:place], *[False] * len(extra), *routine.wanted[place:]]
                    found = _Routine(
                        Transposed(parent, wanted, routine.given, results, routine.selection), extra, place
                    )
            self._routines[routine] = found
        return self._routines[routine]

    def _control(self, routine: Control, operands: int, results: Sequence[Node]) -> _Routine:
        bodies, captures, extra = list(routine.bodies), list(routine.captures), list[Tensor]()
        for place, body in enumerate(routine.bodies):
            program, added = body.traced.program, Additions({})
            new = self.apply(program.nodes, added)
            if all(node is old for old, node in new.items()):
                continue
            outputs = [*(new.get(each, each) for each in program.outputs), *added.checks]
            program = Program([*program.inputs, *added.captured], outputs, new.values())
            bodies[place] = Body(dataclasses.replace(body.traced, program=program), body.engine, body.results)
            first = operands + len(extra)
            captures[place] = [*captures[place], *range(first, first + len(added.captured))]
            extra += added.captured.values()
            self.assumptions += added.assumptions
        if bodies != list(routine.bodies):
            routine = Control(
                routine.name, bodies, routine.operands, captures, routine.changed, results, routine.free_symbols
            )
        return _Routine(routine, extra, operands)


def given_sizes(inputs: Iterable[Node]) -> set[str]:
    """The names of the sizes that a call can read from the shapes of these."""
    sizes = (size for node in inputs for size in node.shape if type(size) is Symbol)
    return {repr(size) for size in sizes if same(size, Symbol(repr(size)))}


def _solutions(size: Symbol, fresh: Symbol) -> list[Any]:
    """If a size is `(n + a)//k + b`, the least and the greatest `n` that make it `fresh`, and some between."""
    open_terms = [(factors, n) for factors, n in size.terms.items() if factors]
    if len(open_terms) != 1 or open_terms[0][1] != 1 or len(open_terms[0][0]) != 1:
        return []
    factor, rest = open_terms[0][0][0], fresh - size.terms.get((), 0)
    if type(factor) is not Compound:
        return [rest]
    if factor.function != "floordiv" or not polynomials.is_constant(factor.arguments[1]):
        return []
    (above, below), (name,) = factor.arguments, set(size.free_symbols())
    if {key: n for key, n in above.items() if key} != {(name,): 1} or below[()] > 1024:
        return []
    return [rest * below[()] - above.get((), 0) + left for left in range(below[()])]


def _resolved(node: Node, bindings: Bindings) -> tuple[Attributes, Any, Any]:
    specs = [Spec(resolve(x.shape, bindings), x.dtype) for x in ([node.spec] if type(node.spec) is Spec else node.spec)]
    path = tuple((op, resolve(attributes, bindings)) for op, attributes in node.path)
    return resolve(dict(node.attributes), bindings), specs[0] if type(node.spec) is Spec else tuple(specs), path


def _sizes(node: Node) -> object:
    shapes = tuple(x.shape for x in ([node.spec] if type(node.spec) is Spec else node.spec))
    return dict(node.attributes), tuple(dict(step[1]) for step in node.path), shapes


def _substituted(value: Any, bindings: Bindings) -> Any:
    """`resolve` would answer a comparison as for large sizes."""
    if type(value) is Derived:
        return Derived(value.function, *(_substituted(each, bindings) for each in value.arguments))
    return resolve(value, bindings)


class _Unchanged(dict[Any, Any]):
    def __missing__(self, name: str) -> Symbol:
        return Symbol(name)


def resized(
    inputs: Sequence[Node], nodes: Sequence[Node], assumed: Assumptions, fresh: Callable[[], Symbol]
) -> tuple[dict[Node, Node], Assumptions]:
    """The program with a size of its own for each dimension of an input that is like `(n + 1)//2`.

    That is possible where the program depends on `n` only through that dimension.
    """
    new = {node: node for node in (*inputs, *nodes)}
    with Holding(assumptions, []):  # so that settings stay symbolic
        for node, axis in ((each, axis) for each in inputs for axis in range(len(each.shape))):
            size, known = new[node].shape[axis], given_sizes(new[each] for each in inputs)
            if len(names := set(free_symbols(size))) != 1 or names <= known:
                continue
            options = [_Unchanged.fromkeys(names, each) for each in _solutions(size, fresh())]
            sizes = tuple({repr(part): part for part in map(_sizes, new.values()) if free_symbols(part)}.values())
            if len({repr(resolve(sizes, each)) for each in options}) != 1:
                continue
            for old, own in new.items():
                attributes, spec, path = _resolved(own, options[-1])
                operands = [new[each] for each in old.inputs] if own.inputs else []
                new[old] = Node(own.op, operands, attributes, spec, own.device, own.line, path, own.quiet)
            assumed = [(_substituted(condition, options[-1]), answer) for condition, answer in assumed]
    return new, assumed
