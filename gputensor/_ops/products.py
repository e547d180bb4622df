"""The matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import dtypes, shapes
from .._core.backend import HostArray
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


matmul: Record[Tensor] = Record(
    "matmul",
    "a b",
    "The product of matrices, or of stacks of them, which broadcast.",
    infer=_infer_matmul,
    gradient=(lambda g, b: matmul(g, transposed(conjugated(b))), lambda g, a: matmul(transposed(conjugated(a)), g)),
    numpy=_numpy_matmul,
)
