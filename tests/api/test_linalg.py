"""What the records do not reach: failures, degenerate matrices, dtypes, and NumPy's spellings."""

import types

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import gputensor as gt
from gputensor import linalg
from gputensor.numpy import linalg as numpy_linalg
from gputensor.testing import check_grads

from ..support import assert_same


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def with_spectrum(*values):
    basis = np.linalg.qr(random(len(values), len(values)))[0]
    return (basis * values) @ basis.T


def assert_close(actual, expected):
    assert_same(actual, expected, 1000, atol=1e-12)


def slope(f, x):
    return gt.grad(lambda a: gt.sum(gt.real(f(a))))(gt.asarray(x))


def test_the_modules_hold_their_names_and_no_others():
    for module in (linalg, numpy_linalg):
        assert {name for name in vars(module) if not name.startswith("_")} == set(module.__all__)
    assert set(numpy_linalg.__all__) == set(np.linalg.__all__)


def test_results_have_named_fields(device):
    x = gt.eye(2)
    assert linalg.eig(x)._fields == linalg.eigh(x)._fields == ("eigenvalues", "eigenvectors")
    assert linalg.qr(x)._fields == ("Q", "R")
    assert linalg.svd(x)._fields == ("U", "S", "Vh")
    assert linalg.slogdet(x)._fields == ("sign", "logabsdet")


@pytest.mark.parametrize("stacked", [False, True])
def test_a_failed_factorisation_raises_at_once(device, stacked):
    def given(matrix):
        return gt.asarray([matrix, np.eye(2)] if stacked else matrix, dtype=gt.float64)

    with pytest.raises(LinAlgError, match="not positive definite"):
        linalg.cholesky(given([[1, 2], [2, 1]]))
    for call in (linalg.inv, lambda a: linalg.solve(a, [1, 1]), lambda a: linalg.matrix_power(a, -2)):
        for matrix in ([[0, 0], [0, 0]], [[1, 2], [2, 4]]):
            with pytest.raises(LinAlgError, match="Singular matrix"):
                call(given(matrix))
    assert_same(linalg.inv(gt.eye(2)), np.eye(2))


@pytest.mark.parametrize("stack", [(), (2,)])
def test_cholesky_raises_where_an_overflow_makes_the_pivot_nan(cuda, stack):
    matrix = np.array([[1e-30, 0, 1e30], [0, 1, 0], [1e30, 0, 1]], np.float32)
    with pytest.raises(LinAlgError, match="not positive definite"):
        linalg.cholesky(np.broadcast_to(matrix, (*stack, 3, 3)))


def test_cupys_error_setting_is_left_as_it_was(cuda):
    import cupyx

    with pytest.raises(LinAlgError):
        linalg.inv(gt.zeros((2, 2)))
    assert cupyx.geterr()["linalg"] == "ignore"


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_decompositions_refuse_values_that_are_not_finite(device, bad):
    for name in ("cholesky", "eig", "eigvals", "eigh", "eigvalsh", "svd", "svdvals", "pinv", "matrix_rank"):
        with pytest.raises(LinAlgError, match=f"{name}: the matrix contains NaN or infinity"):
            getattr(linalg, name)([[2, 0], [bad, 2]])


@pytest.mark.parametrize("matrix", [[[np.nan, 1], [1, 2]], [[0, 1], [np.nan, 2]]])
def test_nan_spoils_its_own_matrix_and_no_other(device, matrix):
    for f in (linalg.det, lambda x: linalg.slogdet(x).logabsdet, linalg.inv, lambda x: slope(linalg.det, x)):
        assert np.isnan(f(matrix).numpy()).all()
        spoiled, spared = f([matrix, np.eye(2)])
        assert np.isnan(spoiled.numpy()).all()
        assert_close(spared, f(np.eye(2)).numpy())
    assert np.isnan(linalg.qr(matrix).R[0].numpy()).all()


