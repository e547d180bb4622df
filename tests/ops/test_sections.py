"""Blocks whose place and lengths are operands. No bounds take one outside its tensor."""

import pytest

import gputensor as gt
from gputensor._ops import sections


@pytest.mark.parametrize("wrap", [lambda f: f, gt.jit])
@pytest.mark.parametrize(
    ("start", "length", "step", "expected"),
    [
        (1, 2, 1, [1, 2, -1]),
        (3, 2, -1, [3, 2, -1]),
        (4, 9, 1, [2, 3, 4]),
        (-7, 2, 1, [0, 1, -1]),
        (0, 3, -1, [2, 1, 0]),
        (99, -1, 1, [-1, -1, -1]),
    ],
)
def test_a_block_is_read_and_written_within_its_tensor(device, wrap, start, length, step, expected):
    def f(x, bounds):
        geometry, given = {"sizes": (3,), "steps": (step,)}, (bounds[0], bounds[1])

        def turn(x, _):
            block = sections.read(x, *given, fill=-1, **geometry)
            sections.write(x, gt.full(3, 10.0), *given, add=True, **geometry)
            return x, block

        return gt.scan(turn, x, length=1)

    x, (block,) = wrap(f)(gt.arange(5.0), gt.asarray([start, length]))
    assert (block.tolist(), x.tolist()) == (expected, [n + 10 * (n in expected) for n in range(5)])
