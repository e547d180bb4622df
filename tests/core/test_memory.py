"""Memory statistics, the CPU's pool, and running out."""

import contextlib
import gc
import threading

import numpy as np
import pytest

import gputensor as gt
from gputensor._backends.cpu.memory import BufferPool, capacity

from ..exchange import late, native, new_stream, pointer
from ..support import assert_same

MIB = 1 << 20
COUNT = MIB // 8  # of float64


@pytest.fixture(autouse=True)
def _nothing_left_over():
    gc.collect(1)
    gt.empty_cache()


def in_use():
    return gt.memory_stats()["in_use"]


@contextlib.contextmanager
def collector_off():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextlib.contextmanager
def room_for(cupy, size):
    """Gives CuPy a limited pool, as users who share a GPU do."""
    pool = cupy.cuda.MemoryPool()  # a new one, so that no earlier test has left room in it
    pool.set_limit(size)
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool


def test_statistics_follow_the_tensors(device):
    gc.collect()
    gt.empty_cache()
    before = gt.memory_stats()
    assert before.keys() == {"in_use", "peak", "cached", "total"}
    x = gt.ones(4 * COUNT)
    view = x[:1]
    del x
    during = gt.memory_stats(str(device))
    assert during["in_use"] == before["in_use"] + 4 * MIB <= during["peak"] <= during["total"]
    del view
    after = gt.memory_stats()
    assert (after["in_use"], after["peak"]) == (before["in_use"], during["peak"])
    assert after["cached"] == during["cached"] + 4 * MIB
    gt.empty_cache()
    assert gt.memory_stats()["cached"] == before["cached"]


def test_library_results_are_counted_and_other_libraries_memory_is_not(device):
    a = gt.ones((512, 2))
    with collector_off():
        before = in_use()
        imported = gt.from_dlpack(native(device).empty(COUNT))
        assert in_use() == before
        product = a @ a.T
        assert in_use() == before + 2 * MIB
        del product, imported
        assert in_use() == before


def test_each_gpu_has_its_own_statistics(two_gpus):
    with collector_off():
        before = [gt.memory_stats(gpu)["in_use"] for gpu in two_gpus]
        x = gt.empty(COUNT, device="cuda:1")
        assert [gt.memory_stats(gpu)["in_use"] for gpu in two_gpus] == [before[0], before[1] + x.size * 8]


def test_empty_cache_releases_what_was_held_for_other_streams(cuda):
    cupy = native(cuda)
    with collector_off():
        before = cupy.get_default_memory_pool().used_bytes()
        read, lent = gt.asarray(np.ones(COUNT)), gt.ones(COUNT)
        with late(new_stream()), new_stream():
            read + 1
            cupy.from_dlpack(lent)
        del read, lent
        assert cupy.get_default_memory_pool().used_bytes() >= before + MIB
        gt.empty_cache()
        assert cupy.get_default_memory_pool().used_bytes() == before
    assert cupy.get_default_pinned_memory_pool().n_free_blocks() == 0


def test_memory_kept_for_consumers_is_bounded(cuda):
    cupy, stream = native(cuda), new_stream()
    with room_for(cupy, 4 << 30) as pool:
        for _ in range(12):
            gt.to_dlpack(gt.empty(256 * COUNT), stream=stream.ptr)
            assert pool.used_bytes() <= (1024 + 256) * MIB
        gt.synchronize()
        assert pool.used_bytes() == 0


# The CPU's pool.

