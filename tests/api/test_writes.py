"""Indexing, views and writes: NumPy's values, and the right gradients."""

import numpy as np
import pytest

import gputensor as gt
from gputensor._autodiff import nodes
from gputensor._core.dispatch import Transform
from gputensor.testing import check_grads

from ..support import DTYPES, assert_same


@pytest.fixture(autouse=True)
def cotangents_are_added_in_place(monkeypatch):
    """As they are for tensors larger than these."""
    monkeypatch.setattr(nodes, "_TINY", 0)


def random_slice(rng, size):
    start, stop = (None if rng.random() < 0.5 else int(rng.integers(-size - 1, size + 2)) for _ in range(2))
    return slice(start, stop, [None, None, 1, 2, -1, -2][rng.integers(6)])


def random_key(rng, shape, fancy):
    """Mostly valid, and sometimes not."""
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.85:
        size, choice = shape[axis], rng.integers(9 if fancy else 5)
        if choice == 0:
            key.append(None)
            continue
        if choice == 1:
            key.append(int(rng.integers(-size, size + (rng.random() < 0.1 or not size))))
        elif choice <= 3:
            key.append(random_slice(rng, size))
        elif choice == 4:
            key.append(slice(None) if any(entry is ... for entry in key) else ...)
            axis += rng.integers(-1, 2) if key[-1] is ... else 0
        elif choice <= 6:
            key.append(rng.integers(-size, max(size, 1), [(3,), (2, 1), (), (1,)][rng.integers(4)]))
        else:
            mask = np.asarray(rng.random(shape[axis : axis + rng.integers(3)]) < 0.6)
            key.append(mask)
            axis += mask.ndim - 1
        axis += 1
    return tuple(key)


def on_device(key, rng):
    return tuple(gt.asarray(entry) if isinstance(entry, np.ndarray) and rng.random() < 0.6 else entry for entry in key)


