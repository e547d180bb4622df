"""Vectors with arbitrary signs, and values in arbitrary orders, are compared through functions blind to those."""

import numpy as np
from numpy.linalg import LinAlgError

import gputensor as gt

from . import Record

SQUARE = [[(2, 3, 3)], [(4, 4)], [(1, 1)], [(0, 0)], [(0, 2, 2)], [(2, 0, 0)]]
TALL = [[(2, 4, 3)], [(3, 3)], [(5, 1)], [(3, 0)], [(0, 3, 2)]]
WIDE = [[(2, 4)], [(2, 1, 2, 3)], [(2, 0, 3)]]
ANY = [[(2, 3, 4)], [(1, 1)]]
LOOSE = {"ulps": 256, "scale": 1}


def both(name, function, shapes, kinds="fc", **options):
    """A function of a namespace and the arguments."""
    return Record(
        name, lambda *x: function(gt, *x), lambda *x: function(np, *x), shapes, kinds=kinds, **LOOSE | options
    )


def adjoint(xp, x):
    return xp.conj(x).mT


def dominant(xp, x):
    """Far from singular, with eigenvalues that are far apart."""
    return x + xp.eye(*x.shape[-2:], dtype=x.dtype) * xp.asarray(12 * xp.arange(1, x.shape[-1] + 1), dtype=x.dtype)


def squares(xp, x):
    return xp.real(x * xp.conj(x))


def refusals(name, *, square=True):
    shapes = [(3,), (2, 3)][: 1 + square]
    return [(lambda shape=shape: getattr(gt.linalg, name)(gt.ones(shape)), LinAlgError) for shape in shapes]


def eigh(xp, x):
    values, vectors = xp.linalg.eigh(dominant(xp, x))
    return values, squares(xp, vectors), (vectors * values[..., None, :] ** 2) @ adjoint(xp, vectors)


def eigvals(xp, x):
    return xp.sum(xp.cos(xp.linalg.eigvals(dominant(xp, x)) * (0.1 + 0j)), axis=-1)


def eig(xp, x):
    values, vectors = xp.linalg.eig(dominant(xp, x))
    return (vectors * xp.cos(values * (0.1 + 0j))[..., None, :]) @ adjoint(xp, vectors)


def svd(xp, x):
    u, s, vh = xp.linalg.svd(dominant(xp, x), full_matrices=False)
    return s, squares(xp, u), squares(xp, vh), (u * xp.sqrt(s)[..., None, :]) @ vh


def full_svd(xp, x):
    u, s, vh = xp.linalg.svd(dominant(xp, x))
    return u[..., : s.shape[-1]] @ vh[..., : s.shape[-1], :]


def complete_qr(xp, x):
    q, r = xp.linalg.qr(dominant(xp, x), mode="complete")
    return q[..., : x.shape[-1]], r


def cofactors(x):
    """Of 3 by 3 matrices, as the gradient of the determinant's real part has them."""
    return np.conj(np.cross(x[..., [1, 2, 0], :], x[..., [2, 0, 1], :]))


def norms(xp, x):
    orders = (2, 1, 0, -1, 3, 0.5, np.inf, -np.inf)
    return *(xp.linalg.vector_norm(x, axis=-1, ord=p) for p in orders), xp.linalg.vector_norm(x, keepdims=True)


def matrix_norms(xp, x):
    orders = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    return [xp.linalg.matrix_norm(x, ord=p, keepdims=p == 1) for p in orders]


