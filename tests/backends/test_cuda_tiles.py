"""Elementwise kernels on operands that are transposed, shifted or guarded: their values, and their traffic."""

import itertools

import numpy as np
import pytest

import gputensor as gt

from ..support import assert_same

pytestmark = pytest.mark.kernels

EACH_SIZE = pytest.mark.parametrize("dtype", [gt.int8, gt.float16, gt.float32, gt.float64, gt.complex128], ids=str)


def whole(shape, dtype=gt.float32, seed=0):
    """Small whole numbers, whose sums every dtype holds exactly."""
    values = np.random.default_rng(seed).integers(-60, 60, (2, *shape))
    return (values[0] + 1j * values[1] if dtype.kind == "c" else values[0]).astype(dtype)


def on_both(function, *hosts):
    """The function gives what it gives in NumPy, and leaves its arguments as it does there."""
    tensors, hosts = [gt.asarray(host) for host in hosts], [host.copy() for host in hosts]
    for actual, expected in zip([function(*tensors), *tensors], [function(*hosts), *hosts]):
        if expected is not None:
            assert_same(actual, expected)


def relax(u):
    v = u.copy()
    v[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - u[1:-1, 1:-1]
    return v


def traffic(simulator, function, *arguments):
    """The bytes loaded, stored, and moved 16 at a time, by what must be one launch."""
    function(*arguments)
    with simulator.count() as counts:
        function(*arguments)
    assert counts.launches == 1
    return counts.bytes_loaded, counts.bytes_stored, counts.bytes_16


# Transposed operands.


@EACH_SIZE
def test_transposes_with_whole_and_partial_tiles(cuda, dtype):
    for rows, columns in [(128, 64), (80, 144), (65, 67), (64, 131), (131, 64), (16, 300), (300, 17)]:
        on_both(lambda x, y: x.T - y, whole((rows, columns), dtype), whole((columns, rows), dtype, seed=1))


def test_transposes_of_every_alignment_and_direction(cuda):
    x, y = whole((144, 144)), whole((144, 144), seed=1)
    parts = [np.s_[:70, :69], np.s_[1:71, 3:72], np.s_[69::-1, 70:1:-1], np.s_[:140:2, 4:142:2]]
    for first, second in itertools.product(parts, repeat=2):
        on_both(lambda x, y, first=first, second=second: x.T[first] - y[second], x, y)


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3)))[1:], ids=str)
def test_stacks_are_read_and_written_in_any_order(cuda, axes):
    def subtract_in_place(x, y):
        view = x.transpose(axes)
        view -= y

    host = whole((18, 20, 35))
    other = whole(host.transpose(axes).shape, seed=1)
    on_both(lambda x, y: x.transpose(axes) - y, host, other)
    on_both(lambda x, y: x.transpose(axes) - y, host, other[0, 0])
    on_both(subtract_in_place, host, other)


def test_a_matrix_takes_its_own_transpose_in_place(cuda):
    def subtract(x):
        x -= x.T

    on_both(subtract, whole((100, 100)))


def test_tiles_of_several_sizes_and_more_than_fit(cuda):
    def choose(mask, a, b):
        return (np if isinstance(a, np.ndarray) else gt).where(mask.T, a.T, b.T)

    def total(*many):
        return sum(x.T for x in many)

    on_both(choose, whole((70, 72)) > 0, whole((70, 72), gt.float16), whole((70, 72), gt.float16, seed=1))
    hosts = [whole((70, 66), gt.complex128, seed) for seed in range(4)]
    assert_same(gt.jit(total)(*map(gt.asarray, hosts)), total(*hosts))


def test_positions_are_those_of_the_result_whatever_the_loops(cuda):
    def numbered(x):
        return x + gt.random.default_rng(0).integers(0, 1000, x.shape, dtype=gt.int32)

    host = whole((90, 90), gt.int32)
    x, compiled = gt.asarray(host), gt.jit(numbered)
    draws = numbered(gt.zeros((89, 83), dtype=gt.int32)).numpy()
    for part in (lambda x: x.T[:89, :83], lambda x: x[1:, 7:]):
        assert_same(compiled(part(x)), part(host) + draws)


@EACH_SIZE
def test_an_aligned_transpose_moves_each_byte_once_16_at_a_time(simulator, dtype):
    x, y = gt.asarray(whole((2, 80, 144), dtype)), gt.asarray(whole((2, 144, 80), dtype))
    assert traffic(simulator, gt.subtract, x.mT, y) == (2 * x.nbytes, x.nbytes, 3 * x.nbytes)
    assert traffic(simulator, x.mT.__isub__, y) == (2 * x.nbytes, x.nbytes, 3 * x.nbytes)


