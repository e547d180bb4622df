"""The catalogue, and users' own ops and libraries."""

import inspect
import sys

import numpy as np
import pytest

import gputensor as gt
from gputensor._cli import main
from gputensor._core.op import OPS
from gputensor._extending import libraries
from gputensor.testing import check_grads

from ..files.test_damaged_files import opened, sealed
from ..support import ROOT, assert_same, python

LIBRARY = ROOT / "examples/op_library.py"


@pytest.fixture(autouse=True)
def _forget_ops():
    modules = set(sys.modules)
    yield
    for name in list(libraries.FUNCTIONS):
        if OPS[name].library not in modules:
            sys.modules.pop(OPS[name].library, None)
        del libraries.FUNCTIONS[name], OPS[name]
    libraries._loaded.clear()


def spec(*shape, dtype=gt.float32):
    return gt.TensorSpec(shape, dtype)


def test_the_catalogue():
    assert {"matmul", "fft.rfft", "linalg.svd", "erf"} <= set(gt.ops.names())
    described = gt.ops.describe("sum")
    assert (described.inputs, described.attributes, described.gradient) == (("x",), ("axes", "dtype"), True)
    assert gt.ops.describe("linalg.eigh").dtypes == (gt.float32, gt.float64, gt.complex64, gt.complex128)
    assert all(gt.ops.describe(name).doc and gt.ops.describe(name).dtypes for name in gt.ops.names())
    with pytest.raises(KeyError, match="did you mean 'matmul'"):
        gt.ops.describe("matmult")


def test_inference():
    assert gt.ops.infer("matmul", spec(None, 2), spec(2, 4)) == spec(None, 4)
    assert gt.ops.infer("add", spec(None, 2), spec(None, 1)) == spec(None, 2)
    assert gt.ops.infer("concat", spec("n"), spec("n"), axis=0) == spec("2*n")
    assert gt.ops.infer("sum", spec(2, "n"), axes=[0], dtype="float64") == spec("n", dtype=gt.float64)
    assert gt.ops.infer("linalg.eigh", spec(3, 3), vectors=True) == (spec(3), spec(3, 3))
    with pytest.raises(ValueError, match="inner sizes differ"):
        gt.ops.infer("matmul", spec(None, 2), spec(3, 4))
    with pytest.raises(TypeError, match="must be float32"):
        gt.ops.infer("add", spec(2), spec(2, dtype=gt.int8))
    with pytest.raises(TypeError, match="takes the attributes"):
        gt.ops.infer("sum", spec(2))


def test_the_op_reference_is_current():
    done = python(
        "import runpy; runpy.run_path('ci/op_reference.py', run_name='__main__')".replace("ci/", f"{ROOT}/ci/")
    )
    assert done.stdout == (ROOT / "docs/op-reference.md").read_text("utf-8"), (
        "run ci/op_reference.py > docs/op-reference.md"
    )


def test_an_elementwise_op(device):
    blend = gt.ops.elementwise("blend", lambda a, b, t: a + gt.sqrt(t) * (b - a))
    assert_same(blend(gt.zeros((2, 1), dtype=gt.float32), np.float32([2, 4]), 0.25), np.float32([[1, 2], [1, 2]]))
    assert_same(blend(gt.asarray([0]), 3, 4), [6.0])
    check_grads(blend, [gt.asarray([[0.5], [2.0]]), gt.asarray([1.0, 3.0]), gt.asarray(0.3)], order=2)
    fused = gt.jit(lambda x: gt.sum(gt.ops.blend(gt.exp(x), x, 0.5)))
    assert fused.explain(gt.ones(9)) == "kernel over [9], reducing loop 0: exp, blend, sum"
    assert gt.ops.describe("blend").inputs == ("a", "b", "t")


def test_half_precision_is_rounded_once(device):
    gap = gt.ops.elementwise("gap", lambda x: (x + 1024) - 1024)
    x = gt.asarray([0.25], dtype=gt.float16)
    assert_same(gap(x), np.float16([0.25]))
    assert_same(gt.grad(lambda x: gt.sum(gap(x) * 2))(x), np.float16([2]))


def test_an_elementwise_op_with_its_own_gradient(device):
    snap = gt.ops.elementwise("snap", lambda x, step: gt.round(x / step) * step, gradient=lambda g, x, step: (g, None))
    slope = gt.value_and_grad(lambda x: gt.sum(snap(x, 0.5)))
    for f in (slope, gt.jit(slope)):
        assert [each.tolist() for each in f(gt.asarray([0.3, 1.1]))] == [1.5, [1, 1]]


