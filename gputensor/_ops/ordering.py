"""Sorting and searching, along the last axis. NaN comes last."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import dtypes
from .._core.backend import HostArray
from .._core.op import Record
from .._core.shapes import Spec
from .._core.tensor import Tensor
from . import basic, indexing, views


def open_grid(x: Tensor, axis: int, index: Tensor) -> list[Tensor]:
    """Index tensors that take `index` along one axis of x, and every place along the others."""
    return [
        index if each == axis else views.reshaped(basic.counting(size, x.device), (size,) + (1,) * (x.ndim - 1 - each))
        for each, size in enumerate(x.shape)
    ]


def _sort_gradient(g: Tensor, x: Tensor) -> views.Patch:
    indices = open_grid(x, x.ndim - 1, argsort(x))
    return views.Patch((), lambda total: indexing.scatter(total, g, *indices, axis=0, combine="add", unique=True))


def _wide(x: HostArray) -> Any:
    return x.astype(dtypes.widened(x.dtype), copy=False)


sort: Record[Tensor] = Record(
    "sort",
    "x",
    "The elements in ascending order.",
    infer=lambda x: Spec(x.shape, x.dtype),
    gradient=(_sort_gradient,),
    numpy=lambda x: np.sort(_wide(x)),
)
argsort: Record[Tensor] = Record(
    "argsort",
    "x",
    "The places of the elements in ascending order. Equal elements keep their order.",
    infer=lambda x: Spec(x.shape, dtypes.int64),
    gradient=(None,),
    numpy=lambda x: np.argsort(_wide(x), kind="stable"),
)
searchsorted: Record[Tensor] = Record(
    "searchsorted",
    "ordered values",
    'Where each value would go in a sorted vector: on the "left" or the "right" `side` of its equals.',
    infer=lambda ordered, values, side: Spec(values.shape, dtypes.int64),
    gradient=(None, None),
    numpy=lambda ordered, values, side: np.searchsorted(_wide(ordered), _wide(values), side),
)