def test_the_aligned_side_of_a_transpose_keeps_its_packs(simulator):
    for shape in [(64, 131), (131, 64)]:
        x = gt.asarray(whole(shape))
        assert traffic(simulator, gt.relu, x.T) == (x.nbytes, x.nbytes, x.nbytes)


def test_operands_that_are_all_transposed_are_contiguous(simulator):
    x, y = gt.asarray(whole((68, 67))), gt.asarray(whole((68, 67)))
    assert traffic(simulator, x.T.__isub__, y.T) == (2 * x.nbytes, x.nbytes, 3 * x.nbytes)


# Shifted and guarded operands.


@EACH_SIZE
def test_shifted_slices_are_written_and_nothing_beside_them(cuda, dtype):
    def subtract(x, y, first, second, length):
        x[..., first : first + length] -= y[..., second : second + length]

    for shape in [(4200,), (33, 160), (33, 161)]:
        x, y = whole(shape, dtype), whole(shape, dtype, seed=1)
        for first, second, short in [(0, 1, 16), (1, 1, 17), (3, 0, 3), (15, 2, 15), (2, 6, 7)]:
            on_both(lambda x, y, a=first, b=second, n=shape[-1] - short: subtract(x, y, a, b, n), x, y)


def test_gaps_reversals_and_broadcasts(cuda):
    x, y = whole((50, 203)), whole((50, 203), seed=1)
    on_both(lambda x, y: x[:, 1::2] - y[::-1, :0:-2], x, y)
    on_both(lambda x, y: x[:, 1:] - y[:, :1], x, y)
    on_both(lambda x, y: x[:, 1:] - y[3, :-1], x, y)
    on_both(lambda x, y: x[:, ::-2].__isub__(y[:, :102]), x, y)


def test_a_thread_takes_two_turns_of_a_long_row(cuda):
    on_both(lambda x: x[1:] - x[:-1], whole((1_100_001,), gt.float64))


@pytest.mark.parametrize("dtype", [gt.float16, gt.float32, gt.complex64], ids=str)
def test_a_compiled_stencil_reads_only_inside_its_grid(cuda, dtype):
    compiled = gt.jit(relax)
    for shape in [(64, 72), (61, 73), (70, 66), (300, 15)]:
        host = whole(shape, dtype)
        assert_same(compiled(gt.asarray(host)), relax(host))
    assert_same(compiled(gt.asarray(host).T), relax(host.T))


def test_lanes_past_the_edge_report_no_error(cuda):
    """They hold zeros, which no index into an empty axis may be, and so would change the message."""
    indices = gt.full((70, 70), 5).T
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        gt.zeros(0)[indices]
        gt.synchronize()


def test_shifted_slices_move_16_bytes_at_a_time_where_they_can(simulator):
    x, y = gt.asarray(whole((8193,))), gt.asarray(whole((8193,)))
    size = x[1:].nbytes
    assert traffic(simulator, gt.subtract, x[1:], x[:-1]) == (2 * size, size, 2 * size)
    # Three elements come before the first pack, and one after the last.
    assert traffic(simulator, x[1:].__isub__, y[1:]) == (2 * size, size, 3 * (size - 16))


def test_a_stencil_moves_its_unshifted_operands_16_bytes_at_a_time(simulator):
    u = gt.asarray(whole((64, 128)))
    loaded, stored, wide = traffic(simulator, gt.jit(relax), u)
    masks = u.size + u.size // 4  # a byte for each column, and one for each pack's row
    assert (loaded, stored) == (u.nbytes + 4 * u[1:-1, 1:-1].nbytes + masks, u.nbytes)
    assert wide == 2 * u.nbytes + 2 * u[1:-1, 4:-4].nbytes


@pytest.mark.parametrize("function", [lambda x: x.T + 1, lambda x: x[:, 1:] - x[:, :-1], gt.jit(relax)])
def test_a_new_shape_or_alignment_compiles_nothing(cuda, function):
    from gputensor._backends.cuda.launch import compiled

    function(gt.empty((128, 128), dtype=gt.float32))
    before = compiled.cache_info().misses
    for shape in [(67, 129), (130, 66), (257, 51)]:
        function(gt.empty(shape, dtype=gt.float32))
    assert compiled.cache_info().misses == before
