"""The functions of `gputensor.numpy`, against NumPy's."""

import io

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..numpy_cases import check, check_gradients, costly_device, lines  # noqa: F401
from ..support import assert_same, python


@lines("""
    np.array(v), np.asarray(v), np.asanyarray(m.T)
    np.array(v, copy=None), np.array([1, 2.5]), np.array(3), np.array([])
    np.array(v, ndmin=3), np.array([v, p]), np.array([[v[0], 1], [2, i[1]]]), np.array(range(3), float), np.array(v[0])
    np.ascontiguousarray(m.T), np.ascontiguousarray(m), np.ascontiguousarray(o), np.asfortranarray(m).strides
    np.copy(m), np.copy(m, "F").strides, np.copy([1, 2]), np.array(m, order="F").strides, np.asarray_chkfinite(v)
    np.require(m.T, float, "C"), np.require(m, None, ["C_CONTIGUOUS", "W"]), np.isfortran(m.T), np.isfortran(v)
    np.zeros((2, 3), int), np.ones(2, bool), np.zeros((2, 3), order="F").strides, np.empty((2, 0)), np.ones(())
    np.full((2, 3), 7), np.full((2, 6), v), np.full(2, 2.5, int), np.full((2, 3), 1.0, order="F").strides
    np.zeros_like(i), np.ones_like(m, int), np.full_like(i, 2.7), np.zeros_like([1.0], shape=(2, 2)), np.ones_like(v[0])
    np.arange(5), np.arange(1, 2, 0.25), np.arange(stop=3), np.arange(5, 0, -2, float), np.arange(i[0]), np.arange(0)
    np.linspace(0, 1), np.linspace(0, 1, 4, False, True), np.linspace(v, p, 3, axis=1), np.linspace(0, 9, 4, dtype=int)
    np.logspace(0, 2, 3), np.logspace(0, 1, 3, base=2), np.logspace(0, 1, 3, base=[2, 3], axis=-1)
    np.geomspace(1, 1000, 4), np.geomspace(-8, -1, 4), np.geomspace([1, 2], 16, 3, False)
    np.eye(3), np.eye(2, 4, 1, int), np.eye(N=2, k=-1)
    np.identity(2, bool), np.tri(3, 4, -1), np.tril(m, 1), np.triu(t)
    np.diag(v), np.diag(i, -2), np.diag(m), np.diag(m, 1), np.diagflat([[1, 2], [3, 4]], 1), np.diagonal(t, -1, 2, 0)
    np.mgrid[0:2, 1:4], np.mgrid[0:1:5j], np.mgrid[:2, -1:1:3j], np.ogrid[:2, 0:1:0.5], np.ogrid[:3]
    np.r_[1:4, 0, v], np.r_[0:1:3j, [5]], np.c_[v, p], np.c_[m, [1, 2, 3]], np.r_["0,2", v, p], np.r_["1,2,0", v, p]
    np.meshgrid(v, i), np.meshgrid(v, i, [1], indexing="ij"), np.meshgrid(v, k, sparse=True), np.meshgrid(v)
    np.indices((2, 3)), np.indices((2, 3), float, True), np.fromfunction(lambda a, c: a * 10 + c, (2, 3), dtype=int)
    np.triu_indices(3), np.triu_indices(3, -9, 2), np.tril_indices(0)
    np.tril_indices(3, -1, 4), np.triu_indices_from(m, 1), np.tril_indices_from(m)
    np.diag_indices(3), np.diag_indices_from(s), m[np.ix_([0, 2], [True, False, True, True])], np.ix_([], k)
    np.unravel_index(k, (2, 3)), np.unravel_index(7, (3, 4), "F"), np.unravel_index(m.argmax(), m.shape)
    np.ravel_multi_index((k, k), (6, 7)), np.ravel_multi_index((1, 2), (3, 4), order="F")
    np.ravel_multi_index((i, i), (3, 4), ("wrap", "clip"))
    np.fromiter((x * 2 for x in v), float), np.frombuffer(bytes(16)), np.fromstring("1 2", int, sep=" ")
""")
def test_creation(line, device):
    check(line)


