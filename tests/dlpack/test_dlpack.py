"""The DLPack contract, against NumPy on the CPU and CuPy on a GPU."""

import gc
import threading
import weakref

import numpy as np
import pytest

import gputensor as gt

from .. import exchange
from ..exchange import IS_COPIED, READ_ONLY, Old, Wrapped, fields, host, name_of, native, numbers, pointer, sample
from ..support import DTYPES, assert_same, python

V1 = {"max_version": (1, 0)}
LAYOUTS = {
    "whole": lambda x: x,
    "columns": lambda x: x[:, :2],
    "offset": lambda x: x[1:, 1:],
    "gapped": lambda x: x[::2, ::3],
    "transposed": lambda x: x.T,
    "new axis": lambda x: x[:, None, 1],
    "0-d": lambda x: x[1, 2, ...],
}
layouts = pytest.mark.parametrize("view", LAYOUTS.values(), ids=LAYOUTS)


def twelve():
    return np.arange(1.0, 13).reshape(3, 4)


def read_only(device):
    capsule = gt.to_dlpack(gt.asarray(twelve(), device=device), **V1)
    fields(capsule).flags = READ_ONLY
    return gt.from_dlpack(capsule)


def overwrite(array, values):
    array.set(values) if hasattr(array, "set") else np.copyto(array, values)


def test_the_device_is_reported(device):
    assert gt.zeros(2).__dlpack_device__() == ((1, 0) if device == "cpu" else (2, 0))


@pytest.mark.parametrize(
    ("version", "name"),
    [(None, b"dltensor"), ((0, 8), b"dltensor"), ((1, 0), b"dltensor_versioned"), ((7, 2), b"dltensor_versioned")],
)
def test_max_version_chooses_the_capsule(device, version, name):
    x = gt.asarray(twelve())[:, 1::2]
    for capsule in (x.__dlpack__(max_version=version), gt.to_dlpack(x, max_version=version)):
        managed = fields(capsule)
        assert name_of(capsule) == name
        assert (managed.data + managed.byte_offset, managed.ndim) == (pointer(x), 2)
        assert (managed.device_type, managed.device_id) == x.__dlpack_device__()
        assert (numbers(managed.shape, 2), numbers(managed.strides, 2)) == ((3, 2), (4, 2))
        assert name == b"dltensor" or (managed.major, managed.flags) == (1, 0)
        y = gt.from_dlpack(capsule)
        assert (pointer(y), name_of(capsule)) == (pointer(x), b"used_" + name)
        assert_same(y, twelve()[:, 1::2])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_has_its_code(device, dtype):
    managed = fields(gt.to_dlpack(gt.asarray(sample(dtype))))
    code = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}[dtype.name.rstrip("0123456789")]
    assert (managed.code, managed.bits, managed.lanes) == (code, 8 * dtype.itemsize, 1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_imported_without_a_copy(device, dtype):
    source = native(device).asarray(sample(dtype))
    x = gt.from_dlpack(source, copy=False)
    assert (x.device, pointer(x)) == (device, pointer(source))
    assert_same(x, sample(dtype))
    overwrite(source, sample(dtype)[::-1].copy())
    assert_same(x, sample(dtype)[::-1])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_exported_without_a_copy(device, dtype):
    x = gt.asarray(sample(dtype))
    # NumPy's own from_dlpack has no bfloat16.
    theirs = np.asarray(x) if device == "cpu" and dtype == gt.bfloat16 else native(device).from_dlpack(x, copy=False)
    assert (pointer(theirs), theirs.dtype, theirs.shape) == (pointer(x), dtype, x.shape)
    overwrite(theirs, sample(dtype)[::-1].copy())
    assert_same(x, sample(dtype)[::-1])


@pytest.mark.kernels
@pytest.mark.parametrize("view", [*LAYOUTS.values(), lambda x: x[::-1, ::-2]], ids=[*LAYOUTS, "reversed"])
def test_an_import_keeps_strides_and_writes_through(device, view):
    expected, source = twelve(), native(device).asarray(twelve())
    x = gt.from_dlpack(view(source), copy=False)
    assert pointer(x) == pointer(view(source))
    assert_same(x, view(expected))
    x[...] = view(expected)[...] = -1.0
    np.testing.assert_array_equal(host(source), expected)


@layouts
def test_an_export_keeps_strides(device, view):
    x = gt.asarray(twelve())
    theirs = native(device).from_dlpack(view(x), copy=False)
    assert (pointer(theirs), theirs.shape) == (pointer(view(x)), view(twelve()).shape)
    x[...] = gt.asarray(-twelve())
    assert_same(gt.from_dlpack(theirs), view(-twelve()))


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0, 4)])
def test_empty_tensors_cross(device, shape):
    xp = native(device)
    assert_same(gt.from_dlpack(xp.empty(shape, np.int16), copy=False), np.empty(shape, np.int16))
    theirs = xp.from_dlpack(gt.empty(shape, dtype=gt.int16)[::-1], copy=False)
    assert (theirs.shape, theirs.dtype) == (shape, np.int16)


