"""What the primitives say of themselves."""

from __future__ import annotations

import dataclasses
import difflib
from typing import Any

from .._core import dtypes
from .._core.dtypes import DType
from .._core.op import Composite, Op
from .._core.shapes import Shaped
from .._jit.specs import TensorSpec, open_spec, public_spec
from .._ops import everything


@dataclasses.dataclass(frozen=True)
class Description:
    name: str
    doc: str
    inputs: tuple[str, ...]  # one that starts with * is any number of tensors
    attributes: tuple[str, ...]
    dtypes: tuple[DType, ...]
    gradient: bool
    devices: tuple[str, ...]
    library: str | None  # None for a built-in op


def _find(function: str, name: str) -> Op:
    if name not in (ops := everything()):
        near = difflib.get_close_matches(str(name), ops, 1)
        raise KeyError(f"{function}: there is no op named {name!r}" + (f"; did you mean {near[0]!r}?" if near else ""))
    return ops[name]


def names() -> list[str]:
    """The names of all ops, users' included, in order. Every other function is made of these."""
    return sorted(everything())


def describe(name: str) -> Description:
    """An op's `doc`, `inputs`, `attributes`, `dtypes`, `devices` and `library`, and whether it has a `gradient`."""
    op = _find("describe", name)
    ordered = (*dtypes.STANDARD[:-4], dtypes.float16, dtypes.bfloat16(), *dtypes.STANDARD[-4:])
    taken = tuple(dtype for dtype in ordered if op.domain[dtype] is dtype)
    has_rule = any(op.gradient) if isinstance(op.gradient, tuple) else callable(op.gradient)
    gradient = has_rule or isinstance(op, Composite)
    return Description(op.name, op.doc, op.inputs, tuple(op.attributes), taken, gradient, op.devices, op.library)


def infer(name: str, /, *specs: TensorSpec | Shaped, **attributes: Any) -> TensorSpec | tuple[TensorSpec, ...] | None:
    """The `TensorSpec` of an op's result, a tuple of them if it has several, or None if it writes in place.

    The specs are `TensorSpec`s or example tensors. What the op would refuse is an error here too.
    """
    op = _find("infer", name)
    if wrong := [spec for spec in specs if not hasattr(spec, "dtype")]:
        raise TypeError(f"infer: expected a TensorSpec or an example tensor, got {type(wrong[0]).__name__}")
    inputs = [open_spec(spec) for spec in specs]
    attributes = {key: tuple(each) if isinstance(each, list) else each for key, each in attributes.items()}
    if "dtype" in attributes and op.library is None:
        attributes["dtype"] = dtypes.as_dtype(attributes["dtype"])
    op.check(inputs, attributes)
    try:
        found = op.infer(*inputs, **attributes)
    except ValueError:  # sizes that are not known may well be equal
        same = [TensorSpec(["?" if size is None else size for size in spec.shape], spec.dtype) for spec in specs]
        found = op.infer(*map(open_spec, same), **attributes)
    if found is None:
        return None
    return public_spec(found) if hasattr(found, "dtype") else tuple(map(public_spec, found))
