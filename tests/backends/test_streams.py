"""The order between streams. Each test gives a wrong value on the simulator, every time, if its wait is missing."""

import gc
import struct
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import gputensor as gt

from ..exchange import SPIN, Wrapped, delay, late, native, new_stream, pointer, settled
from ..support import assert_same

kernels = pytest.mark.kernels


@pytest.fixture
def cupy(cuda):
    return native(cuda)


def assert_all(x, value):
    assert_same(x, np.full(x.shape, float(value)))


def stream_of_ops():
    return gt.empty(1).__cuda_array_interface__["stream"]


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def queue_copy(cupy, array, stream):
    """Another library's late read, into new memory."""
    with delay(stream):
        result = cupy.empty_like(array)
        result.data.copy_from_device_async(array.data, array.nbytes, stream)
    return result


def queue_zeroing(array, stream):
    """Another library's late write."""
    array.data.memset_async(0, array.nbytes, delay(stream))


def provoke_reuse():
    """Overwrites whatever the pool would hand out next."""
    taken = [gt.full(8, -1.0) for _ in range(4)]
    for x in taken:
        assert_all(x, -1)
    return taken


@pytest.mark.parametrize("architecture", [75, 90])
def test_the_delay_is_still_a_loop_in_machine_code(cupy, architecture):
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(SPIN, "spin.cu", [], [])
    nvrtc.compileProgram(program, [f"-arch=sm_{architecture}"])
    elf = nvrtc.getCUBIN(program)
    nvrtc.destroyProgram(program)
    table, count = struct.unpack_from("<Q12xH", elf, 40)
    sections = struct.iter_unpack("<8xQ8xQQ24x", elf[table : table + 64 * count])
    [code] = [elf[start : start + size] for flags, start, size in sections if flags & 4]  # the executable one
    # An instruction has 16 bytes, and starts with 12 bits of opcode and 4 of predicate, of which 7 is "always".
    heads = [head for (head,) in struct.iter_unpack("<H14x", code)]
    clock_reads = [place for place, head in enumerate(heads) if head & 0xFFF == 0x805]  # CS2R
    branches = [place for place, head in enumerate(heads) if head & 0xFFF == 0x947 and head >> 12 != 7]  # BRA
    assert len(clock_reads) >= 2 and branches and branches[-1] > clock_reads[-1]


# Which stream.

FORMS = {
    "cupy": lambda stream: stream,
    "handle": lambda stream: stream.ptr,
    "protocol": lambda stream: SimpleNamespace(__cuda_stream__=stream.__cuda_stream__),
    "like pytorch": lambda stream: SimpleNamespace(cuda_stream=stream.ptr, device_index=0),
}


@kernels
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_ops_run_on_the_contexts_stream(cupy, form):
    x, stream = settled(0), new_stream()
    unordered = cupy.from_dlpack(x)
    delay(stream)
    with gt.Context(stream=form(stream)):
        x[...] = 7.0
        assert stream_of_ops() == stream.ptr
        assert cupy.cuda.get_current_stream().ptr == 0
    assert unordered.get(stream=stream).tolist() == [7] * 8
    assert stream_of_ops() == 1
    del x, unordered  # a raw handle must outlive them


def test_the_default_streams_go_by_their_numbers(cupy):
    for given, number in [(0, 1), (1, 1), (2, 2), (cupy.cuda.Stream.null, 1), (cupy.cuda.Stream.ptds, 2)]:
        with new_stream(), gt.Context(stream=given):
            assert stream_of_ops() == number


def test_cupys_stream_is_used_unless_the_context_has_one(cupy):
    theirs, outer, inner = new_stream(), new_stream(), new_stream()
    with theirs:
        assert stream_of_ops() == theirs.ptr
        with gt.Context(stream=outer):
            with gt.Context(stream=inner):
                assert stream_of_ops() == inner.ptr
            with gt.Context(threads=1):
                assert stream_of_ops() == outer.ptr
        assert stream_of_ops() == theirs.ptr


