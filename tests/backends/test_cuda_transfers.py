"""Copies between the host and a GPU, and what the CUDA compiler must keep."""

import numpy as np
import pytest

import gputensor as gt

from ..support import assert_same, python


@pytest.fixture
def pinned(cuda, monkeypatch):
    """The sizes of pinned memory that are asked for, with pieces of 1 KiB."""
    import cupy

    from gputensor._backends.cuda import transfers

    sizes, allocate = [], cupy.cuda.alloc_pinned_memory
    monkeypatch.setattr(transfers, "_PIECE", 1024)
    monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", lambda size: sizes.append(size) or allocate(size))
    return sizes


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(5001,), (70, 33), (3, 700), (2, 3, 200), (9, 128)], ids=str)
def test_large_copies_go_through_small_pinned_pieces(pinned, shape):
    whole = np.random.default_rng(0).normal(size=shape)
    for host in (whole.copy(), whole.T.copy().T, whole.astype(">f8")[::-1]):
        expected, before = host.astype(np.float64), len(pinned)
        x = gt.asarray(host)
        host[...] = 0  # at once
        assert_same(x, expected)
        assert sum(pinned[before:]) == 2 * host.nbytes and max(pinned) <= 1024


def test_an_upload_waits_only_when_much_is_in_flight(simulator, pinned):
    for pieces, waits in [(16, False), (40, True)]:
        with simulator.count() as counts:
            gt.asarray(np.zeros(128 * pieces))
        assert (counts.h2d_bytes, counts.syncs > 0) == (1024 * pieces, waits)


def test_a_failed_allocation_in_thrust_is_tried_again(cuda, monkeypatch):
    import cupy

    def failing(*given, sort=cupy.cuda.thrust.sort, **named):
        if failures:
            raise failures.pop()
        return sort(*given, **named)

    monkeypatch.setattr(cupy.cuda.thrust, "sort", failing)
    x, failures = gt.arange(50_000)[::-1], [MemoryError("std::bad_alloc")]
    assert_same(gt.sort(x), np.arange(50_000))
    assert not failures
    failures = [MemoryError("std::bad_alloc")] * 2
    with pytest.raises(MemoryError, match=r"out of memory on cuda:0: sort of \(50000,\)"):
        gt.sort(x)


def test_subnormal_numbers_are_kept(device):
    x, tiny = gt.asarray([-90.0, -100.0], dtype=gt.float32), np.finfo(np.float32).smallest_subnormal
    for f in (lambda x: gt.log(gt.exp(x)), gt.jit(lambda x: gt.log(gt.exp(x)))):
        np.testing.assert_allclose(f(x).numpy(), [-90, -100], rtol=1e-3)
    small = gt.asarray(np.array([3, 0, 2, 1], np.float32) * tiny)
    assert (small > 0).tolist() == [True, False, True, True]
    assert float(gt.sum(small)) == float(gt.max(small * 2)) == 6 * float(tiny)
    assert gt.fft.ifft(gt.full(4, 8 * tiny, dtype=gt.complex64)).tolist() == [8 * float(tiny), 0, 0, 0]
    assert gt.searchsorted(gt.sort(small), small).tolist() == [3, 0, 2, 1]


def test_a_users_kernel_can_have_more_than_48_kib_of_shared_memory(cuda):
    source = """__global__ void far(const T *x, T *out) {
        extern __shared__ T held[];
        held[7000] = *x;
        *out = 2 * held[7000];
    }"""
    far = gt.ops.define("far", numpy=lambda x: 2 * x, cuda=source, launch=lambda x: {"block": 1, "shared": 60_000})
    assert far(gt.asarray([1.5])).tolist() == [3]


USERS_KERNEL = '''
import numpy as np, gputensor as gt, cupy
compiles, compile = [], cupy.cuda.compiler.compile_using_nvrtc
cupy.cuda.compiler.compile_using_nvrtc = lambda *a, **k: compiles.append(1) or compile(*a, **k)
halve = gt.ops.define("halve", numpy=lambda x: x / 2, cuda="""#include <cuda_fp16.h>
__global__ void halve(const T *x, T *out) { if (threadIdx.x == 0) *out = *x * T(0.5); }""")
print(halve(gt.asarray(np.float32([2.0**-130]))).item() == 2.0**-131, bool(compiles))
'''


def test_a_users_kernel_keeps_subnormals_and_is_cached_on_disk(cuda, tmp_path):
    runs = [python(USERS_KERNEL, GPUTENSOR_DEVICE="cuda:0", GPUTENSOR_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [each.stdout for each in runs] == ["True True\n", "True False\n"], runs[0].stderr
