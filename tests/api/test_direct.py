"""The direct path gives just what the general one does: values, dtypes, scalars, layouts, views, writes and errors."""

import gc
import itertools
import operator
import sys
import threading

import numpy
import pytest

import gputensor as gt
import gputensor.numpy as np
from benchmarks import small
from gputensor._api.direct import plans
from gputensor._core.op import Primitive, View
from gputensor.numpy import _direct

from ..support import DTYPES, direct_path, python

EDGES = [0, 1, -1, 2, -0.0, 0.5, -2.5, 7, 200, numpy.inf, -numpy.inf, numpy.nan]
NUMBERS = [
    True,
    0,
    2,
    -3,
    300,
    2**70,
    0.5,
    -1.5,
    1e300,
    numpy.nan,
    1j,
    numpy.float32(2),
    numpy.int8(3),
    numpy.uint64(2),
]
UFUNCS = sorted({each.__name__ for each in vars(np).values() if isinstance(each, np.ufunc)})
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]


def edges(dtype, shape=(12,)):
    with numpy.errstate(all="ignore"):
        values = numpy.array(EDGES if numpy.dtype(dtype).kind in "fcV" else [0, 1, -1, 2, 3, 7, -8, 100, 5, 4, 6, 9])
        return gt.asarray(values.astype(dtype).reshape(shape), copy=True)


def described(x, roots):
    if isinstance(x, (tuple, list)):
        return type(x), [described(each, roots) for each in x]
    if not isinstance(x, gt.Tensor):
        return type(x), x.tolist() if isinstance(x, numpy.ndarray) else x
    links = [(link.op, link.base.shape, repr(link.attributes)) for link in x._views()]
    facts = x.shape, x.dtype, x._is_scalar, x.flags.writeable, x.flags.c_contiguous
    return x._array.astype(complex if x.dtype.kind in "fcV" else object), facts, links if id(x._root) in roots else None


def outcome(f, make):
    given = make()
    roots = {id(x._root) for x in given if isinstance(x, gt.Tensor)}  # a view of a temporary is as good as a new tensor
    try:
        result = f(*given)
    except Exception as error:
        return type(error), str(error)
    return described([result, *given], roots)


def is_close(a, b):
    if isinstance(a, (tuple, list)):
        return type(b) is type(a) and len(a) == len(b) and all(map(is_close, a, b))
    if isinstance(a, numpy.ndarray):
        with numpy.errstate(all="ignore"):
            return a.shape == b.shape and (
                (a == b).all() if a.dtype == object else numpy.allclose(a, b, 1e-6, 1e-12, True)
            )
    return type(a) is type(b) and (a is b or a == b or (a != a and b != b))


def assert_agrees(f, make, what):
    found = outcome(f, make)
    with direct_path(False):
        expected = outcome(f, make)
    assert is_close(found, expected), " ".join(f"{what}: {found}, not {expected}".split())


def pairs():
    for a, b in itertools.product(DTYPES, repeat=2):
        yield lambda a=a, b=b: (edges(a, (12, 1)), edges(b))
    for dtype, number in itertools.product(DTYPES, NUMBERS):
        yield lambda dtype=dtype, number=number: (edges(dtype), number)
        yield lambda dtype=dtype, number=number: (number, edges(dtype, (3, 4)).T)
        yield lambda dtype=dtype, number=number: (edges(dtype)[6], number)
    for dtype, i, j in itertools.product(
        [gt.bool, gt.int8, gt.int64, gt.float32, gt.float64], (0, 2, 6, 9), (0, 2, 10)
    ):
        yield lambda dtype=dtype, i=i, j=j: (edges(dtype)[i], edges(dtype)[j])


@pytest.mark.parametrize("name", UFUNCS)
def test_ufuncs(name, exhaustive):
    f = getattr(np, name)
    singles = [lambda dtype=dtype, key=key: (edges(dtype, (3, 4)).T[key],) for dtype in DTYPES for key in (..., (0, 0))]
    for make in singles if f.nin == 1 else itertools.islice(pairs(), 0, None, 1 if exhaustive else 5):
        assert_agrees(f, make, f"{name}{make()}" if exhaustive else name)