def test_a_stream_that_cupy_was_told_to_use_stays_current(cupy):
    theirs = new_stream().use()
    try:
        with gt.Context(stream=new_stream()):
            gt.ones(8)
        assert cupy.cuda.get_current_stream() is theirs
    finally:
        cupy.cuda.Stream.null.use()


def test_a_stream_serves_only_its_own_gpu(two_gpus, cupy):
    with cupy.cuda.Device(1):
        stream = new_stream()
    with gt.Context(stream=stream):
        assert stream_of_ops() == 1
        with gt.Context("cuda:1"):
            assert stream_of_ops() == stream.ptr
    with gt.Context("cuda:1", stream=stream.ptr):
        assert_all(gt.ones(8) + 1, 2)
    with pytest.raises(ValueError, match="belongs to cuda:1, not to cuda:0"):
        gt.Context("cuda:0", stream=stream)


@pytest.mark.parametrize(("stream", "error"), [("1", TypeError), (True, TypeError), (1.0, TypeError), (-1, ValueError)])
def test_what_is_no_stream_is_refused(cuda, stream, error):
    with pytest.raises(error, match="Context"):
        gt.Context(stream=stream)


def test_nothing_but_a_read_waits_for_the_gpu(simulator, cupy):
    x, source = settled(1), cupy.asarray(np.ones(8))
    with simulator.count() as counted:
        with late(new_stream()):
            y = x + gt.asarray(np.ones(8)) + gt.from_dlpack(source)
        with gt.Context(stream=new_stream()):
            y[...] = y + 1
        with new_stream():
            cupy.from_dlpack(y)
        del y
    assert counted.syncs == 0


# Reads and writes.

READS = {
    "download": lambda x: x,
    "elementwise": lambda x: x + 0.0,
    "view": lambda x: x[::2],
    "reduction": lambda x: gt.max(x),
    "library": lambda x: x.reshape(2, 4) @ gt.asarray(np.eye(4)),
    "gather": lambda x: x[[1, 0]],
}


@kernels
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_waits_for_a_write(cuda, read):
    x = settled(0)
    read(x).numpy()  # compiles, which on hardware would outlast the delay
    with late(new_stream()):
        x[...] = 7.0
    with gt.Context(stream=new_stream()):
        assert_all(read(x), 7)


@kernels
def test_a_read_waits_for_an_upload_whose_source_may_change_at_once(cuda):
    source = np.full(8, 7.0)
    with late(new_stream()):
        x = gt.asarray(source)
    source[:] = 0
    gt.asarray(source)  # would take the same staging memory
    assert_all(x, 7)


WRITES = {
    "assign": lambda x: x.__setitem__(..., 7.0),
    "in place": lambda x: x.__iadd__(6.0),
    "through a view": lambda x: x.reshape(2, 4).__setitem__(..., 7.0),
    "scatter": lambda x: x.__setitem__(list(range(8)), 7.0),
}


@kernels
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_waits_for_every_read(cuda, write):
    write(gt.ones(8))
    x, reads = settled(1), []
    for _ in range(2):
        with late(new_stream()):
            reads.append(x + 0.0)
    with gt.Context(stream=new_stream()):
        write(x)
        assert_all(x, 7)
    for read in reads:
        assert_all(read, 1)


@kernels
def test_the_last_write_wins(cuda):
    x = settled(0)
    with late(new_stream()):
        x[...] = 1.0
    with gt.Context(stream=new_stream()):
        x[...] = 2.0
        assert_all(x, 2)
    gt.synchronize()
    assert_all(x, 2)


@kernels
def test_a_stream_that_has_read_waits_again_after_a_new_write(cuda):
    x = settled(0)
    for value in (1.0, 2.0):
        with late(new_stream()):
            x[...] = value
        assert_all(x, value)


def test_readers_do_not_wait_for_each_other(simulator):
    x, first = settled(1), new_stream()
    with late(first):
        kept = x + 0.0
    with gt.Context(stream=new_stream()):
        assert_all(x + 0.0, 1)
    assert not first.done
    assert_all(kept, 1)


