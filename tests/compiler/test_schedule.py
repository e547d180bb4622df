"""The order of a compiled function's steps, and the memory that they share."""

import dataclasses
import itertools

import pytest

import gputensor as gt
from gputensor._codegen.schedule import Launch, ScheduleError, verify, with_lifetimes
from gputensor._compiler import rematerialise
from gputensor._compiler.executable import Executable
from gputensor._jit import engines

from .. import graphs


def shared_across(unfusable):
    def f(a, b):
        p = gt.cumulative_sum(a) * 2
        q = p + 1
        r = b * b
        return p + unfusable(q + r), q, r

    return f


def test_a_value_is_not_computed_by_a_kernel_that_was_merged_away(device):
    a, b = gt.asarray([1.0, 2.0]), gt.ones(2)
    assert [x.tolist() for x in gt.jit(shared_across(gt.cumulative_sum))(a, b)] == [[6, 18], [3, 7], [1, 1]]
    assert gt.jit(shared_across(gt.sort))(a, b)[0].tolist() == [6, 14]
    assert gt.trace(shared_across(gt.cumulative_sum), a, b)(a, b)[0].tolist() == [6, 18]


def test_random_graphs_equal_eager(device, exhaustive):
    on_cpu, on_gpu = (20_000, 100) if exhaustive else (150, 2)
    for seed in range(on_cpu if device == "cpu" else on_gpu):
        graphs.check(seed, calls=1 if device == "cpu" else 3)  # the third updates a CUDA graph


def scheduled(f, *arguments):
    return engines.scheduled(gt.jit(f)._read(arguments, {})[0].traced)


def with_steps(schedule, steps):
    return dataclasses.replace(schedule, steps=tuple(steps))


def swapped(schedule, first, second):
    """With lifetimes that suit the new order, so that only the order is wrong."""
    steps = list(schedule.steps)
    steps[first], steps[second] = steps[second], steps[first]
    return with_lifetimes(with_steps(schedule, steps))


def test_a_read_before_its_write_is_rejected():
    schedule = scheduled(shared_across(gt.sort), gt.ones(2), gt.ones(2)).schedule
    verify(schedule)
    with pytest.raises(ScheduleError, match="step 0 reads a value that has not been computed yet"):
        verify(swapped(schedule, 0, 1))


def test_a_read_after_an_overwrite_is_rejected():
    def f(x):
        ordered = gt.sort(x)
        x += 1
        return ordered

    with pytest.raises(ScheduleError, match="step 1 reads a value that has been overwritten"):
        verify(swapped(scheduled(f, gt.ones(2)).schedule, 0, 1))


def test_wrong_lifetimes_and_writes_are_rejected():
    schedule = scheduled(lambda x: gt.sort(gt.sort(x) * 2), gt.ones(4)).schedule
    first, kernel, last = schedule.steps
    assert isinstance(kernel, Launch) and kernel.writes[0].version == 1
    (read,), (written,), replace = kernel.reads, kernel.writes, dataclasses.replace
    for steps, problem in [
        ([replace(first, frees=(read.slot,)), kernel, last], "has been freed"),
        ([first, kernel, replace(last, frees=())], "never freed"),
        ([first, kernel, replace(last, frees=(*last.frees, *schedule.inputs))], "does not hold"),
        ([first, replace(kernel, writes=(written._replace(slot=schedule.inputs[0]),)), last], "not its to change"),
        ([first, replace(kernel, writes=(written._replace(offset=8),)), last], "outside its slot"),
        ([first, replace(kernel, reads=(read._replace(offset=24, strides=(-8,)),)), last], "yet to read"),
        ([first, kernel, kernel, last], "overwritten"),
    ]:
        with pytest.raises(ScheduleError, match=problem):
            verify(with_steps(schedule, steps))


def test_each_swap_is_rejected_or_changes_nothing():
    outcomes = []
    for seed in range(12):
        plan = scheduled(graphs.graph(seed), *graphs.arguments(seed))

        def results(schedule, plan=plan, seed=seed):
            given = graphs.arguments(seed)
            return [x.tolist() for x in (*Executable(plan._replace(schedule=schedule)).run(given, {}), *given)]

        expected = results(plan.schedule)
        for pair in itertools.combinations(range(len(plan.schedule.steps)), 2):
            try:
                verify(other := swapped(plan.schedule, *pair))
            except ScheduleError:
                outcomes.append("rejected")
            else:
                assert results(other) == expected, (seed, pair)
                outcomes.append("harmless")
    assert min(outcomes.count("rejected"), outcomes.count("harmless")) > 30


def test_every_compilation_is_verified(monkeypatch):
    def f(x):
        ordered = gt.sort(x)
        x[gt.argmax(x)] = 0
        return ordered

    monkeypatch.setattr("gputensor._compiler.scheduling.with_lifetimes", lambda schedule: swapped(schedule, 0, -1))
    with pytest.raises(ScheduleError, match="a fault in gputensor"):
        gt.jit(f)(gt.ones(3))


def test_values_that_are_computed_again_are_the_same(monkeypatch, exhaustive):
    monkeypatch.setattr(rematerialise, "_LARGE", 1)
    monkeypatch.setattr(rematerialise, "_LONG", 1)
    for seed in range(5000 if exhaustive else 60):
        graphs.check(seed, calls=1)
