"""Faults that users have met in other libraries, each with the right value.

The eager forms of those about layers, exchange, streams and several GPUs are with their subjects.
"""

import operator

import numpy as np
import pytest

import gputensor as gt

from ..conftest import SIMULATED
from ..support import assert_same

nan, inf = np.nan, np.inf


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    """Makes of a function the one to call."""
    return gt.jit if request.param == "compiled" else lambda f: f


def test_relu_keeps_nan(device, run):
    assert_same(run(gt.relu)(gt.asarray([nan, -inf, 0, 2, inf])), [nan, 0, 0, 2, inf])


def test_slopes_at_ties(device, run):
    assert run(gt.grad(gt.relu))(0.0) == 0
    assert run(gt.grad(lambda x: gt.maximum(x, 0)))(0.0) == 0.5
    assert_same(run(gt.grad(gt.max))(gt.asarray([3.0, 1, 3])), [0.5, 0, 0.5])


@pytest.mark.parametrize(("dtype", "count"), [(gt.float16, 5000), (gt.bfloat16, 4096)], ids=str)
def test_half_precision_accumulates_in_float32(device, run, dtype, count):
    ones = gt.ones((count, 2), dtype=dtype)
    assert run(gt.sum)(ones, axis=0).tolist() == [count, count]
    assert run(gt.cumulative_sum)(ones, axis=0)[-1].tolist() == [count, count]
    assert run(gt.matmul)(ones.T, ones).tolist() == [[count, count]] * 2
    assert run(gt.matmul)(ones.T[:, None], ones.T[..., None]).tolist() == [[[count]]] * 2
    assert run(lambda x: gt.mean(x * 256))(ones) == 256
    assert run(gt.grad(lambda x: gt.sum(x[gt.zeros(count, dtype=gt.int64)])))(ones[0]).tolist() == [count, 0]


def test_gradient_of_repeated_indices(device, run):
    assert_same(run(gt.grad(lambda x: gt.sum(x[[2, 0, 2, 2]])))(gt.ones(3)), [1.0, 0, 3])


def test_a_saved_value_may_be_overwritten(device, run):
    x = gt.asarray([[1.0, 2]])

    def f(w):
        y = gt.sum(x @ w)
        transposed = x.T
        transposed += 10
        return y

    assert_same(run(gt.grad(f))(gt.ones((2, 1))), [[1.0], [2]])
    assert x.tolist() == [[11, 12]]
    assert_same(gt.grad(run(f))(gt.ones((2, 1))), [[11.0], [12]])
    assert x.tolist() == [[21, 22]]


def test_a_broadcast_tensor_cannot_be_written(device, run):
    one = gt.ones(1)
    x = gt.broadcast_to(one, (2, 3))
    with pytest.raises(ValueError, match="read-only"):
        run(operator.iadd)(x, 1)
    for key in (0, (0, 0), [0], x > 0):
        with pytest.raises(ValueError, match="read-only"):
            run(operator.setitem)(x, key, 5)
    assert one.tolist() == [1]


