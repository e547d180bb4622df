"""Every expression that the tests of `gputensor.numpy` list means the same compiled, unless it needs values."""

import ast
import re
import warnings
import zlib

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from .. import numpy_cases, snippets
from ..core import test_tensor
from ..numpy import test_core, test_numerical, test_protocols, test_sets, test_statistics, test_ufuncs

# What may raise a TracingError, and why.
REFUSALS = re.compile(
    r"""
    # The result's shape or dtype depends on values.
    nonzero|argwhere|where\(g\ >\ 0\)|extract\(g|unique|intersect1d|union1d|set(diff|xor)1d|bincount\((k|flags|small|\()
    |trim_zeros|poly1d|polymul|roots|real_if_close|full=True|'(auto|fd|stone)'
    |(split|delete)\(v,\ [kb]|(arange|zeros)\([ik]\[
    # So does the shape that a mask selects on the way.
    |flat\[b\]|at\(v,\ b|piecewise
    # It gives a Python value.
    |allclose|array_equ|shares?_memory|tobytes|tolist|item\(|is_integer|\ in\ i$|vectorize|hash
    |range\(k|\[:k\[0|\[i\[0|{\*k}
    |^(max|sorted|round|int|float|complex|bool)\(
    # It shares the host's memory, or reads or changes what belongs to one tensor object.
    |from(buffer|string)|setflags|\.base
    # The graph may be differentiated later, and no gradient passes from one kind of float to another's bytes.
    |^[zvs]\.view\((float|complex)
    """,
    re.VERBOSE,
)


def listed(data, *tests, module=gnp):
    found = [line for test in tests for mark in test.pytestmark if mark.name == "parametrize" for line in mark.args[1]]
    return [(line, data, module) for line in found]


# Each float here is also tried as an argument.
MORE = """
    np.clip(f, -0.5, 0.5), f.clip(max=0.1), np.full(3, 0.5), np.full_like(f, 0.1), np.pad(f, 2, constant_values=0.1)
    np.linspace(0, 0.7, 4, retstep=True), np.logspace(0.1, 2, 3, base=1.5), np.geomspace(0.1, 2, 3)
    np.isclose(v, p, 0.5, 0.5), np.linalg.pinv(m, 0.5), np.linalg.matrix_rank(m, 0.9), np.linalg.lstsq(s, v[:3], 0.5)
    np.var(f, ddof=0.5), np.std(v, correction=7.0), np.interp(v, p, v, period=1.5), np.histogram(v, 3, (-0.5, 1.5))
    np.percentile(f, 12.5), np.nan_to_num(odd, nan=0.5), np.ndim(0.5), np.isscalar(0.5), isinstance(0.5, float)
    f * (0.7 > 0.5), np.where((0.7 > 0) & (0.7 <= 0.5), v, p)
    m[:, b[:4]] = 0.5; m
    m[1, b[:4]] = v[:3]; m
    t[1, :, b[:4]] = s; t
    t[:, g > 0] = v[:2, None]; t
    m[g > 9] = v[:0]; m
    m[b[:3], ..., None] = t[:, 0, :, None]; m
    v[..., o > 0] = p[:, None]; v
    w = v.copy(); w[b] = p[:2]; w
    m[:, b] = 0; m
    np.roll(m, k[0]), np.roll(m, i[:2], (0, 1)), np.roll(m, [k[4], 1], 1), np.roll(e, k[0], 0), np.roll(v, v[0])
    np.add.reduceat(v, k), np.maximum.reduceat(m, k[:5], 1), np.add.reduceat(b, k[1:3]), np.add.reduceat(v, i)
    np.multiply.reduceat(v, k[1:2]), np.insert(v, [True, False, True], 1.5), np.repeat(v, [2])
"""
LINES = [
    *[(line.strip(), numpy_cases.DATA, gnp) for line in MORE.strip().splitlines()],
    *listed(
        numpy_cases.DATA,
        test_core.test_creation,
        test_core.test_shapes,
        test_core.test_reductions,
        test_core.test_selecting_and_arithmetic,
        test_core.test_other_dtypes,
        test_core.test_bad_input,
        test_ufuncs.test_options_and_methods,
        test_ufuncs.test_extremes_and_other_dtypes,
        test_ufuncs.test_bad_input,
        test_tensor.test_methods_and_attributes,
        test_tensor.test_parts_and_bytes,
        test_tensor.test_bad_input,
    ),
    *listed(numpy_cases.DATA, test_protocols.test_numpy_answers_with_tensors, module=np),
    *listed(
        snippets.DATA,
        *[
            test
            for tests in (test_numerical, test_sets, test_statistics)
            for test in (
                tests.test_agrees_with_numpy,
                tests.test_other_dtypes_on_the_cpu,
                tests.test_fails_as_numpy_does,
            )
        ],
    ),
]


