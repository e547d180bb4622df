"""NumPy's own functions, and libraries built on them, given tensors."""

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..numpy_cases import check, lines
from ..support import assert_same


@lines("""
    np.exp(v), np.add(v, [1] * 6), np.add(v, p, out=v)
    np.negative(v, out=p, where=b), np.divmod(i, 2), np.matmul(s, m, out=m)
    np.add.reduce(m, 1), np.add.reduce(m, out=v[:4]), np.maximum.accumulate(v), np.add.outer(v, p), np.add.at(v, k, 1)
    np.arange(6) + v, np.float64(2) * v, np.ones(6) < v, np.eye(3) @ m, np.arange(6)[:, None] ** p, np.ones(()) - v[0]
    np.concatenate([v, np.ones(2)]), np.where(b, v, 0), np.mean(m, axis=0)
    np.amax(m), np.around(v, 1), np.zeros_like(i)
    np.linalg.norm(m), np.median(v)
    np.einsum("ij->j", m), np.lib.stride_tricks.sliding_window_view(v, 2), np.zeros(2, like=v)
    np.shape(m), np.result_type(f, 1), np.allclose(v, v)
    np.copyto(v, 1), np.clip(v, a_min=0, a_max=None), np.array([1], like=v)
""")
def test_numpy_answers_with_tensors(line, device):
    check(line, module=np)


def test_results_stay_on_the_tensors_device(cuda):
    x = gt.ones(2)
    with gt.Context("cpu"):
        assert {y.device for y in (np.exp(x), np.ones(2) + x, np.append([1], x), np.ones(2, like=x))} == {cuda}


def test_numpy_arrays_are_changed_in_place(device):
    x, host = gt.asarray([1.0, 2.0]), np.ones(2)
    same = host
    host += x
    np.add.at(host, [0, 0], x)
    np.multiply(host, x, out=host, where=x > 1)
    assert host is same and host.tolist() == [5, 6]
    np.copyto(host, x)
    assert host.tolist() == [1, 2] and np.cumsum(x, out=host) is host and host.tolist() == [1, 3]
    with pytest.raises(TypeError, match="cannot cast"):
        np.ones(2, int).__iadd__(x)
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(host, 2).__iadd__(x)


def test_gradients_pass_through_numpy_and_are_never_dropped(device):
    x = gt.asarray([1.0, 2.0])
    assert_same(gt.grad(lambda x: np.sum(np.square(np.ones(2) * x)))(x), [2.0, 4.0])
    host = np.ones(2)
    for leak in (host.__iadd__, lambda x: np.copyto(host, x), np.atleast_1d):
        with pytest.raises(TypeError, match="gradient would be lost"):
            gt.grad(lambda x, leak=leak: leak(x))(x)
    assert host.tolist() == [1, 1]


def test_other_array_types_get_their_turn():
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "ufunc"

        def __array_function__(self, *args):
            return "function"

    assert (np.add(gt.ones(2), Other()), np.concatenate([gt.ones(2), Other()])) == ("ufunc", "function")


def test_assertions(device):
    x = gt.asarray([1.0, 2.0])
    ours = [getattr(gnp.testing, f"assert_{name}") for name in ("equal", "almost_equal", "allclose", "array_equal")]
    for compare in (*ours, np.testing.assert_allclose, np.testing.assert_array_equal):
        compare(x, [1, 2])
        compare(x[0], 1)
        with pytest.raises(AssertionError):
            compare(x, x + 1)
    gnp.testing.assert_equal({"a": [x]}, {"a": [x]})


def test_scipy(device):
    optimize, special = pytest.importorskip("scipy.optimize"), pytest.importorskip("scipy.special")
    x = gt.asarray([0.5, 2.0])
    found = optimize.minimize(gt.value_and_grad(lambda p: gnp.sum((p - x) ** 2)), 0 * x, jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(found.x, x, 1e-6)
    assert_same(special.expit(x), special.expit(x.numpy()), 4)


def test_matplotlib(device):
    figure = pytest.importorskip("matplotlib.figure").Figure((1, 1), 20)
    (axes, labelled), x = figure.subplots(2), gnp.linspace(0, 1, 4)
    (line,) = axes.plot(x, x * x)
    bars = labelled.bar(list("abcd"), x)
    counts, *_ = axes.hist(x, 2)
    axes.imshow(gnp.outer(x, x), vmax=x.max())
    axes.scatter(x, x, c=x)
    figure.draw_without_rendering()
    assert line.get_xydata()[:, 1].tolist() == (x * x).tolist() and counts.tolist() == [2, 2]
    assert [float(bar.get_height()) for bar in bars] == x.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make", [np.random.RandomState, np.random.default_rng, lambda n: np.random.seed(n) or np.random]
)
def test_numpys_shuffle_never_duplicates_rows(make, device):
    matrix, vector, expected = gt.reshape(gt.arange(8), (4, 2)), gt.arange(6), list(range(6))
    with pytest.raises(TypeError, match="gputensor.numpy.random.shuffle"):
        make(0).shuffle(matrix)
    assert matrix.ravel().tolist() == list(range(8))
    make(0).shuffle(vector)
    make(0).shuffle(expected)
    assert vector.tolist() == expected != sorted(expected)
    assert make(0).permutation(matrix).tolist() == make(0).permutation(matrix.numpy()).tolist()
    with pytest.warns(UserWarning, match="not a subclass of 'Sequence'"):  # other types fare as they did
        make(0).shuffle({0: 0, 1: 1})