def test_the_other_triangle_is_not_read(device):
    whole = with_spectrum(1, 2, 3)
    lower = np.where(np.tri(3), whole, np.nan)
    assert_close(linalg.cholesky(lower), np.linalg.cholesky(whole))
    assert_close(linalg.cholesky(lower.T, upper=True), np.linalg.cholesky(whole).T)
    assert_close(linalg.eigvalsh(lower), [1.0, 2, 3])
    assert_close(numpy_linalg.eigvalsh(lower.T, "U"), [1.0, 2, 3])
    assert_close(numpy_linalg.eigh(lower.T, UPLO="u").eigenvalues, [1.0, 2, 3])
    assert_close(numpy_linalg.pinv(lower, hermitian=True), np.linalg.inv(whole))


def test_a_singular_matrix_has_a_determinant(device):
    assert_same(linalg.det([[1.0, 2], [2, 4]]), 0.0)
    sign, magnitude = linalg.slogdet([[1.0, 2], [2, 4]])
    assert (sign.item(), magnitude.item()) == (0, -np.inf)


def test_a_subnormal_pivot_keeps_its_sign_and_size(device):
    matrix = np.array([[3e-38, 2e-38], [2e-38, 1.25e-38]], np.float32)
    for actual, expected in zip(linalg.slogdet(matrix), np.linalg.slogdet(matrix)):
        assert_same(actual, expected, 2)


def test_long_stacks_of_small_matrices(device):
    x = random(3, 6000, 2, 2)
    values, vectors = linalg.eigh(x + x.swapaxes(-2, -1))
    assert_close((vectors * values[..., None, :]) @ vectors.mT, x + x.swapaxes(-2, -1))
    assert_close(linalg.svdvals(gt.asarray(x.T.copy()).T), np.linalg.svd(x, compute_uv=False))


def test_stacks_of_large_matrices(device):
    x = random(2, 1, 34, 33)
    u, s, vh = linalg.svd(x, full_matrices=False)
    assert_close((u * s[..., None, :]) @ vh, x)
    assert_close(linalg.eigvalsh(x[..., 1:, :]), np.linalg.eigvalsh(x[..., 1:, :]))


def test_complete_bases_are_square_even_for_empty_matrices(device):
    for shape in [(4, 2), (2, 4, 2), (3, 0), (2, 3, 0)]:
        x, identity = random(*shape), np.broadcast_to(np.eye(shape[-2]), (*shape[:-1], shape[-2]))
        for basis in (linalg.qr(x, mode="complete").Q, linalg.svd(x).U, linalg.svd(x.mT).Vh):
            assert_close(basis @ basis.mT, identity)


def test_a_real_matrix_has_complex_eigenvectors(device):
    x = np.array([[0.0, -2, 1], [1, 0, 0], [0, 1, 3]])
    values, vectors = linalg.eig(x)
    assert np.count_nonzero(values.numpy().imag) == 2
    assert_close(x @ vectors, vectors.numpy() * values.numpy())
    check_grads(lambda a: gt.sum(gt.abs(linalg.eig(a).eigenvectors), axis=-1), [x])


def test_tolerances_may_differ_along_a_stack(device):
    x = np.stack([np.diag([4.0, 2, 1])] * 2)
    assert_same(linalg.matrix_rank(x, rtol=[0.1, 0.5]), [3, 1])
    assert_close(linalg.pinv(x, rtol=gt.asarray([0.1, 0.5])), [np.diag([0.25, 0.5, 1]), np.diag([0.25, 0, 0])])
    assert_same(linalg.matrix_rank(np.zeros((2, 3, 0))), [0, 0])


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda:0", marks=[pytest.mark.cuda, pytest.mark.exhaustive])], indirect=True
)
@pytest.mark.parametrize("dtype", [gt.float16, gt.bfloat16], ids=str)
def test_half_precision_computes_in_float32(device, dtype):
    half = gt.astype(gt.asarray(with_spectrum(100, 200, 400)), dtype)
    for f in (
        *(linalg.cholesky, linalg.inv, linalg.pinv, linalg.eigvalsh, linalg.svdvals, linalg.det),
        *(linalg.vector_norm, linalg.matrix_norm, lambda x: linalg.solve(x, x[0]), lambda x: linalg.qr(x).R),
    ):
        assert_same(f(half), gt.astype(f(gt.astype(half, gt.float32)), dtype).numpy())
    assert linalg.eigvals(half).dtype == gt.complex64


