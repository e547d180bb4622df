"""Calls each node's function, on real tensors or on traced ones."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Sequence
from typing import TypeAlias

from ..._core import containers
from ..._core.containers import Tree
from ..._core.errors import FormatError
from ..._importing.model import Model
from .parsing import Block, Parser, Step
from .table import Call

Scope: TypeAlias = ChainMap[str, Tree]


class Runner:
    def __init__(self, parser: Parser, model: Model) -> None:
        self._parser, self._model = parser, model
        self._place = 0  # of the node of the main graph that is running

    def main(self, block: Block, inputs: dict[str, Tree]) -> list[Tree]:
        outputs = self._block(block, ChainMap(inputs), is_main=True)
        for name, value, dtype in zip(block.outputs, outputs, block.dtypes):
            if wrong := [x.dtype for x in containers.leaves(value) if dtype is not None and x.dtype != dtype]:
                raise FormatError(f"its output {name!r} is declared as {dtype}, but comes out as {wrong[0]}")
        return outputs

    def _block(self, block: Block, scope: Scope, *, is_main: bool = False) -> list[Tree]:
        for name, (own, read) in block.initializers.items():
            if name not in scope.maps[0]:
                scope[name] = self._model.stored(own, read)
        for step in block.steps:
            self._parser.spend()
            self._place = step.place + 1 if is_main else self._place
            with self._model.at(step.title, self._place):
                for name, value in zip(step.proto.output, self._step(step, scope)):
                    if name:
                        scope[name] = self._model.value(name if is_main else None, value)
        return [scope[name] if name else None for name in block.outputs]

    def _subgraph(self, block: Block, around: Scope, values: Sequence[Tree]) -> list[Tree]:
        if len(values) != len(block.inputs):
            raise ValueError(f"its subgraph takes {len(block.inputs)} values, but would be given {len(values)}")
        return self._block(block, around.new_child(dict(zip(block.inputs, values))))

    def _step(self, step: Step, scope: Scope) -> Sequence[Tree]:
        operands = [scope[name] if name else None for name in step.proto.input]
        while operands and not step.proto.input[len(operands) - 1]:
            operands.pop()
        found: Tree = NotImplemented
        wanted = list(map(bool, step.proto.output))
        if step.entry is not None:
            attributes = {
                name: functools.partial(self._subgraph, each, scope) if isinstance(each, Block) else each
                for name, each in step.attributes.items()
            }
            if "call" in step.entry.parameters:
                attributes["call"] = Call(step.opset, wanted, self._model.constant, self._model.generator)
            found = step.entry.function(*operands, **attributes)
        if found is NotImplemented:
            body = step.function or self._parser.definition(step, operands)
            given = dict(zip(body.inputs, itertools.chain(operands, itertools.repeat(None))))
            found = tuple(self._block(body, ChainMap(given)))
        results = found if isinstance(found, tuple) else (found,)
        if any(wanted[len(results) :]):
            raise ValueError(f"it has {len(wanted)} outputs, but gives {len(results)}")
        return results
