"""All that the direct path asks about a tensor, as one object that the tensor keeps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..._backends.cpu.memory import LARGE
from ..._core.dtypes import DType
from ..._core.tensor import CONSTANT, Tensor

Function: TypeAlias = Callable[..., Any]

SMALL = LARGE // 8  # elements. A larger result would come from the pool, and soon be worth a kernel
TINY = 2500  # and of a product's operand. With larger ones, BLAS would start threads of its own
_MOST_AXES = 64


class Unsure(Exception):
    """The call is left to the general path."""


class Kind:
    """A dtype, a number of axes, and whether the tensor is small. Asking NumPy for these takes as long as an op.

    Attributes:
        parts: By number of axes, the kind of a result of this dtype that is no larger, or None if that is not known.
    """

    __slots__ = ("dtype", "is_small", "parts", "rank")

    def __init__(self, dtype: DType, rank: int, is_small: bool, parts: list[Kind | None]) -> None:
        self.dtype, self.rank, self.is_small, self.parts = dtype, rank, is_small, parts


def _kinds(dtype: DType) -> tuple[list[Any], list[Any]]:
    small: list[Kind | None] = []
    small += [Kind(dtype, rank, True, small) for rank in range(_MOST_AXES + 1)]
    parts = [small[0], *[None] * _MOST_AXES]
    return small, [Kind(dtype, rank, False, parts) for rank in range(_MOST_AXES + 1)]


# Half precision is computed otherwise than by NumPy.
_KINDS = {dtype: _kinds(dtype) for dtype in map(np.dtype, "?bBhHiIlLqQfdFD")}
SMALL_KINDS: dict[DType, list[Kind]] = {dtype: small for dtype, (small, _) in _KINDS.items()}
OTHER = Kind(np.dtype(object), -1, False, [None] * (_MOST_AXES + 1))
REAL_NUMBERS = frozenset((bool, int, float, *(dtype.type for dtype in _KINDS if dtype.kind != "c")))


def kind_of(x: Tensor) -> Kind:
    """Callers write `x._kind or kind_of(x)`."""
    if type(a := x._array) is not np.ndarray or x._flags & CONSTANT or (kinds := _KINDS.get(a.dtype)) is None:
        return OTHER
    kind: Kind = kinds[a.size >= SMALL][a.ndim]
    x._kind = kind
    return kind