def test_results_with_no_axes_are_scalars_and_others_are_in_c_order():
    x = gt.asarray(with_spectrum(1, 2, 3))
    for f in (linalg.det, linalg.trace, linalg.matrix_rank, linalg.matrix_norm, linalg.vector_norm, numpy_linalg.cond):
        assert hash(f(x)) == hash(f(x).item())
    results = [linalg.cholesky(x, upper=True), linalg.pinv(x[:2]), linalg.solve(x, random(2, 3, 4)), *linalg.qr(x)]
    for result in [*results, linalg.cross(x, x.T, axis=-2), *numpy_linalg.eig(x), linalg.matrix_power(x.T, 1)]:
        assert result.numpy().flags.c_contiguous and result.numpy().flags.writeable


# Gradients where the textbook formulas divide by zero.


@pytest.mark.parametrize("spectrum", [(1, 1, 1), (0, 2, 3), (0, 0, 3), (0, 0, 0), (0,)], ids=str)
def test_the_determinant_has_slopes_at_any_rank(device, spectrum):
    check_grads(linalg.det, [np.diag(spectrum).astype(float)], order=3 if device == "cpu" else 2)
    check_grads(linalg.det, [with_spectrum(*spectrum)])


def test_the_slope_of_the_determinant_survives_extreme_scales(device):
    x, rows = random(3, 3), np.array([[1e-150], [1], [1e150]])
    assert_same(slope(linalg.det, x * rows), np.linalg.det(x) * np.linalg.inv(x).T / rows, 1000)


def test_the_slope_of_a_large_determinant_does_not_overflow_on_the_way():
    x = np.linalg.qr(random(200, 200))[0].astype(np.float32)
    assert_same(slope(linalg.det, x), np.linalg.det(x) * x, atol=1e-4)


def test_values_alone_have_slopes_where_they_repeat(device):
    for x in (np.eye(3), with_spectrum(2, 2, 5)):
        for values in (linalg.eigvalsh, linalg.svdvals, linalg.eigvals, lambda a: linalg.eigh(a).eigenvalues):
            assert_close(slope(lambda a, values=values: values((a + a.T) / 2) ** 2, x), 2 * x)
    assert_close(slope(lambda a: linalg.matrix_norm(a, ord="nuc"), np.eye(3)), np.eye(3))


def test_functions_that_are_blind_to_a_repeated_value_have_slopes(device):
    def projector(a):
        vectors = linalg.eigh(a).eigenvectors[:, :2]
        return vectors @ vectors.T

    def polar(a):
        u, _, vh = linalg.svd(a)
        return u @ vh

    def leading(a):
        values, vectors = linalg.eigh(a)
        return values[-1] * vectors[:, -1] ** 2

    for f in (projector, polar, leading):
        check_grads(f, [with_spectrum(2, 2, 5)], order=1)
    check_grads(linalg.pinv, [np.eye(3, 2)])


def test_the_pseudo_inverse_has_slopes_at_a_constant_low_rank(device):
    check_grads(lambda a, b: linalg.pinv(a @ b, rtol=1e-9), [random(4, 2), random(2, 3, seed=1)])


def test_a_norm_has_slope_zero_at_zero(device):
    for order in (1, 2, 3, np.inf):
        assert_same(slope(lambda x, order=order: linalg.vector_norm(x, ord=order), np.zeros(3)), np.zeros(3))


def test_empty_matrices_have_empty_slopes():
    for name in ("det", "slogdet", "inv", "cholesky", "qr", "eig", "eigh", "eigvalsh", "svd", "svdvals", "pinv"):
        for shape in [(0, 0), (0, 2, 2)]:
            value, pullback = gt.vjp(getattr(linalg, name), gt.zeros(shape))
            assert pullback(value)[0].shape == shape


