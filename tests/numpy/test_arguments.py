"""Arguments that are easy to misread: by position, of a narrow dtype, or of a type that means something else."""

import inspect

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..numpy_cases import check, lines
from ..support import assert_same


@lines("""
    (k % 2).choose(v, p), (k % 3).choose(v, p, 0), (k % 2).choose([v, p]), (k % 2).choose([v, p], v)
    k.choose(v, p, mode="clip"), (k % 2).choose(v, p, out=odd), (k % 2).choose(np.stack([v, p]))
    g.all(0, None, b[:4]), g.any(1, bool, None, True), g.all(0, bool), g.any(where=g > 9), g.all(1, out=b[:3])
    m.view(float, np.ndarray), m.setflags(True, True), m.std(0, None, None, 1), m.max(0, None, True, 9)
    m.flat[()], o.flat[()], m.flat[1,], m.flat[...,], m.flat[1:3,], m.flat[k,], m.flat[i[0]]
    m.flat.__setitem__((1,), 9), m.flat.__setitem__((k,), [1, 2]), m.flat.__setitem__(i[0], 9)
    np.delete(v, ()), np.delete(v, range(2)), np.delete(v, ([0], [1])), np.delete(v, [True] * 6), np.delete(v, k[0])
    np.interp([1, 2, 2.5, 3, 4, nan], [2, 3], [2 + 1j, inf]), np.interp([1, nan], [1], [2])
    np.interp(v, [0, 1], [complex(1, nan), 2], complex(inf, 1), 3), np.interp(v, [0, 1], [1j, -inf], period=2)
    [f(n) for f in (np.bartlett, np.blackman, np.hamming, np.hanning) for n in (np.uint8(4), np.uint64(1))]
    np.kaiser(np.uint8(4), 2), np.hamming(np.int8(-128)), np.var(v, ddof=np.uint8(9)), np.std(np.arange(300), ddof=u[2])
    y = np.where(b, v, inf); np.gradient(y, np.cumsum(p)), np.gradient(y, np.cumsum(p), edge_order=2)
    np.gradient(np.where(i == 0, inf, v), edge_order=2), np.vander([1j, inf], 2), np.poly1d(u[:3], True).c
    np.dot(s, s, out=s * 0), np.linalg.matrix_power(s, 1), np.sort(v, stable=True)
    list(np.nditer(m.T)), list(np.nditer(v[::-1])), list(np.nditer([m.T, g.T])), list(np.nditer(o))
    list(np.nditer(m, order="F")), list(np.nditer(m.T, order="C")), list(np.nditer(e, ["zerosize_ok"]))
    it = np.nditer(t.transpose(1, 2, 0), ["multi_index", "c_index"]); [(it.index, it.multi_index, x) for x in it]
    it = np.nditer(m, ["f_index"]); [it.index for x in it]
    q = np.poly1d(v[:3]); np.polyval(q, 2), np.polyval(q, p), np.polyval([1, 2], q).c, q(q).c, np.asarray(q) * 1, len(q)
    q = np.poly1d(v[:3]); np.polyadd(q, q).c, np.polysub([1], q).c, np.polymul(q, p).c, np.polyder(q).c, np.polyint(q).c
    q = np.poly1d(v[:3]); np.sort(np.roots(q)), (q / 2).c, p[:3] * q, p[:3] + q, p[0] - q, (q * p[:3]).c
""")
def test_as_numpy_reads_them(line, device):
    check(line)


@lines("""
    k.choose(), g.any(0, b[:4]), g.all(0, None, True), m.setflags(uic=True)
    m.flat[1, 2], m.flat.__setitem__((), 1), m.flat.__setitem__((1, 2), 1), m.flat.__setitem__(i[0], [1, 2])
    np.delete(v, True), np.delete(v[:1], False), np.delete(v, [True]), np.delete(v, b[0]), np.delete(v, [[True] * 6])
    np.delete(v, None), np.delete(v, ...), np.delete(v, [1.0]), np.delete(v, v), np.insert(v, b[0], 1), np.split(v, 3.5)
    np.matvec(v, p), np.vecmat(v, p), np.matvec(m, 2), np.vecmat(2, m), np.interp(v, [0, 1], [1, 2], left=1j)
    np.sort(v, kind="stable", stable=True), v.argsort(kind="q", stable=False), v.sort(kind="heap", stable=True)
    np.take_along_axis(v, b, 0), np.put_along_axis(v, b, 0, 0), np.searchsorted(v, 0, sorter=k[:2])
    np.searchsorted(v, 0, sorter=b)
    np.dot(f, f, out=o), np.dot(s, s, out=s.astype("f4")), s.dot(s, s.astype(complex)), np.r_["0,2,5", v]
""")
def test_what_numpy_refuses(line, device):
    check(line, fails=True)


@pytest.mark.parametrize("narrow", [np.uint8, gnp.uint8], ids=["NumPy's", "tensor"])
def test_a_narrow_integer_means_its_value(narrow, device):
    for call in (
        lambda n: gnp.hamming(n(4)),
        lambda n: gnp.stack(gnp.triu_indices(3, n(0))),
        lambda n: gnp.diag(gnp.ones(2), n(255)),
        lambda n: gnp.array([[1]], ndmin=n(1)),
        lambda n: gnp.unwrap(gnp.array([3, -7, 0, 12, 3, 5]), period=n(4)),
        lambda n: gnp.linspace(0, 1, n(0), retstep=True)[1],
    ):
        assert_same(call(narrow), call(int).numpy())


def test_methods_take_numpys_positional_arguments_in_its_order():
    pytest.importorskip("numpy", "2.4")  # before it, its methods have no signatures
    compared = set()
    for name in set(dir(np.ndarray)) & set(dir(gt.Tensor)):
        if name[0] != "_" and callable(ours := getattr(gt.Tensor, name)):
            theirs, ours = (
                [p.name for p in inspect.signature(f).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD][1:]
                for f in (getattr(np.ndarray, name), ours)
            )
            if name not in ("all", "any", "choose", "dot"):  # NumPy's signatures of these are not what it does
                assert ours[: len(theirs)] == theirs, name
                compared.add(name)
    assert len(compared) > 35
