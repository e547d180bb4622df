"""Faults that users have met in other libraries, each with the right value.

Those about exchange, streams and several GPUs are with their subjects.
"""

import numpy as np
import pytest

import gputensor as gt

from .conftest import SIMULATED
from .support import assert_same

nan, inf = np.nan, np.inf


def test_relu_keeps_nan(device):
    assert_same(gt.relu(gt.asarray([nan, -inf, 0, 2, inf])), [nan, 0, 0, 2, inf])


def test_slopes_at_ties(device):
    assert gt.grad(gt.relu)(0.0) == 0
    assert gt.grad(lambda x: gt.maximum(x, 0))(0.0) == 0.5
    assert_same(gt.grad(gt.max)(gt.asarray([3.0, 1, 3])), [0.5, 0, 0.5])


@pytest.mark.parametrize(("dtype", "count"), [(gt.float16, 5000), (gt.bfloat16, 4096)], ids=str)
def test_half_precision_accumulates_in_float32(device, dtype, count):
    ones = gt.ones((count, 2), dtype=dtype)
    assert gt.sum(ones, axis=0).tolist() == [count, count]
    assert gt.cumulative_sum(ones, axis=0)[-1].tolist() == [count, count]
    assert (ones.T @ ones).tolist() == [[count, count]] * 2
    assert (ones.T[:, None] @ ones.T[..., None]).tolist() == [[[count]]] * 2
    assert gt.mean(ones * 256) == 256
    assert gt.grad(lambda x: gt.sum(x[gt.zeros(count, dtype=gt.int64)]))(ones[0]).tolist() == [count, 0]


def test_gradient_of_repeated_indices(device):
    assert_same(gt.grad(lambda x: gt.sum(x[[2, 0, 2, 2]]))(gt.ones(3)), [1.0, 0, 3])


def test_a_saved_value_may_be_overwritten(device):
    x = gt.asarray([[1.0, 2]])

    def f(w):
        y = gt.sum(x @ w)
        transposed = x.T
        transposed += 10
        return y

    assert_same(gt.grad(f)(gt.ones((2, 1))), [[1.0], [2]])
    assert x.tolist() == [[11, 12]]


def test_a_broadcast_tensor_cannot_be_written(device):
    one = gt.ones(1)
    x = gt.broadcast_to(one, (2, 3))
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    for key in (0, (0, 0), [0], x > 0):
        with pytest.raises(ValueError, match="read-only"):
            x[key] = 5
    assert one.tolist() == [1]


@pytest.mark.parametrize("size", [4, 70_000])
def test_overlapping_operands_are_read_first(device, size):
    host = np.arange(1, size + 1)
    x, y, z = (gt.asarray(host, copy=True) for _ in range(3))
    x[1:] += x[:-1]
    assert_same(x, 2 * host - 1)
    y[...] = y[::-1]
    assert_same(y, host[::-1])
    z[::2] = z[: size // 2]
    assert_same(z[::2], host[: size // 2])


def test_a_scalar_is_no_view(device):
    x = gt.asarray([1, 2])
    x[0], x[1] = x[1], x[0]
    assert x.tolist() == [2, 1]
    b = s = x.sum()
    s += 1
    assert (b, s) == (3, 4)
    reshaped = gt.reshape(b, (1,))
    reshaped += 1
    assert b == 3
    same = array = gt.zeros(())
    array += 1
    assert same == 1


@pytest.mark.parametrize("size", [1, 70_000])
def test_multiply_and_add_are_not_contracted(device, size):
    a, b = gt.full(size, 4097, dtype=gt.float32), gt.full(size, 4099, dtype=gt.float32)
    assert not gt.any(a * b - a * b)


def test_relu_of_a_transpose(device):
    assert gt.relu(gt.asarray([[1.0, -2], [3, 4]]).T).tolist() == [[1, 3], [0, 4]]


def test_a_python_number_takes_the_tensors_dtype(device):
    assert_same(gt.asarray([1, 2], dtype=gt.float32) * 3.0, np.float32([3, 6]))


def test_relu_of_nothing(device):
    assert gt.relu(gt.empty((0, 3))).shape == (0, 3)


def add_in_place():
    x = gt.zeros((50_000, 50_000), dtype=gt.int8)
    x += 1
    assert (gt.min(x), gt.max(x)) == (1, 1)


def relu_into_new_memory():
    x = gt.full((1 << 31) + 9, -1, dtype=gt.float16)
    x[-3:] = 2
    y = gt.relu(x)
    assert y[-5:].tolist() == [0, 0, 2, 2, 2]
    assert y[:: 1 << 20].tolist() == [0] * 2049


@pytest.mark.parametrize("check", [add_in_place, pytest.param(relu_into_new_memory, marks=pytest.mark.exhaustive)])
def test_more_than_2_to_the_31_elements_on_the_cpu(check):  # 2.5 GB, and 8.6 GB
    check()


@pytest.mark.parametrize(
    "check",  # each takes minutes on the simulator
    [pytest.param(each, marks=[pytest.mark.exhaustive] * SIMULATED) for each in (add_in_place, relu_into_new_memory)],
)
def test_more_than_2_to_the_31_elements_on_a_gpu(cuda, check):
    check()
