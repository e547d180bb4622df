"""Idioms of ordinary Python and NumPy programs, where a tensor could silently act otherwise than an array."""

import array
import collections
import functools
import itertools
import pickle
import warnings

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..snippets import assert_agrees, assert_differentiable, assert_fails_alike, table
from ..support import assert_same

SCOPE = {"deque": collections.deque, "array": array.array, "count": itertools.count}


@table("""
    [0] * flags.sum()
    k[0] * (1, 2)
    a = [1]; b = a; a *= k[0]; b
    n = k[0]; n *= [1, 2]; n
    list(k[0] * deque([1, 2]))
    np.array(2) * [1, 2], [1, 2] * k[:2], k[0] * range(3), k[0] + [1, 2]
    n = k[0]; before = n; n *= 2.5; n, before
    before = v; v *= list(range(12)); before
""")
def test_an_integer_scalar_repeats_a_sequence(snippet, device):
    assert_agrees(snippet, device, SCOPE)


@table("""
    v[0] * [1, 2]
    (1, 2) * v[0]
    [1, 2] * flags[0]
""")
def test_other_scalars_do_not(snippet, device):
    assert_fails_alike(snippet)


@table("""
    v == None, v != None, v == "auto", v[0] != "auto", v[v != None]
    None in v, v[0] in (None, "auto", v[0])
    k == deque(k.tolist()), array("d", range(12)) < k, deque(range(12)) - k
    k += deque(range(12)); k
    grid.flat == 1, grid.flat != 1, grid.flat < 0, grid.flat <= 0, 0 < grid.flat, grid.flat >= 0, k == k.flat
    bytes(k), bytes(m.T), bytes(k[0]), bytes(v[0])
    np.array(deque([v, w])), np.mean(deque([v[0], 2]))
    np.fromiter((x * x for x in v), float), np.fromiter(v, int, 3), np.fromiter(zip(v, w), (float, 2))
    np.fromiter(count(), float, 3), np.fromiter([], int)
    np.complex64(v[0], 1), np.complex128(2, k[0])
    np.vectorize(lambda x: x * 2)(single), np.vectorize(lambda x, y: (x // 2, y > 0))(small, v)
    calls = count(); np.vectorize(lambda x: next(calls))(u), np.vectorize(lambda x: next(calls), cache=True)(u)
""")
def test_idioms(snippet, device):
    assert_agrees(snippet, device, SCOPE)


@table("""
    np.fromiter(v, float, 13)
    np.fromiter(m, float)
""")
def test_bad_input(snippet, device):
    assert_fails_alike(snippet)


@table("""
    lambda u: np.fromiter((x * x for x in u), float)
    lambda u: np.array(deque([u, u * u]))
    lambda u: u * deque(u)
    lambda u: np.complex128(u[0], u[1]) ** 2
    lambda u: np.unwrap(u * 9, period=3 + u[0] ** 2)
""")
def test_gradients_are_not_dropped(snippet, device):
    assert_differentiable(snippet, SCOPE)


class Wrapper:
    def __init__(self, x):
        self.x = x

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.x)


@pytest.mark.parametrize("hide", [Wrapper, lambda x: x.flat, lambda x: [Wrapper(x)]])
def test_a_followed_tensor_cannot_slip_through_the_host(hide, device):
    with pytest.raises(TypeError, match="stop_gradient"):
        gt.grad(lambda x: gt.sum(gt.asarray(hide(x), dtype=float)))(gt.ones(3))


def test_a_followed_tensor_is_neither_cached_nor_pickled(device):
    for recall in (functools.cache(gt.square), lambda x: pickle.loads(pickle.dumps(x * x))):
        assert recall(gt.asarray([3.0])[0]) == 9
        with pytest.raises(TypeError, match="stop_gradient"):
            gt.grad(recall)(3.0)


def test_cupy_arrays_are_operands(cuda):
    import cupy

    x, other = gt.asarray([1.0, 2.0]), cupy.asarray([3.0, 2.0])
    assert_same(x + other, [4.0, 4.0])
    assert_same(x @ other, 7.0)
    assert_same(x == other, [False, True])
    assert_same(gt.grad(lambda x: gt.sum(x * other))(x), [3.0, 2.0])
    # On the left, CuPy computes the result, so it must not be given a tensor that is being differentiated.
    assert (other * x).tolist() == [3, 4]
    with pytest.raises(TypeError, match="stop_gradient"):
        gt.grad(lambda x: gt.sum(other * x))(x)
    with pytest.raises(gt.DeviceError):
        x.to_device("cpu") + other
    view = x[:]
    view -= other
    assert_same(x, [-2.0, 0.0])


@pytest.mark.parametrize(("module", "make"), [("torch", "tensor"), ("jax.numpy", "array")])
def test_other_libraries_arrays_are_operands(module, make, device):
    x, other = gt.asarray([1.0, 2.0]), getattr(pytest.importorskip(module), make)([3.0, 2.0])
    if hasattr(other, "__cuda_array_interface__"):
        x = x.to_device("cuda:0")
    assert_same(x == other, [False, True])
    assert_same(other - x, [2.0, 0.0])
    assert_same(gt.grad(lambda x: gt.sum(x * other))(x), [3.0, 2.0])


def test_other_objects_still_get_their_turn(device):
    assert gt.asarray([1.0, 2.0]) == pytest.approx([1, 2 + 1e-9])
    assert (gt.ones(2) == object()) is False


def test_another_byte_order_is_read_but_only_numpy_holds_it(device):
    swapped = np.dtype(np.uint16).newbyteorder()
    x = gnp.array(np.array([1, 2], swapped))
    assert_same(x, np.array([1, 2], np.uint16))
    assert gt.result_type(np.zeros(1, swapped)) == gt.uint16
    assert gnp.cumsum(x, out=np.zeros(2, swapped)).tolist() == [1, 3]
    for convert in (x.astype, x.view, lambda dtype: gnp.array([1], dtype), lambda dtype: gnp.zeros(1, dtype)):
        with warnings.catch_warnings(action="ignore"):  # of the copy from a GPU
            assert type(result := convert(swapped)) is np.ndarray and result.dtype == swapped
    with pytest.raises(TypeError, match="byte order"):
        gt.astype(x, swapped)


def test_nan_to_num_changes_a_numpy_array_in_place(device):
    host = np.array([np.nan, 1.0])
    gnp.nan_to_num(host, copy=False)
    assert host.tolist() == [0, 1]


@table("""
    np.tril_indices(np.int64(3), np.int64(1)), np.triu_indices_from(m, np.int64(1))
    np.logspace(0, 1, np.int64(3), base=w)
""")
def test_a_scalar_tensor_is_never_kept_as_a_size(snippet, device):
    assert_agrees(snippet, device)
    assert type(gt.memory_stats(device)["in_use"]) is int