def test_random_indexing_matches_numpy(device):
    valid = 0
    for seed in range(1500 if device == "cpu" else 300):
        rng = np.random.default_rng(seed)
        host = rng.normal(size=rng.integers(1 - (seed % 7 == 0), 5, rng.integers(5)))
        x, key = gt.asarray(host, copy=True), random_key(rng, host.shape, fancy=True)
        ours = on_device(key, rng)
        try:
            expected = host[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[ours]
                gt.synchronize()
            continue
        valid += 1
        assert_same(result := x[ours], expected)
        assert result._is_scalar == isinstance(expected, np.generic), seed
        if expected.size and expected.ndim:
            assert (result._link is not None) == np.shares_memory(host, expected), seed
        host[key] = value = rng.normal(size=expected.shape[rng.integers(expected.ndim + 1) :])
        x[ours] = value
        assert_same(x, host)
    assert valid > 200


def test_random_reshapes_view_exactly_when_numpy_does(device):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        host = np.arange(48.0).reshape(2, 4, 6)
        key, order = tuple(slice(None, None, [1, 1, 2, -1][rng.integers(4)]) for _ in range(3)), rng.permutation(3)
        x, host = gt.permute_dims(gt.asarray(host)[key], order), host[key].transpose(order)
        shape = [1] * rng.integers(1, 5)
        for prime in (2, 2, 2, 2, 3):
            shape[rng.integers(len(shape))] *= prime if host.size % (np.prod(shape) * prime) == 0 else 1
        assert_same(result := gt.reshape(x, shape), expected := host.reshape(shape))
        assert (result._storage is x._storage) == np.shares_memory(host, expected), seed


def test_random_broadcasting_matches_numpy(device):
    rng = np.random.default_rng(0)
    for _ in range(300):
        a, b = (rng.normal(size=rng.choice([0, 1, 1, 1, 3, 3, 3, 4], rng.integers(5))) for _ in range(2))
        try:
            expected = a + b
        except ValueError:
            with pytest.raises(ValueError, match="add: shapes .* cannot be broadcast"):
                gt.asarray(a) + gt.asarray(b)
        else:
            assert_same(gt.asarray(a) + gt.asarray(b), expected)


def test_promotion_matches_numpy():
    arrays = [np.array([1, 2, 100]).astype(dtype) for dtype in DTYPES if dtype != gt.bfloat16]
    for a in arrays:
        huge = [1 << 63] * (a.dtype != bool)  # which NumPy cannot compare with booleans
        for b in [*arrays, *(array[1] for array in arrays), True, 3, -3, 300, *huge, 2.5, 1j, [1, 2, 3]]:
            other = gt.asarray(b) if isinstance(b, np.ndarray) else b
            for name in ("add", "divide", "less", "equal", "maximum"):
                try:
                    with np.errstate(all="ignore"):
                        expected = getattr(np, name)(a, b)
                except OverflowError:
                    with pytest.raises(OverflowError):
                        getattr(gt, name)(gt.asarray(a), other)
                else:
                    assert_same(getattr(gt, name)(gt.asarray(a), other), expected, ulps=2)


def test_bfloat16_promotes_as_float16_does():
    others = [gt.bool, gt.uint8, gt.int16, gt.int32, gt.float16, gt.complex64, 1, 1.0, 1j]
    expected = [gt.bfloat16] * 2 + [gt.float32, gt.float64, gt.float32, gt.complex64] + [gt.bfloat16] * 2
    assert [gt.result_type(gt.bfloat16, other) for other in others] == [*expected, gt.complex64]


def test_integers_of_mixed_sign_compare_exactly(device):
    signed, unsigned = np.array([-1, (1 << 62) + 1, 5]), np.array([(1 << 64) - 1, 1 << 62, 5], np.uint64)
    for name in ("less", "greater", "equal"):
        assert_same(getattr(gt, name)(gt.asarray(signed), gt.asarray(unsigned)), getattr(np, name)(signed, unsigned))


def random_program(seed):
    """A function that makes views and writes at random, in the same way in either namespace."""

    def program(xp, a, b):
        rng = np.random.default_rng(seed)
        pool, total = [a, b, xp.zeros((3, 4)), a * b], 0

        def value_for(shape):
            source = pool[rng.integers(len(pool))]
            flat = xp.reshape(source, (-1,))
            count, start = int(np.prod(shape)), int(rng.integers(3))
            if count + start <= source.size and rng.random() < 0.7:
                return xp.reshape(flat[start : start + count], shape)  # often a view, which may overlap the target
            return xp.sum(xp.sin(source)) if rng.random() < 0.8 else 0.5

        for _ in range(14):
            x, action = pool[rng.integers(len(pool))], rng.integers(9)
            key = random_key(rng, x.shape, fancy=action >= 6)
            try:
                shape = np.empty(x.shape)[key].shape
            except IndexError:
                continue
            if action == 0:
                pool.append(x.T)
            elif action == 1:
                pool.append(xp.reshape(x, x.shape[::-1]))
            elif action == 2 and shape and 0 not in shape:
                pool.append(x[key])
            elif action == 3:
                pool.append(xp.sin(x) * value_for(x.shape))
            elif action in (4, 6):
                value = value_for(shape)
                x[key] = value if xp is gt else np.copy(value)  # NumPy itself misses some overlaps
            elif action in (5, 7):
                x[key] *= xp.cos(value_for(shape))
            else:
                x[key] += value_for(shape)
            total = total + xp.sum(x * x) / 10
        return total, *pool

    return program


@pytest.mark.parametrize("batch", range(4))
def test_random_programs_of_views_and_writes(device, batch, exhaustive):
    for seed in range(batch, 1000 if exhaustive else 80 if device == "cpu" else 8, 4):
        program, rng = random_program(seed), np.random.default_rng(seed)
        a, b = rng.normal(size=(3, 4)), rng.normal(size=(4, 3))
        for actual, expected in zip(
            program(gt, gt.asarray(a, copy=True), gt.asarray(b, copy=True).T), program(np, a.copy(), b.copy().T)
        ):
            assert_same(gt.asarray(actual), expected, atol=1e-12, ulps=100)
        check_grads(lambda a, b, program=program: program(gt, a, b.T), (a, b), order=2)


def test_elimination_in_place(device):
    def determinant(a):
        for k in range(3):
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
        return a[0, 0] * a[1, 1] * a[2, 2] * a[3, 3]

    host = np.random.default_rng(0).normal(size=(4, 4)) + 4 * np.eye(4)
    assert_same(gt.grad(determinant)(host.copy()), np.linalg.det(host) * np.linalg.inv(host).T, ulps=1000)


def test_a_write_to_an_argument_reaches_the_caller_and_other_references(device):
    x = gt.asarray([1.0, 2, 3])

    def f(a):
        a[1:] *= a[0]
        return gt.sum(x)  # x[0] is a constant here, and the rest is what was written

    assert gt.grad(f)(x).tolist() == [5, 1, 1]
    with pytest.raises(ValueError, match="through another reference"):
        gt.grad(lambda a: x.__setitem__(0, 0.0))(x)
    assert x.tolist() == [1, 2, 3]


def test_views_made_before_the_tape_see_tracked_writes(device):
    field = gt.asarray(np.zeros((3, 4), order="F"))
    flat, inner = gt.reshape(field.T, (-1,)), field[1:, 1:]

    def f(x):
        inner[...] = x
        return gt.sum(flat[3:] * gt.arange(9.0))

    assert gt.grad(f)(gt.ones(3)).tolist() == [3, 9, 15]


@pytest.mark.parametrize("axes", [(2, 1, 0), (1, 2, 0), (0, 2, 1)])
def test_asarray_keeps_the_order_of_a_transposed_array(device, axes):
    host = np.arange(24.0).reshape(2, 3, 4).transpose(axes)
    x = gt.asarray(host)
    assert x.strides == host.strides and x.tolist() == host.tolist()
    assert gt.asarray(host, copy=True).strides == host.copy().strides


class Traffic(Transform):
    """Counts the elements that ops make or write."""

    elements = 0

    def follow(self, tensor):
        return None

    def apply(self, op, operands, attributes):
        result = self.hand_on(op, operands, attributes)
        self.elements += result.size if result._link is None and op.name != "empty" else 0
        return result

    def write(self, op, operands, attributes):
        self.elements += operands[0].size if op.name == "assign" else operands[1].size
        self.hand_on(op, operands, attributes)


def by_rows(x, n):
    table = gt.ones((n, x.size))
    for i in range(1, n - 1):
        table[i] = gt.sin(table[i - 1]) * x * table[n - 1]
    return gt.sum(table)


def by_columns(x, n):
    table = gt.ones((x.size, n))
    for i in range(1, n):
        table.T[i] += table[:, i - 1] * x
    return gt.sum(table)


def by_index_arrays(x, n):
    table = gt.ones((n, x.size))
    for i in range(1, n):
        table[[i]] = table[[i - 1]] * x
    return gt.sum(table)


@pytest.mark.parametrize("fill", [by_rows, by_columns, by_index_arrays])
def test_filling_an_array_costs_its_size(fill, monkeypatch):
    backend, work = gt.Device("cpu")._backend, []
    for n in (100, 400):
        copied = []
        monkeypatch.setattr(backend, "copy", lambda array, copied=copied: (copied.append(array.size), array.copy())[1])
        with Traffic() as traffic:
            gt.grad(fill)(gt.full(8, 0.5), n)
        work.append(traffic.elements + sum(copied))
    assert work[1] < 4.1 * work[0]


def test_a_write_copies_only_the_saved_values_that_it_overlaps(device):
    table = gt.ones((16, 1 << 13))
    row = table[0].size * 8
    _, pullback = gt.vjp(lambda s: [gt.sum(table[i] * s) for i in range(16)], 1.0)
    before = gt.memory_stats()["in_use"]
    table[3:5] = 0
    assert gt.memory_stats()["in_use"] - before == 2 * row
    assert pullback([1.0] * 16)[0] == table.size
