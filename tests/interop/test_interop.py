"""Exchange with real PyTorch and JAX. The CUDA cases run where those see a GPU, which the simulator is not."""

import weakref

import numpy as np
import pytest

import gputensor as gt
from gputensor.interop import to_jax, to_torch

from ..exchange import Wrapped, jax_on, late, native, new_stream, pointer, sample, settled, torch_on
from ..support import DTYPES, assert_same, python

dtypes = pytest.mark.parametrize("dtype", DTYPES, ids=str)
LARGE = (128, 512)  # 64 KiB of any dtype, which the CPU aligns as JAX needs


@pytest.fixture
def torch(device):
    return torch_on(device)


def values_of(t):
    """A PyTorch tensor's values, by no route of ours."""
    return np.array(t.cpu().tolist())


def assert_jax(array, expected):
    assert (array.dtype, array.shape) == (expected.dtype, expected.shape)
    assert np.asarray(array).tobytes() == np.ascontiguousarray(expected).tobytes()


# PyTorch.


@dtypes
def test_torch_shares_every_dtype_both_ways(torch, dtype):
    x = gt.asarray(sample(dtype))
    t = to_torch(x, copy=False)
    back = gt.from_dlpack(t, copy=False)
    assert (t.dtype, str(t.device)) == (getattr(torch, dtype.name), str(x.device))
    assert pointer(x) == pointer(t) == pointer(back) == pointer(torch.from_dlpack(x))
    assert values_of(t).tolist() == sample(dtype).tolist()
    t[0].copy_(t[1])
    assert_same(back, sample(dtype)[[1, 1]])


def test_torch_views_are_imported_with_their_strides(torch, device):
    t = torch.arange(1.0, 13, dtype=torch.float64, device=str(device)).reshape(3, 4)
    x = gt.from_dlpack(t[:, :2])
    assert_same(x, [[1.0, 2], [5, 6], [9, 10]])
    x[...] = 0.0
    assert t.tolist() == [[0, 0, 3, 4], [0, 0, 7, 8], [0, 0, 11, 12]]
    for view in (t.T, t[1:, ::3], t[2, 3], t[1].expand(2, 4)):
        assert pointer(gt.from_dlpack(view)) == pointer(view)
        assert_same(gt.from_dlpack(view), values_of(view))
    with pytest.raises(ValueError, match="read-only"):
        gt.from_dlpack(t[1].expand(2, 4))[0] = 1.0


def test_torch_takes_our_views(torch):
    x = gt.asarray(sample(gt.float64, (3, 4)))
    for view in (x.T, x[1:, ::3], x[2, 3, ...], x[:, None]):
        t = to_torch(view, copy=False)
        assert (pointer(t), t.tolist()) == (pointer(view), view.tolist())


def test_torch_survives_a_reversed_tensor(torch):
    x = gt.asarray([1, 2, 3])[::-1]
    for t in (torch.from_dlpack(x), torch.from_dlpack(gt.to_dlpack(x)), to_torch(x)):
        assert t.tolist() == [3, 2, 1]
    with pytest.raises(BufferError, match="negative strides"):
        to_torch(x, copy=False)
    with pytest.raises(BufferError, match="negative strides"):
        torch.from_dlpack(x, copy=False)


def test_torch_exchanges_empty_tensors(torch, device):
    t = torch.empty(0, 3, device=str(device))
    assert pointer(t) == 0
    x = gt.from_dlpack(t)
    assert x.device == device
    assert_same(x, np.empty((0, 3), np.float32))
    assert to_torch(x).shape == (0, 3)


def test_a_bare_torch_capsule_is_writable(torch, device):
    t = torch.zeros(3, dtype=torch.float64, device=str(device))
    gt.from_dlpack(torch.utils.dlpack.to_dlpack(t))[1] = 4.0
    assert t.tolist() == [0, 4, 0]


def test_to_torch_copies_what_is_read_only_or_asked_for(torch):
    x = gt.ones(3)
    frozen = gt.broadcast_to(x, (1, 3))
    for t in (to_torch(frozen), to_torch(x, copy=True), torch.from_dlpack(x, copy=True)):
        t.zero_()
        assert_same(x, np.ones(3))
    with pytest.raises(ValueError, match="read-only"):
        to_torch(frozen, copy=False)


