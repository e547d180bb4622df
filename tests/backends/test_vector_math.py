"""The CPU's vector math functions, on this processor and on one that cannot fuse a multiply with an add."""

import functools
import math

import mpmath
import numpy as np
import pytest
import scipy.special

import gputensor as gt
from gputensor._backends.cpu import compiler, instructions, launch
from gputensor._codegen.kernel import Kernel, sources
from gputensor._core.scalar import call

UNARY = ["exp", "expm1", "tanh", "log", "log1p", "erf", "erfc", "ndtr", "sin", "cos"]
ULPS = dict.fromkeys(UNARY, 4) | {"exp": 2, "pow": 2}
both_precisions = pytest.mark.parametrize("dtype", [gt.float32, gt.float64], ids=str)


def sizes(quick, long):
    return [quick, pytest.param(long, marks=pytest.mark.exhaustive)]


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=["host", "unfused"])
def processor(request, monkeypatch):
    if request.param == "unfused":
        if not compiler.is_x86():
            pytest.skip("only x86 has processors that cannot fuse")
        baseline = compiler.host()._replace(processor="x86-64", flags="")
        monkeypatch.setattr(compiler, "host", lambda: baseline)
        monkeypatch.setattr(compiler, "features", frozenset)
        assert not compiler.fuses()


@functools.cache
def kernel_for(name, dtypes, target):
    return Kernel(name, dtypes, [call(name, *sources("input", dtypes))])


def run(name, *arrays):
    """Through a kernel, however small the arrays are."""
    result = np.empty(arrays[0].shape, arrays[0].dtype)
    kernel = kernel_for(name, tuple(x.dtype for x in arrays), compiler.host())
    assert launch.is_fast(kernel)
    launch.MapLaunch(kernel, [(x.shape, x.strides, x.dtype) for x in (*arrays, result)], fresh=[False]).run(
        *arrays, result
    )
    return result


def in_float64(name, *arrays):
    return (getattr(np, name, None) or getattr(scipy.special, name))(*(x.astype(np.float64) for x in arrays))


def in_mpmath(name, *arrays):
    """The nearest float64s, and how many ulp above them the true values are."""
    function = getattr(mpmath, {"pow": "power", "ndtr": "ncdf"}.get(name, name))
    with mpmath.workprec(100):
        exact = [function(*map(mpmath.mpf, each)) for each in zip(*(x.tolist() for x in arrays))]
        nearest = np.array([float(each) for each in exact])
        return nearest, np.array([float((a - b) / math.ulp(b)) for a, b in zip(exact, nearest.tolist())])


def assert_close(name, arrays, nearest, excess=0.0):
    actual = run(name, *arrays)
    rounded = nearest.astype(actual.dtype)
    unit = np.spacing(np.minimum(abs(rounded), np.finfo(actual.dtype).max * 0.75))
    errors = abs((actual - nearest) / unit - excess)
    errors[(np.isinf(rounded) & (actual == rounded)) | (np.isnan(rounded) & np.isnan(actual))] = 0
    worst = errors.argmax()
    assert errors[worst] <= ULPS[name], f"{name}{tuple(x[worst] for x in arrays)} is off by {errors[worst]} ulp"
    assert np.array_equal(np.signbit(actual[actual == 0]), np.signbit(rounded[actual == 0]))


def with_neighbours(x):
    return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


def special_values(dtype):
    info = np.finfo(dtype)
    positive = np.array([0, info.smallest_subnormal, info.tiny, 1, info.max, np.inf, np.nan], dtype)
    return np.concatenate([positive, -positive])


@pytest.mark.parametrize("stride", sizes(16411, 127))
@pytest.mark.parametrize("name", UNARY)
def test_float32_across_all_bit_patterns(processor, name, stride):
    for start in range(0, 2**32, stride << 18):
        x = np.arange(start, min(start + (stride << 18), 2**32), stride).astype(np.uint32).view(np.float32)
        assert_close(name, [x], in_float64(name, x))


@functools.cache
def float64_sweep(name, count):
    rng = np.random.default_rng(0)
    low, high = {
        "exp": (-746, 710),
        "expm1": (-45, 710),
        "erfc": (-7, 28),
        "tanh": (-21, 21),
        "erf": (-7, 7),
        "ndtr": (-39, 9),
    }.get(name, (-1e308, 1e308))
    powers = np.concatenate([rng.uniform(-1074, 1023, count), rng.uniform(-12, 32, count), rng.uniform(-6, 2, count)])
    x = np.concatenate([2**powers * rng.choice([-1, 1], 3 * count), rng.uniform(max(low, -999), min(high, 999), count)])
    x = abs(x) if name == "log" else np.where(x <= -1, -1 - 1 / (x - 1), x) if name == "log1p" else x
    x = x[(x > low) & (x < high)]
    return [x], *in_mpmath(name, x)


@pytest.mark.parametrize("count", sizes(300, 15_000))
@pytest.mark.parametrize("name", UNARY)
def test_float64(processor, name, count):
    assert_close(name, *float64_sweep(name, count))


@both_precisions
@pytest.mark.parametrize("name", UNARY)
def test_special_values(processor, name, dtype):
    x = np.tile(special_values(dtype), 5)  # for the vector loop, and for the one that ends a row
    expected = in_float64(name, x)
    assert_close(name, [x], expected)
    exact = np.isin(expected, [0, 1, -1, 2]) | (expected == x)
    np.testing.assert_array_equal(run(name, x)[exact], expected[exact])


