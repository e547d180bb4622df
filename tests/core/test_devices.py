"""Placement: naming devices, the default one, moving between them, `Context`, fork, and how tensors print."""

import asyncio
import copy
import os
import pickle
import threading

import numpy as np
import pytest

import gputensor as gt

from ..exchange import native, pointer
from ..support import assert_same, python

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def output(code, **environment):
    done = python(code, **{"GPUTENSOR_DEVICE": None} | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


# Names.


def test_a_device_is_one_object_that_equals_its_name(device):
    name = str(device)
    assert gt.Device(name) is gt.Device(device) is pickle.loads(pickle.dumps(device)) is copy.deepcopy(device) is device
    assert device == name and device != "cuda:9" and {name: 1}[device] == 1
    assert repr(device) == f"Device('{name}')"
    assert gt.zeros(1, device=name).device is device


def test_cuda_is_the_first_gpu(cuda):
    assert gt.Device("cuda") is cuda
    listed = [str(each) for each in gt.devices()]
    assert listed == ["cpu", *(f"cuda:{index}" for index in range(native(cuda).cuda.runtime.getDeviceCount()))]


@pytest.mark.parametrize("name", ["", "gpu", "CPU", "cpu:0", "cuda:", "cuda:-1", "cuda:0 ", "cuda:x"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(ValueError, match="unknown device"):
        gt.zeros(1, device=name)


def test_a_number_is_no_device():
    with pytest.raises(TypeError, match="a device is"):
        gt.Device(0)


def test_a_missing_gpu_never_falls_back():
    for ask in (gt.Device, gt.Context, gt.ones(1).to_device, gt.synchronize, lambda name: gt.ones(1, device=name)):
        with pytest.raises(gt.DeviceError, match="cuda:99"):
            ask("cuda:99")


# The default device, which a process chooses once.

CHOOSE = """
import sys, warnings
import gputensor as gt
from gputensor._backends import cuda
cuda.driver_is_present = lambda: {driver}
{before}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(gt.ones(2).device, gt.asarray([1]).device, gt.default_device(), len(gt.devices()) > 1)
print(*[warning.message for warning in caught], sep="|")
try:
    print(gt.ones(2, device="cuda").device)
except gt.DeviceError as error:
    print(error)
"""


def test_the_default_is_the_first_gpu(cuda):
    assert output(CHOOSE.format(driver=True, before="")) == ["cuda:0 cuda:0 cuda:0 True", "", "cuda:0"]


def test_with_no_driver_the_cpu_is_chosen_in_silence():
    chosen, warned, by_name = output(CHOOSE.format(driver=False, before="sys.modules['cupy'] = None"))
    assert (chosen, warned) == ("cpu cpu cpu False", "")
    assert by_name.startswith("cuda:0 cannot be used: CuPy is not installed")


def assert_one_warning(lines, *phrases):
    chosen, warned, by_name = lines
    assert chosen == "cpu cpu cpu False" and "|" not in warned
    assert "running on the CPU" in warned and "GPUTENSOR_DEVICE=cpu" in warned
    for phrase in phrases:
        assert phrase in warned and phrase in by_name


def test_a_driver_without_cupy_warns_once_with_the_cure():
    assert_one_warning(
        output(CHOOSE.format(driver=True, before="sys.modules['cupy'] = None")), "not installed", "extra"
    )


BROKEN = """
class Broken:
    def find_spec(name, *_):
        if name == "cupy":
            raise OSError("libnvrtc is missing")
sys.meta_path.insert(0, Broken)
"""


def test_a_broken_installation_warns_once_with_the_reason():
    lines = output(CHOOSE.format(driver=True, before=BROKEN))
    assert_one_warning(lines, "libnvrtc is missing", "extra")


def test_hidden_gpus_warn_once_with_the_reason(cuda):
    assert_one_warning(output(CHOOSE.format(driver=True, before=""), CUDA_VISIBLE_DEVICES=""), "CUDA_VISIBLE_DEVICES")


def test_a_full_gpu_warns_once_with_the_reason(simulator):
    lines = output(CHOOSE.format(driver=True, before=""), CUDASIM_MEMORY="1")
    assert_one_warning(lines, "cannot run a kernel", "another process")


def test_the_variable_chooses_the_cpu_without_loading_cupy():
    code = "import sys, gputensor as gt; print((gt.ones(2) + 1).device); gt.synchronize(); print('cupy' in sys.modules)"
    assert output(code, GPUTENSOR_DEVICE="cpu") == ["cpu", "False"]


def test_the_variable_chooses_a_gpu(two_gpus):
    assert output("import gputensor as gt; print(gt.ones(2).device)", GPUTENSOR_DEVICE="cuda:1") == ["cuda:1"]


@pytest.mark.parametrize("name", ["cuda", "tpu"])
def test_the_variable_never_falls_back(name):
    done = python("import sys; sys.modules['cupy'] = None; import gputensor as gt; gt.ones(2)", GPUTENSOR_DEVICE=name)
    assert f"gputensor.DeviceError: GPUTENSOR_DEVICE={name}: " in done.stderr


# Placement.


def test_host_data_goes_to_the_default_device_and_the_rest_stays(cuda):
    on_host, theirs = gt.ones(2, device="cpu"), native(cuda).asarray([1.0, 2.0])
    assert [gt.asarray(each).device for each in ([1.0], np.ones(2), 3, on_host)] == [cuda, cuda, cuda, "cpu"]
    with gt.Context("cpu"):
        assert (gt.asarray(theirs).device, pointer(gt.asarray(theirs))) == (cuda, pointer(theirs))
    assert (on_host + 1).device == gt.zeros_like(on_host).device == "cpu"


def test_host_operands_adopt_the_tensors_device(cuda):
    for home, default in [(cuda, "cpu"), ("cpu", cuda)]:
        x = gt.asarray([1.0, 2.0], device=home)
        with gt.Context(default):
            results = [x + np.ones(2), np.ones(2) + x, x + [1.0, 1.0], 1.0 + x, x[np.array([0, 1])] + 1]  # noqa: RUF005
        for result in results:
            assert result.device == home
            assert_same(result, [2.0, 3.0])


MIXES = {
    "add": lambda a, b: a + b,
    "0-d": lambda a, b: a + b[0],
    "in place": lambda a, b: a.__iadd__(b),
    "assign": lambda a, b: a.__setitem__(..., b),
    "matmul": lambda a, b: a @ b,
    "where": lambda a, b: gt.where(a > 0, a, b),
    "concat": lambda a, b: gt.concat([a, b]),
    "index": lambda a, b: a[gt.asarray([0, 1], device=b.device)],
    "list": lambda a, b: gt.asarray([a, b]),
}


@pytest.mark.parametrize("mix", MIXES.values(), ids=MIXES)
@pytest.mark.parametrize("names", [("cpu", "cuda:0"), ("cuda:0", "cpu"), ("cuda:0", "cuda:1")], ids="+".join)
def test_tensors_on_two_devices_are_an_error_that_names_both(request, cuda, names, mix):
    if "cuda:1" in names:
        request.getfixturevalue("two_gpus")
    with pytest.raises(gt.DeviceError, match="to_device") as caught:
        mix(*[gt.ones(2, device=name) for name in names])
    assert all(name in str(caught.value) for name in names)


@pytest.mark.kernels
@pytest.mark.parametrize("current", [0, 1])
def test_an_op_runs_on_its_operands_gpu_whichever_is_current(two_gpus, current):
    cupy = native(two_gpus[0])
    with cupy.cuda.Device(current):
        for gpu in two_gpus:
            x = gt.asarray([[1.0, -2.0], [3.0, 4.0]], device=gpu)
            for result, expected in [
                (gt.relu(x), [[1.0, 0], [3, 4]]),
                (x @ x, [[-5.0, -10], [15, 10]]),
                (x.sum(), 6.0),
            ]:
                assert result.device is gpu
                assert gt._backends.cuda.locate(pointer(result))[0] == result.__dlpack_device__()[1]
                assert_same(result, expected)
        with pytest.raises(ValueError):
            x @ gt.ones(3, device=gpu)
        assert cupy.cuda.runtime.getDevice() == current


@pytest.mark.kernels
@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.T[::-1], lambda x: x[:0], lambda x: x[1, 1], lambda x: x[:1, :1]]
)
def test_to_device_copies_between_all_devices(cuda, view):
    values = np.arange(6.0).reshape(2, 3)
    for source in gt.devices()[:3]:
        x = view(gt.asarray(values, device=source))
        for target in gt.devices()[:3]:
            moved = x.to_device(str(target))
            assert moved.device is target and (moved is x) == (target is source)
            assert_same(moved, view(values))


def test_a_moved_tensor_is_writable_and_a_moved_scalar_is_still_one(cuda):
    moved = gt.broadcast_to(gt.ones(2), (3, 2)).to_device("cpu")
    moved[0] = 5.0
    assert_same(moved, [[5.0, 5], [1, 1], [1, 1]])
    before = total = moved.sum().to_device(cuda)
    total += 1
    assert (before.item(), total.item()) == (14, 15)


def test_gradients_cross_devices(cuda):
    def f(x):
        for each in gt.devices()[:3]:
            x = x.to_device(each)
        return gt.sum(x * x)

    for home in ("cpu", cuda):
        x = gt.asarray([1.0, 2.0], device=home)
        first, second = gt.grad(f)(x), gt.grad(lambda x: gt.sum(gt.grad(f)(x)))(x)
        assert first.device == second.device == home
        assert_same(first, [2.0, 4.0])
        assert_same(second, [2.0, 2.0])


def test_numpy_shares_cpu_memory():
    x = gt.zeros(3)
    x.numpy()[0], np.asarray(x)[1], np.array(x)[2] = 1, 2, 3
    assert_same(x, [1.0, 2, 0])


def test_explicit_copies_of_a_gpu_tensor_are_separate(cuda):
    x = gt.zeros(3)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)
    x.numpy()[0] = np.array(x)[1] = np.asarray(x, np.float32)[2] = 1
    np.testing.assert_array_equal(np.asarray(x, np.float32), np.zeros(3, np.float32), strict=True)