class FloatsAsArguments(ast.NodeTransformer):
    def __init__(self):
        self.floats = {}

    def visit_Constant(self, node):
        if type(node.value) is not float:
            return node
        self.floats[name := f"float{len(self.floats)}"] = node.value
        return ast.Name(name)


def expressions(line):
    *statements, last = ast.parse(line).body
    for expression in last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]:
        yield "; ".join(map(ast.unparse, [*statements, expression]))


def outcome(source, data, module, transform, floats):
    """The value or the exception, and the data afterwards."""
    code, replacer = ast.parse(source), FloatsAsArguments()
    *statements, expression = (replacer.visit(code) if floats else code).body
    used = {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}
    tensors = {name: gt.asarray(array, copy=True) for name, array in data.items() if name in used}

    names, parameters = {"np": module, "nan": np.nan, "inf": np.inf}, ", ".join([*tensors, *replacer.floats])
    body = [*map(ast.unparse, statements), f"return {ast.unparse(expression)}"]
    exec(f"def function({parameters}): {'; '.join(body)}", names)
    function = names["function"]
    try:
        with warnings.catch_warnings(action="ignore"):
            value = transform(function)(**tensors, **replacer.floats)
        gt.synchronize()
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        return error, tensors
    return value, tensors


def compare(actual, expected, ours, theirs):
    if isinstance(actual, Exception) and type(actual) is not type(expected):
        raise actual
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, (tuple, list)):
        for pair in zip(actual, expected, strict=True):
            compare(*pair, ours, theirs)
    elif isinstance(expected, gt.Tensor):
        facts = lambda x, data: (
            (x.shape, x.dtype, x.device, gnp.isscalar(x), x.flags.writeable),
            [gnp.shares_memory(x, each) for each in data.values()],
        )
        assert facts(actual, ours) == facts(expected, theirs), (facts(actual, ours), facts(expected, theirs))
        tolerance = 0 if expected.dtype.kind in "biu" else max(8 * gt.finfo(expected.dtype).eps, 1e-12)
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), tolerance, tolerance)
    elif not isinstance(expected, Exception):
        np.testing.assert_equal(actual, expected)


def check(line, data, module, engine):
    problems = []
    for source in expressions(line):
        expected, theirs = outcome(source, data, module, lambda f: f, False)
        for floats in [False, True][: 1 + bool(re.search(r"\d\.\d|\de", source))]:
            actual, ours = outcome(source, data, module, lambda f: gt.jit(f, engine=engine), floats)
            if isinstance(actual, gt.TracingError) and (REFUSALS.search(source) or isinstance(expected, Exception)):
                actual, ours = outcome(source, data, module, lambda f: gt.jit(f, engine=engine, strict=False), floats)
            try:
                compare(actual, expected, ours, theirs)
                compare([*ours.values()], [*theirs.values()], {}, {})
            except Exception as error:
                problems.append(f"{source}{', with floats as arguments' * floats}: {error!r}")
                break
    assert not problems, "\n".join(problems)


def cases():
    """All op by op on the CPU, which shows what tracing gets wrong. Kernels take time, so of those only a sample."""
    for line, data, module in LINES:
        turn = zlib.crc32(line.encode())
        for device, engine, every in (("cpu", "interpret", 1), ("cpu", "fused", 8), ("cuda:0", "fused", 200)):
            marks = [pytest.mark.cuda] * (device != "cpu") + [pytest.mark.exhaustive] * bool(turn % every)
            yield pytest.param(line, data, module, engine, device, marks=marks, id=f"{device}-{engine}-{line[:60]}")


@pytest.mark.parametrize(("line", "data", "module", "engine", "device"), list(cases()), indirect=["device"])
def test_compiled_as_eager(line, data, module, engine, device):
    check(line, data, module, engine)
