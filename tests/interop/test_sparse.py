"""Products of SciPy's sparse matrices and tensors."""

import numpy as np
import pytest
import scipy.sparse

import gputensor as gt
from gputensor.testing import check_grads

from ..numpy_cases import costly_device as costly_device
from ..support import assert_same

DENSE = np.array([[0, 2.0, 0, -1], [0, 0, 0, 0], [3, 0, 0.5, 4]])
X = np.arange(1.0, 9).reshape(4, 2)
PRODUCTS = [
    lambda a, x: a @ x,
    lambda a, x: a @ x[:, 0],
    lambda a, x: x[:3].T @ a,
    lambda a, x: x[:3, 1] @ a,
]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "lil", "dok", "bsr"])
def test_values_and_gradients(form, device):
    matrix = scipy.sparse.csr_array(DENSE).asformat(form)
    for product in PRODUCTS:
        assert_same(result := product(matrix, gt.asarray(X)), product(DENSE, X))
        assert result.device == device and result.flags.c_contiguous
        check_grads(lambda x, f=product: f(matrix, x) ** 2, [gt.asarray(X)], order=1 + (form == "csr"))


def test_the_other_spellings(device):
    matrix, x = scipy.sparse.csr_matrix(DENSE), gt.asarray(X)
    for product in (lambda x: matrix * x, matrix.dot, matrix.tocoo().dot, lambda x: (x.T * matrix.T).T):
        assert_same(product(x), DENSE @ X)
        assert_same(gt.grad(lambda x, f=product: f(x).sum())(x), DENSE.T @ np.ones((3, 2)))
    assert type(matrix @ X) is np.ndarray


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.coo_matrix, scipy.sparse.lil_array])
def test_scalars_and_diagonals(kind, device):
    matrix, x = kind(DENSE), gt.asarray([2.0, 0.5])
    for scaled in (matrix * x[0], x[0] * matrix, matrix / x[1]):
        assert type(scaled.data) is np.ndarray and scaled.toarray().tolist() == (2 * DENSE).tolist()
    assert scipy.sparse.diags(x).toarray().tolist() == [[2, 0], [0, 0.5]]
    with pytest.raises(TypeError, match="gradient would be lost"):
        gt.grad(lambda x: ((matrix * x[0]) @ gt.ones(4)).sum())(x)


@pytest.mark.filterwarnings("ignore:.*runs on the host")
def test_a_sum_is_dense(device):
    matrix, x = scipy.sparse.csr_array(DENSE), gt.ones((3, 4))
    assert_same(matrix + x, DENSE + 1)
    assert_same(x - matrix, 1 - DENSE)


@pytest.mark.parametrize("dtypes", ["f4 f4", "i4 i2", "? ?", "f4 i8", "c8 f4", "f4 f2"])
def test_dtypes_are_scipys(dtypes, costly_device):
    matrix, x = scipy.sparse.csr_array(DENSE.astype(dtypes.split()[0])), X.astype(dtypes.split()[1])
    for product in (PRODUCTS[0], gt.jit(PRODUCTS[0])):
        assert_same(product(matrix, gt.asarray(x)), matrix @ x)


def test_repeated_absent_and_no_entries(device):
    repeated = scipy.sparse.coo_array(([1.0, 2.0], ([0, 0], [1, 1])), shape=(2, 2))
    for product in (PRODUCTS[0], gt.jit(PRODUCTS[0])):
        assert product(repeated, gt.asarray([np.inf, 2])).tolist() == [6, 0]
        assert product(scipy.sparse.csr_array((3, 2)), gt.ones(2)).tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="matmul"):
        repeated @ gt.ones(3)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_jit_compiles_them_and_sees_the_matrix_change(form, device):
    matrix, x = scipy.sparse.csr_array(DENSE).asformat(form), gt.asarray(X)

    def energy(x):
        return ((matrix @ x).T @ matrix).sum()

    value, slope = gt.jit(energy), gt.jit(gt.grad(energy))
    for dense in (DENSE, 2 * DENSE):
        assert value(x) == ((dense @ X).T @ dense).sum()
        assert_same(slope(x), dense.T @ dense @ np.ones((4, 2)))
        matrix.data *= 2


def test_in_a_compiled_loop(costly_device):
    matrix = scipy.sparse.csr_array(DENSE.T @ DENSE / 32)

    def smoothed(x):
        for _ in range(40):
            x = x - matrix @ x
        return x.sum()

    for f in (smoothed, gt.grad(smoothed)):
        assert_same(gt.jit(f)(x := gt.asarray(X[:, 0])), f(x).numpy(), 256)


@pytest.mark.lenient
def test_jit_agrees_for_the_other_formats(device):
    f = gt.jit(lambda a, x: a.T @ x)
    assert_same(f(scipy.sparse.dia_array(DENSE.T), gt.asarray(X)), DENSE @ X)
