"""The kernel pipeline, at the sizes and layouts where each of its forms is chosen."""

import itertools
import threading

import numpy as np
import pytest

import gputensor as gt
from gputensor._backends.cpu import compiler
from gputensor._backends.cpu.launch import MapLaunch
from gputensor._codegen.kernel import Kernel
from gputensor._core import scalar

from ..support import DTYPES, FLOATS, assert_same

pytestmark = pytest.mark.kernels

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
LARGE = 70_001  # past every threshold on both devices, and no multiple of a vector


def normal(shape, dtype=gt.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def exact(name, host):
    wide = host.astype(np.float64)
    with np.errstate(over="ignore"):
        return (np.exp(wide) if name == "exp" else np.maximum(wide, 0)).astype(host.dtype)


def check_function_and_gradient(name, x, host, cotangent):
    y, pullback = gt.vjp(getattr(gt, name), x)
    assert_same(y, exact(name, host), ulps=2 * (name == "exp"))
    assert y._array.strides == gt.empty_like(y)._array.strides or not y.size
    slope = y.numpy().astype(np.float64) if name == "exp" else host.astype(np.float64) > 0
    expected = (cotangent.numpy().astype(np.float64) * slope).astype(host.dtype)
    assert_same(pullback(cotangent)[0], expected, ulps=1)


LAYOUTS = {
    "contiguous": lambda x: x.reshape(-1)[:LARGE],
    "misaligned": lambda x: x.reshape(-1)[1:LARGE],
    "transposed": lambda x: x.T,
    "aligned rows": lambda x: x[1:, :256],
    "gapped and reversed": lambda x: x[::-1, ::2],
    "five loops": lambda x: x.reshape(4, 5, 14, 17, 16)[1:, 1:, ::-1, 1:, :15],
}


@each_float
@pytest.mark.parametrize("name", ["relu", "exp"])
def test_relu_exp_and_their_gradients_in_every_layout(device, name, dtype):
    host, slopes = normal((280, 272), dtype), normal((280, 272), dtype, seed=1)
    for label, layout in LAYOUTS.items():
        if label in ("aligned rows", "five loops") and dtype != gt.float32:
            continue  # these forms do not depend on the dtype, and each costs a compilation
        check_function_and_gradient(name, layout(gt.asarray(host)), layout(host), layout(gt.asarray(slopes)))


@pytest.mark.parametrize("start", [0, 4096, 65536])
def test_every_length_and_alignment(device, start):
    host = normal(start + 80)
    x = gt.asarray(host)
    for length in range(71) if start < 5000 else range(9):
        for first in (0, 1):
            part = slice(first, first + start + length)
            assert_same(gt.exp(x[part]), exact("exp", host[part]), ulps=2)


def test_host_memory_of_any_alignment():
    records = np.zeros(LARGE, [("pad", "u1"), ("value", "f4")])
    records["value"] = host = normal(LARGE)
    shifted = np.frombuffer(b"\0" + host.tobytes(), np.float32, offset=1)
    for array in (records["value"], shifted):
        x = gt.asarray(array, copy=False)
        assert_same(gt.relu(x), np.maximum(host, 0))


@each_float
@pytest.mark.parametrize("size", [1, 5000])
def test_special_values(device, dtype, size):
    most = gt.finfo(dtype).max
    x = gt.asarray(np.tile(np.array([np.nan, -np.inf, -0.0, 0, 2, np.inf, most, -most]).astype(dtype), size))
    for function, expected in [
        (gt.relu, [np.nan, 0, 0, 0, 2, np.inf, most, 0]),
        (gt.exp, [np.nan, 0, 1, 1, np.exp(2), np.inf, np.inf, 0]),
    ]:
        assert_same(function(x), np.tile(np.array(expected).astype(dtype), size), ulps=2)
    assert not np.signbit(gt.relu(x).numpy()[1:4].astype(np.float32)).any()
    slope = gt.vjp(gt.relu, x)[1](gt.full_like(x, np.inf))[0]
    assert_same(slope[1:6], np.array([0, 0, 0, np.inf, np.inf]).astype(dtype))


def worst_exp_error(host):
    reference = np.exp(host.astype(np.longdouble))
    with np.errstate(over="ignore"):
        rounded = reference.astype(host.dtype)
    actual = gt.exp(gt.asarray(host)).numpy()
    assert (np.isinf(actual) == np.isinf(rounded)).all()
    checked = np.isfinite(rounded)
    return (np.abs(actual[checked] - reference[checked]) / np.spacing(rounded[checked])).max(initial=0)


@pytest.mark.parametrize(("dtype", "low", "high"), [(gt.float32, -105, 90), (gt.float64, -750, 712)])
@pytest.mark.parametrize("size", [3000, 300_000])
def test_exp_is_within_2_ulp(device, dtype, low, high, size):
    assert worst_exp_error(np.random.default_rng(0).uniform(low, high, size).astype(dtype)) <= 2


@pytest.mark.exhaustive
def test_exp_of_every_float32_on_the_cpu():
    for start in range(0, 1 << 32, 1 << 24):
        host = np.arange(start, start + (1 << 24), dtype=np.uint32).view(np.float32)
        if 2.0**-26 < abs(host[-1]) < 2.0**9:  # beyond these it is 1, 0 or infinite, which other tests cover
            assert worst_exp_error(host) <= 2


@pytest.mark.parametrize("dtype", [gt.float16, gt.bfloat16], ids=str)
def test_every_half_precision_value(device, dtype):
    host = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        x = gt.asarray(host)
        assert_same(gt.relu(x), exact("relu", host))
        assert_same(gt.exp(x), exact("exp", host), ulps=1, atol=2.0 ** (-24 if dtype == gt.float16 else -133))
        assert_same(x * 3, (host.astype(np.float32) * 3).astype(dtype))


@pytest.mark.parametrize("in_hardware", [True, False])
def test_float16_conversions_round_once_on_any_processor(monkeypatch, in_hardware):
    if not in_hardware:
        monkeypatch.setattr(compiler, "converts_float16", lambda: False)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float64)
    ties = np.concatenate([(finite[1:] + finite[:-1]) / 2, [65520, 1e300, np.inf, np.nan]])
    doubles = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    for host, dtype in [(halves, gt.float32), (doubles, gt.float16)]:
        program = Kernel("convert", [host.dtype], [scalar.source("input", 0, host.dtype).cast(dtype)])
        result = np.empty(host.shape, dtype)
        MapLaunch(program, [(x.shape, x.strides, x.dtype) for x in (host, result)], fresh=[False]).run(host, result)
        with np.errstate(all="ignore"):
            assert_same(gt.asarray(result), host.astype(dtype))


