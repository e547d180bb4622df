"""Graphs as text and as Graphviz's DOT."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterable, Mapping

from .._codegen.schedule import Call, Launch, Schedule
from .._core.shapes import Shaped, Spec
from .ir import Node, Program


def _listed(specs: Iterable[Shaped]) -> str:
    return ", ".join(f"{each.dtype}[{', '.join(map(str, each.shape))}]" for each in specs)


def spec(node: Node) -> str:
    return _listed([node.spec] if isinstance(node.spec, Spec) else node.spec)


def _labels(program: Program, names: Mapping[str, Node]) -> dict[Node, str]:
    given = {node: name for name, node in reversed(list(names.items()))}
    return {node: given.get(node, f"%{place}") for place, node in enumerate([*program.inputs, *program.nodes])}


def _details(node: Node) -> list[str]:
    through = [f"through={'.'.join(op.name for op, _ in node.path)}"] if node.path else []
    return [f"{name}={value}" for name, value in node.attributes.items()] + through


def listing(title: str, program: Program, names: Mapping[str, Node]) -> str:
    labels = _labels(program, names)
    lines = [f"graph {title}({', '.join(f'{labels[node]}: {spec(node)}' for node in program.inputs)}):"]
    for node in program.nodes:
        where = f"  # {os.path.basename(node.line[0])}:{node.line[1]}" if node.line else ""
        arguments = ", ".join([*(labels[each] for each in node.inputs), *_details(node)])
        lines.append(f"    {labels[node]}: {spec(node)} = {node.op.name}({arguments}){where}")
    return "\n".join([*lines, f"    return {', '.join(labels[node] for node in program.outputs)}"])


def dot(title: str, program: Program, names: Mapping[str, Node]) -> str:
    labels, places = _labels(program, names), {node: n for n, node in enumerate([*program.inputs, *program.nodes])}
    quoted = functools.partial(json.dumps, ensure_ascii=False)
    lines = [f"digraph {quoted(title)} {{"]
    for node, place in places.items():
        label = "\n".join([f"{labels[node]} = {node.op.name}", *_details(node), spec(node)])
        look = "shape=ellipse" if not node.inputs else "shape=box" + ", peripheries=2" * (node in program.outputs)
        lines.append(f"  n{place} [label={quoted(label)}, {look}];")
        lines += [f"  n{places[each]} -> n{place};" for each in node.inputs]
    return "\n".join([*lines, "}"])


def launches(schedule: Schedule) -> str:
    lines = []
    for step in schedule.steps:
        if isinstance(step, Launch):
            line = f", reducing loop {step.row[0]}" if step.row else ""
            line += f" and bands of loop {step.band[0]}" if step.band else ""
            lines.append(f"kernel over {list(step.shape)}{line}: {', '.join(step.ops) or 'copy'}")
        elif isinstance(step, Call):
            lines.append(f"{step.op.name} -> {_listed(each.slot for each in step.writes)}")
    return "\n".join(lines)
