"""`vmap`: a function is traced on one example, and its program is run on all of them at once."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from .._api.conversion import asarray
from .._api.generator import holding_draws, locks_for
from .._api.operands import device_of
from .._autodiff.transforms import as_tensor, with_tensors
from .._core import containers, shapes
from .._core.containers import P, Tree
from .._core.dispatch import active_transforms
from .._core.shapes import Spec
from .._core.symbolic import same, tracing_error
from .._core.tensor import READ_ONLY, SCALAR, Tensor
from .._ops import basic, folds, views
from .._ops.batching import Batch
from . import batching
from .aliasing import overlaps_among
from .folding import runs_once
from .traced import Result, Traced
from .tracing import Trace, trace_function


def _axes_of(role: str, axes: Tree, tree: Tree, stop: type | tuple[type, ...] = ()) -> Iterator[int | None]:
    """One for each leaf, from a container that may end sooner than the tree."""
    if axes is None or (own := containers.children(axes)) is None:
        if axes is not None and not hasattr(axes, "__index__"):
            raise TypeError(f"vmap: {role} holds integers and None, not {axes!r}")
        yield from [None if axes is None else operator.index(axes)] * len(containers.leaves(tree, stop))
    elif (parts := containers.children(tree, stop)) is None or parts.keys() != own.keys():
        found = f"a {'tensor' if isinstance(tree, Result) else type(tree).__name__}"
        raise ValueError(
            f"vmap: {role} has the entries {list(own)}, for {found}{f' with {list(parts)}' if parts else ''}"
        )
    else:
        for key, part in parts.items():
            yield from _axes_of(role, own[key], part, stop)


def _examples_first(leaf: object, axis: int) -> Tensor:
    if not isinstance(leaf, (Tensor, np.ndarray)) or not leaf.ndim:
        found = "0-d tensor" if hasattr(leaf, "ndim") else type(leaf).__name__
        raise ValueError(f"vmap: a {found} has no axis to map over; give None for it in in_axes")
    return views.moved(asarray(leaf), shapes.as_axis("vmap", axis, leaf.ndim), 0)


def traced_on_one(f: Callable[[list[Tensor]], Tree], mapped: Sequence[Tensor]) -> Traced:
    """As a function of one example of each of these tensors."""
    around = [*active_transforms()]

    def prepare(trace: Trace) -> Callable[[], Tree]:
        def example(x: Tensor) -> Tensor:
            flags = x._traits & READ_ONLY | SCALAR * (x.ndim == 1)
            return trace.argument(Spec(x.shape[1:], x.dtype), x.device, flags, x._array.strides[1:])

        runs_once(trace, around)
        examples = [*map(example, mapped)]
        return lambda: f(examples)

    return trace_function(prepare)


def run_on_all(traced: Traced, mapped: Sequence[Tensor]) -> list[Batch]:
    """The tensors that it returns. It makes the function's writes."""
    size, tensors = mapped[0].shape[0], [*mapped, *traced.captured]
    counters = [place for place in traced.written if place >= len(mapped)]
    if not all(locks_for([tensors[place]]) for place in counters):
        raise tracing_error(
            "vmap: every example would write to one tensor, which is not mapped",
            "Make it inside the function, map it too, or return the values",
        )
    if traced.written and overlaps_among(tensors, traced.written)(tensors):
        raise tracing_error("vmap: the function writes to an argument that it also sees another way", "Pass a copy")

    def run() -> list[Batch]:
        inputs = [Batch(x, place < len(mapped)) for place, x in enumerate(tensors)]
        for place in counters:  # which makes each example's draws its own
            inputs[place] = Batch(basic.copy(tensors[place])[None].repeat(size), True)
        results, after = batching.run(traced, inputs, size, batching.unresolved(traced.free_symbols()))
        results = [
            Batch(basic.copy(x), is_mapped) if traced.written else Batch(x, is_mapped) for x, is_mapped in results
        ]
        for place in () if same(size, 0) else traced.written:
            final = after[place].spread(size)
            basic.assign(
                tensors[place], folds.largest(final, axes=(0,), dtype=final.dtype) if place in counters else final
            )
        return results

    return holding_draws(tensors, run)


def _mapped_call(f: Callable[..., Tree], in_axes: Tree, out_axes: Tree, args: Tree, kwargs: Mapping[str, Tree]) -> Tree:
    leaves = containers.leaves(args)
    axes = [*_axes_of("in_axes", in_axes, args)]
    mapped = [_examples_first(leaf, axis) for leaf, axis in zip(leaves, axes) if axis is not None]
    if not mapped:
        raise ValueError("vmap: no positional argument has an axis to map over")
    if any(x.shape[0] != mapped[0].shape[0] for x in mapped):
        raise ValueError(f"vmap: the mapped axes must have one length, not {[x.shape[0] for x in mapped]}")
    whole = [isinstance(in_axes, (tuple, list)) and in_axes[place] is None for place in range(len(args))]

    def on_one(examples: list[Tensor]) -> Tree:
        remaining = iter(examples)
        given = containers.refilled(args, [x if axis is None else next(remaining) for x, axis in zip(leaves, axes)])
        given = [with_tensors(old if is_whole else new) for old, new, is_whole in zip(args, given, whole)]
        found = f(*given, **{name: with_tensors(each) for name, each in kwargs.items()})
        return containers.map_leaves(functools.partial(_as_result, device_of(*mapped)), found)

    traced, size, seen = traced_on_one(on_one, mapped), mapped[0].shape[0], set[int]()

    def placed(x: Batch, axis: int | None) -> Tensor:
        if axis is None and x.is_mapped:
            raise ValueError("vmap: out_axes is None for a result that differs between the examples")
        y = x.tensor if axis is None else x.spread(size)
        y = y if axis is None else views.moved(y, 0, shapes.as_axis("vmap", axis, y.ndim))
        is_shared = id(y._root) in seen or y._is_read_only or not y._device._backend.is_local or not _is_dense(y)
        seen.add(id(y._root))
        return basic.copy(y)._mark_scalar(x.tensor._is_scalar) if is_shared or y._is_constant else y

    seen.update(id(x._root) for x in (*mapped, *traced.captured))
    results = map(placed, run_on_all(traced, mapped), _axes_of("out_axes", out_axes, traced.outline, Result))
    return containers.map_leaves(lambda _: next(results), traced.outline, stop=Result)


def _is_dense(x: Tensor) -> bool:
    return x._link is None or all(link.op is views.reshape for link in x._views())


def _as_result(device: object, leaf: object) -> Tensor:
    x = as_tensor("vmap", "the function's results", leaf)
    return x if x is leaf else x.to_device(device)  # type: ignore[arg-type]


def vmap(f: Callable[P, Tree], in_axes: Tree = 0, out_axes: Tree = 0) -> Callable[P, Tree]:
    """The function that runs `f` on each example of a batch, and stacks the results. Each op runs once for them all.

    `f` cannot read an example's values, so it branches on them with `where`, `cond` and `while_loop`. Each
    example gets its own random draws.

    Args:
        in_axes: The axis along which the examples lie, or None for an argument that they all share. A tuple has one
            entry for each positional argument, which may be a container like that argument. Keywords are shared.
        out_axes: Where the examples' axis goes in each result, in the same form.
    """
    if not callable(f):
        raise TypeError(f"vmap: expected a function, got {type(f).__name__}")

    @functools.wraps(f)
    def mapped(*args: Tree, **kwargs: Tree) -> Tree:
        return _mapped_call(f, in_axes, out_axes, args, kwargs)

    return mapped
