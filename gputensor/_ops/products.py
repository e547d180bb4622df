"""The matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import dtypes, shapes
from .._core.backend import HostArray
from .._core.layout import Strides
from .._core.op import Record
from .._core.shapes import Shaped, Spec
from .._core.tensor import Tensor
from .basic import conjugated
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


def _laid_out(strides: Strides, a: Tensor, b: Tensor) -> Tensor:
    """a @ b. For an operand that was a transpose, it is one too, so that its base's gradient needs no copy."""
    if type(strides[-1]) is type(strides[-2]) is int and strides[-1] > strides[-2] > 0:
        return transposed(matmul(transposed(b), transposed(a)))
    return matmul(a, b)


matmul: Record[Tensor] = Record(
    "matmul",
    "a b",
    "The product of matrices, or of stacks of them, which broadcast.",
    infer=_infer_matmul,
    gradient=(
        lambda g, b, strides: _laid_out(strides, g, transposed(conjugated(b))),
        lambda g, a, strides: _laid_out(strides, transposed(conjugated(a)), g),
    ),
    numpy=_numpy_matmul,
)