RESULTS = {
    "empty": lambda x: gt.empty(x.shape),
    "zeros": lambda x: gt.zeros(x.shape),
    "bytes": lambda x: gt.ones(64 << 10, dtype=gt.uint8),
    "lazy zeros": lambda x: gt.zeros(5 << 20),
    "arange": lambda x: gt.arange(x.size),
    "linspace": lambda x: gt.linspace(0, 1, x.size),
    "eye": lambda x: gt.eye(len(x)),
    "from a list": lambda x: gt.asarray([0.5] * x.size),
    "copy": lambda x: gt.asarray(x.numpy(), copy=True),
    "astype": lambda x: gt.astype(x, gt.int64),
    "add": lambda x: x + x,
    "outer": lambda x: x[:, :1] * x[0],
    "relu": lambda x: gt.relu(x.T),
    "complex": lambda x: x[: len(x) // 2 + 1] * 1j,
    "where": lambda x: gt.where(x > 0, x, 0.0),
    "sum": lambda x: gt.sum(gt.stack([x, x]), axis=0),
    "max": lambda x: gt.max(gt.stack([x, x], axis=-1), axis=-1),
    "argmax": lambda x: gt.argmax(gt.stack([x, x]), axis=0),
    "mean": lambda x: gt.mean(gt.stack([x, x]), axis=0),
    "matmul": lambda x: x @ x,
    "batched matmul": lambda x: gt.stack([x, x]) @ x,
}


@pytest.mark.parametrize("make", RESULTS.values(), ids=RESULTS)
def test_large_cpu_results_are_aligned(make):
    # Several are kept alive, since one may be aligned by chance.
    for result in [make(gt.ones((side, side))) for side in (91, 92, 93, 94, 95, 128, 200)]:
        assert result.size * result.dtype.itemsize >= 64 << 10
        assert pointer(result) % 64 == 0


HOLDERS = {
    "view": lambda x: x[5:],
    "numpy": lambda x: x.numpy()[5:].T,
    "asarray": lambda x: np.asarray(x).view(np.float64),
    "memoryview": lambda x: memoryview(x.numpy()),
    "capsule": gt.to_dlpack,
    "consumer": lambda x: np.from_dlpack(x)[5:],
    "round trip": lambda x: gt.from_dlpack(np.from_dlpack(x)),
    "torch": lambda x: pytest.importorskip("torch").from_dlpack(x)[5:],
    "pullback": lambda x: gt.vjp(lambda w: w * x, gt.ones(()))[1],
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_buffer_is_reused_only_when_nothing_holds_it(hold):
    x = gt.ones(COUNT)
    address, holder = pointer(x), hold(x)
    del x
    others = [gt.empty(COUNT) for _ in range(3)]
    assert address not in map(pointer, others)
    del holder
    assert address in [pointer(each) for each in [gt.empty(COUNT) for _ in range(3)]]


def test_zeros_are_zero_in_a_reused_buffer(device):
    for count in (COUNT, 5 * MIB) if device == "cpu" else (COUNT,):
        gt.ones(count)
        assert not gt.zeros(count).numpy().any()


def test_the_pool_is_bounded():
    pool = BufferPool()
    assert 0 < pool.limit <= 2 << 30
    pool.limit = 8 * MIB
    arrays = [pool.allocate((size * COUNT,), gt.float64) for size in (1, 1, 2, 3, 4, 9)]
    assert pool.stats()["in_use"] == 20 * MIB
    while arrays:
        arrays.pop(0)
        assert 0 < pool.stats()["cached"] <= 8 * MIB
    assert (pool.stats()["in_use"], pool.stats()["peak"]) == (0, 20 * MIB)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 64 * MIB}),
        ("0::/jobs/one", {"jobs/memory.max": 64 * MIB, "jobs/one/memory.max": "max", "jobs/two/memory.max": MIB}),
        ("0::/jobs/one", {"jobs/one/memory.max": 99 * MIB, "jobs/one/memory.high": 64 * MIB}),
        (
            "5:cpu:/a\n4:memory:/b\n0::/",
            {"memory/b/memory.limit_in_bytes": 64 * MIB, "memory/a/memory.limit_in_bytes": 1},
        ),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 64 * MIB}),
    ],
)
def test_a_control_group_limits_the_capacity(tmp_path, groups, files):
    assert capacity(str(tmp_path)) > 99 * MIB
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert capacity(str(tmp_path)) == 64 * MIB


