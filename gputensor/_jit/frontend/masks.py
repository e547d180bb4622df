"""Work on `x[mask]` that needs no shape that depends on values: elementwise ops, reductions, and storing it back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._api import standard as xp
from ..._api.conversion import converted
from ..._core import dtypes
from ..._core.tensor import Tensor
from ..._ir import ir
from ..._ir.ir import Node
from ..._ops import basic
from . import library, numbers, origins
from .numbers import Computed
from .paths import is_scalar
from .reading import Reading
from .values import MISSING, NO_KEYWORDS, Keywords, Masked, NumPyArray, Value, kind_of

_ELEMENTWISE = ("astype", "clip", "conj", "conjugate", "copy", "round", "real", "imag", "nan_to_num")


def _spread(mask: Tensor, like: Tensor) -> Tensor:
    return mask.reshape(mask.shape + (1,) * (like.ndim - mask.ndim))


def _or(mask: Tensor, x: Tensor, otherwise: float) -> Tensor:
    return basic.where(_spread(mask, x), x, basic.number(otherwise, x))


def selection(r: Reading, x: Tensor, mask: Tensor, kind: type) -> Masked:
    """What is left out becomes 1, which few ops object to."""
    with r.predicated():
        return r.made(Masked(_or(mask, x, 1), basic.copy(mask), kind))


def _same_node(first: Node, second: Node, depth: int = 0) -> bool:
    first, second = (node.inputs[0] if node.op is basic.copy else node for node in (first, second))
    if first is second or first.op is ir.INPUT or depth > 12:
        return first is second
    own, other = (
        (x.op, x.spec, len(x.inputs), ir.frozen(dict(x.attributes)), ir.frozen(x.path)) for x in (first, second)
    )
    return own == other and all(_same_node(a, b, depth + 1) for a, b in zip(first.inputs, second.inputs))


def is_same(r: Reading, first: Tensor, second: Tensor) -> bool:
    return _same_node(r.scope.trace.follow(first), r.scope.trace.follow(second))


def count(r: Reading, value: Masked) -> Computed:
    return Computed(xp.sum(value.mask, dtype=dtypes.int64))


def _whole(r: Reading, value: Value) -> Value:
    if type(value) is not Masked:
        return value
    return value.full if value.kind is Tensor else NumPyArray(value.full)


def _fits(r: Reading, like: Masked, value: Value) -> bool:
    """Whether it lines up with the selection just as it does with the whole."""
    if type(value) is Masked:
        return value.full.ndim == like.full.ndim and is_same(r, value.mask, like.mask)
    x = value.tensor if type(value) is NumPyArray else value
    if type(x) is Tensor:
        return x.ndim <= like.full.ndim - like.mask.ndim
    return is_scalar(value) or value is None or isinstance(value, (type, np.dtype, str))


def elementwise(r: Reading, apply: Callable[[list[Value]], Value], operands: Sequence[Value]) -> Value:
    """MISSING if the operands do not line up."""
    operands = [r.single(each) if type(r.narrowed(each)) is Masked else r.readable(each) for each in operands]
    like = next((each for each in operands if type(each) is Masked), None)
    if like is None or not all(_fits(r, like, each) for each in operands):
        return MISSING
    if type(result := r.readable(apply([_whole(r, each) for each in operands]))) not in (Tensor, NumPyArray):
        return MISSING
    with r.predicated():
        full = basic.copy(r.as_tensor(result))
    return r.made(Masked(full, like.mask.to_device(full.device), kind_of(result)))


def store(r: Reading, target: Tensor, mask: Tensor, value: Value) -> bool:
    """`target[mask] = value`, if that lines up."""
    value = r.single(value) if type(r.narrowed(value)) is Masked else r.readable(value)
    if not _fits(r, Masked(target, mask, Tensor), value):
        return False

    def assign(target: Tensor, value: Tensor) -> None:
        new = converted(
            xp.asarray(value, dtype=None if type(value) is Tensor else target.dtype, device=target.device), target.dtype
        )
        target[...] = basic.where(_spread(mask, target), new, target)

    library.call(r, assign, [target, _whole(r, value)])
    return True


def update(r: Reading, operation: Callable[[Value, Value], Value], target: Masked, other: Value) -> Value:
    """An in-place operator."""

    def apply(operands: list[Value]) -> Value:
        own = r.call(r.call(getattr, [operands[0], "copy"]), ())
        return r.call(operation, [own, operands[1]])

    if (result := elementwise(r, apply, [target, other])) is MISSING:
        return MISSING
    store(r, target.full, target.mask, result)
    return target


def extreme(dtype: dtypes.DType, sign: int) -> float:
    if dtypes.KIND[dtype] == "b":
        return sign > 0
    return sign * math.inf if dtypes.KIND[dtype] == "f" else np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min


def root(x: Tensor) -> Tensor:
    """With the slope 0 at 0, as `std` has."""
    return xp.where(x == 0, 0, xp.sqrt(x))._mark_scalar()


def _reduced(name: str, x: Tensor, mask: Tensor, axes: tuple[int, ...], correction: float) -> Tensor:
    if name in ("sum", "any", "count_nonzero", "prod", "all"):
        return getattr(xp, name)(_or(mask, x, name in ("prod", "all")), axis=axes)  # type: ignore[no-any-return]
    chosen = xp.sum(mask, dtype=dtypes.int64) * math.prod(x.shape[axis] for axis in axes[mask.ndim :])
    chosen = numbers.checked(chosen > correction, chosen)
    if name in ("max", "min"):
        return getattr(xp, name)(_or(mask, x, extreme(x.dtype, 1 if name == "min" else -1)), axis=axes)  # type: ignore[no-any-return]
    dtype = x.dtype if dtypes.is_inexact(x.dtype) else dtypes.float64
    x = basic.cast(x, dtypes.widened(dtype))
    mean = xp.sum(_or(mask, x, 0), axis=axes) / basic.cast(chosen, dtypes.real_of(x.dtype))
    if name == "mean":
        return basic.cast(mean, dtype)._mark_scalar()
    squares = xp.sum(xp.square(xp.abs(_or(mask, x - mean, 0))), axis=axes)
    variance = squares / basic.cast(chosen - correction, squares.dtype)
    return basic.cast(variance if name == "var" else root(variance), dtypes.real_of(dtype))._mark_scalar()


_REDUCTIONS = {"amax": "max", "amin": "min"} | {
    name: name for name in ("sum", "prod", "any", "all", "count_nonzero", "max", "min", "mean", "var", "std")
}


def _reduction(r: Reading, name: str, value: Masked, args: Sequence[Value], kwargs: Keywords) -> Value:
    options = r.constant(dict(zip(("axis",), args)) | dict(kwargs))
    axis, correction = options.pop("axis", None), options.pop("ddof", options.pop("correction", 0))
    if options or args[1:] or axis not in (None, 0) or (value.full.dtype.kind == "c" and name in ("max", "min")):
        return MISSING
    axes = tuple(range(value.full.ndim if axis is None else value.mask.ndim))
    with r.predicated():
        result = _reduced(name, value.full, value.mask, axes, correction)
    return result if value.kind is Tensor else NumPyArray(result)


def is_elementwise(function: Value, name: str, args: Sequence[Value]) -> bool:
    is_ufunc = type(function).__name__ == "ufunc" and len(args) == function.nin and name not in ("matmul", "vecdot")
    is_standard = origins.is_ours(function) and getattr(function, "__module__", "").endswith(("elementwise", "special"))
    return is_ufunc or is_standard or name in _ELEMENTWISE or (name == "where" and len(args) == 3)


def is_wide(x: Tensor) -> bool:
    """Whether it can hold any integer that changes."""
    return x.dtype == dtypes.int64 or dtypes.is_inexact(x.dtype)


def called(
    r: Reading, function: Value, name: str, args: Sequence[Value], kwargs: Keywords, apply: Callable[..., Value]
) -> Value:
    """An array function with a selection among its arguments, or MISSING. `apply` calls it on other ones."""
    if not any(type(r.narrowed(each)) is Masked for each in args):
        return MISSING
    if name in _REDUCTIONS and type(first := r.single(args[0])) is Masked:
        return _reduction(r, _REDUCTIONS[name], first, args[1:], kwargs)
    if kwargs or not is_elementwise(function, name, args):
        return MISSING
    return elementwise(r, lambda operands: apply(operands, NO_KEYWORDS), args)
