"""What is left to NumPy on the host: data that no tensor holds, and the functions and modules that we lack."""

import datetime
import fractions
import importlib
import io
import pickle
import warnings

import numpy as np
import pytest
import scipy.special

import gputensor as gt
import gputensor.numpy as gnp
from gputensor._api import host

from ..numpy_cases import check, check_gradients, lines
from ..support import assert_same, python

pytestmark = pytest.mark.filterwarnings("ignore:.*runs on the host", "ignore:the matrix subclass")


@lines("""
    np.array([[None] * 2]), np.array([{}, 1]), np.array(2**70), np.array(b"ab"), np.array([v[0], "a"])
    np.where(b, "hi", "lo"), np.select([b], ["a"], "b"), np.full(2, "a"), np.zeros(2, object), np.ones(2, np.longdouble)
    s = np.array(["b", "a", "b"]); np.unique(s, return_counts=True), np.argsort(s), np.isin(s, ["a"]), s[np.argsort(s)]
    s = np.array(["b", "a"]); np.concatenate([s, i]), np.r_[s, s], list(np.ndenumerate(s)), np.broadcast(s, o).shape
    np.ravel(np.array([[len, abs]])), np.float64(np.array(["1.5"])), np.fromiter("ab", "U1"), np.ndarray(0, object)
    i.astype(str), i.astype(object), i.astype(">f4"), i.astype("M8[D]"), i.view("S8"), i.view(np.recarray)
    d = np.datetime64("2020-01-01"); d + k, k + d, k * np.timedelta64(1, "h"), np.diff(d + k), np.arange(d, d + 3)
    d = np.datetime64("2020-01-01") + k; np.busday_count(d, d + 9), np.isnat(d), np.max(d), np.add.reduce(d - d)
    np.genfromtxt(["a b", "1 2"], names=True), np.loadtxt(["a b"], str), np.frombuffer(b"abcd", "S2")
    r = np.rec.fromarrays([v, i], names="v,i"); np.sort(r, order="i"), np.mean(r.v), np.zeros(1, r.dtype)
    np.vectorize(lambda x: "ab"[int(x > 0)])(v), np.vectorize(len)(["ab", "c"]), np.vectorize(abs, [object])(i)
    np.finfo(np.longdouble).bits, np.result_type(v, object), np.can_cast("U1", "U2"), np.promote_types("U1", int)
    np.strings.str_len(["abc"]), np.char.upper(["a"]), np.random.default_rng(0).permuted(["a", "b"])
""")
def test_data_that_no_tensor_holds(line, device):
    check(line)


@lines("""
    np.emath.sqrt(v), np.poly(v), np.polydiv(v, p[:2]), np.bitwise_count(i), np.mask_indices(3, np.triu)
    np.polynomial.legendre.leggauss(3), np.polynomial.polynomial.polyfit(v, p, 1)
    np.einsum_path("i,i", v, v)[0], np.min_scalar_type(i[0]), np.frompyfunc(abs, 1, 1)(i), np.lib.scimath.log(v)
    i.byteswap(), i.byteswap(True), +z.getfield(float), z.setfield(1, float)
    [x.tolist() for x in np.nditer(m, ["external_loop"])]
    +np.trim_zeros(g), +np.trim_zeros(g, axis=0), np.pad(v, 1, lambda line, *_: line.fill(1)), np.polyadd(m, m)
    np.matmul(s, s, axes=[(1, 0)] * 3), np.add(i, i, signature="dd->d"), np.nditer(v, op_dtypes=[float]).itersize
    q = np.poly1d(v[:2]); q[0] = 1; q[3] = 2; q.c, np.concatenate([f, 1.0], axis=None), np.r_[0:1:np.complex64(3j)]
    np.sqrt(type("Box", (), {"__array__": lambda self, dtype=None, copy=None: np.asarray(p, dtype)})())
    q = np.poly1d(i[:3], variable="z"); str(q), (q / q.deriv())[1].c
""")
def test_what_we_lack(line, device):
    check(line)