def test_the_pool_sizes_itself_by_the_capacity_and_yields_to_tensors(monkeypatch):
    monkeypatch.setattr("gputensor._backends.cpu.memory.capacity", lambda: 64 * MIB)
    pool = BufferPool()
    for size in (2, 3, 4):
        pool.allocate((size * COUNT,), gt.float64)
    assert (pool.stats()["total"], pool.stats()["cached"]) == (64 * MIB, 7 * MIB)
    large = pool.allocate((32 * COUNT,), gt.float64)
    assert (pool.stats()["in_use"], pool.stats()["cached"]) == (large.nbytes, 0)


def test_threads_never_share_a_buffer():
    pool, clashes = BufferPool(), []
    pool.limit = 256 << 10

    def work(number):
        for _ in range(500):
            array = pool.allocate((8 << 10,), gt.int64)
            array[:] = number
            if (array != number).any():
                clashes.append(number)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    pool.shrink(0)
    assert (clashes, pool.stats()["in_use"], pool.stats()["cached"]) == ([], 0, 0)


# Running out.

SIDE = 1 << 23  # a square of this side takes 512 TiB, more than an address space


def column():
    return gt.broadcast_to(gt.ones(1), (SIDE, 1))


TOO_LARGE = {
    "empty": lambda: gt.empty((SIDE, SIDE)),
    "zeros": lambda: gt.zeros((SIDE, SIDE)),
    "elementwise": lambda: column() + column().T,
    "copy": lambda: gt.broadcast_to(gt.ones(1), (SIDE, SIDE)).copy(),
    "matmul": lambda: gt.empty((SIDE, 1)) @ gt.empty((1, SIDE)),
}


@pytest.mark.parametrize("attempt", TOO_LARGE.values(), ids=TOO_LARGE)
def test_out_of_memory_gives_the_sizes_and_is_survived(device, attempt):
    x = gt.ones((2, 2))
    with pytest.raises(MemoryError, match=rf"memory on {device}: .*{SIDE}.* needs 512.0 TiB .* in use, .* total"):
        attempt()
    assert_same(x @ x + 1, np.full((2, 2), 3.0))


def test_a_size_that_no_integer_holds_is_an_error(device):
    with pytest.raises((MemoryError, ValueError)):
        gt.empty((1 << 40, 1 << 40))


NEEDS = {
    "ours": lambda a: gt.empty(2 * COUNT),
    "matmul": lambda a: a @ a.T,
}


@pytest.mark.parametrize("need", NEEDS.values(), ids=NEEDS)
@pytest.mark.parametrize("held", ["by a tensor", "for a stream", "for a consumer"])
def test_memory_held_back_is_released_before_giving_up(cuda, need, held):
    cupy, a = native(cuda), gt.ones((512, 2))
    need(a)
    with room_for(cupy, 3 * MIB):
        x = gt.empty(2 * COUNT)
        if held == "by a tensor":
            with pytest.raises(MemoryError, match="needs 2.0 MiB"):
                need(a)
        elif held == "for a stream":
            with late(new_stream()):
                x[:8] = 1.0
        else:
            with new_stream():
                cupy.from_dlpack(x)
        del x
        assert need(a).size == 2 * COUNT


def test_a_sort_without_room_is_a_memory_error(cuda):
    x = gt.asarray(np.arange(float(COUNT)))
    with room_for(native(cuda), 3 * MIB // 2), pytest.raises(MemoryError, match="sort.* needs"):
        gt.argsort(x)  # there is room for our keys, and none for what CuPy allocates
    assert_same(gt.sort(x)[:2], [0.0, 1.0])


@pytest.mark.kernels
def test_a_full_gpu_is_survived(simulator):
    a = gt.asarray(np.ones((1 << 15, 2)))
    with simulator.memory_limit(MIB):
        for need in (lambda: a[:, :1] + a[:, 0], lambda: a @ a.T):
            with pytest.raises(MemoryError, match="cuda:0"):
                need()
        assert_same(a[:1] + 1, [[2.0, 2.0]])
