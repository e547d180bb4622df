"""`numpy.linalg` on tensors."""

# The lists of names are packed, and not one to a line.
# ruff: noqa: I001

# fmt: off
from numpy.linalg import LinAlgError

from . import _borrowing, _routing
from ..linalg import (
    cholesky, cross, diagonal, matmul, matrix_norm, matrix_transpose, outer, svdvals, tensordot, trace, vecdot,
    vector_norm,
)
from ._linalg import (
    cond, det, eig, eigh, eigvals, eigvalsh, inv, lstsq, matrix_power, matrix_rank, multi_dot, norm, pinv, qr, slogdet,
    solve, svd, tensorinv, tensorsolve,
)

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv",
    "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer",
    "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot",
    "vector_norm",
]
# fmt: on

_routing.route_functions(globals())
_borrowing.borrow_the_rest(__name__)
