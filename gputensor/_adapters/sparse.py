"""Products of SciPy's sparse matrices and tensors. SciPy's operators would convert a tensor, and never defer to it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._api.host import run_on_host
from .._api.operands import beside
from .._core import dtypes
from .._core.device import cpu
from .._core.dispatch import is_plain
from .._core.dtypes import DType, HostArray
from .._core.shapes import Shape
from .._core.tensor import Tensor, wrap
from .._ops import basic, indexing, ordering
from .importing import when_imported
from .wrapping import wrap_function

Matrix: TypeAlias = Any  # SciPy has no types
Operator: TypeAlias = Callable[[Matrix, Any], Any]
Part: TypeAlias = HostArray | Tensor


def _common(first: DType, second: DType) -> DType:
    """SciPy has no half precision."""
    return dtypes.widened(dtypes.promote(first, second))


def _expanded(starts: Tensor, count: int) -> Tensor:
    """The row of each entry, from where each row starts."""
    return ordering.searchsorted(starts[1:], basic.counting(count, starts.device), side="right")


def _product(x: Tensor, reflected: bool, form: str, shape: Shape, data: Part, rows: Part, columns: Part) -> Tensor:
    """`matrix @ x`, or reflected `x @ matrix`. A compressed form has the starts of its rows or of its columns."""
    values = beside("matmul", data, x.device)
    targets, sources = (basic.cast(beside("matmul", each, x.device), dtypes.int64) for each in (rows, columns))
    targets = _expanded(targets, len(values)) if form == "csr" else targets
    sources = _expanded(sources, len(values)) if form == "csc" else sources
    if x.shape[-1 if reflected else 0] != shape[0 if reflected else 1]:
        raise ValueError("matmul: inner sizes differ, {} @ {}".format(*(shape, x.shape)[:: -1 if reflected else 1]))
    dtype = _common(values.dtype, x.dtype)
    x, values = basic.cast(x, dtype), basic.cast(values, dtype)
    if reflected:
        axis, result_shape, targets, sources = x.ndim - 1, (*x.shape[:-1], shape[1]), sources, targets
    else:
        axis, result_shape, values = 0, (shape[0], *x.shape[1:]), values if x.ndim == 1 else values[:, None]
    result = basic.filled(0, result_shape, dtype, x.device)
    terms = indexing.gather(x, sources, axis=axis) * values
    indexing.scatter(result, terms, targets, axis=axis, combine="add", unique=False)
    return result


def _is_for_scipy(x: Tensor) -> bool:
    return x.device is cpu() and is_plain([x])


def _by_scipy(original: Operator, matrix: Matrix, x: Tensor) -> Tensor:
    host = original(matrix, basic.cast(x, _common(matrix.dtype, x.dtype))._read("matmul"))
    return wrap(cpu()._backend.adopt(np.ascontiguousarray(host)), cpu())


def _operator(original: Operator, reflected: bool) -> Operator:
    @functools.wraps(original)
    def method(matrix: Matrix, x: object) -> object:
        if type(x) is not Tensor or len(matrix.shape) != 2 or x.ndim not in (1, 2):
            return original(matrix, x)
        if _is_for_scipy(x):
            return _by_scipy(original, matrix, x)
        if matrix.format == "csr":
            return _product(x, reflected, "csr", matrix.shape, matrix.data, matrix.indptr, matrix.indices)
        if matrix.format == "csc":
            return _product(x, reflected, "csc", matrix.shape, matrix.data, matrix.indices, matrix.indptr)
        entries = matrix if matrix.format == "coo" else matrix.tocoo()
        return _product(x, reflected, "coo", matrix.shape, entries.data, entries.row, entries.col)

    when_imported("gputensor._jit.frontend", functools.partial(_let_jit_read, method))
    return method


def _summing(original: Operator) -> Operator:
    """A sum with a dense array is dense, and SciPy takes only NumPy's for that."""

    @functools.wraps(original)
    def method(matrix: Matrix, x: object) -> object:
        return run_on_host("a sparse sum", original, (matrix, x), {}) if type(x) is Tensor else original(matrix, x)

    return method


def _let_jit_read(method: Operator) -> None:
    """As it reads a user's function, so that the matrix's arrays are inputs of the program, and may change."""
    from .._jit.frontend.reading import model

    model(method)(lambda r, *args: r.run(r.outside.adopt(method), args, {}))


def _with_scalars(is_dense: Callable[[object], bool]) -> Callable[[object], bool]:
    """SciPy asks this of a 0-d operand to learn whether it is a scalar, as in `matrix * x.max()` and `diags(x)`."""
    return lambda x: is_dense(x) or (type(x) is Tensor and not x.ndim)


def _wrap(kind: type, name: str, wrapper: Callable[[Operator], Operator]) -> None:
    """In the base class that defines it, which the other formats share."""
    if owner := next((each for each in kind.__mro__ if name in vars(each)), None):
        setattr(owner, name, wrapper(vars(owner)[name]))


def adapt() -> None:
    sparse = sys.modules["scipy.sparse"]
    for kind, name in ((sparse.csr_array, "matmul"), (sparse.csr_matrix, "mul")):
        _wrap(kind, f"__{name}__", functools.partial(_operator, reflected=False))
        _wrap(kind, f"__r{name}__", functools.partial(_operator, reflected=True))
    _wrap(sparse.coo_array, "dot", functools.partial(_operator, reflected=False))  # the others' is their `@`
    for name in ("__add__", "__radd__", "__sub__", "__rsub__"):
        _wrap(sparse.csr_array, name, _summing)
    wrap_function("scipy.sparse._sputils", "isdense", _with_scalars)
