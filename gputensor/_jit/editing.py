"""The methods that make one `Graph` of another: `replace`, `replace_op` and `cut`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._core import containers
from .._core.containers import Tree
from .._core.tensor import SCALAR, Tensor, TensorLike, extension
from .._ir import ir
from .._ir.ir import Node, Program
from .._ir.traced import Result, Traced
from . import rewiring
from .function import parameter_names
from .graph import Graph, Names
from .rewiring import Additions, Assumptions
from .specs import anonymous_size


@extension
class _Editing(Graph):
    def replace(self, name: str, f: Callable[..., TensorLike], inputs: str | Sequence[str] | None = None) -> Graph:
        """A graph in which `f` computes the value of this name, with the shape and dtype that it had.

        `f` is given the values named in `inputs`, by default those that its parameters name. Under `name` itself it
        gets the old value. The new graph shares this one's weights, and has none of the values that it no longer needs.
        """
        with self._lock:
            names = parameter_names(f) if inputs is None else [inputs] if isinstance(inputs, str) else list(inputs)
            old, *operands = self._nodes_named([name, *names])
            for other, node in zip(names, operands):
                if node is not old and old in ir.ancestry([node], set()):
                    raise ValueError(f"replace: {other!r} is computed from {name!r}, so this would make a cycle")
            added, what = Additions(self._captured), f"replace: the new {name!r}"
            made = added.splice(what, f, operands)
            new = rewiring.fitted(what, made, old.spec, old)
            is_weight = old in self._captured and made in added.captured
            return self._rewired(lambda nodes: rewiring.downstream(nodes, {old: made if is_weight else new}), added)

    def replace_op(self, op: str, f: Callable[..., Tree]) -> Graph:
        """A graph with `f` in the place of each node of this op, which is named as in `nodes`.

        `f` is given the node's operands, and those of its attributes that `f` has parameters for. Its results must
        have the node's shapes and dtypes. Nodes in branches and loops are replaced too.
        """
        with self._lock:
            added, replacement = Additions(self._captured), rewiring.OpReplacement(op, f)

            def mapped(nodes: Sequence[Node]) -> dict[Node, Node]:
                new = replacement.apply(nodes, added)
                if op not in replacement.seen:
                    raise KeyError(f"{self.name} has no node of the op {op!r}; it has {sorted(replacement.seen)}")
                added.assumptions += replacement.assumptions
                added.names = list(dict(reversed(added.names)).items())  # each node's copy of `f` gives the same names
                return new

            return self._rewired(mapped, added)

    def _rewired(self, mapped: Callable[[Sequence[Node]], dict[Node, Node]], added: Additions) -> Graph:
        traced, results = self._traced, self._traced.result_nodes(self._values)
        outputs = [*_nodes_in(results), *traced.program.outputs[traced.count :]]
        known = mapped(ir.ancestry([*self._whole().nodes, *outputs], set()))
        new: Callable[[Any], Any] = lambda x: known.get(x, x) if type(x) is Node else x
        needed = set(ir.ancestry([*map(new, outputs)], set()))
        dropped = {node for node in ir.ancestry(outputs, set()) if new(node) not in needed}
        values = {name: new(node) for name, node in self._values.items() if node not in dropped} | self._inputs
        checks = traced.program.outputs[traced.count + len(traced.written) :]
        graph = assembled(
            self.name,
            containers.refilled(self._arguments, traced.program.inputs),
            containers.map_leaves(new, results),
            {node: new(final) for node, final in _finals(traced).items()},
            [*map(new, checks), *added.checks],
            [*values.items(), *added.names],
            added.captured,
            [*traced.assumptions, *added.assumptions],
            list(known.values()),
        )
        graph._inputs, graph.attributes, graph._examples = dict(self._inputs), dict(self.attributes), self._examples
        graph._extensions = [(set(map(new, nodes)), assumed) for nodes, assumed in self._extensions]
        return graph

    def cut(self, inputs: Names | None = None, outputs: Names | None = None) -> Graph:
        """The part of the graph between some of its named values, as a graph that shares this one's weights.

        Args:
            inputs: The new graph's parameters. By default, those of this graph's that the outputs need.
            outputs: What it returns, in a dict. By default it returns what this graph does.

        Either may be a dict from a new name to the old one. As in `run`, no argument is written to.
        """
        with self._lock:
            traced = self._traced
            results = traced.result_nodes(self._values) if outputs is None else self._chosen(outputs)
            fed = self._parameters() if inputs is None else self._chosen(inputs)
            if len(given := set(_nodes_in(fed))) < len(_nodes_in(fed)):
                raise ValueError(f"cut: two of the inputs {list(fed)} are the same value")
            nodes = set(ir.ancestry(_nodes_in(results), set(given)))
            if missing := [name for name, node in self._inputs.items() if node in nodes]:
                raise ValueError(f"cut: these outputs also need the inputs {missing}")
            finals = {  # a generator that is drawn from must still move on
                node: final
                for node, final in _finals(traced).items()
                if node in nodes and set(ir.ancestry([final], set(given))).isdisjoint(self._inputs.values())
            }
            program = Program(list(given), [*_nodes_in(results), *finals.values()], self._order)
            fed = _needed(fed, program) if inputs is None else fed
            assumed = [x for own, each in self._extensions if not own.isdisjoint(program.nodes) for x in each]
            starts = {node: ir.placeholder(node.spec, node.device) for node in _nodes_in(fed)}
            joined = rewiring.downstream(program.nodes, dict(starts))
            inner = [joined[node] for node in program.nodes]
            sized, assumptions = rewiring.resized(
                list(starts.values()), inner, [*traced.assumptions, *assumed], anonymous_size
            )
            new: Callable[[Any], Any] = lambda x: sized[joined[x]] if type(x) is Node else x
            arguments, results = containers.map_leaves(new, (fed, results))
            kept = set(program.nodes)
            values = {name: new(node) for name, node in self._values.items() if node in kept and name not in arguments}
            graph = assembled(
                self.name,
                arguments,
                results,
                {new(node): new(final) for node, final in finals.items()},
                [],
                list((values | (results if outputs is not None else {})).items()),
                {new(node): x for node, x in self._captured.items() if node in kept},
                assumptions,
                list(sized.values()),
            )
            graph.attributes = dict(self.attributes)
            graph._examples = {key: each for key, each in self._examples.items() if inputs is None and key in fed}
            return graph

    def _parameters(self) -> dict[str, Tree]:
        """The nodes of the arguments, in their containers, and then those of the extensions' inputs."""
        arguments = containers.refilled(self._arguments, self._traced.program.inputs)
        own = set(_nodes_in(arguments))
        return {**arguments, **{name: node for name, node in self._inputs.items() if node not in own}}

    def _chosen(self, names: Names) -> dict[str, Node]:
        names = [names] if isinstance(names, str) else names
        return dict(zip(names, self._nodes_named(list(names.values() if isinstance(names, Mapping) else names))))