def test_bad_elementwise_ops():
    weights = gt.ones(())
    for function, error, message in [
        (lambda x: x if x > 0 else -x, gt.TracingError, "gt.where"),
        (gt.nn.softmax, (ValueError, TypeError), ""),
        (lambda x: gt.sum(x), ValueError, "uses sum"),
        (lambda x: x * weights, ValueError, "capture no tensor"),
        (lambda *xs: xs[0], TypeError, "parameter for each input"),
    ]:
        with pytest.raises(error, match=message or None):
            gt.ops.elementwise("bad", function)
    for name in ("exp", "cbrt", "number", "no good", "_hidden"):
        with pytest.raises(ValueError, match="already an op|identifier"):
            gt.ops.elementwise(name, lambda x: x)
    assert "bad" not in gt.ops.names()
    with pytest.raises(TypeError, match="not defined for float64"):
        gt.ops.elementwise("low_bit", lambda x: x & 1)(gt.ones(1))


AXPY = """
// void __global__ decoy(int no);
__global__ void axpy(const T *__restrict__ x, const T* y, T *out, int size, T scale) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) out[i] = scale * x[i] + y[i];
}"""


def axpy(**changes):
    parts = {"numpy": lambda x, y, *, scale=1.0: scale * x + y, "cuda": AXPY}
    return gt.ops.define("axpy", **parts | {"gradient": lambda g, x, y, scale: (g * scale, g)} | changes)


@pytest.mark.parametrize("dtype", [gt.float32, gt.float64, gt.bfloat16], ids=str)
def test_strides_scalars_and_empty_tensors_are_seen_to(device, dtype):
    f, host = axpy(), np.arange(12).reshape(3, 4).astype(dtype)
    x = gt.asarray(host)
    assert_same(f(x.T[::-1], gt.broadcast_to(x[1, 1], (4, 3)), scale=3), (3 * host.T[::-1] + 5).astype(dtype))
    assert f(x[:0], x[:0]).shape == (0, 4)
    with pytest.raises(TypeError, match="not defined for int64"):
        f(gt.arange(2), gt.arange(2))


def test_a_kernel_is_not_given_shapes_that_only_numpy_would_broadcast(device):
    f, x = axpy(), gt.ones((2, 2))
    for other in (x[0], 1.0):
        with pytest.raises(ValueError, match="its inputs have the shapes"):
            f(x, other)


@pytest.mark.parametrize("name", ["grid", "block", "threads", "shared", "size"])
def test_an_attribute_does_not_shape_the_launch(device, name):
    def on_host(x, y, *, scale=1.0, **rest):
        return x + y

    extra = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=1 if name != "block" else 5000)
    on_host.__signature__ = inspect.Signature([*list(inspect.signature(on_host).parameters.values())[:3], extra])
    source = AXPY.replace("int size", "int count").replace("< size", "< count")
    f = axpy(numpy=on_host, cuda=source, launch=lambda x, y, **_: {"count": x.shape[0]})
    assert_same(f(gt.ones(300), gt.ones(300), **{name: -1} if name == "shared" else {}), np.full(300, 2.0))


def test_inputs_may_have_defaults_and_names():
    leaky = gt.ops.elementwise("leaky", lambda x, slope=0.5: gt.maximum(x, slope * x))
    x = gt.asarray([-4.0, 4.0])
    assert [y.tolist() for y in (leaky(x), leaky(x, 0.25), leaky(slope=0, x=x))] == [[-2, 4], [-1, 4], [0, 4]]
    assert gt.ops.define("step", numpy=np.heaviside)(x, 0.5).tolist() == [0, 1]
    assert axpy()(x, scale=2, y=x).tolist() == [-12, 12]
    for call in (leaky, lambda: leaky(x, x, x), lambda: leaky(x, x=x), lambda: leaky(x, x, slope=1)):
        with pytest.raises(TypeError, match="leaky takes"):
            call()


