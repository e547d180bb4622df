"""Each primitive, exported, gives our values in ONNX Runtime."""

import zlib

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp
from gputensor._core.op import OPS, Composite, Elementwise
from gputensor._ops import sections
from gputensor.onnx._export.table import EXPANSIONS, RULES

from ..ops.test_records import RECORDS, UNTRACEABLE, dtypes_of, pulled_back, sample
from ..support import DTYPES, INTEGERS, kind
from .exported import FAILURES, Exported, check

ITERATIVE = {"linalg.eig", "linalg.eigh", "linalg.qr", "linalg.svd"}
ORDERING = {
    "max",
    "min",
    "argmax",
    "argmin",
    "sort",
    "argsort",
    "searchsorted",
    "sorting.partition",
    "sorting.argpartition",
}
NAN, INF = np.nan, np.inf


def test_every_primitive_is_accounted_for():
    formless = {
        name
        for name, op in OPS.items()
        if not (op in RULES or op in EXPANSIONS or isinstance(op, (Elementwise, Composite)) or op.library)
    }
    parallel, never_traced = {"all_reduce", "pack", "unpack"}, {"nonzero", "relu.from_mask", "relu.with_mask"}
    compilers = {"products.affine", "sum.exponentials"}
    assert formless == {*ITERATIVE, *parallel, *never_traced, *compilers, "call"}


def compare(record, f, arrays, **tolerance):
    """Checks the values, unless the graph is refused for ops that the docs list."""
    graph = gt.trace(lambda xs: f(*xs), [*map(gt.asarray, arrays)])
    try:
        exported = Exported(graph, opset=26 if record.name in ("nextafter", "view") else 18)
    except gt.UnsupportedError as error:
        for name, _, dtype, *_ in map(str.split, str(error).splitlines()[1:]):
            is_complex = dtype.startswith("complex")
            assert name in ITERATIVE or (is_complex and name in {*ORDERING, "reinterpret"}), error
    else:
        exported.check(arrays, **tolerance)


TRACEABLE = [record for record in RECORDS if record.name not in UNTRACEABLE]


@pytest.mark.parametrize("record", TRACEABLE, ids=lambda record: record.name)
def test_values(record, exhaustive):
    dtypes, turn = dtypes_of(record), zlib.crc32(record.name.encode())
    cases = [(dtype, shapes) for dtype in dtypes for shapes in record.shapes]
    for dtype, shapes in cases if exhaustive else [(dtypes[turn % len(dtypes)], record.shapes[0])]:
        compare(record, record.call, sample(record, shapes, dtype), ulps=record.ulps, scale=record.scale)


@pytest.mark.exhaustive
@pytest.mark.parametrize("record", [r for r in TRACEABLE if r.differentiable and "f" in r.kinds], ids=lambda r: r.name)
def test_gradients(record):
    for dtype in gt.float32, gt.float64:
        compare(record, pulled_back(record.call), sample(record, record.shapes[0], dtype), ulps=4 * record.ulps)