@lines("""
    a = np.ma.masked_less(v, 0); np.sqrt(a), a + p, p + a, p < a, np.maximum(p, a), np.cumsum(a), np.clip(a, 0, 1)
    a = np.ma.array(v, mask=b); +np.asarray(a), np.asanyarray(a), np.array(a, subok=True), np.concatenate([a, p]), a[b]
    a = np.ma.array(v, mask=b); float(np.mean(a)), np.mean(a=a, keepdims=True), np.ma.getmask(v) is np.ma.nomask
    a = np.matrix(s); a * s, s * a, s[0] * a, s @ a, np.sum(a, 0), np.asarray(a), np.bmat([[a, a]]), np.r_["r", v, 3]
    a = type("Mine", (np.ndarray,), {}); [type(x).__name__ for x in (np.sqrt(p.view(a)), v + v.view(a), a((2,)))]
""")
def test_numpys_subclasses_keep_their_rules(line, device):
    check(line)


@lines("""
    np.sqrt("a"), np.add(v, "a"), np.array([v, v[:2]]), np.zeros(2, "nonsense"), v + np.array(["a"]), np.mean(["a"])
    setattr(v, "shape", (4,)), v[1:].resize(9), m.view(type=int), np.sum(v, device="cpu"), np.mean(v, axes=0)
""")
def test_numpys_errors_stay(line, device):
    check(line, fails=True)


def test_pythons_other_numbers(device):
    x = gnp.arange(3)
    assert (x * fractions.Fraction(1, 2)).tolist() == [0, 0.5, 1]
    assert (datetime.timedelta(1) * x).tolist() == [datetime.timedelta(n) for n in range(3)]


def test_an_archive_may_hold_text(device):
    gnp.savez(file := io.BytesIO(), method="rk4", x=gnp.ones(2))
    with gnp.load(io.BytesIO(file.getvalue())) as archive:
        assert str(archive["method"]) == "rk4"
        assert_same(archive.f.x, np.ones(2))


def test_tensors_inside_an_object_array_end_no_call_in_a_loop(device):
    pieces = gnp.empty(2, object)
    pieces[0], pieces[1] = gnp.ones(1), gnp.zeros(2)
    assert_same(gnp.concatenate(pieces), [1.0, 0, 0])


def test_numpys_and_scipys_own_functions_give_tensors(device):
    x, out = gt.asarray([0.5, 2.0]), gt.zeros(2)
    with gt.Context("cpu"):
        results = np.poly(x), scipy.special.jv(2, x), *scipy.special.sici(x), scipy.special.gamma(x * 1j)
    assert {y.device for y in results} == {device}
    assert_same(results[1], scipy.special.jv(2, x.numpy()))
    assert_same(results[-1], scipy.special.gamma(x.numpy() * 1j))
    assert scipy.special.jv(2, x, out=out) is out
    assert_same(out, results[1].numpy())
    assert gnp.isscalar(scipy.special.jv(2, x[0]))


def test_a_view_from_the_host_loses_no_write(device):
    x = gt.eye(2)
    if (view := gnp.trim_zeros(x[:1])).flags.writeable:
        view[...] = 5
    assert view.flags.writeable == (device == "cpu") == (x[0, 0] == 5)


