"""Walks the records: values against NumPy, gradients against finite differences, and bad input."""

import importlib
import itertools
import pkgutil
import zlib

import numpy as np
import pytest

import gputensor as gt
from gputensor import _ops
from gputensor._core.dispatch import Transform
from gputensor._core.op import OPS, Composite
from gputensor.testing import check_grads

from .. import records
from ..support import DTYPES, assert_same, kind

RECORDS = records.load()
each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)


def dtypes_of(record):
    return [d for d in DTYPES if ("h" if kind(d) == "f" and d.itemsize == 2 else kind(d)) in record.kinds]


def sample(record, shapes, dtype, seed=0):
    rng, (low, high) = np.random.default_rng(seed), record.between
    arrays = []
    for shape in shapes:
        if kind(dtype) in "fc":
            values = rng.uniform(low, high, shape) + (1j * rng.uniform(low, high, shape) if kind(dtype) == "c" else 0)
        elif kind(dtype) == "b":
            values = rng.integers(0, 2, shape)
        else:
            values = rng.integers(np.ceil(max(low, 0) if kind(dtype) == "u" else low), np.floor(high) + 1, shape)
        arrays.append(np.asarray(values).astype(dtype))
    return arrays


def transposed(x):
    return gt.asarray(x.T, copy=True).T


def gapped_and_reversed(x):
    if not x.ndim:
        return x
    wide = gt.empty((*x.shape[:-1], 2 * x.shape[-1] + 1), dtype=x.dtype)[..., -2::-2]
    wide[...] = x
    return wide


def as_tuple(results):
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def expected_results(record, arrays):
    brain = any(array.dtype == gt.bfloat16 for array in arrays)
    with np.errstate(all="ignore"):
        results = record.reference(*[array.astype(np.float32) if brain else array.copy() for array in arrays])
        return [
            r.astype(gt.bfloat16) if brain and r.dtype == np.float32 else r for r in map(np.asarray, as_tuple(results))
        ]


def check_values(record, arrays, layout=lambda x: x):
    tensors = [layout(gt.asarray(array, copy=True)) for array in arrays]
    for actual, expected in zip(as_tuple(record.call(*tensors)), expected_results(record, arrays), strict=True):
        floor = record.ulps * record.scale * gt.finfo(expected.dtype).eps if kind(expected.dtype) in "fc" else 0
        assert_same(actual, expected, record.ulps, atol=floor)
        assert actual.device == gt.default_device()
    for tensor, array in zip(tensors, arrays):
        assert_same(tensor, array)


@each_record
def test_values(record, device, exhaustive):
    chosen = dtypes_of(record)
    if device != "cpu" and not exhaustive:
        # Each dtype costs a compilation, so each record takes the one that its gradient needs and one other.
        others = [dtype for dtype in chosen if dtype != gt.float64] or chosen
        chosen = {*({gt.float64} & set(chosen)), others[zlib.crc32(record.name.encode()) % len(others)]}
    for dtype in chosen:
        try:
            for shapes in record.shapes:
                check_values(record, sample(record, shapes, dtype))
            for layout in (transposed, gapped_and_reversed):
                check_values(record, sample(record, record.shapes[0], dtype, seed=1), layout)
        except Exception as error:
            error.add_note(f"in {dtype}")
            raise


@pytest.mark.parametrize("record", [r for r in RECORDS if r.differentiable and "f" in r.kinds], ids=lambda r: r.name)
def test_gradients(record, device, exhaustive):
    with_complex = "c" in record.kinds and (device == "cpu" or exhaustive)
    for dtype in [gt.float64, gt.complex128][: 1 + with_complex]:
        check_grads(record.call, [gt.asarray(x) for x in sample(record, record.shapes[0], dtype)], order=2)


# The shapes of their results depend on values.
UNTRACEABLE = {"mask", "nonzero", "unique"}


def pulled_back(f):
    def slopes(*args):
        value, pullback = gt.vjp(f, *args)
        return pullback(value)

    return slopes


