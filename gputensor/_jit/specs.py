"""`TensorSpec`, which is how users spell a shape with open sizes."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from .._core import dtypes
from .._core.dtypes import DType, DTypeLike
from .._core.shapes import Shaped, Spec, as_size
from .._core.symbolic import Symbol

_anonymous = itertools.count()


@dataclasses.dataclass(frozen=True, init=False)
class TensorSpec:
    """A shape and a dtype. A dimension is a size, None for any size, or a name: one size wherever it occurs."""

    __module__ = "gputensor"
    shape: tuple[int | str | None, ...]
    dtype: DType

    def __init__(self, shape: Sequence[int | str | None], dtype: DTypeLike) -> None:
        sizes = tuple(size if size is None or isinstance(size, str) else as_size(size) for size in shape)
        if any(
            (isinstance(size, str) and (not size or "|" in size)) or (isinstance(size, int) and size < 0)
            for size in sizes
        ):
            raise ValueError(f"TensorSpec: a dimension is a size, None or a name, got {sizes}")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", dtypes.as_dtype(dtype))


def anonymous_size() -> Symbol:
    return Symbol(f"?{next(_anonymous)}")


def open_spec(given: Any) -> Spec:
    if not isinstance(given, TensorSpec):
        if not hasattr(given, "dtype"):
            raise TypeError(f"trace: expected a TensorSpec or an example tensor, got {type(given).__name__}")
        given = TensorSpec(given.shape, given.dtype)
    sizes = (anonymous_size() if size is None else size for size in given.shape)
    return Spec(tuple(Symbol(size) if isinstance(size, str) else size for size in sizes), given.dtype)  # type: ignore[misc]


def public_spec(node: Shaped) -> TensorSpec:
    return TensorSpec(
        [size if isinstance(size, int) else None if "?" in repr(size) else repr(size) for size in node.shape],
        node.dtype,
    )