def test_to_torch_aligns_elements():
    torch_on("cpu")
    x = gt.asarray(np.zeros(33, np.uint8)[1:].view(np.complex128))
    assert pointer(to_torch(x)) % 16 == 0
    with pytest.raises(BufferError, match="not aligned"):
        to_torch(x, copy=False)


def test_torch_lazy_signs_are_resolved(torch, device):
    z = torch.tensor([1 + 2j, 3 - 4j], dtype=torch.complex128, device=str(device))
    for view, expected in [(z.conj().imag, [-2.0, 4.0]), (z.conj(), [1 - 2j, 3 + 4j])]:
        assert_same(gt.from_dlpack(view), expected)
        assert_same(gt.asarray(view), expected)
        with pytest.raises(BufferError, match="needs a copy"):
            gt.from_dlpack(view, copy=False)


def test_torch_lazy_zeros_get_memory(torch, device):
    x = torch.ones(2, 3, dtype=torch.float64, device=str(device), requires_grad=True)
    [zeros] = torch.autograd.grad(x.sgn().sum(), x)
    assert pointer(zeros) == 0
    for view in (zeros, zeros[1:, 1:]):
        assert_same(gt.from_dlpack(view), np.zeros(view.shape))
        assert_same(gt.asarray(view), np.zeros(view.shape))
        with pytest.raises(BufferError, match="needs a copy"):
            gt.from_dlpack(view, copy=False)


def test_torch_tensors_that_require_grad_are_refused(torch, device):
    t = torch.ones(2, requires_grad=True, device=str(device))
    for convert in (gt.from_dlpack, gt.asarray):
        with pytest.raises(BufferError, match=r"detach\(\).*interop"):
            convert(t)
    assert pointer(gt.from_dlpack(t.detach())) == pointer(t)


def test_torch_tensors_that_we_cannot_hold_are_refused():
    torch = torch_on("cpu")
    for t in (torch.zeros(2, dtype=torch.float8_e4m3fn), torch.eye(2).to_sparse()):
        with pytest.raises(BufferError):
            gt.from_dlpack(t)


def test_memory_lives_through_torch_and_is_then_freed(torch, device):
    source = native(device).asarray([1.0, 2.0])
    x, source = gt.from_dlpack(to_torch(gt.from_dlpack(source))[1:]), weakref.ref(source)
    assert_same(x, [2.0])
    assert source() is not None
    del x
    for _ in range(2):  # once for each import
        gt.synchronize()
    assert source() is None


# JAX.


@dtypes
def test_jax_shares_every_dtype_both_ways(jax, dtype):
    x = gt.asarray(sample(dtype, LARGE), copy=True)
    array = to_jax(x, copy=False)
    back = gt.from_dlpack(array, copy=False)
    assert pointer(x) == pointer(array) == pointer(back) == pointer(jax.dlpack.from_dlpack(x))
    assert back.device == x.device
    assert_jax(array, sample(dtype, LARGE))
    assert_same(back, sample(dtype, LARGE))


def test_a_jax_array_comes_back_in_the_same_memory(jax):
    array = jax.numpy.arange(6.0)
    x = gt.from_dlpack(array)
    for back in (jax.dlpack.from_dlpack(x), to_jax(x, copy=False)):
        assert pointer(back) == pointer(array)
        assert_jax(back, np.arange(6.0))


def test_a_jax_array_cannot_be_written(jax):
    array = jax.numpy.arange(6.0)
    for x in (gt.from_dlpack(array), gt.asarray(array)[1:]):
        with pytest.raises(ValueError, match="read-only"):
            x += 1
        assert not np.asarray(x).flags.writeable
    gt.from_dlpack(array, copy=True)[...] = 0.0
    assert_jax(array, np.arange(6.0))


def test_jax_memory_outlives_its_array(jax):
    array = jax.numpy.arange(6.0)
    x = gt.from_dlpack(array)
    array.delete()
    (jax.numpy.arange(6.0) + 9).block_until_ready()
    assert_same(x, np.arange(6.0))


