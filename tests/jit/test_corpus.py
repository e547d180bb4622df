"""`gt.jit` changes nothing about whole programs, written as users write them."""

import logging
import warnings

import pytest

import gputensor as gt
from tests.jit.corpus import PROGRAMS
from tests.jit.observe import difference, identity, observe

pytestmark = pytest.mark.lenient


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_unchanged(name, device):
    plain = observe(lambda: PROGRAMS[name](identity))
    assert plain["raised"] == "nothing"  # a program catches the errors that it expects, and returns them
    found = difference(plain, observe(lambda: PROGRAMS[name](gt.jit)))
    assert found is None, found


@pytest.mark.parametrize(
    "one, other",
    [
        (lambda x: 1.0, lambda x: x.sum() / 2),
        (lambda x: x, lambda x: x + 1e-8),
        (lambda x: x, lambda x: gt.astype(x, gt.float32)),
        (lambda x: (x, x), lambda x: (x, x[:])),
        (lambda x: (x, x[:]), lambda x: (x, x.copy())),
        (lambda x: None, lambda x: print(x)),
        (lambda x: None, lambda x: logging.getLogger(__name__).error("lost")),
        (lambda x: None, lambda x: warnings.warn("lost", stacklevel=1)),
        (lambda x: x[2], lambda x: x[3]),
    ],
)
def test_the_comparison_tells_apart(one, other):
    first, again, second = (observe(lambda f=f: f(gt.ones(2))) for f in (one, one, other))
    assert difference(first, again) is None
    assert difference(first, second)