def test_a_file_cannot_surprise_a_users_op():
    def shape(x, y, scale):
        assert scale > 0
        return x.shape

    f = axpy(shape=shape)
    data = gt.trace(lambda x: f(x, x), spec(2)).to_bytes()
    for change, message in [
        (lambda m: m["graphs"][0]["nodes"][0]["attributes"].update(scale=[1]), "must be numbers, strings or tuples"),
        (lambda m: m["graphs"][0]["nodes"][0]["attributes"].update(scale=-1), "AssertionError"),
        (lambda m: m.pop("libraries"), "unknown op, 'axpy'"),  # a later release's built-in op of that name
    ]:
        header, manifest, tensors = opened(data)
        change(manifest)
        with pytest.raises(gt.FormatError, match=message):
            gt.Graph.from_bytes(sealed(header, manifest, tensors))


def test_under_jit_a_float_attribute_is_a_run_time_input(device):
    f, x = axpy(), gt.ones(2)
    compiled = gt.jit(gt.value_and_grad(lambda x, scale: gt.sum(f(x * 2, x, scale=scale))))
    assert [[each.tolist() for each in compiled(x, scale)] for scale in (1.0, 2.0)] == [[6, [3, 3]], [10, [5, 5]]]


def test_the_device_and_the_stream_are_seen_to(two_gpus):
    import cupy

    f, second = axpy(), two_gpus[1]
    with cupy.cuda.Device(1):
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    with gt.Context(second, stream=streams[0]):
        x = gt.full(5, 7.0)
    with gt.Context(second, stream=streams[1]):
        y = f(x, x)
    assert (y.device, y.tolist()) == (second, [14] * 5)


def test_several_results_and_a_launch_of_its_own(device):
    extremes = gt.ops.define(
        "ends",
        numpy=lambda x: (x[:, 0], np.argmax(x, 1)),
        shape=lambda x: [gt.TensorSpec(x.shape[:1], x.dtype), gt.TensorSpec(x.shape[:1], gt.int64)],
        cuda="""extern "C" __global__ void ends(const T *x, T *first, long long *best, size_t width) {
            const T *row = x + blockIdx.x * width;
            first[blockIdx.x] = row[0];
            best[blockIdx.x] = 0;
            for (int i = 1; i < width; ++i) if (row[i] > row[best[blockIdx.x]]) best[blockIdx.x] = i;
        }""",
        launch=lambda x: {"grid": x.shape[0], "block": 1, "width": x.shape[1]},
    )
    x = gt.asarray([[1.0, 5.0, 2.0], [4.0, 0.0, 3.0]])
    graph = gt.trace(extremes, gt.TensorSpec((None, 3), gt.float64))
    for first, best in (extremes(x), gt.Graph.from_bytes(graph.to_bytes())(x)):
        assert (first.tolist(), best.tolist()) == ([1, 4], [1, 0])
        first += 1
    assert x[0, 0] == 1
    with pytest.raises(TypeError, match="ends has no gradient"):
        gt.grad(lambda x: gt.sum(extremes(x)[0]))(x)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (AXPY.replace("scale * x", "scael * x"), gt.DeviceError, r'axpy\.cu\(5\).*"scael" is undefined'),
        (AXPY.replace("const T* y", "const float *y"), TypeError, "y points to float32, but its tensor is float64"),
        (AXPY.replace("T scale", "int scale"), TypeError, "int scale cannot hold 1.5"),
        (AXPY.replace("size", "n"), TypeError, "nothing gives the kernel's 'n'"),
        (AXPY.replace("const T* y,", ""), TypeError, "2 pointers, for 2 inputs and 1 results"),
        (None, gt.DeviceError, "no implementation on cuda:0"),
    ],
    ids=["compile", "pointer", "scalar", "name", "count", "missing"],
)
def test_a_bad_kernel_is_explained(cuda, source, error, message):
    with pytest.raises(error, match=message):
        axpy(cuda=source)(gt.ones(2), gt.ones(2), scale=1.5)


def test_a_bad_numpy_function_is_explained():
    x = gt.ones(2)
    with pytest.raises(ValueError, match=r"gave the shapes \[\(1,\)\]"):
        gt.ops.define("short", numpy=lambda x: x[1:])(x)
    with pytest.raises(ValueError, match="read-only"):
        gt.ops.define("meddling", numpy=lambda x: x.__iadd__(1))(x)
    with pytest.raises(ValueError, match="got shape"):
        gt.grad(lambda x: gt.sum(axpy(gradient=lambda g, x, y, scale: (g[:1], g))(x, x)))(x)
    with pytest.raises(TypeError, match="takes the attributes"):
        gt.ops.axpy(x, x, size=2)


