"""Random programs mean the same compiled as eagerly: their results, their writes, their aliases and their gradients."""

import numpy as np
import pytest

import gputensor as gt

from ..programs import Program, Shuffle, arguments

LONG = (1, 3, 17, 32, 64, 70, 130)


def seeds(device, exhaustive, on_cpu, on_gpu):
    return range((on_cpu if device == "cpu" else on_gpu) * (10 if exhaustive else 1))


def assert_close(actual, expected):
    for found, wanted in zip(gt.tree.leaves(actual), gt.tree.leaves(expected), strict=True):
        assert (found.shape, found.dtype, found.device) == (wanted.shape, wanted.dtype, wanted.device)
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), 1e-9, 1e-11)


def check_values(seed, engine="fused", length=12, shared=False, kind=Program, **sizes):
    outcomes = []
    for function in (gt.jit(kind(seed, length), engine=engine), kind(seed, length)):
        x, y, z, scale = arguments(seed, **sizes)
        if shared:
            y, z = x[::-1], x[(0,) * (x.ndim - 1)]
        function(x, y, z, scale)
        results = function(x, y, z, scale + 0.25)  # a warm call, on what the first one wrote
        values = [each.copy() for each in (*results, x, y, z)]
        for mark, each in enumerate(results):  # shows what shares memory with what
            if each.flags.writeable:
                each += mark + 1
        outcomes.append((values, results, x, y, z))
    assert_close(*outcomes)


def check_gradients(seed, length=12, **sizes):
    def loss(x, y, z, scale):
        return sum(gt.sum(gt.sin(each)) for each in Program(seed, length)(x, y, z, scale))

    slope = lambda f: gt.value_and_grad(f, (0, 1, 2, 3))
    expected = slope(loss)(*arguments(seed, **sizes))
    assert_close(gt.jit(slope(loss))(*arguments(seed, **sizes)), expected)
    assert_close(slope(gt.jit(loss))(*arguments(seed, **sizes)), expected)


def each_seed(check, numbers, **options):
    for seed in numbers:
        try:
            check(seed, **options)
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise


@pytest.mark.kernels
@pytest.mark.parametrize(
    "options",
    [{}, {"shared": True}, {"sizes": LONG}, {"length": 40}, {"kind": Shuffle}],
    ids=["small", "shared", "long_axes", "long", "shuffle"],
)
def test_values(device, exhaustive, options):
    each_seed(check_values, seeds(device, exhaustive, 20 if "length" in options else 60, 2), **options)


def test_the_interpreter(device, exhaustive):
    each_seed(check_values, seeds(device, exhaustive, 100, 3), engine="interpret")


@pytest.mark.parametrize("options", [{}, {"sizes": LONG}], ids=["small", "long_axes"])
def test_gradients(device, exhaustive, options):
    each_seed(check_gradients, seeds(device, exhaustive, 25, 1), **options)


def test_rows_in_pieces(device, exhaustive, monkeypatch):
    monkeypatch.setattr(
        device._backend, "piece", lambda size, _, along: size if size <= (20 if along else 4) else 3 + 5 * along
    )
    each_seed(check_values, seeds(device, exhaustive, 40, 2), sizes=LONG)


def test_rows_and_bands_of_columns_in_one_kernel(cuda, exhaustive, monkeypatch):
    monkeypatch.setattr(cuda._backend, "band", lambda length, rows: 3)

    def check(seed):
        x, y, _, scale = arguments(seed, sizes=(4, 5, 17, 64))

        def f(x, y):
            z = gt.tanh(x - gt.max(x, axis=-1, keepdims=True)) * y
            return z, gt.sum(z, axis=0), gt.min(x * scale, axis=0), gt.sum(z * gt.sum(y, axis=0), axis=-1)

        assert ("bands" in gt.jit(f).explain(x, y)) == (x.ndim > 1)
        assert_close(gt.jit(f)(x, y), f(x, y))

    each_seed(check, seeds(cuda, exhaustive, 0, 4))
    each_seed(check_gradients, seeds(cuda, exhaustive, 0, 1), sizes=LONG)