@lines("""
    np.reshape(m, -1), np.reshape(m.T, 12), np.reshape(m, (2, 6), order="F"), np.reshape(m.T, (2, 6), order="A")
    np.ravel(m), np.ravel(m.T), np.ravel(v[::2]), np.ravel(m, "F"), np.ravel(m.T, "K"), np.ravel(o), np.ravel([[1]])
    np.transpose(t), np.transpose(t, (1, 0, -1)), np.swapaxes(t, 0, -1), np.moveaxis(t, 0, 2), np.rollaxis(t, 2)
    np.rollaxis(t, 0, 3), np.rollaxis(t, 0, -1)
    np.expand_dims(v, (0, 2)), np.squeeze(m[None, :1]), np.squeeze(m[:1], 0)
    np.atleast_1d(2), np.atleast_1d(v, o), np.atleast_2d(v), np.atleast_2d(o), np.atleast_3d(v, m, t, 1)
    np.broadcast_to(v, (2, 6)), np.broadcast_arrays(m, v[:4]), np.broadcast_shapes((2, 1), 3), np.broadcast(m, 1).shape
    np.flip(m), np.flip(t, (0, 2)), np.flipud(m), np.fliplr(m), np.roll(m, 5), np.roll(m, (1, -1), (0, 1))
    np.rot90(m), np.rot90(m, 2), np.rot90(m, -1), np.rot90(m, 4), np.rot90(t, 1, (2, 0))
    np.repeat(v, 2), np.repeat(m, [1, 0, 2], 0), np.repeat(3, 2), np.tile(v, 2), np.tile(m, (2, 1, 2))
    np.resize(v, (4, 4)), np.resize(m, 5), np.resize(e, 2), np.trim_zeros(np.r_[0, i, 0]), np.trim_zeros(k[1:], "b")
    w = np.lib.stride_tricks.sliding_window_view; w(v, 3), w(m, (2, 2)), w(t, 2, -2)[:, ::2], w(v, (2, 3), (0, 0))
    np.concatenate([v, i]), np.concatenate((m, m), 1)
    np.concatenate([m, v], None), np.concatenate(t), np.concat([[1], []])
    np.concatenate([i, k], dtype=float), np.concatenate([v[:2], v[2:]], out=p), np.stack([v, p], -1), np.stack(t, 1)
    np.vstack([v, p]), np.vstack([m, [1, 2, 3, 4]]), np.hstack([v, 1]), np.hstack([m, s]), np.dstack([m, m])
    np.column_stack([v, i]), np.column_stack([m, v[:3]]), np.append(v, 1), np.append(m, m, 0), np.append([], i)
    np.block([[s, m], [m.T, np.eye(4)]]), np.block([v, 1]), np.block([[v], [p]]), np.block(v), np.block([[[1]], [[2]]])
    np.split(v, 3), np.split(m, [1, 3], 1), np.split(v, k[:2]), np.array_split(v, 4), np.array_split(v, 8)
    np.hsplit(m, 2), np.hsplit(v, [2]), np.vsplit(m, 3), np.dsplit(t, 2), np.unstack(m, axis=1)
    np.delete(v, 1), np.delete(m, [0, -1], 1), np.delete(m, np.s_[::2])
    np.delete(v, b), np.delete(v, k), np.delete(v, [])
    np.insert(v, 1, 9), np.insert(v, 6, [1, 2])
    np.insert(i, [4, -1, 4, 0], [1.5, 2, 3, 4]), np.insert(v, np.s_[::2], 0)
    np.insert(m, 1, 5, 1), np.insert(m, 1, [7, 8, 9], 1)
    np.insert(m, [1], [[7], [8], [9]], 1), np.insert(m, 0, v[:4], 0)
    np.insert(m, [1, 3], 0, 1), np.insert(v, [], []), np.insert(m, 2, 1), np.insert(s, [1], v[:3], 1)
    np.shape([[1, 2]]), np.shape(3), np.shape([v, v]), np.ndim(t), np.size(m), np.size(m, 1), np.iterable(v[0])
    np.shares_memory(v[::2], v[1::2]), np.may_share_memory(v[::2], v[1::2])
    np.shares_memory(m, m.T), np.shares_memory(v, p)
""")
def test_shapes(line, device):
    check(line)


