import numpy as np

import gputensor as gt
import gputensor.numpy as gnp

from . import Record
from .elementwise import ONE, TWO

windows, numpy_windows = gnp.lib.stride_tricks.sliding_window_view, np.lib.stride_tricks.sliding_window_view


def bits(x):
    return x.view(f"u{x.dtype.itemsize}")


def about(xp):
    """What is settled of a partition: the places that were asked for, and what lies between them."""

    def call(x):
        for_each = xp.partition(x, (1, -1), 0), xp.take_along_axis(x, xp.argpartition(x, (1, -1), 0), 0)
        return tuple(part for y in for_each for part in (y[:2], xp.sort(y[2:-1], 0), y[-1]))

    return call


RECORDS = [
    Record("fmod", gnp.fmod, np.fmod, TWO, kinds="biuhf", bad=[(lambda: gnp.fmod(1j, 1), TypeError)]),
    Record("gcd", gnp.gcd, np.gcd, TWO, kinds="iu", between=(-60, 60), bad=[(lambda: gnp.gcd(1.0, 2), TypeError)]),
    Record("cbrt", gnp.cbrt, np.cbrt, ONE, kinds="biuhf", bad=[(lambda: gnp.cbrt(1j), TypeError)]),
    Record("exp2", gnp.exp2, np.exp2, ONE, ulps=8, scale=1),
    Record(
        "sliding_window_view",
        lambda x: windows(x, (2, 3)),
        lambda x: numpy_windows(x, (2, 3)),
        [[(3, 5)], [(2, 3)]],
        bad=[(lambda: windows(gt.ones(2), 3), ValueError), (lambda: windows(gt.ones(3), 2).fill(0), ValueError)],
    ),
    Record("long windows", lambda x: windows(x, 9, 0), lambda x: numpy_windows(x, 9, 0), [[(19, 2)], [(9,)]], "f"),
    Record("partition", about(gnp), about(np), [[(7, 3)], [(4, 2)]], bad=[(lambda: gnp.partition([1], 1), ValueError)]),
    Record(
        "as_strided",
        lambda x: gnp.lib.stride_tricks.as_strided(x.copy(), (3, 3), (2 * x.itemsize, x.itemsize)),
        lambda x: np.lib.stride_tricks.as_strided(x.copy(), (3, 3), (2 * x.itemsize, x.itemsize)),
        [[(3, 5)]],
    ),
    Record(
        "view",
        bits,
        bits,
        ONE,
        kinds="bif",
        differentiable=False,
        bad=[(lambda: gt.ones(3).view(gt.complex128), ValueError), (lambda: bits(gt.ones(3)).fill(0), ValueError)],
    ),
]