@kernels
def test_a_gradient_may_be_taken_on_another_stream_than_its_value(cuda):
    with late(new_stream()):
        _, pullback = gt.vjp(lambda x: x * x, gt.full(8, 3.0))
    assert_all(pullback(gt.ones(8))[0], 6)


@kernels
def test_per_thread_streams_are_told_apart(cupy):
    """Also from that of a dead thread, whose identifier the next one tends to get."""
    x = settled(0)

    def write():
        with gt.Context(x.device), late(cupy.cuda.Stream.ptds):
            x[...] = x + 7.0

    def read():
        with gt.Context(x.device, stream=2):
            return x.tolist()

    for turn in range(1, 9):
        in_thread(write)
        assert (in_thread(read) if turn > 1 else read()) == [7 * turn] * 8


# Exchange.


@kernels
@pytest.mark.parametrize("consumer", ["side", "legacy", "per-thread"])
@pytest.mark.parametrize("ours_too", [False, True])
def test_an_export_follows_the_stream_that_wrote(cupy, consumer, ours_too):
    x = settled(0)
    with late(new_stream()):
        x[...] = 7.0
    stream = {"side": new_stream(), "legacy": cupy.cuda.Stream.null, "per-thread": cupy.cuda.Stream.ptds}[consumer]
    with stream, gt.Context(stream=stream if ours_too else new_stream()):
        assert cupy.from_dlpack(x).get().tolist() == [7] * 8


@kernels
def test_an_export_with_no_stream_is_for_the_default_one(cupy):
    x = settled(0)
    with late(new_stream()):
        x[...] = 7.0
        capsule = gt.to_dlpack(x)
    assert_all(gt.from_dlpack(capsule), 7)


def test_an_export_to_stream_minus_one_is_not_ordered(simulator):
    x = settled(0)
    with late(new_stream()):
        x[...] = 7.0
    assert_all(gt.from_dlpack(gt.to_dlpack(x, stream=-1)), 0)


@kernels
def test_a_copy_made_for_export_is_ordered_too(cupy):
    with late(new_stream()), new_stream():
        assert cupy.from_dlpack(gt.full(8, 7.0)[::-1]).get().tolist() == [7] * 8


@kernels
@pytest.mark.parametrize("legacy", [False, True])
def test_a_consumers_write_waits_for_our_reads(cupy, legacy):
    x = settled(7)
    with late(new_stream()):
        read = x + 0.0
    with cupy.cuda.Stream.null if legacy else new_stream() as stream, gt.Context(stream=new_stream()):
        theirs = cupy.from_dlpack(x)
        theirs.data.memset_async(0, theirs.nbytes, stream)
        stream.synchronize()
    assert_all(read, 7)


@kernels
@pytest.mark.parametrize("reader", ["the same", "another"])
def test_an_import_follows_the_producers_stream(cupy, reader):
    source, ours = cupy.asarray(np.ones(8)), new_stream()
    gt.synchronize()
    with new_stream() as theirs, gt.Context(stream=ours):
        queue_zeroing(source, theirs)
        producer = Wrapped(source)
        x = gt.from_dlpack(producer)
    assert producer.requests[0]["stream"] == ours.ptr
    with gt.Context(stream=ours if reader == "the same" else new_stream()):
        assert_all(x, 0)


@kernels
def test_an_import_follows_the_producers_stream_on_a_gpu_that_is_not_current(two_gpus, cupy):
    with cupy.cuda.Device(1):
        source, ours = cupy.asarray(np.ones(8)), new_stream()
        cupy.cuda.Device(1).synchronize()
        queue_zeroing(source, cupy.cuda.Stream.null)
    with gt.Context(stream=ours):
        assert_all(gt.from_dlpack(source), 0)
    assert cupy.cuda.runtime.getDevice() == 0


# The reuse of memory. Without CuPy's pool, in the simulator's strict mode, an early release is a use after free.


