"""What ops take for granted, since public functions see to it: their operands' dtypes, and sound attributes.

Inputs and attributes mean the same in every op that has them, so the rules go by name.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core import dtypes, shapes
from .._core.deferred import Symbol
from .._core.op import OPS, Attributes, Elementwise, Op, Reduction, View
from .._core.scalar import Fault
from .._core.shapes import Spec

_LARGEST = 1 << 62
_OWN_DTYPES = dict.fromkeys(("condition", "ok", "undefined", "mask"), dtypes.bool_)
_OWN_DTYPES |= {"*indices": dtypes.int64, "counts": dtypes.int64, "bits": dtypes.uint8}


def _is_size(size: Any) -> bool:
    return type(size) is Symbol or (type(size) is int and 0 <= size < _LARGEST)


def is_shape(shape: Any) -> bool:
    return type(shape) is tuple and len(shape) <= shapes.MAX_DIMENSIONS and all(map(_is_size, shape))


def _is_axis(axis: Any, op: Op, inputs: Sequence[Spec]) -> bool:
    taken = len(inputs) - len(op.inputs) + 1 if op.inputs[-1] == "*indices" else 1
    return type(axis) is int and 0 <= axis <= len(inputs[0].shape) - taken


def _are_axes(axes: Any, op: Op, inputs: Sequence[Spec]) -> bool:
    if type(axes) is not tuple or not all(_is_axis(axis, op, inputs) for axis in axes) or len(set(axes)) < len(axes):
        return False
    if isinstance(op, Reduction):
        return list(axes) == sorted(axes) and (op.simple or len(axes) == 1)
    return not isinstance(op, View) or len(axes) == len(inputs[0].shape)


def _is_key(key: Any, op: Op, inputs: Sequence[Spec]) -> bool:
    if not isinstance(op, View):  # it names one element
        return type(key) is tuple and [type(entry) for entry in key] == [int] * len(inputs[0].shape)
    ends = [
        end for entry in key for end in ((entry.start, entry.stop, entry.step) if type(entry) is slice else (entry,))
    ]
    return type(key) is tuple and all(end is None or type(end) in (int, Symbol) for end in ends)


def _combines(name: Any, op: Op, inputs: Sequence[Spec]) -> bool:
    other, dtype = OPS.get(name) if type(name) is str else None, inputs[0].dtype
    if not isinstance(other, Elementwise):
        return name is None
    return (
        isinstance(other.numpy, np.ufunc)
        and len(other.inputs) == 2
        and other.domain[dtype] == other.result(dtype) == dtype
    )


def _one_of(*choices: Any) -> Callable[..., bool]:
    return lambda value, *_: any(type(value) is type(choice) and value == choice for choice in choices)


_RULES: dict[str, Callable[..., bool]] = {
    "shape": lambda shape, *_: is_shape(shape),
    "size": lambda size, *_: _is_size(size),
    "dtype": lambda dtype, *_: isinstance(dtype, np.dtype),
    "axis": _is_axis,
    "axes": _are_axes,
    "key": _is_key,
    "combine": _combines,
    "order": lambda order, *_: type(order) is int and 0 <= order <= 100,
    "fault": lambda fault, *_: type(fault) is Fault,
    "name": lambda name, *_: type(name) is str,
    "side": _one_of("left", "right"),
    "norm": _one_of("backward", "ortho", "forward"),
    "mode": _one_of("reduced", "complete", "r", "raw"),
    **dict.fromkeys(
        ("unique", "imaginary", "inverse", "vectors", "full", "endpoint", "relu", "tf32"), _one_of(False, True)
    ),
}


def check(op: Op, inputs: Sequence[Spec], attributes: Attributes) -> None:
    """Raises `ValueError` or `TypeError` unless the op can be given these."""
    names, variadic = op.inputs, op.inputs[-1][0] == "*"
    if len(inputs) != len(names) and not (variadic and len(inputs) > len(names)):
        raise TypeError(f"{op.name} takes the inputs {list(names)}, and has {len(inputs)} inputs")
    if attributes.keys() != set(op.attributes):
        raise TypeError(f"{op.name} takes the attributes {list(op.attributes)}, not {list(attributes)}")
    if not all(isinstance(spec, Spec) for spec in inputs):
        raise TypeError(f"{op.name}: an input is not one tensor")
    if op.library is not None or (op.crosses_devices and "combine" not in attributes):
        return  # their shape rules do the checking
    for name, value in attributes.items():
        if not _RULES[name](value, op, inputs):
            raise ValueError(f"{op.name}: {name} cannot be {value!r:.100}")
    common = next((spec.dtype for name, spec in zip(names, inputs) if name not in _OWN_DTYPES), None)
    for place, spec in enumerate(inputs):
        name = names[min(place, len(names) - 1)]
        if spec.dtype != (wanted := _OWN_DTYPES.get(name, common)):
            raise TypeError(f"{op.name}: {name.lstrip('*')} must be {wanted}, not {spec.dtype}")
    if common is not None and op.domain[common] != common:
        raise TypeError(f"{op.name} is not defined for {common}")