def check_compiled(compiled, eager, arrays, ulps, scale):
    outcomes = [as_tuple(f(*[gt.asarray(array, copy=True) for array in arrays])) for f in (compiled, eager)]
    for actual, expected in zip(*outcomes, strict=True):
        floor = ulps * scale * gt.finfo(expected.dtype).eps if kind(expected.dtype) in "fc" else 0
        assert_same(actual, expected.numpy(), ulps, atol=floor)
        facts = lambda x: (x.device, x._is_scalar, x.flags.writeable)
        assert facts(actual) == facts(expected)


def compiled_cases(left_out=UNTRACEABLE):
    """Every record on the CPU, and one in 40 on a GPU. Each kernel takes time, so the rest is for the long run."""
    for place, record in enumerate(RECORDS):
        if record.name not in left_out:
            yield pytest.param(record, "cpu", id=f"{record.name}-cpu")
            marks = [pytest.mark.cuda, *[pytest.mark.exhaustive] * bool(place % 40)]
            yield pytest.param(record, "cuda:0", id=f"{record.name}-cuda:0", marks=marks)


@pytest.mark.parametrize(("record", "device"), list(compiled_cases()), indirect=["device"])
def test_compiled(record, device, exhaustive):
    chosen, turn = dtypes_of(record), zlib.crc32(record.name.encode())
    for dtype in chosen if exhaustive and device == "cpu" else [chosen[turn % len(chosen)]]:
        for shapes in record.shapes if exhaustive else record.shapes[:1]:
            check_compiled(gt.jit(record.call), record.call, sample(record, shapes, dtype), record.ulps, record.scale)
    if record.differentiable and "f" in record.kinds:
        # Op by op, it shows all that tracing can get wrong, and compiles nothing.
        engine = "fused" if exhaustive or not turn % 4 else "interpret"
        eager, arrays = pulled_back(record.call), sample(record, record.shapes[0], gt.float64)
        orders = [gt.jit(eager, engine=engine), pulled_back(gt.jit(record.call, engine=engine))]
        for compiled in orders if exhaustive or engine == "interpret" else [orders[turn // 4 % 2]]:
            check_compiled(compiled, eager, arrays, 64 * max(record.ulps, 1), max(record.scale, 1))


def in_a_loop(f):
    """Two turns, of which the last gives the results."""

    def looped(*args):
        results = gt.scan(lambda state, _: (state, as_tuple(f(*args))), gt.zeros(()), length=2)[1]
        return [each[1] for each in results]

    return looped


@pytest.mark.parametrize(("record", "device"), list(compiled_cases()), indirect=["device"])
def test_in_a_native_loop(record, device, exhaustive):
    chosen, turn, f = dtypes_of(record), zlib.crc32(record.name.encode()) // 7, in_a_loop(record.call)
    for dtype in chosen if exhaustive else [chosen[turn % len(chosen)]]:
        for shapes in record.shapes if exhaustive else record.shapes[:1]:
            check_compiled(gt.jit(f), f, sample(record, shapes, dtype), record.ulps, record.scale)
    if record.differentiable and "f" in record.kinds and (exhaustive or not turn % 4):
        eager, arrays = pulled_back(f), sample(record, record.shapes[0], gt.float64)
        check_compiled(gt.jit(eager), eager, arrays, 64 * max(record.ulps, 1), max(record.scale, 1))


@pytest.mark.parametrize(("record", "device"), list(compiled_cases()), indirect=["device"])
def test_vmap_against_a_loop(record, device, exhaustive):
    chosen, turn, count = dtypes_of(record), zlib.crc32(record.name.encode()) // 11, len(record.shapes[0])
    calls = [(record.call, dtype) for dtype in (chosen if exhaustive else [chosen[turn % len(chosen)]])]
    calls += [(pulled_back(record.call), gt.float64)] * (record.differentiable and "f" in record.kinds)
    ways = [axes for axes in itertools.product([0, -1, None], repeat=count) if set(axes) != {None}]
    for (f, dtype), axes in itertools.product(
        calls, ways if exhaustive else {ways[0], ways[turn % len(ways)]} if ways else ()
    ):
        examples = [sample(record, record.shapes[0], dtype, seed) for seed in range(3)]
        examples = [
            [first if axis is None else x for x, first, axis in zip(each, examples[0], axes)] for each in examples
        ]
        looped = [as_tuple(f(*[gt.asarray(x, copy=True) for x in each])) for each in examples]
        given = [parts[0] if axis is None else np.stack(parts, axis) for parts, axis in zip(zip(*examples), axes)]
        for actual, parts in zip(as_tuple(gt.vmap(f, axes)(*map(gt.asarray, given))), zip(*looped), strict=True):
            ulps, expected = record.ulps if f is record.call else 64 * max(record.ulps, 1), gt.stack(parts).numpy()
            floor = ulps * max(record.scale, 1) * gt.finfo(expected.dtype).eps if kind(expected.dtype) in "fc" else 0
            assert_same(actual, expected, ulps, atol=floor)


@pytest.mark.parametrize(
    ("record", "device"),
    [each for each in compiled_cases(()) if each.values[0].differentiable and "f" in each.values[0].kinds],
    indirect=["device"],
)
def test_forward_mode_against_reverse(record, device):
    """For any tangents and cotangents, the two inner products are equal."""
    for dtype in [gt.float64, gt.complex128][: 1 + ("c" in record.kinds)]:
        point, tangents = ([*map(gt.asarray, sample(record, record.shapes[0], dtype, seed))] for seed in (0, 1))
        f = lambda *args: [y for y in as_tuple(record.call(*[x.copy() for x in args])) if y.dtype.kind in "fc"]
        values, pullback = gt.vjp(f, *point)
        weights = [gt.sin(y) + 0.5 for y in values]
        same_values, slopes = gt.jvp(f, point, tangents)
        for actual, expected, slope in zip(same_values, values, slopes, strict=True):
            assert_same(actual, expected.numpy())
            assert (slope.shape, slope.dtype) == (expected.shape, expected.dtype)
        products = [
            [np.vdot(a.numpy(), b.numpy()).real for a, b in pairs]
            for pairs in (zip(weights, slopes), zip(pullback(weights), tangents))
        ]
        np.testing.assert_allclose(*map(sum, products), 1e-9, 1e-9)


@pytest.mark.parametrize("record", [r for r in RECORDS if r.name in UNTRACEABLE], ids=lambda record: record.name)
def test_a_shape_that_depends_on_values_cannot_be_a_graph(record):
    with pytest.raises(gt.TracingError, match="depends on values"):
        gt.trace(record.call, *sample(record, record.shapes[0], gt.float64))


@pytest.mark.parametrize("record", [r for r in RECORDS if r.bad], ids=lambda record: record.name)
def test_bad_input(record, device):
    for call, error in record.bad:
        with pytest.raises(error):
            call()
            gt.synchronize(device)


class Spy(Transform):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def follow(self, tensor):
        return None

    def apply(self, op, operands, attributes):
        self.seen.add(op.name)
        return self.hand_on(op, operands, attributes)

    write = apply


def built_in_ops():
    for module in pkgutil.iter_modules(_ops.__path__):
        importlib.import_module(f"{_ops.__name__}.{module.name}")
    return {name: op for name, op in OPS.items() if op.library is None}


def test_the_records_reach_every_primitive():
    with Spy() as spy:
        for record in RECORDS:
            for dtype in dtypes_of(record)[-3:]:
                record.call(*map(gt.asarray, sample(record, record.shapes[0], dtype)))
            if record.differentiable and "f" in record.kinds:  # some primitives serve only gradient rules
                value, pullback = gt.vjp(record.call, *sample(record, record.shapes[0], gt.float64))
                pullback(value)
    primitives = {name for name, op in built_in_ops().items() if not isinstance(op, Composite)}
    # These need two devices, a graph, a compiled loop, a Context or a GPU, and have their own tests.
    # `call` exists once graphs are imported.
    assert primitives - spy.seen - {"call"} == {
        "transfer",
        "named",
        "view.sized",
        "view.stretched",
        "relu.with_mask",
        "relu.from_mask",
        "products.tf32",
        "products.affine",
        "sum.exponentials",
        "pack",
        "unpack",
        "all_reduce",
        "section.read",
        "section.write",
    }


def test_every_primitive_has_a_gradient_rule_or_says_why_not():
    for op in built_in_ops().values():
        if isinstance(op.gradient, tuple):
            assert len(op.gradient) == len(op.inputs), op
            assert all(rule is None or callable(rule) for rule in op.gradient), op
        else:
            assert callable(op.gradient) or (isinstance(op.gradient, str) and op.gradient), op
