"""Matrix products: their precision, the bias and ReLU that are fused into them, and the calls of NVIDIA's libraries."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

import gputensor as gt

from ..support import assert_same, python

FINE = np.float32(1 + 2**-20)  # TF32 rounds it to 1


def whole(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def ops_of(f, *arguments):
    return [line.split()[0] for line in gt.jit(f).explain(*arguments).splitlines()]


def fine_products(x):
    eye = gt.eye(64, dtype=gt.float32)
    return [x @ eye, (x[None] @ eye[None])[0], gt.einsum("ij,jk->ik", x, eye), gt.tensordot(x, eye, axes=1)]


def test_products_are_in_full_precision_whatever_cupy_is_told(cuda):
    code = """import gputensor as gt
from tests.backends.test_cuda_products import FINE, fine_products
print(all(bool(gt.all(y == FINE)) for y in fine_products(gt.full((64, 64), FINE))))"""
    assert python(code, CUPY_TF32="1", GPUTENSOR_DEVICE="cuda:0").stdout == "True\n"


def test_tf32_is_used_where_it_is_asked_for(simulator):
    x, f = gt.full((64, 64), FINE), gt.jit(fine_products)
    for products in (fine_products, f, f):
        with gt.Context(tf32=True):
            with gt.Context(threads=1):
                assert {float(y[0, 0]) for y in products(x)} == {1}
            with gt.Context(tf32=False):
                assert {float(y[0, 0]) for y in products(x)} == {FINE}
            assert float((x.astype(gt.float64) @ gt.eye(64))[0, 0]) == FINE
        assert {float(y[0, 0]) for y in products(x)} == {FINE}


def test_tf32_stays_with_a_product_through_gradients_tracing_and_files(device, tmp_path):
    def f(x):
        with gt.Context(tf32=True):
            y = x @ x
        return gt.sum(y @ x)

    x = gt.asarray(whole(4, 4))
    names = ops_of(gt.grad(f), x)
    assert names.count("products.tf32") == 3 and names.count("matmul") == 2
    gt.save(tmp_path / "f.safetensors", {"f": gt.trace(f, x)})
    loaded = gt.load(tmp_path / "f.safetensors")["f"]
    assert "products.tf32" in [node.op for node in loaded.nodes]
    assert_same(gt.grad(loaded)(x), gt.grad(lambda x: gt.sum(x @ x @ x))(x).numpy())
    with pytest.raises(TypeError, match="tf32 must be True or False"):
        gt.Context(tf32="highest")


@pytest.mark.parametrize("dtype", [gt.float16, gt.bfloat16], ids=str)
def test_half_precision_is_summed_in_float32(cuda, dtype):
    # Each half of the sum is too large, or too fine, for the dtype.
    a = np.repeat([[255.0, -255.0]], 4096, axis=1)
    a[0, 0] = 254
    found = gt.asarray(np.repeat(a, 4, 0).astype(dtype)) @ gt.ones((8192, 4), dtype=dtype)
    assert found.tolist() == [[-1] * 4] * 4


@pytest.mark.kernels
def test_a_stack_that_is_longer_than_a_grid(cuda):
    a, b = whole(66_000, 1, 2), whole(2, 1)
    assert_same(gt.asarray(a) @ gt.asarray(b)[None], a @ b)


def test_a_product_that_cublas_refuses_still_runs(cuda, monkeypatch):
    from gputensor._backends.cuda import blas

    monkeypatch.setattr(blas, "product", lambda problem: None)
    a, b = whole(7, 13), whole(13, 3)
    f = gt.jit(lambda a, b: gt.abs(a @ b + b[0]) @ b.T)
    for _ in range(3):
        assert_same(f(a, b), np.abs(a @ b + b[0]) @ b.T)


def layer(x, w, b):
    return gt.relu(x @ w + b)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fused_layers_keep_every_value(device, dtype):
    x, w, biases = whole(2, 5, 16, dtype=dtype), whole(16, 8, dtype=dtype), whole(3, 9, dtype=dtype)
    x[0, 1, 2], x[1, 0, 0], biases[:, 3] = np.nan, np.inf, np.nan
    for f in (layer, lambda x, w, b: b + x @ w, lambda x, w, b: (layer(x, w, b), x @ w)):
        compiled = gt.jit(f)
        for b in (*gt.asarray(biases)[:, :8], gt.asarray(biases[0, 1:]), gt.asarray(biases[1, 1:])):
            arguments = gt.asarray(x), gt.asarray(w), b
            for found, expected in zip(gt.tree.leaves(compiled(*arguments)), gt.tree.leaves(f(*arguments))):
                assert_same(found, expected.numpy())


def test_an_epilogue_is_used_only_where_it_saves_a_kernel_and_no_rounding(cuda):
    x, w, b = (gt.ones(shape, dtype=gt.float32) for shape in ((4, 8), (8, 8), (8,)))
    assert ops_of(layer, x, w, b) == ops_of(lambda *given: given[0] @ w + b, x) == ["products.affine"]
    assert ops_of(lambda x: gt.tanh(x @ w + b), x) == ["matmul", "kernel"]
    assert ops_of(layer, x, w, b[:4, None]) == ["matmul", "kernel"]
    assert ops_of(layer, *(each.astype(gt.float16) for each in (x, w, b))) == ["matmul", "kernel"]
    assert "products.affine" in ops_of(gt.grad(lambda w: gt.sum(layer(x, w, b) @ w)), w)


@pytest.mark.parametrize(("columns", "keeps_nan"), [(24, False), (28, True)])
def test_relu_is_fused_only_into_a_kernel_that_keeps_nan(simulator, monkeypatch, columns, keeps_nan):
    from cudasim.standins import blas_lt

    if keeps_nan:
        monkeypatch.setattr(blas_lt, "relu", lambda x: np.maximum(x, 0))
    x, w, b = whole(3, 11), whole(11, columns), whole(columns)
    x[1, 1] = np.nan
    f, arguments = gt.jit(layer), list(map(gt.asarray, (x, w, b)))
    f(*arguments)
    with simulator.count() as counts:
        found = f(*arguments)
    assert counts.names == ["cublasLtMatmul", "gt_add_relu"][: 2 - keeps_nan]
    assert_same(found, np.maximum(x @ w + b, 0))


def declarations():
    """NVIDIA's headers. cuBLAS's come only with the library, so without it they are nvmath's, made from them."""
    from cuda.pathfinder import find_nvidia_header_directory

    runtime, blas = (find_nvidia_header_directory(name) for name in ("cudart", "cublas"))
    paths = [Path(runtime, "cuda.h"), Path(runtime, "library_types.h")]
    if blas:
        paths += [Path(blas, "cublas_api.h"), Path(blas, "cublasLt.h")]
    else:
        bindings = Path(pytest.importorskip("nvmath").__file__).with_name("bindings")
        paths += [bindings / "cycublas.pxd", bindings / "cycublasLt.pxd"]
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", "\n".join(path.read_text() for path in paths), flags=re.DOTALL)
    return re.sub(r' "\w+"', "", text)