@pytest.mark.parametrize("name", [*OPERATORS, *(f"i{name}" for name in OPERATORS), "lt", "ge", "eq", "ne", "matmul"])
def test_operators(name, exhaustive):
    for make in itertools.islice(pairs(), 0, None, 1 if exhaustive else 3):
        assert_agrees(getattr(operator, f"__{name}__"), make, name)


def test_subscripts():
    s, k, mask = gt.asarray([1])[0], gt.asarray([2, 0]), gt.asarray([True, False, True])
    entries = [0, -1, 5, True, numpy.int8(1), s, gt.asarray(1), None, ..., slice(None), slice(1, None), k, mask, [0, 1]]
    entries += [slice(None, None, -2), slice(s, None), slice(0, 2, 0), slice(0.5), k * 1.0, 1.5]
    keys = [(), *entries, *itertools.product(entries, repeat=2), (0, ..., 1), (k, None, k), (..., 0, ...)]
    for key, view in itertools.product(
        keys, [lambda x: x, lambda x: x.T[:3], lambda x: x[0, 0], lambda x: x[0, 0, ...]]
    ):
        make = lambda dtype=gt.float64, view=view: (view(edges(dtype, (3, 4))),)
        assert_agrees(operator.itemgetter(key), make, key)
        assert_agrees(lambda x, key=key: x.__setitem__(key, 2.5), make, key)
        assert_agrees(lambda x, key=key: x.__setitem__(key, x[::-1][key]), make, key)


