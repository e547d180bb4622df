"""Checks that a branch, a loop or a gradient from a file is given the tensors that its functions were verified for."""

from __future__ import annotations

from collections.abc import Sequence

from .._core import containers, schema
from .._core.containers import Tree
from .._core.shapes import Shaped, Spec
from .._core.symbolic import resolve
from .._ir import ir
from .._ir.custom import Custom
from .._ir.subcomputations import Subcomputation, Transposed
from .._ir.traced import Result, Traced
from .._jit.control import Control
from .limits import shapes_work
from .values import expect, pick


def returned(traced: Traced) -> list[Spec]:
    """The specs of the tensors that a function returns."""
    inputs, outputs = traced.program.inputs, traced.program.outputs[: traced.count]
    return [
        ir.region(pick(inputs if leaf.from_input else outputs, leaf.place, "result").spec, leaf.path, checked=True)
        for leaf in containers.leaves(traced.outline, stop=Result)
        if type(leaf) is Result
    ]


def work(routine: Subcomputation) -> int:
    """What `check` costs for each call of this, without its parent's share."""
    if isinstance(routine, Transposed):
        return len(routine.wanted) + len(routine.given)
    bodies = [*routine.bodies, *([routine.body] if isinstance(routine, Custom) else [])]
    functions = [body.traced for body in bodies if not isinstance(body, Exception)]
    specs = [*routine.specs, *(spec for each in functions for spec in returned(each))]
    specs += [node.spec for each in functions for node in each.program.inputs]
    trees = [each.outline for each in functions] + ([routine.operands] if isinstance(routine, Control) else [])
    return shapes_work(spec.shape for spec in specs) + len(routine.free_symbols) + 2 * len(repr(trees))


def check(routine: Subcomputation, operands: Sequence[Spec], numbers: object) -> None:
    """Raises `ValueError` or `TypeError` unless the subcomputation can be called on these."""
    bindings = dict(zip(routine.free_symbols, expect(numbers, tuple, "a call's numbers"), strict=True))
    if not all(schema.shape((number,)) for symbol, number in bindings.items() if type(symbol) is str):
        raise ValueError(f"call: numbers cannot be {numbers!r:.100}")
    mismatch = ValueError(f"{routine}: its tensors are not of the shapes and dtypes that its functions need")

    def match(own: Sequence[Shaped], given: Sequence[Spec]) -> None:
        if [Spec(resolve(each.shape, bindings), each.dtype) for each in own] != list(given):
            raise mismatch

    def picked(places: Tree) -> list[Spec]:
        return [pick(operands, place, "operand") for place in containers.leaves(places)]

    if isinstance(routine, Transposed):
        count = len(routine.wanted)
        check(routine.parent, operands[:count], numbers)
        results = zip(routine.parent.infer(operands[:count], bindings), routine.given, strict=True)
        cotangents = [spec for spec, given in results if given]
        if cotangents != [*operands[count:]] or len(routine.specs) != sum(routine.wanted):
            raise mismatch
    elif isinstance(routine, Custom):
        count = len(routine.specs)
        match(routine.specs, operands[:count])
        if not isinstance(routine.body, Exception):
            match(routine.body.traced.program.inputs, [*operands[:count], *operands[count + routine.count :]])
    elif isinstance(routine, Control):
        if routine.name == "cond":
            state, arguments = picked(()), picked(routine.operands[1])
            if [spec.shape for spec in picked(routine.operands[0])] != [()]:
                raise ValueError("cond: its tensors are not led by a 0-d condition")
        elif routine.name == "checkpoint":
            state, arguments = picked(()), picked(routine.operands)
        elif routine.name == "while_loop":
            state = arguments = picked(routine.operands)
        else:
            state, xs = map(picked, routine.operands)
            arguments = [*state, *(Spec(shape[1:], dtype) for shape, dtype in xs)]
        for body, places in zip(routine.bodies, routine.captures, strict=True):
            match(body.traced.program.inputs, [*arguments, *picked(places)])
        match(returned(routine.bodies[-1].traced)[: len(state)], state)
