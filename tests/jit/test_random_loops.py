"""`gt.jit` changes neither the values nor the gradients of random nests of loops."""

import functools
import itertools

import pytest

from tests.jit.observe import identity
from tests.jit.random_loops import Program

pytestmark = pytest.mark.lenient

# Long programs take seconds to compile, so they are left to the sweep.
SHORT = list(itertools.islice((seed for seed in itertools.count() if len(str(Program(seed))) < 720), 30))


@pytest.mark.parametrize("seed", [*SHORT, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1000, 1100))])
def test_a_random_loop_is_unchanged(seed):
    program = Program(seed)
    found = program.difference()
    assert found is None, f"seed {seed}, {found}\n{program}"


def test_most_random_loops_compile_whole():
    assert sum(Program(seed).refusal() is None for seed in SHORT) >= 0.7 * len(SHORT)


def test_the_comparison_notices_a_function_that_runs_twice():
    def twice(f):
        return functools.wraps(f)(lambda *args: [f(*args), f(*args)][1])

    programs = [Program(seed) for seed in SHORT[:10]]
    assert not any(program.difference(identity) for program in programs)
    assert sum(bool(program.difference(twice)) for program in programs) >= 5
