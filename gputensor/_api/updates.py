"""In-place arithmetic, such as `x += y`."""

from __future__ import annotations

from .._core import dtypes, shapes
from .._core.dispatch import innermost
from .._core.fp_errors import DEFAULT_STATE, error_state, trapped
from .._core.op import NO_ATTRIBUTES, OPS, Elementwise
from .._core.tensor import Tensor, TensorLike
from .._ops import basic
from .linear_algebra import matmul
from .operands import matched


def store(name: str, target: Tensor, result: Tensor) -> None:
    """Puts a result in an existing tensor, as NumPy's `out=` does."""
    if not dtypes.can_assign(result.dtype, target.dtype):
        raise TypeError(f"{name}: cannot store a {result.dtype} result in a tensor of {target.dtype}")
    shapes.check_broadcast(name, result.shape, target.shape)
    basic.assign(target, basic.cast(result, target.dtype))


def compute_into(op: Elementwise, target: Tensor, operands: tuple[Tensor, ...]) -> None:
    is_plain = innermost.get() is None and (error_state() is DEFAULT_STATE or not trapped())
    if is_plain and op.result(operands[-1]._array.dtype) == target._array.dtype:
        op.execute_into(target, operands, NO_ATTRIBUTES)
    else:
        store(op.name, target, op.dispatch(operands))


def update(name: str, target: Tensor, other: TensorLike) -> Tensor:
    op = OPS[name]
    if isinstance(op, Elementwise):
        compute_into(op, target, matched(op, target, other))
        return target
    product = matmul(target, other)
    if product.shape != target.shape:
        raise ValueError(f"matmul: cannot store a result of shape {product.shape} in a tensor of shape {target.shape}")
    store(name, target, product)
    return target