# Context.


def test_contexts_nest_inherit_and_unwind(cuda):
    on_cpu = gt.Context("cpu")
    with pytest.raises(KeyError), on_cpu as entered:
        with gt.Context(cuda):
            outlives = gt.ones(2)
            with on_cpu, gt.Context(threads=1) as inner:
                assert gt.default_device() == inner.device == entered.device == "cpu"
            assert gt.default_device() is cuda
        assert gt.default_device() == "cpu"
        raise KeyError
    assert gt.default_device() is outlives.device is cuda
    assert_same(outlives + 1, [2.0, 2.0])


def test_each_thread_has_its_own_context(cuda):
    barrier, seen = threading.Barrier(2, timeout=60), {}

    def work(name):
        with gt.Context(name):
            barrier.wait()
            seen[name] = gt.ones(1).device
            barrier.wait()

    thread = threading.Thread(target=work, args=("cpu",))
    thread.start()
    work("cuda:0")
    thread.join()
    assert seen == {"cpu": "cpu", "cuda:0": "cuda:0"}


def test_each_task_has_its_own_device_and_stream(cuda):
    streams = [native(cuda).cuda.Stream() for _ in range(2)]

    async def work(device, stream):
        with gt.Context(device, stream=stream):
            await asyncio.sleep(0)
            seen = gt.ones(1).device, gt.ones(1, device=cuda).__cuda_array_interface__["stream"]
            await asyncio.sleep(0)
        return seen

    async def main():
        return await asyncio.gather(work("cpu", None), work(None, streams[0]), work(cuda, streams[1]))

    assert asyncio.run(main()) == [("cpu", 1), (cuda, streams[0].ptr), (cuda, streams[1].ptr)]