@pytest.mark.parametrize("options", [{}, V1, {**V1, "copy": True}], ids=["legacy", "versioned", "copied"])
def test_an_empty_tensor_is_exported_with_a_null_pointer(device, options):
    for x in (gt.empty((0, 3)), gt.asarray(twelve())[1:, 2:2]):
        managed = fields(x.__dlpack__(**options))
        assert (managed.data, managed.byte_offset, numbers(managed.shape, 2)) == (0, 0, x.shape)
        assert_same(gt.from_dlpack(managed.capsule), np.empty(x.shape))


def test_numpy_can_write_to_what_it_imports():
    x = gt.zeros(3, device="cpu")
    np.from_dlpack(x)[1] = 4
    assert x.tolist() == [0, 4, 0]


def test_negative_strides_leave_as_a_compact_copy(device):
    x = gt.asarray(twelve())[::-1]
    managed = fields(x.__dlpack__(**V1))
    assert (managed.flags, numbers(managed.strides, 2)) == (IS_COPIED, (4, 1))
    np.testing.assert_array_equal(host(native(device).from_dlpack(x)), twelve()[::-1])
    with pytest.raises(BufferError, match="negative strides") as caught:
        x.__dlpack__(copy=False)
    assert isinstance(caught.value, ValueError)


def test_the_stride_of_an_axis_of_one_is_no_obstacle(device):
    x = gt.asarray(twelve())[:1][::-1]
    managed = fields(x.__dlpack__(**V1, copy=False))
    assert (managed.data, numbers(managed.strides, 2)) == (pointer(x), (4, 1))


@pytest.mark.parametrize("dtype", [gt.float64, gt.bfloat16], ids=str)
def test_strides_that_are_not_whole_elements_need_a_copy(dtype):
    records = np.zeros(3, [("value", dtype), ("tag", np.int8)])
    values = records["value"]
    values[:] = [1, 2, 3]
    assert fields(gt.asarray(values).__dlpack__(**V1)).flags == IS_COPIED
    for x in (gt.from_dlpack(values), gt.from_dlpack(values, copy=True), gt.from_dlpack(Wrapped(gt.asarray(values)))):
        assert_same(x, values)
    for refused in (values, Wrapped(gt.asarray(values))):
        with pytest.raises(BufferError):
            gt.from_dlpack(refused, copy=False)


def test_misaligned_host_memory_is_shared_and_computed_on():
    source = np.zeros(8 * 70_000 + 1, np.uint8)[1:].view(np.float64)
    source[:] = np.arange(source.size) - 9
    x = gt.from_dlpack(source, copy=False)
    assert_same(gt.relu(x), np.maximum(source, 0))
    x += 1
    assert source[0] == -8


def test_copy_true_always_copies_on_export(device):
    for x in (gt.asarray(twelve()), read_only(device)):
        capsule = x.__dlpack__(**V1, copy=True)
        assert fields(capsule).flags == IS_COPIED and fields(capsule).data != pointer(x)
        assert_same(gt.from_dlpack(capsule), twelve())


def test_copy_true_always_gives_a_writable_copy_on_import(device):
    source = native(device).asarray(twelve())
    ours = gt.from_dlpack(source)
    for offered in (source, Old(source), ours, source.__dlpack__(), Wrapped(read_only(device))):
        x = gt.from_dlpack(offered, copy=True)
        assert_same(x, twelve())
        x[...] = 0.0
        np.testing.assert_array_equal(host(source), twelve())


def test_a_copy_that_the_producer_made_is_refused_by_copy_false():
    with pytest.raises(BufferError, match="producer made a copy"):
        gt.from_dlpack(gt.to_dlpack(gt.ones(2), **V1, copy=True), copy=False)


def test_read_only_status_crosses_both_ways(device):
    x = read_only(device)
    managed = fields(x[1:].__dlpack__(**V1, copy=False))
    assert (managed.flags, managed.data) == (READ_ONLY, pointer(x[1:]))
    for y in (x, x[0], gt.from_dlpack(x), gt.from_dlpack(Wrapped(x))):
        with pytest.raises(ValueError, match="read-only"):
            y[...] = 0.0


def test_numpy_agrees_on_what_is_read_only():
    for dtype in (gt.float64, gt.bfloat16):
        source = sample(dtype)
        source.flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            gt.from_dlpack(source)[0] = 1
    assert not np.from_dlpack(read_only("cpu")).flags.writeable


def test_read_only_data_is_copied_for_a_legacy_consumer(device):
    x = read_only(device)
    assert fields(x.__dlpack__()).data != pointer(x)
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)