def test_a_copy_from_a_gpu_warns_once(device, monkeypatch):
    monkeypatch.setattr(host, "_warned", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gnp.poly([1, 2]), gnp.array(["a"])
        assert not caught
        gnp.poly(gnp.ones(2)), gnp.poly(gnp.ones(2))
    assert [(each.filename, "numpy.poly" in str(each.message)) for each in caught] == [(__file__, True)] * (
        device != "cpu"
    )


HOSTED = [
    lambda x: gnp.poly(x),
    lambda x: gnp.emath.log(x),
    lambda x: scipy.special.jv(2, x),
    lambda x: gnp.asarray((x + np.ma.array([1, 2], mask=[0, 1])).filled(0)),
    lambda x: gnp.asarray(x.astype(object), float),
    lambda x: gt.special.gamma(x * 1j).real,
]


@pytest.mark.lenient
@pytest.mark.parametrize("f", HOSTED)
def test_grad_refuses_and_jit_agrees(f, device):
    compiled = gt.jit(lambda x: f(x + 1) * 2)
    for x in (gt.asarray([0.5, 2.0]), gt.asarray([3.0, 1.0])):
        assert_same(compiled(x), (f(x + 1) * 2).numpy())
    with pytest.raises(TypeError, match="gradient would be lost"):
        gt.grad(lambda x: f(x).sum())(x)
    with pytest.raises(gt.TracingError):
        gt.trace(f, x)


@pytest.mark.lenient
def test_jit_gives_text_as_plain_python_does(device):
    f = gt.jit(lambda x: gnp.where(x > 0, "hi", "lo"))
    assert [f(gt.asarray([n, -1])).tolist() for n in (1, -1)] == [["hi", "lo"], ["lo", "lo"]]


@pytest.mark.parametrize(
    "name", ["", ".fft", ".linalg", ".random", ".testing", ".lib", ".lib.stride_tricks", ".ma", ".polynomial.legendre"]
)
def test_every_public_name_exists(name):
    ours, theirs = (importlib.import_module(f"{root}numpy{name}") for root in ("gputensor.", ""))
    public = {each for each in getattr(theirs, "__all__", ()) if each[0] != "_"}
    assert public <= set(ours.__all__) <= set(dir(ours)) and all(hasattr(ours, each) for each in ours.__all__)
    with pytest.raises(AttributeError, match="has no attribute 'arrray'$"):
        _ = ours.arrray


def test_submodules_can_be_imported():
    code = """
from gputensor.numpy.typing import NDArray
from gputensor.numpy.ma.core import masked
import gputensor.numpy.lib.recfunctions, gputensor.numpy.emath, gputensor.numpy.random.mtrand, numpy
assert masked is numpy.ma.masked and gputensor.numpy.emath.sqrt(-1).tolist() == 1j
import gputensor.numpy.nonsense
"""
    assert "No module named 'gputensor.numpy.nonsense'" in python(code, GPUTENSOR_DEVICE="cpu").stderr


def test_functions_are_pickled_by_name():
    for f in (gnp.mean, gnp.amax, gnp.linalg.cholesky, gnp.poly, gnp.emath.sqrt, gnp.add):
        assert pickle.loads(pickle.dumps(f)) is f


STRIDED = "a = np.lib.stride_tricks.as_strided; "


@lines(f"""
    {STRIDED}a(v, (4, 3), (8, 8)), a(m[1:, 1], (2, 2), (32, -8)), a(m.T, (3,), (40,)), a(v[2:], (2, 2), (0, 8)), a(v)
    {STRIDED}a(v, (2, 2)), a(v, (0, 9)), a(m.T), a(z.imag.copy(), (2,), (16,))
    w = v[1:]; v.shape = 2, 3; v[0, 1] = 7; w.shape = -1, 1; [v + 0, w + 0]
    y = np.arange(4); y.resize(2, 3); x = np.arange(4); x.resize((2,)); m.resize(6, 2); [y, x, m]
""")
def test_strides_and_shapes_in_place(line, device):
    check(line)


def test_as_strided_has_gradients_and_stays_in_its_memory(device):
    check_gradients(f"{STRIDED}a(m[1:, 1], (2, 2), (32, -8))")
    for shape, strides in (((7,), (8,)), ((2,), (-8,)), ((2,), (4,)), ((2, 2), (8,))):
        with pytest.raises(ValueError, match="as_strided"):
            gnp.lib.stride_tricks.as_strided(gt.ones(6), shape, strides)


@pytest.mark.lenient
@pytest.mark.parametrize("start", [0, 1])
def test_as_strided_in_a_compiled_loop_keeps_its_gradient(start):
    def f(x):
        total = 0.0
        for _ in range(50):
            total = total + gnp.lib.stride_tricks.as_strided(x[start:], (2, 2), (8, -8 * start)).sum()
        return total + gnp.lib.stride_tricks.as_strided(gt.stop_gradient(x), (2,), (8,)).sum()

    expected = [[100, 100, 0], [50, 100, 50]][start]
    assert [g(gt.ones(3)).tolist() for g in (gt.grad(f), gt.jit(gt.grad(f)), gt.grad(gt.jit(f)))] == [expected] * 3


@pytest.mark.lenient
def test_transforms_follow_views_of_a_tensor_whose_shape_was_set(device):
    x = gt.zeros(6)
    tail = x[4:]
    x.shape = 2, 3

    def f(w):
        x[1] = w
        return (tail * gt.asarray([2.0, 3.0])).sum()

    assert gt.grad(f)(gt.ones(3)).tolist() == [0, 2, 3]
    assert gt.jit(f)(gt.full(3, 2.0)) == 10 and tail.tolist() == [2, 2]
    gt.jit(lambda y: setattr(y, "shape", (3, 2)))(x)
    assert x.shape == (3, 2)
    with pytest.raises(TypeError, match="x.reshape"):
        gt.grad(lambda y: setattr(y, "shape", 6))(x)
    with pytest.raises(AttributeError, match="x.reshape"):
        x.T.shape = 6