def test_jax_sees_later_writes_unless_given_a_copy(jax):
    x = gt.zeros(LARGE)
    shared, copied = to_jax(x), to_jax(x, copy=True)
    jax.block_until_ready((shared, copied))
    x[...] = 1.0
    gt.synchronize()
    assert (np.asarray(shared)[0, 0], np.asarray(copied)[0, 0]) == (1, 0)


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, ::2], lambda x: x[::-1], lambda x: gt.broadcast_to(x[0], (3, 512)), lambda x: x[0, 1:]],
    ids=["gapped", "reversed", "broadcast", "misaligned"],
)
def test_to_jax_compacts_what_jax_cannot_take(jax, view):
    x = view(gt.asarray(sample(gt.float64, LARGE), copy=True))
    assert_jax(to_jax(x), x.numpy())
    with pytest.raises(BufferError, match="needs a copy"):
        to_jax(x, copy=False)


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[1:3], lambda x: x[:, None], lambda x: x[0, 0, ...], lambda x: x.reshape(4, 32, -1).mT],
    ids=["transposed", "rows", "new axis", "0-d", "permuted"],
)
def test_to_jax_shares_dense_views(jax, view):
    x = view(gt.asarray(sample(gt.float64, LARGE), copy=True))
    array = to_jax(x, copy=False)
    assert pointer(array) == pointer(x)
    assert_jax(array, x.numpy())
    assert_jax(array + 1, x.numpy() + 1)
    assert_same(gt.from_dlpack(array), x.numpy())


def test_jax_exchanges_empty_and_read_only_tensors(jax):
    assert_jax(to_jax(gt.zeros((4, 6))[:0, ::2], copy=False), np.empty((0, 3)))
    assert_same(gt.from_dlpack(jax.numpy.zeros((0, 3))), np.empty((0, 3)))
    frozen, asked = gt.broadcast_to(gt.ones(LARGE), LARGE), Wrapped(gt.ones(1))
    jax.dlpack.from_dlpack(asked)
    assert_jax(to_jax(frozen), np.ones(LARGE))
    if "max_version" in asked.requests[0]:
        assert pointer(to_jax(frozen)) == pointer(to_jax(frozen, copy=False)) == pointer(frozen)
    else:
        assert pointer(to_jax(frozen)) != pointer(frozen)
        with pytest.raises(BufferError, match="read-only"):
            to_jax(frozen, copy=False)


@pytest.mark.parametrize("dtype", [gt.int64, gt.uint64, gt.float64, gt.complex128], ids=str)
def test_to_jax_refuses_to_narrow(jax, dtype):
    with jax.enable_x64(False), pytest.raises(TypeError, match=f"narrow {dtype}.*x64"):
        to_jax(gt.asarray(sample(dtype)))


# Both.


@pytest.mark.parametrize("convert", [to_torch, to_jax])
def test_only_untracked_tensors_are_handed_over(convert):
    pytest.importorskip(convert.__name__.removeprefix("to_"))
    with pytest.raises(TypeError, match="expected a Tensor"):
        convert(np.ones(2))
    with pytest.raises(TypeError, match="gradient would be lost"):
        gt.grad(convert)(gt.ones(2))


@pytest.mark.parametrize(("convert", "library"), [(to_torch, "torch"), (to_jax, "jax")])
def test_a_peer_that_sees_no_gpu_is_named(simulator, convert, library):
    pytest.importorskip(library)
    with pytest.raises(gt.DeviceError, match=f"(?i){library} sees no GPU"):
        convert(gt.ones(2))


def test_asarray_puts_a_peers_host_data_on_the_default_device(device):
    jax, place = jax_on("cpu")
    for source in (torch_on("cpu").ones(2), jax.device_put(np.ones(2, np.float32), place)):
        assert (gt.asarray(source).device, gt.from_dlpack(source).device) == (device, "cpu")


def test_the_peers_are_not_imported_unasked():
    done = python(
        "import sys, numpy, gputensor as gt, gputensor.interop\n"
        "gt.from_dlpack(numpy.from_dlpack(gt.from_dlpack(numpy.ones(2))))\n"
        "print({'torch', 'jax', 'cupy'} & set(sys.modules))"
    )
    assert done.stdout == "set()\n", done.stderr


