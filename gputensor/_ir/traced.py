"""A traced function: its program, and what Python must do around that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._core import containers, fields
from .._core.containers import Tree
from .._core.layout import Strides
from .._core.symbolic import FreeSymbol, SymNumber, free_symbols
from .._core.tensor import Tensor
from .._ops.views import Path, named
from .ir import Node, Program, shows


class Result(NamedTuple):
    """A tensor that a function returns: views of one of its program's outputs, or of an input."""

    from_input: bool
    place: int
    path: Path
    flags: int


@dataclass(eq=False)
class Traced:
    """A function's program, and how to make of that the function's own results and writes.

    The program's inputs are the arguments, then `captured`. Its outputs are `count` new tensors, then the final
    value of each input in `written`, then the checks that must run although nothing uses them.
    """

    program: Program
    count: int
    written: list[int]
    outline: Tree  # what the function returned, with a `Result` in place of each tensor
    captured: list[Tensor] = field(default_factory=list)
    strides: Sequence[Strides] = ()  # of the inputs
    nodes: Sequence[Node] = ()  # all that were traced, needed or not
    names: list[tuple[str, Node]] = field(default_factory=list)
    assumptions: Sequence[tuple[SymNumber, bool]] = ()

    def result_nodes(self, names: Mapping[str, Node]) -> Tree:
        """What the function returned, with a node in place of each tensor: a named one, where there is one."""
        program = self.program
        finals = dict(enumerate(program.inputs)) | dict(zip(self.written, program.outputs[self.count :]))

        def node_of(leaf: object, key: object = None) -> object:
            if type(leaf) is not Result:
                return leaf
            base = node = finals[leaf.place] if leaf.from_input else program.outputs[leaf.place]
            if isinstance(key, str) and key in names and shows(names[key], base, leaf.path):
                return names[key]
            for place, (op, attributes) in enumerate(leaf.path):
                known = names.get(attributes["name"]) if op is named else None
                is_known = known is not None and shows(known, base, leaf.path[: place + 1])
                node = known if known and is_known else node.derive(op, node, **attributes)
            return node

        found = containers.map_leaves(node_of, self.outline, stop=Result)
        if isinstance(found, dict):
            found.update({key: node_of(leaf, key) for key, leaf in self.outline.items() if type(leaf) is Result})
        return found

    def free_symbols(self) -> list[FreeSymbol]:
        leaves = containers.leaves(self.outline, stop=Result, static=fields.never)
        loose = tuple(
            tuple(dict(step[1]) for step in each.path) if isinstance(each, Result) else each for each in leaves
        )
        return list(dict.fromkeys([*self.program.free_symbols(), *free_symbols(loose)]))
