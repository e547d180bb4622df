"""The matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import dtypes, schema, shapes
from .._core.backend import HostArray
from .._core.layout import Strides
from .._core.op import Primitive, Selection
from .._core.settings import settings
from .._core.shapes import Shaped, Spec
from .._core.tensor import Tensor
from .basic import conjugated
from .folds import summed_to
from .selecting import selected
from .views import transposed


def _infer_matmul(a: Shaped, b: Shaped) -> Spec:
    if len(a.shape) < 2 or len(b.shape) < 2:
        raise ValueError(f"matmul: the op takes matrices, got {a.shape} @ {b.shape}")
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matmul: inner sizes differ, {a.shape} @ {b.shape}")
    return Spec((*shapes.broadcast("matmul", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)


def _numpy_matmul(a: HostArray, b: HostArray, out: HostArray | None = None) -> Any:
    wide = dtypes.widened(a.dtype)
    if wide is not a.dtype:
        return np.matmul(a.astype(wide), b.astype(wide))
    return np.matmul(a, b, out=out)


def _factor(g: Tensor, x: Tensor, inner: int, selection: Selection) -> Tensor:
    """An operand as the other's gradient needs it. A row or column that nothing selected may hold NaN."""
    if selection is Selection.SLICES:
        x = selected(summed_to(g != 0, shapes.kept(x.shape, [x.ndim + inner])), x)
    return transposed(conjugated(x))


def _product(name: str, doc: str) -> Primitive[Tensor]:
    def laid_out(strides: Strides, a: Tensor, b: Tensor) -> Tensor:
        """a @ b. For an operand that was a transpose, it is one too, so that its base's gradient needs no copy."""
        if type(strides[-1]) is type(strides[-2]) is int and strides[-1] > strides[-2] > 0:
            return transposed(op(transposed(b), transposed(a)))
        return op(a, b)

    gradient = (
        lambda g, b, strides, selection: laid_out(strides, g, _factor(g, b, -2, selection)),
        lambda g, a, strides, selection: laid_out(strides, _factor(g, a, -1, selection), g),
    )
    op: Primitive[Tensor] = Primitive(name, "a b", doc, infer=_infer_matmul, gradient=gradient, numpy=_numpy_matmul)
    op.signals, op.linear = True, "each"
    return op


def _infer_affine(a: Shaped, b: Shaped, bias: Shaped, relu: bool, tf32: bool) -> Spec:
    result = _infer_matmul(a, b)
    if len(result.shape) != 2 or bias.shape != result.shape[1:]:
        raise ValueError(f"affine: expected two matrices and a row, got {a.shape} @ {b.shape} + {bias.shape}")
    return result


def _numpy_affine(a: HostArray, b: HostArray, bias: HostArray, relu: bool, tf32: bool) -> Any:
    return np.maximum(a @ b + bias, 0) + 0 if relu else a @ b + bias


def product(a: Tensor, b: Tensor) -> Tensor:
    """The op for the Context's precision. So a gradient, a graph or a worker uses the precision that was asked for."""
    rounds = settings.get().tf32 and a.dtype in (dtypes.float32, dtypes.complex64)
    return (matmul_tf32 if rounds else matmul).dispatch_pair(a, b)


matmul = _product("matmul", "The product of matrices, or of stacks of them, which broadcast.")
matmul_tf32 = _product("products.tf32", "`matmul`, for which a GPU may round the operands to 11 significant bits.")
affine: Primitive[Tensor] = Primitive(
    "products.affine",
    "a b bias",
    "a @ b + bias for two matrices and a row, and then perhaps `relu`.",
    infer=_infer_affine,
    gradient="only the compiler makes it, once gradients have been taken",
    numpy=_numpy_affine,
    domain=dtypes.REAL_FLOATING,
    attributes={"relu": schema.flag, "tf32": schema.flag},
)
