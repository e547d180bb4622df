"""The ufuncs of `gputensor.numpy`, with their options and methods, against NumPy's."""

import pickle

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..numpy_cases import DATA, check, check_gradients, costly_device, lines  # noqa: F401

NAMES = sorted({f.__name__ for name in gnp.__all__ if isinstance(f := vars(gnp).get(name), gnp.ufunc)})
# At an infinity or a zero these follow the Array API standard, and NumPy does not.
STANDARD_AT_EXTREMES = {"floor_divide", "divmod"}


@pytest.mark.parametrize("name", NAMES)
def test_every_ufunc_in_every_kind_of_dtype(name, costly_device):  # noqa: F811
    ours, theirs = getattr(gnp, name), getattr(np, name)
    assert (ours.nin, ours.nout, theirs.__name__) == (theirs.nin, theirs.nout, name)
    assert pickle.loads(pickle.dumps(ours)) is ours and ours.__doc__
    samples = [("v", "p"), ("i", "k"), ("f", "2"), ("u", "u[::-1]"), ("z", "z[::-1]"), ("0.5", "2"), ("v[0]", "k[0]")]
    samples += [("b", "b[::-1]")] * (name != "reciprocal") + [("odd[:, None]", "odd")] * (
        name not in STANDARD_AT_EXTREMES
    )
    for operands in samples:
        line = f"np.{name}({', '.join(operands[: ours.nin])})"
        try:
            with np.errstate(all="ignore"):
                eval(line, DATA | {"np": np})
        except TypeError:
            check(line, fails=True)
        else:
            # An integer's reciprocal of 0 is whatever the processor makes of an infinity.
            check(line.replace("reciprocal(i", "reciprocal(i | 1").replace("reciprocal(u", "reciprocal(u | 1"))


@lines("""
    np.add(v, p, v), np.add(v, 1, out=p), np.multiply(i, 2, out=(v,)), np.add(v[:4], 1, out=m), np.less(v, p, out=i)
    np.add(v[1:], v[:-1], out=v[1:]), np.power(p, 2, out=p), np.add(v, p, out=i, casting="unsafe"), np.add(1, 2, out=o)
    np.divide(v, i, out=np.zeros(6), where=i != 0), np.negative(v, out=v, where=b), np.power(i, i, out=k, where=i > 0)
    np.add(i, k, dtype=float), np.add(v, p, dtype=int, casting="unsafe")
    np.less(v, p, dtype=bool), np.add(1, 2, dtype=float)
    np.add(m, 1, order="F").strides, np.divmod(i, 2, i, k), np.add([1, 2], (3, 4)), np.add(1, 2, out=i, where=b)
    np.add.reduce(m), np.add.reduce(g, None), np.multiply.reduce(m, 1, keepdims=True), np.maximum.reduce([v, p])
    np.logical_and.reduce([b, v > 0]), np.logical_or.reduce(g, 1), np.logical_xor.reduce(b), np.subtract.reduce(m, 1)
    np.bitwise_or.reduce(g, (0, 1)), np.bitwise_and.reduce(i[:0])
    np.bitwise_and.reduce(i, where=b), np.fmax.reduce(odd)
    np.subtract.reduce(v, initial=3), np.divide.reduce(k[2:])
    np.subtract.reduce(m[:1]), np.hypot.reduce(m, 1, keepdims=True)
    np.add.accumulate(m), np.multiply.accumulate(g, 1), np.maximum.accumulate(v), np.minimum.accumulate(m, 1)
    np.subtract.accumulate(i), np.logical_or.accumulate(~b)
    np.maximum.accumulate(e), np.add.accumulate(b), np.fmin.accumulate(odd)
    np.add.reduceat(v, [0, 4, 2]), np.maximum.reduceat(m, [1, 2], 1), np.add.outer(v, m), np.less.outer([1, 2], i)
    np.add.at(v, k, p), np.add.at(m, ([0, 0], [1, 1]), 1), np.add.at(m, [0, 0], v[:4]), np.subtract.at(i, k, 1)
    np.maximum.at(v, k, p), np.multiply.at(v, k, 2), np.negative.at(v, k), np.divide.at(v, k, p), np.add.at(i, k, p)
    np.add.at(v, b, 1), np.add.at(m, np.s_[:, 1], 1), np.power.at(m.T, [1, 1], 2), np.add.at(v, [], 1)
""")
def test_options_and_methods(line, device):
    check(line)


@lines("""
    np.ldexp([1.5, 5e-324, 1e308, 3], [-1074, 2000, -2000, 5000]), np.frexp([5e-324, 1.7e308, 8 - 2**-50, -8, 0.5])
    np.gcd(7540113804746346429, 4660046610375530309), np.lcm.reduce([4, 6, 10])
    np.gcd.reduce(i * 6), np.fmod(-(2**63), -1)
    np.logaddexp.reduce(v), np.logaddexp.accumulate(v)
    np.logaddexp2(2000, 2000), np.bitwise_and.reduce(u), np.add.reduce(u)
    np.add(u, u, dtype=np.int16), np.multiply(f, 2, out=v), np.add(v, p, out=f), np.sqrt(i * i, dtype=np.float32)
""")
def test_extremes_and_other_dtypes(line, costly_device):  # noqa: F811
    check(line)


@lines("""
    np.add(v), np.add(v, v, v, v), np.add(v, v, v, out=v)
    np.add(v, p, out=i), np.add(m, 1, out=v), np.add(1, 1, out=v[0])
    np.add(v, 1, out=[0]), np.add(v, 1, dtype=int)
    np.divide(i, 2, dtype=int), np.add(v, 1, out=v, where=i), np.add(v, m)
    np.add(v, 1, out=np.broadcast_to(o, 6)), np.add(v, 1, out=v, where=g > 0)
    np.add(v, 1, casting="x"), np.add(v, 1, out=(v, v))
    np.negative.reduce(v), np.subtract.reduce(m, None)
    np.subtract.reduce(e), np.add.accumulate(o), np.add.accumulate(m, 2)
    np.less.reduce(v), np.add.reduceat(v, [6]), np.negative.outer(v, v)
    np.add.at(v, [6], 1), np.add.at(v, k), np.add.at([1], 0, 1)
""")
def test_bad_input(line, device):
    check(line, fails=True)


@lines("""
    np.divide(v, p * b, out=np.zeros(6), where=b), np.add(v, p, out=v * 1), np.fmax(v, p - 1), np.deg2rad(v), np.modf(v)
    np.hypot.reduce(m, 1), np.subtract.accumulate(v)
    np.maximum.accumulate(v), np.multiply.outer(v, p), np.add.reduceat(v, [0, 2])
    y = v * 1; np.add.at(y, k, p); np.multiply.at(y, k, p); np.maximum.at(y, k, p); y
""")
def test_gradients(line, device):
    check_gradients(line)


def test_out_needs_no_temporary(simulator):
    x = gt.ones(64)
    gnp.add(x, 1.0, out=x)
    with simulator.count() as counted:
        gnp.add(x, 1.0, out=x)
    assert (counted.launches, counted.allocations) == (1, 0)