def test_threads_share_tensors(device):
    weights, wrong = gt.ones(1 << 13), []

    def work(number):
        for _ in range(20):
            if not ((weights + float(number)).numpy() == 1 + number).all():
                wrong.append(number)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []


def test_threads_bounds_the_cpu_kernels():
    code = """
import threading, gputensor as gt
for limit in (1, 3):
    with gt.Context("cpu", threads=limit), gt.Context("cpu"):
        assert gt.relu(gt.ones(1 << 21)).numpy().all()
    print(threading.active_count())
"""
    assert output(code) == ["1", "3"]


@pytest.mark.parametrize(
    ("options", "error"),
    [({"threads": 0}, ValueError), ({"threads": 1.5}, TypeError), ({"device": "cpu", "stream": 1}, ValueError)],
)
def test_bad_settings_are_refused(options, error):
    with pytest.raises(error, match="Context"):
        gt.Context(**options)


# Fork.

FORK = """
import os, signal, sys, warnings
import gputensor as gt
warnings.simplefilter("ignore", DeprecationWarning)  # Python's, about threads and fork
{parent}
if os.fork() == 0:
    signal.alarm(60)
    try:
        {child}
    except gt.DeviceError as error:
        print(error)
    gt.synchronize(), gt.empty_cache()
    with gt.Context("cpu", threads=2):
        print(gt.relu(gt.ones(1 << 21)).numpy().sum(), flush=True)
    os._exit(0)
print(os.wait()[1], (x + 1).numpy()[0])
"""