def rebuilt(a):
    values, vectors = linalg.eigh(a)
    return (vectors * values) @ vectors.T * random(3, 3)


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (lambda a: linalg.eigh(a).eigenvectors * random(3, 3), np.eye(3), "repeated"),
        (lambda a: linalg.svd(a).U * random(3, 3), with_spectrum(2, 2, 5), "repeated"),
        (lambda a: linalg.eig(a).eigenvectors, np.eye(2), "repeated"),
        (rebuilt, with_spectrum(2, 2, 5), "repeated"),
        (rebuilt, np.zeros((3, 3)), "repeated"),
        (lambda a: linalg.eigvals(a), [[1.0, 1], [0, 1]], "diagonalised"),
        (lambda a: linalg.eig(a).eigenvectors * (1 + 2j), [[0.0, -2], [1, 0]], "phase"),
        (lambda a: linalg.svd(a, full_matrices=False).U, [[1.0, 0], [0, 0], [0, 0]], "zero singular value"),
        (lambda a: linalg.svd(a).U, random(3, 2), "full_matrices=False"),
        (lambda a: linalg.qr(a, mode="complete").Q, random(3, 2), "mode='reduced'"),
        (lambda a: linalg.qr(a).R, [[1.0, 0], [1, 0]], "dependent"),
        (lambda a: linalg.slogdet(a).logabsdet, np.zeros((2, 2)), "Singular"),
    ],
)
def test_a_gradient_that_is_not_defined_is_an_error(device, f, x, message):
    with pytest.raises(LinAlgError, match=message):
        slope(f, x).numpy()


def test_forward_mode_meets_the_same_error(device):
    pullback = gt.vjp(lambda a: linalg.eigh(a).eigenvectors, gt.eye(2))[1]
    transposed = gt.vjp(lambda g: pullback(g)[0], gt.zeros((2, 2)))[1]
    with pytest.raises(LinAlgError, match="repeated"):
        transposed(gt.ones((2, 2)))[0].numpy()


# NumPy's spellings.


def ascending(result):
    """`eig` promises no order, and no signs."""
    order = result.eigenvalues.argsort()
    return result.eigenvalues[order], abs(result.eigenvectors[:, order])


SQUARE, TALL, CUBE = random(3, 3).tolist(), random(5, 3).tolist(), random(2, 3, 4).tolist()
DEFICIENT = [[1, 2], [2, 4], [3, 6]]
CALLS = {
    "norm": [
        *(lambda f, p=p: f(SQUARE[0], p) for p in (None, 0, 1, 3, -np.inf)),
        *(lambda f, p=p: f(TALL, p, keepdims=True) for p in (None, "fro", "f", "nuc", 1, -2, np.inf)),
        lambda f: f(CUBE),
        lambda f: f(3),
        lambda f: f(CUBE, axis=1),
        lambda f: f(CUBE, 1, (2, 0), True),
        lambda f: f(np.zeros((2, 0))),
    ],
    "cond": [
        *(lambda f, p=p: f([SQUARE, np.zeros((3, 3))], p) for p in (None, -2, 1, -1, "fro", np.inf)),
        lambda f: f(TALL),
    ],
    "lstsq": [
        lambda f: f(TALL, [1, 2, 3, 4, 5]),
        lambda f: f(TALL, random(5, 2), rcond=-1),
        lambda f: f(TALL, random(5, 2), 0.7),
        lambda f: f(np.transpose(TALL), [1, 2, 3]),
        lambda f: f(DEFICIENT, [1, 0, 1]),
        lambda f: f(np.zeros((0, 2)), np.zeros(0)),
        lambda f: f(np.zeros((2, 0)), [1, 2]),
    ],
    "matrix_rank": [
        lambda f: f(DEFICIENT),
        lambda f: f(CUBE, tol=[0.1, 2]),
        lambda f: f(SQUARE, 1.0, hermitian=True),
        lambda f: f(TALL, rtol=0.7),
        lambda f: f([0, 2]),
    ],
    "pinv": [lambda f: f(DEFICIENT, 1e-9), lambda f: f(TALL, rtol=None), lambda f: f(CUBE)],
    "svd": [lambda f: f(TALL, compute_uv=False), lambda f: f(SQUARE, False, False, True)],
    "qr": [lambda f, mode=mode, x=x: f(x, mode) for mode in ("reduced", "complete", "r", "raw") for x in (TALL, CUBE)],
    "eigvals": [lambda f: np.sort(f([[1, 5], [0, 2]])), lambda f: abs(f([[0, -1], [1, 0]]).imag)],
    "eig": [lambda f: ascending(f([[1, 5], [0, 2]]))],
    "multi_dot": [
        lambda f: f([TALL, SQUARE]),
        lambda f: f([np.ones(5), TALL, SQUARE, np.transpose(TALL), random(5, 2)]),
        lambda f: f([SQUARE[0], SQUARE, SQUARE[1]]),
    ],
    "tensorsolve": [lambda f: f(random(2, 3, 6), random(2, 3)), lambda f: f(random(2, 6, 3), random(6), axes=(0, 2))],
    "tensorinv": [lambda f: f(random(2, 3, 6)), lambda f: f(random(4, 2, 2), ind=1)],
    "solve": [lambda f: f(a=SQUARE, b=[1, 2, 3])],
    "inv": [lambda f: f(a=SQUARE)],
    "det": [lambda f: f(a=SQUARE)],
    "slogdet": [lambda f: f(a=SQUARE)],
    "matrix_power": [lambda f: f(a=[[1, 1], [1, 0]], n=20)],
}


