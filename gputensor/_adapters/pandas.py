"""pandas recognises masks and numbers by their exact types, so it is handed NumPy's in place of tensors.

It would otherwise take a mask for a list of labels, and keep scalars as objects.
"""

from __future__ import annotations

import functools
import sys

import numpy as np

from .._core.dtypes import HostArray
from .._core.tensor import Tensor
from .wrapping import Function, giving_plain, plain, wrap_function

_NUMBERS = (int, float, complex, np.number, np.bool_, type(None))


def _taking_keys(function: Function) -> Function:
    return lambda owner, key=None, *args, **kwargs: function(owner, plain(key), *args, **kwargs)


def _taking_data(make: Function) -> Function:
    """pandas copies an array that it is given, but shares the memory of what only resembles one."""
    return lambda owner, data=None, *args, **kwargs: make(
        owner, plain(data) if type(data) is Tensor else data, *args, **kwargs
    )


def _unboxing(function: Function) -> Function:
    return lambda x, *rest: function(plain(x) if type(x) is Tensor and not x.ndim else x, *rest)


def _has_scalars(column: HostArray) -> bool:
    """Whether it may be numbers of which some are tensors. A column of text is dismissed at its first item."""
    first = next((x for x in column if not isinstance(x, _NUMBERS)), None) if column.dtype == object else None
    return type(first) is Tensor and not first.ndim


def _inferring(make: Function, infer: Function) -> Function:
    """These choose the dtype of a column that is made from Python's objects."""

    def call(*args: object, **kwargs: object) -> object:
        column = make(*args, **kwargs)
        if type(column) is not np.ndarray or column.ndim != 1 or not kwargs.get("convert", True):
            return column
        if not _has_scalars(column):
            return column
        items = np.fromiter((plain(x) if type(x) is Tensor and not x.ndim else x for x in column), object)
        return infer(items, *args[1:], **kwargs) if make is infer else infer(items)

    return call


def adapt() -> None:
    # Every key of `[]`, `loc` and `iloc` goes through this, and every condition of `where` and value of `assign`.
    wrap_function("pandas.core.common", "apply_if_callable", giving_plain)
    for index in ("Index", "RangeIndex", "MultiIndex"):
        wrap_function("pandas", f"{index}.__getitem__", _taking_keys)
    for indexer in ("_AtIndexer", "_ScalarAccessIndexer"):
        wrap_function("pandas.core.indexing", f"{indexer}.__getitem__", _taking_keys)
    for constructor in ("Series.__init__", "Index.__new__"):
        wrap_function("pandas", constructor, _taking_data)
    wrap_function("pandas.core.groupby.groupby", "get_grouper", _taking_keys)
    wrap_function("pandas._libs.lib", "item_from_zerodim", _unboxing)
    wrap_function("pandas.core.dtypes.cast", "infer_dtype_from_scalar", _unboxing)
    if (infer := getattr(sys.modules.get("pandas._libs.lib"), "maybe_convert_objects", None)) is not None:
        for name in ("maybe_convert_objects", "map_infer"):
            wrap_function("pandas._libs.lib", name, functools.partial(_inferring, infer=infer))
