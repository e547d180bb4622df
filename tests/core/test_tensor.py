"""A tensor as a Python object: NumPy's methods and attributes, the protocols, and what `asarray` takes."""

import array
import copy
import math
import pickle

import numpy as np
import pytest

import gputensor as gt

from ..numpy_cases import check, costly_device, lines  # noqa: F401
from ..support import assert_same


@lines("""
    m.sum(), m.sum(1, keepdims=True), v.sum(where=b, initial=1), m.prod(0)
    m.max(1), m.min(), m.mean(0), m.std(ddof=1), m.var(1)
    m.argmax(), m.argmin(0, keepdims=True), g.all(), g.any(1), m.cumsum(), m.cumprod(1), m.trace(1), m.sum(0, out=v[:4])
    m.reshape(2, 6), m.reshape((-1,)), m.reshape(6, 2, order="F"), m.T.reshape(12), v[0].reshape(1), v[:1].reshape(())
    t.T, t.mT, v[0].T, t.transpose(), t.transpose(1, 0, 2), t.transpose((2, 0, 1)), v.transpose(0), t.swapaxes(0, 1)
    m.ravel(), m.T.ravel(), m.flatten(), m.flatten("F"), m.T.flatten("K"), o.flatten(), m[:1].squeeze(), m.diagonal(1)
    m.copy(), m.T.copy().strides, m.copy("F").strides, v[0].copy()
    m.view(), m.view(np.ndarray), m.view(np.int64), i.view(float)
    v.astype(int), v.astype(float), v.astype(float, copy=False)
    i.astype("f8", casting="safe"), m.astype(float, "F").strides, v[0].astype(int)
    s.dot(m), v.round(1), v[0].round(2), v.clip(0), v.clip(max=0)
    v.clip(-1, 1, out=p), v.conj(), v.real, v.imag, v.repeat(2)
    g.nonzero(), m.take([1, 0], 1), m.put([1], 0)
    (k % 2).choose([v, p]), m.compress([0, 1], 0), np.sort(v).searchsorted(p)
    m.argsort(0), m.sort(), m.T.sort(0), v[::2].sort(), v.argpartition(2)[2], m.fill(2), i.fill(2.5), m[:, 1].fill(v[0])
    m.flags.aligned, m.itemsize, m.nbytes, m.strides, m.T[::-2].strides
    m[1:].T.base is m, m.base, m.T.tobytes(), m.tobytes("F"), m.item(5)
    [(x.flags.c_contiguous, x.flags["F"], x.flags.writeable, x.flags["OWNDATA"]) for x in (m, m.T, m.diagonal())]
    list(m.T.flat), m.T.flat[5], m.flat[-1], m.T.flat[1::5]
    m.flat[[[0], [-2]]], m.flat[m.argmax()], len(m.flat), v.flat[b], o.flat[0]
    m.T.flat[::5] = [1, 2]; v.flat[2] = 9; s.flat = [1, 2]; t.flat[k] += 1; p.real = 0; None
    len(m), list(v), list(m), list(reversed(v)), list(zip(v, i)), 3 in i
    4 in i, sum(v), max(v), sorted(i), v.tolist(), divmod(i, 2)
    f"{v[0]:.3f}", f"{i[0]:03d}", f"{v.max()}", f"{m}"
    str(v[0]), str(b[0]), "%d %.2f" % (i[0], v[0]), f"{o:8.1e}", f"{b[0]}"
    round(v[0]), round(v[0], 2), round(i[3], -1), int(v[0])
    float(i[0]), complex(v[0]), bool(b[1]), v[0].is_integer(), abs(v[1])
    "abcd"[i[0]], list(range(k[0])), [1, 2, 3][: k[0]]
    {3: "x"}[i[0]], len({*k}), hash(v[0]) == hash(float(v[0])), np.zeros(k[0])
    v[0], v[1] = v[1], v[0]; total = kept = v.sum(); total += 1; [total, kept]
    v.partition(2); v[:2].sort(); v[3:].sort(); None
""")
def test_methods_and_attributes(line, device):
    check(line)


@lines("""
    z.real, z.imag, z.conj(), z[0].imag
    z.view(float), v.view(complex), b.view(np.uint8), m.view(np.uint8), f[0].view(np.int32)
    z.real = 1; z[::2].imag = v[:3]; z.imag *= 2; None
""")
def test_parts_and_bytes(line, costly_device):  # noqa: F811
    check(line)


