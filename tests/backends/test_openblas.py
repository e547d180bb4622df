"""Products are tiled over NumPy's own OpenBLAS, however it was built."""

import ctypes

import numpy as np
import pytest

import gputensor as gt
from gputensor._backends.cpu import compiler, openblas, products

from ..support import assert_same


def test_numpys_library_is_found_among_others():
    pytest.importorskip("scipy.linalg")  # whose wheel loads another
    openblas.find.cache_clear()
    extension = ctypes.CDLL(np._core._multiarray_umath.__file__)
    names = "scipy_cblas_dgemm64_", "scipy_cblas_dgemm", "cblas_dgemm"
    assert openblas.find().routines["gemm", gt.float64] == next(
        filter(None, (openblas._address(extension, name) for name in names))
    )


@pytest.fixture(params=[32, 64])
def library(request, monkeypatch):
    """A loaded OpenBLAS with integers of each width. conda-forge's and SciPy's have 32 bits, and NumPy's wheel 64."""
    pytest.importorskip("scipy.linalg")
    find = openblas.find.__wrapped__
    for path in [each["filepath"] for each in pytest.importorskip("threadpoolctl").threadpool_info()]:
        monkeypatch.setattr(openblas, "_is_numpys", lambda found, name, path=path: found == path)
        if (found := find()) and found.bits == request.param:
            break
    else:
        pytest.skip(f"no OpenBLAS with integers of {request.param} bits is installed")
    monkeypatch.setattr(openblas, "find", lambda: found)
    monkeypatch.setattr(compiler, "vector_bytes", lambda: 32)  # or our own kernel would do the work
    monkeypatch.setattr(products, "tiled", products.tiled.__wrapped__)
    products.job.cache_clear()
    yield found
    products.job.cache_clear()


@pytest.mark.parametrize("dtype", [gt.float32, gt.float64], ids=str)
def test_tiled_products(library, dtype):
    a = np.random.default_rng(0).integers(-9, 9, (600, 500)).astype(dtype)
    x = gt.asarray(a)
    for product in (lambda x: x[:99] @ x[:80].T, lambda x: x @ x[0], lambda x: x[:, 1] @ x):
        with gt.Context(threads=2):
            assert_same(product(x), product(a))
    layout = a.shape, a.strides, dtype
    assert products.job(layout, (a.T.shape, a.T.strides, dtype), (600, 600), 2).blas is library
    vast = (2, 500), (dtype.itemsize << 31, dtype.itemsize), dtype
    assert (products.job(vast, (a.T.shape, a.T.strides, dtype), (2, 600), 2) is None) == (library.bits == 32)
