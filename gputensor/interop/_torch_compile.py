"""A call as `torch.compile` reads it: the tensors go to the op, and all else is a constant that it guards.

Dynamo reads this file's functions, except the `_constant` ones, which it runs once while compiling. It cannot read
`containers`, so trees are taken apart and put together here.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

from .._core import containers, fields
from .._core.containers import Tree
from .._core.tensor import Tensor
from . import _torch_func  # noqa: F401 - registers the op's rules
from ._calls import FlatCall, our_call
from ._torch_op import AS, Callee, call_directly, kept_for_graphs, named, op

if TYPE_CHECKING:
    from ._bridges import Wrapper

F = TypeVar("F", bound=Callable[..., object])
# A tree as nested tuples of constants: ("tensor",), ("value", it), ("object", key), or ("node", type, keys, parts).
Form = tuple[Any, ...]

_LITERALS = (type(None), type(...), complex, str, bytes, torch.dtype, torch.device)


class _Kept:
    """What compiled graphs refer to, as attributes. Dynamo would copy a dict, and cannot guard a constant's parts."""


_kept = _Kept()


class _Slot:
    """Where a tensor goes."""


def _constant(f: F) -> F:
    """`torch.compiler.assume_constant_result`, which would take seconds to import Dynamo."""
    f._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return f


@_constant
def _needs_one_graph() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._dynamo.utils import _get_error_on_graph_break

    if torch.onnx.is_in_onnx_export():
        return False  # which would get as far as the op, and then not say why it fails
    reader = InstructionTranslator.current_tx()
    return bool(reader.one_graph or reader.export or _get_error_on_graph_break())


@_constant
def _field_names(kind: type) -> tuple[str, ...] | None:
    layout = fields.layout_of(kind)
    return None if layout is None else layout.names


@_constant
def _takes_parts(kind: type) -> bool:
    return kind is slice or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def _keep(value: object) -> str:
    setattr(_kept, key := f"at_{id(value)}", value)
    return key


@_constant
def _key_of(value: object, identity: int) -> str | None:
    """None for an object that exists only in the compiled code, since Dynamo then hands us a stand-in."""
    return _keep(value) if id(value) == identity else None


@_constant
def _was_changed(holder: object) -> bool:
    """Whether the compiled code has stored to this object or function, or to one that it is bound to or closes over.

    Dynamo makes such a store only after the graph has run.
    """
    from torch._dynamo.symbolic_convert import InstructionTranslator

    reached = [holder, inspect.unwrap(holder)] if callable(holder) else [holder]
    reached.append(getattr(reached[-1], "__self__", None))
    for cell in getattr(reached[-2], "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # it is empty
            reached += [cell, cell.cell_contents]
    effects = InstructionTranslator.current_tx().output.side_effects
    return any(each in effects and effects.is_modified(effects[each]) for each in reached)


def _refuse_changed(holder: object) -> None:
    if _was_changed(holder):
        torch._dynamo.graph_break(
            msg=f"{AS}: the compiled function changes an object that the wrapped one can read, and PyTorch would make "
            "that change too late. Change it outside, or pass just the values that are needed as arguments"
        )


def refuse_unread(what: str) -> None:
    """Breaks the graph, which `fullgraph=True` reports as an error with this message."""
    torch._dynamo.graph_break(msg=f"{AS}: {what} was made inside the compiled function. Make it outside")


def _parts(tree: Tree) -> dict[Any, Tree] | None:
    if isinstance(tree, (tuple, list)):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, slice):
        return dict(enumerate((tree.start, tree.stop, tree.step)))
    if (names := _field_names(type(tree))) is None:
        return None
    return {name: getattr(tree, name) for name in (*names, *getattr(tree, "__dict__", ()))}


def _form(tree: Tree, is_array: Callable[[Tree], bool], arrays: list[Tree]) -> Form:
    if is_array(tree):
        arrays.append(tree)
        return ("tensor",)
    if type(tree) in (bool, int, float):
        return "value", torch.fx.experimental.symbolic_shapes.guard_scalar(tree)
    if type(tree) in _LITERALS:
        return "value", tree
    if (parts := _parts(tree)) is None:
        if (key := _key_of(tree, id(tree))) is None:  # id() makes Dynamo guard on this very object
            refuse_unread("an argument that is no tensor, number or container")
        _refuse_changed(tree)
        return "object", key
    return "node", type(tree), tuple(parts), tuple(_form(each, is_array, arrays) for each in parts.values())


def _tree(form: Form, arrays: Iterator[object]) -> Tree:
    if form[0] == "tensor":
        return next(arrays)
    if form[0] != "node":
        return form[1] if form[0] == "value" else getattr(_kept, form[1])
    _, kind, keys, parts = form
    values = [_tree(each, arrays) for each in parts]
    if _takes_parts(kind):
        return kind(*values)
    if issubclass(kind, (tuple, list)):
        return kind(values)
    if issubclass(kind, dict):
        found = kind()
        found.update(zip(keys, values))
        return found
    instance = object.__new__(kind)
    for key, value in zip(keys, values):
        object.__setattr__(instance, key, value)
    return instance


@_constant
def _registered(wrapper: Wrapper, form: Form, count: int) -> str:
    def f(*tensors: Tensor) -> Tree:
        args, kwargs = _tree(form, iter(tensors))
        return wrapper.__wrapped__(*args, **kwargs)

    return kept_for_graphs(Callee(our_call(AS, f, ((_Slot(),) * count, {}), _Slot))).name


@_constant
def _results_key(name: str) -> str:
    """The key of the results' form, which is known once Dynamo has run the op on fake tensors."""
    call = named(name).f
    assert isinstance(call, FlatCall)
    outline = containers.map_leaves(lambda _: _Slot(), call.outline)
    return _keep(_form(outline, lambda leaf: isinstance(leaf, _Slot), []))


def call(wrapper: Wrapper, arguments: Tree) -> Tree:
    # Where the graph may break, it does: a direct call keeps its tape, and `f` may be random or select by a mask.
    if not (torch.compiler.is_dynamo_compiling() and _needs_one_graph()):
        return call_directly(wrapper.__wrapped__, arguments)
    _refuse_changed(wrapper)
    arrays: list[Tree] = []
    form = _form(arguments, lambda leaf: isinstance(leaf, (torch.Tensor, np.ndarray)), arrays)
    gpus = [x.device for x in arrays if isinstance(x, torch.Tensor) and x.is_cuda]
    inputs = [x if isinstance(x, torch.Tensor) else torch.from_numpy(x).to(gpus[0] if gpus else "cpu") for x in arrays]
    name = _registered(wrapper, form, len(inputs))
    outputs = op(inputs, name)
    return _tree(getattr(_kept, _results_key(name)), iter(outputs))
