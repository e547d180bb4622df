"""The generator. Seeds are fixed, so the statistical tests cannot fail by chance."""

import collections
import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from math import inf, nan

import numpy as np
import pytest
import scipy.stats

import gputensor as gt
from gputensor._core.op import OPS, Elementwise
from gputensor._ops import random
from gputensor.random import default_rng
from gputensor.testing import check_grads

from ..records.random import philox
from ..support import FLOATS, INTEGERS, assert_same

UNLIKELY = 1e-3

# The scalar form at any counter. It is taken out of the catalogue, which other tests walk.
BLOCK = Elementwise(
    "philox_block",
    "key place draw",
    "Half of a block.",
    form=lambda key, place, draw, half, dtype: random.philox(key, place, draw)[half],
    gradient=(None,) * 3,
    numpy=None,
)
del OPS[BLOCK.name]

# The counter, the key and the block: the known answers that Random123 publishes.
KNOWN_ANSWERS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@pytest.mark.parametrize(("counter", "key", "block"), KNOWN_ANSWERS)
def test_known_answers(counter, key, block, device):
    assert philox(counter, key) == block  # the reference that the records rest on
    operands = list(gt.asarray(np.array(key + counter, "<u4").view("<i8")))
    halves = [BLOCK(*operands, half=half, dtype=gt.uint64).item() for half in (0, 1)]
    assert np.array(halves, "<u8").view("<u4").tolist() == block


def first_draws(rng):
    return [
        rng.random(2),
        rng.uniform(-3, 5, 2),
        rng.integers(-1000, 1000, 4),
        rng.permutation(6),
        rng.choice(9, 4, replace=False),
        rng.choice(3, 6, p=[0.2, 0.3, 0.5]),
        rng.spawn(2)[1].integers(1000, size=2),
        rng.standard_normal(2),
        rng.exponential(size=2),
        rng.choice(4, 3, replace=False, p=[0.1, 0.2, 0.3, 0.4]),
    ]


def test_streams_never_change(device):
    *exact, normal, exponential, race = (draw.tolist() for draw in first_draws(default_rng(2024)))
    assert exact == [
        [0.19103428240917797, 0.7340221374296093],
        [3.9004635431073424, 3.010764163452679],
        [749, 274, -411, 682],
        [3, 4, 2, 1, 5, 0],
        [0, 1, 5, 7],
        [1, 2, 2, 1, 2, 0],
        [680, 261],
    ]
    assert normal == pytest.approx([1.0333868510595146, -0.016664137678080698], rel=1e-14)
    assert exponential == pytest.approx([1.3823232416922617, 0.6204839992075625], rel=1e-14)
    assert race == [3, 2, 1]


def test_large_draws_are_the_same_on_every_device_and_thread_count(device):
    def draws(rng):
        return rng.random((301, 333)), rng.integers(-5, 2**62, 100_003), rng.permutation(5000)

    with gt.Context(threads=1):
        expected = draws(default_rng(3, "cpu"))
    for ours, theirs in zip(draws(default_rng(3)), expected):
        assert ours.device == device
        assert_same(ours, theirs.numpy())


def test_no_draw_waits_for_the_device(simulator):
    def draws():
        rng = default_rng(0)
        rng.normal(p, p), rng.uniform(0, p), rng.integers(0, counts), rng.shuffle(counts), rng.spawn(2)
        rng.choice(counts, 5, p=p), rng.choice(4, 2, replace=False, p=p), rng.exponential(p)

    p, counts = gt.full(4, 0.25), gt.arange(1, 5)
    draws()
    with simulator.count() as counted:
        draws()
    assert (counted.syncs, counted.d2h_bytes) == (0, 0)