def size_of(declaration):
    if re.search(
        r"[*\[]|\b(size_t|u?int64_t|long long|CU(stream|function|kernel|context|graph(Exec|Node)?))\b", declaration
    ):
        return 8
    return (
        8 if re.search(r"cudaStream_t|cublasLt(Handle|MatmulDesc|MatrixLayout|MatmulPreference)_t", declaration) else 4
    )


def test_signatures_structures_and_enumerators_are_nvidias(cuda):
    from gputensor._backends.cuda import blas, graphs, native

    text = declarations()
    for name, kinds in {**native.DRIVER_FUNCTIONS, **native.BLAS_FUNCTIONS}.items():
        macro = re.search(rf"#define\s+(\w+)\s+(__CUDA_API_PTSZ\()?{name}\b", text)
        renamed = macro[1] if macro else name
        assert not re.search(rf"#define\s+{name}\s+.*_v\d", text), f"{name} is an older version"
        parameters = re.search(rf"(?:CUDAAPI|CUBLASWINAPI|cublasStatus_t)\s+{renamed}\(([^)]*)\)", text)[1].split(",")
        assert list(map(ctypes.sizeof, kinds)) == list(map(size_of, parameters)), name
    for name, value in {**blas.ENUMS, "CU_STREAM_CAPTURE_MODE_RELAXED": graphs._RELAXED}.items():
        spelled = re.search(rf"\b{name}\s*=\s*([^,\n}}]+)", text)[1]
        terms = [re.search(rf"\b{each}\s*=\s*(\d+)", text)[1] for each in re.findall(r"CUBLAS\w+", spelled)]
        assert sum(map(int, terms or [spelled])) == value, name
    fields = re.search(r"struct CUDA_KERNEL_NODE_PARAMS_v2_st \{([^}]*)\}", text)[1].split(";")[:-1]
    expected = [(re.search(r"\w+$", each)[0], size_of(each)) for each in fields]
    assert [(name, ctypes.sizeof(kind)) for name, kind in native.KernelNode._fields_] == expected
    assert re.search(r"\s*;?\s*\w+ ".join(["algo", "workspaceSize", "state", "wavesCount", r"reserved\[4\]"]), text)
    assert [name for name, _ in native.Heuristic._fields_] == [
        "algo",
        "workspaceSize",
        "state",
        "wavesCount",
        "reserved",
    ]