def test_memory_is_reused_at_once_on_its_own_stream(simulator):
    with gt.Context(stream=new_stream()):
        first = pointer(gt.ones(8))
        assert pointer(gt.ones(8)) == first


@kernels
@pytest.mark.parametrize("use", ["read", "write"])
def test_memory_is_not_reused_while_another_stream_uses_it(cuda, use):
    with gt.Context(stream=new_stream()):
        x = settled(7)
        with late(new_stream()):
            read = x + 0.0
            if use == "write":
                x[...] = 9.0
        del x
        fresh = [gt.zeros(8) for _ in range(4)]
        for each in fresh:
            assert_all(each, 0)
    gt.synchronize()
    assert_all(read, 7)
    for each in fresh:
        assert_all(each, 0)


@kernels
@pytest.mark.parametrize("consumer", ["unknown", "legacy", "the context's", "an earlier reader"])
def test_memory_is_not_reused_under_a_consumers_queued_work(cupy, consumer):
    stream = cupy.cuda.Stream.null if consumer == "legacy" else new_stream()
    with gt.Context(stream=new_stream()):
        x = settled(0)
        if consumer == "an earlier reader":
            with gt.Context(stream=stream):
                x.numpy()
        with stream, gt.Context(stream=stream if consumer == "the context's" else None):
            theirs = cupy.from_dlpack(x)
        x[...] = 7.0  # after which the consumer's stream is no longer among those that a write must wait for
        gt.synchronize()
        read = queue_copy(cupy, theirs, stream)
        del x, theirs
        provoke_reuse()
    assert read.get(stream=stream).tolist() == [7] * 8


@kernels
def test_a_consumer_may_destroy_its_stream(cuda):
    x, stream = settled(7), new_stream()
    capsule = gt.to_dlpack(x, stream=stream.ptr)
    del stream
    x[...] = 8.0
    assert_all(x, 8)
    del x, capsule
    provoke_reuse()


@kernels
def test_a_producer_does_not_get_its_memory_back_under_our_queued_work(cupy):
    with new_stream() as theirs:
        x = gt.from_dlpack(cupy.asarray(np.full(8, 7.0)))
        gt.synchronize()
        with late(new_stream()):
            read = x + 0.0
        del x
        for array in [cupy.empty(8) for _ in range(4)]:
            array.data.memset_async(0, array.nbytes, theirs)
        theirs.synchronize()
    assert_all(read, 7)


# Several GPUs.


@kernels
@pytest.mark.parametrize("side", [False, True])
def test_a_copy_between_gpus_waits_for_the_source(two_gpus, cupy, side):
    x = settled(0)
    with late(new_stream() if side else cupy.cuda.Stream.null):
        x[...] = 7.0
    assert_all(x.to_device("cuda:1"), 7)
    assert_all(x[::2].to_device("cuda:1"), 7)


@kernels
@pytest.mark.parametrize("then", ["write", "drop", "lend and drop"])
def test_the_source_waits_for_a_copy_between_gpus(two_gpus, cupy, then):
    with gt.Context(stream=new_stream()):
        x = settled(7)
        if then == "lend and drop":
            with new_stream():
                cupy.from_dlpack(x)
        with cupy.cuda.Device(1):
            stream = delay(new_stream())
        moved = x.to_device("cuda:1", stream=stream)
        if then == "write":
            x[...] = 0.0
            assert_all(x, 0)
        del x
        taken = provoke_reuse()
        gt.synchronize("cuda:0")
        taken += provoke_reuse()
    assert_all(moved, 7)


def test_streams_and_their_tensors_may_be_collected_together(cuda):
    import cupy

    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    with gt.Context(cuda, stream=streams[0]):
        cycle = [gt.ones(1000)]
    with gt.Context(cuda, stream=streams[1]):
        cycle += [cycle[0] + cycle[0], cycle]
    del streams, cycle
    gc.collect()  # an exception in a finaliser fails the test
    assert gt.sum(gt.ones(1000, device=cuda)) == 1000
