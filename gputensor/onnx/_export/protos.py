"""Turns a builder's blocks into ONNX's own messages, without the nodes that no output needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import helper, numpy_helper

from ..._version import __version__
from .builder import Block, Builder, Step, Wire, code_of


def _subgraphs(step: Step) -> dict[str, Block]:
    return {name: value for name, value in step.attributes.items() if isinstance(value, Block)}


def _without_unused_stacks(loop: Step, needed: set[int]) -> Step:
    body, carried = _subgraphs(loop)["body"], len(loop.inputs) - 2
    kept = [place for place, x in enumerate(loop.outputs) if place < carried or x.number in needed]
    body = dataclasses.replace(body, outputs=[body.outputs[0], *(body.outputs[1 + place] for place in kept)])
    return dataclasses.replace(loop, outputs=[loop.outputs[place] for place in kept], attributes={"body": body})


def _pruned(block: Block, needed: set[int]) -> Block:
    """The block with only the steps that it needs. The numbers of the wires that those read are added to the set."""
    needed.update(x.number for x in block.outputs)
    steps = []
    for step in reversed(block.steps):
        if any(x.number in needed for x in step.outputs):
            step = _without_unused_stacks(step, needed) if step.op == "Loop" else step
            inner = {name: _pruned(each, needed) for name, each in _subgraphs(step).items()}
            needed.update(x.number for x in step.inputs if x)
            steps.append(dataclasses.replace(step, attributes={**step.attributes, **inner}))
    return dataclasses.replace(block, steps=steps[::-1])


class _Names:
    """Hands out names that differ, in all of a model's graphs."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def like(self, wish: str) -> str:
        name = wish
        while name in self._counts:
            self._counts[wish] += 1
            name = f"{wish}.{self._counts[wish]}"
        self._counts[name] = 0
        return name


class Writer:
    """Makes the model.

    Attributes:
        weights: The builder's, by name, but for those that nothing reads. The model has no initializers yet.
    """

    def __init__(self, b: Builder, title: str) -> None:
        needed = {x.number for x in b.blocks[0].inputs}
        main = _pruned(b.blocks[0], needed)
        self._values, self._nodes = _Names(), _Names()
        self._names: dict[int, str] = {}
        # Those that users see come first, so they get what they ask for.
        for number in [*(x.number for x in (*main.inputs, *main.outputs)), *sorted(b.names)]:
            if number in needed and number not in self._names:
                self._names[number] = self._values.like(b.names[number])
        self.weights = {self._names[x.number]: (x, read) for x, read in b.weights if x.number in needed}
        opsets = [helper.make_opsetid("", b.opset)]
        self.model = helper.make_model(
            self._graph(main, title, is_main=True),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="gputensor",
            producer_version=__version__,
        )

    def _name(self, x: Wire, stem: str) -> str:
        if x.number not in self._names:
            self._names[x.number] = self._values.like(f"/{stem}")
        return self._names[x.number]

    def _graph(self, block: Block, title: str, *, is_main: bool = False) -> onnx.GraphProto:
        def described(x: Wire, name: str) -> onnx.ValueInfoProto:
            shape = [n if type(n) is int else repr(n) if is_main and "?" not in repr(n) else None for n in x.shape]
            return helper.make_tensor_value_info(name, code_of(x.dtype), shape)

        inputs = [described(x, self._name(x, "input")) for x in block.inputs]
        steps, outputs = list(block.steps), list(block.outputs)
        own = {x.number for step in steps for x in step.outputs}
        for place, x in enumerate(() if is_main else block.outputs):
            if x.number not in own:  # each output of a subgraph must come from a node of its own
                outputs[place] = Wire(-1 - len(self._names), x.shape, x.dtype)
                self._name(outputs[place], "Identity")
                steps.append(Step("Identity", [x], [outputs[place]], {}))
            own.discard(x.number)
        nodes = list(self._written(steps))
        return helper.make_graph(nodes, title, inputs, [described(x, self._names[x.number]) for x in outputs])

    def _written(self, steps: Sequence[Step]) -> Iterator[onnx.NodeProto]:
        constants: dict[int, str] = {}
        for step in steps:
            for x in step.inputs:
                if x and x.known is not None and x.number not in constants:
                    constants[x.number] = name = self._values.like("/Constant")
                    yield helper.make_node("Constant", [], [name], value=numpy_helper.from_array(x.known))
            inputs = [constants.get(x.number) or self._names[x.number] if x else "" for x in step.inputs]
            attributes: Mapping[str, object] = {
                **step.attributes,
                **{name: self._graph(block, name) for name, block in _subgraphs(step).items()},
            }
            outputs = [self._name(x, step.op) for x in step.outputs]
            node = helper.make_node(step.op, inputs, outputs, self._nodes.like(step.label or step.op))
            node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
            yield node
