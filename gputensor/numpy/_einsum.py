"""`einsum` with NumPy's keywords."""

from __future__ import annotations

from typing import Any

from .._api import einsum as plain
from .._api.operands import beside, device_of
from .._core import dtypes
from .._core.dtypes import DTypeLike
from .._core.tensor import Tensor
from ._common import check_casting, deliver


def einsum(
    *operands: Any,
    out: Tensor | None = None,
    dtype: DTypeLike = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = False,
) -> Tensor:
    """Sums products of the operands over the subscripts that the result lacks. See `gputensor.einsum`.

    `order` and `optimize` have no effect: a computed result is in C order, and pairs are contracted greedily.
    """
    given, inputs, output = plain.parsed(operands)
    device = device_of(*given)
    tensors = [beside("einsum", x, device) for x in given]
    if dtype is None:
        dtype = dtypes.result_type(dtypes.as_dtype(x.dtype) for x in (*tensors, out) if x is not None)
    for x in tensors:
        check_casting("einsum", x.dtype, dtypes.as_dtype(dtype), casting)
    subscripts = ",".join(inputs) + ("" if output is None else f"->{output}")
    return deliver("einsum", plain.einsum(subscripts, *tensors, dtype=dtype), out, casting)
