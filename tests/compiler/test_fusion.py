"""What gets fused, by the simulator's counters and by `explain`; and that fused reductions are accurate."""

import numpy as np
import pytest

import gputensor as gt
from gputensor._ops import relu

from ..support import FLOATS, assert_same


def normal(*shape, dtype=gt.float32, seed=0):
    return gt.asarray(np.random.default_rng(seed).normal(size=shape).astype(dtype))


def warm(simulator, f, *arguments):
    """The counts of a second call, whose results are checked against the eager ones."""
    compiled = gt.jit(f)
    compiled(*arguments)
    gt.synchronize()
    with simulator.count() as counts:
        results = compiled(*arguments)
    assert (counts.syncs, counts.h2d_bytes, counts.d2d_bytes) == (0, 0, 0)
    with gt.Context("cpu"):
        expected = f(*[x.to_device("cpu") if isinstance(x, gt.Tensor) else x for x in arguments])
    for found, wanted in zip(gt.tree.leaves(results), gt.tree.leaves(expected), strict=True):
        assert_same(found, wanted.numpy(), 64, atol=2e-5)
    return counts


def chain(x, scale):
    return gt.exp(-gt.relu(x)) * scale + gt.tanh(x)


def pullback_of(f):
    return lambda g, x, *rest: gt.vjp(lambda x: f(x, *rest), x)[1](g)[0]


def test_a_chain_and_its_gradient_are_one_launch_each(simulator):
    x, g = normal(1 << 14), normal(1 << 14, seed=1)
    for f, arguments in ((chain, [x]), (pullback_of(chain), [g, x])):
        counts = warm(simulator, f, *arguments, 0.5)
        assert (counts.launches, counts.allocations) == (1, 1)
        assert (counts.bytes_loaded, counts.bytes_stored) == (len(arguments) * x.nbytes, x.nbytes)
        assert counts.bytes_16 == counts.bytes_loaded + counts.bytes_stored


def test_the_gradient_of_a_compiled_chain_is_one_launch_too(simulator):
    x = normal(1 << 14)
    pullback = gt.vjp(lambda x, f=gt.jit(chain): f(x, 0.5), x)[1]  # noqa: B008
    pullback(x)
    gt.synchronize()
    with simulator.count() as counts:
        pullback(x)
    assert (counts.launches, counts.bytes_stored) == (1, x.nbytes)


@pytest.mark.parametrize("shape", [(16, 1024), (1 << 15,)])
def test_energy_reads_x_once(simulator, shape):
    x = normal(*shape)
    counts = warm(simulator, gt.value_and_grad(lambda x: gt.sum(gt.exp(-gt.relu(x)))), x)
    assert counts.launches == 2  # the second adds up one number for each row
    assert x.nbytes <= counts.bytes_loaded <= 1.002 * x.nbytes and counts.bytes_stored <= 1.002 * x.nbytes


def by_hand(x):
    weights = gt.exp(x - gt.max(x, axis=-1, keepdims=True))
    return weights / gt.sum(weights, axis=-1, keepdims=True)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("f", "length"),
    [(by_hand, 10), (by_hand, 1001), (gt.nn.softmax, 8192), (gt.nn.layer_norm, 768), (gt.nn.layer_norm, 8192)],
)
def test_a_row_is_read_once_and_written_once(simulator, f, length):
    x = normal(5, length)
    counts = warm(simulator, f, x)
    assert (counts.launches, counts.bytes_loaded, counts.bytes_stored) == (1, x.nbytes, x.nbytes)
    assert counts.bytes_16 == (0 if length % 4 else 2 * x.nbytes)


def test_eager_layers_are_fused(simulator):
    x = normal(8, 768)
    for f in (gt.nn.softmax, gt.nn.layer_norm, gt.nn.gelu):
        with simulator.count() as counts:
            f(x)
        assert (counts.launches, counts.bytes_loaded, counts.syncs) == (1, x.nbytes, 0)


def test_an_update_in_place_allocates_nothing(simulator):
    def update(w, velocity, g):
        velocity *= 0.9
        velocity += g
        w -= 0.1 * velocity

    compiled, arguments = gt.jit(update), [normal(1 << 13, seed=seed) for seed in range(3)]
    compiled(*arguments)
    gt.synchronize()
    with simulator.count() as counts:
        compiled(*arguments)
    assert (counts.launches, counts.allocations, counts.bytes_loaded + counts.bytes_stored) == (1, 0, 5 * 4 << 13)


def diffuse(u):
    u = u.copy()
    u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def smooth(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] * 0.5 + u[1:-1, :-2]


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [gt.float32, gt.complex64])
def test_stencils_and_their_gradients_are_one_pass(device, dtype):
    u, g = normal(40, 37, dtype=dtype), normal(38, 35, dtype=dtype)
    for f, arguments in ((diffuse, [u]), (pullback_of(smooth), [g, u])):
        assert len(gt.jit(f).explain(*arguments).splitlines()) == 1
        assert_same(gt.jit(f)(*arguments), f(*arguments).numpy())


def test_cross_entropy_and_its_gradient_are_one_pass_over_the_logits():
    f = gt.jit(gt.value_and_grad(lambda x, labels: gt.mean(gt.nn.cross_entropy(x, labels))))
    assert f.explain(normal(6, 50), gt.arange(6)).count("kernel over [6, 50]") == 1


