"""The kernels for convolution and pooling, against the ops' definitions in NumPy."""

import numpy as np
import pytest

import gputensor as gt
from gputensor._backends.cpu import (
    compiler,
    render_convolution,
    render_strips,
    render_windows,
    render_winograd,
    windows,
)
from gputensor._backends.cpu import convolution as cpu_convolution
from gputensor._backends.cpu import pooling as cpu_pooling
from gputensor._ops import convolution, pooling

from ..support import assert_same
from .test_kernel_cache import assert_arm_without_runtime_calls, for_arm  # noqa: F401

# The shapes of the input and the weight, the stride and the groups.
WIDE = (3, 19, 23, 21), (70, 19, 3, 3), 1, 1  # several panels, tasks and blocks of terms, each with a remainder
STRIDED = (2, 18, 9, 37), (20, 9, 3, 2), 2, 2
WINOGRAD = (2, 35, 13, 12), (40, 35, 3, 3), 1, 1
DEPTHWISE = (3, 6, 20, 37), (6, 1, 3, 3), 2, 6
LARGE_GROUP = (1, 40, 60, 70), (1, 40, 3, 3), 3, 1  # which is padded beforehand, and has several blocks of terms


def calls(case, draw):
    """Each op, with its operands and attributes."""
    x_shape, weight_shape, stride, groups = case
    x, weight = draw(x_shape), draw(weight_shape)
    settings = {"stride": (stride, stride), "padding": (1, 1), "dilation": (1, 1), "groups": groups}
    sizes = tuple((size + 2 - taps) // stride + 1 for size, taps in zip(x.shape[2:], weight.shape[2:]))
    y = draw((len(x), len(weight), *sizes))
    yield convolution.forward, (x, weight), {"sizes": sizes, **settings}
    yield convolution.transposed, (y, weight), {"sizes": x.shape[2:], **settings}
    yield convolution.weights, (x, y), {"sizes": weight.shape[2:], **settings}
    if case is DEPTHWISE:
        for op in (pooling.largest, pooling.argmax):
            yield op, (x,), {"window": (3, 3), "stride": (stride, stride), "padding": (1, 1)}


def check(case, dtype=np.float32):
    """Small integers have exact sums."""
    rng = np.random.default_rng(0)
    for op, arrays, attributes in calls(case, lambda shape: rng.integers(-3, 4, shape).astype(dtype)):
        expected = op.numpy(*arrays, **attributes).astype(op.infer(*arrays, **attributes).dtype)
        assert_same(op(*map(gt.asarray, arrays), **attributes), expected)


@pytest.mark.parametrize("case", [WIDE, STRIDED, DEPTHWISE, LARGE_GROUP], ids=str)
def test_on_this_processor(case):
    check(case)


@pytest.mark.skipif(not compiler.is_x86(), reason="these are x86 processors")
@pytest.mark.parametrize(("processor", "flags"), [("haswell", "avx2 fma"), ("x86-64", "")])
def test_on_narrower_processors(processor, flags, monkeypatch):
    features = frozenset(flags.split()) & compiler.features()
    target = compiler.host()._replace(processor=processor if features else "x86-64", flags="")
    monkeypatch.setattr(compiler, "host", lambda: target)
    monkeypatch.setattr(compiler, "features", lambda: features)
    caches = windows.compiled, windows.padding_for, cpu_convolution.plan, cpu_pooling.plan
    try:
        for cache in caches:
            cache.cache_clear()
        check(STRIDED)
        check(DEPTHWISE)
        check(WINOGRAD)
    finally:
        for cache in caches:
            cache.cache_clear()


def test_the_kernels_compile_for_arm(for_arm):  # noqa: F811
    padder, dtype = render_strips.Padder(2, render_strips.LOWEST, True), gt.float32
    for source in (
        render_convolution.render(dtype, *render_convolution.tile_for(64, dtype), 2),
        render_windows.convolve(dtype, padder, 1, 0),
        render_windows.correlate(dtype, padder),
        render_winograd.blocked(dtype),
        render_winograd.convolve(dtype),
        render_windows.largest(dtype, padder, True),
    ):
        compiler.compile_functions(source, "kernel")
        assert_arm_without_runtime_calls(for_arm.pop())


@pytest.mark.parametrize("case", [WIDE, WINOGRAD, DEPTHWISE, LARGE_GROUP], ids=str)
def test_results_do_not_depend_on_the_threads(case, monkeypatch):
    monkeypatch.setattr(windows, "_WORTH_A_THREAD", 1)
    monkeypatch.setattr(cpu_convolution, "plan", cpu_convolution.plan.__wrapped__)
    rng = np.random.default_rng(0)
    for op, arrays, attributes in calls(case, lambda shape: rng.standard_normal(shape, np.float32)):
        found = set()
        for threads in (1, 2, 5):
            with gt.Context(threads=threads):
                found.add(op(*map(gt.asarray, arrays), **attributes).numpy().tobytes())
        assert len(found) == 1


@pytest.mark.parametrize("outputs", [1, 8])
def test_a_long_sum_keeps_its_digits(outputs):
    x = gt.full((1, 1, 1 << 20), 0.1, dtype=gt.float32)
    slope = gt.grad(lambda weight: gt.sum(gt.nn.conv(x, weight)))(gt.ones((outputs, 1, 1), dtype=gt.float32))
    np.testing.assert_allclose(slope.numpy(), 0.1 * (1 << 20), rtol=2e-4)  # added in sequence, it is off by 1e-2


@pytest.mark.parametrize(
    ("most", "shape", "dtype"),
    [(400, (1, 4, 3, 5), np.float32), (2000, (2, 4, 7, 7), np.float32), (4000, (3, 4, 5, 7), np.float16)],
    ids=["rows", "images", "batch"],
)
def test_a_gpu_cuts_into_pieces(cuda, most, shape, dtype, monkeypatch):
    monkeypatch.setattr("gputensor._backends.cuda.convolution.MOST_BYTES", most)
    check((shape, (4, 4, 3, 3), 2, 1), dtype)


def test_a_gpu_never_holds_all_the_windows(cuda, monkeypatch):
    monkeypatch.setattr("gputensor._backends.cuda.convolution.MOST_BYTES", 1 << 17)
    x, weight = gt.ones((2, 4, 1024), dtype=gt.float32), gt.ones((4, 4, 31), dtype=gt.float32)
    gt.reset_peak_memory()
    before = gt.memory_stats()["in_use"]
    value, pullback = gt.vjp(lambda x, weight: gt.nn.conv(x, weight, padding=15), x, weight)
    pullback(value)
    assert gt.memory_stats()["peak"] - before < 31 * x.nbytes // 3


def plain_and_ours(x, weight, padding):
    sizes = tuple(size + 2 * padding - 2 for size in x.shape[2:])
    settings = {"sizes": sizes, "stride": (1, 1), "padding": (padding,) * 2, "dilation": (1, 1), "groups": 1}
    with np.errstate(all="ignore"):
        return convolution.forward.numpy(x, weight, **settings), gt.nn.conv(x, weight, padding=padding)


@pytest.mark.parametrize(
    "x_shape, outputs, padding, dtype",
    [((3, 70, 9, 37), 33, 1, np.float32), ((1, 32, 30, 23), 130, 0, np.float32), ((2, 41, 4, 5), 65, 2, np.float64)],
)
def test_winograd_is_exact_on_small_integers(x_shape, outputs, padding, dtype, monkeypatch):
    monkeypatch.setattr(cpu_convolution, "_by_tiles", None)
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-3, 4, shape).astype(dtype) for shape in (x_shape, (outputs, x_shape[1], 3, 3)))
    expected, found = plain_and_ours(x, weight, padding)
    assert_same(found, expected)


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38, 1e20])
def test_winograd_keeps_a_large_value_to_its_own_windows(value):
    x, weight = np.ones((1, 32, 8, 8), np.float32), np.ones((32, 32, 3, 3), np.float32)
    x[0, 5, 3, 4] = value
    expected, found = plain_and_ours(x, weight, 1)
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-6)