@both_precisions
@pytest.mark.parametrize("name", ["exp", "expm1"])
def test_overflow_begins_where_it_should(processor, name, dtype):
    x = with_neighbours(np.array([math.log(np.finfo(dtype).max)], dtype))
    assert_close(name, [x], in_float64(name, x))


@both_precisions
@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "cos"])
def test_results_stay_between_minus_one_and_one(processor, name, dtype):
    assert abs(run(name, np.linspace(-30, 30, 500_001, dtype=dtype))).max() <= 1


@both_precisions
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_beside_multiples_of_half_pi(processor, name, dtype):
    """The reduction cancels most there."""
    closest = [29, 204551, 1081409, 9206271]  # a float64 lies within 1e-16 of each of these multiples
    counts = np.concatenate([np.arange(1, 90_000), np.geomspace(1e5, 1e10, 50_000).round(), closest])
    x = with_neighbours((counts * (math.pi / 2)).astype(dtype))
    assert_close(name, [x], in_float64(name, x))


@both_precisions
@pytest.mark.parametrize("step", [1, 3])
def test_a_huge_argument_changes_only_its_own_lane(dtype, step):
    x = np.linspace(-9, 9, 70 * step, dtype=dtype)[::step]
    expected = run("sin", x)
    for lane in np.random.default_rng(0).permutation(x.size):
        x[lane] = 1e20 * (lane + 1)
        actual = run("sin", x)
        assert actual[lane] == pytest.approx(math.sin(x[lane]), rel=2 * gt.finfo(dtype).eps, abs=0)
        expected[lane] = actual[lane]
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("step", [1, 3])
def test_ndtr_in_the_far_tail_changes_only_its_own_lane(step):
    x = np.linspace(-5, 5, 70 * step, dtype=np.float32)[::step]
    expected = run("ndtr", x)
    for lane in np.random.default_rng(0).permutation(x.size):
        x[lane] = -6 - lane / 10
        expected[lane] = run("ndtr", x[lane : lane + 1].copy())[0]
        np.testing.assert_array_equal(run("ndtr", x), expected)
    assert_close("ndtr", [x], in_float64("ndtr", x))


@functools.cache
def power_sweep(dtype, count):
    """Bases of all sizes and close to 1, with exponents that spread the results over the whole range."""
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    least = info.minexp - info.nmant
    near_one = 1 + 2 ** rng.uniform(-info.nmant, -1, count) * rng.choice([-1, 1], count)
    x = np.concatenate([2 ** rng.uniform(least, info.maxexp - 1, count), rng.uniform(0.5, 2, count), near_one])
    y = rng.uniform(least - 3, info.maxexp + 3, x.size) / np.log2(x)
    arrays = [np.concatenate(each).astype(dtype) for each in ([x, -x[::4]], [y, y[::4].round()])]
    return (arrays, *in_mpmath("pow", *arrays)) if dtype == gt.float64 else (arrays, in_float64("pow", *arrays))


@both_precisions
@pytest.mark.parametrize("count", sizes(500, 30_000))
def test_pow(processor, dtype, count):
    assert_close("pow", *power_sweep(dtype, count))


@both_precisions
def test_pow_has_the_special_cases_of_c(processor, dtype):
    whole = 2.0 ** (np.finfo(dtype).nmant + 1)  # the last odd number is just below
    others = np.array([0.5, 2, 2.5, 3, whole - 1, whole, whole / 2 - 0.5], dtype)
    values = np.concatenate([special_values(dtype), others, -others])
    x, y = (each.ravel() for each in np.meshgrid(values, values))
    assert_close("pow", [x, y], in_float64("pow", x, y))


@both_precisions
def test_pow_is_exact_where_the_result_is_a_float(processor, dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(base, n, base**n) for base in range(-300, 3000) for n in range(34) if abs(base**n) <= limit]
    cases += [(base * base, 0.5, base) for base in range(3000)]
    cases += [(2, n, 2.0**n) for n in range(np.finfo(dtype).minexp - np.finfo(dtype).nmant, np.finfo(dtype).maxexp)]
    x, y, expected = np.array(cases, dtype).T.copy()
    np.testing.assert_array_equal(run("pow", x, y), expected)
    x = np.random.default_rng(0).lognormal(0, 10, 100_000).astype(dtype)
    np.testing.assert_array_equal(run("pow", x, np.ones_like(x)), x)


def test_integer_powers_are_left_to_numpy():
    assert not instructions.is_vectorised(call("pow", *sources("input", [gt.uint32] * 2)))
    x = np.arange(100_000, dtype=np.uint32)
    np.testing.assert_array_equal(gt.pow(gt.asarray(x), gt.asarray(x % 7)).numpy(), x ** (x % 7))


@both_precisions
@pytest.mark.parametrize("name", UNARY)
def test_large_tensors_use_these_kernels(name, dtype):
    x = np.linspace(0.01, 5, 100_003, dtype=dtype)
    function = getattr(gt, name, None) or getattr(gt.special, name)
    np.testing.assert_array_equal(function(gt.asarray(x)).numpy(), run(name, x))