def test_views_casts_and_several_outputs_share_a_kernel():
    def f(x, row):
        y = gt.exp(x.T[::2]).astype(gt.float64) + row
        return y, y > 1, gt.max(y, axis=1)

    assert len(gt.jit(f).explain(normal(6, 8), normal(6)).splitlines()) == 1


def test_dead_buffers_are_reused():
    def deep(x, w):
        for _ in range(12):
            x = gt.tanh(x @ w)
        return x

    x, w, compiled = normal(4096, 16), normal(16, 16), gt.jit(deep)
    compiled(x, w)
    gt.reset_peak_memory()
    before = gt.memory_stats()["in_use"]
    compiled(x, w)
    assert gt.memory_stats()["peak"] - before <= 2 * x.nbytes


@pytest.mark.parametrize(
    ("shape", "axis"), [((1 << 22,), None), ((3, 60000), 1), ((60000, 3), 0), ((1 << 16, 40), None)]
)
def test_sums_are_as_accurate_as_pairwise_ones_and_ignore_the_threads(shape, axis):
    f = gt.jit(lambda x: gt.sum(x, axis=axis))
    for host in (np.full(shape, 0.1, np.float32), np.random.default_rng(0).random(shape, np.float32)):
        found = f(host)
        assert_same(found, host.sum(axis, np.float64).astype(np.float32), 4)
        with gt.Context(threads=1):
            assert_same(f(host), found.numpy())


@pytest.mark.kernels
@pytest.mark.parametrize(("shape", "axis"), [((2, 20001), 1), ((3001, 5), 0)])
def test_long_rows_go_in_pieces(device, shape, axis):
    host = np.random.default_rng(0).random(shape, np.float32)
    total, peak = gt.jit(lambda x: (gt.sum(x, axis=axis), gt.max(x, axis=axis)))(host)
    assert_same(total, host.sum(axis, np.float64).astype(np.float32), 4)
    assert_same(peak, host.max(axis))


def test_half_precision_accumulates_in_float32(device):
    for dtype, count in ((gt.float16, 5000), (gt.bfloat16, 4096)):
        assert gt.jit(lambda x: gt.sum(x, axis=0))(gt.ones((count, 2), dtype=dtype)).tolist() == [count] * 2


@pytest.mark.parametrize("dtype", [gt.bool, gt.int8, gt.uint64, gt.float16, gt.float64], ids=str)
def test_each_reduction_in_each_kind(device, dtype):
    host = np.random.default_rng(0).integers(-2, 3, (5, 7)).astype(dtype)
    host[1, 2] = np.nan if dtype.kind == "f" else 1
    names = ("sum", "prod", "max", "min", "any", "all")
    for axis in (0, 1) if device == "cpu" else (dtype.itemsize % 2,):
        found = gt.jit(lambda x, axis: [getattr(gt, name)(x, axis=axis) for name in names])(host, axis)
        for name, each in zip(names, found):
            assert_same(each, getattr(np, name)(host, axis=axis))


def test_relu_keeps_one_bit_for_its_gradient(simulator):
    x, g = normal(1 << 15), normal(1 << 15, seed=1)
    before = gt.memory_stats()["in_use"]
    with simulator.count() as counts:
        y, pullback = gt.vjp(gt.relu, x)
        del y
        assert gt.memory_stats()["in_use"] - before == x.size // 8
        (slope,) = pullback(g)
    assert (counts.launches, counts.syncs) == (2, 0)
    assert counts.bytes_loaded + counts.bytes_stored == 16.25 * x.size
    assert_same(slope, np.where(x.numpy() > 0, g.numpy(), 0))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_mask_at_every_length(device, dtype, monkeypatch):
    if device != "cpu":
        monkeypatch.setattr(device._backend._heap, "resident", 256)  # so that a thread takes several packs
    for length in (0, 1, 7, 9, 66, 1023, 9001):
        host = np.resize(np.array([np.nan, -np.inf, 0, -0.0, 2, np.inf, -1], dtype), length)
        passes = ~(host.astype(np.float32) <= 0)
        y, mask = relu.with_mask(gt.asarray(host))
        assert_same(y, np.where(passes, host, np.zeros_like(host)))
        assert_same(mask, np.packbits(passes, bitorder="little"))
        for g in (normal(length, dtype=dtype), gt.broadcast_to(gt.asarray(np.inf, dtype=dtype), (length,))):
            assert_same(relu.from_mask(g, mask), np.where(passes, g.numpy(), np.zeros_like(host)))


def test_the_mask_serves_forward_mode_and_survives_a_write(cuda):
    x = normal(5000)
    passes = x.numpy() > 0
    assert_same(gt.jvp(gt.relu, (x,), (x,))[1], np.where(passes, x.numpy(), 0))
    y, pullback = gt.vjp(gt.relu, x)
    x[...] = y[...] = -1
    assert_same(pullback(gt.ones_like(x)[::-1])[0], passes.astype(np.float32))


def test_launch_shapes_follow_the_device(simulator, cuda, monkeypatch):
    x, grids = normal(1 << 16), []
    for resident in (1 << 20, 1 << 12):
        monkeypatch.setattr(cuda._backend._heap, "resident", resident)
        with simulator.count() as counts:
            y = gt.relu(x.reshape(-1, 2 + 2 * len(grids)))  # a layout that has no plan yet
        assert_same(y.ravel(), np.maximum(x.numpy(), 0))
        grids.append(counts.kernels[0].grid[0])
    assert grids == [64, 16]