@lines("""
    len(o), iter(o), hash(v), hash(o), bool(v), int(v), [1][v[0]], f"{v:.2f}", v.item(), v.fill([1, 2]), m.sort(None)
    v.astype(int, casting="safe"), m.transpose(0, 0), m.flatten("X")
    m.flat[12], m.flat[[-13]], m.flat[v], m.flags["ROUND"]
    m.T.view(np.uint8), s.view(complex), o.view(np.uint8), setattr(v, "imag", 0), v.__delitem__(0)
    v.flags.writeable = False; p.setflags(write=False); v.fill(0), v[1:].sort(), p.__iadd__(1), p.flat.__setitem__(0, 1)
""")
def test_bad_input(line, device):
    check(line, fails=True)


def test_a_view_as_another_dtype_is_sound(device):
    x = gt.zeros(4)
    bits = x.view(gt.int64)
    x[0] = 5e-324
    assert bits.tolist() == [1, 0, 0, 0]
    with pytest.raises(ValueError, match="read-only"):
        bits[0] = 2
    with pytest.raises(ValueError, match="not aligned"):
        x.view(gt.uint8)[1:9].view(gt.float64)
    with pytest.raises(TypeError, match="gradient would be lost"):
        gt.grad(lambda x: x.view(gt.complex128).real.sum())(x)
    assert gt.grad(lambda x: (x * (x.view(gt.int64) > 0)).sum())(x).tolist() == [1, 0, 0, 0]


def test_math_functions_take_scalars(device):
    x = gt.asarray([2.5, -2.5])
    assert (math.floor(x[1]), math.ceil(x[0]), math.trunc(x[1]), math.isnan(x[0])) == (-3, 3, -2, False)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_pickles_are_independent(clone, device):
    values = np.arange(6.0).reshape(2, 3)
    x = gt.asarray(values, copy=True)
    for source, expected in [(x, values), (x.T[::-1], values.T[::-1]), (gt.broadcast_to(x[0], (2, 3)), values[[0, 0]])]:
        twin = clone(source)
        assert twin.device is device
        assert_same(twin, expected)
        twin += 1
        assert_same(source, expected)
    assert hash(clone(x[1, 1])) == hash(4.0)


def test_deepcopy_and_pickle_keep_one_tensor_one(device):
    x = gt.ones(2)
    for first, second in (copy.deepcopy([x, x]), pickle.loads(pickle.dumps([x, x]))):
        assert first is second is not x


class WithArrayMethod:
    def __array__(self, dtype=None, copy=None):
        return np.array([1.0, 2.0])


def read_only():
    values = np.arange(3.0)
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "source",
    [
        [[1, 2], (3, 4.5)],
        [[], []],
        [True, False],
        [np.float64(1), 2],
        [np.arange(2), range(2)],
        range(2, 9, 3),
        array.array("d", [1, 2]),
        memoryview(bytearray(b"abc")),
        bytearray(b"abc"),
        np.arange(4, dtype=">f8"),
        np.arange(12).reshape(3, 4)[::-1, ::2],
        np.frombuffer(bytes(17), np.float64, offset=1),
        np.float32(2),
        2**63,
        read_only(),
        WithArrayMethod(),
    ],
    ids=lambda source: type(source).__name__,
)
def test_asarray_takes_what_users_have(source, device):
    x, expected = gt.asarray(source), np.asarray(source)
    assert x.device is device
    assert_same(x, expected.astype(expected.dtype.newbyteorder("=")))


def test_asarray_joins_tensors_inside_lists(device):
    x = gt.asarray([1.0, 2.0])
    assert_same(gt.asarray([[x[0], 5], x, (7, x.sum()), np.ones(2)]), [[1.0, 5], [1, 2], [7, 3], [1, 1]])


def test_asarray_never_writes_to_a_read_only_array():
    with pytest.raises(ValueError, match="read-only"):
        gt.asarray(read_only())[0] = 1


def test_asarray_takes_other_libraries_arrays(device):
    torch = pytest.importorskip("torch")
    x = gt.asarray(torch.arange(6.0, dtype=torch.float64).reshape(2, 3).T)
    assert x.device is device
    assert_same(x, np.arange(6.0).reshape(2, 3).T)


@pytest.mark.parametrize("source", ["text", [1, None], {1: 2}, (n for n in range(2)), 2**70])
def test_asarray_refuses_what_is_not_numbers(source, device):
    with pytest.raises((TypeError, OverflowError)):
        gt.asarray(source)