RECORDS = [
    both(
        "cholesky",
        lambda xp, x: (xp.linalg.cholesky(dominant(xp, x)), xp.linalg.cholesky(dominant(xp, x), upper=True)),
        SQUARE,
        bad=refusals("cholesky"),
    ),
    both("inv", lambda xp, x: xp.linalg.inv(dominant(xp, x)), SQUARE, "ifc", bad=refusals("inv")),
    both(
        "solve",
        lambda xp, a, b: xp.linalg.solve(dominant(xp, a), b),
        [
            [(2, 1, 3, 3), (2, 3, 2)],
            [(3, 3), (3,)],
            [(2, 3, 3), (3,)],
            [(3, 3), (2, 4, 3, 2)],
            [(3, 3), (3, 0)],
            [(0, 0), (0,)],
            [(0, 2, 2), (2, 1)],
        ],
        bad=[
            (lambda: gt.linalg.solve(gt.ones((2, 3)), gt.ones(2)), LinAlgError),
            (lambda: gt.linalg.solve(gt.eye(2), gt.ones(3)), ValueError),
            (lambda: gt.linalg.solve(gt.eye(2), 1.0), ValueError),
            (lambda: gt.linalg.solve(gt.ones((2, 1, 1)), gt.ones((3, 1, 1))), ValueError),
        ],
    ),
    both("det", lambda xp, x: xp.linalg.det(x), SQUARE, "bifc", bad=refusals("det")),
    Record(
        "det_gradient",
        gt.grad(lambda x: gt.sum(gt.real(gt.linalg.det(x)))),
        cofactors,
        [[(3, 3)], [(2, 3, 3)]],
        kinds="fc",
        **LOOSE,
    ),
    both("slogdet", lambda xp, x: xp.linalg.slogdet(-dominant(xp, x)), SQUARE, bad=refusals("slogdet")),
    both("qr", lambda xp, x: xp.linalg.qr(dominant(xp, x)), TALL, bad=refusals("qr", square=False)),
    both("qr_wide", lambda xp, x: xp.linalg.qr(dominant(xp, x)), WIDE),
    both("qr_complete", complete_qr, TALL, bad=[(lambda: gt.linalg.qr(gt.eye(2), mode="r"), ValueError)]),
    both("eigh", eigh, SQUARE, scale=100, bad=refusals("eigh")),
    both("eigvalsh", lambda xp, x: xp.linalg.eigvalsh(x), SQUARE, "ifc", bad=refusals("eigvalsh")),
    both("eig", eig, SQUARE, bad=refusals("eig")),
    both("eigvals", eigvals, SQUARE, bad=refusals("eigvals")),
    both("svd", svd, TALL, bad=refusals("svd", square=False)),
    both("svd_wide", svd, WIDE),
    both("svd_full", full_svd, WIDE + TALL),
    both("svdvals", lambda xp, x: xp.linalg.svdvals(x), TALL + WIDE, "ifc", bad=refusals("svdvals", square=False)),
    both("pinv", lambda xp, x: xp.linalg.pinv(dominant(xp, x)), TALL, bad=refusals("pinv", square=False)),
    both("pinv_wide", lambda xp, x: xp.linalg.pinv(dominant(xp, x)), WIDE),
    both("matrix_rank", lambda xp, x: xp.linalg.matrix_rank(x, rtol=0.3), ANY, differentiable=False),
    both(
        "matrix_power",
        lambda xp, x: (
            [xp.linalg.matrix_power(x, n) for n in (0, 1, 2, 5)] + [xp.linalg.matrix_power(dominant(xp, x), -3)]
        ),
        SQUARE,
        "ifc",
        between=(-1, 1),
        bad=[(lambda: gt.linalg.matrix_power(gt.eye(2), 0.5), TypeError)],
    ),
    both(
        "vector_norm",
        norms,
        [[(3, 4)], [(1,)], [(0, 2)]],
        "bifc",
        bad=[(lambda: gt.linalg.vector_norm([1], ord="fro"), ValueError)],
    ),
    both(
        "matrix_norm",
        matrix_norms,
        ANY,
        "ifc",
        bad=[
            (lambda: gt.linalg.matrix_norm(gt.eye(2), ord=3), ValueError),
            (lambda: gt.linalg.matrix_norm(gt.ones(2)), ValueError),
        ],
    ),
    both(
        "cross",
        lambda xp, a, b: xp.linalg.cross(a, b, axis=-2),
        [[(2, 3, 1), (3, 4)], [(3, 0), (3, 1)]],
        "iufc",
        bad=[(lambda: gt.linalg.cross(gt.ones(2), gt.ones(2)), ValueError)],
    ),
    both(
        "linalg_outer",
        lambda xp, a, b: xp.linalg.outer(a, b),
        [[(3,), (4,)], [(0,), (2,)]],
        "biuhfc",
        bad=[(lambda: gt.linalg.outer(gt.eye(2), gt.ones(2)), ValueError)],
    ),
    both(
        "linalg_diagonal",
        lambda xp, x: [f(x, offset=k) for f in (xp.linalg.diagonal, xp.linalg.trace) for k in (0, 1, -1, 9)],
        TALL + WIDE,
        "biufc",
        bad=[(lambda: gt.linalg.trace(gt.ones(2)), ValueError)],
    ),
    both(
        "einsum",
        lambda xp, a, b, c: xp.einsum("...iij,jk,k...->k...i", a, b, c),
        [[(2, 3, 3, 4), (4, 2), (2, 1)], [(0, 0, 1), (3, 2), (2,)], [(2, 2, 0), (0, 2), (2,)]],
        "biufc",
    ),
]