def test_broadcast_memory_is_read_only_on_both_sides(device):
    xp = native(device)
    x = gt.from_dlpack(xp.broadcast_to(xp.asarray([1.0]), (2, 3)))
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    managed = fields(gt.broadcast_to(gt.ones(3), (2, 3)).__dlpack__(**V1, copy=False))
    assert (managed.flags, numbers(managed.strides, 2)) == (READ_ONLY, (0, 1))


def test_a_legacy_producer_is_read_only_and_may_leave_as_it_came(device):
    source = native(device).asarray(twelve())
    x = gt.from_dlpack(Old(source), copy=False)
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 0.0
    assert fields(x[1:].__dlpack__(copy=False)).data == pointer(source[1:])
    assert fields(x.__dlpack__(**V1)).flags == READ_ONLY


def test_a_bare_legacy_capsule_is_writable_and_used_once(device):
    source = native(device).asarray(twelve())
    capsule = source.__dlpack__()
    gt.from_dlpack(capsule)[...] = 5.0
    assert (host(source) == 5).all()
    with pytest.raises(ValueError, match="used already"):
        gt.from_dlpack(capsule)


def test_a_tensor_imported_from_a_tensor_is_a_tracked_view(device):
    def f(x):
        y = x * 1.0
        gt.from_dlpack(y)[0] = 0.0
        return gt.sum(y)

    assert_same(gt.grad(f)(gt.ones(3)), [0.0, 1, 1])


def test_a_tensor_under_grad_cannot_leave(device):
    with pytest.raises(TypeError, match="gradient would be lost"):
        gt.grad(lambda x: gt.sum(gt.from_dlpack(native(device).from_dlpack(x))))(gt.ones(3))


def test_the_producer_is_told_the_stream_only_on_a_gpu(device):
    producer = Wrapped(gt.ones(2))
    gt.from_dlpack(producer)
    (request,) = producer.requests
    assert request.get("stream") == (None if device == "cpu" else 1)
    assert request["max_version"][0] == 1


@pytest.mark.parametrize("stream", [-1, 0, 1, 2])
def test_the_cpu_takes_no_stream(stream):
    with pytest.raises(ValueError, match="no streams"):
        gt.ones(2).__dlpack__(stream=stream)


@pytest.mark.parametrize(("stream", "error"), [(0, ValueError), (-2, ValueError), (1.0, TypeError), (True, TypeError)])
def test_a_gpu_refuses_bad_streams(cuda, stream, error):
    with pytest.raises(error, match="stream"):
        gt.ones(2).__dlpack__(stream=stream)


@pytest.mark.parametrize("wanted", [(4, 0), (1, 1), (2, -1), (2, 99), (13, 0)])
def test_an_unknown_destination_is_a_buffer_error(device, wanted):
    with pytest.raises(BufferError):
        gt.ones(2).__dlpack__(dl_device=wanted)


def test_its_own_device_as_the_destination_shares(device):
    x = gt.ones(2)
    assert fields(x.__dlpack__(dl_device=x.__dlpack_device__(), copy=False)).data == pointer(x)


def test_gpu_data_is_exported_to_the_host_and_back(cuda):
    x = gt.asarray(twelve())
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), twelve())
    for source, wanted in [(x, (1, 0)), (x.to_device("cpu"), (2, 0))]:
        managed = fields(source.__dlpack__(**V1, dl_device=wanted))
        assert (managed.flags, managed.device_type, managed.device_id) == (IS_COPIED, *wanted)
        assert_same(gt.from_dlpack(managed.capsule), twelve())
        with pytest.raises(BufferError, match="without a copy"):
            source.__dlpack__(dl_device=wanted, copy=False)


def test_from_dlpack_keeps_the_device_unless_told(cuda):
    on_host, on_gpu = twelve(), native(cuda).asarray(twelve())
    assert gt.from_dlpack(on_host).device == "cpu"
    for source, target in [(on_host, cuda), (on_gpu, "cpu")]:
        x = gt.from_dlpack(source, device=target)
        assert x.device == target
        assert_same(x, twelve())
        with pytest.raises(ValueError, match="needs a copy"):
            gt.from_dlpack(source, device=target, copy=False)


def test_the_producer_brings_data_to_the_host_from_a_device_that_we_lack():
    class Elsewhere(Wrapped):
        def __dlpack_device__(self):
            return 10, 0

    producer = Elsewhere(twelve())
    with pytest.raises(BufferError, match="device type 10"):
        gt.from_dlpack(producer)
    assert_same(gt.from_dlpack(producer, device="cpu"), twelve())
    assert [request["dl_device"] for request in producer.requests] == [(1, 0)]