@lines("""
    np.sum(m), np.sum(t, (0, 2), keepdims=True), np.sum(b)
    np.sum([1, 2]), np.sum(v, dtype=int), np.sum(e, 0), np.sum(o, 0)
    np.sum(v, where=b), np.sum(m, 0, initial=2)
    np.sum(m, 1, out=v[:3]), np.sum(e, initial=3), np.sum(odd, where=odd > 0)
    np.prod(m, 1), np.prod(i, initial=2, where=b), np.prod([]), np.sum(b, initial=5), np.sum(m, ()), np.sum(3)
    np.max(m), np.amin(m, 0), np.max(odd)
    np.max(e, 0, initial=-1), np.min(v, initial=0, where=b), np.max(i, initial=20)
    np.ptp(m), np.ptp(g, 1, keepdims=True), np.argmax(m), np.argmin(m, 1, keepdims=True), np.argmax(m, 0, k[:4])
    np.all(i), np.any(g, 0), np.all(i, where=i > 0), np.any([]), np.any(b, where=~b), np.count_nonzero(g, 1)
    np.mean(m), np.mean(g, 0), np.mean(b)
    np.mean(v, where=b), np.mean(m, 1, keepdims=True), np.mean(e), np.mean([1, 2])
    np.mean(m, 1, where=[True, False, True, True]), np.mean(m, 0, out=v[:4]), np.mean(i, dtype=int)
    np.var(m), np.std(g, 1, ddof=1), np.var(v, where=b, ddof=1), np.std(t, (0, 1), keepdims=True), np.var(v, ddof=6)
    np.std(m, 1, mean=m.mean(1, keepdims=True)), np.var(v, correction=1), np.std([1, 2]), np.var(o), np.std(b)
    np.cumsum(m), np.cumsum(g, 1), np.cumsum(b), np.cumprod(m, 0), np.cumsum(v, out=v), np.cumsum(o)
    np.cumulative_sum(v, include_initial=True), np.cumulative_prod(i)
    np.diff(m, 2), np.diff(v, prepend=0), np.diff(m, 1, 0)
""")
def test_reductions(line, device):
    check(line)


