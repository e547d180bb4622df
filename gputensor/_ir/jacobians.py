"""Whole Jacobians. The function runs once, on values, and its pullback is mapped over a batch of units."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from .._api.manipulation import stack
from .._autodiff.nodes import TapeNode
from .._autodiff.tape import Tape
from .._autodiff.transforms import as_tensor, chosen_places, grad, linearised
from .._autodiff.transposing import transposed
from .._core import containers, dtypes
from .._core.containers import P, Tree
from .._core.errors import TracingError
from .._core.op import Selection
from .._core.shapes import Spec
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic, indexing, views
from .vmap import run_on_all, traced_on_one

_AT_ONCE = 1 << 22  # elements of the largest value in a batch
_UNITS = Selection.ELEMENTS  # each row or column of a Jacobian selects one element


def _pushforward(
    name: str, value: Tree, pullback: Callable[[Tree], Tree], like: Tree, is_custom: bool
) -> Callable[[Tree], Tree]:
    results = containers.leaves(value)

    def pull(*cotangents: Tensor) -> list[Tensor]:
        given = iter(cotangents)
        filled = [next(given) if dtypes.is_inexact(y.dtype) else None for y in results]
        return containers.leaves(pullback(containers.refilled(value, filled)))

    forward = transposed(name, pull, [y for y in results if dtypes.is_inexact(y.dtype)], is_custom)

    def push(tangents: Tree) -> Tree:
        given: list[Tensor | None] = []
        containers.map_leaves(lambda _, tangent: given.append(tangent), like, tangents)
        found = iter(forward(given, _UNITS))
        return containers.refilled(
            value, [next(found) if dtypes.is_inexact(y.dtype) else TapeNode(y).zeros() for y in results]
        )

    return push


def _for_each_unit(linear: Callable[[Tensor], list[Tensor]], source: TapeNode) -> list[Tensor]:
    """What it gives for a unit in each element of its argument, along a new first axis."""
    size = math.prod(source.shape)

    def units(start: int, stop: int) -> Tensor:
        ones = (basic.counting(stop - start, source.device) + start)[:, None] == basic.counting(size, source.device)
        return views.reshaped(basic.cast(ones, source.dtype), (stop - start, *source.shape))

    try:
        traced = traced_on_one(lambda given: linear(*given), [units(0, 1)])
    except TracingError:
        traced = None
    if traced is None or traced.written:  # a custom pullback reads values, or keeps state
        return [stack(each) for each in zip(*[linear(units(place, place + 1)[0, ...]) for place in range(size)])]
    mapped = {traced.program.inputs[0]}
    for node in traced.program.nodes:
        mapped.update([node] * (not mapped.isdisjoint(node.inputs)))
    largest = max(math.prod(x.shape) for x in mapped if isinstance(x.spec, Spec))
    step = max(_AT_ONCE // largest, 1) if type(largest) is int else size
    parts = []
    for start in range(0, size, step) if step is not size else [0]:
        batch = units(start, size if step is size else min(start + step, size))
        parts.append([each.spread(batch.shape[0]) for each in run_on_all(traced, [batch])])
    return [indexing.concat(*each, axis=0) for each in zip(*parts)]


def _responses(
    linear: Callable[[Tree], Tree], like: Tree, sources: list[TapeNode], targets: list[TapeNode]
) -> list[list[Tensor]]:
    """For each source and target, what a unit in each of the source's elements gives, along new first axes."""

    def responses(source: TapeNode) -> list[Tensor]:
        if not dtypes.is_inexact(source.dtype) or any(same(size, 0) for size in source.shape):
            return [basic.filled(0, source.shape + each.shape, each.dtype, each.device) for each in targets]

        def alone(unit: Tensor) -> Tree:
            return containers.refilled(like, [unit if each is source else None for each in sources])

        found = _for_each_unit(lambda unit: containers.leaves(linear(alone(unit))), source)
        return [views.reshaped(x, source.shape + target.shape) for x, target in zip(found, targets)]

    return [*map(responses, sources)]


def _jacobian(name: str, f: Callable[..., Tree], argnums: int | Sequence[int], has_aux: bool) -> Callable[..., Tree]:
    @functools.wraps(f)
    def call(*args: Tree, **kwargs: Tree) -> Tree:
        places = chosen_places(name, argnums, len(args))
        as_input = functools.partial(as_tensor, name, "the arguments to differentiate")
        arguments = [containers.map_leaves(as_input, each) if n in places else each for n, each in enumerate(args)]
        chosen = tuple(arguments[place] for place in places)
        if any(x.dtype.kind == "c" for x in containers.leaves(chosen)):
            raise TypeError(
                f"{name}: a complex argument has no single Jacobian; split it into parts, or use jvp or vjp"
            )
        value, pullback, aux = linearised(name, f, arguments, kwargs, places, has_aux, _UNITS, tape := Tape())
        xs, ys = containers.leaves(chosen), containers.leaves(value)
        inputs, outputs = [TapeNode(x) for x in xs], [TapeNode(y) for y in ys]
        prefers_rows = tape.has_custom or sum(y.size for y in ys) <= sum(x.size for x in xs)
        if prefers_rows and all(y.dtype.kind != "c" for y in ys):
            blocks = _responses(pullback, value, outputs, inputs)
        else:
            columns = _responses(_pushforward(name, value, pullback, chosen, tape.has_custom), chosen, inputs, outputs)
            blocks = [[_inputs_last(column[row], x.ndim) for column, x in zip(columns, xs)] for row in range(len(ys))]
        rows = []
        for row, y in zip(blocks, ys):
            # The same dtype whichever way it was computed.
            typed = [basic.cast(block, dtypes.promote(x.dtype, y.dtype)) for block, x in zip(row, xs)]
            for block in typed:
                block._mark_scalar()
            filled = containers.refilled(chosen, typed)
            rows.append(filled if isinstance(argnums, Sequence) else filled[0])
        result = containers.refilled(value, rows)
        return (result, aux) if has_aux else result

    return call


def _inputs_last(block: Tensor, count: int) -> Tensor:
    return basic.copy(views.permute_dims(block, axes=(*range(count, block.ndim), *range(count))))


def jacobian(f: Callable[P, Tree], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[P, Tree]:
    """The function that returns every derivative of `f`, in a tensor of shape `value.shape + argument.shape`.

    For containers, each leaf of the value becomes a container like the argument. It makes one pass, with an
    example for each element of the value or of the argument, whichever has fewer. The other parameters
    are those of `grad`.
    """
    return _jacobian("jacobian", f, argnums, has_aux)


def hessian(f: Callable[P, Tree], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[P, Tree]:
    """The Jacobian of the gradient of `f`, whose value must be one real number."""
    return _jacobian("hessian", grad(f, argnums, has_aux), argnums, has_aux)
