import numpy as np

import gputensor as gt

from . import Record

LINES = [[(3, 4)], [(5,)], [(2,)], [(2, 0, 3)], [(2, 1, 6)]]
BLOCKS = [[(2, 3, 4)], [(3, 2, 5)]]


def record(name, shapes, variants, kinds, bad=(), **options):
    def calls(module):
        return lambda x: [getattr(module.fft, name)(x, **variant) for variant in variants]

    bad = [(lambda keywords=keywords: getattr(gt.fft, name)(gt.ones((2, 2)), **keywords), e) for keywords, e in bad]
    return Record(name, calls(gt), calls(np), shapes, kinds=kinds, bad=bad, **{"ulps": 16, "scale": 10} | options)


def along_one(name, kinds):
    variants = [{}, {"n": 1}, {"n": 3, "norm": "ortho"}, {"n": 8, "norm": "forward"}, {"n": 4, "axis": 0}]
    bad = [({"n": 0}, ValueError), ({"n": 1.5}, TypeError), ({"axis": 2}, IndexError), ({"norm": "none"}, ValueError)]
    return record(name, LINES, variants, kinds, bad)


def along_many(name, kinds):
    variants = [
        {},
        {"axes": (2, 0), "norm": "ortho"},
        {"s": (3, -1, 2), "axes": (0, 1, 2), "norm": "forward"},
        {"s": (4, 2, 5), "axes": (1, -2, 0)},
    ]
    bad = [
        ({"s": (2,), "axes": (0, 1)}, ValueError),
        ({"s": (0,), "axes": (0,)}, ValueError),
        ({"axes": (2,)}, IndexError),
    ]
    return record(name, BLOCKS, variants, kinds, bad, scale=40)


RECORDS = [
    *(along_one(name, "bifc") for name in ("fft", "ifft", "irfft", "hfft")),
    *(along_one(name, "bif") for name in ("rfft", "ihfft")),
    *(along_many(name, "ifc") for name in ("fftn", "ifftn", "irfftn")),
    along_many("rfftn", "if"),
    *(
        record(name, LINES, [{}, {"axes": -1}, {"axes": (0, 0)}], "biuhfc", [({"axes": 2}, IndexError)], ulps=0)
        for name in ("fftshift", "ifftshift")
    ),
]