@lines("""
    np.where(b, v, 0), np.where(g > 0), np.where([1, 0], [1, 2], 0.5), np.where(True, 1, 2), np.nonzero(g)
    np.flatnonzero(g), np.argwhere(g), np.argwhere(o), np.argwhere(e), np.extract(g > 0, m), np.compress([0, 1], m, 0)
    np.sort(m, 0), np.sort(m, None), np.sort(odd)
    np.argsort(i, kind="stable"), np.argsort(m, axis=None), np.sort([2, 1])
    np.searchsorted(np.sort(v), p), np.searchsorted([1, 2, 2], 2, "right"), np.searchsorted(v, 0, sorter=v.argsort())
    np.take(m, k), np.take(m, [[0], [-1]], 1), np.take(v, 2), np.take(v, i, mode="wrap"), np.take(v, i, mode="clip")
    np.take_along_axis(m, m.argsort(0), 0), np.take_along_axis(m, k, None), np.take(v, k, out=p), np.take(v, [])
    np.choose(k % 3, [v, p, 0]), np.choose(i, [v, p], mode="clip"), np.choose([[0], [1]], m[:2]), np.choose(1, [2, 3])
    np.select([v > 0, b], [v, 2], -1)
    np.select([b], [i]), np.piecewise(v, [v < 0, b], [lambda x: -x, 7, lambda x: 2 * x])
    np.put(m, [0, -1, 5], [1, 2]), np.put(m.T, k, 0), np.put(v, i, p, "wrap"), np.put(v, [], []), np.put(o, 0, 3)
    np.put_along_axis(m, m.argmax(1)[:, None], 9, 1), np.putmask(v, b, [1, 2, 3, 4]), np.place(v, b, [1, 2])
    np.copyto(m, v[:4]), np.copyto(v, 0, where=b), np.copyto(i, v, "unsafe"), np.copyto(v, v[::-1], where=b)
    np.fill_diagonal(m, 0), np.fill_diagonal(s.T, [1, 2])
    np.fill_diagonal(t.reshape(8, 3), 5, True), np.fill_diagonal(t[:, :2, :2], 1)
    np.dot(v, p), np.dot(s, m), np.dot(m, v[:4]), np.dot(2, v), np.dot(s, t), np.dot(t, v[:4]), np.dot([1, 2], [3, 4])
    np.dot(v[:3], t), np.dot(s, s, s), np.dot(2, 3), np.matmul(s, m, out=m), np.vdot(m, m.T), np.vecdot(m, m, axis=0)
    np.inner(m, t), np.inner(v, p), np.inner(v, 2), np.outer(m, i), np.tensordot(m, m), np.tensordot(t, s, ([1], [0]))
    np.kron(s, m), np.kron(v, s), np.kron(2, v)
    np.kron(2, 3), np.trace(m), np.trace(t, 1, 1, 2), np.trace(g, dtype=float)
    np.cross(v[:3], p[:3]), np.cross(s, [0, 0, 1]), np.cross(m, m[::-1], axis=0), np.einsum("ij,jk", s, m)
    np.clip(v, -0.5, 0.5), np.clip(i, 0, None), np.clip(i, None, 2.5)
    np.clip(i, v, 4), np.clip(v, 0, 1, v), np.clip(3, 1, 2)
    np.clip(v, min=0), np.clip(v, 0, 0.1, out=p, where=b)
    np.clip(odd, -1, 1), np.clip(v[0], 0, 1), np.clip([1, 5], 2, 3)
    np.round(v), np.round(v * 9, 2), np.around(v * 999, -2)
    np.round(i * 5, -1), np.round(i, 1), np.round(2.675, 2), np.fix(v)
    np.nan_to_num(odd), np.nan_to_num(odd, False, 1, 2, 3), np.nan_to_num(i)
    np.nan_to_num(nan), np.isposinf(odd), np.isneginf(odd)
    np.isclose(odd, odd), np.isclose(odd, odd, equal_nan=True)
    np.isclose(v, p, 0.5, 1), np.isclose(i, 3), np.isclose(1, 1.0)
    np.allclose(v, v + 1e-9), np.allclose(v, p), np.allclose([], []), np.array_equal(v, list(v)), np.array_equal(v, m)
    np.array_equal(odd, odd), np.array_equal(odd, odd, True), np.array_equiv(v, [v, v]), np.array_equiv(v, m)
    np.einsum("ii", s, out=o), np.einsum("ij,ij->i", m, g, optimize=True), np.einsum(m, [0, 1], [1])
    np.einsum("ij,jk", s, m, order="F").strides, np.einsum("i,i", v, p, dtype=int, casting="unsafe")
    q = np.poly1d([0, 1.0, -3, 2]); q(v), q(2), q.order, q[2]
    q = np.poly1d([0, 1.0, -3, 2]); q[5], np.sort(q.roots), q.deriv().c, q.integ().c, bool(q == q)
    q = np.poly1d(v[:3]); (q * q - 1).c, (2 * q + [1, 2]).c, (1 - q).c, (q**2).c, (q - q).c, np.poly1d(p, True).c
    np.real(v), np.imag(v), np.angle(v), np.isreal(v), np.iscomplexobj(v), np.isrealobj([1j]), np.real_if_close(v)
    np.apply_along_axis(np.sum, 1, t)
    np.apply_along_axis(np.diag, 0, m), np.apply_along_axis(lambda x, n: [x[n], 1], 1, m, 2)
    np.apply_over_axes(np.sum, t, [0, 2]), list(np.ndenumerate(g)), list(np.ndindex(2, 1)), list(np.broadcast(v, 1))
    np.vectorize(lambda x, y: x if x > y else y)(m, 0.0), np.vectorize(divmod)(i, 2)
    np.vectorize(abs, [float])(i), np.vectorize(abs)(-1)
    np.vectorize(np.dot, signature="(n),(n)->()")(m, v[:4])
    np.vectorize(lambda x, c: c[x], excluded={"c"})(k, c=range(9))
    np.vectorize(otypes=[int])(round)(v), np.vectorize(abs, [float])(e), [x * 1 for x in np.nditer(m)]
    it = np.nditer(m, ["multi_index"], ["readwrite"]); [(it.multi_index, x.__imul__(2)) for x in it]
""")
def test_selecting_and_arithmetic(line, device):
    check(line)