def _nodes_in(tree: Tree) -> list[Node]:
    return [leaf for leaf in containers.leaves(tree) if type(leaf) is Node]


def _finals(traced: Traced) -> dict[Node, Node]:
    """The last value of each input that is written to."""
    return dict(zip((traced.program.inputs[place] for place in traced.written), traced.program.outputs[traced.count :]))


def _needed(arguments: dict[str, Tree], program: Program) -> dict[str, Tree]:
    """Those whose values a program reads, and any more that it takes a size from."""
    read = {*program.outputs, *(each for node in program.nodes for each in node.inputs)}
    kept = {name: each for name, each in arguments.items() if not read.isdisjoint(_nodes_in(each))}
    sizes = set(Program(_nodes_in(kept), program.outputs).free_symbols())
    for name, each in arguments.items():
        if sizes & rewiring.given_sizes(_nodes_in(each)) - rewiring.given_sizes(_nodes_in(kept)):
            kept[name] = each
    return {name: each for name, each in arguments.items() if name in kept}


def assembled(
    name: str,
    arguments: dict[str, Tree],
    results: Tree,
    finals: Mapping[Node, Node],
    checks: Sequence[Node],
    values: Sequence[tuple[str, Node]],
    captured: Mapping[Node, Tensor],
    assumptions: Assumptions,
    order: Sequence[Node],
) -> Graph:
    """A graph of nodes. `finals` has the last value of each input that is written to. Unused weights are left out."""
    given, returned = _nodes_in(arguments), _nodes_in(results)
    outputs = [*returned, *finals.values(), *checks]
    read = {*ir.ancestry(outputs, set()), *finals}
    own = [node for node in captured if node in read]
    if extra := [key for key, node in values if node.op is ir.INPUT and node in read - {*given, *own}]:
        raise ValueError(f"{name}: its results cannot depend on {extra[0]!r}, which is no parameter of it")
    places = iter(range(len(returned)))
    outline = containers.map_leaves(
        lambda x: Result(False, next(places), (), 0 if x.shape else SCALAR) if type(x) is Node else x, results
    )
    program = Program([*given, *own], outputs, order)
    traced = Traced(program, len(returned), [program.inputs.index(node) for node in finals], outline)
    traced.captured, traced.nodes, traced.assumptions = [captured[node] for node in own], order, assumptions
    traced.names = list(values)
    if unknown := [x for x in traced.free_symbols() if x not in rewiring.given_sizes(given)]:
        raise ValueError(f"{name}: no input gives the size {unknown[0]}; add one that has it as a dimension")
    graph = Graph._made(name, traced, arguments)
    named = set(ir.ancestry([node for _, node in values], set()))
    graph._captured |= {node: x for node, x in captured.items() if node in named}
    return graph