def test_the_interpreter_exits_cleanly_while_peers_hold_our_memory():
    torch_on("cpu"), jax_on("cpu")
    done = python(
        "import torch, jax, gputensor as gt\n"
        "x = gt.ones(1 << 15, dtype=gt.float32)\n"
        "kept = [gt.interop.to_torch(x), gt.interop.to_jax(x)]\n"
        "kept += [*map(gt.from_dlpack, kept), gt.from_dlpack(torch.ones(2)), kept]\n",
        GPUTENSOR_DEVICE="cpu",
        JAX_PLATFORMS="cpu",
    )
    assert (done.returncode, done.stderr) == (0, "")


# Streams, on real hardware.


def late_torch_fill(torch, t, value):
    torch.cuda._sleep(100_000_000)  # cycles, on PyTorch's current stream
    t.fill_(value)


@pytest.mark.parametrize("ours", ["default", "side", "per-thread"])
@pytest.mark.parametrize("theirs", ["default", "side"])
def test_torch_and_we_wait_for_each_other(cuda, ours, theirs):
    torch, cupy = torch_on(cuda), native(cuda)
    stream = {"default": cupy.cuda.Stream.null, "side": new_stream(), "per-thread": cupy.cuda.Stream.ptds}[ours]
    x = settled(0)
    with torch.cuda.stream(torch.cuda.Stream() if theirs == "side" else torch.cuda.default_stream()):
        with late(stream):
            x[...] = 7.0
        t = to_torch(x)
        assert t.tolist() == [7] * 8
        late_torch_fill(torch, t, 9)
        with gt.Context(stream=stream):
            assert_same(gt.from_dlpack(t), np.full(8, 9.0))


def test_a_torch_stream_may_be_the_contexts(cuda):
    torch = torch_on(cuda)
    x, stream = settled(0), torch.cuda.Stream()
    t = to_torch(x)
    with torch.cuda.stream(stream):
        late_torch_fill(torch, t, 9)
    with gt.Context(stream=stream):
        assert x.__cuda_array_interface__["stream"] == stream.cuda_stream
        assert_same(x + 1, np.full(8, 10.0))


def test_memory_that_torch_dropped_is_not_reused_under_its_queued_work(cuda):
    torch = torch_on(cuda)
    with torch.cuda.stream(torch.cuda.Stream()):
        t = to_torch(settled(7))
        t.clone()  # loads the kernel, which may wait for the device
        torch.cuda._sleep(100_000_000)
        read = t.clone()
        del t
        assert_same(gt.zeros(8), np.zeros(8))
        assert read.tolist() == [7] * 8


def test_torch_tensors_on_a_second_gpu_stay_there(two_gpus):
    torch = torch_on(two_gpus[1])
    t = torch.ones(2, dtype=torch.float64, device="cuda:1")
    x = gt.from_dlpack(t)
    assert (x.device, pointer(x), str(to_torch(x).device)) == ("cuda:1", pointer(t), "cuda:1")


def test_pinned_torch_tensors_are_on_the_cpu(cuda):
    t = torch_on(cuda).ones(2).pin_memory()
    for x in (gt.from_dlpack(t), gt.from_dlpack(Wrapped(t))):
        assert (x.device, pointer(x)) == ("cpu", pointer(t))


def test_torch_reads_the_cuda_array_interface(cuda):
    torch = torch_on(cuda)
    x = settled(3)
    described = type("Described", (), {"__cuda_array_interface__": x.__cuda_array_interface__})()
    t = torch.as_tensor(described, device="cuda")
    assert (pointer(t), t.tolist()) == (pointer(x), [3] * 8)


def test_jax_and_we_wait_for_each_other(cuda):
    jax, place = jax_on(cuda)
    x = gt.zeros((1024, 1024), dtype=gt.float32)
    x[...] = 0.0  # loads the kernel, which may wait for the device
    # Averaging leaves a constant matrix as it is, and keeps JAX's stream busy.
    slowly = jax.jit(lambda a: jax.lax.fori_loop(0, 200, lambda _, b: b @ jax.numpy.full_like(b, 1 / 1024), a) + 1)
    slowly(jax.device_put(np.zeros(x.shape, np.float32), place)).block_until_ready()
    with late(new_stream()):
        x[...] = 7.0
    result = slowly(to_jax(x, copy=False))
    with gt.Context(stream=new_stream()):
        assert_same(gt.from_dlpack(result), np.full(x.shape, 8, np.float32))