@lines("""
    np.float32(1), np.int8(v * 9), np.float64("1.5"), np.uint8(i[0])
    np.bool_(2), np.complex128(1, 2), np.int64(2.7), np.float32()
    np.zeros(2, np.float32), v.astype(np.int16)
    np.array(v, "f4"), np.arange(3, dtype=np.dtype(np.uint8)), f * np.float64(2)
    np.sum(u), np.mean(f), np.mean(u)
    np.var(z), np.std(f, dtype=float), np.sum(u, dtype=np.uint8), np.max(u, initial=3)
    np.sum(f, out=o), np.mean(f, where=b), np.var(f, where=b)
    np.mean(f.astype(np.float16)), np.r_[f, 1.5], np.select([b], [f], 1.0)
    np.clip(u, -5, 300), np.clip(f, 0, p), np.clip(z, 0, 1)
    np.round(z, 1), np.round(f, 1), np.round(u, -1), np.isclose(f, 1)
    np.real(z), np.imag(z), np.angle(z, True), np.iscomplex(z), np.real_if_close(v + 0j), np.vdot(z, z), np.real(z[0])
    np.nan_to_num(z * odd), np.sort_complex(i), np.geomspace(1j, 8j, 4), np.dot(u, u), np.dot(b, b), np.dot(f, 2.0)
    np.packbits(b), np.packbits(g, 0, "little")
    np.unpackbits(u), np.unpackbits(u[None], 0, 3), np.unpackbits(u, count=-5)
""")
def test_other_dtypes(line, costly_device):  # noqa: F811
    check(line)


@lines("""
    np.array([[1], [1, 2]]), np.array([v, m]), np.array([1], copy=False)
    np.zeros(-1), np.zeros(2, order="X"), np.zeros(2.0)
    np.asarray(m.T, order="C", copy=False), np.asarray_chkfinite(odd)
    np.arange(), np.geomspace(0, 1), np.geomspace(i, 1)
    np.uint8(300), np.floating(1), np.diag(t), np.diagonal(v), np.diagonal(m, 0, 1, 1), np.diag(m).fill(0), np.ix_(g)
    np.unravel_index(6, (2, 3)), np.unravel_index(v, (2, 3))
    np.ravel_multi_index((i, i), (20, 20)), np.meshgrid(v, indexing="x")
    np.reshape(m, 5), np.transpose(m, (0,)), np.swapaxes(m, 0, 2)
    np.fliplr(v), np.rot90(v), np.squeeze(m, 0), np.rollaxis(m, 0, 4)
    np.concatenate([]), np.concatenate([m, v])
    np.concatenate(x for x in m), np.concatenate([v], dtype=int), np.stack([v, m])
    np.vstack([m, v]), np.hstack([]), np.block([[v], v]), np.block([]), np.block((v, v)), np.concatenate([v, v], out=p)
    np.split(v, 4), np.array_split(v, 0), np.vsplit(v, 2)
    np.dsplit(m, 2), np.delete(v, 6), np.delete(v, b[:2]), np.insert(v, 7, 0)
    np.sum(m, 2), np.sum(m, (0, 0)), np.max(e)
    np.max(v, where=b), np.sum(v, where=i), np.sum(m, 0, out=v), np.argmax(e)
    np.var(v, ddof=1, correction=1), np.mean(m, 2), np.sum(v, out=[0]), np.cumsum(m, 2), np.sum(v, where=g > 0)
    np.where(b, v), np.sort(v, kind="x"), np.sort(v, 1)
    np.take(v, 6), np.take(v, v), np.take(v, 0, mode="x"), np.compress(g, v)
    np.choose(k, [v, p]), np.select([b], []), np.select([i], [v])
    np.put(m, 12, 0), np.put(m, -13, 0), np.put([1], 0, 0)
    np.putmask(v, g, 0), np.place(v, b, []), np.copyto(i, v), np.copyto(i, 0.5), np.copyto(v, m), np.fill_diagonal(v, 0)
    np.dot(m, m), np.inner(m, v), np.vdot(m, v), np.cross(v, v), np.trace(v), np.matmul(v, 2), np.clip(i, 0, 0.5, i)
    np.einsum("i,i", v, p, dtype=int), np.einsum("i->i", v, out=i)
    np.allclose(v, m), np.apply_along_axis(np.sum, 1, e), np.vectorize(abs)(e), np.packbits(v), np.unpackbits(i)
    w = np.lib.stride_tricks.sliding_window_view; w(v, 7), w(m, 2), w(v, -1), w(v, 2).fill(0)
""")
def test_bad_input(line, device):
    check(line, fails=True)