def test_the_example_library(device):
    assert gt.ops.load_library(LIBRARY) == gt.ops.load_library(str(LIBRARY)) == ["mish", "recurrence"]
    assert gt.ops.load_library(sys.modules["op_library"]) == gt.ops.load_library("op_library") == ["mish", "recurrence"]
    factors, x = (gt.asarray(each) for each in np.random.default_rng(0).uniform(-1, 1, (2, 4, 3)))
    assert gt.ops.recurrence(gt.full((3, 1), 0.5), gt.ones((3, 1))).tolist() == [[1], [1.5], [1.75]]
    check_grads(gt.ops.recurrence, [factors, x], order=2)
    check_grads(gt.ops.mish, [x], order=2)


def test_a_file_says_which_library_it_needs(tmp_path):
    gt.ops.load_library(LIBRARY)
    graph = gt.trace(lambda x: gt.ops.recurrence(x, gt.ops.mish(x)), gt.TensorSpec((None, 1), gt.float64))
    gt.save(tmp_path / "model", graph)
    done = python(
        f"""
import gputensor as gt, pytest
with pytest.raises(gt.FormatError, match="'mish' from the library 'op_library'"):
    gt.load({str(tmp_path / "model")!r})
gt.ops.load_library({str(LIBRARY)!r})
graph = gt.load({str(tmp_path / "model")!r})
print(gt.grad(lambda x: gt.sum(graph(x)))(gt.ones((2, 1))).tolist())
""",
        GPUTENSOR_DEVICE="cpu",
    )
    assert done.stdout.strip() == str(gt.grad(lambda x: gt.sum(graph(x)))(gt.ones((2, 1))).tolist()), done.stderr


def test_a_script_is_named_by_its_file_and_show_can_load_it(tmp_path, capsys):
    (script := tmp_path / "trainer.py").write_text(
        f"""import gputensor as gt
half = gt.ops.elementwise("half", lambda x: x / 2)
if __name__ == "__main__":
    gt.save({(model := str(tmp_path / "model"))!r}, gt.trace(half, gt.ones(2)))"""
    )
    done = python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')", GPUTENSOR_DEVICE="cpu")
    assert main(["show", model]) == 1 and "from the library 'trainer'" in capsys.readouterr().err, done.stderr
    assert main(["show", model, "--library", str(script)]) == 0 and "half(x: float64[2])" in capsys.readouterr().out


def defining(name):
    return f"import gputensor as gt\ngt.ops.elementwise({name!r}, lambda x: x)\n"


@pytest.mark.parametrize(
    "use", ["import kit", "from kit import part", "import gputensor; gputensor.ops.load_library('kit.part')"]
)
def test_a_failure_also_undoes_the_libraries_that_it_brought_in(tmp_path, monkeypatch, use):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/__init__.py").write_text("from . import part" if use == "import kit" else "")
    (tmp_path / "kit/part.py").write_text(defining("inner"))
    try:
        (path := tmp_path / "outer.py").write_text(f"{use}\n1 / 0")
        with pytest.raises(ZeroDivisionError):
            gt.ops.load_library(path)
        assert "inner" not in gt.ops.names()
        path.write_text(use)
        assert gt.ops.load_library(path) == ["inner"] and gt.ops.inner(gt.ones(1)).tolist() == [1]
    finally:
        for name in ("kit", "outer"):
            sys.modules.pop(name, None)


def test_libraries_may_share_a_file_name(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "extras.py").write_text(defining(name))
        assert gt.ops.load_library(tmp_path / name / "extras.py") == [name]


def test_a_library_is_all_or_none(tmp_path):
    path, start = tmp_path / "halves.py", "import gputensor as gt\ngt.ops.elementwise('half', lambda x: x / 2)\n"
    for rest, error in (("1 / 0", ZeroDivisionError), ("gt.ops.elementwise('exp', lambda x: x)", ValueError)):
        path.write_text(start + rest)
        with pytest.raises(error):
            gt.ops.load_library(path)
        assert "half" not in gt.ops.names() and not hasattr(gt.ops, "half") and "halves" not in sys.modules
    path.write_text(start)
    assert gt.ops.load_library(path) == ["half"]
    (rival := tmp_path / "rival.py").write_text(start)
    with pytest.raises(ValueError, match="already an op named 'half', from 'halves'"):
        gt.ops.load_library(rival)
    assert gt.ops.half(gt.ones(1)).tolist() == [0.5]
    with pytest.raises(FileNotFoundError):
        gt.ops.load_library(tmp_path / "missing.py")
