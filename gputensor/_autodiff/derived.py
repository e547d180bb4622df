"""Forward mode and whole Jacobians, all made from pullbacks."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from .._api.manipulation import stack
from .._core import containers, dtypes
from .._core.containers import P, Tree
from .._core.fp_errors import quietly
from .._core.op import Selection
from .._core.tensor import Tensor
from .._ops import basic, views
from .nodes import TapeNode
from .transforms import as_tensor, chosen_places, grad, linearised

_UNITS = Selection.ELEMENTS  # each row or column of a Jacobian selects one element


def _pushforward(
    name: str, value: Tree, pullback: Callable[[Tree], Tree], selection: Selection
) -> Callable[[Tree], Tree]:
    """A pullback is linear, so its own pullback, taken anywhere, is the function's derivative going forward."""
    results = containers.leaves(value)

    def pull(*cotangents: Tensor) -> Tree:
        given = iter(cotangents)
        return pullback(
            containers.refilled(value, [next(given) if dtypes.is_inexact(y.dtype) else None for y in results])
        )

    # Not at zeros, which would look like values that nothing selected.
    ones = [basic.filled(1, y.shape, y.dtype, y.device) for y in results if dtypes.is_inexact(y.dtype)]
    with quietly():
        transposed = linearised(name, pull, ones, {}, range(len(ones)), False, selection)[1]

    def push(tangents: Tree) -> Tree:
        found = iter(transposed(tangents))
        return containers.refilled(
            value, [next(found) if dtypes.is_inexact(y.dtype) else TapeNode(y).zeros() for y in results]
        )

    return push


def jvp(f: Callable[..., Tree], primals: Sequence[Tree], tangents: Sequence[Tree]) -> tuple[Tree, Tree]:
    """The value of `f(*primals)`, and its derivative in the direction of `tangents`, which are like the primals."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp: primals and tangents must be tuples or lists, with one entry for each argument")
    value, pullback, _ = linearised("jvp", f, primals, {}, range(len(primals)), False)
    return value, _pushforward("jvp", value, pullback, Selection.ALL)(tuple(tangents))


def _responses(
    linear: Callable[[Tree], Tree], like: Tree, sources: list[TapeNode], targets: list[TapeNode]
) -> list[list[Tensor]]:
    """For each source and target, what a unit in each of the source's elements gives, along a new first axis."""
    blocks = []
    for source in sources:
        found = []
        for index in range(math.prod(source.shape) if dtypes.is_inexact(source.dtype) else 0):
            unit = source.zeros()
            views.reshape(unit, shape=(unit.size,))[index] = 1
            found.append(
                containers.leaves(
                    linear(containers.refilled(like, [unit if each is source else None for each in sources]))
                )
            )
        blocks.append(
            [
                views.reshaped(stack([each[place] for each in found]), source.shape + target.shape)
                if found
                else basic.filled(0, source.shape + target.shape, target.dtype, target.device)
                for place, target in enumerate(targets)
            ]
        )
    return blocks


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
        value, pullback, aux = linearised(name, f, arguments, kwargs, places, has_aux, _UNITS)
        xs, ys = containers.leaves(chosen), containers.leaves(value)
        inputs, outputs = [TapeNode(x) for x in xs], [TapeNode(y) for y in ys]
        if sum(y.size for y in ys) <= sum(x.size for x in xs) and all(y.dtype.kind != "c" for y in ys):
            blocks = _responses(pullback, value, outputs, inputs)
        else:
            columns = _responses(_pushforward(name, value, pullback, _UNITS), chosen, inputs, outputs)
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

    For containers, each leaf of the value becomes a container like the argument. It takes one pass for each
    element of the value or of the argument, whichever has fewer. The other parameters are those of `grad`.
    """
    return _jacobian("jacobian", f, argnums, has_aux)


def hessian(f: Callable[P, Tree], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[P, Tree]:
    """The Jacobian of the gradient of `f`, whose value must be one real number."""
    return _jacobian("hessian", grad(f, argnums, has_aux), argnums, has_aux)
