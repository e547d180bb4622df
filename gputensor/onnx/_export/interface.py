"""A graph's inputs, weights and outputs, as those of an ONNX model."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Sequence

import numpy as np

from ..._core import containers, dtypes
from ..._core.dtypes import HostArray
from ..._core.shapes import Spec
from ..._core.symbolic import Symbol, SymNumber, free_symbols, same
from ..._core.tensor import Tensor
from ..._ir.traced import Result
from ..._jit.graph import Graph, leaf_names
from . import arrays, programs, scalars
from .builder import Builder, Parts, Wire


def _outer(b: Builder, spec: Spec, name: str) -> Wire:
    """Runtimes have no complex numbers, so those come and go with a last axis for their two parts."""
    wire = b.wire((*spec.shape, *[2] * (spec.dtype.kind == "c")), dtypes.real_of(spec.dtype))
    b.names[wire.number] = name
    return wire


def _inner(b: Builder, wire: Wire, spec: Spec) -> Parts:
    if spec.dtype.kind != "c":
        return (wire,)
    return tuple(arrays.take(b, wire, b.constant(part), len(spec.shape)) for part in (0, 1))


def _values(x: Tensor) -> HostArray:
    array = x.numpy()
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _bind_sizes(b: Builder) -> None:
    """Takes each open size from the first input that has it, and checks the others, which ONNX would broadcast."""
    measured = [
        (x, n, arrays.take(b, b.op("Shape", x, shape=(x.ndim,), dtype=dtypes.int64), b.constant(axis), 0))
        for x in b.blocks[0].inputs
        for axis, n in enumerate(x.shape)
        if isinstance(n, Symbol)
    ]
    for _, n, actual in measured:
        if same(n, Symbol(repr(n))):
            b.sizes.setdefault(repr(n), actual)
    for x, n, actual in measured:
        if all(name in b.sizes for name in free_symbols(n)) and (wanted := arrays.size(b, n)) is not actual:
            failed = scalars.apply(b, lambda a, b: a != b, actual, wanted)
            b.check(failed, f"{b.names[x.number]} must have shape {x.shape}, with the sizes of the other inputs")


def _output_names(graph: Graph) -> list[str]:
    outline = containers.map_leaves(lambda x: 0 if type(x) is Result else x, graph._traced.outline, stop=Result)
    names: list[str] = containers.leaves(leaf_names(outline, "" if isinstance(outline, dict) else "output"))
    for name, leaf in zip(names, containers.leaves(outline)):
        if not isinstance(leaf, (int, float, complex, np.number, np.bool_, SymNumber)):
            raise TypeError(f"onnx.save: the result {name} is a {type(leaf).__name__}; return only tensors and numbers")
    return [name or "output" for name in names]


def _unused(name: str, taken: Container[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _input_names(graph: Graph, results: Sequence[str]) -> list[str]:
    """Of the arguments, and then of the captured tensors."""
    known, taken = {id(x): name for name, x in graph.weights.items()}, {*results, *graph.names}
    captured = [known.get(id(x)) or _unused(f"weight{n}", taken) for n, x in enumerate(graph._traced.captured)]
    return [*containers.leaves(leaf_names(graph._arguments)), *captured]


def _finish(b: Builder, outputs: Sequence[tuple[str, Parts]], taken: set[str]) -> None:
    joined = [arrays.stack(b, x) if x[1:] else x[0] for _, x in outputs]
    if b.blocks[0].checks:  # an output must need them, and the smallest is the cheapest to copy
        sizes = [math.prod(n if type(n) is int else 64 for n in x.shape) for x in joined]
        place = min(range(len(joined)), key=lambda n: (outputs[n][0] in taken, sizes[n]))
        joined[place] = arrays.take(b, arrays.reshape(b, joined[place], (1, *joined[place].shape)), b.checked(), 0)
    for (name, _), x in zip(outputs, joined):
        if name in taken and b.names.get(x.number) != name:
            name = _unused(name, {*taken, *dict(outputs)})
        b.blocks[0].outputs.append(b.named(x, name))
        taken.add(name)


def build(b: Builder, graph: Graph) -> None:
    """Fills the main block with what a call of the graph computes."""
    traced, results = graph._traced, _output_names(graph)
    names, specs = _input_names(graph, results), [node.spec for node in traced.program.inputs]
    wires, count = [_outer(b, *pair) for pair in zip(specs, names, strict=True)], len(names) - len(traced.captured)
    # An initializer that is also an input is that input's default.
    b.blocks[0].inputs = [wire for place, wire in enumerate(wires) if place < count or place in traced.written]
    b.weights = [(wire, functools.partial(_values, x)) for wire, x in zip(wires[count:], traced.captured)]
    _bind_sizes(b)
    if unbound := [each for each in traced.free_symbols() if each not in b.sizes]:
        raise ValueError(f"onnx.save: no input of {graph.name} gives the value of {unbound[0]}")
    outcome = programs.write(b, traced, [_inner(b, *pair) for pair in zip(wires, specs)], programs.own_sizes(b))
    outputs = [*zip(results, outcome.results), *((f"{names[n]}.updated", x) for n, x in outcome.written.items())]
    if not outputs:
        raise ValueError(f"onnx.save: {graph.name} returns no tensor and writes to none, and a model needs an output")
    _finish(b, outputs, set(names))