@pytest.mark.parametrize("dtype", [gt.float32, gt.float64])
def test_functions_that_onnx_lacks_keep_their_digits(dtype):
    sizes = [0, 1e-30, 1e-9, 1e-4, 0.3, 0.5, 0.9, 1, 1.001, 1.7, 2, 2.5, 6.25, 9.5, 12.5, 25.1, 88.9, 1e12, INF, NAN]
    names = "expm1 log1p log2 log10 sinh cosh asin acos atan asinh acosh atanh trunc"
    functions = [getattr(gt, name) for name in names.split()]
    functions += [getattr(gt.special, name) for name in ("erf", "erfc", "ndtr", "gamma", "expit")]
    x = np.array([*sizes, *(-size for size in sizes)], dtype)
    check(lambda x: [f(x) for f in functions], x, ulps=8, scale=np.finfo(dtype).tiny / np.finfo(dtype).eps)
    check(lambda x: gt.special.gammaln(x), x[: len(sizes)], ulps=8, scale=0)
    check(lambda a, b: (gt.atan2(a, b), gt.hypot(a, b), a // b, a % b), x[:, None], x, ulps=4, scale=0)


def test_logarithms_are_exact_at_powers_of_their_bases():
    found = Exported(gt.trace(lambda a, b: [gt.log2(a), gt.log10(b)], *[gt.ones(22)] * 2))
    logs = found(2.0 ** np.arange(22, 44), 10.0 ** np.arange(22))
    assert [x.tolist() for x in logs.values()] == [[*range(22, 44)], [*range(22)]]


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_are_exact_to_their_limits(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([0, 1, 2, 7, high, high - 2, high // 2 + 1, low, low + 1, *([-1, -7] if low else [])], dtype)

    def f(a, b):
        pairs = a // b, a % b, 1 // b * a, a << b, a >> b, a**3, a < b, gt.maximum(a, b), gt.where(a < b, a, b)
        folds = gt.sum(b), gt.sum(b, dtype=dtype), gt.prod(b | 1), gt.cumulative_sum(b), gt.max(b), gt.min(b)
        return pairs, folds, gt.argmax(b), gt.argmin(b), gt.sort(b), a @ b[None], b.astype(gt.int16)

    check(f, x[:, None], x)


@pytest.mark.parametrize("source", [gt.bool, gt.int64, gt.uint64, gt.float16, gt.float64], ids=str)
def test_casts(source):
    values = [0, -1.5, 0.5, 200, -129, 1e4, 3e9, 1e19, 1e30, -INF, NAN]
    with np.errstate(all="ignore"):
        x = np.array(values if kind(source) == "f" else [0, 1, -1, 300, 2**40 + 5]).astype(source)
    check(lambda x: [x.astype(dtype) for dtype in DTYPES], x, ulps=0)


@pytest.mark.parametrize("dtype", [gt.float16, gt.float32, gt.float64], ids=str)
def test_nan_and_infinity_in_extremes(dtype):
    x = np.array([[1, NAN, 3, NAN], [NAN, INF, 0, INF], [-INF, -INF, 2, 2], [-INF, -INF, -INF, 5]], dtype)

    def f(x):
        folds = [fold(x, axis=axis) for fold in (gt.max, gt.min, gt.argmax, gt.argmin, gt.argsort) for axis in (0, 1)]
        pool = lambda x: gt.nn.max_pool(x[None, None], 2, stride=1, padding=1)
        slope = gt.vjp(pool, x)[1](gt.ones((1, 1, 5, 5), dtype=dtype))
        found = [gt.searchsorted(gt.sort(x[1]), x, side=side) for side in ("left", "right")]
        return folds, gt.maximum(x, x.T), gt.minimum(x, 1), gt.relu(x), gt.sort(x), pool(x), slope, found

    check(f, x, ulps=0)


@pytest.mark.parametrize("dtype", [gt.bool, gt.int8, gt.uint64, gt.bfloat16, gt.float64, gt.complex64], ids=str)
def test_writes_at_indices_that_repeat(dtype):
    def f(x, index, values):
        found = [x.copy() for _ in range(5)]
        found[0][index] = values
        found[1][index, index[::-1]] = values[:, 0]
        for target, ufunc in zip(found[2:], (gnp.add, gnp.multiply, gnp.maximum)):
            ufunc.at(target, index, values)
        return found

    values = np.arange(15.0).reshape(5, 3) % 4
    values[2, 1] = NAN if dtype == gt.float64 else 0
    check(f, np.eye(3).astype(dtype), np.array([2, 0, -1, 0, 2]), values.astype(dtype), ulps=0)


@pytest.mark.parametrize("dtype", [gt.bool, gt.bfloat16, gt.complex64], ids=str)
@pytest.mark.parametrize("steps", [(1, -1), (-1, 1)])
def test_sections_clamp_their_bounds(dtype, steps):
    def f(x, bounds):
        bounds, geometry = gt.unstack(bounds), {"sizes": (2, 4), "steps": steps}
        block, set_to, added_to = sections.read(x, *bounds, fill=1, **geometry), x.copy(), x.copy()
        sections.write(set_to, x[2], *bounds, add=False, **geometry)
        sections.write(added_to, x[:2], *bounds, add=True, **geometry)
        return block, set_to, added_to

    x = (np.arange(12).reshape(3, 4) % 5).astype(dtype)
    exported = check(f, x, np.array([1, 2, 3, 4]), ulps=0)
    for bounds in np.random.default_rng(0).integers(-1, 6, (20, 4)):
        exported.check(x, bounds, ulps=0)


@pytest.mark.parametrize("size", [0, 1, 4])
def test_open_sizes_that_turn_out_small(size):
    def f(x, k):
        changed, rows = x.copy(), x.shape[0]
        changed[::-2, 1] = 7
        changed[::-1, :2] += x[:, 1:]
        moved = x[::-1], x[::2], x.T.reshape(rows, 3), x.reshape(3, rows, 1), gt.concat([x, x]), changed
        folds = [fold(y, axis=0) for fold in (gt.sum, gt.prod, gt.cumulative_prod, gt.sort) for y in (x, k)]
        return moved, folds, gt.any(x > 0), x.T @ x, k.T @ k, x @ x.T, gt.arange(rows), gt.max(x, axis=1), x[:, k[:, 0]]

    exported = Exported(gt.trace(f, gt.TensorSpec(("n", 3), gt.float32), gt.TensorSpec(("n", 3), gt.int64)))
    numbers = np.arange(3 * size).reshape(size, 3)
    exported.check(numbers.astype(np.float32), numbers % 3)


@pytest.mark.parametrize("dtype", [gt.float32, gt.float64], ids=str)
def test_convolution_and_pooling_of_images_of_any_size(dtype):
    def loss(x, weight):
        y = gt.nn.conv(x, weight, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2)
        y = gt.nn.conv_transpose(gt.nn.max_pool(y, 3, stride=2, padding=1), weight, stride=2, padding=1, groups=2)
        return gt.sum(gt.nn.avg_pool(y, 2) ** 2)

    rng = np.random.default_rng(0)
    weight = rng.normal(size=(4, 2, 3, 3)).astype(dtype)
    graph = gt.trace(gt.value_and_grad(loss, (0, 1)), gt.TensorSpec(("n", 4, "h", "w"), dtype), gt.asarray(weight))
    exported = Exported(graph)
    for shape in (2, 4, 9, 8), (1, 4, 12, 7):
        exported.check(rng.normal(size=shape).astype(dtype), weight, scale=1000)


@pytest.mark.parametrize("length", [300_000, "n"])
def test_long_sums_keep_their_digits(length):
    graph = gt.trace(lambda x: gt.sum(x, axis=0), gt.TensorSpec((length, 2), gt.float32))
    (found,) = Exported(graph)(np.full((300_000, 2), 1.1, np.float32)).values()
    assert found.tolist() == [330_000] * 2


def test_random_numbers_are_ours():
    generator = gt.random.default_rng(5)
    exported = Exported(
        gt.trace(lambda: [generator.random(5), generator.integers(9, size=5), generator.normal(size=3)])
    )
    exported.check()


@pytest.mark.parametrize(
    "f, good, bad, words",
    [
        (lambda x: gt.linalg.inv(x), np.eye(2), np.ones((2, 2)), "Singular"),
        (lambda x: gt.linalg.cholesky(x), np.eye(2), -np.eye(2), "not positive definite"),
        (lambda x: 2**x, np.array([3]), np.array([-1]), "negative integer powers"),
        (lambda x: gt.ones(3)[x], np.array([-3]), np.array([-4]), "out of data bounds"),
        (lambda x: gt.ones((3, 2))[x, x], np.array([1]), np.array([2]), "invalid index"),
    ],
)
def test_errors_in_the_data(f, good, bad, words):
    exported = check(f, good)
    with pytest.raises(FAILURES, match=words):
        exported(bad)