@pytest.mark.parametrize("run", [1, 1000])
def test_large_masks(run):
    make = lambda: (gt.arange(60_000.0).reshape(300, 200), gt.arange(60_000).reshape(300, 200) // run % 2 == 0)
    assert_agrees(lambda x, mask: (x[mask], x[:, mask[0]], x[mask[:, 0], 1:]), make, run)
    assert_agrees(lambda x, mask: x.__setitem__(mask, x.reshape(-1)[::-2]), make, run)


@pytest.mark.parametrize("key", [1, slice(1, 3)])
def test_stores_convert_alike(key):
    for dtype in DTYPES:
        for value in [*NUMBERS, *(edges(other)[7] for other in DTYPES), *(edges(other)[6:8] for other in DTYPES)]:
            assert_agrees(operator.setitem, lambda dtype=dtype, value=value: (edges(dtype), key, value), (dtype, value))


@pytest.mark.parametrize("name", [*_direct._LIMITS | _direct._OWN])
def test_functions(name):
    f = operator.attrgetter(name)(np)
    for dtype in gt.bool, gt.uint8, gt.int64, gt.float16, gt.float32, gt.float64, gt.complex128:
        v = lambda dtype=dtype: gt.asarray([1, 2, 2, 5, 7, 9]).astype(dtype)
        m = lambda dtype=dtype: gt.asarray([[4, 1, 0], [2, 7, 1], [1, 3, 9]]).astype(dtype).T
        makers = [lambda: (v(),), lambda: (m(),), lambda: (v()[1],), lambda: (v()[:0],), lambda: (3,), lambda: (2, 9)]  # noqa: B023
        makers += [lambda: (v(), v()), lambda: (m(), m()), lambda: (m(), 0), lambda: (v(), 1), lambda: ([v(), v()],)]  # noqa: B023
        makers += [lambda: (v(), v(), v()), lambda: (v(), 2, 6), lambda: (v(), v(), -1), lambda: ([1, 2.5],)]  # noqa: B023
        makers += [lambda: (v(), 1.5), lambda: (v(), v()[1]), lambda: (v(), [1.0]), lambda: (v(), m())]  # noqa: B023
        makers += [lambda: (3, dtype), lambda: (v(), np.int8), lambda: (2, float), lambda: (2, object)]  # noqa: B023
        for make in makers if "empty" not in name else ():
            assert_agrees(f, make, (name, make()))
    assert_agrees(lambda x: f(x).shape, lambda: (edges(gt.float64, (3, 4)),), name)


@pytest.mark.parametrize("name", [*_direct._VIEWS, "T"])
def test_views(name):
    f = operator.attrgetter("T") if name == "T" else getattr(np, name)
    shapes = [lambda x: x, lambda x: x.T, lambda x: x[0], lambda x: x[0, 0], lambda x: x[:1, ::2], lambda x: x[:0]]
    shapes.append(lambda x: gt.broadcast_to(x, (3, 4)))
    arguments = [(), (0,), (1,), (True,), (1.0,), (-1,), (0, 1), ((1, 0),), ((1.0, 0),), ((2, 6),), ((2, 3, 4),)]
    for _, dtype, view, rest in itertools.product(range(2), (gt.int8, gt.complex64), shapes, arguments):
        make = lambda dtype=dtype, view=view, rest=rest: (view(edges(dtype, (3, 4))), *rest)
        assert_agrees(f, make, (name, make()))


@pytest.mark.parametrize("name", ["copy", "astype", "flatten", "any", "all", "reshape", "transpose"])
def test_methods(name):
    arguments = [(), (0,), (-1,), (4, 3), ("F",), (None,), (float,), ("i1",), (np.float32,), (gt.int64,), (str,)]
    for dtype, key, rest in itertools.product(DTYPES, [..., (0, 1), (0, 1, ...), (slice(2), 1)], arguments):
        make = lambda dtype=dtype, key=key, rest=rest: (edges(dtype, (3, 4))[key], *rest)
        assert_agrees(lambda x, *rest: getattr(x, name)(*rest), make, (name, make()))


def exactly(f, make):
    try:
        found = f(*make())
    except Exception as error:
        return type(error), str(error)
    return found.dtype, found._is_scalar, repr(found.tolist())


def with_kernels(name, f, make, monkeypatch):
    """Whether its plan gets a kernel, which must change no bit."""
    monkeypatch.setattr(plans, "_HOT", 1)
    table = plans.plans_for(theirs := getattr(numpy, name), f._op, theirs.nin).table
    with direct_path(False):
        expected = exactly(f, make)
    before, found = table[:, plans.Field.COUNTDOWN].copy(), exactly(f, make)
    used = table[:, plans.Field.COUNTDOWN] != before
    table[used & (table[:, plans.Field.KERNEL] == 0), plans.Field.COUNTDOWN] = 0
    assert found == exactly(f, make) == exactly(f, make) == expected, (name, make())
    return table[used, plans.Field.KERNEL].any()


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "subtract",
        "multiply",
        "divide",
        "floor_divide",
        "remainder",
        "bitwise_and",
        "left_shift",
        "right_shift",
        "maximum",
        "minimum",
        "less",
        "greater_equal",
        "not_equal",
        "negative",
        "absolute",
        "sqrt",
        "floor",
        "isnan",
        "sign",
    ],
)
def test_kernels(name, exhaustive, monkeypatch):
    f, dtypes = getattr(np, name), [gt.bool, gt.int8, gt.uint8, gt.int64, gt.uint64, gt.float32, gt.float64]
    seconds = [lambda x=x: x for x in (0, -0.0, 2, -3, 300, 2**60 + 1, 0.5, 1e300)]
    seconds += [lambda dtype=dtype, key=key: edges(dtype)[::-1].copy()[key] for dtype in dtypes for key in (..., 9)]
    makers = [lambda dtype=dtype, y=y: (edges(dtype), y()) for dtype in dtypes for y in seconds]
    makers += [lambda dtype=dtype, y=y: (y(), edges(dtype)[6]) for dtype in dtypes for y in seconds]
    makers = makers[:: 1 if exhaustive else 29] if f.nin == 2 else [lambda dtype=x: (edges(dtype),) for x in dtypes]
    assert sum([with_kernels(name, f, make, monkeypatch) for make in makers])


@pytest.mark.parametrize("size", [5, 20_000])
def test_hot_updates_read_their_operands_first(size):
    for source, target in itertools.product([slice(1, None), slice(-1), 2], [slice(1, None), slice(-1)]):
        x, expected = gt.arange(size * 1.0), numpy.arange(size * 1.0)
        for _ in range(plans._HOT + 2 if size == 5 else 2):
            for each in x, expected:
                each[target] -= each[source, ...]
                each *= 0.5
        assert x.tolist() == expected.tolist()
    assert (x + x).numpy().ctypes.data % 64 == 0 or size == 5


