import numpy as np
import pytest

import gputensor as gt
from gputensor.testing import check_grads

from ..support import assert_same


def arrays(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(-3, 4, shape).astype(np.float64) for shape in shapes]


CASES = {
    "ij,jk": [(2, 3), (3, 4)],
    "ba": [(2, 3)],
    "aB": [(2, 3)],
    "ii": [(3, 3)],
    "iii->i": [(2, 2, 2)],
    "ijij->ji": [(2, 3, 2, 3)],
    "i,i": [(3,), (3,)],
    "i,j->ji": [(2,), (3,)],
    " i j , j -> i ": [(2, 3), (3,)],
    "": [()],
    ",ij->": [(), (2, 3)],
    "i...": [(2, 3, 4)],
    "i...i": [(2, 3, 2)],
    "...ij,...jk": [(5, 1, 2, 3), (4, 3, 2)],
    "i...,...->...": [(2, 3), (4, 1)],
    "ij,ij->i": [(1, 3), (2, 1)],
    "ij,jk->ki": [(2, 0), (0, 3)],
    "ij,j->i": [(2, 1), (0,)],
    "bi,oij,bj->bo": [(2, 3), (4, 3, 5), (2, 5)],
    "ea,fb,abcd,gc,hd->efgh": [(2, 3), (2, 3), (3, 3, 3, 3), (2, 3), (2, 3)],
}


@pytest.mark.parametrize("subscripts", CASES)
def test_against_numpy(device, subscripts):
    operands = arrays(*CASES[subscripts])
    assert_same(gt.einsum(subscripts, *operands), np.einsum(subscripts, *operands))
    if device == "cpu":
        check_grads(lambda *x: gt.einsum(subscripts, *x), operands)


def test_random_expressions(device):
    rng = np.random.default_rng(0)
    for seed in range(200 if device == "cpu" else 20):
        sizes = dict(zip("abcdE", rng.integers(1, 4, 5)))
        inputs = ["".join(rng.choice(list(sizes), rng.integers(0, 4))) for _ in range(rng.integers(1, 5))]
        shapes = []
        for letters in inputs:
            own = {letter: size if rng.random() < 0.8 else 1 for letter, size in sizes.items()}
            shapes.append([own[letter] for letter in letters])
        output = "".join(letter for letter in rng.permutation(list(sizes)) if letter in "".join(inputs))[: seed % 4]
        subscripts, operands = ",".join(inputs) + (f"->{output}" if seed % 5 else ""), arrays(*shapes, seed=seed)
        result = gt.einsum(subscripts, *operands)
        assert_same(result, np.einsum(subscripts, *operands))
        assert len(inputs) == 1 or result.numpy().flags.c_contiguous


def test_lists_of_subscripts(device):
    a, b = arrays((2, 3, 4), (4, 2))
    for arguments in [(a, [30, 0, 2], b, [2, 1]), (a, [..., 1], b, [1, 2], [2, ...]), (a, [0, 1, 2], [])]:
        assert_same(gt.einsum(*arguments), np.einsum(*arguments))


def test_optimize_is_accepted():
    a, b = arrays((2, 3), (3, 4))
    for optimize in (True, "greedy", "optimal", ["einsum_path", (0, 1)]):
        assert_same(gt.einsum("ij,jk", a.tolist(), b, optimize=optimize), a @ b)


def test_pairs_are_taken_in_a_cheap_order():
    """From left to right this would need a trillion elements."""
    x = gt.ones(10**6)
    assert gt.einsum("i,j,i,j", x, x, x, x).item() == 1e12


def test_one_operand_with_nothing_to_sum_is_a_view(device):
    x = gt.zeros((2, 2))
    gt.einsum("ii->i", x)[...] = 1
    gt.einsum("ij->ji", x)[0, 1] = 2
    assert_same(x, [[1.0, 0], [2, 1]])


def test_dtypes():
    small = np.full(3, 100, np.int8)
    for operands in [(small, small), (small, np.ones(3, np.float32)), (small > 0, small > 0)]:
        assert_same(gt.einsum("i,i", *operands), np.einsum("i,i", *operands))
    assert_same(gt.einsum("i->", small, dtype=gt.int64), 300)
    ones = gt.ones(4096, dtype=gt.bfloat16)
    assert_same(gt.einsum("i,i,i", ones, ones, ones), np.array(4096, gt.bfloat16))


@pytest.mark.parametrize(
    "arguments",
    [
        ("ij,jk", np.ones((2, 3)), np.ones((2, 3))),
        ("ij,jk", np.ones((2, 2))),
        ("i", np.ones((2, 2))),
        ("ijk...", np.ones((2, 2))),
        ("ii", np.ones((1, 2))),
        ("i->j", np.ones(2)),
        ("i->ii", np.ones(2)),
        ("...i->i", np.ones((2, 2))),
        ("..i", np.ones((2, 2))),
        ("...i...", np.ones((2, 2))),
        ("i1", np.ones((2, 2))),
        ("i->i->i", np.ones(2)),
        ("...,...", np.ones(2), np.ones(3)),
        (np.ones(2), [52]),
        ("i",),
    ],
)
def test_bad_subscripts(device, arguments):
    with pytest.raises(ValueError):
        np.einsum(*arguments)
    with pytest.raises(ValueError, match="einsum"):
        gt.einsum(*arguments)
