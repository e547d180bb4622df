"""Work on sections whose lengths the device computes. It is done on padded tensors, of which only a part counts.

Lengths that must agree are checked. Where they do not, plain Python takes over, and broadcasts or raises the error.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..._api import standard as xp
from ..._api.subscripts import value_for
from ..._core import dtypes, shapes
from ..._core.tensor import Tensor
from . import library, masks, numbers, spans
from .numbers import Computed
from .paths import is_scalar
from .reading import Reading
from .values import MISSING, Extent, Keywords, NumPyArray, Section, Unsupported, Value, kind_of

Apply: TypeAlias = Callable[[list[Value], Keywords], Value]
_SAME_SHAPE = ("zeros_like", "ones_like", "empty_like", "array")
_FILLS = dict.fromkeys(("sum", "any", "count_nonzero", "mean", "norm", "vector_norm"), 0) | {"prod": 1, "all": 1}
_EXTREMES = dict.fromkeys(("max", "amax", "argmax"), -1) | dict.fromkeys(("min", "amin", "argmin"), 1)


def length(extent: Extent) -> int | Computed:
    return extent.length if isinstance(extent.length, int) else Computed(extent.length, (0, extent.size))


def _extents(r: Reading, value: Value) -> list[Extent] | None:
    """None for what is no array and no option."""
    if type(value) is Section:
        return value.extents
    if type(value) in (Tensor, NumPyArray):
        shape = r.as_tensor(value).shape
        return [Extent(size, size) for size in shape] if all(type(size) is int for size in shape) else None
    return [] if is_scalar(value) or value is None or isinstance(value, (type, np.dtype, str)) else None


def _agreed(r: Reading, extents: Sequence[Extent], *, broadcasts: bool = True) -> Extent:
    extents = [x for x in extents if not (broadcasts and type(x.length) is int and x.length == 1)] or extents
    first = next((each for each in extents if type(each.length) is int), extents[0])
    size = min(each.size for each in extents)
    if any(type(each.length) is int and each.length != size for each in extents):
        raise Unsupported("the lengths of two arrays differ")
    for other in extents:
        if type(other.length) is Tensor and other.length is not first.length:
            with r.predicated():
                numbers.checked(
                    ok := other.length == spans.integer(first.length, other.length).to_device(other.length.device), ok
                )
    return Extent(first.length, size, all(each.is_window for each in extents))


def _padded(r: Reading, value: Value, extents: Sequence[Extent], fill: float) -> Value:
    """An operand as the library takes it. The extents are those of the result, to which it broadcasts."""
    if type(value) is not Section:
        return value
    own, device = value.extents, value.base.device
    with r.predicated():
        lined_up = zip(own, extents[len(extents) - len(own) :])
        agreed = [x if type(x.length) is int else y.on(device) for x, y in lined_up]
        found = spans.read(spans.with_extents(value, agreed), fill)
    return found if value.kind is Tensor else NumPyArray(found)


def _result(r: Reading, value: Value, extents: Sequence[Extent]) -> Value:
    if all(type(each.length) is int for each in extents):
        return value
    if type(value := r.readable(value)) not in (Tensor, NumPyArray):
        return MISSING
    x = r.as_tensor(value)
    with r.predicated():
        extents = [each.on(x.device) for each in extents]
        # Read once more, the compiler sees how much of it is wanted.
        return r.made(spans.leading(spans.read(spans.leading(x, extents, Tensor)), extents, kind_of(value)))


def _operands(r: Reading, values: Sequence[Value]) -> list[Value]:
    return [r.single(each) if type(r.narrowed(each)) is Section else r.readable(each) for each in values]


def elementwise(r: Reading, apply: Callable[[list[Value]], Value], operands: Sequence[Value]) -> Value:
    """MISSING if an operand is of another kind."""
    operands = _operands(r, operands)
    own = [found for each in operands if (found := _extents(r, each)) is not None]
    if len(own) < len(operands):
        return MISSING
    extents = [_agreed(r, [x[axis] for x in own if len(x) >= -axis]) for axis in range(-max(map(len, own)), 0)]
    return _result(r, apply([_padded(r, each, extents, 1) for each in operands]), extents)


def store(r: Reading, target: Section, value: Value) -> None:
    (value,), extents = _operands(r, [value]), target.extents
    if type(value) in (list, tuple):
        value = r.call(np.asarray, [value])
    if (own := _extents(r, value)) is None or len(own) > len(extents):
        raise Unsupported("the length of a slice depends on a tensor's value")
    for axis in range(-len(own), 0):
        if type(own[axis].length) is not int or own[axis].length != 1:
            extents[axis] = _agreed(r, [extents[axis], own[axis]], broadcasts=False)

    def assign(base: Tensor, value: Tensor) -> None:
        value = value_for(base, value, len(extents))
        shapes.check_broadcast("assign", value.shape, tuple(each.size for each in extents))
        spans.write(spans.with_extents(target, extents), value)

    value = _padded(r, value, extents, 1)
    value = value.to_device("cpu") if type(value) is Tensor and target.kind is not Tensor else value
    library.call(r, assign, [target.base, value], integers=masks.is_wide(target.base))


def update(r: Reading, operation: Callable[[Value, Value], Value], target: Section, other: Value) -> Section:
    """An in-place operator."""

    def apply(operands: list[Value]) -> Value:
        return r.call(operation, [r.call(r.call(getattr, [operands[0], "copy"]), ()), operands[1]])

    result = elementwise(r, apply, [target, other]) if target.is_ragged else apply([r.narrowed(target), other])
    if result is MISSING:
        raise Unsupported(f"it needs {target.what}")
    store(r, target, result)
    return target


def product(r: Reading, apply: Callable[[list[Value]], Value], operands: Sequence[Value]) -> Value:
    """Of vectors and matrices."""
    left, right = operands = _operands(r, operands)
    rows, columns = _extents(r, left), _extents(r, right)
    if not (rows and columns and len(rows) <= 2 and len(columns) <= 2):
        return MISSING
    rows[-1] = columns[0] = _agreed(r, [rows[-1], columns[0]], broadcasts=False)
    return _result(r, apply([_padded(r, left, rows, 0), _padded(r, right, columns, 0)]), [*rows[:-1], *columns[1:]])


def gathered(r: Reading, array: Value, index: Section) -> Value:
    """`array[index]`."""
    rest = _extents(r, array := r.readable(array))
    if not rest or type(array) is Section or index.base.dtype.kind not in "iu":
        raise Unsupported(f"it needs {index.what}")
    found = r.call(operator.getitem, [array, _padded(r, index, index.extents, 0)])
    return _result(r, found, [*index.extents, *rest[1:]])


def _reduction(r: Reading, name: str, value: Section, args: Sequence[Value], kwargs: Keywords, apply: Apply) -> Value:
    options, extents, dtype = r.constant(dict(zip(("axis",), args)) | dict(kwargs)), value.extents, value.base.dtype
    if (
        set(options) - {"axis"}
        or args[name not in ("norm", "vector_norm") :]
        or (name in _EXTREMES and dtype.kind == "c")
    ):
        return MISSING
    axes = shapes.as_axes(name, options.get("axis"), len(extents))
    if name.startswith("arg") and len(axes) > 1:
        return MISSING
    count = r.call(math.prod, [tuple(length(extents[axis]) for axis in axes)])
    if type(count) is Computed and (name in _EXTREMES or name == "mean"):
        with r.predicated():
            numbers.checked(ok := count.tensor > 0, ok)
    padded = _padded(r, value, extents, masks.extreme(dtype, _EXTREMES[name]) if name in _EXTREMES else _FILLS[name])
    if name == "mean":
        result = dtype if dtypes.is_inexact(dtype) else dtypes.float64
        total = r.call(r.call(getattr, [padded, "sum"]), [axes], {"dtype": dtypes.widened(result)})
        found = r.call(r.call(getattr, [r.call(operator.truediv, [total, count]), "astype"]), [result])
    else:
        found = apply([padded], options)
    return _result(r, found, [each for axis, each in enumerate(extents) if axis not in axes])


def _spread(r: Reading, name: str, value: Section) -> Value:
    gaps = r.call(abs, [r.call(operator.sub, [value, r.call(np.mean, [value])])])
    variance = r.call(np.mean, [r.call(operator.mul, [gaps, gaps])])
    return variance if name == "var" else library.call(r, masks.root, [variance], is_numpy=value.kind is not Tensor)


def called(r: Reading, function: Value, name: str, args: Sequence[Value], kwargs: Keywords, apply: Apply) -> Value:
    """An array function with such a section among its arguments, or MISSING. `apply` calls it on other ones."""
    if not any(type(r.narrowed(each)) is Section for each in args):
        return MISSING
    first, plainly = r.narrowed(args[0]), lambda operands: apply(operands, {})
    if (name in _FILLS or name in _EXTREMES) and type(first) is Section:
        return _reduction(r, name, first, args[1:], kwargs, apply)
    if name == "flip" and type(first) is Section:
        axes = shapes.as_axes(name, r.constant([*args[1:], *kwargs.values(), None][0]), len(first.axes))
        return r.call(
            operator.getitem, [first, tuple(slice(None, None, -1 if n in axes else 1) for n in range(len(first.axes)))]
        )
    if kwargs:
        return MISSING
    if name in ("var", "std") and not args[1:]:
        return _spread(r, name, first)
    if masks.is_elementwise(function, name, args) or (name in _SAME_SHAPE and not args[1:]):
        return elementwise(r, plainly, args)
    own = [_extents(r, each) for each in _operands(r, args)]
    are_vectors = all(each is not None and len(each) == 1 for each in own)
    if len(args) == 2 and (name in ("dot", "matmul") or (name in ("inner", "vdot", "vecdot") and are_vectors)):
        return product(r, plainly, args)
    if are_vectors and (name, len(args)) in (("outer", 2), ("cumsum", 1), ("cumprod", 1)):
        padded = [_padded(r, each, x or (), 1) for each, x in zip(_operands(r, args), own)]
        return _result(r, apply(padded, {}), [x[0] for x in own if x])
    return MISSING


def attribute(r: Reading, value: Section, name: str) -> Value:
    shape, base = tuple(map(length, value.extents)), value.base
    if name == "size":
        return r.call(math.prod, [shape])
    if name == "T":
        return r.made(Section(xp.permute_dims(base, tuple(range(base.ndim))[::-1]), value.spans[::-1], value.kind))
    return {"shape": shape, "dtype": base.dtype, "ndim": len(shape), "device": base.device}.get(name, MISSING)