@pytest.mark.parametrize("name", CALLS)
def test_numpys_spellings(device, name):
    for call in CALLS[name]:
        results = (call(getattr(module, name)) for module in (numpy_linalg, np.linalg))
        for actual, expected in zip(*[r if isinstance(r, tuple) else (r,) for r in results], strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda m: m.norm(CUBE, 2), ValueError),
        (lambda m: m.norm([1, 2], "fro"), ValueError),
        (lambda m: m.norm(SQUARE, axis=(0, 0)), ValueError),
        (lambda m: m.cond(TALL, 1), LinAlgError),
        (lambda m: m.cond(np.zeros((0, 0))), LinAlgError),
        (lambda m: m.lstsq(TALL, [1, 2]), LinAlgError),
        (lambda m: m.eigh(SQUARE, "X"), ValueError),
        (lambda m: m.qr(SQUARE, "q"), ValueError),
        (lambda m: m.pinv(SQUARE, 0.1, rtol=0.1), ValueError),
        (lambda m: m.matrix_rank(SQUARE, 0.1, rtol=0.1), ValueError),
        (lambda m: m.multi_dot([SQUARE]), ValueError),
        (lambda m: m.multi_dot([SQUARE, SQUARE[0], SQUARE]), LinAlgError),
        (lambda m: m.multi_dot([SQUARE, TALL, SQUARE]), ValueError),
        (lambda m: m.tensorsolve(CUBE, [1, 2]), LinAlgError),
        (lambda m: m.tensorinv(SQUARE, 0), ValueError),
    ],
)
def test_numpys_errors(device, call, error):
    for module in (numpy_linalg, np.linalg):
        with pytest.raises(error):
            call(module)


def test_least_squares_keeps_its_digits_when_ill_conditioned(device):
    design = np.vander(np.linspace(0, 1, 40), 12)
    target = design @ np.ones(12)
    assert_same(design @ numpy_linalg.lstsq(design, target)[0], target, atol=1e-13)


def test_numpys_spellings_have_gradients(device):
    check_grads(lambda a, b: numpy_linalg.lstsq(a, b), [np.array(TALL), random(5)])
    check_grads(lambda a: (numpy_linalg.qr(a, "r"), numpy_linalg.cond(a, 1), numpy_linalg.cond(a)), [np.array(SQUARE)])
    with pytest.raises(TypeError, match="mode='raw'"):
        slope(lambda a: numpy_linalg.qr(a, "raw")[0], SQUARE)