@lines("""
    np.sum(v, where=b), np.max(m, 0, initial=0.1), np.mean(v, where=b)
    np.std(m, 0, ddof=1), np.var(v, where=b), np.ptp(m)
    np.kron(s, m), np.cross(s, v[:3]), np.dot(s, t), np.outer(v, p), np.trace(m, 1), np.diag(v, 1), np.inner(m, t)
    np.insert(v, [1, 1], p[:2]), np.delete(m, 1, 0), np.block([[s, m]]), np.r_[v, 1, p[0]], np.rot90(m), np.resize(v, 9)
    np.choose(k % 2, [v, p]), np.select([b], [v], p)
    np.clip(v, -p, 0.5), np.nan_to_num(v), np.linspace(v, p, 3, axis=1)
    np.vectorize(lambda x: x * x if x > 0 else -x)(v), np.apply_along_axis(np.cumsum, 0, m)
    np.meshgrid(v, p), np.array([v[0], 2])
    y = m * 2; np.put(y.T, k, v); np.fill_diagonal(y, p[:3]); y
    y = m * 2; np.copyto(y[0], p[:4], where=b[:4]); y.sort(); y.flat[::5] = v[0]; y
    w = np.lib.stride_tricks.sliding_window_view; w(v, 3) ** 2, w(m, (2, 2))[1:, 0], w(v, 2)[k[:3]], w(v, 2)[1, 1]
""")
def test_gradients(line, device):
    check_gradients(line)


@lines("""
    v.dtype == np.float64, f.dtype != np.float32
    np.int64 == i.dtype, v.dtype.type == np.float64, v.dtype in (np.int8, np.double)
    [isinstance(x, c) for x in (v.sum(), i[0], b.any(), v, o, 1.5) for c in (np.floating, np.integer, np.bool_)]
    [isinstance(x, c) for x in (v.sum(), i[0], b.any(), v, o, 1.5) for c in (np.generic, np.float64, np.ndarray)]
    [np.issubdtype(x, c) for x in (f.dtype, int, np.uint8, "c8") for c in (np.floating, np.number, np.float32, int)]
    issubclass(v.dtype.type, np.floating), issubclass(np.int8, np.integer)
    issubclass(np.int8, np.int16), {np.float64: 1}[v.dtype.type]
    [np.isscalar(x) for x in (1, "a", v[0], v, o, [1])]
    np.ndarray((2, 3), np.int8).shape, np.ndarray(2, buffer=bytes(16))
    float(np.finfo(np.float32).eps), float(np.finfo(float).resolution), np.finfo(f.dtype).bits, np.iinfo(np.int16).max
    np.result_type(f, 1.0), np.result_type(np.int8, u)
    np.promote_types("i4", np.float32), np.isdtype(v.dtype, "real floating")
    np.can_cast(i.dtype, float), np.can_cast(float, np.float32)
    np.can_cast(v, "f4", "same_kind"), np.common_type(f, i).__name__
    np.pi, np.newaxis, np.inf
    np.array2string(v, precision=2), np.binary_repr(i[0]), np.format_float_positional(v[0], 3)
""")
def test_types(line):
    check(line)


def test_matrix_vector_products(device):
    a, x = np.arange(18.0).reshape(2, 3, 3), np.arange(3.0)
    assert_same(gnp.matvec(a, x), a @ x)
    assert_same(gnp.vecmat(x, a), x @ a)


def test_bfloat16_is_a_float():
    x = gt.ones(3, dtype=gt.bfloat16)
    assert gnp.issubdtype(x.dtype, gnp.floating) and isinstance(x.sum(), gnp.floating)
    assert gnp.finfo(x.dtype).eps == 2**-7
    assert {y.dtype for y in (x.mean(), x.std(), gnp.clip(x, 0, 1), gnp.round(x, 1), gnp.deg2rad(x))} == {x.dtype}


