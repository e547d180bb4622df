"""Creation, manipulation, indexing, statistics, sorting and products."""

import numpy as np

import gputensor as gt

from . import Record

MATRIX = [[(3, 4)], [(0, 4)], [(3, 0)], [(2, 3, 4)]]
FULL = [[(3, 4)], [(1, 1)], [(2, 3, 4)]]
ANY = [*MATRIX, [()], [(5,)]]
PAIR = [[(3, 4), (3, 4)], [(0, 4), (0, 4)], [(2, 1, 3), (2, 1, 3)]]
REAL = "biuhf"


def both(name, function, shapes=MATRIX, bad=(), **options):
    """A function of the namespace and the arrays, which runs on ours and on NumPy. So does each bad call."""
    failing = [(lambda call=call: call(gt, gt.ones((3, 4))), error) for call, error in bad]
    return Record(name, lambda *x: function(gt, *x), lambda *x: function(np, *x), shapes, bad=failing, **options)


def written(key, value=lambda y: y):
    def write(xp, x, y):
        x = xp.asarray(x, copy=True)
        x[key(xp, x) if callable(key) else key] = value(y)
        return x

    return write


def updated(xp, x, y):
    x = xp.asarray(x, copy=True)
    x[1:] += x[:-1]
    x.T[::2] *= y.T[1::2]
    return x


def folds(name, shapes, bad=(), **options):
    def function(xp, x):
        fold = getattr(xp, name)
        return fold(x), fold(x, axis=0), fold(x, axis=-1, keepdims=True)

    return both(
        name, function, shapes, [(lambda xp, x: getattr(xp, name)(x, axis=2), np.exceptions.AxisError), *bad], **options
    )


def on_nothing(name):
    return [(lambda xp, x: getattr(xp, name)(x[:0], axis=0), ValueError)]


def running(name):
    def function(xp, x):
        return getattr(xp, name)(x, axis=0), getattr(xp, name)(x, axis=-1, include_initial=True)

    return both(
        name,
        function,
        [*MATRIX, [(2, 70)]],
        [(lambda xp, x: getattr(xp, name)(x), ValueError)],
        **SUMS,
        between=(-1, 1.5),
    )


def stable_descending(x):
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


SUMS = {"ulps": 16, "scale": 4}
FLAT = {"differentiable": False}
INDICES = np.array([[2, 0, -1, 2], [1, 1, 0, 0]])