@pytest.mark.parametrize(
    ("method", "arguments", "law"),
    [
        ("random", (), scipy.stats.uniform()),
        ("uniform", (-2, 3), scipy.stats.uniform(-2, 5)),
        ("standard_normal", (), scipy.stats.norm()),
        ("normal", (4, 0.5), scipy.stats.norm(4, 0.5)),
        ("exponential", (3,), scipy.stats.expon(0, 3)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_distributions(method, arguments, law, device):
    x = getattr(default_rng(1), method)(*arguments, size=50_000).numpy()
    assert scipy.stats.kstest(x, law.cdf).pvalue > UNLIKELY


def test_neighbours_steps_seeds_and_children_are_uncorrelated(device):
    rng, count = default_rng(0), 20_000
    rows = [each.random(count + 1).numpy() for each in (rng, rng, default_rng(1), *rng.spawn(2), rng)]
    correlations = np.corrcoef([rows[0][1:], *(row[:-1] for row in rows)]) - np.eye(len(rows) + 1)
    assert abs(correlations).max() < 4 / count**0.5


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_narrow_floats_are_the_leading_bits_and_never_one(dtype, device):
    steps = 2 / gt.finfo(dtype).eps
    x = default_rng(5).random(10_000, dtype)
    assert_same(x, (np.floor(default_rng(5).random(10_000).numpy() * steps) / steps).astype(dtype))


def assert_frequencies(observed, probabilities):
    counts = collections.Counter(observed)
    assert set(counts) == set(probabilities)
    expected = [counts.total() * p for p in probabilities.values()]
    assert scipy.stats.chisquare([counts[key] for key in probabilities], expected).pvalue > UNLIKELY


def test_integers_are_uniform(device):
    rng = default_rng(2)
    assert_frequencies(rng.integers(7, size=7000).tolist(), dict.fromkeys(range(7), 1 / 7))
    assert_frequencies(rng.integers(-2, 2, 5000, endpoint=True).tolist(), dict.fromkeys(range(-2, 3), 1 / 5))
    # Scaling only 64 bits would make one of these remainders twice as likely as the others.
    wide = rng.integers(-(2**63), 2**62, 6000).tolist()
    assert_frequencies([x % 3 for x in wide], dict.fromkeys(range(3), 1 / 3))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_reach_the_ends_of_a_dtype(dtype, device, exhaustive):
    rng = default_rng(4, device if exhaustive or dtype.itemsize == 8 else "cpu")
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert set(rng.integers(most - 1, most + 1, 50, dtype).tolist()) == {most - 1, most}
    assert set(rng.integers(least, least + 1, 50, dtype, endpoint=True).tolist()) == {least, least + 1}
    everything = rng.integers(least, most, 4000, dtype, endpoint=True).tolist()
    assert_frequencies([4 * (x - least) // (most - least + 1) for x in everything], dict.fromkeys(range(4), 1 / 4))


def test_parameters_broadcast(device):
    rng = default_rng(0)
    assert rng.integers([[3], [-8]], [[3], [-8]], (2, 2), endpoint=True).tolist() == [[3, 3], [-8, -8]]
    assert rng.integers(np.int64(4), gt.full(2, 5)).tolist() == [4, 4]
    assert rng.integers(np.uint64([2**64 - 1]), 2**64, dtype=gt.uint64).tolist() == [2**64 - 1]
    assert rng.normal([1, 2], gt.zeros((2, 1))).tolist() == [[1, 2], [1, 2]]
    assert rng.uniform(gt.arange(2), [0, 1], (3, 2)).tolist() == [[0, 1]] * 3
    assert_same(default_rng(1).integers(gt.full(9, 100)), default_rng(1).integers(100, size=9).numpy())


def test_no_size_gives_a_scalar_and_a_zero_size_nothing(device):
    rng = default_rng(0)
    for x in (
        rng.random(),
        rng.normal(),
        rng.integers(5),
        rng.choice(5),
        rng.choice([1.0], p=[1]),
        rng.choice(2, p=[1, 0]),
    ):
        assert hash(x) == hash(x.item())
    for x in (rng.random(0), rng.integers(0, size=0), rng.permutation(0), rng.choice([], 0), rng.choice(3, 0, False)):
        assert x.shape == (0,)


def test_out(device):
    x = gt.zeros((3, 2))
    column = x[:, 1]
    assert default_rng(0).standard_normal(out=column) is column
    assert x.T.tolist() == [[0, 0, 0], default_rng(0).standard_normal(3).tolist()]


def test_draws_are_differentiable_in_their_parameters(device):
    def draw(a, b):
        rng = default_rng(0)
        return rng.normal(a, b), rng.uniform(a, a + b), rng.exponential(b), rng.permutation(a * b)

    check_grads(draw, [gt.asarray([1.0, -2.0, 0.5]), gt.asarray([0.5, 3.0, 1.0])])


def test_every_order_is_equally_likely():
    rng = default_rng(0)
    orders = [tuple(rng.permutation(4).tolist()) for _ in range(2400)]
    assert_frequencies(orders, dict.fromkeys(itertools.permutations(range(4)), 1 / 24))


@pytest.mark.parametrize("axis", [0, -1])
def test_permutation_and_shuffle_move_whole_slices(axis, device):
    values = np.arange(42).reshape(6, 7)
    x, expected = (
        gt.asarray(values, copy=True),
        values.take(default_rng(0).permutation(values.shape[axis]).numpy(), axis),
    )
    assert_same(default_rng(0).permutation(x, axis), expected)
    assert_same(x, values)
    assert default_rng(0).shuffle(x, axis) is None
    assert_same(x, expected)


def test_choice_follows_its_probabilities(device):
    chosen = default_rng(0).choice([10, 11, 12, 13, 14, 15], 10_000, p=[0, 0.1, 0, 0.6, 0.3, 0])
    assert_frequencies(chosen.tolist(), {11: 0.1, 13: 0.6, 14: 0.3})
    assert set(default_rng(0).choice(4, 2, replace=False, p=[0, 1, 0, 1e-320]).tolist()) == {1, 3}


def test_weighted_choice_without_replacement_draws_one_after_another():
    rng, p = default_rng(0), [0.5, 0.3, 0.2]
    samples = [tuple(rng.choice(3, 2, replace=False, p=p).tolist()) for _ in range(1500)]
    assert_frequencies(samples, {(i, j): p[i] * p[j] / (1 - p[i]) for i, j in itertools.permutations(range(3), 2)})


def test_choice_along_an_axis(device):
    values = np.arange(24).reshape(2, 6, 2)
    places = default_rng(0).choice(6, (2, 3), replace=False).numpy()
    assert sorted(places.ravel()) == list(range(6))
    assert_same(default_rng(0).choice(values, (2, 3), replace=False, axis=1), values.take(places, 1))
    assert default_rng(0).choice(values, axis=1).shape == (2, 2)


def test_seeds(device):
    def first(seed):
        return default_rng(seed).random().item()

    assert first(5) == first(np.uint8(5)) == first(gt.asarray(5))
    assert len({first(seed) for seed in (0, 1, 2**32, 2**64, [1, 2], [2, 1], None, None)}) == 8
    rng = default_rng(0)
    assert default_rng(rng) is rng


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda rng: pickle.loads(pickle.dumps(rng))])
def test_a_copy_goes_on_from_the_same_place(clone, device):
    rng = default_rng(0)
    rng.random(3)
    twin = clone(rng)
    assert twin.device == device
    for _ in range(2):
        assert twin.random(3).tolist() == rng.random(3).tolist()


def test_threads_share_out_the_steps(device):
    shared, alone = default_rng(0), default_rng(0)
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda _: shared.random(2), range(200)))
    assert sorted(x.tolist() for x in drawn) == sorted(alone.random(2).tolist() for _ in drawn)


def test_a_generator_keeps_to_its_device(cuda):
    rng = default_rng(0, "cpu")
    assert str(rng.normal([1, 2]).device) == str(rng.choice([1, 2], p=[0.5, 0.5]).device) == "cpu"
    with pytest.raises(gt.DeviceError, match="permutation"):
        rng.permutation(gt.arange(3))
    with pytest.raises(ValueError, match="default_rng"):
        default_rng(rng, cuda)


BAD_CALLS = [
    ("random", (-1,), ValueError),
    ("random", (2.0,), TypeError),
    ("random", (2, gt.int64), TypeError),
    ("standard_normal", (2, gt.complex128), TypeError),
    ("uniform", (1, 0), ValueError),
    ("uniform", ([0, 2], 1), ValueError),
    ("uniform", (0, inf), OverflowError),
    ("uniform", (0, [nan]), OverflowError),
    ("normal", (0, -1), ValueError),
    ("normal", (0, [1, -1]), ValueError),
    ("normal", ([0, 0], 1, 3), ValueError),
    ("normal", (1j,), TypeError),
    ("exponential", (-1,), ValueError),
    ("integers", (0,), ValueError),
    ("integers", (3, 2, None, gt.int64, True), ValueError),
    ("integers", ([0, 5], 5), ValueError),
    ("integers", (2**63 + 1,), ValueError),
    ("integers", (-1, 5, None, gt.uint8), ValueError),
    ("integers", (0, 256, None, gt.uint8, True), ValueError),
    ("integers", (0, [257], None, gt.uint8), ValueError),
    ("integers", (0, 3, None, gt.bool), ValueError),
    ("integers", (0, 3, None, gt.float64), TypeError),
    ("integers", ([2.5],), TypeError),
    ("permutation", ([1, 2], 1), np.exceptions.AxisError),
    ("shuffle", ([1, 2],), TypeError),
    ("choice", (0,), ValueError),
    ("choice", ([],), ValueError),
    ("choice", (2.5,), ValueError),
    ("choice", (2, 3, False), ValueError),
    ("choice", (2, 2, False, [1.0, 0.0]), ValueError),
    *(("choice", ([1, 2], 9, True, p), ValueError) for p in ([1.0], [0.5, 0.4], [1.5, -0.5], [nan, 1], [0.0, 0.0])),
    ("spawn", (-1,), ValueError),
]


@pytest.mark.parametrize(
    ("method", "arguments", "error"), BAD_CALLS, ids=lambda value: getattr(value, "__name__", str(value))
)
def test_bad_input(method, arguments, error, device):
    with pytest.raises(error):
        getattr(default_rng(0), method)(*arguments)
        gt.synchronize(device)


@pytest.mark.parametrize(("seed", "error"), [(-1, ValueError), (1.5, TypeError), ("one", TypeError)])
def test_bad_seeds(seed, error):
    with pytest.raises(error, match="default_rng"):
        default_rng(seed)


@pytest.mark.parametrize("dtype", [gt.bfloat16, gt.float32], ids=str)
def test_floats_of_any_dtype_are_drawn_in_float32_and_rounded_once(dtype, device):
    ours, units, two = gt.random.default_rng(0), gt.random.default_rng(0), gt.asarray(2.0)
    for drawn, expected in [
        (ours.uniform(1, 3, 5, dtype), units.random(5, gt.float32) * 2 + 1),
        (ours.normal(two, two, 5, dtype), units.standard_normal(5, gt.float32) * 2 + 2),
        (ours.exponential(2, 5, dtype), gt.log1p(-units.random(5, gt.float32)) * -2),
    ]:
        assert drawn.dtype == dtype and drawn.tolist() == gt.astype(expected, dtype).tolist()


@pytest.mark.parametrize("name", ["permutation", "choice"])
def test_places_of_any_integer_dtype(name):
    draw = lambda *args, **kwargs: getattr(gt.random.default_rng(0), name)(*args, **kwargs)
    assert draw(256, dtype=gt.uint8).dtype == gt.uint8 and draw(256, dtype=gt.uint8).tolist() == draw(256).tolist()
    with pytest.raises(ValueError, match="uint8 cannot hold 256"):
        draw(257, dtype=gt.uint8)
    with pytest.raises(TypeError, match="integer type"):
        draw(3, dtype=gt.float32)
    with pytest.raises(TypeError, match="only for a draw from a count"):
        draw(gt.ones(3), dtype=gt.int32)


def test_a_dtype_must_suit_the_floats():
    with pytest.raises(TypeError, match="normal: dtype must be a real floating-point type"):
        gt.random.default_rng(0).normal(dtype=gt.int32)
    with pytest.raises(OverflowError, match="finite in float32"):
        gt.random.default_rng(0).uniform(-3e38, 3e38, dtype=gt.float32)
