"""The order of a compiled function's steps, and the memory that they share."""

import gputensor as gt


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