@pytest.mark.parametrize("values", [gt.linalg.eigvalsh, gt.linalg.svdvals])
def test_a_second_derivative_at_repeated_values_is_refused(device, values):
    with pytest.raises(np.linalg.LinAlgError):
        gt.hessian(lambda a: gt.sum(values(a) ** 2))(gt.eye(2))
        gt.synchronize()


STACKS = {
    "transposed": lambda x: x.mT,
    "cut": lambda x: x[..., :3, :],
    "one row": lambda x: x[..., 2:3, :],
    "heads last": lambda x: gt.permute_dims(x, (0, 2, 1, 3)),
    "shared": lambda x: x[:1, :1],
    "partly shared": lambda x: x[:, :1],
    "reversed": lambda x: x[::-1, ::-1, :, ::-1],
    "repeated rows": lambda x: gt.broadcast_to(x[..., :1, :], x.shape),
}


@pytest.mark.parametrize("dtype", [gt.bfloat16, gt.float64], ids=str)
def test_stacks_of_any_layout(device, dtype):
    x = gt.asarray(np.random.default_rng(0).integers(-3, 4, (2, 4, 4, 4)), dtype=dtype)
    for first in STACKS.values():
        for second in STACKS.values():
            a, b = first(x), second(x).mT
            assert (a @ b).tolist() == (a.numpy().astype(float) @ b.numpy().astype(float)).tolist()


def test_attention_copies_no_keys(simulator):
    keys, query = gt.ones((12, 64, 8), dtype=gt.bfloat16), gt.ones((12, 1, 8), dtype=gt.bfloat16)
    with simulator.count() as counts:
        query @ keys[:, :40].mT
    assert (counts.launches, counts.allocations) == (1, 1)


def test_the_gradients_of_a_layer_are_made_in_their_final_form():
    slope = gt.jit(gt.grad(lambda w, x: gt.sum(gt.tanh(x @ w.T))))
    assert slope.explain(gt.ones((5, 4)), gt.ones((2, 3, 4))).splitlines()[2:] == ["matmul -> float64[5, 4]"]


@pytest.mark.parametrize("threads", [1, 2, 6])
@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [
        ((), 130, 70, 90),
        ((3,), 1, 400, 500),
        ((), 900, 600, 1),
        ((2, 5), 33, 40, 50),
        ((), 700, 1, 800),
        ((), 7, 530, 1100),
        ((), 410, 300, 23),
        ((), 203, 140, 41),
        ((3,), 21, 30, 29),
    ],
)
def test_large_products_on_our_threads(threads, batch, m, k, n, monkeypatch):
    from gputensor._backends.cpu import compiler, products

    monkeypatch.setattr(products, "job", products.job.__wrapped__)
    monkeypatch.setattr(products, "tiled", products.tiled.__wrapped__)
    if threads == 2:  # as on a processor that has no kernel of ours
        monkeypatch.setattr(
            products, "compiler", types.SimpleNamespace(**vars(compiler) | {"vector_bytes": lambda: 32})
        )

    def layouts(x):
        wide = gt.concat([x, x], axis=-1)
        return [x, x.mT.copy().mT, wide[..., x.shape[-1] :], wide[..., ::2], gt.flip(x), x[(slice(1),) * len(batch)]]

    rng = np.random.default_rng(0)
    a, b = (
        gt.asarray(rng.integers(-4, 5, (*batch, *shape)), dtype=[gt.float32, gt.float64][threads == 1])
        for shape in ((m, k), (k, n))
    )
    with gt.Context(threads=threads):
        for left in layouts(a):
            for right in layouts(b):
                np.testing.assert_array_equal((left @ right).numpy(), left.numpy() @ right.numpy())


def test_a_product_leaves_numpy_its_threads_and_ignores_old_memory():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        for rows in (1, 300):
            gt.full((rows, 20_000), np.nan)  # which the pool hands out next
            assert bool(gt.all(gt.ones((rows, 30)) @ gt.ones((30, 20_000)) == 30))
        assert threadpoolctl.threadpool_info() == before
