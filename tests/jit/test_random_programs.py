"""`gt.jit` changes nothing about random programs with state and control flow."""

import functools

import pytest

from gputensor._jit.frontend import unrolling
from tests.jit.observe import identity
from tests.jit.random_programs import Program

pytestmark = pytest.mark.lenient


@pytest.mark.parametrize("first", range(40))
def test_a_random_program_is_unchanged(first, exhaustive):
    for seed in range(first, 1000 if exhaustive else 40, 40):
        program = Program(seed)
        found = program.difference()
        assert found is None, f"seed {seed}, {found}\n{program}"


def test_the_comparison_notices_a_function_that_runs_twice():
    def twice(f):
        return functools.wraps(f)(lambda *args: [f(*args), f(*args)][1])

    programs = [Program(seed) for seed in range(10)]
    assert not any(program.difference(identity) for program in programs)
    assert sum(bool(program.difference(twice)) for program in programs) >= 5


def test_reading_ends_although_a_range_differs_by_the_path_and_has_a_computed_length(monkeypatch):
    monkeypatch.setattr(unrolling, "_MOST_EXITS", 16)
    assert Program(3157).difference() is None