@needs_fork
def test_the_cpu_works_after_fork():
    parent = "with gt.Context('cpu', threads=2): x = gt.relu(gt.ones(1 << 21))"
    assert output(FORK.format(parent=parent, child="x += 5")) == ["2097152.0", "0 2.0"]


@needs_fork
@pytest.mark.parametrize(
    ("parent", "child"),
    [
        ("x = gt.ones(8)", "x + 1"),
        ("x = gt.ones(8, device='cpu'); import cupy; kept = cupy.empty(1)", "gt.ones(8, device='cuda')"),
    ],
    ids=["used by us", "used by CuPy"],
)
def test_cuda_after_fork_is_a_clear_error(cuda, parent, child):
    error, *rest = output(FORK.format(parent=parent, child=child))
    assert "after fork" in error and "spawn" in error
    assert rest == ["2097152.0", "0 2.0"]


# Printing.


def test_repr_gives_values_dtype_and_device(device):
    assert repr(gt.asarray([[1.5, 2], [3, 4]])) == (
        f"Tensor([[1.5, 2. ],\n        [3. , 4. ]], dtype=float64, device='{device}')"
    )
    assert repr(gt.asarray(3)) == f"Tensor(3, dtype=int64, device='{device}')"
    assert repr(gt.empty((0, 3))) == f"Tensor([], shape=(0, 3), dtype=float64, device='{device}')"
    assert repr(gt.asarray([0.5, 1], dtype=gt.bfloat16)) == f"Tensor([0.5, 1. ], dtype=bfloat16, device='{device}')"


@pytest.mark.parametrize("shape", [(), (5,), (2000,), (40, 50), (2, 600), (7, 8, 30)], ids=str)
def test_str_is_numpys(device, shape):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    assert str(gt.asarray(values)) == str(values)


def test_printing_fetches_only_what_is_shown(simulator):
    x = gt.zeros((1000, 1000))
    with simulator.count() as counted:
        assert "shape=(1000, 1000)" in repr(x)
    assert counted.d2h_bytes <= 8 * 7 * 7