@pytest.mark.parametrize("size", [4, 70_000])
def test_overlapping_operands_are_read_first(device, run, size):
    host = np.arange(1, size + 1)
    x, y, z = (gt.asarray(host, copy=True) for _ in range(3))

    def overwrite(x, y, z):
        x[1:] += x[:-1]
        y[...] = y[::-1]
        z[::2] = z[: size // 2]

    run(overwrite)(x, y, z)
    assert_same(x, 2 * host - 1)
    assert_same(y, host[::-1])
    assert_same(z[::2], host[: size // 2])


def test_a_scalar_is_no_view(device, run):
    def f(x):
        x[0], x[1] = x[1], x[0]
        b = s = x.sum()
        s += 1
        reshaped = gt.reshape(b, (1,))
        reshaped += 1
        same = array = gt.zeros(())
        array += 1
        return b, s, same

    x = gt.asarray([1, 2])
    assert run(f)(x) == (3, 4, 1)
    assert x.tolist() == [2, 1]


@pytest.mark.parametrize("size", [1, 70_000])
def test_multiply_and_add_are_not_contracted(device, run, size):
    a, b = gt.full(size, 4097, dtype=gt.float32), gt.full(size, 4099, dtype=gt.float32)
    assert not gt.any(run(lambda a, b, c: a * b - c * b)(a, b, a.copy()))


def test_relu_of_a_transpose(device, run):
    assert run(gt.relu)(gt.asarray([[1.0, -2], [3, 4]]).T).tolist() == [[1, 3], [0, 4]]


def test_a_python_number_takes_the_tensors_dtype(device, run):
    assert_same(run(operator.mul)(gt.asarray([1, 2], dtype=gt.float32), 3.0), np.float32([3, 6]))


def test_relu_of_nothing(device, run):
    assert run(gt.relu)(gt.empty((0, 3))).shape == (0, 3)


def test_nothing_is_launched_for_nothing(simulator):
    x, relu = gt.empty((0, 3)), gt.jit(gt.relu)
    with simulator.count() as counted:
        relu(x)
    assert counted.launches == 0


def test_stable_functions_when_compiled(device):
    slopes = gt.jit(gt.grad(lambda x: gt.sum(gt.nn.sigmoid(x))))
    assert_same(slopes(np.float32([-120, 0])), np.float32([0, 0.25]))
    total = gt.jit(gt.value_and_grad(gt.nn.logsumexp))
    value, slope = total(np.array([-inf, 1]))
    assert (value, slope.tolist()) == (1, [0, 1])
    assert total(np.array([-inf, -inf]))[0] == -inf
    softmax = gt.jit(lambda x: gt.nn.softmax(x * 0.7))
    assert_same(softmax(np.float32([1e10, 2e10, 3.3e10])), np.float32([0, 0, 1]))


def test_a_compiled_kernel_assumes_no_alignment(device):
    host = np.linspace(-3, 3, 71, dtype=np.float32)
    x = gt.asarray(host)
    for length in range(71):
        assert_same(gt.jit(gt.exp)(x[1 : 1 + length]), np.exp(host[1 : 1 + length]), 4)


@pytest.mark.parametrize(
    ("f", "matrix"), [(gt.linalg.cholesky, [[1.0, 2], [2, 1]]), (gt.linalg.inv, [[0.0, 0], [0, 0]])]
)
def test_a_failure_is_no_number_when_compiled(device, f, matrix):
    with pytest.raises(np.linalg.LinAlgError):
        gt.jit(f)(gt.asarray(matrix))
        gt.synchronize(device)


def test_compiled_functions_on_two_gpus(two_gpus):
    first, second = two_gpus
    assert gt.jit(lambda: gt.full(1000, 7.0).to_device(second))().tolist() == [7] * 1000
    double = gt.jit(lambda x: x + x)
    for gpu in (first, second):
        result = double(gt.ones(3, device=gpu))
        assert (result.device, result.tolist()) == (gpu, [2, 2, 2])


def test_imports_keep_their_strides_and_flags_when_compiled():
    host = np.arange(1, 13).reshape(3, 4)
    assert gt.jit(lambda x: x.__imul__(-1) * -1)(gt.from_dlpack(host[:, :2])).tolist() == [[1, 2], [5, 6], [9, 10]]
    assert host[2].tolist() == [-9, -10, 11, 12]
    host.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gt.jit(operator.iadd)(gt.from_dlpack(host), 1)
    assert host[2].tolist() == [-9, -10, 11, 12]


def add_in_place(run):
    x = gt.zeros((50_000, 50_000), dtype=gt.int8)
    run(operator.iadd)(x, 1)
    assert run(lambda x: (gt.min(x), gt.max(x)))(x) == (1, 1)


def relu_into_new_memory(run):
    x = gt.full((1 << 31) + 9, -1, dtype=gt.float16)
    x[-3:] = 2
    y = run(gt.relu)(x)
    assert y[-5:].tolist() == [0, 0, 2, 2, 2]
    assert y[:: 1 << 20].tolist() == [0] * 2049


@pytest.mark.parametrize("check", [add_in_place, pytest.param(relu_into_new_memory, marks=pytest.mark.exhaustive)])
def test_more_than_2_to_the_31_elements_on_the_cpu(check, run):  # 2.5 GB, and 8.6 GB
    check(run)


@pytest.mark.parametrize(
    "check",  # each takes minutes on the simulator
    [pytest.param(each, marks=[pytest.mark.exhaustive] * SIMULATED) for each in (add_in_place, relu_into_new_memory)],
)
def test_more_than_2_to_the_31_elements_on_a_gpu(cuda, check, run):
    check(run)


def _store(a, key, value):
    a[key] = value
    return a


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint8"])
@pytest.mark.parametrize(
    "value",
    [*np.array([np.nan, np.inf, 128, 127.5, -128.5, -129, -(2.0**63), 2.0**63]), np.int64(300), np.uint64(2**63)],
)
@pytest.mark.parametrize(
    "store",
    [
        lambda xp, a, v: _store(a, 0, v[0]),
        lambda xp, a, v: _store(a, xp.argmin(a), v[0]),
        lambda xp, a, v: _store(a, ..., v[0]),
        lambda xp, a, v: _store(a, [0], v[0]),
        lambda xp, a, v: _store(a, slice(1), v),
        lambda xp, a, v: xp.asarray([v[0]], dtype=a.dtype),
    ],
)
def test_a_scalar_must_fit_the_integers_that_hold_it(device, store, value, dtype):
    a, v = gt.zeros(2, dtype=dtype), gt.asarray([value])
    try:
        with np.errstate(all="ignore"):
            expected = store(np, np.zeros(2, dtype), np.array([value]))
    except (ValueError, OverflowError) as error:
        with pytest.raises(type(error), match="integer"):
            store(gt, a, v).tolist()
    else:
        found = store(gt, a, v).tolist()
        assert found == expected.tolist() or not abs(value) < 2**31  # NumPy's casts of those depend on the processor


def test_a_loop_stores_no_nan_among_integers(device, run):
    def f(x):
        counts = gt.zeros(len(x), dtype="int32")
        for i in range(len(x)):
            counts[i] = x[i]
        return counts

    x = gt.arange(100.0) + 0.5
    assert run(f)(x).tolist() == list(range(100))
    x[70] = nan
    with pytest.raises(ValueError, match="NaN"):
        run(f)(x).tolist()


def test_an_unsigned_index_that_has_wrapped_round_is_not_negative(device):
    a, index = gt.arange(4), gt.zeros(1, dtype="uint64")[0] - 1
    for use in (lambda: a[index].item(), lambda: _store(a, index, 9).tolist()):
        with pytest.raises((OverflowError, IndexError)):
            use()


def test_no_library_changes_a_scalar(device):
    s = gt.arange(4.0)[1]
    np.atleast_1d(s)[0] += 1
    assert s.item() == 1