def test_our_scalar_types_are_dtypes_to_numpy():
    assert np.zeros(1, gnp.float32).dtype == np.float32 and np.dtype(gnp.int8).type is np.int8
    assert np.issubdtype(np.float32, gnp.floating) and isinstance(np.float32(1), gnp.float32)
    assert isinstance(np.zeros(1), gnp.ndarray) and gnp.ndarray[int, int] is not None


def test_every_public_name_is_listed():
    assert {name for name in vars(gnp) if not name.startswith("_")} <= set(gnp.__all__)


def test_it_loads_on_first_use():
    result = python(
        "import sys, gputensor as gt; x = gt.ones(2).reshape(1, 2).T.copy(); print('gputensor.numpy' in sys.modules);"
        "x.sum(); print('gputensor.numpy' in sys.modules, 'ml_dtypes' in sys.modules)",
        GPUTENSOR_DEVICE="cpu",
    )
    assert result.stdout.split() == ["False", "True", "False"], result.stderr


def test_files(device, tmp_path):
    values = np.arange(6.0).reshape(2, 3)
    x, text = gt.asarray(values), io.StringIO()
    gnp.save(tmp_path / "one", x)
    gnp.savez(tmp_path / "two", x, label=x.T)
    gnp.savetxt(text, x, delimiter=",")
    x.tofile(tmp_path / "raw")
    with gnp.load(tmp_path / "two.npz") as archive:
        assert sorted(archive.files) == ["arr_0", "label"] and "label" in archive
        loaded = [gnp.load(tmp_path / "one.npy"), archive["label"].T, gnp.fromfile(tmp_path / "raw").reshape(2, 3)]
    loaded += [read(io.StringIO(text.getvalue()), delimiter=",") for read in (gnp.loadtxt, gnp.genfromtxt)]
    for y in loaded:
        assert_same(y, values)
        assert y.device is device


def test_cupy_spellings(device):
    x, out = gt.zeros((2, 3)), np.ones((2, 3))
    for host in (gnp.asnumpy(x), x.get(), x.get(order="F"), x.get(out=out)):
        assert type(host) is np.ndarray and not host.any()
        host += 1
    assert out.all() and not x.any() and x.get(order="F").flags.f_contiguous and gnp.asnumpy(out) is out
    assert gnp.get_array_module(out, x) is gnp and gnp.get_array_module(out) is np


def test_error_states_and_print_options(device):
    with gnp.errstate(divide="ignore"), gnp.printoptions(precision=2):
        assert str(1 / gnp.array([0, 3.0])) == "[ inf 0.33]"


def test_results_stay_beside_their_operands(cuda):
    x = gt.arange(6.0)
    with gt.Context("cpu"):
        results = [
            gnp.insert(x, [1, 2], [0, 0]),
            gnp.delete(x, [1]),
            gnp.r_[0:2, x, 1],
            gnp.select([x > 1], [1], 2),
            gnp.choose([0, 1] * 3, [x, 2]),
            gnp.where([True] * 6, x, 0),
            gnp.clip([1.0] * 6, 0, x),
            gnp.isclose([1.0] * 6, x),
            gnp.dot([1.0] * 6, x),
            gnp.vstack([[1] * 6, x]),
            gnp.vectorize(abs)(x),
            gnp.zeros(2, like=x),
            gnp.linspace(0, x[1], 3, retstep=True)[1],
            gnp.add(1, 2, where=x > 1),
            gnp.sum([1] * 6, where=x > 1),
        ]
    assert [y.device for y in results] == [cuda] * len(results)
    with pytest.raises(gt.DeviceError):
        gnp.sum(x, out=gt.zeros((), device="cpu"))


def test_everyday_functions_do_not_wait(simulator):
    x = gt.arange(6.0)
    k = gt.arange(6) % 2

    def work():
        gnp.std(x, where=k > 0), gnp.isclose(x, 1), gnp.choose(k, [x, 2.0]), gnp.nan_to_num(x), gnp.diag(x)
        gnp.add.at(x, k, 1), gnp.maximum.accumulate(x), gnp.put(x, k, 0), gnp.unravel_index(x.argmax(), (2, 3))

    work()
    with simulator.count() as counted:
        work()
    assert counted.syncs == 0