RECORDS = [
    *(both(f"{name}_like", lambda xp, x, name=name: getattr(xp, f"{name}_like")(x), ANY) for name in ("zeros", "ones")),
    both("empty_like", lambda xp, x: xp.zeros_like(xp.empty_like(x)), ANY, [(lambda xp, x: xp.empty(-1), ValueError)]),
    both("full", lambda xp, x: (xp.full((2, *x.shape), x), xp.full_like(x, 3)), ANY),
    both(
        "arange",
        lambda xp, x: (xp.arange(x.size, dtype=x.dtype), xp.arange(9, 0.5, -2.5, dtype=x.dtype)),
        bad=[(lambda xp, x: xp.arange(0, 1, 0), ZeroDivisionError), (lambda xp, x: xp.arange(np.nan), ValueError)],
        kinds="ihf",
    ),
    both(
        "linspace",
        lambda xp, a, b: (xp.linspace(a, b, 5), xp.linspace(a, b, 4, endpoint=False), xp.linspace(a, b, 0)),
        [[(), ()], [(3,), (2, 1)]],
        [(lambda xp, x: xp.linspace(0, 1, -1), ValueError)],
        kinds="fc",
        **SUMS,
    ),
    both("eye", lambda xp, x: tuple(xp.eye(*x.shape[-2:], k=k, dtype=x.dtype) for k in (-9, -1, 0, 2))),
    both(
        "meshgrid",
        lambda xp, a, b: (*xp.meshgrid(a, b), *xp.meshgrid(a, b, a, indexing="ij")),
        [[(2,), (3,)], [(0,), (1,)]],
    ),
    both("triangles", lambda xp, x: (xp.tril(x), xp.triu(x, k=1), xp.tril(x, k=-9))),
    both(
        "asarray",
        lambda xp, a, b: xp.asarray([[a, b], [b, a]]),
        [[(3,), (3,)], [(), ()]],
        [(lambda xp, x: xp.asarray([x, x[0]]), ValueError)],
    ),
    both(
        "broadcast_to",
        lambda xp, x: xp.broadcast_to(x, (2, *x.shape)),
        ANY,
        [(lambda xp, x: xp.broadcast_to(x, (4,)), ValueError)],
    ),
    both("broadcast_arrays", lambda xp, a, b: xp.broadcast_arrays(a, b), [[(3, 1), (4,)], [(), (0,)]]),
    both(
        "concat",
        lambda xp, a, b: (xp.concat([a, b]), xp.concat([a, b[..., 1:], a], axis=-1), xp.concat([a, b], axis=None)),
        PAIR,
        [(lambda xp, x: xp.concat([x, x.T]), ValueError), (lambda xp, x: xp.concat([]), ValueError)],
    ),
    both("stack", lambda xp, a, b: xp.stack([a, b], axis=-2), PAIR, [(lambda xp, x: xp.stack([x, x.T]), ValueError)]),
    both("unstack", lambda xp, x: xp.unstack(x, axis=-1), FULL),
    both(
        "expand_dims",
        lambda xp, x: xp.expand_dims(x, axis=(0, -1)),
        ANY,
        [(lambda xp, x: xp.expand_dims(x, axis=3), IndexError)],
    ),
    both(
        "squeeze",
        lambda xp, x: xp.squeeze(x[None, ..., None], axis=(0, -1)),
        ANY,
        [(lambda xp, x: xp.squeeze(x, axis=0), ValueError)],
    ),
    both("flip", lambda xp, x: (xp.flip(x), xp.flip(x, axis=1))),
    both(
        "moveaxis",
        lambda xp, x: (xp.moveaxis(x, 0, -1), x.T, x.mT),
        bad=[(lambda xp, x: xp.permute_dims(x, (0, 0)), ValueError)],
    ),
    both(
        "reshape",
        lambda xp, x: (xp.reshape(x, (x.size,)), xp.reshape(x, x.shape[::-1])),
        ANY,
        [
            (lambda xp, x: xp.reshape(x, (5, -1)), ValueError),
            (lambda xp, x: xp.reshape(x.T, (12,), copy=False), ValueError),
        ],
    ),
    both(
        "repeat",
        lambda xp, x: (xp.repeat(x, 2), xp.repeat(x, np.arange(x.shape[0]) % 3, axis=0)),
        bad=[
            (lambda xp, x: xp.repeat(x, [1, -1, 1], axis=0), ValueError),
            (lambda xp, x: xp.repeat(x, [1, 2]), ValueError),
        ],
    ),
    both("roll", lambda xp, x: (xp.roll(x, 5), xp.roll(x, (1, -6), axis=(0, 1)))),
    both("tile", lambda xp, x: (xp.tile(x, (2,)), xp.tile(x, (2, 1, 0, 3))), ANY),
    both(
        "basic_index",
        lambda xp, x: (x[-1], x[..., None, ::-2], x[(0,) * x.ndim], x[1:, 7:]),
        FULL,
        [(lambda xp, x, key=key: x[key], IndexError) for key in (3, (0, -5), (0, 0, 0), 1.0, (..., ...), "a", 1 << 70)],
    ),
    both(
        "array_index",
        lambda xp, x: (x[..., INDICES], x[[1, 0], ..., [[2], [0]]], x[xp.asarray([True, False, True])]),
        [[(3, 4)], [(3, 0, 3)]],
        [
            (lambda xp, x: x[xp.asarray([0, 3])], IndexError),
            (lambda xp, x: x[:, [-5]], IndexError),
            (lambda xp, x: x[[0, 1], [0, 1, 2]], IndexError),
            (lambda xp, x: x[x[0] > 0], IndexError),
            (lambda xp, x: x[x], IndexError),
        ],
    ),
    both("mask", lambda xp, x: x[x > 0], ANY),
    both("set_element", written((1, -1)), [[(3, 4), ()]], [(lambda xp, x: x.__setitem__((3, 0), 1), IndexError)]),
    both(
        "set_slice",
        written(np.s_[1:, ::-2]),
        [[(3, 4), (2,)], [(0, 4), ()]],
        [(lambda xp, x: x.__setitem__(0, x), ValueError)],
    ),
    both(
        "set_repeated",
        written(np.s_[:, INDICES]),
        [[(2, 3), (2, 4)], [(0, 3), ()]],
        [
            (lambda xp, x: x.__setitem__(xp.asarray([0, 3]), 1), IndexError),
            (lambda xp, x: x.__setitem__([0, 1], x), ValueError),
        ],
    ),
    both("set_mask", written(lambda xp, x: x > 0), [[(3, 4), ()], [(), ()], [(3, 4), (1,)]]),
    both(
        "update",
        updated,
        [[(3, 4), (3, 4)]],
        [(lambda xp, x: x.__iadd__(1j), TypeError), (lambda xp, x: x[0].__iadd__(x), ValueError)],
    ),
    both(
        "take",
        lambda xp, x: xp.take(x, xp.asarray([0, -1, 0]), axis=1),
        FULL,
        [(lambda xp, x: xp.take(x, x[0], axis=0), TypeError)],
    ),
    both("take_along_axis", lambda xp, x: xp.take_along_axis(x, xp.asarray(INDICES), axis=0), [[(3, 4)]]),
    folds("sum", MATRIX, **SUMS),
    folds("prod", MATRIX, between=(-1, 1.5), **SUMS),
    folds("mean", FULL, **SUMS),
    folds("var", FULL, **SUMS),
    folds("std", [[(3, 4)], [(2, 3, 4)]], **SUMS),
    *(folds(name, FULL, on_nothing(name)) for name in ("max", "min")),
    *(folds(name, FULL, on_nothing(name), **FLAT) for name in ("argmax", "argmin")),
    *(folds(name, MATRIX, between=(-1, 1), **FLAT) for name in ("all", "any", "count_nonzero")),
    running("cumulative_sum"),
    running("cumulative_prod"),
    both("diff", lambda xp, x: (xp.diff(x, n=2), xp.diff(x, axis=0, prepend=x, append=x)), **SUMS),
    both("nonzero", lambda xp, x: xp.nonzero(x > 0), bad=[(lambda xp, x: xp.nonzero(x[0, 0]), ValueError)], **FLAT),
    both("sort", lambda xp, x: (xp.sort(x), xp.sort(x, axis=0))),
    Record(
        "argsort",
        lambda x: (gt.argsort(x, axis=0), gt.argsort(x, descending=True)),
        lambda x: (np.argsort(x, axis=0, kind="stable"), stable_descending(x)),
        MATRIX,
        **FLAT,
    ),
    both(
        "searchsorted",
        lambda xp, a, b: tuple(xp.searchsorted(xp.sort(a), b, side=side) for side in ("left", "right")),
        [[(9,), (2, 3)], [(0,), (2,)], [(3,), ()]],
        [(lambda xp, x: xp.searchsorted(x, 1), ValueError)],
        **FLAT,
    ),
    both(
        "isin",
        lambda xp, a, b: (xp.isin(a, b), xp.isin(a, a[..., :1], invert=True)),
        [[(3, 4), (5,)], [(2,), (0,)]],
        **FLAT,
    ),
    Record(
        "unique",
        lambda x: (*gt.unique_all(x), *gt.unique_counts(x), *gt.unique_inverse(x), gt.unique_values(x)),
        lambda x: (lambda found: (*found, found[0], found[3], found[0], found[2], found[0]))(
            np.unique(x, True, True, True)
        ),
        ANY,
    ),
    both(
        "matmul",
        lambda xp, a, b: a @ b,
        [
            [(2, 3, 4), (4, 2)],
            [(3, 4), (4, 5)],
            [(4,), (4,)],
            [(4,), (2, 4, 3)],
            [(2, 1, 3, 2), (3, 2, 1)],
            [(3, 0), (0, 2)],
        ],
        [
            (lambda xp, x: x @ x, ValueError),
            (lambda xp, x: x @ x[0, 0], ValueError),
            (lambda xp, x: x @ x[:, 0], ValueError),
        ],
        **SUMS,
    ),
    both(
        "tensordot",
        lambda xp, a, b: (xp.tensordot(a, b), xp.tensordot(a, b, axes=([1], [1]))),
        PAIR[:2],
        [(lambda xp, x: xp.tensordot(x, x, axes=1), ValueError)],
        **SUMS,
    ),
    both(
        "vecdot",
        lambda xp, a, b: xp.vecdot(a, b),
        [*PAIR, [(3,), (3,)], [(2, 1, 3), (4, 3)]],
        [(lambda xp, x: xp.vecdot(x, x[:, :1]), ValueError)],
        **SUMS,
    ),
]
