"""Sets and orderings."""

import pytest

import gputensor as gt

from ..snippets import assert_agrees, assert_differentiable, assert_fails_alike, table


@table("""
    np.unique(k), np.unique(grid), np.unique([3, 1, 3]), np.unique(flags), np.unique(empty), np.unique(2)
    np.unique(grid, True, True, True), np.unique(k, return_counts=True), np.unique(empty, True, True, True)
    np.unique(holes, True, True, True), np.unique(holes), np.unique([nan, 1, nan], return_counts=True, equal_nan=False)
    np.unique(grid, True, True, True, 0), np.unique(grid.T, True, True, True, -1), np.unique(k, True, True, axis=0)
    np.unique(cube > 0, axis=1), np.unique(grid[:0], axis=0), np.unique(grid[:, :0], return_counts=True, axis=0)
    np.isin(grid, [1, 5]), np.isin(k, grid, invert=True), np.isin(v, []), np.isin([nan, 1], [nan, 1]), np.isin(1, k)
    np.intersect1d(k, grid), np.intersect1d(k, [5.0, 1, 1, 9], return_indices=True), np.intersect1d(k, empty)
    np.intersect1d([3, 1, 2], [2, 3], True, True), np.intersect1d([nan, 1], [nan, 1])
    np.union1d(k, grid), np.union1d([nan, 2], [nan, 1]), np.union1d(k, empty)
    np.setdiff1d(k, grid), np.setdiff1d([5, 1, 3], [1], assume_unique=True), np.setdiff1d(k, [])
    np.setxor1d(k, grid), np.setxor1d([3, 1], [1, 2], True), np.setxor1d(empty, empty), np.setxor1d([nan], [nan])
    np.lexsort((v, k)), np.lexsort(grid.T), np.lexsort([[2, 1, 1], [0, 0, 0]]), np.lexsort((cube, cube > 0), 0)
    np.lexsort(([2**62 + 1, 2**62], [0.5, 0.5])), np.lexsort((empty, empty))
    np.partition(v, 3)[3], np.partition(m, (1, -1), 0)[1::2], np.partition(m, 20, None)[20]
    np.argpartition(v, -2)[-2], np.argpartition(m, 2, axis=0)[2], np.unique(np.argpartition(v, 4)[:4])
""")
def test_agrees_with_numpy(snippet, device):
    assert_agrees(snippet, device)


OTHER_DTYPES = table("""
    np.unique(small, True, True, True), np.unique(single), np.unique(half), np.unique(z), np.lexsort((z, flags))
    np.intersect1d(small, small[:4] + 0.0), np.union1d(small, single), np.isin(small, k), np.setdiff1d(small, k)
""")


@OTHER_DTYPES
def test_other_dtypes_on_the_cpu(snippet):
    assert_agrees(snippet, gt.Device("cpu"))


@pytest.mark.exhaustive
@OTHER_DTYPES
def test_other_dtypes_on_a_gpu(snippet, cuda):
    assert_agrees(snippet, cuda)


@table("""
    np.unique(grid, axis=2)
    np.isin(k, k, kind="hash")
    np.lexsort(())
    np.lexsort((v, u))
    np.partition(v, 12)
    np.partition(v, 1.5)
    np.argpartition(m, 1, axis=2)
    np.argpartition(v, 1, kind="quick")
""")
def test_fails_as_numpy_does(snippet, device):
    assert_fails_alike(snippet)


@table("""
    lambda v: (np.unique(v), np.partition(v, 3), np.setdiff1d(v, [0.0]))
    lambda m: np.unique(m, axis=1)
""")
def test_gradients(snippet, device):
    assert_differentiable(snippet)