def edge_values(dtype):
    if dtype == gt.bool:
        return np.array([False, True])
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([least, least + 1, *([-7, -1] if least else []), 0, 1, 2, 7, 64, most - 1, most], dtype)
    return np.array([np.nan, -np.inf, -7.5, -2.5, -1, -0.0, 0, 0.5, 1, 2.5, 7, 1e4, np.inf]).astype(dtype)


EXACT = ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "maximum", "minimum", "copysign"]
EXACT += ["nextafter", "less", "equal", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift", "abs"]
EXACT += ["negative", "sign", "round", "floor", "isinf", "signbit", "sqrt", "reciprocal"]


def check_kernel_against_numpy_path(name, dtype, device):
    """Small CPU tensors go to NumPy, which test_records.py checks; so this compares kernels with it bit for bit."""
    function, values = getattr(gt, name), edge_values(dtype)
    grids = [each.ravel() for each in np.meshgrid(*[values] * function.__code__.co_argcount)]
    try:
        expected = function(*[gt.asarray(grid, device="cpu") for grid in grids]).numpy()
    except TypeError:
        return False
    turns = LARGE // len(expected) if device == "cpu" else 1
    actual = function(*[gt.asarray(np.tile(grid, turns)) for grid in grids])
    expected = np.tile(expected, turns)
    assert_same(actual, expected)
    if expected.dtype in FLOATS and name not in ("maximum", "minimum"):  # where zeros tie, either will do
        signs = [np.signbit(np.nan_to_num(each.astype(np.float64))) for each in (actual.numpy(), expected)]
        np.testing.assert_array_equal(*signs)
    return True


@pytest.mark.parametrize("name", EXACT)
def test_exact_ops_at_edge_values(device, name, exhaustive):
    chosen = DTYPES[:-2] if exhaustive else [gt.int64, gt.float64] + [gt.uint8, gt.bfloat16] * (device == "cpu")
    assert sum(check_kernel_against_numpy_path(name, dtype, device) for dtype in chosen)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_conversions(device, exhaustive):
    pairs = [(a, b) for a in DTYPES for b in DTYPES if a != b]
    for source, target in pairs if exhaustive else pairs[:: 3 if device == "cpu" else 19]:
        host = np.tile(np.array([0, 1, 2.5, 3.5, 100.7, 127]).astype(source), 1000 if device == "cpu" else 1)
        assert_same(gt.astype(gt.asarray(host), target), host.astype(target))


def test_complex_arithmetic_in_kernels(device):
    a, b = (normal(LARGE, gt.float64, seed) + 1j * normal(LARGE, gt.float64, seed + 1) for seed in (0, 2))
    x, y = gt.asarray(a, copy=True), gt.asarray(b)
    assert_same(x * y[::-1] / (2 - 1j), a * b[::-1] / (2 - 1j), ulps=8)
    x[::2] += y[::2]
    assert_same(x[::2], a[::2] + b[::2])


def test_booleans_of_any_nonzero_byte_are_true(device):
    host = np.tile(np.array([0, 1, 2, 255], np.uint8), 10_000)
    assert_same(gt.astype(gt.asarray(host.view(bool)), gt.int64), (host != 0).astype(np.int64))


FOLD_CASES = [
    ((70_000,), 0),
    ((3, 20_004), 1),
    ((9001, 3), 0),
    ((70, 50, 12), (0, 2)),
    ((40, 33, 65), 1),
    ((500, 7), 1),
]


@pytest.mark.parametrize(("shape", "axis"), FOLD_CASES, ids=str)
def test_reductions_of_many_blocks(device, shape, axis):
    whole = np.random.default_rng(0).integers(-999, 999, shape).astype(np.float64)
    for layout in (lambda x: x, lambda x: x[::-1], lambda x: x[..., 1:]):
        host, x = layout(whole), layout(gt.asarray(whole))
        assert_same(gt.sum(x, axis=axis), host.sum(axis))
        if isinstance(axis, int):
            assert_same(gt.argmax(x, axis=axis), host.argmax(axis))
            assert_same(gt.cumulative_sum(x, axis=axis), host.cumsum(axis))


@pytest.mark.parametrize("ties", [False, True])
def test_long_sorts_are_stable(device, ties):
    host = normal((2, 3000), gt.float64)
    if ties:
        host = np.where(host > 2, np.nan, host.round())
    assert_same(gt.argsort(gt.asarray(host)), np.argsort(host, kind="stable"))


def test_transposes_of_stacks(device):
    host = normal((3, 130, 101), gt.float64)
    for axes in [(0, 2, 1), (2, 0, 1), (2, 1, 0)]:
        turned = gt.permute_dims(gt.asarray(host, copy=True), axes)
        assert_same(turned + turned[0], host.transpose(axes) + host.transpose(axes)[0])
        turned[...] = values = normal(turned.shape, gt.float64, seed=1)
        assert_same(turned, values)


def test_nan_wins_reductions(device):
    host = normal(20_000, gt.float64)
    host[[15_000, 9000]] = np.nan
    x = gt.asarray(host)
    assert (int(gt.argmax(x)), int(gt.argmin(x))) == (9000, 9000)
    assert np.isnan([float(gt.max(x)), float(gt.min(x))]).all()


def test_long_float32_sums_stay_accurate_along_every_axis(device):
    tenth = gt.asarray(np.float32(0.1))
    columns = gt.broadcast_to(tenth, (400_000, 2)).copy()
    for total in (gt.sum(columns, axis=0)[0], gt.sum(columns.T, axis=1)[0], gt.sum(columns[:, 0]), gt.sum(columns) / 2):
        assert abs(float(total) / 40_000 - 1) < 1e-5  # adding one by one is off by 4e-3


def test_scatter_with_many_repeats(device):
    rng = np.random.default_rng(0)
    index, host = rng.integers(-50, 50, 5000), rng.integers(-(2**30), 2**30, (5000, 3)) / 2**20  # exact in any order
    written, added = np.zeros((50, 3)), np.zeros((50, 3))
    written[index] = host
    np.add.at(added, index, host)
    x = gt.zeros((50, 3))
    x[gt.asarray(index)] = host
    assert_same(x, written)
    assert_same(gt.vjp(lambda x: x[gt.asarray(index)], x)[1](host)[0], added)


def test_a_bad_index_writes_nothing(device):
    x = gt.zeros(4)
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 with size 4"):
        x[gt.asarray([0, 4, 1])] = 7
        gt.synchronize()
    assert x.tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_thread_counts_and_concurrent_callers_agree(count):
    host = normal(300_001)
    x, expected, wrong = gt.asarray(host), np.maximum(host, 0), []

    def work():
        with gt.Context("cpu", threads=count):
            wrong.extend(turn for turn in range(40) if not np.array_equal(gt.relu(x).numpy(), expected))

    callers = [threading.Thread(target=work) for _ in range(3)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert not wrong


def test_results_larger_than_the_cache():
    host = normal(5_000_003)
    assert_same(gt.relu(gt.asarray(host)), np.maximum(host, 0))
    rows = host[: 4096 * 1200].reshape(1200, 4096)
    assert_same(gt.asarray(rows) + gt.asarray(rows[0]), rows + rows[0])


def test_offsets_beyond_32_bits(device):
    """Few elements, far apart: the pages between them are never touched."""
    x = gt.empty((3, (1 << 30) + 8), dtype=gt.int8)[:, :5]
    x[...] = host = np.arange(-7, 8, dtype=np.int8).reshape(3, 5)
    assert_same(gt.relu(x[::-1]), np.maximum(host[::-1], 0))
    assert_same(gt.sum(x, axis=0), host.sum(0))
    assert_same(x[gt.asarray([2, 0])], host[[2, 0]])


def test_a_new_shape_compiles_nothing(device):
    from gputensor._backends.cpu.launch import _compiled

    if device != "cpu":
        from gputensor._backends.cuda.launch import compiled as _compiled
    gt.relu(gt.asarray(normal(70_000)))
    before = _compiled.cache_info().misses
    for shape in [(301, 299), (7, 11, 1001)]:
        gt.relu(gt.asarray(normal(shape)))
    assert _compiled.cache_info().misses == before


@each_float
@pytest.mark.parametrize("name", ["relu", "exp"])
def test_one_launch_of_16_byte_accesses_and_no_wait(simulator, name, dtype):
    x, cotangent = gt.asarray(normal(100_003, dtype)), gt.asarray(normal(100_003, dtype))
    size = x.size * dtype.itemsize
    with simulator.count() as plain:
        getattr(gt, name)(x)
    with simulator.count() as forward:
        _, pullback = gt.vjp(getattr(gt, name), x)
    with simulator.count() as backward:
        pullback(cotangent)
    mask = -(-x.size // 8)
    launches = {
        "relu": [("relu_with_mask", size, size + mask), ("relu_gradient_from_mask", size + mask, size)],
        "exp": [("exp", size, size), ("exp_gradient", 2 * size, size)],
    }
    for counts, (kernel, loaded, stored) in zip((plain, forward, backward), [(name, size, size), *launches[name]]):
        assert (counts.names, counts.bytes_loaded, counts.bytes_stored) == ([f"gt_{kernel}"], loaded, stored)
        assert counts.bytes_16 >= 0.95 * (loaded + stored)
        assert (counts.syncs, counts.h2d_bytes, counts.d2h_bytes, counts.d2d_bytes) == (0, 0, 0, 0)


def test_a_training_step_never_waits(simulator):
    x, w, labels = gt.asarray(normal((8, 4), gt.float64)), gt.asarray(normal((4, 3), gt.float64)), gt.arange(8) % 3

    def loss(w):
        scores = gt.relu(x @ w)
        return gt.mean(gt.log(gt.sum(gt.exp(scores), axis=1)) - scores[gt.arange(8), labels])

    with simulator.count() as counts:
        w -= 0.1 * gt.grad(loss)(w)
    assert (counts.syncs, counts.h2d_bytes, counts.d2h_bytes) == (0, 0, 0)


def test_empty_tensors_launch_nothing(simulator):
    with simulator.count() as counts:
        assert gt.relu(gt.empty((0, 3))).shape == (0, 3)
    assert counts.launches == 0


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(270_001,), (513, 517), (90_001, 3), (3, 90_001), (67, 65, 63), (1, 300_000, 1)])
def test_large_eager_reductions(shape, dtype):
    host = np.random.default_rng(0).uniform(0, 0.25, shape).astype(dtype)
    x = gt.asarray(host, device="cpu")
    for axes in (axes for count in range(len(shape) + 1) for axes in itertools.combinations(range(len(shape)), count)):
        total = gt.sum(x, axis=axes)
        assert_same(total, host.astype(np.longdouble).sum(axes).astype(dtype), 16)
        assert not np.shares_memory(total.numpy(), host)
        assert_same(gt.min(x, axis=axes), host.min(axes))
    host.flat[-1] = np.nan
    assert_same(gt.max(x, axis=0), host.max(0))


def test_running_folds_down_long_rows():
    host = np.random.default_rng(0).normal(size=(2, 5, 600))[:, ::-1]
    for axis in range(3):
        assert_same(gt.cumulative_sum(gt.asarray(host, device="cpu"), axis=axis), np.cumsum(host, axis))
        assert_same(gt.cumulative_prod(gt.asarray(host, device="cpu"), axis=axis), np.cumprod(host, axis))


@pytest.mark.parametrize("dtype", [gt.bfloat16, gt.float64], ids=str)
def test_sorting_keeps_the_order_of_signed_zeros(device, dtype):
    host = np.random.default_rng(0).choice([0.0, -0.0, 1.0, -1.0], (3, 200))
    found = gt.sort(gt.asarray(host, dtype=dtype)).numpy().astype(np.float64)
    assert found.tobytes() == np.sort(host, kind="stable").tobytes()


@pytest.mark.parametrize("source", [gt.float32, gt.float64], ids=str)
@pytest.mark.parametrize("target", [gt.uint8, gt.int32, gt.uint32, gt.uint64], ids=str)
def test_a_float_out_of_range_becomes_the_same_integer_everywhere(device, source, target):
    values = [-1.5, -0.5, 300, -3e9, 3e9, 5e9, 2.0**63, 1.5 * 2**63, 2.0**64, -1e30, np.inf, -np.inf, np.nan]
    top, wrapped = 2**63, 2**64 - 3_000_000_000
    expected = {
        gt.uint8: [255, 0, 44, *[0] * 10],
        gt.int32: [-1, 0, 300, *[-(2**31)] * 10],
        gt.uint32: [2**32 - 1, 0, 300, 2**32 - 3_000_000_000, 3_000_000_000, 5_000_000_000 - 2**32, *[0] * 7],
        gt.uint64: [2**64 - 1, 0, 300, wrapped, 3_000_000_000, 5_000_000_000, top, top + 2**62, 0, top, 0, top, top],
    }[target]
    assert [gt.asarray(x, dtype=source).astype(target).item() for x in values] == expected
    for count in (4, LARGE // len(values)):
        host, wanted = np.tile(np.array(values, source), count), np.tile(np.array(expected, target), count)
        x, stored = gt.asarray(host), gt.empty(host.size, dtype=target)
        stored[...] = x
        for result in (x.astype(target), gt.asarray(host, dtype=target), stored):
            assert_same(result, wanted)
    x, wanted = x[:52], wanted[:52]
    assert_same(gt.jit(lambda x: x.astype(target))(x), wanted)
    assert_same(gt.sum(x[:, None], axis=1, dtype=target), wanted)
    assert_same(gt.cumulative_sum(x[:, None], axis=1, dtype=target)[:, 0], wanted)
