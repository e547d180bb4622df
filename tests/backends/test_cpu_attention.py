"""The CPU's kernels for attention against the ops' definitions in NumPy, at sizes that end partway through a tile."""

import numpy as np
import pytest

import gputensor as gt
from gputensor._backends.cpu import attention, compiler
from gputensor._backends.cpu.attention import decoding, tiled
from gputensor._backends.cpu.attention.heads import Form
from gputensor._ops import attention as ops

from .test_kernel_cache import assert_arm_without_runtime_calls
from .test_kernel_cache import for_arm as for_arm

OPTIONS = {"causal": True, "scale": 0.3, "tf32": False}
AVX2 = ("avx", "avx2", "fma", "f16c")


def operands(heads, queries, keys, depth=19, width=37):
    """A cotangent, q, k, v and a mask."""
    rng = np.random.default_rng(0)
    sizes = (queries, width), (queries, depth), (keys, depth), (keys, width)
    return [*(rng.standard_normal((heads, *each), np.float32) for each in sizes), rng.random((queries, keys)) < 0.7]


def results(*arrays):
    g, *given = (gt.asarray(x, copy=False) for x in arrays)
    return [x.numpy() for x in (ops.masked(*given, **OPTIONS), *ops.masked_gradient(g, *given, **OPTIONS))]


def check(*arrays):
    g, *given = (x if x.dtype == bool else x.astype(np.float64) for x in arrays)
    expected = ops.masked.numpy(*given, **OPTIONS), *ops.masked_gradient.numpy(g, *given, **OPTIONS)
    for actual, wanted in zip(results(*arrays), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 0, 2e-6 * abs(wanted).max())


@pytest.fixture(params=["host", "avx2"])
def processor(request, monkeypatch):
    if request.param == "avx2":
        if not compiler.features() > set(AVX2):
            pytest.skip("this processor cannot run AVX2")
        older = compiler.host()._replace(processor="x86-64", flags=",".join(f"+{each}" for each in AVX2))
        monkeypatch.setattr(compiler, "host", lambda: older)
        monkeypatch.setattr(compiler, "features", lambda: frozenset(AVX2))
        monkeypatch.setattr(attention, "_compiled", attention._compiled.__wrapped__)
        monkeypatch.setattr(attention, "_job", attention._job.__wrapped__)


def test_tiles_and_their_edges(processor):
    check(*operands(2, 133, 203))
    _, *step = operands(3, 1, 333)
    found = ops.masked(*map(gt.asarray, step), **OPTIONS)
    np.testing.assert_allclose(found.numpy(), ops.masked.numpy(*step, **OPTIONS), 0, 2e-6)


@pytest.mark.parametrize(("queries", "keys"), [(64, 96), (65, 5), (300, 97), (530, 200)])
def test_other_lengths(queries, keys):
    check(*operands(3, queries, keys))


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.mT.copy().mT,
        lambda x: x.repeat(2, -1)[..., ::-1, ::-2],
        lambda x: (
            np.broadcast_to(x[..., :1, :], x.shape) if x.dtype == bool else np.moveaxis(x, 0, 1).copy().swapaxes(0, 1)
        ),
    ],
    ids=["transposed", "gapped and reversed", "heads inside"],
)
def test_layouts(layout):
    check(*map(layout, operands(2, 70, 100)))


def test_results_do_not_depend_on_the_number_of_threads():
    arrays, found = operands(3, 600, 150), []
    for threads in 1, 2, 5:
        with gt.Context(threads=threads):
            found.append([x.tobytes() for x in results(*arrays)])
    assert found[0] == found[1] == found[2]


def test_the_gradient_needs_no_room_for_the_scores():
    q, k, v = (gt.ones((8, 2048, 32), dtype=gt.float32) for _ in range(3))
    before = gt.memory_stats()["in_use"]
    gt.reset_peak_memory()
    gt.grad(lambda *qkv: gt.sum(gt.nn.attention(*qkv, causal=True)), (0, 1, 2))(q, k, v)
    assert 3 * q.nbytes <= gt.memory_stats()["peak"] - before <= 24 << 20


def test_the_kernels_compile_for_arm(for_arm):
    for render, dtype in (tiled.forward, gt.float64), (tiled.gradient, gt.float32), (decoding.step, gt.float16):
        compiler.compile_functions(render(Form(dtype, gt.bool, 6, 5, tiled.most_vectors())))
        assert_arm_without_runtime_calls(for_arm.pop())