def test_no_reference_is_kept_or_lost():
    names = small.namespaces()[1] | {"i": gt.arange(3)[1], "big": 2**70, "f": 1e3, "key": (slice(1, 999), 2)}
    calls = [*small.BASIC, "v * f", "f / s", "a[key]", "a[i, i]", "a[key] = f", "v[k] = v", "v[m]", "v += v", "s += f"]
    calls += ["a[::2] += a[1::2]", "np.sin(a.T)", "bool(s < s)", "a[0] = a[1]", "k ** 2", "a[i]"]
    calls += [
        "np.array([[s, f], (f, s)])",
        "np.sum(a, axis=0)",
        "np.tile(v, (2, 2))",
        "np.stack([v, v])",
        "np.clip(v, s, f)",
    ]
    calls += [
        f"try: {x}\nexcept Exception: pass"
        for x in ("v + u", "k + big", "k /= f", "a[99, 0]", "v[1:] = v", "a[f]", "np.array([[s, f], [s, big, v]])")
    ]
    code = compile("\n".join(calls), "<calls>", "exec")
    watched = [*map(names.get, ["a", "v", "k", "i", "big", "f", "key"]), gt.float64, gt.Tensor, names["a"]._array]
    counts = []
    for turns in plans._HOT + 2, 200:
        for _ in range(turns):
            exec(code, names)
        gc.collect()
        counts.append((sys.getallocatedblocks(), [*map(sys.getrefcount, [*watched, None, True])]))
    assert counts[1][0] - counts[0][0] < 100
    assert numpy.abs(numpy.subtract(counts[0][1], counts[1][1])).max() < 100


def test_it_starts_when_that_is_worth_while():
    code = """
import sys, gputensor as gt
x, found = gt.arange(4.0), set()
for turn in range(3000):
    found.add((x[1] * 3 + x / 7)[2].item())
    assert turn > 100 or "llvmlite" not in sys.modules
assert found == {3 + 2 / 7} and "built-in" in repr(gt.Tensor.__add__)
"""
    done = python(code, GPUTENSOR_DEVICE="cpu")
    assert done.returncode == 0, done.stderr


def test_the_common_calls_dispatch_no_op(monkeypatch):
    names, dispatched = small.namespaces()[1], []
    calls = "\n".join([*small.BASIC, "np.mean(a, axis=0); np.exp(v); np.zeros(3); v += v; v[k]; a.reshape(-1); a.T"])
    exec(calls, names)  # views are learnt
    for kind in Primitive, View:
        monkeypatch.setattr(kind, "dispatch", lambda op, *_: dispatched.append(op) or 1 / 0)
    exec(calls, names)
    assert not dispatched


def test_a_direct_write_spares_what_a_tape_has_saved():
    x, y = gt.ones(3), gt.full(3, 2.0)
    pullback = gt.vjp(lambda x: x * y, x)[1]
    y[0] = 5.0
    y[1:] = 7.0
    y += 1
    assert pullback(gt.ones(3))[0].tolist() == [2, 2, 2]


def test_threads_share_the_direct_path():
    x, found = gt.ones(5000), []
    work = lambda: found.extend((x / 0.0)[0].item() for _ in range(300))
    threads = [threading.Thread(target=work) for _ in range(3)]
    for step in "start", "join":
        for thread in threads:
            getattr(thread, step)()
    assert found == [numpy.inf] * 900


def test_a_size_on_the_cpu_does_not_choose_the_device(cuda):
    size = gt.asarray([3], device="cpu")[0]
    assert np.zeros((size, 2)).device == gt.default_device() != size.device


def test_maximum_is_not_given_its_result_by_position(recwarn):
    x = gt.arange(9000, dtype=gt.float32)
    assert all(gt.maximum(x, -x)[-1] == -gt.minimum(x, -x)[-1] == 8999 for _ in range(3))
    assert not recwarn.list