def test_a_second_gpu_is_kept(two_gpus):
    cupy = native(two_gpus[1])
    with cupy.cuda.Device(1):
        source = cupy.asarray(twelve())
    x = gt.from_dlpack(source)
    back = cupy.from_dlpack(x)
    assert (x.device, x.__dlpack_device__(), back.device.id, pointer(back)) == ("cuda:1", (2, 1), 1, pointer(source))
    assert_same(x + 1, twelve() + 1)
    assert gt.from_dlpack(x.__dlpack__(dl_device=(2, 0))).device == "cuda:0"


def test_managed_memory_is_imported_on_its_gpu(cuda):
    cupy = native(cuda)
    source = cupy.ndarray((3, 4), np.float64, cupy.cuda.malloc_managed(96))
    source.set(twelve())
    assert source.__dlpack_device__()[0] == exchange.MANAGED
    for x in (gt.from_dlpack(source), gt.from_dlpack(source.__dlpack__())):
        assert (x.device, pointer(x)) == (cuda, pointer(source))
        assert_same(x + 1, twelve() + 1)


def test_pinned_memory_is_imported_on_the_cpu_with_no_stream(cuda):
    class Pinned(Wrapped):
        def __dlpack__(self, **options):
            capsule = super().__dlpack__(**options)
            fields(capsule).device_type = exchange.PINNED
            return capsule

        def __dlpack_device__(self):
            return exchange.PINNED, 0

    producer = Pinned(np.frombuffer(native(cuda).cuda.alloc_pinned_memory(64), np.float64, 8))
    x = gt.from_dlpack(producer)
    assert (x.device, pointer(x)) == ("cpu", pointer(producer.array))
    assert "stream" not in producer.requests[0]


def test_what_is_no_array_is_refused():
    with pytest.raises(AttributeError, match="list has no __dlpack__"):
        gt.from_dlpack([1, 2])
    with pytest.raises(TypeError, match="expected a Tensor"):
        gt.to_dlpack(twelve())
    with pytest.raises(BufferError):
        gt.from_dlpack(np.array(["a"]))


# Ownership.


def watched(device):
    """A tensor over memory of NumPy or CuPy, and a reference that is dead once that memory has been let go."""
    source = native(device).asarray(twelve())
    return gt.from_dlpack(source), weakref.ref(source)


def is_freed(reference):
    gt.synchronize()  # a GPU's memory is kept while queued work may use it
    return reference() is None


@pytest.mark.kernels
def test_the_source_lives_until_the_last_view_dies(device):
    x, source = watched(device)
    view = x[1:].T
    del x
    assert not is_freed(source)
    assert_same(view, twelve()[1:].T)
    del view
    assert is_freed(source)


@pytest.mark.kernels
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_an_export_lives_with_its_capsule_or_its_consumer(device, version):
    x, source = watched(device)
    capsule, theirs = x.__dlpack__(max_version=version), native(device).from_dlpack(x)[1:]
    del x
    np.testing.assert_array_equal(host(theirs), twelve()[1:])
    del theirs
    assert not is_freed(source)
    del capsule
    assert is_freed(source)


def test_a_cycle_that_holds_an_import_is_collected(device):
    x, source = watched(device)
    cycle = [x]
    cycle.append(cycle)
    del x, cycle
    gc.collect()
    assert is_freed(source)


HOLDERS = {
    "import": lambda x: x,
    "capsule": gt.to_dlpack,
    "consumer": lambda x: native(x.device).from_dlpack(x),
    "round trip": lambda x: gt.from_dlpack(native(x.device).from_dlpack(x)),
}
holders = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)


@pytest.mark.kernels
@holders
def test_another_thread_may_drop_the_last_reference(device, hold):
    x, source = watched(device)
    box = [hold(x)]
    del x
    thread = threading.Thread(target=box.clear)
    thread.start()
    thread.join()
    assert is_freed(source)


@holders
def test_an_exception_survives_a_deleter_that_runs_as_it_unwinds(device, hold):
    x, source = watched(device)
    box = [hold(x)]
    del x
    with pytest.raises(ZeroDivisionError):
        print(box.pop(), 1 / 0)  # only the interpreter's stack holds it
    assert is_freed(source)


def test_the_interpreter_exits_cleanly_with_exchanges_alive(device):
    done = python(f"""
import builtins, threading
import gputensor as gt, {native(device).__name__} as xp
x = gt.ones(1 << 14, device="{device}")
kept = [gt.to_dlpack(x), gt.to_dlpack(x, max_version=(1, 0)), xp.from_dlpack(x), gt.from_dlpack(xp.empty(3))]
kept += [gt.from_dlpack(kept[2]), kept]
builtins.late = gt.from_dlpack(xp.from_dlpack(x + 1))
threading.Thread(target=lambda held: threading.Event().wait(), args=(xp.from_dlpack(x),), daemon=True).start()
""")
    assert (done.returncode, done.stderr) == (0, "")
